"""The days, weeks and months of a time zone."""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from importlib.resources import files
from typing import Final, Literal, TypeAlias
from zoneinfo import ZoneInfo

from thalweg.core.time import epoch_millis

Unit: TypeAlias = Literal["day", "week", "month"]

_DAY: Final = 86_400_000
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_CYCLE: Final = 146_097
"""The days in 400 years, after which dates and weekdays repeat."""
_FIRST_DAY, _LAST_DAY = date(100, 1, 1).toordinal(), date(9000, 1, 1).toordinal()


def zone_names() -> list[str]:
    return files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()


def load_zone(name: str) -> ZoneInfo:
    """Reads one of `zone_names` from the `tzdata` package.

    The machine's own database is never used: an image may have none, and two workers' may differ.
    """
    with files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as rules:
        return ZoneInfo.from_file(rules, key=name)


class Periods:
    """Numbers the days, weeks or months of a zone. Every moment is in exactly one, whatever the clocks do.

    A period starts at the first moment whose local date is in it, so a day that a zone skipped is empty. Its number
    follows from its date alone, and so stays the same when the zone's rules change. Weeks start on Monday.
    """

    def __init__(self, unit: Unit, zone: ZoneInfo) -> None:
        self._unit, self._zone = unit, zone
        self.start = lru_cache(maxsize=1024)(self._start)

    def holding(self, time: int) -> int:
        """Returns the number of the period that a time is in. It takes `NO_TIME` and `END_OF_TIME` too."""
        period = self._period_of(time // _DAY + _EPOCH.toordinal())
        while self.start(period) > time:
            period -= 1
        while self.start(period + 1) <= time:
            period += 1
        return period

    def holding_each(self, times: Iterable[int]) -> list[int]:
        found, period, start, end = [], 0, 0, 0
        for time in times:
            if not start <= time < end:
                period = self.holding(time)
                start, end = self.start(period), self.start(period + 1)
            found.append(period)
        return found

    def _period_of(self, day: int) -> int:
        if self._unit != "month":
            return day if self._unit == "day" else (day - 1) // 7
        cycles, rest = divmod(day - 1, _CYCLE)
        within = date.fromordinal(rest + 1)
        return (400 * cycles + within.year - 1) * 12 + within.month - 1

    def _first_day(self, period: int) -> int:
        if self._unit != "month":
            return period if self._unit == "day" else period * 7 + 1
        cycles, months = divmod(period, 400 * 12)
        return cycles * _CYCLE + date(months // 12 + 1, months % 12 + 1, 1).toordinal()

    def _start(self, period: int) -> int:
        day = self._first_day(period)
        # `datetime` ends at the years 1 and 9999. Long before either, a zone's rules only repeat.
        cycles = min((day - _FIRST_DAY) // _CYCLE, 0) + max((day - _LAST_DAY) // _CYCLE + 1, 0)
        return self._midnight(date.fromordinal(day - cycles * _CYCLE)) + cycles * _CYCLE * _DAY

    def _midnight(self, day: date) -> int:
        local = datetime(day.year, day.month, day.day, tzinfo=self._zone)
        by_old_offset, by_new_offset = epoch_millis(local), epoch_millis(local.replace(fold=1))
        if by_old_offset <= by_new_offset:
            return by_old_offset
        # The clocks jumped over midnight, at some moment between these two.
        moments = range(by_new_offset, by_old_offset + 1)
        return moments[bisect_left(moments, day, key=self._date_at)]

    def _date_at(self, time: int) -> date:
        return (_EPOCH + timedelta(milliseconds=time)).astimezone(self._zone).date()
