"""The lifecycle of a slot on one worker, and the one object that moves slots through it."""

import logging
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Final

from thalweg.broker.interface import Broker
from thalweg.core.errors import ThalwegError
from thalweg.runtime.fetch.fetcher import Fetcher
from thalweg.runtime.restore.restorer import Restorer
from thalweg.runtime.restore.slot_restore import Gate
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.slot.task import Task

log = logging.getLogger("thalweg")


class SlotState(Enum):
    """What a slot is to this worker. `TRANSITIONS` says which state may follow which."""

    UNASSIGNED = auto()
    """It is not this worker's. Its disk may be a standby's, and otherwise is kept in case the slot comes back."""
    RESTORING = auto()
    """It is being brought to its last commit, which may take long. The worker is not ready meanwhile."""
    RUNNING = auto()
    RECOVERING = auto()
    """It is going back to its last commit after an abort. Its disk is current, so the worker still counts as ready."""


TRANSITIONS: Final[Mapping[SlotState, set[SlotState]]] = {
    SlotState.UNASSIGNED: {SlotState.RESTORING},
    SlotState.RESTORING: {SlotState.RUNNING, SlotState.RESTORING, SlotState.UNASSIGNED},
    SlotState.RUNNING: {SlotState.RECOVERING, SlotState.UNASSIGNED},
    SlotState.RECOVERING: {SlotState.RUNNING, SlotState.RECOVERING, SlotState.RESTORING, SlotState.UNASSIGNED},
}


class SlotManager:
    """Owns the state of every slot, and starts and stops what each state needs: a restore, or a running `Slot`."""

    def __init__(self, broker: Broker, services: Services, fetcher: Fetcher, admit: Gate) -> None:
        self.states: dict[int, SlotState] = {}
        """The slots that this worker owns. All others are `UNASSIGNED`."""
        self.running: dict[int, Slot] = {}
        self.dropped = 0
        """How many running slots have been thrown away."""
        self.restorer = Restorer(broker, services, admit, lambda number: self._enter(number, SlotState.RESTORING))
        self._services = services
        self._fetcher = fetcher

    def tasks(self) -> list[Task]:
        return [task for slot in self.running.values() for task in slot.tasks]

    def assign(self, numbers: Iterable[int]) -> None:
        for number in sorted(numbers):
            self._enter(number, SlotState.RESTORING)
            self.restorer.start(number)

    def restore(self, wait: float) -> tuple[bool, bool]:
        """Advances the restores. Returns whether any got further, and whether any slot has begun to run."""
        ended, moved = self.restorer.advance(wait, alone=not self.running)
        for restore, restored in ended:
            number, seconds = restore.number, self._services.clock.elapsed() - restore.began
            level = logging.INFO if self.states[number] is SlotState.RESTORING else logging.DEBUG
            log.log(level, "restored slot %d: %d changelog offsets in %.1f s", number, restore.follower.total, seconds)
            slot = Slot(number, restored, self._services)
            self._enter(number, SlotState.RUNNING)
            self.running[number] = slot
            self._fetcher.add(slot.inputs)
        return moved, bool(ended)

    def recover(self) -> None:
        """Throws away all that is uncommitted, and takes every slot back to its last commit."""
        for slot in self.running.values():
            slot.stores.keep_clean()
        for number, state in sorted(self.states.items()):
            self._enter(number, state if state is SlotState.RESTORING else SlotState.RECOVERING)
            self.restorer.start(number)

    def read_lists_again(self) -> None:
        """Starts the restores over, from where their disks stand, since what they have read may no longer hold."""
        for number in [restore.number for restore in self.restorer.restores.values() if restore.has_begun]:
            self.restorer.start(number)

    def release(self, numbers: Iterable[int]) -> None:
        """Gives slots up, with whatever they have not committed. It leaves their disks open."""
        for number in numbers:
            self._enter(number, SlotState.UNASSIGNED)
            self.restorer.cancel(number)

    def close(self) -> None:
        """Forgets every slot without a word to the brokers, since the worker has stopped."""
        self.states.clear()
        for number in list(self.running):
            self._stop(number)

    def _stop(self, number: int) -> Slot:
        for task in (slot := self.running.pop(number)).tasks:
            task.cancel()
        return slot

    def _enter(self, number: int, state: SlotState) -> None:
        if state not in TRANSITIONS[before := self.states.get(number, SlotState.UNASSIGNED)]:
            raise ThalwegError(f"slot {number} cannot go from {before.name} to {state.name}. This is a bug in thalweg")
        self.states[number] = state
        if state is SlotState.UNASSIGNED:
            del self.states[number]
        if before is SlotState.RUNNING:
            self.dropped += 1
            self._fetcher.remove(self._stop(number).inputs)
            self._services.outbox.forget_slot(number)
