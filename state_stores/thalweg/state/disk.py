"""The narrow interface to local storage: ordered bytes, written in atomic batches."""

import sys
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeAlias

Change: TypeAlias = tuple[bytes, bytes | None]
"""A key and its new value; `None` deletes it."""
Changes: TypeAlias = dict[bytes, bytes | None]


class StateError(Exception):
    """State could not be read or written. It is never the fault of a record, so no error policy skips it."""


class DiskDamagedError(StateError):
    """The disk cannot be trusted. Destroy it and rebuild it from the changelogs."""

    def __init__(self, reason: str, disk: str | None = None) -> None:
        super().__init__(reason)
        self.disk = disk


class DiskUnusableError(StateError):
    """The disk is full, locked or not writable. Rebuilding would not help; the message gives the remedy."""


class Disk(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]: ...

    def scan(
        self, start: bytes, end: bytes, limit: int, reverse: bool = False, room: int = sys.maxsize
    ) -> list[tuple[bytes, bytes]]:
        """The first `limit` entries with `start <= key < end`, or the last ones, highest first.

        It also stops after the entry with which their keys and values reach `room` bytes.
        """

    def write(self, changes: Iterable[Change], *, bulk: bool = False) -> None:
        """Applies all the changes in order, or after a crash none of them. `bulk` says that many more will follow."""

    def load(self, changes: Iterable[Change]) -> None:
        """Does what a bulk `write` does, for changes whose keys rise. A call costs more, and each change less."""

    def size(self) -> int:
        """About how many bytes it takes."""

    def close(self) -> None: ...


class Disks(Protocol):
    """The disks of one worker, by name. They share one memory budget."""

    def open(self, name: str) -> Disk: ...

    def exists(self, name: str) -> bool: ...

    def destroy(self, name: str) -> None:
        """Deletes a disk that is not open, if it is there."""

    def unused_for(self, seconds: float) -> list[str]:
        """The disks that have not been open for that long."""


def after_prefix(prefix: bytes) -> bytes:
    """The lowest key above all that start with `prefix`, which must have a byte other than 0xFF."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])
