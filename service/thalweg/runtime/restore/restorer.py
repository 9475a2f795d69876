"""Runs the restores of a worker, a little at a time, while it goes on with its other slots."""

import logging
from collections.abc import Callable
from operator import attrgetter
from typing import Final

from thalweg.broker.errors import OutOfRangeError, UnavailableError
from thalweg.broker.interface import Broker, Partition
from thalweg.core.errors import ThalwegError
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.restore.slot_restore import Gate, SlotRestore
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Restored

log = logging.getLogger("thalweg")

_TIME_SLICE: Final = 0.1
_TIME_SLICE_ALONE: Final = 1.0
"""While no slot runs, none is kept waiting, and slots that start together share their first commit."""
_SHORTEST_TIMEOUT: Final = 0.5
_LONGEST_TIMEOUT: Final = 2.0
_STALLED_AFTER: Final = 180.0


class Restorer:
    """Shares one consumer and one slice of each poll among the restores, and starts one again if it fails."""

    def __init__(self, broker: Broker, services: Services, admit: Gate, on_restart: Callable[[int], None]) -> None:
        self.restores: dict[int, SlotRestore] = {}
        self.moved_at = 0.0
        """When a restore last began, applied a record or ended. Trying again is none of these."""
        self._broker = broker
        self._services = services
        self._clock = services.clock
        self._admit = admit
        self._on_restart = on_restart
        self._logs = LogReader(broker, services.budget.reader)
        self._read_at = 0.0
        """When any restore last got further. A broker may serve some partitions to their end before the others."""

    def start(self, number: int, *, is_retry: bool = False) -> None:
        if number not in self.restores:
            self.moved_at = self._clock.elapsed()
        self.cancel(number)
        self.restores[number] = SlotRestore(number, self._services, self._logs, self._admit, is_retry=is_retry)

    def cancel(self, number: int) -> None:
        self._logs.cancel(
            [partition for partition in self._logs.positions if self._services.layout.slot_reading(partition) == number]
        )
        self.restores.pop(number, None)

    def advance(self, wait: float, *, alone: bool = False) -> tuple[list[tuple[SlotRestore, Restored]], bool]:
        """Returns the restores that have now ended, each with its result, and whether any got further."""
        ended, moves, applied = [], self._logs.moves, self._services.metrics.restored_records
        begun, began = self._fetch_bounds(), self._clock.elapsed()
        try:
            self._logs.fetch(0.0 if begun else wait)
        except OutOfRangeError as error:
            self._restart(self._services.layout.slot_reading(Partition(error.topic, error.partition)))
        audited = False
        for restore in list(self.restores.values()):
            if self._clock.elapsed() - began > (_TIME_SLICE_ALONE if alone else _TIME_SLICE):
                break
            # To the back of the queue, so that the next call begins with those that this one did not reach.
            self.restores[restore.number] = self.restores.pop(restore.number)
            checked = restore.audit.checked
            if restored := self._step(restore):
                ended.append((self.restores.pop(restore.number), restored))
            audited |= restore.audit.checked > checked
        if ended or audited or self._services.metrics.restored_records > applied:
            self.moved_at = self._clock.elapsed()
        if moved := bool(begun or ended or audited or self._logs.moves > moves):
            self._read_at = self._clock.elapsed()
        elif self._clock.elapsed() - self._read_at > _STALLED_AFTER:
            # The ends that they aim at may no longer exist.
            for stuck in [restore for restore in self.restores.values() if restore.has_begun]:
                log.warning("slot %d has been %s for %.0f s; trying again", stuck.number, stuck.doing, _STALLED_AFTER)
                self._restart(stuck.number)
        return ended, moved

    def close(self) -> None:
        self.restores.clear()
        self._logs.close()

    def _step(self, restore: SlotRestore) -> Restored | None:
        try:
            return restore.step()
        except ThalwegError:
            # A worker that was frozen half-way has pieced its view together from before and after. Look twice.
            if restore.is_retry:
                raise
            self._restart(restore.number, is_retry=True)
            return None

    def _restart(self, number: int, *, is_retry: bool = False) -> None:
        self._on_restart(number)
        self.start(number, is_retry=is_retry)

    def _fetch_bounds(self) -> bool:
        """Begins the restores that wait for their bounds. It never waits long, as the running slots wait meanwhile."""
        now = self._clock.elapsed()
        due = [restore for restore in self.restores.values() if not restore.has_begun and restore.ask_at <= now]
        if not due:
            return False
        # One slot's pending commit holds up the answer for all, so those that got none then ask one at a time.
        asking = [restore for restore in due if not restore.unanswered] or [min(due, key=attrgetter("ask_at"))]
        timeout = min(_SHORTEST_TIMEOUT * 2 ** min(asking[0].unanswered // 2, 4), _LONGEST_TIMEOUT)
        try:
            # A worker that slept through a reset must not take the new topics for the ones that its disk followed.
            self._services.topic_guard.verify(timeout)
            self._services.topic_guard.verify_generation()
            bounds = LogBounds.fetch(self._broker, self._services.layout, [asker.number for asker in asking], timeout)
        except UnavailableError:
            for restore in asking:
                restore.put_off(self._clock.elapsed() + timeout / 2)
            return False
        for restore in asking:
            restore.begin(bounds)
        return True
