"""Codecs for values made of parts. Each gives a `NoCodec` if one of its parts is one.

Where every part has a type, the whole is that larger type, in one native call. Otherwise it is a MessagePack array
in which each of the user's parts is that part's own bytes, or nil.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, Union

import msgspec

from thalweg.core.codec import Codec
from thalweg.core.errors import TopologyError
from thalweg.core.serdes import MaybeCodec, NoCodec, Nullable, codec_of, is_typed, not_null, stored_codec_of, type_of
from thalweg.core.typed import PackCodec
from thalweg.core.values import Origin, Record, Stats, Windowed

_Split: TypeAlias = Callable[[Any], tuple[Sequence[Any], Sequence[Any]]]
"""Takes a value apart, into the user's parts and thalweg's own fields."""
_Build: TypeAlias = Callable[[list[Any], list[Any]], Any]
"""Puts together what a `_Split` took apart."""


def optional_of(part: MaybeCodec) -> MaybeCodec:
    return part if isinstance(part, NoCodec | Nullable) else Nullable(part)


def tuple_of(*parts: MaybeCodec) -> MaybeCodec:
    return _composite("tuple", parts, tuple, lambda value: (value, ()), lambda items, _: tuple(items))


def list_of(item: MaybeCodec) -> MaybeCodec:
    return _composite("list", [item], list, lambda value: (value, ()), lambda items, _: items)


def windowed_of(value: MaybeCodec) -> MaybeCodec:
    return _composite(
        "windowed",
        [value],
        Windowed,
        lambda window: ([window.value], (window.start, window.end, window.timing)),
        lambda items, rest: Windowed(rest[0], rest[1], items[0], rest[2]),
    )


def record_of(key: MaybeCodec, value: MaybeCodec) -> MaybeCodec:
    return _composite(
        "record",
        [optional_of(key), value],
        Record,
        lambda record: ((record.key, record.value), (record.timestamp, dict(record.headers), record.origin)),
        lambda items, rest: Record(items[0], items[1], rest[0], rest[1], rest[2] and Origin(**rest[2])),
    )


def stats_of(number: Codec[Any]) -> Codec[Any]:
    """Returns the codec for `Stats`. `number` is `NUMBER`, or the codec of int, float or Decimal."""
    stats: Any = Stats
    return PackCodec(stats[type_of(number)])


def union_of(*parts: MaybeCodec) -> MaybeCodec:
    """Returns the codec for values that may come from any one of `parts`."""
    codecs = _all_known(parts)
    if isinstance(codecs, NoCodec):
        return codecs
    distinct = list(dict.fromkeys(map(not_null, codecs)))
    # Of equal codecs, one may serve values that need no check and another not.
    whole: MaybeCodec = max(map(not_null, codecs), key=lambda codec: codec.needs_check)
    if len(distinct) > 1:
        types = tuple(map(type_of, distinct))
        if None in types:
            names = " and ".join(map(repr, distinct))
            return NoCodec(f"the values mix {names}; call .typed(...) with one serde for all of them")
        whole = _native(Union[types], distinct)  # noqa: UP007 (the options are known only now)
    return optional_of(whole) if any(isinstance(codec, Nullable) for codec in codecs) else whole


class _Packed(Codec[Any]):
    """The codec for a value with a part that has no type."""

    def __init__(self, kind: str, parts: Sequence[Codec[Any]], split: _Split, build: _Build) -> None:
        self._kind, self._parts = kind, tuple(parts)
        self._identity = (kind, *parts)

        def codecs(count: int) -> Sequence[Codec[Any]]:
            return self._parts * count if kind == "list" else self._parts

        def encode(value: Any) -> bytes:
            items, rest = split(value)
            pairs = zip(codecs(len(items)), items, strict=True)
            return msgspec.msgpack.encode(
                ([None if item is None else part.encode(item) for part, item in pairs], *rest)
            )

        def decode(data: bytes) -> Any:
            items, *rest = msgspec.msgpack.decode(data)
            pairs = zip(codecs(len(items)), items, strict=True)
            return build([None if item is None else part.decode(item) for part, item in pairs], rest)

        self.encode, self.decode = encode, decode

    def describe(self) -> dict[str, Any]:
        return {"format": self._kind, "parts": [part.describe() for part in self._parts]}

    def __repr__(self) -> str:
        return f"{self._kind} of {', '.join(map(repr, self._parts))}"


def _composite(kind: str, parts: Sequence[MaybeCodec], generic: Any, split: _Split, build: _Build) -> MaybeCodec:
    codecs = _all_known(parts)
    if isinstance(codecs, NoCodec):
        return codecs
    types = tuple(map(type_of, codecs))
    return _Packed(kind, codecs, split, build) if None in types else _native(generic[types], codecs)


def _native(whole: Any, parts: Sequence[Codec[Any]]) -> MaybeCodec:
    try:
        if any(is_typed(not_null(part), "msgpack") for part in parts):
            return stored_codec_of(whole, packed=True)
        return codec_of(whole)
    except TopologyError as error:
        return NoCodec(str(error))


def _all_known(parts: Sequence[MaybeCodec]) -> list[Codec[Any]] | NoCodec:
    missing = [part for part in parts if isinstance(part, NoCodec)]
    return missing[0] if missing else [part for part in parts if isinstance(part, Codec)]
