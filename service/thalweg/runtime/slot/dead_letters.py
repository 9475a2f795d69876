"""Builds the record that a dead-letter topic gets for a row on which a step failed."""

import re
from dataclasses import replace
from hashlib import blake2b
from typing import Final

import msgspec

from thalweg.broker.limits import TopicLimits, record_size
from thalweg.core.batch import Batch, SourcePartition
from thalweg.core.errors import BadRecordError
from thalweg.core.headers import Headers, changed, pairs_of
from thalweg.core.verify import shown
from thalweg.operators.plan import Step
from thalweg.runtime.formats.tickets import NOTES, TICKET_HEADER, TOO_LARGE, EncodedRow, Ticket, read_ticket

# The codecs of str and bytes are bare built-in methods, for speed, and Python's words for their misuse explain nothing.
_MISFIT: Final = re.compile(r"descriptor '(?:encode|__bytes__)' for '(str|bytes)' objects doesn't apply to a '(.+?)'")


def reason_for(error: Exception) -> str:
    """Returns an error's type, message and notes. It never raises, whatever the user's classes do."""
    try:
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
    except Exception:
        return type(error).__name__
    if isinstance(error, TypeError) and (misfit := _MISFIT.match(text)):
        return f"a key or value that is declared as {misfit[1]} is of type {misfit[2]}; convert it, or declare that"
    return text if isinstance(error, BadRecordError) else f"{type(error).__name__}: {text}"


def dead_letter(
    step: Step, batch: Batch, row: int, error: Exception, as_read: Batch | None, ticket: Ticket, now: int
) -> Batch:
    source, offset = batch.sources[row], batch.offsets[row]
    notes = {
        "thalweg.step": step.label,
        "thalweg.error": reason_for(error)[:4000],
        "thalweg.time": str(batch.times[row]),
    }
    if source:
        notes |= {"thalweg.topic": source[0], "thalweg.partition": str(source[1]), "thalweg.offset": str(offset)}
    if as_read is not None and (found := _find(as_read, source, offset, batch.keys[row])) is not None:
        key, value, headers = as_read.keys[found], as_read.values[found], as_read.headers and as_read.headers[found]
        if not ticket.refusal:
            # The letter itself is the row, unless the notes hide some of the row's own headers.
            read = EncodedRow.of(as_read, found)
            is_plain = (ticket.row or read) == read and NOTES.isdisjoint(headers or ())
            ticket = msgspec.structs.replace(ticket, row=None if is_plain else ticket.row or read)
    else:
        # It waited in a store, or was made here, so there are no bytes to pass on.
        key, headers = batch.keys[row], batch.headers and batch.headers[row]
        key, value = key if key is None or isinstance(key, bytes) else _as_json(key), _as_json(batch.values[row])
        notes["thalweg.rewritten"] = "json"
    added = {name: text.encode(errors="replace") for name, text in notes.items()} | {TICKET_HEADER: ticket.header()}
    headers = changed(headers or None, added | dict.fromkeys(sorted(NOTES - added.keys())))
    return replace(Batch.released([key], [value], [now]), headers=[headers])


def fitted(letter: Batch, limits: TopicLimits, cut_to: int) -> Batch:
    """Gives a letter a key if its topic needs one, and cuts it if it is too large. A header tells of each change."""
    key, value, headers = letter.keys[0], letter.values[0], letter.headers and letter.headers[0]
    assert headers
    if key is None and limits.needs_key:
        # Unlike a constant, this does not let compaction take one letter for a newer form of another.
        key = blake2b(msgspec.msgpack.encode([value, list(pairs_of(headers))]), digest_size=16).hexdigest().encode()
        headers = changed(headers, {"thalweg.key": b"added"})
    if (size := record_size(key, value, headers)) > limits.largest:
        app = read_ticket((headers or {})[TICKET_HEADER]).app
        headers = changed(headers, {TICKET_HEADER: Ticket(app, refusal=TOO_LARGE).header()})
        if record_size(key, value, headers) > cut_to:
            headers = changed(headers, {"thalweg.cut": b"%d" % size, TICKET_HEADER: None})
            key, value, headers = _cut(key, value, headers, cut_to)
    return replace(letter, keys=[key], values=[value], headers=[headers])


def _cut(
    key: bytes | None, value: bytes | None, headers: Headers | None, limit: int
) -> tuple[bytes | None, bytes | None, Headers | None]:
    """Gives up as little as will do: the value's end, the record's own headers, the key's end, then the notes' ends."""

    def shortened(data: bytes | None) -> bytes | None:
        return data and data[: max(0, len(data) - max(0, record_size(key, value, headers) - limit))]

    if record_size(key, b"", headers) > limit:
        headers = {name: data or b"" for name, data in pairs_of(headers) if name in NOTES}
    value = shortened(value)
    key = shortened(key)
    for name in ("thalweg.error", "thalweg.step"):
        text = (shortened((headers or {})[name]) or b"").decode(errors="ignore")
        headers = changed(headers, {name: text.encode()})
    return key, value, headers


def _find(as_read: Batch, source: SourcePartition | None, offset: int, key: object) -> int | None:
    rows = [row for row, at in enumerate(as_read.offsets) if at == offset and as_read.sources[row] == source]
    same_key = [row for row in rows if isinstance(key, bytes | None) and as_read.keys[row] == key]
    return next(iter(same_key or (rows if source else [])), None)


def _as_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=repr)
    except Exception:
        return msgspec.json.encode(shown(value, most=2**20).encode(errors="backslashreplace").decode())
