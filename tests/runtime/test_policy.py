"""The policy alone: properties of its plans, over seeded groups and every order of their moves."""

import random
from collections import Counter

import pytest

from thalweg.runtime.ownership.policy import Candidate, Placement, heirs_of, place

SEEDS = range(400)


def group(rng, slots, first=0, count=None):
    """Some workers, a few to an instance, in up to three zones, with disks left over from earlier."""
    zones, workers = rng.choice([[None], ["a", "b"], ["a", "b", "c"], [None, "a", "b"]]), []
    for instance in range(first, first + (count or rng.randint(1, 5))):
        zone = rng.choice(zones)
        for index in range(rng.choice([1, 1, 2])):
            copies = frozenset(slot for slot in range(slots) if rng.random() < 0.2)
            workers.append(Candidate(f"{instance}.{index}", str(instance), zone, copies))
    return workers


def case(seed):
    rng = random.Random(seed)
    slots = rng.choice([1, 2, 3, 6, 12, 31])
    workers = group(rng, slots)
    some = [None, "gone", *(worker.id for worker in rng.sample(workers, rng.randint(1, len(workers))))]
    return rng, [rng.choice(some) for _ in range(slots)], workers, rng.randint(0, 3)


def targets(plan):
    return [placement.owner for placement in plan]


def test_shares_are_even_and_as_few_slots_move_as_can():
    for seed in SEEDS:
        _, owners, workers, standbys = case(seed)
        plan = place(owners, workers, standbys)
        shares = [targets(plan).count(worker.id) for worker in workers]
        assert sum(shares) == len(owners) and max(shares) - min(shares) <= 1, seed
        had = sorted((owners.count(worker.id) for worker in workers), reverse=True)
        most_kept = sum(map(min, had, sorted(shares, reverse=True)))
        assert sum(was == now for was, now in zip(owners, targets(plan), strict=True)) == most_kept, seed


def test_standbys_are_on_other_instances_and_in_as_many_zones_as_there_are():
    for seed in SEEDS:
        _, owners, workers, standbys = case(seed)
        by_id, instances = {worker.id: worker for worker in workers}, {worker.instance for worker in workers}
        zones = {worker.zone for worker in workers}
        for owner, chosen, spare in place(owners, workers, standbys):
            copies = [by_id[id_] for id_ in (owner, *chosen)]
            assert len({each.instance for each in copies}) == len(copies) == min(standbys + 1, len(instances)), seed
            if None not in zones:
                assert len({each.zone for each in copies}) == min(len(copies), len(zones)), seed
            assert (spare is None) == (bool(chosen) or len(workers) == 1) and spare != owner, seed


@pytest.mark.parametrize("standbys", [1, 2])
@pytest.mark.parametrize("count", [3, 4, 5, 8])
def test_standbys_are_spread_evenly_as_a_group_grows(count, standbys):
    plan, owners = [], ["0"] * 24
    for size in range(1, count + 1):
        plan = place(owners, [Candidate(str(each), str(each)) for each in range(size)], standbys, plan)
        owners = targets(plan)
    loads = Counter(id_ for placement in plan for id_ in placement.standbys)
    assert len(loads) == count and max(loads.values()) - min(loads.values()) <= 2


def test_a_plan_does_not_change_while_its_moves_are_made_in_any_order():
    for seed in SEEDS:
        rng, owners, workers, standbys = case(seed)
        plan = place(owners, workers, standbys)
        for slot in rng.sample(range(len(owners)), len(owners)):
            owners[slot] = plan[slot].owner
            workers = [worker._replace(copies=worker.copies ^ {rng.randrange(len(owners))}) for worker in workers]
            assert place(owners, rng.sample(workers, len(workers)), standbys, plan) == plan, seed


def test_a_join_moves_slots_only_to_the_newcomers_and_a_leave_only_from_the_leaver():
    for seed in SEEDS:
        rng, owners, workers, standbys = case(seed)
        before = place(owners, workers, standbys)
        newcomers = group(rng, len(owners), first=9, count=1)
        grown = place(targets(before), workers + newcomers, standbys, before)
        moved_to = {now for was, now in zip(targets(before), targets(grown), strict=True) if was != now}
        assert moved_to <= {worker.id for worker in newcomers}, seed
        leaver, *rest = rng.sample(workers + newcomers, len(workers + newcomers))
        shrunk = place(targets(grown), rest, standbys, grown)
        moved_from = {was for was, now in zip(targets(grown), targets(shrunk), strict=True) if was != now}
        assert moved_from <= {leaver.id}, seed


@pytest.mark.parametrize("count", [2, 3, 4, 7])
def test_spares_share_out_a_dead_workers_slots_so_that_none_moves_again(count):
    workers = [Candidate(str(each), str(each)) for each in range(count)]
    plan = place([None] * 30, workers, 0)
    for dead in workers:
        owners = [placement.spare if placement.owner == dead.id else placement.owner for placement in plan]
        assert targets(place(owners, set(workers) - {dead}, 0, plan)) == owners


def test_a_worker_that_comes_back_gets_the_slots_of_which_it_has_disks():
    back = Candidate("b", "b", copies=frozenset({0, 3, 4}))
    assert targets(place(["a"] * 6, [Candidate("a", "a"), back], 0)) == ["b", "a", "a", "b", "b", "a"]


def test_warm_copies_inherit_first_and_the_absent_not_at_all():
    placement = Placement("target", ("cold", "warm", "absent"))
    present = {"target", "cold", "warm", "former"}
    assert heirs_of("me", placement, ["former", "warm"], present) == ["me", "warm", "former", "target", "cold"]
