"""A join, a pattern and a processor on a real broker and RocksDB, through a kill and a lost disk."""

import random
from collections import Counter

from tests.events import models
from tests.support import harness, model
from tests.support.commands import Commands
from tests.support.interrupted_run import PARTITIONS, left_after_compaction, run_interrupted
from thalweg.dsl import Topic

APP = """
from thalweg.dsl import ListState, Processor, Topic, Topology
from thalweg.dsl import milliseconds as ms

class Runs(Processor[str, int, list[int]]):
    run = ListState("run", int)

    def on_record(self, value, ctx):
        ctx.state(self.run).append(value)
        ctx.set_timer("quiet", at=ctx.timestamp + 6)

    def on_timer(self, name, ctx):
        ctx.emit(list(ctx.state(self.run)))
        ctx.state(self.run).clear()

app = Topology("{name}")
stream = app.stream(Topic("{name}-in", key=str, value=int), out_of_order=ms(15), idle_after=None)
moved = stream.group_by(lambda value: str(value % 7), key=str, name="moved")
even, odd = moved.branch(lambda value: value % 2 == 0)
for name, results in dict(
    near=even.near(odd, before=ms(4), after=ms(9)).outer_join(lambda left, right: [left, right], name="near"),
    pattern=even.followed_by(odd).within(ms(20), name="pattern").map(list),
    runs=moved.in_order(name="sorted").process(Runs(), name="runs"),
).items():
    results.to(Topic(f"{name}-{{name}}", key=str, value=list[int | None]))
"""


def expected_results(rows):
    even, odd = ([row for row in rows if row.value % 2 == rest] for rest in (0, 1))
    steps = [models.Step(lambda value: value % 2 == 0), models.Step(lambda value: value % 2 == 1)]
    return {
        "near": [(row.key, row.value, row.time) for row in models.near(even, odd, 4, 9, "outer")[0]],
        "pattern": [(row.key, row.value, row.time) for row in models.pattern(rows, steps, 20, False, 1000)[0]],
        "runs": [(run.key, tuple(row.value for row in run.rows), run.time) for run in model.sessions(rows, 6)[0]],
    }


def test_results_equal_the_models_and_the_changelogs_end_empty(tmp_path, kafka, unique):
    name = unique("events")
    topic = Topic(f"{name}-in", key=str, value=int)
    (tmp_path / "events.py").write_text(APP.format(name=name))
    sent = harness.random_input(random.Random(1), topic, PARTITIONS, count=1500, by_key=False, nulls=False)
    expected = expected_results(model.rekeyed(model.read(sent, topic, 15), lambda value: str(value % 7)))

    with Commands(tmp_path, kafka.address) as thalweg:
        run_interrupted(thalweg, "events:app", name, sent, "runs")

        for output, results in expected.items():
            records = thalweg.tail("events:app", f"{name}-{output}")
            assert results
            assert Counter((r["key"], tuple(r["value"]), r["timestamp"]) for r in records) == Counter(results)
        for store in ("near", "pattern", "sorted"):
            assert left_after_compaction(kafka.address, f"{name}.{store}.changelog") == 0
        thalweg.forget(name, topic.name, *(f"{name}-{output}" for output in expected))
