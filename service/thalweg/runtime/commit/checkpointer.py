"""Takes a checkpoint from the running slots, through the committer, and back to the slots."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

from thalweg.broker.interface import Generation, Member
from thalweg.runtime.commit.checkpoint import Checkpoint
from thalweg.runtime.commit.committers import Committer
from thalweg.runtime.commit.schedule import CommitSchedule
from thalweg.runtime.fetch.fetcher import Fetcher
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot


@dataclass
class Checkpointer:
    """Makes one commit in three steps: cut a `Checkpoint`, have the committer write it, and apply the result."""

    _services: Services
    _slots: Mapping[int, Slot]
    _fetcher: Fetcher
    _committer: Committer
    _schedule: CommitSchedule
    _generation: Callable[[], Generation]
    """Gives the generation to commit under, or raises if there is none."""

    def commit(self, member: Member, *, finishing: bool, even_if_empty: bool) -> bool:
        """Blocks until the commit has ended, and returns whether there was anything to commit.

        A worker that is `finishing` sends every watermark at once. After an error, call `abort`.
        """
        services, began = self._services, self._services.clock.elapsed()
        checkpoint = self._cut(began, finishing=finishing, even_if_empty=even_if_empty)
        if checkpoint is None:
            self._schedule.note_nothing_to_commit(began)
            return False
        committed = self._committer.commit(checkpoint, member)
        # Only now the disk, so that it may lag Kafka but never leads it.
        for part in checkpoint.slots:
            self._slots[part.number].apply(part, committed[part.number])
        ended = services.clock.elapsed()
        self._schedule.note_commit(began, ended)
        services.outbox.note_commit()
        services.errors.note_commit()
        services.metrics.note_commit(services.clock.now(), began, ended)
        return True

    def confirm_ownership(self, member: Member) -> None:
        """Raises unless the slots are still this worker's, as a commit would, but commits nothing new."""
        self._generation()
        committed = (slot.group_offsets(slot.committed.progress) for slot in self._slots.values())
        member.commit({partition: offset for offsets in committed for partition, offset in offsets.items()})

    def abort(self) -> None:
        """Forgets all that is uncommitted outside the slots. The caller throws the slots away."""
        self._services.metrics.note_abort()
        self._services.outbox.clear()
        self._services.errors.note_abort()
        self._committer.abort()

    def _cut(self, now: float, *, finishing: bool, even_if_empty: bool) -> Checkpoint | None:
        outbox, slots = self._services.outbox, self._slots.values()
        every_slot = self._schedule.includes_every_slot(now)
        if thorough := self._schedule.is_thorough(now) or finishing or every_slot:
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
