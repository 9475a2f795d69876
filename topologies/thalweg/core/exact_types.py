"""Tells from their types alone that values will come back as they are, which costs a third of decoding them."""

from collections.abc import Callable, Sequence
from inspect import getattr_static, isdatadescriptor, ismemberdescriptor
from itertools import chain
from operator import attrgetter, countOf, itemgetter
from typing import Any, Final, TypeAlias

from msgspec import inspect as info
from msgspec.structs import astuple

ColumnTest: TypeAlias = Callable[[Sequence[Any]], bool]

_SCALARS: Final = (
    (info.IntType(), int),
    (info.StrType(), str),
    (info.FloatType(), float),
    (info.BoolType(), bool),
    (info.BytesType(), bytes),
)
"""One that has a constraint equals none of these."""


def exact_test(part: info.Type) -> ColumnTest | None:
    """Returns a test of whether values have just the declared types throughout, with no subclass or conversion.

    There is one only for scalars, and for tuples, Structs, dataclasses and optionals of those. `part` is not recursive.
    """
    if cls := _scalar(part):
        return lambda values: _all_are(cls, values)
    if isinstance(part, info.UnionType) and len(part.types) == 2 and part.includes_none:
        present = exact_test(next(option for option in part.types if not isinstance(option, info.NoneType)))
        return present and (lambda values: present([value for value in values if value is not None]))
    if isinstance(part, info.TupleType):
        width = len(part.item_types)
        items = _parts_test(part.item_types, range(width), itemgetter)
        return items and (lambda values: _all_are(tuple, values) and set(map(len, values)) <= {width} and items(values))
    if isinstance(part, info.StructType | info.DataclassType):
        return _object_test(part)
    return None


def _object_test(part: info.StructType | info.DataclassType) -> ColumnTest | None:
    cls, names, types = part.cls, [field.name for field in part.fields], [field.type for field in part.fields]
    if not isinstance(cls, type) or _has_hooks(cls, names):
        return None
    scalars = list(map(_scalar, types))
    if isinstance(part, info.StructType) and all(scalars):
        return lambda values: (
            _all_are(cls, values)
            and list(map(type, chain.from_iterable(map(astuple, values)))) == scalars * len(values)
        )
    test = _parts_test(types, names, attrgetter)
    return test and (lambda values: _all_are(cls, values) and test(values))


def _has_hooks(cls: type, names: list[str]) -> bool:
    """Says whether code of the class's own may change, hide or refuse a field as it is encoded or decoded."""
    attributes = [getattr_static(cls, name, None) for name in names]
    return (
        hasattr(cls, "__post_init__")
        or hasattr(cls, "__attrs_attrs__")
        or any(name.startswith("_") for name in names)
        or any(isdatadescriptor(each) and not ismemberdescriptor(each) for each in attributes)
    )


def _parts_test(
    types: Sequence[info.Type], places: Sequence[Any], getter: Callable[[Any], Callable[[Any], Any]]
) -> ColumnTest | None:
    tests = [(getter(place), test) for place, part in zip(places, types, strict=True) if (test := exact_test(part))]
    if len(tests) < len(types):
        return None
    return lambda values: all(test(list(map(get, values))) for get, test in tests)


def _scalar(part: info.Type) -> type | None:
    return next((cls for plain, cls in _SCALARS if part == plain), None)


def _all_are(cls: type, values: Sequence[Any]) -> bool:
    return countOf(map(type, values), cls) == len(values)
