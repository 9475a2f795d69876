"""Every window and aggregate equals the batch model, whatever happens to the run."""

import random
from collections import Counter

import pytest

from tests.support import harness, model
from tests.windows.shapes import AGGREGATES, KINDS, aggregates_for, random_shape
from thalweg.dsl import Count, Session, Topic, Topology
from thalweg.dsl import milliseconds as ms

IN = Topic("in", key=str, value=int).with_tombstones()
LATE = Topic("late", key=str, value=int)


def final_results(records, *, sessions=False):
    """The last result of each key and window. A session's replaces those that it covers."""
    final = {}
    for record in records:
        key, start, end = record.key, record.value.start, record.value.end
        if sessions:
            final = {(k, s, e): kept for (k, s, e), kept in final.items() if k != key or s < start or e > end}
        final[key, start, end] = record
    return final


def expected_results(windows, aggregate):
    return {(w.key, w.start, w.end): (aggregate.expect([row.value for row in w.rows]), w.time) for w in windows}


def check_timings(records, shape, emit):
    allowed = {"on-time"} | ({"early"} if emit == "updates" else set()) | ({"corrected"} if shape.lateness else set())
    timings = {}
    for record in records:
        timings.setdefault((record.key, record.value.start, record.value.end), []).append(record.value.timing)
    for seen in timings.values():
        assert set(seen) <= allowed
        assert seen == sorted(seen, key=["early", "on-time", "corrected"].index)
        assert seen.count("on-time") <= 1


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=23))
@pytest.mark.parametrize("kind", KINDS)
def test_time_windows(kind, seed):
    rng = random.Random(f"{kind}{seed}")
    shape, emit = random_shape(rng, kind), ["final", "updates"][seed % 2]
    out_of_order, partitions, shuffled = rng.choice([0, 3, 15, 60]), rng.randint(1, 3), rng.random() < 0.6
    sent = harness.random_input(rng, IN, partitions, by_key=not shuffled)
    app = Topology("app")
    stream = app.stream(IN, out_of_order=ms(out_of_order), idle_after=None)
    rows = model.read(sent, IN, out_of_order)
    if shuffled:
        stream = stream.filter(lambda value: value is not None).group_by(lambda v: "k" * (v % 3), key=str, name="by")
        rows = model.rekeyed([row for row in rows if row.value is not None], lambda v: "k" * (v % 3))
    windows = stream.window(shape.kind, lateness=ms(shape.lateness), emit=emit)
    aggregates = aggregates_for(shape.kind)
    topics = {name: aggregate.topic(name) for name, aggregate in aggregates.items()}
    for name, aggregate in aggregates.items():
        results = aggregate.build(windows, name)
        results.to(topics[name])
        if name == "count":
            results.late.to(LATE)

    run = harness.run(app, sent, [LATE, *topics.values()], rng, partitions=partitions)

    expected, late = shape.expect(rows)
    assert Counter((r.key, r.value, r.timestamp) for r in run[LATE]) == Counter((r.key, r.value, r.time) for r in late)
    for name, aggregate in aggregates.items():
        records = run[topics[name]]
        final = final_results(records, sessions=isinstance(shape.kind, Session))
        assert {at: (r.value.value, r.timestamp) for at, r in final.items()} == expected_results(expected, aggregate)
        assert all(record.value.timing != "early" for record in final.values())
        check_timings(records, shape, emit)
        assert run.entries_left(name) <= (partitions if name == "collect" else 0), "only sequence numbers stay"


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=8))
def test_count_windows(seed):
    rng = random.Random(seed)
    n, partitions = rng.choice([1, 2, 3, 7]), rng.randint(1, 3)
    sent = harness.random_input(rng, IN, partitions)
    app = Topology("app")
    windows = app.stream(IN, idle_after=None).window(Count(n))
    topics = {name: aggregate.topic(name) for name, aggregate in AGGREGATES.items()}
    for name, aggregate in AGGREGATES.items():
        aggregate.build(windows, name).to(topics[name])

    run = harness.run(app, sent, topics.values(), rng, partitions=partitions)

    expected = sorted(model.counted(model.read(sent, IN, 0), n), key=lambda window: window.key)
    for name, aggregate in AGGREGATES.items():
        records = sorted(run[topics[name]], key=lambda record: record.key)
        assert [(r.key, r.value.start, r.value.end, r.timestamp) for r in records] == [
            (window.key, window.start, window.end, window.time) for window in expected
        ]
        held = [sorted(w.rows, key=lambda row: row.origin) if name == "collect" else w.rows for w in expected]
        assert [r.value.value for r in records] == [aggregate.expect([row.value for row in rows]) for rows in held]


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=12))
@pytest.mark.parametrize("kind", KINDS)
def test_open_windows_as_queried_and_as_last_sent_equal_the_model_so_far(kind, seed):
    rng = random.Random(f"{kind}{seed}")
    shape, out_of_order = random_shape(rng, kind), rng.choice([3, 15, 60])
    name = rng.choice(["collect", "merging", "stats"])
    aggregate, out = AGGREGATES[name], AGGREGATES[name].topic("out")
    sent = harness.random_input(rng, IN, 1, nulls=False)
    app = Topology("app")
    windows = app.stream(IN, out_of_order=ms(out_of_order)).window(
        shape.kind, lateness=ms(shape.lateness), emit="updates"
    )
    results = aggregate.build(windows, name)
    results.to(out)

    records = []
    with harness.TroubledDriver(app, rng, partitions=1) as driver:
        for count in driver.feed(sent):
            expected, _ = shape.expect(model.read(sent[:count], IN, out_of_order))
            records += driver.read_records(out)
            final = final_results(records, sessions=kind == "session")
            assert {at: (r.value.value, r.timestamp) for at, r in final.items()} == expected_results(
                expected, aggregate
            )

            watermark = max(record.time for record in sent[:count]) - out_of_order
            kept = sorted((w for w in expected if w.time + shape.lateness >= watermark), key=lambda w: w.start)
            for key in harness.KEYS:
                assert [(w.start, w.end, w.value, w.timing == "early") for w in driver.query(results, key)] == [
                    (w.start, w.end, aggregate.expect([row.value for row in w.rows]), w.time >= watermark)
                    for w in kept
                    if w.key == key
                ]
