"""A mistake is a TopologyError that names the user's line and the remedy."""

import pytest

from thalweg.dsl import Processor, SideOutput, Topic, Topology, TopologyError, seconds

IN, OUT = Topic("in", key=str, value=int), Topic("out", key=str, value=int)
CLASH = Topic("app.watermarks", key=str, value=int)
SECOND = seconds(1)


class Holder(Processor[str, int, int]):
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def on_record(self, value, ctx):
        pass


async def waits(values):
    return values


def twins():
    return Holder(one=SideOutput("same", int), two=SideOutput("same", str))


def foreign():
    return Holder(table=Topology("other").global_table(OUT, name="table"))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda app, s: s.distinct("id", within=SECOND, name="a"), "by is 'id'; give a function"),
        (lambda app, s: s.distinct(str, within=10, name="a"), "within is 10; give a timedelta"),
        (lambda app, s: s.distinct(str, within=seconds(0), name="a"), "give at least 1 ms"),
        (lambda app, s: s.distinct(str, within=SECOND, name="a b"), "use only the letters"),
        (lambda app, s: s.with_key(str).distinct(str, within=SECOND, name="a"), "use group_by there"),
        (lambda app, s: s.map_batch(waits), "fn is an async function"),
        (lambda app, s: s.map_batch(list, max_size=0), "max_size is 0; give a whole number"),
        (lambda app, s: s.map_batch(lambda values: values).to_table(name="a"), r"call \.typed\(T\)"),
        (lambda app, s: s.route(OUT, to=[OUT]), "choose is Topic.*give a function"),
        (lambda app, s: s.route(str, to=[]), "give a list of every Topic"),
        (lambda app, s: s.route(str, to=OUT), "give a list of every Topic"),
        (lambda app, s: s.route(str, to=["out"]), "'out' is not a Topic"),
        (lambda app, s: s.route(str, to=[OUT, OUT]), "2 topics named 'out'"),
        (lambda app, s: s.route(str, to=[Topic("app.progress", key=str, value=int)]), "internal topics"),
        (lambda app, s: SideOutput("a b", int), "use only the letters"),
        (lambda app, s: SideOutput("main", int), "choose another"),
        (lambda app, s: s.process(twins(), name="a"), "2 of its side outputs are named 'same'"),
        (lambda app, s: s.process(Holder(), name="a").output(SideOutput("b", int)), "not a side output.*it has none"),
        (lambda app, s: s.process(foreign(), name="a"), "belongs to another Topology"),
        (lambda app, s: app.publish_watermarks(OUT), r"no step writes 'out' so far; call this after \.to"),
        (lambda app, s: app.publish_watermarks("out"), "'out' is not a Topic"),
        (lambda app, s: (s.to(CLASH), app.publish_watermarks(CLASH)), "internal topics"),
        (lambda app, s: (s.to(OUT), app.publish_watermarks(OUT), app.stream(CLASH)), "internal topics"),
        (lambda app, s: app.stream(OUT, follow="app"), "followed itself"),
        (lambda app, s: app.stream(OUT, follow=Topology("other")), "give the name of the app"),
        (lambda app, s: app.stream(OUT, follow=[]), "give the name of the app"),
        (lambda app, s: app.stream(OUT, follow="other", out_of_order=SECOND), "leave out out_of_order"),
        (lambda app, s: app.stream(OUT, follow="other", event_time=int), "leave out event_time"),
        (lambda app, s: app.table(OUT, name="a", follow="other", processing_time=True), "leave out processing_time"),
    ],
)
def test_a_mistake_names_its_line(build, words):
    app = Topology("app")
    with pytest.raises(TopologyError, match=words) as caught:
        build(app, app.stream(IN))
    assert f"(test_mistakes.py:{build.__code__.co_firstlineno})" in str(caught.value)
