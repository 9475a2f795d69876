"""Every aggregate in every place equals the batch model, whatever happens to the run."""

import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from tests.aggregates.catalogue import ALL, some_cases
from tests.aggregates.models import THIRD_OF_A_DAY, calendar_shape, looked_back, stretched
from tests.support import harness, model
from tests.windows.shapes import KINDS, random_shape
from tests.windows.test_properties import check_timings, expected_results, final_results
from thalweg.dsl import Count, Session, Topic, Topology, Windowed
from thalweg.dsl import milliseconds as ms
from thalweg.operators.aggregators import sets

IN = Topic("in", key=str, value=int).with_tombstones()
LATE = Topic("late", key=str, value=int)


@pytest.fixture
def rng(request, monkeypatch):
    """Most runs spill their sets almost at once, since the inputs are short."""
    rng = random.Random(request.node.name)
    monkeypatch.setattr(sets, "MOST_HELD", rng.choice([0, 2, 2, 32]))
    monkeypatch.setattr(sets, "_POURED_AT_ONCE", rng.choice([2, 1024]))
    return rng


def source(app, rng, *, scale=1):
    """A stream that may be regrouped, with what is sent to it and the rows that it has."""
    out_of_order, partitions, shuffled = rng.choice([0, 3, 15, 60]) * scale, rng.randint(1, 3), rng.random() < 0.6
    sent = stretched(harness.random_input(rng, IN, partitions, by_key=not shuffled), scale)
    stream = app.stream(IN, out_of_order=ms(out_of_order), idle_after=None)
    rows = model.read(sent, IN, out_of_order)
    if shuffled:
        stream = stream.filter(lambda value: value is not None).group_by(lambda v: "k" * (v % 3), key=str, name="by")
        rows = model.rekeyed([row for row in rows if row.value is not None], lambda v: "k" * (v % 3))
    return stream, sent, rows, partitions


def values_of(rows):
    return [row.value for row in model.in_time_order(rows)]


def as_counter(records):
    return Counter((record.key, record.value, record.timestamp) for record in records)


@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=4))
@pytest.mark.parametrize("kind", [*KINDS, "calendar"])
def test_time_windows(kind, seed, rng):
    shape = calendar_shape(rng) if kind == "calendar" else random_shape(rng, kind)
    emit, app = ["final", "updates"][seed % 2], Topology("app")
    stream, sent, rows, partitions = source(app, rng, scale=THIRD_OF_A_DAY if kind == "calendar" else 1)
    windows, cases = stream.window(shape.kind, lateness=ms(shape.lateness), emit=emit), some_cases(rng)
    topics = {name: Topic(name, key=str, value=Windowed[case.result]) for name, case in cases.items()}
    for name, case in cases.items():
        (results := windows.compute(case.aggregator, name=name)).to(topics[name])
    results.late.to(LATE)

    run = harness.run(app, sent, [LATE, *topics.values()], rng, partitions=partitions)

    expected, late = shape.expect(rows)
    assert as_counter(run[LATE]) == Counter((r.key, r.value, r.time) for r in late)
    for name, case in cases.items():
        final = final_results(run[topics[name]], sessions=isinstance(shape.kind, Session))
        assert {at: (r.value.value, r.timestamp) for at, r in final.items()} == expected_results(expected, case), name
        assert all(record.value.timing != "early" for record in final.values())
        check_timings(run[topics[name]], shape, emit)
        assert run.entries_left(name) == 0


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=3))
@pytest.mark.parametrize("kind", [*KINDS, "calendar"])
def test_queries_of_open_windows_change_nothing_and_equal_the_model(kind, seed, rng):
    shape = calendar_shape(rng) if kind == "calendar" else random_shape(rng, kind)
    scale, app = THIRD_OF_A_DAY if kind == "calendar" else 1, Topology("app")
    sent = stretched(harness.random_input(rng, IN, 1, count=30, nulls=False), scale)
    stream = app.stream(IN, out_of_order=ms(60 * scale), idle_after=None)
    results = stream.window(shape.kind, lateness=ms(shape.lateness)).compute(ALL.aggregator, name="all")
    compared = 0
    with harness.TroubledDriver(app, rng, partitions=1) as driver:
        for count in driver.feed(sent):
            expected = expected_results(shape.expect(model.read(sent[:count], IN, 60 * scale))[0], ALL)
            key = sent[count - 1].key
            for window in driver.query(results, key):
                assert window.value == expected[key, window.start, window.end][0]
                compared += 1
    assert compared


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=4))
def test_count_windows(seed, rng):
    app, n, cases = Topology("app"), rng.choice([1, 3, 8]), some_cases(rng)
    stream, sent, rows, partitions = source(app, rng)
    windows = stream.in_order(name="sorted").window(Count(n), emit=["final", "updates"][seed % 2])
    topics = {name: Topic(name, key=str, value=Windowed[case.result]) for name, case in cases.items()}
    for name, case in cases.items():
        windows.compute(case.aggregator, name=name).to(topics[name])

    run = harness.run(app, sent, topics.values(), rng, partitions=partitions)

    expected = model.counted(model.in_time_order(model.split_late(rows)[0]), n)
    for name, case in cases.items():
        found = [(r.key, r.value.value) for r in run[topics[name]] if r.value.timing == "on-time"]
        wanted = [(w.key, case.expect(values_of(w.rows))) for w in expected]
        assert sorted(found, key=lambda pair: pair[0]) == sorted(wanted, key=lambda pair: pair[0]), name


@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=6))
def test_look_back(seed, rng):
    app, over, cases = Topology("app"), rng.choice([1, 5, 30, 200]), some_cases(rng)
    stream, sent, rows, partitions = source(app, rng)
    topics = {name: Topic(name, key=str, value=tuple[int, case.result]) for name, case in cases.items()}
    for name, case in cases.items():
        (results := stream.look_back(ms(over), case.aggregator, lambda *pair: pair, name=name)).to(topics[name])
    results.late.to(LATE)

    run = harness.run(app, sent, [LATE, *topics.values()], rng, partitions=partitions)

    expected, late = looked_back(rows, over)
    assert as_counter(run[LATE]) == Counter((r.key, r.value, r.time) for r in late)
    for name, case in cases.items():
        found = [(record.key, record.timestamp, record.value) for record in run[topics[name]]]
        wanted = [(row.key, row.time, (row.value, case.expect(values_of(recent)))) for row, recent in expected]
        assert sorted(found, key=lambda each: each[0]) == sorted(wanted, key=lambda each: each[0]), name
        assert run.entries_left(name) == 0


@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=4))
def test_streams(seed, rng):
    app, cases = Topology("app"), some_cases(rng)
    stream, sent, rows, partitions = source(app, rng)
    topics = {name: Topic(name, key=str, value=case.result) for name, case in cases.items()}
    for name, case in cases.items():
        stream.compute(case.aggregator, name=name).to(topics[name])

    run = harness.run(app, sent, topics.values(), rng, partitions=partitions)

    for name, case in cases.items():
        expected = {key: case.expect(values_of(own)) for key, own in model.by_key(model.not_null(rows)).items()}
        assert {record.key: record.value for record in run[topics[name]]} == expected, name


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=4))
def test_streams_with_a_ttl(seed, rng):
    app, ttl = Topology("app"), rng.choice([5, 25])
    sent = sorted(harness.random_input(rng, IN, 1, nulls=False), key=lambda record: record.time)
    table = app.stream(IN, idle_after=None).compute(ALL.aggregator, name="all", ttl=ms(ttl))
    with harness.TroubledDriver(app, rng, partitions=1) as driver:
        for count in driver.feed(sent):
            for key, own in model.by_key(model.read(sent[:count], IN, 0)).items():
                start = max(at for at in range(len(own)) if at == 0 or own[at].time >= own[at - 1].time + ttl)
                expired = own[-1].time + ttl <= sent[count - 1].time
                assert driver.query(table, key) == (None if expired else ALL.expect(values_of(own[start:])))
        driver.finish()
        assert driver.entries_left("all") == 0


def table_input(rng, partitions):
    """Many rows in few groups, which change, move and are deleted."""
    keys = [f"row-{number}" for number in range(rng.choice([3, 25]))]
    sent = []
    for record in harness.random_input(rng, IN, partitions, count=80, nulls=False):
        key = rng.choice(keys)
        value = None if rng.random() < 0.2 else record.value
        sent.append(replace(record, key=key, value=value, partition=harness.partition_for(key.encode(), partitions)))
    return sent, keys


def group_of(value):
    return None if value % 10 == 0 else "g" * (value % 2)


@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=8))
def test_groups(seed, rng):
    app, partitions, cases = Topology("app"), rng.randint(1, 3), some_cases(rng)
    sent, keys = table_input(rng, partitions)
    groups = app.table(IN, name="rows", idle_after=None).group_by(group_of, key=str, name="by")
    tables = {name: groups.compute(case.aggregator, name=name) for name, case in cases.items()}
    counts = groups.count(name="counts")

    with harness.TroubledDriver(app, rng, partitions=partitions) as driver:
        sent = harness.interleaved(rng, sent)
        for count in driver.feed(sent):
            latest = {row.key: row for row in model.read(sent[:count], IN, 0)}
            members = model.by_key(model.not_null(model.rekeyed(model.not_null(latest.values()), group_of)))
            for group in ("", "g"):
                values = values_of(members[group])
                assert driver.query(counts, group) == (len(values) or None)
                for name, case in cases.items():
                    assert driver.query(tables[name], group) == (case.expect(values) if values else None), name
        with driver.batch():
            for key in keys:
                driver.send(IN, key, None)
        driver.finish()
        assert [driver.entries_left(name) for name in cases] == [0] * len(cases)


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=5))
def test_groups_with_a_ttl(seed, rng):
    """One record at a time, since a row that changes twice in a batch does not touch the group in between."""
    app, ttl = Topology("app"), rng.choice([8, 25])
    sent = sorted(table_input(rng, 1)[0], key=lambda record: record.time)[:50]
    groups = app.table(IN, name="rows", idle_after=None).group_by(group_of, key=str, name="by")
    tables = {
        "all": (groups.compute(ALL.aggregator, name="all", ttl=ms(ttl)), ALL.expect),
        "count": (groups.count(name="count", ttl=ms(ttl)), len),
        "sum": (groups.sum(int, name="sum", ttl=ms(ttl)), sum),
        "own": (groups.aggregate(int, int.__add__, int.__sub__, name="own", ttl=ms(ttl)), sum),
    }
    members, written, latest = defaultdict(dict), {}, {}
    with harness.TroubledDriver(app, rng, partitions=1) as driver:
        for record, row in zip(sent, model.read(sent, IN, 0), strict=True):
            list(driver.feed([record]))
            driver.advance_watermark(row.time)
            for group in [group for group, time in written.items() if time + ttl <= row.time]:
                members[group].clear()
            if (old := latest.pop(row.key, None)) is not None:
                members[old].pop(row.key, None)
                written[old] = row.time
            if row.value is not None and (group := group_of(row.value)) is not None:
                members[group][row.key], written[group], latest[row.key] = row, row.time, group
            for group in ("", "g"):
                values = values_of(members[group].values())
                for name, (table, expect) in tables.items():
                    assert driver.query(table, group) == (expect(values) if values else None), name
        driver.finish()
        assert [driver.entries_left(name) for name in tables] == [0] * len(tables)
