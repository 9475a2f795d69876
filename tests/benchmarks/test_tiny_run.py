"""Keeps the benchmark working. Its figures mean nothing at this size; its answers must still be exact."""

import subprocess
import sys
from pathlib import Path

from benchmarks import results

ROOT = Path(__file__).parents[2]
SCENARIOS = ["rekey", "count", "users", "hop", "filter", "join", "sessions", "avro", "deliver", "latency", "restore"]


def test_thalweg_gives_the_batch_answer_to_every_job(kafka, tmp_path):
    saved = tmp_path / "results.jsonl"
    tiny = ["--engine", "thalweg", "--rounds", "1", "--scale", "0.002", "--commit-ms", "100"]
    command = [sys.executable, "-m", "benchmarks", "run", *SCENARIOS, *tiny, "--brokers", kafka.address]

    done = subprocess.run([*command, "--results", saved], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    verdicts = {each.scenario: each.outcome.verdict.kind for each in results.load(saved)}
    assert verdicts == dict.fromkeys(SCENARIOS, "exact")
    assert all(f"### {name} (1 round, scale 0.002)" in done.stdout for name in SCENARIOS)
