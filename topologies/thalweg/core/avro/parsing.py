"""Builds the user's values from plain JSON or rows of CSV, for Avro types that msgspec cannot build."""

from typing import Any, TypeVar

import msgspec

from thalweg.core.avro.codec import Avro
from thalweg.core.avro.reading import reader
from thalweg.core.avro.schemas import default_datum, spell
from thalweg.core.avro.shapes import ITEM, Shape

T = TypeVar("T")


def from_json(codec: Avro[T], data: object) -> T:
    """Returns the value of the codec's type that `data` spells. Raises `ValueError` if it spells none."""
    return codec._validated(_value(codec._shape, data, strict=False))


def _value(shape: Shape, data: Any, strict: bool) -> Any:
    """Unless `strict`, text may stand for a number, a boolean or null."""
    kind = shape.schema.type
    if kind == "union":
        return _union(shape, data, strict)
    if kind == "record" and isinstance(data, dict):
        return shape.cls(**{shape.attributes[f.name]: _field(shape, f, data, strict) for f in shape.schema.fields})
    if kind == "array" and isinstance(data, list):
        return shape.cls(_value(shape.parts[ITEM], item, strict) for item in data)
    if kind == "map" and isinstance(data, dict):
        return {key: _value(shape.parts[ITEM], item, strict) for key, item in data.items()}
    if kind in ("record", "array", "map"):
        raise ValueError(f"{data!r:.80} is not {spell(shape.schema)}")
    if isinstance(data, str) and data in shape.members:
        return shape.members[data]
    if shape.members and shape.cls is str:
        raise ValueError(f"{data!r:.80} is not one of {list(shape.members)}")
    try:
        return msgspec.convert(data, shape.cls, strict=strict)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _field(record: Shape, field: Any, data: dict[str, Any], strict: bool) -> Any:
    shape = record.parts[field.name]
    if field.name not in data:
        if not field.has_default:
            raise ValueError(f"the field {field.name!r} is missing")
        return reader(shape)(default_datum(field.type, field.default))
    try:
        return _value(shape, data[field.name], strict)
    except ValueError as error:
        raise ValueError(f"{field.name}: {error}") from None


def _union(shape: Shape, data: Any, strict: bool) -> Any:
    """Plain JSON does not name the branch. Of records, the one that leaves the fewest fields unused or absent wins."""
    given = set(data) if isinstance(data, dict) else set()
    nearest_first = sorted(shape.parts.values(), key=lambda part: len(given ^ part.attributes.keys()))
    reasons = []
    for strictly in dict.fromkeys((True, strict)):
        for part in nearest_first:
            try:
                return _value(part, data, strictly)
            except ValueError as error:
                reasons += [str(error)] if part.schema.type != "null" else []
    raise ValueError(f"{data!r:.80} is none of {spell(shape.schema)}" + (f" ({reasons[0]})" if reasons else ""))
