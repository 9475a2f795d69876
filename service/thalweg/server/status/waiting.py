"""Why a window has not fired: the source partition that holds its time back, and what would release it.

It needs only what the slots have committed, so it sees through repartition topics and across instances.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Final, Literal, NamedTuple

from msgspec import Struct

from thalweg.broker.interface import Partition
from thalweg.core.time import END_OF_TIME, NO_TIME, format_time
from thalweg.core.watermarks import NO_WATERMARK, WatermarkStatus, is_live
from thalweg.operators.plan import Plan, Source, Step
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.progress import InputProgress, Progress, input_key
from thalweg.server.status.workers import WorkerStatus

_FAR_BEHIND: Final = 60_000
_QUEUED_MESSAGES: Final = 100
_BUSY: Final = 0.8


class PartitionStatus(Struct):
    """One partition of an input, as of its slot's last commit."""

    topic: str
    partition: int
    role: Literal["source", "repartition"]
    owner: str | None
    offset: int
    end: int | None
    lag: int | None
    """In records; for a repartition topic, in messages of many rows each."""
    watermark: int | None
    idle: bool


class PartitionName(Struct):
    topic: str
    partition: int


class Waiting(Struct):
    """A step that waits for its watermark: what holds it back, and (as `release`) what would move it on."""

    step: str
    watermark: int | None
    held_by: list[PartitionName]
    why: str
    release: str
    stuck: bool = False
    """Other partitions are far ahead, and time alone will not cure it."""


class Owners(NamedTuple):
    """What is known of the workers that own the partitions."""

    workers: Sequence[WorkerStatus] = ()
    halted: Mapping[str, str] = {}
    """As `halted_workers` gives them."""

    def outlook(self, name: str | None) -> str:
        """Says what will come of a backlog in a partition of this worker's."""
        worker = next((each for each in self.workers if each.name == name and each.reporting), None)
        if worker is None:
            return f"It moves on if they are read. Worker {name} does not report, so watch whether the offset grows"
        if len(worker.slots) > 1 and (worker.busy or 0.0) >= _BUSY:
            busy = f"Worker {name} is busy with {len(worker.slots)} slots"
            return f"It moves on as they are read. {busy}, so more workers may speed that up"
        return "It moves on as they are read"


def partition_statuses(
    layout: Layout, progress: Mapping[int, Progress], bounds: Mapping[Partition, range], owners: Mapping[int, str]
) -> list[PartitionStatus]:
    statuses = []
    for stage_input in (*layout.plan.sources, *layout.plan.shuffles):
        is_source = stage_input in layout.plan.sources
        for partition in layout.partitions(stage_input):
            held, slot = bounds.get(partition), layout.slot_reading(partition)
            committed = progress.get(slot, Progress())
            saved = committed.inputs.get(input_key(partition, slot)) or InputProgress(0 if held is None else held.start)
            watermarks = list(saved.watermarks.values()) or [NO_WATERMARK]
            moving = [watermark.time for watermark in watermarks if watermark.status is not WatermarkStatus.IDLE]
            tracked = committed.steps.get(stage_input.name or "")
            statuses.append(
                PartitionStatus(
                    *partition,
                    "source" if is_source else "repartition",
                    owners.get(slot),
                    saved.offset,
                    None if held is None else held.stop,
                    None if held is None else max(0, held.stop - saved.offset),
                    known_time(tracked.watermark if tracked else watermarks[0].time),
                    not moving,
                )
            )
    return statuses


def known_time(time: int) -> int | None:
    return None if time <= NO_TIME // 2 else time


def step_watermark(layout: Layout, step: Step, progress: Mapping[int, Progress]) -> int | None:
    """Returns a named step's lowest watermark over the slots."""
    return known_time(min(_slot_times(layout, step, progress).values()))


def _slot_times(layout: Layout, step: Step, progress: Mapping[int, Progress]) -> dict[int, int]:
    """Leaves out a slot that went idle before its first record, as nothing waits there; unless all did."""
    times, in_use = {}, {}
    for slot in range(layout.widths[step]):
        saved = progress.get(slot, Progress()).steps.get(step.name or "")
        times[slot] = saved.watermark if saved else NO_TIME
        if not saved or saved.status is not WatermarkStatus.IDLE or saved.watermark > NO_TIME:
            in_use[slot] = times[slot]
    return in_use or times


def waiting_steps(
    layout: Layout, progress: Mapping[int, Progress], partitions: Sequence[PartitionStatus], owners: Owners, now: int
) -> list[Waiting]:
    found = []
    for step in layout.plan.steps:
        if step.spec and step.spec.waits_for_watermark and layout.plan.time_sources[step]:
            times = _slot_times(layout, step, progress)
            if (lowest := min(times.values())) < END_OF_TIME // 2:
                slots = {slot for slot, time in times.items() if time == lowest}
                found.append(_Diagnosis(layout, step, known_time(lowest), slots, partitions, owners, now).explained())
    return found


class _Diagnosis:
    """Explains the wait of one step, in the slots where its watermark is lowest."""

    def __init__(
        self,
        layout: Layout,
        step: Step,
        watermark: int | None,
        slots: Collection[int],
        partitions: Sequence[PartitionStatus],
        owners: Owners,
        now: int,
    ) -> None:
        plan, read_by = layout.plan, layout.names.read_by
        self._step, self._watermark, self._owners, self._now = step, watermark, owners, now
        self._sources = {plan.sources[source].topic: plan.sources[source] for source in plan.time_sources[step]}
        behind = _hold_backs(plan, step)
        self._hold_back = {read_by(stage_input): by for stage_input, by in behind.items()}
        # Time reaches a slot from its own partitions of a topic, or through a repartition topic from all of them.
        senders = [stage_input.inputs[0].step for stage_input in behind if stage_input in plan.shuffles]
        shuffled = {read_by(stage_input) for sender in senders for stage_input in plan.stage_inputs[sender]}
        self._all = [each for each in partitions if each.topic in self._sources]
        widths = {read_by(stage_input): layout.widths[stage_input] for stage_input in behind}
        read = (each for each in partitions if each.topic in widths)
        felt = [each for each in read if each.topic in shuffled or each.partition % widths[each.topic] in slots]
        self._inputs = [each for each in felt if each.role == "source"] or self._all
        self._on_the_way = [each for each in felt if each.role == "repartition"]

    def explained(self) -> Waiting:
        if orphans := [each for each in (*self._inputs, *self._on_the_way) if each.owner is None]:
            lowest = self._lowest([each for each in orphans if each.role == "source"] or orphans)
            return self._held(lowest, "is not being read, as no instance owns it", "Start an instance")
        if halted := [each for each in (*self._inputs, *self._on_the_way) if each.owner in self._owners.halted]:
            lowest = self._lowest([each for each in halted if each.role == "source"] or halted)
            name = str(lowest[0].owner)
            why = f"belongs to worker {name}, which {self._owners.halted[name]}"
            return self._held(lowest, why, "It moves on once that worker does. Look at its log, or restart it")
        active = [each for each in self._inputs if not each.idle or each.lag]
        if not active:
            return self._all_idle()
        live = all(map(self._is_live, active))
        lowest = self._lowest(active if live else self._inputs)
        queued = max(self._on_the_way, key=lambda each: each.lag or 0, default=None)
        if queued and (queued.lag or 0) > _QUEUED_MESSAGES and self._time(lowest[0]) > (self._watermark or NO_TIME):
            why = f"has {queued.lag:,} messages still to be read, and time travels with them"
            return self._held([queued], why, self._owners.outlook(queued.owner))
        return self._held_by_source(lowest)

    def _held_by_source(self, lowest: list[PartitionStatus]) -> Waiting:
        first, source = lowest[0], self._sources[lowest[0].topic]
        stands = "has had no record" if first.watermark is None else f"stands at {format_time(first.watermark)}"
        if source.processing_time:
            return self._held(lowest, "follows the clock", "It moves on by itself")
        if first.lag and not (source.follow and first.watermark is None):
            return self._held(lowest, f"{stands}, with {first.lag:,} more to read", self._owners.outlook(first.owner))
        if source.follow:
            return self._held_by_writer(lowest, source)
        record = self._record_needed(source, "in that partition")
        if first.idle:
            why = f"{stands}. It is idle, but still counts, as the other partitions' records are over an hour old"
            return self._held(lowest, why, f"{record}. Time also moves on if all the others go idle")
        if source.idle_after is None:
            # A slot that no record has reached has no window to hold.
            others = self._inputs if first.watermark is None else self._all
            far = max(map(self._time, others)) - self._time(first) > _FAR_BEHIND
            why = f"{stands}, and with idle_after=None it is waited for however long it is silent"
            return self._held(lowest, why, f"{record}. To wait less, give the source an idle_after", stuck=far)
        silence = f"After {source.idle_after / 1000:g} s of silence, the partition no longer holds time back"
        return self._held(lowest, stands, f"{record}. {silence}")

    def _held_by_writer(self, lowest: list[PartitionStatus], source: Source) -> Waiting:
        apps, time = " and ".join(map(repr, source.follow)), lowest[0].watermark
        if time is None:
            remedy = "Every slot of a writer must be running, with code that calls publish_watermarks for this topic"
            return self._held(lowest, f"follows {apps}, and has had no watermark from there", remedy)
        remedy = "It moves on when the writer's time does. `thalweg status` of the writer says what that waits for"
        return self._held(lowest, f"follows {apps}, whose time for it stands at {format_time(time)}", remedy)

    def _all_idle(self) -> Waiting:
        why, name = "Every partition is idle", self._step.name or ""
        if all(source.advance_when_idle for source in self._sources.values()) and self._watermark is not None:
            return Waiting(name, self._watermark, [], f"{why}, so time follows the clock.", "It moves on by itself.")
        source = self._sources[self._inputs[0].topic]
        if source.follow:
            return self._held_by_writer(self._lowest([p for p in self._inputs if p.topic == source.topic]), source)
        otherwise = "To follow the clock instead, set advance_when_idle=True"
        if len(self._inputs) < len(self._all):
            remedy = f"{self._record_needed(source, 'in that partition')}. {otherwise}"
            return self._held(self._inputs, "is idle, and no other partition brings time to its slot", remedy)
        remedy = f"{self._records_that_count(source)}. {otherwise}."
        return Waiting(name, self._watermark, [], f"{why}, so time stands still.", remedy)

    def _records_that_count(self, first: Source) -> str:
        """Names the topics whose records bring the step its time, in a sentence for each lead that they need."""
        by_lead: dict[int, list[Source]] = {}
        for _, source in sorted(self._sources.items()):
            if source is first or not (source.follow or source.processing_time):
                by_lead.setdefault(self._lead(source), []).append(source)
        return ". ".join(
            self._record_needed(alike[0], "in any partition of " + " or ".join(repr(each.topic) for each in alike))
            for alike in by_lead.values()
        )

    def _lead(self, source: Source) -> int:
        return source.out_of_order + self._hold_back[source.topic]

    def _held(self, lowest: list[PartitionStatus], why: str, remedy: str, *, stuck: bool = False) -> Waiting:
        first, others = lowest[0], len(lowest) - 1
        more = f" {others} more {'is' if others == 1 else 'are'} as far behind." if others else ""
        places = [PartitionName(each.topic, each.partition) for each in lowest]
        why = f"Partition {first.partition} of {first.topic!r} {why}.{more}"
        return Waiting(self._step.name or "", self._watermark, places, why, f"{remedy}.", stuck)

    def _record_needed(self, source: Source, where: str) -> str:
        spec, watermark = self._step.spec, self._watermark
        lead = self._lead(source)
        if spec is None or watermark is None or (end := spec.next_window_end(watermark)) is None:
            behind = f"{lead / 1000:g} s before " if lead else ""
            return f"The next record {where} will move the watermark to {behind}that record's time"
        needed = f"a record timed {format_time(end + lead)} or later arrives {where}"
        return f"The window that ends at {format_time(end)} will close once {needed}"

    def _is_live(self, partition: PartitionStatus) -> bool:
        delay = self._sources[partition.topic].out_of_order
        return partition.watermark is not None and is_live(partition.watermark, delay, self._now)

    def _time(self, partition: PartitionStatus) -> int:
        return NO_TIME if partition.watermark is None else partition.watermark - self._hold_back[partition.topic]

    def _lowest(self, partitions: Sequence[PartitionStatus]) -> list[PartitionStatus]:
        """Those with nothing left to read come first, as they are the ones that will not move by themselves."""
        time = min(map(self._time, partitions))
        return sorted((each for each in partitions if self._time(each) == time), key=lambda each: bool(each.lag))


def _hold_backs(plan: Plan, step: Step) -> dict[Step, int]:
    """For each source and shuffle that a step's time comes through: how far the steps between keep it back."""
    behind = {step: 0}
    for later in reversed(plan.steps):
        for edge in later.timed_inputs if later in behind else ():
            behind[edge.step] = max(behind.get(edge.step, 0), behind[later] + edge.step.hold_back)
    return {each: by for each, by in behind.items() if each in plan.sources or each in plan.shuffles}
