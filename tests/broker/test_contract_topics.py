"""Topics and offsets, on both forms of the broker."""

import pytest

from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import NewTopic, Partition, Records


def test_topics_are_created_described_and_deleted(world):
    broker, name = world.broker, world.topic(3, cleanup_policy="compact")
    absent = f"{name}-absent"
    first = broker.topics([name, absent])
    assert list(first) == [name] and first[name].partitions == 3
    assert name in broker.topic_names()
    assert broker.topic_config(name).items() >= {"cleanup.policy": "compact", "retention.ms": "604800000"}.items()

    broker.create_topics([NewTopic(name, 5)])
    assert broker.topics([name]) == first

    broker.delete_topics([name, absent])
    assert broker.topics([name]) == {}
    broker.create_topics([NewTopic(name, 3)])
    assert broker.topics([name])[name].id != first[name].id
    assert broker.unreachable_for() == 0


def test_asking_about_nothing_gives_nothing(world):
    broker = world.broker
    assert broker.topics([]) == broker.end_offsets([]) == broker.start_offsets([]) == broker.offsets_at([], 0) == {}
    assert broker.committed(world.name, []) == {}
    assert broker.create_topics([]) is broker.delete_topics([]) is broker.purge({}) is None


def test_what_is_missing_is_rejected_by_name(world):
    absent = f"{world.name}-absent"
    for ask in (
        lambda: world.broker.topic_config(absent),
        lambda: world.broker.end_offsets([Partition(absent, 0)]),
        lambda: world.fill(Partition(absent, 0), b"a"),
        lambda: world.broker.purge({Partition(absent, 0): 1}),
    ):
        with pytest.raises(RejectedError, match=f"{absent}' does not exist"):
            ask()
    beyond = Partition(world.topic(1), 1)
    for ask in (lambda: world.broker.end_offsets([beyond]), lambda: world.fill(beyond, b"a")):
        with pytest.raises(RejectedError, match="no partition 1"):
            ask()
    assert absent not in world.broker.topic_names()


def test_offsets_are_found_by_time(world):
    partition, now, writer = world.partition(), world.clock.now(), world.writer()
    writer.send(partition.topic, Records([b"k"] * 3, [b"v"] * 3, [now - 30, now - 10, now - 20]))
    writer.flush()
    found = [world.broker.offsets_at([partition], time)[partition] for time in (0, now - 30, now - 20, now - 9)]
    assert found == [0, 0, 1, 3]


def test_the_brokers_are_counted(world):
    assert world.broker.broker_count() == 1


def test_a_purge_moves_the_start(world):
    partition = world.partition()
    world.fill(partition, b"a", b"b", b"c")
    for below in (0, 2, 1):
        world.broker.purge({partition: below})
    assert world.broker.start_offsets([partition]) == {partition: 2}
    assert world.visible(partition) == [b"c"]
    with pytest.raises(RejectedError):
        world.broker.purge({partition: 4})


def test_a_compacted_topic_cannot_be_purged(world):
    partition = world.partition(cleanup_policy="compact")
    world.fill(partition, b"a")
    with pytest.raises(RejectedError):
        world.broker.purge({partition: 1})


def test_validating_a_topic_creates_nothing(world, unique):
    name = unique()
    world.broker.validate_topic(NewTopic(name, 1, {"cleanup.policy": "compact"}))
    assert world.broker.topics([name]) == {}
