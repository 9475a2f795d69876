"""Chooses which rows of one shuffle are combined, and stops trying for a while if their keys rarely repeat."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

from thalweg.core.batch import Batch
from thalweg.core.time import NO_TIME
from thalweg.operators.aggregators.numbers import CountAggregator
from thalweg.operators.combining.folders import CountFolder, Folder, PartialsFolder
from thalweg.operators.combining.readers import MergingStep, merging_steps
from thalweg.operators.nulls import has_null
from thalweg.operators.plan import Plan, Step
from thalweg.operators.storage.rows import rows_behind

_FEWEST_ROWS: Final = 32
"""Smaller batches mean a light load, where there is nothing to gain."""
_ROWS_THAT_PAY: Final = 4
"""A combined row costs about as much as this many whole ones."""
_ROWS_A_KEY: Final = 3
"""Partial results are made a batch at a time, so for those the keys must also repeat this often in each batch."""
_TRIAL: Final = 8000
"""Whether it pays is judged over this many combined rows, since a commit may come just after any one batch."""
_LONGEST_REST: Final = 32
"""After a trial that did not pay, as many rows go whole, and after each further one twice as many, up to this multiple.

One trial alone says little: a wide app's first commits are small, and have few rows of each key and pane.
"""


class Split(NamedTuple):
    """A batch, as the rows that go whole and what the others were folded into."""

    whole: Batch
    folded: Any = None
    folded_rows: int = 0


class Combiner:
    """Holds the combined rows of one shuffle, from all the slots of a worker, until they are packed into frames.

    A combined row's value is a pair: how many rows it stands for, and an encoded accumulator for each of `names`.
    """

    def __init__(self, steps: list[MergingStep], decode: Callable[[list[bytes]], list[Any]] | None, *, eager: bool):
        """`decode` is `None` if the rows have no values. An `eager` one combines even where that does not pay."""
        self.names = [step.name for step in steps]
        self.keeps_order = any(step.grid is None for step in steps)
        """Whether whole rows must not overtake combined ones. A table's change is stamped as its last row was."""
        self.rows_held = 0
        self._grids = [step.grid for step in steps if step.grid]
        only_counts = not self.keeps_order and all(type(step.aggregator) is CountAggregator for step in steps)
        self._only_counts = only_counts
        self._folder: Folder[Any] = (CountFolder if only_counts else PartialsFolder)(steps)
        self._decode = decode
        self._eager = eager
        self._rows_to_rest = self._trial_in = self._trial_out = 0
        self._rest = 1

    def split(self, batch: Batch) -> Split:
        """Folds what it can of some encoded rows. It may run the user's code, and holds nothing until `add`."""
        if not (batch and (self._eager or self._may_pay(batch))):
            self._rows_to_rest -= len(batch)
            return Split(batch)
        late = self._maybe_late(batch)
        if late and self.keeps_order:
            return Split(batch)
        whole = sorted({*late, *_nulls(batch.keys), *_nulls(batch.values)})
        if not (rest := batch.without(whole) if whole else batch):
            return Split(batch)
        try:
            # What the steps would have got, which is not always what was encoded.
            folded = self._folder.fold(rest.with_values(self._decode(rest.values)) if self._decode else rest)
        except Exception:  # The step will meet the same failure, and apply the error policy to the row at fault.
            return Split(batch)
        return Split(batch.take(whole), folded, len(rest))

    def add(self, split: Split) -> int:
        """Holds the folded part of a split, and returns about how many bytes of memory that takes."""
        self.rows_held += split.folded_rows
        return self._folder.add(split.folded) if split.folded_rows else 0

    def take(self) -> Batch:
        """Returns the combined rows, and forgets them."""
        combined = self._folder.take()
        self._trial_in += self.rows_held
        self._trial_out += len(combined)
        self.rows_held = 0
        if self._trial_out >= _TRIAL:
            if self._trial_in < _ROWS_THAT_PAY * self._trial_out:
                self._rows_to_rest, self._rest = self._rest * self._trial_in, min(2 * self._rest, _LONGEST_REST)
            else:
                self._rest = 1
            self._trial_in = self._trial_out = 0
        return combined

    def clear(self) -> None:
        self._folder.clear()
        self.rows_held = 0

    def _may_pay(self, batch: Batch) -> bool:
        if self._rows_to_rest > 0:
            return False
        if len(batch) < _FEWEST_ROWS:
            return self.rows_held > 0
        return self._only_counts or _ROWS_A_KEY * len(set(batch.keys)) <= len(batch)

    def _maybe_late(self, batch: Batch) -> list[int]:
        """Returns some rows that include all which their source watermarks make late."""
        if not self._grids:
            return []
        earliest = batch.time_span()[0]
        if max(batch.source_watermarks) < min(grid.end_after(earliest) for grid in self._grids):
            return []
        return rows_behind(batch, NO_TIME)


def combiner_for(plan: Plan, shuffle: Step, *, eager: bool) -> Combiner | None:
    """Returns `None` if the shuffle's rows must go whole."""
    decode = None if shuffle in plan.only_counted else plan.shuffles[shuffle].value.decode_all
    return Combiner(steps, decode, eager=eager) if (steps := merging_steps(plan, shuffle)) else None


def _nulls(column: list[Any]) -> list[int]:
    # Values that were left out are all the one empty string, which is far quicker to count than to inspect.
    if (column[0] == b"" and column.count(b"") == len(column)) or not has_null(column):
        return []
    return [row for row, item in enumerate(column) if item is None]
