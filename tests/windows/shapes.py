"""Random windows and every aggregate, each beside the plain computation that it must equal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.support import model
from thalweg.dsl import Hopping, Session, Sliding, Stats, Topic, Tumbling, Windowed
from thalweg.dsl import milliseconds as ms

KINDS = ["tumbling", "hopping", "sliding", "session"]


@dataclass(frozen=True)
class Shape:
    kind: object
    lateness: int
    expect: Callable
    """Takes rows, and gives the windows and the late rows."""


def random_shape(rng, name, *, allow_lateness=True):
    size = rng.choice([1, 2, 5, 8, 12, 30])
    if name == "sliding":
        return Shape(Sliding(ms(size)), 0, partial(model.sliding, size=size))
    if name == "session":
        gap = rng.choice([1, 2, 4, 9])
        return Shape(Session(ms(gap)), 0, partial(model.sessions, gap=gap))
    offset, lateness = rng.randint(-9, 9), rng.choice([0, 0, 3, 20]) if allow_lateness else 0
    step = size if name == "tumbling" else rng.randint(max(1, size // 6), size)
    kind = (
        Tumbling(ms(size), offset=ms(offset)) if name == "tumbling" else Hopping(ms(size), ms(step), offset=ms(offset))
    )
    return Shape(kind, lateness, partial(model.hopping, size=size, step=step, offset=offset, lateness=lateness))


@dataclass(frozen=True)
class Aggregate:
    result: type
    build: Callable
    expect: Callable
    """Takes a window's values, in the order of time."""

    def topic(self, name):
        return Topic(name, key=str, value=Windowed[self.result])


def tenths(value):
    return value / 10 + 1e9 * (value % 3 - 1)  # Plain addition of these depends on their order.


def tally(groups, value):
    groups.setdefault(str(value % 3), []).append(value)
    groups[str(value % 3)].sort()
    return groups


def merge_tallies(into, other):
    """As careless as is allowed: it changes its first argument, and keeps parts of its second."""
    for name, values in other.items():
        if name in into:
            into[name] += values
            into[name].sort()
        else:
            into[name] = values
    return into


def tallied(values):
    return {str(rest): sorted(v for v in values if v % 3 == rest) for rest in {value % 3 for value in values}}


Tally = dict[str, list[int]]

AGGREGATES = {
    "count": Aggregate(int, lambda windows, name: windows.count(name=name), len),
    "sum": Aggregate(int, lambda windows, name: windows.sum(lambda value: value, name=name), sum),
    "float-sum": Aggregate(
        float, lambda windows, name: windows.sum(tenths, name=name), lambda vs: model.exact_sum(list(map(tenths, vs)))
    ),
    "stats": Aggregate(Stats[int], lambda windows, name: windows.stats(lambda value: value, name=name), model.stats),
    "collect": Aggregate(list[int], lambda windows, name: windows.collect(name=name), list),
    "top": Aggregate(
        list[int],
        lambda windows, name: windows.top(3, by=lambda value: value % 5, name=name),
        lambda values: sorted(values, key=lambda value: (-(value % 5), str(value)))[:3],
    ),
    "merging": Aggregate(
        Tally, lambda windows, name: windows.aggregate(Tally, tally, merge=merge_tallies, name=name), tallied
    ),
    "unmerging": Aggregate(Tally, lambda windows, name: windows.aggregate(Tally, tally, name=name), tallied),
}


def aggregates_for(kind):
    needs_merge = isinstance(kind, Session | Sliding)
    return {name: aggregate for name, aggregate in AGGREGATES.items() if name != "unmerging" or not needs_merge}
