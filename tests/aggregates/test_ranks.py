"""Values are ranked as Python orders their scores, however the batches are cut and wherever the ranks are stored."""

import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from tests.aggregates.test_failures import BAD, DEAD, IN, PLACES
from thalweg.dsl import DeadLetter, Topology, agg
from thalweg.testing import Driver

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
INTS = [0, 1, -1, 2**53 + 1, 2**63, -(2**63) - 1, 10**30]
NUMBERS = [*INTS, 0.5, -0.0, 1.0, 1e300, Decimal("0.1"), 0.1, Decimal("-1.00")]
TEXTS = ["", "\0", "a", "a\0", "ab", "b", "é", "\ud800", "\uffff", "\U0010ffff"]
DATES = [date.min, date(2024, 1, 1), date.max]
MOMENTS = [NOON, NOON + timedelta(microseconds=1), NOON.astimezone(timezone(timedelta(hours=-5))), NOON.replace(year=1)]
SCORES = {
    "number": lambda pick: pick(NUMBERS),
    "text": lambda pick: pick(TEXTS),
    "datetime": lambda pick: pick(MOMENTS),
    "plain tuple": lambda pick: (pick(TEXTS), pick(INTS), pick(TEXTS)),
    "any tuple": lambda pick: (pick(DATES), pick(NUMBERS), pick(TEXTS), pick(MOMENTS)),
}


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("place", ["stream", "groups"])
def test_values_come_in_the_order_of_their_scores(place, kind):
    rng, app = random.Random(kind), Topology("app")
    scores = {value: SCORES[kind](rng.choice) for value in range(100, 200)}
    by = scores.get
    ranked = agg.fields(dict, top=agg.top(70, by), bottom=agg.bottom(70, by), high=agg.max_by(by), low=agg.min_by(by))
    table = PLACES[place](app, {}, ranked)
    values = rng.sample(list(scores), len(scores))
    with Driver(app, partitions=1) as driver:
        for part in values[:1], values[1:60], values[60:]:
            with driver.batch():
                for value in part:
                    driver.send(IN, str(value) if place == "groups" else "k", value)
            driver.restart()
        found = driver.query(table, "k")
    rising, falling = sorted(scores, key=by), sorted(scores, key=by, reverse=True)
    assert found == {"top": falling[:70], "bottom": rising[:70], "high": falling[0], "low": rising[0]}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (5, b"a rank by a number cannot be compared with those by (numbers, text) before it"),
        ((5, 5), b"a rank by (numbers, numbers) cannot be compared with those by (numbers, text) before it"),
        ((5,), b"a rank by (numbers) cannot be compared"),
        ((), b"an empty tuple gives nothing to rank by"),
        ((5, None), b"None cannot be compared"),
        ((float("nan"), "a"), b"nan cannot be compared"),
    ],
)
@pytest.mark.parametrize("place", ["stream", "groups"])
def test_a_score_that_is_unlike_the_others_goes_to_the_error_policy(place, bad, message):
    app, best = Topology("app"), agg.top(5, by=lambda value: bad if value == BAD else (value, "a"))
    table = PLACES[place](app, {"on_error": DeadLetter("dead")}, best)
    with Driver(app, partitions=1) as driver:
        for values in [1, BAD, 2], [BAD + 1]:
            with driver.batch():
                for value in values:
                    driver.send(IN, str(value) if place == "groups" else "k", value)
        assert driver.query(table, "k") == [BAD + 1, 2, 1]
        [letter] = driver.read_records(DEAD)
        assert letter.headers["thalweg.error"].startswith(message)
