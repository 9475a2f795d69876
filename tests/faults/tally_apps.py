"""Small apps under the name in APP_NAME. Each reads text from `<name>-in`, and writes numbers to `<name>-out`."""

import os
import time

from tests.faults import tripwire  # noqa: F401
from thalweg.dsl import DeadLetter, Processor, Topic, Topology, ValueState
from thalweg.state.rocks import RocksDisk

NAME = os.environ["APP_NAME"]
OUT = Topic(f"{NAME}-out", key=str, value=int)


class Tally(Processor[str, str, int]):
    count = ValueState("count", int)

    def on_record(self, text, ctx):
        cell = ctx.state(self.count)
        cell.set(count := (cell.get() or 0) + 1)
        ctx.emit(count)


def begin(**options):
    app = Topology(NAME)
    return app, app.stream(Topic(f"{NAME}-in", key=str, value=str), **options)


tally, texts = begin()
texts.process(Tally(), name="tally").to(OUT)

upgraded, texts = begin()
texts.filter(lambda text: text != "never sent").process(Tally(), name="tally").to(OUT)
texts.count(name="added")

renamed, texts = begin()
texts.process(Tally(), name="renamed").to(OUT)

fan_out, texts = begin()
texts.flat_map(lambda text: range(1000 * int(text), 1000 * int(text) + 1000)).to(OUT)

# It joins each key's texts in a store behind a shuffle, and refuses an empty one.
joined, texts = begin(on_error=DeadLetter(f"{NAME}-letters"))
texts = texts.filter(lambda text: text[0]).group_by(lambda text: text[0], key=str, name="initial")
texts.aggregate(str, lambda old, new: old + new, name="joined").to_stream().map(len).to(OUT)

three_stores, texts = begin()
texts.process(Tally(), name="tally").to(OUT)
for name in ("first", "second", "third"):
    texts.aggregate(str, lambda old, new: new, name=name)


# The first so many disks take a third of a second each to close.
pauses, close = [1 / 3] * int(os.environ.get("SLOW_CLOSES", 0)), RocksDisk.close
RocksDisk.close = lambda disk: (time.sleep(pauses.pop() if pauses else 0), close(disk))
