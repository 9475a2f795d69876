"""Applies error policies: stop, skip or dead-letter the row on which a step failed."""

from collections import defaultdict, deque
from collections.abc import Callable

from msgspec.structs import replace

from thalweg.core.batch import Batch
from thalweg.core.clock import Clock
from thalweg.core.errors import BadRecordError, RecordError, ThalwegError
from thalweg.core.policies import DeadLetter, ErrorPolicy, Fail, Skip
from thalweg.core.verify import shown
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.sizing import input_name
from thalweg.runtime.deployment.topics import Layout, dead_letter_topics
from thalweg.runtime.formats.tickets import Ticket
from thalweg.runtime.metrics import RowOutcome, WorkerMetrics
from thalweg.runtime.slot.dead_letters import dead_letter, reason_for
from thalweg.runtime.slot.outbox import Outbox
from thalweg.runtime.slot.trail import NOT_A_RECORD
from thalweg.state.disk import StateError


class ErrorHandler:
    """Decides what becomes of a row on which a step failed, by the error policy of the source that it came from.

    A worker has one, which outlives aborts. Only committed errors count against a policy's limit for long.
    """

    def __init__(self, layout: Layout, outbox: Outbox, metrics: WorkerMetrics, clock: Clock) -> None:
        self._layout = layout
        self._plan = plan = layout.plan
        self._outbox = outbox
        self._metrics = metrics
        self._clock = clock
        self._policies = {source.topic: source.on_error for source in plan.sources.values()}
        self._policies |= {table.source.topic: table.source.on_error for table in plan.global_sources}
        self._committed_errors: defaultdict[str, deque[float]] = defaultdict(deque)
        self._uncommitted_errors: defaultdict[str, deque[float]] = defaultdict(deque)
        self._cut_errors: defaultdict[str, deque[float]] = defaultdict(deque)
        """Those of the commit in flight."""
        self._global_steps = {table.step for table in plan.global_sources}

    def reject(
        self,
        step: Step,
        batch: Batch,
        row: int,
        error: Exception,
        as_read: Batch | None,
        trace_back: Callable[[], tuple[Ticket, Batch | None]] | None = None,
        replayed_from: str | None = None,
    ) -> None:
        """Skips or dead-letters the row, or raises if the app must stop. `as_read` is its input, still encoded.

        `trace_back` gives the letter's ticket, and the row of `as_read` that it goes with. A row that is being replayed
        from a dead-letter topic goes back there, so that it is not lost and cannot stop the app.
        """
        _raise_unless_the_rows_fault(step, batch, row, error)
        policy: Skip | DeadLetter
        if replayed_from and (topics := dead_letter_topics(self._plan)):
            policy, topic = DeadLetter(replayed_from if replayed_from in topics else min(topics)), replayed_from
        else:
            policy, topic = self._policy(step, batch, row, error)
        if policy.per_minute is not None and not self._is_within(policy.per_minute, step, topic):
            allowed = f"{policy.per_minute:,} error{'' if policy.per_minute == 1 else 's'} a minute"
            remedy = f"That is more than the {allowed} allowed for {topic!r}. Fix the cause, or raise per_minute"
            raise _failure(step, batch, row, error, remedy)
        if isinstance(policy, DeadLetter):
            ticket, as_read = trace_back() if trace_back else self._ticket_at_input(step, batch, row, as_read)
            letter = dead_letter(step, batch, row, error, as_read, ticket, self._clock.now())
            self._outbox.write_letter(policy.topic, letter)
        self._count(step, "dead-lettered" if isinstance(policy, DeadLetter) else "skipped", batch, row, error)

    def note_cut(self) -> None:
        self._cut_errors, self._uncommitted_errors = self._uncommitted_errors, defaultdict(deque)

    def note_commit(self) -> None:
        for topic, times in self._cut_errors.items():
            self._committed_errors[topic].extend(times)
        self._cut_errors.clear()

    def note_abort(self) -> None:
        self._cut_errors.clear()
        self._uncommitted_errors.clear()

    def _ticket_at_input(
        self, step: Step, batch: Batch, row: int, as_read: Batch | None
    ) -> tuple[Ticket, Batch | None]:
        """For a record that a source or a shuffle could not decode, and that has therefore missed every path."""
        app, source, offset, time = self._plan.app, batch.sources[row], batch.offsets[row], batch.times[row]
        ticket = Ticket(app, origin=input_name(step), source=source, offset=offset)
        if step in self._plan.sources and source:
            width = self._layout.widths[step]
            return replace(ticket, slot=source[1] % width, width=width, timestamp=time), as_read
        if step in self._plan.shuffles:
            return replace(ticket, time=time, source_watermark=batch.source_watermarks[row]), batch.take([row])
        return Ticket(app, refusal=NOT_A_RECORD), as_read

    def _is_within(self, per_minute: int, step: Step, topic: str) -> bool:
        """Notes an error, unless the last minute has had all that are allowed."""
        now = self._clock.elapsed()
        committed, uncommitted = self._committed_errors[topic], self._uncommitted_errors[topic]
        kinds = committed, self._cut_errors[topic], uncommitted
        for times in kinds:
            while times and times[0] <= now - 60:
                times.popleft()
        if sum(map(len, kinds)) >= per_minute:
            return False
        (committed if step in self._global_steps else uncommitted).append(now)
        return True

    def _count(self, step: Step, outcome: RowOutcome, batch: Batch, row: int, error: Exception) -> None:
        metrics = self._metrics
        (metrics.count_for_good if step in self._global_steps else metrics.count)(step, outcome, 1)
        if (step, outcome) not in metrics.examples:
            metrics.note_example(step, outcome, f"{_origin(batch, row)}: {reason_for(error):.300}")

    def _policy(self, step: Step, batch: Batch, row: int, error: Exception) -> tuple[Skip | DeadLetter, str]:
        if source := batch.sources[row]:
            topics = [source[0]]
        else:
            # A window's result has no one origin. It has a policy if all that went into it agree on one.
            topics = [self._plan.sources[origin].topic for origin in self._plan.time_sources[step]]
        policies: set[ErrorPolicy] = {self._policies.get(topic, Fail()) for topic in topics}
        policy = policies.pop() if len(policies) == 1 else Fail()
        if isinstance(policy, Fail) and step in self._global_steps:
            raise _failure(step, batch, row, error, "Fix the cause, or give the table on_error=Skip()")
        if isinstance(policy, Fail):
            remedy = "Fix the cause, or give the source on_error=Skip() or DeadLetter(...)"
            kept = "Nothing is lost" if step.delivers else "Its offset stays uncommitted"
            raise _failure(step, batch, row, error, f"{kept}. {remedy}")
        return policy, topics[0]


def _raise_unless_the_rows_fault(step: Step, batch: Batch, row: int, error: Exception) -> None:
    if type(error) is ThalwegError:
        # No policy applies; but whoever raised it could not say where.
        raise ThalwegError(f"{step.label} failed on {_origin(batch, row)}: {error}") from None
    if isinstance(error, ThalwegError | StateError):
        raise error


def _origin(batch: Batch, row: int) -> str:
    if source := batch.sources[row]:
        return f"the record at topic {source[0]!r}, partition {source[1]}, offset {batch.offsets[row]}"
    return f"the result of a window or a timer for key {shown(batch.keys[row], most=100)}"


def _failure(step: Step, batch: Batch, row: int, error: Exception, remedy: str) -> RecordError:
    failure = RecordError(f"{step.label} failed on {_origin(batch, row)}: {reason_for(error):.1000}. {remedy}")
    failure.__cause__ = None if isinstance(error, BadRecordError) else error
    failure.__suppress_context__ = True
    return failure
