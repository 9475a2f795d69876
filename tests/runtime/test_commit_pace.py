"""How soon one commit follows another, on a clock that only the test moves."""

import pytest

from tests.runtime.rig import IN, OUT, Rig
from thalweg.dsl import Topology


def regrouping(times):
    app = Topology("app")
    stream = app.stream(IN)
    for number in range(times):
        stream = stream.group_by(str, key=str, name=f"hop-{number}")
    stream.to(OUT)
    return app


def started(times, partitions=1):
    rig = Rig(regrouping(times), partitions)
    worker = rig.start()
    rig.run(3)
    return rig, worker


def tick(rig, worker):
    rig.clock.advance(1)
    while worker.poll(may_wait=False):
        pass


def commits_in_a_second(rig, worker):
    before, until = worker.metrics.commits, rig.clock.elapsed() + 1
    while rig.clock.elapsed() < until:
        rig.send("k", 1)
        for _ in range(5):
            tick(rig, worker)
    return worker.metrics.commits - before


@pytest.mark.parametrize(("shuffles", "commits"), [(0, 10), (1, 20), (3, 40), (6, 40)])
def test_the_commits_on_a_rows_way_share_one_interval(shuffles, commits):
    assert commits_in_a_second(*started(shuffles)) == pytest.approx(commits, rel=0.1)


def test_a_row_passes_three_shuffles_within_one_interval():
    rig, worker = started(3)
    rig.send("k", 7)
    for _ in range(105):
        tick(rig, worker)
    assert rig.written() == [("7", 7)]


@pytest.mark.parametrize(("call", "millis", "commits"), [("writer.begin", 10, 20), ("writer.commit", 45, 17)])
def test_commits_that_take_the_worker_long_come_no_sooner_than_it_can_afford(call, millis, commits):
    rig, worker = started(3)
    worker.broker.set_hook(lambda *event: event == (call, "before") and rig.clock.advance(millis))
    assert 9 <= commits_in_a_second(rig, worker) <= commits + 1


def test_a_commit_that_writes_to_many_partitions_is_not_followed_early():
    rig, worker = started(3, partitions=64)
    rig.send("k", *range(200))
    before, until = worker.metrics.commits, rig.clock.elapsed() + 0.09
    while rig.clock.elapsed() < until:
        tick(rig, worker)
    # One writes to most partitions of the first shuffle, and the next also has the progress of their slots.
    assert worker.metrics.commits - before == 2
