"""Whom the entries of a section belong to, and so where they go when an app gets another number of slots.

Every `Section` names one of the owners here. Choose by where the user's key is:

- In the entry's key: a `KeyPart`. `storage/keys.py` has the usual ones.
- In the value, under a key that ends with a serial number of the slot's: `Numbered`, beside a `NEXT_SERIAL` section.
- Several in one entry: `ItemLists`.
- Nowhere, as the entry is the slot's own: a `SlotWide`.

State moves only at a clean cut, when every step has emitted all that its watermark had passed. Slots whose watermarks
differ are not merged if the step `goes_by_watermark`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic, NamedTuple, TypeVar

from thalweg.core.codec import Codec

T = TypeVar("T")

_SERIAL_SIZE: Final = 8
_SERIAL_LIMIT: Final = 2**62


class UnmovableError(Exception):
    """Says why some entries cannot be moved exactly."""


class Routing(NamedTuple):
    """How the entries of one old slot are dealt out."""

    place: Callable[[Sequence[bytes | None]], list[int]]
    """Returns the new slot of each of the user's keys."""
    parents: int
    """How many old slots each new one takes entries from."""
    rank: int
    """This old slot's number among those."""


class Dealt(NamedTuple):
    """Encoded entries as columns, with the new slot of each."""

    slots: Sequence[int]
    keys: Sequence[bytes]
    values: Sequence[bytes]


class KeyOwned(ABC, Generic[T]):
    """The owner of entries that follow the user's keys."""

    @abstractmethod
    def user_keys(self, key: bytes, value: T) -> Iterable[bytes | None]:
        """Returns the encoded user's keys in an entry."""

    @abstractmethod
    def deal(self, keys: Sequence[bytes], values: Sequence[bytes], codec: Codec[T], routing: Routing) -> Dealt:
        """Returns what the new slots hold in place of these entries. No two entries may end up under one key."""


@dataclass(frozen=True)
class KeyPart(KeyOwned[Any]):
    """`find` cuts the user's key out of an entry's key. The entry moves as it is, and is never decoded."""

    find: Callable[[bytes], bytes]

    def user_keys(self, key: bytes, value: object) -> list[bytes]:
        return [self.find(key)]

    def deal(self, keys: Sequence[bytes], values: Sequence[bytes], codec: Codec[Any], routing: Routing) -> Dealt:
        return Dealt(routing.place(list(map(self.find, keys))), keys, values)


@dataclass(frozen=True)
class Numbered(KeyOwned[T]):
    """`find` takes the user's key from the value, and the entry's key ends with a `pack_sequence` that makes it unique.

    Where slots merge, their numbers are interleaved, which keeps each slot's order. Nothing else may refer to them.
    """

    find: Callable[[T], bytes | None]

    def user_keys(self, key: bytes, value: T) -> list[bytes | None]:
        return [self.find(value)]

    def deal(self, keys: Sequence[bytes], values: Sequence[bytes], codec: Codec[T], routing: Routing) -> Dealt:
        if routing.parents > 1:
            serials = (
                _interleaved(int.from_bytes(key[-_SERIAL_SIZE:]), routing.parents) + routing.rank for key in keys
            )
            keys = [key[:-_SERIAL_SIZE] + new.to_bytes(_SERIAL_SIZE) for key, new in zip(keys, serials, strict=True)]
        return Dealt(routing.place([self.find(codec.decode(value)) for value in values]), keys, values)


@dataclass(frozen=True)
class ItemLists(KeyOwned[list[T]]):
    """An entry is a list of items, and `find` takes the user's key from each.

    If they go to several slots, `name` gives each part a key, from the old one and the part. No other entry of any slot
    may have that key.
    """

    find: Callable[[T], bytes]
    name: Callable[[bytes, list[T]], bytes]

    def user_keys(self, key: bytes, value: list[T]) -> list[bytes]:
        return list(map(self.find, value))

    def deal(self, keys: Sequence[bytes], values: Sequence[bytes], codec: Codec[list[T]], routing: Routing) -> Dealt:
        slots, names, encoded = [], [], []
        for key, items in zip(keys, map(codec.decode, values), strict=True):
            parts: dict[int, list[T]] = {}
            for slot, item in zip(routing.place(self.user_keys(key, items)), items, strict=True):
                parts.setdefault(slot, []).append(item)
            for slot, part in parts.items():
                slots.append(slot)
                names.append(key if len(parts) == 1 else self.name(key, part))
                encoded.append(codec.encode(part))
        return Dealt(slots, names, encoded)


@dataclass(frozen=True)
class SlotWide(Generic[T]):
    """The owner of a few entries that speak for all of a slot's keys, such as a cursor or a serial number.

    For each entry's key, a new slot gets `merge` of the values that its old slots have under it, of which there is at
    least one. `merge` is also told how many old slots there are, and raises `UnmovableError` if no value would be
    exact. The operator must bear with the entry in a slot that got none of the keys.
    """

    merge: Callable[[Sequence[T], int], T]


def _interleaved(serial: int, parents: int) -> int:
    if serial * parents >= _SERIAL_LIMIT:
        raise UnmovableError("its serial numbers have grown too large to be merged again")
    return serial * parents


def _alike(values: Sequence[T], parents: int) -> T:
    if any(value != values[0] for value in values):
        raise UnmovableError("the slots that would be merged have not come equally far")
    return values[0]


HIGHEST: Final = SlotWide[int](lambda values, _: max(values))
"""For a number that only has to stay at or above all that came before."""
NEXT_SERIAL: Final = SlotWide[int](lambda values, parents: _interleaved(max(values), parents))
"""For the counter of a `Numbered` section."""
ALIKE: Final = SlotWide[Any](_alike)
"""For what follows from the watermark, such as a cursor. Slots that disagree on it are not merged."""
