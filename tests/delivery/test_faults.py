"""Delivery through crashes, outages, hand-overs and the commands that move state, on the broker in memory."""

import logging
import os
import random
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest

from tests.delivery.destinations import copying, counting, rig_of
from tests.scaling.moving import loaded, rescaled, saved
from thalweg.broker.interface import Partition, TopicInfo
from thalweg.broker.memory.process import Killed
from thalweg.core.errors import ThalwegError
from thalweg.dsl import DeadLetter, OutageError
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.partial_reset import PartialReset, kept_steps
from thalweg.runtime.deployment.reset import forget, undelivered_rows
from thalweg.runtime.formats.progress import PROGRESS, LaneProgress
from thalweg.server.telemetry.reporter import Reporter

TOPIC = Partition("app.out.delivery", 0)
SEEDS = range(int(os.environ.get("THALWEG_SEEDS", 6)))


def log_start(rig):
    return rig.broker.start_offsets([TOPIC])[TOPIC]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_row_arrives_once_and_in_order_or_is_one_dead_letter(seed):
    """Workers die at any request, freeze, come and go, while the destination fails before and after its writes."""
    chance, (rig, ledger) = random.Random(seed), rig_of(copying, partitions=3, on_error=DeadLetter("letters"))
    rig.settings = replace(rig.settings, session_timeout=2.0, transaction_timeout=2.0)
    ledger.refuses, sent, frozen, is_calm = lambda key, value: value % 7 == 3, 0, set(), False

    names = count()

    def fault(moment):
        if not is_calm and chance.random() < 0.15:
            raise OutageError(moment)

    def start():
        worker = rig.start(name=f"{next(names)}-worker")

        def hook(call, when):
            if not is_calm and call.startswith("writer.") and chance.random() < 0.004:
                worker.broker.kill()

        worker.broker.set_hook(hook)

    ledger.fault = fault
    for step in range(500):
        if is_calm := step >= 300:
            for worker in frozen:
                worker.broker.thaw()
            frozen.clear()
        else:
            for _ in range(chance.randrange(3)):
                rig.send(f"key-{sent % 10}", sent)
                sent += 1
            if rig.workers and chance.random() < 0.03:
                worker = chance.choice(rig.workers)
                frozen ^= {worker}
                (worker.broker.freeze if worker in frozen else worker.broker.thaw)()
            elif (awake := [each for each in rig.workers if each not in frozen]) and chance.random() < 0.01:
                chance.choice(awake).leave()
        if len(rig.workers) < 2:
            start()
        rig.clock.advance(100)
        for worker in [each for each in rig.workers if each not in frozen]:
            with suppress(Killed):
                for _ in range(chance.randrange(1, 4)):
                    worker.poll(may_wait=False)
                if not worker.stopping:
                    continue
                worker.close(commit=True)
            rig.workers.remove(worker)
    sound = [number for number in range(sent) if number % 7 != 3]
    assert ledger.by_key() == {f"key-{key}": [n for n in sound if n % 10 == key] for key in range(10)}
    assert sorted(number for _, number in rig.written("letters")) == list(range(3, sent, 7))
    assert undelivered_rows(rig.broker, plan_of(rig.app)) == {}


def test_an_outage_is_shown_with_its_lag_and_nothing_undelivered_is_purged(caplog):
    caplog.set_level(logging.INFO, "thalweg")
    rig, ledger = rig_of(copying, partitions=1)
    worker = rig.start()
    rig.send("a", 1, 2)
    rig.run(2)
    (delivered,), ledger.is_down = ledger.positions.values(), True
    rig.send("a", 3, 4, 5)
    rig.run(40)
    assert log_start(rig) == delivered > 0
    assert caplog.text.count("with 3 rows kept in Kafka: the ledger is away") == 2

    rig.stop(worker)
    reporter = Reporter(rig.start())
    rig.send("a", 6)
    rig.run(20)
    reporter.after_poll()
    assert log_start(rig) == delivered
    assert (reporter.report().deliveries["out"].waiting, len(reporter.report().troubles)) == (4, 1)
    assert reporter.report().deliveries["out"].outage_seconds > 15

    ledger.is_down = False
    rig.run(20)
    reporter.after_poll()
    assert ledger.by_key() == {"a": [1, 2, 3, 4, 5, 6]}
    assert [log_start(rig)] == list(ledger.positions.values())
    assert (reporter.report().deliveries["out"].waiting, reporter.report().deliveries["out"].delivered) == (0, 4)
    assert not reporter.report().troubles
    assert "answers again" in caplog.text


def outage_seconds(rig, reporter, seconds):
    """Runs for so long, and returns what was reported after each poll."""
    worker, seen, until = reporter._worker, [], rig.clock.elapsed() + seconds
    while rig.clock.elapsed() < until:
        rig.clock.advance(100)
        worker.poll(may_wait=False)
        reporter.after_poll()
        seen.append(reporter.report().deliveries["out"].outage_seconds)
    return seen


@pytest.mark.parametrize("hangs", [False, True])
def test_an_outage_outlasts_an_abort_and_ends_with_an_answer(caplog, monkeypatch, hangs):
    caplog.set_level(logging.INFO, "thalweg")
    rig, ledger = rig_of(copying, partitions=1)
    entered, released = threading.Event(), threading.Event()
    if hangs:
        rig.tuning = replace(rig.tuning, call_polls=None)
        ledger.fault = lambda moment: (entered.set(), released.wait(120))
    reporter = Reporter(worker := rig.start())
    rig.run(2)
    ledger.is_down = not hangs
    rig.send("a", 1)
    while hangs and not entered.wait(0.001):
        rig.run(0.1)
    seen = outage_seconds(rig, reporter, 25)[-1:]

    worker._on_evicted()
    with monkeypatch.context() as slowed:
        slowed.setattr(worker.slots, "restore", lambda wait: (False, False))
        seen += outage_seconds(rig, reporter, 5)
        assert not worker.slots.running
        assert "with 1 row kept" in reporter.report().troubles[-1]
    seen += outage_seconds(rig, reporter, 5)
    assert worker.slots.running
    assert seen == sorted(seen) and (seen[0], seen[-1]) == pytest.approx((25, 35), abs=2)
    assert "answers again" not in caplog.text

    ledger.is_down = False
    released.set()
    while not ledger.rows or worker.deliveries.problems:
        rig.run(0.1)
    assert outage_seconds(rig, reporter, 2)[-1] == 0
    assert caplog.text.count("answers again") == 1


def test_a_worker_that_has_given_up_its_slots_has_no_outage_and_claims_no_answer(caplog):
    caplog.set_level(logging.INFO, "thalweg")
    rig, ledger = rig_of(copying, partitions=1)
    reporter, ledger.is_down = Reporter(worker := rig.start()), True
    assert outage_seconds(rig, reporter, 5)[-1] > 2
    worker.slots.release([0])
    for seconds in (1, 300):
        rig.clock.advance(1000 * seconds)
        worker.deliveries.poll()
        reporter.after_poll()
        assert (reporter.report().deliveries["out"].outage_seconds, reporter.report().troubles) == (0, [])
        assert worker.deliveries.are_done(patience=1)
    assert "no longer waits for the destination" in caplog.text
    assert "answers again" not in caplog.text


def test_a_call_that_hangs_holds_up_neither_the_worker_nor_its_stop():
    rig, ledger = rig_of(copying, partitions=1)
    rig.tuning, entered, released = replace(rig.tuning, call_polls=None), threading.Event(), threading.Event()
    ledger.fault = lambda moment: (entered.set(), released.wait(120))
    worker = rig.start()
    rig.send("a", 1)
    while not entered.wait(0.001):
        rig.run(0.1)
    rig.send("a", 2, 3)
    rig.run(12)
    assert "with 3 rows kept in Kafka: a call has not returned" in worker.deliveries.problems[0]
    rig.stop(worker)
    assert not ledger.rows
    released.set()


def test_a_stop_delivers_its_last_commit():
    rig, ledger = rig_of(copying, partitions=1)
    worker = rig.start(commit_interval=4.0, transaction_timeout=60.0)
    rig.run(5)
    rig.send("a", 1)
    worker.poll(may_wait=False)
    assert not ledger.rows
    rig.stop(worker)
    assert ledger.rows == [("a", 1)]
    assert undelivered_rows(rig.broker, plan_of(rig.app)) == {}


def test_a_destination_that_goes_back_gets_the_rows_again_while_kafka_has_them():
    rig, ledger = rig_of(copying, partitions=1)
    rig.start()
    rig.send("a", 1)
    rig.run(2)
    backup = list(ledger.rows), dict(ledger.positions)
    rig.send("a", 2)
    rig.run(2)
    ledger.rows, ledger.positions = backup
    rig.send("a", 3)
    rig.run(2)
    assert ledger.by_key() == {"a": [1, 2, 3]}


@pytest.mark.parametrize("remedy", ["accept", "reset"])
def test_a_destination_that_lacks_purged_rows_stops_the_app(remedy):
    rig, ledger = rig_of(copying, partitions=1)
    rig.send("a", 1)
    rig.catch_up()
    ledger.rows, ledger.positions = [], {}
    rig.send("a", 2)
    with pytest.raises(ThalwegError, match=r"gone back to a backup.*--accept-change out.*thalweg reset"):
        rig.catch_up()
    rig.workers[0].close(commit=False)
    if remedy == "reset":
        forget(rig.broker, plan_of(rig.app), rig.clock)
    rig.catch_up(accepted_changes=frozenset({"out"} if remedy == "accept" else ()))
    rig.send("a", 3)
    rig.catch_up()
    assert ledger.by_key() == {"a": [2, 3] if remedy == "accept" else [1, 2, 3]}


def with_rows_waiting(rounds=2):
    """One round is delivered, and the others wait in Kafka."""
    rig, ledger = rig_of(counting)
    for number in range(rounds + 1):
        ledger.is_down = number > 0
        rig.round()
        rig.catch_up()
    assert list(undelivered_rows(rig.broker, plan_of(rig.app)).values()) == [rounds * len(rig.KEYS)]
    return rig, ledger


def test_a_rescale_delivers_what_waits_or_changes_nothing():
    rig, ledger = with_rows_waiting()
    with pytest.raises(OutageError, match=r"the ledger is away\. Nothing is lost; try again"):
        rescaled(rig, 4)
    ledger.is_down = False
    rescaled(rig, 4)
    assert ledger.by_key() == {key: [1, 2, 3] for key in rig.KEYS}
    rig.round()
    rig.catch_up()
    assert ledger.by_key() == {key: [1, 2, 3, 4] for key in rig.KEYS}
    assert [name for name in rig.broker.topic_names() if "delivery" in name] == ["app.out.delivery-2"]


def test_a_snapshot_holds_no_waiting_row_and_goes_on_from_there(tmp_path):
    rig, ledger = with_rows_waiting()
    ledger.is_down = False
    saved(rig, tmp_path / "snapshot")
    forget(rig.broker, plan_of(rig.app), rig.clock)
    loaded(rig, tmp_path / "snapshot")
    rig.round()
    rig.catch_up()
    assert ledger.by_key() == {key: [1, 2, 3, 4] for key in rig.KEYS}


def test_a_reset_that_keeps_a_table_has_its_waiting_rows_delivered_first():
    rig, ledger = with_rows_waiting()
    plan, ends = plan_of(rig.app), rig.broker.end_offsets([Partition("in", 0), Partition("in", 1)])
    assert PartialReset(rig.broker, plan, kept_steps(plan, ["total"]), ends).has_rows_on_the_way()
    ledger.is_down = False
    rig.catch_up()
    reset = PartialReset(rig.broker, plan, kept_steps(plan, ["total"]), ends)
    assert not reset.has_rows_on_the_way()
    reset.carry_out(rig.settings, rig.clock)
    rig.round()
    rig.catch_up()
    assert ledger.by_key() == {key: [1, 2, 3, 4] for key in rig.KEYS}


@pytest.mark.parametrize("guarantee", ["at-least-once", "at-most-once"])
def test_the_other_guarantees_deliver_too(guarantee):
    rig, ledger = rig_of(copying, on_error=DeadLetter("letters"))
    ledger.refuses = lambda key, value: value == 2
    rig.send("a", 1, 2, 3)
    rig.catch_up(guarantee=guarantee)
    assert (ledger.rows, rig.written("letters")) == ([("a", 1), ("a", 3)], [("a", 2)])
    assert undelivered_rows(rig.broker, plan_of(rig.app)) == {}


def test_what_is_stored_keeps_its_form():
    """Under another name a lane would start again at 0, and a progress record that is misread repeats dead letters."""
    rig, _ = rig_of(copying)
    layout = rig.start().layout
    with_id = replace(layout, topics={TOPIC.topic: TopicInfo("an id", 2)})
    assert with_id.lane(TOPIC) == "app.out.delivery.0.08f71949f297a666"
    assert replace(with_id, generation="drawn").lane(TOPIC) == "app.out.delivery.0.e1a028528e647c98"
    stored = b"\x01\x81\xa5lanes\x81\xa1t\x83\xa6offset\x05\xa7waiting\x09\xa7refused\x91\x92\x05\x02"
    assert PROGRESS.decode(stored, "here").lanes == {"t": LaneProgress(5, 9, [(5, 2)])}
