"""Time from one app to the next, on the in-memory broker."""

import random
from collections import Counter
from itertools import count, takewhile

import pytest

from tests.runtime.rig import IN, OUT, Rig
from tests.support import harness, model
from thalweg.broker.interface import NewTopic, Partition, Records
from thalweg.cli.describe import describe
from thalweg.core.errors import FormatError, RecordError, ThalwegError
from thalweg.core.time import HOUR
from thalweg.core.watermarks import NO_WATERMARK, Watermark, WatermarkStatus
from thalweg.dsl import Topic, Topology, Tumbling, seconds
from thalweg.dsl import milliseconds as ms
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.cluster_check import ClusterCheck
from thalweg.runtime.deployment.reset import forget
from thalweg.runtime.formats.topic_io import read_range
from thalweg.runtime.slot.followed import History
from thalweg.runtime.worker.drain import Drain
from thalweg.server.status.waiting import Owners, partition_statuses, waiting_steps
from thalweg.testing import Driver

MID, LATE, OTHER = (Topic(name, key=str, value=int) for name in ("mid", "late", "other"))
KEYS = harness.KEYS


def writing(build=lambda stream: stream, *, name="a", source=IN, publishes=True, **options):
    app = Topology(name)
    build(app.stream(source, **{"idle_after": None, **options})).to(MID)
    if publishes:
        app.publish_watermarks(MID)
    return app


def reading(*, name="b", size=10, follow="a", **options):
    """Sums each key's values in tumbling windows."""
    app = Topology(name)
    stream = app.stream(MID, follow=follow, **{"idle_after": None, **options})
    sums = stream.window(Tumbling(ms(size))).sum(int, name="sums")
    sums.map(lambda window: window.value).to(OUT)
    sums.late.to(LATE)
    return app


class Chain(Rig):
    """Two apps' workers on one broker."""

    def __init__(self, partitions=2, between=3, **config):
        super().__init__(None, partitions, ("in", "other", "out", "late"))
        self.broker.create_topics([NewTopic("mid", between, config)])
        self.now = self.clock.now()

    def kill(self, worker):
        self.workers.remove(worker)
        worker.broker.kill()
        worker.close_local()

    def stop(self, worker):
        self.workers.remove(worker)
        super().stop(worker)

    def drain(self, worker):
        drain = Drain(worker)
        while not drain.advance():
            self.run(0.1)
        self.stop(worker)

    def tick(self, time, *partitions, topic="in"):
        """Moves the writer's time with records that add nothing."""
        for partition in partitions or (0, 1):
            self.send("tick", 0, topic=topic, partition=partition, time=time)

    def sums(self, topic="out"):
        return [
            (each.key.decode(), int(each.value), each.timestamp)
            for each in self.broker.written(topic)
            if each.value != b"0"
        ]

    def why(self, worker):
        progress = {number: slot.committed.progress for number, slot in worker.slots.running.items()}
        partitions = partition_statuses(worker.layout, progress, {}, dict.fromkeys(progress, "b"))
        [waiting] = waiting_steps(worker.layout, progress, partitions, Owners(), self.clock.now())
        return f"{waiting.why} {waiting.release}"


def passing_on(stream, rows):
    return stream, rows


def regrouping(stream, rows):
    def key(value):
        return KEYS[value % len(KEYS)]

    return stream.group_by(key, key=str, name="moved"), model.rekeyed(rows, key)


def windowing(stream, rows):
    sums = stream.window(Tumbling(ms(7))).sum(int, name="sums").map(lambda window: window.value).typed(int)
    windows, _ = model.hopping(rows, 7, 7)
    return sums, [model.Row(each.key, sum(row.value for row in each.rows), each.time) for each in windows]


def writing_twice(stream, rows):
    """A second step writes the topic, far behind the first in time."""
    stream.to(MID)
    sums, summed = windowing(*regrouping(stream, rows))
    return sums, rows + summed


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once", "at-most-once"])
@pytest.mark.parametrize("seed", harness.seeds(quick=2, slow=8))
def test_a_chain_of_apps_equals_the_model_live_and_replayed(seed, guarantee):
    rng = random.Random(f"{seed} {guarantee}")
    partitions, disorder = rng.randint(1, 3), rng.choice([0, 5, 40])
    sent = harness.random_input(rng, IN, partitions, count=80, nulls=False)
    link, rows = rng.choice([passing_on, regrouping, windowing, writing_twice]), []

    def build(stream):
        stream, rows[:] = link(stream, model.read(sent, IN, disorder))
        return stream

    apps = {"a": writing(build, out_of_order=ms(disorder)), "b": reading()}
    chain = Chain(partitions, rng.randint(1, 3))
    windows, late = model.hopping(rows, 10, 10)
    expected = [(each.key, sum(row.value for row in each.rows), each.time) for each in windows]
    expected = [Counter(row for row in each if row[1]) for each in (expected, [(r.key, r.value, r.time) for r in late])]

    def start(name):
        return chain.start(app=apps[name], name=name, instance_id=name, guarantee=guarantee)

    workers = {name: start(name) for name in apps}
    for record in harness.interleaved(rng, sent):
        chain.send(record.key, record.value, partition=record.partition, time=record.time)
        chain.run(rng.choice([0, 0, 0.1, 0.1, 1.2]))
        if rng.random() < 0.06:
            if guarantee != "exactly-once":
                chain.run(1.2)  # Otherwise a crash may repeat or lose results, as those guarantees allow.
            chain.kill(workers[name := rng.choice("ab")])
            workers[name] = start(name)
    chain.drain(workers["a"])
    chain.run(3)
    assert [Counter(chain.sums(topic)) for topic in ("out", "late")] == expected

    chain.stop(workers["b"])
    chain.broker.compact()
    chain.start(app=reading(name="replay"))
    chain.run(3)
    assert [Counter(chain.sums(topic)) for topic in ("out", "late")] == [each + each for each in expected]


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once", "at-most-once"])
def test_a_watermark_is_published_only_once_it_is_committed(guarantee):
    """The writer is killed before each of its writes in turn. What it then writes again must not be late."""

    class KilledError(BaseException):
        pass

    def run(fatal):
        chain, calls = Chain(1, 1), count()
        options = {"app": writing(), "name": "a", "instance_id": "a", "guarantee": guarantee}
        writer = chain.start(**options)
        chain.start(app=reading())
        chain.run(2)

        def hook(call, moment):
            if moment == "before" and call.startswith(("writer.", "member.commit")) and next(calls) == fatal:
                raise KilledError

        writer.broker.set_hook(hook)
        chain.send("k", 1, time=5)
        chain.tick(20, 0)
        try:
            chain.run(1.3)
        except KilledError:
            chain.kill(writer)
            chain.run(1.2)
            chain.start(**options)
            chain.run(2.5)
            return chain.sums(), chain.sums("late")

    allowed = {"exactly-once": [1], "at-least-once": [1, 2], "at-most-once": [0, 1]}[guarantee]
    outcomes = list(takewhile(bool, map(run, count())))
    assert len(outcomes) > 5
    assert {(sum(value for _, value, _ in sums), len(late)) for sums, late in outcomes} == {(n, 0) for n in allowed}


def test_the_reader_waits_for_the_slowest_slot_and_needs_no_record_of_its_own():
    chain = Chain()
    chain.start(app=writing())
    reader = chain.start(app=reading())
    chain.send("k", 1, partition=0, time=5)
    chain.tick(50, 0)
    chain.tick(7, 1)
    chain.run(3)
    assert chain.sums() == []
    assert "follows 'a', whose time for it stands at" in chain.why(reader)
    chain.send("k", 2, partition=1, time=8)
    chain.tick(10, 1)
    chain.run(3)
    assert (chain.sums(), chain.sums("late")) == ([("k", 3, 9)], [])


def test_a_tables_changes_are_not_late():
    chain = Chain()
    chain.start(app=writing(lambda stream: stream.sum(int, name="total")))
    chain.start(app=reading())
    for time in range(1, 100, 9):
        chain.send(f"k{time}", 1, partition=0, time=time)
        chain.tick(time + 5)
        chain.run(0.4)
    chain.tick(1000)
    chain.run(3)
    assert (len(chain.sums()), chain.sums("late")) == (11, [])


def test_every_app_that_writes_the_topic_is_waited_for():
    chain = Chain()
    chain.start(app=writing())
    chain.start(app=reading(follow=["a", "c"]))
    chain.send("k", 1, time=5)
    chain.tick(50)
    chain.run(3)
    chain.start(app=writing(name="c", source=OTHER))
    chain.send("k", 2, topic="other", time=6)
    chain.tick(50, topic="other")
    chain.run(5)
    assert chain.sums() == [("k", 3, 9)]


@pytest.mark.parametrize(("idle_after", "closes"), [(seconds(1), True), (None, False)])
def test_an_idle_slot_is_left_behind_unless_the_reader_waits_for_all(idle_after, closes):
    chain = Chain()
    chain.start(app=writing(idle_after=seconds(2)))
    chain.start(app=reading(idle_after=idle_after))
    chain.send("k", 1, partition=0, time=chain.now)
    for _ in range(10):
        chain.tick(chain.clock.now(), 0)
        chain.run(0.7)
    assert chain.sums() == [("k", 1, chain.now + 9)] * closes


def test_a_stopped_writer_has_published_all_and_is_never_taken_for_idle():
    chain = Chain()
    writer = chain.start(app=writing())
    chain.start(app=reading(idle_after=seconds(1), advance_when_idle=True))
    chain.run(1.5)
    chain.send("k", 1, partition=0, time=chain.now)
    chain.tick(chain.now + 15)
    chain.send("k", 2, partition=0, time=chain.now + 15)
    chain.run(0.2)
    chain.stop(writer)
    chain.run(20)
    assert chain.sums() == [("k", 1, chain.now + 9)]


def test_a_writer_that_does_not_publish_is_named_and_can_begin_to(caplog):
    chain = Chain()
    writer, reader = chain.start(app=writing(publishes=False)), chain.start(app=reading())
    chain.send("k", 1, time=5)
    chain.tick(50)
    chain.run(16)
    assert (chain.sums(), "a.watermarks" in chain.broker.topic_names()) == ([], False)
    assert "the app 'a' has published no watermark for it" in caplog.text
    assert "has had no watermark from there" in chain.why(reader)
    found = ClusterCheck(chain.broker, plan_of(reading()), chain.settings).shortfalls()
    assert [each.stops_app for each in found if "'a.watermarks' does not exist" in each.text] == [False]
    chain.stop(writer)
    chain.start(app=writing())
    chain.run(5)
    assert chain.sums() == [("k", 1, 9)]


def after_a_reset(*, drained=False):
    chain = Chain()
    writer, reader = chain.start(app=writing()), chain.start(app=reading())
    chain.send("k", 1, time=5)
    chain.tick(15)
    chain.run(3)
    chain.drain(writer) if drained else chain.stop(writer)
    chain.run(2)
    forget(chain.broker, plan_of(writing()), chain.clock)
    return chain, reader


@pytest.mark.parametrize("reader_runs", [True, False])
def test_the_reader_stops_when_the_writer_is_reset_and_goes_on_if_told_to(reader_runs):
    chain, reader = after_a_reset()
    chain.run(2.1) if reader_runs else chain.stop(reader)
    chain.start(app=writing())
    if not reader_runs:
        chain.run(0.5)
        reader = chain.start(app=reading())
    with pytest.raises(ThalwegError, match=r"follows the app 'a'.*reset.*--accept-change a\.watermarks"):
        chain.run(5)
    assert (chain.sums(), chain.sums("late")) == ([("k", 1, 9)], [])
    chain.kill(reader)
    chain.start(app=reading(), accepted_changes=frozenset(["a.watermarks"]))
    chain.send("k", 7, time=17)
    chain.tick(30)
    chain.run(15)
    assert (chain.sums(), chain.sums("late")) == ([("k", 1, 9), ("k", 7, 19)], [("k", 1, 5)])


def test_after_a_drained_writer_is_reset_only_a_reset_will_do():
    chain, reader = after_a_reset(drained=True)
    chain.stop(reader)
    reader = chain.start(app=reading(), accepted_changes=frozenset(["a.watermarks"]))
    with pytest.raises(ThalwegError, match=r"Run `thalweg reset` on this app too$"):
        chain.run(35)
    chain.stop(reader)
    forget(chain.broker, plan_of(reading()), chain.clock)
    chain.broker.purge(chain.broker.end_offsets([Partition("mid", number) for number in range(3)]))
    chain.start(app=writing())
    chain.start(app=reading())
    chain.run(5)
    assert chain.sums() == [("k", 1, 9)] * 2


def test_a_reader_of_old_records_closes_windows_as_it_goes_even_after_compaction():
    chain = Chain(1, 1)
    writer = chain.start(app=writing(), instance_id="a", poll_timeout=1e9, session_timeout=1e9)
    for hour in range(4):
        for step in range(3):
            chain.send("k", *[1] * 50, time=100 * hour + step + 1)
            chain.run(2.2)
        chain.clock.advance(HOUR)
    chain.stop(writer)
    chain.broker.compact()
    published = Partition("a.watermarks", 0)
    kept = read_range(chain.broker, {published: 0}, chain.broker.end_offsets([published]))
    assert sum(len(fetched.offsets) for fetched in kept) == 4
    reader = chain.start(app=reading())
    chain.run(0.5)
    writers = reader._services.followed["a"]
    ends = [each.offset + 3 for each in chain.broker.written("mid")[149::150]]
    assert [writers.watermarks(Partition("mid", 0), end, 1)[0].time for end in ends] == [3, 103, 203, 303]


@pytest.mark.parametrize("config", [{}, {"message.timestamp.type": "LogAppendTime"}])
def test_times_that_kafka_does_not_keep_travel_in_a_header_that_the_reader_removes(config):
    chain = Chain(1, 1, **config)
    ahead = chain.now + 60_000
    app = Topology("b")
    app.stream(MID, follow="a").records().map(lambda record: record.timestamp - ahead + len(record.headers)).to(OUT)
    chain.start(app=writing(lambda stream: stream.window(Tumbling(ms(10))).count(name="n").map(lambda w: w.value)))
    chain.start(app=app)
    for time in (chain.now - 100, ahead, ahead + 10):
        chain.send("k", 1, time=time)
    chain.run(2)
    assert chain.written() == [("k", -60_091), ("k", 9)]
    assert [bool(each.headers) for each in chain.broker.written("mid")] == [bool(config), True]


def test_a_header_from_the_writers_own_input_is_not_passed_on():
    with Driver(writing()) as driver:
        driver.send(IN, "k", 1, timestamp=10, headers={"thalweg.timing": b"1 99", "ours": b"x"})
        driver.send(IN, "k", 1, timestamp=4)
        assert [each.headers for each in driver.read_records(MID)] == [{"ours": b"x"}, {"thalweg.timing": b"1 4 10"}]


def test_under_a_driver_time_moves_only_when_it_is_told_to():
    with Driver(reading(idle_after=seconds(1))) as driver:
        for time in (100, 5):
            driver.send(MID, "k", 1, timestamp=time)
        driver.advance_clock(seconds(60))
        assert driver.read(OUT) == []
        driver.advance_watermark(10)
        assert driver.read(OUT) == [("k", 1)]
        driver.finish()
        assert driver.read(OUT) == [("k", 1)]


@pytest.mark.parametrize("header", [b"2 5", b"", b"1 x", b"1 999999999999999"])
def test_a_header_that_cannot_be_read_goes_to_the_error_policy(header):
    with Driver(reading()) as driver, pytest.raises(RecordError, match=r"offset 0: its header thalweg\.timing"):
        driver.send(MID, "k", 1, headers={"thalweg.timing": header})


def test_a_publication_of_a_later_format_is_refused():
    chain = Chain()
    chain.start(app=writing())
    chain.broker.writer(2**20).send("a.watermarks", Records([b"k"], [b"\x02"], [chain.now]), 0)
    chain.start(app=reading())
    with pytest.raises(FormatError, match="format version 2, and this release reads"):
        chain.run(1)


def test_describe_shows_both_ends():
    assert {"name": "a.watermarks", "role": "watermarks for other apps"} in describe(plan_of(writing())).topics
    assert describe(plan_of(reading())).stages[0][0].settings == {"follow": "a"}


def active(time):
    return [Watermark(time, WatermarkStatus.ACTIVE)]


def test_a_watermark_waits_for_records_in_a_partition_that_the_reader_does_not_know():
    history = History()
    for time, ends in enumerate([[5], [6, 0], [7, 1]]):
        history.add(ends, active(time))
    assert history.at(0, 4, known=1) == [NO_WATERMARK]
    assert history.at(0, 9, known=1) == history.at(1, 0, known=2) == active(1)
    assert history.at(0, 9, known=2) == active(2)


def test_a_slot_is_not_taken_for_idle_where_it_is_known_to_wake():
    history, idle = History(), [Watermark(1, WatermarkStatus.IDLE)]
    history.add([5], idle)
    history.add([7], idle)
    assert history.at(0, 6, known=1) == idle
    history.add([9], active(2))
    assert history.at(0, 6, known=1) == active(1)


def test_a_long_history_is_thinned_to_steps_that_suit_each_lag():
    history, last = History(), 50_000
    for end in range(last + 1):
        history.add([end], active(end))
    assert len(history._entries) < 1000
    for lag in (0, 10, 1000, 30_000):
        [(time, _)] = history.at(0, last - lag, known=1)
        assert 0 <= last - lag - time <= lag // 4
