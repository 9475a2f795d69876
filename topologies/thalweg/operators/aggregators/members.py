"""A group that knows its members, so that it subtracts exactly what it added, and only if it did."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from msgspec import msgpack

from thalweg.core.batch import Batch
from thalweg.core.verify import check_size, checked_encoder
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.elements import ELEMENT_SECTIONS, ELEMENTS, ElementStore
from thalweg.operators.isolation import RowsFailedError, for_each_row
from thalweg.operators.operator import Reads, Section
from thalweg.operators.originals import Originals
from thalweg.operators.storage.codecs import InternalCodec, decode_stored


class _Group(NamedTuple):
    members: int
    name: bytes
    inner: Any


class _Move(NamedTuple):
    group: bytes
    member: bytes
    data: bytes | None = None
    """The encoded `item`, or `None` if the row leaves."""
    item: Any = None


class MembersAggregator(BatchAggregator[Any]):
    """Adds the rows that join a group to an inner aggregator, and subtracts those that leave.

    A row's value is whether it joins, its value in the table, and its key there. Under that key, a set in the
    `ElementStore` holds the item that was added. An accumulator is a MessagePack array of the number of members, the
    name of that set, and the bytes of the inner accumulator. A group that has become empty gives `None`.
    """

    sections = ELEMENT_SECTIONS
    can_merge = False

    def __init__(self, inner: BatchAggregator[Any]) -> None:
        self._inner = inner
        self._encode_item = checked_encoder(inner.item_codec)
        encode, decode = checked_encoder(inner.codec), inner.codec.decode
        self.codec = InternalCodec(
            "members",
            lambda group: msgpack.encode((group.members, group.name, encode(group.inner))),
            lambda data: _Group((parts := msgpack.decode(data))[0], parts[1], decode(parts[2])),
        )

    def keeping_in(self, elements: ElementStore) -> Self:
        kept = super().keeping_in(elements)
        kept._inner = self._inner.keeping_in(elements)
        return kept

    def items(self, batch: Batch) -> list[_Move]:
        moves = [_Move(group, move[2]) for group, move in zip(batch.keys, batch.values, strict=True)]
        if rows := [row for row, move in enumerate(batch.values) if move[0]]:
            try:
                items = self._inner.items(batch.take(rows).with_values([batch.values[row][1] for row in rows]))
                encoded = for_each_row(self._encode_item, items)
            except RowsFailedError as failed:
                raise RowsFailedError({rows[at]: error for at, error in failed.errors.items()}) from None
            check_size(max(map(len, encoded)))
            for row, data, item in zip(rows, encoded, items, strict=True):
                moves[row] = _Move(*moves[row][:2], data, item)
        return moves

    def originals(self, values: Sequence[Any]) -> Originals | None:
        return self._inner.originals(values)

    def create(self, item: _Move) -> _Group | None:
        if item.data is None:
            return None
        inner, name = self._inner.create(item.item), self._element_store.new_name(item.group)
        self._element_store.entries.put(name + item.member, item.data)
        return _Group(1, name, inner)

    def add(self, accumulator: _Group, item: _Move) -> _Group | None:
        (members, name, inner), entries = accumulator, self._element_store.entries
        if (added := entries.get(place := name + item.member)) is not None:
            entries.delete(place)
            if members == 1:
                self._inner.discard([inner])
                return self.create(item)
            members, inner = members - 1, self._inner.subtract(inner, decode_stored(self._inner.item_codec, added))
        if item.data is not None:
            members, inner = members + 1, self._inner.add(inner, item.item)
            entries.put(place, item.data)
        return _Group(members, name, inner)

    def encode_all(self, accumulators: Sequence[_Group]) -> list[bytes]:
        self._inner.check([group.inner for group in accumulators])
        return super().encode_all(accumulators)

    def result(self, accumulator: _Group, span: Span = NO_SPAN) -> Any:
        return self._inner.result(accumulator.inner)

    def discard(self, accumulators: Iterable[_Group]) -> None:
        for group in accumulators:
            self._element_store.drop(group.name)
            self._inner.discard([group.inner])

    def is_readable(self, section: Section[Any], entry: Any, reads: Reads) -> bool:
        return section is not ELEMENTS or isinstance(entry, int) or reads(self._inner.item_codec.decode, entry)
