"""A running slot, and the values with which it starts and commits."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from thalweg.broker.interface import GroupOffset, Partition
from thalweg.operators.plan import Step
from thalweg.runtime.formats.progress import LaneProgress, Progress, group_offset, input_key
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.slot.dataflow import Dataflow
from thalweg.runtime.slot.fiber import Fiber
from thalweg.runtime.slot.lane import Lane
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.task import Task
from thalweg.state.disk import Changes
from thalweg.state.stores import Stores


@dataclass(frozen=True)
class Committed:
    """Where a slot stands in Kafka, as of its last commit."""

    progress: Progress
    log_ends: Offsets
    """Where its progress and changelog partitions end."""

    def moved_to(self, progress: Progress, ends: Offsets) -> "Committed":
        return Committed(progress, {log: ends.get(log, end) for log, end in self.log_ends.items()})


@dataclass(frozen=True)
class Restored:
    """What a slot starts from, which is exactly its last commit. Its progress has an entry for every input."""

    stores: Stores
    committed: Committed
    input_ends: Offsets
    repairs: dict[str, Changes]
    """Changelog records that undo what an unfinished commit without a transaction left behind."""


@dataclass(frozen=True)
class SlotCheckpoint:
    """One slot's part of a checkpoint: what it has done since its `last` commit."""

    number: int
    changelogs: Mapping[str, Partition]
    changes: Mapping[str, Changes]
    progress: Progress
    last: Committed
    is_first: bool = False
    """Whether the slot has just begun to run. Its restore may have added to `last` what Kafka does not have yet."""

    @property
    def has_changed(self) -> bool:
        return self.is_first or bool(self.changes) or self.progress != self.last.progress

    @property
    def padding(self) -> int:
        return self.progress.padding_after(self.last.progress)


class Slot:
    """Partition `number` of every stage, while this worker runs it: a `Task` for each stage, and their stores.

    After any failure it is thrown away, and another is built from the last commit.
    """

    def __init__(self, number: int, restored: Restored, services: Services) -> None:
        self.number = number
        self.stores = restored.stores
        self.committed = restored.committed
        self.heirs = restored.committed.progress.heirs
        """The list that its next checkpoint writes."""
        layout, saved = services.layout, restored.committed.progress
        self._changelogs = layout.changelogs(number)
        self._repairs = restored.repairs
        self._is_new = True
        self._services = services
        stages = ([step for step in stage if number < layout.widths[step]] for stage in layout.plan.stages)
        self.tasks = [
            Task(number, steps, self.stores, saved, restored.input_ends, services) for steps in stages if steps
        ]
        self.inputs = [input_ for task in self.tasks for input_ in task.inputs]
        self.sources = [source for task in self.tasks for source in task.sources]
        self.runners = {step: runner for task in self.tasks for step, runner in task.dataflow.runners.items()}
        delivering = {step: layout.names.delivery(step) for step in layout.plan.targets if step in self.runners}
        self.lanes = {step: Lane(saved.lanes.get(topic, LaneProgress())) for step, topic in delivering.items()}

    def next_processing_time(self) -> int | None:
        times = (task.dataflow.next_processing_time() for task in self.tasks)
        return min((time for time in times if time is not None), default=None)

    def committed_lanes(self) -> dict[str, LaneProgress]:
        """Returns the last commit's progress in each delivery topic that this code has."""
        topics, saved = map(self._services.layout.names.delivery, self.lanes), self.committed.progress.lanes
        return {topic: saved.get(topic, LaneProgress()) for topic in topics}

    def skip_stall(self) -> None:
        for runner in self.runners.values():
            runner.tracker.skip_stall()

    def look_up(self, step: Step, store: str, key: bytes, *, from_disk: bool) -> object:
        """Asks a step what it holds for a key. `from_disk` is for when the cache may hold uncommitted changes."""
        task = next(task for task in self.tasks if step in task.steps)
        if from_disk or task.is_mid_batch:
            return look_up_committed(
                self.number, self.stores, self.committed.progress, self._services, step, store, key
            )
        operator = self.runners[step].operator
        assert operator
        self.stores.note_use()
        return operator.query(store, key)

    def name_heirs(self, heirs: list[str]) -> None:
        self.heirs = heirs

    @property
    def has_new_heirs(self) -> bool:
        return self.heirs != self.committed.progress.heirs

    def has_news(self, *, thorough: bool) -> bool:
        """Whether it has anything to add to a checkpoint. What can wait for some seconds counts only if `thorough`."""
        if self._is_new or self.has_new_heirs or any(task.has_news(thorough=thorough) for task in self.tasks):
            return True
        return thorough and [lane.progress() for lane in self.lanes.values()] != [*self.committed_lanes().values()]

    def checkpoint(self) -> SlotCheckpoint:
        """Takes what the tasks that are between batches have done. Then `apply` must follow, or an abort."""
        tasks, before = [task for task in self.tasks if task.has_news(thorough=True)], self.committed.progress
        inputs, steps, reported = dict(before.inputs), dict(before.steps), set(before.reported_to)
        for task in tasks:
            task.join_checkpoint()
            inputs |= {input_key(input_.partition, self.number): input_.progress() for input_ in task.inputs}
            inputs |= task.replayer.progress()
            steps |= task.dataflow.progress()
            reported |= task.bootstrap.reported()
        changes = self.stores.take_changes(
            {store.name for task in tasks for step in task.steps for store in step.stores}
        )
        changes |= {store: undone | changes.get(store, {}) for store, undone in self._repairs.items()}
        self._repairs = {}
        lanes = dict(before.lanes)
        for step, lane in self.lanes.items():
            lane.note_queued(self._services.outbox.take_queued_rows(step, self.number))
            lanes[self._services.layout.names.delivery(step)] = lane.progress()
        progress = msgspec.structs.replace(
            before, lanes=lanes, inputs=inputs, steps=steps, reported_to=sorted(reported), heirs=self.heirs
        )
        is_first, self._is_new = self._is_new, False
        return SlotCheckpoint(self.number, self._changelogs, changes, progress, self.committed, is_first)

    def group_offsets(self, progress: Progress) -> dict[Partition, GroupOffset]:
        partitions = (input_.partition for input_ in self.inputs)
        return {each: group_offset(progress.inputs[input_key(each, self.number)].offset) for each in partitions}

    def apply(self, checkpoint: SlotCheckpoint, committed: Committed) -> None:
        """Writes the checkpoint's changes to disk, once Kafka has committed them."""
        self.committed, now, positions = committed, self._services.clock.now(), {}
        for lane in self.lanes.values():
            lane.note_commit()
        for store, changelog in self._changelogs.items():
            before = self.stores.positions[store]
            offset = committed.log_ends[changelog] if store in checkpoint.changes else before.offset
            positions[store] = before.at(offset, now)
        if positions:
            self.stores.write(checkpoint.changes, positions)


def look_up_committed(
    slot: int, stores: Stores, progress: Progress, services: Services, step: Step, store: str, key: bytes
) -> object:
    """Asks a step what the disk holds for a key, by building its operator once more on the disk alone."""
    dataflow = Dataflow(slot, [step], {}, stores.as_committed(), progress.steps, services, Fiber(services, None))
    operator = dataflow.runners[step].operator
    assert operator
    return operator.query(store, key)
