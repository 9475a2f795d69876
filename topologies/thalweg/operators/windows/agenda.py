"""A stored queue of the times at which keys need attention. An entry's key is the time, then the user's key."""

from __future__ import annotations

from collections.abc import Callable

from thalweg.operators.keys import TIME_SIZE, pack_time, unpack_time
from thalweg.operators.time_queue import TimeQueue
from thalweg.state.store import Store


class Agenda:
    def __init__(self, store: Store[bytes]) -> None:
        self._queue = TimeQueue(store)

    def add(self, time: int, key: bytes) -> None:
        self._queue.put(pack_time(time) + key, b"")

    def run(self, watermark: int, limit: int, attend: Callable[[int, bytes], int | None]) -> bool:
        """Calls `attend` on the entries before `watermark`, in order, and says whether none is left.

        `attend` may add later entries. It returns the work that it did, or `None` to be called again for this entry.
        """
        bound = pack_time(watermark)
        while (entry := self._queue.next_key()) is not None and entry < bound:
            if limit <= 0 or (work := attend(unpack_time(entry), entry[TIME_SIZE:])) is None:
                return False
            self._queue.remove(entry)
            limit -= work
        return True
