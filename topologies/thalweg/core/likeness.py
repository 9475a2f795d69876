"""Whether two serdes of the user's are the same serde, which few classes say with `__eq__`."""

import inspect
import struct
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial
from numbers import Number
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import msgspec


def alike(one: object, other: object, within: frozenset[int] = frozenset()) -> bool:
    """Whether two serdes, or two of their parts, are equal or are made alike of parts that are."""
    with suppress(Exception):  # An array's comparison has no truth value.
        if one is other or one == other:
            return True
    if type(one) is not type(other):
        return False
    if id(one) in within:
        return True  # Such as a serde that holds its own method. The comparison further out decides.
    parts, others = _parts(one), _parts(other)
    if parts is None or others is None or parts.keys() != others.keys():
        return False
    return all(alike(part, others[name], within | {id(one)}) for name, part in parts.items())


def _parts(made: Any) -> Mapping[Any, object] | None:
    """Returns all that an object is made of, or `None` if that cannot be known."""
    if isinstance(made, list | tuple | dict):
        return made if isinstance(made, dict) else dict(enumerate(made))
    if isinstance(made, FunctionType):
        cells = [cell.cell_contents for cell in made.__closure__ or ()]
        return dict(enumerate([made.__code__, id(made.__globals__), made.__defaults__, made.__kwdefaults__, cells]))
    if isinstance(made, MethodType | BuiltinMethodType):
        return dict(enumerate([getattr(made, "__func__", made.__name__), made.__self__]))
    if isinstance(made, struct.Struct):
        return {"format": made.format}
    if isinstance(
        made, msgspec.json.Decoder | msgspec.msgpack.Decoder | msgspec.json.Encoder | msgspec.msgpack.Encoder
    ):
        return {name: part for name, part in inspect.getmembers(made) if name[0] != "_" and not inspect.isbuiltin(part)}
    if isinstance(made, partial):
        return dict(enumerate([made.func, made.args, made.keywords]))
    if isinstance(made, type | ModuleType | str | bytes | Number | Set):
        return None
    try:
        # What pickle would save. That covers slots, and refuses an object with state that Python cannot see.
        return dict(enumerate(made.__reduce_ex__(2)))
    except Exception:
        return None
