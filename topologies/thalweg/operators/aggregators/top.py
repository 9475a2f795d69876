"""The aggregators that keep the best few values."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import chain
from operator import itemgetter
from typing import Any, Final, TypeAlias

from msgspec import ValidationError, msgpack

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.verify import LARGEST_ENTRY
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.columns import ItemColumns
from thalweg.operators.aggregators.ranks import check_same_kinds, kinds_of, rank_all
from thalweg.operators.aggregators.sums import from_plain, to_plain
from thalweg.operators.isolation import for_each_row
from thalweg.operators.nulls import encode_each
from thalweg.operators.operator import Reads
from thalweg.operators.storage.codecs import InternalCodec, decode_stored

Ranked: TypeAlias = tuple[Any, ...]
"""A rank, and after its last part the encoded value."""

_pack: Final = msgpack.Encoder().encode
_unpack_usual: Final = msgpack.Decoder(list[tuple[int | float | bytes, ...]]).decode
_FEW: Final = 32
"""Up to this many are quicker sorted, which is native, than sifted through a heap."""


def _encode(best: list[Ranked]) -> bytes:
    try:
        return _pack(best)
    except OverflowError:
        return _pack([[to_plain(part) if type(part) is int else part for part in ranked] for ranked in best])


def _decode(data: bytes) -> list[Ranked]:
    try:
        return _unpack_usual(data)
    except ValidationError:  # It holds a Decimal or a very large int.
        best = msgpack.decode(data)
        return [tuple(part if type(part) in (float, bytes) else from_plain(part) for part in ranked) for ranked in best]


@dataclass(frozen=True)
class TopAggregator(BatchAggregator[list[Ranked]]):
    """Keeps the `n` values for which `by` is highest, or lowest. The accumulator is a MessagePack array, best first."""

    n: int
    by: Callable[[Any], object]
    values: Codec[Any]
    highest: bool = True
    alone: bool = False
    """Whether the result is the best value itself, and not a list."""

    codec = InternalCodec("top", _encode, _decode)

    def items(self, batch: Batch) -> list[Ranked]:
        ranks = rank_all(for_each_row(self.by, batch.values), highest=self.highest)
        encoded = encode_each(self.values, batch.values)
        if isinstance(ranks, ItemColumns):
            return list(zip(*ranks.columns, encoded, strict=True))
        return [(*rank, data) for rank, data in zip(ranks, encoded, strict=True)]

    def create(self, item: Ranked) -> list[Ranked]:
        return [item]

    def add(self, accumulator: list[Ranked], item: Ranked) -> list[Ranked]:
        if accumulator and accumulator[0][0] != item[0]:
            check_same_kinds(kinds_of(accumulator[0]), kinds_of(item))
        if len(accumulator) < self.n or item < accumulator[-1]:
            accumulator = accumulator.copy()
            insort(accumulator, item)
            del accumulator[self.n :]
        return accumulator

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Ranked]) -> None:
        if not _are_alike([*items, *(best[0] for best in accumulators.values() if best)]):
            super().add_all(accumulators, keys, items)
            return
        rivals, n = defaultdict(list), self.n
        for key, item in zip(keys, items, strict=True):
            rivals[key].append(item)
        for key, own in rivals.items():
            own += accumulators[key] or ()
            accumulators[key] = sorted(own)[:n] if len(own) <= _FEW else nsmallest(n, own)

    def check(self, accumulators: Iterable[list[Ranked]]) -> None:
        # Only one that is anywhere near the limit is worth encoding.
        self.encode_all([best for best in accumulators if _may_be_large(best)])

    def merge(self, accumulators: Sequence[list[Ranked]]) -> list[Ranked]:
        firsts = [best[0] for best in accumulators if best]
        for other in firsts[1:]:
            check_same_kinds(kinds_of(firsts[0]), kinds_of(other))
        return sorted(chain.from_iterable(accumulators))[: self.n]

    def result(self, accumulator: list[Ranked], span: Span = NO_SPAN) -> Any:
        if self.alone:
            return decode_stored(self.values, accumulator[0][-1])
        return [decode_stored(self.values, ranked[-1]) for ranked in accumulator]

    def readable_part(self, accumulator: list[Ranked], reads: Reads) -> list[Ranked] | None:
        readable = [ranked for ranked in accumulator if reads(self.values.decode, ranked[-1])]
        return None if self.alone and not readable else readable


def _are_alike(ranked: list[Ranked]) -> bool:
    """Returns whether all can be compared with each other."""
    firsts = list(map(itemgetter(0), ranked))
    return bytes not in set(map(type, firsts)) or len(set(firsts)) == 1


def _may_be_large(best: list[Ranked]) -> bool:
    parts = list(chain.from_iterable(best))
    return sum(map(len, filter(bytes.__instancecheck__, parts))) + 32 * len(parts) > LARGEST_ENTRY // 2
