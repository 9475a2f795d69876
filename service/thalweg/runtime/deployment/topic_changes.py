"""Notices topics that were deleted, created again or given more partitions under an app."""

import logging
from collections.abc import Mapping
from typing import Final

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker, Partition, TopicInfo, partitions_in
from thalweg.core.clock import Clock
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.manifest import read_manifest
from thalweg.runtime.deployment.topics import Layout, dead_letter_topics, input_topics

log = logging.getLogger("thalweg")

MISSING_PATIENCE: Final = 30.0
"""For how many seconds a known topic must be missing before that is believed. A restarting broker can be wrong."""
DOUBT: Final = "a broker says that the topic %r does not exist; waiting up to %.0f s, in case it is restarting"


class TopicGoneError(RefusedError):
    """A start is refused because a topic that the manifest knows is missing."""

    def __init__(self, topic: str, message: str) -> None:
        super().__init__(message)
        self.topic = topic


class TopicGuard:
    """Checks that the topics of a running app are still the ones that it started with."""

    def __init__(self, broker: Broker, layout: Layout, clock: Clock, patience: float) -> None:
        self.grown: dict[str, TopicInfo] = {}
        """The user's topics that have been seen to have more partitions than the layout says."""
        self._broker = broker
        self._layout = layout
        self._clock = clock
        self._patience = patience
        self._written = {*layout.plan.outputs, *dead_letter_topics(layout.plan)} - set(input_topics(layout.plan))
        self._missing_since: dict[str, float] = {}
        self._ends: dict[Partition, int] = {}

    def verify(self, timeout: float) -> None:
        """Raises if a topic has changed, or `UnavailableError` while one has not been missing for long."""
        layout, earlier, self._missing_since = self._layout, self._missing_since, {}
        # An outage raises here, and so starts the wait afresh.
        found, now = self._broker.topics(layout.topics, timeout), self._clock.elapsed()
        self._missing_since = {name: earlier.get(name, now) for name in layout.topics if name not in found}
        doubted = {name for name, since in self._missing_since.items() if now - since < self._patience}
        if gone := sorted(self._written - found.keys() - doubted):
            raise ThalwegError(
                f"the output topic {gone[0]!r} was deleted. Create it again and restart; nothing is lost"
            )
        read = {name: was for name, was in layout.topics.items() if name not in self._written | doubted}
        if change := first_change(layout.plan, read, found):
            raise ThalwegError(change)
        self.note_sizes({name: found[name] for name in (*self._written, *input_topics(layout.plan)) if name in found})
        if doubted:
            if not earlier:
                log.warning(DOUBT, min(doubted), self._patience)
            raise UnavailableError(f"a broker says that the topic {min(doubted)!r} does not exist")
        if without_ids := {name: was for name, was in read.items() if not was.has_id}:
            self._verify_ends(without_ids, timeout)

    def note_sizes(self, found: Mapping[str, TopicInfo]) -> None:
        for name, now in found.items():
            if now.may_be(was := self._layout.topics[name]) and now.partitions > was.partitions:
                self.grown[name] = TopicInfo(was.id, now.partitions)

    def verify_generation(self) -> None:
        """Raises if the app has been reset under this worker, on a cluster where no topic id would show that."""
        layout = self._layout
        manifest = read_manifest(self._broker, layout.plan.app) if layout.generation else None
        if manifest and (not manifest.inputs or manifest.generation not in ("", layout.generation)):
            raise ThalwegError(f"the app {layout.plan.app!r} was reset while this worker was away. Start it again")

    def _verify_ends(self, topics: Mapping[str, TopicInfo], timeout: float) -> None:
        """Without an id, the only sign of a new topic is that it ends before the old one did."""
        ends = self._broker.end_offsets(partitions_in(topics), timeout)
        if shrunk := [partition.topic for partition, end in ends.items() if end < self._ends.get(partition, 0)]:
            self.verify_generation()
            raise shrunk_topic(shrunk[0])
        self._ends = ends


def shrunk_topic(name: str) -> ThalwegError:
    return ThalwegError(
        f"the topic {name!r} ends earlier than it did, so it was deleted and created again, or has lost records. "
        "Run `thalweg reset` to compute everything again from the inputs"
    )


def first_change(plan: Plan, before: Mapping[str, TopicInfo], after: Mapping[str, TopicInfo]) -> str | None:
    global_topics = {table.source.topic for table in plan.global_sources}
    for name, was in before.items():
        remedy = "Run `thalweg reset` to compute everything again from the inputs"
        if name in global_topics:
            remedy = "Start the app again, and it will load the global table from what the topic then holds"
        if (now := after.get(name)) is None:
            first = "Create it again. " if name in input_topics(plan) else ""
            return f"the topic {name!r} was deleted, and the app's state depends on it. {first}{remedy}"
        if not now.may_be(was):
            return f"the topic {name!r} was deleted and created again, so its saved offsets mean nothing. {remedy}"
        # A broker may not have heard of new partitions yet, so fewer prove nothing if the id is the same.
        may_differ = name in input_topics(plan) and (now.partitions > was.partitions or now.has_id)
        if now.partitions != was.partitions and not may_differ:
            return (
                f"the topic {name!r} went from {was.partitions} to {now.partitions} partitions, so keys no longer "
                f"arrive where their state is. {remedy}"
            )
    return None
