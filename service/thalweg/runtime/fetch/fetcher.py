"""Brings records to the inputs of a worker's slots, and decides which partitions are read at all."""

from collections.abc import Collection, Iterable
from typing import Final

from thalweg.broker.interface import Broker, Partition
from thalweg.core.clock import Clock
from thalweg.operators.operator import BATCH_BYTES, BATCH_ROWS
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.fetch.fairness import FetchFairness
from thalweg.runtime.fetch.fences import Fences
from thalweg.runtime.formats.reading import ReadSizer
from thalweg.runtime.slot.agenda import Agenda
from thalweg.runtime.slot.following import FollowingInput
from thalweg.runtime.slot.inputs import Input, SourceInput

_FETCH_WHILE_BUSY: Final = 0.1
_SLOW_AFTER: Final = 1.0
_ALIGN_EVERY: Final = 1.0
_SMALL_LEAD: Final = 60_000
_POSITIONS_A_SECOND: Final = 320
_MARKERS_FOLLOW_WITHIN: Final = 2.0
_FEW_PARTITIONS: Final = 32


class Fetcher:
    """The consumer of all the inputs of a worker's running slots.

    It pauses a partition that waits for a table, is slow to process, is far ahead in time, or crowds others out.
    A paused partition is unassigned, so that nothing is buffered for it.
    """

    def __init__(self, broker: Broker, plan: Plan, clock: Clock, buffer_bytes: int, agenda: Agenda) -> None:
        self.inputs: dict[Partition, Input] = {}
        self.caught_up = True
        self._stopped: Collection[Step] = ()
        self._reader = broker.reader(buffer_bytes)
        self._sizer = ReadSizer(self._reader, BATCH_ROWS, max(buffer_bytes // 2, BATCH_BYTES))
        self._clock = clock
        self._buffer_bytes = buffer_bytes
        self._agenda = agenda
        self._assigned: set[Partition] = set()
        self._paused: set[Partition] | None = None
        """What was left out when partitions were last assigned. It is `None` if the inputs have changed since."""
        self._may_be_held: list[Input] = []
        self._pending: dict[Partition, Input] = {}
        self._busy_since: dict[Partition, float] = {}
        self._slow: set[Partition] = set()
        self._ahead: set[Partition] = set()
        self._fairness = FetchFairness()
        self._fences = Fences(broker, clock, self.inputs)
        self._delivered: set[Partition] = set()
        self._may_be_behind: set[Partition] = set()
        self._fetched_at = self._aligned_at = self._passed_at = self._markers_until = clock.elapsed()
        self._lowest: dict[frozenset[Step], int] = {}
        meetings = {frozenset(plan.time_sources[step]) for step in plan.steps if step.stores}
        self._meetings = [sources for sources in meetings if not any(sources < others for others in meetings)]

    def add(self, inputs: Collection[Input]) -> None:
        self.inputs.update({input_.partition: input_ for input_ in inputs})
        self._fences.add(inputs)
        self._may_be_held += [input_ for input_ in inputs if input_.held or isinstance(input_, FollowingInput)]
        self._paused = None

    def remove(self, inputs: Iterable[Input]) -> None:
        gone = {input_.partition for input_ in inputs}
        if assigned := gone & self._assigned:
            self._reader.unassign(assigned)
        for partitions in (self._assigned, self._slow, self._ahead, self._delivered):
            partitions -= gone
        self._fairness.forget(gone)
        self._fences.forget(gone)
        self._may_be_held = [input_ for input_ in self._may_be_held if input_.partition not in gone]
        self._paused = None
        for partition in gone:
            self._pending.pop(partition, None)
            self._busy_since.pop(partition, None)
            del self.inputs[partition]

    def stop_only(self, sources: Collection[Step]) -> None:
        """Fetches nothing more of these sources, for a stop or a drain. Any that an earlier call named go on."""
        self._stopped, self._paused = sources, None

    def fetch(self, wait: float) -> bool:
        """Delivers new records to their inputs, waiting up to `wait` seconds for some. Returns whether any came.

        Records that had to wait for their keys' older ones count as having come when they no longer do.
        """
        opened = self._fences.advance()
        return self._fetch(wait) or opened

    def _fetch(self, wait: float) -> bool:
        now = self._clock.elapsed()
        self._pending = {partition: input_ for partition, input_ in self._pending.items() if input_.pending}
        self._note_slow(pending := list(self._pending.values()), now)
        busy = [input_ for input_ in pending if not input_.is_fenced]
        if now - self._aligned_at >= _ALIGN_EVERY:
            self._align()
            assigned = map(self.inputs.__getitem__, self._assigned)
            waiting = (input_.partition for input_ in assigned if self.lag(input_) and not input_.is_fenced)
            self._fairness.review(set() if self.caught_up else set(waiting), self._delivered, now)
            self._aligned_at, self._delivered = now, set()
        self._pause_and_resume()
        if busy:
            self.caught_up = False
            # Other partitions still get their turn beside a slow one, within the bound on what may wait.
            if now - self._fetched_at < _FETCH_WHILE_BUSY:
                return False
            if self._is_full(busy):
                return False
        self._fetched_at = now
        return self._read(wait)

    def pass_markers(self) -> None:
        """Moves offsets past commit markers and aborted records, so that an idle partition's lag is 0."""
        self._passed_at = self._clock.elapsed()
        settled = [partition for partition in self._assigned if not self.inputs[partition].pending]
        for partition, position in self._reader.positions(settled).items():
            self.inputs[partition].skip_to(position)

    def lag(self, input_: Input) -> int | None:
        """Returns how many messages are left to handle, as of the last fetch. It is unknown for a paused partition."""
        end = self._reader.known_end(input_.partition) if input_.partition in self._assigned else None
        return None if end is None else max(0, end - input_.offset)

    def close(self) -> None:
        self._reader.close()

    def _read(self, wait: float) -> bool:
        fetched, is_short = self._sizer.read(wait), self._sizer.was_short
        for records in fetched:
            input_ = self._pending[records.partition] = self.inputs[records.partition]
            input_.deliver(records)
            self._agenda.wake_reader(input_)
            self._delivered.add(records.partition)
            self._may_be_behind.add(records.partition)
        if fetched:
            self._markers_until = self._clock.elapsed() + _MARKERS_FOLLOW_WITHIN
        if is_short and self._looks_for_markers():
            self.pass_markers()
        # A short read alone may only mean that the next fetch is on its way.
        slow = any(self.inputs[partition].halt is None for partition in self._slow)
        paused = slow or self._ahead or self._fairness.yielding
        self.caught_up = is_short and not paused and not (wait == 0 and self._far_behind())
        if wait and is_short and self._fairness.yielding:
            self._fairness.end(self._clock.elapsed(), in_vain=not fetched)
        elif wait and not fetched:
            self._ahead.clear()
        return bool(fetched)

    def _looks_for_markers(self) -> bool:
        """Among many partitions it looks now and then, and only while some are likely. Commits find the rest."""
        if (width := len(self._assigned)) < _FEW_PARTITIONS:
            return True
        is_time = self._clock.elapsed() - self._passed_at >= width / _POSITIONS_A_SECOND
        return is_time and self._passed_at < self._markers_until

    def _is_full(self, busy: list[Input]) -> bool:
        """Paused inputs are left out while they keep to their share, which only a very large record breaks."""
        quick = sum(input_.pending_bytes() for input_ in busy if input_.partition not in self._slow)
        slow = sum(input_.pending_bytes() for input_ in busy if input_.partition in self._slow and not input_.halt)
        return quick > self._buffer_bytes or quick + slow > max(2 * self._buffer_bytes, 8 * BATCH_BYTES)

    def _far_behind(self) -> bool:
        recent = self._may_be_behind & self._delivered
        self._may_be_behind = {each for each in recent if (self.lag(self.inputs[each]) or 0) > 10 * BATCH_ROWS}
        return bool(self._may_be_behind)

    def _note_slow(self, busy: list[Input], now: float) -> None:
        self._busy_since = {input_.partition: self._busy_since.get(input_.partition, now) for input_ in busy}
        self._slow &= self._busy_since.keys()
        for input_ in busy:
            if input_.partition not in self._slow:
                share = self._buffer_bytes // len(self.inputs)
                overfull = input_.is_fenced and input_.pending_bytes() > share
                if overfull or now - self._busy_since[input_.partition] > _SLOW_AFTER:
                    self._slow.add(input_.partition)
                    input_.trim(share)

    def _pause_and_resume(self) -> None:
        self._may_be_held = [each for each in self._may_be_held if each.held or isinstance(each, FollowingInput)]
        held = {each.partition for each in self._may_be_held if each.held}
        if (paused := held | self._slow | self._ahead | self._fairness.yielding) == self._paused:
            return
        wanted = {each.partition for each in self.inputs.values() if each.step not in self._stopped} - paused
        if unwanted := self._assigned - wanted:
            self._reader.unassign(unwanted)
        if added := sorted(wanted - self._assigned):
            self._reader.assign({partition: self.inputs[partition].fetch_from for partition in added})
            self._markers_until = self._clock.elapsed() + _MARKERS_FOLLOW_WITHIN
        self._assigned, self._paused = wanted, paused

    def _align(self) -> None:
        """Among sources that meet in a step and have a backlog, pauses those that are far ahead in time.

        That keeps the open windows few. Repartition inputs are never paused for time: two workers would deadlock.
        """
        paused = self._ahead | self._fairness.yielding
        behind = [
            input_
            for partition, input_ in self.inputs.items()
            if isinstance(input_, SourceInput)
            and not input_.is_fenced  # It would have the very partitions paused that it waits for.
            and (partition in paused or (partition in self._delivered and (self.lag(input_) or 0) > BATCH_ROWS))
        ]
        self._ahead = set()
        for sources in self._meetings:
            if rivals := [source for source in behind if source.step in sources]:
                lowest = min(source.watermark for source in rivals)
                # Pausing throws away what was fetched ahead, so a lead that the lowest will soon make up is let be.
                pace = lowest - self._lowest.get(sources, lowest)
                self._lowest[sources] = lowest
                limit = lowest + max(_SMALL_LEAD, 2 * pace)
                self._ahead.update(source.partition for source in rivals if source.watermark > limit)
