"""`join_stream` and `same_window`."""

import random
from collections import Counter

import pytest

from tests.joins.links import pairs
from tests.support import harness, model
from thalweg.dsl import DeadLetter, Hopping, Skip, Topic, Topology, Tumbling, Windowed
from thalweg.dsl import milliseconds as ms
from thalweg.operators.joins import pairs as operator
from thalweg.testing import Driver

LEFT, RIGHT = Topic("left", key=str, value=int), Topic("right", key=str, value=int)
PAIRS = Topic("pairs", key=str, value=tuple[int, int])
WINDOWS = Topic("windows", key=str, value=Windowed[tuple[int | None, int | None]])
DEAD = Topic("dead", key=bytes, value=bytes)


def joining(ttl=None, fn=lambda a, b: (a, b), **options):
    app = Topology("app")
    left, right = (app.stream(topic, idle_after=None, **options) for topic in (LEFT, RIGHT))
    left.join_stream(right, fn, name="joined", ttl=ttl and ms(ttl)).to(PAIRS)
    return app


@pytest.mark.parametrize("seed", harness.seeds(quick=4, slow=26))
def test_every_pair_comes_once_whatever_the_order_of_arrival(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(operator, "_HEAD_BYTES", head_bytes := rng.choice([1, 100, 200, 2048]))
    monkeypatch.setattr(operator, "_CHUNK_BYTES", head_bytes * rng.choice([1, 16]))
    partitions, ttl, out_of_order = rng.randint(1, 3), rng.choice([None, 1, 5, 30, 100]), rng.choice([0, 5, 40])
    sent = [record for topic in (LEFT, RIGHT) for record in harness.random_input(rng, topic, partitions)]

    run = harness.run(joining(ttl, out_of_order=ms(out_of_order)), sent, [PAIRS], rng, partitions=partitions)

    expected = pairs(model.read(sent, LEFT, out_of_order), model.read(sent, RIGHT, out_of_order), ttl)
    assert Counter((record.key, record.value, record.timestamp) for record in run[PAIRS]) == Counter(
        (a.key, (a.value, b.value), max(a.time, b.time)) for a, b in expected
    )
    assert (run.entries_left("joined") == 0) == (ttl is not None)


def test_a_stream_joined_with_itself_pairs_each_record_with_itself_once():
    app = Topology("app")
    stream = app.stream(LEFT)
    stream.join_stream(stream, lambda a, b: (a, b), name="joined").to(PAIRS)
    with Driver(app) as driver:
        with driver.batch():
            driver.send(LEFT, "k", 1)
            driver.send(LEFT, "k", 2)
        assert sorted(pair for _, pair in driver.read(PAIRS)) == [(1, 1), (1, 2), (2, 1), (2, 2)]


def test_a_straggler_still_pairs_and_a_record_that_has_expired_is_reported(caplog):
    with Driver(joining(ttl=100), partitions=1) as driver:
        driver.send(RIGHT, "k", 0, timestamp=950)
        for time in (1000, 901, 900):
            driver.send(LEFT, "k", time, timestamp=time, headers={"at": b"%d" % time})
        found = [(each.value, each.timestamp, each.headers) for each in driver.read_records(PAIRS)]
    assert found == [((1000, 0), 1000, {"at": b"1000"}), ((901, 0), 950, {})]
    assert "left out 1 record whose ttl had already run out" in caplog.text


def test_a_key_that_is_never_quiet_keeps_only_its_recent_rows(monkeypatch):
    monkeypatch.setattr(operator, "_CHUNK_BYTES", 2048)
    with harness.TroubledDriver(joining(ttl=50), random.Random(0), partitions=1) as driver:
        with driver.batch():
            for time in range(1000):
                driver.send(LEFT, "k", time, timestamp=time)
        assert driver.entries_left("joined") > 40
        driver.send(RIGHT, "k", 0, timestamp=999)
        assert sorted(left for _, (left, _) in driver.read(PAIRS)) == list(range(950, 1000))
        assert driver.entries_left("joined") <= 6


def test_a_busy_keys_rows_share_few_entries():
    with harness.TroubledDriver(joining(), random.Random(0), partitions=1) as driver:
        with driver.batch():
            for time in range(1000):
                driver.send(LEFT, "k", time, timestamp=time)
        assert driver.entries_left("joined") < 10
        driver.send(RIGHT, "k", 0, timestamp=500)
        assert sorted((each.value[0], each.timestamp) for each in driver.read_records(PAIRS)) == [
            (time, max(time, 500)) for time in range(1000)
        ]


def test_a_pair_on_which_the_function_fails_is_lost_alone():
    with Driver(joining(fn=lambda a, b: (a, 6 // (a - b)), on_error=DeadLetter("dead"))) as driver:
        for time, (topic, value) in enumerate([(LEFT, 1), (LEFT, 2), (RIGHT, 2), (LEFT, 5)]):
            driver.send(topic, "k", value, timestamp=time)
        assert driver.read(PAIRS) == [("k", (1, -6)), ("k", (5, 2))]
        [letter] = driver.read_records(DEAD)
    assert (letter.value, letter.headers["thalweg.topic"]) == (b"2", b"right")


def test_windows_that_end_together_but_start_apart_are_not_a_pair():
    app = Topology("app")
    tumbling = app.stream(LEFT).window(Tumbling(ms(10))).count(name="short")
    hopping = app.stream(RIGHT).window(Hopping(ms(20), ms(10))).count(name="long")
    hidden = hopping.map(lambda window: window).typed(Windowed[int])
    tumbling.same_window(hidden).outer_join(lambda a, b: (a, b), name="joined").to(WINDOWS)
    with Driver(app) as driver:
        driver.send(LEFT, "k", 0, timestamp=25)
        driver.send(RIGHT, "k", 0, timestamp=25)
        driver.finish()
        found = {window for _, window in driver.read(WINDOWS)}
    assert found == {Windowed(20, 30, (1, None)), Windowed(10, 30, (None, 1)), Windowed(20, 40, (None, 1))}


def test_regrouped_results_meet_their_windows_highest_as_soon_as_it_closes():
    app = Topology("app")
    counts = app.stream(LEFT).window(Tumbling(ms(10))).count(name="counts")
    together = counts.group_by(lambda _: "all", key=str, name="together")
    highest = together.window(Tumbling(ms(10))).stats(lambda window: window.value, name="highest")
    together.same_window(highest).join(lambda count, stats: (count, stats.max), name="joined").to(WINDOWS)
    with harness.TroubledDriver(app, random.Random(0)) as driver:
        for key in "abbccc":
            driver.send(LEFT, key, 0, timestamp=5)
        driver.advance_watermark(10)
        found = sorted((each.key, each.timestamp, each.value.value) for each in driver.read_records(WINDOWS))
        assert found == [("all", 9, (count, 3)) for count in (1, 2, 3)]
        assert driver.entries_left("joined") == 0


def test_results_from_topics_are_joined_and_one_that_is_late_or_fails_is_set_aside():
    app = Topology("app")
    topics = [Topic(name, key=str, value=Windowed[int]) for name in ("ours", "theirs", "late")]
    left, right = (app.stream(topic, on_error=Skip()) for topic in topics[:2])
    joined = left.same_window(right).left_join(lambda a, b: (6 // a, b), name="joined")
    joined.to(WINDOWS)
    joined.late.to(topics[2])
    with Driver(app, partitions=1) as driver:
        for side, start, value in [(0, 0, 0), (1, 0, 7), (0, 10, 2), (1, 10, 8), (0, 20, 3), (1, 0, 9)]:
            driver.send(topics[side], "k", Windowed(start, start + 10, value), timestamp=start + 9)
        driver.finish()
        assert driver.read(WINDOWS) == [("k", Windowed(10, 20, (3, 8))), ("k", Windowed(20, 30, (2, None)))]
        assert driver.read(topics[2]) == [("k", Windowed(0, 10, 9))]
