"""The `near` join of two streams.

Time is cut into buckets as wide as the join's range, so a row's partners lie in its own bucket or in one neighbour.
Most keys have few rows in a bucket, and then a row costs two lookups and changes one entry, which its partners share.

- Section 0: the bucket's number, then the length-led key, maps to `[left rows, right rows, left overflow, right
  overflow]`: the first few small rows of each side, and how many more there are.
- Section 1 has those others, one an entry: the bucket's key, the side, the row's time and a serial number.
- Section 2 has an entry for each time at which a key has unmatched rows on a side that the join keeps: the last time
  at which a partner may come, the side and the key. Such rows have the same partners, so one entry serves them all.

A bucket is deleted once no row that is on time can reach it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, Final, TypeAlias

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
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
from thalweg.operators.owners import KeyPart
from thalweg.operators.storage.codecs import PRESENT, Packed
from thalweg.operators.storage.keys import (
    TIME_SIZE,
    length_led_key_after_time,
    pack_key,
    pack_sequence,
    pack_time,
    unpack_key,
    unpack_time,
)
from thalweg.operators.storage.rows import HEADERS, KEY, TIME, VALUE, Row, admit, emit_joined, to_batch, to_rows
from thalweg.operators.storage.time_queue import TimeQueue

LEFT: Final = 0
RIGHT: Final = 1
_SIDES: Final = (b"\0", b"\1")

Bucket: TypeAlias = tuple[list[Row], list[Row], int, int]
_OVERFLOW: Final = 2
"""A side's overflow count is this far after its rows."""

# Together these bound what is written again when a bucket changes.
_INLINE_ROWS: Final = 16
_INLINE_BYTES: Final = 1024

_time_of: Final = itemgetter(TIME)

_BUCKETS: Final = Section(0, Packed[Bucket](Bucket), length_led_key_after_time)
_OVERFLOW_ROWS: Final = Section(1, Packed[Row](Row), length_led_key_after_time)
_UNMATCHED: Final = Section(2, PRESENT, KeyPart(lambda entry: entry[TIME_SIZE + 1 :]))


@dataclass(frozen=True)
class NearSpec(OperatorSpec):
    """A `near` join. Each pair of fields is for the left side and then the right, and times are in milliseconds."""

    waits_for_watermark = True
    reorders_ties = True

    name: str
    values: tuple[Codec[Any], Codec[Any]]
    fn: Callable[[Any, Any], object]
    before: int
    after: int
    keeps_unmatched: tuple[bool, bool]

    @property
    def waits(self) -> tuple[int, int]:
        """How long after a row of each side its partner may come."""
        return self.after, self.before

    def build(self, ctx: StepContext) -> Operator:
        return NearJoin(ctx, self)

    def sections(self) -> Sections:
        return {self.name: (_BUCKETS, _OVERFLOW_ROWS, _UNMATCHED)}

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        if section is _OVERFLOW_ROWS:
            side = key[unpack_key(key, TIME_SIZE)[1]]
            return entry if reads(self.values[side].decode, entry[VALUE]) else None
        if section is _BUCKETS:
            sides = (
                [row for row in entry[side] if reads(self.values[side].decode, row[VALUE])] for side in (LEFT, RIGHT)
            )
            return (*sides, *entry[_OVERFLOW:])
        return entry


class NearJoin(Operator):
    """Emits each pair as its second row arrives, and each unmatched row once no partner can still come."""

    def __init__(self, ctx: StepContext, spec: NearSpec) -> None:
        super().__init__(ctx)
        self._spec = spec
        self._bucket_span = spec.before + spec.after + 1
        self._buckets = TimeQueue(ctx.store(spec.name, _BUCKETS))
        self._overflow = TimeQueue(ctx.store(spec.name, _OVERFLOW_ROWS))
        self._unmatched = TimeQueue(ctx.store(spec.name, _UNMATCHED))

    def process(self, batch: Batch, port: int) -> None:
        spec = self._spec
        unmatched = (lambda value: spec.fn(*_alone(value, port))) if spec.keeps_unmatched[port] else None
        batch, rows = to_rows(self.ctx, admit(self.ctx, batch, unmatched), spec.values[port])
        self._emit_matches(batch, self.matched_by(batch, rows), port)

    def matched_by(self, batch: Batch, rows: list[Row]) -> list[Row]:
        """Returns the stored form of a batch, with whatever partners must share as the key of each row."""
        return rows

    def emit(self, leads: Batch, pairs: list[tuple[Any, Any]]) -> None:
        """Emits the result of each pair. `leads` has the keys that `matched_by` gave."""
        emit_joined(self.ctx, self._spec.fn, leads, pairs)

    def on_watermark(self, limit: int) -> bool:
        if not self._emit_unmatched(limit):
            return False
        first_needed = (self.ctx.watermark - max(self._spec.waits)) // self._bucket_span
        swept = len(self._buckets.pop_due(first_needed, limit))
        self._overflow.pop_due(first_needed, limit - swept)
        return min(self._buckets.next_time(), self._overflow.next_time()) >= first_needed

    def _emit_matches(self, batch: Batch, rows: list[Row], side: int) -> None:
        spec, other = self._spec, 1 - side
        decode = spec.values[other].decode
        leads: list[Row] = []
        lead_values: list[Any] = []
        pairs: list[tuple[Any, Any]] = []
        source_watermarks: list[int] = []
        unmatched: dict[bytes, bool] = {}
        found: dict[tuple[int, bytes], None] = {}
        arrivals = zip(rows, self._add(rows, side), batch.values, batch.source_watermarks, strict=True)
        room = BATCH_BYTES
        for row, partners, value, source_watermark in arrivals:
            partner = None
            for partner in partners:
                partner_value = decode(partner[VALUE])
                pairs.append((value, partner_value) if side == LEFT else (partner_value, value))
                # The later row gives the result its time, origin and headers; of two at once, the left.
                leads_itself = row[TIME] >= partner[TIME] if side == LEFT else row[TIME] > partner[TIME]
                leads.append(row if leads_itself else partner)
                lead_values.append(value if leads_itself else partner_value)
                source_watermarks.append(source_watermark)
                if spec.keeps_unmatched[other]:
                    found[partner[TIME], row[KEY]] = None
                room -= len(row[VALUE]) + len(partner[VALUE])
                if room <= 0 or len(leads) >= BATCH_ROWS:
                    self.emit(to_batch(leads, lead_values, source_watermarks), pairs)
                    leads, lead_values, pairs, source_watermarks, room = [], [], [], [], BATCH_BYTES
            if partner is None and spec.keeps_unmatched[side]:
                unmatched[self._unmatched_key(side, row[TIME], row[KEY])] = True
        if leads:
            self.emit(to_batch(leads, lead_values, source_watermarks), pairs)
        self._unmatched.put_many(unmatched)
        matched = [self._unmatched_key(other, time, key) for time, key in found]
        for key, was_waiting in zip(matched, self._unmatched.store.get_many(matched), strict=True):
            if was_waiting:
                self._unmatched.remove(key)

    def _add(self, rows: list[Row], side: int) -> Iterator[Iterable[Row]]:
        """Stores each row, and yields its partners."""
        span, other = self._bucket_span, 1 - side
        ahead, back = self._spec.waits[side], self._spec.waits[other]
        keys = [pack_key(row[KEY]) for row in rows]
        numbers = [(row[TIME] - back) // span for row in rows]
        packed = {number: pack_time(number) for first in set(numbers) for number in (first, first + 1)}
        earlier = [packed[number] + key for number, key in zip(numbers, keys, strict=True)]
        later = [packed[number + 1] + key for number, key in zip(numbers, keys, strict=True)]
        names = earlier + later
        buckets = {
            name: bucket for name, bucket in zip(names, self._buckets.store.get_many(names), strict=True) if bucket
        }
        overflows = self._read_overflows(buckets, rows, earlier, later, side)
        changed: dict[bytes, Bucket] = {}
        for row, number, first, second in zip(rows, numbers, earlier, later, strict=True):
            time = row[TIME]
            low, high = time - back, time + ahead
            partners: Any = []
            for name in (first, second):
                bucket: Any = buckets.get(name)
                if bucket is None:
                    continue
                if bucket[other]:
                    inline = [partner for partner in bucket[other] if low <= partner[TIME] <= high]
                    partners = chain(partners, inline) if partners else inline
                if name in overflows:
                    more = overflows[name]
                    within = more[bisect_left(more, low, key=_time_of) : bisect_right(more, high, key=_time_of)]
                    partners = chain(partners, within)
                elif bucket[_OVERFLOW + other]:
                    partners = chain(partners, self._overflow_rows(name, other, low, high))
            name = first if time // span == number else second
            bucket = buckets.get(name) or ([], [], 0, 0)
            size = len(row[KEY]) + len(row[VALUE]) + (_size_of(headers) if (headers := row[HEADERS]) else 0)
            if size <= _INLINE_BYTES and len(bucket[side]) < _INLINE_ROWS:
                bucket[side].append(row)
            else:
                serial = pack_sequence(bucket[_OVERFLOW + side])
                self._overflow.put(name + _SIDES[side] + pack_time(time) + serial, row)
                bucket = (bucket[0], bucket[1], bucket[2] + (side == LEFT), bucket[3] + (side == RIGHT))
            buckets[name] = changed[name] = bucket
            yield partners
        self._buckets.put_many(changed)

    def _read_overflows(
        self, buckets: dict[bytes, Bucket], rows: list[Row], earlier: list[bytes], later: list[bytes], side: int
    ) -> dict[bytes, list[Row]]:
        """Returns, by bucket and in time order, the other side's overflow rows that pair with any of `rows`.

        That saves a scan for each row. Once they are as large as a few batches, the buckets that are left are left out.
        """
        other = 1 - side
        ahead, back = self._spec.waits[side], self._spec.waits[other]
        overflow_of = itemgetter(_OVERFLOW + other)
        times: dict[bytes, list[int]] = {name: [] for name, bucket in buckets.items() if overflow_of(bucket)}
        if times:
            for name, row in zip(earlier + later, rows + rows, strict=True):
                if name in times:
                    times[name].append(row[TIME])
        overflows: dict[bytes, list[Row]] = {}
        room = 4 * BATCH_BYTES
        for name, at in times.items():
            read = []
            for low, high in _ranges(at, back, ahead):
                for row in self._overflow_rows(name, other, low, high):
                    room -= len(row[VALUE]) + (_size_of(headers) if (headers := row[HEADERS]) else 0)
                    if room < 0:
                        return overflows
                    read.append(row)
            overflows[name] = read
        return overflows

    def _overflow_rows(self, bucket: bytes, side: int, low: int, high: int) -> Iterator[Row]:
        prefix = bucket + _SIDES[side]
        return (row for _, row in self._overflow.store.items(prefix + pack_time(low), prefix + pack_time(high + 1)))

    def _emit_unmatched(self, limit: int) -> bool:
        spec, watermark = self._spec, self.ctx.watermark
        rows: list[Row] = []
        pairs: list[tuple[Any, Any]] = []
        room = BATCH_BYTES
        while limit > 0 and self._unmatched.next_time() < watermark:
            entry, _ = self._unmatched.pop()
            side = entry[TIME_SIZE]
            time = unpack_time(entry) - spec.waits[side]
            name = pack_time(time // self._bucket_span) + pack_key(entry[TIME_SIZE + 1 :])
            bucket: Any = self._buckets.store.get(name)
            alone: Iterable[Row] = [row for row in bucket[side] if row[TIME] == time]
            if bucket[_OVERFLOW + side]:
                alone = chain(alone, self._overflow_rows(name, side, time, time))
            for row in alone:
                rows.append(row)
                pairs.append(_alone(spec.values[side].decode(row[VALUE]), side))
                limit, room = limit - 1, room - len(row[VALUE])
                if room <= 0:
                    self._emit_alone(rows, pairs)
                    rows, pairs, room, limit = [], [], BATCH_BYTES, 0
        self._emit_alone(rows, pairs)
        return limit > 0

    def _emit_alone(self, rows: list[Row], pairs: list[tuple[Any, Any]]) -> None:
        if rows:
            values = [right if left is None else left for left, right in pairs]
            self.emit(to_batch(rows, values), pairs)

    def _unmatched_key(self, side: int, time: int, key: bytes) -> bytes:
        return pack_time(time + self._spec.waits[side]) + _SIDES[side] + key


def _alone(value: object, side: int) -> tuple[object, object]:
    return (value, None) if side == LEFT else (None, value)


def _size_of(headers: dict[str, Any]) -> int:
    return sum(len(value or b"") for value in headers.values())


def _ranges(times: list[int], back: int, ahead: int) -> Iterator[tuple[int, int]]:
    """Yields the union of the ranges around `times`, in order, as the fewest closed ranges."""
    times = sorted(times)
    first = last = times[0]
    for time in times:
        if time - back > last + ahead + 1:
            yield first - back, last + ahead
            first = time
        last = time
    yield first - back, last + ahead
