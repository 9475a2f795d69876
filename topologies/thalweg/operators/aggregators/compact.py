"""The aggregators of `agg` whose accumulator has a fixed size. None changes one in place, and all merge exactly."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import compress
from operator import gt, lt
from types import NoneType
from typing import Any, Final, TypeAlias

from msgspec import msgpack

from thalweg.core.batch import Batch
from thalweg.operators.aggregators import sums
from thalweg.operators.aggregators.aggregator import NO_SOURCE, NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.ordered import check_same_kind, from_ordered, to_ordered
from thalweg.operators.aggregators.picked import Picker
from thalweg.operators.aggregators.sums import Number, Total, plus
from thalweg.operators.isolation import for_each_row
from thalweg.operators.operator import Reads
from thalweg.operators.storage.codecs import InternalCodec, Packed

Placed: TypeAlias = tuple[int, str, int, int, bytes]
"""A row's time, topic, partition and offset, which put it in order, and then what was picked from it."""

_MEAN: Final = InternalCodec[tuple[int, Total]](
    "mean",
    lambda mean: msgpack.encode((mean[0], sums.to_plain(mean[1]))),
    lambda data: ((plain := msgpack.decode(data))[0], sums.from_plain(plain[1])),
)


def _terms(of: Callable[[Any], Any], batch: Batch) -> list[Any]:
    numbers = for_each_row(of, batch.values)
    return numbers if sums.all_ints(numbers) else for_each_row(sums.term, numbers)


class TermsAggregator(BatchAggregator[Total]):
    """Sums `of` each value. Both an item and the accumulator are exact totals.

    With `counts`, a term is 1 where `of` is true, and otherwise 0.
    """

    codec = item_codec = sums.TOTAL
    can_subtract = is_small = True

    def __init__(self, of: Callable[[Any], Any], *, counts: bool = False) -> None:
        self._of, self._counts = of, counts

    def items(self, batch: Batch) -> list[Total]:
        if self._counts:
            return [1 if answer else 0 for answer in for_each_row(self._of, batch.values)]
        return _terms(self._of, batch)

    def create(self, item: Total) -> Total:
        return item

    def add(self, accumulator: Total, item: Total) -> Total:
        return plus(accumulator, item)

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        kinds = set(map(type, accumulators.values()))
        if not (kinds <= {int, NoneType} and sums.all_ints(items)):
            super().add_all(accumulators, keys, items)
            return
        if NoneType in kinds:
            accumulators.update({key: 0 for key, old in accumulators.items() if old is None})
        if len(accumulators) == 1 and keys:
            accumulators[keys[0]] += sum(items)
            return
        for key, number in compress(zip(keys, items, strict=True), items):
            accumulators[key] += number

    def merge(self, accumulators: Sequence[Total]) -> Total:
        return reduce(plus, accumulators)

    def subtract(self, accumulator: Total, item: Total) -> Total:
        return sums.minus(accumulator, item)

    def result(self, accumulator: Total, span: Span = NO_SPAN) -> Number:
        return sums.value_of(accumulator)

    def results(self, accumulators: Sequence[Total]) -> list[Any]:
        return list(accumulators if sums.all_ints(accumulators) else map(sums.value_of, accumulators))


class MeanAggregator(BatchAggregator[tuple[int, Total]]):
    """Averages `of` each value. The accumulator is a MessagePack array of the count and the exact total."""

    codec, item_codec = _MEAN, sums.TOTAL
    can_subtract = is_small = True

    def __init__(self, of: Callable[[Any], Any]) -> None:
        self._of = of

    def items(self, batch: Batch) -> list[Total]:
        return _terms(self._of, batch)

    def create(self, item: Total) -> tuple[int, Total]:
        return 1, item

    def add(self, accumulator: tuple[int, Total], item: Total) -> tuple[int, Total]:
        return accumulator[0] + 1, plus(accumulator[1], item)

    def merge(self, accumulators: Sequence[tuple[int, Total]]) -> tuple[int, Total]:
        return sum(count for count, _ in accumulators), reduce(plus, (total for _, total in accumulators))

    def subtract(self, accumulator: tuple[int, Total], item: Total) -> tuple[int, Total]:
        return accumulator[0] - 1, sums.minus(accumulator[1], item)

    def result(self, accumulator: tuple[int, Total], span: Span = NO_SPAN) -> float:
        return sums.mean_of(accumulator[1], accumulator[0])


class ExtremeAggregator(BatchAggregator[Any]):
    """Keeps the lowest or the highest of `of` each value, in the order of `to_ordered`, which is also its codec."""

    codec = InternalCodec[Any]("ordered", to_ordered, from_ordered)
    is_small = True

    def __init__(self, of: Callable[[Any], Any], *, highest: bool) -> None:
        self._of, self._beats = of, gt if highest else lt

    def items(self, batch: Batch) -> list[Any]:
        values = for_each_row(self._of, batch.values)
        return values if sums.all_ints(values) else for_each_row(_as_stored, values)

    def create(self, item: Any) -> Any:
        return item

    def add(self, accumulator: Any, item: Any) -> Any:
        if (kind := type(item)) is type(accumulator) and kind in (int, float, str):
            return item if self._beats(item, accumulator) else accumulator
        # Equal values may be spelt differently, as 1 and 1.0 are, and which came first must not decide.
        held, new = to_ordered(accumulator), to_ordered(item)
        check_same_kind(held, new)
        return item if self._beats(new, held) else accumulator

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        kinds = {*map(type, items), *map(type, accumulators.values())} - {NoneType}
        if kinds not in ({int}, {float}, {str}):
            super().add_all(accumulators, keys, items)
            return
        highest = self._beats is gt
        for key, item in zip(keys, items, strict=True):
            if (held := accumulators[key]) is None or (item > held if highest else item < held):
                accumulators[key] = item

    def merge(self, accumulators: Sequence[Any]) -> Any:
        return reduce(self.add, accumulators)


def _as_stored(value: object) -> Any:
    if type(value) is float and value - value == 0:
        return value + 0.0
    return from_ordered(to_ordered(value))


def placed(picker: Picker, batch: Batch) -> list[Placed]:
    rows = zip(batch.times, batch.sources, batch.offsets, for_each_row(picker.pick, batch.values), strict=True)
    return [(time, *(source or NO_SOURCE), offset, data) for time, source, offset, data in rows]


class EndAggregator(BatchAggregator[Placed]):
    """Keeps what is picked from the first or the last row. The accumulator is a MessagePack array."""

    codec = Packed[Placed](Placed)

    def __init__(self, picker: Picker, *, last: bool) -> None:
        self._picker, self._choose = picker, max if last else min

    def items(self, batch: Batch) -> list[Placed]:
        return placed(self._picker, batch)

    def create(self, item: Placed) -> Placed:
        return item

    def add(self, accumulator: Placed, item: Placed) -> Placed:
        return self._choose(accumulator, item)

    def merge(self, accumulators: Sequence[Placed]) -> Placed:
        return self._choose(accumulators)

    def result(self, accumulator: Placed, span: Span = NO_SPAN) -> Any:
        return self._picker.read(accumulator[4])

    def readable_part(self, accumulator: Placed, reads: Reads) -> Placed | None:
        return accumulator if reads(self._picker.read, accumulator[4]) else None
