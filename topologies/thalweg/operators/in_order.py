"""`in_order`: holds rows until the watermark passes them. Its store is a `Sorter`'s, and nothing else."""

from __future__ import annotations

from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.operators.operator import Operator, StepContext
from thalweg.operators.rows import VALUE, emit_all, on_time, passing_null, to_batch, to_rows
from thalweg.operators.sorter import Sorter


class InOrder(Operator):
    def __init__(self, ctx: StepContext, *, name: str, value: Codec[Any], overtaking: bool) -> None:
        super().__init__(ctx)
        self._sorter = Sorter(ctx, name, overtaking=overtaking)
        self._value = value
        self._decode = passing_null(value.decode)

    def process(self, batch: Batch, port: int) -> None:
        _, rows = to_rows(self.ctx, on_time(self.ctx, batch), self._value)
        self._sorter.add(rows)

    def release(self, limit: int) -> bool:
        rows = [row for _, row in self._sorter.take(self.ctx.watermark, limit)]
        if rows:
            emit_all(self.ctx, to_batch(rows, [self._decode(row[VALUE]) for row in rows]))
        return len(rows) < limit
