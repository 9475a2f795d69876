"""A scan gives what look-ups give, in order, for every kind of store, wherever its pages are cut."""

import random
from dataclasses import dataclass

import pytest

from tests.support.harness import seeds
from thalweg.core.clock import ManualClock
from thalweg.dsl import (
    Calendar,
    Count,
    Hopping,
    ListState,
    MapState,
    Processor,
    RefusedError,
    Session,
    Sliding,
    ThalwegError,
    Topic,
    Topology,
    Tumbling,
    ValueState,
    agg,
    milliseconds,
)
from thalweg.runtime.inspection import excerpts
from thalweg.runtime.inspection.excerpts import Scan
from thalweg.runtime.inspection.pages import Readable
from thalweg.runtime.worker.scans import answer_scan
from thalweg.testing import Driver

IN, OTHER = Topic("in", key=bytes, value=int), Topic("other", key=bytes, value=int)
GLOBAL = Topic("global", key=bytes, value=int)
# Some are prefixes of others, and the order of their lengths is not their order.
KEYS = [b"", b"\0", b"a", b"a\0", b"a\0\0", b"ab", b"abc", b"b", b"ba" * 130, b"c\xff", b"d", b"\xff", b"\xff\xff"]


class Remember(Processor[bytes, int, int]):
    last = ValueState("last", int, ttl=milliseconds(90))
    recent = ListState("recent", int, ttl=milliseconds(90))
    seen = MapState("seen", int, int)

    def on_record(self, value, ctx):
        ctx.state(self.last).set(value)
        ctx.state(self.recent).append(value)
        ctx.state(self.seen)[value % 3] = value


def every_store():
    app, ms = Topology("scans"), milliseconds
    numbers = app.stream(IN, out_of_order=ms(30), idle_after=None)
    other = app.table(OTHER, name="other", idle_after=None)
    latest, processed = numbers.to_table(name="latest"), numbers.process(Remember(), name="remember")
    kinds = {
        "tumbling": Tumbling(ms(50)),
        "hopping": Hopping(ms(200), ms(10)),
        "sliding": Sliding(ms(80)),
        "session": Session(ms(20)),
        "count": Count(3),
        "calendar": Calendar("day", zone="UTC"),
    }
    return app, [
        latest,
        other,
        app.global_table(GLOBAL, name="global"),
        numbers.sum(int, name="expiring", ttl=ms(100)),
        numbers.compute(agg.distinct(int), name="distinct"),
        latest.filter(lambda value: value % 2 == 0),
        latest.outer_join(other, lambda *both: both),
        latest.join_on(other, lambda value: KEYS[value], lambda *both: both, name="referring"),
        latest.group_by(lambda value: KEYS[value], key=bytes, name="regroup").count(name="regrouped"),
        numbers.look_back(ms(80), agg.sum(int), lambda _, total: total, name="look-back"),
        numbers.window(Tumbling(ms(50)), lateness=ms(100)).collect(name="kept"),
        *(numbers.window(kind).sum(int, name=name) for name, kind in kinds.items()),
        *(numbers.window(kind).compute(agg.distinct(int), name=f"{name}-sets") for name, kind in kinds.items()),
        *map(processed.store, (Remember.last, Remember.recent, Remember.seen)),
    ]


@pytest.mark.parametrize("seed", seeds(quick=1, slow=2))
def test_a_scan_gives_what_queries_give(seed, monkeypatch):
    rng, (app, stores) = random.Random(seed), every_store()
    seen = [0] * len(stores)
    with Driver(app, partitions=rng.randint(1, 3), now=2000) as driver:
        for round_ in range(3):
            with driver.batch():
                for time in range(1000 + 120 * round_, 1120 + 120 * round_, 3):
                    topic = rng.choice([IN, IN, OTHER, GLOBAL])
                    value = None if topic is not IN and rng.random() < 0.2 else rng.randrange(len(KEYS))
                    driver.send(topic, rng.choice(KEYS), value, timestamp=time - rng.randrange(20))
            for at, store in enumerate(stores):
                nothing = driver.query(store, b"never sent")
                held = [(key, value) for key in KEYS if (value := driver.query(store, key)) != nothing]
                seen[at] += len(held)
                monkeypatch.setattr(excerpts, "MOST_KEYS", rng.choice([1, 2, 1000]))
                assert list(driver.items(store)) == held, at
                for _ in range(4):
                    start, end = sorted(rng.choice(KEYS) + rng.choice([b"", b"\0", b"zz"]) for _ in range(2))
                    wanted, limit = [row for row in held if start <= row[0] < end], rng.choice([None, 0, 2])
                    assert list(driver.items(store, start=start, end=end, limit=limit)) == wanted[:limit], at
    assert all(seen)


def table_of(value):
    app, topic = Topology("scans"), Topic("in", key=str, value=value)
    return app, topic, app.table(topic, name="rows")


def test_pages_of_workers_that_reach_unequally_far_leave_nothing_out():
    app, topic, table = table_of(int)
    rows = {f"{number:03}": number for number in range(60)}
    with Driver(app, partitions=3) as driver:
        with driver.batch():
            for key, value in rows.items():
                driver.send(topic, key, value)
        worker, found, start = driver._worker(), [], b""
        readable = Readable.of(worker.layout.plan, table)
        while start is not None:
            parts = [answer_scan(worker, Scan(("rows",), (slot,), start, None, 1 + 4 * slot)) for slot in range(3)]
            page, start = readable.page(parts, 4, None, None, worker.clock)
            assert len(page) <= 4
            found += [(row.key, row.value) for row in page]
    assert found == list(rows.items())


def test_a_page_is_bounded_in_bytes_and_in_time_and_leaves_the_cache_alone():
    app, topic, table = table_of(bytes)
    with Driver(app, partitions=1) as driver:
        with driver.batch():
            for number in range(30):
                driver.send(topic, f"{number:02}", bytes(300_000))
        driver.restart()
        worker, scan = driver._worker(), Scan(("rows",), (0,))
        cached = [store.cached_bytes for store in worker.slots.running[0].stores]
        assert answer_scan(worker, scan).resume == b"04"
        assert len(list(driver.items(table))) == 30
        assert [store.cached_bytes for store in worker.slots.running[0].stores] == cached

        class Hurrying(ManualClock):
            def elapsed(self):
                self.advance(1000)
                return super().elapsed()

        worker.clock = Hurrying(0)
        assert answer_scan(worker, scan).resume == b"01"


def test_a_scan_sees_nothing_that_is_not_committed():
    app, topic, table = table_of(int)
    with Driver(app, partitions=1) as driver:
        driver.send(topic, "a", 1)
        worker = driver._worker()
        worker._schedule.is_due = worker._schedule.is_overdue = bool
        driver.send(topic, "a", 2)
        driver.send(topic, "b", 3)
        assert worker.look_up("rows", b"b", 0) == 3
        assert list(driver.items(table)) == [("a", 1)]
        worker.commit()
        assert list(driver.items(table)) == [("a", 2), ("b", 3)]


def test_a_key_in_two_slots_comes_once_as_a_query_gives_it():
    app, topic, table = table_of(int)
    with Driver(app, partitions=3) as driver:
        for partition in range(3):
            for key in "abcdef":
                driver.send(topic, key, partition, partition=partition)
        rows = list(driver.items(table))
        assert rows == [(key, driver.query(table, key)) for key in "abcdef"]
        assert len({value for _, value in rows}) > 1


def test_keys_and_values_have_their_types():
    @dataclass(frozen=True)
    class Seat:
        row: str
        number: int

    app, topic = Topology("scans"), Topic("in", key=Seat, value=Seat)
    table = app.table(topic, name="rows")
    with Driver(app) as driver:
        for seat in (Seat("b", 1), Seat("a", 2)):
            driver.send(topic, seat, seat)
        assert list(driver.items(table, start=Seat("a", 3))) == [(Seat("b", 1), Seat("b", 1))]
        with pytest.raises(RefusedError, match="'a' is not a key of store 'rows'"):
            driver.items(table, start="a")


def test_mistakes_are_named():
    app, _, table = table_of(int)
    foreign = Topology("other").table(OTHER, name="elsewhere")
    with Driver(app) as driver:
        with pytest.raises(RefusedError, match="limit must be a whole number"):
            driver.items(table, limit=-1)
        with pytest.raises(RefusedError, match="the app has no store 'elsewhere'"):
            driver.items(foreign)
        with pytest.raises(ThalwegError, match="cannot be queried"):
            driver.items("rows")
