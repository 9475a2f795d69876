import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest
from pydantic import BaseModel

from tests.steps.links import firsts
from tests.support import harness, model
from thalweg.cli.caveats import caveats
from thalweg.core.errors import RecordError, RefusedError
from thalweg.dsl import Topic, Topology
from thalweg.dsl import milliseconds as ms
from thalweg.dsl.topology import plan_of
from thalweg.testing import Driver

IN, OUT = Topic("in", key=str, value=int), Topic("out", key=str, value=int)
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


@dataclass
class Pair:
    left: int
    right: str


class Item(BaseModel):
    name: str


def app_with(by, within=10, **options):
    app = Topology("app")
    app.stream(IN, idle_after=None, **options).distinct(by, within=ms(within), name="seen").to(OUT)
    return app


@pytest.mark.parametrize("seed", harness.seeds(quick=4, slow=20))
def test_it_equals_the_model_and_leaves_nothing_behind(seed):
    rng = random.Random(seed)
    within, disorder, partitions = rng.choice([1, 4, 25]), rng.choice([0, 5, 60]), rng.randint(1, 3)
    sent = harness.random_input(rng, IN, partitions, count=100)
    app = app_with(lambda value: value % 3 or None, within, out_of_order=ms(disorder))

    run = harness.run(app, sent, [OUT], rng, partitions=partitions)

    rows = firsts(model.not_null(model.read(sent, IN, disorder)), lambda value: value % 3 or None, within)
    found = sorted(((record.key, record.value, record.timestamp) for record in run[OUT]), key=lambda row: row[0])
    assert found == sorted(((row.key, row.value, row.time) for row in rows), key=lambda row: row[0])
    assert run.entries_left("seen") == 0


def test_the_time_runs_both_ways_from_the_record_that_passed():
    with Driver(app_with(str, out_of_order=ms(1000))) as driver:
        for time in (105, 114, 96, 115, 95, 124, 125):
            driver.send(IN, "a", 1, timestamp=time)
        assert [record.timestamp for record in driver.read_records(OUT)] == [105, 115, 95, 125]


def test_state_goes_as_the_watermark_moves():
    with harness.TroubledDriver(app_with(str), random.Random(0), partitions=1) as driver:
        for time in range(100):
            driver.send(IN, "a", time, timestamp=time)
        assert driver.entries_left("seen") == 20


@pytest.mark.parametrize(
    ("first", "second", "are_equal"),
    [
        (1, 1.0, True),
        (np.int32(1), 1, True),
        (Decimal("1.50"), Decimal("1.5"), True),
        (NOON, NOON.astimezone(timezone(timedelta(hours=2))), True),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        (Pair(1, "x"), Pair(1, "x"), True),
        ("x" * 100, "x" * 100, True),
        (Decimal("2.0"), 2, True),
        (Decimal("1.5"), 1.5, True),
        (Item(name="x"), Item(name="x"), True),
        (Item(name="x"), Item(name="y"), False),
        (Decimal(1), "1", False),
        (1, "1", False),
        (("a", "bc"), ("ab", "c"), False),
        ("x" * 100, "x" * 99 + "y", False),
        (2**80, 2**80 + 1, False),
        (None, None, False),
    ],
)
def test_identities_are_compared_by_value(first, second, are_equal):
    with Driver(app_with([first, second].__getitem__)) as driver:
        driver.send(IN, "a", 0, timestamp=0)
        driver.restart(lose_disk=True)
        driver.send(IN, "a", 1, timestamp=0)
        assert driver.read(OUT) == [("a", 0), ("a", 1)][: 1 if are_equal else 2]


def test_an_identity_that_cannot_be_stored_is_that_records_error():
    with Driver(app_with(lambda value: object())) as driver, pytest.raises(RecordError, match=r"offset 0.*give a str"):
        driver.send(IN, "a", 0)


@pytest.mark.parametrize("identity", [float("nan"), -np.inf, (1, np.float32("inf")), Decimal("NaN")])
def test_an_identity_that_is_not_finite_is_not_taken_for_another(identity):
    with Driver(app_with(lambda value: identity)) as driver, pytest.raises(RecordError, match="no way to write"):
        driver.send(IN, "a", 0)


def test_an_upgrade_may_not_change_within():
    with Driver(app_with(str)) as driver, pytest.raises(RefusedError, match="its within was 10 and is now 20"):
        driver.restart(app=app_with(str, 20))


def test_it_is_marked_only_where_the_order_of_arrival_varies():
    app = Topology("app")
    source = app.stream(IN, idle_after=None)
    moved = source.group_by(str, key=str, name="moved")
    streams = {"plain": source.filter(bool), "shuffled": moved, "sorted": moved.in_order(name="order")}
    for name, stream in (streams | {"merged": source.merge(app.stream(OUT))}).items():
        stream.distinct(str, within=ms(1), name=name)
    assert {step.name for step in caveats(plan_of(app)) if step.name} == {"shuffled", "merged"}
