"""The cluster as a whole: opening clients, and questions about topics, offsets and groups."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from types import MappingProxyType
from typing import Any, Final, TypeVar

from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    admin,
)

from thalweg.broker.errors import BrokerError, RejectedError, TopicRefusedError, UnavailableError, missing_topic
from thalweg.broker.interface import (
    GroupConfig,
    GroupOffset,
    Listener,
    MemberInfo,
    NewTopic,
    Partition,
    Throttled,
    TopicFacts,
    TopicInfo,
    partitions_in,
)
from thalweg.broker.kafka.check import check_connection
from thalweg.broker.kafka.client_ids import present_members
from thalweg.broker.kafka.codes import MISSING, TOPIC_REFUSED
from thalweg.broker.kafka.context import ClientContext, log
from thalweg.broker.kafka.deadline import CLOSE_SECONDS, returns_within
from thalweg.broker.kafka.group_admin import GroupAdmin
from thalweg.broker.kafka.member import KafkaMember
from thalweg.broker.kafka.reader import KafkaReader
from thalweg.broker.kafka.writer import KafkaWriter

Answer = TypeVar("Answer")

_CHANGE_SECONDS: Final = 30.0
_TELL_AFTER: Final = 5.0
_FENCE_SECONDS: Final = 5.0
_PAUSE_SECONDS: Final = 0.1
_FIRST_GROUP_TRY: Final = 1.0
"""Told that a group has no coordinator yet, as on a new cluster, the admin client waits without asking again."""
_NO_GROUP: Final = (KafkaError.GROUP_ID_NOT_FOUND,)
_NO_LEADER: Final = MISSING | {KafkaError._NOENT}
# Its classes are public, but it does not export them in a way that a type checker accepts.
_admin: Any = admin


class KafkaBroker:
    """The `Broker` for a real cluster. `overrides` are the user's librdkafka settings.

    Readers never join a group, but librdkafka makes them name one. They name `group`, so that the app's ACLs suffice.
    """

    def __init__(
        self, address: str, overrides: Mapping[str, str] = MappingProxyType({}), *, group: str = "thalweg"
    ) -> None:
        self.address = address
        self._context = ClientContext(address, overrides)
        self._group = group
        self._groups = GroupAdmin(self._context)
        self._offset_clients: dict[str, Consumer] = {}
        self._offsets_lock = threading.Lock()

    def check(self, timeout: float = 10.0) -> None:
        """Returns once a broker has answered. If none does, a `RejectedError` or `UnavailableError` says why."""
        check_connection(self._context, timeout)

    def reader(self, buffer_bytes: int) -> KafkaReader:
        self._context.watch()
        return KafkaReader(self._context, self._group, buffer_bytes)

    def writer(
        self,
        buffer_bytes: int,
        transactional_id: str | None = None,
        timeout: float = 10.0,
        batch_bytes: int | None = None,
        *,
        idempotent: bool = True,
        tracks: bool = True,
    ) -> KafkaWriter:
        self._context.watch()
        return KafkaWriter(
            self._context, buffer_bytes, transactional_id, timeout, batch_bytes, idempotent=idempotent, tracks=tracks
        )

    def join(self, config: GroupConfig, listener: Listener) -> KafkaMember:
        self._context.watch()
        return KafkaMember(self._context, config, listener)

    def topic_names(self, timeout: float = 10.0) -> set[str]:
        with self._context.translating("list topics"):
            return set(self._context.admin.list_topics(timeout=timeout).topics)

    def topics(self, names: Collection[str], timeout: float = 10.0) -> dict[str, TopicInfo]:
        if not names:
            return {}
        answers = self._context.admin.describe_topics(TopicCollection(sorted(set(names))), request_timeout=timeout)
        found = {name: self._await(answer, f"describe topic {name!r}", MISSING) for name, answer in answers.items()}
        return {name: TopicInfo(str(t.topic_id), len(t.partitions)) for name, t in found.items() if t is not None}

    def topic_config(self, name: str, timeout: float = 10.0) -> dict[str, str]:
        resource = _admin.ConfigResource(_admin.ResourceType.TOPIC, name)
        (answer,) = self._context.admin.describe_configs([resource], request_timeout=timeout).values()
        entries = self._await(answer, f"read the settings of topic {name!r}", MISSING)
        if entries is None:
            raise missing_topic(name)
        return {key: entry.value for key, entry in entries.items() if entry.value is not None}

    def create_topics(self, topics: Sequence[NewTopic]) -> None:
        # Asking first means that topics made in advance need no right to create them.
        existing = self.topics([topic.name for topic in topics])
        if wanted := {topic.name: topic for topic in topics if topic.name not in existing}:
            self._create(wanted.values(), validate_only=False)
        if topics:
            # A slow broker may need longer for one answer than a first try allows.
            names, patience = {topic.name for topic in topics}, chain([2.0, 4.0], repeat(10.0))
            _wait_until(lambda: self._usable(names, next(patience)), "the new topics have no leaders")

    def validate_topic(self, topic: NewTopic) -> None:
        self._create([topic], validate_only=True)

    def _create(self, topics: Collection[NewTopic], *, validate_only: bool) -> None:
        asked = [_admin.NewTopic(t.name, t.partitions, t.replication or -1, config=dict(t.config)) for t in topics]
        answers = self._context.admin.create_topics(asked, request_timeout=_CHANGE_SECONDS, validate_only=validate_only)
        for name, answer in answers.items():
            if isinstance(failure := answer.exception(), KafkaException) and failure.args[0].code() in TOPIC_REFUSED:
                reason = self._context.health.describe(failure.args[0]).rstrip(".")
                raise TopicRefusedError(f"could not create topic {name!r}: {reason}")
            self._await(answer, f"create topic {name!r}", (KafkaError.TOPIC_ALREADY_EXISTS,))

    def topic_facts(self, name: str) -> TopicFacts:
        (answer,) = self._context.admin.describe_topics(
            TopicCollection([name]), request_timeout=10.0, include_authorized_operations=True
        ).values()
        if (found := self._await(answer, f"describe topic {name!r}", MISSING)) is None:
            raise missing_topic(name)
        return TopicFacts(min(len(partition.replicas) for partition in found.partitions), _rights(found))

    def group_rights(self, group: str) -> frozenset[str] | None:
        request = partial(_admin.AdminClient.describe_consumer_groups, include_authorized_operations=True)
        return _rights(self._ask_coordinator(request, "describe", group, _CHANGE_SECONDS))

    def broker_config(self) -> dict[str, str]:
        resource = _admin.ConfigResource(_admin.ResourceType.BROKER, str(self._nodes()[0].id))
        (answer,) = self._context.admin.describe_configs([resource], request_timeout=10.0).values()
        entries = self._await(answer, "read a broker's settings")
        return {key: entry.value for key, entry in entries.items() if entry.value is not None}

    def broker_count(self) -> int:
        return len(self._nodes())

    def _nodes(self) -> Any:
        return self._await(self._context.admin.describe_cluster(request_timeout=10.0), "describe the cluster").nodes

    def _usable(self, names: set[str], timeout: float) -> bool:
        found = self.topics(names)
        with suppress(UnavailableError):
            if len(found) == len(names):
                ends = self._ask_offsets(partitions_in(found), _admin.OffsetSpec.latest(), timeout)
                return None not in ends.values()
        return False

    def delete_topics(self, names: Collection[str]) -> None:
        if names:
            answers = self._context.admin.delete_topics(sorted(set(names)), request_timeout=_CHANGE_SECONDS)
            for name, answer in answers.items():
                self._await(answer, f"delete topic {name!r}", MISSING)
            _wait_until(lambda: not self.topics(names), "Kafka still lists the deleted topics")

    def start_offsets(self, partitions: Collection[Partition], timeout: float = 10.0) -> dict[Partition, int]:
        return self._offsets(partitions, _admin.OffsetSpec.earliest(), timeout)

    def end_offsets(
        self, partitions: Collection[Partition], timeout: float = 10.0, *, stable: bool = False
    ) -> dict[Partition, int]:
        return self._offsets(partitions, _admin.OffsetSpec.latest(), timeout, stable)

    def offsets_at(self, partitions: Collection[Partition], time: int) -> dict[Partition, int]:
        # The ends come first: a record that arrives between the two questions must not be passed over.
        ends = self.end_offsets(partitions)
        found = self._offsets(partitions, _admin.OffsetSpec.for_timestamp(max(time, 0)), 10.0)
        return {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}

    def _offsets(
        self, partitions: Collection[Partition], spec: object, timeout: float, stable: bool = False
    ) -> dict[Partition, int]:
        def ask(left: float) -> dict[Partition, int | None]:
            began = time.monotonic()
            try:
                return self._ask_offsets(partitions, spec, left, stable)
            except UnavailableError:
                # After an election the admin client keeps the old leader's epoch until it describes the topic.
                self.topics({partition.topic for partition in partitions}, max(began + left - time.monotonic(), 0.01))
                raise

        answers = _persist(ask, timeout)
        offsets = {partition: offset for partition, offset in answers.items() if offset is not None}
        if len(offsets) < len(answers):
            raise self._not_found(partitions, timeout)
        return offsets

    def _ask_offsets(
        self, partitions: Collection[Partition], spec: Any, timeout: float, stable: bool = False
    ) -> dict[Partition, int | None]:
        if not partitions:
            return {}
        answers = self._context.admin.list_offsets(
            {TopicPartition(*partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED,
            request_timeout=timeout,
        )
        # By time, -1 says that no record is that late.
        offsets, lowest = {}, -1 if hasattr(spec, "timestamp") else 0
        for asked, answer in answers.items():
            found = self._await(answer, f"look up offsets in topic {asked.topic!r}", _NO_LEADER)
            if found is not None and found.offset < lowest:
                # A leader that did not answer in time comes back as a success with no offset.
                raise UnavailableError(f"the leader of {asked.topic!r} partition {asked.partition} gave no offset")
            offsets[Partition(asked.topic, asked.partition)] = None if found is None else found.offset
        return offsets

    def _not_found(self, partitions: Collection[Partition], timeout: float) -> RejectedError | UnavailableError:
        topics = self.topics({partition.topic for partition in partitions}, timeout)
        for topic, number in partitions:
            if topic not in topics:
                return missing_topic(topic)
            if number >= topics[topic].partitions:
                return RejectedError(f"topic {topic!r} has no partition {number}")
        return UnavailableError("could not look up offsets: a partition has no leader")

    def purge(self, below: Mapping[Partition, int], timeout: float = 10.0) -> None:
        # To Kafka, a negative offset means "everything".
        if wanted := [TopicPartition(*partition, offset) for partition, offset in below.items() if offset > 0]:
            answers = self._context.admin.delete_records(wanted, request_timeout=timeout, operation_timeout=timeout)
            for asked, answer in answers.items():
                if self._await(answer, f"purge topic {asked.topic!r}", _NO_LEADER) is None:
                    raise self._not_found(below, timeout)

    def committed(
        self, group: str, partitions: Collection[Partition], timeout: float = 10.0
    ) -> dict[Partition, GroupOffset]:
        if not partitions:
            return {}
        with self._offsets_lock:
            consumer = self._offset_client(group)
            try:
                found = consumer.committed([TopicPartition(*partition) for partition in partitions], timeout)
                error = next((p.error for p in found if p.error is not None), None)
            except KafkaException as exception:
                error = exception.args[0]
            # A missing ACL on the group shows only here. The look-up itself just times out.
            while (event := consumer.poll(0)) is not None:
                if error is not None and (told := event.error()) == KafkaError.GROUP_AUTHORIZATION_FAILED:
                    error = told
        if error is not None:
            raise self._context.translate(error, f"read the offsets of group {group!r}")
        return {
            Partition(p.topic, p.partition): GroupOffset(p.offset, p.metadata or "") for p in found if p.offset >= 0
        }

    def _offset_client(self, group: str) -> Consumer:
        # Only a read-committed consumer waits for offsets that an open transaction holds. The admin client drops them.
        if group not in self._offset_clients:
            fixed = {"group.id": group, "isolation.level": "read_committed", "enable.auto.commit": False}
            self._offset_clients[group] = self._context.open(Consumer, "consumer", {}, fixed)
        return self._offset_clients[group]

    def members(self, group: str, timeout: float = 10.0) -> list[MemberInfo]:
        found = self._ask_coordinator(_admin.AdminClient.describe_consumer_groups, "describe", group, timeout)
        members = [] if found is None else found.members
        return present_members(members, lambda held: self.committed(group, held, timeout))

    def stable_members(self, group: str, timeout: float = 10.0) -> list[MemberInfo] | None:
        found = self._ask_coordinator(_admin.AdminClient.describe_consumer_groups, "describe", group, timeout)
        if found is None or not found.members:
            return []
        return present_members(found.members, lambda _: {}) if found.state == ConsumerGroupState.STABLE else None

    def fence(self, transactional_id: str) -> None:
        def take_the_id() -> None:
            # The admin client has no call for this. A writer fences its predecessor as it opens.
            try:
                KafkaWriter(self._context, 0, transactional_id, _FENCE_SECONDS, None).close()
            except BrokerError as error:
                log.info("could not end the transaction of %r, so it has to time out: %s", transactional_id, error)

        threading.Thread(target=take_the_id, name="thalweg-kafka-fence", daemon=True).start()

    def delete_group(self, group: str) -> None:
        self._ask_coordinator(_admin.AdminClient.delete_consumer_groups, "delete", group, _CHANGE_SECONDS)

    def _ask_coordinator(self, request: Callable[..., Any], verb: str, group: str, timeout: float) -> Any:
        """Returns the answer to a request about a group, or `None` if there is no such group."""

        def ask(left: float) -> Any:
            return self._await(self._groups.ask(request, group, left), f"{verb} group {group!r}", _NO_GROUP)

        return _persist(ask, timeout, _FIRST_GROUP_TRY)

    def throttled(self) -> Throttled:
        return self._context.throttling.total

    def unreachable_for(self) -> float:
        self._context.watch()
        since = self._context.health.down_since
        return 0.0 if since is None else time.monotonic() - since

    def close(self) -> None:
        with self._offsets_lock:
            while self._offset_clients:
                returns_within(CLOSE_SECONDS, self._offset_clients.popitem()[1].close)
        self._groups.close()
        self._context.close()

    def _await(self, answer: Future[Any], doing: str, harmless: Collection[int] = ()) -> Any:
        """Waits for an admin request until its own time-out. Returns its answer, or `None` for a harmless error."""
        failure = answer.exception()
        self._context.admin.poll(0)
        if not isinstance(failure, KafkaException):
            return answer.result()
        if failure.args[0].code() in harmless:
            return None
        raise self._context.translate(failure.args[0], doing)


def _rights(described: Any) -> frozenset[str] | None:
    operations = described and described.authorized_operations
    return frozenset(each.name.title().replace("_", "") for each in operations) if operations else None


def _persist(ask: Callable[[float], Answer], timeout: float, one_try: float = math.inf) -> Answer:
    """Asks until the time is up. The admin client gives up at once on a leader or coordinator that is moving."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return ask(min(timeout, one_try))
        except UnavailableError:
            one_try *= 2
            timeout = deadline - time.monotonic() - _PAUSE_SECONDS
            if timeout < _PAUSE_SECONDS:
                raise
            time.sleep(_PAUSE_SECONDS)


def _wait_until(condition: Callable[[], bool], otherwise: str) -> None:
    began, told = time.monotonic(), False
    while not condition():
        waited = time.monotonic() - began
        if waited > _TELL_AFTER and not told:
            log.info("%s after %.0f s; waiting", otherwise, waited)
            told = True
        if waited > _CHANGE_SECONDS:
            raise UnavailableError(f"{otherwise} after {_CHANGE_SECONDS:g} s; check that all brokers are running")
        time.sleep(0.02)
