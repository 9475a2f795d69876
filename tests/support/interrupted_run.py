"""Runs an app on a real broker through a kill and a lost disk, and looks at what its changelogs keep."""

import shutil
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from thalweg.broker.interface import Records

PARTITIONS = 3


def run_interrupted(thalweg, app, name, sent, first_output):
    """The app reads `<name>-in`. It is killed once it has written to `<name>-<first_output>`, and then drained."""
    thalweg("topics", app, "--create", "--partitions", PARTITIONS)
    early = len(sent) * 3 // 5
    _produce(thalweg, f"{name}-in", sent[:early])
    instance = thalweg.instance(app, "state")
    thalweg.wait_until("the first results", lambda: thalweg.tail(app, f"{name}-{first_output}"))
    _produce(thalweg, f"{name}-in", sent[early:])
    instance.kill()
    shutil.rmtree(thalweg.folder / "state")
    thalweg.wait_until("the group to empty", lambda: not thalweg.shares(name))
    thalweg.drain(app)


def _produce(thalweg, topic, sent):
    for partition in range(PARTITIONS):
        own = [record for record in sent if record.partition == partition]
        values = [str(record.value).encode() for record in own]
        thalweg.produce(topic, Records([b"key"] * len(own), values, [record.time for record in own]), partition)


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
