"""The kinds of window. Each checks its arguments where the user writes it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from difflib import get_close_matches
from typing import TYPE_CHECKING, Literal, TypeAlias

from thalweg.core.periods import zone_names
from thalweg.core.time import LATEST_TIME
from thalweg.dsl.graph import duration, mistake, whole_number


@dataclass(frozen=True)
class Tumbling:
    """Windows `[start, end)` that each last `size` and follow one another, so that each record is in exactly one.

    They are aligned to the epoch, or to `offset` after it: `Tumbling(days(1), offset=hours(5))` starts at 05:00 UTC.
    """

    size: timedelta
    _: KW_ONLY
    offset: timedelta | None = None

    def __post_init__(self) -> None:
        duration("Tumbling", "size", self.size)
        _check_offset("Tumbling", self.offset)


@dataclass(frozen=True)
class Hopping:
    """Overlapping windows `[start, end)` that each last `size`. Flink calls these sliding windows.

    One starts every `step`, which may not be longer than `size`.
    They are aligned to the epoch, or to `offset` after it.
    """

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
class Calendar:
    """Windows `[start, end)` that are the days, weeks or months of a time zone, such as `"Europe/Berlin"`.

    A day lasts from one local midnight to the next, so it is shorter or longer when the clocks change. Weeks start on
    Monday.
    """

    unit: Literal["day", "week", "month"]
    _: KW_ONLY
    zone: str

    def __post_init__(self) -> None:
        if self.unit not in ("day", "week", "month"):
            raise mistake("Calendar", f'unit is {self.unit!r:.80}; give "day", "week" or "month"')
        if self.zone not in (names := zone_names()):
            alike = get_close_matches(self.zone.title()[:80], names, 1) if isinstance(self.zone, str) else []
            example = alike[0] if alike else "Europe/Berlin"
            raise mistake("Calendar", f"zone is {self.zone!r:.80}; give the name of an IANA zone, such as {example!r}")


@dataclass(frozen=True)
class Sliding:
    """Windows `[end - size, end]` that move with a key's records, as Kafka Streams' sliding windows do.

    There is one for each moment at which a record enters or leaves the last `size` of time.
    """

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
    """Windows `[first, last]`, one for each run of a key's records that are at most `gap` apart.

    Two sessions merge when a record arrives that is within `gap` of both.
    """

    gap: timedelta

    def __post_init__(self) -> None:
        duration("Session", "gap", self.gap)


@dataclass(frozen=True)
class Count:
    """Windows that each hold `n` records of a key, taken in the order in which they arrive.

    A window closes when its last record arrives. Until then it waits, however much time passes.
    """

    n: int

    def __post_init__(self) -> None:
        whole_number("Count", "n", self.n)


WindowKind: TypeAlias = Tumbling | Hopping | Calendar | Sliding | Session | Count


def _check_offset(what: str, offset: timedelta | None) -> None:
    if offset is not None:
        duration(what, "offset", offset, least=-LATEST_TIME)
