"""Where a key belongs, as every Java producer decides it, and where other clients put it."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Final, TypeAlias

from confluent_kafka import consistent, fnv1a, murmur2

Partitioner: TypeAlias = Callable[[bytes, int], int]

PARTITIONERS: Final[tuple[Partitioner, ...]] = (murmur2, consistent, fnv1a)
"""The defaults of Java, of librdkafka (CRC32) and of Sarama."""


def partition_for(key: bytes, partitions: int) -> int:
    """Returns the partition that Java's default partitioner (murmur2) gives this key."""
    return murmur2(key, partitions)


def partitions_for(keys: Iterable[bytes], partitions: int) -> list[int]:
    """Does the same for many keys. The loop runs in C."""
    return list(map(murmur2, keys, repeat(partitions)))
