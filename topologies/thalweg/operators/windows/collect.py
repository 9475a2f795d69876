"""The fold that keeps every value, one to an entry, so that adding to a long list costs no more than to a short one.

A window's accumulator is only its count. Section 8 holds the values, each under the length-prefixed key, its time and
a sequence number, so a window of any kind is one range. An entry is a MessagePack array: topic, partition, offset and
the encoded value. Section 9 holds the next sequence number, under the empty key.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final, TypeAlias

from msgspec import msgpack

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.verify import verified
from thalweg.operators.keys import SEQUENCE_SIZE, pack_key, pack_sequence, pack_time
from thalweg.operators.operator import StepContext, apply
from thalweg.operators.windows.fold import Fold
from thalweg.operators.windows.folds import NO_SOURCE, CountFold
from thalweg.operators.windows.formats import Layout

_Element: TypeAlias = tuple[str, int, int, bytes]

_ELEMENTS: Final = 8
_SEQUENCE: Final = 9
_ELEMENT: Final[Codec[_Element]] = Layout("element", msgpack.Encoder().encode, msgpack.Decoder(_Element).decode)


class CollectFold(Fold[int]):
    """Lists go by time, then by origin, then by encoded value: by the data alone. Or else `by_arrival`."""

    codec = CountFold.codec

    def __init__(self, ctx: StepContext, store: str, values: Codec[Any], *, by_arrival: bool) -> None:
        super().__init__(ctx)
        self._values = verified(values)
        self._by_arrival = by_arrival
        self._elements = ctx.store(store, _ELEMENT, _ELEMENTS)
        self._sequence = ctx.store(store, CountFold.codec, _SEQUENCE)
        self._next = self._sequence.get(b"") or 0

    def items(self, batch: Batch) -> tuple[Batch, Sequence[Any]]:
        batch, encoded = apply(self.ctx, self._values.encode, batch, batch.values)
        rows = zip(batch.keys, batch.times, batch.sources, batch.offsets, encoded, strict=True)
        return batch, [
            (pack_key(key) + pack_time(time), (*(source or NO_SOURCE), offset, data))
            for key, time, source, offset, data in rows
        ]

    def add(self, accumulator: int | None, item: tuple[bytes, _Element]) -> int:
        self._elements.put(item[0] + pack_sequence(self._next), item[1])
        self._next += 1
        self._sequence.put(b"", self._next)
        return accumulator + 1 if accumulator else 1

    def merged(self, accumulators: Sequence[int]) -> int:
        return sum(accumulators)

    def result(self, accumulator: int, key: bytes, low: int, high: int) -> list[Any]:
        entries = list(self._between(key, low, high))
        if self._by_arrival:
            entries.sort(key=lambda entry: entry[0][-SEQUENCE_SIZE:])
        else:
            entries.sort(key=lambda entry: (entry[0][:-SEQUENCE_SIZE], entry[1]))
        return [self._values.decode(element[3]) for _, element in entries]

    def cost(self, accumulator: int) -> int:
        return accumulator

    def forget(self, spans: Iterable[tuple[bytes, int, int]]) -> None:
        for span in spans:
            self._elements.delete_many([slot for slot, _ in self._between(*span)])

    def _between(self, key: bytes, low: int, high: int) -> Iterator[tuple[bytes, _Element]]:
        prefix = pack_key(key)
        return self._elements.items(prefix + pack_time(low), prefix + pack_time(high + 1))
