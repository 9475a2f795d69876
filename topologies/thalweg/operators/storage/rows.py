"""The stored form of rows that a step keeps until the watermark has passed them.

A stored row is the MessagePack array `[key, value, time, [topic, partition], offset, headers]`. Its key and value are
bytes in stored form, or nil. The value is encoded as the row arrives, so nothing that happens to the object later can
reach the store. Headers are a map. If a name repeats or a value is null, the map also holds the whole list, as
MessagePack under the name `_WHOLE_LIST`.

A *keyless* row is for an entry whose own key has the row's. It holds the row's source watermark in that place.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat
from operator import contains, gt
from typing import Any, Final, TypeAlias, TypeVar

from msgspec import msgpack

from thalweg.core.batch import Batch, SourcePartition
from thalweg.core.codec import Codec
from thalweg.core.headers import Header, HeaderList, Headers, has_lists
from thalweg.core.time import NO_TIME
from thalweg.core.verify import LARGEST_ENTRY, check_size
from thalweg.operators.isolation import apply
from thalweg.operators.nulls import drop_nulls, encode_present, has_null
from thalweg.operators.operator import BATCH_ROWS, LATE, MAIN, Rejecting, StepContext

T = TypeVar("T")

Row: TypeAlias = tuple[Any, Any, int, SourcePartition | None, int, dict[str, Any] | None]
KEY: Final = 0
SOURCE_WATERMARK: Final = 0
"""Takes the place of `KEY` in a keyless row."""
VALUE: Final = 1
TIME: Final = 2
SOURCE: Final = 3
OFFSET: Final = 4
HEADERS: Final = 5

_WHOLE_LIST: Final = "\0thalweg.headers"
"""No header that was read has this name, since Kafka's client ends a name at its first NUL."""
_decode_list: Final = msgpack.Decoder(list[Header]).decode


def passing_null(fn: Callable[[Any], T]) -> Callable[[Any], T | None]:
    return lambda value: None if value is None else fn(value)


def admit(ctx: StepContext, batch: Batch, unmatched: Callable[[Any], object] | None = None) -> Batch:
    """Returns the rows that a join or a pattern can use: those that have a key and a value, and are on time.

    A row with no key is dropped, unless `unmatched` is given. Then `unmatched` of its value is emitted at once.
    """
    batch = drop_nulls(ctx, batch, keys=unmatched is None)
    if unmatched is not None and has_null(batch.keys):
        keyless = [row for row, key in enumerate(batch.keys) if key is None]
        alone, batch = batch.take(keyless), batch.without(keyless)
        alone, results = apply(ctx, unmatched, alone, alone.values)
        ctx.emit(alone.with_values(results))
    return on_time(ctx, batch)


def on_time(ctx: StepContext, batch: Batch) -> Batch:
    """Sends the late rows to `LATE`, and returns the rest."""
    return without_late(ctx, batch, rows_behind(batch, ctx.watermark))


def rows_behind(batch: Batch, watermark: int) -> list[int]:
    """Returns the rows whose time is below their source watermark or `watermark`. No other row can be late."""
    times, floors = batch.times, batch.source_watermarks
    if not times or (watermark <= min(times) and not any(map(gt, floors, times))):
        return []
    return [row for row, (at, floor) in enumerate(zip(times, floors, strict=True)) if at < floor or at < watermark]


def without_late(ctx: StepContext, batch: Batch, late: list[int]) -> Batch:
    if not late:
        return batch
    ctx.emit(batch.take(late), LATE)
    return batch.without(late)


def to_rows(ctx: Rejecting, batch: Batch, codec: Codec[Any], *, keyless: bool = False) -> tuple[Batch, list[Row]]:
    """Rejects the rows that cannot be stored. Returns those that are left, and their stored form."""
    batch, values = encode_present(ctx, codec, batch, batch.values)
    # Keys and headers add to a value's size, but cannot matter while it is far from the limit.
    if max(map(len, filter(None, values)), default=0) > LARGEST_ENTRY // 8:
        batch, rows = apply(ctx, _small_enough, batch, _rows(batch.keys, values, batch))
        values = [row[VALUE] for row in rows]
    return batch, keyless_rows(batch, values) if keyless else _rows(batch.keys, values, batch)


def keyless_rows(batch: Batch, values: list[Any]) -> list[Row]:
    """Returns a batch as keyless rows, given its values in stored form."""
    return _rows(batch.source_watermarks, values, batch)


def keyed_batch(keys: list[bytes], rows: Sequence[Row], values: list[Any]) -> Batch:
    """Does what `to_batch` does, for keyless rows."""
    batch = to_batch(rows, values)
    return replace(batch, keys=keys, source_watermarks=batch.keys)


def _rows(firsts: list[Any], values: list[Any], batch: Batch) -> list[Row]:
    headers: Any = batch.headers or repeat(None)
    if has_lists(batch.headers):
        headers = map(_stored_headers, headers)
    return list(zip(firsts, values, batch.times, batch.sources, batch.offsets, headers, strict=False))


def _small_enough(row: Row) -> Row:
    check_size(len(msgpack.encode(row, enc_hook=dict)))
    return row


def to_batch(rows: Sequence[Row], values: list[Any], source_watermarks: list[int] | None = None) -> Batch:
    """Returns results that take their key, time, origin and headers from `rows`, which must not be empty."""
    keys, _, times, sources, offsets, headers = map(list, zip(*rows, strict=True))
    source_watermarks = source_watermarks or [NO_TIME] * len(rows)
    if any(map(contains, filter(None, headers), repeat(_WHOLE_LIST))):
        headers = list(map(_restored_headers, headers))
    return Batch(keys, values, times, source_watermarks, sources, offsets, headers if any(headers) else None)


def with_origins(batch: Batch, places: list[int], rows: list[Row]) -> Batch:
    """Returns a batch whose rows at `places` take their time, origin and headers from `rows`, one or more."""
    given = to_batch(rows, rows)
    times, sources, offsets = batch.times.copy(), batch.sources.copy(), batch.offsets.copy()
    headers = list(batch.headers or repeat(None, len(batch)))
    origins = zip(given.times, given.sources, given.offsets, given.headers or repeat(None), strict=False)
    for at, origin in zip(places, origins, strict=True):
        times[at], sources[at], offsets[at], headers[at] = origin
    return replace(batch, times=times, sources=sources, offsets=offsets, headers=headers if any(headers) else None)


def _stored_headers(headers: Headers | None) -> Headers | None:
    return {**headers, _WHOLE_LIST: msgpack.encode(headers.pairs)} if isinstance(headers, HeaderList) else headers


def _restored_headers(stored: Headers | None) -> Headers | None:
    return HeaderList(_decode_list(stored[_WHOLE_LIST])) if stored and _WHOLE_LIST in stored else stored


def emit_all(ctx: StepContext, batch: Batch, output: int = MAIN) -> None:
    for start in range(0, len(batch), BATCH_ROWS):
        ctx.emit(batch if len(batch) <= BATCH_ROWS else batch.slice(start, start + BATCH_ROWS), output)


def emit_joined(ctx: StepContext, fn: Callable[..., object], leads: Batch, pairs: list[tuple[Any, Any]]) -> None:
    """Emits `fn` of each pair, as that row of `leads`. If `fn` raises, that row is rejected and no state is touched."""
    leads, results = apply(ctx, fn, leads, pairs, spread=True)
    emit_all(ctx, leads.with_values(results))
