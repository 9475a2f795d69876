"""The aggregators that work on numbers: count, sum and stats."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from msgspec import msgpack

from thalweg.core.arrays import plain_scalar
from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.core.values import Stats
from thalweg.operators.aggregators import sums
from thalweg.operators.aggregators.aggregator import NO_SOURCE, NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.sums import Number, Total, from_plain, plus, term, to_plain
from thalweg.operators.isolation import for_each_row
from thalweg.operators.storage.codecs import INTEGER, InternalCodec
from thalweg.state.store import KeyValueStore


class CountAggregator(BatchAggregator[int]):
    """Counts rows. The accumulator is a MessagePack integer."""

    codec = INTEGER
    item_codec = InternalCodec[Any]("nothing", lambda _: b"", lambda _: None)
    can_subtract, can_fail, is_small = True, False, True

    def create(self, item: Any) -> int:
        return 1

    def add(self, accumulator: int, item: Any) -> int:
        return accumulator + 1

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        for key, count in Counter(keys).items():
            accumulators[key] = (accumulators[key] or 0) + count

    def add_to_store(
        self, store: KeyValueStore[int], prefix: bytes, keys: Sequence[bytes], items: Sequence[Any]
    ) -> None:
        added = Counter(keys)
        store_keys = [prefix + key for key in added]
        counts = zip(store.get_many(store_keys), added.values(), strict=True)
        store.put_many(zip(store_keys, [old + new if old else new for old, new in counts], strict=True))

    def merge(self, accumulators: Sequence[int]) -> int:
        return sum(accumulators)

    def subtract(self, accumulator: int, item: Any) -> int:
        return accumulator - 1


@dataclass(frozen=True)
class SumAggregator(BatchAggregator[Total]):
    """Sums `of` each value. The accumulator is an exact total."""

    of: Callable[[Any], Any]
    from_zero: bool = False
    """Whether the first term is added to 0, as in a table. That stores `Decimal("1E+3")` as 1000."""

    codec = sums.TOTAL
    can_subtract = True

    def create(self, item: Any) -> Total:
        return plus(0, term(self.of(item))) if self.from_zero else term(self.of(item))

    def add(self, accumulator: Total, item: Any) -> Total:
        return plus(accumulator, term(self.of(item)))

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        numbers = for_each_row(self.of, items)
        only_ints = sums.all_ints(numbers) and sums.all_ints([old for old in accumulators.values() if old is not None])
        if only_ints or self.from_zero:
            accumulators.update({key: 0 for key, old in accumulators.items() if old is None})
        if only_ints:
            for key, number in zip(keys, numbers, strict=True):
                accumulators[key] += number
        else:
            for key, added in zip(keys, for_each_row(term, numbers), strict=True):
                accumulators[key] = added if (old := accumulators[key]) is None else plus(old, added)

    def merge(self, accumulators: Sequence[Total]) -> Total:
        return reduce(plus, accumulators)

    def subtract(self, accumulator: Total, item: Any) -> Total:
        return sums.minus(accumulator, term(self.of(item)))

    def result(self, accumulator: Total, span: Span = NO_SPAN) -> Number:
        return sums.value_of(accumulator)


_Placed: TypeAlias = tuple[int, str, int, int, Any]
"""A row's time, topic, partition and offset, which put it in order, and then its number."""


class _Summary(NamedTuple):
    rows: int
    total: Total
    low: Any
    high: Any
    first: _Placed
    last: _Placed


def _encode_summary(summary: _Summary) -> bytes:
    rows, total, low, high, first, last = summary
    ends = [(*placed[:4], _plain(placed[4])) for placed in (first, last)]
    return msgpack.encode((rows, to_plain(total), _plain(low), _plain(high), *ends))


def _decode_summary(data: bytes) -> _Summary:
    rows, total, low, high, *ends = msgpack.decode(data)
    first, last = ((time, topic, partition, offset, _unplain(n)) for time, topic, partition, offset, n in ends)
    return _Summary(rows, from_plain(total), _unplain(low), _unplain(high), first, last)


@dataclass(frozen=True)
class StatsAggregator(BatchAggregator[_Summary]):
    """Computes `Stats` from `of` each value. The accumulator is a MessagePack array of a `_Summary`'s fields."""

    of: Callable[[Any], object]

    codec = InternalCodec("stats", _encode_summary, _decode_summary)

    def items(self, batch: Batch) -> list[_Summary]:
        numbers, summaries = for_each_row(finite, for_each_row(self.of, batch.values)), []
        for number, time, source, offset in zip(numbers, batch.times, batch.sources, batch.offsets, strict=True):
            placed = (time, *(source or NO_SOURCE), offset, number)
            summaries.append(_Summary(1, term(number), number, number, placed, placed))
        return summaries

    def create(self, item: _Summary) -> _Summary:
        return item

    def add(self, accumulator: _Summary, item: _Summary) -> _Summary:
        a, b = accumulator, item
        low, high = min(a.low, b.low), max(a.high, b.high)
        return _Summary(a.rows + b.rows, plus(a.total, b.total), low, high, min(a.first, b.first), max(a.last, b.last))

    def merge(self, accumulators: Sequence[_Summary]) -> _Summary:
        return reduce(self.add, accumulators)

    def result(self, accumulator: _Summary, span: Span = NO_SPAN) -> Stats[Any]:
        rows, total, least, most, first, last = accumulator
        exact: Any = sums.value_of(total)
        return Stats(rows, exact, sums.mean_of(total, rows), least, most, first[4], last[4])


def finite(number: object) -> Number:
    if type(number) is int or isinstance(number, Integral):
        return int(number)
    if isinstance(number, float) and math.isfinite(number):
        return float(number)
    if isinstance(number, Decimal) and number.is_finite():
        return number
    if (plain := plain_scalar(number)) is not None:
        return finite(plain)
    raise BadRecordError(f"{number!r:.80} cannot be compared; give a finite int, float or Decimal, or filter it out")


def _plain(number: Number) -> Any:
    return number if isinstance(number, float) else to_plain(number)


def _unplain(plain: Any) -> Any:
    return plain if isinstance(plain, float) else from_plain(plain)
