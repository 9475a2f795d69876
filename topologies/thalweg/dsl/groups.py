"""A table's rows, in groups."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Generic

from thalweg.core.codec import Serde
from thalweg.core.values import N
from thalweg.dsl import tabulate
from thalweg.dsl.aggregator import Aggregator
from thalweg.dsl.graph import Flow, label, need_functions
from thalweg.dsl.table import Table
from thalweg.dsl.typevars import A, K, R, V


class Groups(Generic[K, V]):
    """A table's rows in groups, as `Table.group_by` returns them.

    Each method returns a table with one row for each group, in a store that `name` names. When a row changes, it is
    subtracted from its old group and then added to its new one. A group that becomes empty is deleted.

    With `ttl`, a group is also deleted once none of its rows has changed for that long. Those rows then count again
    only as each next changes.
    """

    def __init__(self, moves: Flow, tables: Sequence[Flow]) -> None:
        self._moves, self._tables = moves, tables

    def compute(self, aggregator: Aggregator[V, R], *, name: str, ttl: timedelta | None = None) -> Table[K, R]:
        """Returns a table of what `aggregator` makes of each group's rows as they are now.

        It comes from `agg`, or is your own `Aggregator` with a `subtract`.
        """
        return tabulate.compute(self._moves, aggregator, name, ttl, self._tables)

    def count(self, *, name: str, ttl: timedelta | None = None) -> Table[K, int]:
        """Returns a table of the number of rows in each group."""
        return tabulate.count(self._moves, name, ttl)

    def sum(self, of: Callable[[V], N], *, name: str, ttl: timedelta | None = None) -> Table[K, N]:
        """Returns a table of the sum of `of(value)` over each group.

        `of` must return a finite int, float or Decimal. The sum is exact, so a row that leaves a group leaves no
        rounding error behind.
        """
        return tabulate.total(self._moves, of, name, ttl)

    def aggregate(
        self,
        initial: type[A],
        add: Callable[[A, V], A],
        subtract: Callable[[A, V], A],
        *,
        name: str,
        serde: Serde[A] | None = None,
        ttl: timedelta | None = None,
    ) -> Table[K, A]:
        """Returns a table of each group's accumulator, which starts as `initial()`.

        `initial` is the accumulator's type, and decides how it is stored unless `serde` is given. `add` is called for
        a row that joins the group, and `subtract` for one that leaves. Each takes the accumulator and the row's value,
        and returns the new accumulator. Each may change and return its first argument.
        """
        need_functions(label("aggregate", name), subtract=subtract)
        return tabulate.aggregate(self._moves, initial, add, name, serde, ttl, subtract)
