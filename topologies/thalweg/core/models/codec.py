"""The codec for a type that has models in it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Generic, TypeVar

import msgspec
from msgspec import inspect as info

from thalweg.core.codec import Serde, SerdeContext
from thalweg.core.errors import BadRecordError
from thalweg.core.hints import unwrapped
from thalweg.core.models import Mirror, row_mirror
from thalweg.core.models.fields import StoredMirrors
from thalweg.core.models.validation import JsonMirrors, json_functions
from thalweg.core.typed import JsonCodec, JsonKeyCodec, TypedCodec

T = TypeVar("T")

_INVALID: Final = object()


@dataclass(frozen=True)
class _ModelJson(Generic[T]):
    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]
    of: Any

    def encode_input(self, value: T) -> bytes:
        """Returns JSON that reads as `value`, if there is any. The model's own may rename, mask or omit fields."""
        written = self.encode(value)
        read = self._read(written)
        if read == value:
            return written
        try:
            by_field = msgspec.json.encode(self._row.lower(value))
        except (AttributeError, TypeError, ValueError):
            return written
        return by_field if read is _INVALID or self._read(by_field) == value else written

    def _read(self, data: bytes) -> object:
        try:
            return self.decode(data)
        except BadRecordError:
            return _INVALID

    @cached_property
    def _row(self) -> Mirror:
        return row_mirror(self.of)


class ModelCodec(TypedCodec[T]):
    """Stores values as `kind` stores their mirror. On a user's topic they are pydantic's JSON, and are validated."""

    def __init__(self, kind: type[TypedCodec[Any]], of: Any) -> None:
        mirror = StoredMirrors(for_keys=kind is JsonKeyCodec).of(of)
        self.format = kind.format
        super().__init__(mirror.type)
        if kind is JsonKeyCodec and self._holds(info.SetType, info.FrozenSetType):
            raise TypeError("pydantic writes a set in no fixed order, so a model that is a key cannot hold one")
        self.of, self._identity, self._exact_test = of, (kind.format, of), None
        inner, lower, lift = kind(mirror.type), mirror.lower, mirror.lift
        encode, decode = inner.encode, inner.decode

        def store(value: T) -> bytes:
            try:
                twin = lower(value)
            except (AttributeError, TypeError, ValueError) as error:
                raise BadRecordError(f"a {type(value).__name__} cannot be stored as {self!r}: {error!s:.200}") from None
            return encode(twin)

        self.encode, self.decode = store, lambda data: lift(decode(data))
        self._json = self._json_functions()

    def on_topic(self, place: SerdeContext) -> Serde[T]:
        return self._json

    def from_text(self, text: bytes) -> T:
        return self._json.decode(text)

    def _json_functions(self) -> _ModelJson[T]:
        mirror = JsonMirrors().of(self.of)
        if mirror.type is msgspec.Raw:
            dump, read = json_functions(unwrapped(self.of))
        else:
            outer = JsonCodec[Any](mirror.type)
            dump, read = lambda value: outer.encode(mirror.lower(value)), lambda data: mirror.lift(outer.decode(data))
        may_round, refuse_infinite = self.may_round, self.encode

        def write(value: T) -> bytes:
            try:
                data = dump(value)
            except ValueError as error:
                raise BadRecordError(
                    f"a {type(value).__name__} cannot be written as {self!r}: {error!s:.200}"
                ) from None
            if may_round and b"null" in data:
                refuse_infinite(value)  # Pydantic writes NaN as null.
            return data

        return _ModelJson(write, read, self.of)
