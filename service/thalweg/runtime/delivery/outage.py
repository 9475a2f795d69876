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
_REMEMBERED_FOR: Final = 300.0
"""An abort stops the slots just as a hand-over does, so an outage is kept in case they run again."""


class Outage:
    """Whether one step's destination is down, or takes very long over a call."""

    def __init__(self, step: Step, clock: Clock) -> None:
        self.problem: str | None = None
        """What is wrong now, in words for the status."""
        self.seconds = 0.0
        self.is_set_aside = False
        """Whether it is only remembered, as no running slot needs the destination."""
        self.is_confirmed = False
        """Whether a call has failed or hung since it was last set aside."""
        self._step, self._clock = step, clock
        self._cause: str | None = None
        self._began = self._retry_at = self._needed_at = 0.0
        self._waiting = 0
        self._logged_at: float | None = None

    @property
    def is_on(self) -> bool:
        return self._cause is not None

    def may_try(self) -> bool:
        return not self.is_on or self._clock.elapsed() >= self._retry_at

    def note(self, error: OutageError) -> None:
        now = self._clock.elapsed()
        if not self.is_on:
            self._began = now - self.seconds  # The call that has failed may have hung first.
        self._cause, self.is_confirmed = str(error), True
        self._retry_at = now + min(max(now - self._began, _FIRST_RETRY), _LONGEST_RETRY)

    def end(self) -> None:
        """Call it when the destination has answered."""
        self._cause = None

    def watch(self, oldest_call: float | None, waiting: int, *, is_needed: bool) -> None:
        """Brings the words up to date, and logs them now and then.

        `is_needed` says whether a running slot has anything to ask of the destination.
        """
        now = self._clock.elapsed()
        if is_needed:
            self._needed_at, self._waiting = now, waiting
        if self.is_on:
            self.seconds, cause = now - self._began, self._cause
        elif oldest_call is not None and now - oldest_call >= _NOTABLE_CALL:
            self.seconds, cause, self.is_confirmed = now - oldest_call, "a call has not returned", True
        else:
            self._forget("the destination of %s answers again, after %.0f s")
            return
        self.is_confirmed &= is_needed
        if now - self._needed_at >= _REMEMBERED_FOR:
            self._forget("this worker no longer waits for the destination of %s, which it has not reached for %.0f s")
            return
        self.is_set_aside = not is_needed
        self.problem = (
            f"{self._step.label} has waited {self.seconds:.0f} s for its destination, with {self._waiting:,} "
            f"{'row' if self._waiting == 1 else 'rows'} kept in Kafka: {cause}"
        )
        if is_needed and (self._logged_at is None or now - self._logged_at >= _REPEAT_EVERY):
            self._logged_at = now
            log.warning("%s", self.problem)

    def _forget(self, words: str) -> None:
        if self.problem:
            log.info(words, self._step.label, self.seconds)
        self.problem, self.seconds, self._cause, self._logged_at = None, 0.0, None, None
        self.is_set_aside = False
