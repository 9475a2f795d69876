"""`in_order`: holds rows until the watermark passes them. Its store is a `Sorter`'s, and nothing else.

A processor after it fires each timer between the rows that lie on either side, and cannot stop in the middle of a
batch. So rows leave in slices of time that hold few timers, and those between two slices are fired from here, a few at
a time.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.operators.operator import Operator, OperatorSpec, Reads, Section, Sections, StepContext
from thalweg.operators.storage.rows import TIME, VALUE, emit_all, on_time, passing_null, to_batch, to_rows
from thalweg.operators.storage.sorter import SORTER_SECTIONS, Sorter, readable_waiting


class Follower(NamedTuple):
    """The methods by which `InOrder` paces the timers of a `ProcessOperator` that receives its rows."""

    catch_up: Callable[[int, int], bool]
    horizon: Callable[[int], int]


@dataclass(frozen=True)
class InOrderSpec(OperatorSpec):
    """An `in_order` step."""

    takes_back = True
    waits_for_watermark = True
    sorts_by_time = True

    name: str
    value: Codec[Any]
    overtaking: bool

    def build(self, ctx: StepContext) -> Operator:
        return InOrder(ctx, self)

    def sections(self) -> Sections:
        return {self.name: SORTER_SECTIONS}

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        return readable_waiting(section, entry, [self.value], reads)


class InOrder(Operator):
    """Holds rows until the watermark has passed them, and then emits them in time order."""

    def __init__(self, ctx: StepContext, spec: InOrderSpec) -> None:
        super().__init__(ctx)
        self._sorter = Sorter(ctx, spec.name, overtaking=spec.overtaking)
        self._value = spec.value
        self._decode = passing_null(spec.value.decode)
        self._followers: list[Follower] = []

    def add_follower(self, follower: Follower) -> None:
        self._followers.append(follower)

    def process(self, batch: Batch, port: int) -> None:
        _, rows = to_rows(self.ctx, on_time(self.ctx, batch), self._value)
        self._sorter.add(rows)

    def on_watermark(self, limit: int) -> bool:
        watermark, start = self.ctx.watermark, self._sorter.next_time()
        if start >= watermark:
            return True
        if not all(follower.catch_up(start, limit) for follower in self._followers):
            return False
        # A timer that sets the next does so once a millisecond at most, which the slice's length bounds.
        last = min([watermark, *(min(follower.horizon(limit), start + limit) for follower in self._followers)])
        rows = [row for _, row in self._sorter.take(min(last + 1, watermark), limit)]
        emit_all(self.ctx, to_batch(rows, [self._decode(row[VALUE]) for row in rows]))
        for follower in self._followers:
            # A filter may have kept the last rows from it, and what has fired must not depend on where slices end.
            follower.catch_up(rows[-1][TIME], sys.maxsize)
        return self._sorter.next_time() >= watermark
