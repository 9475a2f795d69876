"""Distinct counts in a table, whose accumulators are read from their bytes for each batch, and written again.

To decode and encode every element of a key's set costs far more than to add one. So these sets stay as bytes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from operator import itemgetter
from typing import Any, Final, Self

from msgspec import msgpack

from thalweg.core.batch import Batch
from thalweg.operators.aggregators import sets
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.columns import columns_of
from thalweg.operators.aggregators.elements import BAG, ELEMENT_SECTIONS, Bag, ElementStore, Spilled
from thalweg.operators.aggregators.fields import FieldsAggregator
from thalweg.operators.aggregators.sets import Item, SetAggregator
from thalweg.operators.storage.codecs import InternalCodec

_pack: Final = msgpack.Encoder().encode
_unpack_spilled: Final = msgpack.Decoder(Spilled).decode

# MessagePack starts a map of under 16 entries with one byte, and a longer one with a marker and two bytes.
_SHORT_MAP, _LONG_MAP, _SPILLED = 0x80, 0xDE, 0x90 + len(Spilled._fields)
_HEADS: Final = [bytes([_SHORT_MAP + n] if n < 16 else [_LONG_MAP, 0, n]) for n in range(sets.MOST_HELD + 1)]
_EMPTY: Final = _HEADS[0]
_FIRST_BYTES: Final = frozenset([_SPILLED, *(head[0] for head in _HEADS)])
_ONCE: Final = _pack(1)


class _PackedCodec(InternalCodec[bytes]):
    def __init__(self) -> None:
        super().__init__("packed bag", bytes, lambda data: self.decode_all([data])[0])

    def encode_all(self, values: Sequence[bytes]) -> list[bytes]:
        return list(values)

    def decode_all(self, encoded: Sequence[bytes]) -> list[bytes]:
        if not _FIRST_BYTES.issuperset(map(itemgetter(0), encoded)):
            raise ValueError("the accumulator is not a set")
        return list(encoded)


def with_packed_sets(aggregator: BatchAggregator[Any]) -> BatchAggregator[Any]:
    """Returns an aggregator with the same results and stored bytes, for a table that never drops an accumulator."""
    if type(aggregator) is SetAggregator and not aggregator.counts_repeats:
        return PackedSetAggregator(aggregator)
    if type(aggregator) is FieldsAggregator:
        return aggregator.with_fields({name: with_packed_sets(part) for name, part in aggregator.fields.items()})
    return aggregator


class PackedSetAggregator(BatchAggregator[bytes]):
    """Counts distinct elements. An accumulator is the encoding of a closed `Bag`, and its key is the user's."""

    codec = _PackedCodec()
    sections = ELEMENT_SECTIONS
    can_merge, is_small = False, True

    def __init__(self, inner: SetAggregator) -> None:
        self.inner = inner

    def keeping_in(self, elements: ElementStore) -> Self:
        kept = super().keeping_in(elements)
        kept.inner = self.inner.keeping_in(elements)
        return kept

    def items(self, batch: Batch) -> Sequence[Item]:
        return self.inner.items(batch)

    def create(self, item: Item) -> bytes:
        return self.add(_EMPTY, item)

    def add(self, accumulator: bytes, item: Item) -> bytes:
        self.add_all(accumulators := {item[0]: accumulator}, [item[0]], [item])
        return accumulators[item[0]]

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Item]) -> None:
        elements = columns_of(items, 2)[1]
        self.add_elements(accumulators, compress(zip(keys, elements, strict=True), elements))

    def add_elements(self, accumulators: dict[bytes, Any], pairs: Iterable[tuple[bytes, bytes]]) -> None:
        """Adds each element to the set of the key that it is paired with."""
        if None in accumulators.values():
            accumulators.update({key: _EMPTY for key, old in accumulators.items() if old is None})
        for_spilled: defaultdict[bytes, dict[bytes, int]] = defaultdict(dict)
        in_doubt: defaultdict[bytes, dict[bytes, int]] = defaultdict(dict)
        for key, element in pairs:
            data = accumulators[key]
            if (head := data[0]) == _SPILLED:
                for_spilled[key][element] = 1
                continue
            size, start = (data[2], 3) if head == _LONG_MAP else (head - _SHORT_MAP, 1)
            # If its bytes are nowhere in the set's, it is new. If they are, they might still be part of another's.
            if key in in_doubt or size >= sets.MOST_HELD or data.find(packed := _pack(element)) >= 0:
                in_doubt[key][element] = 1
            elif len(grown := _HEADS[size + 1] + data[start:] + packed + _ONCE) <= sets.MOST_BYTES_HELD:
                accumulators[key] = grown
            else:
                in_doubt[key][element] = 1
        self._add_decoded(accumulators, in_doubt)
        if for_spilled:
            self._add_spilled(accumulators, for_spilled)

    def result(self, accumulator: bytes, span: Span = NO_SPAN) -> int:
        return self.results([accumulator])[0]

    def results(self, accumulators: Sequence[bytes]) -> list[int]:
        return [
            head - _SHORT_MAP
            if (head := data[0]) < _SPILLED
            else (data[2] if head == _LONG_MAP else _unpack_spilled(data).distinct)
            for data in accumulators
        ]

    def _add_decoded(self, accumulators: dict[bytes, Any], added: dict[bytes, dict[bytes, int]]) -> None:
        olds = BAG.decode_all([accumulators[key] for key in added])
        bags = [Bag(old.counts | new, None, key) for old, (key, new) in zip(olds, added.items(), strict=True)]
        accumulators.update(zip(added, self.inner.encode_all(bags), strict=True))

    def _add_spilled(self, accumulators: dict[bytes, Any], added: dict[bytes, dict[bytes, int]]) -> None:
        """Looks up the elements of all the sets together, so that those which are not cached take one disk read."""
        entries = self._element_store.entries
        spilled = {key: _unpack_spilled(accumulators[key]) for key in added}
        owners = {spilled[key].name + element: key for key, elements in added.items() for element in elements}
        new = [place for place, old in zip(owners, entries.get_many(list(owners)), strict=True) if not old]
        entries.put_many(zip(new, repeat(1)))
        for key, more in Counter(map(owners.__getitem__, new)).items():
            name, total, distinct, chosen, below = spilled[key]
            accumulators[key] = _pack((name, total + more, distinct + more, chosen, below))
