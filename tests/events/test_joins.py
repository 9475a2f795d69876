"""When joins emit, what their results carry, and what they do with late rows and errors."""

import pytest

from thalweg.dsl import DeadLetter, Origin, Topic, Topology, Tumbling, Windowed
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

LEFT, RIGHT, OUT, LATE = (Topic(name, key=str, value=int) for name in ("left", "right", "out", "late"))
PAIRS = Topic("pairs", key=str, value=tuple[int | None, int | None])
DEAD = Topic("dead", key=str, value=int)


def pair(left: int | None, right: int | None) -> tuple[int | None, int | None]:
    return left, right


def near(app, **options):
    return app.stream(LEFT, **options).near(app.stream(RIGHT, **options), before=ms(3), after=ms(10))


def test_an_unmatched_row_comes_out_once_the_watermark_is_past_its_sides_bound():
    app = Topology("app")
    near(app).outer_join(pair, name="join").to(PAIRS)
    with Driver(app) as driver:
        driver.send(LEFT, "a", 1, timestamp=100, headers={"from": b"left"})
        driver.send(RIGHT, "b", 2, timestamp=100)
        driver.advance_watermark(103)
        assert driver.read(PAIRS) == []
        driver.advance_watermark(110)
        assert driver.read(PAIRS) == [("b", (None, 2))]
        driver.restart(lose_disk=True)
        driver.advance_watermark(111)
        assert [(r.value, r.timestamp, r.headers) for r in driver.read_records(PAIRS)] == [
            ((1, None), 100, {"from": b"left"})
        ]


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(("right_time", "lead"), [(99, "left"), (100, "left"), (101, "right")])
def test_a_pair_takes_after_its_later_row_whichever_came_first(right_time, lead, flip):
    app, seen = Topology("app"), []
    near(app).join(pair, name="join").records().peek(seen.append)
    sends = [(LEFT, 100), (RIGHT, right_time)]
    with Driver(app, partitions=1) as driver:
        for topic, time in reversed(sends) if flip else sends:
            driver.send(topic, "a", time, timestamp=time, headers={"from": topic.name.encode()})
    assert [(r.value, r.timestamp, r.headers, r.origin) for r in seen] == [
        ((100, right_time), max(100, right_time), {"from": lead.encode()}, Origin(lead, 0, 0))
    ]


def test_a_window_after_a_left_join_waits_for_the_unmatched_rows():
    app, counts = Topology("app"), Topic("counts", key=str, value=Windowed[int])
    windows = near(app).left_join(pair, name="join").window(Tumbling(ms(100))).count(name="count")
    windows.to(counts)
    windows.late.to(PAIRS)
    with Driver(app) as driver:
        driver.send(LEFT, "a", 1, timestamp=0)
        driver.send(LEFT, "a", 2, timestamp=99)
        driver.advance_watermark(109)
        assert driver.read(counts) == []
        driver.advance_watermark(110)
        assert (driver.read(counts), driver.read(PAIRS)) == ([("a", Windowed(0, 100, 2))], [])


def test_a_row_behind_the_watermark_is_late_though_its_own_partition_is_not_ahead():
    app = Topology("app")
    joined = near(app).join(pair, name="join")
    joined.to(PAIRS)
    joined.late.to(LATE)
    with Driver(app) as driver:
        driver.send(LEFT, "a", 1, timestamp=100)
        driver.advance_watermark(105)
        driver.send(RIGHT, "a", 2, timestamp=104)
        driver.send(RIGHT, "a", 3, timestamp=105)
        assert (driver.read(PAIRS), driver.read(LATE)) == ([("a", (1, 3))], [("a", 2)])


@pytest.mark.parametrize("flip", [False, True])
def test_a_pair_that_fails_costs_the_same_results_whichever_row_came_first(flip):
    app = Topology("app")
    near(app, on_error=DeadLetter("dead")).join(lambda left, right: right // left, name="join").to(OUT)
    sends = [[(LEFT, 0, 100), (LEFT, 2, 101)], [(RIGHT, 8, 102)]]
    with Driver(app) as driver:
        for topic, value, time in sends[flip] + sends[not flip]:
            driver.send(topic, "a", value, timestamp=time)
        assert (driver.read(OUT), driver.read(DEAD)) == ([("a", 4)], [("a", 8)])


def test_large_and_small_rows_of_one_key_all_find_their_partners():
    app, texts = Topology("app"), Topic("texts", key=str, value=str)
    both = app.stream(texts).near(app.stream(RIGHT), before=ms(0), after=ms(5))
    both.left_join(lambda text, number: (len(text), number), name="join").to(PAIRS)
    with Driver(app) as driver:
        for size, time in [(5000, 1), (1, 1), (5001, 2), (2, 2)]:
            driver.send(texts, "a", "x" * size, timestamp=time)
        driver.restart()
        driver.send(RIGHT, "a", 7, timestamp=7)
        driver.finish()
        assert dict(value for _, value in driver.read(PAIRS)) == {5000: None, 1: None, 5001: 7, 2: 7}


def as_of(view=lambda table: table, **options):
    app = Topology("app")
    table = view(app.table(RIGHT, name="table", history=ms(50), **options))
    joined = app.stream(LEFT, on_error=DeadLetter("dead")).as_of(table)
    return app, joined


def test_as_of_waits_until_the_watermark_is_past_the_record():
    app, joined = as_of()
    joined.join(pair, name="join").to(PAIRS)
    with Driver(app) as driver:
        driver.send(LEFT, "a", 1, timestamp=100, headers={"h": b"1"})
        driver.advance_watermark(100)
        driver.send(RIGHT, "a", 2, timestamp=100, headers={"h": b"2"})
        assert driver.read(PAIRS) == []
        driver.advance_watermark(101)
        assert [(r.value, r.timestamp, r.headers) for r in driver.read_records(PAIRS)] == [((1, 2), 100, {"h": b"1"})]


def test_a_late_version_applies_unless_a_newer_one_or_a_deletion_is_in_force():
    app, joined = as_of()
    joined.left_join(pair, name="join").to(PAIRS)
    with Driver(app, partitions=1) as driver:
        for key, value, time in [("older", 1, 80), ("newer", 2, 95), ("deleted", None, 95)]:
            driver.send(RIGHT, key, value, timestamp=time)
        driver.advance_watermark(100)
        for key in ("older", "newer", "deleted"):
            driver.send(RIGHT, key, 9, timestamp=90)
            driver.send(LEFT, key, 0, timestamp=100)
        driver.finish()
        assert driver.read(PAIRS) == [("older", (0, 9)), ("newer", (0, 2)), ("deleted", (0, None))]


def test_as_of_sees_views_and_the_ttl_of_its_table():
    app, joined = as_of(lambda table: table.filter(lambda value: value > 0).map(lambda v: v * 2).typed(int), ttl=ms(20))
    joined.left_join(pair, name="join").to(PAIRS)
    with Driver(app) as driver:
        for value, time in [(1, 0), (-1, 5), (None, 7), (3, 10)]:
            driver.send(RIGHT, "a", value, timestamp=time)
        for time in (4, 5, 29, 30):
            driver.send(LEFT, "a", time, timestamp=time)
        driver.finish()
        assert [value for _, value in driver.read(PAIRS)] == [(4, 2), (5, None), (29, 6), (30, None)]


def test_a_record_that_fails_as_it_is_released_is_set_aside_alone():
    app, joined = as_of()
    joined.join(lambda record, row: row // record, name="join").to(OUT)
    with Driver(app) as driver:
        driver.send(RIGHT, "a", 8, timestamp=0)
        for value in (4, 0, 2):
            driver.send(LEFT, "a", value, timestamp=1)
        driver.finish()
        assert (driver.read(OUT), driver.read(DEAD)) == ([("a", 2), ("a", 4)], [("a", 0)])
