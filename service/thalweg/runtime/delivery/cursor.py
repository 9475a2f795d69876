"""One lane while it is being delivered: its fetched frames, and the rows that are made of them."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, NamedTuple

from thalweg.broker.interface import Fetched, Partition
from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.destination import Delivery, RowsRefusedError
from thalweg.core.errors import BadRecordError
from thalweg.operators.nulls import apply_present
from thalweg.operators.plan import DeliveryTarget, Step
from thalweg.runtime.formats import frames
from thalweg.runtime.slot.lane import Lane
from thalweg.runtime.slot.slot import Slot

DELIVERY_BYTES: Final = 2**20
"""A delivery ends with the frame that brings it to this size."""


class _Frame(NamedTuple):
    offset: int
    size: int
    rows: Batch


class Call(NamedTuple):
    """A call of the destination that is under way."""

    position: Future[int]
    began: float
    delivery: Delivery[Any, Any] | None
    """What is being written, or `None` if only the position is asked for."""
    log_start: int = 0
    """In that case, where the partition began just before."""


class Refusal(NamedTuple):
    """A row that goes to the error policy."""

    place: tuple[int, int]
    """Its frame's offset, and its index there."""
    row: Batch
    error: Exception


@dataclass
class Cursor:
    """Lasts as long as its `Slot`, so after an abort or a hand-over the destination is asked afresh."""

    step: Step
    slot: Slot
    partition: Partition
    name: str
    position: int | None = None
    """The destination's, as it last said. While it is `None`, the partition is not read."""
    call: Call | None = None
    buffered_bytes: int = 0
    _frames: deque[_Frame] = field(default_factory=deque)

    @property
    def lane(self) -> Lane:
        return self.slot.lanes[self.step]

    @property
    def is_empty(self) -> bool:
        return not self._frames

    @property
    def awaits_commit(self) -> bool:
        """A refused row is passed over only once its dead letter is committed, or a crash could lose both."""
        return not self.lane.refused.issubset(self.slot.committed_lanes()[self.partition.topic].refused)

    def begin(self, call: Call) -> None:
        self.call = call

    def take_ended_call(self) -> Call | None:
        if self.call is None or not self.call.position.done():
            return None
        call, self.call = self.call, None
        return call

    def add(self, fetched: Fetched) -> None:
        for offset, data in zip(fetched.offsets, fetched.records.values, strict=True):
            where = f"{self.partition.topic!r} partition {self.partition.number}, offset {offset}"
            self._frames.append(_Frame(offset, size := len(data or b""), frames.unpack(data, where).rows()))
            self.buffered_bytes += size
        self.move_to(self.position or 0)

    def move_to(self, position: int) -> None:
        """Drops the frames that the destination has, whoever delivered them."""
        self.position = position
        while self._frames and self._frames[0].offset < position:
            frame = self._frames.popleft()
            self.buffered_bytes -= frame.size
            self.lane.note_passed(frame.offset, len(frame.rows))

    def has_frame_before(self, position: int) -> bool:
        """Whether a fetched frame lies just before this position, so that a delivery could end there."""
        return any(frame.offset + 1 == position for frame in self._frames)

    def forget(self) -> None:
        self._frames.clear()
        self.position, self.buffered_bytes = None, 0

    def next_delivery(self, target: DeliveryTarget) -> Delivery[Any, Any] | list[Refusal]:
        """Decodes the next few frames. If some rows do not decode, it returns those instead."""
        assert self.position is not None
        size, end, refused = 0, self.position, self.lane.refused
        rows: list[tuple[Any, Any]] = []
        for frame in self._frames:
            indexes = self._unrefused(frame)
            batch, failures = frame.rows.take(indexes) if refused else frame.rows, _Failures()
            keys, values = map(partial(failures.decode, batch), (target.key, target.value), (batch.keys, batch.values))
            if failures:
                return [_refusal(frame, indexes[row], error) for row, error in failures.items()]
            rows += zip(keys, values, strict=True)
            size, end = size + frame.size, frame.offset + 1
            if size >= DELIVERY_BYTES:
                break
        return Delivery(self.name, self.position, end, rows, target.row_type)

    def refusals(self, refusal: RowsRefusedError) -> list[Refusal]:
        """Finds the rows of the last delivery that the destination has named."""
        places = [(frame, index) for frame in self._frames for index in self._unrefused(frame)]
        errors = {row: BadRecordError(f"the destination refused it: {why}") for row, why in refusal.reasons.items()}
        return [_refusal(*places[row], error) for row, error in sorted(errors.items())]

    def _unrefused(self, frame: _Frame) -> Sequence[int]:
        indexes, refused = range(len(frame.rows)), self.lane.refused
        return [index for index in indexes if (frame.offset, index) not in refused] if refused else indexes


class _Failures(dict[int, Exception]):
    def reject(self, batch: Batch, row: int, error: Exception) -> None:
        self[row] = error

    def decode(self, batch: Batch, codec: Codec[Any], column: list[Any]) -> list[Any]:
        return apply_present(self, codec.decode, batch, column)[1]


def _refusal(frame: _Frame, index: int, error: Exception) -> Refusal:
    return Refusal((frame.offset, index), frame.rows.slice(index, index + 1), error)
