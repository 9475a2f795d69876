"""Where a step keeps its large sets, an element to an entry, so that a large set is no dearer to change.

Section 10 holds the elements, each under its set's name and then its own bytes. A name is the length-prefixed user's
key and a number that none of that key's other sets has. The value is how often the element is in the set or, for the
members of a group, the member's item.

Section 11 holds the names of the sets that are no longer needed, each with the entry from which it is still to be
deleted. Section 12 belongs to sliding windows, and `sliding_sets.py` describes it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

from msgspec import Struct, msgpack

from thalweg.operators.operator import Section
from thalweg.operators.storage.codecs import RAW, InternalCodec, Packed
from thalweg.operators.storage.keys import length_led_key, pack_key, pack_sequence, unpack_sequence
from thalweg.state.disk import after_prefix
from thalweg.state.store import KeyValueStore, UndoLog

_PAGE: Final = 256


class Spilled(NamedTuple):
    """All that an accumulator holds of a set whose elements are in the store. It is enough to give the result."""

    name: bytes
    total: int
    distinct: int
    chosen: list[bytes]
    """The elements that the result is made of. The first also serves as a cursor, from which the next are found."""
    below: int
    """How many elements come before that one."""


class Bag(Struct, eq=False, gc=False):
    """A set whose elements may repeat, as an accumulator. It is stored as a MessagePack map, or its `Spilled` array.

    A closed bag never changes, so it may be in a store. An open one belongs to one attempt, which changes it in place.
    """

    counts: dict[bytes, int]
    """The elements of a small set. For a spilled one, the changes that are not yet in the store."""
    spilled: Spilled | None = None
    owner: bytes | None = None
    """The user's key while the bag is open, and `None` once it is closed."""


_pack: Final = msgpack.Encoder().encode
_unpack: Final = msgpack.Decoder(dict[bytes, int] | Spilled).decode


class _BagCodec(InternalCodec[Bag]):
    def __init__(self) -> None:
        super().__init__("bag", lambda bag: _pack(bag.spilled or bag.counts), lambda data: self.decode_all([data])[0])

    def encode_all(self, values: Sequence[Bag]) -> list[bytes]:
        return [_pack(bag.spilled or bag.counts) for bag in values]

    def decode_all(self, encoded: Sequence[bytes]) -> list[Bag]:
        return [Bag(held) if isinstance(held, dict) else Bag({}, held) for held in map(_unpack, encoded)]


BAG: Final = _BagCodec()
ELEMENTS: Final = Section(10, Packed[Any](int | bytes), length_led_key)
ELEMENT_SECTIONS: Final = (ELEMENTS, Section(11, RAW, length_led_key), Section(12, BAG, length_led_key))


class ElementStore:
    """The large sets of one step in one slot."""

    def __init__(self, stores: Sequence[KeyValueStore[Any]]) -> None:
        self.entries, self._dropped, self.bags = stores
        self._undo = UndoLog()
        for store in stores:
            store.log_changes(self._undo)
        self._dropped_from: bytes | None = b""
        """No name below this is in `_dropped`. `None` when that is empty."""
        self._writes = 0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undoes the changes of a block that raises."""
        self._undo.clear()
        try:
            yield
        except Exception:
            self._undo.roll_back()
            raise
        self._writes += len(self._undo)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes the changes of a block in any case."""
        self._undo.clear()
        try:
            yield
        finally:
            self._undo.roll_back()

    def new_name(self, key: bytes) -> bytes:
        """Returns a name for a set of this key. It is taken only while the set has an element, so put one at once."""
        prefix = pack_key(key)
        last = self.entries.scan(prefix, after_prefix(prefix), 1, reverse=True)
        return prefix + pack_sequence(unpack_sequence(last[0][0], len(prefix)) + 1 if last else 0)

    def walk(self, name: bytes, start: bytes, *, expect: int, reverse: bool = False) -> Iterator[tuple[bytes, int]]:
        """Yields a set's elements and counts from `start` on, or those before it, nearest first.

        `expect` is about how many will be taken. The store may be changed meanwhile.
        """
        low, high = (name, name + start) if reverse else (name + start, after_prefix(name))
        while True:
            page, more = self.entries.page(low, high, min(expect, _PAGE), reverse=reverse)
            yield from ((store_key[len(name) :], count) for store_key, count in page)
            if not more:
                return
            low, high = (low, page[-1][0]) if reverse else (page[-1][0] + b"\0", high)

    def drop(self, name: bytes) -> None:
        """Leaves a set for `sweep` to delete, as it may be too large to delete at once."""
        self._dropped.put(name, name)
        self._dropped_from = name if self._dropped_from is None else min(name, self._dropped_from)

    def sweep(self, limit: int) -> bool:
        """Deletes about `limit` elements of dropped sets, and returns whether none is left.

        It also deletes as many as were written since the last call, so that it keeps up.
        """
        limit, self._writes = limit + self._writes, 0
        while self._dropped_from is not None and limit > 0:
            if dropped := self._dropped.scan(self._dropped_from, None, 1):
                self._dropped_from = dropped[0][0]
                limit -= self._delete_some(*dropped[0], limit)
            else:
                self._dropped_from = None
        self._undo.clear()
        return self._dropped_from is None

    def _delete_some(self, name: bytes, start: bytes, limit: int) -> int:
        page, more = self.entries.page(start, after_prefix(name), limit)
        self.entries.delete_many([store_key for store_key, _ in page])
        # A name that has no element may be given to a new set, which a note left here would then delete.
        if rest := more and self.entries.scan(page[-1][0], after_prefix(name), 1):
            self._dropped.put(name, rest[0][0])
        else:
            self._dropped.delete(name)
        return len(page) + 1
