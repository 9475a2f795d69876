"""The `same_window` join of two windows' results.

Results of the same window have the same timestamp, so this is a `near` join that allows no distance. It has the same
sections, in which each user's key is followed by the window's start and end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.core.values import Windowed
from thalweg.core.verify import shown
from thalweg.operators.isolation import apply
from thalweg.operators.joins.near import NearJoin, NearSpec
from thalweg.operators.operator import Operator, Reads, Section, Sections, StepContext
from thalweg.operators.owners import KeyPart
from thalweg.operators.storage.keys import TIME_SIZE, pack_time
from thalweg.operators.storage.rows import KEY, VALUE, Row

_BOUNDS_SIZE: Final = 2 * TIME_SIZE


def on_values(fn: Callable[[Any, Any], object]) -> Callable[[Any, Any], Windowed[Any]]:
    """Returns a function of two results, or of one and `None`, that gives `fn` of their values in the same window."""

    def joined(left: Any, right: Any) -> Windowed[Any]:
        window = left or right
        return Windowed(window.start, window.end, fn(left and left.value, right and right.value))

    return joined


@dataclass(frozen=True)
class SameWindowSpec(NearSpec):
    """A `same_window` join. `before` and `after` are 0."""

    def build(self, ctx: StepContext) -> Operator:
        return SameWindowJoin(ctx, self)

    def sections(self) -> Sections:
        return {self.name: [_without_bounds(section) for section in super().sections()[self.name]]}

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        return super().readable_part(store, super().sections()[store][section.number], key, entry, reads)


class SameWindowJoin(NearJoin):
    """Pairs results by their key and their window's bounds."""

    def process(self, batch: Batch, port: int) -> None:
        if set(map(type, batch.values)) != {Windowed}:
            batch, _ = apply(self.ctx, _need_window, batch, batch.values)
        super().process(batch, port)

    def matched_by(self, batch: Batch, rows: list[Row]) -> list[Row]:
        return [
            (row[KEY] + _bounds(window.start, window.end), *row[VALUE:])
            for row, window in zip(rows, batch.values, strict=True)
        ]

    def emit(self, leads: Batch, pairs: list[tuple[Any, Any]]) -> None:
        super().emit(leads.with_keys([key[:-_BOUNDS_SIZE] for key in leads.keys]), pairs)


@lru_cache(maxsize=256)
def _bounds(start: int, end: int) -> bytes:
    return pack_time(start) + pack_time(end)


def _need_window(value: object) -> None:
    if not isinstance(value, Windowed | None):
        raise BadRecordError(f"{shown(value)} is not a window's result; give same_window two streams of Windowed")


def _without_bounds(section: Section[Any]) -> Section[Any]:
    owner = section.owner
    assert isinstance(owner, KeyPart)
    return replace(section, owner=KeyPart(lambda entry: owner.find(entry)[:-_BOUNDS_SIZE]))
