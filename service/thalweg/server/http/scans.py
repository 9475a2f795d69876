"""`GET /stores/<name>?start=&end=&limit=`: a page of a store, and the route by which instances gather it."""

import re
import time
from collections.abc import Mapping
from typing import Final

import msgspec
from msgspec.structs import replace

from thalweg.operators.plan import Plan
from thalweg.runtime.inspection.excerpts import MOST_BYTES, MOST_KEYS, Scan, key_codec
from thalweg.runtime.inspection.pages import Readable
from thalweg.server.display import as_json, in_base64, shown
from thalweg.server.http.reading import StoreReader, packed, unpacked
from thalweg.server.http.refusals import RefusalError
from thalweg.server.lookups import KeyLookup, from_base64, parse_key, render
from thalweg.server.peers import Reply

SCAN_PARAMETERS: Final[tuple[str, ...]] = ("start", "encoded_start", "end", "limit", "cursor")

_USUAL_LIMIT: Final = 100
_SECONDS_TO_FILL: Final = 2.0


async def answer_page(reader: StoreReader, plan: Plan, lookup: KeyLookup, options: Mapping[str, bytes]) -> Reply:
    """`lookup` names the store and the time range of its windows. A parameter that is empty counts as left out."""
    store, items, size = lookup.store, list[object](), 0
    scan, readable = _scan_of(plan, store, options), Readable.named(plan, store)
    limit, deadline = scan.limit, time.monotonic() + _SECONDS_TO_FILL
    while True:
        rows, resume = await reader.page(readable, scan)
        for row in rows:
            # With `from` or `to`, a key none of whose windows is wanted is left out.
            if (value := render(plan, lookup, row.value)) and not (lookup.is_timed and value == b"[]"):
                encoded = in_base64(row.encoded_key)
                items.append({"key": shown(row.key), "value": msgspec.Raw(value), "encoded_key": encoded})
                size += len(value)
        if resume is None or len(items) == limit or size >= MOST_BYTES or time.monotonic() > deadline:
            cursor = None if resume is None else packed((store, resume, scan.end))
            return Reply(200, as_json({"items": items, "cursor": cursor}))
        scan = replace(scan, start=resume, limit=limit - len(items))


async def answer_peer(reader: StoreReader, plan: Plan, query: str) -> Reply:
    try:
        scan: Scan = unpacked(query, Scan)
    except ValueError:
        raise RefusalError(400, "the scan is not one that this release can read") from None
    if not (scan.stores and plan.exposed.issuperset(scan.stores)):
        raise RefusalError(404, "the store is not exposed")
    return Reply(200, msgspec.msgpack.encode(await reader.excerpts(scan, may_forward=False)))


def _scan_of(plan: Plan, store: str, options: Mapping[str, bytes]) -> Scan:
    limit = options.get("limit") or b"%d" % _USUAL_LIMIT
    if not (re.fullmatch(rb"\d{1,9}", limit) and 1 <= int(limit) <= MOST_KEYS):
        raise RefusalError(400, f"limit is a whole number from 1 to {MOST_KEYS}; follow the cursor for more")
    starts = [_bound(plan, store, options, name) for name in ("start", "encoded_start")]
    ends = [_bound(plan, store, options, "end")]
    if cursor := options.get("cursor"):
        try:
            given_for, start, end = unpacked(cursor, tuple[str, bytes, bytes | None])
        except ValueError:
            given_for = None
        if given_for != store:
            raise RefusalError(400, f"the cursor is not one that a page of {store!r} gave; pass it on as it came")
        starts.append(start)
        ends.append(end)
    end = min((end for end in ends if end is not None), default=None)
    return Scan((store,), (), max(start or b"" for start in starts), end, int(limit))


def _bound(plan: Plan, store: str, options: Mapping[str, bytes], name: str) -> bytes | None:
    if not (spelt := options.get(name)):
        return None
    try:
        return from_base64(spelt) if name == "encoded_start" else parse_key(key_codec(plan, store), spelt)[1]
    except ValueError as error:
        raise RefusalError(400, f"{name}: {error}") from None
