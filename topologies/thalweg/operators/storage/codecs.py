"""Codecs for the entries that operators keep for themselves."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from msgspec import msgpack

from thalweg.core.codec import Codec
from thalweg.state.store import UnreadableError

T = TypeVar("T")


def decode_stored(codec: Codec[T], data: bytes) -> T:
    """Decodes a user's value that an entry holds as bytes. A failure stops the app, since it is no row's fault."""
    try:
        return codec.decode(data)
    except Exception as error:
        raise UnreadableError(None, error) from error


class InternalCodec(Codec[T]):
    """A codec for one of thalweg's own formats. The step's `StoreSpec` names any type of the user's inside it."""

    needs_check = False

    def __init__(self, name: str, encode: Callable[[T], bytes], decode: Callable[[bytes], T]) -> None:
        self._name = name
        self.encode = encode
        self.decode = decode

    def describe(self) -> dict[str, Any]:
        return {"format": self._name}


RAW: Final[Codec[bytes]] = InternalCodec("raw", bytes, bytes)


class Packed(InternalCodec[T]):
    """A MessagePack codec. `shape` is the type `T` given as a value, which the decoder needs at run time."""

    def __init__(self, shape: Any) -> None:
        # Headers may be any mapping.
        super().__init__("msgpack", msgpack.Encoder(enc_hook=dict).encode, msgpack.Decoder(shape).decode)


INTEGER: Final = Packed[int](int)
PRESENT: Final = Packed[bool](bool)
"""The codec of an index, whose keys say everything and whose values are all `True`."""
