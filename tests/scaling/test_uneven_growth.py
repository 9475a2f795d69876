"""Growth that an app cannot follow exactly stops it before any wrong result, and each remedy that it names works."""

import pytest
from confluent_kafka import consistent, fnv1a, murmur2

from tests.runtime.rig import IN, OUT, Rig, summing
from tests.scaling.grown import (
    KEYS,
    by_length,
    by_own_key,
    grown_while_stopped,
    looking_up,
    moving_key,
    regrouped,
    reset,
    send,
)
from thalweg.cli.reset import warnings_for
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.dsl import Topology, hours
from thalweg.dsl.topology import plan_of
from thalweg.server.status.cluster import ClusterView
from thalweg.server.status.status import Facts, status_of

ACCEPTED = {"accepted_changes": frozenset({"in"})}


def exposed():
    app = Topology("app")
    app.expose(app.stream(IN).sum(lambda number: number, name="total"))
    return app


def by_range(key, count):
    return murmur2(key, 1024) * count // 1024


@pytest.mark.parametrize("counts", [(6,), (8, 12)])
def test_a_running_app_commits_nothing_after_growth_that_is_not_by_a_multiple(counts):
    rig = Rig(summing(), partitions=4)
    rig.start()
    for count in counts:
        send(rig, KEYS, 1)
        rig.run()
        before = rig.written()
        rig.broker.add_partitions("in", count)
    send(rig, KEYS, 1)
    with pytest.raises(ThalwegError, match=f"to {count} partitions, which is not a multiple"):
        rig.run()
    assert rig.written() == before
    with pytest.raises(RefusedError, match="which is not a multiple"):
        rig.start()


def test_a_topic_that_has_not_been_written_since_may_grow_on_to_a_multiple():
    rig = grown_while_stopped(summing(), KEYS, after=6)
    with pytest.raises(RefusedError, match="grow it to 12"):
        rig.start()
    cluster = ClusterView(rig.broker, plan_of(summing()), 5)
    status = status_of(cluster.plan, Facts(cluster.layout()), 0)
    assert "6 partitions, which is not a multiple of 4" in status.problems[-1]
    rig.broker.add_partitions("in", 12)
    send(rig, KEYS, 1)
    rig.start()
    rig.run()
    assert rig.totals() == dict.fromkeys(KEYS, 101)


@pytest.mark.parametrize("behind", [0, 2000], ids=["at the start", "at the record"])
def test_records_from_a_count_that_the_app_never_saw_are_not_read(behind):
    rig = grown_while_stopped(summing(), KEYS, after=6)
    key = next(key for key in KEYS if (murmur2(key.encode(), 4), murmur2(key.encode(), 6)) == (0, 2))
    for number in range(4) if behind else ():
        rig.send(next(each for each in KEYS if murmur2(each.encode(), 4) == number), *[0] * behind, partition=number)
    send(rig, [key], 1)
    rig.broker.add_partitions("in", 12)
    with pytest.raises(ThalwegError, match="is out of place" if behind else "keys do not lie where"):
        rig.start(), rig.run()
    assert rig.totals() == dict.fromkeys(KEYS, 100)


@pytest.mark.parametrize("place", [by_length, by_range])
def test_an_unknown_partitioner_stops_the_app(place):
    rig = Rig(summing(), partitions=2)
    rig.start()
    send(rig, KEYS, 100, place)
    rig.run()
    rig.broker.add_partitions("in", 4)
    send(rig, KEYS, 1, place)
    with pytest.raises(ThalwegError, match=r"keys do not lie where.*--accept-change in"):
        rig.run()
    assert rig.totals() == dict.fromkeys(KEYS, 100)


def test_a_hash_of_the_producer_s_own_is_vouched_for_once_for_each_growth():
    rig = grown_while_stopped(summing(), KEYS, by_length, 2, 4)
    send(rig, KEYS, 1, by_length)
    rig.stop(rig.start(**ACCEPTED))
    rig.start()
    rig.run()
    assert rig.totals() == dict.fromkeys(KEYS, 101)
    rig.broker.add_partitions("in", 8)
    with pytest.raises(ThalwegError, match="--accept-change in"):
        rig.run(2)


@pytest.mark.parametrize("place", [murmur2, consistent, by_length])
def test_growth_is_remembered_through_resets_and_group_by_is_the_remedy(place):
    keys = KEYS[:20]
    rig = grown_while_stopped(summing(), keys, place, 4, 7)
    with pytest.raises(RefusedError, match=r"a reset alone would leave them apart.*group_by"):
        rig.start()
    assert "will refuse to read its older records" in next(warnings_for(plan_of(rig.app), None, ["in"]))
    for app in (summing(), exposed()):
        reset(rig)
        with pytest.raises(RefusedError, match=r"gained partitions .it had 4 and now has 7.*group_by"):
            rig.start(app=app)
    send(rig, keys, 1, place)
    rig.start(app=regrouped())
    rig.run(2)
    assert rig.totals() == dict.fromkeys(keys, 101)


@pytest.mark.parametrize("place", [murmur2, by_length])
def test_a_reset_to_after_the_growth_leaves_the_older_records_out(place):
    rig = grown_while_stopped(summing(), KEYS, place, after=7)
    after = rig.clock.now()
    send(rig, KEYS, 1, place)
    reset(rig, after)
    rig.start()
    send(rig, KEYS, 2, place)
    rig.run()
    assert rig.totals() == dict.fromkeys(KEYS, 3)


@pytest.mark.parametrize("place", [murmur2, by_range])
def test_state_behind_a_group_by_follows_any_growth(place, caplog):
    rig = Rig(regrouped(), partitions=4)
    rig.start()
    for number, count in [(100, 4), (10, 7), (1, 9)]:
        rig.broker.add_partitions("in", count)
        send(rig, KEYS, number, place)
        rig.run(2)
    assert rig.totals() == dict.fromkeys(KEYS, 111)
    assert "may overtake its last old ones" in caplog.text


@pytest.mark.parametrize("place", [murmur2, consistent, fnv1a])
@pytest.mark.parametrize(("before", "after"), [(4, 8), (3, 5), (4, 6), (1, 4)])
def test_a_new_app_sees_from_the_keys_that_the_topic_once_grew(place, before, after):
    rig = Rig(summing(), partitions=before)
    send(rig, KEYS, 100, place)
    rig.broker.add_partitions("in", after)
    send(rig, [f"other-{key}" for key in KEYS], 1, place)
    if after % before:
        with pytest.raises(RefusedError, match=f"it had {before} and now has {after}.*--accept-change in"):
            rig.start()
        assert rig.broker.topic_names() == {"in", "out"}
        rig.stop(rig.start(**ACCEPTED))
    assert rig.start().layout.slots == (after if after % before else before)
    rig.run()
    assert len(rig.totals()) == 2 * len(KEYS)


@pytest.mark.parametrize("place", [murmur2, consistent])
def test_with_too_few_keys_to_tell_the_app_stops_before_one_is_counted_apart(place):
    rig, key = Rig(summing(), partitions=4), moving_key(place)
    send(rig, [key], 100, place)
    rig.broker.add_partitions("in", 8)
    worker = rig.start()
    rig.run()
    send(rig, [key], 1, place)
    with pytest.raises(ThalwegError, match=r"gained partitions.*`thalweg reset` may be enough.*group_by"):
        rig.run()
    assert rig.written() == [(key, 100)]
    worker.close(commit=False)
    reset(rig)
    rig.start()
    rig.run()
    assert rig.totals() == {key: 101}


@pytest.mark.parametrize("place", [murmur2, consistent, fnv1a, by_length, lambda *_: 0])
@pytest.mark.parametrize("keys", [KEYS[:1], KEYS[:5], KEYS])
def test_any_consistent_partitioner_gives_right_results(place, keys):
    rig = Rig(summing(), partitions=8)
    send(rig, keys, 100, place)
    rig.start()
    send(rig, keys, 1, place)
    rig.run()
    assert rig.totals() == dict.fromkeys(keys, 101)


@pytest.mark.parametrize("partitions", [2, 8])
def test_a_key_that_is_sent_to_every_partition_is_only_warned_of(partitions, caplog):
    rig, beat = Rig(summing(), partitions=partitions), moving_key(murmur2, 1, partitions)
    for _ in range(2):
        for partition in range(partitions):
            rig.send(beat, 0, partition=partition)
        send(rig, ["a", "b", "c"], 1)
    rig.start()
    rig.run()
    assert rig.totals() == {beat: 0, "a": 2, "b": 2, "c": 2}
    assert f"{beat!r} lies in partitions 0 and 1" in caplog.text


def test_a_grown_table_is_loaded_by_the_remedy_that_its_refusal_gives():
    plain, fixed = Topology("app"), Topology("app")
    plain.table(IN, name="rows").to(OUT)
    by_own_key(fixed.stream(IN.with_tombstones())).typed(int).to_table(name="rows", history=hours(1)).to(OUT)
    rig = Rig(plain, partitions=4)
    send(rig, KEYS, 100)
    rig.broker.add_partitions("in", 7)
    send(rig, KEYS, 1)
    with pytest.raises(RefusedError, match=r"with_tombstones.*to_table\(history"):
        rig.start()
    rig.start(app=fixed)
    rig.run(2)
    assert rig.totals() == dict.fromkeys(KEYS, 1)


def test_a_global_table_stops_at_growth_that_is_not_by_a_multiple(caplog):
    rig = Rig(looking_up(), partitions=2, topics=("in", "out", "rates"))
    send(rig, KEYS, 1, topic="rates")
    rig.broker.add_partitions("rates", 4)
    worker = rig.start()
    assert "'rates' holds rows from before it gained partitions" in caplog.text
    rig.broker.add_partitions("rates", 6)
    with pytest.raises(ThalwegError, match=r"from 4 to 6 partitions.*a new topic.*--accept-change rates"):
        rig.run(7)
    worker.close(commit=False)
    with pytest.raises(RefusedError, match="from 4 to 6 partitions"):
        rig.start()
    rig.stop(rig.start(accepted_changes=frozenset({"rates"})))
    rig.start()
    send(rig, KEYS, 0)
    rig.run()
    assert rig.totals() == dict.fromkeys(KEYS, 1)


def test_vouching_for_a_partitioner_does_not_cover_growth_that_is_not_by_a_multiple():
    rig = Rig(summing(), partitions=4)
    rig.start(**ACCEPTED)
    rig.run()
    rig.broker.add_partitions("in", 6)
    with pytest.raises(ThalwegError, match="which is not a multiple"):
        rig.run(2)
