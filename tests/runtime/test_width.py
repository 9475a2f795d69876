"""Work does not grow with partitions that have nothing to do, and watermarks hurry only when that releases results."""

from collections import Counter

import pytest

from tests.runtime.rig import IN, OUT, Rig, summing
from thalweg.broker.interface import Partition
from thalweg.dsl import Processor, Session, Topology, Tumbling, hours, minutes, seconds
from thalweg.runtime.formats import frames
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.slot.task import Task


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
