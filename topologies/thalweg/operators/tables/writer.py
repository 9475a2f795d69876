"""The step that owns a table's store."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final, TypeAlias, cast

from thalweg.core.batch import Batch
from thalweg.core.time import END_OF_TIME
from thalweg.operators.aggregators.packed_sets import with_packed_sets
from thalweg.operators.aggregators.partials import decode_partials, merger_of
from thalweg.operators.isolation import STOPS_THE_APP, RowsFailedError, isolate_failures
from thalweg.operators.nulls import drop_nulls, has_null, with_nulls
from thalweg.operators.operator import Operator, OperatorSpec, Reads, Section, Sections, StepContext
from thalweg.operators.storage.expiry import ExpiryIndex
from thalweg.operators.storage.keys import TIME_SIZE, unpack_time
from thalweg.operators.storage.writes import LastWrites, Write, successor
from thalweg.operators.tables.rows import DEADLINES, ROWS, WRITES, TableFormat, stamped_row
from thalweg.operators.tables.withheld import WITHHELD

REPLACED: Final = 2
"""The output that views read. It has each changed key with the row that it had before; `MAIN` has the new values."""


@dataclass(frozen=True)
class TableSpec(OperatorSpec):
    """A step that keeps one accumulator for each key, as a table."""

    takes_back = emits_changes = True

    table: TableFormat

    @property
    def goes_by_watermark(self) -> bool:
        return self.table.stamped

    def build(self, ctx: StepContext) -> Operator:
        return StampedTableWriter(ctx, self) if self.table.stamped else TableWriter(ctx, self)

    def sections(self) -> Sections:
        own = (ROWS, DEADLINES, WRITES, WITHHELD) if self.table.stamped else (ROWS, WITHHELD)
        return {self.table.name: (*own, *self.table.aggregator.sections)}

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        if section is ROWS and not reads(self.table.aggregator.read, self.table.encoded_values([entry])[0]):
            return None
        return entry if self.table.aggregator.is_readable(section, entry, reads) else None


class LatestTableSpec(TableSpec):
    """A table of each key's latest value, in which a null value deletes the key."""

    keeps_latest_rows = True

    def live_keys(self, entries: Sequence[tuple[bytes, bytes]]) -> Iterable[bytes]:
        values = self.table.encoded_values([row for _, row in entries])
        return [key for (key, _), value in zip(entries, values, strict=True) if value is not None]


@dataclass(slots=True)
class _Changes:
    """What a batch would do to a table. Each list has one entry for each key that changed."""

    causes: list[int]
    """The last row of the batch that changed the key."""
    before: list[bytes | None]
    after: list[bytes | None]
    values: list[Any]
    outdated: int = 0
    """How many rows a versioned table ignored, as it had a newer one."""
    writes: dict[bytes, Write] = field(default_factory=dict)


_Add: TypeAlias = Callable[[Batch, dict[bytes, bytes | None], dict[bytes, Any]], _Changes]


class TableWriter(Operator):
    """Adds each batch to the table, and then emits one change for each key that the batch touched."""

    def __init__(self, ctx: StepContext, spec: TableSpec) -> None:
        super().__init__(ctx)
        table = spec.table
        self._table = table = table if table.stamped else replace(table, aggregator=with_packed_sets(table.aggregator))
        self._aggregator = table.aggregator.open([ctx.store(table.name, each) for each in table.aggregator.sections])
        self._elements = self._aggregator.elements
        self._merger = merger_of(self._aggregator)
        self._takes_nulls = spec.keeps_latest_rows
        self._rows = ctx.store(spec.table.name, ROWS)

    def process(self, batch: Batch, port: int) -> None:
        self._apply(drop_nulls(self.ctx, batch, values=not self._takes_nulls), self._add)

    def merge_partials(self, batch: Batch) -> int:
        self._apply(batch, self._merge)
        return 0

    def _apply(self, batch: Batch, add: _Add) -> None:
        attempt, originals = partial(self._changes, add), self._aggregator.originals(batch.values)
        for part, changes in isolate_failures(self.ctx, batch, attempt, originals):
            changed = part if len(changes.causes) == len(part) else part.take(changes.causes)
            self._write(changed.keys, changes)
            self.ctx.drop("old-version", changes.outdated)
            self.ctx.emit(changed.with_values(changes.values))
            self.ctx.emit(changed.with_values(changes.before), REPLACED)
        if self._elements:
            self._elements.sweep(len(batch))

    def on_watermark(self, limit: int) -> bool:
        return self._elements is None or self._elements.sweep(limit)

    def present_rows(self, batch: Batch) -> list[Any]:
        return self._table.values(self._rows.get_many(batch.keys), [self.ctx.watermark] * len(batch))

    def query(self, store: str, key: bytes) -> object:
        return self._table.values([self._rows.get(key)], [self.ctx.watermark])[0]

    def _changes(self, add: _Add, batch: Batch) -> _Changes:
        """Adds a batch to freshly decoded accumulators, so a failure leaves the store as it was."""
        keys = list(dict.fromkeys(batch.keys))
        rows = self._rows.get_many(keys)
        decoded = self._table.accumulators(rows)
        with self._elements.attempt() if self._elements else nullcontext():
            return add(batch, dict(zip(keys, rows, strict=True)), dict(zip(keys, decoded, strict=True)))

    def _add(self, batch: Batch, rows: dict[bytes, bytes | None], accumulators: dict[bytes, Any]) -> _Changes:
        self._aggregator.add_all(accumulators, batch.keys, self._aggregator.items(batch))
        return self._gather(batch, rows, accumulators, dict(zip(batch.keys, range(len(batch)), strict=True)))

    def _merge(self, batch: Batch, rows: dict[bytes, bytes | None], accumulators: dict[bytes, Any]) -> _Changes:
        assert self._merger
        self._merger.add_all(accumulators, batch.keys, decode_partials(self._merger, batch.values))
        return self._gather(batch, rows, accumulators, dict(zip(batch.keys, range(len(batch)), strict=True)))

    def _gather(
        self, batch: Batch, rows: dict[bytes, bytes | None], accumulators: dict[bytes, Any], last_rows: dict[bytes, int]
    ) -> _Changes:
        if len(last_rows) == len(batch):  # Each row has a key of its own, so all are in order already.
            causes, before, values = list(last_rows.values()), list(rows.values()), list(accumulators.values())
        else:
            causes = sorted(last_rows.values())
            keys = list(map(batch.keys.__getitem__, causes))
            before, values = list(map(rows.__getitem__, keys)), list(map(accumulators.__getitem__, keys))
        present = [each for each in values if each is not None] if has_null(values) else values
        after: list[Any] = self._aggregator.encode_all(present)
        results = self._aggregator.results(present)
        if present is not values:
            after, results = with_nulls(after, values), with_nulls(results, values)
        return _Changes(causes, before, after, results)

    def _write(self, keys: list[bytes], changes: _Changes) -> None:
        if all(changes.after):
            self._rows.put_many(zip(keys, cast("list[bytes]", changes.after), strict=True))
            return
        rows = dict(zip(keys, changes.after, strict=True))
        self._rows.put_many([(key, row) for key, row in rows.items() if row is not None])
        self._rows.delete_many([key for key, row in rows.items() if row is None])


class StampedTableWriter(TableWriter):
    """Writes a table that has a TTL or a history. Its rows hold the time of their last write."""

    def __init__(self, ctx: StepContext, spec: TableSpec) -> None:
        super().__init__(ctx, spec)
        self._deadlines = ExpiryIndex(ctx.store(spec.table.name, DEADLINES), marker=b"\0")
        self._writes = LastWrites(ctx, spec.table.name, WRITES)

    def on_watermark(self, limit: int) -> bool:
        swept = self._deadlines.sweep(self._rows, self._table.deadline, self.ctx.watermark, limit)
        if swept and self._table.history is not None:
            self._writes.forget(key for _, key, _ in swept)
        # A deletion that a versioned table remembered has been emitted already.
        if expired := sorted((deadline, key, row) for deadline, key, row in swept if row[TIME_SIZE]):
            times, keys, rows = map(list, zip(*expired, strict=True))
            if self._elements:
                self._aggregator.discard(self._table.accumulators(rows))
            self.ctx.emit(Batch.released(keys, [None] * len(keys), times))
            self.ctx.emit(Batch.released(keys, rows, times), REPLACED)
        return super().on_watermark(limit) and not self._deadlines.has_due(self.ctx.watermark)

    def _add(self, batch: Batch, rows: dict[bytes, bytes | None], accumulators: dict[bytes, Any]) -> _Changes:
        ttl, versioned, watermark = self._table.ttl, self._table.history is not None, self.ctx.watermark
        create, add = self._aggregator.create, self._aggregator.add
        written = {key: unpack_time(row) for key, row in rows.items() if row is not None}
        timestamps = batch.timestamps if versioned else None
        writes = {key: self._writes.get(key, time) for key, time in written.items()} if timestamps else {}
        last_rows: dict[bytes, int] = {}
        outdated = 0
        errors: dict[int, Exception] = {}
        for row, (key, item, time, source_watermark) in enumerate(
            zip(batch.keys, self._aggregator.items(batch), batch.times, batch.source_watermarks, strict=True)
        ):
            accumulator, last_write = accumulators[key], written.get(key, time)
            if timestamps:
                write = successor(writes.get(key), Write(time, timestamps[row], batch.sources[row], batch.offsets[row]))
                if write is not None:
                    writes[key] = write
                last_write = END_OF_TIME if write is None else time
            if versioned and time < last_write:
                outdated += 1
                continue
            # How far the sweep has come depends on speed. A row's source watermark does not, and is never behind it.
            expired = ttl is not None and last_write + ttl <= max(time, source_watermark, watermark)
            if expired and accumulator is not None:
                self._aggregator.discard([accumulator])
            try:
                if accumulator is None or expired:
                    accumulators[key], written[key] = create(item), time
                else:
                    accumulators[key], written[key] = add(accumulator, item), max(time, last_write)
            except STOPS_THE_APP:
                raise
            except Exception as error:
                errors[row] = error
            last_rows[key] = row
        if errors:
            raise RowsFailedError(errors)
        changes = self._gather(batch, rows, accumulators, last_rows)
        changes.outdated = outdated
        changes.writes = writes
        changes.after = [
            None if encoded is None and not versioned else stamped_row(written[batch.keys[row]], encoded)
            for row, encoded in zip(changes.causes, changes.after, strict=True)
        ]
        return changes

    def _write(self, keys: list[bytes], changes: _Changes) -> None:
        super()._write(keys, changes)
        if writes := changes.writes:
            # A tombstone that comes later, and falls in a row's span, wins on time alone unless the row is ahead of it.
            kept = {key for key in keys if (stamp := writes[key].timestamp) is None or stamp < writes[key].time}
            self._writes.forget(key for key in keys if key not in kept)
            for key in filter(kept.__contains__, keys):
                self._writes.put(key, writes[key])
        deadline_of = self._table.deadline
        for key, old, new in zip(keys, map(deadline_of, changes.before), map(deadline_of, changes.after), strict=True):
            if new is not None and (old is None or new < old):
                self._deadlines.schedule(key, new)
