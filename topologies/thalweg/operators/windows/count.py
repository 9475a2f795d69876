"""Windows that close after a fixed number of records.

Section 0 holds each key's unfinished window under the key alone: its lowest and highest time, how many rows it has,
and its accumulator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.values import Windowed
from thalweg.operators.isolation import RowsFailedError
from thalweg.operators.operator import Operator, Section, StepContext
from thalweg.operators.storage.keys import whole_key
from thalweg.operators.windows.base import WindowOperator, WindowSpec
from thalweg.operators.windows.formats import headed


@dataclass(frozen=True)
class CountWindowSpec(WindowSpec):
    """Windows of `size` records each."""

    waits_for_watermark, has_heads = False, True

    size: int

    def build(self, ctx: StepContext) -> Operator:
        return CountWindows(ctx, self)

    def window_sections(self, accumulator: Codec[Any]) -> Sequence[Section[Any]]:
        return [Section(0, headed(accumulator), whole_key)]


class CountWindows(WindowOperator):
    """Closes a key's window as its last row arrives. Time plays no part, so no row is late."""

    def __init__(self, ctx: StepContext, spec: CountWindowSpec) -> None:
        super().__init__(ctx, spec)
        self._size = spec.size
        [self._store] = self.stores
        self._changed: dict[bytes, None] = {}

    def late_rows(self, batch: Batch) -> list[int]:
        return []

    def add(self, batch: Batch, items: Sequence[Any]) -> Batch:
        aggregator, (create, add) = self.aggregator, self.aggregator.adders()
        distinct = list(dict.fromkeys(batch.keys))
        windows = dict(zip(distinct, self._store.get_many(distinct), strict=True))
        last_rows: list[int] = []
        results: list[Windowed[Any]] = []
        finished: list[Any] = []
        errors: dict[int, Exception] = {}
        for row, (key, time, item) in enumerate(zip(batch.keys, batch.times, items, strict=True)):
            low, high, count, accumulator = windows[key] or (time, time, 0, None)
            low, high = min(low, time), max(high, time)
            try:
                accumulator = add(accumulator, item) if count else create(item)
            except Exception as error:
                errors[row] = error
                continue
            if count + 1 < self._size:
                windows[key] = (low, high, count + 1, accumulator)
            else:
                windows[key] = None
                last_rows.append(row)
                finished.append(accumulator)
                results.append(Windowed(low, high, aggregator.result(accumulator, span := (key, low, high))))
                aggregator.forget([span])
                aggregator.discard([accumulator])
        if errors:
            raise RowsFailedError(errors)
        aggregator.check(chain(finished, (window[3] for window in windows.values() if window)))
        self._store.put_many((key, window) for key, window in windows.items() if window)
        self._store.delete_many(key for key, window in windows.items() if not window)
        if self.early:
            self._changed.update(dict.fromkeys(distinct))
        # A result is made while its last row is handled, so it inherits that row's source watermark and origin.
        last = batch.take(last_rows)
        times = [result.end for result in results]
        return Batch(last.keys, results, times, last.source_watermarks, last.sources, last.offsets)

    def before_commit(self) -> None:
        changed, self._changed = self._changed, {}
        for key in changed:
            for result in self.kept_windows(key):
                self.post(key, result, result.end)
        super().before_commit()

    def kept_windows(self, key: bytes) -> list[Windowed[Any]]:
        if (window := self._store.get(key)) is None:
            return []
        low, high, _, accumulator = window
        return [Windowed(low, high, self.result_so_far([accumulator], (key, low, high)), "early")]
