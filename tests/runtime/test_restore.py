"""Disks and changelogs in every state in which a new owner may find them."""

import pytest

from tests.runtime.rig import CHANGELOG, IN, OUT, Rig, summing
from tests.support.broker_world import Events
from thalweg.broker.interface import GroupConfig, GroupOffset, Partition, Records
from thalweg.core.errors import FormatError
from thalweg.core.time import HOUR
from thalweg.dsl import Topic, Topology
from thalweg.runtime.deployment.reset import forget
from thalweg.runtime.formats import topic_io
from thalweg.state.memory import MemoryDisks
from thalweg.state.rocks import RocksDisks


def with_history(disks=None, **options):
    rig = Rig(summing(), **options)
    first = rig.start(disks)
    for key in "abc":
        rig.send(key, 3)
        rig.run(0.3)
    rig.stop(first)
    return rig


def goes_on(rig, disks=None):
    worker = rig.start(disks)
    for key in "abc":
        rig.send(key, 10)
    rig.run(2)
    assert [rig.totals()[key] for key in "abc"] == [13, 13, 13]
    return worker


def open_transaction(rig, timeout=60.0):
    stranger = rig.broker.writer(2**20, "stranger", timeout)
    stranger.begin()
    stranger.send(CHANGELOG.topic, Records([b"\x01\x00a"], [b"\x63"], [rig.clock.now()]), 0)
    return stranger


def test_a_kept_disk_replays_nothing_and_a_lost_one_everything():
    rig = with_history(disks := MemoryDisks())
    assert goes_on(rig, disks).metrics.restored_records == 0
    assert goes_on(with_history()).metrics.restored_records == 3


def test_a_changelog_that_ends_in_an_aborted_batch_or_has_holes_restores():
    rig = with_history()
    open_transaction(rig).abort()
    rig.broker.compact(drop_tombstones=True)
    goes_on(rig)


def test_a_log_that_compaction_has_emptied_restores():
    app, rows = Topology("app"), Topic("in", key=str, value=int)
    app.table(rows, name="total").to(OUT)
    rig = Rig(app)
    first = rig.start()
    rig.send("a", 1)
    rig.run()
    rig.broker.writer(2**20).send("in", Records([b"a"], [None], [rig.clock.now()]))
    rig.run()
    rig.stop(first)
    rig.broker.compact(drop_tombstones=True)
    second = rig.start()
    rig.run()
    assert (second.metrics.restored_records, second.look_up("total", b"a", 0)) == (0, None)


@pytest.mark.parametrize("commits_between", [False, True])
def test_a_key_that_was_put_deleted_and_put_again_is_restored_with_its_last_value(commits_between):
    app = Topology("app")
    app.table(IN, name="total").to(OUT)
    rig = Rig(app)
    first = rig.start()
    rig.send("others", *range(100))  # So that batches have grown to take the rest as one batch.
    rig.run()
    for values in ([b"1", b"1"], [None, b"2"], [b"3", None]):
        rig.broker.writer(2**20).send("in", Records([b"kept", b"gone"], values, [rig.clock.now()] * 2))
        rig.run(commits_between)
    rig.run()
    rig.stop(first)
    second = rig.start()
    rig.run()
    assert [second.look_up("total", key, 0) for key in (b"kept", b"gone")] == [3, None]


def test_a_restore_waits_behind_an_open_transaction_while_other_slots_commit():
    rig = Rig(summing(), partitions=2, poll_timeout=5.0)
    first = rig.start()
    rig.run()
    stranger = open_transaction(rig)
    rig.send("k", 5, partition=0)
    rig.run()
    rig.stop(first)
    second = rig.start()
    rig.send("k", 1, partition=0)
    rig.send("other", 1, partition=1)
    rig.run(35)  # more than three times both the transaction and the poll time-out
    assert (rig.totals(), list(second.slots.restorer.restores), second.metrics.rebalances) == (
        {"k": 5, "other": 1},
        [0],
        1,
    )
    stranger.abort()
    rig.run()
    assert rig.totals()["k"] == 6


def pending_offsets(rig, timeout):
    member = rig.broker.join(GroupConfig("app", "app.slots", "stranger", 45.0, 300.0, None), Events())
    rig.clock.advance(100)
    member.poll()
    stranger = rig.broker.writer(2**20, "stranger", timeout)
    stranger.begin()
    stranger.send_offsets({Partition("in", 0): GroupOffset(0)}, member)
    member.close()
    return stranger


@pytest.mark.parametrize("leave_open", [open_transaction, pending_offsets])
def test_a_restore_that_a_transaction_holds_up_for_too_long_says_so(leave_open, caplog):
    rig = with_history()
    stranger = leave_open(rig, timeout=900.0)
    worker = rig.start()
    rig.run(35)
    assert (worker.slots.running, worker.health.problems) == ({}, [])
    rig.run(10)
    (trouble,) = worker.health.problems
    assert trouble.startswith("slots [0] cannot be restored: a transaction is still open")
    assert "find-hanging" in trouble and "may have been committed" in trouble
    assert caplog.messages.count(trouble) == 1
    rig.run(150)  # By now the restore has begun again.
    assert worker.health.problems == [trouble]
    stranger.abort()
    rig.run(5)
    assert (list(worker.slots.running), worker.health.problems) == ([0], [])


def test_a_restore_that_is_cut_short_claims_no_more_than_it_applied(monkeypatch):
    monkeypatch.setattr(topic_io, "READ_AT_ONCE", 1)
    rig, disks = with_history(), MemoryDisks()
    interrupted = rig.start(disks)
    while not interrupted.metrics.restored_records:
        interrupted.poll(may_wait=False)
    rig.stop(interrupted)
    assert goes_on(rig, disks).metrics.restored_records == 2


def test_instances_that_join_during_a_slow_restore_all_settle(monkeypatch):
    monkeypatch.setattr(topic_io, "READ_AT_ONCE", 1)
    rig = Rig(summing(), partitions=4)
    first = rig.start()
    for number in range(200):
        rig.send(str(number), 1)
    rig.run(2)
    rig.stop(first)
    for _ in range(4):
        rig.start()
        rig.run(0.2)
    for number in range(200):
        rig.send(str(number), 1)
    rig.run(5)
    assert set(rig.totals().values()) == {2}
    assert [len(worker.slots.running) for worker in rig.workers[1:]] == [1, 1, 1, 1]


def test_a_damaged_disk_is_rebuilt(tmp_path, caplog):
    rig = with_history(RocksDisks(tmp_path, 2**24))
    for table in tmp_path.glob("slot-0/*.sst"):
        table.write_bytes(b"\xaa" * 20 + table.read_bytes()[20:])
    rig.stop(goes_on(rig, RocksDisks(tmp_path, 2**24)))
    assert "rebuilding" in caplog.text


def test_no_disk_survives_a_reset_as_state(caplog):
    rig = with_history(disks := MemoryDisks())
    forget(rig.broker, rig.workers[0].layout.plan, rig.clock)
    other = rig.start()
    rig.send("z", *range(20))  # so that the old disk's offset lies inside the new changelog
    rig.run(2)
    rig.stop(other)
    assert goes_on(rig, disks).metrics.restored_records >= 4
    assert "from before a reset" in caplog.text


def test_a_disk_that_may_have_missed_a_tombstone_is_rebuilt():
    app = Topology("app")
    app.table(IN, name="total")
    rig, disks = Rig(app, poll_timeout=1e9), MemoryDisks()
    first = rig.start(disks)
    rig.send("a", 1)
    rig.run()
    rig.stop(first)
    second = rig.start()
    rig.broker.writer(2**20).send("in", Records([b"a"], [None], [rig.clock.now()]))
    rig.run()
    rig.stop(second)
    rig.clock.advance(25 * HOUR)
    rig.broker.compact()
    third = rig.start(disks)
    rig.run()
    assert third.look_up("total", b"a", 0) is None


@pytest.mark.parametrize("topic", ["app.total.changelog", "app.progress"])
def test_a_stranger_s_record_in_an_internal_topic_is_a_clear_stop(topic):
    rig = with_history()
    rig.broker.writer(2**20).send(topic, Records([b"what"], [b"ever"], [rig.clock.now()]), 0)
    with pytest.raises(FormatError, match=f"'{topic}' partition 0, offset"):
        goes_on(rig)
