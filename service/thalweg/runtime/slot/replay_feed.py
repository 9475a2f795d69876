"""A worker's reader of the replay log, which all its tasks share."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Final, NamedTuple

from thalweg.broker.errors import MissingTopicError, OutOfRangeError, RejectedError, UnavailableError
from thalweg.broker.interface import Broker, Partition, Reader
from thalweg.broker.partitioner import partition_for
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.replay_log import ReplayEntry, cursor_prefix, entries_in, find_log, replays_topic
from thalweg.runtime.deployment.sizing import input_name
from thalweg.runtime.deployment.topics import Layout, dead_letter_topics
from thalweg.runtime.formats.tickets import Ticket
from thalweg.runtime.replay.paths import Paths

log = logging.getLogger("thalweg")

_LOOK_EVERY: Final = 5.0
_READ_EVERY: Final = 0.1
_TIMEOUT: Final = 2.0
_BUFFER: Final = 2**20
_ENTRIES_AT_ONCE: Final = 4


class DealtEntry(NamedTuple):
    """An entry of the log, with its letters dealt out to the slots and their inputs."""

    offset: int
    topic: str
    tickets: dict[tuple[int, Step], list[Ticket]]


class ReplayFeed:
    """Holds a few entries at a time, from the first that some task of the worker has yet to take.

    The log exists only once a letter has been replayed. Until then an app with dead letters looks for it now and then.
    """

    def __init__(
        self, broker: Broker, layout: Layout, registry: Registry | None, clock: Clock, *, prompt: bool
    ) -> None:
        self.paths = Paths(layout.plan)
        self.prefix: str | None = None
        """The log's `cursor_prefix`, once it has been found."""
        self.backlog_end: int | None = None
        """Where the log ended when the worker started, once that is known."""
        self.is_readable = True
        self.start = self.position = 0
        """Where the log starts, and how far it has been read."""
        self._broker, self._layout, self._registry, self._clock, self._prompt = broker, layout, registry, clock, prompt
        self._partition = Partition(replays_topic(layout.plan.app), 0)
        self._inputs = {input_name(step): step for step in layout.alike}
        self._is_expected = bool(dead_letter_topics(layout.plan))
        self._reader: Reader | None = None
        self._entries: deque[DealtEntry] = deque()
        self._held_from = 0
        self._look_at = self._read_at = 0.0

    def next_entry(self, cursor: int) -> DealtEntry | int:
        """Returns the first entry from `cursor` on, or else the offset below which none is known to be left."""
        if self._reader is None or cursor < self._held_from:
            return cursor
        return next((entry for entry in self._entries if entry.offset >= cursor), max(cursor, self.position))

    def poll(self, cursors: Iterable[int]) -> bool:
        """Reads on for the tasks that stand at these offsets, and returns whether it got further."""
        if not (self._is_expected or self.prefix or self.backlog_end is None):
            return False
        now = self._clock.elapsed()
        try:
            if self._reader is None and (self._prompt or now >= self._look_at):
                self._look_at = now + (_LOOK_EVERY if self.backlog_end is not None else 1.0)
                self._look()
            return self._reader is not None and self._read(self._reader, min(cursors, default=None), now)
        except (UnavailableError, MissingTopicError, OutOfRangeError):  # Such as after a purge. It looks again.
            self.close()
        except RejectedError as error:
            if self.is_readable:
                log.warning("replayed dead letters must wait, as the app cannot read them; still trying: %s", error)
            self.is_readable = False
            self.close()
        return False

    def close(self) -> None:
        reader, self._reader = self._reader, None
        self._entries.clear()
        if reader:
            reader.close()

    def _look(self) -> None:
        broker, partition, end = self._broker, self._partition, 0
        if found := find_log(broker, self._layout.plan.app, _TIMEOUT):
            self.start = self.position = self._held_from = broker.start_offsets([partition], _TIMEOUT)[partition]
            end, self.prefix = broker.end_offsets([partition], _TIMEOUT)[partition], cursor_prefix(found)
            self._reader = broker.reader(_BUFFER)
            self._reader.assign({partition: self.start})
        self.backlog_end = end if self.backlog_end is None else min(self.backlog_end, end)

    def _read(self, reader: Reader, lowest: int | None, now: float) -> bool:
        if lowest is None:
            return False
        if not self._held_from <= lowest <= self.position:
            reader.unassign([self._partition])
            reader.assign({self._partition: lowest})
            self._entries.clear()
            self.position = lowest
        self._held_from = lowest
        while self._entries and self._entries[0].offset < lowest:
            self._entries.popleft()
        if self._entries or not (self._prompt or now >= self._read_at or self.position < (self.backlog_end or 0)):
            return False
        fetched = reader.read(_ENTRIES_AT_ONCE, 0.0)
        self._read_at = now if fetched else now + _READ_EVERY
        try:
            self._entries += [self._dealt(entry) for each in fetched for entry in entries_in(each)]
        except BaseException:  # Such as an outage of the registry. What was fetched must be fetched again.
            self.close()
            raise
        if fetched:
            self.position, self.is_readable = fetched[-1].offsets[-1] + 1, True
        return bool(fetched)

    def _dealt(self, entry: ReplayEntry) -> DealtEntry:
        tickets: defaultdict[tuple[int, Step], list[Ticket]] = defaultdict(list)
        for letter in entry.letters:
            if step := self._inputs.get(letter.stage_input):
                tickets[self._slot_of(letter.ticket, step), step].append(letter.ticket)
            else:
                log.warning("left out a replayed dead letter for %s, which the app no longer has", letter.stage_input)
        return DealtEntry(entry.lands_at, entry.topic, dict(tickets))

    def _slot_of(self, ticket: Ticket, step: Step) -> int:
        """Follows the row's key through a rescale: slots are merged by their numbers, and split by their keys."""
        assert ticket.row
        width, key = self._layout.widths[step], ticket.row.key
        if key is None or ticket.end or (ticket.width and ticket.width % width == 0):
            return ticket.slot % width
        if step in self._layout.plan.sources and ticket.origin == input_name(step):
            return partition_for(key, width)  # It is spelt as in the topic.
        return self._layout.placement(step, self._registry)(key)
