"""Every aggregate, beside the plain computation that it must equal."""

import math
from dataclasses import dataclass, make_dataclass
from decimal import Decimal
from fractions import Fraction

from tests.support import model
from tests.windows.shapes import Tally, merge_tallies, tallied, tally, tenths
from thalweg.dsl import Aggregator, agg


class Tallying(Aggregator[int, Tally]):
    """It changes its accumulator in place, and returns that as its result."""

    order_matters = False

    def initial(self) -> Tally:
        return {}

    def add(self, groups, value):
        return tally(groups, value)

    def merge(self, groups, later):
        return merge_tallies(groups, later)

    def subtract(self, groups, value):
        groups[str(value % 3)].remove(value)
        return {rest: values for rest, values in groups.items() if values}

    def result(self, groups) -> Tally:
        return groups


@dataclass(frozen=True)
class Case:
    result: object
    aggregator: Aggregator
    expect: object
    """Takes the values, in the order of time."""


def rank(values, q):
    return sorted(values)[max(math.ceil(Fraction(str(q)) * len(values)), 1) - 1]


def cents(value):
    return Decimal(value - 20).scaleb(-2)


def wide(value):
    """Three of these are too large for an accumulator, so even a short input spills their set."""
    return Decimal(f"{value}.{'1' * 400}")


def or_none(value):
    return None if value % 5 == 0 else (value % 11, "x")


def label_and_rest(value):
    return "x" * (value % 3), value % 4


CASES = {
    "n": Case(int, agg.count(), len),
    "odd": Case(int, agg.count(lambda v: v % 2 == 1), lambda vs: sum(v % 2 for v in vs)),
    "total": Case(int, agg.sum(lambda v: v), sum),
    "float_total": Case(float, agg.sum(tenths), lambda vs: model.exact_sum([tenths(v) for v in vs])),
    "mean": Case(float, agg.mean(tenths), lambda vs: float(sum(Fraction(tenths(v)) for v in vs) / len(vs))),
    "low": Case(float, agg.min(tenths), lambda vs: min(map(tenths, vs))),
    "high": Case(str, agg.max(lambda v: str(v)), lambda vs: max(map(str, vs))),
    "first": Case(int, agg.first(lambda v: v), lambda vs: vs[0]),
    "last": Case(tuple[int, str], agg.last(lambda v: (v, "x")), lambda vs: (vs[-1], "x")),
    "distinct": Case(int, agg.distinct(or_none), lambda vs: len(set(map(or_none, vs)) - {None})),
    "median": Case(int, agg.quantile(lambda v: v % 9, 0.5), lambda vs: rank([v % 9 for v in vs], 0.5)),
    "decile": Case(Decimal, agg.quantile(cents, 0.1), lambda vs: rank(list(map(cents, vs)), 0.1)),
    "wide_median": Case(Decimal, agg.quantile(wide, 0.5), lambda vs: rank(list(map(wide, vs)), 0.5)),
    "best": Case(
        list[int], agg.top(3, by=lambda v: v % 5), lambda vs: sorted(vs, key=lambda v: (-(v % 5), str(v)))[:3]
    ),
    "worst": Case(
        list[int],
        agg.bottom(3, by=label_and_rest),
        lambda vs: sorted(vs, key=lambda v: (label_and_rest(v), str(v)))[:3],
    ),
    "peak": Case(int, agg.max_by(label_and_rest), lambda vs: max(sorted(vs, key=str), key=label_and_rest)),
    "trough": Case(int, agg.min_by(tenths), lambda vs: min(vs, key=tenths)),
    "own": Case(Tally, Tallying(), tallied),
    # A sketch is exact for so few values.
    "about_distinct": Case(int, agg.distinct(lambda v: v % 7, approximate=True), lambda vs: len({v % 7 for v in vs})),
    "about_median": Case(int, agg.quantile(lambda v: v, 0.5, approximate=True), lambda vs: rank(vs, 0.5)),
}


def together(names):
    cls = make_dataclass("Together", [(name, CASES[name].result) for name in names])
    return Case(
        cls,
        agg.fields(cls, **{name: CASES[name].aggregator for name in names}),
        lambda values: cls(**{name: CASES[name].expect(values) for name in names}),
    )


SETS = ["distinct", "median", "decile", "wide_median"]
ALL = together(list(CASES))


def some_cases(rng):
    """All at once, all that merge freely at once, and a few alone."""
    alone = {rng.choice(SETS), *rng.sample(list(CASES), 2)}
    mergeable = together([name for name in CASES if name not in SETS])
    return {"all": ALL, "mergeable": mergeable, **{name: CASES[name] for name in sorted(alone)}}
