"""The aggregates that `compute` takes. Each works on streams, windows and groups, and in `look_back`."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, Final, get_type_hints

from typing_extensions import TypeVar

from thalweg.core.codec import Codec
from thalweg.core.composites import list_of
from thalweg.core.errors import RefusedError
from thalweg.core.extras import require_extra
from thalweg.core.serdes import NoCodec, codec_of, not_null
from thalweg.core.values import N
from thalweg.dsl.aggregator import Aggregator
from thalweg.dsl.computing import BuiltIn, Computation, Place, computation, need_aggregator
from thalweg.dsl.graph import mistake, need_functions, whole_number
from thalweg.dsl.inference import declared_codec, number_codec, result_codec
from thalweg.dsl.typevars import Ordered, R, Score, V
from thalweg.operators.aggregators import choices
from thalweg.operators.aggregators.compact import (
    EndAggregator,
    ExtremeAggregator,
    MeanAggregator,
    TermsAggregator,
)
from thalweg.operators.aggregators.fields import FieldsAggregator
from thalweg.operators.aggregators.numbers import CountAggregator
from thalweg.operators.aggregators.picked import Picker
from thalweg.operators.aggregators.sketches import DistinctSketcher, QuantileSketcher
from thalweg.operators.aggregators.thawing import ThawingAggregator
from thalweg.operators.aggregators.top import TopAggregator

__all__ = [
    "bottom",
    "count",
    "distinct",
    "fields",
    "first",
    "last",
    "max",
    "max_by",
    "mean",
    "min",
    "min_by",
    "quantile",
    "sum",
    "top",
]

_Comparable = TypeVar("_Comparable", bound=Ordered)
_Counted = TypeVar("_Counted", default=object)

_ESTIMATE: Final = "an approximate aggregate is an estimate, which can differ from run to run"


def count(where: Callable[[_Counted], bool] | None = None) -> Aggregator[_Counted, int]:
    """The number of values, or of those for which `where(value)` is true."""
    if where is None:
        return BuiltIn(lambda _: Computation(CountAggregator(), "count", codec_of(int), reads_values=False))
    need_functions("agg.count", where=where)
    return BuiltIn(lambda _: Computation(TermsAggregator(where, counts=True), "count where", codec_of(int)))


def sum(of: Callable[[V], N]) -> Aggregator[V, N]:
    """The sum of `of(value)`, which must be a finite int, float or Decimal. It is exact, so no order can change it."""
    need_functions("agg.sum", of=of)
    return BuiltIn(lambda _: Computation(TermsAggregator(of), "sum", number_codec(of)))


def mean(of: Callable[[V], int | float | Decimal]) -> Aggregator[V, float]:
    """The exact sum of `of(value)` divided by the number of values, rounded once."""
    need_functions("agg.mean", of=of)
    return BuiltIn(lambda _: Computation(MeanAggregator(of), "mean", codec_of(float)))


def min(of: Callable[[V], _Comparable]) -> Aggregator[V, _Comparable]:
    """The lowest `of(value)`, which must be a finite number, a str, a date or a datetime."""
    return _extreme("min", of)


def max(of: Callable[[V], _Comparable]) -> Aggregator[V, _Comparable]:
    """The highest `of(value)`, which must be a finite number, a str, a date or a datetime."""
    return _extreme("max", of)


def first(of: Callable[[V], R]) -> Aggregator[V, R]:
    """`of(value)` for the earliest record. Ties go by topic, partition and offset, and not by arrival."""
    return _end("first", of)


def last(of: Callable[[V], R]) -> Aggregator[V, R]:
    """`of(value)` for the latest record. Ties go by topic, partition and offset, and not by arrival."""
    return _end("last", of)


def distinct(of: Callable[[V], object], *, approximate: bool = False) -> Aggregator[V, int]:
    """The number of different results of `of(value)`, leaving out `None`.

    With `approximate` it keeps about 4 KB, however many there are, and is nearly always within 5%. That needs the extra
    `sketches`.
    """
    need_functions("agg.distinct", of=of)
    _check_approximate("agg.distinct", approximate)

    def at(place: Place) -> Computation:
        if approximate and place.needs != "subtract":
            sketcher = DistinctSketcher(of)
            sketching = ThawingAggregator(sketcher, sketcher.finish)
            return Computation(sketching, "approximate distinct", codec_of(int), caveat=_ESTIMATE)
        exact = choices.distinct(of, subtracts=place.needs in ("slide", "subtract"))
        return Computation(place.running(exact), "distinct", codec_of(int))

    return BuiltIn(at)


def quantile(of: Callable[[V], N], q: float, *, approximate: bool = False) -> Aggregator[V, N]:
    """The lowest `of(value)` that at least the share `q` of them do not exceed. For the median, `q` is 0.5.

    With `approximate` it keeps about 5 KB, and is nearly always a true quantile for some share within 0.015 of `q`.
    That needs the extra `sketches`.
    """
    what = "agg.quantile"
    need_functions(what, of=of)
    if isinstance(q, bool) or not isinstance(q, int | float) or not 0 <= q <= 1:
        raise mistake(what, f"q is {q!r:.80}; give a number from 0 to 1, such as 0.99")
    _check_approximate(what, approximate)
    q = float(q)

    def at(place: Place) -> Computation:
        if approximate and place.needs != "subtract":
            sketcher = QuantileSketcher(of, q)
            sketching = ThawingAggregator(sketcher, sketcher.finish)
            return Computation(sketching, "approximate quantile", number_codec(of), caveat=_ESTIMATE)
        # As written, since the float 0.1 is a little more than a tenth.
        return Computation(place.running(choices.quantile(of, Fraction(repr(q)))), f"quantile {q}", number_codec(of))

    return BuiltIn(at)


def top(n: int, by: Callable[[V], Score]) -> Aggregator[V, list[V]]:
    """The `n` values for which `by(value)` is highest, highest first. Values that tie go by their encoded bytes.

    `by` gives a finite number, a str, a date or a datetime, or a tuple of those, whose later parts break ties.
    """
    return _ranking("top", whole_number("agg.top", "n", n), by, highest=True)


def bottom(n: int, by: Callable[[V], Score]) -> Aggregator[V, list[V]]:
    """The `n` values for which `by(value)` is lowest, lowest first. `by` and ties are as in `top`."""
    return _ranking("bottom", whole_number("agg.bottom", "n", n), by, highest=False)


def max_by(by: Callable[[V], Score]) -> Aggregator[V, V]:
    """The value for which `by(value)` is highest. `by` and ties are as in `top`."""
    return _ranking("max_by", None, by, highest=True)


def min_by(by: Callable[[V], Score]) -> Aggregator[V, V]:
    """The value for which `by(value)` is lowest. `by` and ties are as in `top`."""
    return _ranking("min_by", None, by, highest=False)


def fields(cls: type[R], /, **aggregators: Aggregator[V, Any]) -> Aggregator[V, R]:
    """Several aggregates at once, as `cls(name=result, ...)`. A record on which one of them fails counts in none."""
    what = "agg.fields"
    if not callable(cls) or not aggregators:
        raise mistake(what, "give a class and then its fields, as in agg.fields(Features, n=agg.count())")
    for name, aggregator in aggregators.items():
        need_aggregator(what, name, aggregator)
    with suppress(ValueError):  # Some classes have no signature.
        try:
            inspect.signature(cls).bind(**aggregators)
        except TypeError as error:
            raise mistake(what, f"{_name_of(cls)} cannot be made of {', '.join(aggregators)}: {error}") from None
    result, hints = declared_codec(cls), _hints_of(cls)

    def at(place: Place) -> Computation:
        # In order of name, so that the order in which they are written is not part of what is stored.
        parts = {
            name: computation(aggregator, replace(place, path=f"{place.path}.{name}", declared=hints.get(name)))
            for name, aggregator in sorted(aggregators.items())
        }
        each = parts.values()
        return Computation(
            FieldsAggregator(cls, {name: part.aggregator for name, part in parts.items()}),
            f"fields({', '.join(f'{name}={part.identity}' for name, part in parts.items())})",
            result,
            {name: codec for part in each for name, codec in part.holds.items()},
            any(part.reads_values for part in each),
            any(part.sees_order for part in each),
            any(part.sees_times for part in each),
            next(filter(None, (part.caveat for part in each)), None),
        )

    return BuiltIn(at)


def _extreme(kind: str, of: Callable[[Any], Any]) -> BuiltIn:
    need_functions(f"agg.{kind}", of=of)
    result, highest = result_codec(of), kind == "max"

    def at(place: Place) -> Computation:
        make = choices.extreme if place.needs == "subtract" else ExtremeAggregator
        return Computation(make(of, highest=highest), kind, result)

    return BuiltIn(at)


def _ranking(kind: str, n: int | None, by: Callable[[Any], Any], *, highest: bool) -> BuiltIn:
    """Without `n`, the result is one value and not a list."""
    need_functions(f"agg.{kind}", by=by)

    def at(place: Place) -> Computation:
        values = place.need_values()
        best = TopAggregator(n or 1, by, values, highest, alone=n is None)
        aggregator = choices.top(best) if place.needs == "subtract" else best
        identity, result = (f"{kind} {n}", list_of(values)) if n else (kind, values)
        return Computation(aggregator, identity, result, {f"{place.path}'s value": values})

    return BuiltIn(at)


def _end(kind: str, of: Callable[[Any], Any]) -> BuiltIn:
    need_functions(f"agg.{kind}", of=of)
    result = result_codec(of)

    def at(place: Place) -> Computation:
        declared = declared_codec(place.declared) if isinstance(result, NoCodec) and place.declared else result
        picker = Picker(of, _known(declared), _known(place.values))
        part = "input" if isinstance(declared, NoCodec) else "value"
        holds = {f"{place.path}'s {part}": picker.codec} if picker.codec else {}
        make = choices.end if place.needs == "subtract" else EndAggregator
        return Computation(make(picker, last=kind == "last"), kind, result, holds, sees_times=True)

    return BuiltIn(at)


def _known(codec: Codec[Any] | NoCodec) -> Codec[Any] | None:
    return None if isinstance(codec, NoCodec) else not_null(codec)


def _check_approximate(what: str, approximate: object) -> None:
    if not isinstance(approximate, bool):
        raise mistake(what, f"approximate is {approximate!r:.80}; give True or False")
    if approximate:
        try:
            require_extra("sketches", "approximate=True", "datasketches")
        except RefusedError as error:
            raise mistake(what, str(error)) from None


def _name_of(cls: object) -> str:
    return str(getattr(cls, "__name__", cls))


def _hints_of(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls)
    except (NameError, TypeError):
        return {}
