"""Who should own and who should follow each slot. It is pure, and no guarantee depends on what it chooses.

A plan that is made from its predecessor changes only as far as it must, however many of its moves have been made.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple


class Candidate(NamedTuple):
    """A worker that may be given slots."""

    id: str
    instance: str
    """Workers of one instance fail together, so none is another's standby."""
    zone: str | None = None
    copies: frozenset[int] = frozenset()
    """The slots of which it has a disk, current or not."""


class Placement(NamedTuple):
    """Where one slot should be."""

    owner: str
    standbys: tuple[str, ...] = ()
    spare: str | None = None
    """Who inherits a slot that has no standby. It keeps no copy, but a dead worker's slots are then spread evenly."""


def place(
    owners: Sequence[str | None], candidates: Iterable[Candidate], standbys: int, before: Sequence[Placement] = ()
) -> list[Placement]:
    """Returns a placement for each slot, given its present owner. There must be at least one candidate."""
    workers = {candidate.id: candidate for candidate in sorted(candidates)}
    earlier = dict(enumerate(before)) if len(before) == len(owners) else {}
    targets = _spread_owners(owners, workers, {slot: placement.owner for slot, placement in earlier.items()})
    followers = _Standbys(targets, workers).spread(standbys, {slot: each.standbys for slot, each in earlier.items()})
    spares = _spares(targets, workers)
    return [
        Placement(target, tuple(chosen), None if chosen else spare)
        for target, chosen, spare in zip(targets, followers, spares, strict=True)
    ]


def heirs_of(owner: str, placement: Placement, warm: Sequence[str], present: Container[str]) -> list[str]:
    """Returns the list that a slot's owner should write. Those with a `warm` copy inherit before the others."""
    planned = [placement.owner, *placement.standbys]
    order = [owner, *(each for each in planned if each in warm), *warm, *planned, placement.spare]
    return [each for each in dict.fromkeys(order) if each is not None and (each == owner or each in present)]


def _spread_owners(
    owners: Sequence[str | None], workers: Mapping[str, Candidate], before: Mapping[int, str]
) -> list[str]:
    """Gives each worker an equal share, to within one, with as few moves as that allows."""
    share, extra = divmod(len(owners), len(workers))
    owned, planned = Counter(owners), Counter(before.values())
    ranked = sorted(workers, key=lambda id_: (owned[id_] <= share, planned[id_] <= share, -len(workers[id_].copies)))
    room = {id_: share + (rank < extra) for rank, id_ in enumerate(ranked)}
    targets: dict[int, str] = {}

    def give(slot: int, id_: str | None) -> None:
        if id_ is not None and slot not in targets and room.get(id_):
            targets[slot] = id_
            room[id_] -= 1

    # An owner with too many keeps first what it was to keep, and last what a worker with too few has a copy of.
    wanted = frozenset().union(*(each.copies for id_, each in workers.items() if owned[id_] < room[id_]))
    for slot in sorted(range(len(owners)), key=lambda slot: (before.get(slot) != owners[slot], slot in wanted)):
        give(slot, owners[slot])
    for slot, target in before.items():
        give(slot, target)
    for must_have_copy in (True, False):
        for slot in range(len(owners)):
            if slot not in targets:
                able = (id_ for id_, each in workers.items() if slot in each.copies or not must_have_copy)
                give(slot, max(able, key=room.__getitem__, default=None))
    return [targets[slot] for slot in range(len(owners))]


class _Standbys:
    """Chooses standbys: on other instances always, in other zones where possible, and then evenly."""

    def __init__(self, targets: Sequence[str], workers: Mapping[str, Candidate]) -> None:
        self._targets = targets
        self._workers = workers
        self._chosen: list[list[str]] = [[] for _ in targets]
        self._load: Counter[str] = Counter()

    def spread(self, count: int, before: Mapping[int, Sequence[str]]) -> list[list[str]]:
        for slot, earlier in before.items():
            for id_ in earlier:
                if len(self._chosen[slot]) < count and id_ in self._clashes(slot):
                    self._add(slot, id_)
        for slot, chosen in enumerate(self._chosen):
            while len(chosen) < count and (clashes := self._clashes(slot)):
                self._add(slot, self._best(slot, clashes))
        while sum(self._improve(slot, id_) for slot, chosen in enumerate(self._chosen) for id_ in chosen[:]):
            pass
        return self._chosen

    def _add(self, slot: int, id_: str) -> None:
        self._chosen[slot].append(id_)
        self._load[id_] += 1

    def _clashes(self, slot: int, without: str | None = None) -> dict[str, int]:
        """Returns the workers that could be one more standby, each with how many copies its zone already has."""
        others = [self._workers[id_] for id_ in (self._targets[slot], *self._chosen[slot]) if id_ != without]
        instances, zones = {each.instance for each in others}, [each.zone for each in others if each.zone]
        return {
            id_: zones.count(each.zone or "") for id_, each in self._workers.items() if each.instance not in instances
        }

    def _best(self, slot: int, clashes: Mapping[str, int]) -> str:
        return min(clashes, key=lambda id_: (clashes[id_], slot not in self._workers[id_].copies, self._load[id_]))

    def _improve(self, slot: int, standby: str) -> bool:
        """Replaces a standby if that strictly improves zones or balance, which is why the search ends."""
        clashes, load = self._clashes(slot, without=standby), self._load
        now = clashes[standby], load[standby] - 1
        if not (better := {id_: clash for id_, clash in clashes.items() if (clash, load[id_]) < now}):
            return False
        self._chosen[slot].remove(standby)
        load[standby] -= 1
        self._add(slot, self._best(slot, better))
        return True


def _spares(targets: Sequence[str], workers: Mapping[str, Candidate]) -> list[str | None]:
    """Deals each worker's slots out among the others, as a plan without that worker would."""
    shares = Counter(targets)
    loads = {target: shares.copy() for target in shares}
    spares: list[str | None] = []
    for target in targets:
        load, instance = loads[target], workers[target].instance
        others = (id_ for id_ in workers if id_ != target)
        spare = min(others, key=lambda id_: (workers[id_].instance == instance, load[id_]), default=None)
        load.update([spare] if spare else [])
        spares.append(spare)
    return spares
