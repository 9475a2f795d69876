"""Connections to thalweg's own server, which refuse in JSON even a request that cannot be parsed."""

import asyncio
import logging
from typing import Final

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong

from thalweg.server.http.refusals import refusal

LONGEST_URL: Final = 256 * 1024
_LONGEST_HEADER: Final = 8190
_LINGER: Final = 1.0
_TOO_LONG: Final = (
    f"the request is too long: a URL may have {LONGEST_URL:,} bytes, and a header {_LONGEST_HEADER:,}. To read a "
    "longer key, ask for a page that starts at its beginning, or use `thalweg store`"
)


class Connections(web.Server):
    """Makes a `_Connection` for each client."""

    def __call__(self) -> web.RequestHandler:
        return _Connection(self)


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server) -> None:
        unheard = logging.Logger("unheard", logging.CRITICAL + 1)  # It would quote requests: keys, and even tokens.
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=unheard,
            logger=unheard,
            max_line_size=LONGEST_URL,
            max_field_size=_LONGEST_HEADER,
            keepalive_timeout=75.0,
        )
        self._is_too_long = False

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        self._is_too_long = isinstance(exc, LineTooLong)
        reply = refusal(
            400, _TOO_LONG if self._is_too_long else "the request is not valid HTTP; percent-encode the key"
        )
        response = web.Response(status=reply.status, body=reply.body, content_type="application/json")
        response.force_close()
        return response

    def data_received(self, data: bytes) -> None:
        if not self._is_too_long:
            super().data_received(data)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        finished = await super().finish_response(request, resp, start_time)
        if self._is_too_long:
            # To close while the client is still sending would reset the connection, and it would not get the answer.
            await asyncio.sleep(_LINGER)
        return finished
