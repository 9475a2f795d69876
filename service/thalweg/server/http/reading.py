"""Reads a store of the whole app: each slot's part comes from the worker that runs it, here or at another instance."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from thalweg.core.clock import SystemClock
from thalweg.core.codec import Registry
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.inspection.excerpts import Excerpt, Scan, merge_excerpts
from thalweg.runtime.inspection.pages import Readable, ScanPage
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.handles.local import WorkerHandle
from thalweg.server.http.forwarding import Forwarder
from thalweg.server.peers import SCAN_PATH
from thalweg.server.status.collector import Shared, StatusCollector

SLACK: Final = 5.0
"""How long an answer may take beyond the commit interval."""
_SAMPLE_AGAIN: Final = 1.0
"""Seconds before a failed sampling of keys is tried again. One that succeeds is kept."""


def packed(value: object) -> str:
    """Returns text that can stand in a URL."""
    return urlsafe_b64encode(msgspec.msgpack.encode(value)).rstrip(b"=").decode()


def unpacked(text: str | bytes, kind: Any) -> Any:
    """Undoes `packed`, or raises `ValueError`."""
    return msgspec.msgpack.decode(
        urlsafe_b64decode((text.encode() if isinstance(text, str) else text) + b"=="), type=kind
    )


class StoreReader:
    """Its calls raise `NotHereError` when asking again may help. Use it on one event loop."""

    def __init__(
        self,
        collector: StatusCollector,
        workers: Sequence[WorkerHandle],
        registry: Registry | None,
        commit_interval: float,
    ) -> None:
        self._collector = collector
        self._plan = collector.cluster.plan
        self._workers = workers
        self._registry = registry
        self._clock = SystemClock()
        self._sampled_layout = Shared(lambda: asyncio.to_thread(collector.cluster.sampled_layout), _SAMPLE_AGAIN)
        self._forwarder = Forwarder(collector, workers)
        self._patience = commit_interval + SLACK

    async def get(self, readable: Readable, key: bytes) -> Any:
        scan = Scan(readable.stores, start=key, end=key + b"\0")
        # Only of an exposed store does the app check that each key is in its own slot.
        if readable.stores[0] in self._plan.stores and self._plan.exposed.issuperset(readable.stores):
            scan = replace(scan, slots=(await self.slot_of(readable.stores[0], key),))
        rows = (await self.page(readable, scan)).rows
        return rows[0].value if rows else readable.absent(key, self._registry, self._clock)

    async def page(self, readable: Readable, scan: Scan) -> ScanPage:
        """Asks once, and so may give fewer rows than the limit, or none. A scan with no slots means all of them."""
        store = scan.stores[0]
        if store in self._plan.stores and not scan.slots:
            scan = replace(scan, slots=tuple(range((await self._layout()).widths[self._plan.stores[store][0]])))
        excerpts = await self.excerpts(scan, may_forward=True)
        doubled = [key for key, holders in merge_excerpts(excerpts)[0] if len(holders) > 1]
        homes = {key: await self.slot_of(store, key) for key in doubled}
        return readable.page(excerpts, scan.limit, homes.__getitem__, self._registry, self._clock)

    async def excerpts(self, scan: Scan, *, may_forward: bool) -> list[Excerpt]:
        if scan.stores[0] not in self._plan.stores:
            # Every worker has all of a global table. Asking always the same one keeps its answers in order.
            return await self._ask_worker(self._workers[0], scan)
        ours, elsewhere = [], set(scan.slots)
        for worker in self._workers:
            if owned := elsewhere.intersection(worker.report().owned):
                ours.append((worker, replace(scan, slots=tuple(owned))))
                elsewhere -= owned
        if elsewhere and not may_forward:
            raise NotHereError(f"slot {min(elsewhere)} is moving")
        theirs = await self._forwarder.by_owner(elsewhere) if elsewhere else []
        answers = await asyncio.gather(
            *(self._ask_worker(*each) for each in ours),
            *(self._ask_peer(replace(scan, slots=tuple(slots))) for slots in theirs),
        )
        return [excerpt for answer in answers for excerpt in answer]

    async def slot_of(self, store: str, key: bytes) -> int:
        try:
            layout = await self._layout()
            if self._registry is None and layout.spelling_of(store, None).is_as_stored:
                return layout.slot_of(store, key, None)
            layout = await self._sampled_layout.get()
            return await asyncio.to_thread(layout.slot_of, store, key, self._registry)
        except ThalwegError as error:
            raise NotHereError(str(error)) from None

    async def _layout(self) -> Layout:
        try:
            return self._collector.cluster.known_layout or await self._collector.layout.get()
        except ThalwegError as error:
            raise NotHereError(str(error)) from None

    async def _ask_worker(self, worker: WorkerHandle, scan: Scan) -> list[Excerpt]:
        try:
            return [await asyncio.wait_for(asyncio.wrap_future(worker.scan(scan)), self._patience)]
        except TimeoutError:
            raise NotHereError("a worker that holds part of the store has made no commit in time") from None

    async def _ask_peer(self, scan: Scan) -> list[Excerpt]:
        if hidden := sorted(set(scan.stores) - self._plan.exposed):
            raise RefusedError(
                f"part of store {hidden[0]!r} is at another instance, which serves only what is exposed. Pass the "
                "store to `app.expose`"
            )
        reply = await self._forwarder.to_owner(scan.slots[0], f"{SCAN_PATH}?{packed(scan)}", self._patience + 1)
        try:
            if reply.status == 200:
                return msgspec.msgpack.decode(reply.body, type=list[Excerpt])
            reason = msgspec.json.decode(reply.body, type=dict[str, str])["error"]
        except (ValueError, KeyError):
            raise ThalwegError(
                f"the owner of slot {scan.slots[0]} gave an answer that cannot be read (HTTP {reply.status}). That "
                "instance may run another release"
            ) from None
        if reply.status == 404:  # As during a roll-out.
            raise NotHereError(f"the owner of slot {scan.slots[0]} runs other code, which does not serve this store")
        raise {400: RefusedError, 503: NotHereError}.get(reply.status, ThalwegError)(reason)
