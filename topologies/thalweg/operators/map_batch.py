"""`map_batch`: one call of the user's function for many rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thalweg.core.arrays import plain_items
from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.core.pausing import PAUSE
from thalweg.operators.isolation import STOPS_THE_APP
from thalweg.operators.operator import StepContext
from thalweg.operators.stateless import StatelessSpec


class WrongLengthError(BadRecordError):
    """The function's results cannot be matched with its values."""


@dataclass(frozen=True)
class MapBatch(StatelessSpec):
    """Calls `fn` on the values of up to `max_size` rows. If a call fails, each half is tried, down to single rows."""

    fn: Callable[[list[Any]], Any]
    max_size: int

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        results: list[Any] = []
        rejected: list[int] = []

        def attempt(start: int, stop: int) -> None:
            PAUSE.get()()
            try:
                results.extend(self._call(batch.values[start:stop]))
                return
            except STOPS_THE_APP:
                raise
            except Exception as error:
                failure = error
            if stop - start == 1:
                ctx.reject(batch, start, failure)
                rejected.append(start)
                return
            before, middle = len(rejected), (start + stop) // 2
            attempt(start, middle)
            attempt(middle, stop)
            if isinstance(failure, WrongLengthError) and len(rejected) == before:
                # No row is at fault, so the function mixes rows, and its results would depend on where batches are cut.
                raise failure

        for first in range(0, len(batch), self.max_size):
            attempt(first, min(first + self.max_size, len(batch)))
        ctx.emit((batch.without(rejected) if rejected else batch).with_values(results))

    def _call(self, values: list[Any]) -> list[Any]:
        count = len(values)  # The function may change its list.
        results = plain_items(self.fn(values))
        if len(results) != count:
            raise WrongLengthError(
                f"the function gave a result of length {len(results):,} for a list of length {count:,}; "
                "give one item for each value, in the same order, and filter in a later step"
            )
        return results
