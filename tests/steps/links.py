"""Links for the random chains: `distinct`, `map_batch`, `route`, and a processor's tables, side outputs and timers."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tests.support import model
from thalweg.dsl import Processor, SideOutput, Topic
from thalweg.dsl import milliseconds as ms


def firsts(rows, by, within):
    """The rows that `distinct` passes, if they come in this order."""
    passed, kept = defaultdict(list), []
    for row in rows:
        identity, time = by(row.value), max(row.time, row.mark)
        others = passed[row.key, identity]
        if row.key is not None and (identity is None or all(abs(time - other) >= within for other in others)):
            others.append(time)
            kept.append(row)
    return kept


def _sorted(chain, stream, rows):
    in_order = stream.in_order(name=chain.name())
    chain.note_late(in_order, [row for row in rows if row.time < row.mark])
    return in_order, [replace(row, mark=model.NO_MARK) for row in model.in_time_order(rows) if row.time >= row.mark]


def _identity(value):
    return value % 4 or None


def removing_repeats_in_order(chain, stream, rows):
    """Only the identity is kept, as the model does not know which of two rows with one time and origin is first."""
    stream, rows = _sorted(chain, stream, rows)
    within = chain.rng.choice([1, 3, 20])
    once = stream.distinct(_identity, within=ms(within), name=chain.name()).map(lambda value: value % 4).typed(int)
    return once, model.mapped(firsts(rows, _identity, within), lambda value: value % 4)


def merging_a_source_without_repeats(chain, stream, rows):
    other, other_rows = chain.source()
    within = chain.rng.choice([1, 3, 20])
    once = other.distinct(_identity, within=ms(within), name=chain.name())
    return stream.merge(once), rows + firsts(other_rows, _identity, within)


def mapping_batches(chain, stream, rows):
    doubled = stream.map_batch(lambda values: np.array(values) * 2 + 1, max_size=chain.rng.choice([1, 3, 1000]))
    return doubled.typed(int), model.mapped(rows, lambda value: value * 2 + 1)


def routing(chain, stream, rows):
    """Even values also go to the topic of late rows, which is compared with the model."""
    topics = [Topic("late", key=str, value=int), Topic(chain.name(), key=str, value=int)]
    stream.route(lambda value: topics[value % 2], to=topics)
    chain.late += [row for row in rows if row.value % 2 == 0]
    return stream, rows


class Splitter(Processor[str, int, int]):
    """Passes on even values, and sets odd ones aside. Each also comes back there after a delay."""

    aside = SideOutput("aside", int)

    def __init__(self, delay, table):
        self.delay, self.table = delay, table

    def on_record(self, value, ctx):
        if value % 2:
            ctx.emit_to(self.aside, value)
        else:
            ctx.emit(value + sum(ctx.table(self.table).values()))
        ctx.set_timer(f"{value} at {ctx.timestamp}", after=self.delay)

    def on_timer(self, name, ctx):
        ctx.emit_to(self.aside, int(name.split()[0]))


def processing(chain, stream, rows):
    """The global table stays empty, as what a record finds in one that changes is not promised."""
    stream, rows = _sorted(chain, stream, rows)
    rows, delay = model.not_null(rows), chain.rng.choice([0, 1, 30])
    table = chain.app.global_table(Topic(chain.name(), key=str, value=int), name=chain.name())
    split = stream.process(Splitter(ms(delay), table), name=chain.name())
    timers = [model.Row(*timer) for timer in sorted({(row.key, row.value, row.time + delay) for row in rows})]
    odd, even = [row for row in rows if row.value % 2], [row for row in rows if row.value % 2 == 0]
    aside = split.output(Splitter.aside)
    return chain.rng.choice([(split, even), (aside, odd + timers)])


LINKS = [removing_repeats_in_order, merging_a_source_without_repeats, mapping_batches, routing, processing]
