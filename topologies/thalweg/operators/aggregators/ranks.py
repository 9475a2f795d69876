"""Turns the scores by which the user ranks values into tuples that sort best first.

A score that is one number has the rank `(number,)`. Any other has a letter for the kind of each of its parts, as bytes,
and then those parts. A date or a datetime becomes a number, and a text becomes bytes of which none starts another's.
Where the highest is best, numbers are negated and those bytes are inverted.
"""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from operator import itemgetter, neg
from typing import Any, Final, TypeAlias

from thalweg.core.errors import BadRecordError
from thalweg.operators.aggregators.columns import ItemColumns
from thalweg.operators.aggregators.ordered import KINDS, after_number, microseconds, number_order, orderable
from thalweg.operators.isolation import for_each_row

Rank: TypeAlias = tuple[Any, ...]

_NUMBER, _TEXT = b"n", b"t"
# UTF-8 has no byte above 0xF4, which leaves room for an end that sorts before, or after, every character.
_RISING: Final = bytes([*range(1, 256), 0]), b"\0"
_FALLING: Final = bytes([*range(254, -1, -1), 255]), b"\xff"
_KINDS_FOLLOW: Final = b"\xff\xff"
"""No `number_order` starts so, since that would be a NaN."""


def rank_all(scores: Sequence[Any], *, highest: bool) -> Sequence[Rank]:
    """Returns the rank of each score, inside an attempt. Ints and texts, or tuples of them, go a column at a time."""
    types = set(map(type, scores))
    if types == {int}:
        return ItemColumns(list(map(neg, scores)) if highest else scores)
    if types == {tuple} and len(widths := set(map(len, scores))) == 1:
        columns = [_plain_column(list(map(itemgetter(at), scores)), highest) for at in range(*widths)]
        if columns and all(columns):
            kinds, parts = zip(*filter(None, columns), strict=True)
            return ItemColumns([b"".join(kinds)] * len(scores), *parts)
    return for_each_row(lambda score: _rank(score, highest), scores)


def kinds_of(rank: Rank) -> bytes:
    """Returns what two ranks must share to be compared. `rank` may have more after it."""
    return rank[0] if type(rank[0]) is bytes else b""


def check_same_kinds(held: bytes, new: bytes) -> None:
    if held != new:
        raise BadRecordError(
            f"a rank by {_in_words(new)} cannot be compared with those by {_in_words(held)} before it; "
            "convert them to one kind, or filter it out"
        )


def pack_rank(rank: Rank) -> bytes:
    """Returns bytes that sort as ranks of the same kinds do, and of which none starts another's."""
    if not (kinds := kinds_of(rank)):
        return number_order(rank[0])
    parts = (part if type(part) is bytes else number_order(part) for part in rank[1:])
    return b"".join([_KINDS_FOLLOW, kinds, b"\0", *parts])


def kinds_in(data: bytes) -> bytes:
    """Returns the kinds of the packed rank with which `data` starts."""
    return data[len(_KINDS_FOLLOW) : data.index(b"\0")] if data.startswith(_KINDS_FOLLOW) else b""


def after_rank(data: bytes, *, highest: bool) -> bytes:
    """Returns what follows the packed rank with which `data` starts."""
    if not (kinds := kinds_in(data)):
        return after_number(data)
    data, (_, end) = data.partition(b"\0")[2], _FALLING if highest else _RISING
    for kind in kinds:
        data = data.partition(end)[2] if kind in _TEXT else after_number(data)
    return data


def _rank(score: object, highest: bool) -> Rank:
    if not isinstance(score, tuple):
        kind, part = _part(score, highest)
        return (part,) if kind == _NUMBER else (kind, part)
    if not score:
        raise BadRecordError("an empty tuple gives nothing to rank by; give it at least one part")
    kinds, parts = zip(*[_part(each, highest) for each in score], strict=True)
    return b"".join(kinds), *parts


def _part(value: object, highest: bool) -> tuple[bytes, Any]:
    plain = orderable(value)
    if isinstance(plain, str):
        return _TEXT, _texts([plain], highest)[0]
    kind = _NUMBER
    if isinstance(plain, datetime):
        kind, plain = b"w" if plain.utcoffset() is None else b"z", microseconds(plain)
    elif isinstance(plain, date):
        kind, plain = b"d", plain.toordinal()
    if not highest:
        return kind, plain
    return kind, plain.copy_negate() if isinstance(plain, Decimal) else -plain


def _plain_column(column: list[Any], highest: bool) -> tuple[bytes, list[Any]] | None:
    types = set(map(type, column))
    if types == {int}:
        return _NUMBER, list(map(neg, column)) if highest else column
    return (_TEXT, _texts(column, highest)) if types == {str} else None


def _texts(texts: list[str], highest: bool) -> list[bytes]:
    table, end = _FALLING if highest else _RISING
    return [text.encode("utf-8", "surrogatepass").translate(table) + end for text in texts]


def _in_words(kinds: bytes) -> str:
    return f"({', '.join(KINDS[kind] for kind in kinds)})" if kinds else "a number"
