"""When a worker commits."""

import math
from collections.abc import Mapping, Sized
from typing import Final

from thalweg.runtime.fetch.fetcher import Fetcher
from thalweg.runtime.memory import Cache
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot

_QUIET_INTERVAL: Final = 1.0
"""The interval for commits under a long backlog or that only move progress, and for those that are thorough."""
_REFRESH_EVERY: Final = 3600.0
"""Kafka expires the offsets of topics that the group does not subscribe to, unless they are sent again."""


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
        self._slots, self._agenda = slots, services.agenda
        self._fetcher = fetcher
        self._cache = cache
        self._queries = queries
        self._most_bytes = services.budget.writer * (1 if self._outbox.holds else 16)
        self._size = services.commit_size
        self._cut_bytes = 0
        """The size of the commit that is under way."""
        self._refresh_requested = False
        now = self._clock.elapsed()
        self._committed_at = self._looked_at = self._thorough_at = self._refreshed_at = self._caught_up_at = now

    def is_due(self) -> bool:
        """Whether to commit at the end of a poll."""
        now, tasks = self._clock.elapsed(), self._agenda.awake()
        caught_up = self._fetcher.caught_up and not any(task.busy for task in tasks)
        if any(task.awaits_commit for task in tasks) and now - self._committed_at >= self._interval:
            return True
        if self._prompt:
            return caught_up
        if caught_up:
            self._caught_up_at = now
        if not self._has_work():
            return self._has_long_waited(now)
        if caught_up:
            return now - self._committed_at >= self._interval
        # The interval grows with a backlog's age, so that a short burst does not cost its records a whole second.
        began = max(self._looked_at, self._caught_up_at)
        return now - began >= max(self._interval, began - self._caught_up_at) or self._has_long_waited(now)

    def is_overdue(self) -> bool:
        """Whether to commit in the middle of a poll, before the next slot does any work."""
        written = self._outbox.written_bytes
        return (
            written >= min(self._size.limit, self._most_bytes)
            or self._has_long_waited(self._clock.elapsed())
            or self._cache.is_full(self._size.limit - written)
        )

    def allowed_wait(self, longest: float) -> float:
        """How long the worker may wait for input without making a commit late."""
        until_due = max(0.0, self._committed_at + self._interval - self._clock.elapsed())
        return min(longest, until_due) if self._has_work() else longest

    def request_refresh(self) -> None:
        """Asks for a commit soon, with the progress of every slot whether or not it has changed."""
        self._refresh_requested = True

    def request_thorough(self) -> None:
        self._thorough_at = -math.inf

    def includes_every_slot(self, now: float) -> bool:
        return self._refresh_requested or now - self._refreshed_at >= _REFRESH_EVERY

    def is_thorough(self, now: float) -> bool:
        """Whether this checkpoint also has what can wait, such as watermarks for other apps. Ask once for each."""
        if due := self._prompt or now - self._thorough_at >= _QUIET_INTERVAL:
            self._thorough_at = now
        return due

    def note_cutting(self) -> None:
        self._cut_bytes = self._uncommitted_bytes()

    def note_nothing_to_commit(self, now: float) -> None:
        self._looked_at, self._refresh_requested, self._cut_bytes = now, False, 0

    def note_commit(self, began: float, ended: float) -> None:
        # A backlog gets its interval after the commit, or slow commits would follow each other with no work between.
        self._committed_at, self._looked_at = began, ended
        if self.includes_every_slot(began):
            self._refreshed_at, self._refresh_requested = began, False
        self._size.note_commit(self._cut_bytes, began, ended)
        self._cut_bytes = 0

    def note_failure(self) -> None:
        """Makes the next commits smaller than the one that failed."""
        self._size.note_failure(max(self._cut_bytes, self._uncommitted_bytes()), self._clock.elapsed())
        self._cut_bytes = 0

    def _uncommitted_bytes(self) -> int:
        return self._outbox.written_bytes + sum(slot.stores.dirty_bytes() for slot in self._slots.values())

    def _has_work(self) -> bool:
        if self._outbox.written_bytes or self._refresh_requested or len(self._queries):
            return True
        touched = any(task.touched and not task.is_mid_batch for task in self._agenda.awake())
        return touched or bool(self._outbox.due_broadcasts())

    def _has_long_waited(self, now: float) -> bool:
        return now - self._looked_at >= max(self._interval, _QUIET_INTERVAL)
