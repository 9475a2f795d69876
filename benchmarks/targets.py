"""What thalweg is held to. Each target is a ratio of two figures from one run, or of a figure and a limit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

from benchmarks.group import SESSION_MS

Figure: TypeAlias = tuple[str, str]
"""A cell's label, and the name of one of its figures."""


@dataclass(frozen=True)
class Target:
    scenario: str
    title: str
    ours: Figure
    theirs: Figure | float
    sense: Literal["at least", "at most"]
    bound: float

    def is_met(self, ratio: float) -> bool:
        return ratio >= self.bound if self.sense == "at least" else ratio <= self.bound


def _faster(scenario: str, peer: str, times: float) -> Target:
    return Target(scenario, f"speed over {peer}", ("thalweg", "speed"), (peer, "speed"), "at least", times)


def _lower(scenario: str, title: str, figure: str, ours: str, theirs: str, bound: float) -> Target:
    return Target(scenario, title, (ours, figure), (theirs, figure), "at most", bound)


def _pauses(event: str, figure: str, seconds: float) -> Iterator[Target]:
    for size in ("500k", "5M"):
        ours, theirs = f"thalweg, {size}", f"kafka-streams, {size}"
        yield Target("hand-over", f"{event} over {seconds:g} s, {size}", (ours, figure), seconds, "at most", 1)
        yield _lower("hand-over", f"{event} over kafka-streams, {size}", figure, ours, theirs, 1)
    yield _lower("hand-over", f"{event}, 5M over 500k", figure, "thalweg, 5M", "thalweg, 500k", 1.5)


NEXMARK_MEAN: Final = 4
"""The least geometric mean of thalweg's speed over that of Flink SQL."""
NEXMARK_LOWEST: Final = 1.8
"""The least such ratio on any one query."""

TARGETS: Final = (
    _faster("rekey", "thalweg, no shuffle", 0.85),
    _faster("rekey", "kafka-streams", 3),
    _faster("rekey", "flink-heap", 1.5),
    _faster("rekey", "flink-rocksdb", 1),
    _faster("rekey", "quix", 20),
    _lower("rekey", "peak memory over kafka-streams", "peak_mib", "thalweg", "kafka-streams", 0.21),
    Target("hot-key", "the busier worker's share of the CPU", ("thalweg", "busier_share"), 100, "at most", 0.6),
    _faster("count", "consume", 0.55),
    _faster("count", "kafka-streams", 2),
    _faster("users", "kafka-streams", 2),
    _faster("hop", "kafka-streams", 5),
    _faster("filter", "kafka-streams", 1.2),
    *(_faster(job, "kafka-streams", 1) for job in ("join", "sessions")),
    *(_faster(job, "quix", 5) for job in ("filter", "join", "sessions")),
    _faster("avro", "quix", 3),
    _faster("deliver", "quix", 1),
    _lower("latency", "p99 over kafka-streams", "p99_ms", "thalweg", "kafka-streams", 1),
    _lower("latency-loaded", "p99 over kafka-streams", "p99_ms", "thalweg", "kafka-streams", 1),
    _lower("latency-distant", "p99 over kafka-streams", "p99_ms", "thalweg", "kafka-streams", 1),
    _lower("latency-chain", "p50 over kafka-streams", "p50_ms", "thalweg", "kafka-streams", 0.5),
    _lower("latency-chain", "p50 of windows over rows", "p50_ms", "thalweg, windows", "thalweg", 1.5),
    _lower("width", "CPU when idle, 64 over 4", "idle_cores", "64 partitions", "4 partitions", 2),
    _lower("width", "CPU at 5 a second, 64 over 4", "trickle_cores", "64 partitions", "4 partitions", 2),
    _lower("start", "CPU, 120 over 12", "start_cpu_s", "120 partitions", "12 partitions", 12),
    _lower("restore", "time over kafka-streams", "empty_s", "thalweg", "kafka-streams", 1),
    Target("restore", "disk kept over disk empty", ("thalweg", "kept_s"), ("thalweg", "empty_s"), "at most", 0.1),
    Target("scan", "speed scanned over alone", ("scanned", "speed"), ("alone", "speed"), "at least", 0.7),
    _lower("scan", "peak memory scanned over alone", "peak_mib", "scanned", "alone", 1.2),
    Target("rescale", "time over a restore", ("thalweg", "rescale_s"), ("thalweg", "restore_s"), "at most", 3),
    Target("rescale", "peak memory over budget", ("thalweg", "peak_mib"), ("thalweg", "budget_mib"), "at most", 1),
    *_pauses("scale-out", "out_s", 2),
    *_pauses("scale-in", "in_s", 2),
    *_pauses("rolling restart", "roll_s", 2),
    *_pauses("kill", "kill_s", SESSION_MS / 1000 + 3),
    Target(
        "following", "CPU to follow over to run", ("thalweg", "follow_cpu_us"), ("thalweg", "cpu_us"), "at most", 1 / 3
    ),
    Target("memory", "speed on disk over in memory", ("on disk", "speed"), ("in memory", "speed"), "at least", 1 / 3),
    Target("memory", "peak memory over budget", ("on disk", "peak_mib"), ("on disk", "budget_mib"), "at most", 1),
    *(
        Target("large-records", f"peak memory over budget, {row}", (row, "peak_mib"), (row, "budget_mib"), "at most", 1)
        for row in (f"{job}, {size}" for job in ("in-order", "join", "collect") for size in ("20 kB", "950 kB"))
    ),
    *(
        _lower(what, "CPU a record, 10x over 1x", "cpu_us", "10x", "1x", bound)
        for what, bound in (("records", 1.5), ("keys", 1.3), ("timers", 1.5), ("partitions", 1.3))
    ),
    _lower("workers", "CPU a record, two over one", "cpu_us", "two", "one", 1.15),
    Target(
        "http", "CPU a record, scraped over off", ("scraped", "cpu_us"), ("scraped", "plain_cpu_us"), "at most", 1.03
    ),
)
