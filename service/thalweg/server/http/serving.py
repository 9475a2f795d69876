"""The HTTP server, on a thread of its own."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final, TypeVar

from aiohttp import web

from thalweg.broker.interface import Broker
from thalweg.core.clock import SystemClock
from thalweg.core.codec import Registry
from thalweg.operators.plan import Plan
from thalweg.runtime.settings import Settings
from thalweg.server.handles.local import WorkerHandle
from thalweg.server.http.connection import Connections
from thalweg.server.http.routes import Routes
from thalweg.server.peers import Peers
from thalweg.server.status.cluster import ClusterView
from thalweg.server.status.collector import StatusCollector
from thalweg.server.status.monitor import Monitor
from thalweg.server.threads import LastingPool

_KAFKA_TIMEOUT: Final = 2.0
_CPU_SHARE: Final = 0.2
_CPU_SLICE: Final = 0.005

T = TypeVar("T")


@dataclass(frozen=True)
class Serving:
    """A server that runs, as other threads of its process reach it."""

    routes: Routes
    loop: asyncio.AbstractEventLoop
    throttle: Callable[[], None]

    def submit(self, call: Callable[["Serving"], Coroutine[Any, Any, T]]) -> Future[T] | None:
        """Runs a call as a request is run, or returns `None` if the server has stopped."""

        async def throttled() -> T:
            self.throttle()
            return await call(self)

        try:
            return asyncio.run_coroutine_threadsafe(work := throttled(), self.loop)
        except RuntimeError:
            work.close()
            return None


@dataclass(frozen=True)
class Server:
    """The HTTP server of one instance. It serves for as long as `running` is entered."""

    listener: socket.socket | None
    """Without one, only this process can call it."""
    plan: Plan
    settings: Settings
    broker: Broker
    """Its own, so that no request waits for a client that a worker is using, nor the other way round."""
    registry: Registry | None
    workers: Sequence[WorkerHandle]
    token: str | None = field(repr=False)
    beside_worker: bool
    """A worker shares the interpreter, and needs its lock."""

    @contextmanager
    def running(self) -> Iterator[Serving]:
        started: Future[Serving] = Future()
        stop: Future[None] = Future()

        def run() -> None:
            try:
                asyncio.run(self._serve(started, stop))
            except Exception as error:
                if started.done():
                    raise
                started.set_exception(error)

        thread = threading.Thread(target=run, name="thalweg-http", daemon=True)
        thread.start()
        try:
            yield started.result()
        finally:
            stop.set_result(None)
            thread.join()

    async def _serve(self, started: Future[Serving], stop: Future[None]) -> None:
        asyncio.get_running_loop().set_default_executor(LastingPool())
        peers = Peers(self.plan.app, self.token)
        collector = StatusCollector(ClusterView(self.broker, self.plan, _KAFKA_TIMEOUT), peers, self.settings.advertise)
        monitor, throttle = Monitor(self.plan, self.workers, self.broker, SystemClock()), _CpuThrottle()
        routes = Routes(collector, monitor, self.workers, self.settings, self.registry, self.token)
        serving = Serving(routes, asyncio.get_running_loop(), throttle.apply if self.beside_worker else lambda: None)

        async def handle(request: web.BaseRequest) -> web.Response:
            serving.throttle()
            return await routes.handle(request)

        runner = web.ServerRunner(Connections(handle), shutdown_timeout=0.5)
        await runner.setup()
        monitoring = asyncio.create_task(monitor.run())
        try:
            if self.listener:
                await web.SockSite(runner, self.listener, backlog=1024).start()
            started.set_result(serving)
            await asyncio.wrap_future(stop)
        finally:
            monitoring.cancel()
            await runner.cleanup()
            await peers.close()


class _CpuThrottle:
    """Holds this thread to a share of one core, so that a flood of requests leaves the worker the rest."""

    def __init__(self) -> None:
        self._cpu, self._at = time.thread_time(), time.monotonic()

    def apply(self) -> None:
        if (used := time.thread_time() - self._cpu) > _CPU_SLICE:
            # Not `await`: the whole loop has to rest.
            time.sleep(max(0.0, used / _CPU_SHARE - (time.monotonic() - self._at)))
            self._cpu, self._at = time.thread_time(), time.monotonic()
