"""Decides whether an app can read an input that has gained partitions, and stay exact.

When a count is multiplied, a partitioner that takes a hash modulo the count moves each key to a higher partition that
is congruent to its old one. A stage that keeps its old width therefore still meets the key in one slot. Any other
growth parts a key from the state that a step keeps for it straight after the source.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from math import lcm
from typing import Final

from thalweg.broker.interface import Broker, TopicInfo, partitions_in
from thalweg.broker.partitioner import Partitioner
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.key_sample import SAMPLED_OFFSETS, KeySample
from thalweg.runtime.deployment.manifest import Growth, Manifest
from thalweg.runtime.deployment.sizing import keyed_steps
from thalweg.runtime.deployment.topics import Layout, TopicNames
from thalweg.runtime.formats.progress import input_partition, last_progress
from thalweg.runtime.formats.topic_io import LogReader, Offsets

log = logging.getLogger("thalweg")

REGROUP: Final = "records().group_by(lambda r: r.key, ...).map(lambda r: r.value)"
"""The steps that move each record to its own key's partition, as messages advise them."""

SWITCHING_TIME: Final = 15 * 60_000
"""How long producers may go on using a topic's old count. Most ask for it every 5 minutes, and Sarama every 10."""


def remedy_for_growth(plan: Plan, source: Step) -> str:
    if plan.is_table_topic(source):
        return (
            f"Read it with app.stream(topic.with_tombstones()), bring each key's records together with {REGROUP}, make "
            "the table with to_table(history=...) so that the newest row wins, and run `thalweg reset`"
        )
    return (
        f"To count every record, put {REGROUP} before {keyed_steps(plan, source)[0].label} and run `thalweg reset`. To "
        "leave the older records out, run `thalweg reset --to TIME` with a time after the partitions were added"
    )


def unexplained_keys(plan: Plan, source: Step, width: int) -> str:
    """Returns what to say when no known partitioner accounts for the keys of a source that is wider than its stage."""
    return (
        f"the topic has more partitions than the {width} slot(s) that read it, and its keys do not lie where the "
        "default partitioner of Java, librdkafka or Sarama leaves them when a count is multiplied, so a key's records "
        f"may not meet. {remedy_for_growth(plan, source)}. If its producers take a hash of their own modulo the count, "
        f"or choose partitions that do not depend on the count, just give --accept-change {plan.sources[source].topic}"
    )


def review_growth(broker: Broker, layout: Layout, trusted: Collection[str]) -> dict[str, Sequence[Partitioner]]:
    """Refuses a source with more partitions than slots, if steps need its keys and those may lie in the wrong slots.

    Returns `Layout.partitioners`. The user vouches for the partitioners of the topics in `trusted`.
    """
    found: dict[str, Sequence[Partitioner]] = {}
    plan = layout.plan
    wider = [step for step in plan.sources if len(layout.partitions(step)) > layout.widths[step]]
    wider = [step for step in wider if keyed_steps(plan, step)]
    saved = saved_offsets(broker, layout.names) if wider else {}
    for step in wider:
        source, count, width = plan.sources[step], len(layout.partitions(step)), layout.widths[step]
        # Each slot's progress lists all its partitions, but some slots may not have committed since the last growth.
        highest = max((each.number for each in saved if each.topic == source.topic), default=0)
        if count % (before := (highest // width + 1) * width):
            raise RefusedError(
                f"{step.label}: the topic went from {before} to {count} partitions, which is not a multiple, so keys "
                "no longer arrive where their state is. If nothing has been written to it since, grow it to "
                f"{lcm(before, count)}. Otherwise a reset alone would leave them apart. {remedy_for_growth(plan, step)}"
            )
        if source.topic in trusted:
            continue
        if source.topic in layout.split:
            continue  # Its older records fit a count below its width, and its placement rule checks each new one.
        found[source.topic] = _partitioners(broker, layout, step, saved)
        if not found[source.topic]:
            raise RefusedError(f"{step.label}: {unexplained_keys(plan, step, width)}")
    return found


def _partitioners(broker: Broker, layout: Layout, step: Step, saved: Offsets) -> list[Partitioner]:
    """Returns those that explain a source's keys on either side of where the app stands."""
    source, partitions = layout.plan.sources[step], layout.partitions(step)
    starts = broker.start_offsets(partitions)
    defaults = broker.end_offsets(partitions, stable=True) if source.start == "latest" else starts
    unread = {each: max(start, saved.get(each, defaults[each])) for each, start in starts.items()}
    # Records that have been read tell the partitioner even if none is waiting, but may date from fewer partitions.
    read = {each: max(start, unread[each] - SAMPLED_OFFSETS) for each, start in starts.items() if unread[each] > start}
    ahead, behind = (KeySample.take(broker, at, len(partitions), nulls=source.tombstones) for at in (unread, read))
    possible = behind.partitioners(1)
    return [place for place in ahead.partitioners(layout.widths[step]) if place in possible]


def refuse_uneven_global_tables(
    plan: Plan, before: Mapping[str, TopicInfo], after: Mapping[str, TopicInfo], accepted: Collection[str]
) -> None:
    """Raises if a global table's topic has grown so that nothing says which of a key's partitions has its last row."""
    for name in (table.source.topic for table in plan.global_sources):
        now = after[name]
        was = before[name].partitions if name in before and now.may_be(before[name]) else now.partitions
        if now.partitions > was and now.partitions % was and name not in accepted:
            raise RefusedError(
                f"the topic {name!r} went from {was} to {now.partitions} partitions, which is not a multiple, so a "
                "global table cannot tell which of a key's rows is the newest. Write the current rows to a new topic "
                f"and read that. If no row is ever changed or deleted, give --accept-change {name}"
            )


def grown_inputs(broker: Broker, manifest: Manifest) -> dict[str, Growth]:
    """Returns what the manifest knows of inputs that have gained partitions, for a reset to pass on."""
    known = manifest.inputs | manifest.global_inputs
    found = broker.topics(names) if (names := {*known, *manifest.grown}) else {}
    grown = {name: was for name, was in manifest.grown.items() if name in found and found[name].may_be(was.topic)}
    for name, was in known.items():
        if name in found and found[name].may_be(was) and found[name].partitions > was.partitions:
            # It may have grown more than once, so any partition may hold records that a former count placed.
            partitions = partitions_in({name: found[name]})
            starts, ends = broker.start_offsets(partitions), broker.end_offsets(partitions)
            first = grown[name].topic if name in grown and grown[name].is_read_from(starts) else was
            if starts != ends:
                grown[name] = Growth(first, [ends[partition] for partition in partitions])
    return grown


def first_counts(manifest: Manifest) -> dict[str, int]:
    """Returns `Layout.first_counts`. A global table starts afresh at the count that the user has vouched for."""
    counts = {name: topic.partitions for name, topic in (manifest.inputs | manifest.global_inputs).items()}
    for name, growth in manifest.grown.items():
        if (now := manifest.global_inputs.get(name)) and now.may_be(growth.topic) and name not in manifest.trusted:
            counts[name] = growth.topic.partitions
    return counts


def saved_offsets(broker: Broker, names: TopicNames) -> Offsets:
    """Returns the next offset of each partition that some slot has committed progress in."""
    if not (slots := partitions_in(broker.topics([names.progress]))):
        return {}
    if not any((ends := broker.end_offsets(slots, stable=True)).values()):
        return {}
    with closing(LogReader(broker)) as logs:
        progress = dict(logs.blocking(last_progress(logs, broker.start_offsets(slots), ends)))
    return {input_partition(key, slot): at.offset for slot, each in progress.items() for key, at in each.inputs.items()}
