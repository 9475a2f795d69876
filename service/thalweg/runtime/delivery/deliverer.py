"""Delivers one step's rows, for the slots that a worker runs.

Exactness does not rest on who owns a slot. The rows come from a committed topic, so all workers would deliver the
same, and the destination takes them only at the position that it holds. A zombie can only do the owner's work for it.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Final

from thalweg.broker.errors import OutOfRangeError, UnavailableError
from thalweg.broker.interface import Broker, Partition
from thalweg.core.destination import Delivery, RowsRefusedError
from thalweg.core.errors import OutageError, ThalwegError
from thalweg.operators.plan import DeliveryTarget, Step
from thalweg.runtime.delivery.calls import DestinationCalls
from thalweg.runtime.delivery.cursor import DELIVERY_BYTES, Call, Cursor, Refusal
from thalweg.runtime.delivery.outage import Outage
from thalweg.runtime.formats.frames import FRAME_BYTES
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot

log = logging.getLogger("thalweg")

_TIMEOUT: Final = 2.0
_RECOUNT_EVERY: Final = 10.0
_MOST_CALLS: Final = 4
"""Enough deliveries to keep the destination's thread busy while the worker is in a batch."""


class Deliverer:
    """Reads a step's delivery topic on the worker's thread, and never waits for the destination."""

    def __init__(
        self, step: Step, target: DeliveryTarget, broker: Broker, services: Services, request_commit: Callable[[], None]
    ) -> None:
        self.step = step
        self.delivered = 0
        """How many rows this worker has seen the destination take."""
        self.outage = Outage(step, services.clock)
        self._target, self._broker, self._services, self._clock = target, broker, services, services.clock
        self._request_commit = request_commit
        self._room = max(services.budget.reader // 2 // len(services.layout.plan.targets), DELIVERY_BYTES)
        self._reader = broker.reader(self._room)
        self._calls = DestinationCalls(step, target, inline=services.tuning.call_polls is not None)
        self._cursors: dict[int, Cursor] = {}
        """By slot, with the one whose turn is next first."""
        self._abandoned: list[Call] = []
        """Calls that had begun when their slots stopped. They still show whether the destination answers."""
        self._recount_at = self._clock.elapsed() + _RECOUNT_EVERY

    @property
    def waiting(self) -> int:
        """How many committed rows of this worker's slots the destination has yet to get."""
        return sum(cursor.lane.waiting for cursor in self._cursors.values())

    def poll(self, slots: Mapping[int, Slot]) -> bool:
        """Does what can be done at once, and returns whether anything was."""
        self._follow(slots)
        self._finish_abandoned()
        worked = False
        with suppress(UnavailableError):  # Kafka's outage only puts this off.
            for cursor in self._cursors.values():
                worked |= self._finish_call(cursor)
            worked |= self._fetch()
            worked |= self._start_calls()
            if self._clock.elapsed() >= self._recount_at:
                self._recount_at = self._clock.elapsed() + _RECOUNT_EVERY
                self._note_empty([cursor for cursor in self._cursors.values() if cursor.lane.waiting])
        cursors = self._cursors.values()
        calls = (*self._abandoned, *(cursor.call for cursor in cursors if cursor.call))
        is_needed = any(cursor.call or cursor.position is None or not cursor.is_empty for cursor in cursors)
        self.outage.watch(min((call.began for call in calls), default=None), self.waiting, is_needed=is_needed)
        return worked

    def is_done(self, slots: Mapping[int, Slot]) -> bool:
        """Asks Kafka whether the destination has all that has been written for these slots."""
        self._follow(slots)
        return self._note_empty(list(self._cursors.values())) == len(self._cursors)

    def close(self) -> None:
        for cursor in self._cursors.values():
            if cursor.call:
                cursor.call.position.cancel()
        self._cursors.clear()
        self._calls.close()
        self._reader.close()

    def _follow(self, slots: Mapping[int, Slot]) -> None:
        for number, cursor in list(self._cursors.items()):
            if slots.get(number) is not cursor.slot:
                del self._cursors[number]
                self._stop_reading(cursor)
                if cursor.call and not cursor.call.position.cancel():
                    self._abandoned.append(cursor.call)
        layout = self._services.layout
        for number, slot in slots.items():
            if number not in self._cursors and self.step in slot.lanes:
                partition = Partition(layout.names.delivery(self.step), number)
                self._cursors[number] = Cursor(self.step, slot, partition, layout.lane(partition))

    def _finish_abandoned(self) -> None:
        while self._abandoned and self._abandoned[0].position.done():
            if isinstance(error := self._abandoned.pop(0).position.exception(), OutageError):
                self.outage.note(error)
            else:
                self.outage.end()

    def _stop_reading(self, cursor: Cursor) -> None:
        if cursor.position is not None:
            self._reader.unassign([cursor.partition])
        cursor.forget()

    def _fetch(self) -> bool:
        room = self._room - sum(cursor.buffered_bytes for cursor in self._cursors.values())
        if all(cursor.position is None for cursor in self._cursors.values()):
            return False
        before = room
        try:
            while room > 0 and (fetched := self._reader.read(max(room // FRAME_BYTES, 4), 0.0)):
                for each in fetched:
                    self._cursors[each.partition.number].add(each)
                    room -= each.size
        except OutOfRangeError as error:
            # A zombie meets this when the owner purges. The destination's position shows whether rows were lost.
            if (cursor := self._cursors[error.partition]).call is None:
                self._stop_reading(cursor)
        return room != before

    def _start_calls(self) -> bool:
        cursors = self._cursors.values()
        room = (1 if self.outage.is_on else _MOST_CALLS) - sum(cursor.call is not None for cursor in cursors)
        ready = [c for c in cursors if not c.call and (c.position is None or not (c.is_empty or c.awaits_commit))]
        if not (chosen := ready[: max(room, 0)] if self.outage.may_try() else []):
            return False
        # Before the positions, which only rise, so that a purge between the two cannot look like a loss.
        unknown = [cursor.partition for cursor in chosen if cursor.position is None]
        starts = self._broker.start_offsets(unknown, _TIMEOUT) if unknown else {}
        for cursor in chosen:
            self._cursors[cursor.slot.number] = self._cursors.pop(cursor.slot.number)
            if cursor.position is None:
                cursor.begin(
                    Call(self._calls.position(cursor.name), self._clock.elapsed(), None, starts[cursor.partition])
                )
            elif isinstance(made := cursor.next_delivery(self._target), Delivery):
                cursor.begin(Call(self._calls.write(made), self._clock.elapsed(), made))
            else:
                self._reject(cursor, made)
        return True

    def _finish_call(self, cursor: Cursor) -> bool:
        if (call := cursor.take_ended_call()) is None:
            return False
        delivery = call.delivery
        try:
            position = call.position.result()
        except OutageError as outage:
            # A write may have been stored all the same. The next then finds the position moved, and does nothing.
            self.outage.note(outage)
            return False
        except RowsRefusedError as refusal:
            rows = range(len(delivery.rows) if delivery else 0)
            if not refusal.reasons or not all(row in rows for row in refusal.reasons):
                raise self._misbehaves(f"refused rows {list(refusal.reasons)!r:.80} of {len(rows)}") from None
            self._reject(cursor, cursor.refusals(refusal))
        else:
            if delivery:
                self._note_written(cursor, delivery, position)
            else:
                self._start_reading(cursor, position, call.log_start)
        self.outage.end()
        return True

    def _note_written(self, cursor: Cursor, delivery: Delivery[Any, Any], position: int) -> None:
        if position == delivery.start:
            raise self._misbehaves(f"returned from write, but did not move the position to {delivery.end}")
        # Another worker may have been first with a shorter delivery, but that too ends with a frame.
        if delivery.start < position < delivery.end and not cursor.has_frame_before(position):
            raise self._misbehaves(f"moved the position to {position}, and not to the delivery's end, {delivery.end}")
        self.delivered += len(delivery.rows) if position == delivery.end else 0
        if delivery.start < position <= delivery.end:
            cursor.move_to(position)
        else:
            self._stop_reading(cursor)

    def _start_reading(self, cursor: Cursor, position: int, log_start: int) -> None:
        partition, known = cursor.partition, cursor.lane.offset
        where = f"{partition.topic!r} partition {partition.number}"
        if position and position > self._broker.end_offsets([partition], _TIMEOUT)[partition]:
            raise self._misbehaves(f"has position {position} for the lane {cursor.name!r}, past the end of {where}")
        if position < log_start:
            lost = (
                f"the destination of {self.step.label} has the rows of {where} up to offset {position}, and Kafka has "
                f"them only from {log_start}. It is another destination, or has gone back to a backup"
            )
            if self.step.name not in self._services.settings.accepted_changes:
                raise ThalwegError(
                    f"{lost}. Give the app the right one; or go on without those rows, with --accept-change "
                    f"{self.step.name}; or empty it, and run `thalweg reset`"
                )
            log.warning("%s; going on without those rows", lost)
        elif position < known:
            log.warning("the destination of %s has lost rows of %s, which it now gets again", self.step.label, where)
        # From the earlier of the two, so that the rows between them are counted as they pass.
        self._reader.assign({partition: max(min(position, known), log_start)})
        cursor.move_to(position)

    def _reject(self, cursor: Cursor, refusals: list[Refusal]) -> None:
        trail = next(task.dataflow.trail for task in cursor.slot.tasks if self.step in task.steps)
        for refusal in refusals:
            trace_back = partial(trail.undelivered, self.step, refusal.row) if trail else None
            self._services.errors.reject(self.step, refusal.row, 0, refusal.error, refusal.row, trace_back)
        cursor.lane.note_refused(refusal.place for refusal in refusals)
        self._request_commit()

    def _note_empty(self, cursors: list[Cursor]) -> int:
        """Returns how many of these lanes have nothing left to deliver."""
        idle = {cursor.partition: cursor for cursor in cursors if cursor.position is not None and cursor.is_empty}
        if len(idle) < len(cursors) or not idle:
            return 0
        read, ends = self._reader.positions(idle), self._broker.end_offsets(idle, _TIMEOUT)
        empty = [cursor for partition, cursor in idle.items() if read[partition] >= ends[partition]]
        for cursor in empty:
            cursor.lane.note_empty()
        return len(empty)

    def _misbehaves(self, how: str) -> ThalwegError:
        return ThalwegError(f"the destination of {self.step.label} {how}. See `Destination` for what it must do")
