"""The aggregators that read a table's changes: a key's latest value, and a group that rows join and leave."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from thalweg.core.codec import Codec
from thalweg.core.verify import checked_encoder, encode_all_checked
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.nulls import has_null
from thalweg.operators.originals import Originals
from thalweg.operators.storage.codecs import InternalCodec
from thalweg.operators.storage.keys import SEQUENCE_SIZE, pack_sequence, unpack_sequence
from thalweg.state.store import KeyValueStore


class LatestAggregator(BatchAggregator[Any]):
    """Keeps the last value, and gives `None` for a null one, which deletes the key.

    An accumulator is the value's bytes, and the value itself if it came in this batch. So a row that is about to be
    replaced is never decoded.
    """

    codec = InternalCodec[Any]("latest", lambda latest: latest[0], lambda data: (data, None))
    can_merge = False

    def __init__(self, values: Codec[Any]) -> None:
        self._values, self._encode = values, checked_encoder(values)

    def create(self, item: Any) -> Any:
        return None if item is None else (self._encode(item), item)

    def add(self, accumulator: Any, item: Any) -> Any:
        return None if item is None else (self._encode(item), item)

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        if not has_null(items):
            with suppress(Exception):
                latest = zip(encode_all_checked(self._values, items), items, strict=True)
                accumulators.update(zip(keys, latest, strict=True))
                return
        super().add_all(accumulators, keys, items)

    def result(self, accumulator: Any, span: Span = NO_SPAN) -> Any:
        return accumulator[1]

    def read(self, data: bytes) -> Any:
        return self._values.decode(data)


class GroupAggregator(BatchAggregator[Any]):
    """Adds the rows that join a group to an inner aggregator, and subtracts those that leave.

    An item is whether the row joins, and its value. An accumulator is the number of rows, stored in 8 bytes, and then
    the inner accumulator. A group that has become empty gives `None`, which deletes it.
    """

    can_merge = False

    def __init__(self, inner: BatchAggregator[Any]) -> None:
        self._inner, self.changes_in_place = inner, inner.changes_in_place
        encode, decode = checked_encoder(inner.codec), inner.codec.decode
        self.codec = InternalCodec(
            "group",
            lambda group: pack_sequence(group[0]) + encode(group[1]),
            lambda data: (unpack_sequence(data), decode(data[SEQUENCE_SIZE:])),
        )

    def open(self, stores: Sequence[KeyValueStore[Any]]) -> GroupAggregator:
        return GroupAggregator(self._inner.open(stores))

    def originals(self, values: Sequence[Any]) -> Originals | None:
        return self._inner.originals(values)

    def create(self, item: tuple[bool, Any]) -> Any:
        return (1, self._inner.create(item[1])) if item[0] else None

    def add(self, accumulator: Any, item: tuple[bool, Any]) -> Any:
        (members, inner), (joins, value) = accumulator, item[:2]
        if joins:
            return members + 1, self._inner.add(inner, value)
        # This is called for the last row too: a row that could not be added must fail again, not empty the group.
        inner = self._inner.subtract(inner, value)
        return (members - 1, inner) if members > 1 else None

    def result(self, accumulator: Any, span: Span = NO_SPAN) -> Any:
        return self._inner.result(accumulator[1])
