"""`run`, `start`, and the handle on an app that runs in the background."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final, Self, TypeVar, Unpack

from msgspec.structs import replace

from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.dsl import Store, Topology
from thalweg.runtime.inspection.pages import Readable
from thalweg.server.http.serving import Serving
from thalweg.server.status.status import Facts, Status, status_of
from thalweg.service.asgi import AsgiRoutes, connect
from thalweg.service.background import Background, NotReadyError, StoppedError
from thalweg.service.calls import acall, call
from thalweg.service.launch import instance_of
from thalweg.service.options import Options
from thalweg.service.view import View

K = TypeVar("K")
R = TypeVar("R")

_LOOK_EVERY: Final = 0.05


class Running:
    """An instance that `start` has started. Any thread may use it, and each call that waits has an awaitable form.

    `with` and `async with` wait until the start has been accepted, and stop the instance on the way out. If the app
    fails, the failure is logged, and the calls that wait for the app or read from it raise it. `stop` raises it unless
    another call has.
    """

    def __init__(self, background: Background) -> None:
        self._background = background

    def __enter__(self) -> Self:
        try:
            self._background.started.result()
        except BaseException:
            self._background.leave()
            raise
        self._background.raise_failure()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with _yielding_to(error):
            self.stop()

    async def __aenter__(self) -> Self:
        try:
            await asyncio.wrap_future(self._background.started)
        except BaseException:
            self._background.leave()
            raise
        self._background.raise_failure()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with _yielding_to(error):
            await self.astop()

    def wait_until_ready(self, timeout: float | None = None) -> None:
        """Returns when `/readyz` would pass, or a drain has ended. Raises `NotReadyError` after `timeout` seconds."""
        with self._waiting_until_ready(timeout):
            call(self._background, _until_ready, timeout)

    async def await_until_ready(self, timeout: float | None = None) -> None:
        """The awaitable form of `wait_until_ready`."""
        with self._waiting_until_ready(timeout):
            await acall(self._background, _until_ready, timeout)

    def wait_until_stopped(self) -> None:
        """Returns when the instance has been stopped or has drained, and raises if it fails."""
        self._background.refuse_own_thread()
        self._background.ended.result()
        self._background.raise_failure()

    async def await_until_stopped(self) -> None:
        """The awaitable form of `wait_until_stopped`."""
        await asyncio.wrap_future(self._background.ended)
        self._background.raise_failure()

    def status(self) -> Status:
        """Returns what `/status` gives. After this instance's end the state is `stopped`, with a failure as problem."""
        try:
            return self._background.submit(_status).result()
        except StoppedError:
            return self._final_status()

    async def astatus(self) -> Status:
        """The awaitable form of `status`."""
        try:
            return await asyncio.wrap_future(self._background.submit(_status))
        except StoppedError:
            return self._final_status()

    def store(self, store: Store[K, R], *, timeout: float = 30.0) -> View[K, R]:
        """Returns a view of a table, a window's results or a processor's store.

        To read the parts that other instances hold, the store must be exposed and they must have `http`.

        Args:
            store: A store of the topology that is running, or a view of its tables.
            timeout: The seconds for which a look-up, or one page of a scan, waits for slots that are not ready.
        """
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise RefusedError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        return View(self._background, Readable.of(self._background.instance.plan, store), timeout)

    def stop(self) -> None:
        """Hands the slots over, commits, and leaves the group. In one of the app's functions it does not wait."""
        self._background.leave()
        if not self._background.is_current_thread:
            self._background.ended.result()
            self._raise_new_failure()

    async def astop(self) -> None:
        """The awaitable form of `stop`."""
        self._background.leave()
        await asyncio.wrap_future(self._background.ended)
        self._raise_new_failure()

    def _raise_new_failure(self) -> None:
        if not self._background.failure_was_raised:
            self._background.raise_failure()

    def _final_status(self) -> Status:
        status = status_of(self._background.instance.plan, Facts(), time.time_ns() // 1_000_000)
        failure = self._background.failure
        return replace(status, state="stopped", problems=[str(failure)] if failure else [])

    @contextmanager
    def _waiting_until_ready(self, timeout: float | None) -> Iterator[None]:
        if not isinstance(timeout, int | float | None):
            raise RefusedError(f"timeout must be a number of seconds, or None for no limit, not {timeout!r}")
        instance = self._background.instance
        try:
            yield
        except TimeoutError:
            raise NotReadyError(
                f"{instance.plan.app!r} is not ready after {timeout:g} s. It goes on; `status()` says what it waits for"
            ) from None
        except StoppedError:
            if not instance.job.settings.drain:
                raise


def start(
    app: Topology,
    *,
    brokers: str,
    state_dir: str | Path,
    drain: bool = False,
    routes: AsgiRoutes | None = None,
    **options: Unpack[Options],
) -> Running:
    """Starts an instance of an app on threads of its own, and returns at once.

    It leaves the process's signal handlers, logging, garbage collector and limits as they are.

    Args:
        app: The topology to run.
        brokers: Kafka's brokers, as `HOST:PORT` with commas between them.
        state_dir: Where state is kept. Each instance needs its own.
        drain: Whether to read the inputs to their end, close every window, and stop.
        routes: The mounted routes that are to serve this instance.
        **options: The other flags of `thalweg run`.

    Raises:
        RefusedError: An option is wrong.
    """

    def begin() -> Background:
        with ExitStack() as stack:
            keywords = {"brokers": brokers, "state_dir": state_dir, "drain": drain, **options}
            return Background(instance_of(app, keywords, stack), stack.pop_all())

    return Running(connect(routes, begin) if routes else begin())


def run(app: Topology, *, brokers: str, state_dir: str | Path, drain: bool = False, **options: Unpack[Options]) -> None:
    """Runs an app as `start` does, and blocks until it has drained or fails.

    If the wait is interrupted, as by Ctrl-C, it stops the app cleanly and then lets that exception go on.
    """
    running = start(app, brokers=brokers, state_dir=state_dir, drain=drain, **options)
    try:
        running.wait_until_stopped()
    finally:
        running.stop()


async def _until_ready(serving: Serving) -> None:
    while not all(report.is_ready for report in serving.routes.reports()):
        await asyncio.sleep(_LOOK_EVERY)


async def _status(serving: Serving) -> Status:
    return await serving.routes.status()


@contextmanager
def _yielding_to(error: BaseException | None) -> Iterator[None]:
    """The app's failure has been logged, so it need not hide an exception that is already on its way."""
    try:
        yield
    except ThalwegError:
        if error is None:
            raise
