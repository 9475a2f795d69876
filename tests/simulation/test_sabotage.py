"""The tests can fail: each rule is broken in turn, in a story that holds while it is kept."""

from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace

import pytest

from tests.simulation import changes_of_owner, commits_in_flight
from tests.simulation.calls import Calls
from tests.simulation.world import SESSION, World
from thalweg.broker.interface import Records
from thalweg.broker.memory.broker import MemoryConnection
from thalweg.core.errors import ThalwegError
from thalweg.runtime import staging
from thalweg.runtime.commit.committers import ExactlyOnce
from thalweg.runtime.slot.slot import Slot
from thalweg.runtime.worker.ownership import Ownership


def started():
    world = World(1, partitions=1, static=False)
    first, second, _ = world.hosts
    first.start()
    world.run_calmly(1)
    return world, first, second


def replace_while_frozen(world, frozen, successor, seconds=SESSION + 2):
    frozen.connection.freeze()
    successor.start()
    world.run_calmly(seconds, [successor])
    frozen.connection.thaw()


def a_zombie_fires_a_timer():
    world, first, second = started()
    world.send(3)
    world.run_calmly(1)
    world.at(first, "writer.begin", "before", lambda: replace_while_frozen(world, first, second))
    world.run_calmly(3)
    return world


def a_zombie_wakes_and_rejoins():
    world, first, second = started()
    world.send(3)
    replace_while_frozen(world, first, second)
    world.run_calmly(3)
    return world


def a_crash_comes_before_the_commit():
    world, first, _ = started()
    world.send(3)
    world.at(first, "writer.send_offsets", "before", first.connection.kill)
    world.run_calmly(1)
    world.hosts[:] = [first]  # so that it is this disk that is used again
    return world


def a_zombie_commits_after_its_eviction():
    world, first, second = started()
    world.send(3)
    world.at(first, "writer.send_offsets", "after", lambda: replace_while_frozen(world, first, second))
    world.run_calmly(3)
    return world


def a_stranger_leaves_a_transaction_open_in_a_changelog():
    world, first, second = started()
    stranger = world.broker.writer(2**20, "stranger", timeout=8.0)
    stranger.begin()
    stranger.send("ledger.ledger.ledger.changelog", Records([b"\x01\x00never"], [b"{}"], [world.clock.now()]), 0)
    world.send(10)
    world.run_calmly(1)
    first.stop()
    second.start()
    world.send(10)
    world.run_calmly(10)
    return world


def a_crash_comes_while_calls_wait():
    world = World(1, partitions=1, static=False, scenario=Calls)
    host = world.hosts[0]
    host.start()
    world.run_calmly(1)
    world.call_polls = lambda: 10**6
    world.send(12)
    world.run_calmly(3)
    assert world.outputs()["apart"], "the branch that makes no calls was not committed"
    host.connection.kill()
    host.turn()
    world.call_polls = int
    return world


def a_waiting_batch_holds_nothing_back(monkeypatch):
    monkeypatch.setattr(staging, "STAGED", ContextVar("never set", default=None))


def offsets_only_when_they_moved(monkeypatch):
    commit = ExactlyOnce.commit

    def sabotaged(self, checkpoint, member):
        moved = any(
            slot.progress.inputs["events"].offset != slot.last.progress.inputs["events"].offset
            for slot in checkpoint.slots
        )
        return commit(self, checkpoint if moved else replace(checkpoint, offsets={}), member)

    monkeypatch.setattr(ExactlyOnce, "commit", sabotaged)


def lost_slots_are_kept(monkeypatch):
    monkeypatch.setattr(Ownership, "_lose_all", lambda self: None)


def the_disk_goes_first(monkeypatch):
    checkpoint = Slot.checkpoint

    def sabotaged(self):
        part = checkpoint(self)
        self.stores.write(part.changes, {})
        return part

    monkeypatch.setattr(Slot, "checkpoint", sabotaged)


def pending_offsets_are_not_awaited(monkeypatch):
    monkeypatch.setattr(MemoryConnection, "committed", lambda *_: {})


def restores_stop_at_the_stable_offset(monkeypatch):
    end_offsets = MemoryConnection.end_offsets
    monkeypatch.setattr(
        MemoryConnection, "end_offsets", lambda self, which, *_, **__: end_offsets(self, which, stable=True)
    )


def holds(story):
    with suppress(ThalwegError):
        return not story().finish().wrong
    return False


@pytest.mark.parametrize(
    ("story", "sabotage"),
    [
        (a_zombie_fires_a_timer, offsets_only_when_they_moved),
        (a_zombie_wakes_and_rejoins, lost_slots_are_kept),
        (a_crash_comes_before_the_commit, the_disk_goes_first),
        (a_stranger_leaves_a_transaction_open_in_a_changelog, restores_stop_at_the_stable_offset),
        (a_crash_comes_while_calls_wait, a_waiting_batch_holds_nothing_back),
        *changes_of_owner.STORIES,
        *commits_in_flight.STORIES,
    ],
    ids=lambda function: function.__name__,
)
def test_a_broken_rule_is_caught(monkeypatch, story, sabotage):
    assert holds(story)
    sabotage(monkeypatch)
    assert not holds(story)


def test_reading_progress_to_its_true_end_makes_up_for_not_awaiting_pending_offsets(monkeypatch):
    """A commit writes its slot's progress before it sends offsets, so a restore waits for it either way."""
    pending_offsets_are_not_awaited(monkeypatch)
    assert holds(a_zombie_commits_after_its_eviction)
    restores_stop_at_the_stable_offset(monkeypatch)
    assert not holds(a_zombie_commits_after_its_eviction)


def test_awaiting_pending_offsets_alone_guards_against_a_zombie_that_commits(monkeypatch):
    restores_stop_at_the_stable_offset(monkeypatch)
    assert holds(a_zombie_commits_after_its_eviction)
