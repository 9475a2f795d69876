"""The benchmark's judge must be able to fail, and its input must be what the manual says."""

import json
from itertools import accumulate

import pytest

from benchmarks.answers import JOBS
from benchmarks.clicks import Clicks, closing_rows, generate
from benchmarks.topologies import Click, build
from thalweg.dsl import Topic
from thalweg.testing import Driver

EXPECTED = {("tea", 0, 60_000): 3, ("jam", 0, 60_000): 1}


def counted(*results):
    return [(key.encode(), json.dumps({"start": 0, "end": 60_000, "value": n}).encode()) for key, n in results]


@pytest.mark.parametrize(
    ("results", "updates", "verdict"),
    [
        ([("tea", 3), ("jam", 1), ("closing-7", 4)], False, "exact"),
        ([("tea", 3)], False, "lossy: lost 25%"),
        ([("tea", 1), ("jam", 1)], False, "lossy: lost 50%"),
        ([], False, "lossy: lost 100%"),
        ([("tea", 4)], False, "wrong: 1 of 1 results"),
        ([("tea", 3), ("jam", 1), ("ham", 0)], False, "wrong: 1 of 3 results"),
        ([("tea", 3), ("jam", 1), ("jam", 1)], False, "wrong: 1 repeated"),
        ([("tea", 1), ("jam", 1), ("tea", 3)], True, "exact"),
        ([("tea", 3), ("jam", 1), ("tea", 2)], True, "lossy: lost 25%"),
        ([("tea", 3), ("ham", 1), ("jam", 1), ("ham", None)], True, "exact"),
    ],
)
def test_verdicts(results, updates, verdict):
    assert str(JOBS["rekey"].judge(EXPECTED, counted(*results), updates_windows=updates)) == verdict


def test_an_engine_that_updates_windows_may_not_repeat_a_record():
    twice = [(b"ann", b'{"click": 1, "order": 2}')] * 2
    assert JOBS["join"].judge({("ann", 1, 2): 1}, twice, updates_windows=True).kind == "wrong"


def test_a_short_input_is_a_prefix_of_a_long_one():
    assert list(generate(Clicks(500)).rows()) == list(generate(Clicks(900)).rows())[:500]


def test_clicks_are_out_of_order_by_up_to_two_seconds():
    times = generate(Clicks(5000)).times
    assert 1500 < max(highest - at for highest, at in zip(accumulate(times, max), times, strict=True)) <= 2000


@pytest.mark.parametrize(
    ("job", "clicks"),
    [
        ("totals", Clicks(300, users=40, spread="in-turn", partitions=1)),
        ("profiles", Clicks(300, users=40, spread="skewed", partitions=1)),
        ("near-timers", Clicks(100, users=100, spread="in-turn", partitions=1)),
        ("far-timers", Clicks(100, users=100, spread="in-turn", partitions=1)),
    ],
)
def test_the_jobs_that_have_no_peer_give_the_batch_answer(job, clicks):
    with Driver(build(job, "app", "in", "unused", "out"), partitions=1) as driver:
        with driver.batch():
            for row in [*generate(clicks).rows(), *closing_rows(clicks, 0)]:
                driver.send(Topic("in", key=str, value=Click), row["user"], Click(**row))
        results = driver.read(Topic("out", key=bytes, value=bytes))
    assert JOBS[job].judge(JOBS[job].expected(clicks), results, updates_windows=False).kind == "exact"
