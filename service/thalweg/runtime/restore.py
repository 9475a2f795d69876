"""Brings slots to their last commit, a little at a time, while the worker goes on with its other slots."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Final, TypeAlias, TypeVar

from thalweg.broker.errors import OutOfRangeError, UnavailableError
from thalweg.broker.interface import Broker, Fetched, Partition, Reader
from thalweg.core.clock import Clock
from thalweg.core.errors import FormatError, ThalwegError
from thalweg.runtime.layout import Layout, progress_topic
from thalweg.runtime.progress import PROGRESS, InputProgress, Progress
from thalweg.runtime.restore_checks import check_group_offset, distrust, out_of_range
from thalweg.runtime.slot import Restored
from thalweg.runtime.stats import Stats
from thalweg.runtime.topic_changes import verify_topics
from thalweg.state.disk import Change, Disk, DiskDamagedError, Disks
from thalweg.state.memory import MemoryDisk
from thalweg.state.stores import FORMAT, LogMark, Stores

log = logging.getLogger("thalweg")

T = TypeVar("T")
Steps: TypeAlias = Generator[bool, None, T]
"""Work that pauses often, saying each time whether it got further."""

_READ_AT_ONCE: Final = 10_000
_TURN: Final = 0.1
_PROGRESS_TAIL: Final = 16
_STALLED_AFTER: Final = 180.0


class _StalledError(Exception):
    """The end that was aimed at may no longer exist, so the restore begins again."""


@dataclass
class Restore:
    number: int
    began: float
    fresh: bool
    """The slot was just assigned, as opposed to being taken up again after an abort."""
    doing: str = "waiting for the last owner's transaction to end"
    second_look: bool = False
    done: int = 0
    total: int = 0
    """In changelog offsets."""
    steps: Steps[Restored] = field(init=False)


def disk_name(slot: int) -> str:
    return f"slot-{slot}"


class Restorer:
    """Also keeps each slot's disk open, from its assignment until it is given up."""

    def __init__(
        self, broker: Broker, disks: Disks, layout: Layout, clock: Clock, stats: Stats, buffer_bytes: int
    ) -> None:
        self.restores: dict[int, Restore] = {}
        self._broker = broker
        self._disks = disks
        self._layout = layout
        self._clock = clock
        self._stats = stats
        self._reader: Reader = broker.reader(buffer_bytes)
        self._mail: dict[Partition, list[Fetched]] = {}
        self._open: dict[int, Disk] = {}

    def start(self, number: int, *, fresh: bool) -> None:
        earlier = self._cancel(number)
        restore = Restore(number, self._clock.elapsed(), fresh or bool(earlier and earlier.fresh))
        restore.steps = self._restore(restore)
        self.restores[number] = restore

    def give_up(self, number: int) -> None:
        self._cancel(number)
        if disk := self._open.pop(number, None):
            disk.close()

    def advance(self, wait: float) -> tuple[list[Restored], bool]:
        """Gives the slots that are now ready, and whether any got further."""
        self._fetch(wait)
        ready, moved, began = [], False, self._clock.elapsed()
        for number in list(self.restores):
            if self._clock.elapsed() - began > _TURN:
                break
            # To the back of the queue, so that the next turn begins with those that this one did not reach.
            restore = self.restores[number] = self.restores.pop(number)
            try:
                moved |= next(restore.steps)
            except StopIteration as finished:
                del self.restores[number]
                ready.append(finished.value)
            except _StalledError:
                log.warning(
                    "slot %d: no progress for %.0f s while %s; trying again", number, _STALLED_AFTER, restore.doing
                )
                self.start(number, fresh=restore.fresh)
            except ThalwegError:
                # A worker that was frozen half-way has pieced its view together from before and after. Look twice.
                if restore.second_look:
                    raise
                self.start(number, fresh=True)
                self.restores[number].second_look = moved = True
        return ready, moved or bool(ready)

    def close(self) -> None:
        for number in {*self.restores, *self._open}:
            self.give_up(number)
        self._reader.close()

    def _cancel(self, number: int) -> Restore | None:
        self._stop_reading([partition for partition in self._mail if partition.number == number])
        return self.restores.pop(number, None)

    def _fetch(self, wait: float) -> None:
        if not self._mail or any(self._mail.values()):
            return
        try:
            for fetched in self._reader.read(_READ_AT_ONCE, wait):
                self._mail[fetched.partition].append(fetched)
        except OutOfRangeError as error:
            self.start(error.partition, fresh=True)

    def _restore(self, restore: Restore) -> Steps[Restored]:
        number, broker, plan = restore.number, self._broker, self._layout.plan
        inputs, changelogs = self._layout.inputs(number), self._layout.changelogs(number)
        progress_log = Partition(progress_topic(plan.app), number)

        # First, since it waits out a commit that the last owner has under way. Log ends read before could miss that.
        group = yield from self._ask(lambda timeout: broker.committed(plan.app, list(inputs.values()), timeout))
        if restore.fresh:
            # A worker that slept through a reset must not take the new topics for the ones that its disk followed.
            yield from self._ask(lambda timeout: verify_topics(broker, self._layout, timeout))
        restore.doing = "reading its progress"
        logs = [progress_log, *changelogs.values(), *inputs.values()]
        starts = yield from self._ask(lambda timeout: broker.start_offsets(logs, timeout))
        # The high-water mark: the stable offset stops at any open transaction, and committed records may follow it.
        ends = yield from self._ask(lambda timeout: broker.end_offsets([progress_log], timeout))
        progress = yield from self._last_progress(progress_log, starts[progress_log], ends[progress_log])
        # Asked after the progress was read, so that they reach at least as far as it says.
        ends |= yield from self._ask(lambda timeout: broker.end_offsets(logs[1:], timeout))

        for entry, partition in inputs.items():
            saved = progress.inputs.get(partition.topic)
            check_group_offset(plan.app, partition, saved, group.get(partition))
            if saved is None:
                latest = entry in plan.sources and plan.sources[entry].start == "latest"
                progress.inputs[partition.topic] = InputProgress((ends if latest else starts)[partition])
            elif not starts[partition] <= saved.offset <= ends[partition]:
                raise out_of_range(partition, saved.offset, starts[partition], ends[partition])

        restore.doing = "restoring its stores"
        stores = self._trusted_stores(number, changelogs, starts, ends)
        repairs = yield from self._catch_up(restore, stores, changelogs, progress, starts, ends)
        log.log(
            logging.INFO if restore.fresh else logging.DEBUG,
            "restored slot %d: %d changelog offsets in %.1f s",
            number,
            restore.total,
            self._clock.elapsed() - restore.began,
        )
        log_ends = {partition: ends[partition] for partition in (progress_log, *changelogs.values())}
        return Restored(number, stores, progress, ends, log_ends, repairs)

    def _last_progress(self, partition: Partition, start: int, end: int) -> Steps[Progress]:
        """Only the last valid record counts, so this reads backwards in growing stretches."""
        found: list[Progress] = []

        def note(fetched: Fetched) -> None:
            for offset, data in zip(fetched.offsets, fetched.records.values, strict=True):
                where = f"{partition.topic!r} partition {partition.number}, offset {offset}"
                if offset < end and (progress := PROGRESS.decode(data, where)).lands_at in (None, offset):
                    found[:] = [progress]

        stretch = _PROGRESS_TAIL
        while not found and end > start:
            first = max(start, end - stretch)
            yield from self._read({partition: first}, {partition: end}, note)
            end, stretch = first, stretch * 16
        return found[0] if found else Progress()

    def _trusted_stores(
        self,
        number: int,
        changelogs: Mapping[str, Partition],
        starts: Mapping[Partition, int],
        ends: Mapping[Partition, int],
    ) -> Stores:
        if not changelogs:
            return Stores(MemoryDisk())
        try:
            if number not in self._open:
                self._open[number] = self._disks.open(disk_name(number))
            stores = Stores(self._open[number])
            for store, partition in changelogs.items():
                if mark := stores.marks.get(store):
                    topic_id, now = self._layout.topics[partition.topic].id, self._clock.now()
                    if why := distrust(mark, topic_id, starts[partition], ends[partition], self._layout, now):
                        raise DiskDamagedError(why)
        except DiskDamagedError as error:
            log.warning("slot %d: rebuilding its disk from the changelogs, because %s", number, error)
            if disk := self._open.pop(number, None):
                disk.close()
            self._disks.destroy(disk_name(number))
            self._open[number] = self._disks.open(disk_name(number))
            return Stores(self._open[number])
        return stores

    def _catch_up(
        self,
        restore: Restore,
        stores: Stores,
        changelogs: Mapping[str, Partition],
        progress: Progress,
        starts: Mapping[Partition, int],
        ends: Mapping[Partition, int],
    ) -> Steps[dict[str, list[Change]]]:
        """Applies the changelogs' committed tails. Gives the records that undo any uncommitted ones."""
        store_of = {partition: store for store, partition in changelogs.items()}
        committed = {store: ends[partition] for store, partition in changelogs.items()} | (
            progress.changelog_ends or {}
        )
        marks = {
            store: stores.marks.get(store)
            or LogMark(self._layout.topics[partition.topic].id, starts[partition], self._clock.now())
            for store, partition in changelogs.items()
        }
        torn: dict[str, set[bytes]] = {}
        restore.total = sum(ends[partition] - marks[store].offset for store, partition in changelogs.items())

        def apply(fetched: Fetched) -> None:
            store, offsets = store_of[fetched.partition], fetched.offsets
            keys, mark = _changelog_keys(fetched), marks[store]
            good = bisect_left(offsets, committed[store])
            if good:
                marks[store] = LogMark(mark.topic_id, offsets[good - 1] + 1, mark.synced_at)
                stores.write({store: zip(keys[:good], fetched.records.values, strict=False)}, {store: marks[store]})
                restore.done += marks[store].offset - mark.offset
                self._stats.restored_records += good
            if uncommitted := keys[good : bisect_left(offsets, ends[fetched.partition])]:
                torn.setdefault(store, set()).update(uncommitted)

        yield from self._read({partition: marks[store].offset for store, partition in changelogs.items()}, ends, apply)
        if marks:
            now = self._clock.now()
            stores.write({}, {store: LogMark(mark.topic_id, committed[store], now) for store, mark in marks.items()})
        return {store: stores.committed(store, sorted(keys)) for store, keys in torn.items()}

    def _read(
        self, starts: Mapping[Partition, int], ends: Mapping[Partition, int], apply: Callable[[Fetched], None]
    ) -> Steps[None]:
        """It ends by position, since markers, aborted records and compacted ones are never delivered."""
        left = {partition: start for partition, start in starts.items() if start < ends[partition]}
        if not left:
            return
        self._reader.assign(left)
        self._mail.update({partition: [] for partition in left})
        moved, moved_at = True, self._clock.elapsed()
        while any(position < ends[partition] for partition, position in left.items()):
            yield moved
            for partition in left:
                mail, self._mail[partition] = self._mail[partition], []
                for fetched in mail:
                    apply(fetched)
            positions = self._reader.positions(left)
            moved, left = positions != left, positions
            if moved:
                moved_at = self._clock.elapsed()
            elif self._clock.elapsed() - moved_at > _STALLED_AFTER:
                raise _StalledError
        self._stop_reading(list(left))

    def _stop_reading(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            del self._mail[partition]
        if partitions:
            self._reader.unassign(partitions)

    def _ask(self, question: Callable[[float], T]) -> Steps[T]:
        """Asks until there is an answer, never for long at a time: the worker's other slots wait meanwhile."""
        timeout = 0.25
        while True:
            try:
                return question(timeout)
            except UnavailableError:
                again = self._clock.elapsed() + timeout / 2
                timeout = min(2 * timeout, 1.0)
            yield False
            while self._clock.elapsed() < again:
                yield False


def _changelog_keys(fetched: Fetched) -> list[bytes]:
    keys = [key for key in fetched.records.keys if key and key[:1] == FORMAT and len(key) > 1]
    if len(keys) < len(fetched.offsets):
        offset = next(at for at, key in zip(fetched.offsets, fetched.records.keys, strict=True) if key not in keys)
        topic, number = fetched.partition
        raise FormatError(
            f"the changelog record at {topic!r} partition {number}, offset {offset} is not in format version "
            f"{FORMAT[0]}. Upgrade thalweg; or, if another program writes there, stop it and run `thalweg reset`"
        )
    return keys
