"""Pydantic's models and dataclasses. Nothing here imports pydantic until a type that needs it has been given.

A model is validated once, when it is read from a user's topic. After that it is stored as its *mirror*, a msgspec
Struct with the same fields, and is rebuilt from that with no validator run. Otherwise a validator that changes its
value would do so again at each read from disk, and results would depend on what the cache held.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

from thalweg.core.hints import class_of, field_types, unwrapped


def same(value: Any) -> Any:
    return value


@dataclass
class Mirror:
    """A type for msgspec, which stands for one of the user's."""

    type: Any
    lower: Callable[[Any], Any] = same
    """Turns the user's value into one of `type`."""
    lift: Callable[[Any], Any] = same

    @property
    def converts(self) -> bool:
        return self.lower is not same or self.lift is not same


def is_model(hint: Any) -> bool:
    """Whether this is a pydantic model or a pydantic dataclass."""
    cls = class_of(hint)
    return isinstance(cls, type) and "__pydantic_decorators__" in vars(cls)


def holds_models(hint: Any) -> bool:
    """Whether a model is anywhere inside this type."""
    if "pydantic" not in sys.modules:
        return False
    found = [hint]
    for each in found:
        if is_model(each := unwrapped(each)):
            return True
        inner = list(get_args(each))
        with suppress(NameError):  # The codec says what to do about it.
            inner += field_types(each).values()
        found += [part for part in inner if part not in found]
    return False


def row_mirror(hint: Any) -> Mirror:
    """Returns the type that a file's or a record's fields are read as, before any model in `hint` validates them."""
    if not holds_models(hint):
        return Mirror(hint)
    from thalweg.core.models.fields import RowMirrors

    return RowMirrors().of(hint)
