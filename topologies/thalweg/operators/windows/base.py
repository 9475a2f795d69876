"""What all kinds of window do alike: drop nulls, set late rows aside, and send results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from thalweg.core.batch import Batch
from thalweg.core.values import Windowed
from thalweg.operators.nulls import drop_nulls
from thalweg.operators.operator import BATCH_ROWS, LATE, Operator, StepContext
from thalweg.operators.windows.fold import Fold

Timing: TypeAlias = Literal["early", "on-time", "corrected"]


@dataclass(frozen=True)
class WindowSpec:
    store: str
    fold: Callable[[StepContext], Fold[Any]]
    early: bool
    """Whether each commit also sends the open windows that have changed."""


class WindowOperator(Operator):
    def __init__(self, ctx: StepContext, spec: WindowSpec) -> None:
        super().__init__(ctx)
        self.fold = spec.fold(ctx)
        self.early = spec.early
        self._outbox: list[tuple[bytes, Windowed[Any], int]] = []

    def process(self, batch: Batch, port: int) -> None:
        batch = drop_nulls(self.ctx, batch)
        if batch and (late := self.late_rows(batch)):
            self.ctx.emit(batch.take(late), LATE)
            batch = batch.without(late)
        batch, items = self.fold.items(batch)
        if batch:
            self.add(batch, items)

    def late_rows(self, batch: Batch) -> list[int]:
        """By default, those whose time is below their mark or the watermark."""
        watermark = self.ctx.watermark
        if min(batch.times) >= max(max(batch.marks), watermark):
            return []
        rows = enumerate(zip(batch.times, batch.marks, strict=True))
        return [row for row, (time, mark) in rows if time < mark or time < watermark]

    def add(self, batch: Batch, items: Sequence[Any]) -> None:
        """Takes in rows that are neither null nor late, with the fold's item for each."""
        raise NotImplementedError

    def post(self, key: bytes, result: Windowed[Any], time: int) -> None:
        """Holds a result until `flush`, so that later steps get whole batches."""
        self._outbox.append((key, result, time))
        if len(self._outbox) >= BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._outbox:
            keys, results, times = map(list, zip(*self._outbox, strict=True))
            self._outbox = []
            self.ctx.emit(Batch.released(keys, results, times))
