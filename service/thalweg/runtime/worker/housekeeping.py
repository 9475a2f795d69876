"""What a worker does now and then, between transactions. A broker that is away only puts it off."""

import logging
from collections.abc import Collection
from contextlib import suppress
from typing import Final

from thalweg.broker.errors import MissingTopicError, RejectedError, UnavailableError
from thalweg.broker.interface import Broker, Partition
from thalweg.runtime.deployment.topic_changes import TopicGuard
from thalweg.runtime.slot.slot import Slot
from thalweg.state.disk import Disks

log = logging.getLogger("thalweg")

_TIMEOUT: Final = 2.0
_VERIFY_EVERY: Final = 5.0
_PURGE_EVERY: Final = 15.0
_SWEEP_EVERY: Final = 600.0
KEEP_UNUSED_DISKS: Final = 6 * 3600.0


class Housekeeping:
    """Checks the app's topics, purges what has been consumed, and removes the disks of slots that are long gone."""

    def __init__(self, broker: Broker, disks: Disks, guard: TopicGuard, now: float) -> None:
        self._broker = broker
        self._disks = disks
        self._guard = guard
        self._verify_at = now + _VERIFY_EVERY
        self._purge_at = now + _PURGE_EVERY
        # Not at once: after a long stop, the slots that come back must first have opened their disks.
        self._sweep_at = now + _SWEEP_EVERY
        self._purged: dict[Partition, int] = {}
        self._refused = False

    def do_what_is_due(self, slots: Collection[Slot], now: float) -> None:
        if now >= self._verify_at:
            self._verify_at = now + _VERIFY_EVERY
            self.verify()
        if now >= self._purge_at:
            self._purge_at = now + _PURGE_EVERY
            self.purge(slots)
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY
            for name in self._disks.unused_for(KEEP_UNUSED_DISKS):
                log.info("removing the disk %r, which has long been unused", name)
                self._disks.destroy(name)

    def verify(self) -> None:
        with suppress(UnavailableError):
            self._guard.verify(_TIMEOUT)

    def purge(self, slots: Collection[Slot]) -> None:
        """Kafka would delete what is unread or undelivered just as readily, so only committed offsets are passed."""
        shuffles = [(slot, input_.partition) for slot in slots for input_ in slot.inputs if input_ not in slot.sources]
        reached = {partition: slot.committed.progress.inputs[partition.topic].offset for slot, partition in shuffles}
        for slot in slots:
            reached |= {Partition(topic, slot.number): lane.offset for topic, lane in slot.committed_lanes().items()}
        below = {partition: offset for partition, offset in reached.items() if offset > self._purged.get(partition, 0)}
        if not below:
            return
        try:
            self._broker.purge(below, _TIMEOUT)
        except (UnavailableError, MissingTopicError):  # `verify` decides whether a topic is really gone.
            return
        except RejectedError as error:
            # A missing ACL can be granted.
            if not self._refused:
                log.warning("repartition topics will grow until they can be purged; still trying: %s", error)
            self._refused = True
            return
        if self._refused:
            log.info("repartition topics are being purged again")
        self._refused = False
        self._purged.update(below)
