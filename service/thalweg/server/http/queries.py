"""`GET /stores/<name>/<key>`: answered by the worker that owns the key, here or at another instance, or a standby."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Final
from urllib.parse import unquote, unquote_to_bytes

import msgspec
from msgspec.structs import replace

from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.runtime.inspection.excerpts import key_codec
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.server.display import as_json, shown
from thalweg.server.handles.local import WorkerHandle
from thalweg.server.http.fallback import owner_or_standby
from thalweg.server.http.forwarding import Forwarder
from thalweg.server.http.reading import SLACK, StoreReader
from thalweg.server.http.refusals import RefusalError, refusal
from thalweg.server.http.scans import SCAN_PARAMETERS, answer_page, answer_peer
from thalweg.server.lookups import KeyLookup, holds_windows, parse_encoded_key, parse_key, parse_time
from thalweg.server.peers import SCAN_PATH, Reply
from thalweg.server.status.collector import StatusCollector

_MOST_AT_ONCE: Final = 400
_SLACK_WITH_A_STANDBY: Final = 1.0
_MAX_STALENESS: Final = "max_staleness"
_ENCODED_KEY: Final = "encoded_key"


class StoreQueries:
    """Finds the worker that owns a key, and asks it or forwards the request to its instance."""

    def __init__(
        self,
        collector: StatusCollector,
        workers: Sequence[WorkerHandle],
        reader: StoreReader,
        commit_interval: float,
    ) -> None:
        self._collector = collector
        self._plan = collector.cluster.plan
        self._workers = workers
        self._reader = reader
        self._forwarder = Forwarder(collector, workers)
        self._patience = commit_interval + SLACK
        self._short_patience = commit_interval + _SLACK_WITH_A_STANDBY
        self._under_way = 0

    async def answer(self, target: str, *, forwarded: bool) -> Reply:
        """`target` is the request's path and query as they came, so that no decoding has changed the key."""
        if self._under_way >= _MOST_AT_ONCE:
            return refusal(503, "too many queries are waiting")
        self._under_way += 1
        try:
            if target.startswith(SCAN_PATH):
                return await answer_peer(self._reader, self._plan, target.partition("?")[2])
            return await self._answer(target, forwarded)
        except RefusalError as error:
            return error.reply
        except NotHereError as error:
            return refusal(503, str(error))
        except ThalwegError as error:
            return refusal(400 if isinstance(error, RefusedError) else 500, f"{error!s:.600}")
        finally:
            self._under_way -= 1

    async def _answer(self, target: str, forwarded: bool) -> Reply:
        store, spelt, options = _split(target)
        if store not in self._plan.exposed:
            raise RefusalError(404, f"no store named {store!r:.80} is exposed. To serve a store, pass it to app.expose")
        parse = parse_key
        if _ENCODED_KEY in options:
            if spelt is not None:
                raise RefusalError(400, f"give either key or {_ENCODED_KEY}")
            spelt, parse = options.pop(_ENCODED_KEY), parse_encoded_key
        paging = {name: options.pop(name) for name in SCAN_PARAMETERS if name in options}
        if paging and (spelt is not None or _MAX_STALENESS in options):
            raise RefusalError(
                400, f"{min(paging)} is for a page of a store, which takes no key and no {_MAX_STALENESS}"
            )
        if spelt is None and not paging:
            raise RefusalError(
                400,
                f"give a key, as /stores/{store}/KEY or /stores/{store}?key=KEY, or ask for a page, as "
                f"/stores/{store}?limit=100",
            )
        max_staleness = _milliseconds(options.pop(_MAX_STALENESS, None))
        if options and not holds_windows(self._plan, store):
            raise RefusalError(400, f"from and to are for windows, and {store!r} holds none")
        start, end = _time(options, "from", NO_TIME), _time(options, "to", END_OF_TIME)
        if spelt is None:
            return await answer_page(self._reader, self._plan, KeyLookup(store, b"", 0, start, end), paging)
        try:
            key, stored = parse(key_codec(self._plan, store), spelt)
        except ValueError as error:
            raise RefusalError(400, str(error)) from None

        if store not in self._plan.stores:
            # Every worker has all of a global table. Asking always the same one keeps its answers in order.
            return await self._ask(self._workers[0], key, KeyLookup(store, stored, 0))
        lookup = KeyLookup(store, stored, await self._reader.slot_of(store, stored), start, end)
        if max_staleness is None:
            return await self._ask_owner(key, lookup, target, forwarded)
        # The owner gets no such parameter: it may be of a release that has none, or have just become a standby.
        path, _, query = target.partition("?")
        plain = path + "?" + "&".join(pair for pair in query.split("&") if not pair.startswith(_MAX_STALENESS))
        return await owner_or_standby(
            partial(self._ask_owner, key, lookup, plain, forwarded),
            partial(self._ask_standbys, key, replace(lookup, max_staleness=max_staleness), target, forwarded),
            head_start=self._short_patience,
            patience=0.0 if forwarded else self._patience,  # The instance that forwarded it tries again.
        )

    async def _ask_owner(self, key: object, lookup: KeyLookup, target: str, forwarded: bool) -> Reply:
        for worker in self._workers:
            if lookup.slot in worker.report().owned:
                return await self._ask(worker, key, lookup)
        if forwarded:
            raise NotHereError(f"slot {lookup.slot} is moving")
        return await self._forwarder.to_owner(lookup.slot, target, self._patience + 1)

    async def _ask_standbys(self, key: object, lookup: KeyLookup, target: str, forwarded: bool) -> Reply:
        for worker in self._workers:
            if lookup.slot in worker.report().standbys:
                with suppress(NotHereError):
                    return await self._ask(worker, key, lookup)
        if forwarded:
            raise NotHereError(f"slot {lookup.slot} has no standby here that is current enough")
        return await self._forwarder.to_standbys(lookup.slot, target, self._patience + 1)

    async def _ask(self, worker: WorkerHandle, key: object, lookup: KeyLookup) -> Reply:
        try:
            found = await asyncio.wait_for(asyncio.wrap_future(worker.ask(lookup)), self._patience)
        except TimeoutError:
            raise NotHereError("the key's owner has made no commit in time") from None
        except NotHereError:
            raise
        except Exception as error:
            return refusal(500, f"the store could not be read: {error!s:.300}")
        age = {} if found.staleness is None else {"staleness": found.staleness}
        if found.value is None:
            words = f"the store {lookup.store!r} holds nothing for this key"
            if isinstance(key, bytes) and isinstance(shown(key), str):
                words += f", taken as text. Give a key that is not text in base64, as {_ENCODED_KEY}"
            return Reply(404, as_json({"error": words, **age}))
        return Reply(200, as_json({"key": shown(key), "value": msgspec.Raw(found.value), **age}))


def _split(target: str) -> tuple[str, bytes | None, dict[str, bytes]]:
    """The store, the key and the options. Clients tidy paths such as `..` away, so a key may be a parameter too."""
    path, _, query = target.partition("?")
    store, slash, rest = path.partition("/stores/")[2].partition("/")
    options: dict[str, bytes] = {}
    known = ("from", "to", _MAX_STALENESS, *(() if slash else ("key", _ENCODED_KEY, *SCAN_PARAMETERS)))
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name not in known or name in options:
            raise RefusalError(400, f"the parameter {unquote(name)!r:.80} is unknown or repeated")
        options[name] = _unquoted(value.replace("+", " ") if name in ("key", "start", "end") else value)
    return unquote(store), _unquoted(rest) if slash else options.pop("key", None), options


def _unquoted(text: str) -> bytes:
    return unquote_to_bytes(text.encode(errors="surrogateescape"))


def _milliseconds(spelt: bytes | None) -> int | None:
    if spelt is not None and not re.fullmatch(rb"\d{1,18}", spelt):
        raise RefusalError(400, f"{_MAX_STALENESS} is a number of milliseconds, such as 5000")
    return None if spelt is None else int(spelt)


def _time(options: Mapping[str, bytes], name: str, default: int) -> int:
    if name not in options:
        return default
    try:
        return parse_time(options[name].decode())
    except ValueError:
        reason = f"{name} is epoch milliseconds, or a time with a zone such as 2030-01-01T12:00:00Z"
        raise RefusalError(400, reason) from None
