"""The sending end of a shuffle."""

from collections.abc import Sequence
from itertools import islice
from typing import Final

from thalweg.core.batch import Batch
from thalweg.core.codec import Registry
from thalweg.core.sizes import size_of
from thalweg.core.watermarks import Watermark, WatermarkStatus
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats import frames
from thalweg.runtime.metrics import sample

_PLACE_OVERHEAD: Final = 100
_PLACES_BYTES: Final = 6 * 2**20
"""For the remembered partitions of keys, in all of a worker's shuffles together."""


class ShuffleBuffer:
    """The rows and watermarks for one repartition topic, from all the slots of a worker.

    Sharing frames among slots keeps watermark traffic at workers times partitions, not partitions squared.
    """

    def __init__(self, shuffle: Step, layout: Layout, registry: Registry | None) -> None:
        self.topic = layout.names.read_by(shuffle)
        self._waking = False
        self._only_for = layout.plan.only_counted.get(shuffle, [])
        self._place = layout.placement(shuffle, registry)
        self._places: dict[bytes | None, int] = {None: 0}
        self._room_for_places = self._most_for_places = _PLACES_BYTES // len(layout.plan.shuffles)
        self._partitions = range(layout.widths[shuffle])
        self.clear()

    def clear(self) -> None:
        self._watermarks: dict[int, Watermark] = {}
        self._sent: list[dict[int, Watermark]] = [{} for _ in self._partitions]
        self._batches: list[Batch] = []
        self._ingest_times: list[int] = []
        self._spans: list[frames.SpanLink] = []
        self._frames: dict[int, list[bytes]] = {}

    def add(self, batch: Batch, ingest_times: list[int], spans: Sequence[frames.SpanLink]) -> None:
        if self._waking:
            self._pack(all_watermarks=True)
        self._batches.append(batch)
        self._ingest_times += ingest_times
        self._spans += spans

    def set_watermark(self, slot: int, watermark: Watermark) -> None:
        before, self._watermarks[slot] = self._watermarks.get(slot), watermark
        if watermark.status is WatermarkStatus.ACTIVE and (before is None or before.status is not watermark.status):
            # Every reader must count this slot again before any of them sees its new rows.
            self._waking = True

    def has_unsent_watermarks(self) -> bool:
        return any(sent != self._watermarks for sent in self._sent)

    def take_frames(self, all_watermarks: bool) -> dict[int, list[bytes]]:
        self._pack(all_watermarks or self._waking)
        packed, self._frames = self._frames, {}
        return packed

    def forget(self, slot: int) -> None:
        for watermarks in (self._watermarks, *self._sent):
            watermarks.pop(slot, None)

    def _pack(self, all_watermarks: bool) -> None:
        rows = Batch.joined(self._batches)
        ingest_times = sample(self._ingest_times, 8)
        spans, self._batches, self._ingest_times, self._spans = self._spans, [], [], []
        self._waking &= not all_watermarks
        for partition, numbers in enumerate(self._rows_by_partition(rows.keys)):
            if numbers or all_watermarks:
                sent = self._sent[partition]
                unsent = {slot: latest for slot, latest in self._watermarks.items() if sent.get(slot) != latest}
                if numbers or unsent:
                    sent.update(unsent)
                    sampled = ingest_times if numbers else []
                    packed = frames.pack(rows.take(numbers), unsent, sampled, self._only_for, spans)
                    self._frames.setdefault(partition, []).extend(packed)

    def _rows_by_partition(self, keys: list[bytes | None]) -> list[list[int]]:
        """Returns the numbers of the rows for each partition."""
        if self._room_for_places < 0:
            self._places, self._room_for_places = {None: 0}, self._most_for_places
        places, known = self._places, len(self._places)
        numbers: list[list[int]] = [[] for _ in self._partitions]
        for number, key in enumerate(keys):
            if (partition := places.get(key)) is None:
                partition = places[key] = self._place(key or b"")
            numbers[partition].append(number)
        new = list(islice(reversed(places), len(places) - known))
        self._room_for_places -= size_of(new, (), None) + _PLACE_OVERHEAD * len(new)
        return numbers
