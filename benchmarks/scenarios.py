"""What is measured.

Inputs are shared where they can be, and sized so that an engine takes some 8 to 15 s. A JVM gets 30 s or more, since
on one core its compiler takes most of the first 20.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final, Literal

from benchmarks import backlog, chain, delivery, hand_over, latency, rescale, restore, scan, sharing
from benchmarks.clicks import Clicks
from benchmarks.nexmark import measuring, suite
from benchmarks.nexmark.events import Events
from benchmarks.results import Outcome
from benchmarks.rig import Case, Rig

BUDGET_MIB: Final = 128
FEWEST_RECORDS: Final = 2000
LARGE_RECORDS: Final = {"20 kB": 20_000, "950 kB": 950_000}
LARGE_RECORD_JOBS: Final = ("in-order", "join", "collect")
THOUSANDS_OF_KEYS: Final = {"500k": 500, "5M": 5000}

THOUSANDS_OF_RECORDS: Final = {
    "rekey": {"thalweg": 3000, "kafka-streams": 3000, "flink-heap": 3000, "flink-rocksdb": 3000, "quix": 100},
    "consume": {"consume": 3000},
    "count": {"thalweg": 3000, "kafka-streams": 3000, "faust": 20},
    "users": {"thalweg": 1000, "kafka-streams": 1000},
    "hop": {"thalweg": 3000, "kafka-streams": 800},
    "filter": {"thalweg": 1500, "kafka-streams": 3000, "quix": 200, "faust": 30},
    "join": {"thalweg": 600, "kafka-streams": 600, "quix": 50},
    "sessions": {"thalweg": 600, "kafka-streams": 600, "quix": 50},
    "avro": {"thalweg": 600, "quix": 100},
    "deliver": {"thalweg": 1500, "quix": 300},
}


@dataclass(frozen=True)
class Cell:
    """One row of a scenario's table."""

    label: str
    case: Case[Any]
    measure: Callable[[Rig, Case[Any]], Outcome] = backlog.drain
    prepare: Callable[[Rig, Case[Any]], object] = Rig.topics
    """Does beforehand what needs no quiet machine."""
    heat: str = ""
    """Divides a scenario. The cells of one heat run all their rounds before those of the next."""


def scenarios(scale: float) -> dict[str, list[Cell]]:
    def size(thousands: float) -> int:
        return max(round(thousands * 1000 * scale), FEWEST_RECORDS)

    def case(job: str, engine: str = "thalweg") -> Case:
        key: Literal["user", "product"] = "product" if job in ("count", "hop") else "user"
        records = size(THOUSANDS_OF_RECORDS[job][engine])
        return Case(engine, job, Clicks(records, key, encoding="avro" if job == "avro" else "json"))

    jobs = {job: [Cell(name, case(job, name)) for name in engines] for job, engines in THOUSANDS_OF_RECORDS.items()}
    jobs["rekey"].append(Cell("thalweg, no shuffle", case("count")))
    jobs["count"] += jobs.pop("consume")
    jobs["deliver"] = [replace(cell, measure=delivery.measure) for cell in jobs["deliver"]]
    rekey = case("rekey")
    jobs["rekey"][1:1] = [
        Cell(f"thalweg, {kind}", replace(rekey, job=f"rekey-{kind}")) for kind in ("dataclass", "pydantic")
    ]
    followed = Case("thalweg", "users", Clicks(size(1000), partitions=1))
    hot = Case("thalweg", "rekey", Clicks(size(2000), hot_share=0.9))
    return {
        **jobs,
        suite.SCENARIO: _nexmark(size),
        **_latencies([case("filter"), case("filter", "kafka-streams")], size(1000), seconds=max(10 * scale, 1)),
        **_chains(size, seconds=max(10 * scale, 1)),
        "restore": _restores(size(5000)),
        "rescale": _rescales(size(5000)),
        "hand-over": _hand_overs(size),
        "following": [Cell("thalweg", followed, sharing.following, _no_op)],
        "hot-key": [Cell("thalweg", hot, sharing.busier_of_two, _no_op)],
        "memory": _memory(keys=size(10 * BUDGET_MIB * 1.024), skewed=size(500)),
        "large-records": _large_records(scale),
        **_tenfold(size),
        "workers": [Cell("one", rekey), Cell("two", replace(rekey, flags=("--workers", "2")))],
        "http": [Cell("scraped", rekey, backlog.drain_scraped)],
        "scan": _scans(size(1000)),
    }


def _nexmark(size: Callable[[float], int]) -> list[Cell]:
    """Both engines get the same events, since the state of many queries grows with their number."""

    def cell(engine: str, query: str) -> Cell:
        case = Case(engine, query, Events(size(suite.QUERIES[query].thousands)))
        return Cell(suite.label(engine, query), case, measuring.drain, measuring.load, heat=query)

    return [cell(engine, query) for query in suite.QUERIES for engine in ("thalweg", suite.PEER)]


def _latencies(peaks: list[Case], burst: int, seconds: float) -> dict[str, list[Cell]]:
    def cells(measure: Callable[[Rig, Case], Outcome]) -> list[Cell]:
        return [Cell(peak.engine, replace(peak, input=Clicks(burst)), measure, _no_op) for peak in peaks]

    return {
        "latency": cells(partial(latency.at_rate, rate=2000, seconds=seconds)),
        "latency-loaded": cells(partial(latency.at_half_of_peak, peaks=peaks, seconds=seconds)),
        "latency-distant": cells(partial(latency.at_half_of_peak, peaks=peaks, seconds=seconds, delay_ms=5)),
    }


def _chains(size: Callable[[float], int], seconds: float) -> dict[str, list[Cell]]:
    def widths(measure: Callable[[Rig, Case], Outcome], *counts: int) -> list[Cell]:
        cases = (Case("thalweg", "chain", Clicks(size(2), partitions=count)) for count in counts)
        return [Cell(f"{case.input.partitions} partitions", case, measure, _no_op) for case in cases]

    warming = Clicks(size(100))
    rows, windows = (partial(timed, seconds=2 * seconds) for timed in (chain.row_latency, chain.window_latency))
    return {
        "latency-chain": [
            *(Cell(engine, Case(engine, "chain", warming), rows, _no_op) for engine in ("thalweg", "kafka-streams")),
            Cell("thalweg, windows", Case("thalweg", "chain-windows", warming), windows, _no_op),
        ],
        "width": widths(partial(chain.cost_at_rest, seconds=1.5 * seconds), 4, 64),
        "start": widths(chain.cost_to_start, 12, 120),
    }


def _restores(keys: int) -> list[Cell]:
    clicks = Clicks(keys, users=keys, spread="in-turn")
    ours = Case("thalweg", "repeats", clicks, ("--instance-id", "only"))
    theirs = Case("kafka-streams", "repeats", clicks)
    return [
        Cell("thalweg", ours, partial(restore.restore, then_kill=True), restore.prepare),
        Cell("kafka-streams", theirs, partial(restore.restore, then_kill=False), restore.prepare),
    ]


def _rescales(keys: int) -> list[Cell]:
    flags = ("--instance-id", "only", "--kafka", "session.timeout.ms=6000")
    case = Case("thalweg", "regrouped-repeats", Clicks(keys, users=keys, spread="in-turn"), flags)
    return [Cell("thalweg", case, rescale.measure, rescale.prepare)]


def _hand_overs(size: Callable[[float], int]) -> list[Cell]:
    def cell(engine: str, label: str, keys: int) -> Cell:
        case = Case(engine, "repeats", Clicks(keys, users=keys, spread="in-turn"))
        return Cell(f"{engine}, {label}", case, hand_over.pauses, hand_over.prepare)

    engines = "thalweg", "kafka-streams"
    return [cell(engine, label, size(keys)) for label, keys in THOUSANDS_OF_KEYS.items() for engine in engines]


def _scans(keys: int) -> list[Cell]:
    case = Case("thalweg", "exposed-totals", Clicks(2 * keys, users=keys, spread="in-turn"))
    rows = {"alone": False, "scanned": True}
    return [Cell(label, case, partial(scan.drain_serving, scanned=scanned)) for label, scanned in rows.items()]


def _no_op(rig: Rig, case: Case) -> None:
    pass


def _memory(keys: int, skewed: int) -> list[Cell]:
    """Each key holds a kibibyte. Only the skewed clicks that follow the first visits are timed."""

    def cell(label: str, budget: int) -> Cell:
        def measure(rig: Rig, case: Case) -> Outcome:
            outcome = backlog.drain(rig, case, skip=keys)
            return Outcome(outcome.verdict, outcome.figures | {"budget_mib": budget, "state_mib": keys / 1024})

        clicks = Clicks(keys + skewed, users=keys, spread="skewed")
        return Cell(label, Case("thalweg", "profiles", clicks, ("--memory", f"{budget}MiB")), measure)

    return [cell("on disk", BUDGET_MIB), cell("in memory", 16_000)]


def _large_records(scale: float) -> list[Cell]:
    """The input is four times the budget, and most of it waits in the step until the closing records come."""

    def measure(rig: Rig, case: Case) -> Outcome:
        outcome = backlog.drain(rig, case)
        return Outcome(outcome.verdict, outcome.figures | {"budget_mib": BUDGET_MIB})

    def cell(job: str, size: str) -> Cell:
        records = max(round(4 * BUDGET_MIB * 2**20 * scale / LARGE_RECORDS[size]), 8)
        clicks = Clicks(records, users=records, partitions=8, padding=LARGE_RECORDS[size])
        return Cell(f"{job}, {size}", Case("thalweg", job, clicks, ("--memory", f"{BUDGET_MIB}MiB")), measure)

    return [cell(job, size) for job in LARGE_RECORD_JOBS for size in LARGE_RECORDS]


def _tenfold(size: Callable[[float], int]) -> dict[str, list[Cell]]:
    """Pairs that differ in one thing, and do the same work for each record."""

    def pair(job: str, once: Clicks, tenfold: Clicks, tenfold_job: str | None = None) -> list[Cell]:
        return [Cell("1x", Case("thalweg", job, once)), Cell("10x", Case("thalweg", tenfold_job or job, tenfold))]

    in_turn = Clicks(size(2000), users=size(100), spread="in-turn")
    each_once = Clicks(size(1000), users=size(1000), spread="in-turn")
    return {
        "records": pair("users", Clicks(size(300)), Clicks(size(3000))),
        "keys": pair("totals", in_turn, replace(in_turn, users=size(1000))),
        "timers": pair("near-timers", each_once, each_once, "far-timers"),
        "partitions": pair("rekey", Clicks(size(3000)), Clicks(size(3000), partitions=40)),
    }
