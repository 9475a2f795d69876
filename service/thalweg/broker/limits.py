"""What Kafka can store, applied alike by both forms of the broker."""

from collections.abc import Mapping
from typing import Final

from thalweg.broker.errors import RejectedError
from thalweg.broker.interface import GroupOffset, Partition

MAX_METADATA: Final = 4095


def storable_timestamps(timestamps: list[int]) -> list[int]:
    """librdkafka reads 0 as "now". So -1, which is "none", becomes 0, and the epoch or anything before it becomes 1."""
    if min(timestamps) > 0:
        return timestamps
    return [0 if timestamp == -1 else max(timestamp, 1) for timestamp in timestamps]


def check_metadata(offsets: Mapping[Partition, GroupOffset]) -> None:
    for _, metadata in offsets.values():
        if len(metadata) > MAX_METADATA or "\0" in metadata:
            raise RejectedError(f"an offset's metadata must be at most {MAX_METADATA} characters, none of them NUL")
