"""Finds the serde of a function's results, from the function itself. Internal."""

import inspect
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from types import SimpleNamespace
from typing import Any, Final, Literal, get_args, get_origin, get_type_hints

from thalweg.core.codec import Codec
from thalweg.core.errors import TopologyError
from thalweg.core.serdes import NUMBER, MaybeCodec, NoCodec, stored_codec_of, type_of
from thalweg.dsl.graph import user_site

_ITERABLES: Final = (list, set, frozenset, abc.Iterable, abc.Iterator, abc.Generator, abc.Sequence, abc.Collection)


def result_codec(fn: Callable[..., Any], take: Literal["result", "items", "awaited"] = "result") -> MaybeCodec:
    """Returns the codec of what `fn` returns, of the items of that, or of what awaiting that gives."""
    while isinstance(fn, partial):
        fn = fn.func
    name = getattr(fn, "__name__", type(fn).__name__)
    source = f"the values come from {'the lambda' if name == '<lambda>' else name} at {user_site()}"
    try:
        returned = fn if isinstance(fn, type) or get_origin(fn) else return_annotation(fn)
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        return NoCodec(f"{source}, whose return annotation cannot be read ({error}); call .typed(T) after that step")
    if take == "items":
        returned = _item_type(returned)
    elif take == "awaited" and get_origin(returned) in (abc.Awaitable, abc.Coroutine):
        returned = get_args(returned)[-1]
    if returned is None:
        return NoCodec(f"{source}, which does not say their type; call .typed(T) after that step")
    try:
        return stored_codec_of(returned)
    except TopologyError as error:
        return NoCodec(f"{source}, and {error}")


def declared_codec(format: object) -> MaybeCodec:
    """Returns the codec for a type that the user's present line declares for values."""
    try:
        return stored_codec_of(format)
    except TopologyError as error:
        return NoCodec(f"the type given at {user_site()} cannot be stored: {error}")


def number_codec(of: Callable[[Any], object]) -> Codec[Any]:
    """Returns the codec for sums and the like of what `of` returns."""
    codec = result_codec(of)
    return codec if not isinstance(codec, NoCodec) and type_of(codec) in (int, float, Decimal) else NUMBER


def return_annotation(fn: Callable[..., Any]) -> Any:
    function = inspect.unwrap(fn)
    if not inspect.isroutine(function):
        function = type(function).__call__
    annotations = getattr(function, "__annotations__", {})
    if "return" not in annotations:
        return None
    enclosing = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not set yet
            enclosing[name] = cell.cell_contents
    # The parameters' annotations are left out: they may name what is imported only for type checkers.
    only_return = SimpleNamespace(__annotations__={"return": annotations["return"]})
    return get_type_hints(only_return, function.__globals__, enclosing)["return"]


def _item_type(iterable: Any) -> Any:
    origin, arguments = get_origin(iterable), get_args(iterable)
    if arguments and (origin in _ITERABLES or (origin is tuple and set(arguments[1:]) <= {..., arguments[0]})):
        return arguments[0]
    return None
