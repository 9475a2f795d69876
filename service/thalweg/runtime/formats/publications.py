"""What one app tells another about time: the records of `<app>.watermarks`, and a header on some of its results."""

import re
from dataclasses import replace
from itertools import repeat
from operator import contains
from typing import Final

import msgspec

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.core.headers import changed
from thalweg.core.time import END_OF_TIME, HOUR, LATEST_TIME, NO_TIME
from thalweg.core.watermarks import Watermark
from thalweg.runtime.formats.envelope import Envelope

TIME_HEADER: Final = "thalweg.timing"
"""In ASCII, and parted by spaces: the version 1, the record's time, and the watermark that it was behind, if any."""
_TIME_HEADER: Final = re.compile(rb"1 (-?\d{1,15})(?: (-?\d{1,19}))?")


class Publication(msgspec.Struct, frozen=True):
    """Some slots' committed watermarks for one output topic. Whatever they write at or after `ends` follows these."""

    origin: str
    """Differs after each reset of the app."""
    topic: str
    topic_set: int
    width: int
    """How many slots write the topic. With `topic_set`, it says which publications make up one whole."""
    watermarks: dict[int, list[Watermark]]
    """By slot, the watermark of each step that writes the topic."""
    ends: list[int]
    """Where each partition of the topic ended, at some time after those watermarks were committed."""

    def key(self, now: int) -> bytes:
        """Compaction keeps the last of each hour, so that a reader of old records can close windows as it goes."""
        slots = ",".join(map(str, sorted(self.watermarks)))
        return f"{self.topic} {self.topic_set} {self.width} {slots} {now // HOUR}".encode()


PUBLICATION: Final = Envelope("published watermark", 1, Publication)


def with_time_headers(batch: Batch, rows: list[int], watermark: int) -> Batch:
    """Gives these rows a time header, and takes from the others any that came with their input."""
    if not rows and not has_time_headers(batch):
        return batch
    values: list[bytes | None] = [None] * len(batch)
    for row in rows:
        time, passed = batch.times[row], max(batch.source_watermarks[row], watermark)
        values[row] = b"1 %d %d" % (time, passed) if time < passed else b"1 %d" % time
    headers = zip(batch.headers or repeat(None), values, strict=False)
    return replace(batch, headers=[changed(old, {TIME_HEADER: value}) for old, value in headers])


def has_time_headers(batch: Batch) -> bool:
    return any(map(contains, filter(None, batch.headers or ()), repeat(TIME_HEADER)))


def read_time_header(value: bytes) -> tuple[int, int]:
    """Returns the record's time and its source watermark."""
    if not (found := _TIME_HEADER.fullmatch(value)) or int(found[1]) > LATEST_TIME:
        raise BadRecordError(
            f"its header {TIME_HEADER} is {value!r:.80}, which this release cannot read; upgrade thalweg, or stop "
            "whatever else writes that header"
        )
    return int(found[1]), max(NO_TIME, min(int(found[2] or NO_TIME), END_OF_TIME))
