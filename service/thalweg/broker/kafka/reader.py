"""A consumer that reads by assignment. Messages are taken apart column by column, so the loops run in C."""

import gc
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import filterfalse, groupby
from operator import call, itemgetter
from typing import Any, Final

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from thalweg.broker.errors import BrokerError, OutOfRangeError, RejectedError, missing_topic
from thalweg.broker.interface import Fetched, Partition, Records
from thalweg.broker.kafka.codes import MISSING, TRANSIENT
from thalweg.broker.kafka.context import ClientContext
from thalweg.broker.kafka.deadline import CLOSE_SECONDS, returns_within
from thalweg.broker.kafka.topic_watch import TopicWatch
from thalweg.core.headers import LOST_NAME, Headers, UnreadableHeaders, headers_of

_MESSAGE_OVERHEAD: Final = 400
"""Roughly the bytes that librdkafka holds for a fetched message, beyond its content."""
_MAX_BATCH: Final = 1_000_000

_first, _second = itemgetter(0), itemgetter(1)


class KafkaReader:
    """A `Reader` made of a read-committed librdkafka consumer, whose queue is sized to fit `buffer_bytes`."""

    def __init__(self, context: ClientContext, group: str, buffer_bytes: int) -> None:
        # Half is for the queue. The rest is for one more fetch, which grows severalfold as it is unpacked.
        queue_bytes = min(buffer_bytes // 2, 2**30)
        fetch_bytes = min(max(buffer_bytes // 8, 2**16), 2**24)
        defaults = {
            "queued.max.messages.kbytes": max(queue_bytes // 2048, 1),
            "queued.min.messages": max(queue_bytes // 2 // _MESSAGE_OVERHEAD, 1),
            "fetch.max.bytes": fetch_bytes,
            "max.partition.fetch.bytes": min(fetch_bytes, 2**20),
            # The default leaves a full queue alone for a second, by which time it has long been empty.
            "fetch.queue.backoff.ms": 5,
            # A partition that is newly assigned must wait for the fetch in flight.
            "fetch.wait.max.ms": 25,
            "fetch.error.backoff.ms": 100,
            "socket.timeout.ms": 15_000,
        }
        fixed = {
            # librdkafka assigns nothing without a group, although this consumer never joins it.
            "group.id": group,
            "auto.offset.reset": "error",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
        }
        self._context = context
        self._consumer = context.open(Consumer, "consumer", defaults, fixed)
        self._positions: dict[Partition, int] = {}
        self._bare: set[Partition] = set()
        self._out_of_range: set[Partition] = set()
        self._failure: BrokerError | None = None
        self._known_counts: dict[str, int] = {}
        self._topic_watch = TopicWatch(context)

    def assign(self, offsets: Mapping[Partition, int], *, bare: bool = False) -> None:
        self.unassign(offsets)
        self._bare.update(offsets if bare else ())
        for topic, number in sorted(offsets, reverse=True):
            if number >= self._known_counts.get(topic, 0):
                self._known_counts[topic] = max(number + 1, self._look_up(topic))
        self._positions.update(offsets)
        if offsets:
            with self._context.translating("assign partitions"):
                self._consumer.incremental_assign([TopicPartition(*p, offset) for p, offset in offsets.items()])

    def unassign(self, partitions: Collection[Partition]) -> None:
        if active := self._active(partitions):
            with self._context.translating("unassign partitions"):
                self._consumer.incremental_unassign([TopicPartition(*partition) for partition in active])
            self._out_of_range.difference_update(active)
            self._bare.difference_update(active)
        for partition in partitions:
            self._positions.pop(partition, None)

    def read(self, limit: int, timeout: float) -> list[Fetched]:
        self._topic_watch.check(self._positions)
        self._raise_failure()
        limit, deadline = min(limit, _MAX_BATCH), time.monotonic() + timeout
        messages: list[Message] = []
        try:
            self._take_queued(messages, limit)
            # With a time-out, `consume` would wait for all of `limit`.
            while not (messages or self._failure or self._out_of_range) and (left := deadline - time.monotonic()) > 0:
                if (first := self._consumer.poll(left)) is None:
                    break
                messages += self._records_among([first])
                self._take_queued(messages, limit)
        except KafkaException as error:
            failure = self._context.translate(error.args[0], "read")
            if not messages:
                raise failure from None
            self._failure = failure
        if not messages:
            self._failure = self._failure or self._context.refusal()
            self._raise_failure()
            return []
        fetched = [_unpack(partition, run, bare=partition in self._bare) for partition, run in self._runs(messages)]
        for run in fetched:
            self._advance(run.partition, run.offsets[-1] + 1)
        return fetched

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        positions = {partition: self._positions[partition] for partition in partitions}
        if active := self._active(partitions):
            with self._context.translating("find the position"):
                found = self._consumer.position([TopicPartition(*partition) for partition in active])
            for partition, position in zip(active, found, strict=True):
                # librdkafka's passes markers, but is negative until something has been read.
                positions[partition] = max(positions[partition], position.offset)
        return positions

    def known_end(self, partition: Partition) -> int | None:
        if partition in self._positions:
            with suppress(KafkaException):
                _, end = self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
                return end if end >= 0 else None
        return None

    def close(self) -> None:
        self._positions.clear()
        with suppress(KafkaException):
            returns_within(CLOSE_SECONDS, self._consumer.close)

    def _look_up(self, topic: str) -> int:
        """Finds a topic's leaders now, and returns its partition count, or 0 if there is no answer.

        Left to itself, librdkafka would take up to a second for a new topic, and five minutes for a new partition.
        """
        if self._context.health.down_since is None:
            with suppress(KafkaException):
                return len(self._consumer.list_topics(topic, 1.0).topics[topic].partitions)
        return 0

    def _active(self, partitions: Collection[Partition]) -> list[Partition]:
        return [p for p in dict.fromkeys(partitions) if p in self._positions]

    def _advance(self, partition: Partition, offset: int) -> None:
        if offset > self._positions.get(partition, offset):
            self._positions[partition] = offset

    def _take_queued(self, messages: list[Message], limit: int) -> None:
        """Adds records up to `limit`. Events do not count, since a short read says that no more were waiting."""
        while (room := limit - len(messages)) > 0:
            taken = self._consumer.consume(room, 0)
            messages += self._records_among(taken)
            if len(taken) < room or self._failure or self._out_of_range:
                break

    def _records_among(self, messages: list[Message]) -> list[Message]:
        if not (events := list(filter(Message.error, messages))):
            return messages
        for event in events:
            self._note_event(event)
        return list(filterfalse(Message.error, messages))

    def _note_event(self, message: Message) -> None:
        """Keeps an error for the next read, so that the records beside it are not lost."""
        error = message.error()
        assert error is not None
        code, topic = error.code(), message.topic() or ""
        if code == KafkaError._PARTITION_EOF:
            # Compaction can empty a log's last batches, and librdkafka's own position does not pass those.
            self._advance(Partition(topic, message.partition() or 0), message.offset() or 0)
        elif code == KafkaError._AUTO_OFFSET_RESET:
            self._out_of_range.update(self._active([Partition(topic, message.partition() or 0)]))
        elif code in MISSING:
            if any(partition.topic == topic for partition in self._positions):
                self._failure = missing_topic(topic)
        elif code not in TRANSIENT and code != KafkaError.GROUP_AUTHORIZATION_FAILED:
            self._failure = self._context.translate(error, f"read topic {topic!r}")

    def _runs(self, messages: list[Message]) -> Iterator[tuple[Partition, list[Message]]]:
        """Cuts the messages where the partition changes. With only one topic, a partition's number tells enough."""
        one_topic = len(set(map(_first, self._positions))) == 1
        for number, group in groupby(messages, Message.partition):
            for run in [list(group)] if one_topic else [list(run) for _, run in groupby(group, Message.topic)]:
                yield Partition(run[0].topic() or "", number or 0), run

    def _raise_failure(self) -> None:
        if self._out_of_range:
            raise OutOfRangeError(*min(self._out_of_range))
        failure, self._failure = self._failure, None
        if isinstance(failure, RejectedError):
            raise failure


def _unpack(partition: Partition, messages: list[Message], *, bare: bool) -> Fetched:
    keys, values = list(map(Message.key, messages)), list(map(Message.value, messages))
    if bare:
        return Fetched(partition, _offsets(messages), Records(keys, values, [-1] * len(keys)))
    timestamps = list(map(_second, map(Message.timestamp, messages)))
    return Fetched(partition, _offsets(messages), Records(keys, values, timestamps, _headers(messages)))


def _offsets(messages: list[Message]) -> list[Any]:
    """Offsets rise within a partition, so the first and the last show whether there is a gap."""
    span = range(messages[0].offset() or 0, (messages[-1].offset() or 0) + 1)
    return list(span if len(span) == len(messages) else map(Message.offset, messages))


def _headers(messages: list[Message]) -> list[Headers | None] | None:
    try:
        lists: list[Any] = list(map(Message.headers, messages))
    except (SystemError, UnicodeDecodeError):
        return list(map(_salvaged_headers, messages))
    return list(map(headers_of, lists)) if any(lists) else None


def _salvaged_headers(message: Message) -> Headers | None:
    """Reads headers of which a name may not be UTF-8.

    For such a name confluent-kafka raises once, and from then on gives a pair with a null pointer in it. To touch that
    would crash the process, but the garbage collector's view of the pair leaves it out.
    """
    for _ in range(2):
        with suppress(SystemError, UnicodeDecodeError):
            # An ordinary call, once the interpreter has specialised it, would not notice the pending exception.
            pairs: Any = call(Message.headers, message) or []
            whole = [len(gc.get_referents(pair)) == 2 for pair in pairs]
            if all(whole):
                return headers_of(pairs)
            return UnreadableHeaders([p if ok else (LOST_NAME, p[1]) for p, ok in zip(pairs, whole, strict=True)])
    return UnreadableHeaders([(LOST_NAME, None)])
