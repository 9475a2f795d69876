"""A restore that is far behind gathers its records, and loads them into the disk as sorted files."""

import random

import pytest

from tests.runtime.rig import Rig
from thalweg.broker.interface import Records
from thalweg.dsl import Topic, Topology
from thalweg.runtime.memory import MemoryBudget
from thalweg.runtime.restore.follower import disk_name
from thalweg.runtime.settings import MIB
from thalweg.state.memory import MemoryDisks
from thalweg.state.rocks import RocksDisk, RocksDisks

MEMORY = 12 * MIB
SLOTS = 2


@pytest.fixture
def loads(monkeypatch):
    """Makes a small restore behave as a large one, and gives the size of each load."""
    monkeypatch.setattr("thalweg.runtime.restore.follower.BULK_FROM", 100)
    monkeypatch.setattr("thalweg.state.stores._LOAD_FROM", 20)
    monkeypatch.setattr("thalweg.runtime.formats.topic_io.READ_AT_ONCE", 10)
    sizes, load = [], RocksDisk.load

    def measured(disk, changes):
        changes = list(changes)
        sizes.append(sum(len(value or b"") for _, value in changes))
        load(disk, changes)

    monkeypatch.setattr(RocksDisk, "load", measured)
    return sizes


def with_history():
    """Two tables whose rows have been written and deleted over and over, and the disks of the worker that did it."""
    app, rng, owners = Topology("app"), random.Random(1), MemoryDisks()
    for topic, name in [("in", "rows-too"), ("other", "rows")]:
        app.table(Topic(topic, key=str, value=bytes), name=name)
    rig = Rig(app, SLOTS, ("in", "other"))
    owner = rig.start(owners)
    for topic in ["in", "other"] * 4:
        keys = [b"%d" % key for key in rng.sample(range(300), 200)]
        values = [rng.randbytes(1000) if rng.random() < 0.8 else None for _ in keys]
        rig.broker.writer(MIB).send(topic, Records(keys, values, [rig.clock.now()] * len(keys)))
        rig.run(0.3)
    rig.stop(owner)
    return rig, owners


def entries(disks):
    opened = [disks.open(disk_name(slot)) for slot in range(SLOTS)]
    found = [disk.scan(b"\x01", b"\xff", 10_000) for disk in opened]
    for disk in opened:
        disk.close()
    return found


def restore(rig, disks, until):
    worker = rig.start(disks, memory=MEMORY)
    for _ in range(2000):
        rig.clock.advance(1)
        worker.poll(may_wait=False)
        if until(worker):
            break
    assert until(worker)
    rig.stop(worker)
    return worker.metrics.restored_records


def is_running(worker):
    return len(worker.slots.running) == SLOTS


def test_it_ends_with_the_owners_entries_and_keeps_to_its_memory(loads, tmp_path):
    rig, owners = with_history()
    restore(rig, disks := RocksDisks(tmp_path, 2**24), is_running)
    assert entries(disks) == entries(owners) and all(entries(owners))
    assert len(loads) > 5 and max(loads) <= 2 * MemoryBudget.of(MEMORY).reader


@pytest.mark.parametrize("stop_at", [50, 500, 900])
def test_one_that_is_stopped_goes_on_from_its_last_load(loads, tmp_path, stop_at):
    rig, owners = with_history()
    whole, disks = restore(rig, MemoryDisks(), is_running), RocksDisks(tmp_path, 2**24)
    restore(rig, disks, lambda worker: worker.metrics.restored_records >= stop_at)
    has_loaded, rest = bool(loads), restore(rig, disks, is_running)
    assert entries(disks) == entries(owners)
    assert (rest < whole) == has_loaded == (stop_at > 50)
