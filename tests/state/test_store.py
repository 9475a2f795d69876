import random

import pytest

from tests.state.test_disks import KEYS
from thalweg.state.disk import StateError
from thalweg.state.memory import MemoryDisk
from thalweg.state.store import UndoLog
from thalweg.state.stores import ChangelogPosition, Stores


def opened(disk, name="store", section=0):
    stores = Stores(disk)
    return stores, stores.open(name, section, lambda number: b"%d" % number, int)


def commit(stores):
    changes = stores.take_changes()
    stores.write(changes, {"store": ChangelogPosition("id", 0, 0)})
    return changes.get("store", {})


@pytest.mark.parametrize("seed", range(20))
def test_a_store_is_a_dict_through_commits_evictions_and_aborts(seed):
    rng, disk = random.Random(seed), MemoryDisk()
    for name, section in (("stor", 0), ("store", 1), ("store2", 0)):
        neighbours, neighbour = opened(disk, name, section)
        neighbour.put_many((key, -1) for key in KEYS)
        commit(neighbours)
    (stores, store), model, committed, changelog = opened(disk), {}, {}, {}
    for step in range(300):
        key, some, action = rng.choice(KEYS), rng.choices(KEYS, k=3), rng.random()
        if action < 0.3:
            store.put(key, step)
            model[key] = step
        elif action < 0.5:
            store.delete(key)
            model.pop(key, None)
        elif action < 0.65:
            changelog |= commit(stores)
            committed = dict(model)
            assert {key[2:]: int(value) for key, value in changelog.items() if value is not None} == model
            for _ in range(rng.randint(0, 2)):
                store.evict()
        elif action < 0.68:
            (stores, store), model = opened(disk), dict(committed)
        elif action < 0.76:
            assert store.get(key) == model.get(key)
        elif action < 0.84:
            assert store.get_many(some) == [model.get(key) for key in some]
        else:
            end, limit, reverse = rng.choice([*KEYS, None]), rng.randint(1, 4), rng.random() < 0.5
            inside = sorted(item for item in model.items() if key <= item[0] and (end is None or item[0] < end))
            assert store.scan(key, end, limit, reverse=reverse) == (inside[::-1] if reverse else inside)[:limit]
            assert list(store.items(key, end, page=2)) == inside


@pytest.mark.parametrize("seed", range(20))
def test_changes_that_are_taken_but_not_written_are_read_as_if_they_were(seed):
    rng, disk = random.Random(seed), MemoryDisk()
    (stores, store), (twins, twin) = opened(disk, section=255), opened(MemoryDisk(), section=255)
    in_flight = {}
    for step in range(300):
        key, some, action = rng.choice(KEYS), rng.choices(KEYS, k=3), rng.random()
        for each in (store, twin):
            if action < 0.3:
                each.put(key, step)
            elif action < 0.55:
                each.delete(key)
            elif action < 0.75:
                each.evict()
        if action > 0.9:
            stores.write(in_flight, {"store": ChangelogPosition("id", 0, 0)})
            on_disk, in_flight = disk.scan(b"", b"\xff", 100), stores.take_changes()
            assert in_flight.get("store", {}) == commit(twins)
            assert disk.scan(b"", b"\xff", 100) == on_disk
        elif action > 0.85:
            assert (store.get(key), store.get_many(some)) == (twin.get(key), twin.get_many(some))
        end, limit, options = rng.choice([*KEYS, None]), rng.randint(1, 4), {"reverse": rng.random() < 0.5}
        options["room"] = rng.choice([1, 25, 1000])
        assert store.page(key, end, limit, **options) == twin.page(key, end, limit, **options)


def test_a_key_costs_one_record_a_commit_and_none_if_it_came_and_went():
    stores, store = opened(MemoryDisk())
    store.put(b"often", 1)
    store.delete(b"often")
    store.put(b"often", 3)
    store.put(b"brief", 1)
    store.delete(b"brief")
    assert commit(stores) == {b"\x01\x00often": b"3"}
    assert commit(stores) == {}


def test_keys_above_all_that_is_uncached_cost_no_read():
    stores, store = opened(disk := MemoryDisk())
    store.put(b"b", 1)
    commit(stores)
    _, store = opened(disk)
    assert (store.get(b"c"), store.disk_reads) == (None, 0)
    assert (store.get(b"b"), store.disk_reads) == (1, 1)


def test_a_value_that_does_not_decode_names_its_store():
    stores, _ = opened(disk := MemoryDisk())
    stores.write({"store": {b"\x01\x00key": b"not a number"}}, {})
    with pytest.raises(StateError, match="store 'store' does not decode"):
        opened(disk)[1].get(b"key")


@pytest.mark.parametrize("seed", range(20))
def test_writes_that_are_rolled_back_are_neither_read_nor_committed(seed):
    rng, undo = random.Random(seed), UndoLog()
    (stores, store), (twins, twin) = opened(MemoryDisk()), opened(MemoryDisk())
    store.log_changes(undo)
    for step in range(200):
        fails = rng.random() < 0.5
        for _ in range(rng.randrange(5)):
            key, some = rng.choice(KEYS), rng.choices(KEYS, k=2)
            method, *arguments = rng.choice(
                [("put", key, step), ("delete", key), ("put_many", [(key, step)]), ("delete_many", some)]
            )
            for each in [store] if fails else [store, twin]:
                getattr(each, method)(*arguments)
            if rng.random() < 0.3:
                store.scan(b"", None, 3)
        if fails:
            undo.roll_back()
        undo.clear()
        assert store.scan(b"", None, 100) == twin.scan(b"", None, 100)
        assert store.get_many(KEYS) == twin.get_many(KEYS)
        if rng.random() < 0.2:
            assert commit(stores) == commit(twins)
            for each in [store, twin] * rng.randint(0, 2):
                each.evict()
