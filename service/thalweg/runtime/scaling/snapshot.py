"""Saves a stopped app to files, and loads those under a name that has no state."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace as with_fields
from pathlib import Path
from typing import Final, NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from thalweg.broker.errors import BrokerError
from thalweg.broker.interface import NewTopic, TopicInfo, partitions_in
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.added_settings import added_settings
from thalweg.runtime.deployment.manifest import Manifest, Moves, read_manifest
from thalweg.runtime.deployment.members import wait_until_stopped
from thalweg.runtime.deployment.sizing import Sizing, keyed_steps, size_plan
from thalweg.runtime.deployment.startup import users_topics
from thalweg.runtime.deployment.survey import Survey
from thalweg.runtime.deployment.topics import COMPACTED, Layout, TopicNames, manifest_topic
from thalweg.runtime.deployment.upgrade import design_of, upgraded
from thalweg.runtime.formats.progress import input_partition
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.scaling.capture import captured, deployed_layout
from thalweg.runtime.scaling.compatibility import is_same_topic, refuse_foreign, refuse_other_inputs
from thalweg.runtime.scaling.dealing import Dealer
from thalweg.runtime.scaling.filling import create, fill, free_set, target_layout, topics_of_set, widths_for
from thalweg.runtime.scaling.image import Image, Mover
from thalweg.runtime.scaling.input_checks import check_other_offsets, check_partitioner, check_unread, unchecked_sources
from thalweg.runtime.scaling.lock import ManifestLock, SupersededError
from thalweg.runtime.scaling.positions import new_progress, source_positions
from thalweg.runtime.scaling.rescale import refuse_unsettled
from thalweg.runtime.scaling.snapshot_files import read_snapshot, refuse_occupied, write_snapshot
from thalweg.state.disk import Disks

_RESCALE_LATER: Final = "Load it without --slots, and then run `thalweg rescale`"


class Copied(NamedTuple):
    """What was saved or loaded."""

    app: str
    """The name under which it was saved."""
    saved_at: int
    slots: int
    entries: int
    sealed: bool
    warnings: tuple[str, ...] = ()


def save(mover: Mover, directory: Path, disks: AbstractContextManager[Disks]) -> Copied:
    """Brings the app to a clean cut, and writes its image. If that is cut short, the app is none the worse."""
    broker, app = mover.broker, mover.plan.app
    refuse_occupied(directory)
    manifest = read_manifest(broker, app) or Manifest()
    refuse_unsettled(app, manifest)
    if not manifest.inputs:
        raise RefusedError(f"the app {app!r} has not run on this cluster, so there is nothing to save")
    layout = deployed_layout(mover, manifest)
    wait_until_stopped(broker, app, mover.clock)
    with disks as opened, captured(mover, layout, manifest, opened) as (image, _):
        # The clean stop has added what the manifest of an earlier release lacked.
        image, now = with_fields(image, manifest=read_manifest(broker, app) or manifest), mover.clock.now()
        with mover.meter("Saving", image.most_entries) as advance:
            entries = write_snapshot(directory, image, now, advance)
    return Copied(app, now, layout.slots, entries, manifest.phase == "sealed")


def load(mover: Mover, directory: Path, slots: int | None = None, offsets: Offsets | None = None) -> Copied:
    """Gives the app a snapshot's state. With `offsets`, its sources resume there, and need not be the same topics."""
    broker, plan = mover.broker, mover.plan
    with mover.meter("Checking the files", 0):
        image, saved_at = read_snapshot(directory)
    refuse_foreign(mover, image)
    topics, before = users_topics(broker, plan), _vacant_manifest(mover)
    slots, topic_set = slots or image.sizing.slots, free_set(mover, before.moves.next_set)
    former = _former_counts(mover, image, topics, offsets)
    if slots == image.sizing.slots and offsets is None:
        sizing = size_plan(plan, topics, replace(image.sizing, topic_set=topic_set))
    else:
        # One slot must read a key's older and newer records, to keep them in order. State by key is checked below.
        unkeyed = {step: count for step, count in former.items() if not keyed_steps(plan, step)}
        sizing = Sizing(slots, widths_for(plan, topics, slots, unkeyed), topic_set)
    target = target_layout(mover, image, topics, sizing)
    positions = source_positions(image, target, mover.clock.now(), offsets)
    if offsets is None:
        refuse_other_inputs(mover, image, topics, positions)
    progress = new_progress(image, target, positions, mover.registry)
    Dealer(image, target, mover.registry).try_first_pages()
    check_partitioner(mover, image, target)
    check_unread(mover, image, target, positions, _RESCALE_LATER)
    if offsets is not None:
        check_other_offsets(mover, image, target, positions, former)

    own = create(mover, [NewTopic(manifest_topic(plan.app), 1, COMPACTED, mover.settings.replication)])
    with closing(ManifestLock(mover)) as lock:
        before = _vacant_manifest(mover)
        try:
            lock.begin(before, "load", topic_set, target.names.of(plan))
            created = own | create(mover, topics_of_set(mover, target))
            entries = fill(mover, image, target, progress)
            begun = lock.read()
        except (Exception, KeyboardInterrupt):
            with suppress(BrokerError, SupersededError):
                begun = lock.read()
                lock.write(replace(begun, moves=replace(begun.moves, under_way=None)))
                lock.delete_leftovers()
            raise
        moves = replace(begun.moves, under_way=None, leftovers=sorted({*begun.moves.leftovers} - created.keys()))
        loaded = _loaded_manifest(mover, image, with_fields(target, topics={**topics, **created}), moves)
        lock.write(replace(loaded, internal=begun.internal | created))
        lock.delete_leftovers()
    warnings = () if offsets is None else tuple(_warnings(image, target, offsets))
    return Copied(image.app, saved_at, slots, entries, image.manifest.phase == "sealed", warnings)


def _warnings(image: Image, target: Layout, offsets: Offsets) -> Iterator[str]:
    """Yields what may spoil the results of an app that resumes at other offsets than its state's."""
    plan, saved, unchecked = target.plan, source_positions(image, target, now=0), unchecked_sources(image, target)
    for step, source in plan.sources.items():
        if not (was := image.manifest.inputs.get(source.topic)):
            continue
        if is_same_topic(target.topics[source.topic], was):
            read = (each for each in target.partitions(step) if each in saved and each in offsets)
            if (
                plan.stores
                and not plan.is_table_topic(step)
                and any(offsets[each] < saved[each].offset for each in read)
            ):
                yield (
                    f"{source.topic!r} resumes before the snapshot's offsets, so records that its state has taken in "
                    "will count twice. To count them once, reset the app and load it without --to"
                )
        elif step in unchecked:
            yield (
                f"{source.topic!r} is not the topic that the snapshot was taken on. Its producers must use the same "
                "partitioner as that topic's did, or records will miss their keys' state. `thalweg send` uses Java's"
            )


def _former_counts(
    mover: Mover, image: Image, topics: Mapping[str, TopicInfo], offsets: Offsets | None
) -> dict[Step, int]:
    """Returns the count by which the unread records of each grown source may have been placed."""
    plan = mover.plan
    if offsets is None:
        saved = Counter(input_partition(key, 0).topic for slot in image.progress for key in slot.inputs)
        counts = {step: saved[source.topic] for step, source in plan.sources.items()}
    else:
        counts = Survey(mover.broker, plan, topics, image.manifest, offsets).former_counts(None)
    return {step: count for step, count in counts.items() if 0 < count < topics[plan.sources[step].topic].partitions}


def _vacant_manifest(mover: Mover) -> Manifest:
    """Returns the manifest of a name that has no state: it has never run, was reset, or had a load cut short."""
    broker, plan = mover.broker, mover.plan
    manifest = read_manifest(broker, plan.app) or Manifest()
    if manifest.moves.under_way != "load":
        refuse_unsettled(plan.app, manifest)
    progress = broker.topics({TopicNames(plan.app).progress} - {*manifest.moves.leftovers})
    sources = partitions_in(broker.topics([source.topic for source in plan.sources.values()]))
    if broker.members(plan.app):
        raise RefusedError(f"the app {plan.app!r} is running. Stop it and run `thalweg reset`, or give it another name")
    if (
        manifest.inputs
        or (progress and any(broker.end_offsets(partitions_in(progress)).values()))
        or broker.committed(plan.app, sources)
    ):
        raise RefusedError(
            f"the app {plan.app!r} has state or offsets already, which a snapshot does not replace. Run "
            "`thalweg reset` first, or load it under another name"
        )
    return manifest


def _loaded_manifest(mover: Mover, image: Image, target: Layout, moves: Moves) -> Manifest:
    plan, saved = mover.plan, image.manifest
    now = {source.topic: target.topics[source.topic] for source in plan.sources.values()}
    # What is known of an input's past holds only for the same topic.
    same = {name for name, was in saved.inputs.items() if name in now and is_same_topic(now[name], was)}
    return replace(
        upgraded(saved, design_of(plan)),
        previous=None,
        added_settings=added_settings(plan),
        inputs=now | {name: saved.inputs[name] for name in same},
        grown={name: growth for name, growth in saved.grown.items() if name in same or name in saved.global_inputs},
        watched={name: keys for name, keys in saved.watched.items() if name in same},
        trusted={name: count for name, count in saved.trusted.items() if name in same or name in saved.global_inputs},
        split=list(target.split),
        placed=sorted({*saved.placed, *target.split}),
        generation="" if all(topic.has_id for topic in target.topics.values()) else uuid4().hex,
        sizing=target.sizing,
        moves=moves,
    )
