"""What a snapshot holds, where it loads, and what is refused."""

import shutil
from itertools import count

import pytest

from tests.runtime.rig import IN, OUT, summing
from tests.scaling.moving import (
    KeyedRig,
    at_change,
    everything_in,
    killed_at,
    loaded,
    mover,
    rescaled,
    saved,
    sizing_of,
)
from tests.scaling.test_rescale import after_a_round, by_crc32, internal, regrouping, topics_of
from tests.stored import everything, snapshots
from tests.stored.test_fixtures import uninterrupted
from thalweg.broker.interface import GroupOffset, NewTopic, Partition
from thalweg.core.errors import RefusedError
from thalweg.dsl import Topology
from thalweg.runtime.deployment.manifest import read_manifest
from thalweg.runtime.deployment.reset import forget
from thalweg.runtime.worker.drain import Drain
from thalweg.state.memory import MemoryDisks


def reset(rig):
    forget(rig.broker, mover(rig).plan, rig.clock)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "snapshot"


@pytest.fixture
def rig(folder):
    """An app that was saved after one round, and then reset."""
    rig = after_a_round()
    assert saved(rig, folder).entries == len(rig.KEYS)
    reset(rig)
    return rig


def assert_refused(rig, folder, words, **options):
    before = everything_in(rig)
    with pytest.raises(RefusedError, match=words):
        loaded(rig, folder, **options)
    assert everything_in(rig) == before


@pytest.mark.parametrize("slots", [None, 1, 5])
@pytest.mark.parametrize("name", ["app", "green"])
def test_a_snapshot_loads_under_any_name_and_slot_count(rig, folder, name, slots):
    rig.app = regrouping(name)
    assert loaded(rig, folder, slots).entries == len(rig.KEYS)
    assert sizing_of(rig.broker, name).slots == (slots or 2)
    rig.round()
    rig.assert_each_round_counted_once(2)


def test_a_restore_takes_the_app_back_although_its_disks_are_newer(folder):
    rig, disks = after_a_round(summing()), MemoryDisks()
    saved(rig, folder)
    rig.round()
    rig.catch_up(disks=disks)
    assert_refused(rig, folder, "has state or offsets already.*`thalweg reset` first")
    reset(rig)
    loaded(rig, folder)
    rig.catch_up(disks=disks)
    assert sorted(rig.written()) == sorted((key, total) for key in rig.KEYS for total in (1, 2, 2))


def test_what_the_release_stored_is_saved_and_loaded(folder):
    rig = snapshots.load(snapshots.HERE / "version-1" / "topics.jsonl")
    saved(rig, folder)
    reset(rig)
    loaded(rig, folder, 3)
    assert snapshots.second_part(rig, MemoryDisks())[0] == uninterrupted(everything)


def test_a_snapshot_of_format_1_loads():
    rig, folder = KeyedRig(regrouping(), 2), snapshots.HERE / "snapshot-1"
    # The index has the checksums of the other files. A new format gets a new fixture.
    assert snapshots.checksums(folder / "index")[0].startswith("bc3ed0589b4c9260a30473a4c0d44ca1")
    loaded(rig, folder, 3, {Partition("in", number): 0 for number in range(2)})
    rig.round()
    rig.catch_up()
    assert rig.totals() == dict.fromkeys(rig.KEYS, 2)


def test_a_drained_app_stays_sealed(folder):
    rig = after_a_round()
    rig.workers = []
    drain = Drain(worker := rig.start(drain=True))
    while not drain.advance():
        rig.run(0.1)
    rig.stop(worker)
    assert rescaled(rig, 3) == len(rig.KEYS)
    assert saved(rig, folder).sealed
    reset(rig)
    assert loaded(rig, folder).entries == len(rig.KEYS)
    assert read_manifest(rig.broker, "app").phase == "sealed"


def test_a_load_that_is_killed_at_any_request_can_be_run_again(tmp_path):
    refusals = 0
    for requests in count():
        rig, folder = after_a_round(), tmp_path / str(requests)
        saved(rig, folder)
        reset(rig)
        if not killed_at(at_change(requests), loaded, rig, folder, 3):
            break
        rig.clock.advance(60_000)
        if (manifest := read_manifest(rig.broker, "app")) and manifest.moves.under_way:
            with pytest.raises(RefusedError, match="load it again"):
                rig.start()
            refusals += 1
        if not (manifest and manifest.inputs):
            loaded(rig, folder, 3)
        assert internal(rig) == topics_of(rig)
        rig.round()
        rig.assert_each_round_counted_once(2)
    assert refusals > 5


def test_a_save_that_was_cut_short_is_no_snapshot_and_can_be_run_again(folder):
    rig = after_a_round()
    saved(rig, folder)
    (folder / "index").rename(folder / "index.part")
    (folder / "slot-1").write_bytes(b"thal")
    assert_refused(rig, folder, "its save was cut short", app=regrouping("green"))
    saved(rig, folder)
    assert loaded(rig, folder, app=regrouping("green")).entries == len(rig.KEYS)


@pytest.mark.parametrize("name", ["index", "notes.txt", "slot-0"])
def test_a_save_overwrites_nothing(folder, name):
    folder.mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(RefusedError, match="Give a new or an empty directory"):
        saved(after_a_round(), folder)
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


def test_a_live_app_and_one_that_has_never_run_are_not_saved(folder):
    rig = KeyedRig(regrouping(), 2)
    with pytest.raises(RefusedError, match="nothing to save"):
        saved(rig, folder)
    rig.start()
    rig.run()
    with pytest.raises(RefusedError, match="still running"):
        saved(rig, folder)
    assert not folder.exists()


@pytest.mark.parametrize("name", ["index", "slot-1"])
def test_any_changed_byte_and_any_other_length_is_refused(rig, folder, name):
    whole = (folder / name).read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in (*flipped, *(whole[:at] for at in range(len(whole))), whole + b"\0"):
        (folder / name).write_bytes(damaged)
        assert_refused(rig, folder, f"{name} (is damaged|has snapshot format 5.*Upgrade thalweg)")


def test_a_file_that_is_missing_or_from_another_snapshot_is_refused(rig, folder, tmp_path):
    saved(after_a_round(partitions=3), tmp_path / "other")
    shutil.copy(tmp_path / "other" / "slot-1", folder)
    assert_refused(rig, folder, "slot-1 is damaged: it does not match")
    (folder / "slot-1").unlink()
    assert_refused(rig, folder, "slot-1 is damaged: it is missing")
    assert_refused(rig, tmp_path / "nowhere", "nowhere does not exist")
    assert_refused(rig, tmp_path, "is not a snapshot")


def test_a_snapshot_of_another_app_is_refused_and_a_dropped_step_can_be_accepted(rig, folder):
    assert_refused(rig, folder, "does not fit this code(?s:.*)'total': ", app=summing())
    rig.app = Topology("app")
    rig.app.stream(IN).to(OUT)
    assert_refused(rig, folder, "--accept-change total")
    assert loaded(rig, folder, accepted_changes=frozenset({"total", "by-key"})).entries == 0
    rig.send("new", 7)
    rig.catch_up()
    assert sorted(rig.written()) == sorted([*((key, 1) for key in rig.KEYS), ("new", 7)])


def test_an_upgrade_with_a_new_step_takes_the_snapshot_over(folder):
    rig = after_a_round(summing())
    saved(rig, folder)
    rig.app = Topology("green")
    numbers = rig.app.stream(IN)
    numbers.sum(lambda number: number, name="total").to(OUT)
    numbers.group_by(str, key=str, name="by-number").count(name="how-often")
    loaded(rig, folder, 3)
    rig.round()
    rig.assert_each_round_counted_once(2)


def test_offsets_that_mean_nothing_in_the_inputs_are_refused_unless_others_are_given(rig, folder):
    rig.round()
    rig.broker.purge(rig.broker.end_offsets([Partition("in", 0)]))
    assert_refused(rig, folder, "records would be missed.*--to")
    rig.broker.delete_topics(["in"])
    rig.broker.create_topics([NewTopic("in", 1)])
    assert_refused(rig, folder, "is not the one that the snapshot was taken on.*--to")
    loaded(rig, folder, offsets={Partition("in", 0): 0})
    rig.round()
    rig.assert_each_round_counted_once(2)


def test_a_name_that_is_running_or_whose_group_has_offsets_is_refused(rig, folder):
    rig.broker.set_offsets("green", {Partition("in", 0): GroupOffset(3)})
    assert_refused(rig, folder, "has state or offsets already", app=regrouping("green"))
    rig.workers = []
    rig.start()
    rig.run()
    assert_refused(rig, folder, "is running")


def test_keys_that_another_partitioner_placed_load_only_into_the_same_slots(folder):
    rig = KeyedRig(summing(), 2)
    by_crc32(rig, 2)
    rig.catch_up()
    saved(rig, folder)
    reset(rig)
    rig.broker.add_partitions("in", 4)
    assert_refused(rig, folder, "do not use Java's partitioner", slots=4)
    loaded(rig, folder)
    by_crc32(rig, 4)
    rig.assert_each_round_counted_once(2)


def test_unread_records_from_before_a_growth_are_refused_with_a_remedy_that_works(folder):
    rig = after_a_round(summing())
    saved(rig, folder)
    reset(rig)
    rig.round()
    rig.broker.add_partitions("in", 4)
    assert_refused(rig, folder, "Load it without --slots, and then run `thalweg rescale`", slots=4)
    loaded(rig, folder)
    rescaled(rig, 4)
    rig.round()
    rig.assert_each_round_counted_once(3)


def test_partitions_that_were_added_after_the_save_get_slots_and_are_read_from_their_start(folder):
    def from_latest():
        app = Topology("app")
        app.stream(IN, start="latest").sum(lambda number: number, name="total").to(OUT)
        return app

    rig = KeyedRig(from_latest(), 2)
    rig.catch_up()
    rig.round()
    rig.catch_up()
    saved(rig, folder)
    reset(rig)
    rig.broker.add_partitions("in", 4)
    rig.round()
    loaded(rig, folder, 4)
    rig.assert_each_round_counted_once(2)


@pytest.mark.parametrize("from_start", [False, True], ids=["at its own offsets", "at others"])
def test_one_slot_reads_a_key_before_and_after_a_growth_that_the_snapshot_has_yet_to_pass(rig, folder, from_start):
    rig.round()
    rig.broker.add_partitions("in", 4)
    rig.round()
    loaded(rig, folder, 8, {Partition("in", number): 0 for number in range(4)} if from_start else None)
    assert sizing_of(rig.broker).widths == {"topic in": 2, "step by-key": 8}
