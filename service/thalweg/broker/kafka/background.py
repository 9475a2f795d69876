"""Calls that wait for Kafka on a thread of their own."""

import threading
from collections.abc import Callable, Sequence


class BackgroundThread:
    """A `BackgroundSteps` whose thread does not hold up the exit of the process."""

    def __init__(self, steps: Sequence[Callable[[], object]]) -> None:
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=[steps], name="thalweg-kafka-commit", daemon=True)
        self._thread.start()

    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def wait(self) -> None:
        self._thread.join()
        if self._error is not None:
            raise self._error

    def _run(self, steps: Sequence[Callable[[], object]]) -> None:
        try:
            for step in steps:
                step()
        except Exception as error:
            self._error = error
