"""From Nexmark's measurements to its table, its targets and its chart."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks import report, results, runner
from benchmarks.__main__ import Selection, commands
from benchmarks.nexmark import answers
from benchmarks.nexmark.folder import Folder
from benchmarks.nexmark.suite import QUERIES
from benchmarks.results import Measurement, Outcome, Verdict
from benchmarks.rig import Rig
from benchmarks.trial import trials


def run(leads, scale=1):
    """A query is given as thalweg's lead, or as the verdicts of thalweg and Flink, who are then equally fast."""
    found = []
    for query, lead in leads.items():
        ratio, kinds = (1, lead) if isinstance(lead, tuple) else (lead, ("exact", "exact"))
        speeds = {"thalweg": {"speed": 100 * ratio}, "flink-sql": {"speed": 100, "unburdened_speed": 125}}
        for (engine, figures), verdict in zip(speeds.items(), map(Verdict, kinds), strict=True):
            outcome = Outcome(verdict, figures if verdict.is_answered else {})
            found.append(Measurement("nexmark", f"{engine}, {query}", 1, scale, outcome))
    return found


def table(heading, *runs):
    rows = report.render(trials(runs)).partition(heading)[2].split("\n\n")[1].splitlines()[2:]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def judged(*runs):
    return [(row[2], row[4]) for row in table("### Targets", *runs)]


def all_at(lead, **others):
    return run(dict.fromkeys(QUERIES, lead) | others)


def test_the_suite_is_q0_to_q22():
    assert list(QUERIES) == list(answers.QUERIES) == [f"q{number}" for number in range(23)]


def test_the_table_gives_each_lead_and_their_geometric_mean():
    assert table("lead over flink-sql", run({"q0": 2, "q1": 8, "q2": ("exact", "out of time")})) == [
        ["q0, pass through", "200", "100", "2", "1.6"],
        ["q1, currency conversion", "800", "100", "8", "6.4"],
        ["q2, selection", "100", "out of time", "", ""],
        ["Geometric mean of 2", "", "", "4", "3.2"],
    ]


@pytest.mark.parametrize(
    ("measured", "mean", "lowest"),
    [
        (all_at(5), ("5", "met"), ("5", "met")),
        (all_at(3), ("3", "missed"), ("3", "met")),
        (all_at(5, q7=1.7), ("4.77", "met"), ("1.7", "missed")),
        (all_at(5, q6=("exact", "failed")), *[("5", "met (flink-sql: q6 failed)")] * 2),
        (all_at(5, q9=("out of time", "exact")), *[("5", "missed: q9 out of time")] * 2),
        (all_at(5, q9=("lossy", "exact")), ("4.66", "missed: q9 lossy"), ("1", "missed: q9 lossy")),
        (run({"q0": 9}), *[("9", "only 1 of 23 queries measured")] * 2),
        (run({"q0": ("exact", "failed")}), *[("", "not measured")] * 2),
    ],
)
def test_the_targets_need_the_whole_suite_and_exact_answers(measured, mean, lowest):
    assert judged(measured) == [mean, lowest]


def test_a_query_is_taken_from_the_latest_run_of_both_engines_at_the_latest_scale():
    whole = all_at(5, q7=1)
    assert judged(whole, run({"q7": 2}))[1] == ("2", "met")
    assert judged(whole, run({"q7": 2})[:1])[1] == ("1", "missed")
    assert judged(whole, run({"q7": 2}, scale=0.1))[1] == ("2", "only 1 of 23 queries measured")


def test_the_chart_is_to_scale_and_says_who_ran_out_of_time(tmp_path):
    for measurement in run({"q0": 2, "q1": 8, "q2": ("exact", "out of time")}):
        results.append(tmp_path / "run.jsonl", measurement)

    done = CliRunner().invoke(commands, ["report", f"{tmp_path}/run.jsonl", "--chart", f"{tmp_path}/speed.svg"])

    assert done.exit_code == 0, done.output
    assert not (tmp_path / "speed.svg").exists()
    svg = ElementTree.parse(tmp_path / "speed-nexmark.svg")
    widths = [float(bar.get("width")) for bar in svg.findall("{*}rect")[1:]]
    assert [2 * width / widths[0] for width in widths] == [2, 8, 0, 4]
    assert "no ratio (flink-sql: out of time)" in {text.text for text in svg.findall("{*}text")}


def chosen(*rows):
    return Selection(["nexmark"], [], rows, 1, None, 1, 1).cells()


def test_a_row_is_chosen_by_whole_words():
    assert [cell.label for cell in chosen("q1")["nexmark"]] == ["thalweg, q1", "flink-sql, q1"]


def test_each_query_runs_all_its_rounds_and_the_engines_take_turns_to_start(tmp_path):
    cells = [
        replace(cell, measure=lambda rig, case: Outcome(Verdict("exact"))) for cell in chosen("q1", "q2")["nexmark"]
    ]
    rig = Rig(None, "", 0, tmp_path, tmp_path, 1, 1)
    runner.run(rig, {"nexmark": cells}, rounds=2, scale=1, into=tmp_path / "run.jsonl")
    turns = "thalweg", "flink-sql", "flink-sql", "thalweg"
    order = [each.label for each in results.load(tmp_path / "run.jsonl")]
    assert order == [f"{engine}, {query}" for query in ("q1", "q2") for engine in turns]


def test_only_finished_files_move_the_clock(tmp_path):
    for name in ("dt=1/a", "dt=1/.b.inprogress", "dt=1/_SUCCESS", "_receipts/c", "dt=2/hm=3/d"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}\n")
    folder = Folder(tmp_path)
    folder.catch_up()
    assert (folder.visible(), folder.last_results) == ([6], [5])
