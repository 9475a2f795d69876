"""`thalweg store` prints what any store holds."""

import json
import random
import tracemalloc
from dataclasses import dataclass

import pytest

from tests.cli.in_memory import Deployed
from tests.runtime.rig import CHANGELOG, IN, OUT, summing
from tests.windows.test_chains import LINKS, Chain
from thalweg.broker.interface import Records
from thalweg.cli import store
from thalweg.dsl import Topic, Topology, Tumbling, minutes
from thalweg.dsl.store import store_handle
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.manifest import set_phase
from thalweg.runtime.formats.topic_io import append
from thalweg.state.stores import changelog_key
from thalweg.testing import Driver


def printed(app, *words):
    return [json.loads(line) for line in app.thalweg("store", *words).splitlines()]


def rows(app, *words):
    return [(line["key"], line["value"]) for line in printed(app, *words)]


@pytest.fixture
def app(monkeypatch):
    app = Deployed(monkeypatch, summing(), 3)
    for number, key in enumerate(["b", "a\0", "ab", "a", "é", "c"]):
        app.send(key, number, 10)
    app.catch_up()
    return app


def test_the_keys_of_all_slots_come_in_order_within_a_range_and_a_limit(app):
    assert printed(app, "total", "--limit", 1) == [{"key": "a", "value": 13}]
    assert rows(app, "total") == [("a", 13), ("a\0", 11), ("ab", 12), ("b", 10), ("c", 15), ("é", 14)]
    assert rows(app, "total", "--start", "ab", "--end", "c") == [("ab", 12), ("b", 10)]
    assert rows(app, "total", "--only", "a") == [("a", 13)]
    assert rows(app, "total", "--start", "z", "--end", "a") == rows(app, "total", "--limit", 0) == []


def test_it_writes_nothing_and_shows_only_what_a_running_app_has_committed(app):
    app.start()
    app.send("a", 100)
    app.run()
    writer = app.broker.writer(2**20, "open")
    writer.begin()
    writer.send(CHANGELOG.topic, Records([changelog_key(0, b"uncommitted")], [b"1"], [0]), 0)
    writer.flush()
    before = {topic: app.broker.written(topic) for topic in app.broker.topic_names()}
    assert rows(app, "total", "--end", "a\0") == [("a", 113)]
    assert len(rows(app, "total")) == 6
    assert {topic: app.broker.written(topic) for topic in app.broker.topic_names()} == before


def test_without_transactions_what_a_crash_left_uncommitted_is_not_shown(monkeypatch):
    app = Deployed(monkeypatch, guarantee="at-least-once")
    app.work()
    append(app.broker, {CHANGELOG: Records([changelog_key(0, b"k")], [b"99"], [0])})
    assert rows(app, "total") == [("k", 1)]


@dataclass(frozen=True)
class Place:
    city: str
    floor: int


def test_windows_waiting_rows_members_and_global_tables_are_decoded(monkeypatch):
    topology = Topology("app")
    numbers = topology.stream(IN, idle_after=None)
    places = numbers.group_by(lambda n: Place("Rome", n % 2), key=Place, name="places")
    places.window(Tumbling(minutes(1))).sum(int, name="sums")
    numbers.map(lambda n: Place("Oslo", n)).typed(Place).in_order(name="waiting")
    numbers.sum(int, name="total").group_by(lambda n: n % 2, key=int, name="odd").count(name="parities")
    topology.global_table(Topic("rates", key=str, value=int), name="rates")
    app = Deployed(monkeypatch, topology, 2, ("in", "out", "rates"))
    app.send("k", 1, 2, 4, time=1_799_999_940_001)
    app.send("eur", 1, 2, topic="rates")
    app.send("chf", 3, topic="rates")
    app.catch_up()
    ((key, (window,)),) = rows(app, "sums", "--only", '{"floor": 0, "city": "Rome"}')
    assert (key, window["start"], window["value"]) == ({"city": "Rome", "floor": 0}, 1_799_999_940_000, 6)
    assert rows(app, "waiting") == [("k", {"city": "Oslo", "floor": floor}) for floor in (1, 2, 4)]
    assert rows(app, "odd-members") == [("k", {"group": 1, "value": 7})]
    assert rows(app, "rates") == [("chf", 3), ("eur", 2)]
    assert rows(app, "rates", "--start", "d") == [("eur", 2)]
    assert "the key is not a" in app.thalweg("store", "sums", "--start", "Rome", expect=2)


@pytest.mark.parametrize("link", dict.fromkeys(LINKS), ids=lambda link: link.__name__)
def test_every_store_of_every_step_is_printed_under_its_keys(link, monkeypatch):
    chain = Chain(Topology("app"), random.Random(1), 2, [], [])
    link(chain, *chain.source())[0].to(OUT)
    app, plan = Deployed(monkeypatch, chain.app), plan_of(chain.app)
    with Driver(chain.app, partitions=2) as driver:
        with driver.batch():
            for sent in chain.sent:
                driver.send(sent.topic, sent.key, sent.value, timestamp=sent.time, partition=sent.partition)
        app.broker = driver._broker
        for name, (step, spec) in plan.stores.items():
            sections = {section.number: section for section in step.spec.sections()[name] if section.user_keys}
            entries = {(each.partition, each.key): each.value for each in app.broker.written(plan.changelog(name))}
            stored = {
                None if key is None else spec.key.decode(key)
                for (_, entry), data in entries.items()
                if data is not None and (section := sections.get(entry[1]))
                for key in section.user_keys(entry[2:], section.codec.decode(data))
            }
            lines = printed(app, name)
            keys = {line["key"] for line in lines}
            assert keys == stored if lines and "section" in lines[0] else keys <= stored
            assert bool(keys) == bool(stored)
            if lines and "section" not in lines[0]:  # A scan finds its keys another way, in section 0 alone.
                assert [key for key, _ in driver.items(store_handle(None, name))] == list(
                    dict.fromkeys(line["key"] for line in lines)
                )


def test_its_memory_does_not_grow_with_the_store(monkeypatch):
    topology = Topology("app")
    topology.table(Topic("in", key=str, value=str), name="rows")
    app, size = Deployed(monkeypatch, topology), 2000
    values = [b"x" * 10_000] * size
    app.broker.writer(2**26).send("in", Records([b"%d" % n for n in range(size)], values, [app.clock.now()] * size))
    app.catch_up()
    held = []

    def measure(*args):
        for count, _ in enumerate(lines(*args), 1):
            if count in (size // 4, size):
                held.append(tracemalloc.get_traced_memory()[0])
        return iter(())

    lines = store._lines
    monkeypatch.setattr(store, "_lines", measure)
    tracemalloc.start()
    try:
        app.thalweg("store", "rows")
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 2_000_000


def test_what_cannot_be_printed_rightly_is_refused(app, monkeypatch):
    assert "Its stores are: total" in app.thalweg("store", "totals", expect=2)
    assert "either --only" in app.thalweg("store", "total", "--only", "a", "--end", "b", expect=2)
    app.app = Topology("app")
    app.app.stream(IN).count(name="total")
    app.app.stream(OUT).count(name="new")
    assert "would misread" in app.thalweg("store", "total", expect=2)
    assert "holds nothing yet" in app.thalweg("store", "new", expect=2)
    app.app = summing()
    append(app.broker, {CHANGELOG: Records([changelog_key(0, b"bad")], [b"\xff{"], [0])})
    assert "for the key 'bad' does not decode" in app.thalweg("store", "total", expect=1)
    set_phase(app.broker, "app", "rewriting", 0)
    assert "cut short" in app.thalweg("store", "total", expect=2)
    app.thalweg("reset", "--yes")
    assert "nothing is deployed" in app.thalweg("store", "total", expect=2)


def test_code_that_has_changed_elsewhere_still_prints_a_store(app):
    app.app = Topology("app")
    numbers = app.app.stream(IN)
    numbers.sum(int, name="total")
    numbers.group_by(str, key=str, name="new").count(name="newer")
    assert rows(app, "total", "--limit", 1) == [("a", 13)]
