from dataclasses import replace

import pytest

from tests.runtime.rig import IN, OUT, Rig, summing
from thalweg.broker.interface import GroupOffset, NewTopic, Partition
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.dsl import Topic, Topology
from thalweg.runtime.deployment.manifest import set_phase

FIRST = Partition("in", 0)


def running():
    rig = Rig(summing())
    rig.tuning = replace(rig.tuning, missing_patience=0.0)
    rig.start()
    rig.send("a", 1, 2, 3)
    rig.run()
    return rig


def stopped():
    rig = running()
    rig.stop(rig.workers[0])
    return rig


def recreate(rig, topic):
    rig.broker.delete_topics([topic])
    rig.broker.create_topics([NewTopic(topic, 1, {"cleanup.policy": "compact"})])


CHANGES = [
    (lambda rig: rig.broker.add_partitions("app.progress", 2), "'app.progress' went from 1 to 2 partitions"),
    (lambda rig: recreate(rig, "in"), "'in' was deleted and created again"),
    (lambda rig: recreate(rig, "app.total.changelog"), "'app.total.changelog' was deleted and created again"),
    (lambda rig: rig.broker.delete_topics(["app.progress"]), "'app.progress' was deleted"),
    (lambda rig: rig.broker.delete_topics(["out"]), "'out'"),
]


@pytest.mark.parametrize(("change", "words"), CHANGES)
def test_a_changed_topic_stops_a_running_app(change, words):
    rig = running()
    change(rig)
    with pytest.raises(ThalwegError, match=words):
        rig.run(7)


@pytest.mark.parametrize(
    ("change", "words"), [*CHANGES, (lambda rig: rig.broker.delete_topics(["app.manifest"]), "manifest is gone")]
)
def test_a_changed_topic_refuses_a_start(change, words):
    rig = stopped()
    change(rig)
    with pytest.raises(RefusedError, match=words):
        rig.start()


def test_an_offset_that_was_moved_from_outside_stops_the_app_until_it_is_moved_back():
    rig = stopped()
    rig.broker.set_offsets("app", {FIRST: GroupOffset(1)})
    moved = rig.start()
    with pytest.raises(ThalwegError, match=r"set to 1 from outside.*Move it back to 3"):
        rig.run()
    moved.close(commit=False)
    rig.broker.set_offsets("app", {FIRST: GroupOffset(3)})
    rig.start()
    rig.send("a", 4)
    rig.run()
    assert rig.totals() == {"a": 10}


def test_an_offset_that_expired_is_no_loss_and_comes_back():
    rig = stopped()
    rig.broker.set_offsets("app", {FIRST: None})
    rig.start()
    rig.run()
    assert (rig.totals(), rig.broker.committed("app", [FIRST])[FIRST].offset) == ({"a": 6}, 3)


def test_input_that_was_deleted_unread_stops_the_app():
    rig = running()
    rig.send("a", 4, 5)
    rig.broker.purge({FIRST: 4})
    with pytest.raises(ThalwegError, match="deleted before it was read"):
        rig.run()


def test_a_changelog_that_kafka_would_expire_refuses_the_start():
    rig = Rig(summing())
    rig.broker.create_topics([NewTopic("app.total.changelog", 1, {"cleanup.policy": "compact,delete"})])
    with pytest.raises(RefusedError, match=r"cleanup\.policy=compact,delete"):
        rig.start()


@pytest.mark.parametrize(("phase", "words"), [("sealed", "sealed"), ("closing", "--drain"), ("rewriting", "cut short")])
def test_an_app_that_is_not_open_refuses_to_run(phase, words):
    rig = stopped()
    set_phase(rig.broker, "app", phase, rig.clock.now())
    with pytest.raises(RefusedError, match=words):
        rig.start()


def joining(rekeyed):
    app = Topology("app")
    rows = app.stream(IN).group_by(str, key=str, name="again") if rekeyed else app.stream(IN)
    rows.join(app.table(Topic("rates", key=str, value=int), name="rates"), lambda a, b: a * b).to(OUT)
    return app


def test_unequal_inputs_are_refused_before_any_write_and_group_by_is_the_remedy():
    rig = Rig(joining(rekeyed=False), partitions=6)
    rig.broker.create_topics([NewTopic("rates", 4)])
    with pytest.raises(RefusedError, match=r"'in' has 6 and 'rates' has 4.*group_by"):
        rig.start()
    assert rig.broker.topic_names() == {"in", "out", "rates"}
    for number in range(20):
        rig.send(str(number), 10, topic="rates")
        rig.send(f"any-{number}", number)
    rig.start(app=joining(rekeyed=True))
    rig.run(2)
    assert rig.totals() == {str(number): 10 * number for number in range(20)}


def test_a_key_in_another_partitioner_s_place_is_reported():
    rig = Rig(joining(rekeyed=False), partitions=6, topics=("in", "out", "rates"))
    for number in range(10):
        rig.send(str(number), 1, partition=number % 6)
    rig.start()
    with pytest.raises(ThalwegError, match="murmur2_random"):
        rig.run()


def test_old_and_new_code_share_a_group_and_the_old_may_restart_meanwhile():
    new = Topology("app")
    numbers = new.stream(IN).filter(lambda number: number > 0)
    numbers.sum(lambda number: number, name="total").to(OUT)
    numbers.group_by(str, key=str, name="by-number").count(name="count")
    rig = Rig(summing(), partitions=4)
    old, other_old = rig.start(), rig.start()
    steps = [lambda: rig.stop(other_old), lambda: rig.start(app=new), lambda: rig.stop(old), rig.start]
    for step in (*steps, lambda: rig.stop(rig.workers[-1])):
        step()
        for key in "abcdefgh":
            rig.send(key, 1)
        rig.run()
    assert rig.totals() == dict.fromkeys("abcdefgh", 5)
    rig.stop(rig.workers[2])
    with pytest.raises(RefusedError, match="'count'"):
        rig.start()
