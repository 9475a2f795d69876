"""Cuts rows into portions of about `BATCH_BYTES`. The loops run in C, so small rows pay next to nothing."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import add, length_hint
from typing import Any

from thalweg.core.sizes import size_of
from thalweg.operators.operator import BATCH_BYTES
from thalweg.state.store import KeyValueStore

_Column = Sequence[bytes | None]
_Headers = Sequence[Mapping[str, Any] | None] | None


def entries_that_fit(store: KeyValueStore[Any]) -> int:
    """Returns how many of a store's entries may be looked up at once."""
    return BATCH_BYTES // (store.mean_size + 1) + 1


def rows_that_fit(keys: _Column, values: _Column, headers: _Headers, room: int = BATCH_BYTES) -> int:
    """Returns how many encoded rows there are up to and including the one that fills `room`."""
    if size_of(keys, values, headers) <= room:
        return len(keys)
    sizes = map(length_hint, values)  # That of `None` is 0.
    if any(keys):
        sizes = map(add, sizes, map(length_hint, keys))
    if headers and any(headers):
        sizes = map(add, sizes, [size_of((), (), [row]) for row in headers])
    return bisect_left(list(accumulate(sizes)), room) + 1
