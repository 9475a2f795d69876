"""Turns a field's value into what its column takes, wherever a driver would refuse it or change it silently."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from types import NoneType
from typing import Any, Final

import msgspec
from sqlalchemy import types

from thalweg.core.errors import BadRecordError
from thalweg.sql.fields import is_message

_NATIVE: Final = frozenset({NoneType, str, int, float, bool, bytes})
# By what a column holds: the plain types that arrive the same whether they are copied as text or bound to a statement.
_TAKEN: Final[dict[type, set[type]]] = {
    int: {int, str},
    float: {float, int, str},
    Decimal: {Decimal, int, str},
    str: {str, int},
    bool: {bool, int},
    bytes: {bytes},
    datetime: {date},
    date: {date, str},
    time: {time, str},
    timedelta: {timedelta, str},
    list: set(),
}
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


def _other_to_builtins(value: Any) -> Any:
    if hasattr(value, "__pydantic_serializer__"):
        return value.__pydantic_serializer__.to_python(value, mode="json")
    if is_message(type(value)):
        from google.protobuf.json_format import MessageToDict

        return MessageToDict(value, preserving_proto_field_name=True)
    if isinstance(value, Mapping | Sequence):  # Such as a message's maps and repeated fields.
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise BadRecordError(f"no column can hold a {type(value).__name__}; map it to a plain type first")


_encode_json: Final = msgspec.json.Encoder(enc_hook=_other_to_builtins).encode


def to_json(value: object) -> str:
    return _encode_json(value).decode()


def converter(name: str, kind: types.TypeEngine[Any]) -> Callable[[list[Any]], list[Any]]:
    """Returns a function for a list of this column's values. It leaves those of a JSON column to `to_json`."""
    if isinstance(kind, types.JSON):
        return list
    holds = _python_type(kind)
    as_they_are = _TAKEN[holds] | {NoneType} if holds in _TAKEN else {*_NATIVE, holds}
    if holds is datetime and getattr(kind, "timezone", False):
        as_they_are.add(datetime)
    convert = partial(_converted, name, kind, holds, as_they_are)
    return lambda values: values if as_they_are.issuperset(map(type, values)) else list(map(convert, values))


def bound_converter(name: str, kind: types.TypeEngine[Any]) -> Callable[[list[Any]], list[Any]]:
    """Returns the converter for a window's start or end. Unlike other numbers, these are known to be times."""
    convert = converter(name, kind)
    if not isinstance(kind, types.DateTime):
        return convert
    return lambda bounds: convert([_EPOCH + timedelta(milliseconds=ms) if type(ms) is int else ms for ms in bounds])


def _converted(name: str, kind: types.TypeEngine[Any], holds: type, as_they_are: set[type], value: Any) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if type(value) in as_they_are:
        return value
    if holds is int and isinstance(value, bool | float | Decimal):
        if value != int(value):
            raise BadRecordError(f"the column {name!r} holds whole numbers, and would round {value}")
        return int(value)
    if holds is Decimal and isinstance(value, float):
        return Decimal(str(value))  # PostgreSQL's own cast keeps only 15 digits.
    if holds is str and isinstance(value, bool | float):
        return str(value).lower()
    if isinstance(kind, types.DateTime) and isinstance(value, datetime | str):
        at = datetime.fromisoformat(value) if isinstance(value, str) else value
        # A column with no zone would keep the local time, and lose the offset.
        return at.astimezone(UTC).replace(tzinfo=None) if at.tzinfo and not kind.timezone else at
    if isinstance(kind, types.ARRAY) and isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        nested = any(isinstance(item, list | tuple) for item in value)
        items = sorted(value) if isinstance(value, Set) else list(value)
        return converter(name, kind if nested else kind.item_type)(items)
    plain = msgspec.to_builtins(
        value, builtin_types=[bytes] if type(value) is bytes else [], enc_hook=_other_to_builtins
    )
    plain = plain if type(plain) in _NATIVE else to_json(plain)
    if type(plain) not in as_they_are or (holds is date and isinstance(value, datetime)):
        raise BadRecordError(
            f"the column {name!r} holds {holds.__name__} values, and this one is of type {type(value).__name__}; "
            f"map it to {holds.__name__} first, or change the column's type"
        )
    return plain


def _python_type(kind: types.TypeEngine[Any]) -> type:
    with suppress(NotImplementedError):
        return kind.python_type
    return NoneType
