"""Puts an image into a new set of internal topics. A rescale and the load of a snapshot share this."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import count
from math import gcd

from thalweg.broker.interface import NewTopic, Partition, TopicInfo
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.key_spelling import sample_keys
from thalweg.runtime.deployment.sizing import Sizing, input_name, keyed_steps, partitioned_alike, size_plan
from thalweg.runtime.deployment.topic_settings import configured, create_as_allowed, unsafe_setting
from thalweg.runtime.deployment.topics import Layout, TopicNames, internal_topics, manifest_topic
from thalweg.runtime.formats.progress import Progress
from thalweg.runtime.formats.topic_io import append
from thalweg.runtime.scaling.changelogs import NewChangelogs
from thalweg.runtime.scaling.dealing import Dealer
from thalweg.runtime.scaling.image import Image, Mover, SectionPage
from thalweg.state.stores import changelog_key


def widths_for(
    plan: Plan, topics: Mapping[str, TopicInfo], slots: int, former_counts: Mapping[Step, int] | None = None
) -> dict[str, int]:
    """Returns how many of so many slots can read each input.

    A source's width divides its partition count, and any in `former_counts`, so that growth keeps a key in its slot.
    """
    widths = {}
    for step, group in partitioned_alike(plan).items():
        counts = [topics[plan.sources[member].topic].partitions for member in group if member in plan.sources]
        counts += [count for source, count in (former_counts or {}).items() if source in group]
        if counts:
            widths[input_name(step)] = max(each for each in range(1, slots + 1) if gcd(*counts) % each == 0)
    return size_plan(plan, topics, Sizing(slots, widths)).widths


def free_set(mover: Mover, lowest: int) -> int:
    """Returns the first set of which no topic exists."""
    plan = mover.plan
    return next(number for number in count(lowest) if not mover.broker.topics(TopicNames(plan.app, number).of(plan)))


def target_layout(mover: Mover, image: Image, topics: Mapping[str, TopicInfo], sizing: Sizing) -> Layout:
    """Returns the layout that the app will have, before its topics exist."""
    plan = mover.plan
    internal = {topic.name: TopicInfo("", topic.partitions) for topic in internal_topics(plan, sizing, None)}
    keyed = [step for step in plan.sources if keyed_steps(plan, step)]
    split = {
        *image.manifest.split,
        *(plan.sources[step].topic for step in keyed if image.width(plan, step) % sizing.widths[input_name(step)]),
    }
    samples = sample_keys(mover.broker, plan, topics)
    return Layout(plan, {**topics, **internal}, sizing, key_samples=samples, split=sorted(split))


def create(mover: Mover, topics: Sequence[NewTopic]) -> dict[str, TopicInfo]:
    given = mover.settings.topic_config
    create_as_allowed(mover.broker, [configured(topic, given) for topic in topics], given)
    for topic in topics:
        if topic.config and (unsafe := unsafe_setting(topic, mover.broker.topic_config(topic.name))):
            raise RefusedError(unsafe)
    return mover.broker.topics([topic.name for topic in topics])


def topics_of_set(mover: Mover, target: Layout) -> list[NewTopic]:
    topics = internal_topics(mover.plan, target.sizing, mover.settings.replication)
    return [topic for topic in topics if topic.name != manifest_topic(mover.plan.app)]


def fill(mover: Mover, image: Image, target: Layout, progress: Sequence[Progress]) -> int:
    """Writes the entries and the progress to the target's empty topics, and checks them. Returns how many entries."""
    broker, names = mover.broker, target.names
    logs = [partition for slot in range(target.slots) for partition in target.changelogs(slot).values()]
    dealer = Dealer(image, target, mover.registry)
    with closing(NewChangelogs(broker, logs, mover.clock, mover.settings.memory)) as changelogs:

        def send(dealt: Iterator[tuple[int, SectionPage]]) -> None:
            for slot, page in dealt:
                keys = list(map(changelog_key(page.section, b"").__add__, page.keys))
                changelogs.send(Partition(names.changelog(page.store), slot), keys, page.values)

        with mover.meter("Writing the state", image.most_entries) as advance:
            for slot in range(image.sizing.slots):
                for page in image.pages(slot):
                    send(dealer.deal(slot, page))
                    advance(len(page.keys))
            send(dealer.slot_wide())
        with mover.meter("Verifying what was written", changelogs.entries) as advance:
            changelogs.verify(advance)
    now = mover.clock.now()
    append(broker, {Partition(names.progress, slot): each.record(now) for slot, each in enumerate(progress)})
    return changelogs.entries
