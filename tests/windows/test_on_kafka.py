"""Every kind of window on a real broker and RocksDB, through a kill and a lost disk."""

import random
import shutil
from collections import Counter
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tests.support import harness, model
from tests.support.commands import Commands
from thalweg.broker.interface import Records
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
PARTITIONS = 3


def produce(thalweg, topic, sent):
    for partition in range(PARTITIONS):
        own = [record for record in sent if record.partition == partition]
        values = [str(record.value).encode() for record in own]
        thalweg.produce(topic.name, Records([b"key"] * len(own), values, [record.time for record in own]), partition)


def left_after_compaction(address, topic):
    """How many keys of a changelog end in a value and not a tombstone."""
    latest, ended = {}, set()
    with closing(Consumer({"bootstrap.servers": address, "group.id": topic, "enable.partition.eof": True})) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
        while len(ended) < PARTITIONS:
            message = consumer.poll(60)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                ended.add(message.partition())
            else:
                latest[message.partition(), message.key()] = message.value()
    assert latest
    return sum(value is not None for value in latest.values())


def test_windows_equal_the_model_and_leave_their_changelogs(tmp_path, kafka, unique):
    name = unique("windows")
    topic = Topic(f"{name}-in", key=str, value=int)
    (tmp_path / "windows.py").write_text(APP.format(name=name))
    sent = harness.random_input(random.Random(1), topic, PARTITIONS, count=1500, by_key=False, nulls=False)
    rows = model.rekeyed(model.read(sent, topic, 15), lambda value: str(value % 7))

    with Commands(tmp_path, kafka.address) as thalweg:
        thalweg("topics", "windows:app", "--create", "--partitions", PARTITIONS)
        produce(thalweg, topic, sent[:900])
        instance = thalweg.instance("windows:app", "state")
        thalweg.wait_until("the first results", lambda: thalweg.tail("windows:app", f"{name}-session"))
        produce(thalweg, topic, sent[900:])
        instance.kill()
        shutil.rmtree(tmp_path / "state")
        thalweg.wait_until("the group to empty", lambda: not thalweg.shares(name))
        thalweg.drain("windows:app")

        for kind, expect in MODELS.items():
            records = thalweg.tail("windows:app", f"{name}-{kind}")
            found = {(r["key"], r["value"]["start"], r["value"]["end"]): r["value"]["value"] for r in records}
            assert found == {(w.key, w.start, w.end): [row.value for row in w.rows] for w in expect(rows)[0]}
            on_time = Counter((r["key"], r["value"]["start"]) for r in records if "timing" not in r["value"])
            assert set(on_time.values()) == {1}
            # Each partition keeps the next sequence number.
            assert left_after_compaction(kafka.address, f"{name}.{kind}.changelog") == PARTITIONS
        thalweg.forget(name, topic.name, *(f"{name}-{kind}" for kind in MODELS))
