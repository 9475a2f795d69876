"""Tumbling and hopping windows.

Section 0 holds accumulators, each under a time and then the user's key. The time is that of a pane, so a row changes
one entry however many windows hold it, and a window is the merge of its panes. If the aggregator cannot merge freely,
the time is a window's start, and a row is added to each of its windows. For tumbling windows the two are the same.

Section 1 holds the cursor, under the empty key: a window's end, then a user's key. All that comes before has been
emitted. There is no cursor while section 0 is empty.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from heapq import merge as in_order
from itertools import chain, repeat
from operator import add, itemgetter
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.time import NO_TIME
from thalweg.core.values import Windowed
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.partials import decode_partials
from thalweg.operators.isolation import RowsFailedError, isolate_failures
from thalweg.operators.operator import BATCH_BYTES, Operator, Section, StepContext
from thalweg.operators.owners import ALIKE
from thalweg.operators.storage.codecs import RAW
from thalweg.operators.storage.keys import TIME_SIZE, key_after_time, pack_time, unpack_time
from thalweg.operators.storage.rows import rows_behind
from thalweg.operators.windows.base import Timing, WindowOperator, WindowSpec
from thalweg.operators.windows.grid import Grid
from thalweg.operators.windows.rolling import MANY_PANES, Pane, RollingMerges, merged_windows
from thalweg.state.store import PAGE_BYTES

ACCUMULATORS: Final = 0
CURSOR: Final = 1
_ACCUMULATOR: Final = itemgetter(1)
_SHORTEST_PAGE: Final = 32
"""Reading fewer entries of a pane than this would spend most of the time on seeks."""


@dataclass(frozen=True)
class FixedWindowSpec(WindowSpec):
    """Tumbling or hopping windows, each kept for `lateness` after it closes so that it can be corrected."""

    grid: Grid
    lateness: int

    def build(self, ctx: StepContext) -> Operator:
        return FixedWindows(ctx, self)

    def next_window_end(self, watermark: int) -> int:
        return self.grid.end_after(watermark)

    def window_sections(self, accumulator: Codec[Any]) -> Sequence[Section[Any]]:
        return Section(ACCUMULATORS, accumulator, key_after_time), Section(CURSOR, RAW, ALIKE)


class FixedWindows(WindowOperator):
    """Closes windows in order of end and then of key, with a stored cursor that says how far it has come."""

    def __init__(self, ctx: StepContext, spec: FixedWindowSpec) -> None:
        super().__init__(ctx, spec)
        self._grid = grid = spec.grid
        self._lateness = spec.lateness
        self._overlap = grid.step < grid.size
        self._by_panes = self._overlap and self.aggregator.merges_freely
        # A window's entries have times in [start, start + reach).
        self._reach = grid.size if self._by_panes else 1
        self._store, self._cursor = self.stores
        self._rolls = self._by_panes and self.aggregator.can_regroup and grid.size >= MANY_PANES * grid.step
        self._rolling = RollingMerges(self._store, grid, self.aggregator.merge) if self._rolls else None
        saved: bytes | None = self._cursor.get(b"")
        self._has_cursor = saved is not None
        self._end, self._from_key = (unpack_time(saved), saved[TIME_SIZE:]) if saved else (NO_TIME, b"")
        self._expired_below = b""
        self._expire_at = NO_TIME
        # Until the commit: the keys with an early result due, by pane, and with corrected ones, by their starts.
        self._changed: defaultdict[int, set[bytes]] = defaultdict(set)
        self._corrected: defaultdict[range, set[bytes]] = defaultdict(set)

    def late_rows(self, batch: Batch) -> list[int]:
        grid, lateness, watermark = self._grid, self._lateness, self.ctx.watermark
        if max(max(batch.source_watermarks), watermark) < grid.end_after(batch.time_span()[0]) + lateness:
            return []
        times, source_watermarks = batch.times, batch.source_watermarks
        behind = rows_behind(batch, watermark)
        return [at for at in behind if max(source_watermarks[at], watermark) >= grid.end_after(times[at]) + lateness]

    def add(self, batch: Batch, items: Sequence[Any]) -> None:
        self._add_with(self.aggregator, batch, items)

    def merge_partials(self, batch: Batch) -> int:
        late = self.late_rows(batch)
        for part, _ in isolate_failures(self.ctx, batch.without(late) if late else batch, self._merge):
            self.sweep(len(part))
        return sum(batch.values[row][0] for row in late)

    def _merge(self, batch: Batch) -> None:
        assert self._merger
        with elements.attempt() if (elements := self.aggregator.elements) else nullcontext():
            self._add_with(self._merger, batch, decode_partials(self._merger, batch.values))

    def _add_with(self, aggregator: BatchAggregator[Any], batch: Batch, items: Sequence[Any]) -> None:
        grid, keys = self._grid, batch.keys
        first, last = grid.panes_of(batch.time_span())
        if self._overlap and not self._by_panes:
            places = [(start, row) for row, time in enumerate(batch.times) for start in grid.starts_holding(time)]
            store_keys = [pack_time(start) + keys[row] for start, row in places]
            try:
                aggregator.add_to_store(self._store, b"", store_keys, [items[row] for _, row in places])
            except RowsFailedError as failed:
                raise RowsFailedError({places[at][1]: error for at, error in failed.errors.items()}) from None
        elif first == last:
            aggregator.add_to_store(self._store, pack_time(first), keys, items)
        else:
            panes = grid.panes_of(batch.times)
            prefixes = {pane: pack_time(pane) for pane in set(panes)}
            store_keys = list(map(add, map(prefixes.__getitem__, panes), keys))
            aggregator.add_to_store(self._store, b"", store_keys, items)
        if not self._has_cursor:
            self._save_cursor()
        if self.early or grid.end_after(first) <= self.ctx.watermark:
            self._note_updates(batch)
        if self._rolling and first < self._end - grid.step:
            self._rolling.note_rows(grid.panes_of(batch.times), keys)

    def on_watermark(self, limit: int) -> bool:
        watermark = self.ctx.watermark
        if watermark < self._end and watermark < self._expire_at:
            return self.sweep(limit)
        while limit > 0 and self._seek_due_window():
            limit -= self._close_some_keys(limit)
        done = limit > 0 and self._expire(limit)
        if not done or self._store.scan(self._expired_below, None, 1):
            self._save_cursor()
        elif self._has_cursor:
            self._cursor.delete(b"")
            self._has_cursor = False
        self.flush()
        return self.sweep(limit) and done

    def before_commit(self) -> None:
        self._post_corrected()
        if self._changed:
            grid = self._grid
            first_open = grid.end_after(self.ctx.watermark) - grid.size
            windows: defaultdict[range, set[bytes]] = defaultdict(set)
            for pane, keys in self._changed.items():
                windows[range(max(grid.end_after(pane) - grid.size, first_open), pane + 1, grid.step)] |= keys
            self._changed.clear()
            self._post_kept(windows, "early")
        super().before_commit()

    def kept_windows(self, key: bytes) -> list[Windowed[Any]]:
        grid, watermark = self._grid, self.ctx.watermark
        oldest = grid.end_after(watermark - self._lateness) - grid.size
        times = list(self._times(oldest, None))
        panes = self._panes(key, times)
        holding = (
            grid.starts_holding(time) if self._by_panes else range(time, time + 1, grid.step) for time, _ in panes
        )
        starts = [start for start in chain.from_iterable(_union(holding)) if start >= oldest]
        return [
            self._so_far(start, key, whole, "early" if start + grid.size > watermark else "on-time")
            for start, _, whole in self._windows(key, starts, panes)
        ]

    def _seek_due_window(self) -> bool:
        """Moves the cursor over empty time, to a window that the watermark has passed, if there is one."""
        grid, watermark = self._grid, self.ctx.watermark
        if self._from_key or self._end > watermark:
            return bool(self._from_key)
        first_open = grid.end_after(watermark)
        if entries := self._store.scan(pack_time(self._end - grid.size), None, 1):
            time = unpack_time(entries[0][0])
            earliest = grid.end_after(time) if self._by_panes else time + grid.size
            self._end = min(max(self._end, earliest), first_open)
        else:
            self._end = first_open
        return self._end <= watermark

    def _close_some_keys(self, limit: int) -> int:
        """Emits the next results of the window at the cursor, and returns the work done."""
        aggregator, end = self.aggregator, self._end
        start = end - self._grid.size
        if self._rolling:
            return self._roll_some_keys(self._rolling, limit)
        if self._by_panes:
            panes, last_key = self._read_panes(start, limit)
            keys, more = sorted(panes), last_key is not None
            accumulators = [aggregator.merge(list(map(_ACCUMULATOR, panes[key]))) for key in keys]
            read = [store_key for found in panes.values() for store_key, _ in found]
        else:
            entries, more = self._store.page(pack_time(start) + self._from_key, pack_time(start + 1), limit)
            read, accumulators = list(map(itemgetter(0), entries)), list(map(_ACCUMULATOR, entries))
            keys = [store_key[TIME_SIZE:] for store_key in read]
            if self._lateness:
                accumulators = [aggregator.merge([accumulator]) for accumulator in accumulators]
        costs = aggregator.running_costs(accumulators)
        size = aggregator.size(accumulators[0]) if keys else 0
        if (affordable := min(bisect_left(costs, limit), BATCH_BYTES // (size + 1)) + 1) < len(keys):
            del keys[affordable:], accumulators[affordable:]
            read, more = [store_key for store_key in read if store_key[TIME_SIZE:] <= keys[-1]], True
        values = map(aggregator.result, accumulators, zip(keys, repeat(start), repeat(end - 1)))
        self.post_all(keys, map(Windowed, repeat(start), repeat(end), values), end - 1, size)
        if not self._lateness:
            still_needed = pack_time(start + self._grid.step)
            self._delete([store_key for store_key in read if store_key < still_needed])
        self._end, self._from_key = (end, keys[-1] + b"\0") if more else (end + self._grid.step, b"")
        return max(len(read), costs[len(keys) - 1] if keys else 1)

    def _roll_some_keys(self, rolling: RollingMerges, limit: int) -> int:
        """Does what `_close_some_keys` does, for windows of many panes."""
        aggregator, step, end = self.aggregator, self._grid.step, self._end
        start = end - self._grid.size
        if not self._from_key:
            rolling.begin(start)
        is_rolling = rolling.is_rolling
        found, last_key = self._read_panes(end - step if is_rolling else start, limit)
        keys = sorted({*found, *rolling.keys_from(self._from_key, last_key, limit + 1)})
        times = list(self._times(start, end)) if not rolling.stale.isdisjoint(keys) else []
        work = 0
        for key in keys:
            panes = [(unpack_time(store_key), part) for store_key, part in found.get(key, ())]
            if is_rolling and key not in rolling.stale:
                whole = rolling.roll(key, panes)
                leaving = [] if whole is None else rolling.leaving(key)
            else:
                panes = self._panes(key, times) if is_rolling else panes
                rolling.forget(key)
                whole = rolling.afresh(key, panes) if panes else None
                leaving = [time for time, _ in panes[:2] if time < start + step]
            work += 1 if whole is None else aggregator.cost(whole)
            if whole is not None:
                self.post(key, Windowed(start, end, self.result(whole, (key, start, end - 1))), end - 1)
            if leaving and not self._lateness:
                self._delete([pack_time(time) + key for time in leaving])
            if not rolling.keep_within_room() or work >= limit:
                last_key = key
                break
        if last_key is None:
            rolling.end()
        self._end, self._from_key = (end + step, b"") if last_key is None else (end, last_key + b"\0")
        return max(work, sum(map(len, found.values())), 1)

    def _read_panes(self, pane: int, limit: int) -> tuple[dict[bytes, list[tuple[bytes, Any]]], bytes | None]:
        """Returns the entries of the closing window's next keys from `pane` on, and the last key if more may follow."""
        grid, from_key, end = self._grid, self._from_key, self._end
        count = -((pane - end) // grid.step)
        page, room = max(limit // count, min(limit, _SHORTEST_PAGE)), min(PAGE_BYTES, 4 * BATCH_BYTES // count)
        entries: list[tuple[bytes, Any]] = []
        last_key = None
        while pane < end:
            # A page must not run on into a pane that is leaving, where it would step over all the keys deleted so far.
            until = after if (after := grid.pane_after(pane)) < end - grid.size + grid.step else end
            found, more = self._store.page(pack_time(pane) + from_key, pack_time(until), page, room=room)
            if not more:
                pane = until
            elif (reached := unpack_time(found[-1][0])) == pane:
                cut_at = found[-1][0][TIME_SIZE:]
                last_key, pane = cut_at if last_key is None else min(last_key, cut_at), after
            else:
                # The page ran on into a later pane, which is read again from the right key.
                pane, unfinished = reached, pack_time(reached)
                found = [entry for entry in found if entry[0] < unfinished]
            entries += found
        panes: defaultdict[bytes, list[tuple[bytes, Any]]] = defaultdict(list)
        for entry in entries:
            if (key := entry[0][TIME_SIZE:]) >= from_key and (last_key is None or key <= last_key):
                panes[key].append(entry)
        return panes, last_key

    def _expire(self, limit: int) -> bool:
        """Deletes the entries that were kept only for corrections. Call it once every due window has been emitted."""
        first_kept = self._grid.end_after(self.ctx.watermark - self._lateness)
        bound = pack_time(first_kept - self._grid.size)
        if self._lateness and self._expired_below < bound:
            self._post_corrected()
            entries, more = self._store.page(self._expired_below, bound, limit)
            affordable = bisect_left(self.aggregator.running_costs([value for _, value in entries]), limit) + 1
            store_keys = [store_key for store_key, _ in entries[:affordable]]
            self._delete(store_keys)
            if more or len(store_keys) == affordable:
                self._expired_below = store_keys[-1]
                return False
        self._expired_below, self._expire_at = bound, first_kept + self._lateness
        return True

    def _delete(self, store_keys: list[bytes]) -> None:
        if self.aggregator.elements:
            self.aggregator.discard(self._store.get_many(store_keys))
        self._store.delete_many(store_keys)
        self.aggregator.forget(self._spans(store_keys))

    def _spans(self, store_keys: Iterable[bytes]) -> Iterator[tuple[bytes, int, int]]:
        for store_key in store_keys:
            pane = unpack_time(store_key)
            yield store_key[TIME_SIZE:], pane, self._grid.pane_after(pane) - 1

    def _save_cursor(self) -> None:
        self._cursor.put(b"", pack_time(self._end) + self._from_key)
        self._has_cursor = True

    def _note_updates(self, batch: Batch) -> None:
        grid, watermark = self._grid, self.ctx.watermark
        keys: defaultdict[int, set[bytes]] = defaultdict(set)
        for pane, key in zip(grid.panes_of(batch.times), batch.keys, strict=True):
            keys[pane].add(key)
        for pane, changed in keys.items():
            if self.early:
                self._changed[pane] |= changed
            if closed := range(grid.end_after(pane) - grid.size, min(pane, watermark - grid.size) + 1, grid.step):
                self._corrected[closed] |= changed

    def _post_corrected(self) -> None:
        if self._corrected:
            windows, self._corrected = self._corrected, defaultdict(set)
            self._post_kept(windows, "corrected")

    def _post_kept(self, windows: dict[range, set[bytes]], timing: Timing) -> None:
        """Posts the results of windows that stay stored, in order of start and then of key.

        Where windows have many panes, that order holds within each group of keys whose panes fit in memory together.
        """
        spans = [range(run.start, run.stop + self._reach - 1, run.step) for run in windows if run]
        times = (
            [time for span in _union(spans) for time in self._times(span.start, span.stop)] if self._by_panes else []
        )
        last = self._grid.size - 1
        for start, key, whole in self._rolled(windows, times) if self._rolls else self._each_alone(windows, times):
            self.post(key, self._so_far(start, key, whole, timing), start + last)

    def _each_alone(self, windows: dict[range, set[bytes]], times: list[int]) -> Iterator[tuple[int, bytes, Any]]:
        keys: defaultdict[int, set[bytes]] = defaultdict(set)
        for run, changed in windows.items():
            for start in run:
                keys[start] |= changed
        for start in sorted(keys):
            own = _between(times, start, start + self._reach) if self._by_panes else [start]
            prefixes = list(map(pack_time, own))
            for key in sorted(keys[start]):
                parts = self._store.get_many([prefix + key for prefix in prefixes])
                yield start, key, self.aggregator.merge([part for part in parts if part is not None])

    def _rolled(self, windows: dict[range, set[bytes]], times: list[int]) -> Iterator[tuple[int, bytes, Any]]:
        runs: defaultdict[bytes, list[range]] = defaultdict(list)
        for run, changed in windows.items():
            for key in changed if run else ():
                runs[key].append(run)
        group, size = [], 0
        for key in sorted(runs):
            starts = _union(runs[key])
            spans = _union(range(run.start, run.stop + self._reach - 1, run.step) for run in starts)
            panes = self._panes(key, [time for span in spans for time in _between(times, span.start, span.stop)])
            group.append(self._windows(key, chain.from_iterable(starts), panes))
            size += len(panes) * self._store.weigh([(key, panes[-1][1])])
            if size >= 4 * BATCH_BYTES:
                yield from in_order(*group)
                group, size = [], 0
        yield from in_order(*group)

    def _panes(self, key: bytes, times: list[int]) -> list[Pane]:
        found = self._store.get_many([pack_time(time) + key for time in times])
        return [(time, part) for time, part in zip(times, found, strict=True) if part is not None]

    def _windows(self, key: bytes, starts: Iterable[int], panes: list[Pane]) -> Iterator[tuple[int, bytes, Any]]:
        """Yields the start, the key and a fresh accumulator of each of a key's windows, none of which is empty."""
        merge, times, parts = self.aggregator.merge, [time for time, _ in panes], [part for _, part in panes]
        starts = list(starts)
        bounds = ((bisect_left(times, start), bisect_left(times, start + self._reach)) for start in starts)
        wholes = merged_windows(merge, parts, bounds) if self._rolls else (merge(parts[a:b]) for a, b in bounds)
        return zip(starts, repeat(key), wholes)

    def _so_far(self, start: int, key: bytes, whole: Any, timing: Timing) -> Windowed[Any]:
        end = start + self._grid.size
        return Windowed(start, end, self.result(whole, (key, start, end - 1)), timing)

    def _times(self, low: int, high: int | None) -> Iterator[int]:
        """Yields the distinct times of the entries in `[low, high)`, at the cost of one seek each."""
        while entries := self._store.scan(pack_time(low), None if high is None else pack_time(high), 1):
            time = unpack_time(entries[0][0])
            yield time
            low = time + 1


def _between(times: list[int], low: int, high: int) -> list[int]:
    return times[bisect_left(times, low) : bisect_left(times, high)]


def _union(runs: Iterable[range]) -> list[range]:
    """Joins those that overlap, of ranges on one grid, and returns them in order."""
    joined: list[range] = []
    for run in sorted(runs, key=lambda run: run.start):
        if joined and run.start < joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, run.stop), run.step)
        else:
            joined.append(run)
    return joined
