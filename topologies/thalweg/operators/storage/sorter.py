"""Rows that wait for the watermark, in an order that does not depend on how they arrived.

Section 0 of the step's store has an entry for each row. Its value is `[port, row]`, and its key is made of:

- the row's time;
- one byte, the rank of its input;
- the record that it came from: the topic, a zero byte, the partition in 4 bytes and the offset in 8. What a window or a
  timer made has the byte 255 instead, and then its length-led key;
- a digest of its key and value, if rows that are alike so far can overtake each other on their way here;
- a serial number, which keeps the rest in their order of arrival.

Section 1 holds the next serial number under the empty key, while any row waits.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from operator import itemgetter
from typing import Any, Final

from thalweg.core.batch import SourcePartition
from thalweg.core.codec import Codec
from thalweg.operators.operator import Reads, Section, StepContext
from thalweg.operators.owners import NEXT_SERIAL, Numbered
from thalweg.operators.storage.codecs import INTEGER, Packed
from thalweg.operators.storage.keys import SEQUENCE_SIZE, pack_key, pack_sequence, pack_time
from thalweg.operators.storage.portions import entries_that_fit, rows_that_fit
from thalweg.operators.storage.rows import HEADERS, KEY, OFFSET, SOURCE, TIME, VALUE, Row
from thalweg.operators.storage.time_queue import TimeQueue

_NO_ORIGIN: Final = b"\xff"
_DIGEST_SIZE: Final = 8

_WAITING: Final = Section(0, Packed[tuple[int, Row]](tuple[int, Row]), Numbered(lambda entry: entry[1][KEY]))
_SERIAL: Final = Section(1, INTEGER, NEXT_SERIAL)
SORTER_SECTIONS: Final = (_WAITING, _SERIAL)


def readable_waiting(section: Section[Any], entry: Any, values: Sequence[Codec[Any]], reads: Reads) -> Any:
    """Does what `OperatorSpec.readable_part` does for a sorter's sections, given the codec of each port."""
    return entry if section is not _WAITING or reads(values[entry[0]].decode, entry[1][VALUE]) else None


class Sorter:
    """A durable buffer that gives rows back in time order, and breaks ties in the same way in every run.

    Set `overtaking` if rows with the same time and origin can arrive in a different order from run to run.
    """

    def __init__(self, ctx: StepContext, name: str, *, overtaking: bool) -> None:
        self._queue = TimeQueue(ctx.store(name, _WAITING))
        self._serial = ctx.store(name, _SERIAL)
        self._overtaking = overtaking

    def add(self, rows: list[Row], port: int = 0, rank: int = 0) -> None:
        """Stores rows. Among rows with the same time, those of a lower `rank` come out first."""
        if not rows:
            return
        first = self._serial.get(b"") or 0
        self._serial.put(b"", first + len(rows))
        ranked, overtaking = bytes([rank]), self._overtaking
        self._queue.put_many(
            {
                pack_time(row[TIME]) + ranked + tie_breaker(row, overtaking) + pack_sequence(serial): (port, row)
                for serial, row in enumerate(rows, first)
            }
        )

    def next_time(self) -> int:
        return self._queue.next_time()

    def most_at_once(self) -> int:
        """Returns how many rows like those that have waited here fill a batch."""
        return entries_that_fit(self._queue.store)

    def take(self, before: int, limit: int) -> list[tuple[int, Row]]:
        """Removes and returns up to `limit` rows, and about `BATCH_BYTES`, from before `before`, each with its port."""
        due = self._queue.pop_due(before, limit, _fit)
        if due and self._queue.next_key() is None:
            self._serial.delete(b"")
        return [entry for _, entry in due]

    def take_record(self) -> list[tuple[int, Row]]:
        """Removes and returns the first row, with all others of its time that came from the same record."""
        key, entry = self._queue.pop()
        # With no origin to go by, only rows with equal values are taken for the same record.
        skips_digest = self._overtaking and entry[1][SOURCE] is not None
        record = key[: -SEQUENCE_SIZE - (_DIGEST_SIZE if skips_digest else 0)]
        entries = [entry]
        while (following := self._queue.next_key()) is not None and following.startswith(record):
            entries.append(self._queue.pop()[1])
        if following is None:
            self._serial.delete(b"")
        return entries


def tie_breaker(row: Row, overtaking: bool) -> bytes:
    """Returns the part of a key that orders rows of the same time: their origin, and a digest if `overtaking`."""
    source = row[SOURCE]
    if source is None:
        origin = _NO_ORIGIN + pack_key(row[KEY] or b"")
    else:
        origin = _pack_source(source) + pack_sequence(row[OFFSET])
    return origin + _digest(row) if overtaking else origin


def _fit(due: list[tuple[bytes, tuple[int, Row]]]) -> int:
    rows = [row for _, (_, row) in due]
    keys, values, headers = (list(map(itemgetter(column), rows)) for column in (KEY, VALUE, HEADERS))
    return rows_that_fit(keys, values, headers)


@lru_cache(maxsize=4096)
def _pack_source(source: SourcePartition) -> bytes:
    topic, partition = source
    return topic.encode() + b"\0" + partition.to_bytes(4)


def _digest(row: Row) -> bytes:
    return blake2b(pack_key(row[KEY] or b"") + (row[VALUE] or b""), digest_size=_DIGEST_SIZE).digest()
