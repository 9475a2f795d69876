"""The unit that operators work on: up to some thousands of rows, as parallel lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import itemgetter
from typing import Any, TypeAlias

from thalweg.core.headers import Headers as Headers
from thalweg.core.sizes import size_of
from thalweg.core.time import NO_TIME

SourcePartition: TypeAlias = tuple[str, int]


@dataclass(slots=True)
class Batch:
    """Rows in order. Branches share a batch and its lists, so neither is changed once it is emitted.

    Keys travel as the canonical bytes of the stream's key codec, and are decoded only where a user sees one.
    Only after `with_key`, where there is no codec, are they objects. `None` is the null key or value.
    """

    keys: list[Any]
    values: list[Any]
    times: list[int]
    source_watermarks: list[int]
    """The watermark of each row's source partition just before the row was read; `NO_TIME` if it has none."""
    sources: list[SourcePartition | None]
    """With `offsets`, the record that each row came from; `None` for what a window or a timer made."""
    offsets: list[int]
    headers: list[Headers | None] | None = None
    """`None` when no row has any."""
    timestamps: list[int | None] | None = None
    """The Kafka timestamps, from a source that has both tombstones and `event_time`, until rows wait or are shuffled.

    A tombstone has `None`, as its time is no event time. A row whose timestamp is of no use has `END_OF_TIME`.
    """
    lineage: Sequence[int] | None = None
    """In an app with dead letters, a number by which the runtime finds each row in the batches that it came from."""
    _time_span: tuple[int, int] | None = field(default=None, init=False, repr=False, compare=False)
    _encoded_size: int | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def released(cls, keys: list[Any], values: list[Any], times: list[int]) -> Batch:
        """Rows that a watermark or the clock released: they have no mark, origin or headers."""
        count = len(keys)
        return cls(keys, values, times, [NO_TIME] * count, [None] * count, [-1] * count)

    @classmethod
    def joined(cls, batches: Sequence[Batch]) -> Batch:
        if len(batches) == 1:
            return batches[0]
        whole = cls([], [], [], [], [], [], [] if any(batch.headers for batch in batches) else None)
        for batch in batches:
            whole.keys += batch.keys
            whole.values += batch.values
            whole.times += batch.times
            whole.source_watermarks += batch.source_watermarks
            whole.sources += batch.sources
            whole.offsets += batch.offsets
            if whole.headers is not None:
                whole.headers += batch.headers or [None] * len(batch)
        return whole

    def __len__(self) -> int:
        return len(self.keys)

    def time_span(self) -> tuple[int, int]:
        """Returns the lowest and the highest time of a batch that has rows. Only the first call has to look."""
        if self._time_span is None:
            self._time_span = min(self.times), max(self.times)
        return self._time_span

    def encoded_size(self) -> int:
        """Returns the bytes in the keys, values and headers of encoded rows. Only the first call has to count."""
        if self._encoded_size is None:
            self._encoded_size = size_of(self.keys, self.values, self.headers)
        return self._encoded_size

    def with_keys(self, keys: list[Any]) -> Batch:
        return self._with(keys, self.values, self.source_watermarks)

    def with_values(self, values: list[Any]) -> Batch:
        return self._with(self.keys, values, self.source_watermarks)

    def with_source_watermarks(self, source_watermarks: list[int]) -> Batch:
        return self._with(self.keys, self.values, source_watermarks)

    def take(self, rows: Sequence[int]) -> Batch:
        """The given rows, in the given order. A row may be named twice."""
        if len(rows) < 2:
            return self.slice(rows[0], rows[0] + 1) if rows else self.slice(0, 0)
        pick = itemgetter(*rows)
        return Batch(
            list(pick(self.keys)),
            list(pick(self.values)),
            list(pick(self.times)),
            list(pick(self.source_watermarks)),
            list(pick(self.sources)),
            list(pick(self.offsets)),
            list(pick(self.headers)) if self.headers else None,
            list(pick(self.timestamps)) if self.timestamps else None,
            pick(self.lineage) if self.lineage else None,
        )

    def where(self, passed: list[bool]) -> Batch:
        """The rows for which `passed` is true."""
        if (count := passed.count(True)) == len(self):
            return self
        if count < len(self) // 2:  # `take` costs more for each row, but only for those that it keeps.
            return self.take(list(compress(range(len(self)), passed)))
        return Batch(
            list(compress(self.keys, passed)),
            list(compress(self.values, passed)),
            list(compress(self.times, passed)),
            list(compress(self.source_watermarks, passed)),
            list(compress(self.sources, passed)),
            list(compress(self.offsets, passed)),
            list(compress(self.headers, passed)) if self.headers else None,
            list(compress(self.timestamps, passed)) if self.timestamps else None,
            list(compress(self.lineage, passed)) if self.lineage else None,
        )

    def without(self, rows: Sequence[int]) -> Batch:
        left_out = set(rows)
        return self.take([row for row in range(len(self)) if row not in left_out])

    def slice(self, start: int, stop: int) -> Batch:
        return Batch(
            self.keys[start:stop],
            self.values[start:stop],
            self.times[start:stop],
            self.source_watermarks[start:stop],
            self.sources[start:stop],
            self.offsets[start:stop],
            self.headers[start:stop] if self.headers else None,
            self.timestamps[start:stop] if self.timestamps else None,
            self.lineage[start:stop] if self.lineage else None,
        )

    def _with(self, keys: list[Any], values: list[Any], source_watermarks: list[int]) -> Batch:
        batch = Batch(
            keys,
            values,
            self.times,
            source_watermarks,
            self.sources,
            self.offsets,
            self.headers,
            self.timestamps,
            self.lineage,
        )
        batch._time_span = self._time_span
        return batch
