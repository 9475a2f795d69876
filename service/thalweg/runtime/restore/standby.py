"""A copy of a slot that another worker runs."""

import math
from bisect import bisect_left
from collections.abc import Callable, Generator, Mapping
from typing import Final, NamedTuple

from thalweg.broker.interface import Partition
from thalweg.operators.plan import Step
from thalweg.runtime.formats.progress import Progress, last_progress
from thalweg.runtime.formats.topic_io import LogReader, Offsets
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.restore.follower import ChangelogFollower
from thalweg.runtime.restore.gathering import BULK_FROM, GatheredChanges
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import look_up_committed
from thalweg.state.disk import Changes
from thalweg.state.memory import MemoryDisk
from thalweg.state.stores import ChangelogPosition, Stores

_CHECK_DISK_AFTER: Final = 60.0
_RESTAMP_AFTER: Final = 60_000
"""The milliseconds after which the disk of an idle slot notes that it is still current."""
_SHORT_ROUND: Final = 1.0
_FEW_OFFSETS: Final = 10_000
COLD_AFTER: Final = 5.0
"""What Python holds for a change that waits to be written, beyond its key and value."""


class Round(NamedTuple):
    """What a standby is to catch up with."""

    began: float
    stable_ends: Offsets
    bounds: LogBounds | None
    """For a standby that `needs_bounds`."""


class Standby:
    """Keeps a slot's disk close behind its changelogs, in rounds. It writes nothing to Kafka.

    The disk only ever holds what is committed, so a restore goes on from wherever a round has stopped.
    """

    def __init__(self, number: int, services: Services, logs: LogReader, room: Callable[[], int]) -> None:
        """`room` gives the bytes of changes to gather for one write, so that a busy key is written only once."""
        self.number = number
        self.lag = 0
        """The changelog offsets that it has yet to apply, as of its latest round."""
        self.began = -math.inf
        """When its latest round began."""
        self.changelogs = services.layout.changelogs(number)
        self.progress_log = Partition(services.layout.names.progress, number)
        self._room = room
        self._services = services
        self._logs = logs
        self._stores = Stores(MemoryDisk())
        self._positions: dict[str, ChangelogPosition] = {}
        self._progress = self._latest = Progress()
        """The progress that goes with the disk, and the last that it has read."""
        self._progress_end = 0
        self._current_at: float | None = None
        self._kept_pace = False
        self._steps: Generator[bool, None, None] | None = None

    @property
    def stores(self) -> Stores:
        return self._stores

    def staleness(self) -> float | None:
        """Returns the seconds since it held all that was committed, or `None` if it never has."""
        return None if self._current_at is None else self._services.clock.elapsed() - self._current_at

    @property
    def warm(self) -> bool:
        """Whether a restore from this copy would be brief."""
        return self._kept_pace and (self.staleness() or 0.0) < COLD_AFTER

    @property
    def is_in_round(self) -> bool:
        return self._steps is not None

    @property
    def needs_bounds(self) -> bool:
        """Whether its disk has yet to be checked against the changelogs, or has been left for long."""
        return self._services.clock.elapsed() - self.began > _CHECK_DISK_AFTER

    def look_up(self, step: Step, store: str, key: bytes) -> object:
        """Asks a step what the copy holds for a key."""
        return look_up_committed(self.number, self._stores, self._progress, self._services, step, store, key)

    def begin(self, round_: Round) -> None:
        self.began, self._steps = round_.began, self._catch_up(round_)

    def step(self) -> None:
        """Applies what has been fetched for it."""
        if self._steps is not None and not next(self._steps, False):
            self._steps = None

    def _catch_up(self, round_: Round) -> Generator[bool, None, None]:
        clock, log = self._services.clock, self.progress_log
        synced_at = clock.now()
        if round_.bounds:
            if self.changelogs:
                follower = ChangelogFollower(self.number, self._services, self._logs)
                self._stores, positions = follower.open(round_.bounds)
                if positions != self._positions:  # It was emptied, and may answer no query until it is whole again.
                    self._current_at, self._kept_pace = None, False
                self._positions = positions
            self._progress_end = max(self._progress_end, round_.bounds.starts[log])
        progress, progress_end = self._latest, max(self._progress_end, round_.stable_ends[log])
        for found in last_progress(self._logs, {log: self._progress_end}, {log: progress_end}):
            if found is None:
                yield True
            else:
                _, progress = found
        self._progress_end, self._latest = progress_end, progress
        if (until := self._committed_ends(round_, progress)) is None:
            return
        self.lag = total = sum(until[store] - position.offset for store, position in self._positions.items())
        if total or any(synced_at - each.synced_at > _RESTAMP_AFTER for each in self._positions.values()):
            yield from self._apply(until, synced_at, bulk=total > BULK_FROM)
        self._progress = progress
        self._kept_pace = total <= _FEW_OFFSETS or clock.elapsed() - round_.began <= _SHORT_ROUND
        self._current_at, self.lag = round_.began, 0

    def _committed_ends(self, round_: Round, progress: Progress) -> dict[str, int] | None:
        """Without transactions, records beyond the ends that the progress names may never be committed."""
        named, ends = progress.changelog_ends or {}, round_.stable_ends
        if self._services.settings.guarantee != "exactly-once" and self.changelogs.keys() - named.keys():
            return None  # Until the owner's first commit.
        return {
            store: max(named.get(store, ends[changelog]), self._positions[store].offset)
            for store, changelog in self.changelogs.items()
        }

    def _apply(self, until: Mapping[str, int], synced_at: int, *, bulk: bool) -> Generator[bool, None, None]:
        positions, store_of = dict(self._positions), {changelog: store for store, changelog in self.changelogs.items()}
        starts = {changelog: positions[store].offset for changelog, store in store_of.items()}
        gathered = GatheredChanges()
        ends = {changelog: until[store] for changelog, store in store_of.items()}
        for fetched in self._logs.read(starts, ends, bare=True):
            if fetched is None:
                yield True
                continue
            store = store_of[fetched.partition]
            if not (count := bisect_left(fetched.offsets, until[store])):
                continue
            gathered.add(store, fetched, count)
            before = positions[store]
            positions[store] = before.at(fetched.offsets[count - 1] + 1, before.synced_at)
            self.lag -= positions[store].offset - before.offset
            self._services.metrics.note_followed(count)
            if gathered.size > self._room():
                self._write(gathered.take(), positions, bulk=bulk)
        reached = {store: position.at(until[store], synced_at) for store, position in positions.items()}
        self._write(gathered.take(), reached)

    def _write(
        self, changes: Mapping[str, Changes], positions: Mapping[str, ChangelogPosition], *, bulk: bool = False
    ) -> None:
        self._stores.write(changes, positions, bulk=bulk)
        self._positions = dict(positions)
