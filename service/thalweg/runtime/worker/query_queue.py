"""Queries of state, which come from other threads and are answered on the worker's."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Final, NamedTuple

from thalweg.core.clock import Clock
from thalweg.core.errors import ThalwegError

_MOST_WAITING: Final = 1000
_SECONDS_A_COMMIT: Final = 0.02


class NotHereError(ThalwegError):
    """The key's slot is not this worker's, or is being restored, or too many queries wait. Ask again."""


class Query(NamedTuple):
    store: str
    key: bytes
    slot: int
    render: Callable[[object], object]
    """Run on the worker's thread, since the value may be live state."""
    answer: Future[object]


class QueryQueue:
    """Holds queries from other threads. An owner answers each right after a commit that began after it was asked.

    The cache then holds only committed state, and the commit has proved that this worker still owned the slot.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: deque[Query] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    def ask(self, store: str, key: bytes, slot: int, render: Callable[[object], object]) -> Future[object]:
        answer: Future[object] = Future()
        if len(self._waiting) >= _MOST_WAITING:
            answer.set_exception(NotHereError("too many queries are waiting"))
        else:
            self._waiting.append(Query(store, key, slot, render, answer))
        return answer

    def answer(self, count: int, look_up: Callable[[str, bytes, int], object]) -> None:
        """Answers up to the first `count`, for a short time only, because a flood must not stall processing."""
        deadline = self._clock.elapsed() + _SECONDS_A_COMMIT
        while count and self._clock.elapsed() <= deadline:
            count -= 1
            query = self._waiting.popleft()
            if query.answer.set_running_or_notify_cancel():
                try:
                    query.answer.set_result(query.render(look_up(query.store, query.key, query.slot)))
                except Exception as error:
                    query.answer.set_exception(error)

    def refuse(self, reason: str) -> None:
        while self._waiting:
            if (answer := self._waiting.popleft().answer).set_running_or_notify_cancel():
                answer.set_exception(NotHereError(reason))
