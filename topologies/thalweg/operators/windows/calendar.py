"""Windows that are the days, weeks or months of a time zone.

Section 0 holds accumulators, each under its period's number and then the user's key. No bound is stored, so a window
is still that of its date after the zone's rules have changed.

Section 1 holds two marks, which never move back, so that no change of rules opens a window again. Under `closed` is a
period and then a user's key: all that comes before has been emitted. Under `kept` is the first period that still
takes rows.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.periods import Periods
from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.core.values import Windowed
from thalweg.operators.aggregators.aggregator import Span
from thalweg.operators.operator import Operator, Section, StepContext
from thalweg.operators.owners import SlotWide
from thalweg.operators.storage.codecs import RAW
from thalweg.operators.storage.keys import TIME_SIZE, key_after_time, pack_time, unpack_time
from thalweg.operators.windows.base import Timing, WindowOperator, WindowSpec

_MARKS: Final = Section(1, RAW, SlotWide(lambda marks, _: max(marks)))
_CLOSED: Final = b"closed"
_KEPT: Final = b"kept"


@dataclass(frozen=True)
class CalendarWindowSpec(WindowSpec):
    """A window for each of `periods`, kept for `lateness` after it closes so that it can be corrected."""

    periods: Periods
    lateness: int

    def build(self, ctx: StepContext) -> Operator:
        return CalendarWindows(ctx, self)

    def next_window_end(self, watermark: int) -> int:
        return self.periods.start(self.periods.holding(watermark) + 1)

    def window_sections(self, accumulator: Codec[Any]) -> Sequence[Section[Any]]:
        return Section(0, accumulator, key_after_time), _MARKS


class CalendarWindows(WindowOperator):
    """Closes windows in order of period and then of key."""

    def __init__(self, ctx: StepContext, spec: CalendarWindowSpec) -> None:
        super().__init__(ctx, spec)
        self._periods, self._lateness = spec.periods, spec.lateness
        self._store, self._marks = self.stores
        self._closed: bytes = self._marks.get(_CLOSED) or pack_time(NO_TIME)
        self._kept: bytes = self._marks.get(_KEPT) or pack_time(NO_TIME)
        self._deleted_below = b""
        self._next_due = NO_TIME
        self._updated: set[bytes] = set()
        """Until the commit: the entries that have an early or a corrected result due."""

    def late_rows(self, batch: Batch) -> list[int]:
        periods, lateness, kept = self._periods, self._lateness, unpack_time(self._kept)
        first = periods.holding(min(batch.times))
        if first >= kept and max(batch.source_watermarks) < periods.start(first + 1) + lateness:
            return []
        rows = enumerate(zip(periods.holding_each(batch.times), batch.source_watermarks, strict=True))
        return [row for row, (period, mark) in rows if period < kept or mark >= periods.start(period + 1) + lateness]

    def add(self, batch: Batch, items: Sequence[Any]) -> None:
        first, last = self._periods.holding_each((min(batch.times), max(batch.times)))
        prefix, keys = pack_time(first), batch.keys
        if first < last:
            periods = self._periods.holding_each(batch.times)
            prefix, keys = b"", [pack_time(period) + key for period, key in zip(periods, keys, strict=True)]
        self.aggregator.add_to_store(self._store, prefix, keys, items)
        if self.early or pack_time(first) < self._closed:
            store_keys = map(prefix.__add__, keys)
            self._updated.update(store_keys if self.early else filter(self._closed.__gt__, store_keys))

    def on_watermark(self, limit: int) -> bool:
        watermark, periods = self.ctx.watermark, self._periods
        if watermark >= self._next_due:
            first_open, first_kept = periods.holding(watermark), periods.holding(watermark - self._lateness)
            self._post_updates(below=self._closed)
            done = self._close(pack_time(first_open), limit) and self._expire(pack_time(first_kept), limit)
            self._save_marks(for_good=done and watermark >= END_OF_TIME // 2)
            self.flush()
            if not done:
                return False
            self._next_due = min(periods.start(first_open + 1), periods.start(first_kept + 1) + self._lateness)
        return super().on_watermark(limit)

    def before_commit(self) -> None:
        self._post_updates(below=pack_time(END_OF_TIME))
        super().before_commit()

    def kept_windows(self, key: bytes) -> list[Windowed[Any]]:
        windows, at = [], self._kept
        while entries := self._store.scan(at, None, 1):
            period = unpack_time(entries[0][0])
            if (accumulator := self._store.get(store_key := pack_time(period) + key)) is not None:
                windows.append(self._so_far(store_key, accumulator, "on-time" if store_key < self._closed else "early"))
            at = pack_time(period + 1)
        return windows

    def _close(self, first_open: bytes, limit: int) -> bool:
        """Emits the next results that are due, and returns whether those were the last."""
        if self._closed >= first_open:
            return True
        entries, more = self._page(self._closed, first_open, limit)
        for store_key, accumulator in entries:
            self._post(store_key, accumulator, "on-time")
            self._updated.discard(store_key)
        self._closed = entries[-1][0] + b"\0" if more else first_open
        if not self._lateness:
            self._delete(entries)
        return not more

    def _expire(self, first_kept: bytes, limit: int) -> bool:
        """Deletes the next windows that were kept only for corrections, and returns whether those were the last."""
        self._kept = max(self._kept, first_kept)
        if not self._lateness or self._deleted_below >= self._kept:
            return True
        entries, more = self._page(self._deleted_below, self._kept, limit)
        self._delete(entries)
        self._deleted_below = entries[-1][0] if more else self._kept
        return not more

    def _page(self, start: bytes, end: bytes, limit: int) -> tuple[list[tuple[bytes, Any]], bool]:
        entries, more = self._store.page(start, end, limit)
        affordable = bisect_left(self.aggregator.running_costs([accumulator for _, accumulator in entries]), limit) + 1
        return entries[:affordable], more or affordable < len(entries)

    def _delete(self, entries: list[tuple[bytes, Any]]) -> None:
        self._store.delete_many([store_key for store_key, _ in entries])
        self.aggregator.discard(accumulator for _, accumulator in entries)
        self.aggregator.forget(self._span(store_key) for store_key, _ in entries)

    def _save_marks(self, *, for_good: bool) -> None:
        if for_good:
            self._marks.delete_many([_CLOSED, _KEPT])
        elif self.ctx.watermark > NO_TIME // 2:
            self._marks.put_many([(_CLOSED, self._closed), (_KEPT, self._kept)])

    def _post_updates(self, *, below: bytes) -> None:
        for store_key in sorted(filter(below.__gt__, self._updated)):
            self._updated.remove(store_key)
            self._post(store_key, self._store.get(store_key), "corrected" if store_key < self._closed else "early")

    def _post(self, store_key: bytes, accumulator: Any, timing: Timing) -> None:
        window = self._so_far(store_key, accumulator, timing)
        self.post(store_key[TIME_SIZE:], window, window.end - 1)

    def _so_far(self, store_key: bytes, accumulator: Any, timing: Timing) -> Windowed[Any]:
        span = self._span(store_key)
        return Windowed(span[1], span[2] + 1, self.result_so_far([accumulator], span), timing)

    def _span(self, store_key: bytes) -> Span:
        period = unpack_time(store_key)
        return store_key[TIME_SIZE:], self._periods.start(period), self._periods.start(period + 1) - 1
