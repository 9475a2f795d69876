"""A compacted topic that has grown keeps each moved key's old row for ever. No deleted row comes back by that."""

import pytest
from confluent_kafka import murmur2

from tests.runtime.rig import Rig
from tests.scaling.grown import COMPACTED, KEYS, looking_up, moving_key, reset, send, table
from tests.scaling.moving import loaded, saved
from thalweg.broker.interface import NewTopic, Records
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.core.time import HOUR
from thalweg.state.memory import MemoryDisks

SOME = KEYS[:40]
ACCEPTED = {"accepted_changes": frozenset({"in"})}


def compact_after_two_days(rig):
    rig.clock.advance(48 * HOUR)
    rig.broker.compact()


@pytest.mark.parametrize("compacted", [False, True])
def test_a_table_is_not_loaded_again_once_a_moved_key_s_tombstone_may_be_gone(compacted):
    rig, key = Rig(table(), partitions=4, topics=("out",)), moving_key()
    rig.broker.create_topics([NewTopic("in", 4, COMPACTED)])
    send(rig, KEYS, 100)
    rig.broker.add_partitions("in", 8)
    send(rig, [key], None)
    send(rig, KEYS[50:], 1)
    rig.clock.advance(48 * HOUR)
    if compacted:
        rig.broker.compact()
        with pytest.raises(RefusedError, match=r"a row that was deleted would come back.*--accept-change in"):
            rig.start()
    worker = rig.start(**(ACCEPTED if compacted else {}))
    rig.run()
    assert (worker.look_up("rows", key.encode(), murmur2(key.encode(), 4)) == 100) is compacted


def test_a_table_that_was_long_stopped_finds_its_rows_in_any_of_a_slot_s_partitions():
    rig = Rig(table(), partitions=1, topics=("out",))
    rig.broker.create_topics([NewTopic("in", 1, COMPACTED)])
    worker = rig.start()
    send(rig, SOME, 100)
    rig.broker.add_partitions("in", 2)
    send(rig, SOME[:20], 10)
    rig.run(2)
    rig.stop(worker)
    for _ in range(2):
        send(rig, [key for key in SOME[:20] if murmur2(key.encode(), 2) == 0], 1)
    compact_after_two_days(rig)
    send(rig, SOME[:20], 1)
    rig.start()
    rig.run(2)
    assert rig.totals() == dict.fromkeys(SOME[:20], 1) | dict.fromkeys(SOME[20:], 100)


def loaded_table(keys):
    rig = Rig(table(), partitions=4, topics=("out",))
    rig.broker.create_topics([NewTopic("in", 4, COMPACTED)])
    send(rig, keys, 100)
    worker = rig.start()
    rig.run()
    return rig, worker


@pytest.mark.parametrize("grows_while", ["running", "stopped"])
@pytest.mark.parametrize("remedy", ["tombstone", "accept"])
def test_a_long_stopped_table_does_not_take_a_stale_row_for_proof_of_life(grows_while, remedy):
    key = moving_key()
    rig, worker = loaded_table([key])
    rig.broker.add_partitions("in", 8)
    if grows_while == "running":
        send(rig, [key], 10)
        rig.run(2)
    rig.stop(worker)
    send(rig, [key], None)
    compact_after_two_days(rig)
    worker = rig.start()
    with pytest.raises(ThalwegError, match=f"no record in 'in' from after it gained partitions: '{key}'.*change in"):
        rig.run(2)
    worker.close(commit=False)
    if remedy == "tombstone":
        send(rig, [key], None)
    worker = rig.start(**(ACCEPTED if remedy == "accept" else {}))
    rig.run(2)
    assert (worker.look_up("rows", key.encode(), murmur2(key.encode(), 4)) is None) is (remedy == "tombstone")


def test_the_markers_of_recent_transactions_do_not_stop_a_quiet_table():
    rig, worker = loaded_table(SOME)
    rig.stop(worker)
    compact_after_two_days(rig)
    rig.broker.add_partitions("in", 8)
    writer, key = rig.broker.writer(2**20, "upstream", 60.0), moving_key()
    writer.begin()
    writer.send("in", Records([key.encode()], [b"1"], [rig.clock.now()]), murmur2(key.encode(), 8))
    writer.commit()
    rig.start()
    rig.run(2)
    assert rig.totals() == dict.fromkeys(SOME, 100) | {key: 1}


@pytest.mark.parametrize("then", ["restart", "reset", "snapshot"])
def test_a_global_table_is_not_loaded_again_once_a_moved_key_s_tombstone_may_be_gone(then, caplog, tmp_path):
    rig, disks, key = Rig(looking_up(), partitions=4), MemoryDisks(), moving_key()
    rig.broker.create_topics([NewTopic("rates", 4, COMPACTED)])
    send(rig, SOME, 100, topic="rates")
    worker = rig.start(disks)
    rig.broker.add_partitions("rates", 8)
    rig.run(7)
    assert "never removes a moved key's older row from 'rates'" in caplog.text
    send(rig, [key], None, topic="rates")
    rig.run()
    rig.stop(worker)
    if then == "snapshot":
        saved(rig, tmp_path)
    if then != "restart":
        reset(rig)
    if then == "snapshot":
        loaded(rig, tmp_path)
    compact_after_two_days(rig)

    def rate_found(*disks, **settings):
        worker = rig.start(*disks, **settings)
        try:
            send(rig, [key], 1)
            rig.run(2)
        finally:
            rig.stop(worker)
        return rig.totals()[key]

    assert rate_found(disks) == 0
    with pytest.raises(RefusedError, match=r"global table 'rates'.*deleted would come back.*--accept-change rates"):
        rate_found()
    assert rate_found(accepted_changes=frozenset({"rates"})) == rate_found() == 100
