"""Work does not grow with partitions that have nothing to do, and watermarks hurry only when that releases results."""

import random
from collections import Counter

import pytest

from tests.runtime.rig import IN, OUT, Rig, summing
from tests.support.sleep_audit import audit_sleepers
from thalweg.broker.interface import Partition
from thalweg.core.watermarks import Watermark, WatermarkStatus
from thalweg.dsl import Processor, Session, Topology, Tumbling, hours, minutes, seconds
from thalweg.runtime.formats import frames
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.slot.task import Task
from thalweg.state.stores import CacheSizes


def regrouped(hops=3, **source):
    app = Topology("app")
    rows = app.stream(IN, **source)
    for hop in range(hops):
        rows = rows.group_by(str, key=str, name=f"by{hop}")
    return app, rows


def windowed(window, hops=3, **source):
    app, rows = regrouped(hops, **source)
    rows.window(window).count(name="count").map(lambda result: result.value).to(OUT)
    return app


def started(app, partitions, workers=1, seconds=8):
    rig = Rig(app, partitions)
    for _ in range(workers):
        rig.start()
    rig.run(seconds)
    return rig


def frames_in(rig, hop=0):
    return [frames.unpack(record.value, "") for record in rig.broker.written(f"app.by{hop}.repartition")]


def send_everywhere(rig, partitions, time):
    for partition in range(partitions):
        rig.send("k", 1, partition=partition, time=time)


def seconds_until(rig, is_done):
    began = rig.clock.elapsed()
    while not is_done() and rig.clock.elapsed() < began + 30:
        rig.run(0.1)
    return rig.clock.elapsed() - began


@pytest.fixture
def calls(monkeypatch):
    counted = Counter()

    def count(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: counted.update([name]) or method(*args))

    for name in ("process", "tick", "before_commit"):
        count(Task, name)
    count(Slot, "checkpoint")
    return counted


def test_an_idle_app_visits_no_task_and_cuts_no_slot(calls):
    rig = started(windowed(Tumbling(seconds(1))), 12)
    rig.send("k", 1)
    rig.run(30)
    assert calls["process"] and calls["checkpoint"]
    calls.clear()
    rig.run(10)
    assert not calls


def test_a_record_costs_no_more_among_ten_times_the_partitions(calls):
    def cost(partitions):
        app, rows = regrouped(idle_after=None)
        rows.count(name="count").to(OUT)
        rig = started(app, partitions)
        rig.send("k", 1, time=5)
        rig.run(20)
        committed = []
        commit = rig.workers[0]._committer.commit
        rig.workers[0]._committer.commit = lambda cut, *rest: committed.append(cut) or commit(cut, *rest)
        calls.clear()
        rig.send("k", 1, time=5)  # It moves no watermark.
        rig.run(5)
        assert rig.totals() == {"1": 2}
        return calls.total(), sum(len(cut.slots) for cut in committed), sum(len(cut.offsets) for cut in committed)

    for narrow, wide in zip(cost(4), cost(40), strict=True):
        assert 0 < wide <= 1.5 * narrow


def test_a_slot_that_starts_does_not_make_the_others_write_their_progress():
    rig = started(summing(), 6, seconds=13)
    before = len(rig.broker.written("app.progress"))
    rig.workers[0].slots.release([5])
    rig.run(8)
    assert len(rig.workers[0].slots.running) == 6
    assert len(rig.broker.written("app.progress")) == before + 1


class Alarm(Processor[str, int, int]):
    def on_record(self, value, ctx):
        if value == 7:
            ctx.set_timer("alarm", at=11_000)

    def on_timer(self, name, ctx):
        ctx.emit(1)


def with_a_timer(**source):
    app, rows = regrouped(**source)
    rows.process(Alarm(), name="alarm").to(OUT)
    return app


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("pause", [0.6, 1.1])
@pytest.mark.parametrize(
    "make",
    [
        lambda **source: windowed(Tumbling(seconds(1)), **source),
        lambda **source: windowed(Session(seconds(1)), **source),
        with_a_timer,
    ],
    ids=["tumbling", "session", "timer"],
)
def test_a_result_that_waits_for_time_passes_three_shuffles_as_fast_as_a_row(make, pause, workers):
    rig = started(make(idle_after=None), 4, workers)
    rig.send("k", 7, partition=0, time=10_000)
    send_everywhere(rig, 4, 10_001)
    rig.run(pause)
    before, rows = len(rig.written()), sum(len(frame.keys) for frame in frames_in(rig, 2))
    send_everywhere(rig, 4, 11_500)
    seconds_until(rig, lambda: sum(len(frame.keys) for frame in frames_in(rig, 2)) >= rows + 4)
    assert before == 0
    assert seconds_until(rig, lambda: "7" in rig.totals()) < 0.35


def test_a_window_after_a_step_that_holds_time_back_closes_at_once_too():
    app, rows = regrouped(1, idle_after=None)
    minutely = rows.window(Tumbling(minutes(1))).count(name="minutely").group_by(lambda _: "all", key=str, name="all")
    minutely.window(Tumbling(hours(1))).count(name="hourly").map(lambda result: result.value).to(OUT)
    rig = started(app, 4)
    send_everywhere(rig, 4, 3_599_000)
    rig.run(0.3)
    send_everywhere(rig, 4, 3_600_001)
    assert seconds_until(rig, rig.written) < 0.55


@pytest.mark.parametrize(("partitions", "most_rounds"), [(4, 11), (80, 3)])
def test_watermarks_that_end_no_window_are_broadcast_seldom_but_surely(partitions, most_rounds):
    rig = started(windowed(Tumbling(hours(1)), 1, idle_after=None), partitions)
    send_everywhere(rig, partitions, 1)
    rig.run(1)
    before = len(frames_in(rig))
    for time in range(2, 52):
        rig.send("k", 1, partition=0, time=time)
        rig.run(0.2)
    assert sum(not frame.keys for frame in frames_in(rig)[before:]) <= most_rounds * partitions
    rig.run(5.5)
    assert {slot.inputs[-1].senders[0].time for slot in rig.workers[0].slots.running.values()} == {51}


def test_the_clock_alone_hurries_no_watermark_but_for_a_window_s_end():
    rig = started(windowed(Session(minutes(1)), 1, processing_time=True), 2)
    before = rig.workers[0].metrics.commits
    rig.run(10)
    assert 10 <= rig.workers[0].metrics.commits - before <= 31
    rig = started(windowed(Tumbling(seconds(7)), processing_time=True), 2)
    rig.send("k", 1)
    seconds_until(rig, rig.written)
    assert rig.clock.now() % 7000 <= 500


def test_a_partition_that_wakes_is_announced_only_to_readers_that_wait_for_no_other():
    rig = started(windowed(Tumbling(hours(1)), 1), 40, seconds=20)
    before = len(frames_in(rig))
    rig.send("k", 1, partition=0)
    rig.run(0.3)
    assert sum(0 in frame.watermarks and not frame.keys for frame in frames_in(rig)[before:]) >= 40
    before = len(frames_in(rig))
    rig.send("k", 1, partition=1)
    rig.run(0.3)
    assert [(len(frame.keys), list(frame.watermarks)) for frame in frames_in(rig)[before:]] == [(1, [1])]
    rig.run(1)
    assert {slot.inputs[-1].senders[1].status.name for slot in rig.workers[0].slots.running.values()} == {"ACTIVE"}


def test_a_sleeping_task_wakes_when_idle_partitions_stop_holding_it_back():
    rig = started(windowed(Tumbling(seconds(1)), 1, idle_after=seconds(10)), 4, seconds=20)
    rig.send("k", 1, partition=0)
    for _ in range(2):
        rig.run(3)
        rig.send("k", 2, partition=0)
    rig.run(3)
    assert rig.written() == []
    rig.run(1.5)  # Nothing is sent now, and partition 0 is not idle yet.
    assert sorted(rig.written()) == [("1", 1), ("2", 1)]


def test_a_wide_app_passes_the_commit_markers_of_partitions_that_sleep():
    rig = started(windowed(Tumbling(seconds(1))), 40)
    rig.send("k", 1)
    rig.run(40)
    moved = [Partition("app.by2.repartition", number) for number in range(40)]
    offsets = {partition: found.offset for partition, found in rig.broker.committed("app", moved).items()}
    assert offsets == rig.broker.end_offsets(moved)


def progress_records(rig):
    return len(rig.broker.written("app.progress"))


def test_time_passes_through_tasks_that_have_nothing_due_without_a_progress_record_for_each():
    rig = started(windowed(Tumbling(seconds(1)), idle_after=None), 32)
    send_everywhere(rig, 32, 1)
    rig.run(5)
    before = progress_records(rig)
    for second in range(1, 5):
        send_everywhere(rig, 32, 1000 * second + 1)
        rig.run(1)
    assert rig.written() == [("1", 32)] * 4
    # One for each source that has read a record, and as many again every two seconds. Each hop would add 128.
    assert progress_records(rig) - before <= 32 * (4 + 2) + 20


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_time_that_was_passed_on_but_not_committed_is_found_again_after_a_crash(guarantee):
    rig = Rig(windowed(Tumbling(seconds(1)), idle_after=None), 40, guarantee=guarantee)
    worker = rig.start(name="one")
    send_everywhere(rig, 40, 1)
    rig.run(6)
    send_everywhere(rig, 40, 1001)
    seconds_until(rig, rig.written)
    assert any(
        runner.watermark > slot.committed.progress.steps[step.name].watermark
        for slot in worker.slots.running.values()
        for step, runner in slot.runners.items()
        if step.name
    )
    worker.broker.kill()
    rig.workers.remove(worker)
    worker = rig.start(name="two")
    rig.run(15)
    assert {runner.watermark for slot in worker.slots.running.values() for runner in slot.runners.values()} == {1001}
    assert rig.written() == [("1", 40)]


def test_a_step_with_state_commits_each_watermark_that_it_passes_on():
    app, rows = regrouped(1, idle_after=None)
    first = rows.window(Tumbling(seconds(1))).count(name="first").group_by(lambda _: "all", key=str, name="by1")
    first.window(Tumbling(seconds(1))).count(name="second")
    rig = started(app, 32)
    for second in range(3):
        send_everywhere(rig, 32, 1000 * second + 1)
        for _ in range(6):
            rig.run(0.1)
            saved = {
                number: slot.committed.progress.steps["first"] for number, slot in rig.workers[0].slots.running.items()
            }
            told = [each for frame in frames_in(rig, 1) for each in frame.watermarks.items()]
            assert all(watermark.time <= saved[sender].watermark for sender, watermark in told)
    assert max(watermark.time for _, watermark in told) >= 2000


def test_a_batch_measures_the_caches_of_its_own_slot_only(monkeypatch):
    def measurements(partitions):
        rig, measured = started(summing(), partitions, seconds=2), []
        with monkeypatch.context() as patch:
            measure = CacheSizes.of
            patch.setattr(CacheSizes, "of", lambda stores: measured.append(1) or measure(stores))
            send_everywhere(rig, partitions, None)
            rig.run(0.5)
        assert len(rig.written()) == partitions
        return len(measured) / partitions

    assert measurements(40) <= measurements(4)


def test_slots_that_start_one_by_one_do_not_each_broadcast_that_they_have_no_time_yet():
    rig = Rig(windowed(Tumbling(seconds(1)), 1), 40)
    rig.start()
    restorer, step = rig.workers[0].slots.restorer, rig.workers[0].slots.restorer._step
    restorer._step = lambda restore: rig.clock.advance(60) or step(restore)
    seconds_until(rig, lambda: len(rig.workers[0].slots.running) == 40)
    assert rig.clock.elapsed() > 2
    assert len(frames_in(rig)) <= 40


def test_frames_without_rows_are_known_by_their_first_bytes():
    watermarks = {3: Watermark(5, WatermarkStatus.IDLE)}
    (with_rows,) = frames.pack(frames.Frame([b"k"], [b"v"], [1], [0], [0], [None]).rows(), watermarks, [], [])
    assert frames.has_only_watermarks(frames.pack_watermarks(watermarks))
    assert not any(map(frames.has_only_watermarks, [with_rows, b"", None]))


@pytest.mark.parametrize("seed", range(6))
def test_no_watermark_sticks_however_partitions_idle_and_workers_fail(seed):
    rng = random.Random(seed)
    partitions, age = rng.choice([2, 3, 5]), rng.choice([0, 2 * 3_600_000])
    app, rows = regrouped(2, idle_after=seconds(2))
    first = rows.window(rng.choice([Tumbling, Session])(seconds(1))).count(name="first")
    first.group_by(lambda _: "all", key=str, name="all").window(Tumbling(hours(1))).count(name="second")
    rig, latest = started(app, partitions, 2, seconds=1), 0
    for _ in range(60):
        if (chance := rng.random()) < 0.4:
            latest = rig.clock.now() - age
            rig.send("k", rng.randrange(9), partition=rng.randrange(partitions), time=latest)
        elif chance < 0.46:
            rig.workers.pop(0).broker.kill()
            rig.start(name=f"after-{rig.clock.now()}")
        rig.run(rng.choice([0.1, 0.1, 0.3, 1.5]))
        for worker in rig.workers:
            audit_sleepers(worker)
    rig.run(25)
    slots = [slot for worker in rig.workers for slot in worker.slots.running.values()]
    saved = [slot.committed.progress.steps for slot in slots]
    assert [(each["first"].watermark, each["second"].status.name) for each in saved] == [(latest, "IDLE")] * partitions


def test_the_slots_of_a_worker_that_runs_none_yet_start_together():
    rig = Rig(summing(), 40)
    worker = rig.start()
    step = worker.slots.restorer._step
    worker.slots.restorer._step = lambda restore: rig.clock.advance(10) or step(restore)
    while not worker.slots.running:
        rig.clock.advance(100)
        worker.poll(may_wait=False)
    assert len(worker.slots.running) == 40
