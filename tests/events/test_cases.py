"""Joins with known answers."""

from pathlib import Path

import pytest

from tests.support import cases
from thalweg.dsl import Topic, Topology
from thalweg.dsl import milliseconds as ms
from thalweg.testing import Driver

KINDS = ("stream-join", "versioned-join")
METHODS = {"inner": "join", "left": "left_join", "outer": "outer_join"}
OUT = Topic("out", key=str, value=list[int | None])


@pytest.mark.parametrize("case", cases.load(*KINDS, folder=Path(__file__).parent) + cases.load(*KINDS))
def test_case(case):
    params, app = case["params"], Topology("app")
    options = {"out_of_order": ms(params["out_of_order"])}
    left = app.stream(cases.TOPICS["left"], **options)
    if case["kind"] == "stream-join":
        right = app.stream(cases.TOPICS["right"], **options)
        both = left.near(right, before=ms(params["before"]), after=ms(params["after"]))
    else:
        both = left.as_of(app.table(cases.TOPICS["right"], name="table", history=ms(1000), **options))
    getattr(both, METHODS[params["how"]])(lambda left, right: [left, right], name="join").to(OUT)

    with Driver(app, partitions=1) as driver:
        cases.play(driver, case)
        rows = [[key, *pair] for key, pair in driver.read(OUT)]

    assert cases.in_any_order(rows) == cases.in_any_order(case["expect"])
