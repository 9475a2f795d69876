"""Reads a dead-letter topic, and writes the letters that have not been given yet to the app's replay log."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from msgspec.structs import replace

from thalweg.broker.interface import Broker, Partition, TopicInfo, partitions_in
from thalweg.core.clock import Clock
from thalweg.core.errors import RefusedError
from thalweg.core.headers import Headers, pairs_of
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment import replay_log
from thalweg.runtime.deployment.manifest import Manifest, names_in, read_manifest, recorded_sizing
from thalweg.runtime.deployment.replay_log import Letter, ReplayEntry, ReplayLog, has, partition_name
from thalweg.runtime.deployment.sizing import input_name
from thalweg.runtime.deployment.stored_steps import read_progress
from thalweg.runtime.deployment.topics import LARGEST_ROW, dead_letter_topics
from thalweg.runtime.formats.tickets import NOTES, TICKET_HEADER, TOO_LARGE, EncodedRow, UnreplayableError, read_ticket
from thalweg.runtime.formats.topic_io import read_range
from thalweg.runtime.replay.old_letters import OldLetters
from thalweg.runtime.replay.paths import Paths
from thalweg.runtime.settings import Settings

_ENTRY_BYTES: Final = 256 * 1024
_TICKET_BYTES: Final = 200
_BEFORE_RESET: Final = (
    "the app has been reset since, and meets the record again. If the reset skips it, give --before-reset"
)


@dataclass(frozen=True)
class ReplayOptions:
    """The flags of `thalweg replay`."""

    dry_run: bool = False
    before_reset: bool = False
    sites: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Outcome:
    """What became of the letters of a topic. Steps are named as the letters name them."""

    given: Counter[str] = field(default_factory=Counter)
    given_before: int = 0
    refused: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)
    """By step and reason, how many letters, and where the first lies."""

    def note_given_before(self) -> None:
        self.given_before += 1

    def note_refused(self, step: str, reason: str, where: str) -> None:
        count, first = self.refused.get((step, reason), (0, where))
        self.refused[step, reason] = count + 1, first

    def refusals(self) -> list[str]:
        return [
            f"refused {letters(count)} of {step}, the first at {first}: {reason}"
            for (step, reason), (count, first) in self.refused.items()
        ]


class _DeadLetter(NamedTuple):
    """A record of the dead-letter topic."""

    partition: Partition
    name: str
    after: int
    """The offset after the record before it. Only transaction markers and aborted records lie between them."""
    offset: int
    row: EncodedRow
    notes: Headers

    @property
    def step(self) -> str:
        return self.notes.get("thalweg.step", b"no step").decode(errors="replace")

    @property
    def size(self) -> int:
        own = sum(len(name) + len(value or b"") for name, value in self.row.headers)
        ticket = len(self.notes.get(TICKET_HEADER, b""))
        return len(self.row.key or b"") + len(self.row.value or b"") + own + max(ticket, _TICKET_BYTES)


def letters(count: int) -> str:
    return f"{count:,} letter{'' if count == 1 else 's'}"


class Giver:
    """One run of `thalweg replay`. It reads the topic as far as that reached when the run began."""

    def __init__(
        self, broker: Broker, plan: Plan, topic: str, settings: Settings, clock: Clock, options: ReplayOptions
    ) -> None:
        self._broker, self._plan, self._topic, self._choices = broker, plan, topic, options
        if not (known := sorted(dead_letter_topics(plan))):
            raise RefusedError(
                f"the app {plan.app!r} has no dead-letter topic, where a letter could go if it failed again. Give its "
                "source on_error=DeadLetter(...)"
            )
        self._manifest = self._open_manifest()
        if (info := broker.topics([topic]).get(topic)) is None:
            raise RefusedError(f"there is no topic {topic!r}. The app's dead letters go to {', '.join(known)}")
        self._info: TopicInfo = info
        self._paths = Paths(plan)
        counts = {name: each.partitions for name, each in self._manifest.inputs.items()}
        self._old_letters = OldLetters(plan, self._paths, counts, options.sites)
        self._log = ReplayLog(broker, plan.app, settings, clock)
        self._outcome = Outcome()

    def run(self) -> Outcome:
        with closing(self._log):
            self._log.refresh()
            if not self._choices.dry_run:
                self._purge_taken()
            self._give_all()
        self._open_manifest()  # A drain that has ended meanwhile may not have taken them.
        return self._outcome

    def _give_all(self) -> None:
        waiting: list[tuple[_DeadLetter, Letter]] = []
        room = _ENTRY_BYTES
        for found in self._read():
            if letter := self._judge(found):
                if waiting and found.size > room:
                    self._give(waiting)
                    waiting, room = [], _ENTRY_BYTES
                waiting.append((found, letter))
                room -= found.size
        self._give(waiting)

    def _open_manifest(self) -> Manifest:
        app, manifest = self._plan.app, read_manifest(self._broker, self._plan.app)
        if manifest is None or not manifest.inputs:
            raise RefusedError(
                f"the app {app!r} has not run since it was made or reset, so no letter is for it. Run it"
            )
        if manifest.phase in ("closing", "sealed"):
            raise RefusedError(
                f"the app {app!r} is sealed by a drain, and takes no more records. Run `thalweg reset` and drain it "
                "again with the fix"
            )
        if manifest.phase != "open":
            raise RefusedError(f"the state of {app!r} is being rewritten, or that was cut short. Finish that first")
        return manifest

    def _read(self) -> Iterator[_DeadLetter]:
        broker, partitions = self._broker, partitions_in({self._topic: self._info})
        starts, ends = broker.start_offsets(partitions), broker.end_offsets(partitions, stable=True)
        after = dict(starts)
        for fetched in read_range(broker, starts, ends):
            partition, records = fetched.partition, fetched.records
            name = partition_name(partition, self._info)
            for at, offset in enumerate(fetched.offsets):
                # Those beyond may be the very letters that this run has given, having failed again.
                if offset < ends[partition]:
                    headers = (records.headers and records.headers[at]) or {}
                    own = [pair for pair in pairs_of(headers) if pair[0] not in NOTES]
                    key = None if "thalweg.key" in headers else records.keys[at]
                    yield _DeadLetter(
                        partition, name, after[partition], offset, EncodedRow(key, records.values[at], own), headers
                    )
                    after[partition] = offset + 1

    def _judge(self, found: _DeadLetter) -> Letter | None:
        """Returns the letter, or counts why it is not given."""
        try:
            return self._letter(found) if self._is_due(found) else None
        except UnreplayableError as error:
            self._refuse(found, str(error))
            return None

    def _is_due(self, found: _DeadLetter) -> bool:
        """Returns whether the log lets a letter be given, and counts it if not."""
        if has(self._log.given, found.name, found.offset):
            self._outcome.note_given_before()
        elif has(self._log.before_reset, found.name, found.offset) and not self._choices.before_reset:
            self._refuse(found, _BEFORE_RESET)
        else:
            return True
        return False

    def _refuse(self, found: _DeadLetter, reason: str) -> None:
        self._outcome.note_refused(found.step, reason, f"partition {found.partition.number}, offset {found.offset}")

    def _letter(self, found: _DeadLetter) -> Letter:
        notes = found.notes
        if "thalweg.cut" in notes or found.size > LARGEST_ROW:
            raise UnreplayableError(TOO_LARGE)
        ticket = read_ticket(notes[TICKET_HEADER]) if TICKET_HEADER in notes else self._old_letters.ticket(notes)
        way = self._paths.way(ticket)
        return Letter(input_name(way.stage_input), replace(ticket, row=ticket.row or found.row))

    def _give(self, waiting: list[tuple[_DeadLetter, Letter]]) -> None:
        # Checked before each try, since the log may have been read further since a letter was judged.
        while (waiting := [pair for pair in waiting if self._is_due(pair[0])]) and not self._choices.dry_run:
            spans: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
            for found, _ in waiting:
                spans[found.name].append((found.after, found.offset + 1))
            entry = ReplayEntry(topic=self._topic, letters=[letter for _, letter in waiting], given={})
            replay_log.add(entry.given, spans)
            if self._log.append(entry):
                break
        self._outcome.given.update(found.step for found, _ in waiting)

    def _purge_taken(self) -> None:
        """Deletes the letters of earlier runs from the log, once every slot has committed them all."""
        app, sizing = self._plan.app, recorded_sizing(self._manifest, self._plan.app)
        if sizing is None or (log := replay_log.find_log(self._broker, app)) is None:
            return
        saved = read_progress(self._broker, names_in(self._manifest, app), sizing.slots, stable=True)
        retired = {f"step {name}" for name in self._manifest.retired}
        cursors = [
            saved[slot].inputs.get(replay_log.cursor_prefix(log) + name)
            for name, width in sizing.widths.items()
            for slot in range(width if name not in retired else 0)
        ]
        taken_below = min((cursor.offset if cursor else 0 for cursor in cursors), default=0)
        if self._log.has_only_letters_below(taken_below):
            self._log.purge(taken_below)
