"""The receiving end of a shuffle."""

from collections.abc import Sequence
from dataclasses import replace

from thalweg.broker.interface import Partition
from thalweg.core.batch import Batch
from thalweg.core.sizes import size_of
from thalweg.core.watermarks import NO_WATERMARK, Watermark
from thalweg.operators.nulls import apply_present
from thalweg.operators.operator import BATCH_BYTES
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.topics import dead_letter_topics
from thalweg.runtime.formats import frames
from thalweg.runtime.formats.progress import InputProgress
from thalweg.runtime.memory import BatchSizer
from thalweg.runtime.metrics import sample
from thalweg.runtime.slot.inputs import Input, InputBatch
from thalweg.runtime.slot.services import Services


class ShuffleInput(Input):
    """A partition of a repartition topic. It unpacks the frames, and keeps the watermark of each slot that sends."""

    kept_when_paused = 2

    def __init__(
        self, step: Step, partition: Partition, saved: InputProgress, services: Services, sizer: BatchSizer
    ) -> None:
        super().__init__(step, partition, saved, services, sizer)
        senders = range(services.layout.widths[step.inputs[0].step])
        self.senders = {sender: saved.watermarks.get(sender, NO_WATERMARK) for sender in senders}
        self._unreported = self.senders.keys() - saved.watermarks.keys()
        self._rows_done = saved.rows_done
        self._frame: tuple[frames.Frame, Batch] | None = None
        self._decode = services.layout.plan.shuffles[step].value.decode
        self._has_letters = bool(dead_letter_topics(services.layout.plan))

    def watermarks(self) -> Sequence[Watermark]:
        return list(self.senders.values())

    def progress(self) -> InputProgress:
        heard = dict(self.senders)
        for sender in self._unreported:
            del heard[sender]
        return InputProgress(self.offset, self._rows_done, heard)

    def has_reached(self, offset: int) -> bool:
        return not self._unreported and super().has_reached(offset)

    def take_watermarks(self) -> bool:
        before = self.offset
        while self.pending and frames.has_only_watermarks(self.pending[0].records.values[self._cursor]):
            if self._close_frame(self._unpack()):
                break
        return self.offset > before

    def take(self, limit: int) -> InputBatch:
        parts: list[Batch] = []
        ingest_times: list[int] = []
        only_for: list[str] = []
        spans: list[frames.SpanLink] = []
        room, size, combined = limit, 0, False
        while self.pending and room > 0 and size < BATCH_BYTES:
            frame, rows = self._frame or self._open_frame()
            if rows and parts and (frame.only_for, frame.combined) != (only_for, combined):
                break
            stop = min(self._rows_done + room, len(rows))
            if stop > self._rows_done:
                parts.append(rows if stop - self._rows_done == len(rows) else rows.slice(self._rows_done, stop))
                size += size_of(parts[-1].keys, parts[-1].values, parts[-1].headers)
                ingest_times, only_for, combined = ingest_times + frame.ingest_times, frame.only_for, frame.combined
                spans += frame.spans
            room -= stop - self._rows_done
            self._rows_done = stop
            if stop == len(rows) and self._close_frame(frame):
                break
        raw = Batch.joined(parts)
        if combined:
            partials = list(map(frames.read_combined, raw.values))
            stood_for = sum(rows for rows, _ in partials)
            return InputBatch(raw.with_values(partials), raw, sample(ingest_times, 8), only_for, (), stood_for)
        return InputBatch(raw if only_for else self._decoded(raw), raw, sample(ingest_times, 8), only_for, spans)

    def _open_frame(self) -> tuple[frames.Frame, Batch]:
        frame = self._unpack()
        self._frame = frame, frame.rows()
        return self._frame

    def _unpack(self) -> frames.Frame:
        fetched = self.pending[0]
        self.offset = fetched.offsets[self._cursor]
        where = f"{self.partition.topic!r} partition {self.partition.number}, offset {self.offset}"
        return frames.unpack(fetched.records.values[self._cursor], where)

    def _close_frame(self, frame: frames.Frame) -> bool:
        """Returns whether a sender woke or went idle, which later steps must hear before they see further rows."""
        changed, senders = False, self.senders
        for sender, watermark in frame.watermarks.items():
            if before := senders.get(sender):
                senders[sender] = watermark if watermark >= before else Watermark(before.time, watermark.status)
                changed |= before.status is not watermark.status
        if self._unreported:
            self._unreported -= frame.watermarks.keys()
        self._frame, self._rows_done = None, 0
        self._pass(1)
        return changed

    def reject(self, batch: Batch, row: int, error: Exception) -> None:
        self._services.errors.reject(self.step, batch, row, error, batch)

    def _decoded(self, raw: Batch) -> Batch:
        if self._has_letters:
            raw = replace(raw, lineage=range(len(raw)))
        rows, values = apply_present(self, self._decode, raw, raw.values)
        return rows.with_values(values)
