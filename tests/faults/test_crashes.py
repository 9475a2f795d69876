"""Processes that are killed, frozen or stopped, at chosen moments, on a real broker."""

import shutil
import signal
from contextlib import closing

import pytest

from tests.faults.rig import FLAWLESS, GRACE, WIRED_APP, LedgerRig, transactions
from thalweg.broker.interface import Records
from thalweg.broker.partitioner import partition_for
from thalweg.state.rocks import RocksDisks
from thalweg.state.stores import changelog_key

COMMIT_STEPS = ["start", "outputs", "changelogs", "offsets", "commit", "disk", "end"]
LONG_TRANSACTIONS = transactions(120)


def test_a_kill_at_every_step_of_a_commit_loses_and_repeats_nothing(ledger):
    with ledger.load():
        for step in COMMIT_STEPS:
            ledger.trip(ledger.run("a", "--instance-id", "a"), "a", step)
            if step == "commit":
                shutil.rmtree(ledger.folder / "a")
        last = ledger.run("a", "--instance-id", "a")
    assert ledger.finish(last) == FLAWLESS


def test_zombies_and_a_rolling_restart_lose_and_repeat_nothing(ledger):
    instances = {"a": ledger.run("a"), "b": ledger.run("b", *LONG_TRANSACTIONS), "c": ledger.run("c")}
    with ledger.load():
        ledger.wait_for_members(3)
        # It wakes with an open transaction, long after others have committed its slot.
        ledger.trip(instances["a"], "a", "outputs", "SIGSTOP")
        ledger.wait_for_members(2)
        ledger.wait_for_progress()
        instances["a"].popen.send_signal(signal.SIGCONT)
        ledger.wait_for_log(instances["a"], "lost slots")
        ledger.wait_for_members(3)

        # Its offsets are in the transaction, so Kafka lets it commit although its slot has a new owner.
        ledger.trip(instances["b"], "b", "offsets", "SIGSTOP")
        ledger.wait_for_members(2)
        instances["b"].popen.send_signal(signal.SIGCONT)
        ledger.wait_for_log(instances["b"], "lost slots")

        for host in instances:
            ledger.wait_for_members(3)
            instances[host].stop()
            instances[host] = ledger.run(host)
        ledger.wait_for_members(3)
    assert ledger.finish(*instances.values()) == FLAWLESS


@pytest.mark.parametrize(("guarantee", "step"), [("at-least-once", "outputs"), ("at-most-once", "before-outputs")])
def test_a_weaker_guarantee_errs_only_on_its_own_side(tmp_path, kafka, guarantee, step):
    with LedgerRig(tmp_path, kafka.address, guarantee=guarantee, app=WIRED_APP) as ledger:
        with ledger.load():
            for each in (step, "changelogs"):
                ledger.trip(ledger.run("a", "--instance-id", "a"), "a", each)
            last = ledger.run("a", "--instance-id", "a")
        lost, repeated, wrong = ledger.finish(last)
    assert wrong == []
    assert (bool(lost), bool(repeated)) == (guarantee == "at-most-once", guarantee == "at-least-once")


def stored_count(tally, host):
    with closing(RocksDisks(tally.folder / host / tally.name, 2**24).open("slot-0")) as disk:
        return disk.scan(b"tally.count\0", b"tally.count\1", 10)


def test_the_disk_never_leads_kafka_and_a_stop_leaves_no_transaction_open(tally):
    tally.create(["in", "out"], 1)
    idle = tally.run("tally", "a", "--instance-id", "a", *LONG_TRANSACTIONS)
    tally.send("k")
    assert tally.results(1) == {"k": [1]}
    idle.popen.terminate()
    idle.wait(timeout=GRACE)
    committed = stored_count(tally, "a")
    assert len(committed) == 1

    killed = tally.run("tally", "a", "--instance-id", "a", *LONG_TRANSACTIONS)
    tally.trip(killed, "a", "offsets", cause=lambda: tally.send("k"))
    assert stored_count(tally, "a") == committed
    assert not tally.settled(tally.topic("out"))

    (tally.folder / "a.wire").write_text("outputs SIGTERM")
    tally.run("tally", "a", "--instance-id", "a", *LONG_TRANSACTIONS).wait()
    # Markers follow the reply to a commit, but an open transaction would outlast this wait.
    tally.wait_until("the markers", lambda: tally.settled(tally.topic("out")), GRACE)
    assert tally.results(2) == {"k": [1, 2]}
    assert stored_count(tally, "a") != committed


def test_a_restore_waits_for_what_lies_behind_an_open_transaction_and_can_be_stopped(tally):
    tally.create(["in", "out"], 1)
    first = tally.run("tally", "a")
    tally.send("k")
    tally.results(1)
    with closing(tally.broker.writer(2**20, f"{tally.name}.stranger", 120.0)) as stranger:
        stranger.begin()
        stranger.send(f"{tally.name}.tally.count.changelog", Records([changelog_key(0, b"x")], [b"\x01"], [1]), 0)
        stranger.flush()
        tally.send("kkkk")
        tally.results(5)
        first.stop()
        tally.send("k")

        restoring = tally.run("tally", "b")
        tally.wait_for_log(restoring, "assigned slots")
        with pytest.raises(AssertionError, match="waited"):
            tally.wait_until("a restore that ends too soon", lambda: "restored slot" in restoring.log, 2)
        restoring.popen.terminate()
        restoring.wait(timeout=GRACE)

        tally.wait_for_log(tally.run("tally", "b"), "assigned slots")
        stranger.abort()
    assert tally.results(6) == {"k": [1, 2, 3, 4, 5, 6]}


def test_a_restore_that_outlasts_every_time_out_says_why_while_other_slots_commit(tally):
    tally.create(["in", "out"], 2)
    held, free = (next(key for key in "abcdef" if partition_for(key.encode(), 2) == slot) for slot in (0, 1))
    first = tally.run("tally", "a")
    tally.send([held, free])
    tally.results(2)
    first.stop()
    with closing(tally.broker.writer(2**20, f"{tally.name}.stranger", 240.0)) as stranger:
        stranger.begin()
        stranger.send(f"{tally.name}.tally.count.changelog", Records([changelog_key(0, b"x")], [b"\x01"], [1]), 0)
        stranger.flush()
        # The usual short session can lapse on a busy machine, and the slots would be assigned again.
        time_outs = "--kafka", "max.poll.interval.ms=8000", "--kafka", "session.timeout.ms=8000"
        restoring = tally.run("tally", "b", *time_outs)
        tally.wait_for_log(restoring, "slots [0] cannot be restored")  # After 25 s.
        tally.send([held, free])
        assert tally.results(3) == {held: [1], free: [1, 2]}
        assert restoring.log.count("assigned slots") == 1
        stranger.abort()
    assert tally.results(4) == {held: [1, 2], free: [1, 2]}
