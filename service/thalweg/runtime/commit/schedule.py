"""When a worker commits."""

import math
from collections.abc import Mapping, Sized
from typing import Final, NamedTuple

from thalweg.operators.plan import Plan, Step
from thalweg.runtime.commit.checkpoint import Checkpoint
from thalweg.runtime.fetch.fetcher import Fetcher
from thalweg.runtime.memory import Cache
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot

_QUIET_INTERVAL: Final = 1.0
"""The interval for commits under a long backlog or that only move progress, and for those that are thorough."""
_THOROUGH_SLOTS_A_SECOND: Final = 16
_THOROUGH_WITHIN: Final = 5.0
_REFRESH_EVERY: Final = 3600.0
"""Kafka expires the offsets of topics that the group does not subscribe to, unless they are sent again."""
_MOST_COMMITS_AN_INTERVAL: Final = 4
_SHARE_FOR_EARLY_COMMITS: Final = 1 / 5
_SECONDS_A_MARKER: Final = 1 / 2000


class _Weight(NamedTuple):
    state_bytes: int
    markers: int


class CommitSchedule:
    """Decides when the next checkpoint is taken, and what it has to include. Times are the clock's `elapsed`.

    The worker commits without asking only when it must: to hand a slot over, to stop, or to end a drain.
    """

    def __init__(
        self, services: Services, slots: Mapping[int, Slot], fetcher: Fetcher, cache: Cache, queries: Sized
    ) -> None:
        self._clock, self._outbox = services.clock, services.outbox
        self._interval = services.settings.commit_interval
        self._prompt = services.tuning.prompt
        self._publishes = bool(services.layout.plan.published)
        self._slots, self._agenda = slots, services.agenda
        self._fetcher = fetcher
        self._cache = cache
        self._queries = queries
        self._most_bytes = services.budget.writer * (1 if self._outbox.holds else 16)
        self._size = services.commit_size
        self._cut_bytes = 0
        """The size of the commit that is under way."""
        self._in_flight: _Weight | None = None
        self._row_interval = self._interval / min(_commits_for_a_row(services.layout.plan), _MOST_COMMITS_AN_INTERVAL)
        self._pace = self._interval
        """The time from the last commit's start to the next one's, for a worker that has caught up."""
        self._refresh_requested = False
        now = self._clock.elapsed()
        self._committed_at = self._looked_at = self._thorough_at = self._refreshed_at = self._caught_up_at = now

    def is_due(self) -> bool:
        """Whether to commit at the end of a poll."""
        now, tasks = self._clock.elapsed(), self._agenda.ready()
        caught_up = self._fetcher.caught_up and not any(task.busy for task in tasks)
        if caught_up:
            self._caught_up_at = now
        if self._in_flight:
            return False
        if any(task.awaits_commit for task in tasks) and now - self._committed_at >= self._interval:
            return True
        if self._prompt:
            return caught_up
        if not self._has_work():
            return self._has_long_waited(now)
        if caught_up:
            return now - self._committed_at >= self._pace
        # The interval grows with a backlog's age, so that a short burst does not cost its records a whole second.
        began = max(self._looked_at, self._caught_up_at)
        return now - began >= max(self._interval, began - self._caught_up_at) or self._has_long_waited(now)

    def is_overdue(self) -> bool:
        """Whether to commit in the middle of a poll, before the next slot does any work.

        With a commit in flight, it may be enough to settle that.
        """
        written = self._outbox.written_bytes
        return (
            written >= min(self._size.limit, self._most_bytes)
            or self._has_long_waited(self._clock.elapsed())
            or self._cache.is_full(self._size.limit - written, self._in_flight.state_bytes if self._in_flight else 0)
        )

    def allows_overlap(self) -> bool:
        """Whether work may go on during the commit that has just been cut."""
        return not self._prompt and self._size.is_routine(self._cut_bytes, self._clock.elapsed())

    def allowed_wait(self, longest: float) -> float:
        """How long the worker may wait for input without making a commit late."""
        if not self._has_work():
            return longest
        age = self._clock.elapsed() - self._committed_at
        if self._in_flight:
            # Its end cannot wake the worker, which therefore looks for that in steps that grow with its age.
            return min(longest, max(self._row_interval - age, age / 8))
        return min(longest, max(0.0, self._pace - age))

    def request_refresh(self) -> None:
        """Asks for a commit soon, with the progress of every slot whether or not it has changed."""
        self._refresh_requested = True

    def request_thorough(self) -> None:
        self._thorough_at = -math.inf

    def includes_every_slot(self, now: float) -> bool:
        return self._refresh_requested or now - self._refreshed_at >= _REFRESH_EVERY

    def is_thorough(self, now: float) -> bool:
        """Whether this checkpoint also has what can wait, such as watermarks for other apps. Ask once for each."""
        # It may write the progress of every slot, so a worker with many waits longer, unless other apps wait for it.
        interval = 0 if self._publishes else min(len(self._slots) / _THOROUGH_SLOTS_A_SECOND, _THOROUGH_WITHIN)
        if due := self._prompt or now - self._thorough_at >= max(interval, _QUIET_INTERVAL):
            self._thorough_at = now
        return due

    def note_cutting(self) -> None:
        self._cut_bytes = self._uncommitted_bytes()

    def note_nothing_to_commit(self, now: float) -> None:
        self._looked_at, self._refresh_requested, self._cut_bytes = now, False, 0

    def note_cut(self, checkpoint: Checkpoint, now: float) -> None:
        self._in_flight = _Weight(checkpoint.state_bytes(), checkpoint.partitions_written())
        self._committed_at = self._looked_at = now
        if self.includes_every_slot(now):
            self._refreshed_at, self._refresh_requested = now, False

    def note_commit(self, began: float, ended: float, work: float) -> None:
        """`work` is the seconds of the worker's own that the commit took."""
        # A backlog gets its interval after the commit, or slow commits would follow each other with no work between.
        self._looked_at = ended
        self._size.note_commit(self._cut_bytes, began, ended)
        markers = self._in_flight.markers if self._in_flight else 0
        # A row waits for a commit at each shuffle, so those on its way share one interval, as far as they are cheap.
        affordable = max(work / _SHARE_FOR_EARLY_COMMITS, markers * _SECONDS_A_MARKER)
        self._pace = min(self._interval, max(self._row_interval, affordable))
        if self._row_interval < self._interval:
            # Rows come out of a shuffle only once the markers are written, and would just miss a commit made at once.
            self._pace = max(self._pace, ended - began + min((ended - began) / 3, self._interval))
        self._in_flight, self._cut_bytes = None, 0

    def note_abort(self) -> None:
        self._in_flight = None

    def note_failure(self) -> None:
        """Makes the next commits smaller than the one that failed."""
        self._size.note_failure(max(self._cut_bytes, self._uncommitted_bytes()), self._clock.elapsed())
        self._cut_bytes = 0

    def _uncommitted_bytes(self) -> int:
        return self._outbox.written_bytes + sum(slot.stores.cache_sizes().dirty for slot in self._slots.values())

    def _has_work(self) -> bool:
        if self._outbox.written_bytes or self._refresh_requested or len(self._queries):
            return True
        touched = any(task.touched and not task.is_mid_batch for task in self._agenda.awake())
        return touched or bool(self._outbox.due_broadcasts())

    def _has_long_waited(self, now: float) -> bool:
        return now - self._looked_at >= max(self._interval, _QUIET_INTERVAL)


def _commits_for_a_row(plan: Plan) -> int:
    """Returns how many commits lie on the longest way from a source to a result: one, and one for each shuffle."""
    commits: dict[Step, int] = {}
    for step in plan.steps:
        commits[step] = max((commits[edge.step] for edge in step.inputs), default=1) + (step in plan.shuffles)
    return max(commits.values(), default=1)
