"""A slot's inputs: a partition of a source topic or of a repartition topic, and how far it has been handled."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from thalweg.broker.interface import Fetched, Partition
from thalweg.core.batch import Batch
from thalweg.core.clock import elapsed_millis
from thalweg.core.errors import ThalwegError
from thalweg.core.time import END_OF_TIME, NO_TIME
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkStatus
from thalweg.operators.nulls import has_null
from thalweg.operators.operator import BATCH_BYTES, BATCH_ROWS
from thalweg.operators.plan import Source, Step
from thalweg.operators.storage.portions import rows_that_fit
from thalweg.runtime.formats import frames
from thalweg.runtime.formats.progress import InputProgress
from thalweg.runtime.memory import BatchSizer
from thalweg.runtime.metrics import sample
from thalweg.runtime.slot.decoding import Decoder, raw_batch
from thalweg.runtime.slot.placement_check import PlacementCheck
from thalweg.runtime.slot.services import Services


class InputBatch(NamedTuple):
    """The rows that an input hands to the steps at once."""

    rows: Batch
    as_read: Batch
    """The same records, still encoded, for dead letters."""
    ingest_times: list[int]
    only_for: Sequence[str] = ()
    """If the rows came without their values or combined, the steps that they are for."""
    spans: Sequence[frames.SpanLink] = ()
    combined_from: int = 0
    """If the rows are combined, how many they stand for. Their values are then `frames.CombinedValue`."""


class Input(ABC):
    """One partition that a slot reads: the records that wait there, and the offset up to which all is handled."""

    kept_when_paused: int

    def __init__(
        self, step: Step, partition: Partition, saved: InputProgress, services: Services, sizer: BatchSizer
    ) -> None:
        self.step = step
        self.partition = partition
        self.offset = saved.offset
        self.sizer = sizer
        self.halt: ThalwegError | None = None
        """Why the next record cannot be handled. All before it were, and can be committed."""
        self.pending: deque[Fetched] = deque()
        self.limit: int | None = None
        """The offset from which records must wait, because their keys' older records may be unread. See `Fences`."""
        self._waits_for_tables = self._ended = False
        self._cursor = 0
        self._services = services

    @property
    def held(self) -> bool:
        """Whether it must not be fetched now."""
        return self._waits_for_tables or self._ended

    @property
    def is_ready(self) -> bool:
        """Whether `take` may be called."""
        return bool(self.pending) and self.halt is None and not self.is_fenced

    @property
    def is_fenced(self) -> bool:
        """Whether its next record has come, and waits for `limit` to be raised."""
        return self.limit is not None and bool(self.pending) and self.pending[0].offsets[self._cursor] >= self.limit

    def wait_for_tables(self, waits: bool) -> None:
        self._waits_for_tables = waits

    def retry(self) -> None:
        """Tries the record that halted it again."""
        self.halt = None

    def skip_to(self, position: int) -> None:
        """Moves past offsets that hold no record. Nothing may be pending."""
        self.offset = max(self.offset, position)

    def has_reached(self, offset: int) -> bool:
        return self._ended or self.offset >= offset

    @property
    def fetch_from(self) -> int:
        return self.pending[-1].offsets[-1] + 1 if self.pending else self.offset

    def pending_bytes(self) -> int:
        return sum(fetched.size for fetched in self.pending)

    def trim(self, room: int) -> None:
        """Keeps only the next few records, of about `room` bytes. The rest will be fetched again."""
        kept = self.pending[0].part(self._cursor, self._cursor + self._fitting(self.kept_when_paused, room))
        self.pending, self._cursor = deque([kept]), 0

    def deliver(self, fetched: Fetched) -> None:
        self.pending.append(fetched)

    def take_watermarks(self) -> bool:
        """Takes the next messages for as long as they hold only watermarks, and returns whether there were any."""
        return False

    @abstractmethod
    def take(self, limit: int) -> InputBatch:
        """Returns up to `limit` rows. `watermarks` then says what holds once they have been handled."""

    @abstractmethod
    def watermarks(self) -> Sequence[Watermark]: ...

    @abstractmethod
    def progress(self) -> InputProgress: ...

    def _fitting(self, limit: int, room: int) -> int:
        """Returns how many of the next records, which were fetched together, to take: `limit`, or what fills `room`."""
        if (first := self.pending[0]).size <= room:
            return min(limit, len(first.offsets) - self._cursor)
        records, part = first.records, slice(self._cursor, self._cursor + limit)
        return rows_that_fit(records.keys[part], records.values[part], records.headers and records.headers[part], room)

    def _pass(self, count: int) -> None:
        if count:
            offsets = self.pending[0].offsets
            self._cursor += count
            self.offset = offsets[self._cursor - 1] + 1
            if self._cursor == len(offsets):
                self.pending.popleft()
                self._cursor = 0


class SourceInput(Input):
    """A partition of a user's topic. It decodes the records, and makes a watermark from their times."""

    kept_when_paused = BATCH_ROWS

    def __init__(
        self, step: Step, partition: Partition, saved: InputProgress, services: Services, sizer: BatchSizer
    ) -> None:
        super().__init__(step, partition, saved, services, sizer)
        self.source: Source = services.layout.plan.sources[step]
        self.watermark, self.status = saved.watermarks.get(partition.number, NO_WATERMARK)
        if self.source.idle_after is None or self.source.processing_time:
            self.status = WatermarkStatus.ACTIVE  # Earlier code may have let it go idle.
        self._heard_at = elapsed_millis(services.clock)
        self._decoder = Decoder(self.source, services.registry)
        self._placement = PlacementCheck(step, partition, services)
        self._written_at, self._is_table = saved.written_at, bool(services.layout.plan.tables_of(step))
        self.new_until = saved.new_until
        self.older = services.layout.older_partitions(step, partition) if saved.new_until else []
        """The partitions from which keys may still be moving here."""
        self.limit = self.offset if self.older else None

    def deliver(self, fetched: Fetched) -> None:
        super().deliver(fetched)
        self.mark_active()

    def allow_up_to(self, limit: int | None) -> None:
        self.limit = limit

    def mark_active(self) -> None:
        """Starts the time of silence again."""
        self.status, self._heard_at = WatermarkStatus.ACTIVE, elapsed_millis(self._services.clock)

    def idle_at(self) -> int | None:
        """The reading of `elapsed_millis` at which it will have been silent for long enough, if nothing comes."""
        if self.source.idle_after is None or self.source.processing_time or self.held or self.pending:
            return None
        return self._heard_at + self.source.idle_after

    def note_log_end(self, end: int) -> None:
        """Goes idle if it really is at the end of its partition. Call it only after long enough a silence."""
        self.status = WatermarkStatus.IDLE if self.offset >= end else WatermarkStatus.ACTIVE

    def advance(self, watermark: int) -> None:
        self.watermark = max(self.watermark, watermark)

    def end(self) -> None:
        """Ends the input for a drain, so that nothing more is read."""
        self.watermark, self.status, self._ended = END_OF_TIME, WatermarkStatus.ACTIVE, True
        self.pending.clear()

    def watermarks(self) -> Sequence[Watermark]:
        return [Watermark(self.watermark, self.status)]

    def progress(self) -> InputProgress:
        watermarks = {self.partition.number: Watermark(self.watermark, self.status)}
        new_until = 0 if self.limit is None else self.new_until
        return InputProgress(self.offset, watermarks=watermarks, written_at=self._written_at, new_until=new_until)

    def take(self, limit: int) -> InputBatch:
        fetched, services = self.pending[0], self._services
        if self.limit is not None:
            limit = min(limit, bisect_left(fetched.offsets, self.limit) - self._cursor)
        raw = raw_batch(fetched, self._cursor, self._cursor + self._fitting(limit, BATCH_BYTES))
        now, handled = services.clock.now(), len(raw)

        def reject(row: int, error: Exception) -> bool:
            nonlocal handled
            try:
                services.errors.reject(self.step, raw, row, error, raw)
            except ThalwegError as failure:
                self.halt, handled = failure, row
            return self.halt is None

        if self.source.processing_time:
            # The worker's clock may be behind the last owner's, and still nothing may be late.
            self.advance(now)
            now = self.watermark
        rows = self._decoder.decode(raw, now, reject)
        self._placement.check(raw, rows)
        if self._is_table and handled:
            self._written_at = max(0, min(raw.times[handled - 1], now))
        rows = self._with_nulls(rows) if has_null(rows.values) else self._watermarked(rows, rows.times)
        rows = self._decoder.with_usable_timestamps(rows)
        self._pass(handled)
        ingest_times = sample(raw.times)
        services.metrics.note_read(self.step, handled, ingest_times, now)
        return InputBatch(rows, raw, ingest_times)

    def _watermarked(self, rows: Batch, times: list[int]) -> Batch:
        """Gives each row the partition's watermark from just before it, and raises that watermark."""
        if self.source.processing_time:
            return rows
        watermarks: list[int] = []
        watermark, out_of_order = self.watermark, self.source.out_of_order
        highest = watermark + out_of_order
        for time in times:
            watermarks.append(watermark)
            if time > highest:
                highest, watermark = time, time - out_of_order
        self.watermark = watermark
        return rows.with_source_watermarks(watermarks)

    def _with_nulls(self, rows: Batch) -> Batch:
        """Handles a batch with tombstones, which move no watermark."""
        times = [NO_TIME if value is None else time for value, time in zip(rows.values, rows.times, strict=True)]
        rows = self._watermarked(rows, times)
        if self.source.tombstones:
            return rows
        kept = rows.take([row for row, value in enumerate(rows.values) if value is not None])
        self._services.metrics.count(self.step, "dropped", len(rows) - len(kept), "null-value")
        return kept
