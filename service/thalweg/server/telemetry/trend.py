"""Turns a worker's counters into rates, shares and plots. It runs in the server, and goes on if the worker hangs."""

from collections import deque
from typing import Final

from msgspec.structs import replace

from thalweg.operators.plan import Plan
from thalweg.runtime.metrics import Histogram
from thalweg.server.telemetry.histograms import since, summary
from thalweg.server.telemetry.report import PLOTTED_SECONDS, Point, Report, Timings, step_ids

_RATE_SECONDS: Final = 10.0
_POINT_SECONDS: Final = 3.0
"""Under a backlog a commit counts a whole second's records at once, so one second may hold two commits or none."""
_RECENT_SAMPLES: Final = 60
_USUAL_DELAY: Final = 1.0
"""A report from another process is up to this old. For any longer, that process has stood still."""


class Trend:
    """The recent past of one worker. Give it a report once a second."""

    def __init__(self, plan: Plan) -> None:
        ids = step_ids(plan)
        self._sources = [ids[step] for step in plan.sources]
        self._sinks = [ids[step] for step in plan.steps if step.writes or step.delivers]
        self._history: deque[Point] = deque(maxlen=PLOTTED_SECONDS)
        self._peak = 0.0
        self._start_over(Report())

    def sample(self, report: Report, now: int, lag: int, slots: int) -> None:
        """`lag` is that of so many `slots`."""
        last = self._last_for(report)
        self._last_commit, self._last_record = self._lasts(report, now)
        if report.counts != last.counts:
            self._timings.append(report.timings)
        before, seconds = self._window(report, _POINT_SECONDS)
        rate_in, rate_out = (
            sum(report.counts_of(step).entered - before.counts_of(step).entered for step in self._sources) / seconds,
            sum(report.counts_of(step).left - before.counts_of(step).left for step in self._sinks) / seconds,
        )
        self._peak = max(self._peak, rate_in)
        latency = summary(since(report.timings.end_to_end, last.timings.end_to_end))
        p50, p99 = (latency.p50, latency.p99) if latency else (None, None)
        while self._history and self._history[-1].time > now:  # The clock stepped back, and points must stay in order.
            self._history.pop()
        self._history.append(Point(now, rate_in, rate_out, lag, p50, p99, slots, report.aborts - last.aborts))
        self._samples.append(report)

    def completed(self, report: Report, now: int) -> Report:
        """Returns a worker's newest report with the figures that take its past."""
        self._last_for(report)
        before, seconds = self._window(report, _RATE_SECONDS)
        busy = _share(report.busy_seconds - before.busy_seconds, seconds)
        last_commit, last_record = self._lasts(report, now)
        return replace(
            report,
            rates={
                step: (
                    (counts.entered - before.counts_of(step).entered) / seconds,
                    (counts.left - before.counts_of(step).left) / seconds,
                )
                for step, counts in report.counts.items()
            },
            average_rate=sum(report.counts_of(step).entered for step in self._sources) / max(_time(report), 1.0),
            peak_rate=self._peak,
            busy=busy,
            backpressure=min(_share(report.backpressure_seconds - before.backpressure_seconds, seconds), 1 - busy),
            throttled=report.throttled_seconds > before.throttled_seconds,
            last_commit=last_commit,
            last_record=last_record,
            recent=_timings_since(report.timings, self._timings[0]),
            history=list(self._history),
        )

    def _start_over(self, report: Report) -> None:
        """A worker that has started again counts from 0."""
        self._samples = deque([Report(name=report.name, restarts=report.restarts)], maxlen=round(_RATE_SECONDS) + 1)
        self._timings = deque([Timings()], maxlen=_RECENT_SAMPLES + 1)
        self._peak = 0.0
        self._last_commit = self._last_record = 0

    def _last_for(self, report: Report) -> Report:
        if (report.name, report.restarts) != (self._samples[-1].name, self._samples[-1].restarts):
            self._start_over(report)
        return self._samples[-1]

    def _lasts(self, report: Report, now: int) -> tuple[int, int]:
        """Returns when it last committed, and when a commit last held a record."""
        last = self._samples[-1]
        has_records = any(counts.entered > last.counts_of(step).entered for step, counts in report.counts.items())
        return now if report.commits > last.commits else self._last_commit, now if has_records else self._last_record

    def _window(self, report: Report, seconds: float) -> tuple[Report, float]:
        """Returns the sample that is nearest to so many seconds older than a report, and how much older it is."""
        before = min(self._samples, key=lambda sample: abs(_time(report) - _time(sample) - seconds))
        return before, max(_time(report) - _time(before), 1.0)


def _time(report: Report) -> float:
    return report.uptime + max(0.0, report.counted_ago - _USUAL_DELAY)


def _share(part: float, whole: float) -> float:
    return min(1.0, max(0.0, part / whole))


def _timings_since(now: Timings, before: Timings) -> Timings:
    return Timings(
        since(now.end_to_end, before.end_to_end),
        since(now.topic_wait, before.topic_wait),
        since(now.commit_wait, before.commit_wait),
        since(now.commit, before.commit),
        {step: since(times, before.steps.get(step, Histogram())) for step, times in now.steps.items()},
        {step: seconds - before.step_seconds.get(step, 0.0) for step, seconds in now.step_seconds.items()},
    )
