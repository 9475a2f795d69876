"""Links for the random chains: `compute` in every place, `look_back`, `Calendar`, and a `ttl` on groups."""

from collections import defaultdict
from dataclasses import dataclass, replace
from zlib import crc32

import msgspec

from tests.aggregates.catalogue import CASES, together
from tests.aggregates.models import THIRD_OF_A_DAY, calendar_shape, looked_back, stretched
from tests.support import harness, model
from tests.windows.shapes import KINDS, random_shape
from thalweg.dsl import Topic, agg
from thalweg.dsl import milliseconds as ms

# The model does not know the origins by which `first` and `last` break ties, and a long input makes a sketch guess.
_NAMES = [name for name in CASES if name not in ("first", "last", "about_median")]


def _some_fields(rng):
    return together(sorted({*rng.sample(_NAMES, 3), *rng.choice([[], ["wide_median"]])}))


def _digest(result):
    return crc32(msgspec.json.encode(result, order="sorted")) % 100


def _expected(case, rows):
    return _digest(case.expect([row.value for row in rows]))


def _note_last_rows(chain, table, case, members):
    chain.note_table(table.map(_digest), {key: _expected(case, rows) for key, rows in members.items()})


def _computed(chain, stream, rows, shape):
    case = _some_fields(chain.rng)
    results = stream.window(shape.kind).compute(case.aggregator, name=chain.name())
    windows, late = shape.expect(rows)
    chain.note_late(results, late)
    expected = [model.Row(window.key, _expected(case, window.rows), window.time) for window in windows]
    return results.map(lambda window: _digest(window.value)).typed(int), expected


def computing_windows(chain, stream, rows):
    kind = chain.rng.choice([*KINDS, "calendar"])
    if kind == "calendar":
        return _computed(chain, stream, rows, calendar_shape(chain.rng, allow_lateness=False))
    return _computed(chain, stream, rows, random_shape(chain.rng, kind, allow_lateness=False))


def merging_local_days(chain, stream, rows):
    """The chain's own records all lie in one day, so this has a source whose records span the clock changes."""
    topic, out_of_order = Topic(chain.name(), key=str, value=int), chain.rng.choice([0, 5, 40]) * THIRD_OF_A_DAY
    sent = stretched(harness.random_input(chain.rng, topic, chain.partitions, count=30), THIRD_OF_A_DAY)
    chain.sent += sent
    source = chain.app.stream(topic, out_of_order=ms(out_of_order), idle_after=None)
    shape = calendar_shape(chain.rng, allow_lateness=False)
    days, day_rows = _computed(chain, source, model.read(sent, topic, out_of_order), shape)
    return stream.merge(days), rows + day_rows


def looking_back(chain, stream, rows):
    case, over = _some_fields(chain.rng), chain.rng.choice([1, 5, 30, 200])
    results = stream.look_back(ms(over), case.aggregator, lambda v, recent: v + _digest(recent), name=chain.name())
    seen, late = looked_back(rows, over)
    chain.note_late(results, late)
    expected = [replace(row, value=row.value + _expected(case, recent), mark=model.NO_MARK) for row, recent in seen]
    return results.typed(int), expected


def computing_a_table(chain, stream, rows):
    case = _some_fields(chain.rng)
    _note_last_rows(chain, stream.compute(case.aggregator, name=chain.name()), case, model.by_key(model.not_null(rows)))
    return stream, rows


def combining(chain, stream, rows):
    """Nothing but aggregates read the shuffle, and nothing takes the late rows, so its rows may be combined."""
    rng, rekeyed = chain.rng, model.rekeyed(rows, lambda value: str(value % 3))
    regrouped = stream.group_by(lambda value: str(value % 3), key=str, name=chain.name())
    names = [name for name in _NAMES if name not in ("own", "about_distinct")]
    case = rng.choice([CASES["n"], together(sorted(rng.sample(names, 3)))])
    if rng.random() < 0.4:
        _note_last_rows(chain, regrouped.compute(case.aggregator, name=chain.name()), case, model.by_key(rekeyed))
    shape = random_shape(rng, rng.choice(["tumbling", "hopping"]), allow_lateness=False)
    results = regrouped.window(shape.kind).compute(case.aggregator, name=chain.name())
    expected = [model.Row(each.key, _expected(case, each.rows), each.time) for each in shape.expect(rekeyed)[0]]
    return results.map(lambda window: _digest(window.value)).typed(int), expected


@dataclass(frozen=True)
class Total:
    key: int
    total: int


def computing_groups(chain, stream, rows):
    """Every record changes a row of the table, so its old total is subtracted from its group."""
    case, by_rest = _some_fields(chain.rng), stream.group_by(lambda value: value % 7, key=int, name=chain.name())
    totals = by_rest.compute(agg.fields(Total, key=agg.min(lambda v: v % 7), total=agg.sum(int)), name=chain.name())
    groups = totals.map(lambda row: row.total * 7 + row.key).typed(int)
    groups = groups.group_by(lambda row: str(row % 7 % 2), key=str, name=chain.name())
    members = defaultdict(list)
    for key, own in model.by_key(model.rekeyed(rows, lambda value: value % 7)).items():
        members[str(key % 2)].append(model.Row(key, sum(row.value for row in own) * 7 + key, 0))
    _note_last_rows(chain, groups.compute(case.aggregator, name=chain.name()), case, members)
    return stream, rows


def expiring_groups(chain, stream, rows):
    """A group has the sums of one window. Those share a time, so it expires at the same moment in every run."""
    shape, ttl = random_shape(chain.rng, "tumbling", allow_lateness=False), chain.rng.choice([1, 8, 300])
    sums = stream.window(shape.kind).sum(int, name=chain.name())
    windows, late = shape.expect(rows)
    chain.note_late(sums, late)
    flat = sums.records().map(lambda r: (r.key, r.value.start, r.value.value)).typed(tuple[str, int, int])
    table = flat.group_by(lambda row: f"{row[0]}/{row[1]}", key=str, name=chain.name()).to_table(name=chain.name())
    groups = table.group_by(lambda row: str(row[1]), key=str, name=chain.name())
    medians = groups.compute(agg.quantile(lambda row: row[2], 0.5), name=chain.name(), ttl=ms(ttl))
    members = defaultdict(list)
    for window in windows:
        members[str(window.start)].append(sum(row.value for row in window.rows))
    chain.note_table(medians, {start: sorted(own)[(len(own) - 1) // 2] for start, own in members.items()})
    medians.to_stream().filter(lambda row: row is None).map(lambda _: 0).to(Topic("late", key=str, value=int))
    chain.late += {model.Row(str(window.start), 0, window.time + ttl) for window in windows}
    return stream, rows


AGGREGATES = [computing_windows, merging_local_days, looking_back, computing_a_table, computing_groups, expiring_groups]
AGGREGATES += [combining] * 3
