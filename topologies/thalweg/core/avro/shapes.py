"""Pairs a Python type with a schema, part by part, or says why they do not fit."""

from __future__ import annotations

import dataclasses
from collections import abc
from dataclasses import dataclass, field
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Final, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from thalweg.core.avro.logical import logical
from thalweg.core.avro.schemas import Schema, default_datum, logical_type, name_of, spell
from thalweg.core.hints import filled, unwrapped
from thalweg.core.values import Windowed

ITEM: Final = "[]"

_PLAIN: Final[dict[str, type]] = {
    "null": NoneType,
    "boolean": bool,
    "int": int,
    "long": int,
    "float": float,
    "double": float,
    "string": str,
    "bytes": bytes,
    "fixed": bytes,
    "enum": str,
    "array": list,
    "map": dict,
    "record": dict,
}
_WIDER: Final = {"int": "long", "float": "double"}


class MisfitError(Exception):
    """A Python type and a schema do not describe the same values. The message says where they differ."""


@dataclass(eq=False)
class Shape:
    """A part of a schema, with the class of its values. A recursive schema gives a cycle of shapes."""

    schema: Schema
    cls: type
    parts: dict[str, Shape] = field(default_factory=dict)
    """A record's fields, a union's branches, or under `ITEM` what an array or a map holds."""
    attributes: dict[str, str] = field(default_factory=dict)
    """For each field of a record, what the class calls it."""
    members: dict[str, Any] = field(default_factory=dict)
    """For each symbol of an enum, its value."""

    def branches_by_class(self) -> dict[type, str]:
        """The branch of this union that each class is written as: of two sizes of number, the wider."""
        narrow_first = sorted(self.parts, key=lambda name: name not in _WIDER)
        return {self.parts[name].cls: name for name in narrow_first}


def fit(of: Any, schema: Schema) -> Shape:
    """Pairs a type with a schema. Raises `MisfitError` unless every value can be converted in both directions."""
    return _Fitter().fit(of, schema, schema.name if schema.type == "record" else "the value")


class _Fitter:
    def __init__(self) -> None:
        self._records: dict[tuple[Any, str], Shape] = {}

    def fit(self, of: Any, schema: Schema, path: str) -> Shape:
        of = unwrapped(of)
        if schema.type == "union":
            return self._union(of, schema, path)
        rich = logical(schema)
        if of is Any:
            of = rich.cls if rich else _PLAIN[schema.type]
        cls, arguments = get_origin(of) or of, get_args(of)
        match schema.type:
            case "record" if cls is dict or _is_record_class(cls):
                return self._records.get((of, schema.fullname)) or self._record(of, schema, path)
            case "enum" if cls in (str, Literal) or (isinstance(cls, type) and issubclass(cls, Enum)):
                return _enum(of, schema, path)
            case "string" if cls is Literal and all(isinstance(argument, str) for argument in arguments):
                return Shape(schema, str, members={argument: argument for argument in arguments})
            case "array" if cls in (list, abc.Sequence) or (cls is tuple and arguments[1:] == (...,)):
                item = self.fit(arguments[0] if arguments else Any, schema.items, path + ITEM)
                return Shape(schema, tuple if cls is tuple else list, {ITEM: item})
            case "map" if cls in (dict, abc.Mapping) and arguments[:1] in ((), (str,)):
                item = self.fit(arguments[1] if arguments else Any, schema.values, path + ITEM)
                return Shape(schema, dict, {ITEM: item})
            case kind if kind not in ("array", "map") and (cls is _PLAIN[kind] or (rich and cls is rich.cls)):
                return Shape(schema, cls)
        raise MisfitError(f"{path} is {spell(schema)} in the schema, but {_spell_type(of)} in Python")

    def _record(self, of: Any, schema: Schema, path: str) -> Shape:
        cls = get_origin(of) or of
        if cls is dict:
            hints = {name: (name, (*get_args(of), Any, Any)[1]) for name in schema.fields_dict}
        else:
            hints = _fields(of)
        if cls is Windowed and "timing" not in schema.fields_dict:
            del hints["timing"]
        if missing := [name for name in schema.fields_dict if name not in hints]:
            raise MisfitError(f"{path}.{missing[0]} is in the schema, but {cls.__name__} has no such field")
        if extra := [name for name in hints if name not in schema.fields_dict]:
            raise MisfitError(f"{cls.__name__}.{extra[0]} is not in the schema, so it would be lost")
        shape = self._records[of, schema.fullname] = Shape(schema, cls)
        for part in schema.fields:
            shape.attributes[part.name], hint = hints[part.name]
            shape.parts[part.name] = self.fit(hint, part.type, f"{path}.{part.name}")
            if part.has_default:
                try:
                    default_datum(part.type, part.default)
                except ValueError as error:
                    raise MisfitError(f"the default of {path}.{part.name} is wrong: {error}") from None
        return shape

    def _union(self, of: Any, schema: Schema, path: str) -> Shape:
        options = [unwrapped(option) for option in get_args(of)] if get_origin(of) in (Union, UnionType) else [of]
        shape, used = Shape(schema, object), []
        for branch in schema.schemas:
            option, shape.parts[name_of(branch)] = self._branch(options, branch, schema, path)
            used.append(option)
        if unused := [option for option in options if option not in used]:
            raise MisfitError(f"{path} can be {_spell_type(unused[0])} in Python, but is {spell(schema)} in the schema")
        written_as = shape.branches_by_class()
        for name, part in shape.parts.items():
            other = shape.parts[written_as[part.cls]].schema
            widened = _WIDER.get(name) == other.type and logical_type(part.schema) == logical_type(other)
            if other is not part.schema and not widened:
                raise MisfitError(
                    f"{path} is {part.cls.__name__} for both {spell(part.schema)} and {spell(other)}, "
                    "so the branch to write cannot be told; give each its own class"
                )
        return shape

    def _branch(self, options: list[Any], branch: Schema, union: Schema, path: str) -> tuple[Any, Shape]:
        """The first option that fits, trying a namesake, and then the class of a logical type, before the rest."""
        name, rich = branch.props.get("name"), logical(branch)

        def rank(option: Any) -> tuple[bool, bool, bool]:
            return getattr(option, "__name__", "") != name, not rich or option is not rich.cls, option is str

        inner: list[MisfitError] = []
        for option in sorted(options, key=rank):
            known = dict(self._records)
            try:
                return option, self.fit(option, branch, path)
            except MisfitError as error:
                self._records = known
                if option is not NoneType and branch.type in ("record", "enum", "array", "map"):
                    inner.append(error)
        if inner:
            raise inner[0]
        spelt = " | ".join(map(_spell_type, options))
        raise MisfitError(f"{path} is {spell(union)} in the schema, but {spelt} in Python, which lacks {spell(branch)}")


def _enum(of: Any, schema: Schema, path: str) -> Shape:
    if of is str:
        spellings = [{symbol: symbol for symbol in schema.symbols}]
    elif get_origin(of) is Literal:
        spellings = [{argument: argument for argument in get_args(of)}]
    else:
        spellings = [{member.value: member for member in of}, {member.name: member for member in of}]
    for members in spellings:
        if members.keys() == set(schema.symbols):
            return Shape(schema, of if isinstance(of, type) else str, members=members)
    raise MisfitError(f"{path} has the symbols {list(schema.symbols)}, but {_spell_type(of)} has {list(spellings[-1])}")


def _is_record_class(cls: Any) -> bool:
    return isinstance(cls, type) and (dataclasses.is_dataclass(cls) or issubclass(cls, msgspec.Struct))


def _fields(of: Any) -> dict[str, tuple[str, Any]]:
    """By the name that a schema gives it, each field's attribute and type."""
    cls = get_origin(of) or of
    try:
        hints = get_type_hints(cls, localns={cls.__name__: cls})
    except NameError as error:
        raise MisfitError(
            f"the annotations of {cls.__name__} cannot be read ({error}); define it in a module"
        ) from None
    if issubclass(cls, msgspec.Struct):
        attributes = dict(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
    else:
        attributes = {part.name: part.name for part in dataclasses.fields(cls) if part.init}
    return {name: (attribute, filled(hints[attribute], of)) for name, attribute in attributes.items()}


def _spell_type(of: Any) -> str:
    return "None" if of is NoneType else of.__name__ if isinstance(of, type) else str(of).replace("typing.", "")
