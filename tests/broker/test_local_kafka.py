"""The local broker, and how the real form of the interface rides out its absence."""

import logging
import os
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.broker_world import World, values
from thalweg.broker.errors import AbortError, UnavailableError, WriterLostError
from thalweg.broker.kafka import KafkaBroker
from thalweg.core.clock import SystemClock
from thalweg.testing import LocalKafka
from thalweg.testing.kafka import NoBrokerError, free_ports
from thalweg.testing.maven import fetch_jars


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_missing_java_or_maven_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(NoBrokerError, match="install Java"):
        LocalKafka().start()
    with pytest.raises(NoBrokerError, match="install Maven"):
        fetch_jars(["some:thing:1"])


def test_no_broker_at_the_address_is_one_clear_error(capfd):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with closing(KafkaBroker(address)) as broker, pytest.raises(UnavailableError, match=f"{address}.*--brokers"):
        broker.check(0.2)
    assert capfd.readouterr().err == ""


@pytest.mark.broker
def test_it_does_not_outlive_a_parent_that_is_killed(tmp_path):
    script = "from thalweg.testing import LocalKafka as K; k = K(); k.start(); print(*k.pids, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes
    ) as parent:
        pid = int(parent.stdout.readline())
        assert alive(pid)
        parent.kill()
    World(None, SystemClock(), "").until(lambda: not alive(pid))


@pytest.mark.broker
def test_in_an_outage_every_call_returns_and_afterwards_work_goes_on(caplog):
    with (
        LocalKafka() as kafka,
        closing(KafkaBroker(kafka.address)) as broker,
        World(broker, SystemClock(), "app") as world,
    ):
        assert kafka.version == "Apache Kafka 4.4.0"
        assert broker.members("app", timeout=60) == [], "the first question about a group makes its coordinator"
        partition, spare = world.partition(), world.partition()
        world.fill(partition, b"before")
        reader = world.reader({partition: 0})
        assert values(world.drain(reader, {partition: 1})) == [b"before"]
        member, events = world.joined(world.topic())
        # A new broker makes its transaction log for the first writer, which can take longer than the next may wait.
        world.writer("first", timeout=60).close()
        sending, committing = world.writer(timeout=2), world.writer("a", timeout=3)
        committing.begin()
        world.send(committing, spare, b"open")

        caplog.clear()
        kafka.kill()
        started = world.clock.elapsed()
        with pytest.raises(UnavailableError):
            committing.commit()
        with pytest.raises((AbortError, WriterLostError)):
            world.send(sending, partition, b"lost")
        for ask in (broker.end_offsets, lambda *args: broker.committed("app", *args)):
            with pytest.raises(UnavailableError):
                ask([partition], 0.3)
        assert reader.read(10, 0.1) == []
        world.until(lambda: broker.unreachable_for() > 2, member)
        for client in (committing, sending, member):
            client.close()
        assert not events.owned
        assert world.clock.elapsed() - started < 45
        assert 1 <= sum(record.levelno >= logging.WARNING for record in caplog.records) <= 5

        kafka.restart()
        world.until(lambda: broker.unreachable_for() == 0)
        assert broker.end_offsets([partition], 60) == {partition: 1}
        world.fill(partition, b"after")
        assert values(world.drain(reader, {partition: 2})) == [b"after"]
        pids = kafka.pids
    assert not any(map(alive, pids))


@pytest.mark.broker
def test_three_nodes_outlast_the_loss_of_one():
    with (
        LocalKafka(nodes=3) as kafka,
        closing(KafkaBroker(kafka.address)) as broker,
        World(broker, SystemClock(), "app") as world,
    ):
        partition = world.partition()
        assert broker.topic_config(partition.topic)["min.insync.replicas"] == "2"
        world.fill(partition, b"a")
        kafka.kill(0)
        assert len(kafka.pids) == 2
        world.fill(partition, b"b")
        kafka.restart(0)
        assert len(kafka.pids) == 3
        assert values(world.drain(world.reader({partition: 0}), {partition: 2})) == [b"a", b"b"]
