"""A clean stop leaves no row between two slots, and the app goes on from it as if it had not stopped."""

import pytest

from tests.runtime.rig import IN, OUT, Rig
from thalweg.broker.interface import Partition
from thalweg.core.errors import RefusedError
from thalweg.dsl import Topic, Topology, Tumbling, milliseconds, minutes
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.manifest import read_manifest
from thalweg.runtime.formats.frames import unpack
from thalweg.runtime.worker.clean_stop import CleanStop, stop_cleanly
from thalweg.server.status.cluster import ClusterView
from thalweg.state.memory import MemoryDisks

RATES, WINDOWS = Topic("rates", key=str, value=int), Topic("windows", key=str, value=int)


def two_shuffles(**source):
    app = Topology("app")
    rows = app.stream(IN, **source).group_by(lambda n: str(n % 2), key=str, name="first")
    priced = rows.join(app.table(RATES, name="rates"), lambda n, rate: n * rate).typed(int)
    again = priced.group_by(lambda _: "all", key=str, name="second")
    again.sum(int, name="total").to(OUT)
    again.window(Tumbling(minutes(60))).sum(int, name="hourly").map(lambda window: window.value).to(WINDOWS)
    return app


def stopped_with_rows_on_their_way(app):
    rig = Rig(app, partitions=2, topics=("in", "out", "rates", "windows"))
    rig.send("0", 10, topic="rates")
    rig.send("1", 10, topic="rates")
    worker = rig.start()
    rig.run()
    rig.send("a", 6)
    worker.poll(may_wait=False)
    rig.stop(worker)
    assert unread_rows(rig) == 1
    return rig


def unread_rows(rig):
    cluster = ClusterView(rig.broker, plan_of(rig.app), 5)
    progress = cluster.progress(range(2))
    return sum(
        len(unpack(record.value, "").keys)
        for topic in ("app.first.repartition", "app.second.repartition")
        for record in rig.broker.written(topic)
        if record.offset >= progress[record.partition].inputs[topic].offset
    )


def stop(rig, **options):
    stop_cleanly(rig.broker, plan_of(rig.app), rig.settings, MemoryDisks(), rig.clock, **options)


def test_it_empties_every_repartition_topic_and_reads_no_stream():
    rig = stopped_with_rows_on_their_way(two_shuffles())
    rig.send("a", 100)
    rig.send("0", 10, topic="rates")  # The rows on their way wait for this.
    stop(rig)
    assert (unread_rows(rig), rig.totals(), rig.written("windows")) == (0, {"all": 60}, [])
    assert (read_manifest(rig.broker, "app").phase, rig.broker.members("app")) == ("open", [])
    rig.start()
    rig.run(3)
    assert rig.totals() == {"all": 1060}


def test_it_reads_as_far_as_it_is_told():
    rig = stopped_with_rows_on_their_way(two_shuffles())
    rig.send("a", 100, partition=0)
    stop(rig, read_to=rig.broker.end_offsets([Partition("in", 0)]))
    assert (unread_rows(rig), rig.totals()) == (0, {"all": 1060})


@pytest.mark.parametrize(
    "source", [{"processing_time": True}, {"advance_when_idle": True, "idle_after": milliseconds(100)}]
)
def test_it_ends_although_time_follows_the_clock(source):
    rig = stopped_with_rows_on_their_way(two_shuffles(**source))
    worker = rig.start()
    rig.run(3)
    clean = CleanStop(worker)
    for _ in range(50):
        rig.clock.advance(150)
        worker.poll(may_wait=False)
        if clean.advance():
            break
    else:
        pytest.fail("it never came to a cut")
    assert (unread_rows(rig), rig.totals()) == (0, {"all": 60})


def test_it_refuses_an_app_that_is_running():
    rig = stopped_with_rows_on_their_way(two_shuffles())
    rig.start(session_timeout=1000.0)
    rig.run()
    rig.clock.sleep = lambda seconds: (rig.clock.advance(100_000), rig.workers[-1].poll(may_wait=False))
    with pytest.raises(RefusedError, match="still running"):
        stop(rig)
