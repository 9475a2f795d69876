"""Checks that the records of a source will arrive in the slots to which their keys' state is about to go."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Final

from thalweg.broker.interface import Broker, Partition
from thalweg.broker.partitioner import partition_for, partitions_for
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.sizing import keyed_steps
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.progress import InputProgress
from thalweg.runtime.formats.topic_io import LogReader, Offsets
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.scaling.dealing import Resize, misplaced
from thalweg.runtime.scaling.image import Image, Mover

_SAMPLED: Final = 1000


def split_sources(image: Image, target: Layout) -> dict[Step, Resize]:
    """Returns the sources by whose keys state is dealt out."""
    plan = target.plan
    keyed = (step for step in plan.sources if keyed_steps(plan, step))
    resizes = {step: Resize(image.width(plan, step), target.widths[step]) for step in keyed}
    return {step: resize for step, resize in resizes.items() if resize.splits}


def check_partitioner(mover: Mover, image: Image, target: Layout) -> None:
    """Looks at the newest records of the partitions that get slots of their own. One old slot's state shows nothing."""
    for step, resize in split_sources(image, target).items():
        if not (partitions := target.partitions(step)[resize.old :]):
            continue
        count = len(target.partitions(step))
        starts, ends = mover.broker.start_offsets(partitions), mover.broker.end_offsets(partitions, stable=True)
        newest = {partition: max(starts[partition], end - _SAMPLED) for partition, end in ends.items()}
        for (_, number), keys in _keys(mover.broker, newest, ends, mover.settings.memory):
            for key in keys:
                # The topic may have grown in several steps.
                if all(partition_for(key, former) != number for former in range(count, number, -1)):
                    found = f"the key {key!r:.80} lies in partition {number}, and not in {partition_for(key, count)}"
                    raise misplaced(step.label, found)


def check_unread(
    mover: Mover, image: Image, target: Layout, positions: Mapping[Partition, InputProgress], remedy: str
) -> None:
    """Refuses if an unread record would reach another slot than its key's state."""
    if image.manifest.phase == "sealed":
        return
    for step in split_sources(image, target):
        _check_each(mover, target, step, positions, remedy)


def check_other_offsets(
    mover: Mover, image: Image, target: Layout, positions: Mapping[Partition, InputProgress], former: Mapping[Step, int]
) -> None:
    """Refuses other offsets than the image's, if a key's records would then miss state that is not being split.

    `former` has the counts from which sources have grown since those offsets.
    """
    if image.manifest.phase == "sealed":
        return
    for step in _unsplit_sources(image, target):
        remedy = "Leave out --to" if target.plan.is_table_topic(step) else "Give a later --to"
        accepted = target.plan.sources[step].topic in mover.settings.accepted_changes
        if step in former and former[step] % target.widths[step] and not accepted:
            raise RefusedError(
                f"{step.label} would be read from when it had {former[step]} partitions, so a key's older records "
                f"would miss its state, which is in one of {target.widths[step]} slots. {remedy}. If no step goes by "
                f"time, --slots {former[step]} works too"
            )
        if _is_placed(image, target, step):
            _check_each(mover, target, step, positions, remedy)


def unchecked_sources(image: Image, target: Layout) -> list[Step]:
    """Returns the sources whose records a running app trusts to arrive in the slot that has their keys' state."""
    return [step for step in _unsplit_sources(image, target) if not _is_placed(image, target, step)]


def _unsplit_sources(image: Image, target: Layout) -> list[Step]:
    """Returns the sources by whose keys state lies in several slots, without having been dealt out."""
    plan, split = target.plan, split_sources(image, target)
    keyed = (step for step in plan.sources if keyed_steps(plan, step) and image.width(plan, step))
    return [step for step in keyed if step not in split and target.widths[step] > 1]


def _is_placed(image: Image, target: Layout, step: Step) -> bool:
    return target.plan.sources[step].topic in {*image.manifest.placed, *target.split}


def _check_each(
    mover: Mover, target: Layout, step: Step, positions: Mapping[Partition, InputProgress], remedy: str
) -> None:
    partitions, width = target.partitions(step), target.widths[step]
    starts, ends = mover.broker.start_offsets(partitions), mover.broker.end_offsets(partitions, stable=True)
    starts |= {partition: positions[partition].offset for partition in partitions if partition in positions}
    stage = f"Checking unread input of {target.plan.sources[step].topic!r}"
    with mover.meter(stage, sum(ends.values()) - sum(starts.values())) as advance:
        for (_, number), keys in _keys(mover.broker, starts, ends, mover.settings.memory):
            if set(places := partitions_for(keys, width)) - {number % width}:
                key, slot = next(pair for pair in zip(keys, places, strict=True) if pair[1] != number % width)
                raise RefusedError(
                    f"{step.label}: an unread record in partition {number} has the key {key!r:.80}, whose state "
                    f"would go to slot {slot} of {width}. It was written before its producer knew of the topic's "
                    f"new partitions, or by one that does not use Java's partitioner. {remedy}"
                )
            advance(len(keys))


def _keys(broker: Broker, starts: Offsets, ends: Offsets, memory: int) -> Iterator[tuple[Partition, list[bytes]]]:
    with closing(LogReader(broker, MemoryBudget.of(memory).reader)) as logs:
        for fetched in logs.blocking(logs.read(starts, ends)):
            yield fetched.partition, [key for key in fetched.records.keys if key is not None]
