"""The worker's asyncio loop, on a thread of its own, with the app's resources open on it."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Final, TypeVar

from thalweg.core.errors import RecordError
from thalweg.operators.plan import Step

log = logging.getLogger("thalweg")

T = TypeVar("T")

_CLOSE_TIMEOUT: Final = 10.0


class CallPermits(asyncio.Semaphore):
    """Holds one step to its `concurrency` across all the worker's slots, and notes when a call last began."""

    def __init__(self, concurrency: int) -> None:
        super().__init__(concurrency)
        self.taken_at = 0.0
        self.free = concurrency

    async def __aenter__(self) -> None:
        await self.acquire()
        self.taken_at = time.monotonic()
        self.free -= 1

    async def __aexit__(self, *_: object) -> None:
        self.free += 1
        self.release()


class EventLoop:
    """Runs the calls of async steps. It starts on first use, so an app with no such step has no second thread."""

    def __init__(self, resources: Sequence[Callable[[], AbstractAsyncContextManager[object]]]) -> None:
        self.thread: threading.Thread | None = None
        self._resources = resources
        self._started_at = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._failure: RecordError | None = None
        self._closing: Future[None] = Future()
        self._news = threading.Event()
        self._permits: dict[Step, CallPermits] = {}
        self._under_way: dict[Future[Any], tuple[Step, float]] = {}

    @property
    def has_calls(self) -> bool:
        return bool(self._under_way)

    @property
    def is_saturated(self) -> bool:
        """Whether some step has as many calls under way as it may."""
        return any(not permits.free for permits in self._permits.values())

    def is_open(self) -> bool:
        """Starts the loop, and returns whether its resources are open yet. Raises if the loop has failed."""
        if self.thread is None:
            self._started_at = time.monotonic()
            self.thread = threading.Thread(target=self._run, name="thalweg-async", daemon=True)
            self.thread.start()
        if self._failure:
            raise self._failure
        return self._loop is not None

    def permits(self, step: Step) -> CallPermits:
        return self._permits.setdefault(step, CallPermits(step.concurrency))

    def submit(self, step: Step, calls: Coroutine[Any, Any, T]) -> Future[T]:
        assert self._loop is not None
        future = asyncio.run_coroutine_threadsafe(calls, self._loop)
        self._under_way[future] = step, time.monotonic()
        future.add_done_callback(self._ended)
        return future

    def wait(self, seconds: float) -> None:
        """Returns when the loop has opened, has failed or has ended some calls, or else after `seconds`."""
        if self._news.wait(seconds):
            self._news.clear()

    def wait_until(self, done: Callable[[], bool]) -> None:
        while not (self.is_open() and done()):
            self.wait(0.1)

    def stuck(self) -> tuple[float, str]:
        """Returns for how many seconds something on the loop has been overdue, and what. Any thread may call it."""
        now = time.monotonic()
        if self.thread is not None and self._loop is None:
            return now - self._started_at, "opening the app's resources"
        overdue = [
            (now - max(began, self.permits(step).taken_at) - (step.longest_wait or 0) / 1000, step.label)
            for step, began in self._under_way.copy().values()
        ]
        seconds, label = max(overdue, default=(0.0, ""))
        return seconds, f"a call of {label} that outlasts its timeout, as one does that blocks the event loop"

    def close(self) -> None:
        if self.thread is not None and not self._closing.done():
            self._closing.set_result(None)
            self.thread.join(_CLOSE_TIMEOUT)

    def _ended(self, future: Future[Any]) -> None:
        self._under_way.pop(future, None)
        self._news.set()

    def _run(self) -> None:
        try:
            asyncio.run(self._hold())
        except BaseException as error:  # Such as SystemExit, with which any task or callback ends the whole loop.
            if self._closing.done():
                log.warning("closing a resource raised %.300r", error)
            self._fail("async code" if self._loop else "opening a resource", error)

    async def _hold(self) -> None:
        # One task enters and leaves them, as task groups and cancel scopes demand.
        async with AsyncExitStack() as stack:
            for resource in self._resources:
                await stack.enter_async_context(resource())
            self._loop = asyncio.get_running_loop()
            self._news.set()
            await asyncio.shield(asyncio.wrap_future(self._closing))

    def _fail(self, doing: str, error: BaseException) -> None:
        failure = RecordError(f"{doing} raised {type(error).__name__}: {error}")
        failure.__cause__ = error
        self._failure = failure
        self._news.set()
