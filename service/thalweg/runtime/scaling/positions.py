"""Works out where each new slot stands in its inputs and in time."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from thalweg.broker.interface import Partition
from thalweg.core.codec import Registry
from thalweg.core.errors import RefusedError
from thalweg.core.time import format_time
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkStatus
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.growth import SWITCHING_TIME
from thalweg.runtime.deployment.placement import placement_rule
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.progress import InputProgress, Progress, StepProgress, input_key
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.scaling.dealing import Resize
from thalweg.runtime.scaling.image import Image


def source_positions(
    image: Image, target: Layout, now: int, offsets: Offsets | None = None
) -> dict[Partition, InputProgress]:
    """Returns the progress of each partition of the sources that the image knows. `offsets` replace its own."""
    positions: dict[Partition, InputProgress] = {}
    for step in target.plan.sources:
        if not (width := image.width(target.plan, step)):
            continue
        for partition in target.partitions(step):
            slot = partition.number % width
            inputs = image.progress[slot].inputs
            saved = inputs.get(input_key(partition, slot))
            if saved is None and partition.topic in inputs and partition.number < target.widths[step]:
                # It was added since, and gets a slot of its own, which could not tell that from a first start.
                time = inputs[partition.topic].watermarks.get(slot, NO_WATERMARK).time
                saved = InputProgress(0, watermarks={partition.number: Watermark(time, WatermarkStatus.ACTIVE)})
            if saved is not None:
                positions[partition] = saved
    for partition, offset in (offsets or {}).items():
        watermarks = positions[partition].watermarks if partition in positions else {}
        new_until = 0 if target.slot_reading(partition) == partition.number else now + SWITCHING_TIME
        positions[partition] = InputProgress(offset, watermarks=watermarks, new_until=new_until)
    return positions


def new_progress(
    image: Image, target: Layout, positions: Mapping[Partition, InputProgress], registry: Registry | None
) -> list[Progress]:
    """Returns each new slot's first progress, or refuses if some step's slots cannot be merged.

    Repartition topics are left out. The new ones are empty, and every sender reports its watermark as it starts.
    """
    plan, slots = target.plan, []
    for slot in range(target.slots):
        read = target.inputs(slot)
        inputs = {input_key(partition, slot): positions[partition] for partition in read if partition in positions}
        steps = {
            step.name: merged
            for step in plan.steps
            if step.name and slot < target.widths[step] and (merged := _step_progress(image, target, step, slot))
        }
        placed = {
            target.names.read_by(step): rule
            for step in dict.fromkeys(read.values())
            if step in plan.sources and (rule := _rule_kept(image, target, step, slot, registry))
        }
        slots.append(Progress(inputs, steps, placed=placed))
    return slots


def refuse_merges(image: Image, target: Layout, steps: Iterable[Step]) -> None:
    """Makes only the refusals of `new_progress`, and only for these steps."""
    for step in steps:
        for slot in range(target.widths[step] if step.name else 0):
            _step_progress(image, target, step, slot)


def _step_progress(image: Image, target: Layout, step: Step, slot: int) -> StepProgress | None:
    if not (old := image.width(target.plan, step)):
        return None
    resize, name = Resize(old, target.widths[step]), str(step.name)
    saved = {at: image.progress[at].steps[name] for at in resize.parents(slot) if name in image.progress[at].steps}
    if not saved:
        return None
    behind, ahead = (pick(saved, key=lambda parent: saved[parent].watermark) for pick in (min, max))
    if step.spec and step.spec.goes_by_watermark and saved[behind].watermark != saved[ahead].watermark:
        raise RefusedError(
            f"{step.label} cannot go from {resize.old} to {resize.new} slots: that would merge slot {behind}, whose "
            f"watermark is {format_time(saved[behind].watermark)}, with slot {ahead}, whose watermark is "
            f"{format_time(saved[ahead].watermark)}. One watermark would reopen what has closed, and the other would "
            f"drop records that are on time. {resize.remedy}"
        )
    return replace(saved[behind], all_count_until=max(each.all_count_until for each in saved.values()))


def _rule_kept(image: Image, target: Layout, source: Step, slot: int, registry: Registry | None) -> str | None:
    """Returns the placement rule that a new slot is known to keep, which spares it a check of every key."""
    if not (old := image.width(target.plan, source)):
        return None
    if (resize := Resize(old, target.widths[source])).splits:
        rule = placement_rule(target, source, registry)
        return rule.name if rule else None
    kept = {image.progress[parent].placed.get(target.names.read_by(source)) for parent in resize.parents(slot)}
    return kept.pop() if len(kept) == 1 else None
