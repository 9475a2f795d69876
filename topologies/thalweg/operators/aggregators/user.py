"""The aggregator that `aggregate(initial, add)` makes of a user's functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError
from thalweg.core.pausing import with_pauses
from thalweg.core.serdes import MaybeCodec, copier, may_round
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.isolation import RowsFailedError
from thalweg.operators.originals import Originals, keeper


class UserAggregator(BatchAggregator[Any]):
    """Runs a user's functions on an accumulator of the user's own type and format."""

    def __init__(
        self,
        codec: Codec[Any],
        values: MaybeCodec,
        initial: Callable[[], Any],
        add: Callable[[Any, Any], Any],
        merge: Callable[[Any, Any], Any] | None = None,
        subtract: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        self.codec, self._copy = codec, copier(codec)
        self._initial, self._add, self._merge, self._subtract = initial, add, merge, subtract
        self.can_merge, self.can_subtract = merge is not None, subtract is not None
        self.can_regroup = not may_round(codec)
        self.changes_in_place = self._copy is not None
        self._keep = keeper(values)

    def originals(self, values: Sequence[Any]) -> Originals | None:
        # `add` may keep a value, or a part of one, in the accumulator, and change it there when a later row comes.
        return self._keep(values) if self.changes_in_place else None

    def create(self, item: Any) -> Any:
        accumulator = self._add(self._initial(), item)
        return self._own(accumulator) if accumulator is None or accumulator is item else accumulator

    def add(self, accumulator: Any, item: Any) -> Any:
        accumulator = self._add(accumulator, item)
        return self._own(accumulator) if accumulator is None or accumulator is item else accumulator

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        add = self._add
        accumulators.update({key: self._initial() for key, old in accumulators.items() if old is None})
        errors: dict[int, Exception] = {}
        for row, key, item in zip(range(len(keys)), keys, with_pauses(items), strict=True):
            try:
                new = add(accumulators[key], item)
                accumulators[key] = self._own(new) if new is None or new is item else new
            except Exception as error:
                errors[row] = error
        if errors:
            raise RowsFailedError(errors)

    def check(self, accumulators: Iterable[Any]) -> None:
        self.encode_all(list(accumulators))

    def merge(self, accumulators: Sequence[Any]) -> Any:
        # The second argument is copied too, since `merge` may return it or keep its parts.
        whole, *others = map(self._copy, accumulators) if self._copy else accumulators
        for other in others:
            if self._merge is None or (whole := self._merge(whole, other)) is None:
                raise _returned_none("merge")
        return whole

    def subtract(self, accumulator: Any, item: Any) -> Any:
        if self._subtract is None or (accumulator := self._subtract(accumulator, item)) is None:
            raise _returned_none("subtract")
        return accumulator

    def _own(self, returned: Any) -> Any:
        """Copies a row's value that `add` returned. Other windows and branches hold it, and `add` may change it."""
        if returned is None:
            raise _returned_none("add")
        return self._copy(returned) if self._copy else returned


def _returned_none(function: str) -> BadRecordError:
    return BadRecordError(f"`{function}` returned None; it must return the accumulator, even if it changes it in place")
