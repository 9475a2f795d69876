"""An idempotent, and perhaps transactional, writer to the logs in memory."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from itertools import repeat
from typing import NamedTuple

from thalweg.broker.errors import (
    AbortError,
    BrokerError,
    FencedError,
    RecordRefusedError,
    RejectedError,
    WriterLostError,
)
from thalweg.broker.interface import Generation, GroupOffset, Member, Partition, Records
from thalweg.broker.limits import TopicLimits, check_metadata, sizes_over, storable_timestamps
from thalweg.broker.memory.background import PolledBackground
from thalweg.broker.memory.cluster import MemoryCluster
from thalweg.broker.memory.log import LogEntry, Transaction, Written
from thalweg.broker.memory.member import MemoryMember
from thalweg.broker.memory.process import ClientProcess, call
from thalweg.broker.partitioner import partition_for
from thalweg.core.errors import ThalwegError


class _Send(NamedTuple):
    topic: str
    records: Records
    partition: int | None
    track: bool


class MemoryWriter:
    """A `Writer` that appends records as they are sent, unless its process is disconnected or holds its sends."""

    def __init__(
        self, cluster: MemoryCluster, process: ClientProcess, transactional_id: str | None, timeout: float
    ) -> None:
        self._cluster = cluster
        self._process = process
        self._id = transactional_id
        self._timeout = timeout
        self._epoch = 0 if transactional_id is None else cluster.fence(transactional_id)
        self._queue: list[_Send] = []
        self._tracked: dict[Partition, int] = {}
        self._failure: BrokerError | None = None
        self._begun = False
        self._outcome_unknown = False
        self._keyless = 0
        self._background: PolledBackground | None = None

    @call("writer.begin")
    def begin(self) -> None:
        if self._id is not None and (self._begun or self._outcome_unknown):
            raise WriterLostError("a transaction was begun before the last one had ended")
        self._begun = True

    @call("writer.send")
    def send(self, topic: str, records: Records, partition: int | None = None, *, track: bool = False) -> None:
        self._require_begun()
        if not records.keys:
            return
        self._cluster.log(Partition(topic, partition or 0))
        timestamps = list(records.timestamps)
        if not self._cluster.exact_timestamps:
            timestamps = [timestamp or self._cluster.clock.now() for timestamp in storable_timestamps(timestamps)]
        sent = Records(
            list(records.keys),
            list(records.values),
            timestamps,
            records.headers and [copy(headers) if headers else None for headers in records.headers],
        )
        self._queue.append(_Send(topic, sent, partition, track))
        if not self._process.holds_sends and self._process.cut_off_at is None:
            self._deliver()

    @call("writer.flush")
    def flush(self) -> dict[Partition, int]:
        self._flush()
        tracked, self._tracked = self._tracked, {}
        return tracked

    def send_offsets(
        self, offsets: Mapping[Partition, GroupOffset], member: Member, generation: Generation | None = None
    ) -> None:
        assert isinstance(member, MemoryMember)
        # The generation is read first, as a real client does, so that a rebalance can overtake the request.
        self._send_offsets(offsets, member, generation or member.generation())

    @call("writer.send_offsets", remote=True)
    def _send_offsets(
        self, offsets: Mapping[Partition, GroupOffset], member: MemoryMember, generation: Generation | None
    ) -> None:
        self._require_begun()
        check_metadata(offsets)
        if not offsets:
            return
        transaction = self._transaction()
        if transaction is None:
            raise WriterLostError("offsets were sent to a writer that has no transactions")
        try:
            self._cluster.group(member.config.group).validate(generation)
        except AbortError as error:
            self._failure = error
            raise
        transaction.offsets.update({(member.config.group, p): offset for p, offset in offsets.items()})

    def commit(self) -> None:
        if not self._outcome_unknown:
            self._require_begun()
        self._outcome_unknown = self._id is not None
        self._commit()
        self._outcome_unknown = False

    @call("writer.commit")
    def _commit(self) -> None:
        try:
            self._flush()
        except BrokerError:
            self._outcome_unknown = False
            raise
        self._end(commit=True)

    def in_background(self, steps: Sequence[Callable[[], object]]) -> PolledBackground:
        self._require_not_lent()
        self._background = PolledBackground(steps, lambda: self._process.background_delay())
        return self._background

    @call("writer.abort")
    def abort(self) -> None:
        self._require_not_lent()
        if self._outcome_unknown:
            raise WriterLostError("a transaction whose commit is under way cannot be aborted")
        self._queue.clear()
        if self._begun:
            self._end(commit=False)
        self._failure = None

    def close(self) -> None:
        self._queue.clear()

    def _end(self, *, commit: bool) -> None:
        if self._id is not None:
            self._process.require_network()
            self._require_epoch()
            self._cluster.end_transaction(self._id, commit=commit)
        self._begun = False
        self._tracked = {}

    def _require_not_lent(self) -> None:
        """A real writer would not notice, and which transaction the call ended up in would be a matter of luck."""
        if self._background is not None and self._background.is_between_steps:
            raise ThalwegError("a writer was used while it was lent to other steps. This is a bug in thalweg")

    def _require_begun(self) -> None:
        self._require_not_lent()
        if self._id is not None and not self._begun:
            raise WriterLostError("no transaction has been begun")

    def _require_epoch(self) -> None:
        if self._id is not None and self._cluster.epochs[self._id] != self._epoch:
            raise FencedError(f"writer {self._id!r} is fenced: its transaction timed out, or another took its id")

    def _transaction(self) -> Transaction | None:
        """The open transaction. As in Kafka, its time starts to run with the first thing that is added to it."""
        if self._id is None:
            return None
        self._require_epoch()
        if self._id not in self._cluster.transactions:
            self._cluster.transactions[self._id] = Transaction(self._cluster.clock.elapsed() + self._timeout)
        return self._cluster.transactions[self._id]

    def _flush(self) -> None:
        if self._queue and self._process.cut_off_at is not None:
            self._failure = self._failure or AbortError("records timed out: no broker can be reached")
        self._deliver()
        if self._failure is not None:
            raise self._failure

    def _deliver(self) -> None:
        queue, self._queue = self._queue, []
        if self._failure is None:
            try:
                for send in queue:
                    self._append(send)
            except (RejectedError, WriterLostError) as error:
                self._failure = error

    def _append(self, send: _Send) -> None:
        topic = self._cluster.topic(send.topic)
        transaction = self._transaction()
        now = self._cluster.clock.now()
        records = send.records
        if topic.config["message.timestamp.type"] == "LogAppendTime":
            records.timestamps = [now] * len(records.keys)
        _validate(send.topic, TopicLimits.of(topic.config), records, now)
        rows = zip(records.keys, records.values, records.timestamps, records.headers or repeat(None), strict=False)
        for key, value, timestamp, headers in rows:
            number = self._place(key, len(topic.logs)) if send.partition is None else send.partition
            log = topic.logs[number]
            entry = LogEntry(log.end, Written(number, log.end, key, value, timestamp, headers), transaction, now)
            log.append(entry)
            topic.history.append(entry)
        if send.track:
            self._tracked[Partition(send.topic, number)] = entry.offset

    def _place(self, key: bytes | None, partitions: int) -> int:
        if key is not None:
            return partition_for(key, partitions)
        self._keyless += 1
        return (self._keyless - 1) % partitions


def _validate(name: str, limits: TopicLimits, records: Records, now: int) -> None:
    if sizes_over(limits.largest, records.keys, records.values, records.headers):
        raise RecordRefusedError(name, "size")
    if limits.time_fault(min(records.timestamps), now) or limits.time_fault(max(records.timestamps), now):
        raise RecordRefusedError(name, "timestamp")
    if limits.needs_key and None in records.keys:
        raise RecordRefusedError(name, "invalid")
