"""`<app>.thalweg-replays`, which takes dead letters to the workers and records which have been given.

One record does both, so a command that is killed has either given some letters or not. A record counts only if it lands
at the offset that its writer expected, so of two commands that give a letter at once, one finds that it has not.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Final, TypeAlias

import msgspec

from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import Broker, Fetched, NewTopic, Partition, Records, TopicInfo, Writer, partitions_in
from thalweg.core.clock import Clock
from thalweg.core.errors import FormatError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.topic_settings import configured, create_as_allowed
from thalweg.runtime.deployment.topics import KEPT_UNTIL_PURGED, LARGEST_INTERNAL_RECORD, dead_letter_topics
from thalweg.runtime.formats.envelope import Envelope
from thalweg.runtime.formats.tickets import Ticket
from thalweg.runtime.formats.topic_io import read_range
from thalweg.runtime.settings import Settings

Ranges: TypeAlias = dict[str, list[tuple[int, int]]]
"""By `partition_name`, offsets of dead letters as sorted ranges, each from its start up to its stop."""


class Letter(msgspec.Struct, frozen=True, array_like=True):
    """A dead letter on its way back."""

    stage_input: str
    """The `input_name` of the source or the shuffle whose task takes it."""
    ticket: Ticket
    """It has its row."""


class ReplayEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One record of the log."""

    lands_at: int = 0
    topic: str = ""
    """Where the letters were read."""
    letters: list[Letter] = []
    given: Ranges = {}
    before_reset: Ranges = {}


_ENTRY: Final = Envelope("replay record", 1, ReplayEntry)


def replays_topic(app: str) -> str:
    return f"{app}.thalweg-replays"


def partition_name(partition: Partition, topic: TopicInfo) -> str:
    """A topic that is created again has other letters at the same offsets."""
    return f"{partition.topic} {partition.number} {topic.id if topic.has_id else ''}"


def cursor_prefix(log: TopicInfo) -> str:
    """With an `input_name`, gives the key in a slot's progress of how far that input has read the log.

    It is among the inputs, as release 0.1.0 keeps those that it does not know. Such a key may have no "/".
    """
    return f"replays {log.id.replace('/', '_') if log.has_id else ''} for "


def entries_in(fetched: Fetched) -> Iterator[ReplayEntry]:
    """Yields the entries that count."""
    for offset, data in zip(fetched.offsets, fetched.records.values, strict=True):
        if (entry := _ENTRY.decode(data, f"{fetched.partition.topic!r}, offset {offset}")).lands_at == offset:
            yield entry


def has(ranges: Ranges, name: str, offset: int) -> bool:
    found = ranges.get(name, [])
    after = bisect_right(found, offset, key=lambda each: each[0])
    return after > 0 and offset < found[after - 1][1]


def add(ranges: Ranges, more: Mapping[str, Sequence[tuple[int, int]]]) -> None:
    for name, added in more.items():
        merged: list[tuple[int, int]] = []
        for start, stop in sorted([*ranges.get(name, ()), *added]):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(stop, merged[-1][1])
            else:
                merged.append((start, stop))
        ranges[name] = merged


def find_log(broker: Broker, app: str, timeout: float = 10.0) -> TopicInfo | None:
    with suppress(RejectedError):  # ACLs that name each topic need not name this one, until a letter is replayed.
        return broker.topics([replays_topic(app)], timeout).get(replays_topic(app))
    return None


class ReplayLog:
    """What the log says of each dead letter, and the one way to write to it. The first write creates it."""

    def __init__(self, broker: Broker, app: str, settings: Settings, clock: Clock) -> None:
        self.given: Ranges = {}
        self.before_reset: Ranges = {}
        self._broker, self._settings, self._clock = broker, settings, clock
        self._writer: Writer | None = None
        self._partition = Partition(replays_topic(app), 0)
        self._end = 0
        self._last_letters = -1
        """The offset of the last entry that has letters."""

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def refresh(self) -> None:
        """Reads what has been written since the last call."""
        broker, log = self._broker, self._partition
        if not broker.topics([log.topic]):
            return
        start, end = max(self._end, broker.start_offsets([log])[log]), broker.end_offsets([log])[log]
        for fetched in read_range(broker, {log: start}, {log: end}):
            for entry in entries_in(fetched):
                self._note(entry)
            end = max(end, fetched.offsets[-1] + 1)
        self._end = end

    def append(self, entry: ReplayEntry) -> bool:
        """Returns whether the entry counts. If not, another came first, which this has now read."""
        entry = msgspec.structs.replace(entry, lands_at=self._end)
        if self._write(entry) != entry.lands_at:
            self.refresh()
            return False
        self._note(entry)
        self._end += 1
        return True

    def purge(self, taken_below: int) -> None:
        """Deletes the letters that every slot has taken. A new entry first sums up what their entries recorded."""
        if taken_below > self._broker.start_offsets([self._partition])[self._partition]:
            self._sum_up()
            self._broker.purge({self._partition: taken_below})

    def has_only_letters_below(self, offset: int) -> bool:
        return 0 <= self._last_letters < offset

    def start_over(self, letters: Ranges) -> None:
        """Notes that these letters are from before a reset, and deletes those that are on their way."""
        try:
            self.refresh()
        except FormatError:  # A reset is the remedy for that.
            self._end = self._broker.end_offsets([self._partition])[self._partition]
        add(self.before_reset, letters)
        self._sum_up()
        self._broker.purge({self._partition: self._end - 1})

    def _sum_up(self) -> None:
        while not self.append(ReplayEntry(given=self.given, before_reset=self.before_reset)):
            pass

    def _note(self, entry: ReplayEntry) -> None:
        add(self.given, entry.given)
        add(self.before_reset, entry.before_reset)
        if entry.letters:
            self._last_letters = entry.lands_at

    def _write(self, entry: ReplayEntry) -> int:
        self._writer = writer = self._writer or self._open_writer()
        writer.send(self._partition.topic, Records([None], [_ENTRY.encode(entry)], [self._clock.now()]), 0, track=True)
        return writer.flush()[self._partition]

    def _open_writer(self) -> Writer:
        given = self._settings.topic_config
        topic = NewTopic(self._partition.topic, 1, KEPT_UNTIL_PURGED, self._settings.replication)
        create_as_allowed(self._broker, [configured(topic, given)], given)
        return self._broker.writer(2 * LARGEST_INTERNAL_RECORD)


def note_reset(broker: Broker, plan: Plan, clock: Clock) -> None:
    """Keeps the present dead letters from being replayed, since the app will meet their records again."""
    topics = broker.topics(dead_letter_topics(plan))
    partitions = partitions_in(topics)
    ends = broker.end_offsets(partitions) if partitions else {}
    letters = {partition_name(each, topics[each.topic]): [(0, end)] for each, end in ends.items() if end}
    if find_log(broker, plan.app) or letters:
        with closing(ReplayLog(broker, plan.app, Settings(), clock)) as log:
            log.start_over(letters)
