"""A dead letter's ticket, which says where its row goes if it is replayed. It is the header `thalweg.replay`."""

from typing import Final

import msgspec

from thalweg.core.batch import Batch, SourcePartition
from thalweg.core.headers import Header, Headers, headers_of, pairs_of
from thalweg.core.time import NO_TIME

TICKET_HEADER: Final = "thalweg.replay"
NOTES: Final = frozenset(
    f"thalweg.{name}"
    for name in ("step", "error", "time", "topic", "partition", "offset", "rewritten", "key", "cut", "replay")
)
"""The headers that a dead letter may have beside its record's own."""
TOO_LARGE: Final = (
    "it was too large for its topic, and is not whole. Raise that topic's max.message.bytes for later letters, and "
    "send the record again"
)
_VERSION: Final = b"1"


class UnreplayableError(Exception):
    """A dead letter cannot be given back exactly. The message has the reason and a remedy."""


class EncodedRow(msgspec.Struct, frozen=True, array_like=True):
    """An encoded row."""

    key: bytes | None
    value: bytes | None
    headers: list[Header]

    @classmethod
    def of(cls, batch: Batch, row: int) -> "EncodedRow":
        return cls(batch.keys[row], batch.values[row], list(pairs_of(batch.headers[row] if batch.headers else None)))


class Share(msgspec.Struct, frozen=True, array_like=True):
    """Some of the paths that lead from one step to another, by their places among all of them."""

    numbers: list[int]
    of: int


class Ticket(msgspec.Struct, frozen=True, omit_defaults=True):
    """It names no line of code and no step without a name, since the fix for a dead letter changes those."""

    app: str
    refusal: str = ""
    """Why the letter cannot be replayed. If it is given, no other field is."""
    origin: str = ""
    """The output at which the row enters again: of a source, of a shuffle, or of the last step that keeps state."""
    missed: dict[str, Share | None] | None = None
    """By the end of a path from `origin`, the paths that the row did not get through. `None` stands for all."""
    others: list[str] = []
    """The other ends that paths from `origin` had. One that is in neither list is newer than the letter."""
    items: list[str] = []
    """For each `flat_map` on the way, a digest of the one item that goes on."""
    end: str = ""
    """In place of those four, the output to which the row goes straight, if it had no serde at its origin."""
    serde: str = ""
    """The kind of format of `row`, unless that is the origin's own topic's."""
    row: EncodedRow | None = None
    """Left out if the letter's own key, value and headers are the row."""
    slot: int = 0
    width: int = 0
    """How many slots ran the origin. With 0, the row's key alone decides its slot."""
    time: int | None = None
    """`None` if the record failed before it had one."""
    source_watermark: int = NO_TIME
    timestamp: int = -1
    """Kafka's, for a record that enters at its source."""
    source: SourcePartition | None = None
    offset: int = -1

    def header(self) -> bytes:
        return _VERSION + b" " + msgspec.json.encode(self)

    def as_batch(self, time: int) -> Batch:
        """Returns its row, still encoded."""
        assert self.row
        key, value, headers = self.row.key, self.row.value, headers_of(self.row.headers)
        own: list[Headers | None] | None = [headers] if headers else None
        return Batch([key], [value], [time], [self.source_watermark], [self.source], [self.offset], own)


def read_ticket(header: bytes) -> Ticket:
    version, _, text = header.partition(b" ")
    if version.isdigit() and version != _VERSION:
        raise UnreplayableError("a later release of thalweg wrote it. Replay it with that release")
    try:
        return msgspec.json.decode(text, type=Ticket)
    except (ValueError, RecursionError):
        raise UnreplayableError(
            f"its header {TICKET_HEADER} is damaged. If it is a copy, replay the topic that the app wrote"
        ) from None
