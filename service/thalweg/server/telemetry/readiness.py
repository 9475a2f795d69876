"""Whether a worker has come far enough that a roll-out may replace the next instance."""

import logging
from typing import Final

from thalweg.runtime.worker.worker import Worker

log = logging.getLogger("thalweg")

PATIENCE: Final = 300.0


class Readiness:
    """Waits until a worker runs its share of the slots and its standbys are warm, and then stays true.

    Every change of the group unsettles the other workers for a while, and they must not all leave the Service then.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._is_reached = False
        self._hopeful_at = worker.clock.elapsed()
        self._followed = 0

    def is_reached(self) -> bool:
        """Call it on the worker's thread, after each poll."""
        self._is_reached = self._is_reached or self._worker.ownership.settled or self._has_waited_in_vain()
        return self._is_reached

    def _has_waited_in_vain(self) -> bool:
        """A standby that cannot keep pace must not block the roll-out that would give it more CPU."""
        worker, followed = self._worker, self._followed
        now, self._followed = worker.clock.elapsed(), worker.metrics.followed_records
        loading = any(copy.staleness() is None for copy in worker.standbys.copies.values())
        if (loading and self._followed > followed) or not worker.ownership.group.is_current:
            self._hopeful_at = now
        if now - self._hopeful_at < PATIENCE:
            return False
        log.warning("counting as ready, though its share of slots and standbys is not warm after %.0f s", PATIENCE)
        return True
