"""The steps of one task, wired together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from thalweg.core.batch import Batch
from thalweg.core.watermarks import WatermarkStatus
from thalweg.operators.operator import BATCH_ROWS, MAIN
from thalweg.operators.plan import Shuffle, Step
from thalweg.runtime.deployment.topics import dead_letter_topics
from thalweg.runtime.formats.frames import SpanLink
from thalweg.runtime.formats.progress import StepProgress
from thalweg.runtime.formats.tickets import Ticket
from thalweg.runtime.replay.paths import Hop, Way
from thalweg.runtime.slot.fiber import Fiber
from thalweg.runtime.slot.inputs import Input, InputBatch
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.step_runner import StepRunner
from thalweg.runtime.slot.trail import Guide, Receiver, Trail
from thalweg.state.stores import Stores

if TYPE_CHECKING:
    from thalweg.runtime.slot.tracing import RecordSpan


class Replay(NamedTuple):
    """A dead letter that is being given back, and the topic that it was read from."""

    ticket: Ticket
    topic: str


class Dataflow:
    """Runs the steps of one task. Rows go through all of them at once, and watermarks follow."""

    def __init__(
        self,
        slot: int,
        steps: Sequence[Step],
        inputs: Mapping[Step, Sequence[Input]],
        stores: Stores,
        saved: Mapping[str, StepProgress],
        services: Services,
        fiber: Fiber,
    ) -> None:
        self.fiber = fiber
        self.steps_running: list[Step] = []
        """The steps whose calls are under way, outermost first."""
        self.stores = stores
        self.services = services
        self.reading: InputBatch | None = None
        """The input whose rows are on their way through the steps."""
        self.span: RecordSpan | None = None
        """Set while those rows are one traced record's."""
        self.propagating = True
        """Some step has not yet emitted all that its watermark has passed. No input may come until it has."""
        self.runners: dict[Step, StepRunner] = {}
        self.trail = self._new_trail(slot) if dead_letter_topics(services.layout.plan) else None
        self._replay: Replay | None = None
        self._slot = slot
        self._tracing = services.tracing
        self._senders: list[tuple[Step, StepRunner]] = []
        # Smaller than an input's batches: emitting can turn slow at once, as when timers follow cheap rows.
        self.sizer = services.batch_sizer(steps, BATCH_ROWS // 2)
        for step in steps:
            self._add(step, inputs.get(step, ()), saved.get(step.name or ""))
        for shuffle in services.layout.plan.shuffles:
            if upstream := self.runners.get(shuffle.inputs[0].step):
                send = partial(self._send, shuffle, services.layout.names.read_by(shuffle), upstream)
                upstream.connect(shuffle.inputs[0].output, self._receiver(shuffle, MAIN, send))
                self._senders.append((shuffle, upstream))
        for step in services.layout.plan.targets.keys() & self.runners.keys():
            self.runners[step].connect(MAIN, Receiver(Hop(step, MAIN), partial(self._deliver, step)))
        self._publishing = [sink for sink in services.layout.plan.publishing_sinks if sink in self.runners]
        self._operating = [runner for runner in self.runners.values() if runner.operator]

    @contextmanager
    def running(self, step: Step) -> Iterator[None]:
        """Notes that a step's call is under way, and names the step if the user's code tries to end the process."""
        self.steps_running.append(step)
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception) and not hasattr(error, "__notes__"):
                error.add_note(f"in {step.label}")
            raise
        finally:
            self.steps_running.pop()

    def process(self, start: Step, batch: InputBatch) -> None:
        """Runs the steps after a source or a shuffle on its rows."""
        self.reading = batch
        if isinstance(start.role, Shuffle) and (batch.combined_from or not start.role.carries_records):
            self.reading = batch._replace(as_read=batch.as_read.slice(0, 0))
        if batch.combined_from:
            self._emit_combined(start, batch)
        else:
            self._pass_on(start, batch.rows, batch.spans, partial(self._emit, start, batch.only_for))
        self.reading = None

    def replay(self, replay: Replay, way: Way, rows: Batch, as_read: Batch) -> None:
        """Runs a dead letter's row through the steps that it missed, and no others."""
        self.trail = trail = self.trail or self._new_trail(self._slot)
        self._replay = replay
        if way.origin:
            step, output = way.origin
            self.reading = InputBatch(rows, as_read.slice(0, 0) if step.spec else as_read, [])
            trail.keep_to(Guide(way.paths, replay.ticket.items) if way.paths else None)
            self._pass_on(way.stage_input, rows, (), partial(self.runners[step].pass_on, output=output))
        elif way.paths:
            self.runners[way.paths[0][0].step].receive(rows, MAIN)
        trail.keep_to(None)
        self.reading = self._replay = None

    def reject(self, step: Step, batch: Batch, row: int, error: Exception) -> None:
        as_read, replay = self.reading.as_read if self.reading else None, self._replay
        if self.span:
            self.span.note_failure(step, error)

        def trace_back() -> tuple[Ticket, Batch | None]:
            assert self.trail
            return (
                (replay.ticket, None) if replay and replay.ticket.end else self.trail.ticket(step, batch, row, as_read)
            )

        self.services.errors.reject(step, batch, row, error, as_read, trace_back, replay and replay.topic)

    def _new_trail(self, slot: int) -> Trail:
        return Trail(self.services.layout, self.services.replays.paths, slot, self.reject)

    def _pass_on(self, start: Step, rows: Batch, links: Sequence[SpanLink], emit: Callable[[Batch], None]) -> None:
        """Emits the rows at once, except that each traced record goes alone, inside its span."""
        if (tracing := self._tracing) is None:
            emit(rows)
            return
        for first, stop, parent in tracing.runs(start, rows, links):
            run = rows if stop - first == len(rows) else rows.slice(first, stop)
            if parent is None:
                emit(run)
                continue
            with tracing.span(start, self._slot, run, parent) as self.span:
                emit(run)
            self.span = None

    def _emit(self, start: Step, only_for: Sequence[str], rows: Batch) -> None:
        if not only_for:
            self.runners[start].emit(rows)
            return
        self.services.metrics.count(start, "out", len(rows))
        for step, runner in self.runners.items():
            if step.name in only_for:
                runner.receive(rows, MAIN)

    def _emit_combined(self, shuffle: Step, batch: InputBatch) -> None:
        self.services.metrics.count(shuffle, "out", batch.combined_from)
        for step, runner in self.runners.items():
            if step.name in batch.only_for:
                at = batch.only_for.index(step.name)
                own = [(rows, accumulators[at]) for rows, accumulators in batch.rows.values]
                runner.receive_combined(batch.rows.with_values(own), batch.combined_from)

    def hold_inputs(self) -> None:
        """Takes no further batch until every step has done the work that it has deferred."""
        self.propagating = True

    def propagate_watermarks(self, limit: int) -> int:
        """Moves each step's watermark after its inputs', and stops at a step that has more than `limit` rows to emit.

        Returns `limit` if it stopped so, and otherwise 0.
        """
        if self.propagating and not all(runner.emit_due(limit) for runner in self._operating):
            return limit
        self.propagating, now = True, self.services.clock.now()
        self.propagating = not all(runner.advance_watermark(now, limit) for runner in self.runners.values())
        return limit if self.propagating else 0

    def commit_share(self, traffic: int) -> float:
        """Returns at most how much of a commit's room a batch has filled. Some of its `traffic` may have been reads."""
        uncommitted = self.stores.dirty_bytes() + self.services.outbox.written_bytes
        return min(traffic, uncommitted) / self.services.commit_size.batch_bytes

    def traffic(self) -> int:
        """Rises by about the memory that a batch takes in changed state, in state that it reads, and in results."""
        return self.stores.traffic() + self.services.global_tables.traffic() + 2 * self.services.outbox.written_bytes

    def send_watermarks(self, withholds: Callable[[Step], bool]) -> None:
        """Sends the watermarks to other apps, and to the shuffles but for those that must not get this slot's yet."""
        for sink in self._publishing:
            self.services.outbox.publish_watermark(sink, self._slot, self.runners[sink].output_watermark)
        for shuffle, upstream in self._senders:
            if not withholds(shuffle):
                self.services.outbox.set_watermark(shuffle, self._slot, upstream.output_watermark)

    @property
    def sends_watermarks(self) -> bool:
        return bool(self._senders or self._publishing)

    def statuses(self) -> list[WatermarkStatus]:
        return [runner.tracker.status for runner in self.runners.values()]

    def next_processing_time(self) -> int | None:
        times = (runner.next_processing_time() for runner in self._operating)
        return min((time for time in times if time is not None), default=None)

    def watermarks_move_at(self) -> int | None:
        """Returns the earliest `WatermarkTracker.moves_at` of the steps."""
        times = (runner.tracker.moves_at for runner in self.runners.values())
        return min((time for time in times if time is not None), default=None)

    def on_processing_time(self, limit: int) -> int:
        """Does up to `limit` of what the clock has made due in each step. Returns `limit` if more is due, or else 0."""
        return limit if sum(runner.on_processing_time(limit) for runner in self._operating) else 0

    def before_commit(self) -> None:
        for runner in self._operating:
            runner.before_commit()

    def progress(self) -> dict[str, StepProgress]:
        return {step.name: runner.progress() for step, runner in self.runners.items() if step.name}

    def _add(self, step: Step, inputs: Sequence[Input], saved: StepProgress | None) -> None:
        runners = self.runners
        if inputs:
            runners[step] = StepRunner(step, self, lambda: [w for each in inputs for w in each.watermarks()], saved)
            return
        # An input that is narrower than the step is absent from the step's higher slots.
        timed = [runners[edge.step] for edge in step.timed_inputs if edge.step in runners]
        runners[step] = StepRunner(step, self, lambda: [upstream.output_watermark for upstream in timed], saved)
        for port, edge in enumerate(step.inputs):
            if edge.step in runners:
                runners[edge.step].connect(edge.output, self._receiver(step, port, runners[step].receive))

    def _receiver(self, step: Step, port: int, receive: Callable[[Batch, int], None]) -> Receiver:
        return Receiver(Hop(step, port), self.services.key_sampler.watching(step, port, receive))

    def _deliver(self, step: Step, batch: Batch, port: int) -> None:
        if batch := self.runners[step].without_refused(self.services.layout.names.delivery(step), batch):
            self.services.outbox.deliver(step, self._slot, batch)

    def _send(self, shuffle: Step, topic: str, upstream: StepRunner, batch: Batch, port: int) -> None:
        metrics = self.services.metrics
        nested, started = metrics.nested_seconds, perf_counter()
        batch = upstream.without_refused(topic, batch)
        metrics.count(shuffle, "in", len(batch))
        ingest_times, spans = self.reading.ingest_times if self.reading else [], self.span.links() if self.span else ()
        self.services.outbox.shuffle(shuffle, batch, ingest_times, spans)
        metrics.note_step(shuffle, len(batch), perf_counter() - started, nested)
