"""Cases with known answers: ours, under tests/, and Kafka Streams' own answers, if they lie beside the repository.

A case is a line of JSON with a `name`, a `kind`, its `params`, the `input` as [topic, key, value, timestamp] and the
rows to `expect`, in any order. Keys are strings and values integers.
"""

import json
from pathlib import Path

import pytest

from thalweg.dsl import Topic

KAFKA_STREAMS = Path(__file__).resolve().parents[3] / "shared" / "cases" / "kafka-streams"

TOPICS = {name: Topic(name, key=str, value=int) for name in ("in", "left", "right")}


def load(*kinds, folder=KAFKA_STREAMS):
    """Parameters for `pytest.mark.parametrize("case", ...)`: the cases of these kinds, from every file."""
    cases = [json.loads(line) for file in sorted(folder.glob("*.jsonl")) for line in file.read_text().splitlines()]
    return [pytest.param(case, id=case["name"]) for case in cases if case["kind"] in kinds]


def play(driver, case):
    """Sends the input in its order and closes every window. The driver must have one partition."""
    for topic, key, value, timestamp in case["input"]:
        driver.send(TOPICS[topic], key, value, timestamp=timestamp)
    driver.finish()


def in_any_order(rows):
    """Makes two lists of rows comparable. Duplicates count, and a tuple is as good as a list."""
    return sorted(map(json.dumps, rows))
