"""Stands in for a thread, so that what it does, and when, follows from a test's own choices."""

from collections import deque
from collections.abc import Callable, Sequence


class PolledBackground:
    """A `BackgroundSteps` that gets on only while it is asked whether it has ended."""

    def __init__(self, steps: Sequence[Callable[[], object]], delay: Callable[[], int]) -> None:
        """`delay` gives how often it is to be asked in vain before each step, and after the last."""
        self._steps = deque(steps)
        self._delay = delay
        self._polls_left = delay()
        self._in_step = False
        self._error: Exception | None = None

    @property
    def is_between_steps(self) -> bool:
        return bool(self._steps) and not self._in_step

    def has_ended(self) -> bool:
        while self._steps and not self._polls_left:
            self._step()
            self._polls_left = self._delay()
        if self._polls_left:
            self._polls_left -= 1
            return False
        return True

    def wait(self) -> None:
        while self._steps:
            self._step()
        self._polls_left = 0
        if self._error is not None:
            raise self._error

    def _step(self) -> None:
        self._in_step = True
        try:
            self._steps.popleft()()
        except Exception as error:
            self._error = error
            self._steps.clear()
        finally:
            self._in_step = False
