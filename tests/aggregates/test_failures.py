"""A record on which an aggregate fails goes to the error policy alone, and counts in no field."""

import numpy as np
import pytest

from tests.aggregates.catalogue import Tallying
from tests.windows.shapes import tallied
from thalweg.dsl import (
    Calendar,
    Count,
    DeadLetter,
    Hopping,
    Json,
    RecordError,
    Session,
    Skip,
    Sliding,
    Topic,
    Topology,
    Tumbling,
    agg,
    hours,
)
from thalweg.testing import Driver

IN, DEAD = Topic("in", key=str, value=int), Topic("dead", key=bytes, value=bytes)
OUT = Topic("out", key=str, value=tuple[int, int, list[int], int, int, dict[str, list[int]]]).with_tombstones()
GOOD, BAD = list(range(1, 81)), 1000


class Spoiling(Tallying):
    def add(self, groups, value):
        groups = super().add(groups, value)
        if value == BAD:
            raise ValueError("after the change")
        return groups


def in_windows(kind):
    return lambda app, options, aggregator: (
        app.stream(IN, **options).window(kind).compute(aggregator, name="it").map(lambda window: window.value)
    )


PLACES = {
    "stream": lambda app, options, aggregator: app.stream(IN, **options).compute(aggregator, name="it"),
    "ttl": lambda app, options, aggregator: app.stream(IN, **options).compute(aggregator, name="it", ttl=hours(1)),
    "tumbling": in_windows(Tumbling(hours(1))),
    "hopping": in_windows(Hopping(hours(2), hours(1))),
    "calendar": in_windows(Calendar("day", zone="UTC")),
    "session": in_windows(Session(hours(1))),
    "sliding": in_windows(Sliding(hours(1))),
    "count": in_windows(Count(len(GOOD))),
    "look-back": lambda app, options, aggregator: app.stream(IN, **options).look_back(
        hours(1), aggregator, lambda _, recent: recent, name="it"
    ),
    "groups": lambda app, options, aggregator: (
        app.table(IN, name="rows", **options).group_by(lambda _: "k", key=str, name="by").compute(aggregator, name="it")
    ),
}
FAULTS = {
    "add raises": (Spoiling(), int),
    "not a number": (Tallying(), lambda value: float("nan") if value == BAD else value),
}


def build(place, fault, **options):
    app, (own, of) = Topology("app"), FAULTS[fault]
    before = {
        "a": agg.count(),
        "b": agg.distinct(int),
        "c": agg.top(1, int),
        "d": agg.quantile(int, 1, approximate=True),
    }
    fields = agg.fields(dict, **before, e=agg.quantile(of, 1), f=own)
    PLACES[place](app, options, fields).map(lambda result: tuple(result.values())).to(OUT)
    return app


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("place", PLACES)
def test_a_bad_record_leaves_no_trace_in_a_set_that_has_spilled(place, fault):
    with Driver(build(place, fault, on_error=DeadLetter("dead")), partitions=1) as driver:
        for values in GOOD[:40], [*GOOD[40:60], BAD, *GOOD[60:]]:
            with driver.batch():
                for value in values:
                    driver.send(IN, str(value) if place == "groups" else "k", value, timestamp=min(value, 60))
        driver.finish()
        results = [result for _, result in driver.read(OUT) if result]
        assert max(results, key=lambda result: result[0]) == (80, 80, [80], 80, 80, tallied(GOOD))
        assert [b"1000" in value for _, value in driver.read(DEAD)] == [True]


@pytest.mark.parametrize("size", [2, 80])
@pytest.mark.parametrize("place", [place for place in PLACES if place != "count"])
def test_text_among_numbers_is_no_maximum(place, size):
    app, out = Topology("app"), Topic("out", key=str, value=int).with_tombstones()
    highest = agg.max(lambda value: "n/a" if value == BAD else value)
    PLACES[place](app, {"on_error": DeadLetter("dead")}, highest).to(out)
    with Driver(app, partitions=1) as driver:
        for values in GOOD[: size - 1], [BAD, size]:
            with driver.batch():
                for value in values:
                    driver.send(IN, str(value) if place == "groups" else "k", value, timestamp=1)
        driver.finish()
        assert [result for _, result in driver.read(out) if result][-1] == size
        [letter] = driver.read_records(DEAD)
        assert letter.headers["thalweg.error"].startswith(b"'n/a' cannot be compared with the numbers before it")


@pytest.mark.parametrize("bad", ["n/a", float("nan")])
def test_a_row_that_turns_bad_leaves_its_group(bad):
    app = Topology("app")
    lowest = PLACES["groups"](app, {"on_error": Skip()}, agg.min(lambda value: bad if value == BAD else value))
    with Driver(app) as driver:
        for row, value in ("a", 1), ("b", 2), ("a", BAD):
            driver.send(IN, row, value)
        assert driver.query(lowest, "k") == 2
        driver.send(IN, "b", None)
        assert driver.query(lowest, "k") is None


@pytest.mark.parametrize("place", ["session", "sliding", "look-back", "hopping"])
def test_kinds_that_meet_in_a_merge_are_never_ranked(place):
    app, out = Topology("app"), Topic("out", key=str, value=Json(int | str))
    PLACES[place](app, {}, agg.max(lambda value: "n/a" if value == BAD else value)).to(out)
    with Driver(app, partitions=1) as driver, pytest.raises(RecordError, match="cannot be compared with the"):
        driver.send(IN, "k", 1, timestamp=3_599_999)
        driver.send(IN, "k", BAD, timestamp=3_600_000)
        driver.finish()


@pytest.mark.parametrize(("kind", "plain"), [(np.float32, float), (np.float64, float), (np.uint8, int)])
def test_a_numpy_scalar_is_no_fault(kind, plain):
    app, each = Topology("app"), {"sum": agg.sum, "mean": agg.mean, "min": agg.min, "last": agg.last}
    fields = {name: aggregator(lambda value: kind(value)) for name, aggregator in each.items()}
    fields |= {"top": agg.quantile(kind, 1), "about": agg.quantile(kind, 1, approximate=True)}
    table = app.stream(IN).compute(agg.fields(dict, **fields), name="it")
    with Driver(app) as driver:
        driver.send(IN, "k", 200)
        driver.send(IN, "k", 100)
        found = driver.query(table, "k")
    assert found.pop("mean") == 150
    assert found == {"sum": 300, "min": 100, "last": 100, "top": 200, "about": 200}
    assert set(map(type, found.values())) == {plain}
