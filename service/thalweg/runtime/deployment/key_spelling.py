"""How the producers of a source spell its keys, which decides the partition that each key lies in."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final, NamedTuple

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker, Partition, TopicInfo
from thalweg.core.codec import Registry, RegistrySerde, SerdeContext, as_input
from thalweg.core.errors import OutageError, RefusedError
from thalweg.operators.plan import Plan, Source
from thalweg.runtime.formats.topic_io import read_range

_LAST_OFFSETS: Final = 8
"""More than one, because a transaction's marker takes an offset."""


class _Found(NamedTuple):
    name: str
    decode: Callable[[bytes], Any]
    encode: Callable[[Any], bytes]


class KeySamples:
    """The newest key of each source whose keys name or hold their schema, if a step works by those keys."""

    def __init__(self, read: Callable[[], Mapping[str, bytes]] = dict) -> None:
        self._read = read
        self._found = read()

    def get(self, topic: str) -> bytes | None:
        return self._found.get(topic)

    def refresh(self) -> None:
        """Looks again in the topics that were empty."""
        with suppress(UnavailableError):
            self._found = {**self._read(), **self._found}


class KeySpelling:
    """Spells a stored key as the producers of some sources do. It first asks the registry when it has to."""

    def __init__(self, plan: Plan, sources: Sequence[Source], registry: Registry | None, samples: KeySamples) -> None:
        serdes = [(source, source.key.on_topic(SerdeContext(source.topic, "key", registry))) for source in sources]
        self._respelt = [(source, serde) for source, serde in serdes if serde is not source.key]
        self._samples = samples
        self._outputs = plan.outputs
        self._can_wait = registry is None or registry.is_shared
        self._found: _Found | None = None

    @property
    def is_as_stored(self) -> bool:
        return not self._respelt

    @property
    def is_known(self) -> bool:
        """Whether any key can have been placed yet."""
        return self.is_as_stored or self._find() is not None

    @property
    def name(self) -> str:
        """Words that differ whenever the spelling does. They are empty for the stored form."""
        if found := self._find():
            return found.name
        return "" if self.is_as_stored else f" as in {self._respelt[0][0].topic}"

    def spell(self, key: bytes) -> bytes:
        found = self._found or self._find()
        if found is None:
            self._samples.refresh()
            # A test cannot wait for a producer, which will most likely be the test itself, with the app's schema.
            found = self._find(register=not self._can_wait)
        if found is None:
            raise OutageError(
                f"there is no example and no schema yet for the keys of topic {self._respelt[0][0].topic!r}, so rows "
                "cannot be placed. Start its producer, or for Avro register the producer's key schema"
            )
        return found.encode(found.decode(key))

    def _find(self, *, register: bool = False) -> _Found | None:
        for source, serde in self._respelt:
            if self._found:
                break
            topic, decode = source.topic, source.key.decode
            if not isinstance(serde, RegistrySerde):
                self._found = _Found(f" as in {topic}", decode, partial(as_input, serde))
            elif produced := serde.as_produced(self._samples.get(topic), register=register or topic in self._outputs):
                self._found = _Found(f" as in {topic} with {produced[0]}", decode, produced[1])
        return self._found


def sample_keys(broker: Broker, plan: Plan, topics: Mapping[str, TopicInfo]) -> KeySamples:
    return KeySamples(partial(_newest_keys, broker, plan, topics))


def _newest_keys(broker: Broker, plan: Plan, topics: Mapping[str, TopicInfo]) -> dict[str, bytes]:
    by_key = {start for step in plan.steps if step.keyed for start in plan.stage_inputs[step]}
    wanted = {source.topic for step, source in plan.sources.items() if step in by_key and _has_schema(source)}
    counts = {topic: topics[topic].partitions for topic in wanted}
    partitions = [Partition(topic, number) for topic, count in counts.items() if count > 1 for number in range(count)]
    if not partitions:
        return {}
    firsts, ends = broker.start_offsets(partitions), broker.end_offsets(partitions, stable=True)
    starts = {partition: max(firsts[partition], end - _LAST_OFFSETS) for partition, end in ends.items()}
    found = [
        (time, offset, fetched.partition.topic, key)
        for fetched in read_range(broker, starts, ends)
        for key, time, offset in zip(fetched.records.keys, fetched.records.timestamps, fetched.offsets, strict=True)
        if key
    ]
    return {topic: key for _, _, topic, key in sorted(found)}


def _has_schema(source: Source) -> bool:
    try:
        return isinstance(source.key.on_topic(SerdeContext(source.topic, "key", None)), RegistrySerde)
    except RefusedError:
        return True  # It needs a registry.
