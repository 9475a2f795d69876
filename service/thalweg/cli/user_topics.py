"""The topics of an app that belong to its user, and how their records are shown."""

from dataclasses import dataclass
from typing import Any

from thalweg.broker.interface import Broker, Partition
from thalweg.core.codec import Codec, Registry, Serde, SerdeContext
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Source
from thalweg.runtime.deployment.topics import TopicNames, dead_letter_topics, manifest_topic, watermarks_topic
from thalweg.server.display import as_json, shown


@dataclass(frozen=True)
class UserTopic:
    """An input or output of the app, with its codecs. `source` is set if the app reads the topic."""

    name: str
    role: str
    key: Codec[Any]
    value: Codec[Any]
    source: Source | None = None

    def serdes(self, registry: Registry | None) -> tuple[Serde[Any], Serde[Any]]:
        return (
            self.key.on_topic(SerdeContext(self.name, "key", registry)),
            self.value.on_topic(SerdeContext(self.name, "value", registry)),
        )


def user_topics(plan: Plan) -> dict[str, UserTopic]:
    """Gives the app's inputs and then its outputs, by name."""
    sources = [*plan.sources.values(), *(table.source for table in plan.global_sources)]
    found = {source.topic: UserTopic(source.topic, "input", source.key, source.value, source) for source in sources}
    for name, output in plan.outputs.items():
        read = found[name].source if name in found else None
        found[name] = UserTopic(name, "input and output" if read else "output", output.key, output.value, read)
    return found


def internal_topics(plan: Plan, names: TopicNames) -> dict[str, str]:
    """Gives the topics that `thalweg run` creates, each with its role."""
    return {
        **{names.read_by(step): "repartition" for step in plan.shuffles},
        **{names.delivery(step): "delivery" for step in plan.targets},
        **{names.changelog(store): "changelog" for store in plan.stores},
        **dict.fromkeys(sorted(dead_letter_topics(plan)), "dead letters"),
        names.slots: "shares out the work",
        names.progress: "offsets and watermarks",
        **({watermarks_topic(plan.app): "watermarks for other apps"} if plan.published else {}),
        manifest_topic(plan.app): "manifest",
    }


def find_topic(plan: Plan, name: str) -> UserTopic:
    topics = user_topics(plan)
    if name not in topics:
        raise RefusedError(f"the app {plan.app!r} neither reads nor writes {name!r}; it has {', '.join(topics)}")
    return topics[name]


def partitions_of(broker: Broker, name: str) -> list[Partition]:
    found = broker.topics([name])
    if name not in found:
        raise RefusedError(f"the topic {name!r} does not exist; create it with `thalweg topics APP --create`")
    return [Partition(name, number) for number in range(found[name].partitions)]


def json_line(**fields: object) -> bytes:
    """Spells one record as `tail` prints it, and as `send` reads it back."""
    return as_json({name: shown(value) for name, value in fields.items()}) + b"\n"
