"""What a window computes, apart from which rows it holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.operators.operator import StepContext
from thalweg.state.store import Store

A = TypeVar("A")


class Fold(ABC, Generic[A]):
    """Turns rows into items, items into accumulators of type `A`, and accumulators into results.

    One serves one step in one slot. Times `low` and `high` are both included.
    """

    codec: Codec[A]
    can_merge = True

    def __init__(self, ctx: StepContext) -> None:
        self.ctx = ctx

    @abstractmethod
    def items(self, batch: Batch) -> tuple[Batch, Sequence[Any]]:
        """Rejects the rows that cannot be used, and gives the rest with an item for each. Changes no state."""

    @abstractmethod
    def add(self, accumulator: A | None, item: Any) -> A:
        """May change and return `accumulator`, which is `None` for a window's first item."""

    @abstractmethod
    def merged(self, accumulators: Sequence[A]) -> A:
        """All of them in one, given oldest first. Leaves them unchanged and shares nothing that may change.

        So `merged([a])` is a copy, which even a fold that cannot merge can make.
        """

    def add_all(self, store: Store[A], prefix: bytes, keys: Sequence[bytes], items: Sequence[Any]) -> None:
        """Adds each item to the accumulator that is stored at `prefix` and its key."""
        distinct = list(dict.fromkeys(keys))
        slots = [prefix + key for key in distinct]
        accumulators: dict[bytes, Any] = dict(zip(distinct, store.get_many(slots), strict=True))
        add = self.add
        for key, item in zip(keys, items, strict=True):
            accumulators[key] = add(accumulators[key], item)
        store.put_many(zip(slots, accumulators.values(), strict=True))

    def result(self, accumulator: A, key: bytes, low: int, high: int) -> object:
        """What the user gets. It may be the accumulator itself, so pass a copy of one that stays stored."""
        return accumulator

    def cost(self, accumulator: A) -> int:
        """How many store entries `result` stands for."""
        return 1

    def running_costs(self, accumulators: Sequence[A]) -> Sequence[int]:
        """The `cost` of the first, of the first two, and so on."""
        return range(1, len(accumulators) + 1)

    def forget(self, spans: Iterable[tuple[bytes, int, int]]) -> None:
        """Deletes whatever the fold itself stores for each key, low and high."""
