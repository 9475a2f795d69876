"""Live objects in a write-back cache, over a disk that holds only what is committed."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice, repeat
from operator import add, itemgetter
from types import NoneType
from typing import Any, Final, Generic, Protocol, TypeVar, cast

from sortedcontainers import SortedList

from thalweg.state.disk import Changes, Disk, StateError, after_prefix
from thalweg.state.frozen import FrozenLayer
from thalweg.state.sizes import ENTRY_OVERHEAD, OBJECT_GROWTH, CachedSizes, DirtySizes

V = TypeVar("V")

PAGE_BYTES: Final = 256 * 1024
"""A page of a scan ends with the entry that brings what it has read from disk to this size."""

_KEY: Final = itemgetter(0)
_SCALARS: Final = frozenset({bytes, str, int, bool, float, Decimal, NoneType})
_CLEAN: Final = object()
"""In an undo log, stands for the change of a key that had none."""


class UnreadableError(StateError):
    """Something in a store does not decode. The step's runner finds out under which of the user's keys."""

    def __init__(self, store: str | None, error: Exception) -> None:
        """If `store` is `None`, it is one of the running step's."""
        what = "a stored value" if store is None else f"a value in store {store!r}"
        super().__init__(f"{what} does not decode ({error})")
        self.store = store


class UndoLog(list[tuple[Any, ...]]):
    """The changes since the last `clear`, each as a function and the arguments with which it undoes that change.

    They are plain tuples, since most are never used and must cost little.
    """

    __slots__ = ()

    def roll_back(self) -> None:
        """Undoes the changes, newest first, and forgets them. No commit may have come since the first of them."""
        while self:
            undo, *arguments = self.pop()
            undo(*arguments)


class Derived(Protocol):
    """What an operator has worked out from a store and keeps in memory, to save itself work."""

    @property
    def size(self) -> int:
        """About how many bytes it takes, beside the store's own entries."""

    def on_evict(self) -> None:
        """Lets go of the store's values. It may be called at any time between two calls of the operator."""


def are_immutable(values: list[Any]) -> bool:
    """Says whether these are all scalars, or tuples of such at any depth."""
    while others := set(map(type, values)) - _SCALARS:
        if not all(issubclass(kind, tuple) for kind in others):
            return False
        values = list(chain.from_iterable(filter(tuple.__instancecheck__, values)))
    return True


@dataclass(frozen=True)
class CleanEntries:
    """Both generations of a cache, on their way from a store that is thrown away to the one that replaces it."""

    young: dict[bytes, Any]
    old: dict[bytes, Any]
    sizes: CachedSizes

    @property
    def size(self) -> int:
        return int((len(self.young) + len(self.old)) * self.sizes.typical) + self.sizes.large_bytes

    def forget(self, keys: Collection[bytes]) -> None:
        for key in keys:
            self.young.pop(key, None)
            self.old.pop(key, None)
        self.sizes.forget(keys)


class KeyValueStore(Generic[V]):
    """An ordered map from bytes to objects. Reads and scans see every earlier write.

    A value that is read is the cached object itself: after changing it, `put` it. `None` means absent.
    """

    def __init__(
        self, disk: Disk, prefix: bytes, encode: Callable[[V], bytes], decode: Callable[[bytes], V], name: str = ""
    ) -> None:
        self._name = name
        self._committed = disk
        self._disk: Disk | FrozenLayer = disk
        """What lies under the cache."""
        self._prefix = prefix
        self._encode = encode
        self._decode = decode
        self._dirty: dict[bytes, V | None] = {}
        self._deleted: set[bytes] = set()
        """Committed keys that were deleted. Kept apart so that a scan need not sort them; `_dirty` overrides it."""
        self._dirty_order: SortedList[bytes] = SortedList()
        # Two generations stand in for LRU order, which would cost more than the lookups that it saves.
        self._young: dict[bytes, V] = {}
        self._old: dict[bytes, V] = {}
        last = disk.scan(prefix, after_prefix(prefix), 1, reverse=True)
        # No uncached key is this high, so a miss from here up costs no read. New windows and timers are such keys.
        self._all_cached_from = last[0][0][len(prefix) :] + b"\0" if last else b""
        self._last_size = len(last[0][1]) if last else 0
        self.lookups = 0
        self.disk_reads = 0
        self.bytes_read = 0
        """The encoded size of all that was read from disk, or that a reader has copied."""
        self._sizes = CachedSizes()
        self._dirty_sizes = DirtySizes(self.weigh, 0)
        self._derived: list[Derived] = []
        self.uses_spare = False
        self.spare_bytes = 4 * PAGE_BYTES
        """How much that no eviction frees may be derived from it. The worker shares that out at each commit."""
        self._undo: UndoLog | None = None
        self._on_undo: Callable[[bytes], None] | None = None

    def log_changes(self, undo: UndoLog, on_undo: Callable[[bytes], None] | None = None) -> None:
        """Notes every later write in `undo`. `on_undo` is called with each key whose write has been undone.

        An object that is changed in place is not seen here, so whoever changes it must add to the log too.
        """
        self._undo, self._on_undo = undo, on_undo

    def account_for(self, derived: Derived, *, uses_spare: bool = False) -> None:
        """Counts something as part of the cache, and tells it of each eviction."""
        self._derived.append(derived)
        self.uses_spare |= uses_spare

    def get(self, key: bytes) -> V | None:
        self.lookups += 1
        if key in self._dirty:
            return self._dirty[key]
        value = self._young.get(key)
        if value is None:
            value = self._old.pop(key, None)
            if value is None and key < self._all_cached_from and key not in self._deleted:
                self.disk_reads += 1
                value = self._load(key, self._disk.get(self._prefix + key))
            if value is not None:
                self._young[key] = value
        return value

    def get_many(self, keys: Sequence[bytes]) -> list[V | None]:
        """Faster than `get` in a loop: the misses go to disk together."""
        self.lookups += len(keys)
        dirty, young = self._dirty, self._young
        if self._old or self._all_cached_from:
            self._cache([key for key in keys if key not in young and key not in dirty])
        return list(map(dirty.get, keys, map(young.get, keys)))

    def put(self, key: bytes, value: V) -> None:
        if self._undo is not None:
            self._undo.append((KeyValueStore._undo_put, self, key, self._dirty.get(key, _CLEAN)))
        self._dirty[key] = value

    def put_many(self, entries: Iterable[tuple[bytes, V]]) -> None:
        if self._undo is None:
            self._dirty.update(entries)
        else:
            for key, value in entries:
                self.put(key, value)

    def delete(self, key: bytes) -> None:
        cached = self._young.pop(key, None)
        if cached is None:
            cached = self._old.pop(key, None)
        if self._undo is not None:
            self._undo.append(
                (KeyValueStore._undo_delete, self, key, self._dirty.get(key, _CLEAN), cached, key in self._deleted)
            )
        if key in self._dirty:
            self._dirty[key] = None
        if cached is not None or key < self._all_cached_from:
            self._deleted.add(key)

    def delete_many(self, keys: Iterable[bytes]) -> None:
        if self._undo is not None:
            for key in keys:
                self.delete(key)
            return
        dirty, young, old, known_from = self._dirty, self._young, self._old, self._all_cached_from
        for key in keys:
            if key in dirty:
                dirty[key] = None
            # An entry that came and went between two commits needs no tombstone.
            if young.pop(key, None) is not None or old.pop(key, None) is not None or key < known_from:
                self._deleted.add(key)

    def scan(self, start: bytes, end: bytes | None, limit: int, *, reverse: bool = False) -> list[tuple[bytes, V]]:
        """The first `limit` entries with `start <= key < end`, or the last ones, highest first.

        It is for a few entries, since it takes no account of their size. See `page`.
        """
        return self.page(start, end, limit, reverse=reverse, room=sys.maxsize)[0]

    def page(
        self,
        start: bytes,
        end: bytes | None,
        limit: int,
        *,
        reverse: bool = False,
        room: int = PAGE_BYTES,
        keep: bool = False,
    ) -> tuple[list[tuple[bytes, V]], bool]:
        """Like `scan`, but it stops once it has read `room` bytes from disk, and says whether more may follow.

        If more may follow, there is at least one entry. With `keep`, the entries stay in the cache, and count there.
        It costs a disk seek, about 10 µs, and steps over what was deleted lately. So a queue should remember
        where its head is, not scan from the start each time.
        """
        fresh = self._scan_dirty(start, end, limit, reverse) if self._dirty else []
        if len(fresh) == limit > 0:
            # The disk matters only as far as these reach.
            start, end = (fresh[-1][0], end) if reverse else (start, fresh[-1][0])
        committed, more = self._scan_disk(start, end, limit, reverse, room, keep)
        if not (fresh and committed):
            return fresh or committed, more or len(fresh) == limit
        entries = sorted(fresh + committed, key=_KEY, reverse=reverse)
        if more:  # Beyond the last that was read, the disk may hold entries that come before some of the fresh ones.
            del entries[list(map(_KEY, entries)).index(committed[-1][0]) + 1 :]
        return entries[:limit], more or len(entries) >= limit

    def items(self, start: bytes, end: bytes | None, page: int = 500) -> Iterator[tuple[bytes, V]]:
        """All entries in a range, read a page at a time. The store may be changed meanwhile."""
        while True:
            entries, more = self.page(start, end, page)
            yield from entries
            if not more:
                return
            start = entries[-1][0] + b"\0"

    def note_copies(self, size: int) -> None:
        self.bytes_read += size

    def share_spare(self, size: int) -> None:
        self.spare_bytes = size

    def weigh(self, entries: Sequence[tuple[bytes, V | None]]) -> int:
        """Returns about how much memory these entries take. It encodes them, so give it only a few."""
        size = sum(len(key) for key, _ in entries)
        with suppress(StateError):  # That is for the commit to report.
            size += sum(map(len, self._encoded([value for _, value in entries if value is not None])))
        return len(entries) * ENTRY_OVERHEAD + OBJECT_GROWTH * size

    @property
    def mean_size(self) -> int:
        """The mean encoded size of the entries in memory or, if that is larger, of those last read or written."""
        count = len(self._dirty) + len(self._young) + len(self._old)
        return max((self.dirty_bytes + self.cached_bytes) // max(count, 1) // OBJECT_GROWTH, self._last_size)

    @property
    def dirty_bytes(self) -> int:
        return self._dirty_sizes.of(self._dirty, self.lookups) + len(self._deleted) * ENTRY_OVERHEAD

    @property
    def cached_bytes(self) -> int:
        """A large entry that was deleted counts until the next commit."""
        derived = sum(derived.size for derived in self._derived)
        return int((len(self._young) + len(self._old)) * self._sizes.typical) + self._sizes.large_bytes + derived

    @property
    def recent_bytes(self) -> int:
        """The part of `cached_bytes` that was used since the last `evict`."""
        return self._sizes.of(self._young)

    def take_changes(self, tag: bytes) -> Changes:
        """Encodes what has changed, with `tag` before each key, and counts it as clean.

        Before any other use of the store, the caller writes it to disk or has the store `freeze` it.
        """
        written = cast("dict[bytes, V]", self._dirty)
        if NoneType in map(type, written.values()):
            written = {key: value for key, value in written.items() if value is not None}
        encoded = self._encoded(written.values())
        changes: Changes = dict.fromkeys(map(tag.__add__, self._deleted))
        changes.update(zip(map(add, repeat(tag), written), encoded, strict=True))
        for key in written.keys() & self._old.keys():
            del self._old[key]
        self._young.update(written)
        self._sizes.forget(self._deleted)
        if size := self._sizes.note(written, encoded, len(self._young) + len(self._old)):
            self._last_size = size // len(written)
        self._dirty, self._deleted, self._dirty_order = {}, set(), SortedList()
        self._dirty_sizes = DirtySizes(self.weigh, self.lookups)
        return changes

    def freeze(self, tag: bytes, changes: Changes) -> None:
        """Has reads see changes that were taken, until `thaw` says that the disk has them."""
        self._disk = FrozenLayer(self._disk, self._prefix.removesuffix(tag), changes)

    def thaw(self) -> None:
        self._disk = self._committed

    def evict(self) -> None:
        """Forgets the clean entries that were not used since the last call."""
        if self._old:
            self._all_cached_from = max(self._all_cached_from, max(self._old) + b"\0")
            self._sizes.forget(self._old)
            for derived in self._derived:
                derived.on_evict()
        self._old, self._young = self._young, {}

    def take_clean(self) -> CleanEntries | None:
        """Empties the cache, and returns the entries that have not changed since `take_changes`.

        It returns none if any is mutable: an operator or a user's function may have changed that without a `put`.
        """
        entries = CleanEntries(self._young, self._old, self._sizes)
        entries.forget(self._dirty.keys() | self._deleted)
        self._young, self._old, self._sizes = {}, {}, CachedSizes()
        return entries if are_immutable([*entries.young.values(), *entries.old.values()]) else None

    def adopt(self, entries: CleanEntries) -> None:
        """Gives a new store its cache. Each entry must equal what the disk holds."""
        self._young, self._old, self._sizes = entries.young, entries.old, entries.sizes

    def _undo_put(self, key: bytes, change: Any) -> None:
        if change is _CLEAN:
            self._dirty.pop(key, None)
            self._dirty_order.discard(key)
        else:
            self._dirty[key] = change
        if self._on_undo:
            self._on_undo(key)

    def _undo_delete(self, key: bytes, change: Any, cached: V | None, was_deleted: bool) -> None:
        if not was_deleted:
            self._deleted.discard(key)
        if cached is not None:
            self._young[key] = cached
        self._undo_put(key, change)

    def _cache(self, keys: list[bytes]) -> None:
        unread = []
        for key in dict.fromkeys(keys):
            if (value := self._old.pop(key, None)) is not None:
                self._young[key] = value
            elif key < self._all_cached_from and key not in self._deleted:
                unread.append(key)
        if unread:
            self.disk_reads += len(unread)
            found = zip(unread, self._disk.get_many([self._prefix + key for key in unread]), strict=True)
            self._keep({key: data for key, data in found if data is not None})

    def _keep(self, found: dict[bytes, bytes]) -> None:
        self._young.update(zip(found, map(self._decoded, found.values()), strict=True))
        self.bytes_read += self._sizes.note(found, found.values(), len(self._young) + len(self._old))

    def _load(self, key: bytes, data: bytes | None) -> V | None:
        if data is None:
            return None
        self.bytes_read += self._sizes.note_one(key, data, len(self._young) + len(self._old) + 1)
        return self._decoded(data)

    def _encoded(self, values: Iterable[V]) -> list[bytes]:
        try:
            return list(map(self._encode, values))
        except Exception as error:
            raise StateError(f"a value for store {self._name!r} cannot be stored ({error})") from error

    def _decoded(self, data: bytes) -> V:
        try:
            return self._decode(data)
        except Exception as error:
            raise UnreadableError(self._name, error) from error

    def _scan_dirty(self, start: bytes, end: bytes | None, limit: int, reverse: bool) -> list[tuple[bytes, V]]:
        dirty = self._dirty
        # Keys are put in order only when a scan needs it. A dict keeps its newest keys last.
        if unsorted := len(dirty) - len(self._dirty_order):
            self._dirty_order.update(islice(reversed(dirty), unsorted))
        keys = self._dirty_order.irange(start, end, inclusive=(True, False), reverse=reverse)
        return list(islice(((key, value) for key in keys if (value := dirty[key]) is not None), limit))

    def _scan_disk(
        self, start: bytes, end: bytes | None, limit: int, reverse: bool, room: int, keep: bool
    ) -> tuple[list[tuple[bytes, V]], bool]:
        """Committed entries that were not written since, and whether more may follow."""
        skip, dirty, deleted, young, page = len(self._prefix), self._dirty, self._deleted, self._young, limit
        low, high = self._prefix + start, after_prefix(self._prefix) if end is None else self._prefix + end
        found: list[tuple[bytes, bytes]] = []
        more = True
        while more and len(found) < limit and not (found and room <= 0):
            asked = room if room > 0 else PAGE_BYTES
            if not (entries := self._disk.scan(low, high, page, reverse, asked)):
                more = False
                break
            found += [(key, data) for full, data in entries if (key := full[skip:]) not in dirty and key not in deleted]
            size = sum(map(len, chain.from_iterable(entries)))
            more, room = len(entries) == page or size >= asked, room - size
            low, high = (low, entries[-1][0]) if reverse else (entries[-1][0] + b"\0", high)
            page = max(page, min(2 * page, 1024))
        if not found:
            return [], False
        more = more or len(found) > limit
        del found[limit:]
        if keep:
            young.update({key: self._old.pop(key) for key, _ in found if key in self._old})
            self._keep({key: data for key, data in found if key not in young})
        else:
            size = sum(map(len, chain.from_iterable(found)))
            self.bytes_read, self._last_size = self.bytes_read + size, size // len(found)
        return [(key, self._decoded(data) if (hit := young.get(key)) is None else hit) for key, data in found], more
