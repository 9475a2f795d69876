"""What the manifest and `describe` know of aggregates."""

import re
from dataclasses import dataclass

import pytest

from tests.aggregates.catalogue import Tallying
from tests.aggregates.test_mistakes import Adding, Pair
from tests.events.test_mistakes import SECOND, Parts
from thalweg.cli.describe import describe
from thalweg.core.errors import RefusedError
from thalweg.dsl import Calendar, Hopping, Topic, Topology, agg
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.manifest import Manifest
from thalweg.runtime.deployment.upgrade import design_of, problems
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
N, TOTAL = agg.count(), agg.sum(int)
BERLIN = Calendar("day", zone="Europe/Berlin")


def built(add):
    app = Topology("app")
    return app, add(app)


def running(aggregator, **options):
    return lambda app: app.stream(IN).compute(aggregator, name="it", **options)


def windowed(kind, aggregator=N):
    return lambda app: app.stream(IN).window(kind).compute(aggregator, name="it")


def looking_back(over, aggregator=N):
    return lambda app: app.stream(IN).look_back(over, aggregator, max, name="it")


def groups(app):
    return app.table(IN, name="rows").group_by(lambda _: "k", key=str, name="by")


class Scaled(Adding):
    def __init__(self, factor):
        self.factor = factor

    def identity(self):
        return f"Scaled by {self.factor}"


class AddingText(Adding):
    def initial(self) -> str:
        return ""

    def identity(self):
        return "Adding"


REFUSED = [
    (running(agg.min(int)), running(agg.max(int)), "aggregate was min and is now max"),
    (running(agg.top(2, int)), running(agg.top(3, int)), "was top 2 and is now top 3"),
    (running(agg.top(2, int)), running(agg.bottom(2, int)), "was top 2 and is now bottom 2"),
    (running(agg.max_by(int)), running(agg.min_by(int)), "was max_by and is now min_by"),
    (running(agg.quantile(int, 0.5)), running(agg.quantile(int, 0.9)), "was quantile 0.5 and is now quantile 0.9"),
    (running(agg.distinct(int)), running(agg.distinct(int, approximate=True)), "is now approximate distinct"),
    (running(agg.fields(dict, n=N)), running(agg.fields(dict, n=N, total=TOTAL)), "is now fields.n=count, total=sum"),
    (running(Scaled(2)), running(Scaled(3)), "was your Scaled by 2 and is now your Scaled by 3"),
    (running(Adding()), running(AddingText()), "accumulator"),
    (running(N), running(N, ttl=SECOND), "ttl"),
    (windowed(BERLIN), windowed(Calendar("day", zone="UTC")), "zone was Europe/Berlin and is now UTC"),
    (windowed(BERLIN), windowed(Calendar("week", zone="Europe/Berlin")), "unit was day and is now week"),
    (windowed(Hopping(2 * SECOND, SECOND), N), windowed(Hopping(2 * SECOND, SECOND), TOTAL), "is now sum"),
    (looking_back(SECOND), looking_back(2 * SECOND), "over was 1000 and is now 2000"),
    (looking_back(SECOND), looking_back(SECOND, TOTAL), "was count and is now sum"),
    (lambda app: groups(app).count(name="it"), lambda app: groups(app).count(name="it", ttl=SECOND), "ttl"),
]


@pytest.mark.parametrize(("old", "new", "words"), REFUSED)
def test_an_upgrade_that_would_misread_state_is_refused(old, new, words):
    with Driver(built(old)[0], partitions=1) as driver, pytest.raises(RefusedError, match=f"'it'.*{words}"):
        driver.restart(app=built(new)[0])


@dataclass
class Renamed:
    total: int
    n: int


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (agg.fields(Pair, n=N, total=TOTAL), agg.fields(Renamed, total=TOTAL, n=N), Renamed(total=60, n=3)),
        (agg.quantile(int, 0.5, approximate=True), agg.quantile(int, 0.1, approximate=True), 10),
    ],
)
def test_an_upgrade_that_changes_only_how_state_is_read_keeps_it(old, new, expected):
    app, table = built(running(new))
    with Driver(built(running(old))[0]) as driver:
        driver.send(IN, "k", 10)
        driver.send(IN, "k", 20)
        driver.restart(app=app, lose_disk=True)
        driver.send(IN, "k", 30)
        assert driver.query(table, "k") == expected


def test_the_first_compute_of_some_groups_needs_a_group_by_of_its_own():
    def version(group_by=None):
        app = Topology("app")
        rows = app.table(IN, name="rows")
        (grouped := rows.group_by(str, key=str, name="by")).count(name="it")
        if group_by:
            (grouped if group_by == "by" else rows.group_by(str, key=str, name=group_by)).compute(TOTAL, name="new")
        return app

    def refusals(app, *accepted):
        return [str(problem) for problem in problems(deployed, design_of(plan_of(app)), accepted)]

    deployed = Manifest(design_of(plan_of(version())))
    [refusal] = refusals(version("by"), "by", "new")
    assert re.match("'by': its groups have gained their first compute.*a group_by of its own", refusal)
    assert refusals(version("own"), "own-members") == []


@pytest.mark.parametrize(
    "add", [lambda groups, name: groups.count(name=name), lambda groups, name: groups.compute(TOTAL, name=name)]
)
def test_a_new_aggregate_of_groups_is_refused_as_it_would_lack_the_old_rows(add):
    def both(app):
        add(grouped := groups(app), "it")
        add(grouped, "new")

    words = r"'new'.*only the table's rows from now on.*--accept-change new"
    with Driver(built(lambda app: add(groups(app), "it"))[0]) as driver, pytest.raises(RefusedError, match=words):
        driver.restart(app=built(both)[0])


def test_describe_shows_what_is_computed_and_marks_only_what_can_vary():
    parts = Parts()
    mixed = parts.a.merge(parts.b)
    mixed.compute(agg.fields(Pair, total=agg.last(int), n=agg.distinct(int)), name="exact")
    mixed.compute(Tallying(), name="any-order")
    mixed.in_order(name="sorted").compute(Adding(), name="in-order")
    mixed.look_back(SECOND, agg.quantile(int, 0.5), max, name="recent")
    mixed.window(BERLIN).compute(agg.top(3, int), name="days")
    grouped = parts.plain.group_by(str, key=str, name="by")
    grouped.compute(agg.distinct(int, approximate=True), name="exact-after-all")
    mixed.compute(Adding(), name="varies-by-order")
    mixed.compute(N, name="varies-by-expiry", ttl=SECOND)
    grouped.count(name="varies-by-group-expiry", ttl=SECOND)
    mixed.window(BERLIN).compute(agg.fields(Pair, n=N, total=agg.distinct(int, approximate=True)), name="varies-a-bit")
    mixed.look_back(SECOND, agg.quantile(int, 0.5, approximate=True), max, name="varies-by-chance")

    steps = {step.name: step for stage in describe(plan_of(parts.app)).stages for step in stage if step.name}
    del steps["versioned"]
    assert {name for name, step in steps.items() if step.caveat} == {name for name in steps if "varies" in name}
    assert steps["exact"].settings == {"aggregate": "fields(n=distinct, total=last)"}
    assert steps["recent"].settings == {"over": 1000, "aggregate": "quantile 0.5"}
    days = {"window": "calendar", "unit": "day", "zone": "Europe/Berlin", "lateness": 0, "aggregate": "top 3"}
    assert steps["days"].settings == days
