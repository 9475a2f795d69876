"""Transactions and fencing, on both forms of the broker."""

import pytest

from tests.support.broker_world import values
from thalweg.broker.errors import (
    AbortError,
    FencedError,
    RecordRefusedError,
    RejectedError,
    UnavailableError,
    WriterLostError,
)
from thalweg.broker.interface import GroupOffset, Partition


def test_markers_and_aborted_records_take_offsets_that_a_reader_passes(world):
    partition, writer = world.partition(), world.writer("a")
    for value, end, offset in [(b"kept", writer.commit, 0), (b"dropped", writer.abort, 2), (b"too", writer.commit, 4)]:
        writer.begin()
        assert world.send(writer, partition, value) == offset
        end()
    writer.begin()
    world.send(writer, partition, b"dropped")
    writer.abort()
    fetched = world.drain(world.reader({partition: 0}), {partition: 8})
    assert values(fetched) == [b"kept", b"too"]
    assert [offset for run in fetched for offset in run.offsets] == [0, 4]


def test_an_open_transaction_holds_back_what_follows_it(world):
    partition, slow = world.partition(), world.writer("slow")
    world.fill(partition, b"before")
    slow.begin()
    world.send(slow, partition, b"open")
    world.fill(partition, b"after")
    assert world.broker.end_offsets([partition]) == {partition: 3}
    assert world.broker.end_offsets([partition], stable=True) == {partition: 1}
    reader = world.reader({partition: 0})
    assert values(world.drain(reader, {partition: 1})) == [b"before"]
    assert reader.read(10, 0.1) == []
    assert reader.known_end(partition) == 3
    slow.commit()
    assert values(world.drain(reader, {partition: 4})) == [b"open", b"after"]


def test_a_new_writer_fences_the_last_and_aborts_its_work(world):
    partition, old = world.partition(), world.writer("same")
    old.begin()
    world.send(old, partition, b"old")
    new = world.writer("same")
    with pytest.raises(FencedError):
        old.commit()
    new.begin()
    world.send(new, partition, b"new")
    new.commit()
    assert world.visible(partition) == [b"new"]


def test_a_writer_that_hears_of_its_fencing_and_its_failed_records_at_once_is_lost(world):
    first, second, zombie = world.partition(), world.partition(), world.writer("a")
    zombie.begin()
    world.send(zombie, first, b"stored")
    world.writer("a")
    with pytest.raises(FencedError):
        zombie.send(second.topic, world.records(*[b"queued"] * 100), 0)
        world.clock.sleep(0.5)
        zombie.flush()


def test_a_transaction_times_out(world):
    partition, writer = world.partition(), world.writer("a", timeout=2.0)
    writer.begin()
    world.send(writer, partition, b"late")
    assert world.visible(partition) == []
    with pytest.raises(FencedError):
        writer.commit()


def test_steps_in_the_background_end_at_the_first_that_raises(world):
    partition, writer = world.partition(), world.writer("a")
    writer.begin()
    writer.send(partition.topic, world.records(b"kept"), 0)
    world.until(writer.in_background([writer.flush, writer.commit]).has_ended)
    writer.begin()
    world.send(writer, partition, b"dropped")
    world.writer("a")
    reached = []
    steps = writer.in_background([writer.commit, lambda: reached.append("the step after")])
    for _ in range(2):
        with pytest.raises(FencedError):
            steps.wait()
    assert (steps.has_ended(), reached, world.visible(partition)) == (True, [], [b"kept"])


def test_one_refused_record_among_many_fails_the_transaction_and_names_its_topic(world):
    strict, other, writer = world.topic(2, max_message_bytes="2000"), world.partition(), world.writer("a")
    writer.begin()
    writer.send(strict, world.records(b"first"), 1)
    writer.flush()
    with pytest.raises(RecordRefusedError) as refusal:
        writer.send(strict, world.records(b"x" * 3000), 0)
        writer.send(other.topic, world.records(b"last"), 0)
        writer.commit()
    assert (refusal.value.topic, refusal.value.fault) == (strict, "size")
    writer.abort()
    assert world.visible(Partition(strict, 1)) == world.visible(other) == []


def test_a_transaction_whose_topic_is_deleted_half_way_does_not_commit(world):
    doomed, other, writer = world.partition(), world.partition(), world.writer("a", timeout=3.0)
    writer.begin()
    writer.send(doomed.topic, world.records(b"first"), 0)
    world.send(writer, other, b"with it")
    world.broker.delete_topics([doomed.topic])
    with pytest.raises((AbortError, RejectedError, WriterLostError)):
        writer.send(doomed.topic, world.records(b"lost"), 0)
        writer.commit()
    world.writer("a")
    assert world.visible(other) == []


def test_closing_leaves_a_transaction_open(world):
    partition, writer = world.partition(), world.writer("a")
    writer.begin()
    world.send(writer, partition, b"open")
    writer.close()
    assert world.broker.end_offsets([partition], stable=True) == {partition: 0}
    assert world.broker.end_offsets([partition]) == {partition: 1}


def test_calls_out_of_order_are_refused(world):
    partition, writer = world.partition(), world.writer("a")
    writer.abort()
    writer.begin()
    writer.commit()
    with pytest.raises(WriterLostError):
        world.send(writer, partition, b"outside")
    with pytest.raises(WriterLostError):
        world.writer("b").commit()
    assert world.visible(partition) == []


def test_offsets_are_atomic_with_the_transaction(world):
    source, other, writer = world.partition(), world.partition(), world.writer("a")
    member, _ = world.joined(world.topic())
    first = {source: GroupOffset(7, "é" * 4095)}
    assert world.broker.committed(world.name, [source]) == {}
    for offsets, end in [(first, writer.commit), ({source: GroupOffset(9)}, writer.abort)]:
        writer.begin()
        writer.send_offsets(offsets, member)
        with pytest.raises(UnavailableError):
            world.broker.committed(world.name, [source], timeout=0.3)
        assert world.broker.committed(world.name, [other]) == {}
        end()
        assert world.broker.committed(world.name, [source, other]) == first


@pytest.mark.parametrize("metadata", ["x" * 4096, "a\0b"], ids=["long", "nul"])
def test_metadata_that_cannot_be_stored_is_rejected(world, metadata):
    topic = world.topic()
    member, _ = world.joined(topic)
    with pytest.raises(RejectedError, match="metadata"):
        member.commit({Partition(topic, 0): GroupOffset(1, metadata)})


@pytest.mark.timeout(600)
def test_aborting_at_once_shows_nothing_and_the_writer_carries_on(world):
    partition, writer = world.partition(), world.writer("a")
    for round in range(500):
        try:
            writer.begin()
            writer.send(partition.topic, world.records(b"aborted"), 0)
            # Now and then the record is already on its way.
            world.clock.sleep(round % 10 / 1000 if round % 7 == 0 else 0)
            writer.abort()
        except (AbortError, WriterLostError, UnavailableError):
            writer.close()
            writer = world.writer("a")
    writer.begin()
    world.send(writer, partition, b"kept")
    writer.commit()
    assert world.visible(partition) == [b"kept"]
