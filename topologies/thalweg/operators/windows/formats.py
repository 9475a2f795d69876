"""Codecs for the entries that windows keep for themselves."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, Final, TypeAlias, TypeVar

from thalweg.core.codec import Codec

T = TypeVar("T")

Headed: TypeAlias = tuple[int, int, int, Any]
"""Three integers, whose meaning each kind of window gives, and an accumulator."""

_HEAD: Final = struct.Struct(">qqq")


class Layout(Codec[T]):
    """A format of our own. It holds no type of the user's that the step's `StoreSpec` does not already name."""

    def __init__(self, name: str, encode: Callable[[T], bytes], decode: Callable[[bytes], T]) -> None:
        self._name = name
        self.encode = encode
        self.decode = decode

    def describe(self) -> dict[str, Any]:
        return {"format": self._name}


RAW: Final[Codec[bytes]] = Layout("raw", bytes, bytes)


def headed(accumulator: Codec[Any]) -> Codec[Headed]:
    """Three signed big-endian integers of 8 bytes, then the accumulator's own bytes."""
    pack, unpack, encode, decode = _HEAD.pack, _HEAD.unpack_from, accumulator.encode, accumulator.decode
    return Layout(
        "headed",
        lambda entry: pack(entry[0], entry[1], entry[2]) + encode(entry[3]),
        lambda data: (*unpack(data), decode(data[_HEAD.size :])),
    )
