"""Async calls before state, a window and a shuffle, after early results, and beside branches that make none."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.simulation.ledger import WINDOW, Book, Event, Ledger, fold
from tests.simulation.scenario import TIMED, Counts, Rows, Scenario, by_key, window_count
from thalweg.dsl import Topic, Topology, Tumbling, Windowed, agg, milliseconds

EVENTS, OTHERS, BESIDE, LATE = (Topic(name, key=str, value=Event) for name in ("events", "others", "beside", "late"))
LEDGERS, MOVED, APART = (Topic(name, key=str, value=Ledger) for name in ("ledgers", "moved", "apart"))
WINDOWS, UPDATES, SUMS = (Topic(name, key=str, value=Windowed[int]) for name in ("windows", "updates", "sums"))


async def echo(value):
    return value


app = Topology("calls")
events = app.stream(EVENTS, **TIMED)
events.to(BESIDE)
called = events.map_async(echo, concurrency=2).typed(Event)
called.process(Book(), name="ledger").to(LEDGERS)
windows = called.window(Tumbling(milliseconds(WINDOW))).count(name="window")
windows.to(WINDOWS)
windows.late.to(LATE)
moved = called.map_async(echo).typed(Event).group_by(lambda event: f"moved-{event.key}", key=str, name="move")
moved.process(Book(), name="moved-ledger").to(MOVED)
events.window(Tumbling(milliseconds(WINDOW)), emit="updates").count(name="early").map_async(echo).to(UPDATES)
everything = called.group_by(lambda _: "all", key=str, name="all").window(Tumbling(milliseconds(WINDOW)))
everything.compute(agg.sum(lambda event: event.number + 1), name="sums").to(SUMS)
app.stream(OTHERS, **TIMED).process(Book(), name="apart").to(APART)


class Updates(NamedTuple):
    """Windows with early results, of which there may be any number before the final one."""

    final: list

    def faults(self, guarantee, got):
        yield from Rows(self.final).faults(guarantee, [row for row in got if row[1].timing != "early"])
        counts = dict(window_count(*row) for row in self.final)
        for place, results in by_key((window_count(*row)[0], row[1]) for row in got).items():
            values = [result.value for result in results]
            if max(values) > counts.get(place, 0):
                yield f"an early result of {place} counts too many"
            if guarantee == "exactly-once" and (values != sorted(values) or results[-1].timing == "early"):
                yield f"the results of {place} are out of order"


class Calls(Scenario):
    app = app
    inputs = (EVENTS, OTHERS)
    outputs = (LEDGERS, WINDOWS, LATE, MOVED, BESIDE, UPDATES, APART, SUMS)

    def next_record(self):
        return self.event(self.rng.choice([EVENTS, EVENTS, EVENTS, OTHERS]))

    def rules(self):
        late, counts, sums = [], Counter(), Counter()
        for event, watermark in self.watermarked(EVENTS):
            start = event.at // WINDOW * WINDOW
            if watermark >= start + WINDOW:
                late.append((event.key, event))
            else:
                counts[event.key, start] += 1
                sums[start] += event.number + 1
        windows = [(key, Windowed(start, start + WINDOW, count)) for (key, start), count in counts.items()]
        moved = [(f"moved-{key}", ledger) for key, ledger in self._ledgers(EVENTS)]
        return {
            "ledgers": Rows(self._ledgers(EVENTS), in_order=True),
            "windows": Rows(windows),
            "late": Rows(late),
            "moved": Counts(moved, lambda key, ledger: (key, ledger.count), every_result=True),
            "sums": Counts([("all", Windowed(at, at + WINDOW, n)) for at, n in sums.items()], window_count, True),
            "beside": Rows(self.sent_to(EVENTS), in_order=True),
            "updates": Updates(windows),
            "apart": Rows(self._ledgers(OTHERS), in_order=True),
        }

    def _ledgers(self, topic):
        ledgers, states = defaultdict(Ledger), []
        for key, event in self.sent_to(topic):
            ledgers[key] = fold(ledgers[key], event)
            states.append((key, ledgers[key]))
        return states
