"""Latency: from when a record is due to be sent until a reader of committed records has its result."""

import time
from contextlib import closing
from dataclasses import replace
from statistics import quantiles
from typing import Final

import msgspec

from benchmarks.answers import JOBS
from benchmarks.backlog import drain
from benchmarks.clicks import generate
from benchmarks.cluster import Reader, flush
from benchmarks.errors import BenchmarkError
from benchmarks.process import Running
from benchmarks.results import Outcome
from benchmarks.rig import LIVE_COMMIT_MS, Case, Rig, output_of

UNTIMED_SHARE: Final = 0.2


def at_rate(rig: Rig, case: Case, *, rate: float, seconds: float) -> Outcome:
    """Warms the engine on the case's clicks, all at once, and then sends more at a steady rate."""
    burst = case.input.records
    case = replace(case, input=replace(case.input, records=burst + round(rate * seconds)))
    columns = generate(case.input)
    messages = [(msgspec.json.encode(row), row["user"]) for row in columns.rows()]
    expected = rig.expected(case)
    with rig.fresh_app(case) as app:
        source = f"{app}-clicks"
        rig.cluster.create(source, case.input.partitions)
        producer = rig.cluster.producer()
        for message in messages[:burst]:
            producer.produce(source, *message)
        flush(producer)
        with (
            closing(rig.cluster.reader(output_of(app), [0] * case.input.partitions)) as reader,
            rig.start(case, app, [source], LIVE_COMMIT_MS) as running,
        ):
            arrivals = _Arrivals(reader, running, time.monotonic() + rig.time_limit)
            arrivals.wait_for(sum(cents >= 1000 for cents in columns.cents[:burst]))
            start, sent = time.monotonic(), burst
            while sent < len(messages):
                due = min(burst + int((time.monotonic() - start) * rate), len(messages))
                for message in messages[sent:due]:
                    producer.produce(source, *message)
                sent = due
                producer.poll(0)
                arrivals.poll()
            arrivals.wait_for(len(expected))
            reader.catch_up()

    # Timing from the schedule, a sender that falls behind cannot hide the delay.
    due_after = ((msgspec.json.decode(value)["id"] - burst) / rate for _, value in reader.messages)
    delays = [
        1000 * (arrived - start - due)
        for due, arrived in zip(due_after, arrivals.times, strict=False)
        if due >= UNTIMED_SHARE * seconds
    ]
    percentiles = quantiles(delays, n=100, method="inclusive")
    verdict = JOBS[case.job].judge(expected, reader.messages, updates_windows=False)
    return Outcome(verdict, {"rate": rate, "p50_ms": percentiles[49], "p99_ms": percentiles[98]})


def at_half_of_peak(rig: Rig, case: Case, *, peaks: list[Case], seconds: float) -> Outcome:
    """At half the speed of the slowest of `peaks`, so that all engines take the same load."""
    for peak in peaks:
        if (peak.engine, peak.job) not in rig.speeds and "speed" not in drain(rig, peak).figures:
            raise BenchmarkError(f"the input is too small to find the peak of {peak.engine}")
    slowest = min(rig.speeds[peak.engine, peak.job] for peak in peaks)
    return at_rate(rig, case, rate=round(slowest / 2), seconds=seconds)


class _Arrivals:
    """When each of a reader's records came."""

    def __init__(self, reader: Reader, running: Running, deadline: float) -> None:
        self._reader, self._running, self._deadline = reader, running, deadline
        self.times: list[float] = []

    def poll(self) -> None:
        self._running.check()
        if time.monotonic() > self._deadline:
            raise BenchmarkError(f"out of time, with {len(self.times):,} results")
        count = self._reader.poll(0.001)
        self.times += [time.monotonic()] * count

    def wait_for(self, results: int) -> None:
        while len(self.times) < results:
            self.poll()
