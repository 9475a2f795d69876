"""Many partitions, a small queue and large records, on a real broker."""

import sys
from pathlib import Path

import pytest

from tests.faults.rig import TallyRig, transactions
from thalweg.broker.interface import Records

MIB = 2**20
LIMITED = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", sys.executable, "-m", "thalweg.cli")


def peak_memory(instance):
    lines = Path(f"/proc/{instance.popen.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


@pytest.mark.timeout(600)
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_64_partitions_keep_to_their_limits_when_reopened_and_settle_despite_slow_closes(tally):
    tally.create(["in"], 64)
    tally.create(["out"], 1)
    tally.program = list(LIMITED)
    keys = [f"k{number}" for number in range(4000)]
    # Creating the partitions can slow the broker by more than the usual short time-outs allow.
    flags = ("--memory", "512MiB", "--kafka", "session.timeout.ms=10000", *transactions(30))
    flags += ("--kafka", "max.poll.interval.ms=10000")

    first = tally.run("three_stores", "a", *flags)
    tally.send(keys, "x" * 2000)
    tally.results(len(keys))
    assert peak_memory(first) < 512 * MIB
    first.stop()

    # Handing over 32 disks takes longer than the limit on a poll.
    reopened = tally.run("three_stores", "a", *flags, env={"SLOW_CLOSES": "32"})
    tally.send(keys, "y" * 2000)
    tally.results(2 * len(keys))
    assert peak_memory(reopened) < 512 * MIB
    assert "rebuilding" not in reopened.log

    tally.run("three_stores", "b", *flags)
    tally.wait_until("two members to share the slots", lambda: tally.shares(tally.name) == [32, 32])
    tally.send(keys)
    assert tally.results(3 * len(keys)) == {key: [1, 2, 3] for key in keys}


@pytest.mark.broker
def test_a_fan_out_through_a_tiny_queue_to_a_slow_broker_arrives_once_and_in_order(tmp_path, proxied):
    kafka, proxy = proxied
    with TallyRig(tmp_path, kafka.address) as tally:
        tally.create(["in", "out"], 1)
        tally.send("kkk", ["0", "1", "2"])
        proxy.reply_delay = 0.005
        tally.run(
            "fan_out", "a", "--brokers", proxy.address, "--kafka", "queue.buffering.max.messages=10", *transactions(120)
        )
        assert tally.results(3000) == {"k": list(range(3000))}


def test_large_records_and_dead_letters_survive_a_lost_disk_and_the_shuffle_is_purged(tally):
    tally.create(["in", "out"], 2)
    large = "z" * 990_000
    first = tally.run("joined", "a", *transactions(30))
    for text in (large, "", large):
        tally.send("k", text)
    undecodable = b"\xff" * len(large)
    tally.produce(tally.topic("in"), Records([b"k"], [undecodable], [1_700_000_000_000]))
    tally.wait_until("the input to be read", lambda: tally.committed(tally.name, tally.topic("in")) == 4)
    tally.wait_until("both to be joined", lambda: tally.results(1)["z"][-1] == 2 * len(large))
    first.stop()
    shuffle = tally.partitions(f"{tally.name}.initial.repartition")
    assert sum(tally.broker.start_offsets(shuffle).values()) > 0
    assert [value for _, value in tally.read(shuffle[0].topic) if len(value) > 1000] == []

    tally.send("k", "z")
    tally.drain(tally.app("joined"), "b")
    assert tally.results(1)["z"][-1] == 2 * len(large) + 1
    assert sorted(tally.read(tally.topic("letters"))) == [(b"k", b""), (b"k", undecodable)]
