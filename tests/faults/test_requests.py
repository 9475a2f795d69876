"""Requests and the user's topic settings, on a real broker."""

import json

import pytest

from tests.support.commands import Commands

pytestmark = pytest.mark.broker

APP = """
from thalweg.dsl import Topic, Topology, Tumbling, minutes

app = Topology("{0}")
times = app.stream(Topic("{0}-in", key=str, value=int), event_time=lambda at: at)
counts = times.group_by(lambda at: "all", key=str, name="all").window(Tumbling(minutes(1))).count(name="counts")
counts.map(lambda window: window.start).to(Topic("{0}-out", key=str, value=int))
"""
MINUTE = 1_700_000_040_000


def test_a_request_is_served_once_and_the_brokers_timestamps_change_no_result(tmp_path, kafka, unique):
    name, stamped = unique("app"), ("--topic-config", "message.timestamp.type=LogAppendTime")
    (tmp_path / "timed.py").write_text(APP.format(name))
    with Commands(tmp_path, kafka.address) as thalweg:
        thalweg("topics", "timed:app", "--create", "--partitions", 1)
        thalweg("send", "timed:app", f"{name}-in", stdin=json.dumps(MINUTE + 5))
        reset = ("reset", "timed:app", "--yes", "--to", "earliest", "--request", "first", *stamped)
        assert "resumes at offset 0" in thalweg(*reset).output
        thalweg.drain("timed:app")
        assert "was served" in thalweg(*reset).output
        assert thalweg.broker.topic_config(f"{name}.all.repartition")["message.timestamp.type"] == "LogAppendTime"
        assert [row["value"] for row in thalweg.tail("timed:app", f"{name}-out")] == [MINUTE]
