"""From samples to figures, and from figures to verdicts on the targets."""

import os
import sys
import time
from xml.etree import ElementTree

import pytest

from benchmarks import chart, report, runner, timeline
from benchmarks.hand_over import judge_counts, longest_silence
from benchmarks.process import pinned
from benchmarks.results import Measurement, Outcome, Verdict
from benchmarks.scenarios import Cell, scenarios
from benchmarks.targets import TARGETS
from benchmarks.timeline import Sample, Upkeep
from benchmarks.trial import trials

# Ten seconds to start, a slow first half, and a last result that comes a second after the last input is committed.
RUN = [
    Sample(0, 0, [0], 0),
    Sample(10, 100, [0], 9),
    Sample(17, 600, [3], 16),
    Sample(18, 1000, [5], 17),
    Sample(19, 1000, [8], 18),
    Sample(30, 1000, [9], 19),
]


def test_the_clock_runs_from_the_first_commit_to_the_last_result():
    figures = timeline.figures(timeline.until_last_result(RUN, [6], total=1000, exact=True), skip=0, warms_up=False)
    assert (figures["speed"], figures["timed_s"], figures["cpu_us"]) == (100, 9, 10_000)


@pytest.mark.parametrize(("exact", "end"), [(True, 17), (False, 18)])
def test_only_an_exact_answer_stops_the_clock_before_the_last_offsets(exact, end):
    last = timeline.until_last_result(RUN, [2], total=1000, exact=exact)[-1]
    assert (last.at, last.read) == (end, 1000)


def test_an_exact_answer_needs_no_last_offsets():
    early = [sample for sample in RUN if sample.at <= 17]
    last = timeline.until_last_result(early, [2], total=1000, exact=True)[-1]
    assert (early[-1].read < 1000, last.at, last.read) == (True, 17, 1000)


@pytest.mark.parametrize("options", [{"skip": 0, "warms_up": True}, {"skip": 100, "warms_up": False}])
def test_a_warm_up_or_a_fill_is_left_out(options):
    assert timeline.figures(RUN[:5], **options)["speed"] == 200


def test_a_jvm_that_is_still_getting_faster_shows_as_warming():
    run = [Sample(at, read, [0], at) for at, read in [(0, 0), (10, 25), (20, 50), (26, 75), (28, 100)]]
    assert timeline.figures(run, skip=0, warms_up=True)["warming"] == 3


def test_a_jvms_upkeep_is_its_share_of_the_cpu_in_the_timed_span():
    def sample(at, read, c1, c2, collector):
        threads = {"C1 CompilerThre": c1, "C2 CompilerThre": c2, "VM Thread": collector, "Source: events": at / 2}
        return Sample(at, read, [0], at, Upkeep.of(threads))

    run = [sample(0, 0, 0, 0, 0), sample(20, 100, 4, 8, 1), sample(30, 600, 5, 12, 2), sample(38, 1200, 5, 15, 3)]
    figures = timeline.figures(run, skip=100, warms_up=True)
    names = "speed", "compiler_share", "collector_share", "compiled_s", "unburdened_speed"
    assert [figures[name] for name in names] == [75, 37.5, 12.5, 20, 150]


BUSY_THREAD = """
import pathlib, threading, time
def spin():
    pathlib.Path("/proc/thread-self/comm").write_text("C2 (busy) one")
    while time.thread_time() < 0.3:
        pass
    pathlib.Path("done").touch()
    threading.Event().wait()
threading.Thread(target=spin).start()
"""


def test_cpu_is_told_apart_by_thread(tmp_path):
    core = min(os.sched_getaffinity(0))
    command = [sys.executable, "-c", BUSY_THREAD]
    with pinned(command, {"PATH": os.environ["PATH"]}, core=core, cwd=tmp_path, log=tmp_path / "log") as running:
        while not (tmp_path / "done").exists():
            running.check()
            time.sleep(0.02)
        threads, whole = running.thread_seconds(), running.cpu_seconds()
    assert threads["C2 (busy) one"] == pytest.approx(0.3, abs=0.05)
    assert sum(threads.values()) == pytest.approx(whole, abs=0.05)


def test_a_run_of_one_commit_has_no_speed():
    assert timeline.figures([RUN[0], RUN[-1]], skip=0, warms_up=True) == {}


def measured(label, *speeds, kind="exact"):
    outcomes = [Outcome(Verdict(kind), {"speed": speed}) for speed in speeds]
    return [Measurement("count", label, number, 1, outcome) for number, outcome in enumerate(outcomes, 1)]


def targets(*runs):
    rows = report.render(trials(runs)).partition("### Targets")[2].splitlines()[4:]
    return [[cell.strip() for cell in row.split("|")[3:-1]] for row in rows]


def test_a_ratio_is_the_median_of_each_rounds_own():
    run = measured("thalweg", 300, 100, 500) + measured("kafka-streams", 100, 100, 200, kind="lossy")
    assert targets(run) == [["2.5 (1 to 3)", "at least 2", "met (kafka-streams: lossy)"]]


def test_a_target_is_missed_by_a_slow_answer_and_by_a_wrong_one():
    peer = measured("kafka-streams", 100)
    assert targets(measured("thalweg", 199) + peer) == [["1.99", "at least 2", "missed"]]
    assert targets(measured("thalweg", 900, kind="lossy") + peer) == [["9", "at least 2", "missed: lossy"]]


def test_no_ratio_spans_two_runs():
    assert targets(measured("thalweg", 900), measured("kafka-streams", 100)) == []
    both = measured("thalweg", 300) + measured("kafka-streams", 100)
    assert targets(both, measured("thalweg", 900)) == [["3", "at least 2", "met"]]


def test_every_target_names_cells_that_exist():
    labels = {name: {cell.label for cell in cells} for name, cells in scenarios(1).items()}
    named = [(t.scenario, figure[0]) for t in TARGETS for figure in (t.ours, t.theirs) if isinstance(figure, tuple)]
    assert [(scenario, label) for scenario, label in named if label not in labels[scenario]] == []


def test_a_pause_is_held_to_its_limit_in_seconds():
    outcome = Outcome(Verdict("exact"), {"out_s": 1.0, "in_s": 3.0, "kill_s": 7.2})
    found = targets([Measurement("hand-over", "thalweg, 5M", 1, 1, outcome)])
    assert [(ratio, result) for ratio, _, result in found] == [
        ("0.5", "met"),
        ("1.5", "missed"),
        ("", "not measured"),
        ("0.8", "met"),
    ]


@pytest.mark.parametrize(("span", "longest"), [((0, 3), 2), ((3, 7), 4), ((7, 8), 1), ((8, 20), 12)])
def test_a_silence_counts_where_it_ends_or_if_it_has_not_ended(span, longest):
    assert longest_silence([[0, 1, 2, 6, 7, 8, 19], [0, 2, 4, 5, 6, 7, 8]], *span) == longest


@pytest.mark.parametrize(
    ("counts", "kind"),
    [([2, 3], "exact"), ([3], "exact"), ([2], "lossy"), ([], "lossy"), ([2, 2, 3], "wrong"), ([2, 3, 4], "wrong")],
)
def test_a_count_may_be_skipped_but_not_lost_or_repeated(counts, kind):
    assert judge_counts({"user": 3}, [(b"user", b"%d" % count) for count in counts]).kind == kind


def test_the_chart_is_to_scale_and_marks_a_lossy_answer():
    svg = ElementTree.fromstring(chart.draw(trials([measured("thalweg", 400) + measured("<q>", 100, kind="lossy")])))
    ours, theirs = (float(bar.get("width")) for bar in svg.findall("{*}rect")[1:])
    assert ours == 4 * theirs
    assert {"<q>", "100 (lossy)"} <= {text.text for text in svg.findall("{*}text")}


def test_a_cell_that_fails_is_an_outcome():
    outcome = runner.measure(None, Cell("broken", None, lambda rig, case: 1 / 0), "broken")
    assert outcome == Outcome(Verdict("failed", "ZeroDivisionError: division by zero"))
