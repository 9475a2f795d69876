"""`look_back`: each row, with the result of the sliding window that ends at its time.

Sections 0 to 4 are those of sliding windows. Section 5 holds the rows that wait for the watermark, each under the
length-prefixed key, its time, what breaks ties as in a `Sorter`, and a number that tells equal rows apart. Section 6
has the key whose rows of one millisecond are leaving over several calls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.operators.aggregators.guarded import Failed
from thalweg.operators.operator import BATCH_BYTES, BATCH_ROWS, Operator, Reads, Section, StepContext
from thalweg.operators.storage.codecs import PRESENT, Packed
from thalweg.operators.storage.keys import length_led_key, pack_sequence, whole_key
from thalweg.operators.storage.rows import VALUE, Row, emit_joined, to_batch, to_rows
from thalweg.operators.storage.sorter import tie_breaker
from thalweg.operators.windows.sliding import SlidingWindows, SlidingWindowSpec, entry_key, time_of
from thalweg.state.disk import after_prefix

_WAITING: Final = Section(5, Packed[Row](Row), length_led_key)
_LEAVING: Final = Section(6, PRESENT, whole_key)


@dataclass(frozen=True)
class LookBackSpec(SlidingWindowSpec):
    """A step that emits `fn` of each row's value and of the aggregate of its key over the last `size`."""

    holds_windows = False

    value: Codec[Any]
    fn: Callable[[Any, Any], Any]
    overtaking: bool

    def build(self, ctx: StepContext) -> Operator:
        return LookBack(ctx, self)

    def window_sections(self, accumulator: Codec[Any]) -> Sequence[Section[Any]]:
        return *super().window_sections(accumulator), _WAITING, _LEAVING

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        if section is _WAITING:
            return entry if reads(self.value.decode, entry[VALUE]) else None
        return super().readable_part(store, section, key, entry, reads)


class _Raising:
    """Makes a row that cannot be stored fail the attempt that it is part of."""

    def reject(self, batch: Batch, row: int, error: Exception) -> None:
        raise error


class LookBack(SlidingWindows):
    """Keeps each row until the window that ends at its time closes, and emits the row in place of that window."""

    def __init__(self, ctx: StepContext, spec: LookBackSpec) -> None:
        super().__init__(ctx, spec)
        self._spec = spec
        self._waiting, self._leaving = self.stores[-2:]
        self._rows: list[Row] = []
        self._aggregates: list[Any] = []
        self._held_bytes = 0

    def add(self, batch: Batch, items: Sequence[Any]) -> None:
        _, rows = to_rows(_Raising(), batch, self._spec.value)
        super().add(batch, items)
        serials: dict[bytes, int] = {}
        for key, time, row in zip(batch.keys, batch.times, rows, strict=True):
            place = entry_key(key, time) + tie_breaker(row, self._spec.overtaking)
            serial = serials.get(place, 0)
            while self._waiting.get(store_key := place + pack_sequence(serial)) is not None:
                serial += 1
            self._waiting.put(store_key, row)
            serials[place] = serial + 1

    def query(self, store: str, key: bytes) -> Any:
        """Returns the aggregate as of the watermark, or as of the key's newest row if that is later."""
        newest = self._entries.scan(entry_key(key, NO_TIME), entry_key(key, END_OF_TIME), 1, reverse=True)
        if not newest:
            return None
        now = max(time_of(newest[0][0]), self.ctx.watermark)
        results = [window.value for window in self._early(key, self._open_windows(key, now, now))]
        if results and isinstance(results[0], Failed):
            raise results[0].error
        return results[0] if results else None

    def flush(self) -> None:
        if self._rows:
            rows, aggregates = self._rows, self._aggregates
            self._rows, self._aggregates, self._held_bytes = [], [], 0
            values = [self._spec.value.decode(row[VALUE]) for row in rows]
            emit_joined(self.ctx, self._joined, to_batch(rows, values), list(zip(values, aggregates, strict=True)))

    def _joined(self, value: Any, aggregate: Any) -> Any:
        if type(aggregate) is Failed:
            raise aggregate.error
        return self._spec.fn(value, aggregate)

    def _close(self, limit: int, end: int, key: bytes) -> int | None:
        resumed = self._leaving.get(key) and self._first_entry(key, end)
        front, work = (resumed[1], 0) if resumed else self._move(limit, end, key)
        if work is None or self._entries.get(moment := entry_key(key, end)) is None:
            return work
        whole = self._whole(key, front)
        aggregate = self.aggregator.result(whole, (key, end - self._size, end))
        rows, more = self._waiting.page(moment, after_prefix(moment), limit + 1)
        self._waiting.delete_many([store_key for store_key, _ in rows])
        for _, row in rows:
            self._rows.append(row)
            self._aggregates.append(aggregate)
            self._held_bytes += len(row[VALUE]) + self._entries.mean_size
            if len(self._rows) >= BATCH_ROWS or self._held_bytes >= BATCH_BYTES:
                self.flush()
        if more:
            self._leaving.put(key, True)
            return None
        if resumed:
            self._leaving.delete(key)
        return work + len(rows)
