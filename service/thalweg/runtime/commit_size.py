"""How much a worker may write in one commit, so that the commit ends in time however little Kafka lets through."""

import math
from collections.abc import Callable
from typing import Final

from thalweg.broker.interface import Throttled
from thalweg.operators.operator import BATCH_BYTES

_FIRST: Final = 128 * 1024
_LEAST: Final = 64 * 1024
_LEAST_UNDER_A_QUOTA: Final = 16 * 1024
_QUOTA_REMEMBERED: Final = 60.0


class CommitSize:
    """A limit on the bytes of output and changed state in one commit. It starts small, and quick commits double it.

    Kafka lets about ten seconds of a quota through at once, and then delays every request by the time that the excess
    is worth. A quick commit therefore proves little under a quota, and the limit then grows only now and then.
    """

    def __init__(self, most: int, timeout: float, throttled: Callable[[], Throttled], *, cautious: bool) -> None:
        self.limit = min(_FIRST, most) if cautious else most
        self._most = most
        self._timeout = timeout
        self._throttled = throttled
        self._throttled_seconds = throttled().writes
        self._throttled_at = self._changed_at = -math.inf
        self._least_batch = 0

    @property
    def batch_bytes(self) -> int:
        """The most that one batch should write, since a commit can only follow a whole batch."""
        return max(self.limit, self._least_batch)

    def is_routine(self, size: int, now: float) -> bool:
        """Whether a commit of this size is unlikely to lower the limit, so that the next may fill up meanwhile."""
        return size < self.limit / 2 and not self._is_under_quota(now)

    def note_commit(self, size: int, began: float, ended: float) -> None:
        if (seconds := ended - began) > self._timeout / 4:
            self._shrink(size // 2, ended)
        elif self._is_under_quota(ended):
            if size >= self.limit / 2 and ended - self._changed_at >= self._timeout:
                self.limit, self._changed_at = min(self.limit * 3 // 2, self._most), ended
        elif size >= self.limit / 2:
            self.limit = min(self.limit * (4 if seconds < self._timeout / 8 else 3) // 2, self._most)

    def note_failure(self, size: int, now: float) -> None:
        # After a time-out under a quota, half may still be too much, and to find that out would cost another.
        self._shrink(size // (8 if self._is_under_quota(now) else 2), now)

    def _shrink(self, wanted: int, now: float) -> None:
        if self._is_under_quota(now):
            self.limit, self._changed_at = max(_LEAST_UNDER_A_QUOTA, min(self.limit // 2, wanted)), now
        elif 2 * wanted > _LEAST:  # Else its size was not the trouble.
            self.limit = min(self.limit, max(_LEAST, min(self.limit // 2, wanted)))
            # The brokers may be slow whatever the size, and small batches would then only mean less in each commit.
            self._least_batch = BATCH_BYTES

    def _is_under_quota(self, now: float) -> bool:
        if (seconds := self._throttled().writes) > self._throttled_seconds:
            if now - self._throttled_at >= _QUOTA_REMEMBERED:
                # The burst is spent, and the size that it allowed says nothing of the quota.
                self.limit, self._changed_at = max(_LEAST_UNDER_A_QUOTA, self.limit // 8), now
            self._throttled_seconds, self._throttled_at, self._least_batch = seconds, now, 0
        return now - self._throttled_at < _QUOTA_REMEMBERED
