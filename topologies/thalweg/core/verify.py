"""The round-trip check, which keeps a value that would not come back out of stores and repartition topics.

A value may come back in another form that holds the same data, as a tuple does where a list is declared. It may not
fail to decode, lose a field, or lose its type where none is declared. What a serde of the user's or an Avro schema
keeps of a value is its own choice, so there it is enough that the bytes decode.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any, Final, TypeVar

import msgspec

from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError
from thalweg.core.serdes import Nullable, not_null
from thalweg.core.typed import TypedCodec

T = TypeVar("T")

LARGEST_ENTRY: Final = 8 * 2**20 - 1024
"""The most bytes of the user's in one entry of a store. The rest of a changelog record's 8 MiB is for thalweg's."""

_COLLECTIONS: Final = (list, tuple, Set)


class RoundTripError(BadRecordError):
    """A value does not fit the type declared for it."""


def as_decoded(codec: Codec[T]) -> Codec[T]:
    """Returns the same codec, for values that its own decoder has just made. Those need no check."""
    if isinstance(codec, Nullable):
        return Nullable(as_decoded(codec.inner))
    if not isinstance(codec, TypedCodec):
        return codec  # Nothing is known of what another decoder makes.
    trusted = copy(codec)
    trusted.needs_check = False
    return trusted


def checked_encoder(codec: Codec[T]) -> Callable[[T], bytes]:
    """Returns a function that encodes a value, and raises `RoundTripError` if the value would not come back."""
    codec = not_null(codec)
    if not codec.needs_check:
        return codec.encode
    encode, decode, compares = codec.encode, codec.decode, isinstance(codec, TypedCodec)

    def encode_checked(value: T) -> bytes:
        data = encode(value)
        try:
            again = decode(data)
            if again is not None and (not compares or value == again):
                return data
        except Exception as error:
            raise _misfit(codec, value, f"cannot be read back ({error})") from error
        if isinstance(codec, TypedCodec) and _same(value, again, codec.fully_typed):
            return data
        raise _misfit(codec, value, f"comes back as {shown(again)}")

    return encode_checked


def encode_all_checked(codec: Codec[T], values: Sequence[T]) -> list[bytes]:
    """Does what `checked_encoder` does to each value, none of them null. It is native unless one comes back changed."""
    codec = not_null(codec)
    if not codec.needs_check:
        return codec.encode_all(values)
    if isinstance(codec, TypedCodec):
        with suppress(Exception):
            if encoded := codec.encode_exact(values):
                return encoded
            encoded = codec.encode_all(values)
            if codec.decodes_to(encoded, values):
                return encoded
    encode = checked_encoder(codec)
    return [encode(value) for value in values]


def check_size(size: int) -> None:
    """Raises if an entry of this many bytes cannot be stored."""
    if size > LARGEST_ENTRY:
        raise BadRecordError(
            f"it would make an entry of {size:,} bytes, and a store takes {LARGEST_ENTRY:,} at most; "
            "keep large collections an element at a time, with collect, ListState or MapState"
        )


def how_to_drop(store: str) -> str:
    """Returns the remedy for a stored value that does not decode."""
    return (
        "If its type or serde was changed, go back to the code that wrote it. "
        f"Otherwise run once with --drop-unreadable {store}, which drops such values and keeps all others"
    )


def shown_key(codec: Codec[Any], key: bytes | None) -> str:
    """Returns an encoded key as the user would write it, for a message."""
    try:
        return shown(None if key is None else codec.decode(key))
    except Exception:
        return shown(key)


def _misfit(codec: Codec[Any], value: object, problem: str) -> RoundTripError:
    return RoundTripError(
        f"{shown(value)} is stored as {codec!r}, and {problem}; "
        "correct the type in .typed(...), the return annotation, the accumulator or the serde"
    )


def shown(value: object, most: int = 200) -> str:
    """Returns the start of a value's `repr`, for a message, even if that raises."""
    try:
        return repr(value)[:most]
    except Exception:
        return f"a {type(value).__name__}"


def _same(before: Any, after: Any, typed: bool) -> bool:
    """Says whether `after` has all the data of `before`. If `typed`, each part of `after` has a declared type."""
    if before == after or (before != before and after != after):
        return True
    if (old := _fields(before)) is not None:
        new = _fields(after)
        if isinstance(before, Mapping) and isinstance(after, msgspec.Struct):
            new = dict(zip(after.__struct_encode_fields__, msgspec.structs.astuple(after), strict=True))
        if new is None or (isinstance(after, Mapping) and not isinstance(before, Mapping) and not typed):
            return False
        return all(name in new and _same(part, new[name], typed) for name, part in old.items())
    if isinstance(before, _COLLECTIONS):
        if isinstance(after, Set):
            return True  # Only a declared set comes back as one.
        if not isinstance(after, _COLLECTIONS) or len(before) != len(after) or (isinstance(before, Set) and not typed):
            return False
        return all(_same(part, again, typed) for part, again in zip(before, after, strict=True))
    # The decoder has turned it into the declared type. Where none is declared, a date or the like becomes mere text.
    converted = type(before) is not type(after) and after is not None and not isinstance(after, bytes | bytearray)
    return converted and (typed or type(after) not in (str, int))


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(value, "__pydantic_fields_set__"):
        return dict(value) | (value.__pydantic_private__ or {})
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value) if field.compare}
    if attributes := getattr(value, "__attrs_attrs__", None):
        return {field.name: getattr(value, field.name, None) for field in attributes if field.eq}
    return None
