"""Decides which slots are this worker's, and makes that so: claims, hand-overs, and what to follow.

A slot's progress record lists its heirs, and `owner_of` finds the owner from that list. Three rules keep it to one:

1. A slot runs only once its restore has read a list by which it is this worker's (`admit`).
2. A claim is committed under the generation in which its list was read, so Kafka refuses one from a stale view.
3. Nothing is committed under another member id than the one under which the slots were taken up.

All else, which is notices and the plan, only decides when to look and whom to name.
"""

import logging
import math
from collections.abc import Callable, Collection
from typing import Final

from thalweg.broker.errors import AbortError
from thalweg.broker.interface import Broker, Generation, Member, Partition
from thalweg.runtime.deployment.topics import transactional_id
from thalweg.runtime.formats.frames import COMBINED_VERSION
from thalweg.runtime.ownership.group import GroupView
from thalweg.runtime.ownership.moves import list_to_write, slots_to_follow
from thalweg.runtime.ownership.notices import Copy, Listing, Notice, NoticeBoard
from thalweg.runtime.ownership.peers import PeerNotices
from thalweg.runtime.ownership.roster import Roster, roster_of
from thalweg.runtime.ownership.rule import owner_of
from thalweg.runtime.restore.follower import disk_name
from thalweg.runtime.restore.standbys import Standbys
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.worker.combining_gate import CombiningGate
from thalweg.runtime.worker.slots import SlotManager

log = logging.getLogger("thalweg")

_LISTEN_EVERY: Final = 0.04
_REVIEW_EVERY: Final = 1.0
_LOOK_AFTER: Final = 5.0
"""For how long nobody must say that it owns a slot, before the holder of its partition reads the list itself."""
_UNNAMED_WITHIN: Final = 2.0


class Ownership:
    """The worker calls `step` in each poll, `revise_lists` after its restores, and `note_commit` after each commit."""

    def __init__(
        self,
        broker: Broker,
        services: Services,
        slots: SlotManager,
        standbys: Standbys,
        me: str,
        on_evicted: Callable[[], None],
    ) -> None:
        """`on_evicted` must abort whatever is uncommitted."""
        app, clock = services.layout.plan.app, services.clock
        self.me = me
        self.group = GroupView(broker, app, me, services.settings.session_timeout, clock)
        board = NoticeBoard(broker, services.layout.names.slots, clock)
        self.peers = PeerNotices(board, me, services.layout.slots, clock)
        self.combining = CombiningGate(broker, services, self.group, self.peers)
        self.keeps_lists = not (services.settings.drain or services.tuning.prompt)
        """If not, it posts no notice either, and slots move with Kafka's partitions, as they do for release 0.1.0."""
        self._broker = broker
        self._services = services
        self._slots = slots
        self._standbys = standbys
        self._on_evicted = on_evicted
        self._numbers = range(services.layout.slots)
        self._disks: set[int] = set()
        self._in_use: set[int] = set()
        """The slots whose disks may be open."""
        self._read: dict[int, list[str]] = {}
        """The list that it last read or wrote of each slot that it has taken up."""
        self._unattended: dict[int, float] = {}
        self._leaving_since: float | None = None
        self._seen: object = None
        self._listened_at = self._reviewed_at = -math.inf
        self._must_review = self._must_revise = True

    # What others ask

    @property
    def settled(self) -> bool:
        """Whether it runs all of its share, and every copy that it should keep is warm."""
        running, copies, peers = self._slots.running, self._standbys.copies, self.peers
        if not self.group.is_current or self._leaving_since is not None or len(running) < len(self._slots.states):
            return False
        if not (self.keeps_lists and peers.is_complete and (peers.all_heard or any(map(peers.heirs, self._numbers)))):
            return peers.is_complete and self.group.held <= running.keys()
        return self.me in peers.planned_for and all(
            number in running if each.owner == self.me else number in copies and copies[number].warm
            for number, each in enumerate(peers.plan)
            if self.me in (each.owner, *each.standbys)
        )

    @property
    def has_successors(self) -> bool:
        return self.keeps_lists and any(not notice.leaving for notice in self.peers.present())

    @property
    def may_leave(self) -> bool:
        """Whether a worker that is leaving has nothing more to wait for."""
        if self._leaving_since is None:
            return False
        heirs = self.peers.heirs
        if not self.has_successors or self.group.generation is None:
            return True
        if any(self.peers.all_heard or heirs(number) for number in self._slots.states):
            return False
        # An owner that no longer names it has heard that it is leaving, and has no hand-over to it under way.
        is_named = any(self.me in heirs(number) for number in self._numbers)
        return not is_named or self._services.clock.elapsed() - self._leaving_since > _UNNAMED_WITHIN

    @property
    def standbys_wanted(self) -> int:
        return self.peers.standbys_wanted(self._notice())

    def roster(self) -> Roster:
        """Returns the owners and standbys as this worker knows them. It sends no request."""
        lists, notices = list(map(self.peers.heirs, self._numbers)), {**self.peers.notices, self.me: self._notice()}
        return roster_of(self.group.members.values(), lists, notices, self.peers.plan, self.peers.ages())

    # The group

    def on_assigned(self, partitions: set[int]) -> None:
        self.group.hold(partitions)
        self._must_review = True

    def unlisted(self, partitions: set[int]) -> set[int]:
        """Returns those slots that are this worker's only for as long as it holds their partitions."""
        taken = partitions & self._slots.states.keys()
        return {number for number in taken if not self._read.get(number, self.peers.heirs(number))}

    def on_revoked(self, partitions: set[int]) -> None:
        self.group.let_go(partitions)
        self._release(self.unlisted(partitions), "handed over")
        self._close_disks()

    def on_lost(self, partitions: set[int]) -> None:
        self.group.let_go(partitions)
        self._lose_all()

    def stop_keeping_lists(self) -> None:
        self.keeps_lists = False

    def leave(self) -> None:
        """Asks the others to take its slots."""
        if self._leaving_since is None:
            self._leaving_since, self._must_review = self._services.clock.elapsed(), True
            if self.has_successors and self._slots.states:
                grace = self._services.settings.grace_period
                log.info("stopping once others have copied slots %s, or in %g s", sorted(self._slots.states), grace)

    def give_up_place(self) -> bool:
        """Returns whether a worker that is stopping should leave the group even as a static member.

        While it has the only warm copy of a slot, its return is likely to be quicker than another's restore.
        """
        settings, peers = self._services.settings, self.peers
        cold = [number for number in sorted(self._slots.states) if peers.any_staying and not peers.warm_for(number)]
        if cold and settings.instance_id:
            log.warning(
                "no other worker has copied slots %s, so they wait %g s for this one to return. "
                "To hand them over, raise --grace-period",
                cold,
                settings.session_timeout,
            )
        return not cold

    def step(self, member: Member) -> None:
        """Hears the group and the other workers, and takes up, gives up and follows slots to match."""
        now, slots = self._services.clock.elapsed(), self._slots
        if self._must_review or now - self._listened_at >= _LISTEN_EVERY:
            self._listened_at = now
            self._must_review |= self._watch_group(member)
            self._must_review |= self.keeps_lists and self.peers.listen()
        seen = len(slots.running), slots.dropped, [copy.warm for copy in self._standbys.copies.values()]
        if self._must_review or seen != self._seen or now - self._reviewed_at >= _REVIEW_EVERY:
            self._seen, self._reviewed_at = seen, now
            self._review()

    def _watch_group(self, member: Member) -> bool:
        group, member_id = self.group, self.group.member_id
        if changed := group.note_generation(member):
            if member_id not in (None, group.member_id):
                self._lose_all()
            self._slots.read_lists_again()
        before = group.members
        if not group.describe():
            return changed
        self._end_transactions(before.keys() - group.members.keys(), before.keys() & group.members.keys())
        self.peers.meet(group.members)
        self._disks = set(filter(self._has_disk, self._numbers))
        if group.has_twin:
            self._lose_all()
        return True

    def _end_transactions(self, gone: set[str], survivors: set[str]) -> None:
        """Has one survivor abort what the dead have left open, which would hold up restores and readers."""
        settings, app = self._services.settings, self._services.layout.plan.app
        if settings.guarantee == "exactly-once" and self.me == min(survivors, default=None):
            for id_ in sorted(gone):
                if (last := self.peers.notices.get(id_)) and (last.owned or not last.leaving):
                    self._broker.fence(transactional_id(app, id_))

    def _lose_all(self) -> None:
        # The coordinator checks who commits, not what it owns: nothing of a lost slot may reach a commit.
        if self._slots.states:
            self._on_evicted()
        self._release(self._slots.states.keys(), "lost")
        self._close_disks()

    # Taking slots up

    def admit(self, number: int, heirs: list[str], as_of: int) -> bool:
        """Returns whether a restore that has read this list may go on."""
        self.peers.note_list(number, Listing(as_of, heirs))
        is_mine = self._owner(number, heirs) == self.me
        if number not in self._read or (not is_mine and self.group.is_current):
            self._must_review = True
        self._read[number] = heirs
        return is_mine

    def _owner(self, number: int, heirs: list[str]) -> str | None:
        """Returns a slot's owner by this list, or `None` if that is nobody or is not known yet."""
        group = self.group
        if group.generation is None or group.has_twin:
            return None
        if heirs[:1] == [self.me]:
            return self.me  # To pass over it takes a generation without it, and then its member id is gone.
        if heirs and not group.is_current:
            return None
        holders = (id_ for id_, member in group.members.items() if number in member.partitions and id_ != self.me)
        return owner_of(heirs, group.members, self.me if number in group.held else next(holders, None))

    def _review(self, given: Collection[int] = ()) -> None:
        slots, peers = self._slots, self.peers
        self.combining.review()
        owners = [self._owner(number, peers.heirs(number)) for number in self._numbers]
        if self.group.is_current:
            waiting = self._read.keys() - slots.running.keys()
            self._release([number for number in waiting if owners[number] != self.me], "other workers own")
            # A newer list than the one that its restore has read may give it the slot after all.
            waiting &= self._read.keys()
            self._release([number for number in waiting if self._owner(number, self._read[number]) != self.me], None)
        mine = {number for number in self._numbers if owners[number] == self.me} | self._neglected()
        taken = sorted(mine - slots.states.keys())
        if self.keeps_lists and self.group.members:
            peers.update_plan(self._notice(), owners if self.group.is_current else None)
        self._follow(taken, given)
        slots.assign(taken)
        if announced := [number for number in taken if owners[number] == self.me]:
            log.info("assigned slots %s of %d", announced, len(self._numbers))
        self._must_review, self._must_revise = False, True
        if self.keeps_lists and self.group.generation:
            peers.tell(self._notice())
        self._close_disks()

    def _neglected(self) -> set[int]:
        """Returns the slots that nobody seems to own. A lost notice can leave each worker expecting another to."""
        now, attended = self._services.clock.elapsed(), self.peers.attended() | self._slots.states.keys()
        self._unattended = {number: self._unattended.get(number, now) for number in self.group.held - attended}
        due = {number for number, since in self._unattended.items() if now - since >= _LOOK_AFTER}
        if not self.group.is_current:
            return set()
        self._unattended |= dict.fromkeys(due, now)
        return due

    def _follow(self, taken: Collection[int], given: Collection[int]) -> None:
        followed: list[int] = []
        if self.keeps_lists and self._leaving_since is None:
            owned, copied = {*self._slots.states, *taken}, {*self._standbys.copies, *given}
            followed += slots_to_follow(self.me, self.peers, owned, copied)
        if followed or self._standbys.copies:
            self._standbys.follow(followed)

    def _release(self, numbers: Collection[int], how: str | None) -> None:
        """Gives slots up. Their disks stay open until `_close_disks`, since they may be followed."""
        numbers = sorted(numbers)
        if numbers and how:
            log.info("%s slots %s", how, numbers)
        self._slots.release(numbers)
        for number in numbers:
            self._read.pop(number, None)
        self._must_review = True

    def _close_disks(self) -> None:
        before, self._in_use = self._in_use, {*self._slots.states, *self._standbys.copies}
        for number in sorted(before - self._in_use):
            self._services.disks.close(disk_name(number))
            if self._has_disk(number):
                self._disks.add(number)

    def _has_disk(self, number: int) -> bool:
        return self._services.disks.exists(disk_name(number))

    def _notice(self) -> Notice:
        settings, copies = self._services.settings, self._standbys.copies
        return Notice(
            self.me,
            self.group.member_id or "",
            settings.instance or self.me,
            settings.zone or None,
            settings.advertise,
            settings.standbys,
            settings.guarantee,
            leaving=self._leaving_since is not None,
            owned=sorted(self._read),
            copies={number: Copy(copy.lag, copy.staleness(), copy.warm) for number, copy in sorted(copies.items())},
            disks=sorted(self._disks - self._in_use),
            reads_frames=COMBINED_VERSION,
        )

    # Writing lists

    def revise_lists(self, *, any_started: bool) -> bool:
        """Gives each running slot the list that it should have. If it returns true, commit before all else."""
        if not (self._must_revise or any_started):
            return False
        self._must_revise = False
        for slot in self._slots.running.values():
            slot.name_heirs(self._wanted_list(slot))
        return any(slot.heirs != slot.committed.progress.heirs for slot in self._slots.running.values())

    @property
    def is_handing_over(self) -> bool:
        return any(slot.heirs[:1] not in ([], [self.me]) for slot in self._slots.running.values())

    @property
    def is_last(self) -> bool:
        """Whether it runs every slot, and no other worker is staying."""
        return len(self._slots.running) == len(self._numbers) and not self.has_successors

    def unlist_if_last(self) -> None:
        """Has the last commit of the last worker remove the lists, so that release 0.1.0 could run the app again."""
        if self.is_last:
            for slot in self._slots.running.values():
                slot.name_heirs([])

    def _wanted_list(self, slot: Slot) -> list[str]:
        if not self.keeps_lists:
            return [] if slot.number in self.group.held else [self.me]
        heirs, leaving = slot.committed.progress.heirs, self._leaving_since is not None
        wanted = list_to_write(self.me, slot.number, heirs, self.group, self.peers, leaving=leaving)
        return wanted if wanted[:1] in ([], [self.me]) or self.combining.may_hand_over(slot, wanted[0]) else heirs

    def generation_for_commit(self, member: Member) -> Generation:
        """Returns the generation under which the running slots may commit, or raises `AbortError`."""
        now, seen = member.generation(), self.group.generation
        if now is None or seen is None or now.member_id != seen.member_id:
            self._must_review = True
            raise AbortError("this worker is not the member of the consumer group that took its slots up")
        return seen if any(map(self._is_claiming, self._slots.running.values())) else now

    def _is_claiming(self, slot: Slot) -> bool:
        return slot.committed.progress.heirs[:1] not in ([], [self.me])

    def note_commit(self) -> None:
        """Takes note of the lists that were written, and gives up the slots that are now another's."""
        topic, metrics, given = self._services.layout.names.progress, self._services.metrics, []
        for number, slot in self._slots.running.items():
            if (heirs := slot.committed.progress.heirs) == (before := self._read[number]):
                continue
            self.peers.note_list(number, Listing(slot.committed.log_ends[Partition(topic, number)], heirs))
            self._read[number], self._must_review = heirs, True
            if self._is_claiming(slot):
                log.info("handed slot %d over to %s", number, heirs[0])
                metrics.note_hand_over()
                given.append(number)
            elif not heirs and number not in self.group.held:
                given.append(number)
            elif before[:1] not in ([], [self.me]):
                log.info("took slot %d over from %s, which has left the group", number, before[0])
                metrics.note_takeover()
        if given:
            self._release(given, None)
            self._review(given)

    def close(self) -> None:
        """Tells the others that it has gone, since a static member may stay in the group for a session."""
        self.leave()
        self._read.clear()
        try:
            self._standbys.close()
            if self.keeps_lists:
                self.peers.tell(self._notice())
        finally:
            self.peers.close()
