"""A store that holds a value which does not decode names its key, and `--drop-unreadable` loses that value alone."""

from dataclasses import replace

import pytest

from thalweg.core.errors import ThalwegError
from thalweg.dsl import (
    Count,
    Hopping,
    ListState,
    MapState,
    Processor,
    Session,
    Sliding,
    Topic,
    Topology,
    Tumbling,
    ValueState,
    agg,
)
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

IN, OTHER = Topic("in", key=str, value=int), Topic("other", key=str, value=int)
OUT = Topic("out", key=str, value=str)
BAD = 13


class Fickle:
    """A serde that comes to refuse one number, which it has stored by then."""

    refuses = False

    def encode(self, value):
        return b"%d" % value

    def decode(self, data):
        if Fickle.refuses and int(data) == BAD:
            raise ValueError("unlucky")
        return int(data)


def keeping(declared, write, read):
    class Keep(Processor[str, int, str]):
        state = declared

        def on_record(self, value, ctx):
            write(ctx.state(self.state), value)
            ctx.set_timer("t", at=500)

        def on_timer(self, name, ctx):
            ctx.emit(read(ctx.state(self.state)))

    return lambda stream, _: stream.process(Keep(), name="s")


def latest(kind):
    return lambda stream, _: stream.window(kind).aggregate(int, lambda _, n: n, merge=max, serde=Fickle(), name="s")


def computed(aggregator):
    return lambda stream, _: stream.window(Tumbling(ms(100))).compute(aggregator, name="s").map(lambda w: w.value)


def versions(stream, other):
    return other.as_of(stream.to_table(name="t", history=ms(1000))).left_join(lambda *pair: pair, name="s")


STEPS = {
    "table": lambda stream, other: other.left_join(stream.to_table(name="s"), lambda *pair: pair),
    "table-with-ttl": lambda stream, other: other.left_join(stream.to_table(name="s", ttl=ms(900)), lambda *pair: pair),
    "tumbling": latest(Tumbling(ms(100))),
    "hopping": latest(Hopping(ms(100), ms(50))),
    "sliding": lambda *streams: latest(Sliding(ms(100)))(*streams).map(lambda window: window.value),
    "session": latest(Session(ms(5))),
    "collect": lambda stream, _: stream.window(Tumbling(ms(100))).collect(name="s"),
    "top": lambda stream, _: stream.window(Session(ms(50))).top(3, by=int, name="s").map(lambda w: w.value),
    "agg-top": computed(agg.top(3, by=int)),
    "agg-max-by": computed(agg.max_by(int)),
    "agg-last": computed(agg.last(lambda value: value)),
    "in-order": lambda stream, _: stream.in_order(name="s"),
    "near": lambda stream, other: stream.near(other, before=ms(5), after=ms(500)).left_join(lambda *p: p, name="s"),
    "as-of": versions,
    "pattern": lambda stream, other: stream.followed_by(other).within(ms(500), name="s", overlap=True),
    "value": keeping(ValueState("v", Fickle()), lambda cell, n: cell.set(n), lambda cell: cell.get() or 0),
    "list": keeping(ListState("v", Fickle()), lambda items, n: items.append(n), lambda items: (len(items), [*items])),
    "map": keeping(MapState("v", int, Fickle()), lambda m, n: m.update({n: n}), lambda m: (len(m), dict(m))),
}
REPLACES_THE_LAST = {"table", "table-with-ttl", "tumbling", "hopping", "agg-last", "agg-max-by", "value"}


def build(kind):
    app = Topology("app")
    stream, other = (app.stream(topic, out_of_order=ms(100)).typed(Fickle()) for topic in (IN, OTHER))
    STEPS[kind](stream, other).map(repr).to(OUT)
    return app


def go_on(driver):
    driver.restart()
    for key in ("ann", "bob"):
        driver.send(OTHER, key, 7, timestamp=300)
    driver.finish()


@pytest.mark.parametrize(("kind", "played"), [*((kind, False) for kind in STEPS), ("as-of", True), ("pattern", True)])
def test_the_key_is_named_and_the_value_can_be_dropped(kind, played, monkeypatch):
    """If `played`, the watermark has passed the value, so it has moved to another section of the store."""
    sent = [("ann", 1, 100), ("bob", 2, 100), ("ann", BAD, 120)]
    store = "s.v" if kind in ("value", "list", "map") else "s"

    def start(driver, sent):
        for key, value, time in sent:
            driver.send(IN, key, value, timestamp=time)
        if played:
            driver.advance_watermark(200)

    lost = [("ann", 1, 100)] * (kind in REPLACES_THE_LAST or (played and kind == "as-of")) + [("ann", BAD, 120)]
    with Driver(build(kind), partitions=1) as driver:
        start(driver, [row for row in sent if row not in lost])
        go_on(driver)
        expected = driver.read(OUT) + [("ann", "0")] * (kind == "value")

    with Driver(build(kind), partitions=1) as driver:
        start(driver, sent)
        monkeypatch.setattr(Fickle, "refuses", True)
        with pytest.raises(ThalwegError, match=f"store '{store}' for the key 'ann'.*--drop-unreadable {store},"):
            go_on(driver)

    monkeypatch.setattr(Fickle, "refuses", False)
    with Driver(build(kind), partitions=1) as driver:
        start(driver, sent)
        monkeypatch.setattr(Fickle, "refuses", True)
        settings, driver._settings = driver._settings, replace(driver._settings, drop_unreadable=frozenset([store]))
        driver.restart()
        assert [n for (_, _, why), n in driver._worker().metrics.counts.items() if why == "unreadable"] == [1]
        driver._settings = settings
        driver.restart(lose_disk=True)
        go_on(driver)
        results = driver.read(OUT)
        # The moments at which the dropped record would have entered and left still end sliding windows.
        assert set(results) == set(expected) if kind == "sliding" else sorted(results) == sorted(expected)


@pytest.mark.parametrize("collects", [False, True])
def test_a_count_window(collects, monkeypatch):
    app = Topology("app")
    windows = app.stream(IN).typed(Fickle()).window(Count(2))
    results = windows.collect(name="s") if collects else windows.aggregate(int, int.__add__, serde=Fickle(), name="s")
    results.map(lambda window: repr(window.value)).to(OUT)
    with Driver(app, partitions=1) as driver:
        driver.send(IN, "ann", BAD)
        monkeypatch.setattr(Fickle, "refuses", True)
        driver.restart()
        with pytest.raises(ThalwegError, match="store 's' for the key 'ann'"):
            driver.send(IN, "ann", 1)
        driver._settings = replace(driver._settings, drop_unreadable=frozenset(["s"]))
        driver.send(IN, "ann", 2)
        assert driver.read(OUT) == [("ann", "[1]" if collects else "3")]
