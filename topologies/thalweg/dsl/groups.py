"""A table's rows, in groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from thalweg.core.codec import Serde
from thalweg.core.values import N
from thalweg.dsl import tabulate
from thalweg.dsl.graph import Flow, label, need_functions
from thalweg.dsl.table import Table

K = TypeVar("K")
V = TypeVar("V")
A = TypeVar("A")


class Groups(Generic[K, V]):
    """A changed row is subtracted from its old group, and then added to its new one. An empty group is deleted."""

    def __init__(self, moves: Flow) -> None:
        self._moves = moves

    def count(self, *, name: str) -> Table[K, int]:
        return tabulate.count(self._moves, name, None)

    def sum(self, of: Callable[[V], N], *, name: str) -> Table[K, N]:
        """The exact sum for each group: a float that has left leaves no rounding error behind."""
        return tabulate.total(self._moves, of, name, None)

    def aggregate(
        self,
        initial: type[A],
        add: Callable[[A, V], A],
        subtract: Callable[[A, V], A],
        *,
        name: str,
        serde: Serde[A] | None = None,
    ) -> Table[K, A]:
        """Folds each group, from `initial()`. Both functions may change and return their first argument."""
        need_functions(label("aggregate", name), subtract=subtract)
        return tabulate.aggregate(self._moves, initial, add, name, serde, None, subtract)
