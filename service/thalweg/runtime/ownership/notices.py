"""What workers tell each other, on partition 0 of the slots topic.

A notice only says where to look and when to act. One that is lost, late or stale costs time, and never a guarantee.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec

from thalweg.broker.errors import AbortError, OutOfRangeError, UnavailableError, WriterLostError
from thalweg.broker.interface import Broker, Fetched, Partition, Reader, Records, Writer
from thalweg.core.clock import Clock
from thalweg.core.errors import FormatError
from thalweg.runtime.formats.envelope import Envelope
from thalweg.runtime.ownership.policy import Placement

log = logging.getLogger("thalweg")

REPEAT_EVERY: Final = 5.0
"""How often a worker posts its notice when it has no news."""
_BUFFER: Final = 2**20
_TIMEOUT: Final = 1.0
_RETRY_AFTER: Final = 3.0
_READ_AT_ONCE: Final = 1000


class Listing(NamedTuple):
    """A slot's list of heirs, as its progress partition had it below an offset. The higher offset is the newer."""

    as_of: int
    heirs: list[str]


class Copy(NamedTuple):
    """How current a worker's copy of a slot is."""

    lag: int
    staleness: float | None
    warm: bool


class Notice(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that one worker has to say. It replaces that worker's earlier notices."""

    worker: str
    member_id: str
    instance: str
    zone: str | None = None
    address: str | None = None
    standbys: int = 0
    guarantee: str | None = None
    leaving: bool = False
    owned: list[int] = []
    lists: dict[int, Listing] = {}
    """The lists of its own slots, and those that it has read or written itself and knows no newer of."""
    copies: dict[int, Copy] = {}
    disks: list[int] = []
    """The other slots of which it has a disk."""
    plan: list[Placement] = []
    planned_for: list[str] = []
    """If this worker has made the plan, these two are the plan and the workers that it was made for."""
    reads_frames: int = 1
    """The newest version of a repartition frame that it can read."""

    def is_warm(self, slot: int) -> bool:
        return slot in self.copies and self.copies[slot].warm


NOTICE: Final = Envelope("notice", 1, Notice)


def notices_in(fetched: Iterable[Fetched]) -> Iterator[tuple[Notice, int]]:
    """Yields each notice with the time of its posting. A worker whose notices cannot be read is just given nothing."""
    for run in fetched:
        for value, posted in zip(run.records.values, run.records.timestamps, strict=True):
            with suppress(FormatError):
                yield NOTICE.decode(value, repr(run.partition.topic)), posted


class NoticeBoard:
    """Posts and reads notices. It opens its clients at first use, so a lone worker pays nothing for it."""

    def __init__(self, broker: Broker, topic: str, clock: Clock) -> None:
        self._broker = broker
        self._partition = Partition(topic, 0)
        self._clock = clock
        self._reader: Reader | None = None
        self._writer: Writer | None = None
        self._retry_at = 0.0

    def read(self) -> list[Notice]:
        """Returns what has been posted since the last call, or for the first call nothing. It does not wait."""
        try:
            if self._reader is None and self._may_try():
                end = self._broker.end_offsets([self._partition], _TIMEOUT)
                self._reader = self._broker.reader(_BUFFER)
                self._reader.assign(end)
            return [notice for notice, _ in notices_in(self._reader.read(_READ_AT_ONCE, 0.0))] if self._reader else []
        except (UnavailableError, OutOfRangeError) as error:
            self._fail(error)
            return []

    def post(self, notice: Notice) -> bool:
        """Returns whether the notice was stored. It posts only once it can read the answers."""
        if self._reader is None or not self._may_try():
            return False
        records = Records([notice.worker.encode()], [NOTICE.encode(notice)], [self._clock.now()])
        try:
            # librdkafka takes half a second to get a producer id, and the worker's slots would be silent meanwhile.
            self._writer = self._writer or self._broker.writer(_BUFFER, None, _TIMEOUT, idempotent=False)
            self._writer.send(self._partition.topic, records, self._partition.number)
            self._writer.flush()
        except (UnavailableError, AbortError, WriterLostError) as error:
            self._fail(error)
            return False
        return True

    def close(self) -> None:
        clients, self._reader, self._writer = (self._reader, self._writer), None, None
        for client in clients:
            if client is not None:
                client.close()

    def _may_try(self) -> bool:
        return self._clock.elapsed() >= self._retry_at and not self._broker.unreachable_for()

    def _fail(self, error: Exception) -> None:
        log.debug("notices are put off, because %s", error)
        self.close()
        self._retry_at = self._clock.elapsed() + _RETRY_AFTER
