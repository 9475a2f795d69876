"""A repartition message: many rows, as columns, and then the watermarks that follow them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Annotated, Final, NamedTuple, TypeAlias, cast

import msgspec

from thalweg.core.batch import Batch, Headers, SourcePartition
from thalweg.core.headers import Header, HeaderList, has_lists
from thalweg.core.watermarks import Watermark
from thalweg.runtime.formats.envelope import Envelope

FRAME_BYTES: Final = 256 * 1024
"""The size limit of a frame. Only a frame of one row can be larger."""
COMBINED_VERSION: Final = 2
"""The version of a frame of combined rows. Any other has version 1."""
_STORED_NAMES: Final = {"source_watermarks": "marks", "ingest_times": "born", "watermarks": "signals"}


class SpanLink(NamedTuple):
    """The span in which a traced record was regrouped, as W3C Trace Context spells it."""

    source: SourcePartition
    offset: int
    traceparent: str
    tracestate: str


CombinedValue: TypeAlias = tuple[Annotated[int, msgspec.Meta(ge=1)], list[bytes]]
"""How many rows a combined row stands for, and an accumulator for each step in its frame's `only_for`."""

_encode_combined: Final = msgspec.msgpack.Encoder().encode
read_combined: Final = msgspec.msgpack.Decoder(CombinedValue).decode


class Frame(msgspec.Struct, omit_defaults=True, gc=False, rename=_STORED_NAMES):
    """One repartition message. Its first fields are the columns of a `Batch`, with the values encoded."""

    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    times: list[int] = []
    source_watermarks: list[int] = []
    offsets: list[int] = []
    sources: list[SourcePartition | None] = []
    source_of_row: list[int] = []
    """Each row's index into `sources`. It is left out when there is only one source."""
    headers: list[dict[str, bytes] | None] | None = None
    ingest_times: list[int] = []
    """A sample of the Kafka timestamps of the records behind these rows, for measuring latency."""
    watermarks: dict[int, Watermark] = {}
    """The watermark of each sending slot, by its number. A worker reports for all its slots at once."""
    only_for: list[str] = []
    """If values were left out or combined, the steps that the rows are for. Newer code passes them to no other step."""
    header_lists: dict[int, list[Header]] = {}
    """By row, the headers that `headers` cannot hold whole. A release that does not know this field ignores it."""
    spans: list[SpanLink] = []
    """For the rows that are traced. They travel beside the headers, so that tracing changes no result."""
    combined: bool = False
    """Whether each value is an encoded `CombinedValue`."""

    def rows(self) -> Batch:
        if self.source_of_row:
            sources = list(map(self.sources.__getitem__, self.source_of_row))
        else:
            sources = self.sources * len(self.keys)
        headers = cast("list[Headers | None] | None", self.headers)
        if headers and self.header_lists:
            lists = self.header_lists
            headers = [HeaderList(lists[row]) if row in lists else plain for row, plain in enumerate(headers)]
        return Batch(self.keys, self.values, self.times, self.source_watermarks, sources, self.offsets, headers)


FRAME: Final = Envelope("repartition frame", 1, Frame, newest=COMBINED_VERSION)
_ONLY_WATERMARKS: Final = b"\x01\x81\xa7signals"
"""Version 1, and a map with that one field."""


def pack(
    rows: Batch,
    watermarks: Mapping[int, Watermark],
    ingest_times: list[int],
    only_for: list[str],
    spans: Sequence[SpanLink] = (),
    *,
    combined: bool = False,
) -> Iterator[bytes]:
    """Yields as few frames as hold the rows. The watermarks go in the last, since they speak of what comes after."""
    sources, source_of_row = _tabled(rows.sources)
    headers = [dict(row) if row else None for row in rows.headers] if rows.headers and any(rows.headers) else None
    columns = rows.keys, rows.values, rows.times, rows.source_watermarks, rows.offsets, sources, source_of_row, headers
    listed = enumerate(rows.headers) if rows.headers and has_lists(rows.headers) else ()
    lists = {row: whole.pairs for row, whole in listed if isinstance(whole, HeaderList)}
    offsets = set(rows.offsets) if spans else ()
    own_spans = [span for span in spans if span.offset in offsets]
    frame = Frame(*columns, ingest_times, dict(watermarks), only_for if rows else [], lists, own_spans, combined)
    data = FRAME.encode(frame, version=COMBINED_VERSION if combined else None)
    if len(data) <= FRAME_BYTES or len(rows) <= 1:
        yield data
        return
    part = max(1, len(rows) // (len(data) // FRAME_BYTES + 2))
    for start in range(0, len(rows), part):
        some, last = rows.slice(start, start + part), start + part >= len(rows)
        yield from pack(some, watermarks if last else {}, ingest_times, only_for, own_spans, combined=combined)


def pack_combined(
    rows: Batch, watermarks: Mapping[int, Watermark], ingest_times: list[int], steps: list[str]
) -> Iterator[bytes]:
    """Does what `pack` does, for rows whose values are each a `CombinedValue`."""
    encoded = rows.with_values(list(map(_encode_combined, rows.values)))
    return pack(encoded, watermarks, ingest_times, steps, combined=True)


def pack_watermarks(watermarks: Mapping[int, Watermark]) -> bytes:
    """Returns a frame with no rows."""
    return FRAME.encode(Frame(watermarks=dict(watermarks)))


def has_only_watermarks(data: bytes | None) -> bool:
    """Tells what `pack_watermarks` has made by its first bytes, so that a frame of rows need not be decoded twice."""
    return data is not None and data.startswith(_ONLY_WATERMARKS)


def unpack(data: bytes | None, where: str) -> Frame:
    frame = FRAME.decode(data, where)
    count = len(frame.keys)
    columns = frame.values, frame.times, frame.source_watermarks, frame.offsets, frame.headers or frame.keys
    if set(map(len, columns)) != {count}:
        raise FRAME.damaged(where, "its columns differ in length")
    if index := frame.source_of_row:
        complete = len(index) == count and min(index) >= 0 and max(index) < len(frame.sources)
    else:
        complete = len(frame.sources) == 1 or not count
    if not complete:
        raise FRAME.damaged(where, "a row has no origin")
    if frame.combined and not _has_partials(frame):
        raise FRAME.damaged(where, "a combined row lacks its key or a partial result")
    return frame


def _has_partials(frame: Frame) -> bool:
    try:
        widths = {len(read_combined(value or b"")[1]) for value in frame.values}
    except msgspec.DecodeError:
        return False
    return widths == {len(frame.only_for)} != {0} and None not in frame.keys


def _tabled(sources: list[SourcePartition | None]) -> tuple[list[SourcePartition | None], list[int]]:
    numbers: dict[SourcePartition | None, int] = {}
    index: list[int] = []
    # Rows come in long runs from one partition, and comparing neighbours is far quicker than hashing each.
    for source, run in groupby(sources):
        index += [numbers.setdefault(source, len(numbers))] * len(list(run))
    return list(numbers), index if len(numbers) > 1 else []
