"""An input's partition count is multiplied, and the app carries on with the answers that it would have given."""

import pytest
from confluent_kafka import consistent, fnv1a, murmur2

from tests.cli.in_memory import Deployed
from tests.runtime.rig import IN, OUT, Rig, summing
from tests.scaling.grown import (
    KEYS,
    RATES,
    copying,
    grown_while_stopped,
    histories,
    looking_up,
    moving_key,
    regrouped,
    reset,
    send,
    table,
)
from tests.steps.test_following import Chain, reading, writing
from tests.stored import snapshots
from tests.stored.test_fixtures import FIXTURES, uninterrupted
from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Partition, Records
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Topic, Topology, Tumbling, seconds
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.growth import SWITCHING_TIME
from thalweg.runtime.deployment.topics import input_topics
from thalweg.runtime.worker.clean_stop import stop_cleanly
from thalweg.runtime.worker.drain import Drain
from thalweg.server.status.cluster import ClusterView
from thalweg.server.status.status import Facts, status_of
from thalweg.state.memory import MemoryDisks
from thalweg.testing import Driver

SOME = KEYS[:40]
LATE = Topic("late", key=str, value=int)
RESULTS = {summing: (100, 110, 111), regrouped: (100, 110, 111), copying: (100, 10, 1), table: (100, 10, 1)}
"""What each app writes for a key that gets 100, 10 and 1."""
APPS = pytest.mark.parametrize("app", RESULTS)


def in_order(rig, *numbers):
    """Whether each key's results came in this order, although an aggregate may leave some out."""
    found = histories(rig)
    return found.keys() == set(SOME) and all(
        got == [n for n in numbers if n in got] and got[-1] == numbers[-1] for got in found.values()
    )


@APPS
@pytest.mark.parametrize("place", [murmur2, consistent, fnv1a])
def test_a_running_app_carries_on_through_two_growths(app, place):
    rig = Rig(app(), partitions=2)
    rig.start(), rig.start()
    for number, count in [(100, 2), (10, 4), (1, 12)]:
        rig.broker.add_partitions("in", count)
        send(rig, SOME, number, place)
        rig.run(7)
    assert in_order(rig, *RESULTS[app])
    assert [worker.layout.slots for worker in rig.workers] == [2, 2]


@APPS
@pytest.mark.parametrize("has_run", [False, True])
def test_a_backlog_that_spans_two_growths_is_read_in_each_key_s_order(app, has_run):
    rig = Rig(app(), partitions=2)
    if has_run:
        rig.stop(rig.start())
    for number, count in [(100, 2), (10, 4), (1, 8)]:
        rig.broker.add_partitions("in", count)
        send(rig, SOME, number)
    rig.start()
    rig.run(3)
    assert in_order(rig, *RESULTS[app])


@APPS
@pytest.mark.parametrize("to", [None, "earliest"])
@pytest.mark.parametrize("keys", [SOME, [moving_key()]], ids=["many", "one"])
def test_a_reset_reads_a_grown_topic_exactly(app, to, keys):
    rig = grown_while_stopped(app(), keys)
    for _ in range(2):
        reset(rig, to)
        rig.stop(rig.start())
    send(rig, keys, 10)
    send(rig, keys, 1)
    rig.start()
    rig.run(3)
    assert rig.totals() == dict.fromkeys(keys, RESULTS[app][-1])


def test_a_reset_to_after_the_growth_gives_each_partition_a_slot():
    rig = grown_while_stopped(summing(), KEYS)
    after = rig.clock.now()
    send(rig, KEYS, 1)
    reset(rig, after)
    assert rig.start().layout.slots == 8
    rig.run()
    assert rig.totals() == dict.fromkeys(KEYS, 1)


def test_order_holds_for_a_producer_that_switches_long_after_the_growth_and_across_a_restart():
    rig, key = Rig(copying(), partitions=4), moving_key()
    worker = rig.start()
    rig.broker.add_partitions("in", 8)
    send(rig, [key], 0)
    rig.run(7)
    rig.stop(worker)
    rig.clock.advance(SWITCHING_TIME // 2)
    rig.send(key, *range(1, 9000), partition=murmur2(key.encode(), 4))
    send(rig, [key], 9000)
    rig.start()
    rig.run(3)
    assert histories(rig) == {key: list(range(9001))}


def test_a_new_partition_waits_for_an_open_transaction_in_its_older_one_only_while_producers_may_switch():
    rig, key = Rig(copying(), partitions=4), moving_key()
    worker = rig.start()
    rig.run()
    rig.stop(worker)
    rig.broker.add_partitions("in", 8)
    rig.start()

    def overtakes(number):
        slow = rig.broker.writer(2**20, "slow", 60.0)
        slow.begin()
        slow.send("in", Records([key.encode()], [b"%d" % number], [rig.clock.now()]), murmur2(key.encode(), 4))
        slow.flush()
        send(rig, [key], number + 1)
        rig.run(3)
        slow.commit()
        rig.run(3)
        return histories(rig)[key][-2:] == [number + 1, number]

    assert not overtakes(10)
    for _ in range(SWITCHING_TIME // 30_000):
        rig.clock.advance(30_000)
        rig.run(0.1)
    assert not overtakes(20)
    assert overtakes(30)


def windows():
    app = Topology("app")
    counts = app.stream(IN, idle_after=None).window(Tumbling(seconds(10))).count(name="counts")
    counts.map(lambda window: window.value).to(OUT)
    counts.late.to(LATE)
    return app


def moved_and_staying_keys():
    return [next(key for key in KEYS if murmur2(key.encode(), 2) == number) for number in (1, 0)]


def test_time_does_not_move_on_without_a_partition_that_was_added_a_moment_ago():
    rig, (moved, staying) = Rig(windows(), topics=("in", "out", "late")), moved_and_staying_keys()
    rig.start()
    send(rig, [moved], 1, time=1_000)
    rig.run()
    rig.broker.add_partitions("in", 2)
    send(rig, [moved], 1, time=2_000)
    send(rig, [staying], 1, time=50_000)
    rig.run()
    assert rig.written() == []
    send(rig, [moved], 1, time=50_000)
    rig.run()
    assert (rig.written(), rig.written("late")) == ([(moved, 2)], [])


def test_a_record_is_late_if_the_brokers_could_not_tell_of_the_growth_in_time(monkeypatch):
    rig, (moved, staying) = Rig(windows(), topics=("in", "out", "late")), moved_and_staying_keys()
    worker = rig.start()
    rig.run()
    with monkeypatch.context() as patch:
        patch.setattr(worker.broker, "topics", lambda *_: (_ for _ in ()).throw(UnavailableError("no answer")))
        rig.broker.add_partitions("in", 2)
        send(rig, [moved], 1, time=2_000)
        send(rig, [staying], 1, time=50_000)
        rig.run()
    rig.run(12)
    assert rig.written("late") == [(moved, 1)]


def test_a_new_partition_starts_with_its_older_one_s_watermark():
    moved, _ = moved_and_staying_keys()
    with Driver(windows(), partitions=1) as driver:
        driver.send(IN, moved, 1, timestamp=50_000)
        driver.add_partitions(IN, to=2)
        driver.send(IN, moved, 2, timestamp=2_000)
        [late] = driver.read_records(LATE)
        assert late.value == 2


def test_joined_topics_grow_at_different_times():
    app = Topology("app")
    rates = app.table(RATES, name="rates")
    app.stream(IN).join(rates, lambda number, rate: number * rate).to(OUT)
    with Driver(app, partitions=2) as driver:
        for rate, (topic, count) in enumerate([(IN, 4), (RATES, 6), (IN, 8), (OUT, 5)], 1):
            driver.add_partitions(topic, to=count)
            with driver.batch():
                for key in SOME:
                    driver.send(RATES, key, rate)
                    driver.send(IN, key, 10)
                driver.restart(lose_disk=rate == 2)
            assert sorted(driver.read(OUT)) == sorted((key, 10 * rate) for key in SOME)
            assert [driver.query(rates, key) for key in SOME] == [rate] * len(SOME)


def test_an_output_that_grows_gets_each_key_in_its_new_partition():
    with Driver(summing(), partitions=2) as driver:
        driver.send(IN, key := moving_key(murmur2, 2, 5), 1)
        driver.add_partitions(OUT, to=5)
        driver.send(IN, key, 1)
        found = [(record.value, record.origin.partition) for record in driver.read_records(OUT)]
    assert found == [(1, murmur2(key.encode(), 2)), (2, murmur2(key.encode(), 5))]


def test_the_driver_refuses_what_kafka_would():
    with Driver(summing(), partitions=2) as driver:
        with pytest.raises(ValueError, match="has 2 partitions, and a topic can only grow"):
            driver.add_partitions(IN, to=2)
        with pytest.raises(ValueError, match="does not use 'rates'"):
            driver.add_partitions(RATES, to=4)


@pytest.mark.parametrize("when", ["running", "stopped", "never run"])
def test_a_global_table_keeps_each_key_s_newest_row(when):
    rig = Rig(looking_up(), partitions=2, topics=("in", "out", "rates"))
    disks = MemoryDisks()
    send(rig, SOME, 100, topic="rates")
    if when != "never run":
        worker = rig.start(disks)
        rig.run()
    if when == "stopped":
        rig.stop(worker)
    for before, count in [(2, 4), (4, 12)]:
        rig.broker.add_partitions("rates", count)
        rig.run(7)
        send(rig, KEYS * 12, 7, topic="rates", count=before)
        send(rig, SOME, count, topic="rates")
    send(rig, SOME[:10], None, topic="rates")
    if when != "running":
        rig.start(disks)
    rig.run()
    send(rig, SOME, 1)
    rig.run()
    assert rig.totals() == dict.fromkeys(SOME[:10], 0) | dict.fromkeys(SOME[10:], 12)


def test_a_source_that_starts_at_the_end_reads_a_new_partition_from_its_start():
    app = Topology("app")
    app.stream(IN, start="latest").sum(int, name="total").to(OUT)
    rig = Rig(app, partitions=4)
    send(rig, SOME, 100)
    worker = rig.start()
    rig.run()
    rig.stop(worker)
    rig.broker.add_partitions("in", 8)
    send(rig, SOME, 1)
    rig.start()
    rig.run()
    assert rig.totals() == dict.fromkeys(SOME, 1)


def test_records_that_a_new_partition_lost_unread_stop_the_app():
    rig = grown_while_stopped(summing(), SOME)
    send(rig, SOME, 1)
    rig.broker.purge({Partition("in", 5): 1})
    rig.start()
    with pytest.raises(ThalwegError, match=r"offset 0 of 'in' partition 5.*deleted before it was read"):
        rig.run()


def test_status_and_lag_cover_every_partition():
    rig = grown_while_stopped(summing(), SOME)
    worker = rig.start()
    send(rig, SOME, 1)
    rig.run()
    rig.stop(worker)
    send(rig, [moving_key()] * 3, 1)
    cluster = ClusterView(rig.broker, plan_of(summing()), 5)
    facts = Facts(cluster.layout(), progress=cluster.progress(range(4)), bounds=cluster.input_bounds())
    status = status_of(cluster.plan, facts, 0)
    assert (status.lag, status.problems) == (3, ["No instance is running."])
    ends = rig.broker.end_offsets([Partition("in", number) for number in range(8)])
    assert [each.offset + each.lag for each in status.partitions] == list(ends.values())
    offsets = rig.broker.committed("app", ends)
    assert sum(ends.values()) - sum(at.offset for at in offsets.values()) == 3


def test_a_drain_reads_the_partitions_that_are_added_while_it_runs():
    rig = Rig(summing(), partitions=4, drain=True)
    send(rig, SOME, 100)
    drain = Drain(worker := rig.start())
    rig.broker.add_partitions("in", 8)
    send(rig, SOME, 1)
    while not drain.advance():
        rig.clock.advance(100)
        worker.poll(may_wait=False)
        drain.extent()
    assert rig.totals() == dict.fromkeys(SOME, 101)
    assert drain.extent()[0] == drain.extent()[1] > 0


def test_a_clean_stop_leaves_no_record_in_a_partition_that_its_key_has_left():
    rig = grown_while_stopped(regrouped(), SOME)
    send(rig, SOME, 10, count=4)
    send(rig, SOME, 1)
    stop_cleanly(rig.broker, plan_of(rig.app), rig.settings, MemoryDisks(), rig.clock)
    assert rig.totals() == dict.fromkeys(SOME, 111)


def test_version_1_is_written_until_the_first_release_would_misread_it():
    def versions():
        return [rig.broker.written(topic)[-1].value[0] for topic in ("app.manifest", "app.progress")]

    rig = grown_while_stopped(summing(), SOME)
    assert versions() == [1, 1]
    worker = rig.start()
    rig.run()
    rig.stop(worker)
    # The manifest still has the old count, which that release refuses as it always did.
    assert versions() == [1, 2]
    reset(rig)
    rig.start()
    assert rig.broker.written("app.manifest")[-1].value[0] == 2


def test_a_new_partition_makes_no_record_late_that_its_key_s_older_one_would_not_have():
    """Partition 5 of 6 may get its keys from 1 of 2 or from 2 of 3."""
    ahead = next(key for key in KEYS if murmur2(key.encode(), 2) == 0)
    behind = next(key for key in KEYS if murmur2(key.encode(), 6) == 5)
    with Driver(windows(), partitions=1) as driver:
        driver.add_partitions(IN, to=2)
        driver.send(IN, ahead, 1, timestamp=50_000)
        driver.send(IN, behind, 1, timestamp=1_000)
        driver.add_partitions(IN, to=6)
        driver.send(IN, behind, 1, timestamp=2_000)
        driver.finish()
        assert (driver.read(OUT), driver.read(LATE)) == ([(behind, 2), (ahead, 1)], [])


@pytest.mark.parametrize("app", [summing, copying])
def test_an_app_with_nothing_to_do_finds_a_new_partition(app):
    rig = Rig(app(), partitions=4)
    rig.start()
    rig.run(2)
    rig.broker.add_partitions("in", 8)
    send(rig, [key := moving_key()], 1)
    rig.run(7)
    assert rig.written() == [(key, 1)]


@pytest.mark.parametrize("polls", range(0, 24, 2))
def test_a_crash_at_any_point_of_two_growths_in_a_row_changes_nothing(polls):
    rig = Rig(summing(), partitions=2)
    worker = rig.start(name="only", instance_id="only")
    rig.run()
    for number, count in [(100, 2), (10, 4), (1, 8)]:
        rig.broker.add_partitions("in", count)
        send(rig, SOME, number)
        for _ in range(polls):
            rig.clock.advance(50)
            worker.poll(may_wait=False)
        rig.workers.remove(worker)
        worker.broker.kill()
        worker.close_local()
        worker = rig.start(name="only", instance_id="only")
    rig.run(3)
    assert in_order(rig, *RESULTS[summing])


def test_an_app_without_state_publishes_no_time_that_has_left_a_new_partition_behind():
    chain, (moved, staying) = Chain(1, 1), moved_and_staying_keys()
    chain.start(app=writing()), chain.start(app=reading())
    send(chain, [moved], 1, time=1)
    chain.run(6)
    chain.broker.add_partitions("in", 2)
    send(chain, [moved], 1, time=2)
    send(chain, [staying], 1, time=50)
    chain.run(7)
    send(chain, [moved], 1, time=50)
    chain.run(3)
    assert (chain.sums(), chain.sums("late")) == ([(moved, 2, 9)], [])


def test_a_reset_that_keeps_a_store_reads_a_grown_topic_in_each_key_s_order(monkeypatch):
    app = Topology("app")
    app.table(RATES, name="rates")
    app.stream(IN).to(OUT)
    rig, key = Deployed(monkeypatch, app, 4, ("in", "out", "rates")), moving_key()
    rig.catch_up()
    rig.send(key, *range(9000), partition=murmur2(key.encode(), 4))
    rig.broker.add_partitions("in", 8)
    send(rig, [key], 9000)
    rig.thalweg("reset", "--to", "earliest", "--keep", "rates", "--yes")
    rig.catch_up()
    assert histories(rig) == {key: list(range(9001))}

    rig.broker.add_partitions("rates", 6)
    refusal = rig.thalweg("reset", "--to", "earliest", "--keep", "rates", "--yes", expect=2)
    assert "from 4 to 6 partitions, which is not a multiple" in refusal


@pytest.mark.parametrize(("fixture", "sample"), FIXTURES.items(), ids=FIXTURES)
def test_what_the_first_release_stored_goes_on_with_grown_inputs(fixture, sample):
    rig = snapshots.load(snapshots.HERE / fixture / "topics.jsonl", sample)
    plan = plan_of(sample.app)
    for name, topic in rig.broker.topics(input_topics(plan)).items():
        rig.broker.add_partitions(name, 4 * topic.partitions)
    results, _ = snapshots.second_part(rig, MemoryDisks(), sample)
    assert any(record.partition >= 2 for name in input_topics(plan) for record in rig.broker.written(name))
    # With more partitions, time moves a little later, so a row that sets a wall-clock timer may wait for the drain.
    found, expected = ([line for line in each if "wall-" not in line] for each in (results, uninterrupted(sample)))
    assert found == expected
