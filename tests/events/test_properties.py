"""Each operator equals its batch model, whatever happens to the run, and leaves its stores empty."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from tests.events import models
from tests.support import harness, model
from thalweg.dsl import ListState, MapState, Processor, Topic, Topology, Tumbling, ValueState, Windowed
from thalweg.dsl import milliseconds as ms

LEFT, RIGHT = (Topic(name, key=str, value=int).with_tombstones() for name in ("left", "right"))
OUT, LATE, TIMED_OUT = (Topic(name, key=str, value=str) for name in ("out", "late", "timed-out"))
METHODS = {"inner": "join", "left": "left_join", "outer": "outer_join"}


def pair(left: int | None, right: int | None) -> tuple[int | None, int | None]:
    return left, right


class Trial:
    """An app with random input, which may reach the step under test through a repartition topic."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.app, self.partitions, self.sent = Topology("app"), self.rng.randint(1, 3), []

    def stream(self, topic):
        """The stream, and its rows for the model."""
        rng = self.rng
        out_of_order, shuffled = rng.choice([0, 3, 15, 60]), rng.random() < 0.4
        sent = harness.random_input(rng, topic, self.partitions, by_key=not shuffled)
        if not shuffled and rng.random() < 0.5:
            sent = [replace(record, time=record.time // 8) for record in sent]  # Crowds the buckets.
        self.sent += sent
        stream = self.app.stream(topic, out_of_order=ms(out_of_order), idle_after=None)
        rows = model.read(sent, topic, out_of_order)
        if not shuffled:
            return stream, rows
        stream = stream.filter(lambda value: value is not None).group_by(self.key_of, key=str, name=f"by-{topic.name}")
        return stream, model.rekeyed([row for row in rows if row.value is not None], self.key_of)

    @staticmethod
    def key_of(value):
        return harness.KEYS[value % 3]

    def run(self, *outputs):
        return harness.run(self.app, self.sent, outputs, self.rng, partitions=self.partitions)


def write(stream, topic):
    """Writes each value with its origin, as text."""
    stream.records().map(lambda r: repr((r.value, (r.origin.topic, r.origin.partition, r.origin.offset)))).to(topic)


def got(records):
    return [(record.key, record.value, record.timestamp) for record in records]


def want(rows):
    return [(row.key, repr((row.value, row.origin)), row.time) for row in rows]


def by_key(results):
    """Only the order within a key is promised."""
    return sorted(results, key=lambda result: repr(result[0]))


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=24))
@pytest.mark.parametrize("how", METHODS)
def test_near_and_a_window_after_it(how, seed):
    trial, counts = Trial(f"{how}{seed}"), Topic("counts", key=str, value=Windowed[int])
    (left, lefts), (right, rights) = trial.stream(LEFT), trial.stream(RIGHT)
    before, after = trial.rng.choices([0, 1, 4, 30], k=2)
    joined = getattr(left.near(right, before=ms(before), after=ms(after)), METHODS[how])(pair, name="step")
    write(joined, OUT)
    write(joined.late, LATE)
    joined.window(Tumbling(ms(10))).count(name="count").to(counts)

    run = trial.run(OUT, LATE, counts)

    results, late = models.near(lefts, rights, before, after, how)
    assert Counter(got(run[OUT])) == Counter(want(results))
    assert Counter(got(run[LATE])) == Counter(want(late))
    assert sorted((r.key, r.value.start, r.value.value) for r in run[counts]) == sorted(
        (window.key, window.start, len(window.rows)) for window in model.hopping(results, 10, 10)[0]
    )
    assert run.entries_left("step") == 0


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=16))
@pytest.mark.parametrize("how", ["inner", "left"])
def test_as_of(how, seed):
    trial = Trial(f"{how}{seed}")
    stream, records = trial.stream(LEFT)
    sent, ttl = harness.random_input(trial.rng, RIGHT, trial.partitions), trial.rng.choice([None, 20])
    # Late versions are outside the promise.
    sent = [record for record, row in zip(sent, model.read(sent, RIGHT, 10), strict=True) if row.time >= row.mark]
    trial.sent += sent
    options = {"history": ms(5), "ttl": ttl and ms(ttl), "out_of_order": ms(10), "idle_after": None}
    joined = getattr(stream.as_of(trial.app.table(RIGHT, name="table", **options)), METHODS[how])(pair, name="step")
    write(joined, OUT)
    write(joined.late, LATE)

    run = trial.run(OUT, LATE)

    versions = model.read(sent, RIGHT, 10)
    results, late = models.as_of(records, versions, how, ttl or math.inf)
    assert Counter(got(run[OUT])) == Counter(want(results))
    assert Counter(got(run[LATE])) == Counter(want(late))
    last = {row.key: row.value for row in model.in_time_order(versions) if row.key is not None}
    assert run.entries_left("step") == (0 if ttl else sum(value is not None for value in last.values()))


class Busy(Processor[str, int, str]):
    """Does a bit of everything, as each value dictates, and reports all that it can see."""

    cell = ValueState("cell", int, ttl=ms(7))
    items = ListState("items", int, ttl=ms(20))
    entries = MapState("entries", str, int, ttl=ms(12))

    def on_record(self, value, ctx):
        if value % 3 == 0:
            ctx.state(self.cell).set(value)
        if value % 11 == 0:
            ctx.state(self.cell).clear()
            ctx.state(self.entries).pop(str(value % 4), None)
            ctx.cancel_timer("b")
        ctx.state(self.items).append(value)
        ctx.state(self.entries)[str(value % 5)] = value
        ctx.set_timer("abc"[value % 3], at=max(1, ctx.timestamp + value % 16 - 3))
        self.report(value, ctx)

    def on_timer(self, name, ctx):
        self.report(name, ctx)
        if name == "a":
            ctx.state(self.items).clear()
            ctx.set_timer("b", at=ctx.timestamp + ctx.timestamp % 3)
        elif name == "b":
            ctx.state(self.items).append(-1)
            ctx.cancel_timer("c")

    def report(self, cause, ctx):
        cell, items, entries = ctx.state(self.cell), ctx.state(self.items), ctx.state(self.entries)
        ctx.emit(
            repr((cause, ctx.watermark, cell.get(), len(items), list(items), len(entries), sorted(entries.items())))
        )


@pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=36))
def test_in_order_and_a_processor_after_it(seed):
    trial, sorted_out = Trial(seed), Topic("sorted", key=str, value=str)
    (left, lefts), (right, rights) = trial.stream(LEFT), trial.stream(RIGHT)
    ordered = left.merge(right).filter(lambda value: value is not None).in_order(name="sorted")
    write(ordered.late, LATE)
    write(ordered, sorted_out)
    ordered.filter(lambda value: value != 1).process(Busy(), name="busy").to(OUT)

    run = trial.run(OUT, LATE, sorted_out)

    rows = [row for row in lefts + rights if row.value is not None]
    assert Counter(got(run[LATE])) == Counter(want(row for row in rows if row.time < row.mark))
    rows = [row for row in rows if row.time >= row.mark]
    assert Counter(got(run[sorted_out])) == Counter(want(rows))
    keyed = model.in_time_order(model.not_null(rows))
    assert by_key(result for result in got(run[sorted_out]) if result[0] is not None) == by_key(want(keyed))
    ttls = {Busy.cell: 7, Busy.items: 20, Busy.entries: 12}
    assert by_key(got(run[OUT])) == by_key(
        (key, *result)
        for key, own in model.by_key(row for row in keyed if row.value != 1).items()
        for result in models.OneKey(Busy(), own, ttls).emitted
    )
    assert [run.entries_left(name) for name in ("sorted", "busy", "busy.cell", "busy.items", "busy.entries")] == [0] * 5


TESTS = [lambda v: v % 2 == 0, lambda v: v % 2 == 1, lambda v: v % 3 > 0, lambda v: v < 40, lambda v: v % 7 == 0]


def random_steps(rng):
    def where():
        return rng.choice([None, None, lambda *parts: sum(map(ord, repr(parts))) % 4 > 0])

    steps = []
    for index in range(rng.choice([1, 2, 2, 3])):
        times = rng.choice([None, None, None, 1, 2])
        step = models.Step(rng.choice(TESTS[:4]), times=times, or_more=bool(times) and rng.random() < 0.5)
        if index:
            step.where, step.strict = where(), rng.random() < 0.3
        step.forbids = [(rng.choice([TESTS[4], *TESTS[3:]]), where()) for _ in range(rng.choice([0, 0, 0, 1]))]
        steps.append(step)
    return steps


@pytest.mark.parametrize("seed", harness.seeds(quick=3, slow=100))
def test_patterns(seed):
    trial = Trial(seed)
    rng, (stream, rows) = trial.rng, trial.stream(LEFT)
    steps, within = random_steps(rng), rng.choice([2, 10, 40, 300])
    overlap, most = rng.random() < 0.5, rng.choice([1, 3, 1000, 1000])
    streams = {test: stream.filter(lambda value, test=test: value is not None and test(value)) for test in TESTS}
    pattern = streams[steps[0].test].pattern()
    for index, step in enumerate(steps):
        if index:
            pattern = pattern.followed_by(streams[step.test], where=step.where, strict=step.strict)
        if step.times:
            pattern = pattern.times(step.times, or_more=step.or_more)
        for test, where in step.forbids:
            pattern = pattern.not_followed_by(streams[test], where=where)
    found = pattern.within(ms(within), name="step", overlap=overlap, max_partial=most)
    write(found, OUT)
    write(found.timed_out, TIMED_OUT)
    write(found.late, LATE)

    run = trial.run(OUT, TIMED_OUT, LATE)

    matches, timed_out, late = models.pattern(rows, steps, within, overlap, most)
    assert by_key(got(run[OUT])) == by_key(want(matches))
    assert by_key(got(run[TIMED_OUT])) == by_key(want(timed_out))
    assert set(got(run[LATE])) == set(want(late))
    assert run.entries_left("step") == 0
