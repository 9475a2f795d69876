"""Warm hand-overs, standbys and takeovers, with whole workers on the broker in memory."""

import logging
from itertools import count, islice

import pytest

from tests.runtime.rig import IN, OUT, Rig, summing
from tests.support.broker_world import Events
from thalweg.broker.interface import GroupConfig
from thalweg.broker.memory import Killed
from thalweg.broker.partitioner import partition_for
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Topic, Topology
from thalweg.runtime.formats import progress
from thalweg.runtime.formats.envelope import Envelope
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.settings import MIB
from thalweg.state.disk import DiskDamagedError
from thalweg.state.memory import MemoryDisk, MemoryDisks

KEYS = [f"key-{number}" for number in range(120)]
GUARANTEES = ["exactly-once", "at-least-once", "at-most-once"]


def group(size, partitions=6, **settings):
    """Workers that have settled, with a total of 1 for every key."""
    rig = Rig(summing(), partitions, session_timeout=3.0, **settings)
    for _ in range(size):
        rig.start()
    add_one(rig, seconds=4)
    assert all(worker.ownership.settled for worker in rig.workers)
    return rig


def add_one(rig, seconds=1):
    for key in KEYS:
        rig.send(key, 1)
    rig.run(seconds)


def kill(rig, worker):
    worker.broker.kill()
    rig.workers.remove(worker)


def shares(rig):
    return sorted(len(worker.slots.running) for worker in rig.workers)


def hand_overs(rig):
    return sum(worker.metrics.hand_overs for worker in rig.workers)


def counted_exactly(rig, total):
    return sorted(rig.written()) == [(key, number) for key in sorted(KEYS) for number in range(1, total + 1)]


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_a_newcomer_is_given_its_share_only_once_it_is_warm_and_nothing_flaps(guarantee):
    rig = group(2, guarantee=guarantee)
    before, newcomer = hand_overs(rig), rig.start()
    newcomer.standbys.advance = lambda busy: False
    add_one(rig, seconds=8)
    assert shares(rig) == [0, 3, 3] and counted_exactly(rig, 2) and not newcomer.ownership.settled

    del newcomer.standbys.advance
    rig.run(2)
    assert shares(rig) == [2, 2, 2] and newcomer.metrics.restored_records == 0 < newcomer.metrics.followed_records
    add_one(rig, seconds=20)
    assert hand_overs(rig) == before + 2 and counted_exactly(rig, 3)
    assert not any(worker.standbys.copies for worker in rig.workers)


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_a_worker_that_leaves_warms_its_successors_first(guarantee):
    rig = group(3, guarantee=guarantee)
    leaver, *rest = rig.workers
    restored = [worker.metrics.restored_records for worker in rest]
    leaver.leave()
    rig.run(3)
    assert leaver.stopping and shares(rig) == [0, 3, 3]
    assert [worker.metrics.restored_records for worker in rest] == restored
    rig.stop(leaver)
    add_one(rig)
    assert counted_exactly(rig, 2)


def test_a_stop_waits_no_longer_than_its_grace_period():
    rig = group(2, grace_period=5.0)
    leaver, slow = rig.workers
    slow.standbys.advance = lambda busy: False
    leaver.leave()
    add_one(rig, seconds=4.5)
    assert not leaver.stopping and counted_exactly(rig, 2)
    rig.run(1)
    assert leaver.stopping
    rig.stop(leaver)
    add_one(rig)
    assert shares(rig) == [0, 6] and counted_exactly(rig, 3)


def test_workers_that_all_leave_do_not_wait_for_each_other():
    rig = group(3)
    for worker in rig.workers:
        worker.leave()
    rig.run(0.3)
    assert all(worker.stopping for worker in rig.workers)


@pytest.mark.parametrize("fences", [True, False])
def test_standbys_take_over_and_end_the_dead_workers_transaction(fences):
    rig = group(3, standbys=1, transaction_timeout=600.0)
    dead, *rest = rig.workers
    restored = [worker.metrics.restored_records for worker in rest]
    for worker in () if fences else rest:
        worker.broker.fence = lambda transactional_id: None
    dead.broker.set_hook(lambda *event: event == ("writer.send_offsets", "after") and dead.broker.kill())
    with pytest.raises(Killed):
        add_one(rig)
    rig.workers.remove(dead)
    rig.run(3 + 1)
    assert counted_exactly(rig, 2) == fences
    assert [worker.metrics.restored_records for worker in rest] == restored
    assert sum(worker.metrics.takeovers for worker in rest) == (2 if fences else 0)


def test_standbys_go_to_other_zones_and_never_to_the_same_instance():
    rig = Rig(summing(), 4, standbys=1)
    zones = {rig.start(zone=zone).ownership.me: zone for zone in ("east", "east", "west", "west")}
    add_one(rig, seconds=5)
    for owner, (standby,), _ in rig.workers[0].ownership.roster().slots.values():
        assert standby.warm and zones[owner] != zones[standby.worker]
    assert not any(worker.standbys.copies for worker in group(2, standbys=1, instance="one").workers)


def test_a_static_worker_that_restarts_finds_its_slots_at_once_whoever_holds_their_partitions():
    rig, disks = Rig(summing(), standbys=1, session_timeout=3.0), MemoryDisks()
    first, holder = (rig.start(name=name, instance_id=name) for name in "ac")
    owner = rig.start(disks, name="b", instance_id="b")
    rig.run(3)
    kill(rig, first)
    add_one(rig, seconds=8)
    assert owner.slots.running and holder.ownership.group.held

    kill(rig, owner)
    again = rig.start(disks, name="b", instance_id="b")
    add_one(rig)
    assert again.slots.running and counted_exactly(rig, 2)


def test_no_list_is_written_while_a_member_might_be_of_the_first_release():
    def versions():
        return {record.value[0] for record in rig.broker.written("app.progress")}

    rig = Rig(summing(), 2)
    rig.start()
    old = rig.broker.join(GroupConfig("app", "app.slots", "old", 10.0, 300.0), Events())
    old.poll()
    for _ in range(10):
        add_one(rig)
        old.poll()
    assert versions() == {1} and shares(rig) == [1]
    old.close()
    rig.run(1)
    assert versions() == {1, 2}


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_the_last_worker_to_stop_removes_the_lists_though_static_members_linger(guarantee, monkeypatch):
    rig = Rig(summing(), 4, guarantee=guarantee, session_timeout=5.0)
    first, last = (rig.start(name=name, instance_id=name) for name in "ab")
    add_one(rig, seconds=3)
    for worker in (first, last):
        worker.leave()
        rig.run(2)
        rig.stop(worker)
    monkeypatch.setattr(progress, "PROGRESS", Envelope("progress record", 1, progress.Progress))
    rig.start().ownership.keeps_lists = False
    add_one(rig, seconds=8)
    assert counted_exactly(rig, 2)


def static_pair(**settings):
    rig = Rig(summing(), 4, session_timeout=45.0, **settings)
    for name in "ab":
        rig.start(name=name, instance_id=name)
    add_one(rig, seconds=5)
    assert shares(rig) == [2, 2]
    return rig


def stop_in_order(rig, *workers):
    for worker in workers:
        worker.leave()
    rig.run(3)
    for worker in workers:
        assert worker.stopping
        rig.stop(worker)
        rig.workers.remove(worker)


@pytest.mark.parametrize("stopped", [["b", "a"], ["ab"]], ids=["in turn", "at once"])
def test_static_workers_that_have_stopped_hold_up_nobody(stopped):
    rig = static_pair()
    for names in stopped:
        stop_in_order(rig, *(worker for worker in rig.workers if worker.name in names))
    assert rig.broker.members("app") == []
    rig.start(name="a", instance_id="a")
    add_one(rig)
    assert shares(rig) == [4] and counted_exactly(rig, 2)


@pytest.mark.parametrize(("standbys", "is_waited_for"), [(0, True), (1, False)])
def test_a_static_worker_out_of_grace_is_waited_for_only_if_no_other_copy_is_warm(standbys, is_waited_for, caplog):
    rig = static_pair(standbys=standbys)
    leaving = rig.workers.pop()
    leaving.leave()
    rig.stop(leaving)
    add_one(rig, seconds=3)
    assert shares(rig) == [2 if is_waited_for else 4]
    assert ("wait 45 s for this one to return" in caplog.text) == is_waited_for
    rig.start(name="b", instance_id="b")
    rig.run(5)
    assert shares(rig) == [2, 2] and counted_exactly(rig, 2)


def test_the_highest_number_of_standbys_holds_for_all():
    rig = Rig(summing(), 4)
    workers = [rig.start(standbys=standbys) for standbys in (0, 5)]
    rig.run(3)
    assert [worker.ownership.standbys_wanted for worker in workers] == [5, 5]


def test_workers_with_different_guarantees_each_say_so_once(caplog):
    rig = group(2)
    assert "--guarantee" not in caplog.text
    rig.start(guarantee="at-least-once")
    rig.run(12)
    assert caplog.text.count("runs exactly-once, but another runs at-least-once") == 2
    assert caplog.text.count("runs at-least-once, but another runs exactly-once") == 1


def test_two_live_workers_with_one_identity_run_nothing_until_the_newcomer_gives_up():
    rig = group(1)
    twin = rig.start(name="worker-0")
    rig.run(0.5)
    add_one(rig, seconds=3)
    assert shares(rig) == [0, 0] and counted_exactly(rig, 1)
    with pytest.raises(ThalwegError, match=r"in its group twice.*--instance-id"):
        rig.run(5)
    twin.close(commit=False)
    rig.workers.remove(twin)
    rig.run(3)
    assert shares(rig) == [6] and counted_exactly(rig, 2)


def test_a_holder_that_hears_nothing_reads_the_list_only_now_and_then(caplog):
    caplog.set_level(logging.INFO, "thalweg")
    rig = group(1, partitions=2)
    deaf = rig.start()
    deaf.ownership.peers._board.read = list
    rig.run(12)
    assert shares(rig) == [0, 2] and 2 <= caplog.text.count("other workers own") <= 4


def test_a_restore_that_has_read_a_list_just_before_a_hand_over_reads_it_again():
    rig = group(1, partitions=2)
    owner, successor = rig.workers[0], rig.start()
    while not (ready := [number for number, copy in successor.standbys.copies.items() if copy.warm]):
        rig.clock.advance(100)
        owner.poll(may_wait=False)
        successor.poll(may_wait=False)
    successor.ownership.step(successor._member)
    # It looks at the slot of its own accord, as a holder does that has heard nothing.
    successor.standbys.follow([])
    successor.slots.assign(ready)
    for _ in range(5):
        successor.slots.restore(0.0)
    while not owner.metrics.hand_overs:
        rig.clock.advance(100)
        owner.poll(may_wait=False)
    add_one(rig)
    assert shares(rig) == [1, 1] and counted_exactly(rig, 2)


def test_a_standby_rebuilds_a_damaged_disk_and_leaves_the_running_slots_alone(monkeypatch):
    rig = group(2, partitions=2, standbys=1)
    owner, follower = rig.workers
    (number,), write = follower.standbys.copies, MemoryDisk.write
    damaged = follower._services.disks.open(f"slot-{number}")

    def fail_on_one(disk, *args, **options):
        if disk is damaged:
            raise DiskDamagedError("a checksum is wrong")
        write(disk, *args, **options)

    monkeypatch.setattr(MemoryDisk, "write", fail_on_one)
    add_one(rig, seconds=6)
    restored = follower.metrics.restored_records
    kill(rig, owner)
    add_one(rig, seconds=5)
    assert (follower.metrics.aborts, follower.metrics.restored_records) == (0, restored) and counted_exactly(rig, 3)


def test_a_standby_takes_over_the_partitions_that_its_input_has_gained():
    rig = group(2, partitions=2, standbys=1)
    rig.broker.add_partitions("in", 4)
    add_one(rig, seconds=15)
    kill(rig, rig.workers[0])
    add_one(rig, seconds=6)
    assert counted_exactly(rig, 3)


def far_behind(monkeypatch, keys, size, **settings):
    """A worker that runs one slot, and has yet to follow so many entries of the other. Its own records take 5 ms."""
    # On Kafka, the consumer's buffer keeps a read small.
    monkeypatch.setattr("thalweg.runtime.formats.topic_io.READ_AT_ONCE", 20)
    app = Topology("app")
    app.stream(IN).aggregate(str, lambda *_: "x" * size, name="text")
    app.stream(Topic("slow", key=str, value=int)).peek(lambda _: rig.clock.advance(5)).to(OUT)
    rig = Rig(app, 2, ("in", "out", "slow"), standbys=1, **settings)
    owner, follower = rig.start(), rig.start()
    rig.run(3)
    (number,) = follower.standbys.copies
    for key in islice((key for key in map(str, count()) if partition_for(key.encode(), 2) == number), keys):
        rig.send(key, 1)
    while owner.poll(may_wait=False):
        pass
    owner.commit()
    return rig, follower


def test_following_gets_a_third_of_a_busy_workers_time(monkeypatch):
    rig, follower = far_behind(monkeypatch, 2000, 1)
    followed = []
    monkeypatch.setattr(WorkerMetrics, "note_followed", lambda _, n: (followed.append(n), rig.clock.advance(5 * n)))
    (own,) = follower.slots.running
    rig.send(next(key for key in KEYS if partition_for(key.encode(), 2) == own), *range(5000), topic="slow")
    while len(rig.written()) < 2000:
        follower.poll(may_wait=False)
    assert 0.2 < sum(followed) / (sum(followed) + len(rig.written())) < 0.4


def test_following_gathers_no_more_changes_than_its_share_of_memory(monkeypatch):
    rig, follower = far_behind(monkeypatch, 1500, 10_000, memory=128 * MIB)
    sizes, write = [], MemoryDisk.write

    def measured(disk, changes, **options):
        changes = list(changes)
        sizes.append(sum(len(value) for _, value in changes))
        write(disk, changes, **options)

    monkeypatch.setattr(MemoryDisk, "write", measured)
    rig.run(2)
    assert sum(sizes) > 15_000_000 and max(sizes) <= MemoryBudget.of(128 * MIB).reader + 20 * 10_100
    assert follower.ownership.settled
