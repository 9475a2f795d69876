"""Keeps combined rows from the workers of earlier releases, which cannot read them."""

from collections.abc import Iterable
from typing import Final

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker
from thalweg.runtime.formats.frames import COMBINED_VERSION
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.ownership.group import GroupView
from thalweg.runtime.ownership.peers import PeerNotices
from thalweg.runtime.slot.inputs import Input
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot

_TIMEOUT: Final = 1.0
_NOTICED_WITHIN: Final = 3.0
"""Beyond a commit interval, how long the other workers get to notice a new member and send what they have combined."""


class CombiningGate:
    """Lets a worker combine rows only while every member of its group has said that it reads them."""

    def __init__(self, broker: Broker, services: Services, group: GroupView, peers: PeerNotices) -> None:
        layout = services.layout
        self._partitions = [each for shuffle in services.outbox.combinable for each in layout.partitions(shuffle)]
        self._broker = broker
        self._services = services
        self._group = group
        self._peers = peers
        self._is_shut_for_good = services.tuning.combines is False
        self._shut_at: float | None = services.clock.elapsed()
        self._ends: Offsets | None = None
        """While it is shut, offsets from which no frame has combined rows."""

    @property
    def is_needed(self) -> bool:
        return bool(self._partitions)

    def review(self) -> None:
        """Call it whenever the group or a notice has changed."""
        notices = self._peers.present()
        is_open = self._group.is_current and self._peers.all_heard and not self._is_shut_for_good
        is_open = is_open and all(notice.reads_frames >= COMBINED_VERSION for notice in notices)
        self._services.outbox.allow_combining(is_open)
        if is_open:
            self._shut_at = self._ends = None
        elif self._shut_at is None:
            self._shut_at = self._services.clock.elapsed()

    def shut(self) -> None:
        self._is_shut_for_good, self._ends = True, None
        self.review()

    def may_hand_over(self, slot: Slot, successor: str) -> bool:
        """Whether the successor can read all that waits in the slot's repartition topics."""
        notice = self._peers.notices.get(successor)
        if not self.is_needed or (notice and notice.reads_frames >= COMBINED_VERSION):
            return True
        patience = _NOTICED_WITHIN + self._services.settings.commit_interval
        if self._shut_at is None or self._services.clock.elapsed() - self._shut_at < patience:
            return False
        return self.are_read(slot.inputs)

    def are_read(self, inputs: Iterable[Input]) -> bool:
        """Whether these inputs are past every combined row. Ask only once no worker sends any more."""
        if self._ends is None:
            try:
                self._ends = self._broker.end_offsets(self._partitions, _TIMEOUT)
            except UnavailableError:
                return False
        return all(input_.offset >= self._ends.get(input_.partition, 0) for input_ in inputs)
