"""Parts of store keys, encoded so that the order of the bytes is the order of the values.

A time or a sequence number takes 8 bytes, big-endian; a time is first shifted by 2**63, so that negative ones sort
first. A user's key that has something after it is led by its length in 4 bytes, so that no key is a prefix of another.
"""

from operator import itemgetter
from typing import Final

from thalweg.operators.owners import KeyPart

TIME_SIZE: Final = 8
SEQUENCE_SIZE: Final = 8
_LENGTH_SIZE: Final = 4
_SIGN: Final = 2**63


def pack_time(time: int) -> bytes:
    """Takes any signed 64-bit integer, so `NO_TIME` and `END_OF_TIME` too."""
    return (time + _SIGN).to_bytes(TIME_SIZE)


def unpack_time(data: bytes, at: int = 0) -> int:
    return int.from_bytes(data[at : at + TIME_SIZE]) - _SIGN


def pack_sequence(number: int) -> bytes:
    return number.to_bytes(SEQUENCE_SIZE)


def unpack_sequence(data: bytes, at: int = 0) -> int:
    return int.from_bytes(data[at : at + SEQUENCE_SIZE])


def pack_key(key: bytes) -> bytes:
    """Returns a prefix that only this key's entries have. `state.disk.after_prefix` gives the end of their range."""
    return len(key).to_bytes(_LENGTH_SIZE) + key


def unpack_key(data: bytes, at: int = 0) -> tuple[bytes, int]:
    """Returns the key that `pack_key` wrote at `at`, and the position at which the next part starts."""
    start = at + _LENGTH_SIZE
    end = start + int.from_bytes(data[at:start])
    return data[start:end], end


# These are the usual values of `Section.owner`.

whole_key: Final = KeyPart(itemgetter(slice(None)))
"""The user's key is the whole of the entry's key."""
key_after_time: Final = KeyPart(itemgetter(slice(TIME_SIZE, None)))
"""The user's key is all that follows a packed time."""
length_led_key: Final = KeyPart(lambda entry: unpack_key(entry)[0])
"""The entry's key begins with `pack_key` of the user's."""
length_led_key_after_time: Final = KeyPart(lambda entry: unpack_key(entry, TIME_SIZE)[0])
"""`pack_key` of the user's key follows a packed time."""
