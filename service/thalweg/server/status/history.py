"""The points of the live page's plots: the workers' own, added up second by second."""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from typing import Final, NamedTuple, TypeVar

from msgspec import Struct

from thalweg.server.telemetry.report import CURRENT_FOR, PLOTTED_SECONDS, Point, Report

_TIME: Final = attrgetter("time")


class HistoryPoint(Struct):
    """One second of the whole app. A latency is the slowest worker's, end to end."""

    time: int
    in_per_second: float
    out_per_second: float
    lag: int
    p50: float | None
    p99: float | None
    lag_known: bool
    """If not, `lag` leaves out some slots, or all."""
    aborts: int


class _Lag(NamedTuple):
    time: int
    lag: int | None


_Timed = TypeVar("_Timed", Point, _Lag)


class Plots:
    """Remembers what earlier statuses have learnt, so that a worker does not take its past with it when it goes."""

    def __init__(self) -> None:
        self._points: dict[str, list[Point]] = {}
        self._lags: deque[_Lag] = deque(maxlen=PLOTTED_SECONDS)
        """The lag of the whole app, which also covers the slots that no worker reports."""
        self._slots = 0

    def plotted(self, reports: Sequence[Report], lag: int | None, now: int) -> list[HistoryPoint]:
        """Takes note of the reports and of the app's lag, and returns the last three minutes."""
        last = now - now % 1000
        first = last - 1000 * PLOTTED_SECONDS
        for report in reports:
            if report.history:
                earlier = (point for point in self._points.get(report.name, ()) if point.time < report.history[0].time)
                self._points[report.name] = [*earlier, *report.history][-PLOTTED_SECONDS:]
            self._slots = report.slot_count or self._slots
        self._points = {name: points for name, points in self._points.items() if points[-1].time >= first}
        while self._lags and self._lags[-1].time >= last:
            self._lags.pop()
        self._lags.append(_Lag(last, lag))
        points = (self._point(time, is_last=time == last) for time in range(first, last + 1, 1000))
        return [point for point in points if point]

    def _point(self, time: int, *, is_last: bool) -> HistoryPoint | None:
        if not (parts := [point for points in self._points.values() if (point := _at(points, time))]):
            return None
        lag, is_known = sum(part.lag for part in parts), 0 < self._slots == sum(part.slots for part in parts)
        if (is_last or not is_known) and (whole := _at(self._lags, time)):
            lag, is_known = (lag, False) if whole.lag is None else (whole.lag, True)
        return HistoryPoint(
            time,
            round(sum(part.in_per_second for part in parts), 1),
            round(sum(part.out_per_second for part in parts), 1),
            lag,
            max((part.p50 for part in parts if part.p50 is not None), default=None),
            max((part.p99 for part in parts if part.p99 is not None), default=None),
            is_known,
            sum(point.aborts for points in self._points.values() for point in _in_second_before(points, time)),
        )


def _at(series: Sequence[_Timed], time: int) -> _Timed | None:
    """Returns the entry that is current at a time, if any is."""
    at = bisect_right(series, time, key=_TIME)
    return series[at - 1] if at and time - series[at - 1].time < 1000 * CURRENT_FOR else None


def _in_second_before(points: Sequence[Point], time: int) -> Sequence[Point]:
    return points[bisect_right(points, time - 1000, key=_TIME) : bisect_right(points, time, key=_TIME)]
