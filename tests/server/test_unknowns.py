"""The status claims no more than it knows, least of all of workers that do not report."""

import pytest
from msgspec.structs import replace

from tests.runtime.rig import IN, OUT, Rig
from thalweg.cli.status import _text
from thalweg.dsl import DeadLetter, Topic, Topology, Tumbling, minutes
from thalweg.dsl.topology import plan_of
from thalweg.runtime.ownership.roster import Roster, SlotInfo, StandbyInfo, WorkerInfo
from thalweg.server.status.cluster import ClusterView
from thalweg.server.status.status import Facts, status_of
from thalweg.server.telemetry.report import Report, StandbyReport, StepCounts, Timings
from thalweg.server.telemetry.reporter import Reporter
from thalweg.testing import Driver


@pytest.fixture(scope="module", params=["source", "repartition"])
def status_with(request):
    """Gives the status of an app whose window waits for a backlog in slot 1."""
    app, topic = Topology("app"), Topic("in", key=str, value=int)
    app.stream(topic).group_by(str, key=str, name="moved").window(Tumbling(minutes(1))).count(name="window")
    with Driver(app, partitions=2) as driver:
        for partition, time in enumerate([500_000, 65_000]):
            driver.send(topic, "k", 1, timestamp=time, partition=partition)
        driver.restart()
        worker = driver._worker()
        cluster = ClusterView(worker.broker, worker.layout.plan, 1.0)
        layout, progress, bounds = cluster.layout(), cluster.progress([0, 1]), cluster.input_bounds()
    [behind] = [each for each in bounds if each.number == 1 and (each.topic == "in") == (request.param == "source")]
    bounds[behind] = range(bounds[behind].stop + 1200)
    if request.param == "repartition":
        steps = progress[1].steps
        steps["window"] = replace(steps["window"], watermark=1000)

    def status(owners="ab", reports=(), told_ago=None):
        standbys = [] if told_ago is None else [StandbyInfo("b", 10, 0.5, True).aged(told_ago)]
        slots = {0: SlotInfo(owners[0], standbys, None), 1: SlotInfo(owners[1], [], None)}
        roster = Roster({name: WorkerInfo(name, name, None, None, False) for name in owners}, slots)
        return status_of(layout.plan, Facts(layout, roster, progress, bounds, list(reports)), 600_000)

    return status


def report(name, **figures):
    return Report(name=name, uptime=60, restored=True, **{"standbys_wanted": 0, **figures})


def text(status):
    return "\n".join(_text(status))


def test_figures_that_no_worker_gives_are_marked_as_unknown(status_with):
    none, some, both = (status_with(reports=map(report, names)) for names in ("", "a", "ab"))
    assert (none.losses_known, {step.figures_known for step in none.steps}) == (False, {False})
    assert (both.losses_known, {step.figures_known for step in both.steps}) == (True, {True})
    assert "Not reporting: a, b." in text(none) and "losses are unknown" in text(none)
    assert "Not reporting: b." in text(some) and "cover only the other workers" in text(some)
    assert "report" not in text(both)


@pytest.mark.parametrize(("owners", "busy", "helps"), [("bb", 0.95, True), ("bb", 0.1, False), ("ab", 0.95, False)])
def test_more_workers_are_advised_only_for_a_busy_one_with_slots_to_give(status_with, owners, busy, helps):
    [waiting] = status_with(owners, [report("b", busy=busy)]).waiting
    assert "1,200 m" in waiting.why and waiting.release.startswith("It moves on as they are read.")
    assert ("more workers" in waiting.release) == helps


def test_a_backlog_is_not_said_to_be_read_by_a_worker_that_does_not_report(status_with):
    [waiting] = status_with("bb").waiting
    assert (
        waiting.release == "It moves on if they are read. Worker b does not report, so watch whether the offset grows."
    )


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"told_ago": 30}, "has not been heard from for 30 s"),
        ({"reports": [report("b", silent_for=30, stuck_in="map")]}, "has been stuck for 30 s in map"),
        ({"reports": [report("b", silent_for=30)]}, "has been stuck for 30 s, and cannot say where"),
    ],
)
def test_a_worker_that_has_halted_is_a_problem_and_the_reason_for_the_wait(status_with, facts, words):
    status = status_with(**facts)
    [problem], [waiting] = status.problems, status.waiting
    assert status.state == "troubled" and problem.startswith(f"Worker b {words}")
    assert waiting.why.startswith(f"Partition 1 of 'in' belongs to worker b, which {words}")
    assert "are read" not in waiting.release


def test_the_usual_gap_between_notices_is_no_problem_and_a_report_outweighs_a_longer_one(status_with):
    assert status_with(told_ago=6).state == status_with(told_ago=30, reports=[report("b")]).state == "running"


def test_a_lone_worker_s_standbys_are_said_to_be_missing_or_unknown(status_with):
    assert "No slot has a standby. Whether it should is unknown" in text(status_with("aa"))
    assert "Whether any standby is missing is unknown" in text(status_with(told_ago=1))
    assert text(status_with("aa", [report("a", standbys_wanted=1)])).count("1 missing") == 2
    assert "standby" not in text(status_with("aa", [report("a")]))


@pytest.mark.parametrize(("ago", "warm"), [(5, True), (7.4, True), (7.6, False)])
def test_a_standby_stays_warm_for_as_long_whether_or_not_its_worker_reports(status_with, ago, warm):
    reported = report("b", standbys={0: StandbyReport(10, 500, True)}).aged(ago)
    for status in (status_with(told_ago=ago), status_with(reports=[reported])):
        assert [each.warm for each in status.slots[0].standbys] == [warm]
        assert f"b ({'warm' if warm else 'behind'}, lag 10" in text(status)


@pytest.mark.parametrize(
    ("lag", "staleness", "ago", "shown"),
    [
        (0, 500, 5, "0"),
        (0, 500, 20, "unknown"),
        (7, None, 20, "unknown"),
        (0, 20_000, 0, "unknown"),
        (7, 20_000, 0, "7"),
    ],
)
def test_a_standby_s_lag_is_unknown_once_it_no_longer_looks(status_with, lag, staleness, ago, shown):
    status = status_with(reports=[report("b", standbys={0: StandbyReport(lag, staleness)}).aged(ago)])
    assert [each.lag_known for each in status.slots[0].standbys] == [shown != "unknown"]
    assert f"b (behind, lag {shown}" in text(status)
    assert [each.lag_known for each in status_with(told_ago=ago).slots[0].standbys] == [ago < 8]


def test_the_step_that_a_worker_is_stuck_in_is_the_slowest(status_with):
    working = report("a", recent=Timings(step_seconds={"in": 60.0, "window": 2.0}))
    status = status_with(reports=[working, report("b", silent_for=38, stuck_in="there", stuck_step="window")])
    assert status.slowest_step == status.workers[1].stuck.step == "window"
    assert {step.id: step.share for step in status.steps if step.share} == {"in": 0.6, "window": 0.4}
    assert status_with(reports=[working, report("b", silent_for=38)]).slowest_step == "in"


def test_the_remedy_for_dead_letters_names_the_step_s_own_topic():
    app = Topology("app")
    for name in "ab":
        app.stream(Topic(name, key=str, value=int), on_error=DeadLetter(f"{name}-dead")).count(name=f"{name}-count")
    facts = Facts(reports=[report("a", counts={"b-count": StepCounts(dead_lettered=1)})])
    [loss] = status_of(plan_of(app), facts, 0).losses
    assert loss.remedy == "Read the dead letters with `thalweg tail APP b-dead --details`."


def copying_rig():
    app = Topology("app")
    app.stream(IN).to(OUT)
    return Rig(app)


def test_an_abort_is_in_the_total_from_its_start(monkeypatch):
    rig = copying_rig()
    worker, seen = rig.start(), []
    reporter, abort = Reporter(worker), worker._abort

    def look():
        rig.clock.advance(100)
        seen.append((reporter.report().recent_aborts, reporter.report().aborts))

    monkeypatch.setattr(worker, "_abort", lambda: (look(), abort()))
    for _ in range(2):
        worker._on_evicted()
        look()
        reporter.after_poll()
        rig.clock.advance(200_000)
        look()
    assert seen == [(1, 1), (1, 1), (0, 1), (1, 2), (1, 2), (0, 2)]


def test_a_lone_worker_has_its_zone_and_says_that_it_is_leaving():
    rig = copying_rig()
    worker = rig.start(zone="north")
    reporter = Reporter(worker)
    worker.leave()
    reporter.after_poll()
    [shown] = status_of(worker.layout.plan, Facts(reports=[reporter.report()]), 0).workers
    assert (shown.zone, shown.leaving) == ("north", True)
