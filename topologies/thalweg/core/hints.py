"""Reads type annotations."""

import dataclasses
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
from typing_extensions import is_typeddict


def class_of(hint: Any) -> Any:
    """Returns `list` for `list[int]`, and a plain class as it is."""
    return get_origin(hint) or hint


def is_a(hint: Any, *bases: type) -> bool:
    return isinstance(cls := class_of(hint), type) and issubclass(cls, bases)


def is_union(hint: Any) -> bool:
    return get_origin(hint) in (Union, UnionType)


def unwrapped(hint: Any) -> Any:
    """Looks through `Annotated`, `NewType` and `type` aliases."""
    if get_origin(hint) is Annotated:
        return unwrapped(get_args(hint)[0])
    for wrapped in ("__supertype__", "__value__"):
        if hasattr(hint, wrapped):
            return unwrapped(getattr(hint, wrapped))
    return NoneType if hint is None else hint


def filled(hint: Any, owner: Any) -> Any:
    """Returns a field's annotation with the arguments of its generic `owner` in place of the type variables."""
    given = dict(zip(getattr(class_of(owner), "__parameters__", ()), get_args(owner), strict=False))
    if isinstance(hint, TypeVar):
        return given.get(hint, Any)
    if get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(given.get(parameter, Any) for parameter in parameters)]
    return hint


def field_types(hint: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass, Struct, NamedTuple or TypedDict, and none for any other type.

    It raises `NameError` if an annotation names what cannot be found.
    """
    cls = class_of(hint)
    if not isinstance(cls, type):
        return {}
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif issubclass(cls, msgspec.Struct):
        names = list(cls.__struct_fields__)
    else:
        names = list(cls.__annotations__ if is_typeddict(cls) else getattr(cls, "_fields", ()))
    hints = get_type_hints(cls, localns={cls.__name__: cls}) if names else {}
    return {name: filled(hints.get(name, Any), hint) for name in names}
