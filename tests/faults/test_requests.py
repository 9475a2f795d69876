"""`reset` and `store`, on a real broker."""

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


def test_a_running_apps_store_is_printed_and_then_kept_through_a_reset(tmp_path, kafka, unique):
    name = unique("app")
    (tmp_path / "timed.py").write_text(APP.format(name))
    with Commands(tmp_path, kafka.address) as thalweg:

        def counts():
            lines = map(json.loads, thalweg("store", "timed:app", "counts").output.splitlines())
            return {line["key"]: [window["value"] for window in line["value"]] for line in lines}

        thalweg("topics", "timed:app", "--create", "--partitions", 1)
        thalweg("send", "timed:app", f"{name}-in", stdin=f"{MINUTE}\n{MINUTE + 1}")
        running = thalweg.instance("timed:app", "disk")
        thalweg.wait_until("the input", lambda: thalweg.caught_up(name, f"{name}-in", markers=1))
        thalweg.wait_until("the counts", lambda: counts() == {"all": [2]})
        running.stop()
        thalweg("send", "timed:app", f"{name}-in", stdin=str(MINUTE + 2))
        thalweg("reset", "timed:app", "--yes", "--to", "latest", "--keep", "counts")
        assert counts() == {"all": [2]}
        thalweg.drain("timed:app", "disk")
        assert [row["value"] for row in thalweg.tail("timed:app", f"{name}-out")] == [MINUTE]
