"""Disks in memory, for the test driver and the simulation."""

import sys
from collections.abc import Iterable
from itertools import islice

from sortedcontainers import SortedDict

from thalweg.state.disk import Change


class MemoryDisk:
    def __init__(self) -> None:
        self._entries: SortedDict[bytes, bytes] = SortedDict()

    def get(self, key: bytes) -> bytes | None:
        return self._entries.get(key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self._entries.get, keys))

    def scan(
        self, start: bytes, end: bytes, limit: int, reverse: bool = False, room: int = sys.maxsize
    ) -> list[tuple[bytes, bytes]]:
        entries = []
        for key in islice(self._entries.irange(start, end, inclusive=(True, False), reverse=reverse), limit):
            entries.append((key, value := self._entries[key]))
            if (room := room - len(key) - len(value)) <= 0:
                break
        return entries

    def write(self, changes: Iterable[Change], *, bulk: bool = False) -> None:
        for key, value in list(changes):
            if value is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = value

    def load(self, changes: Iterable[Change]) -> None:
        self.write(changes, bulk=True)

    def size(self) -> int:
        return sum(map(len, self._entries)) + sum(map(len, self._entries.values()))

    def close(self) -> None:
        pass


class MemoryDisks:
    """Outlives the worker that uses it, as a directory would."""

    def __init__(self) -> None:
        self.disks: dict[str, MemoryDisk] = {}

    def open(self, name: str) -> MemoryDisk:
        return self.disks.setdefault(name, MemoryDisk())

    def exists(self, name: str) -> bool:
        return name in self.disks

    def destroy(self, name: str) -> None:
        self.disks.pop(name, None)

    def unused_for(self, seconds: float) -> list[str]:
        return []
