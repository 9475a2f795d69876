"""Gives a type that has models in it a twin that msgspec can encode, with the conversions between the two."""

import dataclasses
from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from types import NoneType
from typing import Any, Final, Literal, NamedTuple, Union, get_args, get_origin

import msgspec
from msgspec import UNSET
from typing_extensions import is_typeddict

from thalweg.core.hints import class_of, field_types, is_a, is_union, unwrapped
from thalweg.core.models import Mirror, holds_models, is_model, same
from thalweg.core.typed import type_name
from thalweg.core.values import Windowed

_COLLECTIONS: Final[dict[Any, Any]] = {list: list, abc.Sequence: list, set: set, frozenset: frozenset}


class Field(NamedTuple):
    name: str
    hint: Any
    required: bool


class Mirrors(ABC):
    """Mirrors the containers, unions and plain classes around models. A subclass says what a model itself becomes."""

    def __init__(self) -> None:
        self._classes: dict[Any, Mirror] = {}

    def of(self, hint: Any) -> Mirror:
        return self._composite(unwrapped(hint)) if holds_models(hint) else Mirror(hint)

    @abstractmethod
    def _model(self, hint: Any) -> Mirror: ...

    @abstractmethod
    def _ambiguous(self, union: Any, options: Mapping[Any, Mirror]) -> Mirror:
        """Mirrors a union whose options msgspec could not tell apart."""

    def _other(self, hint: Any) -> Mirror:
        raise TypeError(f"{type_name(hint)} is not a list, a set, a tuple, a dict or a class with fields")

    def _composite(self, hint: Any) -> Mirror:
        cls, arguments = class_of(hint), get_args(hint)
        if is_union(hint):
            return self._union(hint)
        if arguments and cls in _COLLECTIONS:
            return self._collection(_COLLECTIONS[cls], arguments[0])
        if arguments and cls is tuple:
            return self._collection(tuple, arguments[0]) if arguments[-1] is ... else self._tuple(arguments)
        if arguments and cls in (dict, abc.Mapping):
            return self._dict(*arguments)
        if arguments and cls is Windowed:
            return self._window(arguments[0])
        if is_model(hint) or field_types(hint):
            return self._classes.get(hint) or (self._model(hint) if is_model(hint) else self._record(hint))
        return self._other(hint)

    def _collection(self, cls: Any, hint: Any) -> Mirror:
        item = self.of(hint)
        if not item.converts:
            return Mirror(cls[item.type, ...] if cls is tuple else cls[item.type])
        return Mirror(
            cls[item.type, ...] if cls is tuple else cls[item.type],
            lambda items: cls(map(item.lower, items)),
            lambda items: cls(map(item.lift, items)),
        )

    def _tuple(self, hints: Sequence[Any]) -> Mirror:
        parts, generic = list(map(self.of, hints)), same(tuple)
        return Mirror(
            generic[tuple(part.type for part in parts)],
            lambda items: tuple(part.lower(item) for part, item in zip(parts, items, strict=True)),
            lambda items: tuple(part.lift(item) for part, item in zip(parts, items, strict=True)),
        )

    def _dict(self, keys: Any, values: Any) -> Mirror:
        key, value, generic = self.of(keys), self.of(values), same(dict)
        if not (key.converts or value.converts):
            return Mirror(generic[key.type, value.type])
        return Mirror(
            generic[key.type, value.type],
            lambda items: {key.lower(name): value.lower(item) for name, item in items.items()},
            lambda items: {key.lift(name): value.lift(item) for name, item in items.items()},
        )

    def _window(self, hint: Any) -> Mirror:
        """A window stays a `Windowed`, as the codecs know how to leave out its timing."""
        part = self.of(hint)
        return Mirror(
            same(Windowed)[part.type],
            lambda window: Windowed(window.start, window.end, part.lower(window.value), window.timing),
            lambda window: Windowed(window.start, window.end, part.lift(window.value), window.timing),
        )

    def _union(self, union: Any) -> Mirror:
        options = {option: self.of(option) for option in get_args(union)}
        clear = _can_be_told_apart([mirror.type for mirror in options.values()])
        return untagged(options) if clear else self._ambiguous(union, options)

    def _record(self, hint: Any) -> Mirror:
        cls, hints = class_of(hint), field_types(hint)
        options: dict[str, Any] = {}
        if issubclass(cls, msgspec.Struct):
            config = cls.__struct_config__
            optional = set(cls.__struct_fields__) - {f.name for f in msgspec.structs.fields(cls) if f.required}
            options = {name: getattr(config, name) for name in ("frozen", "tag", "tag_field", "array_like")}
            options |= {"forbid_unknown_fields": config.forbid_unknown_fields}
            options |= {"rename": dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))}
        elif dataclasses.is_dataclass(cls):
            missing = dataclasses.MISSING
            optional = {f.name for f in dataclasses.fields(cls) if not f.default is f.default_factory is missing}
            options = {"frozen": same(cls).__dataclass_params__.frozen}
        elif is_typeddict(cls):
            optional = cls.__optional_keys__
        else:
            optional, options = cls._field_defaults, {"frozen": True, "array_like": True}
        fields = [Field(name, hint, name not in optional) for name, hint in hints.items()]
        mirror, parts = self._struct(hint, fields, **options)

        def lower(value: Any) -> Any:
            given = value if isinstance(value, dict) else {name: getattr(value, name) for name in parts}
            return mirror.type(**{name: parts[name].lower(part) for name, part in given.items()})

        mirror.lower, mirror.lift = lower, lambda twin: cls(**lifted(twin, parts))
        return Mirror(mirror.type, mirror.lower, mirror.lift)

    def _struct(
        self, hint: Any, fields: Sequence[Field], own: Mapping[str, Any] = {}, **options: Any
    ) -> tuple[Mirror, dict[str, Mirror]]:
        """Makes a class's Struct, and mirrors its fields. The caller then sets the two conversions.

        A field that is absent is `UNSET`. `own` has more fields, which hold plain data.
        """
        declared: list[Any] = [(name, Any) if required else (name, Any, UNSET) for name, _, required in fields]
        declared += [(name, type_, UNSET) for name, type_ in own.items()]
        struct = msgspec.defstruct(class_of(hint).__name__, declared, kw_only=True, **options)
        mirror = Mirror(struct)
        # A class that holds itself is met again below, when it has no conversions yet.
        self._classes[hint] = Mirror(struct, lambda value: mirror.lower(value), lambda twin: mirror.lift(twin))
        parts = {field.name: self.of(field.hint) for field in fields}
        struct.__annotations__ = {name: part.type for name, part in parts.items()} | dict(own)
        return mirror, parts


def lifted(twin: Any, parts: Mapping[str, Mirror]) -> dict[str, Any]:
    """Returns the fields that a Struct has been given, as the user's values."""
    return {name: part.lift(value) for name, part in parts.items() if (value := getattr(twin, name)) is not UNSET}


def untagged(options: Mapping[Any, Mirror]) -> Mirror:
    """Mirrors a union as the union of its options' mirrors."""
    whole: Any = Union[tuple(mirror.type for mirror in options.values())]  # noqa: UP007 (they are known only now)
    if not any(mirror.converts for mirror in options.values()):
        return Mirror(whole)
    lower = by_type({option: mirror.lower for option, mirror in options.items()})
    return Mirror(whole, lower, by_type({mirror.type: mirror.lift for mirror in options.values()}))


def by_type(functions: Mapping[Any, Callable[[Any], Any]]) -> Callable[[Any], Any]:
    """Returns a function that passes a value to the one of `functions` that is for its type."""
    exact = {class_of(unwrapped(hint)): fn for hint, fn in reversed(list(functions.items()))}

    def call(value: Any) -> Any:
        if fn := exact.get(type(value)):
            return fn(value)
        for hint, fn in functions.items():
            if _is_instance(value, unwrapped(hint)):
                return fn(value)
        raise TypeError(f"a {type(value).__name__} is not one of {', '.join(map(type_name, functions))}")

    return call


def _is_instance(value: object, hint: Any) -> bool:
    if get_origin(hint) is Literal:
        return value in get_args(hint)
    if is_union(hint):
        return any(_is_instance(value, unwrapped(option)) for option in get_args(hint))
    cls = dict if is_typeddict(class_of(hint)) else class_of(hint)
    # Such as EmailStr, some of pydantic's classes only mark a field, and its values are of another class.
    marks = getattr(cls, "__module__", "").startswith("pydantic.") and isinstance(value, str | date)
    return (
        cls is Any
        or marks
        or (isinstance(cls, type) and isinstance(value, cls))
        or (cls is float and type(value) is int)
    )


def _can_be_told_apart(types: Sequence[Any]) -> bool:
    if len(present := [each for each in types if each is not NoneType]) == 1:
        return msgspec.Raw not in present
    if len(set(types)) < len(types) or Any in types or msgspec.Raw in types:
        return False
    # A stand-in for each Struct, as one that holds itself is not finished, and msgspec remembers what it has seen.
    stand_ins = list(map(_stand_in, present))
    try:
        msgspec.json.Decoder(Union[tuple(stand_ins)])  # noqa: UP007
    except TypeError:
        return False
    return len(set(stand_ins)) == len(stand_ins)


def _stand_in(hint: Any) -> Any:
    if not is_a(hint, msgspec.Struct):
        return hint if get_origin(hint) is Literal else class_of(hint)
    config = class_of(hint).__struct_config__
    return msgspec.defstruct("StandIn", [], tag=config.tag, tag_field=config.tag_field, array_like=config.array_like)
