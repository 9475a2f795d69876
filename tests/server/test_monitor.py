"""The arithmetic of the figures, with clocks that the tests move."""

import asyncio
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from thalweg.broker.errors import AbortError, UnavailableError
from thalweg.broker.interface import Partition
from thalweg.core.clock import ManualClock
from thalweg.dsl import Topic, Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime import activity
from thalweg.runtime.formats.progress import InputProgress, Progress
from thalweg.runtime.settings import Settings
from thalweg.runtime.slot.event_loop import EventLoop
from thalweg.runtime.worker.health import Health
from thalweg.server.status.history import Plots
from thalweg.server.status.monitor import Monitor
from thalweg.server.status.status import Facts, status_of
from thalweg.server.telemetry.metrics import PrometheusMetrics
from thalweg.server.telemetry.report import Point, Report, SlotReport, StandbyReport, StepCounts

START = 1_900_000_000_000


@pytest.fixture
def timed(monkeypatch):
    """An `Activity`, and a function that lets time pass."""
    times = SimpleNamespace(wall=0.0, cpu=0.0, queued=0.0)
    monkeypatch.setattr(activity, "_seconds_queued", lambda: times.queued)
    monkeypatch.setattr(activity, "time", SimpleNamespace(monotonic=lambda: times.wall, thread_time=lambda: times.cpu))

    def spend(wall, cpu=0.0, queued=0.0):
        times.wall, times.cpu, times.queued = times.wall + wall, times.cpu + cpu, times.queued + queued

    return activity.Activity(), spend


def test_all_of_the_work_is_busy_but_only_the_cpu_time_of_a_wait(timed):
    timer, spend = timed
    with timer.working():
        spend(2)
        assert timer.spent() == (2, 0)
        with timer.on_kafka():
            spend(0.25, cpu=0.125)
    with timer.waiting():
        spend(5, cpu=0.5)
    assert timer.spent() == (2.625, 0)


@pytest.mark.parametrize(("backlog", "wait", "backpressure"), [(False, 0.25, 0), (True, 0.25, 0.25), (False, 8, 7.5)])
def test_a_wait_for_kafka_is_backpressure_if_records_wait_or_it_lasts(timed, backlog, wait, backpressure):
    timer, spend = timed
    timer.note_backlog(backlog)
    spend(wait)
    assert timer.spent() == (0, backpressure)


def test_waiting_for_a_core_is_busy_and_no_backpressure(timed):
    timer, spend = timed
    timer.note_backlog(True)
    with timer.working():
        spend(4, cpu=1, queued=3)
    spend(4, cpu=1, queued=2)
    with timer.waiting():
        assert timer.spent() == (7, 1)


def test_other_threads_are_not_timed(timed):
    timer, spend = timed

    def write():
        with timer.on_kafka():
            spend(3)

    with timer.working():
        (thread := threading.Thread(target=write)).start()
        thread.join()
    assert timer.spent() == (3, 0)


def test_repeated_aborts_stay_trouble_though_commits_get_through_between_them():
    health = Health(clock := ManualClock(START), Settings())

    def abort_and_commit():
        health.note_abort(error := AbortError("the transaction timed out"))
        health.note_failure(error)
        health.note_commit()

    abort_and_commit()
    assert health.problems == []
    clock.sleep(20)
    abort_and_commit()
    clock.sleep(39)
    assert health.problems == [
        "it keeps aborting: 2 times in the last 3 minutes, the last because the transaction timed out"
    ]
    clock.sleep(2)
    assert (health.problems, health.recent_aborts) == ([], 2)
    clock.sleep(180)
    abort_and_commit()
    assert (health.problems, health.recent_aborts) == ([], 1)


class Scene:
    """A monitor of one made-up worker, whose input gains 100 records a second."""

    def __init__(self):
        app = Topology("watched")
        app.stream(Topic("in", key=str, value=int)).to(Topic("out", key=str, value=int))
        self.plan, self.clock, self.is_down = plan_of(app), ManualClock(START), False
        self.now = Report(name="a", slot_count=1, owned=[0], standbys={1: StandbyReport(0, 100, True)})
        self.monitor = Monitor(self.plan, [self], self, self.clock)

    def report(self):
        return self.now

    def unreachable_for(self):
        return 0.0

    def end_offsets(self, partitions, timeout):
        if self.is_down:
            raise UnavailableError("no answer")
        return {Partition("in", 0): round(100 * self.clock.elapsed())}

    def keeping_up(self, report):
        read = report.counts_of("in").entered + 100
        return replace(
            report,
            uptime=report.uptime + 1,
            busy_seconds=report.busy_seconds + 0.25,
            counts={"in": StepCounts(read, read)},
            slots={0: SlotReport(Progress({"in": InputProgress(read)}), ["in"])},
        )

    def run(self, seconds, change):
        for _ in range(seconds):
            self.clock.sleep(1)
            self.now = change(self.now)
            self.monitor.ask_ends(self.monitor.inputs())
            self.monitor.sample()
        return status_of(self.plan, Facts(reports=self.monitor.reports()), self.clock.now())

    def metric(self, name):
        families = PrometheusMetrics(self.plan, self.monitor.reports()).collect()
        return [sample.value for family in families for sample in family.samples if sample.name == f"thalweg_{name}"]


def test_a_frozen_process_has_no_rate_an_unknown_busy_a_growing_lag_and_no_warm_standby():
    scene = Scene()
    status = scene.run(20, scene.keeping_up)
    assert (status.throughput.in_per_second, status.workers[0].busy, scene.metric("lag_records")) == (100, 0.25, [0])
    assert scene.metric("standbys_warm") == [1]
    status = scene.run(12, lambda report: report.aged(1))
    assert (status.throughput.in_per_second, status.workers[0].busy, status.age) == (0, None, 12_000)
    assert (status.latency.age, status.history[-2].lag, status.history[-2].lag_known) == (12_000, 1100, True)
    assert [scene.metric(name) for name in ("busy_ratio", "lag_records", "standbys_warm")] == [[], [1200], [0]]


def test_a_slot_that_is_going_back_to_its_last_commit_keeps_its_lag_and_one_that_has_gone_does_not():
    scene = Scene()
    scene.run(3, scene.keeping_up)
    scene.run(2, lambda report: replace(report, slots={}))
    assert scene.metric("lag_records") == [200]
    scene.run(1, lambda report: replace(report, owned=[]))
    assert scene.metric("lag_records") == []


def test_a_lag_is_unknown_once_kafka_has_not_said_where_the_input_ends():
    scene = Scene()
    scene.run(3, scene.keeping_up)
    scene.is_down = True
    history = scene.run(7, scene.keeping_up).history
    assert (scene.metric("lag_records"), history[0].lag_known, history[-2].lag_known) == ([], True, False)


def test_a_worker_that_has_started_again_has_no_negative_rate():
    scene = Scene()
    scene.run(20, scene.keeping_up)
    scene.now = Report(name="a", restarts=1, slot_count=1, owned=[0])
    status = scene.run(2, scene.keeping_up)
    assert (status.throughput.in_per_second, status.workers[0].busy) == (100, 0.25)
    assert {point.in_per_second for point in status.history} == {100}


def test_the_plots_keep_the_past_of_a_worker_that_has_gone_and_know_when_a_slot_is_left_out():
    def report(name, seconds):
        points = [Point(START + 1000 * second, in_per_second=10, lag=5, slots=1) for second in range(seconds + 1)]
        return Report(name=name, slot_count=2, history=points)

    history = Plots()
    history.plotted([report("a", 1), report("b", 1)], 10, START + 1000)
    points = history.plotted([report("a", 6)], 700, START + 6000)
    shown = [(point.in_per_second, point.lag if point.lag_known else None) for point in points]
    assert shown == [(20, 10)] * 4 + [(10, None)] * 2 + [(10, 700)]


def test_an_async_step_fills_the_worker_only_while_all_its_permits_are_in_use():
    loop = EventLoop([])
    permits, seen = loop.permits(Mock(concurrency=2)), []

    async def call_twice():
        async with permits:
            seen.append(loop.is_saturated)
            async with permits:
                seen.append(loop.is_saturated)
            seen.append(loop.is_saturated)

    asyncio.run(call_twice())
    assert (seen, permits.locked()) == ([False, True, False], False)
