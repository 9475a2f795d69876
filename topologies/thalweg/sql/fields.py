"""Takes keys and values apart into columns."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple, TypeAlias, get_args

from typing_extensions import is_typeddict

from thalweg.core.destination import RowType
from thalweg.core.errors import BadRecordError, RefusedError
from thalweg.core.hints import class_of, is_a, is_union, unwrapped

Row: TypeAlias = tuple[Any, Any]
Columns: TypeAlias = dict[str, list[Any]]
"""The values of some rows, by the name of their column."""


class ColumnNames(NamedTuple):
    """The columns that the user has named."""

    key: tuple[str, ...]
    value: str


@cache
def field_names(cls: Any) -> tuple[str, ...] | None:
    """Returns the fields of a class, or `None` if it is a plain type."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if is_typeddict(cls):
        return tuple(cls.__annotations__)
    if is_message(cls):
        return tuple(cls.DESCRIPTOR.fields_by_name)
    # Those of a Struct, a NamedTuple and a pydantic model.
    lists = (getattr(cls, name, None) for name in ("__struct_fields__", "_fields", "__pydantic_fields__"))
    return next((tuple(names) for names in lists if names is not None), None)


def is_message(cls: object) -> bool:
    """Whether it is the class of a Protobuf message."""
    return hasattr(getattr(cls, "DESCRIPTOR", None), "fields_by_name")


def _classes(hint: Any) -> list[Any]:
    """Returns the classes that a value of this type may have, other than that of `None`."""
    if hint is None:
        return [Any]
    if is_union(hint := unwrapped(hint)):
        return [cls for option in get_args(hint) for cls in _classes(option)]
    return [] if hint is NoneType else [class_of(hint)]


def _is_open(cls: Any) -> bool:
    """Whether only the values themselves can tell what their fields are."""
    return cls is Any or (is_a(cls, Mapping) and not is_typeddict(cls))


class Splitter:
    """Makes columns of the rows of one step. Raises `RefusedError` if their keys cannot fill the key's columns."""

    def __init__(self, names: ColumnNames, row_type: RowType) -> None:
        self._names, self._is_table = names, row_type.is_table
        classes = _classes(row_type.value)
        self.declared = None if any(map(_is_open, classes)) else self._names_for(classes)
        """The columns of the values, if their type tells. Of a union, each value leaves the others' columns null."""
        for cls in _classes(row_type.key):
            if not _is_open(cls):
                width = len(get_args(row_type.key)) if cls is tuple and ... not in get_args(row_type.key) else 1
                self._check_key(field_names(cls), width)

    def runs(self, rows: Sequence[Row]) -> Iterator[tuple[Sequence[Row], tuple[str, ...]]]:
        """Cuts rows into runs whose values have the same columns."""
        if self.declared is not None:
            yield rows, self.declared
            return
        for names, run in groupby(rows, lambda row: self._names_in(row[1])):
            yield list(run), names

    def key_columns(self, keys: list[Any]) -> Columns:
        names = self._names.key
        if len(names) == 1 and set(map(type, keys)) <= {str, int, NoneType}:
            return {names[0]: keys}
        parts = list(map(self._key_parts, keys))
        return {name: [each[number] for each in parts] for number, name in enumerate(names)}

    def with_values(self, keys: Columns, values: list[Any], names: tuple[str, ...]) -> Columns:
        """Adds the values' columns. A field that has the name of a key's column only stands in for a null key."""
        kinds: set[type] = set(map(type, values))
        alike = len(kinds) == 1 and field_names(kinds.pop()) == names
        fields = [] if alike else list(map(self._fields_of, values))
        columns = dict(keys)
        for name in names:
            if name not in keys or None in keys[name]:
                column = list(map(attrgetter(name), values)) if alike else [each.get(name) for each in fields]
                pairs = zip(keys.get(name, ()), column, strict=False)
                columns[name] = [field if key is None else key for key, field in pairs] or column
        return columns

    def _names_for(self, classes: Sequence[Any]) -> tuple[str, ...]:
        each = (field_names(cls) for cls in classes)
        return tuple(
            dict.fromkeys(name for names in each for name in ((self._names.value,) if names is None else names))
        )

    def _names_in(self, value: object) -> tuple[str, ...]:
        return tuple(self._fields_of(value))

    def _fields_of(self, value: object) -> Mapping[str, Any]:
        if value is None:
            return {}
        fields = _fields_in(value)
        return {self._names.value: value} if fields is None else fields

    def _key_parts(self, key: object) -> Sequence[Any]:
        names = self._names.key
        if key is None:
            return [None] * len(names)
        fields = _fields_in(key)
        parts = list(fields.values()) if fields is not None else key if isinstance(key, tuple) else [key]
        try:
            self._check_key(None if fields is None else tuple(fields), len(parts))
        except RefusedError as error:
            raise BadRecordError(str(error)) from None
        return [fields[name] for name in names] if fields and names[0] in fields else parts

    def _check_key(self, fields: tuple[str, ...] | None, width: int) -> None:
        names = self._names.key
        if fields is None and len(names) != width:
            raise RefusedError(f"the key has {width} part(s), and key= names {len(names)} column(s); name one for each")
        if fields is None or len(fields) == len(names) == 1:
            return
        # With only a part of a table's key, one key's row would replace another's.
        if not (set(names) == set(fields) if self._is_table else set(names) <= set(fields)):
            raise RefusedError(f"the key has the fields {list(fields)}, each with a column; give key={list(fields)}")


def _fields_in(item: object) -> Mapping[str, Any] | None:
    if isinstance(item, Mapping):
        return item
    kind: type = type(item)
    names = field_names(kind)
    return None if names is None else {name: getattr(item, name) for name in names}
