"""Calls to the other instances of an app."""

from typing import Final, NamedTuple

import aiohttp
import msgspec
from yarl import URL

from thalweg.server.addresses import Address
from thalweg.server.display import as_json
from thalweg.server.telemetry.report import Report

APP_HEADER: Final = "Thalweg-App"
"""On every answer. An address that a dead instance gave may since have gone to another program."""
FORWARDED_HEADER: Final = "Thalweg-Forwarded"
REPORTS_PATH: Final = "/peer/reports"
SCAN_PATH: Final = "/peer/scan"
KEYS_PATH: Final = "/peer/keys"

_LONG_URL: Final = 8000
"""Beyond this, a server may refuse a request before thalweg's routes see it: a host's, a proxy, or an older release."""


class PeerError(Exception):
    """Another instance could not be asked. The message is worded to follow that instance's name."""


class Reply(NamedTuple):
    status: int
    body: bytes


class Peers:
    """The HTTP client for the other instances. Make it on the event loop that uses it."""

    def __init__(self, app: str, token: str | None) -> None:
        self._app = app
        headers = {FORWARDED_HEADER: "1"} | ({"Authorization": f"Bearer {token}"} if token else {})
        # A name such as a pod's moves to a new address at every restart.
        connector = aiohttp.TCPConnector(limit=0, ttl_dns_cache=1)
        self._session = aiohttp.ClientSession(connector=connector, headers=headers)

    async def get(self, address: str, target: str, timeout: float) -> Reply:
        """`target` is a path and a query, already percent-encoded."""
        try:
            url = URL(f"http://{Address.parse(address)}{target}", encoded=True)
            patience = aiohttp.ClientTimeout(total=timeout)
            async with self._session.get(url, allow_redirects=False, timeout=patience) as response:
                if response.headers.get(APP_HEADER) != self._app:
                    if len(target) > _LONG_URL and response.status in (400, 414, 431):
                        return _too_long(address, target)
                    raise PeerError(f"is not what answers at {address}; check its --advertise")
                if response.status == 401:
                    raise PeerError(f"at {address} wants a token that we lack; give all the same --token-file")
                return Reply(response.status, await response.read())
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise PeerError(f"does not answer at {address}") from None

    async def reports(self, address: str, timeout: float) -> list[Report]:
        reply = await self.get(address, REPORTS_PATH, timeout)
        try:
            return msgspec.json.decode(reply.body, type=list[Report])
        except ValueError:
            raise PeerError(f"at {address} gave a report that this release cannot read") from None

    async def close(self) -> None:
        await self._session.close()


def _too_long(address: str, target: str) -> Reply:
    reason = (
        f"the key is too long to pass on to the instance at {address}, whose server refuses a URL of {len(target):,} "
        "bytes. Ask for a page that starts at the key's beginning, or use `thalweg store`"
    )
    return Reply(400, as_json({"error": reason}))
