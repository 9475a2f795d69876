from contextlib import closing

import pytest

from tests.support.broker_world import World
from thalweg.broker.kafka import KafkaBroker
from thalweg.broker.memory import MemoryBroker
from thalweg.core.clock import ManualClock, SystemClock


@pytest.fixture(params=["memory", pytest.param("real", marks=pytest.mark.broker)])
def world(request, unique):
    """Runs a test on both forms of the broker."""
    name = unique("contract")
    if request.param == "memory":
        clock = ManualClock(1_700_000_000_000)
        broker = MemoryBroker(clock)
    else:
        clock = SystemClock()
        broker = KafkaBroker(request.getfixturevalue("kafka").address, group=name)
    with closing(broker), World(broker, clock, name) as world:
        yield world
