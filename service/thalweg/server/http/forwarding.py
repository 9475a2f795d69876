"""Passes a query to the instance that owns its slot, or to one that has a standby for it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Final

from thalweg.core.errors import ThalwegError
from thalweg.runtime.ownership.roster import Roster, WorkerInfo
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.handles.local import WorkerHandle
from thalweg.server.peers import PeerError, Reply
from thalweg.server.status.collector import StatusCollector

ROSTER_TRUSTED_FOR: Final = 5.0
"""The seconds for which a roster is used while its owners answer. To read one takes a consumer of its own."""
_GLANCE: Final = 0.1
"""How long to wait for a roster that would only be useful later. The reading goes on without the caller."""


class Forwarder:
    """Each call returns another instance's reply, or raises `NotHereError`."""

    def __init__(self, collector: StatusCollector, workers: Sequence[WorkerHandle]) -> None:
        self._collector = collector
        self._workers = workers

    async def to_owner(self, slot: int, target: str, timeout: float) -> Reply:
        """If the owner that it knows of does not answer, it asks Kafka whether there is a new one."""
        known = _owner(await self._roster(ROSTER_TRUSTED_FOR), slot)
        refused: Reply | NotHereError
        try:
            if (refused := await self._ask_owner(known, slot, target, timeout)).status != 503:
                return refused
        except NotHereError as error:
            refused = error
        if (latest := _owner(await self._roster(), slot)) != known:
            return await self._ask_owner(latest, slot, target, timeout)
        if isinstance(refused, NotHereError):
            raise refused
        return refused

    async def by_owner(self, slots: Iterable[int]) -> list[list[int]]:
        """Groups slots by the worker that was last known to run them."""
        roster, groups = await self._roster(ROSTER_TRUSTED_FOR), defaultdict[WorkerInfo | None, list[int]](list)
        for slot in sorted(slots):
            groups[_owner(roster, slot)].append(slot)
        return list(groups.values())

    async def to_standbys(self, slot: int, target: str, timeout: float) -> Reply:
        """It goes by the last roster that was read, since Kafka may be what is away."""
        roster = self._collector.last_roster
        standbys = roster.slots[slot].standbys if slot in roster.slots else []
        workers = (roster.workers[each.worker] for each in sorted(standbys, key=lambda each: not each.warm))
        for address in dict.fromkeys(worker.address for worker in workers):
            if address and address != self._collector.own_address:
                with suppress(PeerError):
                    if (reply := await self._collector.peers.get(address, target, timeout)).status != 503:
                        return reply
        # For the next try. An instance that owns the slot itself may not have read a roster for long.
        with suppress(NotHereError, TimeoutError):
            await asyncio.wait_for(self._roster(), _GLANCE)
        raise NotHereError(f"the owner of slot {slot} is away, and no standby is within max_staleness")

    async def _roster(self, lasts: float | None = None) -> Roster:
        try:
            return await self._collector.roster.get(lasts)
        except ThalwegError as error:
            raise NotHereError(f"the key's owner is not known: {error}") from None

    async def _ask_owner(self, owner: WorkerInfo | None, slot: int, target: str, timeout: float) -> Reply:
        if owner is None or owner.name in {worker.report().name for worker in self._workers}:
            raise NotHereError(f"slot {slot} is moving")
        if owner.address == self._collector.own_address:
            raise NotHereError(
                f"the key's owner, {owner.name}, gave this instance's address. Either it has just been replaced, or "
                "each instance needs its own --advertise"
            )
        if owner.address is None:
            raise NotHereError(f"the key's owner, {owner.name}, was started without --http")
        try:
            return await self._collector.peers.get(owner.address, target, timeout)
        except PeerError as error:
            raise NotHereError(f"the key's owner, {owner.name}, {error}") from None


def _owner(roster: Roster, slot: int) -> WorkerInfo | None:
    return roster.workers.get(roster.slots[slot].owner or "") if slot in roster.slots else None
