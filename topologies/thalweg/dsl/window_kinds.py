"""The kinds of window. Each checks its arguments where the user writes it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, TypeAlias

from thalweg.core.time import LATEST_TIME
from thalweg.dsl.graph import duration, mistake, whole_number


@dataclass(frozen=True)
class Tumbling:
    """Windows `[start, end)` of one size, back to back. They start at the epoch, or `offset` after it."""

    size: timedelta
    _: KW_ONLY
    offset: timedelta | None = None

    def __post_init__(self) -> None:
        duration("Tumbling", "size", self.size)
        _check_offset("Tumbling", self.offset)


@dataclass(frozen=True)
class Hopping:
    """Windows `[start, end)` of one size, of which one starts every `step`. Flink calls these sliding windows."""

    size: timedelta
    step: timedelta
    _: KW_ONLY
    offset: timedelta | None = None

    def __post_init__(self) -> None:
        if duration("Hopping", "size", self.size) < duration("Hopping", "step", self.step):
            raise mistake(
                "Hopping",
                f"the step ({self.step}) is longer than the size ({self.size}), so some records would be in no window; "
                "give the size first, then the step",
            )
        _check_offset("Hopping", self.offset)


@dataclass(frozen=True)
class Sliding:
    """A window `[end - size, end]` for each moment at which a record of the key enters or leaves the last `size`."""

    size: timedelta

    if not TYPE_CHECKING:
        # A type checker sees the true signature. At run time, a second argument gets a better answer than TypeError.
        def __init__(self, size, step=None, *, slide=None):
            if step is not None or slide is not None:
                raise mistake(
                    "Sliding",
                    "it moves with each record, so it takes no step; "
                    "for what Flink calls a sliding window, use Hopping(size, step)",
                )
            duration("Sliding", "size", size)
            object.__setattr__(self, "size", size)


@dataclass(frozen=True)
class Session:
    """A window `[first, last]` for each run of a key's records that are at most `gap` apart."""

    gap: timedelta

    def __post_init__(self) -> None:
        duration("Session", "gap", self.gap)


@dataclass(frozen=True)
class Count:
    """A window for every `n` records of a key, in the order in which they arrive."""

    n: int

    def __post_init__(self) -> None:
        whole_number("Count", "n", self.n)


WindowKind: TypeAlias = Tumbling | Hopping | Sliding | Session | Count


def _check_offset(what: str, offset: timedelta | None) -> None:
    if offset is not None:
        duration(what, "offset", offset, least=-LATEST_TIME)
