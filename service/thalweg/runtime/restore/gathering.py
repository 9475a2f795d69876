"""Gathers changelog records, so that a disk gets many in one write."""

from contextlib import suppress
from operator import itemgetter
from typing import Final, cast

from thalweg.broker.interface import Fetched
from thalweg.core.errors import FormatError
from thalweg.state.disk import Changes
from thalweg.state.stores import FORMAT

BULK_FROM: Final = 100_000
"""A disk that is more changelog offsets behind than this is written in bulk."""

_BYTES_A_RECORD: Final = 100


class GatheredChanges:
    """Records that have been read, and are yet to be written. They wait in lists, which cost less than a dict."""

    def __init__(self) -> None:
        self.size = 0
        """About how much memory they take."""
        self._columns: dict[str, tuple[list[bytes], list[bytes | None]]] = {}

    def add(self, store: str, fetched: Fetched, count: int) -> None:
        """Adds the first `count` of these records."""
        part = fetched if count == len(fetched.offsets) else fetched.part(0, count)
        keys, values = self._columns.setdefault(store, ([], []))
        keys += changelog_keys(part)
        values += part.records.values
        self.size += part.size + count * _BYTES_A_RECORD

    def take(self) -> dict[str, Changes]:
        """Returns the last record of each key, by store, and starts afresh."""
        columns, self._columns, self.size = self._columns, {}, 0
        return {store: dict(zip(keys, values, strict=True)) for store, (keys, values) in columns.items()}


def changelog_keys(fetched: Fetched) -> list[bytes]:
    """Returns the keys of changelog records. Raises `FormatError` if one is in another format, or is missing."""
    keys = cast("list[bytes]", fetched.records.keys)
    with suppress(TypeError, IndexError):
        if set(map(itemgetter(0), keys)) == set(FORMAT):
            return keys
    foreign = (at for at, key in zip(fetched.offsets, fetched.records.keys, strict=True) if (key or b"")[:1] != FORMAT)
    topic, number = fetched.partition
    raise FormatError(
        f"the changelog record at {topic!r} partition {number}, offset {next(foreign)} is not in format version "
        f"{FORMAT[0]}. Upgrade thalweg; or, if another program writes there, stop it and run `thalweg reset`"
    )
