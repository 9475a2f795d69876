"""Joins of a stream with a table as it stands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.serdes import copier
from thalweg.core.verify import verified
from thalweg.operators.nulls import apply_present, drop_nulls, has_null
from thalweg.operators.operator import Operator, StepContext, apply
from thalweg.operators.plan import GlobalSource
from thalweg.operators.tables.rows import in_sound_parts
from thalweg.operators.tables.views import Columns, Reader, View


class TableJoin(Operator):
    """Port 0 is the stream. The other ports only tie the tables to it: their rows are read from their stores."""

    def __init__(self, ctx: StepContext, view: View, fn: Callable[[Any, Any], Any], *, keep_unmatched: bool) -> None:
        super().__init__(ctx)
        self._view, self._reader = view, Reader(ctx, view)
        self._fn, self._keep_unmatched = fn, keep_unmatched

    def process(self, batch: Batch, port: int) -> None:
        if port:
            return
        batch = drop_nulls(self.ctx, batch, keys=not self._keep_unmatched)
        for part, rows in in_sound_parts(self.ctx, batch, self._load, lambda _, columns: self._view.compute(columns)):
            if not self._keep_unmatched and has_null(rows):
                part = part.take([at for at, row in enumerate(rows) if row is not None])
                rows = [row for row in rows if row is not None]
            self.ctx.emit(_joined(self.ctx, self._fn, part, rows))

    def _load(self, batch: Batch) -> Columns:
        if not self._keep_unmatched or not has_null(batch.keys):
            return self._reader.columns(batch.keys, batch.times)
        columns = self._reader.columns([key or b"" for key in batch.keys], batch.times)
        return {
            name: [None if key is None else row for key, row in zip(batch.keys, rows, strict=True)]
            for name, rows in columns.items()
        }


class Lookup(Operator):
    def __init__(
        self, ctx: StepContext, table: GlobalSource, key: Callable[[Any], Any], fn: Callable[[Any, Any], Any]
    ) -> None:
        super().__init__(ctx)
        self._rows = ctx.store(table.name, table.source.value)
        self._encode_key, self._copy = verified(table.source.key).encode, copier(table.source.value)
        self._key, self._fn = key, fn

    def process(self, batch: Batch, port: int) -> None:
        batch = drop_nulls(self.ctx, batch, keys=False)
        batch, keys = apply(self.ctx, self._key, batch, batch.values)
        batch, keys = apply_present(self.ctx, self._encode_key, batch, keys)
        if has_null(keys):
            rows = [None if key is None else self._rows.get(key) for key in keys]
        else:
            rows = self._rows.get_many(keys)
        if self._copy is not None:
            batch, rows = apply_present(self.ctx, self._copy, batch, rows)
        self.ctx.emit(_joined(self.ctx, self._fn, batch, rows))


def _joined(ctx: StepContext, fn: Callable[[Any, Any], Any], batch: Batch, rows: list[Any]) -> Batch:
    partners = iter(rows)
    batch, results = apply(ctx, lambda value: fn(value, next(partners)), batch, batch.values)
    return batch.with_values(results)
