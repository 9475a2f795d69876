"""Turns the records of a source partition into rows: decoded, timed and checked."""

from collections.abc import Callable
from dataclasses import replace
from itertools import repeat
from operator import countOf, mul, sub
from typing import Any, Final, TypeAlias, cast

import msgspec

from thalweg.broker.interface import Fetched
from thalweg.core.batch import Batch
from thalweg.core.codec import Codec, Registry, SerdeContext
from thalweg.core.errors import BadRecordError
from thalweg.core.headers import UnreadableHeaders
from thalweg.core.pausing import with_pauses
from thalweg.core.serdes import BYTES, TEXT
from thalweg.core.time import (
    CLEARLY_MILLIS,
    END_OF_TIME,
    LATEST_TIME,
    LOOKS_LIKE_SECONDS,
    NO_TIME,
    checked_time,
    epoch_millis,
    usable_timestamp,
)
from thalweg.operators.nulls import has_null
from thalweg.operators.plan import Source

Reject: TypeAlias = Callable[[int, Exception], bool]
"""Takes the number of a bad row. Says whether to go on without it, or to stop before it."""

_DOES_NOT_DECODE: Final = (msgspec.DecodeError, UnicodeError, RecursionError, BadRecordError)


class Decoder:
    """Decodes the records of one source, a whole batch at once unless one of them is bad."""

    def __init__(self, source: Source, registry: Registry | None) -> None:
        self._source = source
        self._key_on_topic = source.key.on_topic(SerdeContext(source.topic, "key", registry))
        self._decode_value = source.value.on_topic(SerdeContext(source.topic, "value", registry)).decode

    def decode(self, raw: Batch, now: int, reject: Reject) -> Batch:
        """`raw` has the topic's bytes and Kafka's timestamps. Tombstones stay, with their Kafka timestamp."""
        if self._source.tombstones and self._source.event_time is not None:
            raw = replace(raw, timestamps=list(raw.times))
        try:
            return self._all_good(raw, now)
        except Exception:
            return self._one_by_one(raw, now, reject)

    def with_usable_timestamps(self, rows: Batch) -> Batch:
        """Completes `Batch.timestamps`, and the times of tombstones, once the rows have their source watermarks."""
        source, stamps = self._source, cast("list[int]", rows.timestamps)
        if not stamps or not (source.trust_event_time or min(stamps) < CLEARLY_MILLIS.start or has_null(rows.values)):
            return rows
        times = list(rows.times)
        timestamps: list[int | None] = []
        for row, (value, stamp) in enumerate(zip(rows.values, stamps, strict=True)):
            # Where its timestamp is of no use, a tombstone is as new as the newest row before it in the partition.
            time = max(rows.source_watermarks[row] + source.out_of_order, 0) if value is None else times[row]
            usable = -1 if source.trust_event_time else usable_timestamp(stamp, time)
            if value is None:
                times[row] = time if usable < 0 else usable
            timestamps.append(None if value is None else END_OF_TIME if usable < 0 else usable)
        return replace(rows, times=times, timestamps=timestamps)

    def _all_good(self, raw: Batch, now: int) -> Batch:
        """The usual case, with no Python frame for a row. It may raise for a batch that has no fault."""
        source, keys = self._source, raw.keys
        if not all(raw.values) or UnreadableHeaders in map(type, raw.headers or ()):
            raise BadRecordError
        if source.key.verbatim:
            _check_verbatim(source.key, keys)
        else:
            stored = {key: self._stored_key(key) for key in set(keys)}
            keys = list(map(stored.__getitem__, keys))
        values = _mapped(self._decode_value, raw.values)
        if has_null(values):
            raise BadRecordError
        if source.processing_time:
            return Batch(keys, values, [now] * len(raw), raw.source_watermarks, raw.sources, raw.offsets, raw.headers)
        times = raw.times
        if source.event_time is not None:
            times = _mapped(source.event_time, values)
            if countOf(map(type, times), int) < len(times):
                times = list(map(epoch_millis, times))
        rows = Batch(keys, values, times, raw.source_watermarks, raw.sources, raw.offsets, raw.headers, raw.timestamps)
        lowest, highest = rows.time_span()
        clear_of_seconds = lowest >= LOOKS_LIKE_SECONDS.stop or highest < LOOKS_LIKE_SECONDS.start
        if lowest < 0 or not clear_of_seconds or highest > min(now + source.max_future, LATEST_TIME):
            raise BadRecordError
        if times is not raw.times and not source.trust_event_time and highest > min(raw.times) + source.max_future:
            stamps = raw.times
            if lowest >= LOOKS_LIKE_SECONDS.stop and all(map(LOOKS_LIKE_SECONDS.__contains__, stamps)):
                stamps = list(map(mul, stamps, repeat(1000)))
            if max(map(sub, times, stamps)) > source.max_future:
                raise BadRecordError
        return rows

    def _one_by_one(self, raw: Batch, now: int, reject: Reject) -> Batch:
        source = self._source
        good, keys, values, times = [], [], [], []
        for row, (key, data, timestamp) in enumerate(zip(raw.keys, raw.values, raw.times, strict=True)):
            try:
                if raw.headers and isinstance(raw.headers[row], UnreadableHeaders):
                    raise BadRecordError("the name of one of its headers is not UTF-8")
                key = self._stored_key(key)
                value = None if data is None else _decoded("value", self._decode_value, data)
                if source.processing_time or value is None:
                    time = now if source.processing_time else max(timestamp, 0)
                elif source.event_time is None and timestamp < 0:
                    raise BadRecordError("it has no Kafka timestamp; give the source an event_time")
                else:
                    given = timestamp if source.event_time is None else source.event_time(value)
                    try:
                        time = checked_time(given, -1 if source.trust_event_time else timestamp, now, source.max_future)
                    except ValueError as error:
                        raise BadRecordError(f"bad event time: {error}") from None
            except Exception as error:
                if reject(row, error):
                    continue
                break
            good.append(row)
            keys.append(key)
            values.append(value)
            times.append(time)
        return replace(raw.take(good), keys=keys, values=values, times=times)

    def _stored_key(self, data: bytes | None) -> bytes | None:
        key = None if data is None else _decoded("key", self._key_on_topic.decode, data)
        return None if key is None else self._source.key.encode(key)


def _check_verbatim(codec: Codec[Any], keys: list[bytes | None]) -> None:
    """Raises if a key that is stored as it comes does not decode."""
    present = list(filter(None, keys))
    if not (codec in (TEXT, BYTES) and b"".join(present).isascii()):
        codec.decode_all(present)


def _mapped(fn: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    # Decoding is so quick that to look at the clock more often would show.
    results = list(map(fn, with_pauses(items, between_checks=256)))
    if len(results) < len(items):
        raise BadRecordError  # `map` takes a function's StopIteration for its own end
    return results


def _decoded(part: str, decode: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        return decode(data)
    except _DOES_NOT_DECODE as error:
        raise BadRecordError(f"its {part} does not decode ({error})") from None


def raw_batch(fetched: Fetched, start: int, stop: int) -> Batch:
    """Returns some fetched records as rows, with the topic's bytes and Kafka's timestamps."""
    records, count = fetched.records, len(fetched.offsets)
    source = (fetched.partition.topic, fetched.partition.number)
    whole = Batch(records.keys, records.values, records.timestamps, [], [], fetched.offsets, records.headers)
    raw = whole if stop - start == count else whole.slice(start, stop)
    return replace(raw, source_watermarks=[NO_TIME] * len(raw), sources=[source] * len(raw))
