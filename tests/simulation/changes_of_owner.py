"""Stories in which a slot changes hands, each with the removal of the one guard that it needs."""

from contextlib import suppress

from tests.simulation.apps import Books
from tests.simulation.world import SESSION, World
from tests.support.broker_world import Events
from thalweg.broker.errors import AbortError, UnavailableError
from thalweg.broker.interface import GroupConfig
from thalweg.broker.memory.broker import MemoryConnection
from thalweg.runtime.restore.standby import Standby
from thalweg.runtime.worker.ownership import Ownership
from thalweg.runtime.worker.slots import SlotManager


def works(world, *hosts, seconds=2):
    """Only these hosts get on, with new input for every slot. The others are slow, but stay in the group."""
    world.send(12)
    world.run_calmly(seconds, hosts)


def kill(host):
    host.connection.kill()
    host.turn()


def until(world, condition, *hosts):
    """Stops with the very turn that makes the condition true."""
    for _ in range(300):
        world.clock.advance(50)
        for host in hosts:
            host.turn()
            if condition():
                return
    raise AssertionError("the story has not gone as it is told")


def alone_with_two_slots(keeps_lists=True):
    world = World(1, partitions=2, static=False, scenario=Books, standbys=0)
    first, second, _ = world.hosts
    first.keeps_lists = second.keeps_lists = keeps_lists
    first.start()
    works(world, first)
    return world, first, second


def with_an_heir(guarantee="exactly-once"):
    """One slot, whose partition goes to the bystander when the owner dies."""
    world = World(1, guarantee, partitions=1, static=False, scenario=Books, standbys=1)
    owner, heir, bystander = world.hosts
    for host in (owner, bystander, heir):
        host.start()
        host.turn()
    works(world, owner, heir, bystander, seconds=3)
    assert owner.worker.slots.running[0].heirs == [owner.name, heir.name]
    return world, owner, heir, bystander


def with_an_owner_that_holds_no_partition():
    world, first, heir, bystander = with_an_heir()
    kill(first)
    works(world, heir, bystander, seconds=SESSION + 3)
    assert heir.worker.slots.running and not heir.worker.ownership.group.held
    return world, heir, bystander


def evict(world, host, successor):
    successor.connection.fence = lambda transactional_id: None  # It may fail, so nothing may rest on it.
    host.connection.freeze()
    works(world, successor, seconds=SESSION + 2)
    host.connection.thaw()


# The stories


def a_worker_joins_and_no_notice_arrives():
    world, first, second = alone_with_two_slots()
    world.loses_notice = lambda: True
    second.start()
    works(world, second, first)
    works(world, second, first)
    world.loses_notice = lambda: False
    return world


def an_owner_is_slow_just_after_a_hand_over():
    world, first, second = alone_with_two_slots()
    second.start()
    until(world, lambda: first.worker.metrics.hand_overs, first, second)
    works(world, second)
    return world


def a_worker_joins_slots_that_have_no_lists():
    world, first, second = alone_with_two_slots(keeps_lists=False)
    second.start()
    second.turn()
    world.at(first, "member.poll", "after", lambda: works(world, second))
    first.turn()
    works(world, first)
    return world


def the_owner_returns_just_before_a_claim():
    world, owner, heir, bystander = with_an_heir()
    kill(owner)
    restore = heir.worker.slots.restore

    def restore_and_pause(wait):
        moved, started = restore(wait)
        if started and not owner.worker:
            owner.start()
            works(world, owner, bystander)
        return moved, started

    heir.worker.slots.restore = restore_and_pause
    until(world, lambda: owner.worker, heir, bystander)
    return world


def the_owner_comes_and_goes_during_a_restore():
    world, owner, heir, bystander = with_an_heir()
    works(world, owner)
    kill(owner)
    world.run_calmly(SESSION + 1, [bystander])
    restores = heir.worker.slots.restorer.restores
    until(world, lambda: restores and restores[0].doing == "restoring its stores", heir)
    owner.start()
    works(world, owner, bystander)
    assert owner.worker.slots.running
    kill(owner)
    world.run_calmly(SESSION + 1, [bystander])
    return world


def an_heir_comes_and_goes_while_a_rebalance_is_held_up():
    world, owner, heir, bystander = with_an_heir()
    slow = world.broker.connect("slow")
    slow.join(GroupConfig("books", "books.slots", "slow", 20.0, 300.0), Events()).poll()
    world.run_calmly(1)
    kill(owner)

    def hook(host, call, moment):
        if host is bystander and call.endswith("members"):
            raise UnavailableError("no reply")

    # The bystander knows neither the list nor the members, so it reads the one and waits for the other.
    world.hook, peers = hook, bystander.worker.ownership.peers
    peers.lists, peers._first_hand, peers._board.read = {}, set(), list
    world.run_calmly(SESSION + 1, [bystander])
    assert bystander.worker.slots.restorer.restores[0].doing == "waiting to learn whether it is this worker's"
    works(world, heir)
    assert heir.worker.slots.running
    slow.kill()
    heir.stop()
    world.hook = lambda *_: None
    world.run_calmly(3)
    return world


def an_owner_rejoins_with_no_word_of_its_eviction():
    world, owner, successor = with_an_owner_that_holds_no_partition()
    evict(world, owner, successor)
    return world


def an_owner_rejoins_in_the_middle_of_a_poll():
    world, owner, successor = with_an_owner_that_holds_no_partition()
    fetch = owner.worker.fetcher.fetch

    def pause_and_fetch(wait):
        del owner.worker.fetcher.fetch
        evict(world, owner, successor)
        owner.worker._member.poll()  # A real client rejoins on a thread of its own.
        return fetch(wait)

    owner.worker.fetcher.fetch = pause_and_fetch
    owner.turn()
    return world


def an_owner_without_transactions_dies_before_its_progress():
    world, owner, heir, _ = with_an_heir("at-least-once")
    world.send(3)

    def hook(host, call, moment):
        if host is owner and len(world.broker.written("books.ledger.ledger.changelog")) > written:
            owner.connection.kill()

    world.hook, written = hook, len(world.broker.written("books.ledger.ledger.changelog"))
    world.run_calmly(SESSION + 2)
    assert heir.worker.slots.running
    return world


# The guards, removed


def lists_are_not_read(monkeypatch):
    admit = Ownership.admit
    monkeypatch.setattr(Ownership, "admit", lambda self, number, heirs, as_of: admit(self, number, [self.me], as_of))


def a_slot_runs_on_after_its_hand_over(monkeypatch):
    release = Ownership._release
    monkeypatch.setattr(Ownership, "_release", lambda self, numbers, how: how and release(self, numbers, how))


def a_slot_without_a_list_outstays_its_partition(monkeypatch):
    monkeypatch.setattr(Ownership, "unlisted", lambda self, partitions: set())


def claims_go_under_the_latest_generation(monkeypatch):
    checked = Ownership.generation_for_commit

    def sabotaged(self, member):
        checked(self, member)
        return member.generation()

    monkeypatch.setattr(Ownership, "generation_for_commit", sabotaged)


def a_restore_outlives_its_generation(monkeypatch):
    monkeypatch.setattr(SlotManager, "read_lists_again", lambda self: None)


def members_are_believed_during_a_rebalance(monkeypatch):
    monkeypatch.setattr(MemoryConnection, "stable_members", MemoryConnection.members)


def a_new_member_id_drops_nothing(monkeypatch):
    lose_all = Ownership._lose_all
    monkeypatch.setattr(Ownership, "_lose_all", lambda self: None)
    monkeypatch.setattr(Ownership, "on_lost", lambda self, lost: (self.group.held.clear(), lose_all(self)))


def commits_go_under_any_member_id(monkeypatch):
    checked = Ownership.generation_for_commit

    def sabotaged(self, member):
        with suppress(AbortError):
            return checked(self, member)
        return member.generation()

    monkeypatch.setattr(Ownership, "generation_for_commit", sabotaged)


def standbys_follow_beyond_the_progress(monkeypatch):
    def sabotaged(self, round_, progress):
        return {store: round_.stable_ends[changelog] for store, changelog in self.changelogs.items()}

    monkeypatch.setattr(Standby, "_committed_ends", sabotaged)


STORIES = [
    (a_worker_joins_and_no_notice_arrives, lists_are_not_read),
    (an_owner_is_slow_just_after_a_hand_over, a_slot_runs_on_after_its_hand_over),
    (a_worker_joins_slots_that_have_no_lists, a_slot_without_a_list_outstays_its_partition),
    (the_owner_returns_just_before_a_claim, claims_go_under_the_latest_generation),
    (the_owner_comes_and_goes_during_a_restore, a_restore_outlives_its_generation),
    (an_heir_comes_and_goes_while_a_rebalance_is_held_up, members_are_believed_during_a_rebalance),
    (an_owner_rejoins_with_no_word_of_its_eviction, a_new_member_id_drops_nothing),
    (an_owner_rejoins_in_the_middle_of_a_poll, commits_go_under_any_member_id),
    (an_owner_without_transactions_dies_before_its_progress, standbys_follow_beyond_the_progress),
]
