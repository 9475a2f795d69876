"""The table of file formats, and how a file's is told."""

from __future__ import annotations

import gzip
import io
import json
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import IO, Final, NamedTuple

from thalweg.cli.loading.avro_file import read_avro
from thalweg.cli.loading.delimited import read_csv
from thalweg.cli.loading.json_text import read_json, read_json_lines
from thalweg.cli.loading.rows import LoadError, Row, Upload
from thalweg.cli.loading.text import read_text


class Format(NamedTuple):
    read: Callable[[Upload], Iterator[Row]]
    suffixes: tuple[str, ...] = ()
    magic: bytes | None = None
    """What such a file always starts with."""


FORMATS: Final = {
    "jsonl": Format(read_json_lines, (".jsonl", ".ndjson")),
    "json": Format(read_json, (".json",)),
    "csv": Format(read_csv, (".csv", ".tsv")),
    "text": Format(read_text),
    "avro": Format(read_avro, (".avro",), b"Obj\x01"),
}

_HEAD: Final = 4096


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek and may give them one at a time."""

    def __init__(self, rest: IO[bytes] | gzip.GzipFile) -> None:
        self.head = rest.read(_HEAD)
        self._unread = io.BytesIO(self.head)
        self._rest = rest
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._unread.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def unzipped(file: IO[bytes]) -> tuple[io.BufferedReader, bytes]:
    """The file's contents, gunzipped if need be, and the first few thousand bytes of them."""
    stream = _Rewound(file)
    if stream.head.startswith(b"\x1f\x8b"):
        stream = _Rewound(gzip.GzipFile(fileobj=io.BufferedReader(stream)))
    if stream.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise LoadError("line 1", "this is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    return io.BufferedReader(stream), stream.head


def encoding_of(head: bytes) -> str:
    """UTF-8, or the UTF-16 or UTF-32 that a byte-order mark names."""
    return json.detect_encoding(head)


def format_of(name: str, head: bytes, upload: Upload, *, of_text: bool) -> Format:
    """Goes by the first bytes if they are a format's own, then by the file's name, then by its first character."""
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    for known in FORMATS.values():
        if known.magic and head.startswith(known.magic):
            return known
    for known in FORMATS.values():
        if suffix in known.suffixes:
            return known
    if of_text:
        return FORMATS["text"]
    first = head.decode(upload.encoding, errors="ignore").lstrip("\ufeff \t\r\n")[:1]
    if first == "[" and upload.of_arrays:
        raise LoadError("line 1", "this array could be one record or a list of them; give --format jsonl or json")
    return FORMATS["jsonl" if first in ("{", "[") else "csv"]
