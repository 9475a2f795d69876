"""The HTTP routes of an instance."""

import hmac
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Final, Protocol

import msgspec
from aiohttp import web
from prometheus_client import generate_latest

from thalweg.core.codec import Registry
from thalweg.runtime.settings import Settings
from thalweg.server.handles.local import WorkerHandle
from thalweg.server.http.dead_letters import DeadLetterRoute
from thalweg.server.http.hot_keys import HotKeyRoute
from thalweg.server.http.queries import StoreQueries
from thalweg.server.http.reading import StoreReader
from thalweg.server.http.refusals import refusal
from thalweg.server.page import live_page
from thalweg.server.peers import APP_HEADER, FORWARDED_HEADER, KEYS_PATH, REPORTS_PATH, SCAN_PATH, Reply
from thalweg.server.status.collector import Shared, StatusCollector
from thalweg.server.status.monitor import Monitor
from thalweg.server.status.status import Status
from thalweg.server.telemetry.metrics import PrometheusMetrics
from thalweg.server.telemetry.report import Report

log = logging.getLogger("thalweg")

_UNGUARDED: Final = ("/healthz", "/readyz", "/metrics")
_STATUS_LASTS: Final = 0.5
_DATA_LASTS: Final = 1.0
_LEAST_PATIENCE: Final = 30.0
_NO_SUCH_ROUTE: Final = (
    "there is /, /healthz, /readyz, /metrics, /status, /dead-letters, /hot-keys and /stores/<name>/<key>"
)


class HttpRequest(Protocol):
    """What the routes read of a request, whichever server it came to."""

    @property
    def method(self) -> str: ...

    @property
    def raw_path(self) -> str:
        """The path and the query, still percent-encoded."""

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def body_exists(self) -> bool: ...


class Routes:
    """Checks the token of each request, and answers it."""

    def __init__(
        self,
        collector: StatusCollector,
        monitor: Monitor,
        workers: Sequence[WorkerHandle],
        settings: Settings,
        registry: Registry | None,
        token: str | None,
    ) -> None:
        self._collector = collector
        self._monitor = monitor
        self._plan = collector.cluster.plan
        self._workers = workers
        self._token = token
        # A commit, an abort and a new writer can each take a transaction's time-out.
        self._longest_silence = max(_LEAST_PATIENCE, 6 * settings.transaction_timeout)
        self.reader = StoreReader(collector, workers, registry, settings.commit_interval)
        self._queries = StoreQueries(collector, workers, self.reader, settings.commit_interval)
        self._status = Shared(self._take_status, _STATUS_LASTS)
        self._page = live_page()
        hot_keys = HotKeyRoute(collector, workers)
        self._handlers: dict[str, Callable[[], Awaitable[web.Response]]] = {
            "/": self._live_page,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/metrics": self._metrics,
            "/status": self._whole_status,
            "/dead-letters": _shared(DeadLetterRoute(collector.cluster).answer),
            "/hot-keys": _shared(hot_keys.answer),
            REPORTS_PATH: self._own_reports,
            KEYS_PATH: _shared(hot_keys.answer_peer),
        }

    async def handle(self, request: HttpRequest) -> web.Response:
        try:
            response = await self._route(request)
        except Exception:
            log.exception("an HTTP request failed")
            response = _json(refusal(500, "the request failed; the instance's log says why"))
        response.headers.update(
            {APP_HEADER: self._plan.app, "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        )
        if response.status == 503:
            response.headers["Retry-After"] = "1"
        return response

    async def _route(self, request: HttpRequest) -> web.Response:
        target = request.raw_path
        path = target.partition("?")[0]
        if path not in _UNGUARDED and not self._admits(request):
            # A browser cannot send a token as it navigates. The page holds no data, and asks for one.
            response = await self._live_page() if path == "/" else _json(refusal(401, "a bearer token is needed"))
            response.set_status(401)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if request.method not in ("GET", "HEAD"):
            response = _json(refusal(405, "only GET is served"))
            response.headers["Allow"] = "GET, HEAD"
            return response
        if request.body_exists:
            return _json(refusal(413, "a request takes no body"))
        if path.startswith("/stores/") or path == SCAN_PATH:
            return _json(await self._queries.answer(target, forwarded=FORWARDED_HEADER in request.headers))
        if path not in self._handlers:
            return _json(refusal(404, _NO_SUCH_ROUTE))
        return await self._handlers[path]()

    def _admits(self, request: HttpRequest) -> bool:
        if self._token is None:
            return True
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given.strip(), self._token)

    async def _live_page(self) -> web.Response:
        headers = {"Content-Security-Policy": self._page.policy}
        return web.Response(text=self._page.html, content_type="text/html", headers=headers)

    async def _health(self) -> web.Response:
        for number, report in enumerate(self.reports()):
            if report.silent_for > self._longest_silence:
                return web.Response(status=503, text=f"worker {number} {report.stuck_words()}\n")
        return web.Response(text="ok\n")

    async def _readiness(self) -> web.Response:
        for number, report in enumerate(self.reports()):
            if not report.is_ready:
                return web.Response(status=503, text=f"worker {number} is starting, catching up or stopping\n")
        return web.Response(text="ok\n")

    async def _metrics(self) -> web.Response:
        text = generate_latest(PrometheusMetrics(self._plan, self._monitor.reports()))
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _whole_status(self) -> web.Response:
        return _json(Reply(200, await self._status.get()))

    async def _take_status(self) -> bytes:
        return msgspec.json.encode(await self.status())

    async def status(self) -> Status:
        return await self._collector.status(self._monitor.reports)

    async def _own_reports(self) -> web.Response:
        return _json(Reply(200, msgspec.json.encode(self._monitor.reports())))

    def reports(self) -> list[Report]:
        return [worker.report() for worker in self._workers]


def _shared(answer: Callable[[], Awaitable[Reply]]) -> Callable[[], Awaitable[web.Response]]:
    """Returns a handler that makes one answer at a time, for all who ask."""
    reply = Shared(answer, _DATA_LASTS)

    async def handle() -> web.Response:
        return _json(await reply.get())

    return handle


def _json(reply: Reply) -> web.Response:
    return web.Response(status=reply.status, body=reply.body, content_type="application/json")
