"""The settings of the topics that thalweg creates, which the user may change and a cluster may refuse."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final

from thalweg.broker.errors import TopicRefusedError
from thalweg.broker.interface import Broker, NewTopic
from thalweg.core.errors import RefusedError
from thalweg.core.time import HOUR

log = logging.getLogger("thalweg")

_KEEP_STATE: Final = ("cleanup.policy", "retention.ms", "retention.bytes")
_COSTS: Final = {
    "segment.bytes": "Kafka may free space later, so the topics are larger and a restore takes longer",
    "segment.ms": "compaction may come later, so the changelogs are larger and a restore takes longer",
    "delete.retention.ms": "the cluster's default decides how long a disk can be away before it must be rebuilt",
    "min.compaction.lag.ms": "exactly-once loses nothing, but under another guarantee a crash may spoil a key's state",
    "max.message.bytes": "a stored entry or a regrouped record over the cluster's own limit stops the app",
    "retention.ms": "Kafka deletes records by their timestamps, so the results of a replay may go at once",
}
"""What follows from leaving out each setting that a topic can do without."""
_LEAST: Final = {
    "delete.retention.ms": (HOUR, "a restore could miss deletions"),
    "min.compaction.lag.ms": (HOUR // 6, "an uncommitted record could displace a committed one"),
    "max.message.bytes": (10**6, "the topics would refuse the app's batches"),
    "segment.bytes": (2**20, "the topics would refuse the app's batches"),
    # These topics' records have the clock's time, which nothing reads back. So LogAppendTime is safe, unlike these.
    **{
        f"message.timestamp.{side}.max.ms": (HOUR // 6, "the topics could refuse a commit that was held up")
        for side in ("before", "after", "difference")
    },
}


def parse_topic_config(pairs: Sequence[str]) -> dict[str, str]:
    """Reads `--topic-config`, and refuses a setting under which state could be lost."""
    config = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            raise RefusedError(f"--topic-config takes KEY=VALUE, such as min.insync.replicas=2, not {pair!r}")
        if key in _KEEP_STATE or (key, value.lower()) == ("unclean.leader.election.enable", "true"):
            raise RefusedError(f"--topic-config cannot set {key}, as Kafka could then delete state. Leave it out")
        if key in _LEAST and value and (key, value) != ("delete.retention.ms", "-1"):
            least, danger = _LEAST[key]
            if not value.isdecimal() or len(value) > 19 or int(value) < least:
                raise RefusedError(f"--topic-config {key} must be a whole number from {least} up, or {danger}")
        config[key] = value
    return config


def configured(topic: NewTopic, given: Mapping[str, str]) -> NewTopic:
    """Adds the user's settings to ours. An empty value leaves a setting to the cluster."""
    return replace(topic, config={key: value for key, value in {**topic.config, **given}.items() if value})


def create_as_allowed(broker: Broker, topics: Sequence[NewTopic], given: Collection[str] = ()) -> None:
    """Creates topics, without those optional settings that the cluster refuses. The `given` ones are not optional."""
    try:
        broker.create_topics(topics)
    except TopicRefusedError:
        existing = broker.topics([topic.name for topic in topics])
        wanted = [topic for topic in topics if topic.name not in existing]
        allowed = as_allowed(broker, wanted, given)
        try:
            broker.create_topics([*allowed, *(topic for topic in topics if topic.name in existing)])
        except TopicRefusedError:
            # A cluster need not apply its whole policy to a request that only validates.
            allowed = [_essential(topic, given) for topic in topics]
            broker.create_topics(allowed)
        for cost in costs(wanted, allowed):
            log.warning("%s", cost)


def as_allowed(broker: Broker, topics: Sequence[NewTopic], given: Collection[str]) -> list[NewTopic]:
    """Returns each topic with as many of its settings as the cluster takes. It creates nothing."""
    configs: dict[object, Mapping[str, str]] = {}
    allowed = []
    for topic in topics:
        if (kind := (topic.partitions, *topic.config.items())) not in configs:
            configs[kind] = _allowed_config(broker, topic, given)
        allowed.append(replace(topic, config=configs[kind]))
    return allowed


def costs(wanted: Sequence[NewTopic], allowed: Sequence[NewTopic]) -> Iterator[str]:
    """Says, for each setting that had to be left out, what follows from that."""
    kept = {topic.name: topic.config for topic in allowed}
    dropped = {key: value for topic in wanted for key, value in topic.config.items() if key not in kept[topic.name]}
    for key, value in sorted(dropped.items()):
        yield f"the cluster refuses {key}={value}, so new topics go without it: {_COSTS[key]}"


def unsafe_setting(topic: NewTopic, actual: Mapping[str, str]) -> str | None:
    """Describes a setting of an existing internal topic under which Kafka would delete state, if it has one."""
    for key in _KEEP_STATE:
        if key in topic.config and actual.get(key) != topic.config[key]:
            return (
                f"the topic {topic.name!r} has {key}={actual.get(key)}, under which Kafka would delete what the "
                f"app needs. Set it to {topic.config[key]}"
            )
    return None


def _allowed_config(broker: Broker, topic: NewTopic, given: Collection[str]) -> Mapping[str, str]:
    with suppress(TopicRefusedError):
        broker.validate_topic(topic)
        return topic.config
    config = dict(_essential(topic, given).config)
    try:
        broker.validate_topic(replace(topic, config=config))
    except TopicRefusedError as error:
        essential = ", ".join(key for key in config if key not in given) or "none"
        yours = ", ".join(key for key in config if key in given)
        settings = f"({essential}) and yours ({yours})" if yours else f"({essential})"
        # Inputs and outputs have no essential settings, and the command that creates them has no --topic-config.
        flags = "--replication-factor or --topic-config" if config else "--replication-factor"
        raise RefusedError(
            f"{error}. It was refused even with only the essential settings {settings}. Meet the cluster's rules "
            f"with {flags}, or have its owner create what `thalweg topics` lists"
        ) from None
    # The refusals are worded differently by each vendor, so each setting is tried in turn.
    for key, value in topic.config.items():
        if key not in config:
            with suppress(TopicRefusedError):
                broker.validate_topic(replace(topic, config=config | {key: value}))
                config[key] = value
    return config


def _essential(topic: NewTopic, given: Collection[str]) -> NewTopic:
    # A topic that holds state has a cleanup policy of ours, and the user's own topics have none.
    needed = {*given, *(_KEEP_STATE if "cleanup.policy" in topic.config else ())}
    return replace(topic, config={k: v for k, v in topic.config.items() if k in needed or k not in _COSTS})
