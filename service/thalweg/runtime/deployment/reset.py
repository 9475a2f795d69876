"""Rewrites what a stopped app has stored: deletes it all, or gives the app offsets and state to start from."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import NamedTuple

from thalweg.broker.interface import Broker, Partition, Records
from thalweg.core.clock import Clock
from thalweg.core.errors import FormatError
from thalweg.core.time import NO_TIME
from thalweg.core.watermarks import Watermark, WatermarkStatus
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.growth import SWITCHING_TIME, grown_inputs
from thalweg.runtime.deployment.manifest import Growth, Manifest, names_in, read_manifest, set_phase, write_manifest
from thalweg.runtime.deployment.replay_log import note_reset
from thalweg.runtime.deployment.startup import prepare
from thalweg.runtime.deployment.stored_steps import read_progress
from thalweg.runtime.deployment.topics import Layout, TopicNames, manifest_topic, watermarks_topic
from thalweg.runtime.formats.progress import InputProgress, Progress, StepProgress, input_key, undelivered
from thalweg.runtime.formats.topic_io import append
from thalweg.runtime.settings import MIB, Settings
from thalweg.state.stores import changelog_key


class Entry(NamedTuple):
    """One entry of a store, for `seed` to write to its changelog."""

    store: str
    slot: int
    section: int
    key: bytes
    value: bytes


def stored_topics(broker: Broker, plan: Plan) -> list[str]:
    """Returns the app's internal topics that exist, including those of steps that this code no longer has."""
    names = {manifest_topic(plan.app), *TopicNames(plan.app).of(plan)}
    names |= {watermarks_topic(plan.app)} if plan.published else set()
    return sorted(broker.topics(names | _manifest_if_legible(broker, plan.app).internal.keys()))


def growth_of(broker: Broker, app: str) -> dict[str, Growth]:
    """Returns the inputs that are known to have gained partitions."""
    return grown_inputs(broker, _manifest_if_legible(broker, app))


def undelivered_rows(broker: Broker, plan: Plan) -> dict[str, int]:
    """Returns how many rows wait for each `deliver` step that has any. A reset deletes them."""
    names = names_in(_manifest_if_legible(broker, plan.app), plan.app) if plan.targets else None
    if not names or not (topic := broker.topics([names.progress]).get(names.progress)):
        return {}
    try:
        saved = read_progress(broker, names, topic.partitions, stable=True).values()
    except FormatError:
        return {}
    return {step.label: rows for step in plan.targets if (rows := undelivered(names.delivery(step), saved))}


def forget(broker: Broker, plan: Plan, clock: Clock) -> None:
    """Deletes the app's state and offsets. Disks then no longer match any topic's identity, so they are rebuilt.

    If an input has grown, a manifest stays that says nothing else.
    """
    topics, manifest, grown = stored_topics(broker, plan), manifest_topic(plan.app), growth_of(broker, plan.app)
    # First, as Kafka refuses it while any instance is live.
    broker.delete_group(plan.app)
    note_reset(broker, plan, clock)
    if manifest in topics:
        # Until the manifest goes, last of all, it keeps a half-forgotten app from starting.
        internal = _manifest_if_legible(broker, plan.app).internal
        write_manifest(broker, plan.app, Manifest(internal=internal, phase="rewriting", grown=grown), clock.now())
    broker.delete_topics([topic for topic in topics if topic != manifest])
    if grown:
        write_manifest(broker, plan.app, Manifest(grown=grown), clock.now())
    else:
        broker.delete_topics([manifest])


def begin_seeding(
    broker: Broker, plan: Plan, settings: Settings, clock: Clock, offsets: Mapping[Partition, int] | None = None
) -> Layout:
    """Forgets the app and lays it out afresh. It cannot start until `seed` has finished.

    With the `offsets` that it will start from, the layout allows for older records of sources that have grown.
    """
    forget(broker, plan, clock)
    return prepare(broker, plan, settings, clock, "rewriting", offsets)


def seed(
    broker: Broker,
    layout: Layout,
    clock: Clock,
    offsets: Mapping[Partition, int],
    entries: Iterable[Entry] = (),
    watermarks: Mapping[Partition, int] | None = None,
    closed: Mapping[str, int] | None = None,
) -> None:
    """Writes store entries, and the next offset and the watermark of source partitions.

    `closed` gives named steps a watermark to start from.
    """
    with closing(broker.writer(16 * MIB)) as writer:
        for entry in entries:
            records = Records([changelog_key(entry.section, entry.key)], [entry.value], [clock.now()])
            writer.send(layout.names.changelog(entry.store), records, entry.slot)
        writer.flush()
    steps = {name: StepProgress(time, WatermarkStatus.ACTIVE, NO_TIME) for name, time in (closed or {}).items()}
    inputs: dict[int, dict[str, InputProgress]] = {slot: {} for slot in range(layout.slots)}
    for partition, offset in offsets.items():
        slot = layout.slot_reading(partition)
        at = resuming_at(layout, partition, offset, clock.now(), (watermarks or {}).get(partition, NO_TIME))
        inputs[slot][input_key(partition, slot)] = at
    topic, now = layout.names.progress, clock.now()
    append(broker, {Partition(topic, slot): Progress(inputs[slot], steps).record(now) for slot in inputs})
    set_phase(broker, layout.plan.app, "open", clock.now())


def resuming_at(layout: Layout, partition: Partition, offset: int, now: int, watermark: int = NO_TIME) -> InputProgress:
    """Returns the progress of a source partition that has been moved. One that its topic has gained is fenced again."""
    new_until = 0 if layout.slot_reading(partition) == partition.number else now + SWITCHING_TIME
    watermarks = {partition.number: Watermark(watermark, WatermarkStatus.ACTIVE)}
    return InputProgress(offset, watermarks=watermarks, new_until=new_until)


def _manifest_if_legible(broker: Broker, app: str) -> Manifest:
    """Reads the manifest, or returns an empty one. A reset is the remedy for a damaged one, so it cannot need it."""
    try:
        return read_manifest(broker, app) or Manifest()
    except FormatError:
        return Manifest()
