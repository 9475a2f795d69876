"""Partial results: the accumulators that the sender of a shuffle makes of some rows, and how they are merged.

Only an aggregator that gives exactly the same however its rows are grouped and ordered has them. Nothing proves that of
a user's functions, and it is not true of a sketch.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Final, TypeAlias

from msgspec import msgpack

from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.compact import EndAggregator, ExtremeAggregator, MeanAggregator, TermsAggregator
from thalweg.operators.aggregators.elements import Bag
from thalweg.operators.aggregators.fields import FieldsAggregator
from thalweg.operators.aggregators.numbers import CountAggregator, StatsAggregator, SumAggregator
from thalweg.operators.aggregators.packed_sets import PackedSetAggregator
from thalweg.operators.aggregators.sets import SetAggregator
from thalweg.operators.aggregators.top import TopAggregator
from thalweg.operators.storage.codecs import InternalCodec

PartialResult: TypeAlias = tuple[int, bytes]
"""The value of a combined row, as one step gets it: how many rows it stands for, and their encoded accumulator."""


def merger_of(aggregator: BatchAggregator[Any]) -> BatchAggregator[Any] | None:
    """Returns an aggregator whose items are the partial results of this one, or `None` if it has none.

    Its codec is theirs. It never changes an item or an accumulator in place, and it calls no function of the user's.
    """
    # By exact type, since a subclass may add rules of its own.
    kind = type(aggregator)
    if kind in (CountAggregator, SumAggregator):
        return TermsAggregator(int)
    if kind in (TermsAggregator, ExtremeAggregator, EndAggregator, StatsAggregator):
        return aggregator  # Each of its items is already the accumulator of one row.
    if kind in (MeanAggregator, TopAggregator):
        return _Merger(aggregator)
    if type(aggregator) is SetAggregator:
        return _SetMerger(aggregator)
    if type(aggregator) is PackedSetAggregator:
        return _PackedSetMerger(aggregator)
    if isinstance(aggregator, FieldsAggregator):
        mergers = {name: merger for name, part in aggregator.fields.items() if (merger := merger_of(part))}
        return FieldsAggregator(dict, mergers) if len(mergers) == len(aggregator.fields) else None
    return None


def decode_partials(merger: BatchAggregator[Any], partials: Sequence[PartialResult]) -> list[Any]:
    return merger.codec.decode_all([accumulator for _, accumulator in partials])


class _Merger(BatchAggregator[Any]):
    def __init__(self, inner: BatchAggregator[Any]) -> None:
        self._inner, self.codec, self.is_small = inner, inner.codec, inner.is_small

    def create(self, item: Any) -> Any:
        return item

    def add(self, accumulator: Any, item: Any) -> Any:
        return self._inner.merge((accumulator, item))

    def check(self, accumulators: Iterable[Any]) -> None:
        self._inner.check(accumulators)


_decode_open_bag: Final = msgpack.Decoder(tuple[dict[bytes, int], bytes]).decode


def _open_bag(data: bytes) -> Bag:
    counts, owner = _decode_open_bag(data)
    return Bag(counts, None, owner)


class _SetMerger(_Merger):
    """A partial result is an open bag, which holds all its elements. It travels as an array of those and its key."""

    def __init__(self, inner: SetAggregator) -> None:
        super().__init__(inner)
        self.codec = InternalCodec("open bag", lambda bag: msgpack.encode((bag.counts, bag.owner)), _open_bag)
        self.is_small, self._counts_repeats = False, inner.counts_repeats

    def create(self, item: Bag) -> Bag:
        return Bag(item.counts.copy(), None, item.owner)

    def add(self, accumulator: Bag, item: Bag) -> Bag:
        held, new = accumulator.counts, item.counts
        counts = held | new
        if self._counts_repeats:
            counts.update({element: held[element] + new[element] for element in held.keys() & new.keys()})
        return Bag(counts, accumulator.spilled, item.owner)


class _PackedSetMerger(_SetMerger):
    """Adds the same partial results to a table's sets, and so has only `add_all`."""

    def __init__(self, packed: PackedSetAggregator) -> None:
        super().__init__(packed.inner)
        self._packed = packed

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Bag]) -> None:
        bags = zip(keys, items, strict=True)
        self._packed.add_elements(accumulators, [(key, element) for key, bag in bags for element in bag.counts])
