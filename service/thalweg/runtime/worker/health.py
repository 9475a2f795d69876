"""What is wrong with a worker, if anything, and whether trying again can help."""

import logging
import math
from collections import deque
from collections.abc import Collection
from typing import Final, NamedTuple

from thalweg.broker.errors import FencedError
from thalweg.core.clock import Clock
from thalweg.core.errors import OutageError, ThalwegError
from thalweg.runtime.settings import Settings
from thalweg.state.disk import DiskDamagedError

log = logging.getLogger("thalweg")

_REPEAT_EVERY: Final = 30.0
_RETRY_OUTAGE: Final = 1.0
_BRIEF_OUTAGE: Final = 3.0
_EXPIRY_CHECKED_EVERY: Final = 10.0
"""How often Kafka looks for transactions that have timed out."""
_MOST_REBUILDS: Final = 3
_REBUILDS_REMEMBERED: Final = 3600.0
_MOST_FENCINGS: Final = 8
_ABORTS_REMEMBERED: Final = 180.0
_SHORTEST_PROOF: Final = 5.0
_LONGEST_PROOF: Final = 90.0
"""The bounds of how long a worker that kept failing must go without a failure, before it counts as well again."""


class Abort(NamedTuple):
    time: int
    cause: str


class BatchAbandonedError(ThalwegError):
    """The worker has given up a batch that takes too long. It aborts, but has no cause to back off."""


class Health:
    """Keeps the reasons why a worker makes no progress, logs them, and paces or ends its attempts to recover.

    Any thread may read `problems`, `recent_aborts` and `last_abort`.
    """

    def __init__(self, clock: Clock, settings: Settings) -> None:
        self.last_abort: Abort | None = None
        self._clock = clock
        self._timeout = settings.transaction_timeout
        self._now: dict[str, tuple[str, float]] = {}
        self._logged_at: dict[str, float] = {}
        self._rebuilds: dict[str | None, list[float]] = {}
        self._fencings: deque[float] = deque(maxlen=_MOST_FENCINGS)
        self._failures: list[float] = []
        self._aborts: list[float] = []
        self._commit_failed_at = self._failing_until = -math.inf
        self._retry_at = self._brokers_away_at = self._resume_at = 0.0

    @property
    def problems(self) -> list[str]:
        """What is wrong now, in words for the status."""
        now, noted = self._clock.elapsed(), self._now.copy()
        if now < self._failing_until and self.last_abort:
            # Small commits may well get through between the aborts, and prove nothing.
            count, cause = self.recent_aborts, self.last_abort.cause
            noted["commit"] = f"it keeps aborting: {count} times in the last 3 minutes, the last because {cause}", now
        return [words for kind, (words, at) in noted.items() if kind != "outage" or at >= now - 5 * _RETRY_OUTAGE]

    @property
    def recent_aborts(self) -> int:
        return sum(at > self._clock.elapsed() - _ABORTS_REMEMBERED for at in self._aborts)

    def watch_brokers(self, unreachable_for: float) -> None:
        if unreachable_for >= _BRIEF_OUTAGE:
            self._brokers_away_at = self._clock.elapsed()
            self._note("brokers", f"no broker has answered for {unreachable_for:.0f} s; waiting for them")
        elif not unreachable_for and "brokers" in self._now:
            del self._now["brokers"]
            log.info("the brokers answer again")

    def watch_restores(self, slots: Collection[int], moved_at: float) -> None:
        """Speaks up once they have waited for longer than any transaction of this app's can stay open."""
        waited = self._clock.elapsed() - max(moved_at, self._brokers_away_at)
        if slots and waited > 3 * self._timeout + _EXPIRY_CHECKED_EVERY:
            self._note(
                "restore",
                f"slots {sorted(slots)} cannot be restored: a transaction is still open on their offsets or "
                "changelogs, or one of their partitions has no leader. If this lasts, look for a transaction that "
                "Kafka has forgotten, with `kafka-transactions.sh find-hanging`. It may have been committed, so "
                'read "Hanging transactions" in the manual before you abort it',
            )
        else:
            self._now.pop("restore", None)

    def wait_out(self, outage: OutageError) -> bool:
        """Notes an outage, and returns whether it is time to try again."""
        self._note("outage", f"waiting: {outage}")
        if (now := self._clock.elapsed()) < self._retry_at:
            return False
        self._retry_at = now + _RETRY_OUTAGE
        return True

    def note_abort(self, cause: object) -> None:
        """Call it before the abort, which may block for long."""
        now = self._clock.elapsed()
        self._aborts = [*(at for at in self._aborts if at > now - _ABORTS_REMEMBERED), now]
        self.last_abort = Abort(self._clock.now(), str(cause))

    def note_failure(self, error: Exception) -> None:
        """Notes the cause of an abort, and raises if it will not pass."""
        _drop_tracebacks(error)
        if isinstance(error, BatchAbandonedError):
            log.info("going back to the last commit, because %s", error)
            return
        self._back_off()
        if isinstance(error, OutageError):
            self.wait_out(error)
        elif isinstance(error, DiskDamagedError):
            now = self._clock.elapsed()
            recent = [at for at in self._rebuilds.get(error.disk, ()) if at > now - _REBUILDS_REMEMBERED]
            self._rebuilds[error.disk] = [*recent, now]
            if len(recent) >= _MOST_REBUILDS:
                raise ThalwegError(f"the disk keeps failing ({error}). Give the app another --state-dir") from None
            log.warning("rebuilding the disk %r from Kafka, because %s", error.disk or "of every slot", error)
        else:
            self._note("commit", f"replaying from the last commit, because {error}")
            self._note_repetition()
            if isinstance(error, FencedError):
                self._note_fencing()

    def note_commit(self) -> None:
        self._now.pop("commit", None)

    def is_backing_off(self) -> bool:
        return self._clock.elapsed() < self._resume_at

    def _back_off(self) -> None:
        """The first two failures in a minute, as any rebalance may cause, cost no wait."""
        now = self._clock.elapsed()
        self._failures = [*(at for at in self._failures if at >= now - 60), now]
        count = len(self._failures)
        self._resume_at = now + (min(0.05 * 2 ** min(count - 2, 10), 2.0) if count > 2 else 0.0)

    def _note_repetition(self) -> None:
        """After a second failure, it takes twice the time between them to show that they have stopped."""
        if "brokers" in self._now:
            return  # An outage explains it, and its end will be plain.
        now, before = self._clock.elapsed(), self._commit_failed_at
        self._commit_failed_at = now
        if now - before < _ABORTS_REMEMBERED:
            proof = min(max(2 * (now - before), _SHORTEST_PROOF), _LONGEST_PROOF)
            self._failing_until = max(self._failing_until, now + proof)

    def _note_fencing(self) -> None:
        self._fencings.append(now := self._clock.elapsed())
        # The committer has told time-outs apart. What is left is a twin's work, unless it is rare.
        if len(self._fencings) == _MOST_FENCINGS and now - self._fencings[0] < 2 * self._timeout:
            raise ThalwegError(
                "this worker's transactions keep being fenced, so another live worker has its identity. Give each "
                "its own --instance-id, and do not copy state directories"
            ) from None

    def _note(self, kind: str, words: str) -> None:
        now = self._clock.elapsed()
        if kind not in self._logged_at or now - self._logged_at[kind] >= _REPEAT_EVERY or kind == "commit":
            self._logged_at[kind] = now
            log.warning("%s", words)
        self._now[kind] = (words, now)


def _drop_tracebacks(error: BaseException | None) -> None:
    """Lets go of the frames that an error passed through, which hold the aborted slots and their caches.

    confluent-kafka never frees an error that it raises, and that one refers to whichever was being handled at the time.
    """
    while error is not None:
        error = error.with_traceback(None).__context__
