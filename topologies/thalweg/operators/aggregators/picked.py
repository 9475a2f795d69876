"""Stores what `first` and `last` pick from a value, whose type is often unknown because it comes from a lambda.

The first byte says what follows: nothing, for `None`; the bytes of the declared codec; a plain value that names its own
types, as MessagePack; or the whole value, in the codec of its stream.
"""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

from msgspec import msgpack

from thalweg.core.arrays import plain_scalar
from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError
from thalweg.core.verify import check_size, checked_encoder, shown
from thalweg.operators.storage.codecs import decode_stored

_NONE, _DECLARED, _PLAIN, _WHOLE = b"0", b"d", b"p", b"w"
_NATIVE: Final = frozenset([str, bytes, bool, float, type(None)])
_AS_TEXT: Final[dict[type, Callable[[str], Any]]] = {
    int: int,
    Decimal: Decimal,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    UUID: UUID,
}
_READERS: Final = {kind.__name__: read for kind, read in _AS_TEXT.items()}


class Picker:
    """Encodes `of(value)`. `declared` is the codec of that, and `whole` is that of `value`, where they are known."""

    def __init__(self, of: Callable[[Any], Any], declared: Codec[Any] | None, whole: Codec[Any] | None) -> None:
        self._of, self._is_declared, self.codec = of, declared is not None, declared or whole
        self._encode = self.codec and checked_encoder(self.codec)

    def pick(self, value: Any) -> bytes:
        if (picked := self._of(value)) is None:
            return _NONE
        if self._encode and (self._is_declared or (picked is value and type(picked) not in _NATIVE)):
            data = (_DECLARED if self._is_declared else _WHOLE) + self._encode(picked)
        else:
            data = _PLAIN + msgpack.encode(_tagged(picked))
        check_size(len(data) + 512)
        return data

    def read(self, data: bytes) -> Any:
        if data[:1] == _PLAIN:
            return _untagged(msgpack.decode(data[1:]))
        if data == _NONE:
            return None
        assert self.codec, "the manifest refuses code that has lost the codec"
        return decode_stored(self.codec, data[1:])


def _tagged(value: Any) -> Any:
    kind = type(value)
    if kind in _NATIVE or (kind is int and -(2**63) <= value < 2**63):
        return value
    if kind in _AS_TEXT:
        return kind.__name__, str(value)
    if kind is tuple or kind is list:
        return kind.__name__, list(map(_tagged, value))
    if (plain := plain_scalar(value)) is not None:
        return _tagged(plain)
    raise BadRecordError(
        f"{shown(value, 80)} cannot be stored without its type; "
        f"in place of the lambda, give a function with the annotation -> {kind.__name__}"
    )


def _untagged(plain: Any) -> Any:
    if not isinstance(plain, list):
        return plain
    kind, body = plain
    if kind in _READERS:
        return _READERS[kind](body)
    return (tuple if kind == "tuple" else list)(map(_untagged, body))
