"""`thalweg replay` on a real broker, while the command and the app are killed."""

import time
from collections import Counter
from contextlib import closing

from tests.support.commands import Commands
from thalweg.broker.interface import NewTopic, Records
from thalweg.runtime.formats.topic_io import LogReader

COUNT, LARGE = 3000, 3 * 2**20
APP = """
import os
from thalweg.dsl import DeadLetter, Topic, Topology

def checked(text: str) -> int:
    if "BUG" in os.environ and int(text.split()[0]) % 2:
        raise ValueError("odd")
    return int(text.split()[0])

def add(total: int, n: int) -> int:
    if "BUG" in os.environ and n % 3 == 0:
        raise ValueError("a multiple of 3")
    return total + n

app = Topology("{name}")
texts = app.stream(Topic("{name}-in", key=str, value=str), on_error=DeadLetter("{name}-dead"))
texts.map(lambda text: int(text.split()[0])).to(Topic("{name}-all", key=str, value=int))
numbers = texts.map(checked)
numbers.to(Topic("{name}-out", key=str, value=int))
moved = numbers.group_by(lambda n: n % 7, key=int, name="moved")
moved.aggregate(int, add, name="sums").to(Topic("{name}-sums", key=int, value=int))
"""


def test_each_letter_counts_once_through_kills_of_the_command_and_of_the_app(kafka, unique, tmp_path):
    name = unique("replay")
    (tmp_path / "shop.py").write_text(APP.format(name=name))
    with Commands(tmp_path, kafka.address) as thalweg:
        broker, dead, log = thalweg.broker, f"{name}-dead", f"{name}.thalweg-replays"

        def read(suffix):
            partitions = thalweg.partitions(f"{name}-{suffix}")
            starts, ends = broker.start_offsets(partitions), broker.end_offsets(partitions, stable=True)
            with closing(LogReader(broker)) as logs:
                runs = [each.records for each in logs.blocking(logs.read(starts, ends))]
            return [row for run in runs for row in zip(run.keys, run.values, run.timestamps, strict=True)]

        def ended(topic):
            return sum(broker.end_offsets(thalweg.partitions(topic)).values())

        def sums():
            return {int(key): int(total) for key, total, _ in read("sums")}

        large = {"max.message.bytes": str(2 * LARGE)}
        broker.create_topics([NewTopic(f"{name}-{each}", 2, large) for each in ("in", "all", "out", "sums")])
        values = [b"%d " % n + b"x" * (LARGE if n == 1001 else 0) for n in range(COUNT)]
        times = [time.time_ns() // 10**6 - 60_000 - n for n in range(COUNT)]
        thalweg.produce(f"{name}-in", Records([b"%d" % n for n in range(COUNT)], values, times))
        broken = thalweg.instance("shop:app", "state", env={"BUG": "1"})
        letters = COUNT // 2 + COUNT // 6
        thalweg.wait_until(
            "the letters", lambda: broker.topics([dead]) and ended(dead) >= letters and len(read("dead")) == letters
        )
        broken.stop()

        before, running = ended(f"{name}-out"), thalweg.instance("shop:app", "state")
        thalweg.wait_until("the fixed app", lambda: "restored slot" in running.log)
        killed = thalweg.start("replay", "shop:app", dead)
        thalweg.wait_until("a first entry", lambda: broker.topics([log]) and ended(log))
        killed.kill()
        rivals = [thalweg.start("replay", "shop:app", dead) for _ in range(2)]
        thalweg.wait_until("a first result, committed or not", lambda: ended(f"{name}-out") > before)
        running.kill()
        for rival in rivals:
            rival.wait()
        assert thalweg("replay", "shop:app", dead).output == f"skipped {letters:,} letters that had been given before\n"
        thalweg.drain("shop:app", "state")

        expected = Counter((b"%d" % n, b"%d" % n, times[n]) for n in range(COUNT))
        assert Counter(read("out")) == Counter(read("all")) == expected
        assert sums() == {key: sum(range(key, COUNT, 7)) for key in range(7)}
        assert len(read("dead")) == letters
        thalweg.forget(name, *(f"{name}-{each}" for each in ("in", "all", "out", "sums", "dead")))
