"""Applies error policies: stop, skip or dead-letter the row on which a step failed."""

from collections import defaultdict, deque

from thalweg.core.batch import Batch
from thalweg.core.clock import Clock
from thalweg.core.errors import BadRecordError, RecordError, ThalwegError
from thalweg.core.policies import DeadLetter, ErrorPolicy, Fail, Skip
from thalweg.core.verify import shown
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.metrics import RowOutcome, WorkerMetrics
from thalweg.runtime.slot.dead_letters import dead_letter, reason_for
from thalweg.runtime.slot.outbox import Outbox
from thalweg.state.disk import StateError


class ErrorHandler:
    """Decides what becomes of a row on which a step failed, by the error policy of the source that it came from.

    A worker has one, which outlives aborts. Only committed errors count against a policy's limit for long.
    """

    def __init__(self, plan: Plan, outbox: Outbox, metrics: WorkerMetrics, clock: Clock) -> None:
        self._plan = plan
        self._outbox = outbox
        self._metrics = metrics
        self._clock = clock
        self._policies = {source.topic: source.on_error for source in plan.sources.values()}
        self._policies |= {table.source.topic: table.source.on_error for table in plan.global_sources}
        self._committed_errors: defaultdict[str, deque[float]] = defaultdict(deque)
        self._uncommitted_errors: defaultdict[str, deque[float]] = defaultdict(deque)
        self._global_steps = {table.step for table in plan.global_sources}

    def reject(self, step: Step, batch: Batch, row: int, error: Exception, as_read: Batch | None) -> None:
        """Skips or dead-letters the row, or raises if the app must stop. `as_read` is its input, still encoded."""
        policy, topic = self._policy(step, batch, row, error)
        if policy.per_minute is not None and not self._is_within(policy.per_minute, step, topic):
            allowed = f"{policy.per_minute:,} error{'' if policy.per_minute == 1 else 's'} a minute"
            remedy = f"That is more than the {allowed} allowed for {topic!r}. Fix the cause, or raise per_minute"
            raise _failure(step, batch, row, error, remedy)
        if isinstance(policy, DeadLetter):
            self._outbox.write_letter(policy.topic, dead_letter(step, batch, row, error, as_read, self._clock.now()))
        self._count(step, "dead-lettered" if isinstance(policy, DeadLetter) else "skipped", batch, row, error)

    def note_commit(self) -> None:
        for topic, times in self._uncommitted_errors.items():
            self._committed_errors[topic].extend(times)
        self._uncommitted_errors.clear()

    def note_abort(self) -> None:
        self._uncommitted_errors.clear()

    def _is_within(self, per_minute: int, step: Step, topic: str) -> bool:
        """Notes an error, unless the last minute has had all that are allowed."""
        now = self._clock.elapsed()
        committed, uncommitted = self._committed_errors[topic], self._uncommitted_errors[topic]
        for times in (committed, uncommitted):
            while times and times[0] <= now - 60:
                times.popleft()
        if len(committed) + len(uncommitted) >= per_minute:
            return False
        (committed if step in self._global_steps else uncommitted).append(now)
        return True

    def _count(self, step: Step, outcome: RowOutcome, batch: Batch, row: int, error: Exception) -> None:
        metrics = self._metrics
        (metrics.count_for_good if step in self._global_steps else metrics.count)(step, outcome, 1)
        if (step, outcome) not in metrics.examples:
            metrics.note_example(step, outcome, f"{_origin(batch, row)}: {reason_for(error):.300}")

    def _policy(self, step: Step, batch: Batch, row: int, error: Exception) -> tuple[Skip | DeadLetter, str]:
        if type(error) is ThalwegError:
            # Not the record's fault, so no policy applies; but whoever raised it could not say where.
            raise ThalwegError(f"{step.label} failed on {_origin(batch, row)}: {error}") from None
        if isinstance(error, ThalwegError | StateError):
            raise error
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


def _origin(batch: Batch, row: int) -> str:
    if source := batch.sources[row]:
        return f"the record at topic {source[0]!r}, partition {source[1]}, offset {batch.offsets[row]}"
    return f"the result of a window or a timer for key {shown(batch.keys[row], most=100)}"


def _failure(step: Step, batch: Batch, row: int, error: Exception, remedy: str) -> RecordError:
    failure = RecordError(f"{step.label} failed on {_origin(batch, row)}: {reason_for(error):.1000}. {remedy}")
    failure.__cause__ = None if isinstance(error, BadRecordError) else error
    failure.__suppress_context__ = True
    return failure
