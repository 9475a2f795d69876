"""Reads an app's latest dead letters from the ends of its dead-letter topics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Final, NamedTuple

from thalweg.broker.interface import Broker, Fetched, Partition, partitions_in
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.topics import dead_letter_topics
from thalweg.runtime.formats.tickets import NOTES, TICKET_HEADER, UnreplayableError, read_ticket
from thalweg.runtime.formats.topic_io import LogReader

MOST_LETTERS: Final = 20
LONGEST_PART: Final = 1000
_REACHES: Final = (8, 64, 512, 4096)
"""How many offsets back each round reads. Markers, aborted letters and other apps' letters take offsets too."""
_MOST_BYTES: Final = 16 * 2**20


class FoundLetter(NamedTuple):
    """A committed dead letter. Each part has at most one byte more than `LONGEST_PART`, which shows that it goes on."""

    time: int
    partition: Partition
    offset: int
    key: bytes | None
    value: bytes | None
    notes: dict[str, bytes]


class LetterSearch(NamedTuple):
    letters: list[FoundLetter]
    """Newest first."""
    unfinished: list[str]
    """The topics that may have more of the latest letters, further back than was read."""


class LatestLetters:
    """It reads again only when a topic has changed. Each call blocks, and only one may be under way."""

    def __init__(self, broker: Broker, plan: Plan, timeout: float) -> None:
        self._broker, self._plan, self._timeout = broker, plan, timeout
        self._labels = {step.label.encode() for step in plan.steps}
        self._inputs = {source.topic.encode() for source in plan.sources.values()}
        self._searched: object = None
        self._found = LetterSearch([], [])

    def read(self) -> LetterSearch:
        topics = self._broker.topics(dead_letter_topics(self._plan), self._timeout)
        partitions = partitions_in(topics)
        starts = self._broker.start_offsets(partitions, self._timeout)
        # The stable ends: a transaction that a dead worker left open must not hold this up.
        ends = self._broker.end_offsets(partitions, self._timeout, stable=True)
        if (topics, starts, ends) != self._searched:
            with closing(LogReader(self._broker)) as logs:
                self._found = self._search(logs, starts, ends)
            self._searched = topics, starts, ends
        return self._found

    def _search(self, logs: LogReader, starts: Mapping[Partition, int], ends: Mapping[Partition, int]) -> LetterSearch:
        """Reads backwards in ever longer stretches, until each partition has given enough letters or has no more."""
        found: dict[Partition, list[FoundLetter]] = {partition: [] for partition in ends}
        unread, room = {partition: end for partition, end in ends.items() if end > starts[partition]}, _MOST_BYTES
        for reach in _REACHES:
            froms = {partition: max(starts[partition], ends[partition] - reach) for partition in unread}
            stretch = defaultdict[Partition, list[FoundLetter]](list)
            for fetched in logs.blocking(logs.read(froms, unread), 2 * self._timeout):
                room -= fetched.size
                if room < 0 and reach != _REACHES[0]:
                    return _latest(found, unread)  # Without this stretch, of which the newer part is missing.
                stretch[fetched.partition] += self._letters(fetched, unread[fetched.partition])
                del stretch[fetched.partition][:-MOST_LETTERS]
            for partition, letters in stretch.items():
                found[partition] += letters
            unread = {each: at for each, at in froms.items() if at > starts[each] and len(found[each]) < MOST_LETTERS}
        return _latest(found, unread)

    def _letters(self, fetched: Fetched, end: int) -> Iterator[FoundLetter]:
        records, kept = fetched.records, slice(LONGEST_PART + 1)
        for row, headers in enumerate(records.headers or ()):
            if headers and (offset := fetched.offsets[row]) < end and self._is_ours(headers):
                key, value = records.keys[row], records.values[row]
                notes = {name: headers[name][kept] for name in NOTES - {TICKET_HEADER} if headers.get(name)}
                yield FoundLetter(
                    records.timestamps[row], fetched.partition, offset, key and key[kept], value and value[kept], notes
                )

    def _is_ours(self, headers: Mapping[str, bytes]) -> bool:
        """Apps may share a dead-letter topic, and one must not expose another's records."""
        with suppress(UnreplayableError):
            return read_ticket(headers.get(TICKET_HEADER) or b"").app == self._plan.app
        # A letter that was cut to fit its topic has no ticket, and nor has one of release 0.1.0.
        source = headers.get("thalweg.topic")
        return headers.get("thalweg.step") in self._labels and (source is None or source in self._inputs)


def _latest(found: Mapping[Partition, list[FoundLetter]], unread: Mapping[Partition, int]) -> LetterSearch:
    letters = sorted((letter for each in found.values() for letter in each), key=lambda each: each[:3], reverse=True)
    return LetterSearch(letters[:MOST_LETTERS], sorted({partition.topic for partition in unread}))
