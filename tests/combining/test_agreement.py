"""A run that combines gives the answer of one that does not."""

import random
from dataclasses import replace

import pytest

from tests.aggregates.catalogue import CASES, cents, together
from tests.combining.rig import Choosing, TroubledCombining, row_counts, rows_sent
from tests.support import harness
from tests.windows.shapes import AGGREGATES, random_shape
from thalweg.dsl import Topic, Topology
from thalweg.dsl import milliseconds as ms

IN = Topic("in", key=str, value=int)
COMBINED = sorted(CASES.keys() - {"own", "about_distinct", "about_median"})


def computing(rng):
    case = CASES[rng.choice(COMBINED)] if rng.random() < 0.5 else together(sorted(rng.sample(COMBINED, 4)))
    return lambda rows, name: rows.compute(case.aggregator, name=name)


def counting(rows, name):
    return rows.count(name=name)


def add_window(rng, rows, name, build):
    shape = random_shape(rng, rng.choice(["tumbling", "hopping"]))
    windows = rows.window(shape.kind, lateness=ms(shape.lateness), emit=rng.choice(["final", "updates"]))
    return build(windows, name).map(lambda window: f"{window.start} = {window.value!r}")


def random_app(rng, kind):
    app, outputs = Topology("app"), []
    source = app.stream(IN.with_tombstones(), out_of_order=ms(rng.choice([0, 5, 40])), idle_after=None)
    numbers = source.map(lambda value: value).typed(int | None)
    rows = numbers.group_by(lambda n: None if n == 7 else harness.KEYS[(n or 0) % 3], key=str, name="shuffle")
    for number in range(rng.randint(1, 3)):
        name = f"step-{number}"
        if kind == "counts":
            results = add_window(rng, rows, name, counting)
        elif kind == "windows" or (kind == "both" and number % 2):
            usual = AGGREGATES[rng.choice(["count", "sum", "float-sum", "stats", "top"])].build
            results = add_window(rng, rows, name, rng.choice([usual, computing(rng)]))
        else:
            build = rng.choice(
                [counting, lambda rows, name: rows.sum(cents, name=name), computing(rng), computing(rng)]
            )
            results = build(rows, name).to_stream().map(lambda value: f"row = {value!r}")
        outputs.append(Topic(name, key=str, value=str))
        results.to(outputs[-1])
    return app, outputs


def last_results(driver, outputs, *, stamped):
    """A table's last change is that of the last record to arrive, which is certain only with one partition."""
    driver.finish()
    return {
        (topic.name, record.key, place): (value, (record.timestamp, record.headers) if stamped else None)
        for topic in outputs
        for record in driver.read_records(topic)
        for place, value in [record.value.split(" = ")]
    }


def case(seed, kind):
    rng = random.Random(f"{seed} {kind}")
    app, outputs = random_app(rng, kind)
    partitions = rng.randint(1, 3)
    sent = harness.random_input(rng, IN.with_tombstones(), partitions, count=120)
    return rng, app, outputs, partitions, [replace(each, headers={"n": b"%d" % n}) for n, each in enumerate(sent)]


def send_in_bursts(driver, sent):
    for start in range(0, len(sent), 10):
        with driver.batch():
            for each in sent[start : start + 10]:
                options = {"timestamp": each.time, "partition": each.partition, "headers": each.headers}
                driver.send(each.topic, each.key, each.value, **options)


every_kind = pytest.mark.parametrize("kind", ["counts", "windows", "tables", "both"])


@every_kind
@pytest.mark.parametrize("seed", harness.seeds(quick=4, slow=12))
def test_the_results_agree_through_crashes_and_aborts(seed, kind):
    rng, app, outputs, partitions, sent = case(seed, kind)
    with Choosing(app, False, partitions=partitions) as whole:
        send_in_bursts(whole, sent)
        expected = last_results(whole, outputs, stamped=partitions == 1)
        assert rows_sent(whole._broker)[1] == 0
    with TroubledCombining(app, rng, partitions=partitions) as combining:
        list(combining.feed(harness.interleaved(rng, sent)))
        assert last_results(combining, outputs, stamped=partitions == 1) == expected != {}
        assert rows_sent(combining._broker)[1] > 0


@every_kind
@pytest.mark.parametrize("seed", range(2))
def test_the_metrics_count_the_original_rows(seed, kind):
    _, app, _, partitions, sent = case(seed, kind)
    counts, rows = [], []
    for combines in (False, True):
        with Choosing(app, combines, partitions=partitions) as driver:
            send_in_bursts(driver, sent)
            # How many updates a step sends depends on where its batches are cut.
            counts.append(
                {what: n for what, n in row_counts(driver).items() if what[0] == "shuffle" or what[1] != "out"}
            )
            rows.append(sum(rows_sent(driver._broker)))
    assert counts[0] == counts[1] and counts[0]["step-0", "in", ""] == len(sent) == rows[0] > rows[1]
