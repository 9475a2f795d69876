"""The workers' reports, as Prometheus metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Final, TypeAlias

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.operators.plan import Plan
from thalweg.runtime.metrics import Histogram
from thalweg.server.telemetry.histograms import count_up_to
from thalweg.server.telemetry.report import Report, StepCounts, counted_ids, step_ids

Samples: TypeAlias = Callable[[Report], Iterable[tuple[Sequence[str], Any]]]
_Family: TypeAlias = type[CounterMetricFamily | GaugeMetricFamily]

# Powers of two, as the worker's own buckets end there: no count has to be split by guesswork.
_LATENCY_BOUNDS: Final = [2.0**power for power in (*range(-10, 7), 8, 10, 12)]
_STEP_BOUNDS: Final = [2.0**power for power in range(-22, 5, 2)]

_COUNTERS: Final[dict[str, tuple[str, Callable[[Report], float]]]] = {
    "commits": ("Commits.", lambda r: r.commits),
    "aborts": ("Times that uncommitted work was thrown away and replayed.", lambda r: r.aborts),
    "rebalances": ("Times that the worker was given slots.", lambda r: r.rebalances),
    "restored_records": ("Changelog records applied by restores.", lambda r: r.restored_records),
    "followed_records": ("Changelog records applied by standbys.", lambda r: r.followed_records),
    "hand_overs": ("Slots that it handed to a worker with a warm copy.", lambda r: r.hand_overs),
    "takeovers": ("Slots that it took from a worker that had left the group.", lambda r: r.takeovers),
    "throttled_seconds": ("Delays that brokers imposed because of quotas.", lambda r: r.throttled_seconds),
    "cache_lookups": ("Keys looked up in stores.", lambda r: r.cache_lookups),
    "cache_misses": ("Keys that had to be read from disk.", lambda r: r.cache_misses),
    "worker_restarts": ("Times that the worker's process died and was started again.", lambda r: r.restarts),
}
_GAUGES: Final[dict[str, tuple[str, Callable[[Report], float | None]]]] = {
    "slots": ("Slots owned.", lambda r: len(r.owned)),
    "slots_restoring": ("Slots being restored.", lambda r: len(r.restores)),
    "restore_remaining_records": (
        "Changelog offsets left to restore.",
        lambda r: sum(restore.total - restore.done for restore in r.restores),
    ),
    "standbys": ("Slots that it follows.", lambda r: len(r.standbys)),
    "standbys_warm": ("Those that it could take at once.", lambda r: sum(each.warm for each in r.standbys.values())),
    "standbys_missing": ("Warm standbys that its own slots lack.", lambda r: r.standbys_missing),
    "ready": ("Whether the next instance may be replaced.", lambda r: r.is_ready),
    "state_bytes": ("Size on disk of its slots and standbys.", lambda r: r.state_bytes),
    "cache_bytes": ("Estimated size of the live objects in the cache.", lambda r: r.cache_bytes),
    "memory_budget_bytes": ("The worker's share of --memory.", lambda r: r.memory_budget),
    "resident_memory_bytes": ("Resident memory of the worker's process, on Linux.", lambda r: r.resident_bytes),
    "busy_ratio": ("Share of the last 10 s spent working.", lambda r: r.busy if r.is_timed else None),
    "backpressure_ratio": (
        "Share of the last 10 s held up by Kafka.",
        lambda r: r.backpressure if r.is_timed else None,
    ),
    "stuck_seconds": ("For how long it has been in one batch or one call.", lambda r: r.silent_for),
    "report_age_seconds": ("The age of the gauges that only its loop can report.", lambda r: r.age),
    "throughput_average_records_per_second": ("Source records a second, since the start.", lambda r: r.average_rate),
    "throughput_peak_records_per_second": ("Source records a second, over the best 3 s.", lambda r: r.peak_rate),
    "last_commit_timestamp_seconds": ("When it last committed, or 0.", lambda r: r.last_commit / 1000),
    "troubles": ("Troubles that it is waiting out. /status has them in words.", lambda r: len(r.troubles)),
    "brokers_unreachable_seconds": ("For how long no broker has answered.", lambda r: r.unreachable_for),
}
_STEP_COUNTERS: Final[dict[str, tuple[str, Callable[[StepCounts], int]]]] = {
    "step_records_in": ("Committed rows that reached a step.", lambda counts: counts.entered),
    "step_records_out": ("Committed rows that a step passed on.", lambda counts: counts.left),
    "records_late": ("Rows that came too late for a step.", lambda counts: counts.late),
    "records_dead_lettered": ("Rows that failed and became dead letters.", lambda counts: counts.dead_lettered),
}
_DELIVERIES: Final[dict[str, tuple[_Family, str, str]]] = {
    "records_delivered": (CounterMetricFamily, "delivered", "Rows that a destination has taken."),
    "delivery_lag_records": (GaugeMetricFamily, "waiting", "Committed rows that a destination has yet to get."),
    "delivery_outage_seconds": (GaugeMetricFamily, "outage_seconds", "For how long a destination has been down."),
}
_LATENCIES: Final = {
    "end_to_end_latency": ("end_to_end", "From a source record's Kafka timestamp to the commit after its last step."),
    "topic_wait": ("topic_wait", "From a source record's Kafka timestamp until it is read."),
    "commit_wait": ("commit_wait", "From a record's last step to the commit."),
    "commit_duration": ("commit", "How long a commit takes."),
}


@dataclass(frozen=True)
class PrometheusMetrics(Collector):
    """The metrics of one instance, made from a report of each worker."""

    plan: Plan
    reports: Sequence[Report]

    def collect(self) -> Iterator[Metric]:
        yield from self._topics()
        yield from self._steps()
        yield from self._slots()
        for name, (kind, part, about) in _DELIVERIES.items():
            yield self._family(kind, name, about, ["step"], _of_deliveries(part))
        for kind, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (about, value) in table.items():
                yield self._family(kind, name, about, [], _alone(value))
        for name, (part, about) in _LATENCIES.items():
            yield self._histogram(name, about, [], _LATENCY_BOUNDS, _alone(attrgetter(f"timings.{part}")))

    def _topics(self) -> Iterator[Metric]:
        ids = step_ids(self.plan)

        def read(report: Report) -> Iterator[tuple[list[str], int]]:
            return (([source.topic], report.counts_of(ids[step]).entered) for step, source in self.plan.sources.items())

        def written(report: Report) -> Iterator[tuple[list[str], int]]:
            totals: Counter[str] = Counter()
            for step in self.plan.steps:
                if step.writes:
                    totals[step.writes.topic] += report.counts_of(ids[step]).left
            return (([topic], total) for topic, total in totals.items())

        def lags(report: Report) -> Iterator[tuple[list[str], int]]:
            return (([each.topic, str(each.partition)], each.lag) for each in report.lags)

        yield self._family(CounterMetricFamily, "records_in", "Source records read and committed.", ["topic"], read)
        yield self._family(CounterMetricFamily, "records_out", "Records written and committed.", ["topic"], written)
        yield self._family(GaugeMetricFamily, "lag_records", "Offsets not yet committed.", ["topic", "partition"], lags)

    def _steps(self) -> Iterator[Metric]:
        steps = list(step_ids(self.plan).values())

        def counted(value: Callable[[StepCounts], int]) -> Samples:
            return lambda report: (([step], value(report.counts_of(step))) for step in steps)

        def dropped(report: Report) -> Iterator[tuple[list[str], int]]:
            for step in counted_ids(self.plan).values():
                reasons = {"skipped": 0} | report.counts_of(step).dropped
                yield from (([step, reason], count) for reason, count in reasons.items())

        def seconds(report: Report) -> Iterator[tuple[list[str], float]]:
            return (([step], report.timings.step_seconds.get(step, 0.0)) for step in steps)

        def times(report: Report) -> Iterator[tuple[list[str], Histogram]]:
            return (([step], report.timings.steps.get(step, Histogram())) for step in steps)

        def watermarks(report: Report) -> Iterator[tuple[list[str], float]]:
            for number, slot in report.slots.items():
                for step, time in slot.watermarks.items():
                    if NO_TIME // 2 < time < END_OF_TIME // 2:
                        yield [step, str(number)], time / 1000

        def waits(report: Report) -> Iterator[tuple[list[str], bool]]:
            for step, word in step_ids(self.plan).items():
                yield [word], bool(step.spec and step.spec.waits_for_watermark and self.plan.time_sources[step])

        yield self._family(GaugeMetricFamily, "step_waits_for_watermark", "1 if its results do.", ["step"], waits)
        for name, (about, value) in _STEP_COUNTERS.items():
            yield self._family(CounterMetricFamily, name, about, ["step"], counted(value))
        yield self._family(CounterMetricFamily, "records_dropped", "Rows dropped.", ["step", "reason"], dropped)
        yield self._family(CounterMetricFamily, "step_busy_seconds", "Time spent in a step.", ["step"], seconds)
        yield self._family(GaugeMetricFamily, "watermark_seconds", "Since the epoch.", ["step", "slot"], watermarks)
        yield self._histogram("step_latency", "Time for one row, in this step alone.", ["step"], _STEP_BOUNDS, times)

    def _slots(self) -> Iterator[Metric]:
        def owned(report: Report) -> Iterator[tuple[list[str], int]]:
            return (([str(slot)], 1) for slot in report.owned)

        def lags(report: Report) -> Iterator[tuple[list[str], int]]:
            return (([str(slot)], copy.lag) for slot, copy in report.standbys.items() if copy.is_lag_known)

        def ages(report: Report) -> Iterator[tuple[list[str], float]]:
            copies = report.standbys.items()
            return (([str(slot)], copy.staleness / 1000) for slot, copy in copies if copy.staleness is not None)

        gauge = partial(self._family, GaugeMetricFamily)
        yield gauge("slot_owned", "1 for each slot that it owns.", ["slot"], owned)
        yield gauge("standby_lag_records", "Changelog offsets that a standby has yet to apply.", ["slot"], lags)
        yield gauge("standby_staleness_seconds", "Since a standby held all that was committed.", ["slot"], ages)

    def _family(self, kind: _Family, name: str, about: str, labels: list[str], samples: Samples) -> Metric:
        family = kind(f"thalweg_{name}", about, labels=["app", "worker", *labels])
        for values, value in self._labelled(samples):
            family.add_metric(values, value)
        return family

    def _histogram(self, name: str, about: str, labels: list[str], bounds: list[float], samples: Samples) -> Metric:
        family = HistogramMetricFamily(f"thalweg_{name}_seconds", about, labels=["app", "worker", *labels])
        for values, times in self._labelled(samples):
            buckets = [(floatToGoString(end), round(count_up_to(times, end))) for end in (*bounds, float("inf"))]  # type: ignore[no-untyped-call]
            family.add_metric(values, buckets, times.total)
        return family

    def _labelled(self, samples: Samples) -> Iterator[tuple[list[str], Any]]:
        for number, report in enumerate(self.reports):
            yield from (([self.plan.app, str(number), *values], value) for values, value in samples(report))


def _of_deliveries(part: str) -> Samples:
    return lambda report: (([step], getattr(each, part)) for step, each in report.deliveries.items())


def _alone(value: Callable[[Report], object]) -> Samples:
    """A value that is unknown has no series."""
    return lambda report: [] if (found := value(report)) is None else [([], found)]
