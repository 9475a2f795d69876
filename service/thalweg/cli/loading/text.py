"""Lines of text, on which the other text formats are built."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Final

from thalweg.cli.loading.rows import MAX_RECORD, TOO_LONG, LoadError, Row, Upload

_NOT_TEXT: Final = re.compile("[\x00\udc80-\udcff]")  # The second range is how a byte that did not decode is kept.


def pieces(upload: Upload) -> Iterator[tuple[int, str]]:
    """Each line with its number, ending in "\\n" however it ended. One over the limit comes in several pieces."""
    text = io.TextIOWrapper(upload.data, upload.encoding, errors="surrogateescape")
    problem = f"this is not {upload.encoding.removesuffix('-sig')} text; name the encoding, as in --encoding cp1252"
    number = 1
    try:
        while piece := text.readline(MAX_RECORD + 1):
            if bad := _NOT_TEXT.search(piece):
                nul = "there is a NUL character here, which text does not have; remove it, or check --encoding"
                raise LoadError(f"line {number}, column {bad.start() + 1}", nul if bad[0] == "\x00" else problem)
            yield number, piece.removeprefix("\ufeff")  # Files that were joined have a mark at each seam.
            number += piece.endswith("\n")
    except UnicodeError:
        raise LoadError(f"line {number} or later", problem) from None


def lines(upload: Upload) -> Iterator[tuple[int, str]]:
    for number, line in pieces(upload):
        if len(line) > MAX_RECORD:
            raise LoadError(f"line {number}", TOO_LONG)
        yield number, line


def read_text(upload: Upload) -> Iterator[Row]:
    """One record for each line that is not blank."""
    for number, line in lines(upload):
        if not line.isspace() and line:
            yield Row(line.removesuffix("\n"), partial(_place, number))


def _place(line: int, field: str | None) -> str:
    return f"line {line}, column 1"
