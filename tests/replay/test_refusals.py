"""A letter that cannot be given back exactly is refused with its reason, and each remedy works."""

from datetime import timedelta

import pytest

from tests.cli.in_memory import Deployed
from tests.replay.apps import ALL, IN, OUT, RAW, SECOND, Bugs, Total, source
from thalweg.broker.interface import Records
from thalweg.core.errors import RefusedError
from thalweg.dsl import DeadLetter, Processor, Topic, Topology, Tumbling
from thalweg.operators.operator import BATCH_ROWS
from thalweg.testing import Driver


class Alarm(Processor[str, int, int]):
    def on_record(self, value, ctx):
        ctx.set_timer(name="ring", at=200)

    def on_timer(self, name, ctx):
        raise ValueError


class Untyped(Processor):
    def on_record(self, value, ctx):
        ctx.emit(value)


def fail(*_):
    raise ValueError


def many_then_fail(n):
    yield from range(BATCH_ROWS)
    raise ValueError


UNREPLAYABLE = {
    "timer": (lambda s: s.process(Alarm(), name="x"), "not a record that the step could take again"),
    "pair": (lambda s: s.join_stream(s.map(abs).typed(int), fail, name="x"), "not a record"),
    "near": (lambda s: s.near(s, before=SECOND, after=SECOND).join(fail, name="x"), "not a record"),
    "view": (lambda s: s.sum(abs, name="x").map(fail).to_stream().to(OUT), "not a record"),
    "partly gone on": (lambda s: s.flat_map(many_then_fail).to(OUT), "not a record"),
    "early result": (
        lambda s: s.window(Tumbling(SECOND), emit="updates").count(name="x").peek(fail),
        "would undo any later one",
    ),
    "regrouped change": (
        lambda s: s.sum(abs, name="x").to_stream().group_by(str, key=str, name="y").peek(fail),
        "would undo any later one",
    ),
    "no serde": (lambda s: s.process(Untyped(), name="x").peek(fail), r"Give it one with .typed\(...\)"),
    "wrong type": (lambda s: s.process(Total(str), name="x").peek(fail), "its serde cannot store"),
}


@pytest.mark.parametrize(("steps", "reason"), UNREPLAYABLE.values(), ids=UNREPLAYABLE)
def test_what_cannot_be_taken_again_is_refused(steps, reason):
    app, numbers = source()
    steps(numbers)
    with Driver(app) as driver:
        driver.send(IN, "k", 1, timestamp=100)
        driver.advance_watermark(5000)
        with pytest.raises(RefusedError, match=reason):
            driver.replay("dead")
        assert not driver._broker.topics(["app.thalweg-replays"])


def test_typed_makes_the_result_of_a_processor_replayable():
    bugs = Bugs(peek=[1])
    app, numbers = source()
    numbers.process(Untyped(), name="x").typed(int).peek(bugs.at("peek")).to(OUT)
    with Driver(app) as driver:
        driver.send(IN, "k", 1)
        bugs.fix()
        assert (driver.replay("dead"), driver.read(OUT)) == (1, [("k", 1)])


def test_a_row_of_a_tables_topic_is_refused():
    app = Topology("app")
    app.table(IN, name="rows", on_error=DeadLetter("dead")).to(OUT)
    with Driver(app) as driver:
        driver.send(RAW, b"k", b"one")
        with pytest.raises(RefusedError, match="would replace any newer one"):
            driver.replay("dead")


def test_a_letter_that_was_cut_is_refused():
    app, numbers = source(max_future=timedelta(0))
    numbers.to(OUT)
    with Driver(app, topic_config={"dead": {"max.message.bytes": "2000"}}) as driver:
        driver.send(RAW, b"k", b"1" * 3000 + b"x")
        with pytest.raises(RefusedError, match="too large for its topic"):
            driver.replay("dead")


def shaped(shape, bugs):
    app, numbers = source()
    numbers.to(ALL)
    items = numbers if shape == "no flat_map" else numbers.flat_map(lambda n: [n, 2])
    if shape != "no branch":
        items.map(bugs.at("map")).to(OUT)
        items.filter(lambda n: n > 9).to(OUT)
    if shape == "third branch":
        items.to(OUT)
    return app


CHANGES = {
    "no branch": "from topic in to topic out, and no step takes it there any more",
    "third branch": "one of 2 branches to topic out, and there are now 3",
    "no flat_map": "one item of a flat_map that the app no longer has",
}


@pytest.mark.parametrize("given", ["before", "after"])
@pytest.mark.parametrize("shape", CHANGES)
def test_a_letter_that_the_new_shape_cannot_place_waits_for_the_old_one(shape, given):
    bugs = Bugs(map=[1])
    with Driver(shaped("old", bugs)) as driver:
        driver.send(IN, "k", 1)
        bugs.fix()
        if given == "before":
            with driver.batch():
                driver.replay("dead")
                driver._crash()
                driver.restart(app=shaped(shape, bugs))
        driver.restart(app=shaped(shape, bugs))
        with pytest.raises(RefusedError, match=CHANGES[shape]):
            driver.replay("dead")
        driver.restart(app=shaped("old", bugs))
        assert driver.replay("dead") == 1
        assert (driver.read(OUT), driver.read(ALL)) == ([("k", 2), ("k", 1)], [("k", 1)])


def test_a_result_is_not_read_with_another_serde():
    def build(kind, fn):
        app, numbers = source()
        numbers.process(Untyped(), name="x").typed(kind).map(fn).to(Topic("out", key=str, value=kind))
        return app

    with Driver(build(int, fail)) as driver:
        driver.send(IN, "k", 1)
        driver.restart(app=build(str, str))
        with pytest.raises(RefusedError, match="not the serde that it has now"):
            driver.replay("dead")


def test_apps_that_share_a_topic_each_take_their_own_letters(monkeypatch):
    bugs, apps = Bugs(map=[1]), {}
    rig = Deployed(monkeypatch, topics=("in", "out", "all"))
    rig.send("k", 1)
    for name, topic in (("first", OUT), ("second", ALL)):
        rig.app, numbers = source(name)
        numbers.map(bugs.at("map")).to(topic)
        rig.catch_up()
        apps[name] = rig.app
    bugs.fix()
    for name, other in (("first", "second"), ("second", "first")):
        rig.app = apps[name]
        told = rig.thalweg("replay", "dead", expect=1)
        assert "gave 1 letter back to map" in told and f"it is a letter of the app {other!r}" in told
        rig.catch_up()
    assert rig.written("out") == rig.written("all") == [("k", 1)]


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        (None, "it is not a dead letter"),
        ({"thalweg.step": b"a\nb\xff", "thalweg.time": b"soon"}, r"of a\nb"),
        ({"thalweg.replay": b"2 {}"}, "a later release"),
        ({"thalweg.replay": b'1 {"app": 3'}, "is damaged"),
        ({"thalweg.replay": b'1 {"app": "app", "origin": "step gone"}'}, "step gone, which the app no longer has"),
    ],
)
def test_a_foreign_record_is_refused(monkeypatch, headers, reason):
    app, numbers = source()
    numbers.to(OUT)
    rig = Deployed(monkeypatch, app)
    rig.catch_up()
    rig.broker.writer(2**20).send("dead", Records([None], [b"1"], [rig.clock.now()], [headers]))
    [line] = rig.thalweg("replay", "dead", expect=1).splitlines()
    assert reason in line


def test_the_command_refuses_an_app_that_could_not_take_letters(monkeypatch):
    rig = Deployed(monkeypatch)
    assert "has no dead-letter topic" in rig.thalweg("replay", "dead", expect=2)
    rig.app, numbers = source()
    numbers.to(OUT)
    assert "has not run" in rig.thalweg("replay", "dead", expect=2)
    rig.catch_up()
    assert "there is no topic 'daed'. The app's dead letters go to dead" in rig.thalweg("replay", "daed", expect=2)
    assert "shop.py:12=shop.py:14" in rig.thalweg("replay", "dead", "--step", "12", expect=2)
    assert rig.thalweg("replay", "dead") == "dead holds no letters\n"
    with Driver(rig.app) as driver:
        driver.finish()
        with pytest.raises(RefusedError, match="sealed"):
            driver.replay("dead")
