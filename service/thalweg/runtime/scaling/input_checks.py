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
    for step, (_, width) in split_sources(image, target).items():
        partitions = target.partitions(step)
        starts, ends = mover.broker.start_offsets(partitions), mover.broker.end_offsets(partitions, stable=True)
        starts |= {partition: positions[partition].offset for partition in partitions if partition in positions}
        with mover.meter("Checking unread input", sum(ends.values()) - sum(starts.values())) as advance:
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
