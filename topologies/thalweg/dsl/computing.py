"""Turns an `Aggregator` into what a step runs, which depends on where it is used. Internal."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, TypeAlias

from thalweg.core.codec import Codec
from thalweg.core.serdes import MaybeCodec, NoCodec, not_null, stored_codec_of
from thalweg.dsl.aggregator import Aggregator
from thalweg.dsl.graph import Flow, blaming, mistake, need_functions
from thalweg.dsl.inference import result_codec, return_annotation
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.sets import SetAggregator
from thalweg.operators.aggregators.sliding_sets import SlidingSetAggregator
from thalweg.operators.aggregators.thawing import ThawingAggregator
from thalweg.operators.aggregators.user import UserAggregator
from thalweg.operators.tables.regroup import MoveCodec

Needs: TypeAlias = Literal["add", "merge", "slide", "subtract"]
"""What a step does with accumulators. To slide is to merge them for every row."""


@dataclass(frozen=True)
class Place:
    """Where an aggregator is used."""

    what: str
    rows: Flow
    needs: Needs
    path: str = "the aggregate"
    """Names the field, within `agg.fields`."""
    declared: Any = None
    """That field's annotation."""
    set_numbers: Iterator[int] = field(default_factory=count)

    @property
    def values(self) -> MaybeCodec:
        """The codec of the values that are aggregated."""
        value = self.rows.value
        if isinstance(value, MoveCodec):
            return value.value
        return value if isinstance(value, NoCodec) else not_null(value)

    def need_values(self) -> Codec[Any]:
        return self.rows.need_value(self.what) if isinstance(self.values, NoCodec) else self.values

    def running(self, aggregator: SetAggregator) -> BatchAggregator[Any]:
        """Returns the aggregator that runs a set here."""
        return SlidingSetAggregator(aggregator, next(self.set_numbers)) if self.needs == "slide" else aggregator


@dataclass(frozen=True)
class Computation:
    """An aggregator as one step runs it."""

    aggregator: BatchAggregator[Any]
    identity: str
    """Says what its state means. An upgrade may not change it."""
    result: MaybeCodec
    holds: Mapping[str, Codec[Any]] = field(default_factory=dict)
    """The user's types in its state."""
    reads_values: bool = True
    sees_order: bool = False
    """Whether the order in which rows arrive may change its result."""
    sees_times: bool = False
    """Whether the times of rows may."""
    caveat: str | None = None


class BuiltIn(Aggregator[Any, Any]):
    """What the functions of `agg` return."""

    def __init__(self, at: Callable[[Place], Computation]) -> None:
        self.at = at


def computation(aggregator: object, place: Place) -> Computation:
    need_aggregator(place.what, place.path, aggregator)
    assert isinstance(aggregator, Aggregator)
    return aggregator.at(place) if isinstance(aggregator, BuiltIn) else _users(aggregator, place)


def need_aggregator(what: str, path: str, given: object) -> None:
    if not isinstance(given, Aggregator):
        is_class = isinstance(given, type) and issubclass(given, Aggregator)
        remedy = "call it" if is_class or getattr(given, "__module__", "") == "thalweg.dsl.agg" else None
        raise mistake(
            what, f"{path} is {given!r:.80}; {remedy or 'give one from agg, such as agg.count(), or an Aggregator'}"
        )


def _users(aggregator: Aggregator[Any, Any], place: Place) -> Computation:
    what, name = place.what, type(aggregator).__name__
    methods = {
        method: getattr(aggregator, method)
        for method in ("initial", "add", "result", "merge", "subtract")
        if getattr(type(aggregator), method) is not getattr(Aggregator, method)
    }
    needed = {"add": "add", "slide": "merge"}.get(place.needs, place.needs)
    reasons = {
        "merge": ", which joins the parts of a window",
        "subtract": ", which takes out a row that leaves a group",
    }
    for method in ("initial", "add", "result", needed):
        if method not in methods:
            raise mistake(what, f"{name} has no method {method}{reasons.get(method, '')}; define it")
    need_functions(what, **{f"{name}.{method}": function for method, function in methods.items()})
    if not isinstance(identity := aggregator.identity(), str):
        raise mistake(what, f"{name}.identity returned {identity!r:.80}; return a str")
    codec = _accumulator_codec(what, aggregator)
    if _shares_accumulator(aggregator):
        raise mistake(what, f"{name}.initial returns the same object each time, for all keys to share; make a new one")
    inner = UserAggregator(
        codec, place.rows.value, aggregator.initial, aggregator.add, methods.get("merge"), methods.get("subtract")
    )
    holds = {f"{place.path}'s accumulator": codec}
    members = place.need_values() if place.needs == "subtract" else None
    if members:
        holds[f"{place.path}'s value"] = members
    else:
        inner.can_subtract = False
    return Computation(
        ThawingAggregator(inner, aggregator.result, members),
        f"your {identity}",
        result_codec(aggregator.result),
        holds,
        sees_order=aggregator.order_matters,
    )


def _shares_accumulator(aggregator: Aggregator[Any, Any]) -> bool:
    try:
        first, second = aggregator.initial(), aggregator.initial()
    except Exception:  # It may need what only a worker has. If it fails there too, that is a record's error.
        return False
    return first is second and not isinstance(first, Hashable)


def _accumulator_codec(what: str, aggregator: Aggregator[Any, Any]) -> Codec[Any]:
    if aggregator.serde is not None:
        with blaming(what):
            return stored_codec_of(aggregator.serde)
    method = f"{type(aggregator).__name__}.initial"
    try:
        declared = return_annotation(aggregator.initial)
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        raise mistake(what, f"the return annotation of {method} cannot be read ({error}); correct it") from None
    if declared is None:
        raise mistake(what, f"{method} does not say the accumulator's type; give it a return annotation, or set serde")
    with blaming(what):
        return stored_codec_of(declared, packed=True)
