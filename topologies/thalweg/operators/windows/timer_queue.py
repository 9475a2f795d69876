"""A stored queue of the times at which keys need attention.

An item is a time, then the user's key. A store entry costs far more than an item, so each commit sorts the new items
and stores them in runs: a MessagePack array of items in order, under the first of them. Runs may overlap, and an item
that is in several counts once. A part of a run that a rescale has split is under an earlier time and a digest.
"""

from collections.abc import Callable, Iterable
from hashlib import blake2b
from heapq import heappop, heappush
from typing import Final

from thalweg.operators.operator import Section
from thalweg.operators.owners import ItemLists
from thalweg.operators.storage.codecs import Packed
from thalweg.operators.storage.keys import TIME_SIZE, pack_key, pack_time, unpack_time
from thalweg.operators.storage.time_queue import TimeQueue
from thalweg.state.store import KeyValueStore

# Together these bound what is written again when a commit comes in the middle of a run.
_RUN_ITEMS: Final = 64
_RUN_BYTES: Final = 4096


def _name_of_part(name: bytes, part: list[bytes]) -> bytes:
    # Its first item would not do, since a part of another run may begin with the same.
    digest = blake2b(b"".join(map(pack_key, [name, *part])), digest_size=16).digest()
    return pack_time(unpack_time(part[0]) - 1) + digest


TIMERS: Final = Section(2, Packed[list[bytes]](list[bytes]), ItemLists(lambda item: item[TIME_SIZE:], _name_of_part))


class TimerQueue:
    """The times at which sessions or sliding windows may close, kept in the section `TIMERS`."""

    def __init__(self, store: KeyValueStore[list[bytes]]) -> None:
        self._runs = TimeQueue(store)
        self._loose: list[bytes] = []
        """A heap of the items that are in no run: those added since the last commit, and the rest of opened runs."""

    def add(self, time: int, key: bytes) -> None:
        heappush(self._loose, pack_time(time) + key)

    def add_all(self, timers: Iterable[tuple[int, bytes]]) -> None:
        for time, key in timers:
            heappush(self._loose, pack_time(time) + key)

    def run(self, watermark: int, limit: int, attend: Callable[[int, bytes], int | None]) -> bool:
        """Calls `attend` on the items before `watermark`, in order, and says whether none is left.

        `attend` may add later items. It returns the work that it did, or `None` to be called again for this item.
        """
        loose, end = self._loose, pack_time(watermark)
        while True:
            next_run = min(self._runs.next_key() or end, end)
            while loose and (item := loose[0]) < next_run:
                if limit <= 0 or (work := attend(unpack_time(item), item[TIME_SIZE:])) is None:
                    return False
                limit -= work
                while loose and loose[0] == item:
                    heappop(loose)
            if next_run == end:
                return True
            for item in self._runs.pop()[1]:
                heappush(loose, item)

    def save(self) -> None:
        """Writes the loose items to the store as runs. It must be called before each commit."""
        if not self._loose:
            return
        items = list(dict.fromkeys(sorted(self._loose)))
        self._loose.clear()
        length = max(1, min(_RUN_ITEMS, _RUN_BYTES // max(map(len, items))))
        at = 0
        while at < len(items):
            if self._runs.store.get(items[at]) is None:
                self._runs.put(items[at], items[at : at + length])
                at += length
            else:
                at += 1  # The run that has this name has this item too.
