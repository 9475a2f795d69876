"""From the rows of a file to records that are checked and encoded."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from typing import IO, Any, NamedTuple

from msgspec import inspect as types

from thalweg.cli.loading.convert import ArrayType, Converter, RecordType, find_field, shape_of
from thalweg.cli.loading.formats import FORMATS, encoding_of, format_of, unzipped
from thalweg.cli.loading.rows import BadValueError, LoadError, Upload, fold, quoted
from thalweg.cli.loading.spelling import Spelling
from thalweg.core.avro import Avro
from thalweg.core.errors import ThalwegError


@dataclass(frozen=True)
class Layout:
    """What the options of `send` say about a file."""

    key: str | None = None
    value: str | None = None
    timestamp: str | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    timezone: tzinfo | None = None
    time_format: str | None = None


class Entry(NamedTuple):
    key: object
    value: object
    timestamp: int | None
    place: Callable[[str | None], str]


class Loader:
    """Reads one file as keys and values of the given types."""

    def __init__(
        self, key_type: Any, value_type: Any, layout: Layout, note: Callable[[str], None], serde: object = None
    ) -> None:
        self._layout = layout
        self._note = note
        self._spelling = Spelling(layout.decimal, layout.timezone, layout.time_format)
        converter = Converter(self._spelling)
        self._key = converter.to(key_type)
        self._value = converter.to(value_type)
        self._time = converter.to(int)
        self._shape = shape_of(value_type)
        self._named = tuple(name for name in (layout.key, layout.value, layout.timestamp) if name)
        options = self._shape.types if isinstance(self._shape, types.UnionType) else (self._shape,)
        self._fields = [option.fields for option in options if isinstance(option, RecordType) and not layout.value]
        self._whole_rows = any(isinstance(option, RecordType | types.DictType | types.AnyType) for option in options)
        self._avro = serde if isinstance(serde, Avro) and self._whole_rows and not layout.value else None
        self._tags = [option.tag_field for option in options if isinstance(option, types.StructType)]

    def entries(self, file: IO[bytes], name: str) -> Iterator[Entry]:
        """Raises `LoadError` at the first thing that is wrong."""
        try:
            data, head = unzipped(file)
            upload = Upload(
                data,
                self._layout.encoding or encoding_of(head),
                self._layout.delimiter,
                *self._columns(),
                of_arrays=isinstance(self._shape, ArrayType) and not self._named,
                note=self._note,
                on_semicolons=self._spelling.doubt_the_point,
                avro=self._avro,
            )
            of_text = not (self._named or self._whole_rows or upload.of_arrays)
            form = FORMATS.get(self._layout.format or "") or format_of(name, head, upload, of_text=of_text)
            for number, row in enumerate(form.read(upload)):
                if number == 0:
                    self._note_unused(row.data, upload)
                try:
                    yield Entry(*self._parts(row.data, row.resolved), row.place)
                except BadValueError as error:
                    where = f" ({quoted('.'.join(error.path))})" if error.path else ""
                    own = error.path and isinstance(row.data, dict) and find_field(row.data, error.path[0])
                    raise LoadError(row.place(own or None) + where, str(error)) from None
                except (ValueError, OverflowError) as error:
                    raise LoadError(row.place(None), f"{error}"[:200]) from None
        except (OSError, EOFError, zlib.error) as error:
            raise ThalwegError(f"it cannot be read to its end ({error}); is it damaged or cut short?") from None

    def _columns(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        needed = [[field.encode_name for field in fields if field.required] for fields in self._fields] or [[]]
        required = (*(name for name in needed[0] if all(name in other for other in needed)), *self._named)
        known = (name for fields in self._fields for field in fields for name in (field.encode_name, field.name))
        return tuple(dict.fromkeys(required)), tuple(dict.fromkeys(known))

    def _note_unused(self, row: object, upload: Upload) -> None:
        if self._fields and isinstance(row, dict):
            used = {fold(name) for name in (*upload.required, *upload.optional, *self._tags) if name}
            if unused := [name for name in row if fold(name) not in used]:
                self._note(f"Left out, as the topic's type has no such field: {quoted(unused)}.")

    def _parts(self, row: object, resolved: object) -> tuple[object, object, int | None]:
        layout = self._layout
        key = _pick(row, layout.key, self._key) if layout.key else None
        timestamp = _pick(row, layout.timestamp, self._time) if layout.timestamp else None
        if layout.timestamp and not isinstance(timestamp, int):
            raise BadValueError("the timestamp is missing", layout.timestamp)
        if resolved is not None:
            value = resolved
        elif layout.value:
            value = _pick(row, layout.value, self._value)
        elif isinstance(row, dict) and not self._whole_rows:
            value = _pick(row, self._only_other_field(row), self._value)
        else:
            value = self._value(row)
        return key, value, timestamp if isinstance(timestamp, int) else None

    def _only_other_field(self, row: dict[str, object]) -> str:
        others = [name for name in row if fold(name) not in map(fold, self._named)]
        if len(others) != 1:
            raise BadValueError(
                f"the topic takes one value and the row has {quoted(others)}; "
                "choose with --value FIELD, or send whole lines with --format text"
            )
        return others[0]


def _pick(row: object, name: str, convert: Callable[[object], object]) -> object:
    if not isinstance(row, dict):
        raise BadValueError(f"{quoted(row)} has no fields, so {name!r} cannot be taken from it; is --format right?")
    own = find_field(row, name)
    if own is None:
        raise BadValueError(f"there is no field {name!r} among {quoted(list(row))}")
    try:
        return None if row[own] is None else convert(row[own])
    except BadValueError as error:
        raise BadValueError(str(error), own, *error.path) from None
