"""A slot's progress: where it stands in its inputs and in time. Each commit writes one record to `<app>.progress`."""

from collections.abc import Iterable
from typing import Final

import msgspec

from thalweg.broker.interface import GroupOffset, Partition, Records
from thalweg.core.watermarks import Watermark, WatermarkStatus
from thalweg.runtime.formats.envelope import Envelope
from thalweg.runtime.formats.topic_io import LogReader, Offsets, Reading

_TAIL: Final = 16


class InputProgress(msgspec.Struct, frozen=True, omit_defaults=True, rename={"watermarks": "signals"}):
    """How far a slot has read one partition of a source or of a repartition topic."""

    offset: int
    """The next offset to read."""
    rows_done: int = 0
    """How many rows of the frame at `offset` are done. Slow code may take several commits to get through a frame."""
    watermarks: dict[int, Watermark] = {}
    """The watermark of a source partition, or of each slot that writes to a repartition topic, by its number."""
    written_at: int = 0
    """For a table's topic, the Kafka timestamp of the last record read. No unread tombstone was written before then."""
    origins: dict[str, str] = {}
    """For a source that follows other apps, the `Publication.origin` of each. It shows when one has been reset."""
    new_until: int = 0
    """For a partition that its topic has gained, the time until which producers may still use its keys' older ones.

    It becomes 0 once all that those held by then has been read.
    """


class StepProgress(msgspec.Struct, frozen=True, rename={"status": "flow"}):
    """The saved `WatermarkTracker` of a named step."""

    watermark: int
    status: WatermarkStatus
    all_count_until: int


class LaneProgress(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far a slot's partition of a delivery topic is known to be delivered. The destination may be further."""

    offset: int = 0
    """The destination has every frame below it."""
    waiting: int = 0
    """How many rows lie from there on."""
    refused: list[tuple[int, int]] = []
    """Those of them that the error policy has dealt with, each as its frame's offset and its index there."""


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a slot needs to resume, apart from its stores.

    Entries that this code has no use for are kept, because in a rolling upgrade they are the other version's.
    """

    inputs: dict[str, InputProgress] = {}
    """The progress of each partition that the slot reads, by its `input_key`."""
    steps: dict[str, StepProgress] = {}
    """The progress of each named step, by its name."""
    reported_to: list[str] = []
    """The shuffles that feed a joined table and no longer wait for this slot's first watermark."""
    placed: dict[str, str] = {}
    """By an input's topic, the `PlacementRule` that all its stored keys keep. Code that does not check one drops it."""
    heirs: list[str] = []
    """The slot's owner, and then those who inherit it, by their ids. If there are none, Kafka's assignment decides."""
    lanes: dict[str, LaneProgress] = {}
    """By delivery topic."""

    # Without transactions, these two make the record a checkpoint that a crash or a zombie cannot tear.
    lands_at: int | None = None
    """The offset that its writer expected it to get. At any other, another writer came between, and it is void."""
    changelog_ends: dict[str, int] | None = None
    """For each store, the offset from which its changelog records were never committed."""

    @property
    def version(self) -> int:
        """The oldest format that says all this. Release 0.1.0 stops at 2, and so never runs another's slot."""
        return 2 if self.heirs or any("/" in key for key in self.inputs) else 1

    def padding_after(self, last: "Progress") -> int:
        """Returns how many void records must go first, since an older release decodes the whole tail that it reads."""
        return _TAIL if self.version < last.version else 0

    def record(self, now: int, padding: int = 0) -> Records:
        padded = [*[Progress(lands_at=-1)] * padding, self]
        values: list[bytes | None] = [PROGRESS.encode(each, version=each.version) for each in padded]
        return Records([b"progress"] * len(values), values, [now] * len(values))


PROGRESS: Final = Envelope("progress record", 1, Progress, newest=2)


def input_key(partition: Partition, slot: int) -> str:
    """Returns the name of a partition in the progress of the slot that reads it. No topic has a "/" in its name."""
    return partition.topic if partition.number == slot else f"{partition.topic}/{partition.number}"


def input_partition(key: str, slot: int) -> Partition:
    """Undoes `input_key`."""
    topic, _, number = key.partition("/")
    return Partition(topic, int(number or slot))


def last_progress(logs: LogReader, starts: Offsets, ends: Offsets) -> Reading[tuple[int, Progress]]:
    """Yields slots' numbers with their progress, from the partitions in `ends`. A slot's newest comes last.

    Only the last valid record counts, so this reads backwards in growing stretches.
    """
    stretch = _TAIL
    while ends := {partition: end for partition, end in ends.items() if end > starts[partition]}:
        firsts = {partition: max(starts[partition], end - stretch) for partition, end in ends.items()}
        for fetched in logs.read(dict(firsts), ends):
            if fetched is None:
                yield None
                continue
            topic, slot = partition = fetched.partition
            for offset, data in zip(fetched.offsets, fetched.records.values, strict=True):
                if offset < ends[partition]:
                    progress = PROGRESS.decode(data, f"{topic!r} partition {slot}, offset {offset}")
                    if progress.lands_at in (None, offset):
                        firsts.pop(partition, None)
                        yield slot, progress
        ends, stretch = firsts, stretch * 16


def undelivered(topic: str, slots: Iterable[Progress]) -> int:
    """Returns how many rows waited in a delivery topic at these commits."""
    return sum(progress.lanes[topic].waiting for progress in slots if topic in progress.lanes)


def group_offset(offset: int) -> GroupOffset:
    """Returns the offset with the metadata that tells thalweg's own commits from an offset moved from outside."""
    return GroupOffset(offset, f"thalweg/1 {offset}")
