"""Pages of a store's committed state, in a form that can leave the worker and still give typed answers.

What a query returns may be any object of the user's, with no serde. So the owner sends the stored entries that the
queries of a page have read, and whoever asked runs the same queries on those entries alone.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from heapq import merge
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any, Final, NamedTuple, cast

from msgspec import Struct

from thalweg.core.clock import Clock
from thalweg.core.codec import Codec, Registry
from thalweg.core.errors import ThalwegError
from thalweg.core.verify import shown_key
from thalweg.operators.operator import Section
from thalweg.operators.plan import Plan
from thalweg.operators.processor.state import Snapshot
from thalweg.operators.storage.keys import whole_key
from thalweg.runtime.inspection.copies import StepCopy
from thalweg.runtime.inspection.key_order import keys_from
from thalweg.runtime.slot.dead_letters import reason_for
from thalweg.state.disk import Disk
from thalweg.state.memory import MemoryDisk
from thalweg.state.stores import Stores, section_prefix

MOST_KEYS: Final = 1000
MOST_BYTES: Final = 2**20
_MOST_SECONDS: Final = 0.015


class Scan(Struct, frozen=True):
    """A request for the first keys in `[start, end)` that some slots hold. The keys are encoded."""

    stores: tuple[str, ...]
    """One store, or the tables of a view."""
    slots: tuple[int, ...] = ()
    start: bytes = b""
    end: bytes | None = None
    limit: int = MOST_KEYS


class SlotExcerpt(Struct, frozen=True):
    """Some keys of one slot, with all that their queries depend on."""

    number: int
    keys: list[bytes] = []
    entries: dict[bytes, bytes] = {}
    watermarks: dict[str, int] = {}
    """By store."""


class Excerpt(Struct, frozen=True):
    """One worker's answer to a `Scan`."""

    slots: list[SlotExcerpt]
    resume: bytes | None
    """It has looked at every key before this one. It is `None` if it has reached the scan's end."""


class CommittedSlot(NamedTuple):
    disk: Disk
    watermarks: dict[str, int]


def key_codec(plan: Plan, store: str) -> Codec[Any]:
    if store in plan.stores:
        return plan.stores[store][1].key
    return next(table.source.key for table in plan.global_sources if table.name == store)


def holds_something(plan: Plan, store: str, found: object) -> bool:
    """Whether a query's answer is more than what it gives for a key that the store has never seen."""
    spec = plan.stores[store][0].spec if store in plan.stores else None
    if isinstance(found, Snapshot):
        return found.value is not None
    return bool(found) if spec and (spec.holds_windows or spec.holds_collections) else found is not None


class Queries:
    """Answers queries from one slot's entries, through operators of its own. It leaves the worker's cache alone."""

    def __init__(self, plan: Plan, slot: CommittedSlot, registry: Registry | None, clock: Clock) -> None:
        self._plan = plan
        self._queries: dict[str, Callable[[bytes], object]] = {}
        stores = Stores(slot.disk)
        for name, watermark in slot.watermarks.items():
            copy = StepCopy(stores, watermark, registry, clock.now)
            if name in plan.stores:
                self._queries[name] = partial(copy.build(plan.stores[name][0]).query, name)
            else:
                self._queries[name] = copy.store(name, _rows(plan, name)).get

    @classmethod
    def on(cls, excerpt: SlotExcerpt, plan: Plan, registry: Registry | None, clock: Clock) -> "Queries":
        disk = MemoryDisk()
        disk.write(excerpt.entries.items())
        return cls(plan, CommittedSlot(disk, excerpt.watermarks), registry, clock)

    def ask(self, store: str, key: bytes) -> object:
        try:
            return self._queries[store](key)
        except Exception as error:  # The user's serdes and aggregates may raise anything.
            shown = shown_key(key_codec(self._plan, store), key)
            raise ThalwegError(
                f"store {store!r} cannot be read for the key {shown}: {reason_for(error):.300}"
            ) from error


def take_excerpt(
    plan: Plan, scan: Scan, slots: Mapping[int, CommittedSlot], registry: Registry | None, clock: Clock
) -> Excerpt:
    """Reads on the worker's thread. It ends early when it has taken long or grown large, but looks at one key."""
    disks = {number: _Recorder(slot.disk) for number, slot in slots.items()}
    queries: dict[int, Queries] = {}
    found: dict[int, list[bytes]] = {}
    ordered = merge(*(zip(_keys(plan, scan, slot.disk), repeat(number)) for number, slot in slots.items()))
    count, size, last, deadline, resume = 0, 0, b"", None, None
    for key, holders in groupby(ordered, itemgetter(0)):
        if scan.end is not None and key >= scan.end:
            break
        if deadline is None:  # Finding the first key takes a seek in every run, and each page must get further.
            deadline = clock.elapsed() + _MOST_SECONDS
        elif count >= min(scan.limit, MOST_KEYS) or size >= MOST_BYTES or clock.elapsed() > deadline:
            resume = shortest_between(last, key)
            break
        last = key
        for _, number in holders:
            disk = disks[number]
            if number not in queries:
                slot = CommittedSlot(cast(Disk, disk), slots[number].watermarks)
                queries[number] = Queries(plan, slot, registry, clock)
            size -= disk.bytes_read
            # Every table of a view is asked, so that its entry is sent too.
            if sum(holds_something(plan, store, queries[number].ask(store, key)) for store in scan.stores):
                found.setdefault(number, []).append(key)
                count += 1
            size += disk.bytes_read
    parts = [SlotExcerpt(number, keys, disks[number].read, slots[number].watermarks) for number, keys in found.items()]
    return Excerpt(parts, resume)


def merge_excerpts(excerpts: Sequence[Excerpt]) -> tuple[list[tuple[bytes, list[SlotExcerpt]]], bytes | None]:
    """Returns the keys as far as every excerpt reaches, each with the slots that hold it, and where to resume.

    A key is in several slots only if its producers disagree on its partition.
    """
    resume = min((excerpt.resume for excerpt in excerpts if excerpt.resume is not None), default=None)
    holders: dict[bytes, list[SlotExcerpt]] = {}
    for part in sorted((part for excerpt in excerpts for part in excerpt.slots), key=lambda part: part.number):
        for key in part.keys:
            if resume is None or key < resume:
                holders.setdefault(key, []).append(part)
    return sorted(holders.items(), key=itemgetter(0)), resume


def shortest_between(before: bytes, key: bytes) -> bytes:
    """Returns the shortest start of a scan that takes in `key` but not `before`, since a start has to fit in a URL."""
    same = next((at for at, pair in enumerate(zip(before, key, strict=False)) if pair[0] != pair[1]), len(before))
    return key[: same + 1]


def _rows(plan: Plan, store: str) -> Section[Any]:
    """Returns section 0, which has an entry for each key that a query finds."""
    if store not in plan.stores:
        return Section(0, next(table.source.value for table in plan.global_sources if table.name == store), whole_key)
    spec = plan.stores[store][0].spec
    assert spec
    return next(section for section in spec.sections()[store] if section.number == 0)


def _keys(plan: Plan, scan: Scan, disk: Disk) -> Iterator[bytes]:
    if scan.end == scan.start + b"\0":
        return iter([scan.start])
    each = (keys_from(disk, section_prefix(store, 0), _rows(plan, store), scan.start) for store in scan.stores)
    return (key for key, _ in groupby(merge(*each)))


class _Recorder:
    """The reading half of a `Disk`, which keeps all that it has returned. The same reads of that give the same."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.read: dict[bytes, bytes] = {}
        self.bytes_read = 0

    def get(self, key: bytes) -> bytes | None:
        self._keep([(key, value := self._disk.get(key))])
        return value

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]:
        self._keep(zip(keys, values := self._disk.get_many(keys), strict=True))
        return values

    def scan(
        self, start: bytes, end: bytes, limit: int, reverse: bool = False, room: int = sys.maxsize
    ) -> list[tuple[bytes, bytes]]:
        self._keep(entries := self._disk.scan(start, end, limit, reverse, room))
        return entries

    def _keep(self, entries: Iterable[tuple[bytes, bytes | None]]) -> None:
        for key, value in entries:
            if value is not None and key not in self.read:
                self.read[key] = value
                self.bytes_read += len(key) + len(value)
