"""A mistake is a TopologyError that names the user's line and the remedy."""

import sys
from dataclasses import dataclass

import pytest

from tests.aggregates.catalogue import Tallying
from tests.events.test_mistakes import SECOND, Parts
from thalweg.dsl import Aggregator, Calendar, Session, Sliding, TopologyError, agg


@dataclass
class Pair:
    n: int
    total: int


class Adding(Aggregator[int, int]):
    def initial(self) -> int:
        return 0

    def add(self, total, value):
        return total + value

    def result(self, total) -> int:
        return total


class Untyped(Adding):
    def initial(self):
        return 0


class Misspelt(Adding):
    def initial(self) -> "Totl":  # noqa: F821
        return 0


class Awaiting(Adding):
    async def add(self, total, value):
        return total + value


class Nameless(Adding):
    def identity(self):
        return 5


class Sharing(Adding):
    def __init__(self):
        self.seen = []

    def initial(self) -> list[int]:
        return self.seen


def groups(parts):
    return parts.plain.group_by(str, key=str, name="by")


N = agg.count()

MISTAKES = [
    (lambda p: agg.sum("cents"), "agg.sum.*of is 'cents'; give a function"),
    (lambda p: agg.count(True), "agg.count.*where is True"),
    (lambda p: agg.quantile(int, 95), "agg.quantile.*q is 95; give a number from 0 to 1"),
    (lambda p: agg.quantile(int, float("nan")), "agg.quantile.*q is nan"),
    (lambda p: agg.distinct(int, approximate=0.01), "agg.distinct.*give True or False"),
    (lambda p: agg.top(0, by=int), "agg.top.*n is 0"),
    (lambda p: agg.bottom(1.5, by=int), "agg.bottom.*n is 1.5"),
    (lambda p: agg.max_by("cents"), "agg.max_by.*by is 'cents'; give a function"),
    (lambda p: agg.fields(Pair), "agg.fields.*give a class and then its fields"),
    (lambda p: agg.fields(Pair, n=N), "agg.fields.*Pair cannot be made of n.*'total'"),
    (lambda p: agg.fields(Pair, n=N, total=N, more=N), "agg.fields.*'more'"),
    (lambda p: agg.fields(Pair, n=agg.count, total=N), "agg.fields.*n is .*call it"),
    (lambda p: p.a.compute(sum, name="c"), "compute 'c'.*give one from agg"),
    (lambda p: p.a.compute(Adding, name="c"), "compute 'c'.*call it"),
    (lambda p: p.a.compute(Aggregator(), name="c"), "compute 'c'.*has no method initial; define it"),
    (lambda p: p.a.compute(Untyped(), name="c"), "compute 'c'.*Untyped.initial.*return annotation, or set serde"),
    (lambda p: p.a.compute(Misspelt(), name="c"), "compute 'c'.*Misspelt.initial cannot be read.*Totl"),
    (lambda p: p.a.compute(Awaiting(), name="c"), "compute 'c'.*Awaiting.add.*async"),
    (lambda p: p.a.compute(Nameless(), name="c"), "compute 'c'.*Nameless.identity returned 5"),
    (lambda p: p.a.compute(Sharing(), name="c"), "compute 'c'.*Sharing.initial returns the same object"),
    (lambda p: p.a.compute(N, name="c", ttl=5), "compute 'c'.*ttl is 5; give a timedelta"),
    (lambda p: p.a.compute(N, name="plain"), "compute 'plain'.*already used"),
    (lambda p: p.a.with_key(str).compute(N, name="c"), "compute 'c'.*group_by"),
    (lambda p: p.updates.compute(N, name="c"), "compute 'c'.*counted twice"),
    (lambda p: p.untyped.compute(agg.top(3, by=int), name="c"), r"compute 'c'.*\.typed"),
    (lambda p: p.a.window(Session(SECOND)).compute(Adding(), name="c"), "window-compute 'c'.*no method merge"),
    (lambda p: p.a.window(Sliding(SECOND)).compute(agg.fields(Pair, n=N, total=Adding()), name="c"), "'c'.*merge"),
    (lambda p: groups(p).compute(Adding(), name="c"), "compute 'c'.*Adding has no method subtract"),
    (lambda p: groups(p).count(name="c", ttl=5), "count 'c'.*ttl is 5; give a timedelta"),
    (lambda p: p.a.look_back(60, N, max, name="l"), "look-back 'l'.*over is 60; give a timedelta"),
    (lambda p: p.a.look_back(SECOND, max, N, name="l"), "look-back 'l'.*fn is .*give a function"),
    (lambda p: p.a.look_back(SECOND, Adding(), max, name="l"), "look-back 'l'.*Adding has no method merge"),
    (lambda p: p.untyped.look_back(SECOND, Tallying(), max, name="l"), r"look-back 'l'.*\.typed"),
    (lambda p: p.updates.look_back(SECOND, N, max, name="l"), "look-back 'l'.*counted twice"),
    (lambda p: Calendar("year", zone="UTC"), 'Calendar.*give "day", "week" or "month"'),
    (lambda p: Calendar("day", zone="america/new_york"), "Calendar.*such as 'America/New_York'"),
    (lambda p: Calendar("day", zone="Europe/../UTC"), "Calendar.*IANA zone"),
    (lambda p: Calendar("day", zone=None), "Calendar.*zone is None"),
]


@pytest.mark.parametrize(("build", "message"), MISTAKES)
def test_mistake(build, message):
    parts = Parts()
    with pytest.raises(TopologyError, match=message) as caught:
        build(parts)
    assert f"(test_mistakes.py:{build.__code__.co_firstlineno})" in str(caught.value)


def test_a_sketch_without_its_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasketches", None)
    with pytest.raises(TopologyError, match=r"agg.distinct \(test_mistakes.py:.*\[sketches\]"):
        agg.distinct(int, approximate=True)
