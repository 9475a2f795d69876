"""Tables, their views and their joins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Final, Generic, Literal

from thalweg.core.composites import optional_of
from thalweg.core.destination import Destination
from thalweg.core.serdes import Format, MaybeCodec, key_codec_of, not_null, stored_codec_of
from thalweg.dsl import sinks
from thalweg.dsl.forks import keep_key_order, stage_inputs
from thalweg.dsl.graph import Flow, Graph, blaming, check_name, label, mistake, need_functions
from thalweg.dsl.inference import result_codec
from thalweg.dsl.store import Store
from thalweg.dsl.topic import Sink
from thalweg.dsl.typevars import J, K, R, U, V
from thalweg.operators.plan import Edge, GlobalSource, Shuffle, StoreSpec
from thalweg.operators.stateless import Map
from thalweg.operators.tables.joins import LookupSpec, TableJoinSpec
from thalweg.operators.tables.regroup import MoveCodec, RegroupSpec
from thalweg.operators.tables.rows import TableFormat
from thalweg.operators.tables.views import TableView, ViewChangesSpec
from thalweg.operators.tables.writer import REPLACED

if TYPE_CHECKING:
    from thalweg.dsl.groups import Groups
    from thalweg.dsl.stream import Stream


_AS_IT_STANDS: Final = "it sees the table as it stands when each record arrives"


@dataclass(frozen=True)
class StoredTable:
    """A table that has a store. Internal."""

    format: TableFormat
    rows: Flow
    """The rows that go into it."""
    changes: Flow


class Table(Store[K, V | None], Generic[K, V]):
    """One value for each key, kept up to date as records arrive. A query for a key returns its value, or `None`.

    `map`, `filter` and the joins return views: tables that store nothing, and are computed from those they are made of.
    When a key changes several times in quick succession, only its last change is sure to be passed on.
    """

    def __init__(self, stored: tuple[StoredTable, ...], value: MaybeCodec, view: TableView | None = None) -> None:
        self._stored, self._value, self._derived = stored, value, view is not None
        self._view = view or TableView.of(stored[0].format)
        self._graph = stored[0].changes.graph
        self._store_name = None if self._derived else stored[0].format.name
        self._changes = None if self._derived else stored[0].changes

    def map(self, fn: Callable[[V], U]) -> Table[K, U]:
        """Returns a view in which each value is replaced by `fn(value)`. A key whose result is `None` is left out."""
        need_functions("table-map", fn=fn)
        return Table(self._stored, result_codec(fn), self._view.map(fn))

    def filter(self, test: Callable[[V], bool]) -> Table[K, V]:
        """Returns a view of the rows for which `test(value)` is true. A row that stops passing is deleted from it."""
        need_functions("table-filter", test=test)
        return Table(self._stored, self._value, self._view.filter(test))

    def typed(self, value: Format[V]) -> Table[K, V]:
        """Returns the same table, with `value` as the type or serde of its values.

        A later step that stores or regroups the values needs it if their type is unknown, as it is after a lambda.
        """
        with blaming("typed"):
            return Table(self._stored, stored_codec_of(value), self._view if self._derived else None)

    def to_stream(self) -> Stream[K, V | None]:
        """Returns the table's changes as a stream, in which a deletion is a record whose value is `None`."""
        from thalweg.dsl.stream import Stream

        return Stream(self._change_flow())

    def to(self, topic: Sink[K, V]) -> None:
        """Writes the table's changes to `topic`. A deletion is written as a tombstone."""
        sinks.write(self._change_flow(), topic)

    def deliver(self, destination: Destination[K, V], *, name: str) -> None:
        """Keeps a copy of the table outside Kafka. It works as `Stream.deliver` does, but a deletion deletes."""
        sinks.deliver(self._change_flow(), destination, name, is_table=True)

    def join(self, other: Table[K, U], fn: Callable[[V, U], R]) -> Table[K, R]:
        """Returns a view of the keys that both this table and `other` have. Each value is `fn(ours, theirs)`."""
        return self._join(other, fn, "inner")

    def left_join(self, other: Table[K, U], fn: Callable[[V, U | None], R]) -> Table[K, R]:
        """Returns a view of this table's keys. Each value is `fn(ours, theirs)`.

        `theirs` is the key's value in `other`, or `None` if `other` lacks the key.
        """
        return self._join(other, fn, "left")

    def outer_join(self, other: Table[K, U], fn: Callable[[V | None, U | None], R]) -> Table[K, R]:
        """Returns a view of the keys that this table or `other` has. Each value is `fn(ours, theirs)`.

        `fn` gets `None` for the table that lacks the key.
        """
        return self._join(other, fn, "outer")

    def join_on(
        self, other: Table[J, U], key: Callable[[V], J | None], fn: Callable[[V, U], R], *, name: str
    ) -> Table[K, R]:
        """Joins each row to the row of `other` that it refers to, and follows the changes of both tables.

        The result has this table's keys, but for those whose partner is missing. The two tables need not have the same
        key serde or the same number of partitions.

        Args:
            other: The table that is referred to.
            key: Gives the key in `other` that a value refers to, or `None` if it refers to none.
            fn: Gives the result from a value and its partner. A key whose result is `None` is left out.
            name: Names the step and its store, and begins the names of its other topics. It must be unique in the app.
        """
        from thalweg.dsl.foreign_keys import join_on

        return join_on(self, other, key, fn, name, keeps_unmatched=False)

    def left_join_on(
        self, other: Table[J, U], key: Callable[[V], J | None], fn: Callable[[V, U | None], R], *, name: str
    ) -> Table[K, R]:
        """Does what `join_on` does, except that a row with no partner gives `fn(value, None)`."""
        from thalweg.dsl.foreign_keys import join_on

        return join_on(self, other, key, fn, name, keeps_unmatched=True)

    def group_by(self, fn: Callable[[V], J], *, key: Format[J], name: str) -> Groups[J, V]:
        """Puts each row in the group `fn(value)`, and returns the groups, ready to be counted, summed or aggregated.

        `key` is the type or serde of the groups' keys. `name` names the repartition topic that takes rows to their
        groups. A row for which `fn` returns `None` is in no group.
        """
        from thalweg.dsl.groups import Groups

        what = label("regroup", name)
        check_name(what, name)
        need_functions(what, fn=fn)
        changes = self._change_flow(every_deletion=True)
        value = not_null(changes.need_value(what))
        with blaming(what):
            group = key_codec_of(key)
        members = StoreSpec(f"{name}-members", changes.need_key(what), {"group": group, "value": value})
        move = MoveCodec(value)
        moves = changes.add_stateful("regroup-members", RegroupSpec(members.name, fn, group, move), members)
        shuffle = changes.after(moves).add("regroup", Shuffle(group, move), name=name)
        return Groups(Flow(self._graph, Edge(shuffle), group, move), [table.rows for table in self._stored])

    def _versions(self, what: str) -> tuple[Flow, int, int | None]:
        """Returns the rows that go into a versioned table, as this view shows them, and the table's history and TTL."""
        rows, table, compute = self._stored[0].rows, self._stored[0].format, self._view.compute
        if len(self._stored) > 1 or table.history is None:
            raise mistake(
                what,
                "the table keeps no versions; give history= to the table(...) or to_table(...) that makes it, "
                "and put only map and filter in between",
            )
        if self._derived:
            rows = rows.after(rows.add("table-view", Map(lambda row: compute({table.name: [row]})[0])))
        return replace(rows, value=optional_of(self._value)), table.history, table.ttl

    def _stores_behind(self) -> tuple[str, ...]:
        return tuple(table.name for table in self._view.tables)

    def _answer(self, ask: Callable[[str], Any]) -> Any:
        return self._view.compute({table.name: [ask(table.name)] for table in self._view.tables})[0]

    def _join(
        self, other: Table[K, Any], fn: Callable[[Any, Any], R], how: Literal["inner", "left", "outer"]
    ) -> Table[K, R]:
        what = "table-join"
        _need_table(what, other)
        need_functions(what, fn=fn)
        self._stored[0].changes.need_key(what, other._stored[0].changes)
        stored = {table.format: table for table in self._stored + other._stored}
        return Table(tuple(stored.values()), result_codec(fn), self._view.join(other._view, fn, how))

    def _change_flow(self, *, every_deletion: bool = False) -> Flow:
        """`every_deletion` is for a reader that may hold a row which the view, as it is written now, never had."""
        if self._derived and every_deletion:
            changes = self._add_view(every_deletion=True)
        else:
            changes = self._changes = self._changes or self._add_view(every_deletion=False)
        return replace(changes, value=optional_of(self._value))

    def _add_view(self, *, every_deletion: bool) -> Flow:
        first, *others = (table.changes.after(table.changes.edge.step, REPLACED) for table in self._stored)
        inputs = [edge for table in self._stored for edge in stage_inputs(table.rows.edge)]
        waits = len(set(inputs)) < len(inputs)
        if waits:
            others += [replace(first, edge=edge) for edge in dict.fromkeys(inputs)]
        spec = ViewChangesSpec(self._view, waits, every_deletion)
        step = first.add("table-join" if others else "table-view", spec, others=others, keyed=True)
        return first.after(step, updates=next(filter(None, (table.changes.updates for table in self._stored)), None))


class GlobalTable(Store[K, V | None], Generic[K, V]):
    """A table of which every worker keeps all the rows, as `Topology.global_table` returns it.

    `Stream.lookup` reads it by any key, with no repartitioning. A query for a key returns its value, or `None`.
    """

    def __init__(self, graph: Graph, source: GlobalSource) -> None:
        self._graph, self._store_name, self._source = graph, source.name, source


def join_table(stream: Flow, table: Table[Any, Any], fn: Callable[[Any, Any], Any], *, keep_unmatched: bool) -> Flow:
    """Adds the step that joins a stream with a table as it stands. Internal."""
    kind = "left-join" if keep_unmatched else "join"
    _need_table(kind, table)
    need_functions(kind, fn=fn)
    tables = [stored.changes for stored in table._stored]
    stream.need_key(kind, *tables)
    step = stream.add(
        kind,
        TableJoinSpec(table._view, fn, keep_unmatched),
        others=tables,
        keyed=True,
        table_ports=frozenset(range(1, len(tables) + 1)),
        caveat=_AS_IT_STANDS,
    )
    keep_key_order(stream, [changes.edge for changes in tables])
    return stream.after(step, value=result_codec(fn))


def look_up(
    stream: Flow, table: GlobalTable[Any, Any], key: Callable[[Any], Any], fn: Callable[[Any, Any], Any]
) -> Flow:
    """Adds the step that joins a stream with a global table. Internal."""
    what = "lookup"
    if not isinstance(table, GlobalTable):
        raise mistake(what, f"it was given a {type(table).__name__}; give a table from Topology.global_table")
    if table._graph is not stream.graph:
        raise mistake(what, "its inputs belong to different Topology objects; build them on the same one")
    need_functions(what, key=key, fn=fn)
    step = stream.add(what, LookupSpec(table._source, key, fn), caveat=_AS_IT_STANDS)
    return stream.after(step, value=result_codec(fn))


def _need_table(what: str, table: object) -> None:
    if not isinstance(table, Table):
        remedy = "use lookup" if isinstance(table, GlobalTable) else "give a Table, or use join_stream or near"
        raise mistake(what, f"it was given a {type(table).__name__}; {remedy}")
