"""The aggregators that keep every value, one to an entry, so that a long list is no dearer to add to.

A window's accumulator is only its count. Section 8 holds the values, each under the length-prefixed key and more:

- For a window in time, its time and a sequence number, so a window of any kind is one range. The entry is a
  MessagePack array of topic, partition, offset and the encoded value. Section 9 holds the next sequence number, under
  the empty key. A calendar window's number comes before the time.
- For a window of so many records, its place in the window. The entry is the encoded value.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import accumulate
from typing import Any, Self, TypeAlias

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.periods import Periods
from thalweg.core.verify import check_size
from thalweg.operators.aggregators.aggregator import NO_SOURCE, NO_SPAN, BatchAggregator, Span
from thalweg.operators.nulls import encode_each
from thalweg.operators.operator import Reads, Section
from thalweg.operators.owners import HIGHEST
from thalweg.operators.storage.codecs import INTEGER, RAW, Packed
from thalweg.operators.storage.keys import SEQUENCE_SIZE, length_led_key, pack_key, pack_sequence, pack_time
from thalweg.state.disk import after_prefix
from thalweg.state.store import KeyValueStore

_Element: TypeAlias = tuple[str, int, int, bytes]


class _Collect(BatchAggregator[int]):
    """Its values are in a store, so only the copy that `open` returns can be added to or read."""

    codec = INTEGER
    can_fail = False

    def __init__(self, values: Codec[Any]) -> None:
        self._values = values
        self._stores: Sequence[KeyValueStore[Any]] = ()

    def open(self, stores: Sequence[KeyValueStore[Any]]) -> Self:
        opened = copy(self)
        opened._stores = stores
        return opened

    def create(self, item: Any) -> int:
        return self.add(0, item)

    def merge(self, accumulators: Sequence[int]) -> int:
        return sum(accumulators)

    def size(self, accumulator: int) -> int:
        return accumulator * self._stores[0].mean_size

    def cost(self, accumulator: int) -> int:
        return accumulator

    def running_costs(self, accumulators: Sequence[int]) -> Sequence[int]:
        return list(accumulate(accumulators))

    def forget(self, spans: Iterable[Span]) -> None:
        for span in spans:
            self._stores[0].delete_many([store_key for store_key, _ in self._entries(*span)])

    def _encoded(self, batch: Batch) -> list[bytes]:
        encoded = encode_each(self._values, batch.values)
        check_size(max(map(len, encoded)))
        return encoded

    @abstractmethod
    def _entries(self, key: bytes, low: int, high: int) -> Iterator[tuple[bytes, Any]]: ...


class CollectByTime(_Collect):
    """Lists a window's values by time, then by origin, then by encoded value, so that arrival order plays no part."""

    sections = (Section(8, Packed[_Element](_Element), length_led_key), Section(9, INTEGER, HIGHEST))
    _next = 0

    def open(self, stores: Sequence[KeyValueStore[Any]]) -> Self:
        opened = super().open(stores)
        opened._next = stores[1].get(b"") or 0
        return opened

    def items(self, batch: Batch) -> Sequence[Any]:
        rows = zip(self._places(batch), batch.sources, batch.offsets, self._encoded(batch), strict=True)
        return [(place, (*(source or NO_SOURCE), offset, data)) for place, source, offset, data in rows]

    def add(self, accumulator: int, item: tuple[bytes, _Element]) -> int:
        elements, sequence = self._stores
        elements.put(item[0] + pack_sequence(self._next), item[1])
        self._next += 1
        sequence.put(b"", self._next)
        return accumulator + 1

    def result(self, accumulator: int, span: Span = NO_SPAN) -> list[Any]:
        entries = sorted((store_key[:-SEQUENCE_SIZE], element) for store_key, element in self._entries(*span))
        return [self._values.decode(element[3]) for _, element in entries]

    def is_readable(self, section: Section[Any], entry: Any, reads: Reads) -> bool:
        return section is not self.sections[0] or reads(self._values.decode, entry[3])

    def _places(self, batch: Batch) -> list[bytes]:
        return [pack_key(key) + pack_time(time) for key, time in zip(batch.keys, batch.times, strict=True)]

    def _entries(self, key: bytes, low: int, high: int) -> Iterator[tuple[bytes, _Element]]:
        prefix = pack_key(key)
        return self._stores[0].items(prefix + pack_time(low), prefix + pack_time(high + 1))


class CollectByPeriod(CollectByTime):
    """Lists the values of a calendar window. Each stays in its window even if a change of rules moves the bounds."""

    def __init__(self, values: Codec[Any], periods: Periods) -> None:
        super().__init__(values)
        self._periods = periods

    def _places(self, batch: Batch) -> list[bytes]:
        rows = zip(batch.keys, self._periods.holding_each(batch.times), batch.times, strict=True)
        return [pack_key(key) + pack_time(period) + pack_time(time) for key, period, time in rows]

    def _entries(self, key: bytes, low: int, high: int) -> Iterator[tuple[bytes, _Element]]:
        prefix = pack_key(key) + pack_time(self._periods.holding(low))
        return self._stores[0].items(prefix, after_prefix(prefix))


class CollectByArrival(_Collect):
    """Lists values as they arrived, for a key that has one window at a time.

    Each window reuses the store keys of the one before, so deletions do not pile up.
    """

    sections = (Section(8, RAW, length_led_key),)

    def items(self, batch: Batch) -> Sequence[Any]:
        return list(zip(batch.keys, self._encoded(batch), strict=True))

    def add(self, accumulator: int, item: tuple[bytes, bytes]) -> int:
        self._stores[0].put(pack_key(item[0]) + pack_sequence(accumulator), item[1])
        return accumulator + 1

    def result(self, accumulator: int, span: Span = NO_SPAN) -> list[Any]:
        return [self._values.decode(data) for _, data in self._entries(*span)]

    def is_readable(self, section: Section[Any], entry: Any, reads: Reads) -> bool:
        return reads(self._values.decode, entry)

    def _entries(self, key: bytes, low: int, high: int) -> Iterator[tuple[bytes, bytes]]:
        prefix = pack_key(key)
        return self._stores[0].items(prefix, after_prefix(prefix))
