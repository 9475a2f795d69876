"""Everything that thalweg asks of Kafka. Time-outs are in seconds, and all errors come from `thalweg.broker.errors`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, NamedTuple, Protocol

from thalweg.core.batch import Headers
from thalweg.core.sizes import size_of

_NO_IDS: Final = ("A" * 22, "None", "")
"""How an id of all zeros and an absent one are spelt, in manifests too."""


class Partition(NamedTuple):
    topic: str
    number: int


class TopicInfo(NamedTuple):
    """The identity of an existing topic, and its partition count."""

    id: str
    """The id changes when the topic is deleted and created again."""
    partitions: int

    @property
    def has_id(self) -> bool:
        """False before Kafka 2.8, and on older Redpanda."""
        return self.id not in _NO_IDS

    def may_be(self, other: "TopicInfo") -> bool:
        """Whether both may be the same topic. An upgrade of the cluster gives an id to a topic that had none."""
        return self.id == other.id or not (self.has_id and other.has_id)


class TopicFacts(NamedTuple):
    """How many copies a topic has, and what this client may do with it."""

    copies: int
    rights: frozenset[str] | None
    """ACL operations, such as "DescribeConfigs", or `None` if the cluster does not tell."""


def partitions_in(topics: Mapping[str, TopicInfo]) -> list[Partition]:
    """Returns every partition of the topics that `Broker.topics` found."""
    return [Partition(name, number) for name, topic in topics.items() for number in range(topic.partitions)]


@dataclass(frozen=True)
class NewTopic:
    """A request to create a topic."""

    name: str
    partitions: int
    config: Mapping[str, str] = field(default_factory=dict)
    replication: int | None = None
    """`None` takes the broker's default."""


class GroupOffset(NamedTuple):
    """The next offset that a group will read in a partition, with the text that was committed beside it."""

    offset: int
    metadata: str = ""


class MemberInfo(NamedTuple):
    """One member of a consumer group as the coordinator describes it, with the partitions that it holds."""

    client_id: str
    instance_id: str | None
    partitions: frozenset[int]


class Generation(NamedTuple):
    """A member's place in one generation of its group. Each rebalance gives it another."""

    member_id: str
    """It is new after each eviction, and never comes back."""
    token: object


class Throttled(NamedTuple):
    """The seconds for which brokers have held clients back because of quotas, added up over all requests."""

    writes: float = 0.0
    others: float = 0.0


@dataclass(slots=True)
class Records:
    """Records of one topic, as parallel lists."""

    keys: list[bytes | None]
    values: list[bytes | None]
    timestamps: list[int]
    """-1 for a record that has none."""
    headers: list[Headers | None] | None = None
    """`None` when no record has any. Those of a record with a repeated name or a null value are a `HeaderList`."""


@dataclass
class Fetched:
    """One or more consecutive committed records of one partition."""

    partition: Partition
    offsets: list[int]
    records: Records

    @cached_property
    def size(self) -> int:
        """The bytes in the records' keys, values and headers."""
        return size_of(self.records.keys, self.records.values, self.records.headers)

    def part(self, start: int, stop: int) -> "Fetched":
        part, old = slice(start, stop), self.records
        records = Records(old.keys[part], old.values[part], old.timestamps[part], old.headers and old.headers[part])
        return Fetched(self.partition, self.offsets[part], records)


class Reader(Protocol):
    """A consumer of committed records from the partitions that it is given. It joins no group and never commits."""

    def assign(self, offsets: Mapping[Partition, int], *, bare: bool = False) -> None:
        """Adds partitions, to be read from these offsets.

        The records of a `bare` partition come without their timestamps and headers, and cost less.
        """

    def unassign(self, partitions: Collection[Partition]) -> None:
        """Drops partitions, and whatever was fetched ahead for them."""

    def read(self, limit: int, timeout: float) -> list[Fetched]:
        """Returns at most `limit` records, and waits only while there are none. In an outage it returns an empty list.

        It may raise `OutOfRangeError` or `RejectedError`, but loses no record in doing so.
        """

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Returns the offset of each partition below which `read` has returned everything.

        A position moves past transaction markers, aborted records and batches that compaction has emptied too.
        """

    def known_end(self, partition: Partition) -> int | None:
        """Returns the partition's high-water mark as of the last fetch, without asking the broker."""

    def close(self) -> None: ...


class Listener(Protocol):
    """Hears which partitions a member holds. `Member.poll` and `Member.close` call it, and pass on what it raises."""

    def on_assigned(self, partitions: set[int]) -> None:
        """The member now holds these partitions, beside any that it held before."""

    def on_revoked(self, partitions: set[int]) -> None:
        """The member must give up these partitions. It holds them until this call returns, so it may still commit."""

    def on_lost(self, partitions: set[int]) -> None:
        """The member has lost these partitions. Another may hold them already, so it must commit nothing."""


class Member(Protocol):
    """A member of a consumer group, with cooperative and sticky assignment. It holds partitions but reads none."""

    def poll(self) -> None:
        """Tells the listener what has happened since the last call, without waiting.

        It raises `RejectedError` if another member has joined with the same instance id.
        """

    def generation(self) -> Generation | None:
        """Returns the latest generation that the member has joined, or `None` while it knows that it is in none.

        A member that holds no partition is told of its eviction in no other way than by its next `member_id`.
        """

    def commit(self, offsets: Mapping[Partition, GroupOffset]) -> None:
        """Commits offsets outside a transaction. Raises `AbortError` if the group has moved on to a new generation."""

    def close(self, *, for_good: bool = False) -> None:
        """Leaves the group, within a few seconds even in an outage.

        Unless it leaves `for_good`, a static member keeps its partitions until its session times out.
        """


class BackgroundSteps(Protocol):
    """Steps that are taken in order while the caller does other work, until one of them raises."""

    def has_ended(self) -> bool:
        """Returns at once whether `wait` would."""

    def wait(self) -> None:
        """Blocks until the steps have ended. If one of them raised, every call raises that."""


class Writer(Protocol):
    """An idempotent producer. One with a transactional id may send only between `begin` and `commit` or `abort`."""

    def begin(self) -> None:
        """Begins a transaction, if the writer has a transactional id."""

    def send(self, topic: str, records: Records, partition: int | None = None, *, track: bool = False) -> None:
        """Queues records in order, and waits while the queue is full. `flush` reports what fails later.

        With no `partition`, each goes where Java's default partitioner would put its key.
        With `track`, which needs a `partition`, the next `flush` reports the offset of the last one.
        """

    def flush(self) -> dict[Partition, int]:
        """Waits until all that was sent is stored, and gives the last tracked offset of each partition.

        If a record was not stored it raises `AbortError`, `WriterLostError` or `RejectedError`, and never hangs.
        In a transaction, it may be left to `send_offsets` or `commit` to raise that.
        """

    def send_offsets(
        self, offsets: Mapping[Partition, GroupOffset], member: Member, generation: Generation | None = None
    ) -> None:
        """Adds group offsets to the transaction, under the given generation or else the member's latest.

        Raises `AbortError` if the group has moved on from that generation.
        """

    def commit(self) -> None:
        """Commits the transaction. After `UnavailableError` the outcome is unknown: call it again, and do not abort."""

    def in_background(self, steps: Sequence[Callable[[], object]]) -> BackgroundSteps:
        """Lends a transactional writer to these steps. Until they have ended, the caller may only `close` it."""

    def abort(self) -> None:
        """Drops the records that are still queued, and aborts the transaction if one is open."""

    def close(self) -> None:
        """Returns promptly, dropping what is queued. An open transaction is left to time out."""


@dataclass(frozen=True)
class GroupConfig:
    """The settings with which a member joins a consumer group."""

    group: str
    topic: str
    """The topic whose partitions the group shares out."""
    client_id: str
    session_timeout: float
    poll_timeout: float
    instance_id: str | None = None
    """A member that has an instance id is static, so it can restart without a rebalance."""


class Broker(Protocol):
    """A Kafka cluster. It opens clients, and answers questions about topics, offsets and groups.

    A call that gets no answer in time raises `UnavailableError`. The calls that open no client are thread-safe.
    """

    def reader(self, buffer_bytes: int) -> Reader:
        """Opens a reader that fetches at most `buffer_bytes` ahead."""

    def writer(
        self,
        buffer_bytes: int,
        transactional_id: str | None = None,
        timeout: float = 10.0,
        batch_bytes: int | None = None,
        *,
        idempotent: bool = True,
        tracks: bool = True,
    ) -> Writer:
        """Opens a writer. `timeout` bounds each transaction or delivery, and `batch_bytes` each batch of records.

        The previous writer with the same transactional id is fenced, and its open transaction is ended.
        One that is not `idempotent` may store a record twice, but its first record does not wait for a producer id.
        Unless it `tracks`, no `send` may ask to, and each record costs less.
        """

    def join(self, config: GroupConfig, listener: Listener) -> Member:
        """Starts to join a consumer group. The listener hears of the assignment in a later `Member.poll`."""

    def topic_names(self, timeout: float = 10.0) -> set[str]: ...

    def topics(self, names: Collection[str], timeout: float = 10.0) -> dict[str, TopicInfo]:
        """Describes those of the named topics that exist."""

    def topic_config(self, name: str, timeout: float = 10.0) -> dict[str, str]: ...

    def create_topics(self, topics: Sequence[NewTopic]) -> None:
        """Creates the topics that do not exist yet, and returns once all of them can be used."""

    def validate_topic(self, topic: NewTopic) -> None:
        """Raises what `create_topics` would, such as `TopicRefusedError`, but creates nothing."""

    def topic_facts(self, name: str) -> TopicFacts: ...

    def group_rights(self, group: str) -> frozenset[str] | None:
        """Returns the ACL operations that this client may do on a group, or `None` if the cluster does not tell."""

    def broker_config(self) -> dict[str, str]:
        """Returns the settings of one broker, which hold the defaults for new topics."""

    def broker_count(self) -> int:
        """Returns how many brokers are up."""

    def delete_topics(self, names: Collection[str]) -> None:
        """Deletes those of the named topics that exist, and returns once all of them are gone."""

    def start_offsets(self, partitions: Collection[Partition], timeout: float = 10.0) -> dict[Partition, int]: ...

    def end_offsets(
        self, partitions: Collection[Partition], timeout: float = 10.0, *, stable: bool = False
    ) -> dict[Partition, int]:
        """Returns the high-water marks, which include open transactions, or with `stable` the last stable offsets."""

    def offsets_at(self, partitions: Collection[Partition], time: int) -> dict[Partition, int]:
        """Returns each partition's first offset with a timestamp of `time` or later, or else its end offset."""

    def purge(self, below: Mapping[Partition, int], timeout: float = 10.0) -> None:
        """Deletes the records under these offsets. Raises `MissingTopicError` if a broker lacks one of the topics."""

    def committed(
        self, group: str, partitions: Collection[Partition], timeout: float = 10.0
    ) -> dict[Partition, GroupOffset]:
        """Returns the group's offset for each partition that has one.

        It raises `UnavailableError` while an open transaction holds one of those offsets.
        """

    def members(self, group: str, timeout: float = 10.0) -> list[MemberInfo]: ...

    def stable_members(self, group: str, timeout: float = 10.0) -> list[MemberInfo] | None:
        """Returns the members of the group's present generation, or `None` during a rebalance.

        A static member that has restarted may show its first client id.
        """

    def fence(self, transactional_id: str) -> None:
        """Starts to fence the writer with this id, and to abort its open transaction. It neither waits nor fails."""

    def delete_group(self, group: str) -> None:
        """Deletes a group's offsets, if it has any. Raises `RejectedError` while the group has members."""

    def unreachable_for(self) -> float:
        """Returns for how many seconds all brokers have been down, or 0 if one is up. It sends no request."""

    def throttled(self) -> Throttled:
        """Returns the total for all the clients that this has opened. It sends no request."""

    def close(self) -> None: ...
