"""A plan laid over a cluster: which topics it has, and how many slots run each step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Final

from thalweg.broker.interface import NewTopic, Partition, TopicInfo
from thalweg.broker.limits import TopicLimits
from thalweg.broker.partitioner import Partitioner, partition_for
from thalweg.core.codec import Registry
from thalweg.core.policies import DeadLetter
from thalweg.core.time import HOUR
from thalweg.operators.plan import Plan, Source, Step
from thalweg.runtime.deployment.key_spelling import KeySamples, KeySpelling
from thalweg.runtime.deployment.sizing import Sizing, counts_between, input_name, partitioned_alike

TOMBSTONE_RETENTION: Final = 24 * HOUR
FOR_EVER: Final = 2**62
LARGEST_INTERNAL_RECORD: Final = 8 * 2**20
LARGEST_ROW: Final = LARGEST_INTERNAL_RECORD - 16 * 1024
"""The size limit of a row in a repartition topic, which leaves room for its frame."""

COMPACTED: Final = {
    "cleanup.policy": "compact",
    "delete.retention.ms": str(TOMBSTONE_RETENTION),
    # Compaction leaves the newest segment alone, so segments must roll for closed windows to go.
    "segment.bytes": str(64 * 2**20),
    "segment.ms": str(HOUR),
    # Without transactions, a record that a crash left uncommitted must not displace the committed one at once.
    "min.compaction.lag.ms": str(HOUR // 6),
    "max.message.bytes": str(LARGEST_INTERNAL_RECORD),
}
KEPT_UNTIL_PURGED: Final = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "segment.bytes": str(64 * 2**20),
    "max.message.bytes": str(LARGEST_INTERNAL_RECORD),
}


def retention_of(config: Mapping[str, str]) -> int | None:
    """Returns the age, by its own timestamp, at which a topic with these settings deletes a record, if it does."""
    deletes = "delete" in config.get("cleanup.policy", "delete")
    by_own_time = config.get("message.timestamp.type", "CreateTime") == "CreateTime"
    age = int(config.get("retention.ms", -1))
    return age if deletes and by_own_time and age >= 0 else None


def tombstone_life(config: Mapping[str, str], unknown: int) -> int:
    """Returns how long a compacted topic with these settings keeps a tombstone. Redpanda says -1 for "for ever"."""
    life = int(config.get("delete.retention.ms") or unknown)
    return FOR_EVER if life < 0 else life


@dataclass(frozen=True)
class TopicNames:
    """The names of one set of an app's internal topics. The manifest belongs to no set, and says which is in use."""

    app: str
    topic_set: int = 0

    @property
    def slots(self) -> str:
        return self._numbered(f"{self.app}.slots")

    @property
    def progress(self) -> str:
        return self._numbered(f"{self.app}.progress")

    def changelog(self, store: str) -> str:
        return self._numbered(f"{self.app}.{store}.changelog")

    def repartition(self, shuffle: str) -> str:
        return self._numbered(f"{self.app}.{shuffle}.repartition")

    def delivery(self, step: Step) -> str:
        return self._numbered(f"{self.app}.{step.name}.delivery")

    def read_by(self, step: Step) -> str:
        """Returns the topic of a source, or the repartition topic of a shuffle."""
        return step.role.topic if isinstance(step.role, Source) else self.repartition(str(step.name))

    def of(self, plan: Plan) -> list[str]:
        """Returns all the topics of the set that the plan uses."""
        queues = [*map(self.read_by, plan.shuffles), *map(self.delivery, plan.targets)]
        return [self.slots, self.progress, *map(self.changelog, plan.stores), *queues]

    def _numbered(self, name: str) -> str:
        return f"{name}-{self.topic_set}" if self.topic_set else name


def transactional_id(app: str, worker: str) -> str:
    return f"{app}.{worker}"


def manifest_topic(app: str) -> str:
    return f"{app}.manifest"


def watermarks_topic(app: str) -> str:
    """Other apps read it, so it belongs to no set and outlives a rescale."""
    return f"{app}.watermarks"


def input_topics(plan: Plan) -> list[str]:
    """Returns the user's topics that the plan reads."""
    return [source.topic for source in plan.sources.values()] + [table.source.topic for table in plan.global_sources]


def dead_letter_topics(plan: Plan) -> set[str]:
    return {source.on_error.topic for source in plan.sources.values() if isinstance(source.on_error, DeadLetter)}


def new_dead_letter_topics(plan: Plan, replication: int | None) -> list[NewTopic]:
    # A dead letter is larger than the record that failed.
    config = {"max.message.bytes": str(LARGEST_INTERNAL_RECORD)}
    return [NewTopic(name, 1, config, replication) for name in sorted(dead_letter_topics(plan))]


def internal_topics(plan: Plan, sizing: Sizing, replication: int | None) -> list[NewTopic]:
    """Returns the topics that the plan needs beside the user's."""
    names, slots = TopicNames(plan.app, sizing.topic_set), sizing.slots
    wanted = [
        (manifest_topic(plan.app), 1, COMPACTED),
        *([(watermarks_topic(plan.app), 1, COMPACTED)] if plan.published else []),
        (names.slots, slots, {}),
        (names.progress, slots, COMPACTED),
        *((names.changelog(store), slots, COMPACTED) for store in plan.stores),
        *((names.read_by(step), sizing.widths[input_name(step)], KEPT_UNTIL_PURGED) for step in plan.shuffles),
        *((names.delivery(step), slots, KEPT_UNTIL_PURGED) for step in plan.targets),
    ]
    return [NewTopic(name, partitions, config, replication) for name, partitions, config in wanted]


@dataclass(frozen=True)
class Layout:
    """A plan with the topics that it has on this cluster, from which follows what each slot reads and writes."""

    plan: Plan
    topics: dict[str, TopicInfo]
    """Every topic that the app reads or writes. A worker updates one that has grown, while it runs no slot."""
    sizing: Sizing
    retention: Mapping[str, int] = field(default_factory=dict)
    """The retention in milliseconds of each output topic that deletes by a record's own timestamp."""
    tombstone_retention: int = TOMBSTONE_RETENTION
    closing: bool = False
    """Whether a drain had begun to close the windows."""
    output_limits: Mapping[str, TopicLimits | None] = field(default_factory=dict)
    """What each output and dead-letter topic took at the start, if its settings could be read."""
    tombstone_lives: Mapping[str, int] = field(default_factory=dict)
    """How long each table's topic keeps a tombstone, unless that is for ever. It is 0 if the settings are unknown."""
    watched: Mapping[str, Sequence[tuple[bytes, int]]] = field(default_factory=dict)
    """See `Manifest.watched`."""
    key_samples: KeySamples = field(default_factory=KeySamples)
    generation: str = ""
    """See `Manifest.generation`."""
    partitioners: dict[str, Sequence[Partitioner]] = field(default_factory=dict)
    """For each source that steps read by key from more partitions than slots, those that its producers may be using."""
    first_counts: Mapping[str, int] = field(default_factory=dict)
    """The partitions that each input had when the app first read it."""
    split: Sequence[str] = ()
    """See `Manifest.split`."""

    def identity(self, topic: str) -> str:
        """Returns what a disk records of a topic that it follows, which differs after a reset or a rescale."""
        found = self.topics[topic]
        if found.has_id:
            return found.id
        return f"generation {self.generation}" + (f", set {self.sizing.topic_set}" if self.sizing.topic_set else "")

    def lane(self, partition: Partition) -> str:
        """Returns the name under which a destination keeps its position in a partition of a delivery topic.

        It changes whenever the topic is made anew, but not when an upgrade of the cluster gives the topic an id.
        """
        identity = self.generation or self.topics[partition.topic].id
        return f"{partition.topic}.{partition.number}.{blake2b(identity.encode(), digest_size=8).hexdigest()}"

    @property
    def slots(self) -> int:
        return self.sizing.slots

    @cached_property
    def names(self) -> TopicNames:
        return TopicNames(self.plan.app, self.sizing.topic_set)

    @cached_property
    def widths(self) -> dict[Step, int]:
        """How many slots run each step. Slot `p` runs the steps whose width is above `p`."""
        read = {step: self.sizing.widths[input_name(step)] for step in self.alike}
        return {step: max(read[start] for start in self.plan.stage_inputs[step]) for step in self.plan.steps}

    @cached_property
    def alike(self) -> dict[Step, list[Step]]:
        return partitioned_alike(self.plan)

    def partitions(self, step: Step, slot: int | None = None) -> list[Partition]:
        """Returns the partitions of a source or a shuffle, or one slot's. A source may have more than its width."""
        topic = self.names.read_by(step)
        count = self.topics[topic].partitions if step in self.plan.sources else self.widths[step]
        numbers = range(count) if slot is None else range(slot, count, self.widths[step])
        return [Partition(topic, number) for number in numbers]

    def inputs(self, slot: int) -> dict[Partition, Step]:
        """Returns the partitions that a slot reads, each with its source or shuffle, and a topic's in rising order."""
        steps = (step for step in self.plan.steps if step in self.alike and slot < self.widths[step])
        return {partition: step for step in steps for partition in self.partitions(step, slot)}

    def slot_reading(self, partition: Partition) -> int:
        """Returns the slot of a partition of a source or of an internal topic."""
        return partition.number % self.sizing.widths.get(f"topic {partition.topic}", self.slots)

    def older_partitions(self, step: Step, partition: Partition) -> list[Partition]:
        """Returns the other partitions of its slot that a partition's keys may have had before the topic grew."""
        counts = counts_between(self.widths[step], len(self.partitions(step)))
        numbers = {partition.number % count for count in counts} - {partition.number}
        return [Partition(partition.topic, number) for number in sorted(numbers)]

    def changelogs(self, slot: int) -> dict[str, Partition]:
        stores = (name for name, (step, _) in self.plan.stores.items() if slot < self.widths[step])
        return {name: Partition(self.names.changelog(name), slot) for name in stores}

    def key_spelling(self, step: Step, registry: Registry | None) -> KeySpelling:
        sources = [self.plan.sources[member] for member in self.alike[step] if member in self.plan.sources]
        return KeySpelling(self.plan, sources, registry, self.key_samples)

    def placement(self, step: Step, registry: Registry | None) -> Callable[[bytes], int]:
        """Returns a function that finds the slot of a stored key among the rows of a source or a shuffle."""
        count, spelling = self.widths[step], self.key_spelling(step, registry)
        if spelling.is_as_stored or count == 1:
            return lambda key: partition_for(key, count)
        # The topic's producers hash the key as the topic spells it.
        return lambda key: partition_for(spelling.spell(key), count)

    def spelling_of(self, store: str, registry: Registry | None) -> KeySpelling:
        return self.key_spelling(self.plan.stage_inputs[self.plan.stores[store][0]][0], registry)

    def slot_of(self, store: str, key: bytes, registry: Registry | None) -> int:
        step, _ = self.plan.stores[store]
        start = self.plan.stage_inputs[step][0]
        spelling = self.key_spelling(start, registry)
        if self.widths[start] > 1 and not spelling.is_known:
            self.key_samples.refresh()  # The topic was empty, but may have got this very key since.
        if self.widths[start] > 1 and spelling.is_known:
            return self.placement(start, registry)(key)
        return 0
