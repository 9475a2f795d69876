"""Gathers the facts for a status, from Kafka and from whichever instances answer."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Generic, TypeVar

from thalweg.broker.errors import UnavailableError
from thalweg.core.errors import ThalwegError
from thalweg.runtime.formats.progress import Progress
from thalweg.runtime.ownership.roster import Roster
from thalweg.server.peers import PeerError, Peers
from thalweg.server.status.cluster import ClusterView
from thalweg.server.status.history import Plots
from thalweg.server.status.status import Facts, Status, status_of
from thalweg.server.telemetry.report import Report

T = TypeVar("T")

_OWNERS_LAST: Final = 0.5
_LONGEST_PEER_WAIT: Final = 3.0


class Shared(Generic[T]):
    """Shares one call's outcome among all who ask while it runs or soon after, so that no flood reaches the brokers."""

    def __init__(self, call: Callable[[], Awaitable[T]], lasts: float) -> None:
        self._call, self._lasts = call, lasts
        self._task: asyncio.Future[T] | None = None
        self._ended_at = 0.0

    async def get(self, lasts: float | None = None) -> T:
        """`lasts` lets this caller take an older result than is usual. It never takes an older error."""
        if lasts is None or not (self._task and self._task.done()) or self._task.cancelled() or self._task.exception():
            lasts = self._lasts
        if self._task is None or (self._task.done() and time.monotonic() - self._ended_at > lasts):
            self._task = asyncio.ensure_future(self._run())
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._task)

    async def _run(self) -> T:
        try:
            return await self._call()
        finally:
            self._ended_at = time.monotonic()


class StatusCollector:
    """Asks Kafka and every instance what they know of the app. Make it on the event loop that uses it."""

    def __init__(self, cluster: ClusterView, peers: Peers, own_address: str | None = None) -> None:
        self.cluster = cluster
        self.peers = peers
        self.own_address = own_address
        self.roster = Shared(self._ask_roster, _OWNERS_LAST)
        self.layout = Shared(lambda: asyncio.to_thread(cluster.layout), _OWNERS_LAST)
        self.last_roster = Roster({}, {})
        self._last_progress: dict[int, Progress] = {}
        self._history = Plots()
        self._roster_at: float | None = None
        self._complete_at: float | None = None
        """When the roster was read for the last status in which Kafka answered everything."""

    async def status(self, own: Callable[[], Sequence[Report]] = tuple) -> Status:
        """Returns the app's status. While Kafka is away, it says so and rests on what was last known.

        `own` gives the reports of this instance's workers.
        """
        cluster = self.cluster
        facts = Facts(cluster.known_layout, self.last_roster, dict(self._last_progress), history=self._history)
        try:
            self._refuse_in_outage(own())
            facts.layout, facts.roster = await self.layout.get(), await self.roster.get()
        except ThalwegError as error:
            facts.note_error(error)
        roster_at, heard = self._roster_at, await self._ask_peers(facts)
        if facts.layout and facts.brokers_reachable:
            reported = {number for report in (*own(), *(report for report, _ in heard)) for number in report.slots}
            try:
                silent = [slot for slot in range(facts.layout.slots) if slot not in reported]
                facts.progress |= await asyncio.to_thread(cluster.progress, silent)
                facts.bounds = await asyncio.to_thread(cluster.input_bounds)
                self._complete_at = roster_at
            except ThalwegError as error:
                facts.note_error(error)
        # Slow brokers or peers may have taken seconds by now.
        now = time.monotonic()
        facts.kafka_age = None if self._complete_at is None else now - self._complete_at
        facts.add_reports([*own(), *(report.aged(now - at) for report, at in heard)])
        self._last_progress = facts.progress
        return status_of(cluster.plan, facts, time.time_ns() // 1_000_000)

    def _refuse_in_outage(self, own: Sequence[Report]) -> None:
        if seconds := max([self.cluster.broker.unreachable_for(), *(report.unreachable_for for report in own)]):
            raise UnavailableError(f"no broker has answered for {seconds:.0f} s")

    async def _ask_roster(self) -> Roster:
        self.last_roster = await asyncio.to_thread(self.cluster.roster)
        self._roster_at = time.monotonic()
        return self.last_roster

    async def _ask_peers(self, facts: Facts) -> list[tuple[Report, float]]:
        """Returns each report with the time at which it came."""
        heard: list[tuple[Report, float]] = []

        async def ask(address: str, name: str) -> None:
            try:
                reports = await self.peers.reports(address, min(self.cluster.timeout, _LONGEST_PEER_WAIT))
            except PeerError as error:
                facts.problems.append(f"Instance {name} {error}. Rates and latencies leave it out.")
            else:
                heard.extend((report, time.monotonic()) for report in reports)

        names = {worker.address: worker.name for worker in reversed(facts.members) if worker.address}
        await asyncio.gather(*(ask(address, name) for address, name in names.items() if address != self.own_address))
        return heard
