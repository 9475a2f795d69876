"""Who owns and who follows each slot, for people and programs that only look."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Final, NamedTuple

from thalweg.broker.interface import Broker, MemberInfo, Partition
from thalweg.runtime.deployment.members import MemberMetadata
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.progress import last_progress
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.ownership.notices import REPEAT_EVERY, Notice, notices_in
from thalweg.runtime.ownership.policy import Placement
from thalweg.runtime.ownership.rule import owner_of, worker_id

_NOTICES_A_WORKER: Final = 32
"""How far back to read for each worker's latest notice."""
_OVERDUE_AFTER: Final = REPEAT_EVERY + 3.0


class WorkerInfo(NamedTuple):
    id: str
    name: str
    """What people see. It is the instance id, or the start of `id`."""
    address: str | None
    zone: str | None
    leaving: bool


class StandbyInfo(NamedTuple):
    """One worker's copy of a slot that another runs."""

    worker: str
    lag: int
    """The changelog offsets that it has yet to apply."""
    staleness: float | None
    """The seconds since it held all that was committed, or `None` if it never has."""
    warm: bool
    told_ago: float = 0.0
    """The seconds since its worker said so, which `staleness` includes."""

    def aged(self, seconds: float) -> "StandbyInfo":
        """Returns how it stands after so many seconds with no news. A worker that has fallen silent follows nothing."""
        told_ago, staleness = self.told_ago + seconds, None if self.staleness is None else self.staleness + seconds
        return self._replace(staleness=staleness, warm=self.warm and told_ago < _OVERDUE_AFTER, told_ago=told_ago)


class SlotInfo(NamedTuple):
    owner: str | None
    standbys: list[StandbyInfo]
    moving_to: str | None
    """The worker that is to be given the slot once its copy is warm."""


class Roster(NamedTuple):
    """The members of an app's group by their ids, and its slots by their numbers."""

    workers: dict[str, WorkerInfo]
    slots: dict[int, SlotInfo]

    def owned_by(self, worker: str) -> frozenset[int]:
        return frozenset(number for number, slot in self.slots.items() if slot.owner == worker)


def roster_of(
    members: Iterable[MemberInfo],
    lists: Sequence[Sequence[str]],
    notices: Mapping[str, Notice],
    plan: Sequence[Placement],
    ages: Mapping[str, float],
) -> Roster:
    """Puts a roster together from the group, the list of each slot, and each worker's latest notice and its age."""
    present = {worker_id(member): member for member in members}
    holders = {number: id_ for id_, member in present.items() for number in member.partitions}
    slots = {}
    for number, heirs in enumerate(lists):
        owner = owner_of(heirs, present, holders.get(number))
        standbys = [
            StandbyInfo(id_, *notice.copies[number]).aged(ages.get(id_, 0.0))
            for id_, notice in sorted(notices.items())
            if id_ in present and id_ != owner and number in notice.copies
        ]
        target = plan[number].owner if heirs and len(plan) == len(lists) else None
        is_moving = any(standby.worker == target for standby in standbys)
        slots[number] = SlotInfo(owner, standbys, target if is_moving else None)
    return Roster({id_: _describe(id_, member, notices.get(id_)) for id_, member in sorted(present.items())}, slots)


def read_roster(broker: Broker, layout: Layout, timeout: float) -> Roster:
    """Asks Kafka, and blocks for a few `timeout`s at most. Lags are as their workers last posted them."""
    members = broker.members(layout.names.app, timeout)
    lists: dict[int, list[str]] = {}
    heard: list[tuple[Notice, int]] = []
    if len(members) == 1:
        lists = {number: [worker_id(members[0])] for number in members[0].partitions}
    elif members:
        board = Partition(layout.names.slots, 0)
        progress = [Partition(layout.names.progress, number) for number in range(layout.slots)]
        starts = broker.start_offsets([board, *progress], timeout)
        # The stable ends: a transaction that a dead worker left open must not hold this up.
        ends = broker.end_offsets([board, *progress], timeout, stable=True)
        first = max(starts[board], (last := ends.pop(board)) - _NOTICES_A_WORKER * len(members))
        with closing(LogReader(broker)) as logs:
            heard = list(notices_in(logs.blocking(logs.read({board: first}, {board: last}), 2 * timeout)))
            found = logs.blocking(last_progress(logs, starts, ends), 2 * timeout)
            lists = {number: saved.heirs for number, saved in found}
    plan = next((notice.plan for notice, _ in reversed(heard) if notice.plan), [])
    notices = {notice.worker: notice for notice, _ in heard}
    ages = {notice.worker: max(0.0, time.time() - posted / 1000) for notice, posted in heard}
    return roster_of(members, [lists.get(number, []) for number in range(layout.slots)], notices, plan, ages)


def _describe(id_: str, member: MemberInfo, notice: Notice | None) -> WorkerInfo:
    known = MemberMetadata.read(member.client_id)
    if notice is None:
        return WorkerInfo(id_, known.name, known.address, None, False)
    # A static member that has restarted can correct its client id only on the partitions that it holds.
    return WorkerInfo(
        id_, known.name, known.address if member.partitions else notice.address, notice.zone, notice.leaving
    )
