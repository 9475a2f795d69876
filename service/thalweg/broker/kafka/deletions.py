"""Notices that a topic was deleted. A librdkafka consumer just falls silent."""

import time
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any, Final

from confluent_kafka import KafkaException, TopicCollection

from thalweg.broker.interface import Partition
from thalweg.broker.kafka.codes import MISSING
from thalweg.broker.kafka.link import Link

_INTERVAL: Final = 2.5


class DeletionWatch:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._due = time.monotonic() + _INTERVAL
        self._answers: dict[str, Future[Any]] = {}
        self._suspects: set[str] = set()

    def deleted(self, partitions: Collection[Partition]) -> set[str]:
        """Topics found missing twice running, since one broker's news may be stale. Never waits for an answer."""
        now = time.monotonic()
        if now < self._due:
            return set()
        self._due = now + _INTERVAL
        topics = sorted({partition.topic for partition in partitions})
        missing = {topic for topic, answer in self._answers.items() if topic in topics and _says_missing(answer)}
        deleted, self._suspects, self._answers = missing & self._suspects, missing, {}
        if topics:
            admin = self._link.admin
            admin.poll(0)
            self._answers = admin.describe_topics(TopicCollection(topics), request_timeout=_INTERVAL)
        return deleted


def _says_missing(answer: Future[Any]) -> bool:
    error = answer.exception() if answer.done() else None
    return isinstance(error, KafkaException) and error.args[0].code() in MISSING
