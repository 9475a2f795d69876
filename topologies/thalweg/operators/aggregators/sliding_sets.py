"""A set in a sliding window. Merging sets for each result would cost more the fuller the window is.

So each key has one running set, which elements enter and leave as its window moves. Section 12 of the step's store
holds it, under the length-prefixed key and the number of the field. Under those and a time are the elements of that
millisecond.
"""

from collections.abc import Sequence
from typing import Any, Self

from thalweg.core.batch import Batch
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.elements import ELEMENT_SECTIONS, Bag, ElementStore
from thalweg.operators.aggregators.sets import SetAggregator, opened
from thalweg.operators.storage.codecs import PRESENT
from thalweg.operators.storage.keys import pack_key, pack_time
from thalweg.state.store import KeyValueStore


class SlidingSetAggregator(BatchAggregator[bool]):
    """Runs a `SetAggregator` for sliding windows. Its own accumulators hold nothing, and `slide` decides its result."""

    codec, sections, is_small = PRESENT, ELEMENT_SECTIONS, True

    def __init__(self, inner: SetAggregator, field: int) -> None:
        self._inner, self._field = inner, field.to_bytes(2)

    def keeping_in(self, elements: ElementStore) -> Self:
        kept = super().keeping_in(elements)
        kept._inner = self._inner.keeping_in(elements)
        return kept

    def items(self, batch: Batch) -> list[tuple[bytes, Any]]:
        rows = zip(batch.keys, batch.times, self._inner.items(batch), strict=True)
        return [(self._prefix(key) + pack_time(time), item) for key, time, item in rows]

    def create(self, item: tuple[bytes, Any]) -> bool:
        return self.add(True, item)

    def add(self, accumulator: bool, item: tuple[bytes, Any]) -> bool:
        self._inner.add_to_store(self._bags, b"", [item[0]], [item[1]])
        return True

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        self._inner.add_to_store(self._bags, b"", [moment for moment, _ in items], [item for _, item in items])
        accumulators.update(dict.fromkeys(keys, True))

    def merge(self, accumulators: Sequence[bool]) -> bool:
        return True

    def slide(self, key: bytes, entering: Sequence[int], leaving: Sequence[int]) -> None:
        prefix, bags, inner = self._prefix(key), self._bags, self._inner
        running = opened(bags.get(prefix) or Bag({}), key)
        for time in entering:
            inner.pour(bags.get(prefix + pack_time(time)) or Bag({}), running)
        for time in leaving:
            if bag := bags.get(moment := prefix + pack_time(time)):
                inner.pour(bag, running, -1)
                inner.discard([bag])
                bags.delete(moment)
        inner.check([running])
        if running.counts or running.spilled:
            bags.put(prefix, running)
        else:
            bags.delete(prefix)

    def result(self, accumulator: bool, span: Span = NO_SPAN) -> Any:
        return self._inner.result(self._bags.get(self._prefix(span[0])) or Bag({}))

    @property
    def _bags(self) -> KeyValueStore[Bag]:
        return self._element_store.bags

    def _prefix(self, key: bytes) -> bytes:
        return pack_key(key) + self._field
