"""Reading and writing, on both forms of the broker."""

import random
from contextlib import closing

import pytest

from tests.support.broker_world import values
from tests.support.raw_produce import produce_with_raw_headers
from thalweg.broker.errors import OutOfRangeError, RecordRefusedError, RejectedError
from thalweg.broker.interface import Partition, Records
from thalweg.broker.limits import TopicLimits, record_size
from thalweg.broker.partitioner import partition_for
from thalweg.core.headers import LOST_NAME, HeaderList, UnreadableHeaders, pairs_of

NUMBERS = [b"%d" % number for number in range(100)]


def test_records_come_back_as_they_were_sent(world):
    partition, writer, now = world.partition(), world.writer(), world.clock.now()
    sent = Records([b"k", None, b""], [None, b"", b"\0\xff"], [now, 5, now - 1], [{"é": b"x", "e": b""}, None, None])
    writer.send(partition.topic, sent, 0, track=True)
    assert writer.flush() == {partition: 2}
    assert writer.flush() == {}
    (run,) = world.drain(world.reader({partition: 0}), {partition: 3})
    assert (run.partition, run.offsets, run.records) == (partition, [0, 1, 2], sent)
    (run,) = world.drain(world.reader({partition: 1}), {partition: 3})
    assert run.records.headers is None


def test_a_bare_partition_has_no_timestamps_or_headers_until_it_is_assigned_again(world):
    partition, writer, now = world.partition(), world.writer(), world.clock.now()
    sent = Records([b"k", None], [None, b"v"], [now, now], [{"name": b"x"}, None])
    writer.send(partition.topic, sent, 0)
    writer.flush()
    reader = world.reader({})
    for bare, expected in [(True, Records(sent.keys, sent.values, [-1, -1])), (False, sent)]:
        reader.assign({partition: 0}, bare=bare)
        (run,) = world.drain(reader, {partition: 2})
        assert (run.offsets, run.records) == ([0, 1], expected)


def test_what_was_fetched_ahead_for_one_topic_is_not_taken_for_that_of_another(world):
    kept, dropped = world.partition(), world.partition()
    world.fill(kept, *NUMBERS)
    world.fill(dropped, *[b"other"] * 100)
    reader = world.reader({kept: 0, dropped: 0})
    world.clock.sleep(0.3)
    reader.unassign([dropped])
    fetched = world.drain(reader, {kept: 100})
    assert ({run.partition for run in fetched}, values(fetched)) == ({kept}, NUMBERS)


def test_the_epoch_is_not_mistaken_for_now(world):
    partition, writer, now = world.partition(retention_ms="-1"), world.writer(), world.clock.now()
    writer.send(partition.topic, Records([b"k"] * 3, [b"v"] * 3, [0, -500, -1]))
    writer.flush()
    (run,) = world.drain(world.reader({partition: 0}), {partition: 3})
    assert run.records.timestamps[:2] == [1, 1] and run.records.timestamps[2] >= now


def test_keys_go_where_java_puts_them_and_stay_in_order(world):
    topics, writer, keys = [world.topic(6), world.topic(6)], world.writer(), [b"", *NUMBERS]
    for topic in topics:
        writer.send(topic, Records(keys, keys, [world.clock.now()] * len(keys)))
    assert writer.flush() == {}
    ends = world.broker.end_offsets([Partition(topic, number) for topic in topics for number in range(6)])
    fetched = world.drain(world.reader(dict.fromkeys(ends, 0)), ends, limit=37)
    for partition in ends:
        expected = [key for key in keys if partition_for(key, 6) == partition.number]
        assert values(run for run in fetched if run.partition == partition) == expected


@pytest.mark.parametrize(("key", "java_hash"), [(b"21", -973932308), (b"foobar", -790332482), (b"abc", 479470107)])
def test_the_hash_is_that_of_the_java_client(key, java_hash):
    assert partition_for(key, 1000) == (java_hash & 0x7FFFFFFF) % 1000


def test_a_send_larger_than_the_buffers_arrives_once_and_in_order(world):
    partition, sent = world.partition(), [b"%0300d" % number for number in range(20_000)]
    assert world.send(world.writer(buffer=1), partition, *sent) == len(sent) - 1
    assert values(world.drain(world.reader({partition: 0}, buffer=2**20), {partition: len(sent)})) == sent


def test_a_position_holds_until_something_is_read(world):
    partition = world.partition()
    world.fill(partition, b"a", b"b")
    reader = world.reader({partition: 2})
    assert reader.read(10, 0.05) == []
    assert reader.positions([partition]) == {partition: 2}
    world.until(lambda: not reader.read(10, 0) and reader.known_end(partition) == 2)


def test_a_read_does_not_wait_to_fill_its_limit(world):
    partition = world.partition()
    world.fill(partition, b"a")
    started = world.clock.elapsed()
    assert values(world.reader({partition: 0}).read(1000, 120)) == [b"a"]
    assert world.clock.elapsed() - started < 60


@pytest.mark.parametrize("unassign", [True, False])
def test_a_new_assignment_forgets_prefetch_and_position(world, unassign):
    partition = world.partition()
    world.fill(partition, *NUMBERS)
    reader = world.reader({partition: 0})
    for _ in range(2):
        world.until(lambda: reader.read(50, 0.01))
        if unassign:
            reader.unassign([partition])
            assert reader.read(50, 0.05) == []
        reader.assign({partition: 3})
        assert reader.positions([partition]) == {partition: 3}
    assert values(world.drain(reader, {partition: 100})) == NUMBERS[3:]


def test_unassigning_and_assigning_again_neither_loses_nor_repeats(world):
    partition = world.partition()
    world.fill(partition, *NUMBERS)
    reader, seen = world.reader({partition: 10}), []
    while len(seen) < 90:
        position = reader.positions([partition])
        reader.unassign([partition])
        assert reader.read(100, 0.02) == []
        assert position == {partition: 10 + len(seen)}
        reader.assign(position)
        seen += values(world.until(lambda: reader.read(30, 0.01)))
    assert seen == NUMBERS[10:]


@pytest.mark.parametrize("offset", [0, 9])
def test_a_position_outside_the_log_is_an_error_that_loses_nothing(world, offset):
    bad, good = world.partition(), world.partition()
    world.fill(bad, b"a", b"b")
    world.fill(good, *NUMBERS)
    world.broker.purge({bad: 1})
    reader, fetched = world.reader({good: 0, bad: offset}), []
    for _ in range(2):
        with pytest.raises(OutOfRangeError) as caught:
            world.until(lambda: fetched.extend(reader.read(1000, 0.01)))
        assert (caught.value.topic, caught.value.partition) == bad
    reader.unassign([bad])
    assert values(fetched + world.drain(reader, {good: 100})) == NUMBERS


def test_reading_a_deleted_topic_is_rejected(world):
    partition = world.partition()
    world.fill(partition, b"a")
    reader = world.reader({partition: 0})
    world.drain(reader, {partition: 1})
    world.broker.delete_topics([partition.topic])
    with pytest.raises(RejectedError, match="does not exist"):
        world.until(lambda: reader.read(10, 0.01))


@pytest.mark.parametrize("id", [None, "writer"])
@pytest.mark.parametrize(
    ("key", "size", "ahead", "reason"),
    [(b"k", 1_100_000, 0, "too large"), (b"k", 1, 7_200_000, "timestamp"), (None, 1, 0, "needs a key")],
)
def test_a_refused_record_is_reported_with_its_cause(world, id, key, size, ahead, reason):
    partition, writer = world.partition(cleanup_policy="compact"), world.writer(id)
    writer.begin()
    with pytest.raises(RejectedError, match=f"{partition.topic}.*{reason}"):
        writer.send(partition.topic, Records([key], [bytes(size)], [world.clock.now() + ahead]))
        writer.flush()
    with pytest.raises(RejectedError):
        writer.commit()
    assert world.broker.end_offsets([partition]) == {partition: 0}


def test_a_writer_that_tracks_nothing_still_hears_of_a_refusal(world):
    partition, now = world.partition(max_message_bytes="2000"), world.clock.now()
    with closing(world.broker.writer(2**20, tracks=False)) as writer:
        writer.send(partition.topic, Records([b"k"], [b"small"], [now]))
        writer.flush()
        with pytest.raises(RecordRefusedError):
            writer.send(partition.topic, Records([b"k"], [random.Random(1).randbytes(5000)], [now]))
            writer.flush()
    assert values(world.drain(world.reader({partition: 0}), {partition: 1})) == [b"small"]


def test_a_topic_can_raise_its_limits(world):
    partition = world.partition(max_message_bytes="3000000", message_timestamp_after_max_ms=str(2**63 - 1))
    writer, large = world.writer(), bytes(2_500_000)
    writer.send(partition.topic, Records([b"k"], [large], [world.clock.now() + 10**10]))
    writer.flush()
    assert values(world.drain(world.reader({partition: 0}, buffer=2**20), {partition: 1})) == [large]


def test_repeated_and_null_headers_come_back_in_order(world):
    partition, writer, pairs = world.partition(), world.writer(), [("b", b"1"), ("a", None), ("b", b"")]
    writer.send(partition.topic, Records([b"k"] * 2, [b"v"] * 2, [world.clock.now()] * 2, [HeaderList(pairs), None]))
    writer.flush()
    fetched = world.drain(world.reader({partition: 0}), {partition: 2})
    assert [list(pairs_of(each)) for run in fetched for each in run.records.headers or [None]] == [pairs, []]


@pytest.mark.parametrize("world", [pytest.param("real", marks=pytest.mark.broker)], indirect=True)
def test_a_header_name_that_is_not_utf8_spoils_only_its_own_record(world):
    partition = world.partition()
    bad, good = [(b"a", b"1"), (b"\xff", b"2"), ("é".encode(), None), (b"\xc3", None)], [(b"a", b"1")]
    for headers in [good, bad] * 20:
        produce_with_raw_headers(world.broker.address, partition.topic, b"v", headers, world.clock.now())
    fetched = world.drain(world.reader({partition: 0}), {partition: 40})
    read = [(type(each), list(pairs_of(each))) for run in fetched for each in run.records.headers]
    salvaged = [("a", b"1"), (LOST_NAME, b"2"), ("é", None), (LOST_NAME, None)]
    assert read == [(dict, [("a", b"1")]), (UnreadableHeaders, salvaged)] * 20


@pytest.mark.parametrize("headers", [None, HeaderList([("é" * 40, bytes(64)), ("n", None), ("n", b"")] * 30)])
def test_the_size_of_a_record_is_known_to_the_byte(world, headers):
    partition = world.partition(max_message_bytes=str(record_size(b"k", bytes(9000), headers)))
    writer = world.writer()
    writer.send(partition.topic, Records([b"k"], [bytes(9000)], [world.clock.now()], [headers]))
    writer.flush()
    with pytest.raises(RecordRefusedError, match="too large"):
        writer.send(partition.topic, Records([b"k"], [bytes(9001)], [world.clock.now()], [headers]))
        writer.flush()
    assert world.broker.end_offsets([partition]) == {partition: 1}


def test_batches_keep_within_the_size_that_is_asked_for(world):
    partition, writer = world.partition(max_message_bytes="2000"), world.writer("a", batch=2000)
    records = world.records(*[bytes(size % 300) for size in range(500)])
    records.headers = [{"trace": bytes(row % 200)} for row in range(500)]
    writer.begin()
    writer.send(partition.topic, records)
    writer.commit()
    assert world.visible(partition) == records.values


@pytest.mark.parametrize(("stamping", "refused"), [("CreateTime", True), ("LogAppendTime", False)])
def test_a_topic_refuses_an_old_timestamp_just_when_its_limits_say_so(world, stamping, refused):
    partition = world.partition(message_timestamp_before_max_ms="60000", message_timestamp_type=stamping)
    writer, now, faults = world.writer("a"), world.clock.now(), []
    writer.begin()
    try:
        writer.send(partition.topic, Records([b"k"] * 3, [b"v"] * 3, [now, now - 120_000, now]))
        writer.flush()
    except RecordRefusedError as refusal:
        faults.append((refusal.topic, refusal.fault))
    assert faults == [(partition.topic, "timestamp")] * refused
    assert bool(TopicLimits.of(world.broker.topic_config(partition.topic)).time_fault(now - 120_000, now)) == refused
