"""Stops a leak in confluent-kafka, which never frees the id of a topic that it has described.

That is about 100 bytes a topic, and a worker describes its topics before every commit: tens of MiB an hour.
"""

from typing import ClassVar, Self

import confluent_kafka
from confluent_kafka.cimpl import Uuid


class _SharedUuid(Uuid):
    """Equal ids are one object, so the references that are never given back hold nothing new."""

    _known: ClassVar[dict[tuple[int, int], Self]] = {}

    def __new__(cls, most_significant_bits: int, least_significant_bits: int) -> Self:
        bits = most_significant_bits, least_significant_bits
        if bits not in cls._known:
            Uuid.__init__(new := super().__new__(cls), *bits)
            cls._known[bits] = new
        return cls._known[bits]

    def __init__(self, most_significant_bits: int, least_significant_bits: int) -> None:
        """Does nothing, since each call of the inherited one allocates."""


def share_topic_ids() -> None:
    """confluent-kafka looks the class up by this name whenever it makes an id."""
    confluent_kafka.Uuid = _SharedUuid  # type: ignore[misc]
