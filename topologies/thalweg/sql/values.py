"""Turns a field's value into what its column takes, wherever a driver would refuse it or change it silently."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import UTC, datetime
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
    as_they_are = _NATIVE - {float} if isinstance(kind, types.Integer) else _NATIVE
    if not isinstance(kind, types.DateTime | types.ARRAY) or getattr(kind, "timezone", False):
        as_they_are |= {_python_type(kind)}
    convert = partial(_converted, name, kind, as_they_are)
    return lambda values: values if as_they_are.issuperset(map(type, values)) else list(map(convert, values))


def _converted(name: str, kind: types.TypeEngine[Any], as_they_are: frozenset[type], value: Any) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if type(value) in as_they_are:
        return value
    if isinstance(kind, types.Integer) and isinstance(value, float | Decimal):
        if value != int(value):
            raise BadRecordError(f"the column {name!r} holds whole numbers, and would round {value}")
        return int(value)
    if isinstance(kind, types.DateTime) and isinstance(value, datetime):
        # A column with no zone would keep the local time, and lose the offset.
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo and not kind.timezone else value
    if isinstance(kind, types.ARRAY) and isinstance(value, Sequence | Set) and not isinstance(value, str):
        nested = any(isinstance(item, list | tuple) for item in value)
        items = sorted(value) if isinstance(value, Set) else list(value)
        return converter(name, kind if nested else kind.item_type)(items)
    plain = msgspec.to_builtins(value, enc_hook=_other_to_builtins)
    return plain if type(plain) in _NATIVE else to_json(plain)


def _python_type(kind: types.TypeEngine[Any]) -> type:
    with suppress(NotImplementedError):
        return kind.python_type
    return NoneType
