"""The joins as links of the random chains, and the batch models that they are held to."""

from tests.support import harness, model
from tests.windows.shapes import KINDS, random_shape
from thalweg.dsl import milliseconds as ms


def pairs(lefts, rights, ttl):
    """Every pair of one key in which neither row has expired by the other's time or mark."""
    return [
        (left, right)
        for left in model.not_null(lefts)
        for right in model.not_null(rights)
        if left.key == right.key
        and (ttl is None or all(a.time + ttl > max(b.time, b.mark, a.mark) for a, b in [(left, right), (right, left)]))
    ]


def window_pairs(lefts, rights, how):
    """Takes each side's windows, and gives pairs of them, with `None` for a missing partner."""

    def partners(window, others):
        return [
            other for other in others if (other.key, other.start, other.end) == (window.key, window.start, window.end)
        ]

    found = [(left, right) for left in lefts for right in partners(left, rights)]
    if how != "join":
        found += [(left, None) for left in lefts if not partners(left, rights)]
    if how == "outer_join":
        found += [(None, right) for right in rights if not partners(right, lefts)]
    return found


def total(window):
    return sum(row.value for row in window.rows) if window else 0


def joining_streams(chain, stream, rows):
    other, other_rows = chain.source()
    other, other_rows = other.filter(lambda value: value % 3 == 0), [row for row in other_rows if row.value % 3 == 0]
    ttl = chain.rng.choice([None, 1, 8, 30] if len(rows) < 100 else [1, 8])
    joined = stream.join_stream(other, lambda a, b: a + b, name=chain.name(), ttl=ttl and ms(ttl))
    results = [
        model.Row(a.key, a.value + b.value, max(a.time, b.time), max(a.mark, b.mark))
        for a, b in pairs(rows, other_rows, ttl)
    ]
    return joined.typed(int), results


def joining_windows(chain, stream, rows):
    shape = random_shape(chain.rng, chain.rng.choice(KINDS), allow_lateness=False)
    how, sums, windows = chain.rng.choice(["join", "left_join", "outer_join"]), [], []
    for side, side_rows in (stream, rows), chain.source():
        sums.append(side.window(shape.kind).sum(int, name=chain.name()))
        closed, late = shape.expect(side_rows)
        chain.note_late(sums[-1], late)
        windows.append(closed)
    joined = getattr(sums[0].same_window(sums[1]), how)(lambda a, b: (a or 0) + 2 * (b or 0), name=chain.name())
    results = [
        model.Row((a or b).key, (total(a) + 2 * total(b)) % 100, (a or b).time) for a, b in window_pairs(*windows, how)
    ]
    return joined.map(lambda window: window.value % 100).typed(int), results


def joining_on_a_foreign_key(chain, stream, rows):
    """Each window's sum refers to that of a key in the same window.

    Such rows are written once and have their partner's time, so the table's changes are the same in every run.
    """
    shape = random_shape(chain.rng, "tumbling", allow_lateness=False)
    sums = stream.window(shape.kind).sum(int, name=chain.name())
    windows, late = shape.expect(rows)
    chain.note_late(sums, late)
    keys = sorted({window.key for window in windows})

    def table():
        flat = sums.records().map(lambda r: (r.key, r.value.start, r.value.value)).typed(tuple[str, int, int])
        return flat.group_by(lambda row: f"{row[0]}/{row[1]}", key=str, name=chain.name()).to_table(name=chain.name())

    left = table()
    joined = left.join_on(
        left if chain.rng.random() < 0.5 else table(),
        lambda row: f"{keys[row[2] % len(keys)]}/{row[1]}",
        lambda row, partner: (row[0], row[2] + 2 * partner[2]),
        name=chain.name(),
    )
    by_key = joined.to_stream().typed(tuple[str, int]).group_by(lambda row: row[0], key=str, name=chain.name())
    results = [
        model.Row(window.key, (total(window) + 2 * total(partner)) % 100, window.time)
        for window in windows
        for partner in windows
        if (partner.key, partner.start) == (keys[total(window) % len(keys)], window.start)
    ]
    return by_key.map(lambda row: row[1] % 100).typed(int), results


def left_joining_running_totals(chain, stream, rows):
    """Every record changes a row on both sides, and moves a foreign key to another row, to none, or to `None`."""

    def refers_to(total):
        return [*harness.KEYS, None][total % 6]

    sums, counts = stream.sum(int, name=chain.name()).typed(int), stream.count(name=chain.name())
    joined = sums.left_join_on(counts, refers_to, lambda total, n: 1000 * total + (n or 0), name=chain.name())
    own = model.by_key(model.not_null(rows))
    totals = {key: sum(row.value for row in own[key]) for key in own}
    chain.note_table(joined, {key: 1000 * n + len(own.get(refers_to(n), [])) for key, n in totals.items()})
    return stream, rows


JOINS = [joining_streams, joining_windows, joining_on_a_foreign_key, left_joining_running_totals]
