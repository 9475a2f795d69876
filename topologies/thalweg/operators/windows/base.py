"""What all kinds of window do alike: drop nulls, set late and failing rows aside, and send results."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Final, Literal, TypeAlias

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.values import Windowed
from thalweg.operators.aggregators.aggregator import BatchAggregator, Span
from thalweg.operators.aggregators.guarded import Failed, guard
from thalweg.operators.aggregators.partials import merger_of
from thalweg.operators.isolation import isolate_failures
from thalweg.operators.nulls import drop_nulls
from thalweg.operators.operator import (
    BATCH_BYTES,
    BATCH_ROWS,
    Operator,
    OperatorSpec,
    Reads,
    Section,
    Sections,
    StepContext,
)
from thalweg.operators.storage.rows import emit_all, rows_behind, without_late

Timing: TypeAlias = Literal["early", "on-time", "corrected"]

_WEIGH_EVERY: Final = 64


@dataclass(frozen=True)
class WindowSpec(OperatorSpec):
    """A step that runs an aggregator over windows. Each kind of window adds its own fields, in milliseconds."""

    takes_back = True

    waits_for_watermark: ClassVar[bool] = True
    holds_windows = True
    accumulator_sections: ClassVar[tuple[int, ...]] = (0,)
    has_heads: ClassVar[bool] = False
    """Whether the entries of those sections are `Headed`, and not bare accumulators."""

    store: str
    aggregator: BatchAggregator[Any]
    early: bool
    """Whether each commit also sends the open windows that have changed."""

    @abstractmethod
    def window_sections(self, accumulator: Codec[Any]) -> Sequence[Section[Any]]:
        """Returns the sections that belong to this kind of window, given the codec of its accumulators."""

    def sections(self) -> Sections:
        return {self.store: (*self.window_sections(self.aggregator.codec), *self.aggregator.sections)}

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        aggregator = self.aggregator
        if section in aggregator.sections:
            return entry if aggregator.is_readable(section, entry, reads) else None
        if section.number not in self.accumulator_sections:
            return entry
        if self.has_heads:
            return None if (rest := aggregator.readable_part(entry[3], reads)) is None else (*entry[:3], rest)
        return entry if isinstance(entry, Failed) else aggregator.readable_part(entry, reads)


class WindowOperator(Operator):
    """The base of the window operators. A subclass says which windows a row is in, and when they close."""

    def __init__(self, ctx: StepContext, spec: WindowSpec) -> None:
        super().__init__(ctx)
        aggregator = spec.aggregator.open([ctx.store(spec.store, section) for section in spec.aggregator.sections])
        self._originals = aggregator.originals
        self._merger = merger_of(aggregator)
        self._guard = guard(ctx, aggregator) if aggregator.can_fail else None
        self.aggregator: BatchAggregator[Any] = self._guard or aggregator
        self.stores = [ctx.store(spec.store, section) for section in spec.window_sections(self.aggregator.codec)]
        self.early = spec.early
        self._keys: list[bytes] = []
        self._results: list[Windowed[Any]] = []
        self._stamps: list[int] = []
        self._room = BATCH_ROWS
        """How many results fill a batch, going by those of this batch that were weighed."""

    def process(self, batch: Batch, port: int) -> None:
        batch = drop_nulls(self.ctx, batch)
        if batch:
            batch = without_late(self.ctx, batch, self.late_rows(batch))
        if self._guard:
            attempt, originals = partial(self._guard.attempt, self.add), self._originals(batch.values)
            results = (result for _, result in isolate_failures(self.ctx, batch, attempt, originals))
        else:
            results = (self.add(*part) for part in isolate_failures(self.ctx, batch, self.aggregator.items))
        for result in filter(None, results):
            self.ctx.emit(result)
        if self._guard:
            self._guard.limit_kept_rows(batch)
        self.sweep(len(batch))

    def on_watermark(self, limit: int) -> bool:
        return self.sweep(limit)

    def sweep(self, limit: int) -> bool:
        """Deletes some elements of the sets of deleted windows, and returns whether none is left."""
        return self.aggregator.elements is None or self.aggregator.elements.sweep(limit)

    def before_commit(self) -> None:
        self.flush()
        if self._guard:
            self._guard.settle()

    def query(self, store: str, key: bytes) -> list[Windowed[Any]]:
        windows = self.kept_windows(key)
        for window in windows:
            if isinstance(window.value, Failed):
                raise window.value.error
        return windows

    def kept_windows(self, key: bytes) -> list[Windowed[Any]]:
        """Returns the results so far of the key's windows that are still stored."""
        raise NotImplementedError

    def late_rows(self, batch: Batch) -> list[int]:
        """Returns the late rows. By default, those are the rows behind their source watermark or the watermark."""
        return rows_behind(batch, self.ctx.watermark)

    def add(self, batch: Batch, items: Sequence[Any]) -> Batch | None:
        """Adds rows that are neither null nor late, given the item of each, and returns any results that they complete.

        It has the aggregator `check` what it writes. If it raises, it must leave its stores and fields as they were.
        """
        raise NotImplementedError

    def result_so_far(self, accumulators: Sequence[Any], span: Span) -> Any:
        """Returns the result of accumulators that stay stored. It shares nothing with them."""
        return self.result(self.aggregator.merge(accumulators), span)

    def result(self, accumulator: Any, span: Span) -> Any:
        """Returns a result that is about to be posted. Some are weighed, so that large ones leave in small batches."""
        if (held := len(self._keys)) & (held - 1) == 0 or held % _WEIGH_EVERY == 0:
            self._room = min(self._room, BATCH_BYTES // (self.aggregator.size(accumulator) + 1) + 1)
        return self.aggregator.result(accumulator, span)

    def post(self, key: bytes, result: Windowed[Any], time: int) -> None:
        """Holds a result until `flush`, so that later steps get whole batches."""
        self._keys.append(key)
        self._results.append(result)
        self._stamps.append(time)
        if len(self._keys) >= self._room:
            self.flush()

    def post_all(self, keys: list[bytes], results: Iterable[Windowed[Any]], time: int, size: int) -> None:
        """Holds results that take about `size` bytes each."""
        self._keys += keys
        self._results += results
        self._stamps += [time] * len(keys)
        self._room = min(self._room, BATCH_BYTES // (size + 1) + 1)
        if len(self._keys) >= self._room:
            self.flush()

    def flush(self) -> None:
        self._room = BATCH_ROWS
        if self._keys:
            batch = Batch.released(self._keys, self._results, self._stamps)
            self._keys, self._results, self._stamps = [], [], []
            emit_all(self.ctx, self._without_failed(batch) if self._guard and self._guard.has_failed_results else batch)

    def _without_failed(self, results: Batch) -> Batch:
        failed = [row for row, window in enumerate(results.values) if type(window.value) is Failed]
        for row in failed:
            window = results.values[row]
            self.ctx.reject(results.take([row]).with_values([replace(window, value=None)]), 0, window.value.error)
        return results.without(failed) if failed else results
