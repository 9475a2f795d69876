"""Makes a worker's reports. Nothing here is done per record."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from thalweg.runtime.formats.progress import input_key
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.worker.slots import SlotState
from thalweg.runtime.worker.worker import Worker
from thalweg.server.telemetry.histograms import copied
from thalweg.server.telemetry.readiness import Readiness
from thalweg.server.telemetry.report import (
    DeliveryReport,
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
_COUNT_EVERY: Final = 0.05
"""Every query asks for a report, and a flood of them should not read the counters each time."""


class Reporter:
    """Looks at a worker's slots and disks between its polls, and at its counters whenever a report is wanted."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._plan = plan = worker.layout.plan
        self._ids = counted_ids(plan)
        self._stores: WeakKeyDictionary[KeyValueStore[Any], tuple[int, int]] = WeakKeyDictionary()
        self._lookups = self._misses = 0
        self._readiness = Readiness(worker)
        self._standing = self._standing_now()
        self._began = worker.clock.elapsed()
        self._zone = worker.settings.zone or None
        self._ended_aborts = worker.metrics.aborts, worker.health.last_abort
        """How many there had been by the end of the last poll, and the last of them."""
        self._seen = Report(name=worker.name, zone=self._zone, memory_budget=worker.settings.memory), self._began
        """The loop's part of the report, and when it was made."""
        self._counted: tuple[Report, Report, float] | None = None
        """The last report, after the loop's part that is in it, and when it was made."""

    def after_poll(self) -> None:
        """Call it on the worker's thread."""
        now = self._worker.clock.elapsed()
        self._ended_aborts = self._aborts(), self._worker.health.last_abort
        # Probes and the routing of queries should not wait a second to hear that a slot came or went.
        if (standing := self._standing_now()) != self._standing or now - self._seen[1] >= _EVERY:
            self._standing = standing
            self._seen = self._look(), now

    def report(self) -> Report:
        """Any thread may call it. It copies each collection of the worker's in one step, and only then reads it."""
        (seen, seen_at), counted, now = self._seen, self._counted, self._worker.clock.elapsed()
        if counted is None or counted[0] is not seen or now - counted[2] >= _COUNT_EVERY:
            self._counted = counted = seen, self._with_counters(seen.aged(max(0.0, now - seen_at)), now), now
        return counted[1]

    def _standing_now(self) -> tuple[object, ...]:
        worker, slots = self._worker, self._worker.slots
        counts = len(slots.states), len(slots.running), len(worker.standbys.copies), worker.metrics.hand_overs
        return *counts, worker.leaving or worker.stopping, self._readiness.is_reached()

    def _look(self) -> Report:
        worker = self._worker
        restores = sorted(worker.slots.restorer.restores.items())
        stores, copies = list(worker.cache.stores()), sorted(worker.standbys.copies.items())
        disks = [slot.stores for slot in worker.slots.running.values()] + [copy.stores for _, copy in copies]
        self._count_lookups(stores)
        restoring = SlotState.RESTORING in worker.slots.states.values()
        # A slot that is going back to its last commit will need its destinations again.
        is_resuming = len(worker.slots.running) < len(worker.slots.states)
        outages = {each: each.outage for each in worker.deliveries if is_resuming or not each.outage.is_set_aside}
        return Report(
            name=worker.name,
            zone=self._zone,
            leaving=worker.leaving,
            troubles=[outage.problem for outage in outages.values() if outage.problem],
            memory_budget=worker.settings.memory,
            slot_count=worker.layout.slots,
            owned=sorted(worker.slots.states),
            slots={number: self._slot(slot) for number, slot in worker.slots.running.items()},
            restores=[
                RestoreReport(number, each.doing, each.follower.done, each.follower.total) for number, each in restores
            ],
            restored=worker.global_tables.loaded and not (worker.leaving or worker.stopping or restoring),
            has_settled=self._readiness.is_reached(),
            standbys={number: StandbyReport.of(each.lag, each.staleness(), each.warm) for number, each in copies},
            standbys_wanted=worker.ownership.standbys_wanted,
            standbys_missing=self._missing_standbys(),
            deliveries={
                self._ids[each.step]: DeliveryReport(
                    each.delivered, each.waiting, each.outage.seconds if each in outages else 0.0
                )
                for each in worker.deliveries
            },
            state_bytes=sum(map(_disk_bytes, disks)),
            cache_bytes=sum(store.cached_bytes + store.dirty_bytes for store in stores),
            cache_lookups=self._lookups,
            cache_misses=self._misses,
        )

    def _with_counters(self, seen: Report, now: float) -> Report:
        worker, metrics = self._worker, self._worker.metrics
        # One poll may hold many commits, and a slot may even start and hang within one.
        slots = {
            number: replace(seen.slots.get(number) or self._slot(slot), progress=slot.committed.progress)
            for number, slot in worker.slots.running.copy().items()
        }
        spent, abort = metrics.activity.spent(), worker.health.last_abort
        recent_aborts = worker.health.recent_aborts
        return replace(
            seen,
            counted_ago=0.0,
            uptime=now - self._began,
            troubles=[*worker.health.problems, *seen.troubles],
            slots=slots,
            counts=self._counts(),
            commits=metrics.commits,
            aborts=max(self._aborts(), recent_aborts),
            recent_aborts=recent_aborts,
            last_abort=abort.time if abort else 0,
            abort_cause=abort.cause if abort else "",
            rebalances=metrics.rebalances,
            restored_records=metrics.restored_records,
            followed_records=metrics.followed_records,
            hand_overs=metrics.hand_overs,
            takeovers=metrics.takeovers,
            busy_seconds=spent.busy,
            backpressure_seconds=spent.backpressure,
            throttled_seconds=sum(worker.broker.throttled()),
            timings=self._timings(),
        )

    def _aborts(self) -> int:
        """Includes one that is under way, which may take long and which the worker counts only at its end."""
        ended, last = self._ended_aborts
        return max(self._worker.metrics.aborts, ended + (self._worker.health.last_abort is not last))

    def _counts(self) -> dict[str, StepCounts]:
        counts = {word: StepCounts() for word in self._ids.values()}
        for (step, what, reason), count in dict(self._worker.metrics.counts).items():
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
        return counts

    def _timings(self) -> Timings:
        metrics, ids = self._worker.metrics, self._ids
        return Timings(
            copied(metrics.end_to_end),
            copied(metrics.topic_wait),
            copied(metrics.commit_wait),
            copied(metrics.commit_time),
            {ids[step]: copied(times) for step, times in dict(metrics.step_time).items()},
            {ids[step]: seconds for step, seconds in dict(metrics.step_seconds).items()},
        )

    def _slot(self, slot: Slot) -> SlotReport:
        runners = slot.runners
        times = {
            self._ids[step]: runners[step].watermark for step in runners if step.name or step in self._plan.sources
        }
        return SlotReport(
            slot.committed.progress, [input_key(each.partition, slot.number) for each in slot.inputs], times
        )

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
