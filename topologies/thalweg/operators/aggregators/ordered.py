"""Turns the user's values into bytes that compare as the values do, so that a store can keep them in order.

A number is the 8 bytes of the nearest float, changed so that they sort, and then 2 if it is that float. Otherwise come
1 or 3, as it is lower or higher, and its exponent and digits. So ints, floats and Decimals sort together, exactly.
"""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from hashlib import blake2b
from numbers import Integral
from types import NoneType
from typing import Any, Final

from msgspec import json

from thalweg.core.arrays import plain_scalar
from thalweg.core.errors import BadRecordError
from thalweg.core.typed import canonical_json
from thalweg.core.verify import shown
from thalweg.operators.aggregators.numbers import finite
from thalweg.operators.aggregators.sums import Number
from thalweg.operators.isolation import for_each_row
from thalweg.operators.storage.keys import TIME_SIZE, pack_time

LONGEST_TEXT: Final = 4096
_LONGEST_IDENTITY: Final = 48
_FLOAT: Final = struct.Struct(">d")
_SIGN: Final = 2**63
_ALL_BITS: Final = 2**64 - 1
_INVERTED: Final = bytes(range(255, -1, -1))
_EXACT: Final = b"\2"
_SMALL_INT: Final = struct.Struct(">cd2s")
"""The whole of `to_ordered` for an int that is not negative and that a float holds, given that float negated."""
_NUMBER, _TEXT, _DATE, _NAIVE, _AWARE = map(ord, "ntdwz")
KINDS: Final = {
    _NUMBER: "numbers",
    _TEXT: "text",
    _DATE: "dates",
    _NAIVE: "naive datetimes",
    _AWARE: "aware datetimes",
}
_EPOCH: Final = datetime(1970, 1, 1)


def number_order(number: Number) -> bytes:
    """Returns bytes that sort as finite numbers do. Equal numbers have equal bytes, and none starts another's."""
    try:
        near = float(number) + 0.0
    except OverflowError:
        near = math.inf if number > 0 else -math.inf
    bits = int.from_bytes(_FLOAT.pack(near))
    head = (bits ^ (_ALL_BITS if bits >= _SIGN else _SIGN)).to_bytes(8)
    if near == number:
        return head + _EXACT
    exact = Decimal(number)
    size = pack_time(exact.adjusted()) + bytes(digit + 1 for digit in exact.as_tuple().digits).rstrip(b"\1") + b"\0"
    return (
        head
        + (b"\1" if exact < Decimal.from_float(near) else b"\3")
        + (size if exact > 0 else size.translate(_INVERTED))
    )


def after_number(data: bytes) -> bytes:
    """Returns what follows the `number_order` with which `data` starts."""
    if data[8:9] == _EXACT:
        return data[9:]
    is_negative = data[0] < 0x80 or data[:9] == b"\x80\0\0\0\0\0\0\0\1"
    return data[data.index(b"\xff" if is_negative else b"\0", 9 + TIME_SIZE) + 1 :]


def orderable(value: object) -> Number | str | date:
    """Returns a value that has a place in an order, with a NumPy scalar as the Python one, and raises for any other."""
    if isinstance(value, str | date):
        return value
    if (plain := plain_scalar(value)) is not None:
        return orderable(plain)
    if not isinstance(value, int | float | Decimal | Integral):
        raise BadRecordError(f"{shown(value, 80)} cannot be compared; give a number, a str, a date or a datetime")
    return finite(value)


def microseconds(moment: datetime) -> int:
    """Returns the time since the epoch, taking a naive datetime for UTC."""
    return (moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or timedelta())) // timedelta(microseconds=1)


def to_ordered(value: object) -> bytes:
    """Encodes a number, a text, a date or a datetime. Values that are equal but spelt differently sort side by side."""
    if type(value) is int and 0 <= value <= 2**53:
        return _SMALL_INT.pack(b"n", -float(value), b"\2i")
    value = orderable(value)
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT:
            raise BadRecordError(
                f"a text of {len(value):,} characters is too long to compare; cut it to {LONGEST_TEXT:,}"
            )
        return b"t" + value.encode(errors="surrogatepass")
    if isinstance(value, datetime):
        kind = b"w" if value.utcoffset() is None else b"z"
        return kind + pack_time(microseconds(value)) + value.isoformat().encode()
    if isinstance(value, date):
        return b"d" + value.isoformat().encode()
    order = b"n" + number_order(value)
    if isinstance(value, int):
        return order + (b"i" if len(order) == 10 else b"j" + hex(value).encode())
    return order + (b"f" if isinstance(value, float) else b"d" + str(value).encode())


def from_ordered(data: bytes) -> Any:
    if data[9:] == b"\2i" and data[0] == _NUMBER and data[1] >= 0x80:
        return int(-_SMALL_INT.unpack(data)[1])
    kind, body = data[0], data[1:]
    if kind == _TEXT:
        return body.decode(errors="surrogatepass")
    if kind == _DATE:
        return date.fromisoformat(body.decode())
    if kind in (_NAIVE, _AWARE):
        return datetime.fromisoformat(body[TIME_SIZE:].decode())
    spelling = after_number(body)
    if spelling in (b"i", b"f"):
        bits = int.from_bytes(body[:8])
        [near] = _FLOAT.unpack((bits ^ (_SIGN if bits >= _SIGN else _ALL_BITS)).to_bytes(8))
        return int(near) if spelling == b"i" else near
    return int(spelling[1:], 16) if spelling[:1] == b"j" else Decimal(spelling[1:].decode())


def check_same_kind(held: bytes, new: bytes) -> None:
    """Raises unless two results of `to_ordered` are of one kind. Between kinds, their order means nothing."""
    if held[0] != new[0]:
        raise BadRecordError(
            f"{shown(from_ordered(new), 80)} cannot be compared with the {KINDS[held[0]]} before it; "
            "convert them to one kind, or filter it out"
        )


def identity(value: object) -> bytes | None:
    """Returns bytes that only equal values share, or `None` for `None`. A long value stands as its 256-bit digest."""
    if value is None:
        return None
    try:
        data = canonical_json(value)
    except TypeError:
        raise BadRecordError(
            f"{shown(value, 80)} cannot be told from other values; give a plain value, a tuple or a dataclass"
        ) from None
    return data if len(data) <= _LONGEST_IDENTITY else b"#" + blake2b(data, digest_size=32).digest()


def identities(values: Sequence[object]) -> list[bytes | None]:
    """Returns the `identity` of each value, inside an attempt. An int or a text that repeats is spelt once."""
    if {int, str, NoneType}.issuperset(map(type, values)):
        spelt: dict[object, bytes | None] = dict.fromkeys(values)
        with suppress(ValueError):  # The rows at fault are found below.
            encoded = list(map(json.encode, spelt))
            fit = max(map(len, encoded), default=0) <= _LONGEST_IDENTITY
            spelt = dict(zip(spelt, encoded if fit else map(identity, spelt), strict=True)) | {None: None}
            return list(map(spelt.__getitem__, values))
    return for_each_row(identity, values)
