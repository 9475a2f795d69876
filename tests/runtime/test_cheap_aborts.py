"""After an abort, the replay reads from disk only what the aborted work had changed."""

import itertools
import pickle
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.runtime.rig import IN, OUT, Rig, summing
from tests.support.audit import audit_store
from thalweg.broker.errors import AbortError, WriterLostError
from thalweg.dsl import Topology, Tumbling, Windowed
from thalweg.operators.processor.state import Head
from thalweg.runtime.memory import Cache
from thalweg.state.memory import MemoryDisk, MemoryDisks
from thalweg.state.open_disks import OpenDisks
from thalweg.state.stores import ChangelogPosition, Stores, changelog_key

KEYS = [f"key-{number:03}" for number in range(200)]
FAULTS = {
    "refused": ("writer.send_offsets", "before", AbortError),
    "landed": ("writer.commit", "after", WriterLostError),
    "unsent": ("writer.send", "before", AbortError),
}


class CountingDisks(MemoryDisks):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def open(self, name):
        self.counts["opened"] += 1
        disk = super().open(name)

        def get_many(keys):
            self.counts["read"] += len(keys)
            return MemoryDisk.get_many(disk, keys)

        disk.get_many = get_many
        return disk


def fail_once(worker, call, moment, error):
    def hook(*reached):
        if reached == (call, moment):
            worker.broker.set_hook(None)
            raise error("the test says so")

    worker.broker.set_hook(hook)


def send_to_all(rig):
    for key in KEYS:
        rig.send(key, 1)
    rig.run()


@pytest.mark.parametrize(
    ("guarantee", "fault", "reads"),
    [
        *(("exactly-once", fault, 3) for fault in FAULTS.values()),
        ("at-least-once", ("member.commit", "before", AbortError), 3),
        ("at-most-once", ("member.commit", "before", AbortError), 3),
        ("at-least-once", ("writer.flush", "after", AbortError), 6),  # Also to undo the torn changelog records.
    ],
)
def test_only_the_changed_keys_are_read_again(guarantee, fault, reads):
    rig, disks = Rig(summing(), guarantee=guarantee), CountingDisks()
    worker = rig.start(disks)
    send_to_all(rig)
    disks.counts.clear()

    fail_once(worker, *fault)
    for key in KEYS[:3]:
        rig.send(key, 10)
    rig.run()
    send_to_all(rig)

    assert worker.slots.dropped == 1
    assert disks.counts == {"read": reads}
    assert rig.totals() == {key: 12 if key in KEYS[:3] else 2 for key in KEYS}


def collecting(add):
    app = Topology("app")
    windows = app.stream(IN).window(Tumbling(timedelta(days=1)))
    windows.aggregate(list[int], add, name="lists").map(lambda window: sum(window.value)).to(OUT)
    return app


def closed_totals(rig):
    rig.workers[0].drain(inputs_ended=True)
    rig.run()
    return rig.totals()


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_an_object_that_was_changed_in_place_does_not_survive(fault):
    rig = Rig(collecting(lambda numbers, number: numbers.append(number) or numbers))
    worker = rig.start()
    send_to_all(rig)
    fail_once(worker, *fault)
    send_to_all(rig)
    send_to_all(rig)
    assert worker.slots.dropped == 1
    assert closed_totals(rig) == dict.fromkeys(KEYS, 3)


def test_nor_does_one_whose_batch_never_got_as_far_as_storing_it():
    calls = itertools.count(1)

    def add(numbers, number):
        numbers.append(number)
        if next(calls) == 3 * len(KEYS) // 2:
            rig.clock.advance(300)  # The batch is suspended, and the worker hears the group.
            fail_once(worker, "member.poll", "before", AbortError)
        return numbers

    rig = Rig(collecting(add))
    worker = rig.start()
    for _ in range(3):
        send_to_all(rig)
    assert worker.slots.dropped == 1
    assert closed_totals(rig) == dict.fromkeys(KEYS, 3)


def opened(disks):
    stores = disks.stores("disk")
    return stores, stores.open("store", 0, bytes, bytes)


@pytest.fixture
def disks():
    """A disk with two entries, both of which an abort has left in its kept cache."""
    stores, store = opened(disks := OpenDisks(MemoryDisks()))
    store.put_many([(b"a", b"1"), (b"b", b"2")])
    stores.write(stores.take_changes(), {"store": ChangelogPosition("id", 2, 0)})
    stores.keep_clean()
    return disks


@pytest.mark.parametrize(("tells_the_cache", "reads"), [(True, 1), (False, 2)])
@pytest.mark.parametrize("value", [b"3", None])
def test_what_another_owner_has_committed_meanwhile_replaces_the_kept_entry(disks, tells_the_cache, reads, value):
    follower = disks.stores("disk") if tells_the_cache else Stores(disks.open("disk"))
    follower.write({"store": {changelog_key(0, b"a"): value}}, {"store": ChangelogPosition("id", 3, 0)})
    _, store = opened(disks)
    assert (store.get_many([b"a", b"b"]), store.disk_reads) == ([value, b"2"], reads)


def changed_without_a_put(value, change):
    """Returns the store that follows an abort, before which a committed value was read and changed in place."""
    stores = (disks := OpenDisks(MemoryDisks())).stores("disk")
    stores.open("store", 0, pickle.dumps, pickle.loads).put_many([(b"a", value), (b"b", 1)])
    stores.write(stores.take_changes(), {"store": ChangelogPosition("id", 2, 0)})
    change(stores.open("store", 0, pickle.dumps, pickle.loads).get(b"a"))
    stores.keep_clean()
    return disks.stores("disk").open("store", 0, pickle.dumps, pickle.loads)


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ([1], list.clear),
        (bytearray(b"1"), bytearray.clear),
        (Head(), lambda head: setattr(head, "floor", b"z")),
        ((1, (b"", {"x": 1})), lambda entry: entry[1][1].clear()),
        (Windowed(0, 1, [1]), lambda window: window.value.clear()),
    ],
)
def test_a_value_that_was_changed_without_a_put_is_read_again(value, change):
    assert changed_without_a_put(deepcopy(value), change).get(b"a") == value


def test_nested_tuples_of_scalars_are_kept():
    store = changed_without_a_put(value := (b"", None, (1.5, ("", True))), len)
    assert (store.get(b"a"), store.disk_reads) == (value, 0)


def test_the_audit_finds_a_change_without_a_put(monkeypatch):
    monkeypatch.setattr("thalweg.state.store.are_immutable", lambda values: True)
    with pytest.raises(AssertionError, match="differs from the disk"):
        audit_store(changed_without_a_put([1], list.clear))


def test_a_disk_that_is_destroyed_takes_its_kept_cache_along(disks):
    disks.destroy("disk")
    assert opened(disks)[1].get(b"a") is None
    assert not disks.kept["disk"].size


def test_a_kept_cache_counts_towards_the_limit_and_goes_first(disks):
    size = disks.kept["disk"].size
    roomy = Cache(list, 2 * size, disks.kept.values())
    roomy.trim()
    assert not roomy.is_full()
    tight = replace(roomy, limit=size - 1)
    assert tight.is_full()
    tight.trim()
    assert not tight.is_full()
