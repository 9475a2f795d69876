"""How values become bytes: the public `Serde`, and the `Codec` that the engine makes of it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic, Literal, NamedTuple, Protocol, Self, TypeAlias, TypeVar, runtime_checkable

T = TypeVar("T")

SPELLING: Final = "spelling"
"""In a codec's description, names what equal values must share to have equal bytes. For a key it may never change."""


@runtime_checkable
class Serde(Protocol[T]):
    """Turns keys or values into bytes and back. Any object with these two methods is a serde.

    Give one wherever a type is accepted, as in `Topic("prices", key=str, value=MySerde())`. A serde never sees `None`,
    because thalweg handles nulls itself. When it is used for keys, equal keys must encode to equal bytes.
    """

    def encode(self, value: T, /) -> bytes:
        """Returns the bytes for a value."""

    def decode(self, data: bytes, /) -> T:
        """Returns the value that `data` holds. If it raises on an input record, the source's `on_error` applies."""


@runtime_checkable
class RegistrySerde(Protocol):
    """The serde of a topic whose bytes name or hold their schema, so that a producer's bytes need not be the app's."""

    def as_produced(self, sample: bytes | None, *, register: bool) -> tuple[str, Callable[[Any], bytes]] | None:
        """Returns a name for the producers' spelling, and a function that spells a key so. `None` if there is none yet.

        `sample` is a key from the topic. Failing that, `register` takes the app for a producer, and uses its schema.
        """


@dataclass(frozen=True, slots=True)
class Transform:
    """A rule on a registered schema by which readers must change the data, such as by decrypting it."""

    label: str
    fields: frozenset[str] | None
    """The names of the fields that it changes, or `None` if it may change any."""


SchemaKind: TypeAlias = Literal["AVRO", "PROTOBUF", "JSON"]


class SchemaPart(NamedTuple):
    """A schema that another imports. It is registered under its name."""

    name: str
    text: str
    imports: tuple["SchemaPart", ...]


@dataclass(frozen=True, slots=True)
class WriterSchema:
    """A schema that the registry holds."""

    text: str
    """The schema. An Avro schema has those that it refers to written into it."""
    transforms: tuple[Transform, ...] = ()


class Registry(Protocol):
    """A schema registry. The methods cache their answers, and raise `OutageError` while the registry is down."""

    is_shared: bool
    """Whether other programs use it, as they do all but a test's own."""

    def schema(self, subject: str, schema_id: int, kind: SchemaKind = "AVRO") -> WriterSchema:
        """Returns the schema that has this id. An id is unique only within a context, which the subject decides.

        It raises `BadRecordError` if it is the record that names the id which is at fault.
        """

    def schema_id(
        self, subject: str, schema: str, kind: SchemaKind = "AVRO", imports: Sequence[SchemaPart] = ()
    ) -> int:
        """Returns the id to write this schema with, and first registers the schema if that is allowed."""

    def producer_ids(self, subject: str, schema: str) -> Sequence[int]:
        """Returns the ids in a subject that others write, oldest first, but with that of `schema` before the rest.

        It registers nothing. It is empty if no producer has registered a schema yet, and that is not cached.
        """


@dataclass(frozen=True, slots=True)
class SerdeContext:
    """Says where in Kafka a codec is used: for the keys or the values of which topic, and with which registry."""

    topic: str
    part: Literal["key", "value"]
    registry: Registry | None


class Codec(ABC, Generic[T]):
    """The engine's form of a serde. It also describes its format, and may store values differently from a topic.

    `encode` and `decode` work on the *stored* form, which is used in state, in repartition frames and for the keys in a
    batch. They are attributes so that a codec can put a native function there, with no Python frame around it.

    Equal keys must encode to equal bytes. Two codecs are equal if they give the same bytes for the same values.
    """

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]

    verbatim: bool = False
    """Whether each value has one spelling only, in topics and in storage alike, as text and bytes have."""

    needs_check: bool = True
    """Whether `encode` may be given, and accept, a value that `decode` would not give back."""

    _identity: tuple[object, ...] = ()
    """The format's name, followed by all else that decides the bytes. A codec with none equals only itself."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Returns the format and the shape of the type as JSON data, which the manifest keeps to judge upgrades."""

    def encode_all(self, values: Sequence[T]) -> list[bytes]:
        return _all(self.encode, values)

    def decode_all(self, encoded: Sequence[bytes]) -> list[T]:
        return _all(self.decode, encoded)

    def on_topic(self, place: SerdeContext) -> Serde[T]:
        """Returns the serde for the form that users' topics hold, or the codec itself if that is the stored form."""
        return self

    def from_text(self, text: bytes) -> T:
        """Returns the value that a person has spelt, as in a URL. It raises if the text is not one."""
        return self.decode(text)

    def __eq__(self, other: object) -> bool:
        if not self._identity:
            return self is other
        return isinstance(other, Codec) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity[:1])  # The rest may hold a type that cannot be hashed.


class WrappingCodec(Codec[T]):
    """The base of a codec that has the bytes and the description of another, `inner`."""

    def __init__(self, inner: Codec[T]) -> None:
        self.inner = inner
        self.encode, self.decode, self.verbatim = inner.encode, inner.decode, inner.verbatim
        self.needs_check = inner.needs_check

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()

    def on_topic(self, place: SerdeContext) -> Serde[T]:
        return self.inner.on_topic(place)

    def from_text(self, text: bytes) -> T:
        return self.inner.from_text(text)


class TopicCodec(WrappingCodec[T]):
    """The base of a codec that differs from `inner` only on a user's topic. Past the source, values have `inner`."""

    def __init__(self, inner: Codec[T]) -> None:
        super().__init__(inner)
        self.verbatim, self._identity = False, inner._identity or ("topic", inner)

    def around(self, inner: Codec[T]) -> Self:
        """Returns a copy that wraps another codec."""
        twin = copy.copy(self)
        TopicCodec.__init__(twin, inner)
        return twin


def past_source(codec: Codec[T]) -> Codec[T]:
    return codec.inner if isinstance(codec, TopicCodec) else codec


def as_input(serde: Serde[T], value: T) -> bytes:
    """Encodes a value for the app itself to read. A model may read other names than it writes."""
    encode: Callable[[T], bytes] = getattr(serde, "encode_input", serde.encode)
    return encode(value)


def _all(fn: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    results = list(map(fn, items))
    if len(results) < len(items):
        raise ValueError("the serde raised StopIteration")  # `map` takes that for its own end.
    return results
