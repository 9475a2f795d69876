"""Watches an instance's workers from outside their loops, so that their figures stay current whatever they do."""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from thalweg.broker.interface import Broker, Partition
from thalweg.core.clock import Clock
from thalweg.core.errors import ThalwegError
from thalweg.operators.plan import Plan
from thalweg.server.handles.local import WorkerHandle
from thalweg.server.telemetry.report import CURRENT_FOR, PartitionLag, Report
from thalweg.server.telemetry.trend import Trend

log = logging.getLogger("thalweg")

_EVERY: Final = 1.0
_KAFKA_TIMEOUT: Final = 2.0


class _Watched:
    """One worker, and where its slots stood at their last commits."""

    def __init__(self, plan: Plan, handle: WorkerHandle) -> None:
        self.handle = handle
        self.trend = Trend(plan)
        self.offsets: dict[int, dict[Partition, int]] = {}
        self.lags: list[PartitionLag] = []
        self._sources = {source.topic for source in plan.sources.values()}

    def sample(self, ends: Mapping[Partition, int], now: int) -> None:
        report = self.handle.report()
        # A slot that is going back to its last commit does not run, and still stands where it did.
        self.offsets = {number: offsets for number, offsets in self.offsets.items() if number in report.owned}
        self.offsets |= {number: slot.offsets(number) for number, slot in report.slots.items()}
        known = [offsets for offsets in self.offsets.values() if offsets.keys() <= ends.keys()]
        self.lags = [
            PartitionLag(*partition, max(0, ends[partition] - offset))
            for offsets in known
            for partition, offset in offsets.items()
        ]
        self.trend.sample(report, now, sum(each.lag for each in self.lags if each.topic in self._sources), len(known))


class Monitor:
    """Once a second, asks Kafka where the workers' inputs end, and samples the workers. Use it on one event loop."""

    def __init__(self, plan: Plan, workers: Sequence[WorkerHandle], broker: Broker, clock: Clock) -> None:
        self._workers = [_Watched(plan, handle) for handle in workers]
        self._broker = broker
        self._clock = clock
        self._ends: tuple[Mapping[Partition, int], float] = {}, -math.inf
        """With the time at which they were asked for."""

    def reports(self) -> list[Report]:
        """Returns each worker's report, with its rates, its lags and its history. It waits for nothing."""
        now, has_ends = self._clock.now(), bool(self._current_ends())
        return [
            replace(each.trend.completed(each.handle.report(), now), lags=each.lags if has_ends else [])
            for each in self._workers
        ]

    async def run(self) -> None:
        """Samples until it is cancelled."""
        asking: asyncio.Future[None] | None = None
        while True:
            began = time.monotonic()
            try:
                if asking is None or asking.done():
                    asking = asyncio.ensure_future(asyncio.to_thread(self.ask_ends, self.inputs()))
                # A lag is right if its two offsets are of one moment. But a slow broker must not hold the samples up.
                await asyncio.wait([asking], timeout=_EVERY / 2)
                self.sample()
            except Exception:
                log.exception("the workers' figures could not be sampled")
            await asyncio.sleep(began + _EVERY - time.monotonic())

    def inputs(self) -> set[Partition]:
        running = (
            slot.offsets(number) for each in self._workers for number, slot in each.handle.report().slots.items()
        )
        return set().union(*running, *(offsets for each in self._workers for offsets in each.offsets.values()))

    def ask_ends(self, partitions: Collection[Partition]) -> None:
        """Blocks until Kafka has answered, or has failed to. The lags are then soon unknown."""
        asked_at = self._clock.elapsed()
        with suppress(ThalwegError):
            if partitions and not self._broker.unreachable_for():
                self._ends = self._broker.end_offsets(partitions, _KAFKA_TIMEOUT), asked_at

    def sample(self) -> None:
        for each in self._workers:
            each.sample(self._current_ends(), self._clock.now())

    def _current_ends(self) -> Mapping[Partition, int]:
        ends, asked_at = self._ends
        return ends if self._clock.elapsed() - asked_at <= CURRENT_FOR + _EVERY else {}
