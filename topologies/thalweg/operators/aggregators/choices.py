"""The aggregators that keep a set: what each takes for an element, and what it makes of the elements."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.verify import check_size
from thalweg.operators.aggregators.compact import placed
from thalweg.operators.aggregators.elements import Bag
from thalweg.operators.aggregators.numbers import finite
from thalweg.operators.aggregators.ordered import (
    check_same_kind,
    from_ordered,
    identities,
    to_ordered,
)
from thalweg.operators.aggregators.picked import Picker
from thalweg.operators.aggregators.ranks import after_rank, check_same_kinds, kinds_in, pack_rank
from thalweg.operators.aggregators.sets import Choice, Item, SetAggregator
from thalweg.operators.aggregators.top import TopAggregator
from thalweg.operators.isolation import for_each_row
from thalweg.operators.storage.keys import TIME_SIZE, pack_time


class _OneKindAggregator(SetAggregator):
    """Keeps a group's elements in order. `check` takes one that it has and a new one, and raises if they are unlike."""

    def __init__(
        self, of: Callable[[Batch], Sequence[bytes | None]], choice: Choice, check: Callable[[bytes, bytes], None]
    ) -> None:
        super().__init__(of, choice)
        self._check_kind = check

    def add(self, accumulator: Bag, item: Item, change: int = 1) -> Bag:
        # A group starts a new bag when its last row leaves, so any element of this one shows the kind.
        held = accumulator.spilled.chosen[0] if accumulator.spilled else next(iter(accumulator.counts), None)
        if held and item[1]:
            self._check_kind(held, item[1])
        return super().add(accumulator, item, change)


def distinct(of: Callable[[Any], Any], *, subtracts: bool) -> SetAggregator:
    return SetAggregator(lambda batch: identities(for_each_row(of, batch.values)), None, counts_repeats=subtracts)


def quantile(of: Callable[[Any], Any], q: Fraction) -> SetAggregator:
    above, below = q.as_integer_ratio()
    choice = Choice(lambda total: max(-(-total * above // below) - 1, 0), _ordered_value)
    return SetAggregator(_each(of, lambda number: to_ordered(finite(number))), choice)


def extreme(of: Callable[[Any], Any], *, highest: bool) -> SetAggregator:
    choice = Choice(_highest if highest else _lowest, _ordered_value)
    return _OneKindAggregator(_each(of, to_ordered), choice, check_same_kind)


def end(picker: Picker, *, last: bool) -> SetAggregator:
    """An element is a row's time, its topic and a zero byte, its partition and offset, and then what was picked."""

    def elements(batch: Batch) -> list[bytes]:
        return [
            b"".join([pack_time(time), topic.encode(), b"\0", pack_time(partition), pack_time(offset), data])
            for time, topic, partition, offset, data in placed(picker, batch)
        ]

    def read(chosen: list[bytes]) -> Any:
        return picker.read(chosen[0][chosen[0].index(b"\0", TIME_SIZE) + 1 + 2 * TIME_SIZE :])

    return SetAggregator(elements, Choice(_highest if last else _lowest, read))


def top(best: TopAggregator) -> SetAggregator:
    """An element is the packed rank, and then the encoded value."""

    def elements(batch: Batch) -> list[bytes]:
        found = [pack_rank(ranked[:-1]) + ranked[-1] for ranked in best.items(batch)]
        check_size(max(map(len, found)))
        return found

    def read(chosen: list[bytes]) -> Any:
        return best.result([(after_rank(element, highest=best.highest),) for element in chosen])

    def check(held: bytes, new: bytes) -> None:
        check_same_kinds(kinds_in(held), kinds_in(new))

    return _OneKindAggregator(elements, Choice(_lowest, read, best.n), check)


def _each(of: Callable[[Any], Any], encode: Callable[[Any], bytes | None]) -> Callable[[Batch], list[bytes | None]]:
    return lambda batch: for_each_row(encode, for_each_row(of, batch.values))


def _lowest(total: int) -> int:
    return 0


def _highest(total: int) -> int:
    return total - 1


def _ordered_value(chosen: list[bytes]) -> Any:
    return from_ordered(chosen[0])
