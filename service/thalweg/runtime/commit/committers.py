"""The commit protocols: in what order a checkpoint's outputs, state and offsets reach Kafka."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import ClassVar, Final, NamedTuple

import msgspec

from thalweg.broker.errors import (
    AbortError,
    BrokerError,
    FencedError,
    RecordRefusedError,
    RejectedError,
    UnavailableError,
    WriterLostError,
)
from thalweg.broker.interface import BackgroundSteps, Broker, Member, Partition, Records, Writer
from thalweg.core.clock import Clock
from thalweg.core.errors import ThalwegError
from thalweg.core.sizes import size_of
from thalweg.runtime.commit.checkpoint import Checkpoint
from thalweg.runtime.deployment.topics import LARGEST_INTERNAL_RECORD, TopicNames, transactional_id
from thalweg.runtime.formats.progress import Progress
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.settings import Guarantee, Settings
from thalweg.runtime.slot.outbox import Outgoing
from thalweg.runtime.slot.output_limits import OutputLimits
from thalweg.runtime.slot.slot import Committed, SlotCheckpoint
from thalweg.state.disk import Changes

_TRIES: Final = 3
_QUEUEING: Final = 5e-6
"""Seconds that it takes to queue a record when the queue has room. Only that counts as the writing step's time."""
_RECORD_OVERHEAD: Final = 100


class CommitOutcome(NamedTuple):
    """Where each slot of a checkpoint stands now that Kafka has it, and since when."""

    slots: dict[int, Committed]
    ended_at: float


class Committer(ABC):
    """Owns the producer, and writes checkpoints with it. There is one subclass for each guarantee."""

    transactional: ClassVar[bool] = False
    holds_output: ClassVar[bool] = False
    """Whether no output may be sent before its checkpoint is cut."""

    def __init__(
        self,
        broker: Broker,
        names: TopicNames,
        identity: str,
        settings: Settings,
        clock: Clock,
        metrics: WorkerMetrics,
        limits: OutputLimits,
        keep_trying: Callable[[], bool],
    ) -> None:
        buffer_bytes = MemoryBudget.of(settings.memory).writer
        writer_id = transactional_id(names.app, identity) if self.transactional else None
        self._open_writer = partial(broker.writer, buffer_bytes, writer_id, settings.transaction_timeout)
        self._progress_topic = names.progress
        self._clock = clock
        self._metrics = metrics
        self._limits = limits
        self._batch_bytes: int | None = None
        """The batch size of the open producer, which is fixed. `None` asks for a new producer."""
        self._keep_trying = keep_trying
        self._writer: Writer | None = None
        self._timeout = settings.transaction_timeout
        self._begun_at: float | None = None
        self._outcome: CommitOutcome | None = None
        self._flight: BackgroundSteps | None = None
        """The steps of a commit that the writer is lent to. After a failure it stays, and blocks all that follows."""
        self._held: list[Outgoing] = []
        self._held_bytes, self._most_held = 0, buffer_bytes

    def connect(self) -> Writer:
        """Opens the producer, which ends a transaction that this worker left open. Call it before any restore."""
        if self._begun_at is None and self._batch_bytes != self._limits.batch_bytes:
            self.close()
        if self._writer is None:
            self._batch_bytes = self._limits.batch_bytes
            self._writer = self._open_writer(self._batch_bytes)
        return self._writer

    def send(self, outputs: Sequence[Outgoing], *, track: bool = False) -> None:
        """Queues records as part of the next commit. Blocks while the producer's queue is full.

        A producer has one transaction at a time, so while a commit is in flight they are held, up to a limit.
        """
        if self._flight is not None:
            self._held += outputs
            self._held_bytes += sum(_size(each.records) for each in outputs)
            if self._has_landed(wait=self._held_bytes >= self._most_held):
                self.send_held()
            return
        for topic, records, partition in outputs:
            began = self._clock.elapsed()
            with self._explaining(), self._metrics.activity.on_kafka():
                self._writing().send(topic, records, partition, track=track)
            self._metrics.note_blocked(max(0.0, self._clock.elapsed() - began - _QUEUEING * len(records.keys)))

    def send_held(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        self.send(held)

    @abstractmethod
    def commit(self, checkpoint: Checkpoint, member: Member) -> None:
        """Writes the checkpoint, or starts to. The next may follow only once `outcome` has given this one's.

        After any error the commit may have landed or not: call `abort`, and restore every slot from Kafka.
        """

    def outcome(self, *, wait: bool) -> CommitOutcome | None:
        """Returns what came of the last commit, or `None` while that is in flight. It raises as `commit` does."""
        if not self._has_landed(wait=wait):
            return None
        outcome, self._outcome = self._outcome, None
        return outcome

    def abort(self) -> CommitOutcome | None:
        """Drops all that is uncommitted. A commit in flight ends first, and its outcome is returned if it landed."""
        self._let_flight_end()
        landed = self._outcome
        self._flight = self._outcome = self._begun_at = None
        self._held, self._held_bytes = [], 0
        if self._writer is not None:
            try:
                self._writer.abort()
            except BrokerError:
                self.close()
        return landed

    def close(self) -> None:
        writer, self._writer, self._begun_at = self._writer, None, None
        if writer is not None:
            writer.close()

    def _has_landed(self, *, wait: bool) -> bool:
        if self._flight is not None:
            if not (wait or self._flight.has_ended()):
                return False
            began = self._clock.elapsed()
            try:
                with self._explaining(), self._metrics.activity.on_kafka():
                    self._flight.wait()
            except UnavailableError:
                raise WriterLostError("the brokers did not answer a commit") from None
            self._metrics.note_blocked(self._clock.elapsed() - began)
            self._flight = self._begun_at = None
        return True

    def _let_flight_end(self) -> None:
        try:
            if self._flight is not None:
                self._flight.wait()
        except UnavailableError:
            # An abort could contradict it. The next writer's start ends the transaction, one way or the other.
            self.close()
        except BrokerError:
            pass

    def _note_landed(self, slots: dict[int, Committed]) -> None:
        self._outcome = CommitOutcome(slots, self._clock.elapsed())

    def _writing(self) -> Writer:
        writer = self.connect()
        if self._begun_at is None:
            writer.begin()
            self._begun_at = self._clock.elapsed()
        return writer

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Gives a writer's failure its true cause. Kafka fences a transaction that times out, as it does a twin's.

        A refused record aborts the commit, so that a replay can find it and hand it to the error policy.
        """
        try:
            yield
        except RecordRefusedError as refusal:
            if not self._limits.learn(refusal):
                raise RejectedError(f"{refusal}{self._limits.advice(refusal.topic)}") from None
            self._batch_bytes = None  # The refused batch has left a gap in this producer's sequence numbers.
            lost = ". Under at-most-once, the results of that commit may be lost" if self.holds_output else ""
            raise AbortError(f"{refusal}{self._limits.advice(refusal.topic)}{lost}") from None
        except (AbortError, WriterLostError) as error:
            age = 0.0 if self._begun_at is None else self._clock.elapsed() - self._begun_at
            if not self.transactional or age < self._timeout:
                raise
            seen = "" if isinstance(error, FencedError) else f" ({error})"
            raise (AbortError if isinstance(error, AbortError) else WriterLostError)(
                f"the transaction timed out: it was open for {age:.1f} s, and Kafka allows it {self._timeout:g} s"
                f"{seen}. If the work for one record takes that long, or the brokers are slow, raise the limit with "
                "--kafka transaction.timeout.ms=..."
            ) from None

    def _flush(self) -> dict[Partition, int]:
        """Waits until all is stored, and returns the new end of each changelog and progress partition written."""
        began = self._clock.elapsed()
        with self._explaining():
            last_offsets = self._writing().flush()
        self._metrics.note_blocked(self._clock.elapsed() - began)
        return _ends(last_offsets)

    def _send_changes(self, slot: SlotCheckpoint) -> None:
        for store, changes in slot.changes.items():
            _refuse_oversized(store, changes)
            # Stamped with the clock: how long Kafka keeps a record must not depend on how old its event is.
            records = Records(list(changes), list(changes.values()), [self._clock.now()] * len(changes))
            self.send([Outgoing(slot.changelogs[store].topic, records, slot.number)], track=True)

    def _send_progress(self, slot: SlotCheckpoint, progress: Progress) -> None:
        records = progress.record(self._clock.now(), slot.padding)
        self.send([Outgoing(self._progress_topic, records, slot.number)], track=True)


class ExactlyOnce(Committer):
    """Writes a checkpoint as one Kafka transaction, and leaves all waiting for the brokers to the background.

    The steps there need nothing of the worker, so that a slow function of the user's cannot keep a transaction open.
    """

    transactional = True

    def commit(self, checkpoint: Checkpoint, member: Member) -> None:
        writer, offsets, generation = self._writing(), checkpoint.offsets, checkpoint.generation
        moves: dict[int, tuple[Committed, Progress]] = {}
        ends: dict[Partition, int] = {}
        self.send(checkpoint.outputs)
        for slot in checkpoint.slots:
            progress = msgspec.structs.replace(slot.progress, lands_at=None, changelog_ends=None)
            moves[slot.number] = slot.last, progress
            self._send_changes(slot)
            self._send_progress(slot, progress)

        def end() -> None:
            self._insist(writer.commit)
            self._note_landed({number: last.moved_to(progress, ends) for number, (last, progress) in moves.items()})

        self._flight = writer.in_background(
            [
                # 1. Outputs, changed state and progress, in one transaction.
                lambda: ends.update(_ends(writer.flush())),
                # 2. The input offsets, under the checkpoint's generation of the group. This is what fences a zombie.
                lambda: self._insist(lambda: writer.send_offsets(offsets, member, generation)),
                # 3. The commit. The slots write their disks only after it.
                end,
            ]
        )

    def _insist(self, call: Callable[[], None]) -> None:
        """Repeats a call that got no answer, since its outcome is unknown."""
        for tries_left in reversed(range(_TRIES)):
            try:
                call()
                return
            except UnavailableError:
                if not (self._keep_trying() and tries_left):
                    raise


class WithoutTransactions(Committer):
    """Keeps state whole without a transaction, because a slot's progress record is a compare-and-swap.

    That record names the changelog offsets that it covers, and counts only if it lands where its writer expected. A
    restore undoes what lies beyond. So the two guarantees differ only in when the outputs go.
    """

    def _write_state(self, slots: Sequence[SlotCheckpoint]) -> dict[int, Committed]:
        # A slot's first changelog records need a progress record before them, or after a crash they look committed.
        new = [slot for slot in slots if slot.changes.keys() - (slot.last.progress.changelog_ends or {}).keys()]
        first = self._swap_progress([replace(slot, changes={}, progress=slot.last.progress) for slot in new], {})
        slots = [replace(slot, last=first.get(slot.number, slot.last)) for slot in slots]
        for slot in slots:
            self._send_changes(slot)
        ends = self._flush()
        for slot in slots:
            for store, records in slot.changes.items():
                _expect(slot, slot.changelogs[store], len(records), ends)
        return self._swap_progress(slots, ends)

    def _swap_progress(self, slots: Sequence[SlotCheckpoint], ends: Mapping[Partition, int]) -> dict[int, Committed]:
        sent = {}
        for slot in slots:
            was = slot.last.log_ends
            lands_at = was[Partition(self._progress_topic, slot.number)] + slot.padding
            covered = {store: was[changelog] for store, changelog in slot.changelogs.items()}
            covered |= slot.last.progress.changelog_ends or {}
            covered |= {store: ends[slot.changelogs[store]] for store in slot.changes}
            sent[slot.number] = msgspec.structs.replace(slot.progress, lands_at=lands_at, changelog_ends=covered)
            self._send_progress(slot, sent[slot.number])
        ends = {**ends, **self._flush()} if slots else ends
        for slot in slots:
            _expect(slot, Partition(self._progress_topic, slot.number), slot.padding + 1, ends)
        return {slot.number: slot.last.moved_to(sent[slot.number], ends) for slot in slots}


class AtLeastOnce(WithoutTransactions):
    """Writes the outputs before the state, so a crash between them repeats the outputs."""

    def commit(self, checkpoint: Checkpoint, member: Member) -> None:
        self.send(checkpoint.outputs)
        committed = self._write_state(checkpoint.slots)  # It flushes the outputs before it moves any progress.
        member.commit(checkpoint.offsets)
        self._note_landed(committed)


class AtMostOnce(WithoutTransactions):
    """Writes the state before the outputs, so a crash between them loses the outputs."""

    holds_output = True

    def commit(self, checkpoint: Checkpoint, member: Member) -> None:
        committed = self._write_state(checkpoint.slots)
        self.send(checkpoint.outputs)
        self._flush()
        member.commit(checkpoint.offsets)
        self._note_landed(committed)


COMMITTERS: Final[Mapping[Guarantee, type[Committer]]] = {
    "exactly-once": ExactlyOnce,
    "at-least-once": AtLeastOnce,
    "at-most-once": AtMostOnce,
}


def _ends(last_offsets: Mapping[Partition, int]) -> dict[Partition, int]:
    return {partition: offset + 1 for partition, offset in last_offsets.items()}


def _size(records: Records) -> int:
    return size_of(records.keys, records.values, records.headers) + _RECORD_OVERHEAD * len(records.keys)


def _expect(slot: SlotCheckpoint, partition: Partition, written: int, ends: Mapping[Partition, int]) -> None:
    if ends[partition] != slot.last.log_ends[partition] + written:
        raise AbortError(f"another worker wrote to {partition.topic!r} partition {partition.number}")


def _refuse_oversized(store: str, changes: Changes) -> None:
    if max(map(len, filter(None, changes.values())), default=0) > LARGEST_INTERNAL_RECORD:
        key = next(key for key, value in changes.items() if len(value or b"") > LARGEST_INTERNAL_RECORD)
        raise ThalwegError(
            f"an entry of store {store!r}, under {key[2:]!r:.200}, has grown past {LARGEST_INTERNAL_RECORD:,} bytes. "
            "Keep large collections an element at a time, with collect, ListState or MapState"
        )
