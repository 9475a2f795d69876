"""A mistake is a TopologyError as it is made, naming the user's line and the remedy."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pytest

from thalweg.dsl import DeadLetter, Long, Skip, Topic, Topology, TopologyError, Tumbling, milliseconds, seconds
from thalweg.dsl.topology import plan_of


@dataclass
class Click:
    product: str


@dataclass
class View:
    page: str


CLICKS = Topic("clicks", key=str, value=Click)
VIEWS = Topic("views", key=str, value=View)
NUMBERED = Topic("numbered", key=int, value=int)


async def fetch(click) -> View:
    return View(click.product)


def bare(click) -> list:
    return [click]


MISTAKES = {
    r"lambda at test_mistakes.py:\d+.*\.typed": lambda app, s: s.map(lambda c: c).group_by(str, key=str, name="n"),
    r"table 'n'.*\.typed": lambda app, s: s.flat_map(lambda c: [c]).to_table(name="n"),
    r"regroup 'n'.*\.typed": lambda app, s: s.count(name="c").map(lambda n: n).group_by(str, key=str, name="n"),
    r"from bare.*list\[int\]": lambda app, s: s.map(bare).to_table(name="n"),
    "merge at.*tag=True": lambda app, s: s.merge(app.stream(VIEWS)).to_table(name="n"),
    "Counter.*would not come back": lambda app, s: s.aggregate(Counter[str], max, name="n"),
    "list would not come back": lambda app, s: s.aggregate(list, max, name="n"),
    "give all its fields defaults": lambda app, s: s.aggregate(Click, max, name="n"),
    r"give an instance, Long\(\)": lambda app, s: Topic("numbers", key=Long, value=int),
    "give the accumulator's type": lambda app, s: s.aggregate(0, max, name="n"),
    "with_key at.*group_by": lambda app, s: s.with_key(str).filter(bool).count(name="n"),
    "mixes keys": lambda app, s: s.merge(app.stream(NUMBERED)).count(name="n"),
    "same key serde": lambda app, s: s.join(app.table(NUMBERED, name="t"), max),
    "table-join.*same key serde": lambda app, s: s.count(name="n").join(app.table(NUMBERED, name="t"), max),
    "'n' is already used at test_": lambda app, s: (s.count(name="n"), s.group_by(str, key=str, name="n")),
    "too like": lambda app, s: (s.count(name="n"), app.global_table(VIEWS, name="N")),
    "use only the letters": lambda app, s: s.count(name="a.b"),
    "shorten the name": lambda app, s: s.count(name="n" * 240),
    "already read at test_": lambda app, s: app.table(CLICKS, name="t"),
    "counted twice": lambda app, s: s.window(Tumbling(seconds(1)), emit="updates").count(name="w").count(name="n"),
    "different Topology": lambda app, s: s.merge(Topology("other").stream(VIEWS)),
    "call .to_stream": lambda app, s: s.merge(app.table(VIEWS, name="t")),
    "use join_stream or near": lambda app, s: s.join(s, max),
    "use lookup": lambda app, s: s.join(app.global_table(VIEWS, name="t"), max),
    "Topology.global_table": lambda app, s: s.lookup(app.table(VIEWS, name="t"), str, max),
    "a view stores nothing": lambda app, s: app.expose(s.count(name="n").filter(bool)),
    "has no store": lambda app, s: app.expose(s),
    "map_async first": lambda app, s: s.map(fetch),
    "give a function": lambda app, s: s.filter("product"),
    "give a class": lambda app, s: s.of_type(list[int]),
    "concurrency is 0": lambda app, s: s.map_async(fetch, concurrency=0),
    "give a timedelta": lambda app, s: s.count(name="n", ttl=5),
    "ttl is 0 ms": lambda app, s: s.count(name="n", ttl=seconds(0)),
    "whole number of milliseconds": lambda app, s: app.stream(VIEWS, out_of_order=milliseconds(0.5)),
    "out_of_order is -1000": lambda app, s: app.stream(VIEWS, out_of_order=seconds(-1)),
    "grace is not an option": lambda app, s: app.stream(VIEWS, grace=seconds(1)),
    "leave out event_time": lambda app, s: app.stream(VIEWS, processing_time=True, event_time=id),
    "never idle": lambda app, s: app.stream(VIEWS, idle_after=None, advance_when_idle=True),
    '"earliest" or "latest"': lambda app, s: app.stream(VIEWS, start="end"),
    r"give Fail\(\), Skip\(\)": lambda app, s: app.stream(VIEWS, on_error=Skip),
    "per_minute is -1": lambda app, s: app.stream(VIEWS, on_error=Skip(-1)),
    "read again for ever": lambda app, s: app.stream(VIEWS, on_error=DeadLetter("views")),
    "same dead letter": lambda app, s: app.global_table(VIEWS, name="t", on_error=DeadLetter("dead")),
    "is not a Topic": lambda app, s: s.to("out"),
    "internal topics": lambda app, s: s.to(Topic("app.n.changelog", key=str, value=str)),
    "Kafka would refuse": lambda app, s: Topic("a b", key=str, value=str),
    "neither a type nor a serde": lambda app, s: Topic("a", key="str", value=str),
    "begins the names of topics": lambda app, s: Topology("a..b"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    app, build = Topology("app"), MISTAKES[message]
    with pytest.raises(TopologyError, match=message) as raised:
        build(app, app.stream(CLICKS))
    assert f"(test_mistakes.py:{build.__code__.co_firstlineno}): " in str(raised.value)


def test_serdes_come_from_classes_and_annotations():
    def view(prefix, click: "Unknown") -> "View":  # noqa: F821
        return View(prefix + click.product)

    def views(click) -> Iterator[View]:
        yield View(click.product)

    class Viewer:
        def __call__(self, click) -> View | None:
            return None

    app = Topology("app")
    clicks = app.stream(CLICKS)
    streams = [
        clicks.map(View),
        clicks.map(partial(view, "/")),
        clicks.map(Viewer()),
        clicks.flat_map(views),
        clicks.map_async(fetch),
        clicks.map(lambda click: click).of_type(View),
        clicks.map(lambda click: click).typed(View).filter(bool),
    ]
    for number, stream in enumerate(streams):
        stream.to_table(name=f"t{number}")
    assert {repr(store.holds["value"]) for _, store in plan_of(app).stores.values()} == {"View as json"}


def test_steps_outside_the_promise_say_so():
    app = Topology("app")
    clicks, views = app.stream(CLICKS), app.table(VIEWS, name="views")
    clicks.join(views, max)
    clicks.map_async(fetch)
    clicks.count(name="count").to_stream().count(name="count-of-updates")
    clicks.aggregate(int, max, name="unsorted")
    clicks.in_order(name="in-order").aggregate(int, max, name="sorted")
    clicks.group_by(str, key=str, name="moved").to_table(name="latest")
    marked = {step.name or step.kind for step in plan_of(app).steps if step.caveat}
    assert marked == {"join", "map-async", "count-of-updates", "unsorted", "latest"}
