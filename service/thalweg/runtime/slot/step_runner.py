"""One step in one slot."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError, RecordError, ThalwegError
from thalweg.core.time import NO_TIME
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkTracker
from thalweg.operators.operator import LATE, MAIN, Operator, Section
from thalweg.operators.plan import Edge, Step
from thalweg.runtime.formats.progress import StepProgress
from thalweg.runtime.slot.trail import Receiver
from thalweg.runtime.slot.unreadable import drop_unreadable, explain_unreadable
from thalweg.state.disk import StateError
from thalweg.state.store import KeyValueStore, UnreadableError

if TYPE_CHECKING:
    from thalweg.runtime.slot.dataflow import Dataflow

T = TypeVar("T")


class StepRunner:
    """Holds a step's operator and watermark, and passes its results on. To the operator, it is the `StepContext`.

    The runner of a source or a shuffle has no operator: its rows come from an `Input`.
    """

    def __init__(
        self, step: Step, dataflow: Dataflow, inputs: Callable[[], Sequence[Watermark]], saved: StepProgress | None
    ) -> None:
        plan = dataflow.services.layout.plan
        sources = [plan.sources[source] for source in plan.time_sources[step]]
        timed = [edge.step for edge in step.timed_inputs if edge.step in dataflow.runners or step in plan.shuffles]
        self.tracker = WatermarkTracker(
            Watermark(saved.watermark, saved.status) if saved else NO_WATERMARK,
            saved.all_count_until if saved else NO_TIME,
            max((source.idle_after or 0 for source in sources), default=0),
            [plan.watermark_delays[upstream] for upstream in timed or [step]],
            dataflow.services.clock,
            # Time drifts where it is waited for. Were the sources to drift, the first to fall silent would run ahead.
            drifts=bool(step.stores) and any(source.advance_when_idle for source in sources),
        )
        self.output_watermark = NO_WATERMARK
        self.registry = dataflow.services.registry
        self.exactly_once = dataflow.services.settings.guarantee == "exactly-once"
        self.values_are_read = not any(reader in plan.only_counted for _, reader in plan.downstream(step))
        self._step = step
        self._dataflow = dataflow
        self._services = dataflow.services
        self._fiber = dataflow.fiber
        self._metrics = dataflow.services.metrics
        self._inputs = inputs
        self._readers: dict[int, list[Receiver]] = {}
        self.operator = self.call(step.spec.build, self) if step.spec else None
        self._has_due = True
        self._heeds_watermark = bool(self.operator and type(self.operator).on_watermark is not Operator.on_watermark)

    def connect(self, output: int, reader: Receiver) -> None:
        self._readers.setdefault(output, []).append(reader)

    def receive(self, batch: Batch, port: int) -> None:
        assert self.operator
        self._metrics.count(self._step, "in", len(batch))
        if batch:
            self.call(self.operator.process, batch, port, rows=len(batch))

    def receive_combined(self, batch: Batch, rows: int) -> None:
        """Takes partial results, and counts them as the `rows` that they stand for."""
        assert self.operator
        self._metrics.count(self._step, "in", rows)
        if late := self.call(self.operator.merge_partials, batch, rows=rows):
            self._metrics.count(self._step, "late", late)
            self.drop("late-without-value", late if LATE in self._readers else 0)

    def advance_watermark(self, now: int, limit: int) -> bool:
        """Follows the inputs' watermarks, and returns whether later steps may now follow this one's."""
        before = self.tracker.time
        self.tracker.follow(self._inputs() or [NO_WATERMARK], now)
        self._has_due |= self.tracker.time > before
        if not self.emit_due(limit):
            return False
        # Only now: results go before the watermark that made them due.
        self.output_watermark = self.tracker.output(self._step.hold_back)
        return True

    def emit_due(self, limit: int) -> bool:
        """Has the operator emit a batch of what its watermark has passed, and returns whether that was all."""
        if not (self._has_due and self._heeds_watermark and self.operator):
            return True
        started, before = self._fiber.run_time(), self._traffic()
        self._has_due = not self.call(self.operator.on_watermark, limit)
        self._note_emitted(limit if self._has_due else 0, started, before)
        return not self._has_due

    def next_processing_time(self) -> int | None:
        return self.operator.next_processing_time() if self.operator else None

    def on_processing_time(self, limit: int) -> bool:
        """Has the operator do up to `limit` of what the clock has made due, and returns whether more is due."""
        if not (self.operator and self._clock_is_due()):
            return False
        started, before = self._fiber.run_time(), self._traffic()
        self.call(self.operator.on_processing_time, limit)
        more = self._clock_is_due()
        self._note_emitted(limit if more else 1, started, before)
        return more

    def _note_emitted(self, rows: int, started: float, traffic_before: int) -> None:
        moved = self._traffic() - traffic_before
        self._dataflow.sizer.took(rows, self._fiber.run_time() - started, moved, self._dataflow.commit_share(moved))

    def before_commit(self) -> None:
        if self.operator:
            self.call(self.operator.before_commit)

    def drop_unreadable(self) -> None:
        """Drops what does not decode from those of the step's stores that the settings name."""
        for store in self._step.stores:
            if self.operator and store.name in self._services.settings.drop_unreadable:
                plan, stores = self._services.layout.plan, self._dataflow.stores
                self.drop("unreadable", drop_unreadable(plan, stores, store.name, self.operator))

    def progress(self) -> StepProgress:
        return StepProgress(self.tracker.time, self.tracker.status, self.tracker.all_count_until)

    def without_refused(self, topic: str, batch: Batch) -> Batch:
        """Rejects the rows that the topic would refuse, and returns the rest."""
        refused = self._services.outbox.refusals(topic, batch) if batch else {}
        for row, reason in refused.items():
            self.reject(batch, row, BadRecordError(reason))
        return batch.without(list(refused)) if refused else batch

    def _explain_unreadable(self, stores: list[str]) -> ThalwegError | None:
        plan = self._services.layout.plan
        return explain_unreadable(plan, self._dataflow.stores, [name for name in stores if name in plan.stores])

    def _traffic(self) -> int:
        return self._dataflow.traffic() if self._step.stores else 0

    def _clock_is_due(self) -> bool:
        return (due := self.next_processing_time()) is not None and due <= self.now()

    # The StepContext

    @property
    def watermark(self) -> int:
        return self.tracker.time

    def now(self) -> int:
        return self._services.clock.now()

    def call(self, method: Callable[..., T], *arguments: object, rows: int = 0) -> T:
        nested, started = self._metrics.nested_seconds, perf_counter()
        try:
            with self._dataflow.running(self._step):
                result = method(*arguments)
        except UnreadableError as error:
            suspects = [error.store] if error.store else [store.name for store in self._step.stores]
            raise self._explain_unreadable(suspects) or error from None
        except (ThalwegError, StateError):
            raise
        except Exception as error:
            if unreadable := self._explain_unreadable([store.name for store in self._step.stores]):
                raise unreadable from None
            detail = " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
            raise RecordError(
                f"{self._step.label} failed outside any one record, where no error policy applies: {detail:.1000}"
            ) from error
        self._metrics.note_step(self._step, rows, perf_counter() - started, nested)
        return result

    def emit(self, batch: Batch, output: int = MAIN) -> None:
        # A further output that nothing reads, such as a table's replaced rows, does not count as rows passed on.
        if batch and (output in (MAIN, LATE) or output in self._readers):
            self._metrics.count(self._step, "late" if output == LATE else "out", len(batch))
            if output == LATE and self._dataflow.span:
                self._dataflow.span.note_late(self._step)
            if output == LATE and (reading := self._dataflow.reading) and self._step.name in reading.only_for:
                # They have no values: the code that sent them had no use for late rows.
                self.drop("late-without-value", len(batch) if LATE in self._readers else 0)
                return
            self.pass_on(batch, output)

    def pass_on(self, batch: Batch, output: int) -> None:
        """Does what `emit` does, without counting the rows."""
        readers = self._readers.get(output, ())
        if trail := self._dataflow.trail:
            trail.emit(Edge(self._step, output), batch, readers)
        else:
            for hop, receive in readers:
                receive(batch, hop.port)
        self._fiber.pause()

    def defer_work(self) -> None:
        self._has_due = True
        self._dataflow.hold_inputs()

    def write(self, topic: str, batch: Batch) -> None:
        if topic in self._services.layout.plan.published:
            batch = self._services.outbox.for_followers(topic, batch, self.watermark)
        if batch := self.without_refused(topic, batch):
            self._metrics.count(self._step, "out", len(batch))
            self._services.outbox.write(topic, batch)

    def store(self, name: str, section: Section[T]) -> KeyValueStore[T]:
        if (table := self._services.global_tables.store(name)) is not None:
            return table
        return self._dataflow.stores.open(name, section.number, section.codec.encode, section.codec.decode)

    def upstream(self, name: str) -> Operator | None:
        return next((runner.operator for step, runner in self._dataflow.runners.items() if step.name == name), None)

    def identity(self) -> str:
        return self._services.layout.plan.identity(self._step)

    def drop(self, reason: str, count: int) -> None:
        if count:
            self._metrics.count(self._step, "dropped", count, reason)

    def reject(self, batch: Batch, row: int, error: Exception) -> None:
        self._dataflow.reject(self._step, batch, row, error)

    def call_permits(self) -> AbstractAsyncContextManager[None]:
        return self._services.event_loop.permits(self._step)

    def wait_for(self, calls: Coroutine[Any, Any, T], rows: int) -> T:
        return self._fiber.wait_for(self._step, calls, rows)
