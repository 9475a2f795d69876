"""Turns the numbers and bytes in which Debezium writes dates, times and decimals into what a row's class declares."""

import base64
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import MAX_PREC, Context, Decimal
from typing import Any, Final, NamedTuple

import msgspec
from msgspec import inspect as info

from thalweg.core.errors import BadRecordError

_UNAVAILABLE: Final = "__debezium_unavailable_value"
_UNAVAILABLE_BYTES: Final = base64.b64encode(_UNAVAILABLE.encode()).decode()
_PLAIN_NUMBER: Final = re.compile(r"-?\d+(\.\d+)?(E[-+]\d+)?|NAN|NaN")
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS: Final = {"Micro": 1_000, "Nano": 1}
"""Nanoseconds, by how a type's name starts. The others count milliseconds."""


class ColumnType(NamedTuple):
    """What Kafka Connect's schema says of a column."""

    meaning: str = ""
    """The last word of its logical type, such as "MicroTimestamp"."""
    scale: int = 0

    @classmethod
    def of(cls, name: object, parameters: Mapping[str, Any] | None) -> "ColumnType":
        is_logical = isinstance(name, str) and name.startswith(("io.debezium.", "org.apache.kafka.connect.data."))
        return cls(str(name).rpartition(".")[2], int((parameters or {}).get("scale", 0))) if is_logical else cls()


Convert = Callable[[Any, ColumnType], Any]


def converter(declared: info.Type) -> Convert:
    """Returns a function that makes a column's value fit the declared type, where the two differ in a known way."""
    options = declared.types if isinstance(declared, info.UnionType) else (declared,)
    present = [
        each.type if isinstance(each, info.Metadata) else each
        for each in options
        if not isinstance(each, info.NoneType)
    ]
    wanted = present[0] if len(present) == 1 else info.AnyType()

    def convert(value: Any, column: ColumnType) -> Any:
        if value in (_UNAVAILABLE, _UNAVAILABLE.encode(), [_UNAVAILABLE], _UNAVAILABLE_BYTES):
            raise BadRecordError(
                "Debezium left its value out, as it is large and did not change; set REPLICA IDENTITY FULL on the "
                "table, or leave the column out of the class"
            )
        if value is None:
            return None
        if column.meaning in ("Decimal", "VariableScaleDecimal"):
            value = _decimal(value, column)
        return _fitted(value, column, wanted)

    return convert


def _fitted(value: Any, column: ColumnType, wanted: info.Type) -> Any:
    match wanted, value:
        case info.FloatType(), Decimal():
            return float(value)
        case info.IntType(), Decimal() if value == value.to_integral_value():
            return int(value)
        case info.StrType(), Decimal():
            return str(value)
        case info.DecimalType(), str() if not _PLAIN_NUMBER.fullmatch(value):
            raise BadRecordError(
                "it is in base64, and the record does not say where the decimal point goes; set the converter's "
                "schemas.enable=true, or the connector's decimal.handling.mode=string"
            )
        case info.BoolType(), 0 | 1:  # MySQL has no booleans.
            return bool(value)
        case info.DateType(), int() if column.meaning in ("", "Date"):
            return date(1970, 1, 1) + timedelta(days=value)
        case info.DateTimeType(), int():
            instant = _EPOCH + _span(value, column, "Timestamp")
            return instant.replace(tzinfo=None) if wanted.tz is False else instant
        case info.TimeType(), int():
            return (_EPOCH + _span(value, column, "Time")).time()
        case info.TimeDeltaType(), int():
            return _span(value, column, "Time", "Duration")
        case info.DictType() | info.ListType() | info.StructType() | info.DataclassType(), str():
            return msgspec.json.decode(value)  # A JSON column.
    return value


def _span(count: int, column: ColumnType, *meanings: str) -> timedelta:
    if not column.meaning.endswith(meanings):
        raise BadRecordError(
            "it is a number, and the record does not say of which unit of time; set the converter's "
            "schemas.enable=true, or declare the field an int"
        )
    unit = next((unit for start, unit in _UNITS.items() if column.meaning.startswith(start)), 1_000_000)
    return timedelta(microseconds=count * unit // 1_000)


def _decimal(value: Any, column: ColumnType) -> Decimal:
    """Reads a big-endian integer and its scale. With `decimal.format=NUMERIC`, it is a plain number instead."""
    scale = column.scale
    if isinstance(value, dict):
        value, scale = value["value"], value["scale"]
    if not isinstance(value, str | bytes):
        return Decimal(value)
    digits = base64.b64decode(value, validate=True) if isinstance(value, str) else value
    return Decimal(int.from_bytes(digits, signed=True)).scaleb(-scale, Context(prec=MAX_PREC))
