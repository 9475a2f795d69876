"""What a reader is given and what it yields."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from io import BufferedReader
from typing import Any, Final, NamedTuple

from thalweg.core.avro import Avro
from thalweg.core.errors import ThalwegError

MAX_RECORD: Final = 8 * 2**20
"""Characters in one record of a file."""

MAX_DEPTH: Final = 100
"""Levels of arrays and objects in one record."""

TOO_LONG: Final = f"this record is over the limit of {MAX_RECORD:,} characters"


class LoadError(ThalwegError):
    """The file cannot be read. The message says where, why and what to do."""

    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")


class BadValueError(ValueError):
    """A value does not fit its type. Each enclosing record puts the name that it has for it in front of `path`."""

    def __init__(self, problem: str, *path: str) -> None:
        super().__init__(problem)
        self.path = path


class Row(NamedTuple):
    data: object
    place: Callable[[str | None], str]
    """Where the row is, or the field of that name, as "line 3, column 2". Valid until the next row is read."""
    resolved: object = None
    """The row as the topic's own value, if the file's schema says how to make that."""


@dataclass(frozen=True)
class Upload:
    """A file, unzipped, and what a reader may need to know about it."""

    data: BufferedReader
    encoding: str
    delimiter: str | None
    required: tuple[str, ...]
    """The fields that every record must have."""
    optional: tuple[str, ...]
    of_arrays: bool
    """Whether one record is itself an array."""
    note: Callable[[str], None]
    """Tells the user about something that was passed over."""
    on_semicolons: Callable[[], None]
    """To be called if they separate the columns, since such files often have decimal commas."""
    avro: Avro[Any] | None = None
    """The topic's serde, if it is Avro and takes whole rows."""


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """One spelling for "Product ID", "productId" and "product_id"."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def quoted(value: object) -> str:
    """A value for a message: short, and with no control character."""
    text = repr(value) if isinstance(value, str | bytes | dict | list) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."
