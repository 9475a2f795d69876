"""The two ways to fold rows by key and pane: a general one, and a much quicker one for windows that only count."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import Any, Final, Generic, NamedTuple, TypeVar

from thalweg.core.batch import Batch
from thalweg.core.sizes import size_of
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.combining.readers import MergingStep
from thalweg.operators.storage.codecs import INTEGER

F = TypeVar("F")

_ROW_OVERHEAD: Final = 100
_IN_MEMORY: Final = 4
"""An accumulator takes about this many times the size of its encoding."""
_LARGEST: Final = 256 * 1024
"""The most bytes of accumulators in a combined row. Rows that fit a topic must not make one that does not."""


class Folder(ABC, Generic[F]):
    """Folds each batch by itself into an `F`, and gathers those. Rows are on time, and have a key and a value."""

    def __init__(self, steps: list[MergingStep]) -> None:
        self._steps = steps
        self._grids = list(dict.fromkeys(step.grid for step in steps if step.grid))
        self.clear()

    @abstractmethod
    def fold(self, batch: Batch) -> F:
        """Changes nothing, so it may raise or be suspended. If it raises, the rows go whole."""

    @abstractmethod
    def add(self, folded: F) -> int:
        """Returns about how many more bytes it now holds."""

    @abstractmethod
    def take(self) -> Batch:
        """Returns the combined rows, and clears."""

    @abstractmethod
    def clear(self) -> None: ...

    def _panes(self, times: Sequence[int]) -> list[int]:
        """Returns for each time the start of the stretch around it in which no window of any step starts or ends."""
        starts = [grid.panes_of(times) for grid in self._grids]
        return starts[0] if len(starts) == 1 else list(map(max, *starts))

    def _only_pane(self, batch: Batch) -> int | None:
        first, last = self._panes(batch.time_span())
        return first if first == last else None


class CountFolder(Folder[Mapping[int, list[bytes]]]):
    """Counts the keys of each pane. A combined row has its pane's time, and no origin."""

    def clear(self) -> None:
        self._counts: defaultdict[int, Counter[bytes]] = defaultdict(Counter)

    def fold(self, batch: Batch) -> Mapping[int, list[bytes]]:
        if (only := self._only_pane(batch)) is not None:
            return {only: batch.keys}
        keys = defaultdict(list)
        for pane, key in zip(self._panes(batch.times), batch.keys, strict=True):
            keys[pane].append(key)
        return keys

    def add(self, folded: Mapping[int, list[bytes]]) -> int:
        size = 0
        for pane, keys in folded.items():
            known = len(counts := self._counts[pane])
            counts.update(keys)
            size += sum(map(len, islice(reversed(counts), new := len(counts) - known))) + _ROW_OVERHEAD * new
        return size

    def take(self) -> Batch:
        panes = []
        for pane, counts in self._counts.items():
            encoded = INTEGER.encode_all(rows := list(counts.values()))
            values = list(zip(rows, zip(*repeat(encoded, len(self._steps)), strict=True), strict=True))
            panes.append(Batch.released(list(counts), values, [pane] * len(counts)))
        self.clear()
        return Batch.joined(panes)


class _Partials(NamedTuple):
    """An entry for each key and pane, in the order of their last rows."""

    last_rows: Batch
    counts: list[int]
    accumulators: list[list[Any]]
    """A list for each step."""


class PartialsFolder(Folder[tuple[_Partials, int]]):
    """Runs the steps' own aggregators. A combined row has the time, origin and headers of the last of its rows."""

    def clear(self) -> None:
        self._held: list[_Partials] = []

    def fold(self, batch: Batch) -> tuple[_Partials, int]:
        groups = self._groups(batch)
        last_rows, order = _last_of_each(batch, groups)
        accumulators = [_added(step.aggregator, order, groups, step.aggregator.items(batch)) for step in self._steps]
        last_rows = replace(last_rows, values=[None] * len(order), timestamps=None, lineage=None)
        if all(step.grid for step in self._steps):
            last_rows = replace(last_rows, headers=None)  # No window passes them on.
        folded = _Partials(last_rows, list(map(Counter(groups).__getitem__, order)), accumulators)
        size = size_of(last_rows.keys, (), last_rows.headers) + _ROW_OVERHEAD * len(order)
        return folded, size + _IN_MEMORY * self._weigh(folded)

    def add(self, folded: tuple[_Partials, int]) -> int:
        self._held.append(folded[0])
        return folded[1]

    def take(self) -> Batch:
        held, self._held = self._held, []
        if len(held) > 1:
            try:
                return self._encoded(self._merged(held))
            except Exception:
                pass  # Each batch's partial results are sound by themselves.
        return Batch.joined([self._encoded(each, checked=False) for each in held])

    def _groups(self, batch: Batch) -> list[Any]:
        if not self._grids or self._only_pane(batch) is not None:
            return batch.keys
        return list(zip(self._panes(batch.times), batch.keys, strict=True))

    def _merged(self, held: list[_Partials]) -> _Partials:
        rows = Batch.joined([each.last_rows for each in held])
        groups = self._groups(rows)
        last_rows, order = _last_of_each(rows, groups)
        counts = dict.fromkeys(order, 0)
        for group, count in zip(groups, chain.from_iterable(each.counts for each in held), strict=True):
            counts[group] += count
        accumulators = [
            _added(step.merger, order, groups, list(chain.from_iterable(each.accumulators[at] for each in held)))
            for at, step in enumerate(self._steps)
        ]
        return _Partials(last_rows, list(counts.values()), accumulators)

    def _weigh(self, folded: _Partials) -> int:
        """Returns about the size of the encoded accumulators, or raises if a combined row would be too large."""
        size = 0
        columns = []
        for step, accumulators in zip(self._steps, folded.accumulators, strict=True):
            encoded = step.merger.codec.encode_all(accumulators[-1:] if step.merger.is_small else accumulators)
            size += sum(map(len, encoded)) * len(accumulators) // len(encoded)
            columns.append(encoded)
        _check_sizes(columns)
        return size

    def _encoded(self, partials: _Partials, *, checked: bool = True) -> Batch:
        columns = [
            step.merger.codec.encode_all(accumulators)
            for step, accumulators in zip(self._steps, partials.accumulators, strict=True)
        ]
        if checked:
            _check_sizes(columns)
        return partials.last_rows.with_values(list(zip(partials.counts, zip(*columns, strict=True), strict=True)))


class _TooLargeError(Exception):
    pass


def _check_sizes(columns: list[list[bytes]]) -> None:
    if sum(max(map(len, encoded)) for encoded in columns) > _LARGEST:
        raise _TooLargeError


def _last_of_each(batch: Batch, groups: list[Any]) -> tuple[Batch, list[Any]]:
    """Returns the last row of each group, in the batch's order, and the groups of those rows."""
    rows = sorted(dict(zip(groups, range(len(groups)), strict=True)).values())
    return batch.take(rows), list(map(groups.__getitem__, rows))


def _added(aggregator: BatchAggregator[Any], order: list[Any], groups: list[Any], items: Sequence[Any]) -> list[Any]:
    accumulators = dict.fromkeys(order)
    aggregator.add_all(accumulators, groups, items)
    return list(accumulators.values())
