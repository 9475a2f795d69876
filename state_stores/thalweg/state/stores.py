"""The stores that share a disk, and how their entries are spelt on it and in changelogs.

Format 1. A changelog key is `version byte, section byte, key`, and its value is the entry's, or a tombstone.
On disk that key follows `store name, 0x00`. The disk key `0x00` holds the version byte and a MessagePack map of
`ChangelogPosition`s, written in the same batch as the entries that they vouch for.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import chain, repeat
from operator import add
from typing import Any, Final, NamedTuple, TypeVar

import msgspec

from thalweg.state.disk import Change, Changes, Disk, DiskDamagedError, after_prefix
from thalweg.state.kept import KeptCache
from thalweg.state.sizes import OBJECT_GROWTH
from thalweg.state.store import KeyValueStore

V = TypeVar("V")

FORMAT: Final = b"\x01"
_POSITIONS_KEY: Final = b"\0"
_LOAD_FROM: Final = 10_000
"""The number of changes from which `Disk.load` is quicker than `Disk.write`."""


class ChangelogPosition(msgspec.Struct, frozen=True):
    """How far the disk has followed one changelog, or one partition of a global table's topic."""

    topic_id: str
    offset: int
    """The next offset to apply."""
    synced_at: int
    """Epoch milliseconds. The disk holds no entry whose tombstone was written before then."""

    def at(self, offset: int, synced_at: int) -> "ChangelogPosition":
        return ChangelogPosition(self.topic_id, offset, synced_at)


class CacheSizes(NamedTuple):
    """The sums of what some stores' caches hold, in bytes."""

    dirty: int
    cached: int
    recent: int

    @classmethod
    def of(cls, stores: Iterable[KeyValueStore[Any]]) -> "CacheSizes":
        return cls.total((store.dirty_bytes, store.cached_bytes, store.recent_bytes) for store in stores)

    @classmethod
    def total(cls, parts: Iterable[tuple[int, int, int]]) -> "CacheSizes":
        return cls(*map(sum, zip((0, 0, 0), *parts, strict=True)))


def changelog_key(section: int, key: bytes) -> bytes:
    return FORMAT + bytes([section]) + key


def section_prefix(name: str, section: int) -> bytes:
    """Returns what the disk keys of a store's section begin with."""
    return _disk_prefix(name) + changelog_key(section, b"")


class Stores:
    """The stores on one disk, with how far the disk has followed each one's changelog.

    After any failure it is thrown away with all that is uncommitted, while the disk stays open. What
    `keep_clean` has put in `kept` goes to the next `Stores` on that disk.
    """

    def __init__(self, disk: Disk, kept: KeptCache | None = None) -> None:
        self._disk = disk
        self._sections: dict[tuple[str, int], KeyValueStore[Any]] = {}
        self.positions = _read_positions(disk)
        self._unwritten: list[Mapping[str, Changes]] = []
        """Changes that the caches count as clean, but that are not on disk yet."""
        self._kept = kept or KeptCache()
        self._kept.check(self.positions)
        self._sizes: CacheSizes | None = None

    def open(
        self, name: str, section: int, encode: Callable[[V], bytes], decode: Callable[[bytes], V]
    ) -> KeyValueStore[V]:
        if (name, section) not in self._sections:
            tag = changelog_key(section, b"")
            store = KeyValueStore(self._disk, _disk_prefix(name) + tag, encode, decode, name)
            if entries := self._kept.take(name, tag):
                store.adopt(entries)
            self._sections[name, section] = store
        return self._sections[name, section]

    def __iter__(self) -> Iterator[KeyValueStore[Any]]:
        return iter(self._sections.values())

    @property
    def disk(self) -> Disk:
        return self._disk

    def as_committed(self) -> "Stores":
        """Returns the same stores without the changes that are not on disk yet, for reading."""
        return Stores(self._disk)

    def resume(self, log: str, topic_id: str, held: range, tombstone_life: int, now: int) -> ChangelogPosition:
        """Returns where to go on reading a log that holds these offsets. Raises if the disk cannot catch up with it."""
        position = self.positions.get(log) or ChangelogPosition(topic_id, held.start, now)
        if position.topic_id != topic_id:
            raise DiskDamagedError("it is another app's, or from before a reset or a rescale")
        if not held.start <= position.offset <= held.stop:
            raise DiskDamagedError(
                f"it stands at offset {position.offset}, and the log holds {held.start} to {held.stop}"
            )
        # Half the tombstones' life, so that they also outlast the catching up.
        if position.offset < held.stop and now - position.synced_at > tombstone_life // 2:
            raise DiskDamagedError("it has been away for so long that it may have missed deletions")
        return position

    def take_changes(self, names: Container[str] | None = None) -> dict[str, Changes]:
        """Returns the changelog records of the changed stores, or of those in `names`.

        Reads go on seeing them, although the disk does not have them until `write`.
        """
        self.note_use()
        changes: dict[str, Changes] = {}
        for (name, section), store in self._sections.items():
            wanted = names is None or name in names
            if wanted and store.dirty_bytes and (changed := store.take_changes(tag := changelog_key(section, b""))):
                store.freeze(tag, changed)
                changes[name] = changes[name] | changed if name in changes else changed
        if changes:
            self._unwritten.append(changes)
        return changes

    def keep_clean(self) -> None:
        """Sets aside the cached entries that are sure to equal the disk's. Nothing may use the stores after it."""
        for (name, section), store in self._sections.items():
            if entries := store.take_clean():
                self._kept.put(name, changelog_key(section, b""), entries)
        for changes in self._unwritten:
            self._kept.forget(changes)

    def committed(self, name: str, keys: list[bytes]) -> Changes:
        """Changelog records that restate what the disk holds under these changelog keys."""
        prefix = _disk_prefix(name)
        return dict(zip(keys, self._disk.get_many([prefix + key for key in keys]), strict=True))

    def sections(self, name: str) -> Iterator[int]:
        """Yields the numbers of the sections in which the disk holds entries."""
        start = prefix = _disk_prefix(name) + FORMAT
        while first := self._disk.scan(start, after_prefix(prefix), 1):
            if section := first[0][0][len(prefix) : len(prefix) + 1]:
                yield section[0]
            start = after_prefix(prefix + section) if section else prefix + b"\0"

    def pages(self, name: str, section: int, size: int) -> Iterator[list[tuple[bytes, bytes]]]:
        """Yields the entries that the disk holds in a section, still encoded, `size` or a megabyte at a time."""
        start = prefix = section_prefix(name, section)
        own_part = slice(len(prefix), None)
        while page := self._disk.scan(start, after_prefix(prefix), size, room=2**20):
            yield [(key[own_part], value) for key, value in page]
            start = page[-1][0] + b"\0"

    def committed_entries(self, name: str, section: int) -> Iterator[tuple[bytes, bytes]]:
        """Yields the keys and the encoded values that the disk holds in one section."""
        return chain.from_iterable(self.pages(name, section, 1000))

    def write(
        self, changes: Mapping[str, Changes], positions: Mapping[str, ChangelogPosition], *, bulk: bool = False
    ) -> None:
        """Puts committed changelog records on disk, atomically with how far that brings each log."""
        self.positions = {**self.positions, **positions}
        entries = [_on_disk(name, changes[name]) for name in sorted(changes)]
        note = _POSITIONS_KEY, FORMAT + msgspec.msgpack.encode(self.positions)
        if bulk and sum(map(len, changes.values())) >= _LOAD_FROM:
            self._disk.load(chain([note], *entries))
        else:
            self._disk.write(chain(*entries, [note]), bulk=bulk)
        if self._unwritten:
            self._unwritten = []
            for store in self:
                store.thaw()
        self._kept.note_write(changes, self.positions)

    def note_use(self) -> None:
        """Has the next `cache_sizes` measure afresh. Whoever reads, changes or evicts entries must call it."""
        self._sizes = None

    def cache_sizes(self) -> CacheSizes:
        """A worker asks this of all its slots after each batch, which has used the stores of only one."""
        if self._sizes is None:
            self._sizes = CacheSizes.of(self)
        return self._sizes

    def dirty_bytes(self) -> int:
        return sum(store.dirty_bytes for store in self)

    def traffic(self) -> int:
        """The memory of the uncommitted changes, and of all that was ever read from disk. Only its rise has meaning."""
        return sum(store.dirty_bytes + OBJECT_GROWTH * store.bytes_read for store in self)

    def disk_bytes(self) -> int:
        return self._disk.size()


def _disk_prefix(name: str) -> bytes:
    return name.encode() + b"\0"


def _on_disk(name: str, records: Changes) -> Iterator[Change]:
    keys = sorted(records)  # RocksDB inserts sorted keys faster.
    return zip(map(add, repeat(_disk_prefix(name)), keys), map(records.__getitem__, keys), strict=True)


def _read_positions(disk: Disk) -> dict[str, ChangelogPosition]:
    data = disk.get(_POSITIONS_KEY)
    if data is None:
        if disk.scan(b"", b"\xff", 1):
            raise DiskDamagedError("it holds entries, but no note of where they came from")
        return {}
    if data[:1] != FORMAT:
        raise DiskDamagedError("it is in a format that this release does not know")
    try:
        return msgspec.msgpack.decode(data[1:], type=dict[str, ChangelogPosition])
    except (ValueError, RecursionError) as error:
        raise DiskDamagedError(f"its note of changelog offsets does not decode: {error}") from None
