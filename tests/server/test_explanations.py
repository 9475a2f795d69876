"""Each reason that a window can have to wait, read from what a real worker committed to the in-memory broker."""

import pytest
from msgspec.structs import replace

from thalweg.core.time import HOUR, format_time
from thalweg.dsl import Hopping, Topic, Topology, Tumbling, minutes, seconds
from thalweg.server.status.cluster import ClusterView
from thalweg.server.status.waiting import Owners, partition_statuses, waiting_steps
from thalweg.testing import Driver

IN = Topic("in", key=str, value=int)
MINUTE = Tumbling(minutes(1))


def windowed(*, shuffled=True, kind=MINUTE, **options):
    app = Topology("waits")
    numbers = app.stream(IN, **options)
    numbers.count(name="never-waits")
    (numbers.group_by(str, key=str, name="moved") if shuffled else numbers).window(kind).count(name="window")
    return app


def explained(driver, *, owned=(0, 1), unread=None):
    driver.restart()
    worker = driver._worker()
    cluster = ClusterView(worker.broker, worker.layout.plan, 1.0)
    progress, bounds = cluster.progress([0, 1]), cluster.input_bounds()
    for partition, count in (unread or {}).items():
        bounds[partition] = range(bounds[partition].stop + count)
    partitions = partition_statuses(cluster.layout(), progress, bounds, dict.fromkeys(owned, "worker"))
    [waiting] = waiting_steps(cluster.layout(), progress, partitions, Owners(), worker.clock.now())
    return [(place.topic, place.partition) for place in waiting.held_by], waiting


def send(driver, *times):
    for partition, time in enumerate(times):
        if time is not None:
            driver.send(IN, "k", 1, timestamp=time, partition=partition)


@pytest.mark.parametrize(
    ("kind", "end"),
    [
        (MINUTE, 120_000),
        (Tumbling(minutes(1), offset=seconds(10)), 70_000),
        (Hopping(seconds(50), seconds(20)), 70_000),
    ],
)
def test_the_lowest_partition_and_the_record_that_would_close_the_next_window(kind, end):
    with Driver(windowed(kind=kind, out_of_order=seconds(5)), partitions=2) as driver:
        send(driver, 500_000, 65_000)
        held_by, waiting = explained(driver)
    assert (held_by, waiting.watermark, waiting.stuck) == ([("in", 1)], 60_000, False)
    assert f"ends at {format_time(end)} will close once a record timed {format_time(end + 5000)} or" in waiting.release
    assert "10 s of silence" in waiting.release


def test_backlogs_and_missing_owners():
    with Driver(windowed(idle_after=None), partitions=2) as driver:
        send(driver, 500_000, 65_000)
        assert explained(driver)[1].stuck
        held_by, waiting = explained(driver, unread={("in", 1): 1200})
        assert (held_by, waiting.stuck, "1,200 more to read" in waiting.why) == ([("in", 1)], False, True)
        held_by, waiting = explained(driver, owned=[1])
        assert (held_by, waiting.release) == ([("in", 0)], "Start an instance.")


def test_when_all_are_idle_none_is_blamed():
    with Driver(windowed(), partitions=2) as driver:
        send(driver, 500_000, 65_000)
        driver.advance_clock(seconds(11))
        held_by, waiting = explained(driver)
    assert (held_by, waiting.watermark, "advance_when_idle" in waiting.release) == ([], 500_000, True)


@pytest.mark.parametrize(("age", "holder"), [(0, 0), (2 * HOUR, 1)])
def test_an_idle_partition_counts_only_beside_old_records(age, holder):
    with Driver(windowed(), partitions=2) as driver:
        start = driver._worker().clock.now() - age
        send(driver, start, start)
        for step in (1, 2):
            driver.advance_clock(seconds(6))
            send(driver, start + step * 6000)
        held_by, waiting = explained(driver)
    assert (held_by, waiting.watermark) == ([("in", holder)], start if age else start + 12_000)


def test_with_no_repartition_an_idle_partition_holds_its_own_slot():
    with Driver(windowed(shuffled=False), partitions=2) as driver:
        start = driver._worker().clock.now()
        send(driver, start, start)
        for step in (1, 2):
            driver.advance_clock(seconds(6))
            send(driver, start + step * 6000)
        held_by, waiting = explained(driver)
    assert (held_by, waiting.watermark, "is idle" in waiting.why) == ([("in", 1)], start, True)


def test_an_idle_partition_is_not_blamed_when_live_records_are_held_back_by_hours():
    now = 500_000 * HOUR
    with Driver(windowed(out_of_order=minutes(180)), partitions=2, now=now) as driver:
        for _ in range(3):
            driver.advance_clock(seconds(6))
            send(driver, now, None)
        held_by, waiting = explained(driver)
    assert (held_by, waiting.watermark) == ([("in", 0)], now - 3 * HOUR)
    assert "over an hour old" not in waiting.why


def test_when_all_is_idle_only_the_topics_that_bring_time_are_named():
    app = Topology("waits")
    table, more = (Topic(name, key=str, value=int) for name in ("table", "more"))
    app.table(table, name="aside")
    app.stream(IN).merge(app.stream(more)).window(MINUTE).count(name="window")
    with Driver(app, partitions=2) as driver:
        send(driver, 1000)
        worker = driver._worker()
        cluster = ClusterView(worker.broker, worker.layout.plan, 1.0)
        layout, progress = cluster.layout(), cluster.progress([0, 1])
        partitions = partition_statuses(layout, progress, cluster.input_bounds(), {0: "worker", 1: "worker"})
    idle = [replace(each, idle=True, lag=0) for each in partitions]
    [waiting] = waiting_steps(layout, progress, idle, Owners(), 0)
    assert "in any partition of 'in' or 'more'" in waiting.release
    assert "table" not in waiting.release
