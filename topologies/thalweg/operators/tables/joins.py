"""Joins of a stream with a table as it stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.serdes import copier
from thalweg.operators.isolation import apply, isolate_failures
from thalweg.operators.nulls import apply_present, drop_nulls, encode_keys, has_null
from thalweg.operators.operator import Operator, OperatorSpec, Section, StepContext
from thalweg.operators.plan import GlobalSource
from thalweg.operators.storage.keys import whole_key
from thalweg.operators.tables.views import TableView, ViewReader


@dataclass(frozen=True)
class TableJoinSpec(OperatorSpec):
    """A step that joins the stream at port 0 with a view. The other ports only tie the view's tables to the step."""

    takes_back = keeps_nothing = True

    view: TableView
    fn: Callable[[Any, Any], Any]
    keep_unmatched: bool

    def build(self, ctx: StepContext) -> Operator:
        return TableJoin(ctx, self)


class TableJoin(Operator):
    """Reads each row's partner from the tables' stores, as they stand when the row arrives."""

    def __init__(self, ctx: StepContext, spec: TableJoinSpec) -> None:
        super().__init__(ctx)
        self._spec, self._reader = spec, ViewReader(ctx, spec.view)

    def process(self, batch: Batch, port: int) -> None:
        if port:
            return
        batch = drop_nulls(self.ctx, batch, keys=not self._spec.keep_unmatched)
        for part, rows in isolate_failures(self.ctx, batch, self._reader.values):
            if not self._spec.keep_unmatched and has_null(rows):
                part = part.take([at for at, row in enumerate(rows) if row is not None])
                rows = [row for row in rows if row is not None]
            self.ctx.emit(_joined(self.ctx, self._spec.fn, part, rows))


@dataclass(frozen=True)
class LookupSpec(OperatorSpec):
    """A step that joins each row with a global table's row for `key` of its value."""

    takes_back = keeps_nothing = True

    table: GlobalSource
    key: Callable[[Any], Any]
    fn: Callable[[Any, Any], Any]

    def build(self, ctx: StepContext) -> Operator:
        return Lookup(ctx, self)


class Lookup(Operator):
    """Reads each row's partner from the worker's copy of a global table."""

    def __init__(self, ctx: StepContext, spec: LookupSpec) -> None:
        super().__init__(ctx)
        self._spec, source = spec, spec.table.source
        self._rows = ctx.store(spec.table.name, Section(0, source.value, whole_key))
        self._key, self._copy = source.key, copier(source.value)

    def process(self, batch: Batch, port: int) -> None:
        batch = drop_nulls(self.ctx, batch, keys=False)
        batch, keys = apply(self.ctx, self._spec.key, batch, batch.values)
        batch, keys = encode_keys(self.ctx, self._key, batch, keys)
        if has_null(keys):
            rows = [None if key is None else self._rows.get(key) for key in keys]
        else:
            rows = self._rows.get_many(keys)
        if self._copy is not None:
            batch, rows = apply_present(self.ctx, self._copy, batch, rows)
        self.ctx.emit(_joined(self.ctx, self._spec.fn, batch, rows))


def _joined(ctx: StepContext, fn: Callable[[Any, Any], Any], batch: Batch, rows: list[Any]) -> Batch:
    batch, results = apply(ctx, fn, batch, zip(batch.values, rows, strict=True), spread=True)
    return batch.with_values(results)
