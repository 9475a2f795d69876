"""Sliding windows: one for each moment at which a record enters or leaves the last `size` milliseconds.

Section 0 holds an accumulator for each millisecond in which a key has rows, under the length-prefixed key and the
time. Section 2 is a timer queue of the windows' ends: `t`, when that millisecond enters, and `t + 1 + size`, when it
has left.

Merging a window's entries afresh each time would cost more the fuller it is. So each key's last closed window is a
queue of two stacks, split at a time, `turned`. An entry up to `turned` has been replaced by the merge of itself and
all after it up to `turned`. The entries after `turned` are as they came, and section 3 holds their merge, under the
key. A window is then its first entry merged with that. Once the last turned entry has left, the others are turned,
newest first. Section 1 holds, under the key, `turned` and then the time from which the turning is done, which is
`NO_TIME` except while a long one is spread over several calls.

If the aggregator keeps sets, section 4 holds the end of each key's last closed window, up to which they have slid.

A merge that failed is stored as a marker and its error, in the form of `or_failed`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.core.values import Windowed
from thalweg.operators.aggregators.guarded import or_failed
from thalweg.operators.operator import Operator, Section, StepContext
from thalweg.operators.storage.codecs import INTEGER, RAW
from thalweg.operators.storage.keys import TIME_SIZE, length_led_key, pack_key, pack_time, unpack_time, whole_key
from thalweg.operators.windows.base import WindowOperator, WindowSpec
from thalweg.operators.windows.timer_queue import TIMERS, TimerQueue


@dataclass(frozen=True)
class SlidingWindowSpec(WindowSpec):
    """Sliding windows that reach back `size` from their end."""

    accumulator_sections = (0, 3)

    size: int

    def build(self, ctx: StepContext) -> Operator:
        return SlidingWindows(ctx, self)

    def window_sections(self, accumulator: Codec[Any]) -> Sequence[Section[Any]]:
        # Merges are stored, so one that fails is too, for as long as windows include it.
        accumulator = or_failed(accumulator) if self.aggregator.can_fail else accumulator
        entries, backs = Section(0, accumulator, length_led_key), Section(3, accumulator, whole_key)
        return entries, Section(1, RAW, whole_key), TIMERS, backs, Section(4, INTEGER, whole_key)


class SlidingWindows(WindowOperator):
    """Moves each key's window on from timer to timer, at a few merges for each row."""

    def __init__(self, ctx: StepContext, spec: SlidingWindowSpec) -> None:
        super().__init__(ctx, spec)
        self._size = spec.size
        self._entries, self._splits, timers, self._backs, self._reached = self.stores[:5]
        self._timers = TimerQueue(timers)
        self._changed: dict[bytes, set[int]] = {}

    def add(self, batch: Batch, items: Sequence[Any]) -> None:
        self.aggregator.add_to_store(self._entries, b"", list(map(entry_key, batch.keys, batch.times)), items)
        for key, time in dict.fromkeys(zip(batch.keys, batch.times, strict=True)):
            self._timers.add(time, key)
            self._timers.add(time + 1 + self._size, key)
            if self.early:
                self._changed.setdefault(key, set()).add(time)

    def on_watermark(self, limit: int) -> bool:
        done = self._timers.run(self.ctx.watermark, limit, partial(self._close, limit))
        self.flush()
        return self.sweep(limit) and done

    def before_commit(self) -> None:
        self._timers.save()
        changed, self._changed = self._changed, {}
        for key, new in changed.items():
            times = sorted(new)
            windows = self._open_windows(key, times[0], times[-1] + 1 + self._size)
            # It has changed if it holds a new row, and is new if one has just left it.
            due = (each for each in windows if bisect_left(times, each[0] - 1) < bisect_right(times, each[1]))
            for result in self._early(key, due):
                self.post(key, result, result.end)
        super().before_commit()

    def kept_windows(self, key: bytes) -> list[Windowed[Any]]:
        return list(self._early(key, self._open_windows(key, NO_TIME, END_OF_TIME)))

    def _early(self, key: bytes, windows: Iterable[tuple[int, int, Any]]) -> Iterator[Windowed[Any]]:
        """Yields the results of some of a key's `_open_windows`, which are given in order."""
        if (elements := self.aggregator.elements) is None:
            for start, end, accumulator in windows:
                yield Windowed(start, end, self.result(accumulator, (key, start, end)), "early")
            return
        entries = self._entries.items(entry_key(key, NO_TIME), entry_key(key, END_OF_TIME))
        times, reached = [time_of(store_key) for store_key, _ in entries], self._reached.get(key)
        left, entered = 0, 0 if reached is None else bisect_right(times, reached)
        with elements.trial():
            for start, end, accumulator in windows:
                first, stop = bisect_left(times, start), bisect_right(times, end)
                self.aggregator.slide(key, times[entered:stop], times[left:first])
                left, entered = first, stop
                yield Windowed(start, end, self.result(accumulator, (key, start, end)), "early")

    def _close(self, limit: int, end: int, key: bytes) -> int | None:
        """Moves a key's window on to `end` and emits it, unless there are more than `limit` entries to turn."""
        front, work = self._move(limit, end, key)
        if front is None or work is None:
            return work
        start, whole = end - self._size, self._whole(key, front)
        self.post(key, Windowed(start, end, self.result(whole, (key, start, end))), end)
        return work + self.aggregator.cost(whole)

    def _move(self, limit: int, end: int, key: bytes) -> tuple[Any, int | None]:
        """Returns the first entry of the window at `end`, if it has one, and the work, or `None` if more is to do."""
        aggregator, start = self.aggregator, end - self._size
        first, entering = self._first_entry(key, end), self._entries.get(entry_key(key, end))
        front, work = None, 1
        if first:
            first_key, front = first
            turned, done_from = self._split(key)
            if turned < time_of(first_key) or done_from != NO_TIME:
                front, work = self._turn(key, start, end, done_from, limit)
                if front is None:
                    return None, None
            elif entering is not None:
                back = self._backs.get(key)
                self._backs.put(key, aggregator.merge_to_store([entering] if back is None else [back, entering]))
        else:
            self._splits.delete(key)
        if leaves := self._entries.get(left := entry_key(key, start - 1)) is not None:
            self._entries.delete(left)
            aggregator.forget([(key, start - 1, start - 1)])
        if aggregator.elements:
            aggregator.slide(key, [] if entering is None else [end], [start - 1] if leaves else [])
            if first:
                self._reached.put(key, end)
            else:
                self._reached.delete(key)
        return front, work

    def _first_entry(self, key: bytes, end: int) -> tuple[bytes, Any] | None:
        found = self._entries.scan(entry_key(key, end - self._size), entry_key(key, end + 1), 1)
        return found[0] if found else None

    def _whole(self, key: bytes, front: Any) -> Any:
        back = self._backs.get(key)
        return self.aggregator.merge([front] if back is None else [front, back])

    def _turn(self, key: bytes, start: int, end: int, done_from: int, limit: int) -> tuple[Any, int]:
        """Turns some more of a window. Returns its merge, or `None` if entries are left, and how many it turned."""
        if done_from == NO_TIME:
            done_from, later = end + 1, None
            if self._backs.get(key) is not None:
                self._backs.delete(key)
        else:
            later = self._entries.get(entry_key(key, done_from))
        entries, more = self._entries.page(entry_key(key, start), entry_key(key, done_from), limit + 1, reverse=True)
        turning = entries[:limit]
        for store_key, accumulator in turning:
            if later is not None:
                accumulator = self.aggregator.merge_to_store([accumulator, later])
                self._entries.put(store_key, accumulator)
            later = accumulator
        finished = not more and len(entries) <= limit
        self._splits.put(key, pack_time(end) + pack_time(NO_TIME if finished else time_of(turning[-1][0])))
        return later if finished else None, len(entries)

    def _open_windows(self, key: bytes, low: int, high: int) -> Iterator[tuple[int, int, Any]]:
        """Yields the bounds and a fresh accumulator of each open window that ends from `low` to `high`.

        It does on a list what `_close` does in the store. If those are one time, a window is taken to end there.
        """
        merge, size, low = self.aggregator.merge, self._size, max(low, self.ctx.watermark)
        if low > high:
            return
        entries = list(self._entries.items(entry_key(key, low - size - 1), entry_key(key, high + 1)))
        times, parts = [time_of(store_key) for store_key, _ in entries], [part for _, part in entries]

        def turn(first: int, last: int) -> None:
            for index in reversed(range(first, last)):
                parts[index] = merge(parts[index : index + 2])

        turned, done_from = self._split(key)
        split = taken = bisect_right(times, turned)
        turn(0, bisect_left(times, done_from))
        back: list[Any] = []
        for end in [low] if low == high else sorted({*times, *(time + 1 + size for time in times)}):
            first, stop = bisect_left(times, end - size), bisect_right(times, end)
            if not low <= end <= high or first == stop:
                continue
            if first >= split:
                turn(first, stop - 1)
                split, back = stop, []
            elif taken < stop:
                back = [merge(back + parts[taken:stop])]
            taken = stop
            yield end - size, end, merge([parts[first], *back])

    def _split(self, key: bytes) -> tuple[int, int]:
        data = self._splits.get(key)
        return (NO_TIME, NO_TIME) if data is None else (unpack_time(data), unpack_time(data, TIME_SIZE))


def entry_key(key: bytes, time: int) -> bytes:
    return pack_key(key) + pack_time(time)


def time_of(store_key: bytes) -> int:
    return unpack_time(store_key, len(store_key) - TIME_SIZE)
