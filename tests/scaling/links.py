"""More links for the chains. Each is a side branch with no model, since the run is compared with an unbroken one."""

from zlib import crc32

from tests.support import harness
from tests.windows.shapes import KINDS, aggregates_for, random_shape
from tests.windows.test_chains import LATE
from thalweg.dsl import ListState, MapState, Processor, Topic, ValueState
from thalweg.dsl import milliseconds as ms


def _digest(result):
    return crc32(repr(result).encode())


def _note(stream):
    stream.map(_digest).to(LATE)


def aggregating_windows(chain, stream, rows):
    kind = random_shape(chain.rng, chain.rng.choice(KINDS)).kind
    aggregates = aggregates_for(kind)
    for name in ("collect", chain.rng.choice(sorted(aggregates.keys() - {"merging", "unmerging"}))):
        _note(aggregates[name].build(stream.window(kind), chain.name()))
    return stream, rows


def matching_patterns(chain, stream, rows):
    source, _ = chain.source()
    odd, even = source.branch(lambda value: value % 2 == 1)
    patterns = [odd.followed_by(even), odd.pattern().not_followed_by(even), odd.pattern().times(2).followed_by(even)]
    _note(chain.rng.choice(patterns).within(ms(chain.rng.choice([5, 60])), name=chain.name()))
    return stream, rows


def remembering(chain, stream, rows):
    ttl = chain.rng.choice([None, ms(8), ms(60)])

    class Remember(Processor[str, int, tuple]):
        last, recent = ValueState("last", int, ttl=ttl), ListState("recent", int, ttl=ttl)
        by_rest = MapState("by-rest", int, int, ttl=ttl)

        def on_record(self, value, ctx):
            last, recent, by_rest = map(ctx.state, (self.last, self.recent, self.by_rest))
            ctx.emit((last.get(), list(recent), sorted(by_rest.items())))
            last.set(value)
            recent.append(value)
            by_rest[value % 3] = value

    _note(chain.source()[0].in_order(name=chain.name()).process(Remember(), name=chain.name()))
    return stream, rows


def joining_tables(chain, stream, rows):
    """Both keep their newest row by time, and no two rows of a key share a time, so the last rows are certain."""
    tables = []
    for _ in range(2):
        topic = Topic(chain.name(), key=str, value=int)
        sent = harness.random_input(chain.rng, topic, chain.partitions, count=20, nulls=False)
        chain.sent += {(record.key, record.time): record for record in sent}.values()
        options = {"history": ms(10_000), "out_of_order": ms(1_000), "idle_after": None}
        tables.append(chain.app.table(topic, name=chain.name(), **options))
    chain.note_table(tables[0].outer_join(tables[1], lambda *pair: _digest(pair)), {})
    return stream, rows


def expiring_rows(chain, stream, rows):
    """Each row is written once, so it expires at the same moment in every run."""
    sums = stream.window(random_shape(chain.rng, "tumbling", allow_lateness=False).kind).sum(int, name=chain.name())
    flat = sums.records().map(lambda r: (r.key, r.value.start, r.value.value)).typed(tuple[str, int, int])
    keyed = flat.group_by(lambda row: f"{row[0]}/{row[1]}", key=str, name=chain.name())
    options = chain.rng.choice([{}, {"history": ms(50)}])
    _note(keyed.to_table(name=chain.name(), ttl=ms(chain.rng.choice([8, 60])), **options).to_stream())
    return stream, rows


def enriching(chain, stream, rows):
    """What a record finds in a plain or a global table is not promised, so only that each record comes through is."""

    async def doubled(value):
        return 2 * value

    topic, names = (Topic(chain.name(), key=str, value=int) for _ in range(2))
    for each in (topic, names):
        chain.sent += harness.random_input(chain.rng, each, chain.partitions, count=10)
    table, looked_up = chain.app.table(topic, name=chain.name()), chain.app.global_table(names, name=chain.name())
    joined = stream.left_join(table, lambda value, _: value).lookup(looked_up, str, lambda value, _: value)
    _note(joined.map_async(doubled).with_headers(lambda _: {"via": b"link"}).peek(str).of_type(int))
    return stream, rows


SIDE_BRANCHES = [enriching, aggregating_windows, matching_patterns, remembering, joining_tables, expiring_rows]
