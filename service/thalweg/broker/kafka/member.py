"""Membership of a consumer group on a real cluster."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Final

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from thalweg.broker.errors import AbortError, BrokerError, RejectedError, instance_id_taken, missing_topic
from thalweg.broker.interface import Generation, GroupConfig, GroupOffset, Listener, Partition
from thalweg.broker.kafka.client_ids import announcement
from thalweg.broker.kafka.codes import ACL_NEEDED, MISSING, NOT_IN_GENERATION
from thalweg.broker.kafka.context import ClientContext, log
from thalweg.broker.kafka.deadline import returns_within
from thalweg.broker.limits import check_metadata

_LEAVE_SECONDS: Final = 3.0
_UNSUBSCRIBE_SECONDS: Final = 2.0
_ANNOUNCE_AGAIN_AFTER: Final = 1.0
_MISCONFIGURED: Final = frozenset(
    {KafkaError.INVALID_SESSION_TIMEOUT, KafkaError.INCONSISTENT_GROUP_PROTOCOL, KafkaError.INVALID_GROUP_ID}
)


def to_kafka(offsets: Mapping[Partition, GroupOffset]) -> list[TopicPartition]:
    check_metadata(offsets)
    return [TopicPartition(*partition, offset, metadata) for partition, (offset, metadata) in offsets.items()]


class KafkaMember:
    """A `Member` made of a librdkafka consumer that subscribes to the group's topic and reads nothing from it."""

    def __init__(self, context: ClientContext, config: GroupConfig, listener: Listener) -> None:
        session_ms = round(config.session_timeout * 1000)
        defaults = {
            # A member learns of a rebalance from a heartbeat, and a hand-over takes two rebalances.
            "heartbeat.interval.ms": max(1, min(500, session_ms // 4)),
            "socket.timeout.ms": max(session_ms, 5000),
        }
        fixed = {
            "group.id": config.group,
            "client.id": config.client_id,
            "group.protocol": "classic",
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": session_ms,
            "max.poll.interval.ms": max(session_ms, min(round(config.poll_timeout * 1000), 86_400_000)),
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
        }
        if config.instance_id is not None:
            fixed |= {"group.instance.id": config.instance_id, "on_commit": self._on_commit}
        self.group = config.group
        self._context = context
        self._config = config
        self._listener = listener
        self._held: set[int] = set()
        self._joined_as: str | None = None
        self._closing = False
        self._announce_at = math.inf
        self._raised: BaseException | None = None
        self._fatal: BrokerError | None = None
        self._consumer = context.open(Consumer, "consumer", defaults, fixed)
        self._consumer.subscribe([config.topic], self._on_assign, self._on_revoke, lambda *_: self._lose())

    def poll(self) -> None:
        if not self._closing:
            self._serve()
            if time.monotonic() >= self._announce_at:
                self._announce()

    def commit(self, offsets: Mapping[Partition, GroupOffset]) -> None:
        if not offsets:
            return
        self.require_generation()
        try:
            results = self._consumer.commit(offsets=to_kafka(offsets), asynchronous=False)
            error = next((result.error for result in results if result.error is not None), None)
        except KafkaException as exception:
            error = exception.args[0]
        if error is None:
            return
        if error.code() in NOT_IN_GENERATION or error.code() == KafkaError._FATAL:
            raise AbortError(f"the consumer group refused this worker's offsets: {error.str()}")
        raise self._context.translate(error, f"commit offsets for group {self.group!r}")

    def generation(self) -> Generation | None:
        if not self._joined_as:
            return None
        # In this order: an id never comes back, so if it is still the same afterwards, it is the one in the token.
        token = self._consumer.consumer_group_metadata()
        return Generation(self._joined_as, token) if self._consumer.memberid() == self._joined_as else None

    def require_generation(self) -> Generation:
        # The coordinator does not check a commit that names no member, so none may be sent.
        if (generation := self.generation()) is None:
            raise AbortError("this worker is not a member of the consumer group at present")
        return generation

    def close(self, *, for_good: bool = False) -> None:
        if self._closing:
            return
        self._closing = True
        try:
            with suppress(RejectedError):
                self._serve()
            self._raise_from_listener()
            # Here and not from librdkafka's own close, which in an outage must be left behind on another thread.
            self._tell(self._listener.on_revoked, set(self._held))
        finally:
            self._held.clear()
            self._joined_as = None
            with suppress(KafkaException):
                must_leave = for_good and self._config.instance_id is not None
                returns_within(_LEAVE_SECONDS, self._leave_and_close if must_leave else self._consumer.close)
        self._raise_from_listener()

    def _leave_and_close(self) -> None:
        """librdkafka sends no leave for a static member that closes, but it does for one that unsubscribes."""
        consumer, give_up_at = self._consumer, time.monotonic() + _UNSUBSCRIBE_SECONDS

        def wait_until(*, is_member: bool) -> None:
            while bool(consumer.memberid()) != is_member and time.monotonic() < give_up_at:
                consumer.poll(0.01)

        try:
            wait_until(is_member=True)  # A leave needs the member id, which comes only when a join has ended.
            consumer.unsubscribe()
            wait_until(is_member=False)
        finally:
            consumer.close()

    def _announce(self) -> None:
        """Publishes a static member's client id, without waiting for the answer."""
        self._announce_at = math.inf
        if self._held and (member_id := self._consumer.memberid()):
            offset = announcement(member_id, self._config.client_id)
            offsets = {Partition(self._config.topic, number): offset for number in self._held}
            try:
                self._consumer.commit(offsets=to_kafka(offsets), asynchronous=True)
            except KafkaException as error:
                self._on_commit(error.args[0], [])

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        is_announcement = all(each.topic == self._config.topic for each in partitions)
        if is_announcement and (error is not None or any(each.error is not None for each in partitions)):
            self._announce_at = time.monotonic() + _ANNOUNCE_AGAIN_AFTER

    def _serve(self) -> None:
        error = None
        if self._fatal is None:
            try:
                message = self._consumer.poll(0)
                error = None if message is None else message.error()
            except KafkaException as exception:
                error = exception.args[0]
        failure = self._fatal or (self._context.refusal() if error is None else self._judge(error))
        if not self._closing:
            self._raise_from_listener()
        if failure is not None:
            raise failure

    def _judge(self, error: KafkaError) -> BrokerError | None:
        code, doing = error.code(), f"join group {self.group!r} on topic {self._config.topic!r}"
        if error.fatal() or code in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID):
            fenced = code == KafkaError.FENCED_INSTANCE_ID or "fenced" in error.str().lower()
            self._fatal = (
                instance_id_taken(self._config.instance_id) if fenced else self._context.translate(error, doing)
            )
            self._lose()
            return self._fatal
        if code in MISSING:
            return missing_topic(self._config.topic)
        if code in ACL_NEEDED or code in _MISCONFIGURED:
            return self._context.translate(error, doing)
        log.debug("Group %r: %s", self.group, self._context.health.describe(error))
        return None

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        member_id = None if self._closing else consumer.memberid()
        with suppress(KafkaException):
            # Nothing is read from them, so there is no need to look up their committed offsets.
            consumer.incremental_assign([TopicPartition(p.topic, p.partition, OFFSET_END) for p in partitions])
        if not self._closing:
            assigned = {p.partition for p in partitions}
            self._joined_as = member_id
            self._held |= assigned
            if self._config.instance_id is not None:
                self._announce_at = time.monotonic()
            self._tell(self._listener.on_assigned, assigned)

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        revoked = self._held.intersection(p.partition for p in partitions)
        self._held -= revoked
        self._tell(self._listener.on_revoked, revoked)

    def _lose(self) -> None:
        lost, self._held, self._joined_as = self._held, set(), None
        self._tell(self._listener.on_lost, lost)

    def _tell(self, callback: Callable[[set[int]], None], partitions: set[int]) -> None:
        # An exception that crosses librdkafka can come out as an unrelated SystemError, so it is carried round.
        try:
            if partitions:
                callback(partitions)
        except BaseException as error:
            self._raised = self._raised or error

    def _raise_from_listener(self) -> None:
        raised, self._raised = self._raised, None
        if raised is not None:
            raise raised
