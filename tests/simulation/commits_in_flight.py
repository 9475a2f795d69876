"""Stories in which a worker goes on while its commit is in flight, each with the removal of the guard that it needs."""

from contextlib import suppress

from tests.simulation.apps import Books
from tests.simulation.changes_of_owner import alone_with_two_slots, evict, until, works
from tests.simulation.world import World
from thalweg.broker.errors import AbortError, UnavailableError
from thalweg.runtime.commit.checkpointer import Checkpointer
from thalweg.runtime.commit.committers import Committer, ExactlyOnce
from thalweg.runtime.worker.worker import Worker
from thalweg.state.store import KeyValueStore

FOR_EVER = 10**6


def ahead_of_a_commit(*, sends_early=False, tiny_cache=False):
    """The worker has handled more records of every key since it cut a commit, none of which Kafka has yet."""
    world = World(1, partitions=1, static=False, scenario=Books, standbys=0)
    host = world.hosts[0]
    world.sends_early = lambda: sends_early
    host.start()
    host.worker._committer._most_held = 2**20
    if tiny_cache:
        object.__setattr__(host.worker.cache, "limit", 1500)
    works(world, host)
    world.commit_polls = lambda: FOR_EVER
    world.send(12)
    until(world, lambda: host.has_commit_in_flight, host)
    world.commit_polls = int
    if tiny_cache:
        for store in host.worker.slots.running[0].stores:
            store.evict()
            store.evict()
    world.send(12)
    host.turn()
    return world, host


# The stories


def entries_are_evicted_before_they_are_on_disk():
    return ahead_of_a_commit(tiny_cache=True)[0]


def a_crash_follows_a_commit_that_results_came_during():
    world, host = ahead_of_a_commit(sends_early=True)
    world.at(host, "writer.commit", "after", host.connection.kill)
    host.stop()
    return world


def a_stop_comes_during_a_commit():
    world, host = ahead_of_a_commit()
    host.stop()
    return world


def an_eviction_comes_during_a_commit():
    world, host = ahead_of_a_commit()
    world.hosts[1].start()
    evict(world, host, world.hosts[1])
    works(world, *world.hosts[:2])
    return world


def a_request_to_commit_is_lost():
    world, host = ahead_of_a_commit()

    def hook(*event):
        if event == (host, "writer.commit", "before"):
            raise UnavailableError("no reply")

    world.hook = hook
    host.worker.commit()
    world.hook = lambda *_: None
    return world


def a_commit_fails_after_more_work():
    world, host = ahead_of_a_commit()

    def refuse():
        raise AbortError("the group has moved on")

    world.at(host, "writer.send_offsets", "before", refuse)
    host.worker.commit()
    return world


def commits_are_slow_while_a_slot_is_handed_over():
    world, first, second = alone_with_two_slots()
    world.commit_polls = lambda: 2
    second.start()
    for _ in range(60):
        world.send(2)
        world.clock.advance(50)
        first.turn()
        second.turn()
    return world


# The guards, removed


def nothing_is_frozen(monkeypatch):
    monkeypatch.setattr(KeyValueStore, "freeze", lambda *_: None)


def output_is_not_held(monkeypatch):
    send = Committer.send

    def sabotaged(self, outputs, **options):
        flight, self._flight = self._flight, None
        send(self, outputs, **options)
        self._flight = flight

    monkeypatch.setattr(Committer, "send", sabotaged)


def a_cut_waits_for_no_commit(monkeypatch):
    settle = Worker._settle
    monkeypatch.setattr(Worker, "_settle", lambda self, wait: settle(self, wait=False))


def an_abort_waits_for_no_commit(monkeypatch):
    monkeypatch.setattr(Committer, "_let_flight_end", lambda self: None)


def a_failure_does_not_drop_the_work_after_it(monkeypatch):
    settle = Checkpointer.settle

    def sabotaged(self, *, wait):
        try:
            return settle(self, wait=wait)
        except AbortError:
            self.abort()
            return False

    monkeypatch.setattr(Checkpointer, "settle", sabotaged)


def a_commit_with_no_answer_is_taken_for_done(monkeypatch):
    insist = ExactlyOnce._insist

    def sabotaged(self, call):
        with suppress(UnavailableError):
            insist(self, call)

    monkeypatch.setattr(ExactlyOnce, "_insist", sabotaged)


def hand_overs_overlap_with_work(monkeypatch):
    commit = Worker._commit
    monkeypatch.setattr(Worker, "_commit", lambda self, **options: commit(self, **options | {"may_overlap": True}))


STORIES = [
    (entries_are_evicted_before_they_are_on_disk, nothing_is_frozen),
    (a_crash_follows_a_commit_that_results_came_during, output_is_not_held),
    (a_stop_comes_during_a_commit, a_cut_waits_for_no_commit),
    (an_eviction_comes_during_a_commit, an_abort_waits_for_no_commit),
    (a_commit_fails_after_more_work, a_failure_does_not_drop_the_work_after_it),
    (a_request_to_commit_is_lost, a_commit_with_no_answer_is_taken_for_done),
    (commits_are_slow_while_a_slot_is_handed_over, hand_overs_overlap_with_work),
]
