"""The part of a slot that runs, waits and is committed as one."""

from collections.abc import Callable, Sequence
from itertools import chain
from time import perf_counter
from typing import Final, NamedTuple

from thalweg.core.clock import elapsed_millis
from thalweg.core.time import END_OF_TIME
from thalweg.core.watermarks import WatermarkStatus
from thalweg.operators.operator import BATCH_ROWS
from thalweg.operators.plan import Source, Step
from thalweg.runtime.formats.progress import Progress, input_key
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.slot.dataflow import Dataflow
from thalweg.runtime.slot.fiber import Fiber
from thalweg.runtime.slot.following import FollowingInput
from thalweg.runtime.slot.inputs import Input, SourceInput
from thalweg.runtime.slot.replayer import Replayer
from thalweg.runtime.slot.row_limit import RowLimit
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.shuffle_input import ShuffleInput
from thalweg.runtime.slot.table_bootstrap import TableBootstrap
from thalweg.state.stores import Stores

_PAUSES_OF_A_SLOW_BATCH: Final = 4
"""One slow row causes one pause, and to start again would not help with that."""


class _BatchStart(NamedTuple):
    rows: int
    calls_before: int
    at: float


def _kind_of_input(source: Source | None) -> type[SourceInput | ShuffleInput]:
    return ShuffleInput if source is None else FollowingInput if source.follow else SourceInput


class Task:
    """Steps of one slot that pass rows to each other directly, with their inputs. Other tasks go on while it waits.

    It can join a checkpoint only between batches. A task with async steps holds its output back until then, so the
    others are committed without it. Any other task writes straight to the transaction, so it holds the commit up.
    """

    def __init__(
        self, slot: int, steps: Sequence[Step], stores: Stores, saved: Progress, input_ends: Offsets, services: Services
    ) -> None:
        plan = services.layout.plan
        self.steps = steps
        self.touched = False
        """Whether it has handled anything since it last joined a checkpoint."""
        self._has_run = True
        """The same, but also true if only the clock or a silence has moved a watermark, which asks for no commit."""
        self._knows_inputs = False
        """Whether the steps have been given the inputs' watermarks since those may last have changed."""
        self._follows_clock = True
        self._services = services
        concurrency = max((step.concurrency for step in steps if step.longest_wait is not None), default=0)
        self._staged: list[Callable[[], None]] | None = [] if concurrency else None
        self._fiber = Fiber(services, self._staged)
        # One record shows how many calls each causes. Under `Driver` nothing is gained by that caution.
        first = 1 if concurrency and not services.tuning.prompt else BATCH_ROWS
        self._limit = services.row_limits.setdefault((slot, steps[0]), RowLimit(concurrency, first))
        self._batch = _BatchStart(0, 0, 0.0)
        self._touched_at = 0.0
        self._cancelled = False
        inputs: dict[Step, list[Input]] = {}
        for partition, step in services.layout.inputs(slot).items():
            if step in steps:
                kind, start = _kind_of_input(plan.sources.get(step)), input_key(partition, slot)
                input_ = kind(step, partition, saved.inputs[start], services, services.batch_sizer(steps))
                inputs.setdefault(step, []).append(input_)
        self.bootstrap = TableBootstrap(plan, steps, inputs, input_ends, saved.reported_to)
        # Of what arrives together, a table's rows go first, so that a stream's record finds them.
        self.inputs = sorted(chain(*inputs.values()), key=lambda input_: input_.step not in self.bootstrap.tables)
        self.sources = [input_ for input_ in self.inputs if isinstance(input_, SourceInput)]
        self.dataflow = Dataflow(slot, steps, inputs, stores, saved.steps, services, self._fiber)
        self.replayer = Replayer(slot, list(inputs), saved.inputs, self.dataflow)
        for runner in self.dataflow.runners.values():
            runner.drop_unreadable()
        self._last_stage = {each for step in steps if step.stores or step.writes for each in plan.stage_inputs[step]}
        """The inputs whose rows end their way in this slot, in a store or an output topic."""
        for source in self.sources:
            if source.offset < input_ends[source.partition]:
                source.mark_active()
        self._saved_offsets = self._offsets()
        self._always_ticks = any(each.source.processing_time or each.source.follow for each in self.sources)
        # Once others have heard a step's watermark, it must not fall in a crash if the step judges rows by it.
        judges = any(step.stores or step in plan.publishing_sinks for step in steps)
        self._may_fall_back = self._staged is None and not (judges and self.dataflow.sends_watermarks)
        services.agenda.add(self)

    @property
    def is_mid_batch(self) -> bool:
        return self._fiber.is_suspended

    @property
    def holds_up_commit(self) -> bool:
        return self.is_mid_batch and self._staged is None

    @property
    def awaits_commit(self) -> bool:
        """Whether it takes no more until it is committed, as its next calls would keep its finished work waiting."""
        if self._staged is None or self.is_mid_batch or not self.touched:
            return False
        waited = self._services.clock.elapsed() - self._touched_at
        return waited >= self._services.settings.commit_interval or self._limit.expects_delay

    @property
    def busy(self) -> bool:
        if self.is_mid_batch:
            return False
        return self.dataflow.propagating or any(map(self._may_take, self.inputs)) or self._may_replay()

    @property
    def finished(self) -> bool:
        """Whether every input has ended, and all the results that this made due have been emitted."""
        watermarks = (self.dataflow.runners[input_.step].watermark for input_ in self.inputs)
        return not (self.is_mid_batch or self.dataflow.propagating) and all(time >= END_OF_TIME for time in watermarks)

    def process(self) -> bool:
        """Goes on with its batch, or takes the next from each input and from the clock. Returns whether it worked."""
        if self.is_mid_batch:
            self.dataflow.stores.note_use()
            return self._fiber.resume()
        if self.awaits_commit or self._cancelled:
            return False
        if bootstrapped := self.bootstrap.update():
            self._has_run, self._knows_inputs = True, False
        moved = self._pass_time()
        due = self.dataflow.next_processing_time() if self._follows_clock and not self.is_mid_batch else None
        if worked := self.busy or (due is not None and due <= self._services.clock.now()):
            self._touch()
            self._start(self._process)
        elif not moved and self._staged is None and self._waits_for_input():
            # Not one with async steps, for which the schedule must see `awaits_commit` turn true.
            self._services.agenda.set_aside(self, due)
        return worked or bootstrapped or moved

    def tick(self) -> None:
        """Lets the clock move the watermarks that follow it. If none does and no work is left, it goes to sleep."""
        if not self._follows_clock or self.is_mid_batch or self.awaits_commit or self._cancelled:
            return
        if self.busy and not self._always_ticks:
            return  # Its next batch will move them.
        clock, moves_at = self._services.clock, self.dataflow.watermarks_move_at()
        if self._always_ticks or not self._knows_inputs or (moves_at is not None and moves_at <= elapsed_millis(clock)):
            for source in self.sources:
                if source.source.processing_time:
                    source.advance(clock.now())
            self._start(self._propagate)
        elif not self._has_run and self._waits_for_input():
            self._services.agenda.let_sleep(self, self.dataflow.next_processing_time(), moves_at)

    def note_outside_change(self) -> None:
        """Has the next tick look at its inputs' watermarks, unless a batch does so first."""
        self._knows_inputs = False

    def has_news(self, *, thorough: bool) -> bool:
        """Whether it has anything to add to a checkpoint. Only a `thorough` one cares for messages without effect."""
        return not self.is_mid_batch and (self._has_run or (thorough and self._offsets() != self._saved_offsets))

    def ignore_clock(self) -> None:
        """Keeps the clock from moving watermarks and firing timers from now on, so that the work can run out."""
        self._follows_clock = False

    def before_commit(self) -> None:
        """Has the steps emit what they send once a commit. If that needs async calls, it misses this commit."""
        if self._has_run and not self.is_mid_batch:
            self._start(self.dataflow.before_commit)
        while self.holds_up_commit:
            self._fiber.resume()

    def join_checkpoint(self) -> None:
        """Adds what it has held back to the commit that is being cut."""
        self.touched = self._has_run = False
        self._saved_offsets = self._offsets()
        self._limit.note_checkpoint()
        for call in self._staged or ():
            call()
        if self._staged:
            self._staged.clear()

    def give_up_if_overlong(self) -> bool:
        """Returns whether its batch has turned out so long that to abort and go on in smaller ones is the quicker way
        to a commit. If so, the task that takes its place will do that."""
        rows, calls_before, began = self._batch
        if not self.is_mid_batch or rows < 2:
            return False
        share = (self._services.clock.elapsed() - began) / self._services.settings.transaction_timeout
        slow_code = self._fiber.pauses >= _PAUSES_OF_A_SLOW_BATCH and share > 1 / 4
        many_calls = self._fiber.calls_made - calls_before > 2 * self._limit.most_calls and share > 1
        if slow_code or many_calls:
            self._limit.note_given_up(rows)
        return slow_code or many_calls

    def cancel(self) -> None:
        """Ends the task for good, in the middle of a batch if need be."""
        self._cancelled = True
        self._services.agenda.remove(self)
        self._fiber.cancel()

    def _pass_time(self) -> bool:
        """Takes the frames without rows that are next, and returns whether there were any.

        Every task after a shuffle gets these. If they only move time, their commit can wait: after a crash they are
        read again, before any later row.
        """
        dataflow, outbox = self.dataflow, self._services.outbox
        if dataflow.propagating or not sum(each.take_watermarks() for each in self.inputs if self._may_take(each)):
            return False
        can_wait, before = self._may_fall_back and not self._has_run, (outbox.written_bytes, dataflow.statuses())
        self._start(self._propagate)
        has_effect = (outbox.written_bytes, dataflow.statuses()) != before or dataflow.stores.cache_sizes().dirty
        if can_wait and not (has_effect or self.is_mid_batch or dataflow.propagating):
            self._has_run = False
        else:
            self._touch()
        return True

    def _waits_for_input(self) -> bool:
        """Of a task that is not busy: whether only a fetch or the clock can give it work."""
        return self.bootstrap.is_done and not any(input_.pending for input_ in self.inputs)

    def _offsets(self) -> list[int]:
        return [input_.offset for input_ in self.inputs]

    def _start(self, job: Callable[[], None]) -> None:
        self._has_run = True
        self._services.agenda.note_ready(self)
        self.dataflow.stores.note_use()
        self._begin_batch(0)
        self._fiber.start(job)
        if self.is_mid_batch:
            self._touch()

    def _touch(self) -> None:
        if not self.touched:
            self.touched, self._touched_at = True, self._services.clock.elapsed()

    def _process(self) -> None:
        dataflow = self.dataflow
        if dataflow.propagating:
            self._propagate()
        if self._may_replay() and not dataflow.propagating:
            # Letters go one at a time, so with async steps each one is a batch.
            self._emit(self.replayer.take if self._staged is None else lambda _: self.replayer.take(1))
            self._propagate()
        for input_ in self.inputs:
            if self._may_take(input_) and not dataflow.propagating:
                self._process_batch(input_)
        if self._follows_clock and not dataflow.propagating:
            self._emit(dataflow.on_processing_time)

    def _may_replay(self) -> bool:
        return self.replayer.is_ready and self.bootstrap.is_done

    def _may_take(self, input_: Input) -> bool:
        """Letters that were given while the app was stopped go first, before newer records close their windows."""
        return input_.is_ready and (input_.step in self.bootstrap.tables or not self.replayer.has_backlog)

    def _propagate(self) -> None:
        self._knows_inputs = True
        self._emit(self.dataflow.propagate_watermarks)
        if not self.dataflow.propagating:
            self.dataflow.send_watermarks(self.bootstrap.withholds)

    def _emit(self, emit: Callable[[int], int]) -> None:
        self._begin_batch(min(self.dataflow.sizer.rows, self._limit.rows))
        if rows := emit(self._batch.rows):
            self._end_batch(rows)

    def _process_batch(self, input_: Input) -> None:
        metrics, dataflow, fiber = self._services.metrics, self.dataflow, self._fiber
        was_idle = dataflow.runners[input_.step].output_watermark.status is not WatermarkStatus.ACTIVE
        if was_idle and input_ in self.sources:
            # Later steps must count this partition again before they see its rows.
            self._propagate()
            if dataflow.propagating:
                return
        self._begin_batch(min(input_.sizer.rows, self._limit.rows))
        ran, nested, started = fiber.run_time(), metrics.nested_seconds, perf_counter()
        with dataflow.running(input_.step):
            before, batch = dataflow.traffic(), input_.take(self._batch.rows)
        metrics.note_step(input_.step, rows := len(batch.as_read), perf_counter() - started, nested)
        self._begin_batch(rows)
        dataflow.process(input_.step, batch)
        self._end_batch(rows)
        moved = dataflow.traffic() - before
        self._propagate()
        input_.sizer.took(rows, fiber.run_time() - ran, moved, dataflow.commit_share(moved))
        if batch.rows and input_.step in self._last_stage:
            metrics.note_handled(
                batch.ingest_times, batch.combined_from or len(batch.rows), self._services.clock.elapsed()
            )

    def _begin_batch(self, rows: int) -> None:
        self._batch = _BatchStart(rows, self._fiber.calls_made, self._services.clock.elapsed())

    def _end_batch(self, rows: int) -> None:
        seconds = self._services.clock.elapsed() - self._batch.at
        self._limit.note_batch(rows, self._fiber.calls_made - self._batch.calls_before, seconds)
