"""Latency: from when a record is due to be sent until a reader of committed records has its result."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from statistics import quantiles
from typing import Final

import msgspec

from benchmarks.answers import JOBS
from benchmarks.backlog import drain
from benchmarks.clicks import generate
from benchmarks.distance import relayed
from benchmarks.errors import BenchmarkError
from benchmarks.live import Sent, live
from benchmarks.results import Outcome
from benchmarks.rig import LIVE_COMMIT_MS, Case, Rig

UNTIMED_SHARE: Final = 0.2


def at_rate(rig: Rig, case: Case, *, rate: float, seconds: float, delay_ms: int = 0) -> Outcome:
    """Warms the engine on the case's clicks, all at once, and then sends more at a steady rate.

    `delay_ms` is added to every reply that the engine gets from the broker.
    """
    burst = case.input.records
    case = replace(case, input=replace(case.input, records=burst + round(rate * seconds)))
    columns = generate(case.input)
    records = [Sent(msgspec.json.encode(row), row["user"]) for row in columns.rows()]
    expected, timed = rig.expected(case), records[burst:]
    with (
        relayed(rig, delay_ms) if delay_ms else nullcontext(rig.cluster.address) as brokers,
        live(rig, case, records[:burst], LIVE_COMMIT_MS, {"BROKERS": brokers}) as run,
    ):
        run.wait_for(sum(cents >= 1000 for cents in columns.cents[:burst]))
        start = run.send(timed, rate)
        run.wait_for(len(expected))
    due_after = ((msgspec.json.decode(value)["id"] - burst) / rate for _, value in run.reader.messages)
    verdict = JOBS[case.job].judge(expected, run.reader.messages, updates_windows=False)
    return Outcome(verdict, {"rate": rate} | percentiles(start, due_after, run.arrivals, seconds))


def at_half_of_peak(rig: Rig, case: Case, *, peaks: list[Case], seconds: float, delay_ms: int = 0) -> Outcome:
    """At half the speed of the slowest of `peaks`, so that all engines take the same load."""
    for peak in peaks:
        if (peak.engine, peak.job) not in rig.speeds and "speed" not in drain(rig, peak).figures:
            raise BenchmarkError(f"the input is too small to find the peak of {peak.engine}")
    slowest = min(rig.speeds[peak.engine, peak.job] for peak in peaks)
    return at_rate(rig, case, rate=round(slowest / 2), seconds=seconds, delay_ms=delay_ms)


def percentiles(
    start: float, due_after: Iterable[float], arrivals: Iterable[float], seconds: float
) -> dict[str, float]:
    """Timing from the schedule, a sender that falls behind cannot hide the delay."""
    delays = [
        1000 * (arrived - start - due)
        for due, arrived in zip(due_after, arrivals, strict=False)
        if due >= UNTIMED_SHARE * seconds
    ]
    cuts = quantiles(delays, n=100, method="inclusive")
    return {"p50_ms": cuts[49], "p99_ms": cuts[98]}
