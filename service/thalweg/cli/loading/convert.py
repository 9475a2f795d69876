"""Makes values of a topic's type from what a file holds."""

import base64
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import inspect as types

from thalweg.cli.loading.json_text import decode_at
from thalweg.cli.loading.rows import BadValueError, fold, quoted
from thalweg.cli.loading.spelling import LOST_DIGITS, Spelling
from thalweg.core.errors import BadRecordError
from thalweg.core.models import Mirror
from thalweg.core.time import CLEARLY_MILLIS, epoch_millis

RecordType: TypeAlias = types.StructType | types.DataclassType | types.TypedDictType | types.NamedTupleType
ArrayType: TypeAlias = types.CollectionType | types.TupleType

_NULLS: Final = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})
_LIKE_A_TIME: Final = re.compile(r"\d:\d\d|\d[-/.]\d+[-/.]\d|\dT\d")
_AS_IT_IS: Final[dict[type, type]] = {types.StrType: str, types.IntType: int, types.BoolType: bool}


def find_field(row: Mapping[str, object], name: str) -> str | None:
    """Gives the row's own spelling of a field's name, or None if the row lacks the field."""
    if name in row:
        return name
    found = [own for own in row if fold(own) == fold(name)]
    if len(found) > 1:
        raise BadValueError(f"both {quoted(found[0])} and {quoted(found[1])} could be {name!r}; rename one", found[1])
    return found[0] if found else None


def convert_field(name: str, convert: Callable[..., object], *arguments: object) -> object:
    """Calls `convert`, and adds the field's name to the path of a `BadValueError`."""
    try:
        return convert(*arguments)
    except BadValueError as error:
        raise BadValueError(str(error), name, *error.path) from None


@dataclass(frozen=True)
class BuiltBy:
    """Stands for a type that msgspec cannot build. The function takes plain JSON data, and raises ValueError."""

    build: Callable[[object], object]


def shape_of(annotation: object) -> types.Type:
    annotation = annotation.type if isinstance(annotation, Mirror) else annotation
    return types.AnyType() if isinstance(annotation, BuiltBy) else _bare(types.type_info(annotation))


def _bare(shape: types.Type) -> types.Type:
    return _bare(shape.type) if isinstance(shape, types.Metadata) else shape


class Converter:
    """Converts what a file holds to a type, by rewriting the spellings that can mean only one thing.

    msgspec then builds the value, and decides whether it fits. Its own lax mode is not used, because that guesses:
    it reads "1.000" as 1, "1.70928E+12" as an exact integer, and a number for a datetime as seconds.
    """

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling

    def to(self, annotation: Any) -> Callable[[object], object]:
        shape, mirror = shape_of(annotation), annotation if isinstance(annotation, Mirror) else Mirror(annotation)

        def convert(value: object) -> object:
            if annotation is bytes:
                return _raw(value)
            if isinstance(annotation, BuiltBy):
                return annotation.build(_plain(value))
            try:
                return mirror.lift(msgspec.convert(self._fit(value, shape), mirror.type, str_keys=True))
            except BadRecordError as error:
                raise BadValueError(str(error)) from None
            except msgspec.ValidationError as error:
                problem, _, path = str(error).partition(" - at `$")
                raise BadValueError(problem[:1].lower() + problem[1:200], *re.findall(r"\.(\w+)", path)) from None

        return convert

    def to_milliseconds(self) -> Callable[[object], object]:
        """Does what `to(int)` does for a field that is known to be a time, so its digits may be a date."""
        to_int = self.to(int)
        return lambda value: to_int(self._spelling.instant(str(value)) if self._is_patterned(value) else value)

    def _is_patterned(self, time: object) -> bool:
        digits = str(time).strip()
        return digits.isdecimal() and self._spelling.is_patterned(digits)

    def _fit(self, value: object, shape: types.Type) -> object:
        if value is None or type(value) is _AS_IT_IS.get(type(shape)):
            return value
        shape = _bare(shape)
        if isinstance(shape, types.StrType):
            return str(value) if type(value) is int else _plain(value)
        if isinstance(shape, types.UnionType):
            return self._one_of(value, [_bare(option) for option in shape.types])
        if isinstance(shape, RecordType | ArrayType | types.DictType):
            return self._container(_parsed(value) if isinstance(value, str) else value, shape)
        if isinstance(value, str) and not value.strip() and not _holds_text(shape):
            raise BadValueError("it is empty, and the field needs a value")
        match shape, value:
            case types.IntType(), str() | Decimal():
                return self._whole(value)
            case types.IntType(), datetime() if value.tzinfo:
                return epoch_millis(value)
            case types.FloatType(), str():
                return _plain(self._spelling.number(value))
            case types.DecimalType(), str() | Decimal():
                return self._spelling.number(value) if isinstance(value, str) else value
            case types.BoolType(), str() | int():
                return self._spelling.truth(str(value))
            case types.DateTimeType(), str() | int() if not _is_whole(value) or self._is_patterned(value):
                return (self._spelling.time if shape.tz is False else self._spelling.instant)(str(value))
            case types.DateTimeType(), str() | int():
                return _from_milliseconds(self._whole(str(value)))
            case types.DateType(), str() | int() if isinstance(value, str) or self._spelling.time_digits:
                return self._spelling.day(str(value))
            case types.EnumType(), str():
                return _choice(value, {member.name: member.value for member in shape.cls})
            case types.LiteralType(), str():
                return _choice(value, {str(choice): choice for choice in shape.values})
        return _plain(value)

    def _whole(self, value: str | Decimal) -> int:
        if isinstance(value, str):
            if value.isdecimal() and len(value) < 100:
                return int(value)
            if (_LIKE_A_TIME.search(value) or self._spelling.fits_time_format(value)) and not self._spelling.is_number(
                value
            ):
                return epoch_millis(self._spelling.instant(value))
            number = self._spelling.number(value, whole=True)
            if "e" in value.lower() and int(number.as_tuple().exponent) > 0:
                raise BadValueError(f"{quoted(value)} {LOST_DIGITS}")
        else:
            number = value
        if number.adjusted() >= 100 or number != number.to_integral_value():
            raise BadValueError(f"{quoted(value)} is not a whole number of under 100 digits")
        return int(number)

    def _one_of(self, value: object, options: list[types.Type]) -> object:
        kept = [option for option in options if not isinstance(option, types.NoneType)]
        holds_text = any(map(_holds_text, kept))
        nullable = len(kept) < len(options)
        if nullable and isinstance(value, str) and not holds_text and value.strip().lower() in _NULLS:
            return None
        if nullable and value == "":
            return None
        if len(kept) == 1:
            return self._fit(value, kept[0])
        if isinstance(value, dict):
            for option in kept:
                if isinstance(option, types.StructType) and option.tag_field:
                    tag = find_field(value, option.tag_field)
                    if tag and str(value[tag]) == str(option.tag):
                        return self._fit(value, option)
        if not isinstance(value, str) or holds_text:
            return _plain(value)
        failures = []
        for option in kept:
            try:
                return self._fit(value, option)
            except BadValueError as error:
                failures.append(error)
        raise failures[0]

    def _container(self, value: object, shape: types.Type) -> object:
        if isinstance(shape, RecordType) and isinstance(value, dict):
            return self._record(value, shape)
        if isinstance(shape, types.DictType) and isinstance(value, dict):
            return {name: convert_field(name, self._fit, value[name], shape.value_type) for name in value}
        if isinstance(shape, types.CollectionType) and isinstance(value, list):
            return [self._fit(item, shape.item_type) for item in value]
        if isinstance(shape, types.TupleType) and isinstance(value, list) and len(value) == len(shape.item_types):
            return [self._fit(item, part) for item, part in zip(value, shape.item_types, strict=True)]
        return _plain(value)

    def _record(self, row: dict[str, object], shape: RecordType) -> object:
        fields: dict[str, object] = {}
        for field in shape.fields:
            name = find_field(row, field.encode_name) or find_field(row, field.name)
            if name is None and field.required:
                raise BadValueError(f"there is no field {field.encode_name!r} among {quoted(list(row))}")
            if name is not None and (field.required or row[name] != "" or _holds_text(field.type)):
                fields[field.encode_name] = convert_field(name, self._fit, row[name], field.type)
        if isinstance(shape, types.StructType) and shape.tag_field:
            tag = find_field(row, shape.tag_field)
            if tag and str(row[tag]) != str(shape.tag):
                raise BadValueError(f"{quoted(row[tag])} is not {shape.tag!r}", tag)
            fields = {shape.tag_field: shape.tag, **fields}
        if isinstance(shape, types.NamedTupleType):
            return [fields.get(field.encode_name, field.default) for field in shape.fields]
        if isinstance(shape, types.StructType) and shape.array_like:
            raise BadValueError(f"{shape.cls.__name__} is array_like, so give each one as a JSON array")
        return fields


def _is_whole(value: str | int) -> bool:
    return isinstance(value, int) or value.strip().isdecimal()


def _holds_text(shape: types.Type) -> bool:
    return isinstance(_bare(shape), types.StrType | types.AnyType | types.BytesType)


def _parsed(cell: str) -> object:
    """A cell that stands for a list or a record holds JSON."""
    with suppress(json.JSONDecodeError):
        value, end = decode_at(cell.strip(), 0)
        if end == len(cell.strip()):
            return value
    raise BadValueError(f"{quoted(cell)} is not a JSON array or object")


def _plain(value: object) -> object:
    """The value with floats for its fractions, as JSON readers give it."""
    if isinstance(value, Decimal):
        if not math.isfinite(number := float(value)):
            raise BadValueError(f"{quoted(value)} is too large for a float")
        return number
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _raw(value: object) -> bytes:
    match value:
        case bytes():
            return value
        case str() | int():
            return str(value).encode()
        case {"base64": str(encoded)}:
            return base64.b64decode(encoded, validate=True)
    raise BadValueError(f'{quoted(value)} is neither text nor {{"base64": ...}}')


def _choice(text: str, choices: Mapping[str, object]) -> object:
    if text in choices.values():
        return text
    found = {value for name, value in choices.items() if text.strip().lower() in (name.lower(), str(value).lower())}
    if len(found) != 1:
        raise BadValueError(f"{quoted(text)} is not one of {quoted(list(choices.values()))}")
    return found.pop()


def _from_milliseconds(time: int) -> datetime:
    if time not in CLEARLY_MILLIS:
        raise BadValueError(f"{quoted(time)} does not look like epoch milliseconds; give those, or an ISO 8601 time")
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=time)
