"""A mistake in a window is refused as it is written, with the step, the user's line and the remedy."""

from datetime import timedelta

import pytest

from thalweg.dsl import Count, Hopping, Session, Sliding, Topic, Topology, TopologyError, Tumbling, minutes
from thalweg.dsl.topology import plan_of

IN = Topic("in", key=str, value=int)
MINUTE = Tumbling(minutes(1))


def add(total, value):
    return total + value


def updates(stream, **options):
    return stream.window(MINUTE, **options).count(name="first").map(lambda window: window.value).typed(int)


MISTAKES = [
    (lambda s: Tumbling(60), "Tumbling.*give a timedelta"),
    (lambda s: Tumbling(timedelta()), "at least 1 ms"),
    (lambda s: Tumbling(timedelta(microseconds=1500)), "whole number of milliseconds"),
    (lambda s: Tumbling(minutes(1), offset=5), "offset is 5"),
    (lambda s: Hopping(minutes(1), minutes(10)), "size first, then the step"),
    (lambda s: Hopping(minutes(1), minutes(-1)), "step is -60000 ms"),
    (lambda s: Sliding(minutes(10), minutes(1)), r"Flink.*Hopping\(size, step\)"),
    (lambda s: Sliding(minutes(10), step=minutes(1)), r"Hopping\(size, step\)"),
    (lambda s: Session(timedelta()), "gap is 0 ms"),
    (lambda s: Count(0), "whole number, 1 or more"),
    (lambda s: Count(True), "whole number, 1 or more"),
    (lambda s: s.window(minutes(1)), "not a kind of window"),
    (lambda s: s.window(Tumbling), "not a kind of window"),
    (lambda s: s.window(MINUTE, emit="early"), '"final" or "updates"'),
    (lambda s: s.window(MINUTE, lateness=minutes(-1)), "lateness is -60000 ms"),
    (lambda s: s.window(Session(minutes(1)), lateness=minutes(1)), "takes no lateness.*out_of_order"),
    (lambda s: s.window(Sliding(minutes(1)), lateness=minutes(1)), "takes no lateness"),
    (lambda s: s.window(Count(2), lateness=minutes(1)), "no record is late"),
    (lambda s: s.window(Session(minutes(1))).aggregate(int, add, name="w"), "window-aggregate 'w'.*give merge="),
    (lambda s: s.window(Sliding(minutes(1))).aggregate(int, add, name="w"), "give merge="),
    (lambda s: s.window(MINUTE).aggregate(0, add, name="w"), "window-aggregate 'w'.*initial"),
    (lambda s: s.window(MINUTE).aggregate(list, add, name="w"), r"list\[int\]"),
    (lambda s: s.window(MINUTE).aggregate(int, add, merge=1, name="w"), "merge is 1; give a function"),
    (lambda s: s.window(MINUTE).sum("cents", name="w"), "window-sum 'w'.*give a function"),
    (lambda s: s.window(MINUTE).top(0, by=int, name="w"), "window-top 'w'.*n is 0"),
    (lambda s: s.window(MINUTE).count(name="per minute"), "a name becomes part of a topic's name"),
    (lambda s: [s.window(MINUTE).count(name="w") for _ in range(2)], "already used"),
    (lambda s: s.map(lambda v: v).window(MINUTE).collect(name="w"), r"the lambda at test_mistakes.py:\d+.*typed"),
    (lambda s: s.map(lambda v: v).window(MINUTE).top(1, by=int, name="w"), "typed"),
    (lambda s: s.with_key(str).window(MINUTE), "use group_by"),
    (lambda s: updates(s, emit="updates").window(MINUTE), "'first'.*counted twice"),
    (lambda s: updates(s, lateness=minutes(1)).group_by(str, key=str, name="by").window(MINUTE), "counted twice"),
    (lambda s: s.merge(updates(s, emit="updates")).count(name="all"), "counted twice"),
]


@pytest.mark.parametrize(("build", "message"), MISTAKES)
def test_mistake(build, message):
    with pytest.raises(TopologyError, match=message) as raised:
        build(Topology("app").stream(IN))
    assert f"(test_mistakes.py:{build.__code__.co_firstlineno})" in str(raised.value)


def test_the_late_records_of_a_window_with_updates_may_feed_another():
    late = Topology("app").stream(IN).window(MINUTE, emit="updates").count(name="first").late
    assert late.window(Count(2)).count(name="second")


def step_of(build):
    app = Topology("app")
    build(app.stream(IN))
    return next(step for step in plan_of(app).steps if step.name == "w")


def test_only_steps_that_see_arrival_order_have_a_caveat():
    assert step_of(lambda s: s.window(MINUTE).collect(name="w")).caveat is None
    assert "in_order" in step_of(lambda s: s.window(Count(2)).count(name="w")).caveat
    assert "in_order" in step_of(lambda s: s.window(MINUTE).aggregate(int, add, name="w")).caveat
    assert step_of(lambda s: s.in_order(name="sorted").window(Count(2)).count(name="w")).caveat is None


def test_windows_whose_state_means_something_else_have_other_settings():
    hopping = Hopping(minutes(2), minutes(1))
    kinds = [MINUTE, Tumbling(minutes(2)), Tumbling(minutes(2), offset=minutes(1)), hopping]
    kinds += [Sliding(minutes(1)), Session(minutes(1)), Count(60_000)]
    builds = [lambda s, kind=kind: s.window(kind).count(name="w") for kind in kinds] + [
        lambda s: s.window(MINUTE, lateness=minutes(1)).count(name="w"),
        lambda s: s.window(MINUTE).top(2, by=int, name="w"),
        lambda s: s.window(MINUTE).top(3, by=int, name="w"),
        lambda s: s.window(hopping).aggregate(int, add, name="w"),
        lambda s: s.window(hopping).aggregate(int, add, merge=add, name="w"),
    ]
    assert len({repr(step_of(build).settings) for build in builds}) == len(builds)
    assert step_of(lambda s: s.window(MINUTE, emit="updates").count(name="w")).settings == step_of(builds[0]).settings
