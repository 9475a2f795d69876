"""The `join_stream` join, which gives every pair of two streams' records that have the same key.

With a TTL, two rows are a pair if neither had expired for the other: if each one's time plus the TTL is after the
other's time and the other's source watermark. That does not depend on which came first, and a row is deleted only when
the step's watermark, which no source watermark is behind, shows that no partner can still come.

Rows are stored keyless. A row costs one lookup and changes one entry, unless the other side has many rows of its key.

- Section 0 maps a key to its `PairsHead`, which has the newest few rows of each side.
- Section 1 has the older ones, in chunks that never change: the length-led key, the side, the latest time in the chunk
  and a serial number map to a list of rows.
- Sections 2 and 3 say when to check those two for expiry, if there is a TTL: a time, and then the entry's key.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, repeat
from operator import ge, gt, itemgetter
from typing import Any, Final

from msgspec import Struct, structs

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.sizes import size_of
from thalweg.operators.nulls import drop_nulls
from thalweg.operators.operator import (
    BATCH_BYTES,
    BATCH_ROWS,
    Operator,
    OperatorSpec,
    Reads,
    Section,
    Sections,
    StepContext,
)
from thalweg.operators.storage.codecs import PRESENT, Packed
from thalweg.operators.storage.expiry import ExpiryIndex
from thalweg.operators.storage.keys import (
    key_after_time,
    length_led_key,
    length_led_key_after_time,
    pack_key,
    pack_sequence,
    pack_time,
    unpack_key,
    whole_key,
)
from thalweg.operators.storage.portions import rows_that_fit
from thalweg.operators.storage.rows import (
    HEADERS,
    SOURCE_WATERMARK,
    TIME,
    VALUE,
    Row,
    emit_joined,
    to_rows,
    with_origins,
)
from thalweg.state.disk import after_prefix

LEFT: Final = 0
_SIDES: Final = (b"\0", b"\1")

_HEAD_BYTES: Final = 2048
"""Bounds each side of a head, and so what is written again when a key gets one more row."""
_CHUNK_BYTES: Final = 32 * 1024
"""Only the rows that a busy key gets in one batch fill a chunk. An entry costs far more to write than a row in it."""
_ROW_OVERHEAD: Final = 48

_time_of: Final = itemgetter(TIME)
_value_of: Final = itemgetter(VALUE)
_floor_of: Final = itemgetter(SOURCE_WATERMARK)


class PairsHead(Struct, array_like=True, gc=False):
    """One key's newest rows. It is stored as a MessagePack array, and each list is for the left side and the right."""

    rows: list[list[Row]]
    sizes: list[int]
    """About how many bytes those rows take."""
    chunks: list[int]
    """How many chunks have been made."""
    latest: int
    """The latest time of any row, in the chunks too."""


_HEADS: Final = Section(0, Packed[PairsHead](PairsHead), whole_key)
_CHUNKS: Final = Section(1, Packed[list[Row]](list[Row]), length_led_key)
_HEAD_EXPIRIES: Final = Section(2, PRESENT, key_after_time)
_CHUNK_EXPIRIES: Final = Section(3, PRESENT, length_led_key_after_time)


@dataclass(frozen=True)
class PairsSpec(OperatorSpec):
    """A `join_stream` join. `values` has the left side's codec and then the right's, and `ttl` is in milliseconds."""

    reorders_ties = True

    name: str
    values: tuple[Codec[Any], Codec[Any]]
    fn: Callable[[Any, Any], object]
    ttl: int | None

    @property
    def goes_by_watermark(self) -> bool:
        return self.ttl is not None

    def build(self, ctx: StepContext) -> Operator:
        return PairsJoin(ctx, self)

    def sections(self) -> Sections:
        return {self.name: (_HEADS, _CHUNKS, _HEAD_EXPIRIES, _CHUNK_EXPIRIES)}

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        def readable(side: int, rows: list[Row]) -> list[Row]:
            return [row for row in rows if reads(self.values[side].decode, row[VALUE])]

        if section is _HEADS:
            return structs.replace(entry, rows=[readable(side, rows) for side, rows in enumerate(entry.rows)])
        if section is _CHUNKS:
            return readable(key[unpack_key(key)[1]], entry) or None
        return entry


class PairsJoin(Operator):
    """Stores each row, and emits it with each row of the other side that came before it."""

    def __init__(self, ctx: StepContext, spec: PairsSpec) -> None:
        super().__init__(ctx)
        self._spec = spec
        self._heads, self._chunks = ctx.store(spec.name, _HEADS), ctx.store(spec.name, _CHUNKS)
        self._head_expiries = ExpiryIndex(ctx.store(spec.name, _HEAD_EXPIRIES))
        self._chunk_expiries = ExpiryIndex(ctx.store(spec.name, _CHUNK_EXPIRIES))

    def process(self, batch: Batch, port: int) -> None:
        batch = self._unexpired(drop_nulls(self.ctx, batch))
        batch, rows = to_rows(self.ctx, batch, self._spec.values[port], keyless=True)
        by_key: defaultdict[bytes, list[Row]] = defaultdict(list)
        for key, row in zip(batch.keys, rows, strict=True):
            by_key[key].append(row)
        found = zip(by_key.items(), self._heads.get_many(list(by_key)), strict=True)
        heads = {key: self._add(key, head, own, port) for (key, own), head in found}
        self._heads.put_many(heads.items())
        for arrivals, partners in self._pairs(batch, heads, port):
            self._emit(batch, rows, arrivals, partners, port)

    def on_watermark(self, limit: int) -> bool:
        if (ttl := self._spec.ttl) is None:
            return True
        watermark = self.ctx.watermark
        # A head must outlast its chunks, or the key's next chunk could get the serial number of one that is left.
        self._chunks.delete_many(self._chunk_expiries.take_due(watermark, limit))
        if self._chunk_expiries.has_due(watermark):
            return False
        self._head_expiries.sweep(self._heads, lambda head: head.latest + ttl, watermark, limit)
        return not self._head_expiries.has_due(watermark)

    def _unexpired(self, batch: Batch) -> Batch:
        ttl, watermark = self._spec.ttl, self.ctx.watermark
        if ttl is None or not batch or min(batch.times) + ttl > max(watermark, *batch.source_watermarks):
            return batch
        rows = enumerate(zip(batch.times, batch.source_watermarks, strict=True))
        kept = batch.take([row for row, (time, floor) in rows if time + ttl > floor and time + ttl > watermark])
        self.ctx.drop("expired", len(batch) - len(kept))
        return kept

    def _add(self, key: bytes, head: PairsHead | None, rows: list[Row], side: int) -> PairsHead:
        """Stores one key's new rows, and returns its head."""
        size, latest = 0, rows[0][TIME]
        for row in rows:
            size += len(row[VALUE]) + _ROW_OVERHEAD
            if row[HEADERS]:
                size += size_of((), (), [row[HEADERS]])
            if row[TIME] > latest:
                latest = row[TIME]
        if head is None:
            head = PairsHead([[], []], [0, 0], [0, 0], latest)
            if self._spec.ttl is not None:
                self._head_expiries.schedule(key, latest + self._spec.ttl)
        elif latest > head.latest:
            head.latest = latest
        head.rows[side] += rows
        head.sizes[side] += size
        if head.sizes[side] > _HEAD_BYTES:
            for chunk in [head.rows[side]] if head.sizes[side] <= _CHUNK_BYTES else _chunks(head.rows[side]):
                self._add_chunk(key, head, side, chunk)
            head.rows[side], head.sizes[side] = [], 0
        return head

    def _add_chunk(self, key: bytes, head: PairsHead, side: int, rows: list[Row]) -> None:
        latest = max(map(_time_of, rows))
        name = pack_key(key) + _SIDES[side] + pack_time(latest) + pack_sequence(head.chunks[side])
        head.chunks[side] += 1
        self._chunks.put(name, rows)
        if self._spec.ttl is not None:
            self._chunk_expiries.schedule(name, latest + self._spec.ttl)

    def _pairs(self, batch: Batch, heads: dict[bytes, PairsHead], side: int) -> Iterator[tuple[list[int], list[Row]]]:
        """Yields pairs in two columns, about a batch at a time: the number of a row of `batch`, and a stored row."""
        other, ttl = 1 - side, self._spec.ttl
        yield from _pairs_with_newest(batch.keys, {key: head.rows[other] for key, head in heads.items()})
        with_chunks: dict[bytes, list[int]] = {key: [] for key, head in heads.items() if head.chunks[other]}
        for row in compress(range(len(batch)), map(with_chunks.__contains__, batch.keys)) if with_chunks else ():
            with_chunks[batch.keys[row]].append(row)
        arrivals: list[int]
        partners: list[Row]
        arrivals, partners, bytes_read = [], [], self._chunks.bytes_read
        for key, rows in with_chunks.items():
            rows.sort(key=batch.times.__getitem__)
            times = [batch.times[row] for row in rows]
            prefix = pack_key(key) + _SIDES[other]
            start = prefix if ttl is None else prefix + pack_time(times[0] - ttl + 1)
            for _, chunk in self._chunks.items(start, after_prefix(prefix)):
                for partner in chunk:
                    near = rows
                    if ttl is not None:
                        time = partner[TIME]
                        near = rows[bisect_left(times, time - ttl + 1) : bisect_left(times, time + ttl)]
                    arrivals += near
                    partners += [partner] * len(near)
                    if len(partners) >= BATCH_ROWS or self._chunks.bytes_read - bytes_read >= BATCH_BYTES:
                        yield arrivals, partners
                        arrivals, partners, bytes_read = [], [], self._chunks.bytes_read
        yield arrivals, partners

    def _emit(self, batch: Batch, rows: list[Row], arrivals: list[int], partners: list[Row], side: int) -> None:
        if (ttl := self._spec.ttl) is not None:
            alive = [
                (a[TIME] if a[TIME] < b[TIME] else b[TIME]) + ttl
                > max(a[TIME], b[TIME], a[SOURCE_WATERMARK], b[SOURCE_WATERMARK])
                for a, b in zip(map(rows.__getitem__, arrivals), partners, strict=True)
            ]
            if not all(alive):
                arrivals, partners = list(compress(arrivals, alive)), list(compress(partners, alive))
        for start in range(0, len(arrivals), BATCH_ROWS):
            numbers, theirs = arrivals[start : start + BATCH_ROWS], partners[start : start + BATCH_ROWS]
            while numbers:
                count = self._emit_some(batch, rows, numbers, theirs, side)
                numbers, theirs = numbers[count:], theirs[count:]

    def _emit_some(self, batch: Batch, rows: list[Row], arrivals: list[int], partners: list[Row], side: int) -> int:
        """Emits as many of these pairs as fill a batch, and returns how many that was."""
        encoded = list(map(_value_of, partners))
        count = rows_that_fit([rows[row][VALUE] for row in arrivals], encoded, None)
        encoded, partners, ours = encoded[:count], partners[:count], batch.take(arrivals[:count])
        distinct = list(dict.fromkeys(encoded))
        decoded = dict(zip(distinct, self._spec.values[1 - side].decode_all(distinct), strict=True))
        theirs = list(map(decoded.__getitem__, encoded))
        lefts, rights = (ours.values, theirs) if side == LEFT else (theirs, ours.values)
        pairs = list(zip(lefts, rights, strict=True))
        emit_joined(self.ctx, self._spec.fn, _leads(ours, partners, pairs, side), pairs)
        return count


def _chunks(rows: list[Row]) -> Iterator[list[Row]]:
    """Cuts rows into runs of up to `_CHUNK_BYTES`. A row that is larger stands alone."""
    start = filled = 0
    for at, row in enumerate(rows):
        size = len(row[VALUE]) + _ROW_OVERHEAD + (size_of((), (), [row[HEADERS]]) if row[HEADERS] else 0)
        if filled and filled + size > _CHUNK_BYTES:
            yield rows[start:at]
            start, filled = at, 0
        filled += size
    yield rows[start:]


def _pairs_with_newest(keys: list[bytes], newest: dict[bytes, list[Row]]) -> Iterator[tuple[list[int], list[Row]]]:
    """Yields what `_pairs` does, for the partners that are in the keys' heads."""
    most = max(map(len, newest.values()), default=0)
    step = BATCH_ROWS // max(most, 1) or 1
    for start in range(0, len(keys) if most else 0, step):
        partners = list(map(newest.__getitem__, keys[start : start + step]))
        numbers = range(start, start + len(partners))
        repeated = chain.from_iterable(map(repeat, numbers, map(len, partners)))
        yield list(compress(numbers, partners) if most == 1 else repeated), list(chain.from_iterable(partners))


def _leads(ours: Batch, partners: list[Row], pairs: list[tuple[Any, Any]], side: int) -> Batch:
    """Returns a row for each pair, with the time, origin and headers of its later row; of two at once, the left."""
    # Whichever came second, the step's watermark was not past its source watermark, or else not past its time.
    floors = [a if a > b else b for a, b in zip(ours.source_watermarks, map(_floor_of, partners), strict=True)]
    leads = Batch(ours.keys, pairs, ours.times, floors, ours.sources, ours.offsets, ours.headers)
    later = list(compress(range(len(ours)), map(gt if side == LEFT else ge, map(_time_of, partners), ours.times)))
    return with_origins(leads, later, [partners[at] for at in later]) if later else leads
