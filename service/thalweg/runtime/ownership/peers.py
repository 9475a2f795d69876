"""What one worker has heard from the others, and the plan that they share."""

import logging
from collections.abc import Collection, Sequence
from typing import Final

from msgspec.structs import replace

from thalweg.core.clock import Clock
from thalweg.runtime.ownership.notices import REPEAT_EVERY, Listing, Notice, NoticeBoard
from thalweg.runtime.ownership.policy import Candidate, Placement, place

log = logging.getLogger("thalweg")

_HEARD_WITHIN: Final = 3.0
"""For how long a plan waits for a member's first notice. A static member that has stopped sends none."""


class PeerNotices:
    """Swaps notices with the other members. Of those that are staying, the one with the lowest id makes the plan."""

    def __init__(self, board: NoticeBoard, me: str, slots: int, clock: Clock) -> None:
        self.notices: dict[str, Notice] = {}
        """The latest of each other member."""
        self.lists: dict[int, Listing] = {}
        """The newest that is known of each slot. The truth is in the slot's progress."""
        self.plan: list[Placement] = []
        self.planned_for: list[str] = []
        self._board = board
        self._me = me
        self._slots = slots
        self._clock = clock
        self._others: set[str] = set()
        self._heard_at: dict[str, float] = {}
        self._other_guarantees: set[str | None] = set()
        self._first_hand: set[int] = set()
        self._facts: object = None
        """What the plan was made from, if this worker made it."""
        self._posted: object = None
        self._posted_at = self._met_at = 0.0

    @property
    def all_heard(self) -> bool:
        """Whether every other member has posted a notice, and so is of a release that keeps to the lists."""
        return self._others <= self.notices.keys()

    @property
    def is_complete(self) -> bool:
        """Whether all have been heard that are going to be."""
        return self.all_heard or self._clock.elapsed() - self._met_at >= _HEARD_WITHIN

    @property
    def any_staying(self) -> bool:
        """Whether there is another member that has not said that it is leaving."""
        return any(id_ not in self.notices or not self.notices[id_].leaving for id_ in self._others)

    def standbys_wanted(self, mine: Notice) -> int:
        return max((notice.standbys for notice in (mine, *self.present()) if not notice.leaving), default=0)

    def present(self) -> list[Notice]:
        return [notice for id_, notice in sorted(self.notices.items()) if id_ in self._others]

    def ages(self) -> dict[str, float]:
        """Returns the seconds since each worker's latest notice came."""
        return {id_: self._clock.elapsed() - at for id_, at in self._heard_at.items()}

    def attended(self) -> set[int]:
        """Returns the slots that another member says it owns."""
        return {slot for notice in self.present() for slot in notice.owned}

    def warm_for(self, slot: int) -> list[str]:
        """Returns the workers that are staying and have a warm copy of a slot."""
        return [id_ for id_, notice in sorted(self.notices.items()) if notice.is_warm(slot) and not notice.leaving]

    def heirs(self, slot: int) -> list[str]:
        return self.lists[slot].heirs if slot in self.lists else []

    def meet(self, members: Collection[str]) -> None:
        """Takes note of who is in the group now."""
        others = set(members) - {self._me}
        if others - self._others:
            self._met_at, self._posted = self._clock.elapsed(), None
        self._others = others
        self.notices = {id_: notice for id_, notice in self.notices.items() if id_ in others}
        self._heard_at = {id_: at for id_, at in self._heard_at.items() if id_ in others}
        if not others:
            self._board.close()

    def note_list(self, slot: int, listing: Listing) -> None:
        """Takes note of a list that this worker has read or written itself, and so must pass on."""
        self._learn(slot, listing)
        self._first_hand.add(slot)

    def listen(self) -> bool:
        """Returns whether there was any notice."""
        heard = [notice for notice in self._board.read() if notice.worker != self._me] if self._others else []
        for notice in heard:
            known, self.notices[notice.worker] = self.notices.get(notice.worker), notice
            self._heard_at[notice.worker] = self._clock.elapsed()
            if known is None or known.member_id != notice.member_id:
                self._posted = None  # It began to read only after this worker's last notice.
            for slot, listing in notice.lists.items():
                if self._learn(slot, listing):
                    self._first_hand.discard(slot)
        return bool(heard)

    def update_plan(self, mine: Notice, owners: Sequence[str | None] | None) -> None:
        """Takes the planner's plan, or makes one. `owners` is `None` while they are in doubt."""
        everyone = sorted([mine, *self.present()], key=lambda notice: notice.worker)
        if not (staying := [notice for notice in everyone if not notice.leaving]):
            return
        self.plan = self.plan or next((notice.plan for notice in everyone if len(notice.plan) == self._slots), [])
        if (planner := staying[0]) is not mine:
            if len(planner.plan) == self._slots:
                self.plan, self.planned_for, self._facts = planner.plan, planner.planned_for, None
        elif owners is not None and self.is_complete:
            standbys = self.standbys_wanted(mine)
            facts = owners, standbys, [(notice.worker, notice.instance, notice.zone) for notice in staying]
            if facts != self._facts:
                self.plan, self._facts = place(owners, map(_candidate, staying), standbys, self.plan), facts
                self.planned_for = [notice.worker for notice in staying]

    def tell(self, mine: Notice) -> None:
        """Posts the worker's notice, with its lists and any plan that it has made, if there is news or it is time."""
        if not self._others:
            return
        self._warn_of_other_guarantees(mine)
        # An owner that has restarted has forgotten its slots, and an heir may never have heard from one that has gone.
        told = {*self._first_hand, *mine.owned, *(self.lists.keys() - self.attended())}
        notice = replace(mine, lists={slot: self.lists[slot] for slot in sorted(told)})
        if self._facts:
            notice = replace(notice, plan=self.plan, planned_for=self.planned_for)
        news = replace(notice, copies={}), {slot: copy.warm for slot, copy in notice.copies.items()}
        now = self._clock.elapsed()
        if (news != self._posted or now - self._posted_at >= REPEAT_EVERY) and self._board.post(notice):
            self._posted, self._posted_at = news, now

    def close(self) -> None:
        self._board.close()

    def _warn_of_other_guarantees(self, mine: Notice) -> None:
        before, self._other_guarantees = (
            self._other_guarantees,
            {n.guarantee for n in self.present()} - {mine.guarantee},
        )
        for theirs in sorted(filter(None, self._other_guarantees - before)):
            log.warning(
                "this worker runs %s, but another runs %s, so neither guarantee holds and slots may move cold. "
                "Stop every instance, and start them all with the same --guarantee",
                mine.guarantee,
                theirs,
            )

    def _learn(self, slot: int, listing: Listing) -> bool:
        if is_newer := slot not in self.lists or listing.as_of > self.lists[slot].as_of:
            self.lists[slot] = listing
        return is_newer


def _candidate(notice: Notice) -> Candidate:
    copies = frozenset([*notice.owned, *notice.copies, *notice.disks])
    return Candidate(notice.worker, notice.instance, notice.zone, copies)
