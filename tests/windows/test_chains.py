"""Random chains of steps equal the batch model. Each link adds to the topology, and does the same to plain rows."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import pytest

from tests.aggregates.links import AGGREGATES
from tests.joins.links import JOINS
from tests.steps import links as step_links
from tests.support import harness, model
from tests.windows.shapes import KINDS, random_shape
from thalweg.dsl import Count, Topic, Topology
from thalweg.dsl import milliseconds as ms

OUT = Topic("out", key=str, value=int)
LATE = Topic("late", key=str, value=int)
TOTALS = Topic("totals", key=str, value=int)


@dataclass
class Chain:
    """All that a link needs besides the stream and its rows."""

    app: Topology
    rng: random.Random
    partitions: int
    sent: list
    late: list
    names: int = 0
    last_rows: dict = field(default_factory=dict)

    def name(self):
        self.names += 1
        return f"step-{self.names}"

    def source(self):
        topic, out_of_order = Topic(self.name(), key=str, value=int), self.rng.choice([0, 5, 40])
        sent = harness.random_input(self.rng, topic, self.partitions, count=30)
        self.sent += sent
        rows = [row for row in model.read(sent, topic, out_of_order) if row.value is not None]
        return self.app.stream(topic, out_of_order=ms(out_of_order), idle_after=None), rows

    def note_late(self, step, rows):
        step.late.to(LATE)
        self.late += rows

    def note_table(self, table, rows):
        """Only a table's last rows are promised, so they go among the totals, under keys of their own."""
        name, changes = self.name(), table.to_stream().filter(lambda row: row is not None).records()
        changes.with_key(lambda change: f"{name}/{change.key}").map(lambda change: change.value).to(TOTALS)
        self.last_rows |= {f"{name}/{key}": row for key, row in rows.items()}


def mapping(chain, stream, rows):
    return stream.map(lambda value: value * 3 + 1).typed(int), model.mapped(rows, lambda value: value * 3 + 1)


def filtering(chain, stream, rows):
    return stream.filter(lambda value: value % 4), [row for row in rows if row.value % 4]


def flattening(chain, stream, rows):
    spread = [replace(row, value=row.value + step) for row in rows for step in range(row.value % 3)]
    return stream.flat_map(lambda value: range(value, value + value % 3)).typed(int), spread


def regrouping(chain, stream, rows):
    def key(value):
        return harness.KEYS[value % len(harness.KEYS)]

    return stream.group_by(key, key=str, name=chain.name()), model.rekeyed(rows, key)


def merging_a_source(chain, stream, rows):
    other, other_rows = chain.source()
    return stream.merge(other), rows + other_rows


def merging_a_branch(chain, stream, rows):
    other, other_rows = chain.rng.choice([regrouping, windowing, sorting])(chain, stream, rows)
    return stream.merge(other), rows + other_rows


def windowing(chain, stream, rows):
    shape = random_shape(chain.rng, chain.rng.choice(KINDS), allow_lateness=False)
    sums = stream.window(shape.kind).sum(int, name=chain.name())
    windows, late = shape.expect(rows)
    chain.note_late(sums, late)
    results = [model.Row(w.key, sum(row.value for row in w.rows) % 100, w.time) for w in windows]
    return sums.map(lambda window: window.value % 100).typed(int), results


def sorting(chain, stream, rows):
    in_order = stream.in_order(name=chain.name())
    chain.note_late(in_order, [row for row in rows if row.time < row.mark])
    return in_order, [replace(row, mark=model.NO_MARK) for row in model.in_time_order(rows) if row.time >= row.mark]


def counting_in_order(chain, stream, rows):
    stream, rows = sorting(chain, stream, rows)
    spans = stream.window(Count(2)).count(name=chain.name()).map(lambda window: window.end - window.start).typed(int)
    return spans, [model.Row(w.key, w.end - w.start, w.time) for w in model.counted(rows, 2)]


def joining_as_of(chain, stream, rows):
    """With a table whose rows are never late, and whose versions have times of their own."""
    topic = Topic(chain.name(), key=str, value=int)
    sent = {(r.key, r.time): r for r in harness.random_input(chain.rng, topic, chain.partitions, count=12, nulls=False)}
    chain.sent += sent.values()
    table = chain.app.table(topic, name=chain.name(), history=ms(10_000), out_of_order=ms(1_000), idle_after=None)
    joined = stream.as_of(table).join(lambda a, b: a + b, name=chain.name())
    rows, late = model.split_late(rows)
    chain.note_late(joined, late)
    results = []
    for row in rows:
        if versions := [at for at in sent if at[0] == row.key and at[1] <= row.time]:
            results.append(replace(row, value=row.value + sent[max(versions)].value, mark=model.NO_MARK))
    return joined.typed(int), results


def joining_near(chain, stream, rows):
    """A match keeps the mark of whichever row came second, which is at most its time, so it acts as none."""
    other, other_rows = chain.source()
    before, after = chain.rng.randint(0, 6), chain.rng.randint(0, 6)

    def present(side):
        return side.records().filter(lambda record: record.key is not None).map(lambda r: r.value).typed(int)

    near = present(stream).near(present(other), before=ms(before), after=ms(after))
    joined = near.left_join(lambda a, b: a + (b or 0), name=chain.name())
    (lefts, late), (rights, other_late) = model.split_late(rows), model.split_late(other_rows)
    chain.note_late(joined, late + other_late)
    results = []
    for left in lefts:
        matches = [right for right in rights if right.key == left.key and -before <= right.time - left.time <= after]
        pairs = [(right.value, right.time) for right in matches] or [(0, left.time)]
        results += [model.Row(left.key, left.value + value, max(time, left.time)) for value, time in pairs]
    return joined.typed(int), results


LINKS = [mapping, filtering, flattening, regrouping, regrouping, merging_a_source, merging_a_branch]
LINKS += [windowing, windowing, sorting, counting_in_order, joining_as_of, joining_near]
LINKS += step_links.LINKS
LINKS += JOINS
LINKS += AGGREGATES


@pytest.mark.parametrize("seed", harness.seeds(quick=3, slow=80))
def test_chain(seed):
    rng = random.Random(seed)
    check(rng, rng.choices(LINKS, k=rng.randint(1, 4)))


@pytest.mark.parametrize("link", dict.fromkeys(LINKS), ids=lambda link: link.__name__)
def test_each_link(link):
    """So that none is left out by the luck of the seeds."""
    check(random.Random(link.__name__), [link])


def check(rng, links):
    chain = Chain(Topology("app"), rng, rng.randint(1, 3), [], [])
    stream, rows = chain.source()
    for link in [*links, windowing]:
        stream, rows = link(chain, stream, rows)
    stream.to(OUT)
    stream.sum(int, name="totals").to(TOTALS)

    run = harness.run(chain.app, chain.sent, [OUT, LATE, TOTALS], rng, partitions=chain.partitions)

    for topic, expected in [(OUT, rows), (LATE, chain.late)]:
        found = Counter((record.key, record.value, record.timestamp) for record in run[topic])
        assert found == Counter((row.key, row.value, row.time) for row in expected)
    sums = defaultdict(int)
    for row in rows:
        sums[row.key] += row.value
    assert {record.key: record.value for record in run[TOTALS]} == sums | chain.last_rows
