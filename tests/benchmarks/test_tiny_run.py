"""Keeps the benchmark working. Its figures mean nothing at this size; its answers must still be exact."""

import subprocess
import sys
from pathlib import Path

from benchmarks import results

ROOT = Path(__file__).parents[2]
SCENARIOS = ["rekey", "count", "users", "hop", "filter", "join", "sessions", "avro", "deliver", "latency", "restore"]
QUERIES = ["q5", "q9", "q10", "q13"]
"""Windows that the closing events close, updates by key, files, and the side input."""


def run_thalweg(kafka, saved, *arguments):
    tiny = ["--engine", "thalweg", "--rounds", "1", "--scale", "0.002", "--commit-ms", "100"]
    command = [sys.executable, "-m", "benchmarks", "run", *arguments, *tiny, "--brokers", kafka.address]
    return subprocess.run([*command, "--results", saved], cwd=ROOT, capture_output=True, text=True)


def test_thalweg_gives_the_batch_answer_to_every_job(kafka, tmp_path):
    done = run_thalweg(kafka, saved := tmp_path / "results.jsonl", *SCENARIOS)

    assert done.returncode == 0, done.stderr
    verdicts = {each.scenario: each.outcome.verdict.kind for each in results.load(saved)}
    assert verdicts == dict.fromkeys(SCENARIOS, "exact")
    assert all(f"### {name} (1 round, scale 0.002)" in done.stdout for name in SCENARIOS)


def test_thalweg_gives_the_batch_answer_to_each_kind_of_nexmark_query(kafka, tmp_path):
    done = run_thalweg(kafka, saved := tmp_path / "results.jsonl", "nexmark", *(f"--row={query}" for query in QUERIES))

    assert done.returncode == 0, done.stderr
    verdicts = {each.label: each.outcome.verdict.kind for each in results.load(saved)}
    assert verdicts == {f"thalweg, {query}": "exact" for query in QUERIES}


def test_thalweg_gives_the_batch_answer_through_three_group_bys_and_with_a_hot_key(kafka, tmp_path):
    rows = "--row=thalweg", "--row=4 partitions", "--row=12 partitions"
    done = run_thalweg(kafka, saved := tmp_path / "results.jsonl", "latency-chain", "width", "start", "hot-key", *rows)

    assert done.returncode == 0, done.stderr
    assert [each.outcome.verdict.kind for each in results.load(saved)] == ["exact"] * 5


def test_an_engine_that_runs_out_of_time_is_shown_so(kafka, tmp_path):
    done = run_thalweg(kafka, tmp_path / "results.jsonl", "nexmark", "--row=q0", "--time-limit=0.001")

    assert done.returncode == 1
    assert "| thalweg, q0 | out of time: " in done.stdout
