"""The sending end of a shuffle."""

from collections.abc import Collection, Sequence

from thalweg.core.batch import Batch
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.operators.combining.combiner import Combiner, Split
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats import frames
from thalweg.runtime.metrics import sample
from thalweg.runtime.slot.key_places import KeyPlaces
from thalweg.runtime.slot.watermark_sender import WatermarkSender


class ShuffleBuffer:
    """The rows and watermarks for one repartition topic, from all the slots of a worker.

    Sharing frames among slots keeps watermark traffic at workers times partitions, not partitions squared.
    """

    def __init__(
        self, shuffle: Step, layout: Layout, registry: Registry | None, clock: Clock, combiner: Combiner | None
    ) -> None:
        self.combiner = combiner
        self.topic = layout.names.read_by(shuffle)
        self.watermarks = WatermarkSender(shuffle, layout.plan, layout.widths[shuffle], clock)
        self._only_for = layout.plan.only_counted.get(shuffle, [])
        self._places = KeyPlaces(shuffle, layout, registry)
        self.clear()

    def clear(self) -> None:
        self.watermarks.clear()
        self._batches: list[Batch] = []
        self._ingest_times: list[int] = []
        self._spans: list[frames.SpanLink] = []
        self._frames: dict[int, list[bytes]] = {}
        if self.combiner:
            self.combiner.clear()

    def add(self, rows: Split, ingest_times: list[int], spans: Sequence[frames.SpanLink]) -> int:
        """Returns about how many bytes the folded rows take."""
        if waking := self.watermarks.take_waking(before_rows=True):
            self._pack(waking)
        if rows.whole:
            if self.combiner and self.combiner.keeps_order and self.combiner.rows_held:
                self._pack_rows()
            self._batches.append(rows.whole)
        self._ingest_times += ingest_times
        self._spans += spans
        return self.combiner.add(rows) if self.combiner else 0

    def take_frames(self, *, broadcast: bool) -> dict[int, list[bytes]]:
        self._pack(self.watermarks.broadcast() if broadcast else self.watermarks.take_waking(before_rows=False))
        packed, self._frames = self._frames, {}
        return packed

    def _pack(self, also_tell: Collection[int]) -> None:
        """Makes frames of the rows and watermarks, and of watermarks alone for the other partitions that are named."""
        if self._batches or (self.combiner and self.combiner.rows_held):
            self._pack_rows()
        for partition in also_tell:
            if news := self.watermarks.news_for(partition):
                self._frames.setdefault(partition, []).append(frames.pack_watermarks(news))

    def _pack_rows(self) -> None:
        rows = Batch.joined(self._batches)
        ingest_times = sample(self._ingest_times, 8)
        spans, self._batches, self._ingest_times, self._spans = self._spans, [], [], []
        combined = self.combiner.take() if self.combiner else Batch.joined([])
        by_partition = zip(*map(self._places.rows_by_partition, (rows.keys, combined.keys)), strict=True)
        for partition, (numbers, folded) in enumerate(by_partition):
            if numbers:
                # Watermarks speak of what comes after them, so they go in the partition's last frame.
                news = {} if folded else self.watermarks.news_for(partition)
                packed = frames.pack(rows.take(numbers), news, ingest_times, self._only_for, spans)
                self._frames.setdefault(partition, []).extend(packed)
            if folded and self.combiner:
                news = self.watermarks.news_for(partition)
                packed = frames.pack_combined(combined.take(folded), news, ingest_times, self.combiner.names)
                self._frames.setdefault(partition, []).extend(packed)
