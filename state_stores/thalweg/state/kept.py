"""The clean part of a disk's caches, kept across an abort so that the replay need not read it again."""

from collections.abc import Mapping

from thalweg.state.disk import Changes
from thalweg.state.store import CleanEntries


class KeptCache:
    """Cached entries that equal what one disk holds, from when their stores are thrown away until they are reopened.

    Meanwhile the disk may move on, since a commit that seemed to fail may have landed. `note_write` follows that.
    """

    def __init__(self) -> None:
        self._sections: dict[str, dict[bytes, CleanEntries]] = {}
        """By store, and by the bytes with which a section's changelog keys start."""
        self._positions: object = None

    @property
    def size(self) -> int:
        if not self._sections:
            return 0
        return sum(entries.size for sections in self._sections.values() for entries in sections.values())

    def put(self, store: str, tag: bytes, entries: CleanEntries) -> None:
        self._sections.setdefault(store, {})[tag] = entries

    def take(self, store: str, tag: bytes) -> CleanEntries | None:
        return self._sections.get(store, {}).pop(tag, None)

    def forget(self, changes: Mapping[str, Changes]) -> None:
        for store, records in changes.items():
            for tag, entries in self._sections.get(store, {}).items():
                entries.forget([key[len(tag) :] for key in records if key.startswith(tag)])

    def note_write(self, changes: Mapping[str, Changes], positions: object) -> None:
        self.forget(changes)
        self._positions = positions

    def check(self, positions: object) -> None:
        """Forgets everything if the disk was written without a call of `note_write`."""
        if positions != self._positions:
            self.clear()
        self._positions = positions

    def clear(self) -> None:
        self._sections.clear()
