"""An instance's HTTP routes, served by the host's web framework."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any, NamedTuple, cast
from urllib.parse import quote, unquote

from aiohttp import web

from thalweg.core.errors import RefusedError
from thalweg.server.http.refusals import refusal
from thalweg.service.background import Background, StoppedError


class AsgiRoutes:
    """The probes, metrics, status, queries and live page, as an ASGI app to mount under any path.

    Give it to `start` as `routes`. While no app runs behind it, every route answers 503.
    """

    def __init__(self) -> None:
        self._background: Background | None = None

    async def __call__(
        self,
        scope: MutableMapping[str, Any],
        receive: Callable[[], Awaitable[MutableMapping[str, Any]]],
        send: Callable[[MutableMapping[str, Any]], Awaitable[None]],
    ) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http":
            response = await self._answer(_request(scope))
            body = cast(bytes, response.body)
            fields = {**response.headers, "Content-Length": str(len(body))}
            headers = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
            await send({"type": "http.response.start", "status": response.status, "headers": headers})
            await send({"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else body})

    async def _answer(self, request: "_Request") -> web.Response:
        try:
            if self._background:
                return await asyncio.wrap_future(
                    self._background.submit(lambda serving: serving.routes.handle(request))
                )
        except StoppedError:
            pass
        # Not why: that may quote a record, and no token has been checked.
        status, body = refusal(503, "the app is not running")
        return web.Response(status=status, body=body, content_type="application/json", headers={"Retry-After": "1"})


def connect(routes: AsgiRoutes, start: Callable[[], Background]) -> Background:
    """Starts an instance behind the routes. Internal."""
    if routes._background and not routes._background.ended.done():
        raise RefusedError("these routes already serve an app that is running; make a `AsgiRoutes` for each")
    routes._background = start()
    return routes._background


class _Request(NamedTuple):
    method: str
    raw_path: str
    headers: Mapping[str, str]
    body_exists: bool


def _request(scope: Mapping[str, Any]) -> _Request:
    # A key may hold any bytes, which only the raw path keeps.
    raw = scope["raw_path"].decode(errors="surrogateescape") if scope.get("raw_path") else quote(scope["path"])
    target = _below(scope.get("root_path", ""), raw.partition("?")[0])
    if query := scope["query_string"].decode(errors="surrogateescape"):
        target += f"?{query}"
    headers = {name.decode("latin-1").title(): value.decode("latin-1") for name, value in scope["headers"]}
    has_body = headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in headers
    return _Request(scope["method"], target, headers, has_body)


def _below(root: str, path: str) -> str:
    """Takes the mount's segments off a raw path. The first of them may be a proxy's, which the path no longer has."""
    mount, segments = root.rstrip("/").split("/")[1:], path.split("/")[1:]
    while mount != list(map(unquote, segments[: len(mount)])):
        del mount[0]
    return "/" + "/".join(segments[len(mount) :])
