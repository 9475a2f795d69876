"""Takes the image of a deployed app from Kafka."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Final

from thalweg.broker.interface import Partition, partitions_in
from thalweg.core.errors import RefusedError
from thalweg.runtime.deployment.key_spelling import sample_keys
from thalweg.runtime.deployment.manifest import Manifest, recorded_sizing
from thalweg.runtime.deployment.members import wait_until_stopped
from thalweg.runtime.deployment.sizing import size_plan
from thalweg.runtime.deployment.startup import users_topics
from thalweg.runtime.deployment.stored_steps import PATIENCE, read_progress
from thalweg.runtime.deployment.topic_changes import first_change
from thalweg.runtime.deployment.topics import TOMBSTONE_RETENTION, Layout, TopicNames, tombstone_life
from thalweg.runtime.formats import frames
from thalweg.runtime.formats.progress import Progress, undelivered
from thalweg.runtime.formats.topic_io import LogReader, Offsets, read_range
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.restore.local_copy import Copier
from thalweg.runtime.scaling.compatibility import refuse_other_code
from thalweg.runtime.scaling.image import Image, Mover, SectionPage
from thalweg.runtime.worker.clean_stop import stop_cleanly
from thalweg.state.disk import Disks
from thalweg.state.open_disks import OpenDisks
from thalweg.state.stores import FORMAT

_PAGE_ENTRIES: Final = 4000
_SAMPLED: Final = 200
_SAMPLED_BYTES: Final = 8 * 2**20


def deployed_layout(mover: Mover, manifest: Manifest) -> Layout:
    """Returns the layout of an app that has run, and refuses code that is not that app's. It writes nothing."""
    broker, plan = mover.broker, mover.plan
    refuse_other_code(mover, manifest)
    theirs = users_topics(broker, plan)
    sizing = size_plan(plan, theirs, recorded_sizing(manifest, plan.app))
    names, known = TopicNames(plan.app, sizing.topic_set), manifest.inputs | manifest.internal
    topics = theirs | broker.topics(names.of(plan))
    # A rescale deletes the slots topic just before it switches.
    needed = {*names.of(plan), *(source.topic for source in plan.sources.values())} - {names.slots}
    if change := first_change(plan, {name: known[name] for name in sorted(needed)}, topics):
        raise RefusedError(change)
    lives = (tombstone_life(broker.topic_config(names.changelog(store)), TOMBSTONE_RETENTION) for store in plan.stores)
    return Layout(
        plan,
        topics,
        sizing,
        tombstone_retention=min(lives, default=TOMBSTONE_RETENTION),
        key_samples=sample_keys(broker, plan, topics),
        generation=manifest.generation,
    )


def glimpse(mover: Mover, layout: Layout, manifest: Manifest) -> Image:
    """Returns an image with only the first few changelog records of each slot. The app may be running."""
    broker = mover.broker
    stores = {partition: store for slot in range(layout.slots) for store, partition in layout.changelogs(slot).items()}
    starts, ends = broker.start_offsets(stores), broker.end_offsets(stores, stable=True)
    sections: defaultdict[tuple[int, str, int], dict[bytes, bytes | None]] = defaultdict(dict)
    near, room = {log: min(ends[log], starts[log] + _SAMPLED) for log in stores}, _SAMPLED_BYTES
    for fetched in read_range(broker, {log: starts[log] for log in stores}, near):
        for key, value in zip(fetched.records.keys[:_SAMPLED], fetched.records.values, strict=False):
            if key and len(key) > 1 and key[:1] == FORMAT:
                sections[fetched.partition.number, stores[fetched.partition], key[1]][key[2:]] = value
                room -= len(key) + len(value or b"")
        if room < 0:
            break

    def pages(slot: int) -> Iterator[SectionPage]:
        for (number, store, section), entries in sections.items():
            if number == slot and (live := {key: value for key, value in entries.items() if value is not None}):
                yield SectionPage(store, section, list(live), list(live.values()))

    progress = list(read_progress(broker, layout.names, layout.slots, stable=True).values())
    size = sum(ends[log] - starts[log] for log in stores)
    return Image(mover.plan.app, manifest, layout.sizing, progress, pages, size)


@contextmanager
def captured(mover: Mover, layout: Layout, manifest: Manifest, disks: Disks) -> Iterator[tuple[Image, Offsets]]:
    """Brings a stopped app to a clean cut, and gives its image, on `disks`, and where its progress ended then."""
    broker, plan, settings, clock = mover.broker, mover.plan, mover.settings, mover.clock
    logs = [partition for slot in range(layout.slots) for partition in layout.changelogs(slot).values()]

    def size() -> int:
        return sum(broker.end_offsets(logs).values()) - sum(broker.start_offsets(logs).values()) if logs else 0

    opened, buffer = OpenDisks(disks), MemoryBudget.of(settings.memory).reader
    try:
        if manifest.phase != "sealed":  # A drain has left nothing on its way.
            # The clean stop would restore the disks too, but could not show how far it is.
            with mover.meter("Reading the state", size()) as advance:
                Copier(broker, layout, opened, clock, buffer).copy_last(advance)
            opened.close_all()
            with mover.meter("Emptying the repartition topics", 0):
                stop_cleanly(broker, plan, settings, disks, clock, mover.registry, tuning=mover.tuning)
            wait_until_stopped(broker, plan.app, clock)
            layout = replace(layout, topics={**layout.topics, **users_topics(broker, plan)})
        cut = broker.end_offsets(_progress_logs(layout))
        with mover.meter("Reading the last changes", 0) as advance:
            copies = Copier(broker, layout, opened, clock, buffer).copy_last(advance)
        progress = [copy.progress for copy in copies]
        if broker.end_offsets(cut) != cut or _has_rows_on_their_way(mover, layout, progress):
            raise started_meanwhile(plan.app)

        def pages(slot: int) -> Iterator[SectionPage]:
            stores = copies[slot].stores
            for store in layout.changelogs(slot):
                for section in stores.sections(store):
                    for page in stores.pages(store, section, _PAGE_ENTRIES):
                        yield SectionPage(store, section, *map(list, zip(*page, strict=True)))

        yield Image(plan.app, manifest, layout.sizing, progress, pages, size()), cut
    finally:
        opened.close_all()


def started_meanwhile(app: str) -> RefusedError:
    return RefusedError(f"an instance of {app!r} ran while its state was being read. Stop every one, and try again")


def _progress_logs(layout: Layout) -> list[Partition]:
    return partitions_in({layout.names.progress: layout.topics[layout.names.progress]})


def _has_rows_on_their_way(mover: Mover, layout: Layout, progress: list[Progress]) -> bool:
    if any(undelivered(layout.names.delivery(step), progress) for step in layout.plan.targets):
        return True
    if not (partitions := [partition for step in layout.plan.shuffles for partition in layout.partitions(step)]):
        return False
    starts, ends = mover.broker.start_offsets(partitions), mover.broker.end_offsets(partitions)
    starts |= {each: at.offset for each in partitions if (at := progress[each.number].inputs.get(each.topic))}
    with closing(LogReader(mover.broker)) as logs:
        for fetched in logs.blocking(logs.read(starts, ends), PATIENCE):
            if any(frames.unpack(data, repr(fetched.partition.topic)).keys for data in fetched.records.values):
                return True
    return False
