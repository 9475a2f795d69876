"""The changes of a commit in flight, which reads must see although the disk may not have them yet."""

import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from heapq import merge
from itertools import chain, islice
from typing import Final

from thalweg.state.disk import Changes, Disk

_LONGEST_PAGE: Final = 1024


class FrozenLayer:
    """Reads as the disk will once these changes are written. They are encoded, so later work cannot alter them."""

    def __init__(self, disk: "Disk | FrozenLayer", head: bytes, changes: Changes) -> None:
        """On disk, `head` comes before each key of `changes`. Every key that is asked for must start with it."""
        self._disk = disk
        self._head = head
        self._changes = changes
        self._rest = slice(len(head), None)

    def get(self, key: bytes) -> bytes | None:
        rest = key[self._rest]
        return self._changes[rest] if rest in self._changes else self._disk.get(key)

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]:
        return list(map(self._changes.get, [key[self._rest] for key in keys], self._disk.get_many(keys)))

    def scan(
        self, start: bytes, end: bytes, limit: int, reverse: bool = False, room: int = sys.maxsize
    ) -> list[tuple[bytes, bytes]]:
        written = self._written
        low, high = bisect_left(written, (start[self._rest],)), bisect_left(written, (end[self._rest],))
        nearest = written[max(low, high - limit) : high][::-1] if reverse else written[low : min(high, low + limit)]
        fresh = [(self._head + key, value) for key, value in nearest]
        if len(fresh) == limit > 0:
            # The disk matters only as far as these reach.
            start, end = (fresh[-1][0], end) if reverse else (start, fresh[-1][0])
        entries = []
        for key, value in islice(
            merge(fresh, self._unchanged(start, end, limit, reverse, room), reverse=reverse), limit
        ):
            entries.append((key, value))
            if (room := room - len(key) - len(value)) <= 0:
                break
        return entries

    @cached_property
    def _written(self) -> list[tuple[bytes, bytes]]:
        changes = self._changes
        return [(key, value) for key in sorted(changes) if (value := changes[key]) is not None]

    def _unchanged(
        self, start: bytes, end: bytes, page: int, reverse: bool, room: int
    ) -> Iterator[tuple[bytes, bytes]]:
        while entries := self._disk.scan(start, end, page, reverse, room):
            yield from [entry for entry in entries if entry[0][self._rest] not in self._changes]
            if len(entries) < page and sum(map(len, chain.from_iterable(entries))) < room:
                return
            start, end = (start, entries[-1][0]) if reverse else (entries[-1][0] + b"\0", end)
            page = max(page, min(2 * page, _LONGEST_PAGE))
