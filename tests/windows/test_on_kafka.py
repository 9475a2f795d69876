"""Every kind of window on a real broker and RocksDB, through a kill and a lost disk."""

import random
from collections import Counter

from tests.support import harness, model
from tests.support.commands import Commands
from tests.support.interrupted_run import PARTITIONS, left_after_compaction, run_interrupted
from thalweg.dsl import Topic

APP = """
from thalweg.dsl import Hopping, Session, Sliding, Topic, Topology, Tumbling, Windowed
from thalweg.dsl import milliseconds as ms

app = Topology("{name}")
stream = app.stream(Topic("{name}-in", key=str, value=int), out_of_order=ms(15), idle_after=None)
moved = stream.group_by(lambda value: str(value % 7), key=str, name="moved")
for name, windows in dict(
    tumbling=moved.window(Tumbling(ms(20)), lateness=ms(10)),
    hopping=moved.window(Hopping(ms(30), ms(8))),
    sliding=moved.window(Sliding(ms(25))),
    session=moved.window(Session(ms(6))),
).items():
    windows.collect(name=name).to(Topic(f"{name}-{{name}}", key=str, value=Windowed[list[int]]))
"""

MODELS = {
    "tumbling": lambda rows: model.hopping(rows, 20, 20, lateness=10),
    "hopping": lambda rows: model.hopping(rows, 30, 8),
    "sliding": lambda rows: model.sliding(rows, 25),
    "session": lambda rows: model.sessions(rows, 6),
}


def test_windows_equal_the_model_and_leave_their_changelogs(tmp_path, kafka, unique):
    name = unique("windows")
    topic = Topic(f"{name}-in", key=str, value=int)
    (tmp_path / "windows.py").write_text(APP.format(name=name))
    sent = harness.random_input(random.Random(1), topic, PARTITIONS, count=1500, by_key=False, nulls=False)
    rows = model.rekeyed(model.read(sent, topic, 15), lambda value: str(value % 7))

    with Commands(tmp_path, kafka.address) as thalweg:
        run_interrupted(thalweg, "windows:app", name, sent, "session")

        for kind, expect in MODELS.items():
            records = thalweg.tail("windows:app", f"{name}-{kind}")
            found = {(r["key"], r["value"]["start"], r["value"]["end"]): r["value"]["value"] for r in records}
            assert found == {(w.key, w.start, w.end): [row.value for row in w.rows] for w in expect(rows)[0]}
            on_time = Counter((r["key"], r["value"]["start"]) for r in records if "timing" not in r["value"])
            assert set(on_time.values()) == {1}
            # Each partition keeps the next sequence number.
            assert left_after_compaction(kafka.address, f"{name}.{kind}.changelog") == PARTITIONS
        thalweg.forget(name, topic.name, *(f"{name}-{kind}" for kind in MODELS))
