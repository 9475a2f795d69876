"""The broker interface over a cluster in memory, and the controls that tests have over it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from thalweg.broker.errors import RejectedError, TopicRefusedError, UnavailableError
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
)
from thalweg.broker.memory.cluster import MemoryCluster
from thalweg.broker.memory.log import Log, MemoryTopic, Written
from thalweg.broker.memory.member import MemoryMember
from thalweg.broker.memory.process import ClientProcess, Hook, call
from thalweg.broker.memory.reader import MemoryReader
from thalweg.broker.memory.writer import MemoryWriter
from thalweg.core.clock import Clock


class _View:
    """The `Broker` interface on a `MemoryCluster`, as one client process sees it."""

    def __init__(self, cluster: MemoryCluster, name: str) -> None:
        self._cluster = cluster
        self._process = ClientProcess(name, cluster.catch_up)

    @call("broker.reader")
    def reader(self, buffer_bytes: int) -> MemoryReader:
        return MemoryReader(self._cluster, self._process)

    @call("broker.writer")
    def writer(
        self,
        buffer_bytes: int,
        transactional_id: str | None = None,
        timeout: float = 10.0,
        batch_bytes: int | None = None,
        *,
        idempotent: bool = True,
        tracks: bool = True,
    ) -> MemoryWriter:
        if transactional_id is not None:
            self._process.require_network()
        return MemoryWriter(self._cluster, self._process, transactional_id, timeout)

    @call("broker.join")
    def join(self, config: GroupConfig, listener: Listener) -> MemoryMember:
        return MemoryMember(self._cluster, self._process, config, listener)

    @call("broker.topic_names", remote=True)
    def topic_names(self, timeout: float = 10.0) -> set[str]:
        return set(self._cluster.topics)

    @call("broker.topics", remote=True)
    def topics(self, names: Collection[str], timeout: float = 10.0) -> dict[str, TopicInfo]:
        topics = self._cluster.topics
        return {name: TopicInfo(topics[name].id, len(topics[name].logs)) for name in names if name in topics}

    @call("broker.topic_config", remote=True)
    def topic_config(self, name: str, timeout: float = 10.0) -> dict[str, str]:
        return dict(self._cluster.topic(name).config)

    @call("broker.create_topics", remote=True)
    def create_topics(self, topics: Sequence[NewTopic]) -> None:
        cluster = self._cluster
        for topic in topics:
            _validate(topic)
            if topic.name not in cluster.topics:
                cluster.topics_created += 1
                topic_id = f"topic-{cluster.topics_created}"
                cluster.topics[topic.name] = MemoryTopic(topic_id, topic.partitions, topic.config)

    @call("broker.validate_topic", remote=True)
    def validate_topic(self, topic: NewTopic) -> None:
        _validate(topic)

    @call("broker.topic_facts", remote=True)
    def topic_facts(self, name: str) -> TopicFacts:
        self._cluster.topic(name)
        return TopicFacts(1, None)

    def group_rights(self, group: str) -> frozenset[str] | None:
        return None

    def broker_config(self) -> dict[str, str]:
        return {"default.replication.factor": "1"}

    def broker_count(self) -> int:
        return 1

    @call("broker.delete_topics", remote=True)
    def delete_topics(self, names: Collection[str]) -> None:
        for name in names:
            self._cluster.topics.pop(name, None)
        for group in self._cluster.groups.values():
            group.offsets = {p: offset for p, offset in group.offsets.items() if p.topic not in names}

    @call("broker.start_offsets", remote=True)
    def start_offsets(self, partitions: Collection[Partition], timeout: float = 10.0) -> dict[Partition, int]:
        return {partition: log.start for partition, log in self._logs(partitions)}

    @call("broker.end_offsets", remote=True)
    def end_offsets(
        self, partitions: Collection[Partition], timeout: float = 10.0, *, stable: bool = False
    ) -> dict[Partition, int]:
        return {partition: log.stable_end if stable else log.end for partition, log in self._logs(partitions)}

    @call("broker.offsets_at", remote=True)
    def offsets_at(self, partitions: Collection[Partition], time: int) -> dict[Partition, int]:
        return {
            partition: next((entry.offset for entry in log.entries if entry.record.timestamp >= time), log.end)
            for partition, log in self._logs(partitions)
        }

    @call("broker.purge", remote=True)
    def purge(self, below: Mapping[Partition, int], timeout: float = 10.0) -> None:
        for partition, log in self._logs(below):
            if not self._cluster.topic(partition.topic).has_policy("delete"):
                raise RejectedError(f"cannot purge {partition.topic!r}: it is compacted")
            if below[partition] > log.end:
                raise RejectedError(f"cannot purge {partition.topic!r} past its end")
            log.purge(below[partition])

    @call("broker.committed", remote=True)
    def committed(
        self, group: str, partitions: Collection[Partition], timeout: float = 10.0
    ) -> dict[Partition, GroupOffset]:
        for transaction in self._cluster.transactions.values():
            if any((group, partition) in transaction.offsets for partition in partitions):
                raise UnavailableError(f"an open transaction holds offsets of group {group!r}")
        offsets = self._cluster.group(group).offsets
        return {partition: offsets[partition] for partition in partitions if partition in offsets}

    @call("broker.members", remote=True)
    def members(self, group: str, timeout: float = 10.0) -> list[MemberInfo]:
        members = self._cluster.group(group).members
        return [MemberInfo(m.config.client_id, m.config.instance_id, frozenset(m.owned)) for m in members]

    @call("broker.stable_members", remote=True)
    def stable_members(self, group: str, timeout: float = 10.0) -> list[MemberInfo] | None:
        found = self._cluster.group(group)
        if found.rebalancing and found.members:
            return None
        return [
            MemberInfo(m.config.client_id, m.config.instance_id, frozenset(m.owned - m.to_revoke))
            for m in found.members
        ]

    @call("broker.fence")
    def fence(self, transactional_id: str) -> None:
        if self._process.cut_off_at is None:
            self._cluster.fence(transactional_id)

    @call("broker.delete_group", remote=True)
    def delete_group(self, group: str) -> None:
        if self._cluster.group(group).members:
            raise RejectedError(f"cannot delete group {group!r}: it has members")
        self._cluster.group(group).offsets.clear()

    def throttled(self) -> Throttled:
        return Throttled()

    def unreachable_for(self) -> float:
        since = self._process.cut_off_at
        return 0.0 if since is None else self._cluster.clock.elapsed() - since

    def close(self) -> None:
        """There is nothing to release."""

    def _logs(self, partitions: Collection[Partition]) -> list[tuple[Partition, Log]]:
        return [(partition, self._cluster.log(partition)) for partition in partitions]


class MemoryConnection(_View):
    """The `Broker` of one simulated process, which a test can kill, freeze, disconnect or intercept."""

    def set_hook(self, hook: Hook | None) -> None:
        """Runs `hook` before each call, and after each that succeeds. The hook may raise, or run other processes."""
        self._process.hook = hook

    def hold_sends(self, hold: bool = True) -> None:
        """Keeps what is sent in the writer's queue until a flush, so that a crash loses it."""
        self._process.holds_sends = hold

    def delay_background(self, polls: Callable[[], int]) -> None:
        """Keeps commits in flight: each step of one, and the news of its end, waits until asked for so many times."""
        self._process.background_delay = polls

    def kill(self) -> None:
        """Stops the heartbeats and closes nothing. After this `close` does nothing, and other calls raise `Killed`."""
        self._process.killed = True
        self._update_heartbeats()

    def freeze(self) -> None:
        """Stops the process's heartbeats until `thaw`, as SIGSTOP would."""
        self._process.frozen = True
        self._update_heartbeats()

    def thaw(self) -> None:
        self._process.frozen = False
        self._update_heartbeats()

    def disconnect(self) -> None:
        """Lets the process run on, but keeps it from reaching any broker until `reconnect`."""
        if self._process.cut_off_at is None:
            self._process.cut_off_at = self._cluster.clock.elapsed()
        self._update_heartbeats()

    def reconnect(self) -> None:
        self._process.cut_off_at = None
        self._update_heartbeats()

    def _update_heartbeats(self) -> None:
        process = self._process
        self._cluster.catch_up()
        if not (process.killed or process.frozen or process.cut_off_at is not None):
            process.silent_since = None
            for group in self._cluster.groups.values():
                group.finish_rebalance()
        elif process.silent_since is None:
            process.silent_since = self._cluster.clock.elapsed()


class MemoryBroker(_View):
    """The `Broker` of a new, empty cluster in memory. Its time-outs follow `clock`, and retention deletes nothing.

    With `exact_timestamps`, it stores timestamps of 0 and below as they are sent, which librdkafka cannot do.
    """

    def __init__(self, clock: Clock, *, exact_timestamps: bool = False) -> None:
        super().__init__(MemoryCluster(clock, exact_timestamps), "main")

    def connect(self, name: str) -> MemoryConnection:
        """Returns a connection to this cluster for a new simulated process."""
        return MemoryConnection(self._cluster, name)

    def written(self, topic: str) -> list[Written]:
        """Returns every committed record in the order of writing, even if it has since been compacted or purged."""
        return [entry.record for entry in self._cluster.topic(topic).history if entry.committed]

    def compact(self, *, drop_tombstones: bool = False) -> None:
        """Cleans every compacted topic. Tombstones go once they are `delete.retention.ms` old, or now if told to."""
        self._cluster.catch_up()
        for topic in self._cluster.topics.values():
            if topic.has_policy("compact"):
                life = int(topic.config["delete.retention.ms"])
                expired = self._cluster.clock.now() - life if life >= 0 else -math.inf
                for log in topic.logs:
                    log.compact(math.inf if drop_tombstones else expired)

    def configure(self, topic: str, config: Mapping[str, str]) -> None:
        self._cluster.topic(topic).config.update(config)

    def add_partitions(self, topic: str, total: int) -> None:
        logs = self._cluster.topic(topic).logs
        logs.extend(Log() for _ in range(total - len(logs)))
        for group in self._cluster.groups.values():
            if any(member.config.topic == topic for member in group.members):
                group.rebalance()

    def set_offsets(self, group: str, offsets: Mapping[Partition, GroupOffset | None]) -> None:
        """Moves a group's offsets from outside. `None` expires one."""
        merged = {**self._cluster.group(group).offsets, **offsets}
        self._cluster.group(group).offsets = {p: offset for p, offset in merged.items() if offset is not None}


def _validate(topic: NewTopic) -> None:
    if topic.partitions < 1:
        raise TopicRefusedError(f"cannot create topic {topic.name!r}: it needs at least one partition")
