"""Makes a worker's reports, on the worker's thread and between its polls. Nothing here is done per record."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final, NamedTuple
from weakref import WeakKeyDictionary

from thalweg.broker.interface import Partition
from thalweg.runtime.formats.progress import input_key, input_partition
from thalweg.runtime.metrics import Histogram
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.worker.slots import SlotState
from thalweg.runtime.worker.worker import Worker
from thalweg.server.telemetry.histograms import copied, since, summary
from thalweg.server.telemetry.readiness import Readiness
from thalweg.server.telemetry.report import (
    DeliveryReport,
    Point,
    Report,
    RestoreReport,
    SlotReport,
    StandbyReport,
    StepCounts,
    Timings,
    counted_ids,
)
from thalweg.state.store import KeyValueStore
from thalweg.state.stores import Stores

_EVERY: Final = 1.0
_RATE_SECONDS: Final = 10
_RECENT_SECONDS: Final = 60
_PLOTTED_SECONDS: Final = 180


class _Reading(NamedTuple):
    """The counters that rates are made from."""

    at: float
    counts: dict[str, StepCounts]
    records_in: int
    records_out: int
    waiting: float
    blocked: float
    throttled: float


class Reporter:
    """Keeps `latest` up to date with a worker's figures, once a second and whenever a slot comes or goes."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._plan = plan = worker.layout.plan
        self._ids = counted_ids(plan)
        self._sinks = [self._ids[step] for step in plan.steps if step.writes or step.delivers]
        self._first = self._read()
        self._readings = deque([self._first], maxlen=_RATE_SECONDS + 1)
        self._timings = deque([Timings()], maxlen=_RECENT_SECONDS + 1)
        self._history: deque[Point] = deque(maxlen=_PLOTTED_SECONDS)
        self._ends: dict[Partition, int] = {}
        self._stores: WeakKeyDictionary[KeyValueStore[Any], tuple[int, int]] = WeakKeyDictionary()
        self._lookups = self._misses = 0
        self._peak = 0.0
        self._readiness = Readiness(worker)
        self._standing = self._standing_now()
        self.latest = Report(name=worker.name, memory_budget=worker.settings.memory)

    def after_poll(self) -> None:
        due = self._worker.clock.elapsed() - self._readings[-1].at >= _EVERY
        # Probes and the routing of queries should not wait a second to hear that a slot came or went.
        if (standing := self._standing_now()) != self._standing or due:
            self._standing = standing
            self.latest = self._report(sample=due)

    def _standing_now(self) -> tuple[object, ...]:
        worker, slots = self._worker, self._worker.slots
        counts = len(slots.states), len(slots.running), len(worker.standbys.copies), worker.metrics.hand_overs
        return *counts, worker.leaving or worker.stopping, self._readiness.is_reached()

    def _report(self, *, sample: bool) -> Report:
        worker, metrics = self._worker, self._worker.metrics
        now, timings = self._read(), self._time()
        slots = {number: self._slot(slot) for number, slot in worker.slots.running.items()}
        if sample:
            self._sample(now, timings, slots.values())
        before, seconds = self._readings[0], max(now.at - self._readings[0].at, _EVERY)
        restores = sorted(worker.slots.restorer.restores.items())
        stores, copies = list(worker.cache.stores()), sorted(worker.standbys.copies.items())
        disks = [slot.stores for slot in worker.slots.running.values()] + [copy.stores for _, copy in copies]
        self._count_lookups(stores)
        restoring = SlotState.RESTORING in worker.slots.states.values()
        return Report(
            name=worker.name,
            troubles=[*worker.health.problems, *worker.deliveries.problems],
            memory_budget=worker.settings.memory,
            owned=sorted(worker.slots.states),
            slots=slots,
            restores=[
                RestoreReport(number, each.doing, each.follower.done, each.follower.total) for number, each in restores
            ],
            restored=worker.global_tables.loaded and not (worker.leaving or worker.stopping or restoring),
            has_settled=self._readiness.is_reached(),
            standbys={number: StandbyReport.of(each.lag, each.staleness(), each.warm) for number, each in copies},
            standbys_missing=self._missing_standbys(),
            counts=now.counts,
            deliveries={
                self._ids[each.step]: DeliveryReport(each.delivered, each.waiting, each.outage.seconds)
                for each in worker.deliveries
            },
            commits=metrics.commits,
            aborts=metrics.aborts,
            rebalances=metrics.rebalances,
            restored_records=metrics.restored_records,
            followed_records=metrics.followed_records,
            hand_overs=metrics.hand_overs,
            takeovers=metrics.takeovers,
            last_commit=worker.clock.now() if metrics.commits > self.latest.commits else self.latest.last_commit,
            state_bytes=sum(map(_disk_bytes, disks)),
            cache_bytes=sum(store.cached_bytes + store.dirty_bytes for store in stores),
            cache_lookups=self._lookups,
            cache_misses=self._misses,
            rates={
                step: (
                    (counts.entered - before.counts[step].entered) / seconds,
                    (counts.left - before.counts[step].left) / seconds,
                )
                for step, counts in now.counts.items()
            },
            average_rate=now.records_in / max(now.at - self._first.at, _EVERY),
            peak_rate=self._peak,
            busy=_ratio(now.at - before.at - (now.waiting - before.waiting), seconds),
            backpressure=_ratio(now.blocked - before.blocked, seconds),
            throttled_seconds=now.throttled,
            throttled=now.throttled > before.throttled,
            timings=timings,
            recent=_timings_since(self._timings[-1], self._timings[0]),
            history=list(self._history),
        )

    def _sample(self, now: _Reading, timings: Timings, slots: Iterable[SlotReport]) -> None:
        last, latency = self._readings[-1], summary(since(timings.end_to_end, self._timings[-1].end_to_end))
        if now.counts != last.counts:
            self._timings.append(timings)
        self._readings.append(now)
        # Under a backlog a commit counts a whole second's records at once, so one reading may hold two or none.
        before = self._readings[max(0, len(self._readings) - 4)]
        rate_in = (now.records_in - before.records_in) / (now.at - before.at)
        rate_out = (now.records_out - before.records_out) / (now.at - before.at)
        self._peak = max(self._peak, rate_in)
        topics = {source.topic for source in self._plan.sources.values()}
        lag = sum(lag for slot in slots for key, lag in slot.lag.items() if input_partition(key, 0).topic in topics)
        p50, p99 = (latency.p50, latency.p99) if latency else (None, None)
        time = self._worker.clock.now()
        while self._history and self._history[-1].time > time:  # The clock stepped back, and points must stay in order.
            self._history.pop()
        self._history.append(Point(time, rate_in, rate_out, lag, p50, p99))

    def _read(self) -> _Reading:
        metrics, counts = self._worker.metrics, {word: StepCounts() for word in self._ids.values()}
        for (step, what, reason), count in metrics.counts.items():
            tally = counts[self._ids[step]]
            match what:
                case "in":
                    tally.entered += count
                case "out":
                    tally.left += count
                case "late":
                    tally.late += count
                case "dead-lettered":
                    tally.dead_lettered += count
                case _:
                    tally.dropped[reason or what] = count
        return _Reading(
            self._worker.clock.elapsed(),
            counts,
            sum(counts[self._ids[step]].entered for step in self._plan.sources),
            sum(counts[sink].left for sink in self._sinks),
            metrics.waiting_seconds,
            metrics.blocked_seconds,
            sum(self._worker.broker.throttled()),
        )

    def _time(self) -> Timings:
        metrics, ids = self._worker.metrics, self._ids
        return Timings(
            copied(metrics.end_to_end),
            copied(metrics.topic_wait),
            copied(metrics.commit_wait),
            copied(metrics.commit_time),
            {ids[step]: copied(times) for step, times in metrics.step_time.items()},
            {ids[step]: seconds for step, seconds in metrics.step_seconds.items()},
        )

    def _slot(self, slot: Slot) -> SlotReport:
        lags: dict[str, int] = {}
        for each in slot.inputs:
            # A paused partition is not fetched, so its end is the last that was seen.
            if (lag := self._worker.fetcher.lag(each)) is not None:
                self._ends[each.partition] = each.offset + lag
            lags[input_key(each.partition, slot.number)] = max(0, self._ends.get(each.partition, 0) - each.offset)
        runners = slot.runners
        times = {
            self._ids[step]: runners[step].watermark for step in runners if step.name or step in self._plan.sources
        }
        return SlotReport(slot.committed.progress, lags, times)

    def _missing_standbys(self) -> int:
        if not (wanted := self._worker.ownership.standbys_wanted):
            return 0
        slots = self._worker.ownership.roster().slots
        warm = (sum(each.warm for each in slots[number].standbys) for number in self._worker.slots.running)
        return sum(max(0, wanted - count) for count in warm)

    def _count_lookups(self, stores: Iterable[KeyValueStore[Any]]) -> None:
        """A store's own counters go with it, at every abort and hand-over."""
        for store in stores:
            lookups, misses = self._stores.get(store, (0, 0))
            self._lookups += store.lookups - lookups
            self._misses += store.disk_reads - misses
            self._stores[store] = store.lookups, store.disk_reads


def _disk_bytes(stores: Stores) -> int:
    # A disk that fails is for the worker's next poll to find and repair.
    with suppress(Exception):
        return stores.disk_bytes()
    return 0


def _ratio(part: float, whole: float) -> float:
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
