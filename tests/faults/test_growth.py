"""An input gains partitions on a real broker, under load."""

from collections import Counter

from confluent_kafka.admin import AdminClient, NewPartitions

from tests.faults.rig import FLAWLESS


def grow(ledger, count):
    admin, topic = AdminClient({"bootstrap.servers": ledger.address}), ledger.topic("events")
    admin.create_partitions([NewPartitions(topic, count)])[topic].result()
    ledger.wait_until("the new partitions", lambda: len(ledger.partitions(topic)) == count)


def test_two_growths_with_a_kill_between_lose_and_reorder_nothing_and_a_replay_agrees(ledger):
    ledger.delays = [0, 0, 20]  # Whether a record is late depends on its partition.
    first, second = ledger.run("a", "--standbys", 1), ledger.run("b", "--standbys", 1)
    ledger.wait_for_members(2)
    with ledger.load():
        ledger.wait_for_progress()
        # This producer goes on with the old count. Each later one starts with the new.
        grow(ledger, 6)
        for instance in (first, second):
            ledger.wait_for_log(instance, "went from 3 to 6 partitions")
    with ledger.load():
        ledger.wait_until("a new partition to be read", lambda: sum(map(bool, ledger.offsets().values())) > 3)
        second.kill()
    ledger.send(200)
    grow(ledger, 12)
    ledger.send(200)
    assert ledger.finish(first) == FLAWLESS
    assert any(offset for partition, offset in ledger.offsets().items() if partition.number >= 6)

    live = ledger.outputs()
    ledger("reset", ledger.app, "--yes")
    ledger.drain(ledger.app, "replay")
    both = ledger.outputs()
    for name in ("ledgers", "moved-ledgers", "windows", "late"):
        assert Counter(both[name]) == Counter(2 * live[name]), name
