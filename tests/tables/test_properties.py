"""Tables equal a plain batch computation, whatever the interleaving, batch cuts, crashes and lost disks."""

import random
from collections import Counter

import pytest

from tests.support import harness, model
from thalweg.dsl import Topic, Topology
from thalweg.dsl import milliseconds as ms

LEFT = Topic("left", key=str, value=int).with_tombstones()
RIGHT = Topic("right", key=str, value=int).with_tombstones()

seeds = pytest.mark.parametrize("seed", harness.seeds(quick=1, slow=15))


def out(name):
    return Topic(name, key=str, value=dict).with_tombstones()


def run(app, tables, sent, rng, partitions):
    """Gives each table's changes by the table's name, and the run."""
    for name, table in tables.items():
        table.map(lambda value: {"is": value}).to(out(name))
    done = harness.run(app, sent, [out(name) for name in tables], rng, partitions=partitions)
    return {name: [(row.key, row.value and row.value["is"]) for row in done[out(name)]] for name in tables}, done


def final(changes):
    return {key: value for key, value in dict(changes).items() if value is not None}


def latest(rows):
    return final((row.key, row.value) for row in rows if row.key is not None)


def grouped(pairs, fold):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return {key: fold(values) for key, values in groups.items()}


def pairs_of(rows):
    return [(row.key, row.value) for row in model.not_null(rows)]


def weight(n):
    return n / 7 * 10 ** (n % 17)


def exact_weight(values):
    return model.exact_sum([weight(n) for n in values])


def append(items, item):
    items.append(item)
    return items


def remove(items, item):
    items.remove(item)
    return items


@seeds
def test_running_aggregates(seed):
    rng = random.Random(seed)
    partitions, app = rng.randint(1, 3), Topology("app")
    sent, stream = harness.random_input(rng, LEFT, partitions), app.stream(LEFT)
    moved = stream.group_by(lambda n: str((n or 0) % 3), key=str, name="moved")
    tables = {
        "lists": stream.aggregate(list[int], append, name="lists"),
        "counts": moved.count(name="counts"),
        "weights": moved.sum(weight, name="weights"),
    }
    changes, _ = run(app, tables, sent, rng, partitions)
    rows = model.read(sent, LEFT, 0)
    moved_pairs = pairs_of(model.rekeyed(rows, lambda n: str((n or 0) % 3)))
    assert final(changes["lists"]) == grouped(pairs_of(rows), list)
    assert final(changes["counts"]) == grouped(moved_pairs, len)
    assert final(changes["weights"]) == grouped(moved_pairs, exact_weight)
    assert max(Counter(changes["counts"]).values()) == 1


def random_view(rng, tables, depth):
    """A table, and the dict that it must come to."""
    if depth == 0:
        return rng.choice(tables)
    table, rows = random_view(rng, tables, depth - 1)
    how = rng.choice(["map", "filter", "join", "left_join", "outer_join", "store"])
    if how == "map":
        return table.map(lambda n: n * 3 + 1), {key: n * 3 + 1 for key, n in rows.items()}
    if how == "filter":
        return table.filter(lambda n: n % 3), {key: n for key, n in rows.items() if n % 3}
    if how == "store":
        return table.typed(int).to_stream().to_table(name=f"copy-{rng.getrandbits(40)}"), rows
    other, other_rows = random_view(rng, tables, rng.randrange(depth))
    keys = {"join": rows.keys() & other_rows, "left_join": rows, "outer_join": rows | other_rows}[how]

    def combine(a, b):
        return (-7 if a is None else a) * 100 + (-5 if b is None else b)

    return getattr(table, how)(other, combine), {key: combine(rows.get(key), other_rows.get(key)) for key in keys}


@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=40))
def test_chains_of_views_joins_and_regrouping(seed):
    rng = random.Random(seed)
    partitions, app = rng.randint(1, 3), Topology("app")
    sent = harness.random_input(rng, LEFT, partitions) + harness.random_input(rng, RIGHT, partitions, count=20)
    left, rows = app.stream(LEFT), model.read(sent, LEFT, 0)
    roots = [
        (left.to_table(name="left"), latest(rows)),
        (left.count(name="seen"), grouped(pairs_of(rows), len)),
        (app.table(RIGHT, name="right"), latest(model.read(sent, RIGHT, 0))),
    ]
    view, expected = random_view(rng, roots, rng.randint(1, 4))
    groups = view.typed(int).group_by(lambda n: str(n % 4), key=str, name="groups")
    tables = {
        "view": view,
        "counts": groups.count(name="counts"),
        "weights": groups.sum(weight, name="weights"),
        "lists": groups.aggregate(list[int], append, remove, name="lists").map(sorted),
    }
    changes, done = run(app, tables, sent, rng, partitions)
    members = [(str(n % 4), n) for n in expected.values()]
    assert final(changes["view"]) == expected
    assert final(changes["counts"]) == grouped(members, len)
    assert final(changes["weights"]) == grouped(members, exact_weight)
    assert final(changes["lists"]) == grouped(members, sorted)
    assert (done.entries_left("groups-members"), done.entries_left("counts")) == (len(members), len(dict(members)))


@seeds
def test_forks_behave_as_they_would_record_by_record(seed):
    rng = random.Random(seed)
    partitions, app = rng.randint(1, 3), Topology("app")
    sent, stream = harness.random_input(rng, LEFT, partitions, nulls=False), app.stream(LEFT)
    counts, sums = stream.count(name="counts"), stream.sum(lambda n: n, name="sums")
    small, large = stream.branch(lambda n: n < 25)
    tables = {
        "both": counts.outer_join(sums, lambda count, total: (count, total)),
        "merged": large.merge(small).aggregate(list[int], append, name="merged"),
        "numbered": stream.join(counts, lambda n, count: count).aggregate(list[int], append, name="numbered"),
    }
    changes, _ = run(app, tables, sent, rng, partitions)
    values = grouped(pairs_of(model.read(sent, LEFT, 0)), list)
    assert final(changes["merged"]) == values
    assert final(changes["numbered"]) == {key: list(range(1, len(own) + 1)) for key, own in values.items()}
    assert final(changes["both"]) == {key: [len(own), sum(own)] for key, own in values.items()}
    assert all(total == sum(values[key][:count]) for key, (count, total) in changes["both"])


@seeds
def test_a_stream_meets_a_table_that_is_already_there(seed):
    rng = random.Random(seed)
    partitions, app = rng.randint(1, 3), Topology("app")
    rows, records = harness.random_input(rng, RIGHT, partitions), harness.random_input(rng, LEFT, partitions)
    pairs = Topic("pairs", key=str, value=tuple[int, int | None])
    app.stream(LEFT).left_join(app.table(RIGHT, name="rows").filter(lambda n: n % 4), lambda a, b: (a, b)).to(pairs)
    with harness.TroubledDriver(app, rng, partitions=partitions) as driver:
        for sent in (rows, records):
            list(driver.feed(harness.interleaved(rng, sent)))
        got = driver.read(pairs)
    table = {key: n for key, n in latest(model.read(rows, RIGHT, 0)).items() if n % 4}
    assert Counter(got) == Counter((r.key, (r.value, table.get(r.key))) for r in records if r.value is not None)


@seeds
def test_expiry(seed):
    rng = random.Random(seed)
    partitions, app = rng.randint(1, 3), Topology("app")
    ttl, out_of_order = rng.choice([1, 5, 30]), rng.choice([0, 10, 100])
    sent = harness.random_input(rng, LEFT, partitions)
    lists = app.stream(LEFT, out_of_order=ms(out_of_order)).aggregate(list[int], append, name="lists", ttl=ms(ttl))
    changes, done = run(app, {"lists": lists}, sent, rng, partitions)
    held, written, possible = {}, {}, []
    for row in model.not_null(model.read(sent, LEFT, out_of_order)):
        if row.key not in held or written[row.key] + ttl <= max(row.time, row.mark):
            held[row.key], written[row.key] = [], row.time
        held[row.key], written[row.key] = [*held[row.key], row.value], max(row.time, written[row.key])
        possible.append((row.key, held[row.key]))
    updates = [change for change in changes["lists"] if change[1] is not None]
    assert dict(updates) == held
    assert all(update in possible for update in updates)
    assert (final(changes["lists"]), done.entries_left("lists")) == ({}, 0)


@seeds
def test_a_versioned_table_keeps_the_newest(seed):
    rng = random.Random(seed)
    partitions, app = rng.randint(1, 3), Topology("app")
    sent = harness.random_input(rng, LEFT, partitions)
    changes, done = run(app, {"rows": app.table(LEFT, name="rows", history=ms(1000))}, sent, rng, partitions)
    expected = latest(model.in_time_order(model.read(sent, LEFT, 0)))
    assert final(changes["rows"]) == expected
    assert done.entries_left("rows") == len(expected)
