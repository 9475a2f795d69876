"""Opening and closing the clients of a real cluster."""

import gc
import sys
import weakref
from contextlib import closing
from itertools import pairwise

import pytest

from tests.support.broker_world import World
from thalweg.broker.errors import FencedError
from thalweg.broker.interface import Partition
from thalweg.broker.kafka import KafkaBroker
from thalweg.core.clock import SystemClock
from thalweg.runtime.settings import Settings
from thalweg.runtime.worker.health import Health

pytestmark = pytest.mark.broker


@pytest.mark.parametrize(
    ("setting", "timeout", "session"),
    [
        ("transaction.timeout.ms=900000", 900, 30),
        ("session.timeout.ms=400000", 10, 400),
        ("max.poll.interval.ms=20000", 10, 10),
        ("socket.timeout.ms=60000", 10, 30),
        ("linger.ms=20000", 10, 30),
        ("reconnect.backoff.ms=1500", 10, 30),
        ("fetch.max.bytes=100000", 10, 30),
        ("receive.message.max.bytes=1000000", 10, 30),
    ],
)
def test_no_setting_of_ours_clashes_with_one_of_the_users(kafka, unique, setting, timeout, session):
    name = unique("settings")
    broker = KafkaBroker(kafka.address, dict([setting.split("=")]), group=name)
    with closing(broker), World(broker, SystemClock(), name) as world:
        partition, writer = world.partition(), world.writer("a", timeout)
        writer.begin()
        world.send(writer, partition, b"stored")
        writer.commit()
        world.join(partition.topic, session=session)
        assert world.visible(partition) == [b"stored"]
        assert broker.committed(name, [partition], 30) == {}


@pytest.mark.parametrize("world", ["real"], indirect=True)
def test_an_abort_frees_the_work_that_was_in_hand(world):
    partition, zombie, in_hand = world.partition(), world.writer("a"), weakref.WeakSet()
    zombie.begin()
    world.send(zombie, partition, b"stored")
    world.writer("a")

    def work():
        in_hand.add(cache := frozenset([b"state"]))
        zombie.send(partition.topic, world.records(*cache), 0)

    try:
        world.until(work)
    except FencedError as error:
        with pytest.raises(FencedError):
            zombie.abort()
        zombie.close()
        Health(world.clock, Settings()).note_failure(error)
    gc.collect()
    assert len(in_hand) == 0


@pytest.mark.parametrize("world", ["real"], indirect=True)
def test_what_a_worker_asks_over_and_over_leaves_nothing_behind(world):
    broker, topics = world.broker, [world.topic() for _ in range(10)]
    partitions = [Partition(topic, 0) for topic in topics]
    ids = {name: topic.id for name, topic in broker.topics(topics).items()}

    def blocks_after(rounds):
        for _ in range(rounds):
            assert {name: topic.id for name, topic in broker.topics(topics).items()} == ids
            broker.end_offsets(partitions)
            broker.committed(world.name, partitions, 30)
            broker.stable_members(world.name, 30)
        gc.collect()
        return sys.getallocatedblocks()

    assert len(set(ids.values())) == len(topics)
    # Caches fill at first, and other threads allocate too, but a leak shows in every stretch.
    counts = [blocks_after(100) for _ in range(4)]
    assert min(after - before for before, after in pairwise(counts)) < 100
