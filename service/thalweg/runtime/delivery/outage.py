"""Paces the tries at a destination that is down, and tells of it."""

import logging
from typing import Final

from thalweg.core.clock import Clock
from thalweg.core.errors import OutageError
from thalweg.operators.plan import Step

log = logging.getLogger("thalweg")

_FIRST_RETRY: Final = 0.1
_LONGEST_RETRY: Final = 2.0
_NOTABLE_CALL: Final = 10.0
_REPEAT_EVERY: Final = 30.0


class Outage:
    """Whether one step's destination is down, or takes very long over a call."""

    def __init__(self, step: Step, clock: Clock) -> None:
        self.problem: str | None = None
        """What is wrong now, in words for the status."""
        self.seconds = 0.0
        self._step, self._clock = step, clock
        self._cause: str | None = None
        self._began = self._retry_at = 0.0
        self._logged_at: float | None = None

    @property
    def is_on(self) -> bool:
        return self._cause is not None

    def may_try(self) -> bool:
        return not self.is_on or self._clock.elapsed() >= self._retry_at

    def note(self, error: OutageError) -> None:
        now = self._clock.elapsed()
        self._began, self._cause = self._began if self.is_on else now, str(error)
        self._retry_at = now + min(max(now - self._began, _FIRST_RETRY), _LONGEST_RETRY)

    def end(self) -> None:
        self._cause = None

    def watch(self, oldest_call: float | None, waiting: int) -> None:
        """Brings the words up to date, and logs them now and then."""
        now = self._clock.elapsed()
        if self.is_on:
            self.seconds, cause = now - self._began, self._cause
        elif oldest_call is not None and now - oldest_call >= _NOTABLE_CALL:
            self.seconds, cause = now - oldest_call, "a call has not returned"
        else:
            if self.problem:
                log.info("the destination of %s answers again, after %.0f s", self._step.label, self.seconds)
            self.problem, self.seconds, self._logged_at = None, 0.0, None
            return
        self.problem = (
            f"{self._step.label} has waited {self.seconds:.0f} s for its destination, with {waiting:,} "
            f"{'row' if waiting == 1 else 'rows'} kept in Kafka: {cause}"
        )
        if self._logged_at is None or now - self._logged_at >= _REPEAT_EVERY:
            self._logged_at = now
            log.warning("%s", self.problem)
