"""How a table's rows are stored.

Section 0 maps each key to its row. A row is the encoded value, so nothing that is emitted or read can share an object
with the state. In a table with a TTL or a history, the value is led by the time of the last write and the byte 1;
that time and the byte 0, alone, record a deletion that a versioned table must remember.

Section 1 of such a table holds a time and a key for each row that can expire. The time is never after the row's own
deadline. It is not moved when the row is written again, but only when the sweep comes to it.

Section 2 of a versioned table maps a key to the `Write` behind its row, where the row's time alone does not say enough.
Section 3 belongs to the table's views, and `withheld.py` describes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from thalweg.core.serdes import BYTES
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.nulls import has_null, with_nulls
from thalweg.operators.operator import Section
from thalweg.operators.storage.keys import TIME_SIZE, key_after_time, pack_time, unpack_time, whole_key
from thalweg.operators.storage.writes import writes_section
from thalweg.state.store import UnreadableError

ROWS: Final = Section(0, BYTES, whole_key)
DEADLINES: Final = Section(1, BYTES, key_after_time)
WRITES: Final = writes_section(2)
_VALUE_START: Final = TIME_SIZE + 1


@dataclass(frozen=True, eq=False)
class TableFormat:
    """Says how a table's rows are stored. `values` decodes the entries of `ROWS`, and needs no running operator."""

    name: str
    aggregator: BatchAggregator[Any]
    ttl: int | None = None
    history: int | None = None

    @property
    def stamped(self) -> bool:
        return self.ttl is not None or self.history is not None

    def encoded_values(self, rows: list[bytes | None], times: Sequence[int] | None = None) -> list[bytes | None]:
        """Returns the encoded value in each row. Given `times`, it hides a row that has expired by its time."""
        if not self.stamped:
            return rows
        if times is not None and (ttl := self.ttl) is not None:
            rows = [
                row if row and time < unpack_time(row) + ttl else None for row, time in zip(rows, times, strict=True)
            ]
        return [row[_VALUE_START:] if row and row[TIME_SIZE] else None for row in rows]

    def accumulators(self, rows: list[bytes | None]) -> list[Any]:
        """Returns a fresh accumulator for each row, and `None` for one that is absent or deleted."""
        encoded: list[Any] = self.encoded_values(rows)
        codec = self.aggregator.codec
        try:
            present = codec.decode_all([data for data in encoded if data is not None] if has_null(encoded) else encoded)
        except Exception as error:
            raise UnreadableError(self.name, error) from error
        return present if len(present) == len(encoded) else with_nulls(present, encoded)

    def values(self, rows: list[bytes | None], times: Sequence[int] | None = None) -> list[Any]:
        """Returns what the user sees of each row, and `None` for one that is absent, deleted or expired."""
        read = self.aggregator.read
        try:
            return [None if data is None else read(data) for data in self.encoded_values(rows, times)]
        except Exception as error:
            raise UnreadableError(self.name, error) from error

    def deadline(self, row: bytes | None) -> int | None:
        """Returns the watermark at which a stamped row is deleted, or `None` if it stays."""
        if row is None:
            return None
        lifetime = self.ttl if row[TIME_SIZE] else self.history
        return None if lifetime is None else unpack_time(row) + lifetime


def stamped_row(written: int, encoded: bytes | None) -> bytes:
    return pack_time(written) + (b"\0" if encoded is None else b"\1" + encoded)
