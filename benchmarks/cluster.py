"""The benchmark's own view of Kafka: topics, offsets, loading input and reading results."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, Final, NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from benchmarks.answers import Message
from benchmarks.clicks import CLOSING
from benchmarks.errors import BenchmarkError

TIMEOUT: Final = 60.0


class Record(NamedTuple):
    key: str | None
    value: bytes
    at: int
    partition: int = -1
    """By default the key decides."""


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self._client: dict[str, Any] = {"bootstrap.servers": address, "enable.metrics.push": False, "log_level": 3}
        self._admin = AdminClient(self._client)

    def wait_until_ready(self) -> None:
        """A new broker makes its topic of offsets when it is first asked for some."""
        self._admin.list_topics(timeout=10)
        with self.progress("benchmark", ["any"], 1) as committed:
            self._await(lambda: committed() == 0)

    def topics(self) -> set[str]:
        return set(self._admin.list_topics(timeout=TIMEOUT).topics)

    def broker_setting(self, name: str) -> str:
        broker = ConfigResource("broker", str(min(self._admin.list_topics(timeout=TIMEOUT).brokers)))
        return self._admin.describe_configs([broker])[broker].result()[name].value or ""

    def create(self, topic: str, partitions: int) -> None:
        new = NewTopic(topic, partitions, config={"retention.ms": "-1"})  # the clicks' timestamps are old
        self._admin.create_topics([new])[topic].result()
        self._await(lambda: topic in self.topics() and bool(self.ends(topic, partitions)))

    def delete(self, name: str) -> None:
        """Deletes the topics with that in their name. Quix puts an app's name in the middle."""
        if topics := [topic for topic in self.topics() if name in topic]:
            for deletion in self._admin.delete_topics(topics).values():
                deletion.result()
            self._await(lambda: self.topics().isdisjoint(topics))

    def ends(self, topic: str, partitions: int, *, committed: bool = True) -> list[int]:
        """For each partition, how far a reader of committed records can see, or else how far it is written."""
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        wanted = {TopicPartition(topic, number): latest for number in range(partitions)}
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        found = self._admin.list_offsets(wanted, isolation_level=level)
        return [found[partition].result().offset for partition in wanted]

    @contextmanager
    def progress(self, group: str, topics: Iterable[str], partitions: int) -> Iterator[Callable[[], int]]:
        """Gives a function that sums the group's committed offsets on those topics."""
        # Not the admin client, which can crash the process when it asks a new broker. Nor read_committed, which
        # would wait for offsets that an open transaction holds.
        options = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        wanted = [TopicPartition(topic, number) for topic in topics for number in range(partitions)]
        with closing(Consumer(self._client | options)) as consumer:
            yield lambda: sum(max(found.offset, 0) for found in consumer.committed(wanted, TIMEOUT))

    def producer(self, linger_ms: int = 5, settings: dict[str, Any] | None = None) -> Producer:
        return Producer(
            self._client
            | {
                "partitioner": "murmur2_random",  # as the Java client
                "enable.idempotence": True,
                "linger.ms": linger_ms,
                "queue.buffering.max.messages": 0,
            }
            | (settings or {})
        )

    def load(self, topic: str, partitions: int, count: int, records: Iterable[Record]) -> None:
        """Fills the topic with that many records, unless an earlier run has."""
        if topic in self.topics():
            if sum(self.ends(topic, partitions)) == count:
                return
            self.delete(topic)
        self.create(topic, partitions)
        producer = self.producer(linger_ms=50)
        for number, (key, value, at, partition) in enumerate(records):
            producer.produce(topic, value, key, partition, timestamp=at)
            if number % 500_000 == 0:
                flush(producer)
        flush(producer)

    def reader(self, topic: str, starts: Iterable[int]) -> "Reader":
        consumer = Consumer(
            self._client
            | {
                "group.id": "benchmark",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 20,
                "fetch.queue.backoff.ms": 10,
            }
        )
        partitions = [TopicPartition(topic, n, start or OFFSET_BEGINNING) for n, start in enumerate(starts)]
        consumer.assign(partitions)
        return Reader(consumer, len(partitions), partial(self.ends, topic, len(partitions)))

    @staticmethod
    def _await(condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            with suppress(KafkaException):  # what is new has no leader yet
                if condition():
                    return
            time.sleep(0.05)
        raise BenchmarkError(f"the broker was not ready in {TIMEOUT:g} s")


def flush(producer: Producer) -> None:
    if unsent := producer.flush(TIMEOUT):
        raise BenchmarkError(f"the broker did not take {unsent:,} records")


class Reader:
    """Gathers a topic's committed records."""

    def __init__(self, consumer: Consumer, partitions: int, ends: Callable[[], list[int]]) -> None:
        self._consumer, self._ends = consumer, ends
        self.messages: list[Message] = []
        self.last_results = [-1] * partitions
        """For each partition, the offset of the last record that is not about a closing record."""

    def visible(self) -> list[int]:
        """How far each partition can be read. Another thread may ask."""
        return self._ends()

    def poll(self, timeout: float) -> int:
        """Returns how many records came."""
        about_closing = CLOSING.encode()
        batch = self._consumer.consume(10_000, timeout)
        for message in batch:
            if error := message.error():
                raise BenchmarkError(f"could not read the results: {error}")
            key = message.key() or b""
            self.messages.append((key, message.value() or b"null"))
            if not key.startswith(about_closing):
                self.last_results[message.partition() or 0] = message.offset() or 0
        return len(batch)

    def catch_up(self) -> None:
        while self.poll(0.2):
            pass

    def close(self) -> None:
        self._consumer.close()
