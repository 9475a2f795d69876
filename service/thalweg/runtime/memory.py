"""How a worker's memory is shared out, and how much work it takes on at a time."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Final

from thalweg.runtime.settings import MIB
from thalweg.state.kept import KeptCache
from thalweg.state.store import KeyValueStore
from thalweg.state.stores import CacheSizes, Stores

_INTERPRETER: Final = 80 * MIB


@dataclass(frozen=True)
class MemoryBudget:
    """The shares of `--memory`, in bytes, for any number of stores and partitions. The rest is for batches in hand."""

    cache: int
    disks: int
    reader: int
    """Each reader may buffer this much, and as much again may wait in the inputs."""
    writer: int

    @classmethod
    def of(cls, memory: int) -> "MemoryBudget":
        usable = max(memory - _INTERPRETER, memory // 4)
        # A client gains nothing from a longer queue than this.
        client = min(usable // 24, 16 * MIB)
        return cls(cache=usable * 2 // 5, disks=usable // 4, reader=client, writer=client)


class BatchSizer:
    """Chooses the next batch size, so that one call stays short and small whatever the user's code does with a row.

    It starts small, also after every abort: a batch that once outlasted the transaction must not do so again.
    """

    def __init__(self, least: int, most: int, seconds: float, state_bytes: int) -> None:
        self.rows = self._least = least
        self._most = max(most, least)
        self._seconds = seconds
        self._state_bytes = state_bytes

    def took(self, rows: int, seconds: float, state_bytes: int = 0, commit_share: float = 0.0) -> None:
        """Learns from a batch. `state_bytes` is the memory that it took in state and in results.

        `commit_share` is the part of one commit's room that it filled.
        """
        load = max(seconds / self._seconds, state_bytes / self._state_bytes, commit_share)
        if load > 1:
            self.rows = max(self._least, int(rows / load))
        elif rows >= self.rows and load < 1 / 2:
            growth = 4 if load < 1 / 8 else 2
            self.rows = min(self.rows * growth, self._most)


@dataclass(frozen=True)
class Cache:
    """The caches of all of a worker's stores, held to one limit in bytes."""

    slots: Callable[[], Iterable[Stores]]
    limit: int
    kept: Collection[KeptCache] = ()
    """A live view of what waits for slots that are recovering. It is the first to go."""
    global_tables: Callable[[], Iterable[KeyValueStore[Any]]] = tuple

    def stores(self) -> Iterable[KeyValueStore[Any]]:
        return chain(self.global_tables(), *self.slots())

    def is_full(self, most_dirty: float = math.inf, frozen: int = 0) -> bool:
        """Only a commit makes room, since changed entries cannot go to disk before it.

        `frozen` is the size of the changes that a commit in flight holds.
        """
        dirty, cached, _ = self._sizes()
        if dirty > min(self.limit // 3, most_dirty):
            return True
        return dirty + frozen + cached + self._kept_bytes() > self.limit

    def trim(self) -> None:
        """Evicts enough to leave room for the next commit's changes."""
        stores = list(self.stores())
        for store in (takers := [store for store in stores if store.uses_spare]):
            store.share_spare(self.limit // 4 // len(takers))
        sizes = self._sizes()
        if sizes.cached + self._kept_bytes() > self.limit * 3 // 4:
            for kept in self.kept:
                kept.clear()
        if sizes.recent > self.limit // 3:
            self._evict(stores)
        if self._sizes().cached > self.limit * 3 // 4:
            self._evict(stores)

    def _evict(self, stores: list[KeyValueStore[Any]]) -> None:
        for store in stores:
            store.evict()
        for slot in self.slots():
            slot.note_use()

    def _sizes(self) -> CacheSizes:
        return CacheSizes.total([CacheSizes.of(self.global_tables()), *map(Stores.cache_sizes, self.slots())])

    def _kept_bytes(self) -> int:
        return sum(kept.size for kept in self.kept)
