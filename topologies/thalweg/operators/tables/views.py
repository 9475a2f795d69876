"""Views: tables that store nothing, and are computed from the rows that stored tables hold for the same key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from thalweg.core.batch import Batch
from thalweg.core.pausing import with_pauses
from thalweg.operators.isolation import isolate_failures
from thalweg.operators.nulls import has_null
from thalweg.operators.operator import BATCH_ROWS, Operator, OperatorSpec, StepContext
from thalweg.operators.tables.rows import ROWS, TableFormat
from thalweg.operators.tables.withheld import KeyRows, Withheld

Columns: TypeAlias = Mapping[str, list[Any]]
"""For each stored table, by name, its values for some keys. `None` is no row."""
Rows: TypeAlias = dict[TableFormat, list[bytes | None]]
"""The same, as the tables store them."""


@dataclass(frozen=True)
class TableView:
    """Some stored tables, and a function from their values for some keys to the view's values for those keys."""

    tables: tuple[TableFormat, ...]
    compute: Callable[[Columns], list[Any]]

    @classmethod
    def of(cls, table: TableFormat) -> TableView:
        return cls((table,), lambda columns: columns[table.name])

    def map(self, fn: Callable[[Any], Any]) -> TableView:
        def compute(columns: Columns) -> list[Any]:
            return [None if row is None else fn(row) for row in with_pauses(self.compute(columns))]

        return TableView(self.tables, compute)

    def filter(self, test: Callable[[Any], Any]) -> TableView:
        return self.map(lambda row: row if test(row) else None)

    def join(
        self, other: TableView, fn: Callable[[Any, Any], Any], how: Literal["inner", "left", "outer"]
    ) -> TableView:
        def compute(columns: Columns) -> list[Any]:
            pairs = zip(with_pauses(self.compute(columns)), other.compute(columns), strict=True)
            if how == "inner":
                return [None if left is None or right is None else fn(left, right) for left, right in pairs]
            if how == "left":
                return [None if left is None else fn(left, right) for left, right in pairs]
            return [None if left is None and right is None else fn(left, right) for left, right in pairs]

        return TableView(tuple(dict.fromkeys(self.tables + other.tables)), compute)


class ViewReader:
    """Reads the tables behind a view, in one slot."""

    def __init__(self, ctx: StepContext, view: TableView) -> None:
        self._view = view
        self._stores = {table: ctx.store(table.name, ROWS) for table in view.tables}

    def rows(self, keys: list[bytes]) -> Rows:
        rows = {table: store.get_many(keys) for table, store in self._stores.items()}
        for table, store in self._stores.items():
            store.note_copies(sum(map(len, filter(None, rows[table]))))  # Each is decoded, however often it is cached.
        return rows

    def values(self, batch: Batch) -> list[Any]:
        """Returns the view's value for each row's key at the row's time. A null key has none."""
        null_keys = has_null(batch.keys)
        rows = self.rows([key or b"" for key in batch.keys] if null_keys else batch.keys)
        columns = {table.name: table.values(found, batch.times) for table, found in rows.items()}
        if null_keys:
            for name, column in columns.items():
                columns[name] = [None if key is None else value for key, value in zip(batch.keys, column, strict=True)]
        return self._view.compute(columns)


@dataclass(frozen=True)
class ViewChangesSpec(OperatorSpec):
    """A step that emits a view's changes. Its first ports are the `REPLACED` outputs of the view's tables, in order."""

    emits_changes = True

    view: TableView
    waits: bool
    """Whether there are further ports, for the sources or shuffles that feed several of those tables.

    Such an input reaches this step after it has reached all the tables. Changes wait for it, so that no result mixes
    one table's new row with another's old one.
    """
    every_deletion: bool
    """Whether a deletion is emitted even for a key that the view did not have."""

    def build(self, ctx: StepContext) -> Operator:
        return ViewChanges(ctx, self)


class ViewChanges(Operator):
    """Computes a view afresh for each key that has changed in one of its tables."""

    def __init__(self, ctx: StepContext, spec: ViewChangesSpec) -> None:
        super().__init__(ctx)
        self._spec, self._view, self._reader = spec, spec.view, ViewReader(ctx, spec.view)
        self._withheld = Withheld(ctx, spec.view.tables[0].name)
        self._waiting: list[Batch] = []
        self._replaced: dict[TableFormat, dict[bytes, bytes | None]] = {table: {} for table in spec.view.tables}

    def process(self, batch: Batch, port: int) -> None:
        if port < len(self._view.tables):
            table = self._view.tables[port]
            replaced = self._replaced[table]
            for key, row in zip(batch.keys, batch.values, strict=True):
                replaced.setdefault(key, row)
            self._waiting.append(batch)
            if self._spec.waits and sum(map(len, self._waiting)) < 10 * BATCH_ROWS:
                return
        self._flush()

    def on_watermark(self, limit: int) -> bool:
        self._flush()
        return True

    def present_rows(self, batch: Batch) -> list[Any]:
        values = self._reader.values(batch)
        self._withheld.note_published([key for key, value in zip(batch.keys, values, strict=True) if value is not None])
        return values

    def before_commit(self) -> None:
        self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        changed = Batch.joined(self._waiting)
        if len(self._waiting) > 1:
            changed = changed.take(sorted(dict(zip(changed.keys, range(len(changed)), strict=True)).values()))
        self._waiting = []
        for start in range(0, len(changed), BATCH_ROWS):
            self._emit(changed.slice(start, start + BATCH_ROWS))
        for replaced in self._replaced.values():
            replaced.clear()

    def _emit(self, changed: Batch) -> None:
        changed = changed.with_values([None] * len(changed))  # Its values are the old rows, not for a dead letter.
        for part, values in isolate_failures(self.ctx, changed, self._reader.values):
            results = part.with_values(values)
            self.ctx.emit(results if self._spec.every_deletion else self._without_needless_deletions(results))

    def _without_needless_deletions(self, results: Batch) -> Batch:
        absent = [row for row, value in enumerate(results.values) if value is None]
        self._withheld.note_published((results.without(absent) if absent else results).keys)
        if not absent:
            return results
        keys = [results.keys[row] for row in absent]
        now = self._reader.rows(keys)
        before = {table: list(map(self._replaced[table].get, keys, rows)) for table, rows in now.items()}
        lacked = zip(absent, self._withheld.note_absent(keys, _by_key(before), _by_key(now)), strict=True)
        # The old rows must agree, since two views with the same readers swap notes if they swap places.
        old_values = self._old_values(keys, before)
        return results.without(
            [row for (row, sure), old in zip(lacked, old_values, strict=True) if sure and old is None]
        )

    def _old_values(self, keys: list[bytes], before: Rows) -> list[Any]:
        """Returns null for each key that today's functions leave out, given the rows from before these changes."""
        # A row with a TTL may have been in the view only while another was hidden, which the old rows cannot show.
        if len(before) == 1 or all(table.ttl is None for table in self._view.tables):
            with suppress(Exception):  # An old row that failed was dealt with then, and a spare deletion is harmless.
                return self._view.compute({table.name: table.values(rows) for table, rows in before.items()})
        return keys


def _by_key(rows: Rows) -> list[KeyRows]:
    return list(zip(*(table.encoded_values(found) for table, found in rows.items()), strict=True))
