"""Aggregates, regrouping and table joins give the answers that Kafka Streams gave, and those of our own cases."""

from pathlib import Path

import pytest

from tests.support import cases
from thalweg.dsl import Topic, Topology, milliseconds
from thalweg.testing import Driver

KINDS = ("aggregate", "regroup", "table-join", "stream-table-join", "foreign-key-join")
NUMBERS = Topic("out", key=str, value=int).with_tombstones()
PAIRS = Topic("out", key=str, value=tuple[int | None, int | None]).with_tombstones()


def build(kind, params):
    app, topics = Topology("cases"), cases.TOPICS
    options = {"out_of_order": milliseconds(params["out_of_order"])}
    if "how" in params:
        right = app.table(topics["right"], name="right", **options)
        if kind == "foreign-key-join":
            left = app.table(topics["left"], name="left", **options)
            join_on = left.join_on if params["how"] == "inner" else left.left_join_on
            join_on(right, lambda value: str(value % params["modulus"]), lambda a, b: (a, b), name="joined").to(PAIRS)
            return app, PAIRS
        if kind == "table-join":
            left = app.table(topics["left"], name="left", **options)
        else:
            left = app.stream(topics["left"], **options)
        join = getattr(left, {"inner": "join", "left": "left_join", "outer": "outer_join"}[params["how"]])
        join(right, lambda a, b: (a, b)).to(PAIRS)
        return app, PAIRS
    if kind == "regroup":
        table = app.table(topics["in"], name="in", **options)
        rows = table.group_by(lambda value: str(value % params["modulus"]), key=str, name="groups")
    else:
        rows = app.stream(topics["in"], **options)
    aggregates = {
        "count": lambda: rows.count(name="result"),
        "sum": lambda: rows.sum(lambda value: value, name="result"),
        "latest": lambda: rows.aggregate(int, lambda _, value: value, name="result"),
    }
    aggregates[params["aggregate"]]().to(NUMBERS)
    return app, NUMBERS


@pytest.mark.parametrize(
    "case",
    [
        *cases.load(*KINDS, folder=Path(__file__).parent),
        *(pytest.param(*case.values, id=case.id, marks=pytest.mark.slow) for case in cases.load(*KINDS)),
    ],
)
def test_case(case):
    app, out = build(case["kind"], case["params"])
    with Driver(app, partitions=1) as driver:
        cases.play(driver, case)
        records = driver.read(out)
    if case["kind"] == "stream-table-join":
        rows = [(key, *pair) for key, pair in records]
    else:
        rows = [(key, value) for key, value in dict(records).items() if value is not None]
    assert cases.in_any_order(rows) == cases.in_any_order(case["expect"])
