"""A mistake is a TopologyError as the step is added. It names the step, the user's line and the remedy."""

import pytest

from tests.events.test_mistakes import SECOND, Parts
from thalweg.cli.describe import describe
from thalweg.dsl import Count, Session, Topic, Topology, TopologyError, Tumbling
from thalweg.dsl.topology import plan_of


def counts(stream, name, kind=Tumbling(SECOND)):  # noqa: B008 (it is frozen)
    return stream.window(kind).count(name=name)


def everywhere(parts):
    return parts.app.global_table(Topic("g", key=str, value=int), name="everywhere")


def abroad():
    return Topology("other").table(Topic("t", key=str, value=int), name="t")


def regrouped_sessions(parts):
    return counts(parts.b, "y", Session(SECOND)).filter(bool).group_by(str, key=str, name="by")


MISTAKES = [
    (lambda p: p.plain.join_on(p.a, str, max, name="j"), "foreign-key-join 'j'.*to_table"),
    (lambda p: p.plain.join_on(everywhere(p), str, max, name="j"), "foreign-key-join 'j'.*lookup"),
    (lambda p: p.plain.join_on(abroad(), str, max, name="j"), "foreign-key-join 'j'.*different Topology"),
    (lambda p: p.plain.join_on(p.versioned, "id", max, name="j"), "foreign-key-join 'j'.*key is 'id'"),
    (lambda p: p.plain.left_join_on(p.versioned, str, None, name="j"), "foreign-key-join 'j'.*fn is None"),
    (lambda p: p.plain.join_on(p.versioned, str, max, name="a b"), "foreign-key-join 'a b'.*use only"),
    (lambda p: p.plain.join_on(p.versioned, str, max, name="plain"), "foreign-key-join 'plain'.*already used"),
    (lambda p: p.plain.map(lambda n: n).join_on(p.plain, str, max, name="j"), r"foreign-key-join 'j'.*\.typed"),
    (lambda p: p.plain.join_on(p.plain.map(lambda n: n), str, max, name="j"), r"foreign-key-join 'j'.*\.typed"),
    (lambda p: p.a.as_of(p.versioned.join_on(p.plain, str, max, name="j")), "as-of.*keeps no versions"),
    (lambda p: p.a.join_stream(p.plain, max, name="j"), "stream-join 'j'.*to_stream"),
    (lambda p: p.a.join_stream(p.by_int, max, name="j"), "stream-join 'j'.*same key serde"),
    (lambda p: p.a.join_stream(p.untyped, max, name="j"), r"stream-join 'j'.*\.typed"),
    (lambda p: p.a.join_stream(p.updates, max, name="j"), "stream-join 'j'.*counted twice"),
    (lambda p: p.a.join_stream(p.b, max, name="j", ttl=5), "stream-join 'j'.*ttl is 5; give a timedelta"),
    (lambda p: p.a.join(p.b, max), "join.*join_stream"),
    (lambda p: counts(p.a, "x").same_window(p.b).join(max, name="j"), "window-join 'j'.*windows' results"),
    (lambda p: counts(p.a, "x").same_window(p.updates).join(max, name="j"), "window-join 'j'.*counted twice"),
    (lambda p: counts(p.a, "x").same_window(counts(p.by_int, "y")).join(max, name="j"), "'j'.*same key serde"),
    (lambda p: counts(p.a, "x").same_window(regrouped_sessions(p)).join(max, name="j"), "'j'.*size=1000.*gap=1000"),
    (lambda p: counts(p.a, "x", Count(2)).same_window(counts(p.b, "y")).join(max, name="j"), "'j'.*'x'.*Count"),
]


@pytest.mark.parametrize(("build", "message"), MISTAKES)
def test_mistake(build, message):
    parts = Parts()
    with pytest.raises(TopologyError, match=message) as caught:
        build(parts)
    assert f"(test_mistakes.py:{build.__code__.co_firstlineno})" in str(caught.value)


def test_describe_shows_the_topics_and_marks_only_a_join_of_changes():
    parts = Parts()
    joined = parts.plain.join_on(parts.versioned, str, max, name="fk").typed(int)
    parts.a.join_stream(parts.b, max, name="pairs", ttl=SECOND)
    parts.a.join_stream(joined.to_stream(), max, name="changes")
    counts(parts.a, "x").same_window(counts(parts.b, "y")).join(max, name="windows")
    described = describe(plan_of(parts.app))
    assert [step.name for stage in described.stages for step in stage if step.name and step.caveat] == [
        "changes",
        "versioned",
    ]
    assert {topic["name"] for topic in described.topics if topic["name"].startswith("app.fk")} == {
        "app.fk.changelog",
        "app.fk-subscribers.changelog",
        "app.fk-subscriptions.repartition",
        "app.fk-answers.repartition",
    }
