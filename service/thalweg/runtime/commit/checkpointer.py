"""Takes a checkpoint from the running slots, through the committer, and back to the slots."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from thalweg.broker.interface import Generation, Member
from thalweg.core.errors import ThalwegError
from thalweg.runtime.commit.checkpoint import Checkpoint
from thalweg.runtime.commit.committers import Committer
from thalweg.runtime.commit.schedule import CommitSchedule
from thalweg.runtime.fetch.fetcher import Fetcher
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot, SlotCheckpoint


class _InFlight(NamedTuple):
    parts: Sequence[SlotCheckpoint]
    began: float
    work: float
    """The seconds that the worker has spent on it."""


@dataclass
class Checkpointer:
    """Makes a commit in two calls: `start` cuts a `Checkpoint` for the committer, and `settle` applies the result.

    Between the two the commit is in flight, and the slots may go on working. After an error from either, call `abort`.
    """

    _services: Services
    _slots: Mapping[int, Slot]
    _fetcher: Fetcher
    _committer: Committer
    _schedule: CommitSchedule
    _generation: Callable[[], Generation]
    """Gives the generation to commit under, or raises if there is none."""
    _in_flight: _InFlight | None = None

    def start(self, member: Member, *, finishing: bool, even_if_empty: bool) -> bool:
        """Returns whether there was anything to commit. The commit before must have been settled.

        A worker that is `finishing` sends every watermark at once.
        """
        if self._in_flight is not None:
            raise ThalwegError("a checkpoint cannot be cut while a commit is in flight. This is a bug in thalweg")
        services, began = self._services, self._services.clock.elapsed()
        checkpoint = self._cut(began, finishing=finishing, even_if_empty=even_if_empty)
        if checkpoint is None:
            self._schedule.note_nothing_to_commit(began)
            return False
        self._schedule.note_cut(checkpoint, began)
        services.outbox.note_cut()
        services.errors.note_cut()
        services.metrics.note_cut()
        self._committer.commit(checkpoint, member)
        self._in_flight = _InFlight(checkpoint.slots, began, services.clock.elapsed() - began)
        return True

    def settle(self, *, wait: bool) -> bool:
        """Applies the commit in flight if it has ended, or with `wait` once it has. Returns whether it did."""
        if self._in_flight is None or (outcome := self._committer.outcome(wait=wait)) is None:
            return False
        (parts, began, work), self._in_flight = self._in_flight, None
        clock, settling_at = self._services.clock, self._services.clock.elapsed()
        self._count_commit(began, outcome.ended_at)
        # Only now the disk, so that it may lag Kafka but never leads it.
        for part in parts:
            if (slot := self._slots.get(part.number)) is None or slot.committed is not part.last:
                raise ThalwegError(f"slot {part.number} was dropped during its commit. This is a bug in thalweg")
            slot.apply(part, outcome.slots[part.number])
        self._services.outbox.note_commit()
        self._schedule.note_commit(began, outcome.ended_at, work + clock.elapsed() - settling_at)
        self._committer.send_held()
        return True

    def confirm_ownership(self, member: Member) -> None:
        """Raises unless the slots are still this worker's, as a commit would, but commits nothing new.

        A commit in flight must have been settled, or this could put the group's offsets back behind it.
        """
        self._generation()
        committed = (slot.group_offsets(slot.committed.progress) for slot in self._slots.values())
        member.commit({partition: offset for offsets in committed for partition, offset in offsets.items()})

    def abort(self) -> None:
        """Lets a commit in flight end, and forgets all that is uncommitted outside the slots, which must go too."""
        services, in_flight, self._in_flight = self._services, self._in_flight, None
        services.outbox.clear()
        if (outcome := self._committer.abort()) and in_flight:
            self._count_commit(in_flight.began, outcome.ended_at)
        self._schedule.note_abort()
        services.metrics.note_abort()
        services.errors.note_abort()

    def _count_commit(self, began: float, ended: float) -> None:
        services = self._services
        services.errors.note_commit()
        services.metrics.note_commit(
            services.clock.now() - round(1000 * (services.clock.elapsed() - ended)), began, ended
        )

    def _cut(self, now: float, *, finishing: bool, even_if_empty: bool) -> Checkpoint | None:
        outbox, slots = self._services.outbox, self._slots.values()
        every_slot = self._schedule.includes_every_slot(now)
        if thorough := self._schedule.is_thorough(now) or finishing or every_slot or even_if_empty:
            self._fetcher.pass_markers()
        for task in self._services.agenda.awake():
            task.before_commit()
        self._schedule.note_cutting()
        cut = [slot.checkpoint() for slot in slots if every_slot or slot.has_news(thorough=thorough)]
        parts = [part for part in cut if part.has_changed or every_slot]
        broadcasts = outbox.due_broadcasts(at_once=finishing or self._services.tuning.prompt)
        has_output = outbox.written_bytes or broadcasts or (thorough and outbox.publisher.is_behind)
        if not (slots and (parts or has_output or even_if_empty)):
            return None
        progress = {self._slots[part.number]: part.progress for part in parts}
        progress = progress or {slot: slot.committed.progress for slot in islice(slots, 1)}
        offsets = {input_: at for slot, its in progress.items() for input_, at in slot.group_offsets(its).items()}
        return Checkpoint(outbox.take(broadcasts, publishing=thorough), parts, offsets, self._generation())
