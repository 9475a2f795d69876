"""A slot changes hands while its worker has uncommitted work, or records that it has fetched but not used."""

from tests.runtime.rig import CHANGELOG, IN, OUT, Rig, summing
from thalweg.broker.partitioner import partition_for
from thalweg.dsl import Topology

KEY_OF = {partition_for(key.encode(), 2): key for key in "abcdefgh"}


def test_giving_up_an_idle_slot_commits_the_busy_one_whole():
    rig = Rig(summing(), partitions=2, commit_interval=3.0)
    first = rig.start()
    rig.run(0.5)
    rig.send(KEY_OF[0], 1, 1, 1)
    rig.run(0.3)
    assert rig.written() == []
    rig.start()
    while len(first.slots.states) > 1:
        rig.run(0.1)
    assert rig.clock.elapsed() < 3
    committed = rig.written()
    assert (set(first.slots.states), committed[-1]) == ({0}, (KEY_OF[0], 3))

    first.broker.kill()
    rig.workers.remove(first)
    rig.send(KEY_OF[0], 1)
    rig.run(20)
    assert rig.written() == [*committed, (KEY_OF[0], 4)]


def test_records_fetched_before_a_slot_left_are_not_used_when_it_returns():
    app = Topology("app")
    app.stream(IN).peek(lambda _: rig.clock.advance(20)).to(OUT)
    rig = Rig(app, partitions=2)
    first = rig.start()
    rig.send(KEY_OF[1], *range(300))
    rig.run(0.5)
    assert any(entry.pending for entry in first.slots.running[1].inputs)
    second = rig.start()
    while len(first.slots.states) > 1 or not second.slots.running:
        rig.run(0.1)
    assert (set(first.slots.states), set(second.slots.states)) == ({0}, {1})
    rig.stop(second)
    assert len(rig.written()) < 300
    rig.run(15)
    assert rig.written() == [(KEY_OF[1], number) for number in range(300)]


def test_state_from_old_records_is_stamped_with_the_clock_so_that_kafka_keeps_it():
    rig = Rig(summing())
    began = rig.clock.now()
    rig.start()
    rig.send("a", 1, time=1_000_000_000_000)
    rig.run(1)
    assert [record.timestamp >= began for record in rig.broker.written(CHANGELOG.topic)] == [True]
