"""From samples to figures, and from figures to verdicts on the targets."""

from xml.etree import ElementTree

import pytest

from benchmarks import chart, report, runner, timeline
from benchmarks.results import Measurement, Outcome, Verdict
from benchmarks.scenarios import Cell, scenarios
from benchmarks.targets import TARGETS
from benchmarks.timeline import Sample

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
    figures = timeline.figures(timeline.until_last_result(RUN, [6], exact=True), skip=0, warms_up=False)
    assert (figures["speed"], figures["timed_s"], figures["cpu_us"]) == (100, 9, 10_000)


@pytest.mark.parametrize(("exact", "end"), [(True, 17), (False, 18)])
def test_only_an_exact_answer_stops_the_clock_before_the_last_offsets(exact, end):
    last = timeline.until_last_result(RUN, [2], exact=exact)[-1]
    assert (last.at, last.read) == (end, 1000)


@pytest.mark.parametrize("options", [{"skip": 0, "warms_up": True}, {"skip": 100, "warms_up": False}])
def test_a_warm_up_or_a_fill_is_left_out(options):
    assert timeline.figures(RUN[:5], **options)["speed"] == 200


def test_a_jvm_that_is_still_getting_faster_shows_as_warming():
    run = [Sample(at, read, [0], at) for at, read in [(0, 0), (10, 25), (20, 50), (26, 75), (28, 100)]]
    assert timeline.figures(run, skip=0, warms_up=True)["warming"] == 3


def test_a_run_of_one_commit_has_no_speed():
    assert timeline.figures([RUN[0], RUN[-1]], skip=0, warms_up=True) == {}


def measured(label, *speeds, kind="exact"):
    outcomes = [Outcome(Verdict(kind), {"speed": speed}) for speed in speeds]
    return [Measurement("count", label, number, 1, outcome) for number, outcome in enumerate(outcomes, 1)]


def targets(*runs):
    rows = report.render(report.trials(runs)).partition("### Targets")[2].splitlines()[4:]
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
    assert [t for t in TARGETS if not {t.ours[0], t.theirs[0]} <= labels[t.scenario]] == []


def test_the_chart_is_to_scale_and_marks_a_lossy_answer():
    svg = ElementTree.fromstring(
        chart.draw(report.trials([measured("thalweg", 400) + measured("<q>", 100, kind="lossy")]))
    )
    ours, theirs = (float(bar.get("width")) for bar in svg.findall("{*}rect")[1:])
    assert ours == 4 * theirs
    assert {"<q>", "100 (lossy)"} <= {text.text for text in svg.findall("{*}text")}


def test_a_cell_that_fails_is_an_outcome():
    outcome = runner.measure(None, Cell("broken", None, lambda rig, case: 1 / 0), "broken")
    assert outcome == Outcome(Verdict("failed", "ZeroDivisionError: division by zero"))
