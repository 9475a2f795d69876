"""Typed reads of a running app's state."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any, Final, Generic, TypeVar

from msgspec.structs import replace

from thalweg.runtime.inspection.excerpts import MOST_KEYS, Scan
from thalweg.runtime.inspection.pages import Readable, ScanPage
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.http.serving import Serving
from thalweg.service.background import Background, NotReadyError
from thalweg.service.calls import acall, call

K = TypeVar("K")
R = TypeVar("R")
T = TypeVar("T")

_RETRY_AFTER: Final = 0.1


class View(Generic[K, R]):
    """The committed state of one store, across all instances. `Running.store` returns it, and any thread may use it.

    A read waits for the next commit of each worker that it asks, and waits out a restore or a rebalance. What it
    returns is the caller's own copy. It raises `NotReadyError` after the view's time-out, and the app's failure if the
    app has failed.
    """

    def __init__(self, background: Background, readable: Readable, timeout: float) -> None:
        self._background = background
        self._readable = readable
        self._timeout = timeout

    def get(self, key: K) -> R:
        """Returns what the store holds for `key`. For a key that it lacks, a table gives `None`."""
        return call(self._background, partial(self._get, self._readable.encode(key)))

    async def aget(self, key: K) -> R:
        """The awaitable form of `get`."""
        return await acall(self._background, partial(self._get, self._readable.encode(key)))

    def items(self, *, start: K | None = None, end: K | None = None, limit: int | None = None) -> Iterator[tuple[K, R]]:
        """Yields up to `limit` keys in `[start, end)` with their values, in the order of the encoded keys.

        It fetches a page at a time, as they are needed. Each key comes once, with a value that was committed when its
        page was fetched, so a scan is no snapshot of one moment.
        """
        return self._items(_Cursor(self._readable.scan(start, end, limit), limit))

    def aitems(
        self, *, start: K | None = None, end: K | None = None, limit: int | None = None
    ) -> AsyncIterator[tuple[K, R]]:
        """The form of `items` for `async for`."""
        return self._aitems(_Cursor(self._readable.scan(start, end, limit), limit))

    def _items(self, cursor: "_Cursor") -> Iterator[tuple[K, R]]:
        while scan := cursor.next_scan():
            yield from cursor.take(call(self._background, partial(self._page, scan)))

    async def _aitems(self, cursor: "_Cursor") -> AsyncIterator[tuple[K, R]]:
        while scan := cursor.next_scan():
            for item in cursor.take(await acall(self._background, partial(self._page, scan))):
                yield item

    async def _get(self, key: bytes, serving: Serving) -> R:
        found: R = await self._patiently(partial(serving.routes.reader.get, self._readable, key))
        return found

    async def _page(self, scan: Scan, serving: Serving) -> ScanPage:
        return await self._patiently(partial(serving.routes.reader.page, self._readable, scan))

    async def _patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        deadline, reason = time.monotonic() + self._timeout, "a worker that holds it has made no commit"
        while (left := deadline - time.monotonic()) > 0:
            try:
                return await asyncio.wait_for(read(), left)
            except NotHereError as error:
                reason = str(error)
                await asyncio.sleep(_RETRY_AFTER)
            except TimeoutError:
                break
        raise NotReadyError(f"store {self._readable.stores[0]!r} could not be read in {self._timeout:g} s: {reason}")


class _Cursor:
    """How far a scan has come."""

    def __init__(self, scan: Scan, limit: int | None) -> None:
        self._scan = scan
        self._start: bytes | None = scan.start
        self._left = limit

    def next_scan(self) -> Scan | None:
        if self._start is None or self._left == 0:
            return None
        return replace(self._scan, start=self._start, limit=min(self._left or MOST_KEYS, MOST_KEYS))

    def take(self, page: ScanPage) -> list[tuple[Any, Any]]:
        self._start = page.resume
        if self._left is not None:
            self._left -= len(page.rows)
        return [(row.key, row.value) for row in page.rows]
