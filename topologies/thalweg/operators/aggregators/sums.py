"""Exact sums, which are the same in whatever order and whatever groups their terms are added.

A `Total` is immutable. While all terms are ints it is a plain int. Floats are added as whole multiples of a power of
two and rounded once, when the total is read. Decimals are added with no rounding at all.
"""

import math
from collections.abc import Sequence
from decimal import Context, Decimal, Inexact
from numbers import Integral
from typing import Any, Final, NamedTuple, TypeAlias

from msgspec import msgpack

from thalweg.core.arrays import plain_scalar
from thalweg.core.errors import BadRecordError
from thalweg.operators.storage.codecs import InternalCodec

Number: TypeAlias = int | float | Decimal


class Binary(NamedTuple):
    """A sum of floats: exactly `whole / 2**scale`. The scale is that of its finest term."""

    whole: int
    scale: int


Total: TypeAlias = int | Binary | Decimal
"""An exact sum. The sum of no terms is 0."""

_DIGITS: Final = 1000
_EXACT: Final = Context(prec=_DIGITS, traps=[Inexact])
_ONLY_INTS: Final = frozenset([int])


def term(number: object) -> Total:
    """Returns one number as a total. Raises BadRecordError for anything but a finite number."""
    if type(number) is int:
        return number
    if isinstance(number, float) and math.isfinite(number):
        whole, divisor = number.as_integer_ratio()
        return Binary(whole, divisor.bit_length() - 1)
    if isinstance(number, Decimal) and number.is_finite():
        return number
    if isinstance(number, Integral):
        return int(number)
    if (plain := plain_scalar(number)) is not None:
        return term(plain)
    raise BadRecordError(f"{number!r:.80} cannot be summed; give a finite int, float or Decimal, or filter it out")


def all_ints(numbers: Sequence[object]) -> bool:
    """Returns whether all are plain ints, which are totals already and which `+` adds."""
    return _ONLY_INTS.issuperset(map(type, numbers))


def plus(a: Total, b: Total) -> Total:
    """Adds two totals. Raises BadRecordError if floats meet Decimals."""
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if isinstance(a, Decimal) or isinstance(b, Decimal):
        if isinstance(a, Binary) or isinstance(b, Binary):
            raise BadRecordError("a sum cannot mix floats and Decimals; convert one kind to the other")
        try:
            return _EXACT.add(a, b)
        except Inexact:
            raise BadRecordError(f"the sum needs more than {_DIGITS} digits; round its terms") from None
    whole_a, scale_a = (a, 0) if isinstance(a, int) else a
    whole_b, scale_b = (b, 0) if isinstance(b, int) else b
    if scale_a < scale_b:
        return Binary((whole_a << (scale_b - scale_a)) + whole_b, scale_b)
    return Binary(whole_a + (whole_b << (scale_a - scale_b)), scale_a)


def minus(a: Total, b: Total) -> Total:
    if isinstance(b, Binary):
        return plus(a, Binary(-b.whole, b.scale))
    return plus(a, b.copy_negate() if isinstance(b, Decimal) else -b)


def value_of(total: Total) -> Number:
    """Returns the sum as a number of the same type as its terms."""
    return _divide(total.whole, 1 << total.scale) if isinstance(total, Binary) else total


def mean_of(total: Total, count: int) -> float:
    if isinstance(total, Decimal) and abs(total.adjusted()) > _DIGITS:
        return float(total)  # It is zero or infinite as a float, and the exact ratio could take hours to find.
    whole, divisor = (total.whole, 1 << total.scale) if isinstance(total, Binary) else total.as_integer_ratio()
    return _divide(whole, divisor * count)


def to_plain(total: Total) -> Any:
    """Returns the form for MessagePack: an int, a Decimal's text, or [bytes of a signed big-endian int, scale].

    An int too large for MessagePack has the last form, with a scale of nil.
    """
    if isinstance(total, Decimal):
        return str(total)
    if isinstance(total, int) and -(2**63) <= total < 2**63:
        return total
    whole, scale = (total, None) if isinstance(total, int) else total
    return whole.to_bytes(whole.bit_length() // 8 + 1, signed=True), scale


def from_plain(plain: Any) -> Total:
    if isinstance(plain, int):
        return plain
    if isinstance(plain, str):
        return Decimal(plain)
    whole = int.from_bytes(plain[0], signed=True)
    return whole if plain[1] is None else Binary(whole, plain[1])


def _divide(whole: int, divisor: int) -> float:
    try:
        return whole / divisor  # Python rounds this correctly, however large the two are.
    except OverflowError:
        return math.inf if whole > 0 else -math.inf


_pack, _unpack = msgpack.Encoder().encode, msgpack.Decoder().decode


class _TotalCodec(InternalCodec[Total]):
    def __init__(self) -> None:
        super().__init__("exact-sum", lambda total: _pack(to_plain(total)), lambda data: from_plain(_unpack(data)))

    def encode_all(self, values: Sequence[Any]) -> list[bytes]:
        are_plain = all_ints(values) and max(map(abs, values), default=0) < 2**63
        return list(map(_pack if are_plain else self.encode, values))

    def decode_all(self, encoded: Sequence[bytes]) -> list[Total]:
        plain = list(map(_unpack, encoded))
        return plain if all_ints(plain) else list(map(from_plain, plain))


TOTAL: Final = _TotalCodec()
