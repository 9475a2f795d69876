"""Keeps a deleted row from coming back out of a compacted topic that has grown.

Compaction works within a partition, so a key's row from before the growth outlives all that came after it, even the
tombstone. Whoever has not read that tombstone in time cannot tell the stale row from one that was never changed.
"""

from collections.abc import Collection, Generator, Sequence
from contextlib import closing

from thalweg.broker.interface import Broker, Partition
from thalweg.core.errors import RefusedError
from thalweg.runtime.deployment.key_sample import KeySample
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.topic_io import LogReader, Offsets, Reading


def refuse_lost_deletions(broker: Broker, layout: Layout, surveyed: Collection[str], now: int) -> None:
    """Refuses to load a table for the first time, if that may bring a deleted row back."""
    for step, source in layout.plan.sources.items():
        life, partitions = layout.tombstone_lives.get(source.topic), layout.partitions(step)
        if life is not None and source.topic not in surveyed:
            refuse_stale_rows(broker, step.label, partitions, partitions[layout.widths[step] :], now - life)


def refuse_stale_rows(
    broker: Broker, label: str, partitions: Sequence[Partition], unread: Collection[Partition], before: int
) -> None:
    """Raises if the topic has stale rows, and an added partition in `unread` may have lost tombstones from `before`."""
    if not unread:
        return
    starts, ends = broker.start_offsets(partitions), broker.end_offsets(unread, stable=True)
    with closing(LogReader(broker)) as logs:
        gap = next(logs.blocking(_with_old_gaps(logs, starts, ends, before)), None)
    if gap and not KeySample.take(broker, starts, len(partitions), nulls=True).fits_today():
        raise RefusedError(
            f"{label}: the topic holds rows from before it gained partitions, and Kafka may have removed tombstones "
            f"from partition {gap.number} since, so a row that was deleted would come back. Write the current rows to "
            f"a new topic and read that. If no row has been deleted since the topic grew, give --accept-change "
            f"{gap.topic}"
        )


def _with_old_gaps(logs: LogReader, starts: Offsets, ends: Offsets, before: int) -> Reading[Partition]:
    for partition in ends:
        if starts[partition] or (yield from has_old_gap(logs, partition, 0, ends, before)):
            yield partition


def has_old_gap(
    logs: LogReader, partition: Partition, first: int, ends: Offsets, before: int
) -> Generator[None, None, bool]:
    """Returns whether an offset is empty between `first` and the next record from `before` or later.

    Any gap after that record is too young to have been a tombstone.
    """
    expected = first
    for fetched in logs.read({partition: first}, ends):
        if fetched is None:
            yield
            continue
        for offset, time in zip(fetched.offsets, fetched.records.timestamps, strict=True):
            if offset > expected or time >= before:
                logs.cancel([partition])
                return offset > expected
            expected += 1
    return expected < ends[partition]
