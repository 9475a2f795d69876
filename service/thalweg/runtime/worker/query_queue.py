"""Queries of state, which come from other threads and are answered on the worker's."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from thalweg.core.clock import Clock
from thalweg.core.errors import ThalwegError

T = TypeVar("T")
LookUp: TypeAlias = Callable[[str, bytes, int], object]
"""Returns what a store holds for a key in a slot."""

_MOST_WAITING: Final = 1000
_SECONDS_A_COMMIT: Final = 0.02


class NotHereError(ThalwegError):
    """The key's slot is not this worker's, or is being restored, or too many queries wait. Ask again."""


class Query(NamedTuple):
    read: Callable[[LookUp], object]
    """Run on the worker's thread, since a value that it looks up may be live state."""
    answer: Future[Any]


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
        return self.submit(lambda look_up: render(look_up(store, key, slot)))

    def submit(self, read: Callable[[LookUp], T]) -> Future[T]:
        answer: Future[T] = Future()
        if len(self._waiting) >= _MOST_WAITING:
            answer.set_exception(NotHereError("too many queries are waiting"))
        else:
            self._waiting.append(Query(read, answer))
        return answer

    def answer(self, count: int, look_up: LookUp) -> None:
        """Answers up to the first `count`, for a short time only, because a flood must not stall processing."""
        deadline = self._clock.elapsed() + _SECONDS_A_COMMIT
        while count and self._clock.elapsed() <= deadline:
            count -= 1
            query = self._waiting.popleft()
            if query.answer.set_running_or_notify_cancel():
                try:
                    query.answer.set_result(query.read(look_up))
                except Exception as error:
                    query.answer.set_exception(error)

    def refuse(self, reason: str) -> None:
        while self._waiting:
            if (answer := self._waiting.popleft().answer).set_running_or_notify_cancel():
                answer.set_exception(NotHereError(reason))
