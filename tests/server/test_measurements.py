"""Reported figures, against a planted slow step and a reader outside the app."""

import subprocess
import threading
import time
from contextlib import closing
from statistics import fmean, quantiles

import pytest

from tests.server.alerting import promtool
from tests.server.rig import APP, LONG_SESSION, Rig, now, records, records_in
from tests.support.commands import PATIENCE, Commands

SLOW_APP = """
def slow(n):
    time.sleep(0.005)
    return n

numbers = app.stream(IN, on_error=Skip()).map(lambda n: n + 1).filter(lambda n: n > 0)
numbers.map(slow).to(OUT)  # the slow one
"""
BURSTS, BURST = 12, 80
SENT = BURSTS * BURST


@pytest.fixture(scope="module")
def measured(kafka, tmp_path_factory):
    """Two instances after a load that outruns them, and each record's latency as a reader of the output saw it."""
    with Commands(tmp_path_factory.mktemp("measured"), kafka.address) as thalweg:
        rig = Rig(thalweg, f"measured-{now()}")
        rig.write_app(SLOW_APP)
        instances = [rig.start(name, "--commit-interval", "1s", *LONG_SESSION) for name in "ab"]
        rig.shared_as(1, 1)
        for instance in instances:
            instance.ready()
        with closing(thalweg.broker.reader(2**20)) as reader, closing(thalweg.broker.writer(2**20)) as writer:
            reader.assign(dict.fromkeys(thalweg.partitions(rig.output), 0))
            reader.read(1, 0.5)

            def load():
                for burst in range(BURSTS):
                    writer.send(rig.input, records([("k", 1)] * BURST), burst % 2)
                    writer.flush()
                    time.sleep(0.1)

            loader, seen, deadline = threading.Thread(target=load), [], time.monotonic() + PATIENCE
            loader.start()
            while len(seen) < SENT and time.monotonic() < deadline:
                seen += [now() - at for fetched in reader.read(1000, 0.02) for at in fetched.records.timestamps]
            loader.join()
        assert len(seen) == SENT
        status = instances[0].status_when("every record", lambda status: records_in(status) == SENT)
        yield rig, instances, status, seen


def test_status_points_at_the_slow_step(measured):
    rig, _, status, _ = measured
    lines = (rig.thalweg.folder / "served.py").read_text().splitlines()
    site = f"served.py:{next(n for n, line in enumerate(lines, 1) if 'the slow one' in line)}"
    slowest = next(step for step in status["steps"] if step["id"] == status["slowest_step"])
    assert (slowest["kind"], slowest["site"], slowest["records_in"]) == ("map", site, SENT)
    assert slowest["latency"]["mean"] >= 5
    text = rig.thalweg("status", APP).output
    assert [line.split()[0] for line in text.splitlines() if f"<- slowest ({site})" in line] == [slowest["id"]]


def test_percentiles_are_within_a_fifth_of_an_outside_readers(measured):
    _, _, status, seen = measured
    cuts = quantiles(seen, n=100)
    outside = {"count": SENT, "mean": fmean(seen), "p50": cuts[49], "p95": cuts[94], "p99": cuts[98]}
    print("reported", status["latency"]["end_to_end"], "outside", outside)
    assert status["latency"]["end_to_end"] == pytest.approx(outside, rel=0.2)
    assert status["latency"]["topic_wait"]["count"] == status["latency"]["commit_wait"]["count"] == SENT


def test_metrics_count_each_instances_own_records(measured):
    rig, instances, _, _ = measured
    for instance in instances:
        assert instance.metric("thalweg_records_in_total", app=rig.name, topic=rig.input) == [SENT / 2]
        assert instance.metric("thalweg_records_out_total", worker="0", topic=rig.output) == [SENT / 2]
        assert instance.metric("thalweg_end_to_end_latency_seconds_count") == [SENT / 2]
        assert instance.metric("thalweg_step_latency_seconds_bucket", step="map-4", le="0.00390625") == [0]
        assert instance.metric("thalweg_step_busy_seconds_total", step="map-4")[0] >= 0.005 * SENT / 2
        rig.wait_until("no lag", lambda each=instance: each.metric("thalweg_lag_records", topic=rig.input) == [0])
        assert instance.metric("thalweg_ready") == [1]
        assert instance.metric("thalweg_records_late_total", step="map-4") == [0]


def test_promtool_accepts_the_metrics(measured):
    scrape = measured[1][0].get("/metrics").body
    assert b"thalweg_watermark_seconds{" in scrape
    checked = subprocess.run([promtool(), "check", "metrics"], input=scrape, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def test_dropped_records_are_counted_by_reason(measured):
    rig, instances, _, _ = measured
    rig.send([("k", b"not a number")] * 3, partition=0)

    def skipped():
        return sum(sum(each.metric("thalweg_records_dropped_total", reason="skipped")) for each in instances)

    rig.wait_until("three skipped records", lambda: skipped() == 3)
    instances[1].status_when("the same in status", lambda status: status["throughput"]["dropped"] == 3)
