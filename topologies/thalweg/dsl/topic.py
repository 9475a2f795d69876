"""Users' topics, with the types of their keys and values."""

from __future__ import annotations

import copy
import re
from typing import Any, Final, Generic, NamedTuple, cast

from thalweg.core.codec import Codec
from thalweg.core.debezium import as_debezium_key
from thalweg.core.serdes import Format, Nullable, codec_of, key_codec_of, not_null
from thalweg.dsl.graph import LONGEST_TOPIC_NAME, blaming, label, mistake
from thalweg.dsl.typevars import K, K_contra, V, V_contra

_TOPIC_NAME: Final = re.compile(rf"(?!\.\.?$)[A-Za-z0-9._-]{{1,{LONGEST_TOPIC_NAME}}}")


class TopicSpec(NamedTuple):
    """A topic's name and codecs, and whether its null values are passed on."""

    name: str
    key: Codec[Any]
    value: Codec[Any]
    tombstones: bool


class Sink(Generic[K_contra, V_contra]):
    """A topic seen only as something to write to. This type lets a topic of `A | B` take a stream of `A`."""

    _spec: TopicSpec


class Topic(Sink[K, V], Generic[K, V]):
    """A Kafka topic, with the types of its keys and values.

    `str` is UTF-8, `bytes` is left as it is, and any other type is JSON.

    Args:
        name: The topic's name in Kafka.
        key: The type or serde of its keys. For a topic with no keys, give `bytes`.
        value: The type or serde of its values.
    """

    def __init__(self, name: str, *, key: Format[K], value: Format[V]) -> None:
        what = label("topic", name)
        check_topic_name(what, name)
        with blaming(what):
            values = codec_of(value)
            self._spec = TopicSpec(
                name,
                as_debezium_key(key_codec_of(key), not_null(values)),
                not_null(values),
                isinstance(values, Nullable),
            )

    @property
    def name(self) -> str:
        """The topic's name in Kafka."""
        return self._spec.name

    def with_tombstones(self) -> Topic[K, V | None]:
        """Returns the same topic, with null values read as `None` instead of being dropped."""
        topic = copy.copy(self)
        topic._spec = self._spec._replace(tombstones=True)
        return cast("Topic[K, V | None]", topic)

    def __repr__(self) -> str:
        return f"Topic({self.name!r}, key={self._spec.key!r}, value={self._spec.value!r})"


def spec_of(topic: Sink[Any, Any], what: str = "topic") -> TopicSpec:
    """Returns a topic's name and codecs. Internal."""
    if not isinstance(topic, Topic):
        raise mistake(what, f"{topic!r:.80} is not a Topic; give Topic(name, key=..., value=...)")
    return topic._spec


def check_topic_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not _TOPIC_NAME.fullmatch(name):
        raise mistake(
            what,
            f"Kafka would refuse the name {name!r:.80}; use 1 to {LONGEST_TOPIC_NAME} of the letters A to Z, "
            "digits, '.', '-' and '_'",
        )
