"""Processors, their state and timers, and `in_order`."""

from dataclasses import dataclass

import pytest

from thalweg.core.errors import RecordError
from thalweg.dsl import (
    DeadLetter,
    ListState,
    MapState,
    Origin,
    Processor,
    Topic,
    Topology,
    Tumbling,
    ValueState,
    Windowed,
)
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
OUT = Topic("out", key=str, value=str)
NOW = 1_800_000_000_000


@dataclass
class Basket:
    items: list[int]


class Script(Processor[str, int, str]):
    cell = ValueState("cell", int, ttl=ms(10))
    items = ListState("items", int, ttl=ms(10))
    entries = MapState("entries", str, int, ttl=ms(10))
    basket = ValueState("basket", Basket)

    def __init__(self, on_record, on_timer=None):
        self.on_record = on_record
        self.on_timer = on_timer or (lambda name, ctx: ctx.emit(f"{name}@{ctx.timestamp}"))


def build(on_record, on_timer=None, *, sort=False, **options):
    app = Topology("app")
    stream = app.stream(IN, **options)
    processed = (stream.in_order(name="sorted").map(int) if sort else stream).process(
        Script(on_record, on_timer), name="script"
    )
    processed.to(OUT)
    return app, processed


def values(driver):
    return [value for _, value in driver.read(OUT)]


def test_a_timer_fires_once_the_watermark_is_past_it_and_is_replaced_or_cancelled_by_name():
    app, _ = build(lambda at, ctx: ctx.set_timer("t", at=at) if at else ctx.cancel_timer("t"))
    with Driver(app) as driver:
        for key, at in [("a", 10), ("a", 20), ("b", 10), ("b", 0), ("c", 0)]:
            driver.send(IN, key, at, timestamp=1, headers={"h": b""})
        driver.restart(lose_disk=True)
        driver.advance_watermark(20)
        assert driver.read(OUT) == []
        driver.advance_watermark(21)
        assert [(r.key, r.value, r.timestamp, r.headers) for r in driver.read_records(OUT)] == [("a", "t@20", 20, {})]
        driver.send(IN, "a", 5, timestamp=21)
        assert values(driver) == ["t@5"], "one that is set in the past does not wait for the watermark to move"


def test_a_wall_clock_timer_follows_the_clock_across_a_restart_and_shares_its_name_with_event_time():
    def on_record(value, ctx):
        ctx.set_timer("t", at=5)
        ctx.set_timer("t", at=ctx.now + 1000, wall_clock=True)

    app, _ = build(on_record)
    with Driver(app, now=NOW) as driver:
        driver.send(IN, "a", 1, timestamp=1)
        driver.advance_watermark(100)
        driver.advance_clock(ms(999))
        driver.restart(lose_disk=True)
        assert values(driver) == []
        driver.advance_clock(ms(1))
        assert values(driver) == [f"t@{NOW + 1000}"]


def test_timers_interleave_with_sorted_records():
    def on_record(value, ctx):
        ctx.emit(f"record {ctx.timestamp}, watermark {ctx.watermark}")
        ctx.set_timer(str(value), at=ctx.timestamp + 10)

    app, _ = build(
        on_record,
        lambda _, ctx: ctx.emit(f"timer {ctx.timestamp}, watermark {ctx.watermark}"),
        sort=True,
        out_of_order=ms(99),
    )
    with Driver(app) as driver:
        for time in (121, 100, 110):
            driver.send(IN, "a", time, timestamp=time)
        driver.advance_watermark(1000)
        assert values(driver) == [
            "record 100, watermark 100",
            "record 110, watermark 110",
            "timer 110, watermark 111",
            "timer 120, watermark 121",
            "record 121, watermark 121",
            "timer 131, watermark 132",
        ]


@pytest.mark.parametrize("steps", [[1000], [100, 1000]])
def test_what_a_timer_in_the_past_emits_is_late_whatever_steps_the_watermark_took(steps):
    app, processed = build(lambda at, ctx: ctx.set_timer("t", at=at), sort=True)
    late, counts = Topic("late", key=str, value=str), Topic("counts", key=str, value=Windowed[int])
    windows = processed.window(Tumbling(ms(10))).count(name="count")
    windows.to(counts)
    windows.late.to(late)
    with Driver(app) as driver:
        driver.send(IN, "a", 5, timestamp=100)
        for watermark in steps:
            driver.advance_watermark(watermark)
        assert (driver.read(counts), driver.read(late)) == ([], [("a", "t@5")])


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize(
    ("following", "expected"),
    [
        (lambda name: name, ["a@10", "a@20", "a@30"]),
        ({"a": "b", "b": "a"}.get, ["a@10", "b@20", "a@30", "b@40"]),
        (lambda name: name + "a", [f"{'a' * count}@{10 * count}" for count in range(1, 103)]),
    ],
)
def test_at_a_drain_endless_timers_run_to_the_last_record_and_then_stop(following, expected, sort):
    def on_timer(name, ctx):
        ctx.emit(f"{name}@{ctx.timestamp}")
        ctx.set_timer(following(name), at=ctx.timestamp + 10)

    app, _ = build(lambda at, ctx: at and ctx.set_timer("a", at=at), on_timer, sort=sort, out_of_order=ms(99))
    with Driver(app) as driver:
        driver.send(IN, "a", 10, timestamp=0)
        driver.send(IN, "a", 0, timestamp=25)
        driver.finish()
        assert values(driver) == expected


def test_timers_that_never_move_time_on_stop_the_app_and_name_the_key_and_timer():
    app, _ = build(
        lambda at, ctx: ctx.set_timer("spin", at=at), lambda name, ctx: ctx.set_timer(name, at=ctx.timestamp)
    )
    with Driver(app) as driver:
        driver.send(IN, "ann", 10, timestamp=0)
        with pytest.raises(RecordError, match=r"time cannot move on.*timer 'spin' of the key 'ann'"):
            driver.advance_watermark(11)


@pytest.mark.parametrize(
    ("on_record", "message"),
    [
        (lambda _, ctx: ctx.state(ValueState("cell", int)), "make it an attribute"),
        (lambda _, ctx: ctx.set_timer("t", at=1.5), "not a time"),
        (lambda _, ctx: ctx.set_timer("t", at=NOW * 1000), "give milliseconds"),
        (lambda _, ctx: ctx.state(Script.entries).update({None: 1}), "None cannot be a key"),
    ],
)
def test_misuse_names_the_record_and_the_remedy(on_record, message):
    with Driver(build(on_record)[0]) as driver, pytest.raises(RecordError, match=f"script.*offset 0.*{message}"):
        driver.send(IN, "a", 1, timestamp=0)


@pytest.mark.parametrize("sort", [False, True])
def test_a_record_that_fails_half_way_leaves_no_trace(sort):
    def on_record(value, ctx):
        ctx.state(Script.items).append(value)
        ctx.set_timer(str(value), at=5)
        ctx.emit(str(list(ctx.state(Script.items))))
        assert value

    app, _ = build(on_record, sort=sort, on_error=DeadLetter("dead"))
    with Driver(app) as driver:
        with driver.batch():
            for value in (1, 0, 2):
                driver.send(IN, "a", value, timestamp=0)
        driver.advance_watermark(6)
        assert values(driver) == ["[1]", "[1, 2]", "1@5", "2@5"]
        assert driver.read(Topic("dead", key=str, value=int)) == [("a", 0)]


@pytest.mark.parametrize("restart", [False, True])
def test_changing_a_value_after_get_set_or_emit_changes_nothing_else(restart):
    class Meddler(Processor[str, int, Basket]):
        basket = ValueState("basket", Basket)

        def on_record(self, value, ctx):
            basket = ctx.state(self.basket).get() or Basket([])
            basket.items.append(value)
            ctx.state(self.basket).set(basket)
            ctx.emit(basket)
            basket.items.append(-1)
            ctx.state(self.basket).get().items.append(-2)

    app, out = Topology("app"), Topic("out", key=str, value=Basket)
    app.stream(IN).process(Meddler(), name="meddle").to(out)
    with Driver(app) as driver:
        driver.send(IN, "a", 1)
        if restart:
            driver.restart()
        driver.send(IN, "a", 2)
        assert driver.read(out) == [("a", Basket([1])), ("a", Basket([1, 2]))]


def test_a_ttl_is_for_each_element_and_is_judged_by_the_records_time():
    def on_record(value, ctx):
        cell, items, entries = (ctx.state(state) for state in (Script.cell, Script.items, Script.entries))
        ctx.emit(f"{cell.get()} {len(items)} {list(items)} {len(entries)} {dict(entries)}")
        if value:
            cell.set(value)
            items.append(value)
            entries[str(value)] = value

    app, processed = build(on_record, out_of_order=ms(99))
    with Driver(app) as driver:
        for value, time in [(1, 6), (2, 1), (0, 10), (0, 11), (0, 16)]:
            driver.send(IN, "a", value, timestamp=time)
        assert values(driver)[2:] == ["2 2 [1, 2] 2 {'1': 1, '2': 2}", "2 1 [1] 1 {'1': 1}", "None 0 [] 0 {}"]

        def query():
            cell, items, entries = (
                driver.query(processed.store(state), "b") for state in (Script.cell, Script.items, Script.entries)
            )
            return cell.get(), list(items), dict(entries)

        driver.send(IN, "b", 3, timestamp=20)
        driver.send(IN, "b", 4, timestamp=21)
        driver.advance_watermark(30)
        assert query() == (4, [4], {"4": 4})
        driver.advance_watermark(31)
        assert query() == (None, [], {})


def test_collections_can_be_changed_while_they_are_walked():
    def on_record(count, ctx):
        items, entries = ctx.state(Script.items), ctx.state(Script.entries)
        for number in range(count):
            items.append(number)
            entries[f"{number:03}"] = number
        for number in items:
            items.append(number)
        for name, number in entries.items():
            del entries[f"{number + 1:03}"]
            entries[name] = -number
        ctx.emit(f"{len(items)} {sum(items)} {len(entries)} {sum(entries.values())} {'001' in entries}")
        items.clear()
        entries.clear()
        ctx.emit(f"{len(items)} {list(items)} {len(entries)} {list(entries)}")

    with Driver(build(on_record)[0]) as driver:
        driver.send(IN, "a", 600, timestamp=0)
        assert values(driver) == [f"1200 {2 * sum(range(600))} 300 {-sum(range(0, 600, 2))} False", "0 [] 0 []"]


def test_in_order_breaks_ties_by_origin_and_keeps_it_with_headers_and_the_order_within_a_record():
    app, seen, other = Topology("app"), [], Topic("another", key=str, value=int)
    both = app.stream(IN).merge(app.stream(other)).flat_map(lambda value: [value, value - 1, value + 1]).typed(int)
    ordered = both.in_order(name="sorted")
    ordered.records().peek(seen.append)
    with Driver(app, partitions=1) as driver:
        driver.send(IN, "a", 10, timestamp=5, headers={"h": b"1"})
        driver.send(other, None, 20, timestamp=5)
        driver.advance_watermark(5)
        assert seen == []
        driver.restart(lose_disk=True)
        driver.advance_watermark(6)
    assert [(r.key, r.value, r.headers, r.origin) for r in seen] == [
        *((None, value, {}, Origin("another", 0, 0)) for value in (20, 19, 21)),
        *(("a", value, {"h": b"1"}, Origin("in", 0, 0)) for value in (10, 9, 11)),
    ]


def test_join_results_of_one_record_are_sorted_alike_however_they_arrived():
    def run(flip):
        app, other = Topology("app"), Topic("other", key=str, value=int)
        both = app.stream(IN).near(app.stream(other, out_of_order=ms(9)), before=ms(9), after=ms(9))
        both.join(lambda left, right: f"{left} {right}", name="join").typed(str).in_order(name="sorted").to(OUT)
        earlier = [(other, time) for time in range(8)]
        with Driver(app) as driver:
            for topic, time in [*earlier[4:], (IN, 8), *earlier[:4]] if flip else [(IN, 8), *earlier[::-1]]:
                driver.send(topic, "a", time, timestamp=time)
            driver.finish()
            return values(driver)

    assert len(run(False)) == 8
    assert run(False) == run(True)
