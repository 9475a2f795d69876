"""Parses a key and times from a URL for a worker to look up, and renders what the store holds as JSON."""

import base64
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, Final

from msgspec import Struct

from thalweg.core.codec import Codec
from thalweg.core.serdes import UserCodec, not_null
from thalweg.core.time import END_OF_TIME, NO_TIME, epoch_millis, format_time
from thalweg.operators.operator import OperatorSpec
from thalweg.operators.plan import Plan
from thalweg.operators.processor.state import Snapshot
from thalweg.runtime.inspection.excerpts import holds_something
from thalweg.server.display import as_json, shown

_TIMES_IN_WORDS: Final = {format_time(time): time for time in (NO_TIME, END_OF_TIME)}


class KeyLookup(Struct, frozen=True):
    """A request for what one store holds under one key."""

    store: str
    key: bytes
    """In stored form."""
    slot: int
    start: int = NO_TIME
    end: int = END_OF_TIME
    """Of a window store: only the windows that overlap `[start, end)`."""
    max_staleness: int | None = None
    """Asks the worker's standby of the slot, if that is no staler than so many milliseconds."""

    @property
    def is_timed(self) -> bool:
        return (self.start, self.end) != (NO_TIME, END_OF_TIME)


class Found(Struct, frozen=True):
    """A worker's answer to a `KeyLookup`."""

    value: bytes | None = None
    """As JSON, or `None` if the store holds nothing for the key."""
    staleness: int | None = None
    """In milliseconds, if a standby gave it."""


def holds_windows(plan: Plan, store: str) -> bool:
    return bool((spec := _spec_of(plan, store)) and spec.holds_windows)


def _spec_of(plan: Plan, store: str) -> OperatorSpec | None:
    return plan.stores[store][0].spec if store in plan.stores else None


def parse_key(codec: Codec[Any], spelt: bytes) -> tuple[object, bytes]:
    """Returns the key and its stored form. Raises `ValueError` if `spelt` is not a key of this codec."""
    codec = not_null(codec)
    try:
        return _parsed(codec, spelt)
    except Exception as error:  # A user's serde may raise anything.
        problem = error
    if not (codec.verbatim or isinstance(codec, UserCodec)):
        # Such as a date or a UUID, which is a JSON string that nobody wants to quote.
        with suppress(Exception):
            return _parsed(codec, as_json(spelt.decode()))
    raise ValueError(f"the key is not a {codec!r}: {problem!s:.200}")


def parse_encoded_key(codec: Codec[Any], spelt: bytes) -> tuple[object, bytes]:
    """As `parse_key`, from the stored form in base64, which tells any key from every other."""
    codec, stored = not_null(codec), from_base64(spelt)
    try:
        return codec.decode(stored), stored
    except Exception as error:  # A user's serde may raise anything.
        raise ValueError(f"the key is not a {codec!r}: {error!s:.200}") from None


def from_base64(spelt: bytes) -> bytes:
    try:
        return base64.b64decode(spelt, validate=True)
    except ValueError:
        raise ValueError("an encoded key is base64, as a page of the store or /hot-keys gives it") from None


def _parsed(codec: Codec[Any], spelt: bytes) -> tuple[object, bytes]:
    key = codec.from_text(spelt)
    return key, codec.encode(key)


def parse_time(spelt: str) -> int:
    """Reads a time in any form that the page, the routes or a message print. Raises `ValueError` for another."""
    # In a URL, a plus sign is either a space or the sign of a zone.
    words = spelt.replace("+", " ").strip()
    if words in _TIMES_IN_WORDS:
        return _TIMES_IN_WORDS[words]
    if number := re.fullmatch(r"(-?[0-9]{1,19})( ms)?", words):
        return max(NO_TIME, min(int(number[1]), END_OF_TIME))
    return epoch_millis(datetime.fromisoformat(re.sub(r"[ +]?UTC$", "Z", spelt.strip())))


def render(plan: Plan, lookup: KeyLookup, found: Any) -> bytes | None:
    """Returns what was found as JSON, or `None` if the store holds nothing for the key."""
    if not holds_something(plan, lookup.store, found):
        return None
    if holds_windows(plan, lookup.store):
        # A session of one record starts where it ends.
        wanted = (each for each in found if each.start < lookup.end and max(each.end - 1, each.start) >= lookup.start)
        return as_json(list(wanted))
    if isinstance(found, Snapshot):
        found = found.value
    elif (spec := _spec_of(plan, lookup.store)) and spec.holds_collections and _is_keyed_by_objects(found):
        found = [{"key": shown(name), "value": shown(value)} for name, value in found.items()]
    return as_json(shown(found))


def _is_keyed_by_objects(found: object) -> bool:
    return isinstance(found, dict) and not all(isinstance(name, str | int) for name in found)
