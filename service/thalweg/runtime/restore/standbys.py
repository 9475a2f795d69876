"""Runs a worker's standbys in the time that its own slots leave."""

import logging
from collections.abc import Collection
from typing import Final

from thalweg.broker.errors import BrokerError, OutOfRangeError, UnavailableError
from thalweg.broker.interface import Broker, Partition
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.restore.follower import disk_name
from thalweg.runtime.restore.standby import Round, Standby
from thalweg.runtime.slot.services import Services
from thalweg.state.disk import DiskDamagedError

log = logging.getLogger("thalweg")

_ROUND_EVERY: Final = 0.5
_TIMEOUT: Final = 0.5
_RETRY_AFTER: Final = 3.0
_CLOSE_AFTER: Final = 10.0
"""Closing a consumer takes time, which a slot that has just been taken over cannot spare."""
_STALLED_AFTER: Final = 180.0
_SHARE_WHEN_BUSY: Final = 0.5
"""The seconds that standbys get for each second of a busy worker's other work, which is a third of its time."""
_IDLE_SLICE: Final = 0.05
_LONGEST_SLICE: Final = 0.25


class Standbys:
    """Shares one consumer, one buffer of changes and a bounded part of the worker's time among its standbys."""

    def __init__(self, broker: Broker, services: Services) -> None:
        self.copies: dict[int, Standby] = {}
        self._broker = broker
        self._services = services
        self._clock = services.clock
        self._logs: LogReader | None = None
        self._ask_at = self._credit = 0.0
        self._paused_at = self._moved_at = self._clock.elapsed()

    @property
    def are_reading(self) -> bool:
        return any(copy.is_in_round for copy in self.copies.values())

    def follow(self, numbers: Collection[int]) -> None:
        """Follows these slots and no others. It closes no disk."""
        for number in self.copies.keys() - numbers:
            self._cancel(number)
            del self.copies[number]
        for number in sorted(set(numbers) - self.copies.keys()):
            self._start(number)

    def advance(self, *, busy: bool) -> bool:
        """Follows for as long as is fair, and returns whether any standby got further. It waits for no record."""
        if (logs := self._logs) is None:
            return False
        began, first = self._clock.elapsed(), logs.moves
        if not self.copies:
            if began - self._paused_at > _CLOSE_AFTER:
                self.close()
            return False
        self._credit = min(self._credit + (began - self._paused_at) * _SHARE_WHEN_BUSY, _LONGEST_SLICE)
        if not busy:
            self._credit = _IDLE_SLICE
        if self._credit > 0:
            self._begin_rounds(began)
            while self._step(logs) and self._clock.elapsed() - began < self._credit:
                pass
        self._paused_at = self._clock.elapsed()
        self._credit -= self._paused_at - began
        if logs.moves > first or not self.are_reading:
            self._moved_at = began
        elif began - self._moved_at > _STALLED_AFTER:
            # The ends that they aim at may no longer exist.
            for number in [number for number, copy in self.copies.items() if copy.is_in_round]:
                self._start(number)
        return logs.moves > first

    def close(self) -> None:
        logs, self._logs = self._logs, None
        self.copies.clear()
        if logs:
            logs.close()

    def _start(self, number: int) -> None:
        self._logs = self._logs or LogReader(self._broker, self._services.budget.reader)
        self._cancel(number)
        self.copies[number] = Standby(number, self._services, self._logs, self._room)

    def _room(self) -> int:
        return self._services.budget.reader // len(self.copies)

    def _cancel(self, number: int) -> None:
        if self._logs:
            self._logs.cancel([partition for partition in self._logs.positions if partition.number == number])

    def _step(self, logs: LogReader) -> bool:
        moves = logs.moves
        try:
            logs.fetch(0.0)
        except OutOfRangeError as error:
            self._start(error.partition)
        for number, copy in list(self.copies.items()):
            try:
                copy.step()
            except DiskDamagedError as error:
                log.warning("slot %d: rebuilding this standby's disk from Kafka, because %s", number, error)
                self._services.disks.destroy(disk_name(number))
                self._start(number)
                self._ask_at = self._clock.elapsed() + _RETRY_AFTER
            except BrokerError:
                self._start(number)  # Its round has ended with the error.
                raise
        return logs.moves > moves

    def _begin_rounds(self, now: float) -> None:
        if now < self._ask_at or self._broker.unreachable_for():
            return
        if not (due := [copy for copy in self.copies.values() if not copy.is_in_round]):
            return
        self._ask_at = now + _ROUND_EVERY
        unchecked = [copy for copy in due if copy.needs_bounds]
        try:
            ends = self._broker.end_offsets(_logs_of(due), _TIMEOUT, stable=True)
            bounds = self._bounds(unchecked) if unchecked else None
        except UnavailableError:
            self._ask_at = self._clock.elapsed() + _RETRY_AFTER
            return
        for copy in due:
            copy.begin(Round(now, ends, bounds if copy in unchecked else None))

    def _bounds(self, copies: list[Standby]) -> LogBounds:
        # A worker that slept through a reset must not take the new topics for the ones that its disk followed.
        self._services.topic_guard.verify(_TIMEOUT)
        self._services.topic_guard.verify_generation()
        logs = _logs_of(copies)
        starts, ends = self._broker.start_offsets(logs, _TIMEOUT), self._broker.end_offsets(logs, _TIMEOUT)
        return LogBounds(self._services.layout.plan.app, {}, starts, ends)


def _logs_of(copies: list[Standby]) -> list[Partition]:
    return [log for copy in copies for log in (copy.progress_log, *copy.changelogs.values())]
