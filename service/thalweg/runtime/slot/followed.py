"""What a worker knows of the apps whose watermarks its sources follow."""

import logging
import sys
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from math import inf
from typing import Final, NamedTuple

from thalweg.broker.errors import MissingTopicError, OutOfRangeError, RejectedError, UnavailableError
from thalweg.broker.interface import Broker, Fetched, Partition, TopicInfo
from thalweg.core.clock import Clock
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkStatus
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.topics import watermarks_topic
from thalweg.runtime.formats.publications import PUBLICATION, Publication
from thalweg.runtime.formats.topic_io import LogReader, Reading

log = logging.getLogger("thalweg")

_TIMEOUT: Final = 2.0
_LOOK_EVERY: Final = 2.0
_WARN_AFTER: Final = 15.0
_MOST_FETCHES: Final = 8
_MOST_KEPT: Final = 768
_THINNING: Final = 16


class _Entry(NamedTuple):
    total: int
    """The sum of `ends`, which orders the entries."""
    ends: list[int]
    watermarks: list[Watermark]


class History:
    """The watermarks that one of the writer's slots has published for one topic, oldest first."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def add(self, ends: list[int], watermarks: list[Watermark]) -> None:
        entries, total = self._entries, sum(ends)
        while entries and entries[-1].total >= total:
            entries.pop()
        # A slot that has not moved is published again beside those that have, and the earlier word is the more useful.
        if not entries or entries[-1].watermarks != watermarks:
            entries.append(_Entry(total, ends, watermarks))
        if len(entries) > _MOST_KEPT:
            self._thin()

    def at(self, partition: int, offset: int, known: int) -> list[Watermark]:
        """Returns the newest watermarks that hold from an offset on, for a reader that knows of so many partitions."""

        def needed(entry: _Entry) -> int:
            if any(entry.ends[known:]):
                return sys.maxsize  # Records before it lie in a partition that no slot of the reader has yet.
            return entry.ends[partition] if partition < len(entry.ends) else 0

        passed = bisect_right(self._entries, offset, key=needed)
        if not passed:
            return [NO_WATERMARK]
        watermarks = self._entries[passed - 1].watermarks
        # A slot that was idle then, and has been heard of since, may have records among those still to be read.
        return watermarks if passed == len(self._entries) else as_active(watermarks)

    def _thin(self) -> None:
        """Keeps fewer the further back they are. A reader then moves in steps of a small part of its lag."""
        newest, *older = reversed(self._entries)
        kept = [newest]
        for entry in older:
            if (kept[-1].total - entry.total) * _THINNING >= newest.total - entry.total:
                kept.append(entry)
        self._entries = kept[::-1]


def as_active(watermarks: list[Watermark]) -> list[Watermark]:
    return [Watermark(time, WatermarkStatus.ACTIVE) for time, _ in watermarks]


class FollowedApp:
    """Reads all of one app's `<app>.watermarks`, and keeps what it says of the topics that this app reads."""

    def __init__(self, broker: Broker, clock: Clock, name: str, topics: set[str]) -> None:
        self.name = name
        self.origin: str | None = None
        """See `Publication.origin`. It is `None` until the topic has been read to its end, or if that holds nothing."""
        self.changes = 0
        """Rises whenever `watermarks` may give another answer."""
        self._broker = broker
        self._clock = clock
        self._topics = topics
        self._partition = Partition(watermarks_topic(name), 0)
        self._found: TopicInfo | None = None
        self._reading: tuple[LogReader, Reading[Fetched], int] | None = None
        self._last_origin: str | None = None
        self._absent_since: float | None = None
        self._look_at = clock.elapsed()
        self._warn_at = clock.elapsed() + _WARN_AFTER
        self._histories: dict[str, tuple[tuple[int, int], defaultdict[int, History]]] = {}
        """By topic: the writer's topic set and width, and the history of each slot since those last changed."""

    @property
    def absent_for(self) -> float:
        """For how many seconds Kafka has said that the app has published nothing."""
        return 0.0 if self._absent_since is None else self._clock.elapsed() - self._absent_since

    def watermarks(self, partition: Partition, offset: int, known: int) -> list[Watermark]:
        """Returns the watermark of each of the app's steps and slots that write the topic. See `History.at`."""
        if self.origin is None or partition.topic not in self._histories:
            return [NO_WATERMARK]
        (_, width), slots = self._histories[partition.topic]
        return [each for slot in range(width) for each in slots[slot].at(partition.number, offset, known)]

    def poll(self) -> None:
        """Takes in what has been published. It waits for Kafka only now and then, to ask whether the topic is there."""
        now = self._clock.elapsed()
        try:
            if now >= self._look_at:
                self._look_at = now + _LOOK_EVERY
                self._look()
            self._read()
        except (MissingTopicError, OutOfRangeError):
            self.close()
        except UnavailableError:
            self._absent_since, self._look_at = None, self._clock.elapsed() + _LOOK_EVERY
        except RejectedError as error:
            needs = f"following {self.name!r} needs the ACL Read on {self._partition.topic!r}"
            raise RejectedError(f"{error}; {needs}") from None
        if now >= self._warn_at:
            self._warn_at = inf
            for topic in sorted(self._topics - self._histories.keys()):
                log.warning(
                    "the time of %r stands still, as the app %r has published no watermark for it. That app must be "
                    "running, and must call publish_watermarks for the topic",
                    topic,
                    self.name,
                )

    def close(self) -> None:
        """Forgets all that was read. The next `poll` starts again."""
        if self._reading is not None:
            with suppress(UnavailableError):
                self._reading[0].close()
        self._reading = self._found = self.origin = self._last_origin = None
        self._histories.clear()
        self.changes += 1

    def _look(self) -> None:
        partition = self._partition
        found = self._broker.topics([partition.topic], _TIMEOUT).get(partition.topic)
        if found != self._found:
            self.close()
        if found is None:
            self._note_absent()
        elif self._reading is None:
            starts = self._broker.start_offsets([partition], _TIMEOUT)
            end = self._broker.end_offsets([partition], _TIMEOUT, stable=True)[partition]
            logs = LogReader(self._broker)
            self._found, self._reading = found, (logs, logs.read(starts, None), end)
            next(self._reading[1])  # This only assigns the partition.
        elif not found.has_id:
            # Without an id, the only sign of a new topic is that it ends before the old one did.
            position = self._reading[0].positions[partition]
            if self._broker.end_offsets([partition], _TIMEOUT)[partition] < position:
                self.close()

    def _read(self) -> None:
        if self._reading is None:
            return
        logs, reading, end = self._reading
        for _ in range(_MOST_FETCHES):
            moves = logs.moves
            logs.fetch(0)
            while fetched := next(reading):
                for offset, data in zip(fetched.offsets, fetched.records.values, strict=True):
                    self._add(PUBLICATION.decode(data, f"{self._partition.topic!r}, offset {offset}"))
            if logs.moves == moves:
                break
        # Only at the end is it known which slots the app has now, and which of them have woken.
        if logs.positions[self._partition] >= end:
            self.changes += self.origin != self._last_origin
            self.origin = self._last_origin
            if self.origin is None:
                self._note_absent()
            else:
                self._absent_since = None

    def _add(self, publication: Publication) -> None:
        if publication.origin != self._last_origin:
            self._last_origin = publication.origin
            self._histories.clear()
        topic, shape = publication.topic, (publication.topic_set, publication.width)
        if topic in self._topics:
            if topic not in self._histories or self._histories[topic][0] != shape:
                self._histories[topic] = shape, defaultdict(History)
            for slot, watermarks in publication.watermarks.items():
                self._histories[topic][1][slot].add(publication.ends, watermarks)
        self.changes += 1

    def _note_absent(self) -> None:
        if self._absent_since is None:
            self._absent_since = self._clock.elapsed()


class FollowedApps(dict[str, FollowedApp]):
    """The apps that a plan follows, by name."""

    def __init__(self, broker: Broker, plan: Plan, clock: Clock) -> None:
        super().__init__({name: FollowedApp(broker, clock, name, topics) for name, topics in plan.followed.items()})
        self.draining = False
        """Whether the worker drains, so that nothing may be left behind as idle."""

    def poll(self, *, draining: bool) -> None:
        self.draining = draining
        for app in self.values():
            app.poll()

    def close(self) -> None:
        for app in self.values():
            app.close()
