"""What is checked and created once, before a worker joins; and the check that it all stays so."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import Broker, NewTopic, TopicInfo
from thalweg.core.clock import Clock
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.operators.plan import Plan
from thalweg.runtime.layout import (
    TOMBSTONE_RETENTION,
    Layout,
    dead_letter_topics,
    input_topics,
    internal_topics,
    slots_topic,
)
from thalweg.runtime.manifest import Manifest, Phase, read_manifest, write_manifest
from thalweg.runtime.settings import Settings


def prepare(broker: Broker, plan: Plan, settings: Settings, clock: Clock, first_phase: Phase = "open") -> Layout:
    """Refuses a start that would go wrong, before anything is written; then creates the internal topics."""
    if not plan.sources:
        raise RefusedError(f"the app {plan.app!r} reads nothing. Give it an input with app.stream(...)")
    theirs = [*input_topics(plan), *plan.outputs]
    topics = broker.topics([*theirs, slots_topic(plan.app)])
    if missing := sorted(set(theirs) - topics.keys()):
        raise RefusedError(
            f"missing topics: {', '.join(map(repr, missing))}. Create them, for example with "
            "`thalweg topics APP --create --partitions N`"
        )
    stored = read_manifest(broker, plan.app)
    deployed = stored or Manifest(phase=first_phase)
    if stored and stored.phase == "rewriting":
        raise RefusedError(f"a reset or an import of {plan.app!r} is under way, or was cut short. Run it again")
    if deployed.phase == "sealed" or (deployed.phase == "closing" and not settings.drain):
        finish = "Finish that with --drain, or run" if deployed.phase == "closing" else "Run"
        raise RefusedError(
            f"the app {plan.app!r} is sealed: a drain closed all its windows, so every new record would be late. "
            f"{finish} `thalweg reset` to start again"
        )
    internal = internal_topics(plan, topics, settings.replication)
    sources, ours = [source.topic for source in plan.sources.values()], [topic.name for topic in internal]
    found = broker.topics([*sources, *ours])
    known = deployed.inputs | deployed.internal
    if change := _first_change({name: known[name] for name in (*sources, *ours) if name in known}, found):
        raise RefusedError(change)
    _refuse_other_widths(internal, found)

    letters = [NewTopic(name, 1, {}, settings.replication) for name in sorted(dead_letter_topics(plan))]
    broker.create_topics([topic for topic in (*internal, *letters) if topic.name not in found])
    topics = broker.topics([*theirs, *ours, *(topic.name for topic in letters)])
    tombstone_retention = _check_configs(broker, internal)
    manifest = msgspec.structs.replace(
        deployed,
        inputs=deployed.inputs | {name: topics[name] for name in sources},
        internal=deployed.internal | {name: topics[name] for name in ours},
    )
    if manifest != stored:
        write_manifest(broker, plan.app, manifest, clock.now())
    return Layout(plan, topics, _retention(broker, plan), tombstone_retention, deployed.phase == "closing")


def verify_topics(broker: Broker, layout: Layout, timeout: float) -> None:
    """Raises if a topic has changed under the running app."""
    found = broker.topics(layout.topics, timeout)
    written = {*layout.plan.outputs, *dead_letter_topics(layout.plan)} - set(input_topics(layout.plan))
    if gone := sorted(written - found.keys()):
        raise ThalwegError(f"the output topic {gone[0]!r} was deleted. Create it again and restart; nothing is lost")
    if change := _first_change({name: was for name, was in layout.topics.items() if name not in written}, found):
        raise ThalwegError(change)


def _first_change(before: Mapping[str, TopicInfo], after: Mapping[str, TopicInfo]) -> str | None:
    remedy = "Run `thalweg reset` to compute everything again from the inputs"
    for name, was in before.items():
        if (now := after.get(name)) is None:
            return f"the topic {name!r} was deleted, and the app's state depends on it. {remedy}"
        if now.id != was.id:
            return f"the topic {name!r} was deleted and created again, so its saved offsets mean nothing. {remedy}"
        if now.partitions != was.partitions:
            return (
                f"the topic {name!r} went from {was.partitions} to {now.partitions} partitions, so keys no longer "
                f"arrive where their state is. {remedy}"
            )
    return None


def _refuse_other_widths(wanted: list[NewTopic], found: Mapping[str, TopicInfo]) -> None:
    for topic in wanted:
        if topic.name in found and found[topic.name].partitions != topic.partitions:
            raise RefusedError(
                f"this code needs {topic.partitions} partitions in {topic.name!r}, which has "
                f"{found[topic.name].partitions}. Keep the inputs as wide as they were, or run `thalweg reset`"
            )


def _check_configs(broker: Broker, internal: list[NewTopic]) -> int:
    """Refuses settings under which Kafka would delete state. Gives the shortest life of a tombstone."""
    lives = []
    for topic in filter(lambda topic: topic.config, internal):
        actual = broker.topic_config(topic.name)
        for key in ("cleanup.policy", "retention.ms", "retention.bytes"):
            if key in topic.config and actual.get(key) != topic.config[key]:
                raise RefusedError(
                    f"the topic {topic.name!r} has {key}={actual.get(key)}, under which Kafka would delete what the "
                    f"app needs. Set it to {topic.config[key]}"
                )
        if "delete.retention.ms" in topic.config:
            lives.append(int(actual.get("delete.retention.ms", TOMBSTONE_RETENTION)))
    return min(lives)


def _retention(broker: Broker, plan: Plan) -> dict[str, int]:
    retention = {}
    for topic in plan.outputs:
        # It only serves a warning, so the right to read a topic's settings is not demanded.
        with suppress(RejectedError):
            config = broker.topic_config(topic)
            deletes = "delete" in config.get("cleanup.policy", "delete")
            by_own_time = config.get("message.timestamp.type", "CreateTime") == "CreateTime"
            if deletes and by_own_time and (age := int(config.get("retention.ms", -1))) >= 0:
                retention[topic] = age
    return retention
