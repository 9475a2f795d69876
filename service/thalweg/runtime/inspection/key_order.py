"""Finds the user's keys of a section in their order, from any key on, without reading the rest of the section.

A section is a series of runs, in each of which the user's keys are in order: the entries of one time, or those whose
keys have one length. The runs are merged.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby
from typing import Any, Final

from thalweg.operators.operator import Section
from thalweg.operators.storage.keys import TIME_SIZE, key_after_time, length_led_key, pack_key, whole_key
from thalweg.state.disk import Disk, after_prefix

_LENGTH_SIZE: Final = len(pack_key(b""))
_LONGEST_PAGE: Final = 256
_PAGE_BYTES: Final = 64 * 1024


def keys_from(disk: Disk, prefix: bytes, section: Section[Any], start: bytes) -> Iterator[bytes]:
    """Yields each encoded key from `start` on, once. `prefix` is what the section's entries begin with on the disk."""
    if section.owner is whole_key:
        return _last_parts(disk, prefix, start)
    if section.owner is key_after_time:
        runs = [_last_parts(disk, run, start) for run in _runs(disk, prefix, TIME_SIZE)]
        return (key for key, _ in groupby(merge(*runs)))
    if section.owner is length_led_key:
        return merge(*(_of_one_length(disk, run, start) for run in _runs(disk, prefix, _LENGTH_SIZE)))
    raise NotImplementedError(f"the keys of section {section.number} are in no order that a scan can follow")


def _runs(disk: Disk, prefix: bytes, size: int) -> Iterator[bytes]:
    """Yields each distinct way in which the entries go on for `size` bytes after the prefix, with the prefix."""
    at, end = prefix, after_prefix(prefix)
    while first := disk.scan(at, end, 1):
        yield (run := first[0][0][: len(prefix) + size])
        at = after_prefix(run)


def _last_parts(disk: Disk, run: bytes, start: bytes) -> Iterator[bytes]:
    # Pages are small at first, since most runs of a merge give only a few keys.
    at, end, size = run + start, after_prefix(run), 2
    while keys := [key for key, _ in disk.scan(at, end, size, room=_PAGE_BYTES)]:
        yield from (key[len(run) :] for key in keys)
        at, size = keys[-1] + b"\0", min(2 * size, _LONGEST_PAGE)


def _of_one_length(disk: Disk, run: bytes, start: bytes) -> Iterator[bytes]:
    """It seeks past each key's entries, of which there may be any number."""
    length = int.from_bytes(run[-_LENGTH_SIZE:])
    at, end = run + start[:length], after_prefix(run)
    while first := disk.scan(at, end, 1):
        if (key := first[0][0][len(run) : len(run) + length]) >= start:
            yield key
        at = after_prefix(run + key)
