"""What a rescale does, refuses and survives. That it is exact for every step is shown by the chains."""

import shutil
from itertools import count

import pytest

from tests.runtime.rig import IN, OUT, summing
from tests.scaling.moving import KeyedRig, at_change, everything_in, killed_at, mover, rescaled, sizing_of
from tests.steps.test_following import Chain, reading, writing
from tests.stored import snapshots
from tests.stored.test_fixtures import every_fixture, uninterrupted
from thalweg.broker.interface import Partition, Records
from thalweg.broker.partitioner import PARTITIONERS, partition_for
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.dsl import Topology, Tumbling, seconds
from thalweg.operators.operator import Section
from thalweg.operators.storage.codecs import INTEGER
from thalweg.runtime.deployment.requests import AlreadyServedError, Request, serving
from thalweg.runtime.deployment.reset import forget
from thalweg.runtime.deployment.startup import prepare
from thalweg.runtime.deployment.stored_steps import read_progress
from thalweg.runtime.deployment.topics import TopicNames
from thalweg.runtime.scaling import capture
from thalweg.runtime.scaling.lock import SupersededError
from thalweg.runtime.scaling.rescale import propose
from thalweg.runtime.worker.worker import Worker
from thalweg.state.memory import MemoryDisks
from thalweg.state.rocks import RocksDisks
from thalweg.state.stores import changelog_key

CRC32 = PARTITIONERS[1]


def regrouping(name="app"):
    app = Topology(name)
    keys = app.stream(IN).records().map(lambda record: record.key).typed(str)
    keys.group_by(str, key=str, name="by-key").count(name="total").to(OUT)
    return app


def after_a_round(app=None, partitions=2, **settings):
    rig = KeyedRig(app or regrouping(), partitions, **settings)
    rig.round()
    rig.catch_up()
    return rig


def internal(rig):
    return {name for name in rig.broker.topic_names() if name.startswith("app.")}


def topics_of(rig):
    return {"app.manifest", *TopicNames("app", sizing_of(rig.broker).topic_set).of(mover(rig).plan)}


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_work_behind_a_group_by_gets_more_slots_than_the_input_has_partitions_and_then_fewer(guarantee):
    rig, disks = after_a_round(guarantee=guarantee), MemoryDisks()
    for rounds, slots in enumerate([6, 4, 1, 3], 2):
        assert rescaled(rig, slots, guarantee=guarantee) == len(rig.KEYS)
        assert internal(rig) == topics_of(rig)
        rig.round()
        worker = rig.catch_up(disks=disks)
        changelog = rig.broker.written(worker.layout.names.changelog("total"))
        assert {record.partition for record in changelog} == set(range(slots))
        rig.assert_each_round_counted_once(rounds)


def test_state_keyed_by_the_source_follows_its_grown_input_and_comes_back():
    rig = after_a_round(summing())
    rig.round()  # Placed by the old count, and unread.
    rig.broker.add_partitions("in", 4)
    rescaled(rig, 4)
    assert sizing_of(rig.broker).widths == {"topic in": 4}
    rig.round()
    rig.catch_up()
    rescaled(rig, 3)
    assert sizing_of(rig.broker).widths == {"topic in": 2}
    rig.round()
    rig.assert_each_round_counted_once(4)


def test_a_repeat_changes_nothing_even_while_the_app_runs():
    rig = after_a_round()
    rescaled(rig, 4)
    rig.start()
    rig.run()
    before = everything_in(rig)
    assert rescaled(rig, 4) == 0
    assert everything_in(rig) == before


def test_an_app_that_has_never_run_starts_with_the_slots():
    rig = KeyedRig(regrouping(), 6)
    planned = propose(mover(rig), 5).new
    rescaled(rig, 5)
    rig.round()
    assert (rig.catch_up().layout.sizing, planned.slots) == (planned, 5)
    rig.assert_each_round_counted_once(1)


@every_fixture
def test_what_the_release_stored_is_rescaled(fixture, sample, tmp_path):
    shutil.copytree(snapshots.HERE / fixture / "disk", tmp_path, dirs_exist_ok=True)
    rig = snapshots.load(snapshots.HERE / fixture / "topics.jsonl", sample)
    for topic in ("sales", "rates"):
        rig.broker.add_partitions(topic, 4)
    assert rescaled(rig, 4, RocksDisks(tmp_path, 2**24)) > 100
    results, worker = snapshots.second_part(rig, RocksDisks(tmp_path, 2**24), sample)
    assert set(worker.layout.widths.values()) == {4}
    assert results == uninterrupted(sample)


@pytest.mark.parametrize("then", [4, 2], ids=["finished", "given up"])
def test_a_kill_at_any_request_loses_nothing_and_no_instance_starts_on_half_a_rescale(then):
    refusals = 0
    for requests in count(0, 1 if then == 4 else 3):
        rig = after_a_round()
        if not killed_at(at_change(requests), rescaled, rig, 4):
            break
        rig.clock.advance(60_000)
        try:
            prepare(rig.broker, mover(rig).plan, rig.settings, rig.clock)
        except RefusedError as error:
            assert "run `thalweg rescale APP --slots 2 --yes`" in str(error)
            refusals += 1
        rescaled(rig, then)
        assert (sizing_of(rig.broker).slots, internal(rig)) == (then, topics_of(rig))
        rig.round()
        rig.assert_each_round_counted_once(2)
    assert refusals > 5


def test_a_reset_deletes_the_topics_of_a_rescale_that_was_cut_short():
    rig = after_a_round()
    assert killed_at(lambda connection, _: "app.progress-1" in internal(rig) and connection.kill(), rescaled, rig, 4)
    forget(rig.broker, mover(rig).plan, rig.clock)
    assert internal(rig) == set()


def once_the_new_topics_exist(rig, action):
    """Returns a hook that acts once, while the rescale is writing."""
    acted = []

    def hook(connection, call):
        if not acted and call == "before writer.flush" and "app.progress-1" in internal(rig):
            acted.append(True)
            action()

    return hook


def test_a_rescale_that_was_thought_dead_gives_way_to_the_next():
    rig = after_a_round()
    with pytest.raises(ThalwegError):
        rescaled(rig, 4, hook=once_the_new_topics_exist(rig, lambda: rescaled(rig, 3)))
    assert (sizing_of(rig.broker).slots, internal(rig)) == (3, topics_of(rig))
    rig.round()
    rig.assert_each_round_counted_once(2)


def test_a_rescale_that_stalls_just_before_its_switch_is_fenced():
    rig, acted = after_a_round(), []

    def stall(connection, call):
        if not acted and call == "before writer.begin" and "app.slots" not in internal(rig):
            acted.append(True)
            rescaled(rig, 3)

    with pytest.raises(SupersededError):
        rescaled(rig, 4, hook=stall)
    rig.round()
    rig.assert_each_round_counted_once(2)


def test_an_instance_that_got_past_its_checks_before_the_rescale_makes_it_give_up():
    rig = after_a_round()
    layout = prepare(rig.broker, mover(rig).plan, rig.settings, rig.clock)

    def run_late():
        rig.round()
        worker = Worker(layout, rig.settings, rig.broker.connect("late"), MemoryDisks(), rig.clock, "late")
        rig.workers = [worker]
        rig.run(2)
        rig.stop(worker)

    with pytest.raises(RefusedError, match="an instance of 'app' ran while"):
        rescaled(rig, 4, hook=once_the_new_topics_exist(rig, run_late))
    assert (sizing_of(rig.broker).slots, internal(rig)) == (2, topics_of(rig))
    rig.assert_each_round_counted_once(2)


def test_a_changelog_that_differs_from_what_was_sent_is_not_switched_to():
    rig = after_a_round()
    stray = Records([changelog_key(0, b"key-1")], [b"9"], [1])
    hook = once_the_new_topics_exist(rig, lambda: rig.broker.writer(2**20).send("app.total.changelog-1", stray, 0))
    with pytest.raises(ThalwegError, match="does not hold what was just written"):
        rescaled(rig, 4, hook=hook)
    rig.round()
    rig.assert_each_round_counted_once(2)


def test_a_live_app_is_refused():
    rig = after_a_round()
    rig.start()
    rig.run()
    before = everything_in(rig)
    with pytest.raises(RefusedError, match="still running"):
        rescaled(rig, 4)
    assert everything_in(rig) == before


def test_other_code_is_refused():
    rig, upgraded = after_a_round(summing()), summing()
    upgraded.stream(OUT).count(name="new")
    with pytest.raises(RefusedError, match=r"(?s)not the code that is deployed.*'new'.*'out': this input is new"):
        rescaled(rig, 1, app=upgraded)


def by_crc32(rig, partitions):
    for key in rig.KEYS:
        rig.send(key, 1, partition=CRC32(key.encode(), partitions))


@pytest.mark.parametrize("partitions", [1, 2], ids=["seen in the input", "seen in the state"])
def test_keys_that_another_partitioner_placed_are_refused(partitions):
    rig = KeyedRig(summing(), partitions)
    by_crc32(rig, partitions)
    rig.catch_up()
    rig.broker.add_partitions("in", 4)
    if partitions == 1:
        by_crc32(rig, 4)
    before = everything_in(rig)
    with pytest.raises(RefusedError, match="do not use Java's partitioner"):
        rescaled(rig, 4)
    assert everything_in(rig) == before


def test_a_misplaced_key_that_only_the_full_read_finds_undoes_the_rescale(monkeypatch):
    monkeypatch.setattr(capture, "_SAMPLED", 2)
    rig = after_a_round(summing())
    rig.send("stray", 1, partition=1 - partition_for(b"stray", 2))
    rig.catch_up()
    rig.broker.purge(rig.broker.end_offsets([Partition("in", number) for number in range(2)]))
    rig.broker.add_partitions("in", 4)
    assert propose(mover(rig), 4).moves_state
    with pytest.raises(RefusedError, match="holds the key b'stray' in slot"):
        rescaled(rig, 4)
    assert (sizing_of(rig.broker).slots, internal(rig)) == (2, topics_of(rig))
    rig.round()
    rig.catch_up()
    assert rig.totals() == dict.fromkeys(rig.KEYS, 2) | {"stray": 1}


def test_any_partitioner_will_do_where_no_slot_is_split():
    rig = KeyedRig(summing(), 4)
    by_crc32(rig, 4)
    rig.catch_up()
    rescaled(rig, 2)
    by_crc32(rig, 4)
    rig.assert_each_round_counted_once(2)


MOVED = next(key for key in KeyedRig.KEYS if partition_for(key.encode(), 4) == 2)


def test_a_producer_that_still_uses_the_old_count_undoes_the_rescale_until_it_has_stopped():
    rig = after_a_round(summing())
    rig.broker.add_partitions("in", 4)
    with pytest.raises(RefusedError, match=r"an unread record in partition 0 .* rescale again"):
        rescaled(rig, 4, hook=once_the_new_topics_exist(rig, lambda: rig.send(MOVED, 1, partition=0)))
    rescaled(rig, 4)
    rig.round()
    rig.catch_up()
    assert rig.totals() == dict.fromkeys(rig.KEYS, 2) | {MOVED: 3}


def test_a_record_that_misses_its_split_state_stops_the_app():
    rig = after_a_round(summing())
    rig.broker.add_partitions("in", 4)
    rescaled(rig, 4)
    rig.send(MOVED, 1, partition=0)
    with pytest.raises(ThalwegError, match="has a key that belongs in"):
        rig.catch_up()
    assert rig.totals()[MOVED] == 1


def test_slots_at_different_watermarks_are_not_merged():
    app = Topology("app")
    app.stream(IN, idle_after=None).window(Tumbling(seconds(1))).count(name="w").map(lambda w: w.value).to(OUT)
    rig = KeyedRig(app, 2)
    for partition, time in enumerate([5_000, 9_000]):
        rig.send(f"key-{partition}", 1, partition=partition, time=rig.clock.now() - time)
    rig.catch_up()
    before = everything_in(rig)
    with pytest.raises(RefusedError, match=r"'w' .* cannot go from 2 to 1 slots: that would merge slot 1, whose"):
        rescaled(rig, 1)
    assert everything_in(rig) == before


def test_entries_of_a_section_that_the_step_does_not_declare_are_refused():
    rig = after_a_round()
    rig.broker.writer(2**20).send("app.total.changelog", Records([changelog_key(77, b"k")], [b"v"], [1]), 0)
    with pytest.raises(RefusedError, match="has entries in section 77"):
        rescaled(rig, 4)


@pytest.mark.parametrize("owner", [None, lambda key, value: [key]])
def test_a_section_cannot_be_declared_without_an_owner(owner):
    with pytest.raises(TypeError, match="needs an owner"):
        Section(0, INTEGER, owner)


def test_an_input_whose_state_was_split_may_grow_again():
    rig = after_a_round(summing(), partitions=1)
    rig.broker.add_partitions("in", 4)
    rescaled(rig, 4)
    rig.broker.add_partitions("in", 8)
    rig.round()
    rig.assert_each_round_counted_once(2)


def test_heirs_and_notices_are_left_behind_and_the_new_slots_are_shared_out_afresh():
    rig = KeyedRig(regrouping(), 2, standbys=1)
    pair = [rig.start(name=name) for name in "ab"]
    rig.round()
    rig.run(8)
    for worker in pair:
        worker.broker.kill()
        worker.close_local()
    assert all(each.heirs for each in read_progress(rig.broker, TopicNames("app"), 2).values())
    assert rig.broker.written("app.slots")
    rescaled(rig, 4)
    names = TopicNames("app", 1)
    assert not any(each.heirs for each in read_progress(rig.broker, names, 4).values())
    assert (internal(rig), rig.broker.written(names.slots)) == (topics_of(rig), [])
    rig.workers = []
    pair = [rig.start(name=name) for name in "bc"]
    rig.round()
    rig.run(15)
    assert [len(worker.slots.running) for worker in pair] == [2, 2]
    assert sorted(rig.written()) == sorted((key, total) for key in rig.KEYS for total in (1, 2))


def test_a_writer_and_the_app_that_follows_its_watermarks_are_rescaled_with_windows_open():
    def shuffled(stream):
        return stream.group_by(lambda number: str(number % 5), key=str, name="by-rest")

    rig, apps = Chain(between=2), [writing(shuffled), reading()]

    def send_and_catch_up(time):
        for number in range(10):
            rig.send("any", number, partition=number % 2, time=rig.now + time)
        workers = [rig.start(app=app, name=app.name) for app in apps]
        rig.run(4)
        for worker in workers:
            rig.stop(worker)

    send_and_catch_up(1)
    rescaled(rig, 5, app=apps[0])
    send_and_catch_up(2)
    rig.broker.add_partitions("mid", 4)
    rescaled(rig, 4, app=apps[1])
    send_and_catch_up(3)
    assert rig.written() == []
    send_and_catch_up(11)
    assert (sorted(rig.written()), rig.written("late")) == ([(str(n), 3 * (2 * n + 5)) for n in range(5)], [])


def test_a_request_that_was_cut_short_stays_open_although_the_rescale_has_read_input():
    rig, request = after_a_round(summing()), Request("rescale --slots 4", "today")
    rig.broker.add_partitions("in", 4)
    rig.round()

    def serve(hook=None):
        with serving(rig.broker, mover(rig).plan, request, rig.settings, rig.clock):
            rescaled(rig, 4, hook=hook)

    assert killed_at(lambda connection, _: "app.progress-1" in internal(rig) and connection.kill(), serve)
    serve()
    with pytest.raises(AlreadyServedError):
        serve()
    rig.assert_each_round_counted_once(2)
