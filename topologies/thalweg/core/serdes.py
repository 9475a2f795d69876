"""Turns what a user writes after `key=`, `value=` or `serde=` into the codec that the engine uses."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Final, Generic, Literal, TypeAlias, TypeGuard, TypeVar, Union, get_args, get_origin

from typing_extensions import TypeForm

from thalweg.core.codec import Codec, Serde, SerdeContext, TopicCodec, WrappingCodec
from thalweg.core.errors import BadRecordError, TopologyError
from thalweg.core.likeness import alike
from thalweg.core.models import holds_models
from thalweg.core.typed import JsonCodec, JsonKeyCodec, PackCodec, TypedCodec, type_name

T = TypeVar("T")

Format: TypeAlias = type[T] | Serde[T]
"""A type, or a serde for it. `str` is written as UTF-8, `bytes` as they are, and any other type as JSON."""


@dataclass(frozen=True)
class NoCodec:
    """Takes the place of a codec that cannot be found. It becomes an error only when a step stores or moves values."""

    reason: str
    """A sentence with the cause and the remedy."""


MaybeCodec: TypeAlias = Codec[Any] | NoCodec


class Json(Generic[T]):
    """A serde that writes values of the type `of` as JSON. Unknown fields are ignored when a value is read.

    A class needs no serde, since it is JSON by default. Use this one for a type that is not a class, such as a union:
    `Topic("events", key=str, value=Json(Opened | Closed))`.
    """

    def __init__(self, of: TypeForm[T]) -> None:
        self._codec: TypedCodec[T] = _typed(JsonCodec, of)
        self._json = self._codec.on_topic(SerdeContext("", "value", None))

    def encode(self, value: T, /) -> bytes:
        """Returns the value as JSON, in UTF-8."""
        return self._json.encode(value)

    def decode(self, data: bytes, /) -> T:
        """Parses JSON, checks it against the type, and returns the value."""
        return self._json.decode(data)

    def __repr__(self) -> str:
        return f"Json({type_name(self._codec.of)})"


class _Plain(Codec[T]):
    verbatim, needs_check = True, False

    def __init__(self, of: type[T], encode: Callable[[T], bytes], decode: Callable[[bytes], T]) -> None:
        self.of, self.encode, self.decode = of, encode, decode

    def describe(self) -> dict[str, Any]:
        return {"format": "text" if self.of is str else "bytes"}

    def __repr__(self) -> str:
        return self.of.__name__


TEXT: Final[Codec[str]] = _Plain(str, str.encode, bytes.decode)
# Unlike `bytes`, this refuses an int, which `bytes` would turn into that many zeros.
BYTES: Final[Codec[bytes]] = _Plain(bytes, bytes.__bytes__, bytes.__bytes__)
NUMBER: Final[Codec[Any]] = PackCodec(int | float | Decimal)
"""The codec for sums and the like, whose type of number is known only once they run."""


class UserCodec(Codec[T]):
    """The codec that wraps a serde written by the user."""

    def __init__(self, serde: Serde[T]) -> None:
        self.serde = serde
        self.decode = serde.decode
        spell = serde.encode

        def encode(value: T) -> bytes:
            data = spell(value)
            if not isinstance(data, bytes):
                raise BadRecordError(f"{self!r}.encode returned {type(data).__name__}; it must return bytes")
            return data

        self.encode = encode

    def describe(self) -> dict[str, Any]:
        return {"format": "custom"}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UserCodec) or type(self.serde) is not type(other.serde):
            return False
        return alike(self.serde, other.serde)

    def __hash__(self) -> int:
        return hash(type(self.serde))

    def __repr__(self) -> str:
        return type(self.serde).__name__


class Nullable(WrappingCodec[T]):
    """Marks a codec's values as possibly null. The bytes are those of `inner`, except inside a larger value."""

    def __init__(self, inner: Codec[T]) -> None:
        super().__init__(inner)
        self._identity = ("nullable", inner)

    def __repr__(self) -> str:
        return f"{self.inner!r} or None"


def codec_of(format: Any) -> Codec[Any]:
    """Returns the codec for a `Format`, or the argument itself if it is a codec. Raises `TopologyError`."""
    if isinstance(format, Codec):
        return format
    if isinstance(format, Json):
        return format._codec
    if format is str or format is bytes:
        return TEXT if format is str else BYTES
    if isinstance(format, type) and hasattr(format, "DESCRIPTOR"):
        raise TopologyError(f"{format.__name__} is a Protobuf message; give the serde Protobuf({format.__name__})")
    if _is_type(format):
        options = [option for option in get_args(format) if option is not NoneType]
        if get_origin(format) in (Union, UnionType) and len(options) == 1:
            return Nullable(codec_of(options[0]))
        return _typed(JsonCodec, format)
    if isinstance(format, Serde) and not isinstance(format, str | bytes):
        return UserCodec(format)
    raise TopologyError(
        f"{format!r:.80} is neither a type nor a serde; give a type, or an object with encode and decode"
    )


def key_codec_of(format: Any) -> Codec[Any]:
    """Returns a codec as `codec_of` does, but one that encodes equal keys to equal bytes."""
    codec = not_null(codec_of(format))
    if isinstance(codec, TopicCodec):
        return codec.around(key_codec_of(codec.inner))
    return _typed(JsonKeyCodec, codec.of) if is_typed(codec, "json") else codec


def stored_codec_of(format: Any, *, packed: bool = False) -> Codec[Any]:
    """Returns the codec for values that the user's code makes and thalweg stores.

    It refuses a type that is too vague to restore, such as a bare `list`. With `packed`, a type is stored as
    MessagePack instead of JSON, as accumulators are.
    """
    if _is_type(format):
        _refuse_vague(format, format)
        if packed and format is not str and format is not bytes:
            return _typed(PackCodec, format)
    return codec_of(format)


def is_typed(codec: Codec[Any], format: Literal["json", "msgpack"]) -> TypeGuard[TypedCodec[Any]]:
    """Whether the codec was made from a type, and stores values in this format."""
    return isinstance(codec, TypedCodec) and codec.format == format


def not_null(codec: Codec[T]) -> Codec[T]:
    return codec.inner if isinstance(codec, Nullable) else codec


def type_of(codec: Codec[Any]) -> Any:
    """Returns the type that a codec was made from, or `None` for Avro and for a serde of the user's."""
    if isinstance(codec, Nullable):
        inner = type_of(codec.inner)
        return None if inner is None else Union[inner, None]  # noqa: UP007 (not every type form has `|`)
    return codec.of if isinstance(codec, TypedCodec | _Plain) else None


def copier(codec: Codec[T]) -> Callable[[T], T] | None:
    """Returns a function that makes a deep copy of a value, or `None` if the codec's values are immutable."""
    codec = not_null(codec)
    if isinstance(codec, _Plain) or (isinstance(codec, TypedCodec) and codec.immutable):
        return None
    encode, decode = codec.encode, codec.decode
    return lambda value: decode(encode(value))


def may_round(codec: Codec[Any]) -> bool:
    """Whether the codec's values can hold floats or Decimals, as far as its type shows."""
    codec = not_null(codec)
    return codec.may_round if isinstance(codec, TypedCodec) else not isinstance(codec, _Plain)


def _typed(kind: type[TypedCodec[Any]], of: Any) -> TypedCodec[Any]:
    try:
        if holds_models(of):
            from thalweg.core.models.codec import ModelCodec

            return ModelCodec(kind, of)
        return kind(of)
    except TypeError as error:
        remedy = "use another type, or a serde of your own"
        if "union" in str(error).lower():
            remedy = "make its classes msgspec Structs with tag=True, or use a serde of your own"
        raise TopologyError(f"{type_name(of)} would not come back as it went in ({error}); {remedy}") from None


def _is_type(format: object) -> bool:
    has_fields = any(hasattr(format, f"__{kind}_fields__") for kind in ("dataclass", "struct", "pydantic"))
    if isinstance(format, type) and (issubclass(format, Serde) or issubclass(format, Codec)) and not has_fields:
        raise TopologyError(f"{format.__name__} is a serde's class; give an instance, {format.__name__}()")
    return isinstance(format, type) or get_origin(format) is not None or hasattr(format, "__supertype__")


def _refuse_vague(whole: Any, part: Any) -> None:
    origin, arguments = get_origin(part) or part, get_args(part)
    generic = origin in (list, set, frozenset, tuple) or bool(getattr(origin, "__parameters__", None))
    if (generic and not arguments) or isinstance(part, TypeVar) or whole is Any:
        raise TopologyError(
            f"{type_name(whole)} would not come back as it went in, as it does not say what it holds; "
            "spell that out, as in list[int]"
        )
    if origin is not Literal:
        for argument in arguments:
            _refuse_vague(whole, argument)
