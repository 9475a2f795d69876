"""Notices that a topic is deleted or forbidden. A librdkafka consumer that reads by assignment just falls silent."""

import time
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any, Final

from confluent_kafka import KafkaException, TopicCollection

from thalweg.broker.errors import BrokerError, missing_topic
from thalweg.broker.interface import Partition
from thalweg.broker.kafka.codes import ACL_NEEDED, MISSING
from thalweg.broker.kafka.context import ClientContext

_INTERVAL: Final = 2.0
_LONGEST_INTERVAL: Final = 6.0
_PARTITIONS_A_SECOND: Final = 40
"""An answer describes every partition, so a reader of many asks less often."""


class TopicWatch:
    """Asks in the background, every few seconds, whether the topics of one reader can still be read."""

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._due = 0.0
        self._answers: dict[str, Future[Any]] = {}
        self._suspects: set[str] = set()

    def check(self, partitions: Collection[Partition]) -> None:
        """Raises for a topic that fails twice in a row, since one broker's metadata may be stale. It never waits."""
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + min(max(_INTERVAL, len(partitions) / _PARTITIONS_A_SECOND), _LONGEST_INTERVAL)
        topics = sorted({partition.topic for partition in partitions})
        faults = {topic: fault for topic in topics if (fault := self._fault(topic)) is not None}
        confirmed, self._suspects, self._answers = faults.keys() & self._suspects, set(faults), {}
        if topics:
            admin = self._context.admin
            admin.poll(0)
            self._answers = admin.describe_topics(TopicCollection(topics), request_timeout=_INTERVAL)
        if confirmed:
            raise faults[min(confirmed)]

    def _fault(self, topic: str) -> BrokerError | None:
        answer = self._answers.get(topic)
        failure = answer.exception() if answer is not None and answer.done() else None
        if not isinstance(failure, KafkaException):
            return None
        error = failure.args[0]
        if error.code() in ACL_NEEDED:
            return self._context.translate(error, f"read topic {topic!r}")
        return missing_topic(topic) if error.code() in MISSING else None
