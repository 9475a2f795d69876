"""A producer, with its errors sorted by the recovery that they need."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import length_hint
from typing import Any, Final

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from thalweg.broker.errors import (
    AbortError,
    BrokerError,
    FencedError,
    RecordRefusedError,
    RejectedError,
    UnavailableError,
    WriterLostError,
    missing_topic,
)
from thalweg.broker.interface import Generation, GroupOffset, Member, Partition, Records
from thalweg.broker.kafka.background import BackgroundThread
from thalweg.broker.kafka.codes import ACL_NEEDED, FENCED, MISSING, RECORD_FAULTS
from thalweg.broker.kafka.context import ClientContext, log
from thalweg.broker.kafka.deadline import CLOSE_SECONDS, returns_within
from thalweg.broker.kafka.end_watch import EndWatch
from thalweg.broker.kafka.member import KafkaMember, to_kafka
from thalweg.broker.limits import USUAL_BATCH, storable_timestamps
from thalweg.core.headers import has_lists, pairs_of

_MESSAGE_OVERHEAD: Final = 250
"""Roughly the bytes that librdkafka holds for a queued message, beyond its value."""
_SMALLEST_QUEUE: Final = 2 * 2**20
"""Room for the largest record that a broker takes by default."""
_GRACE_SECONDS: Final = 2.0
"""librdkafka looks for records that have timed out once a second."""
_FLUSH_SLICE: Final = 0.1
_ANY_PARTITION: Final = -1
_FOLLOW_ON: Final = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._STATE)
"""What records get when their transaction has failed for another reason."""
_REFUSED_BY: Final = re.compile(r"ProduceRequest for (\S+) \[")


class KafkaWriter:
    """A `Writer` made of a librdkafka producer. Once a record has failed, every flush fails until `abort`.

    A transaction cannot commit once it has lost a record, and librdkafka says why. So few of its records ask for a
    delivery report, each of which would need the GIL and would make a flush in the background crawl.
    """

    def __init__(
        self,
        context: ClientContext,
        buffer_bytes: int,
        transactional_id: str | None,
        timeout: float,
        batch_bytes: int | None,
        *,
        idempotent: bool = True,
        tracks: bool = True,
    ) -> None:
        self._context = context
        self._id = transactional_id
        self._timeout = timeout
        self._begun = self._used = self._end_may_recur = False
        self._ends = EndWatch(context.health, context.overrides.get("debug", ""))
        self._partition_counts: dict[str, int] = {}
        self._failure: BrokerError | None = None
        # The last record of each outcome, `None` being success. A dict's own method takes the reports, since
        # confluent-kafka cannot report failures alone while also giving some offsets, and so no Python runs for them.
        self._outcomes: dict[KafkaError | None, Message] = {}
        self._tracked: list[tuple[KafkaError | None, Message]] = []
        self._reporting: set[str] = set()
        """The topics for which a record of this transaction has asked for a report."""

        queue_bytes = min(max(buffer_bytes // 2, _SMALLEST_QUEUE), 2**30)
        timeout_ms = max(round(timeout * 1000), 1000)
        defaults: dict[str, object] = {
            "queue.buffering.max.kbytes": queue_bytes // 1024,
            "queue.buffering.max.messages": queue_bytes // _MESSAGE_OVERHEAD,
            # The topic's own limit on a record decides.
            "message.max.bytes": min(queue_bytes, 10**9),
            "batch.size": USUAL_BATCH,
            # Nobody sees a transaction's records before its commit, but that has to wait for those that still linger.
            "linger.ms": 5 if transactional_id is None else 25,
            "socket.timeout.ms": timeout_ms - 100,
        }
        fixed = {
            "enable.idempotence": idempotent,
            "acks": "all",
            "partitioner": "murmur2_random",
            "message.timeout.ms": timeout_ms,
            "delivery.report.only.error": not tracks,
        }
        asked = context.overrides.get("batch.size", str(USUAL_BATCH))
        if batch_bytes is not None and batch_bytes < (int(asked) if asked.isdecimal() else 2**31):
            fixed["batch.size"] = batch_bytes
        if transactional_id is None:
            fixed["on_delivery"] = self._outcomes.__setitem__
        else:
            fixed |= {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms}
            # Going back to the first addresses after an outage strands `send_offsets`. A new writer does it safely.
            defaults["metadata.recovery.strategy"] = "none"
            fixed |= self._ends.settings()
        self._settings = defaults, fixed
        self._client: Producer | None = None
        self._open()

    def _open(self) -> None:
        self._client = self._context.open(Producer, "producer", *self._settings)
        if self._id is not None:
            try:
                self._producer.init_transactions(max(self._timeout, 5.0))
            except KafkaException as error:
                self.close()
                raise self._context.translate(error.args[0], f"start transactions as {self._id!r}") from None

    @property
    def _producer(self) -> Producer:
        if self._client is None:
            raise WriterLostError("the writer is closed")
        return self._client

    def begin(self) -> None:
        if self._id is not None:
            if self._end_may_recur and self._client is not None:
                self._renew()
            with self._translating("begin a transaction"):
                self._producer.begin_transaction()
            self._begun, self._used = True, False
            self._reporting.clear()

    def _renew(self) -> None:
        """Takes a new epoch, so that the broker refuses a late copy of the request that ended the last transaction."""
        log.info("a request to end a transaction got no answer and was repeated, so %r starts afresh", self._id)
        self.close()
        self._partition_counts.clear()
        try:
            self._open()
        except UnavailableError as error:
            raise WriterLostError(str(error)) from None
        self._end_may_recur = False

    def send(self, topic: str, records: Records, partition: int | None = None, *, track: bool = False) -> None:
        count = len(records.keys)
        if not count:
            return
        if topic not in self._partition_counts:
            self._look_up(topic)
        if partition is not None and partition >= self._partition_counts.get(topic, partition + 1):
            del self._partition_counts[topic]
            raise RejectedError(f"topic {topic!r} has no partition {partition}")
        self._used = True
        callbacks: list[Callable[[KafkaError | None, Message], None] | None] = [None] * count
        if track:
            tracked = self._tracked
            callbacks[-1] = lambda error, message: tracked.append((error, message))
        elif self._id is not None and topic not in self._reporting:
            # Only a report tells that a topic has gone.
            self._reporting.add(topic)
            callbacks[-1] = self._outcomes.__setitem__
        columns: list[list[Any]] = [records.values, records.keys, callbacks, storable_timestamps(records.timestamps)]
        if records.headers and has_lists(records.headers):
            columns.append([list(pairs_of(headers)) for headers in records.headers])
        elif records.headers:
            columns.append([list(headers.items()) if headers else None for headers in records.headers])
        number = _ANY_PARTITION if partition is None else partition
        while unsent := self._enqueue(topic, number, *columns):
            columns = [column[-unsent:] for column in columns]
            self._wait_for_room(topic)

    def _enqueue(self, topic: str, partition: int, *columns: list[Any]) -> int:
        """Queues records until the queue is full, and gives the number left over. The loop runs in C."""
        values, keys, callbacks, *rest = columns
        remaining = iter(values)
        arguments: Any = (repeat(topic), remaining, keys, repeat(partition), callbacks, repeat(None), *rest)
        try:
            deque(map(self._producer.produce, *arguments), 0)
        except BufferError:
            return length_hint(remaining) + 1
        except KafkaException as error:
            # A transaction that has failed refuses records without saying why. The reports may.
            with suppress(KafkaException, SystemError):
                self._producer.poll(0)
            if error.args[0].code() in _FOLLOW_ON:
                self._hear_cause()
            self._failure = self._undelivered() or self._send_error(error.args[0], topic)
            raise self._failure from None
        return 0

    def _wait_for_room(self, topic: str) -> None:
        if not (queued := len(self._producer)):
            self._failure = RecordRefusedError(topic, "size", "it is too large for the buffer. Raise --memory")
            raise self._failure
        deadline = time.monotonic() + self._timeout + _GRACE_SECONDS
        with self._translating("send records"):
            # Unlike `poll`, a flush also sends the batches that linger.
            while self._producer.flush(0.002) >= queued:
                if time.monotonic() > deadline:
                    raise WriterLostError("Kafka neither stored nor refused the queued records in time")
        self._raise_undelivered()

    def _look_up(self, topic: str) -> None:
        """Finds the topic's leaders now. librdkafka would take up to a second, or 30 to see that it is missing."""
        deadline = time.monotonic() + 1.0
        while self._context.health.down_since is None:
            try:
                found = self._producer.list_topics(topic, 1.0).topics[topic]
            except KafkaException:
                return
            if found.error is None:
                self._partition_counts[topic] = len(found.partitions)
                return
            if found.error.code() not in MISSING or time.monotonic() > deadline:
                if isinstance(error := self._delivery_error(found.error, topic), RejectedError):
                    raise error
                return
            # News of a topic reaches some brokers a moment after others.
            time.sleep(0.1)

    def flush(self) -> dict[Partition, int]:
        self._flush()
        offsets = {Partition(m.topic() or "", m.partition() or 0): m.offset() for _, m in self._tracked}
        self._tracked.clear()
        known = {partition: offset for partition, offset in offsets.items() if offset is not None and offset >= 0}
        if len(known) < len(offsets):
            # The broker gives no offset for a batch that it recognises as a retry of an older one.
            self._failure = AbortError("the broker did not say where a record was stored")
            raise self._failure
        return known

    def _flush(self) -> None:
        self._raise_undelivered()
        deadline = time.monotonic() + self._timeout + _GRACE_SECONDS
        with self._translating("store records"):
            # Records behind one that was refused can sit in the queue until they time out. No need to wait for that.
            while (left := self._producer.flush(_FLUSH_SLICE)) and time.monotonic() < deadline:
                self._raise_undelivered()
        self._raise_undelivered()
        if left:
            self._context.health.suspect.set()
            raise WriterLostError(f"Kafka neither stored nor refused {left} records in time")

    def send_offsets(
        self, offsets: Mapping[Partition, GroupOffset], member: Member, generation: Generation | None = None
    ) -> None:
        assert isinstance(member, KafkaMember)
        positions, doing = to_kafka(offsets), f"commit offsets for group {member.group!r}"
        try:
            with self._translating(doing):
                metadata = (generation or member.require_generation()).token
                # librdkafka ignores this time-out while it waits for the group's coordinator, which can be for ever.
                returned = returns_within(
                    self._timeout + _GRACE_SECONDS,
                    lambda: self._producer.send_offsets_to_transaction(positions, metadata, self._timeout),
                )
        except AbortError as error:
            self._failure = error
            raise
        if not returned:
            # The call that is left behind commits nothing, and the next writer with this id fences it.
            self.close()
            raise WriterLostError(f"could not {doing}: its coordinator did not answer")
        self._used |= bool(offsets)

    def commit(self) -> None:
        self._flush()
        if self._id is not None:
            # With a time-out, so that an outage cannot hold up a stop. Calling again resumes the same commit.
            with self._translating("commit a transaction"):
                self._producer.commit_transaction(self._timeout)
            self._note_end(sent=self._used)
        self._begun = False
        self._tracked.clear()

    def in_background(self, steps: Sequence[Callable[[], object]]) -> BackgroundThread:
        return BackgroundThread(steps)

    def abort(self) -> None:
        with self._translating("abort a transaction"):
            if self._begun:
                self._producer.abort_transaction(self._timeout)
                self._note_end(sent=False)
            elif self._id is None:
                self._producer.purge(in_flight=False)
                if self._producer.flush(self._timeout + _GRACE_SECONDS):
                    raise WriterLostError("Kafka neither stored nor refused the queued records in time")
        self._begun = False
        self._failure = None
        self._outcomes.clear()
        self._tracked.clear()

    def _note_end(self, *, sent: bool) -> None:
        try:
            self._producer.poll(0)  # Delivers the log.
        except (KafkaException, SystemError):
            self._end_may_recur = True  # The transaction did end, so this is no failure of the caller's.
        self._end_may_recur |= not self._ends.was_clean(sent=sent)

    def close(self) -> None:
        if self._client is not None:
            with suppress(KafkaException, SystemError):
                self._client.purge()
                self._client.flush(0.5)
            # Its own `close` would abort, and wait on the broker to do so. It also ends with its last reference,
            # which is why no method keeps it in a local, where a traceback would hold on to it.
            last, self._client = [self._client], None
            returns_within(CLOSE_SECONDS, last.clear)

    @contextmanager
    def _translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            error = exception.args[0]
            failure = self._transaction_error(error, doing)
            if isinstance(failure, AbortError) and isinstance(cause := self._undelivered(), RejectedError):
                failure = cause
            raise failure from None
        except SystemError as muddle:
            # confluent-kafka raises a fatal error from one callback, and then runs the next with that still pending.
            fatal = muddle.__cause__
            if isinstance(fatal, KafkaException):
                raise self._lost(fatal.args[0], doing) from None
            raise WriterLostError(f"could not {doing}: a fatal error") from None

    def _transaction_error(self, error: KafkaError, doing: str) -> BrokerError:
        """Sorts an error by its flags and not by its code, except where repeating the call can never help."""
        text = f"could not {doing}: {self._context.health.describe(error)}"
        if error.code() in RECORD_FAULTS and (topic := _REFUSED_BY.search(error.str())):
            return RecordRefusedError(topic[1], RECORD_FAULTS[error.code()])
        if error.code() in ACL_NEEDED or error.code() in RECORD_FAULTS:
            return self._context.translate(error, doing)
        if error.txn_requires_abort():
            return AbortError(text)
        if error.retriable():
            return self._context.translate(error, doing)
        return self._lost(error, doing)

    def _lost(self, error: KafkaError, doing: str) -> WriterLostError:
        if error.code() == KafkaError._FATAL:
            error = self._why_transaction_failed() or error
        if error.code() in FENCED:
            return FencedError(f"could not {doing}: the transaction timed out, or another writer took {self._id!r}")
        return WriterLostError(f"could not {doing}: {self._context.health.describe(error)}")

    def _send_error(self, error: KafkaError, topic: str) -> BrokerError:
        if error.code() == KafkaError._FATAL or (error.code() == KafkaError._STATE and not self._begun):
            return self._lost(error, f"write to topic {topic!r}")
        return self._delivery_error(error, topic)

    def _delivery_error(self, error: KafkaError, topic: str) -> BrokerError:
        if error.code() in _FOLLOW_ON and (failure := self._transaction_failure(topic)):
            return failure
        code = error.code()
        if code in FENCED and self._id is not None:
            return self._lost(error, f"write to topic {topic!r}")
        if code in RECORD_FAULTS:
            return RecordRefusedError(topic, RECORD_FAULTS[code])
        if code in MISSING:
            return missing_topic(topic)
        if code in ACL_NEEDED or code == KafkaError.TOPIC_EXCEPTION:
            return self._context.translate(error, f"write to topic {topic!r}")
        if code == KafkaError._MSG_TIMED_OUT:
            self._context.health.suspect.set()
        text = f"a record for topic {topic!r} was not stored: {self._context.health.describe(error)}"
        return self._context.refusal() or AbortError(text)

    def _transaction_failure(self, *suspects: str) -> BrokerError | None:
        """The cause may lie with any topic, so none is blamed alone."""
        if (cause := self._why_transaction_failed()) is None:
            return None
        topics = ", ".join(map(repr, sorted({*suspects, *self._reporting, *self._partition_counts})))
        return self._transaction_error(cause, f"write a transaction to {topics}")

    def _why_transaction_failed(self) -> KafkaError | None:
        """librdkafka tells only through a transactional call. A second `begin` is the one that can change nothing."""
        try:
            if self._begun:
                self._producer.begin_transaction()
        except KafkaException as exception:
            error: KafkaError = exception.args[0]
            if error.txn_requires_abort() or error.fatal():
                return error
        return None

    def _undelivered(self) -> BrokerError | None:
        if self._failure is None:
            if any(error is not None and error.code() in _FOLLOW_ON for error in self._outcomes):
                self._hear_cause()
            reports = [*self._outcomes.items(), *self._tracked]
            failures = [self._delivery_error(error, m.topic() or "") for error, m in reports if error is not None]
            if self._ends.saw_failure and (failure := self._transaction_failure()):
                failures.append(failure)
            # One refusal fails the records behind it too. It is the cause, so it is the one to tell.
            self._failure = max(failures, key=_likelihood_of_being_the_cause, default=None)
        return self._failure

    def _hear_cause(self) -> None:
        """The report of the record that failed a transaction may come after those of the records that it took along."""
        with suppress(KafkaException, SystemError):
            self._producer.flush(_GRACE_SECONDS)

    def _raise_undelivered(self) -> None:
        if (failure := self._undelivered()) is not None:
            raise failure


def _likelihood_of_being_the_cause(failure: BrokerError) -> int:
    return 2 if isinstance(failure, RecordRefusedError) else 0 if isinstance(failure, AbortError) else 1
