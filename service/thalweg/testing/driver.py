"""Runs a topology in memory, on the real worker, one call at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Final, Self, TypeVar

from msgspec import structs

from thalweg.broker.interface import NewTopic, Records
from thalweg.broker.memory import MemoryBroker
from thalweg.broker.partitioner import partition_for
from thalweg.core.clock import ManualClock, SystemClock, elapsed_millis
from thalweg.core.codec import Serde, SerdeContext, as_input
from thalweg.core.destination import Destination
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.core.time import END_OF_TIME, Time, epoch_millis, millis
from thalweg.core.values import Origin, Record
from thalweg.dsl import Topic, Topology
from thalweg.dsl.store import Store, answer
from thalweg.dsl.topic import spec_of
from thalweg.dsl.topology import plan_of
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.startup import prepare
from thalweg.runtime.deployment.topics import dead_letter_topics, input_topics
from thalweg.runtime.inspection.pages import Readable
from thalweg.runtime.replay.giving import Giver, ReplayOptions
from thalweg.runtime.settings import Settings
from thalweg.runtime.slot.services import Tuning
from thalweg.runtime.worker.drain import Drain
from thalweg.runtime.worker.scans import answer_scan
from thalweg.runtime.worker.worker import Worker
from thalweg.state.memory import MemoryDisks
from thalweg.testing.recorder import Recorder
from thalweg.testing.registry import MemoryRegistry

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")

_FOREVER: Final = 1e12
_OUTAGE_PATIENCE: Final = 60.0
_ANY_TIMESTAMP: Final = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(END_OF_TIME)}


class Driver:
    """Runs a topology on the real worker, with Kafka, the disk and the clock all in memory.

    Use it in a `with` block. Each call returns once everything that it caused has been committed, so a test never waits
    or polls. If the app fails, the call raises the error, and the next call starts a new worker from the last commit.

    Every topic is created with `partitions` partitions. The clock starts at `now`, or else at the real time, and moves
    only when `advance_clock` is called.

    `topic_config` gives Kafka's settings for topics by name, such as `{"totals": {"cleanup.policy": "compact"}}`. A
    result that they would refuse goes to the error policy, as in production.

    What the app hands to `deliver` is kept for `delivered`, and no destination is touched. With `real_destinations`,
    the app's own are checked and written as well, which is how to test one.

    `trace_ratio` is the share of the records that get OpenTelemetry spans, as with `thalweg run --trace-ratio`.
    """

    def __init__(
        self,
        app: Topology,
        *,
        partitions: int = 2,
        now: Time | None = None,
        topic_config: Mapping[str, Mapping[str, str]] | None = None,
        trace_ratio: float = 0.0,
        real_destinations: bool = False,
    ) -> None:
        if partitions < 1:
            raise ValueError(f"partitions must be 1 or more, not {partitions}")
        self._plan = plan_of(app)
        self._partitions = partitions
        self._topic_config = dict(topic_config or {})
        known = {*input_topics(self._plan), *self._plan.outputs, *dead_letter_topics(self._plan)}
        if unknown := sorted(self._topic_config.keys() - known):
            raise ValueError(f"topic_config names {unknown}, which the app does not use; it uses {sorted(known)}")
        self._clock = ManualClock(SystemClock().now() if now is None else epoch_millis(now))
        self._broker = MemoryBroker(self._clock, exact_timestamps=True)
        self._registry = MemoryRegistry()
        self._disks = MemoryDisks()
        self._settings = Settings(instance_id="driver", poll_timeout=_FOREVER, trace_ratio=trace_ratio)
        self._producer = self._broker.writer(2**24)
        self._running: tuple[Worker, Callable[[], None]] | None = None
        self._read_so_far: Counter[str] = Counter()
        self._in_batch = False
        self._real_destinations = real_destinations
        self._recorders: defaultdict[str | None, Recorder] = defaultdict(Recorder)

    def __enter__(self) -> Self:
        self._settle()
        return self

    def __exit__(self, *_: object) -> None:
        self._crash()

    def send(
        self,
        topic: Topic[K, V],
        key: K | None,
        value: V | None,
        *,
        timestamp: Time | None = None,
        partition: int | None = None,
        headers: Mapping[str, bytes] | None = None,
    ) -> None:
        """Writes one record to a topic that the app reads, and lets the app process it.

        `timestamp` is the record's Kafka timestamp, and defaults to the driver's clock. Without `partition`, the record
        goes where Kafka's default partitioner would put its key, or to partition 0 if it has no key.

        To send bytes that do not decode, use a second `Topic` of the same name with `value=bytes`.
        """
        if topic.name not in input_topics(self._plan):
            raise ValueError(f"the app does not read {topic.name!r}; it reads {input_topics(self._plan)}")
        self._worker()
        count = self._broker.topics([topic.name])[topic.name].partitions
        if partition is not None and not 0 <= partition < count:
            raise ValueError(f"there is no partition {partition}; give Driver(partitions={partition + 1}) or more")
        keys, values = self._serdes(topic)
        key_data = None if key is None else as_input(keys, key)
        records = Records(
            [key_data],
            [None if value is None else as_input(values, value)],
            [self._clock.now() if timestamp is None else epoch_millis(timestamp)],
            [dict(headers)] if headers else None,
        )
        if partition is None:
            partition = 0 if key_data is None else partition_for(key_data, count)
        self._producer.send(topic.name, records, partition)
        self._producer.flush()
        if not self._in_batch:
            self._settle()

    def add_partitions(self, topic: Topic[K, V], *, to: int) -> None:
        """Grows a topic that the app reads or writes to `to` partitions, while the app runs.

        From then on, `send` places keys by the new count. If the app cannot stay exact, the call raises the reason.
        """
        if topic.name not in (known := [*input_topics(self._plan), *self._plan.outputs]):
            raise ValueError(f"the app does not use {topic.name!r}; it uses {known}")
        if not self._broker.topics([topic.name]):
            self._worker()
        if to <= (count := self._broker.topics([topic.name])[topic.name].partitions):
            raise ValueError(f"{topic.name!r} has {count} partitions, and a topic can only grow; give more than that")
        self._broker.add_partitions(topic.name, to)
        if not self._in_batch:
            self._settle()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Holds back the records that are sent in a `with` block, and processes them together at its end.

        The app sees them as it would see a backlog. This is also much faster than processing them one by one.
        """
        self._in_batch = True
        try:
            yield
        finally:
            self._in_batch = False
        self._settle()

    def read(self, topic: Topic[K, V]) -> list[tuple[K, V]]:
        """Returns the keys and values that were written to `topic` since the last read, in the order of writing.

        A topic that holds tombstones must be read as `topic.with_tombstones()`.
        """
        return [(record.key, record.value) for record in self.read_records(topic)]

    def read_records(self, topic: Topic[K, V]) -> list[Record[K, V]]:
        """Reads as `read` does, and also gives each record's timestamp, headers, partition and offset."""
        if not self._broker.topics([topic.name]):
            self._worker()
        if not self._broker.topics([topic.name]):
            raise ValueError(f"the app does not write {topic.name!r}; it writes {list(self._plan.outputs)}")
        keys, values = self._serdes(topic)
        new = self._broker.written(topic.name)[self._read_so_far[topic.name] :]
        if not spec_of(topic).tombstones and any(record.value is None for record in new):
            raise ThalwegError(f"{topic.name!r} holds a tombstone; read it as topic.with_tombstones()")
        records: list[Record[Any, Any]] = [
            Record(
                None if record.key is None else keys.decode(record.key),
                None if record.value is None else values.decode(record.value),
                record.timestamp,
                dict(record.headers or {}),
                Origin(topic.name, record.partition, record.offset),
            )
            for record in new
        ]
        self._read_so_far[topic.name] += len(new)
        return records

    def delivered(self, name: str) -> list[tuple[Any, Any]]:
        """Returns the keys and values that the `deliver` step of this name has delivered since the last call.

        A table's deletion has the value `None`.
        """
        if name not in (names := [step.name for step in self._plan.targets]):
            raise ValueError(f"the app has no deliver step named {name!r}; it has {names}")
        self._worker()
        return self._recorders[name].take()

    def advance_watermark(self, to: Time) -> None:
        """Moves the watermark of every source partition that is behind `to`, which closes windows and fires timers."""
        time = epoch_millis(to)
        self._settle()
        for slot in self._worker().slots.running.values():
            for source in slot.sources:
                source.advance(time)
                self._worker().agenda.wake_reader(source)
        self._settle()

    def advance_clock(self, by: timedelta) -> None:
        """Moves the wall clock on, which drives idleness, processing time and wall-clock timers.

        The clock stops at each moment at which a partition goes idle or a timer is due, so these happen in order.
        """
        if by < timedelta(0):
            raise ValueError(f"the clock does not go back, so advance_clock needs a duration of zero or more, not {by}")
        target = self._clock.now() + millis(by)
        self._settle()
        while (now := self._clock.now()) < target:
            self._clock.advance(min((time for time in self._deadlines() if now < time < target), default=target) - now)
            self._settle()

    def finish(self) -> None:
        """Ends the inputs and closes every window, as `thalweg run --drain` does."""
        self._settle()
        drain = Drain(self._worker())
        with self._working():
            while not drain.advance():
                if not self._worker().poll(may_wait=False) and self._worker().deliveries.problems:
                    self._worker().deliveries.are_done(_OUTAGE_PATIENCE)  # Or it would wait for ever.

    def restart(self, *, lose_disk: bool = False, app: Topology | None = None) -> None:
        """Crashes the worker, and starts another from the last commit.

        With `lose_disk`, the new worker has to restore all its state from the changelogs. With `app`, it runs that
        topology on the old state, which tests an upgrade. If the upgrade is refused, the call raises the refusal and
        the driver keeps the old topology.
        """
        self._crash()
        if lose_disk:
            self._disks = MemoryDisks()
        before, self._plan = self._plan, self._plan if app is None else plan_of(app)
        try:
            if self._plan.app != before.app:
                raise RefusedError(f"an upgrade must keep the app's name, but {before.app!r} became {self._plan.app!r}")
            self._worker()
        except RefusedError:
            self._plan = before
            raise
        self._settle()

    def replay(self, topic: str) -> int:
        """Gives the dead letters in `topic` back to their steps, as `thalweg replay` does, and returns how many.

        If it refuses any, it raises an error with the reasons, after the app has processed the others.
        """
        self._worker()
        outcome = Giver(self._broker, self._plan, topic, self._settings, self._clock, ReplayOptions()).run()
        if not self._in_batch:
            self._settle()
        if outcome.refused:
            raise RefusedError("\n".join(outcome.refusals()))
        return outcome.given.total()

    def query(self, store: Store[K, R], key: K) -> R:
        """Returns what a table, a window's results or a processor's store holds for `key`."""
        self._settle()
        return answer(store, lambda name: self._look_up(name, key))

    def items(
        self, store: Store[K, R], *, start: K | None = None, end: K | None = None, limit: int | None = None
    ) -> Iterator[tuple[K, R]]:
        """Returns the keys in `[start, end)` that a store holds now, each with what `query` gives for it.

        They come in the order of their encoded bytes, as they do from `thalweg.service.View.items`.
        """
        self._settle()
        worker, readable = self._worker(), Readable.of(self._plan, store)
        scan = structs.replace(readable.scan(start, end, limit), slots=tuple(worker.slots.running))
        home = partial(worker.layout.slot_of, readable.stores[0], registry=self._registry)
        found: list[tuple[K, R]] = []
        while limit is None or len(found) < limit:
            page = readable.page([answer_scan(worker, scan)], scan.limit, home, self._registry, self._clock)
            found += [(row.key, row.value) for row in page.rows]
            if page.resume is None:
                break
            scan = structs.replace(scan, start=page.resume)
        return iter(found[:limit])

    def _look_up(self, name: str, key: object) -> object:
        worker, plan = self._worker(), self._plan
        for table in plan.global_sources:
            if table.name == name:
                return deepcopy(worker.look_up(name, table.source.key.encode(key), 0))
        if name not in plan.stores:
            raise ValueError(f"the app has no store {name!r}; query a store of the topology that the driver runs")
        stored_key = plan.stores[name][1].key.encode(key)
        home = worker.layout.slot_of(name, stored_key, self._registry)
        # `send(partition=...)` can put a key anywhere.
        answers = [
            worker.look_up(name, stored_key, slot) for slot in (home, *sorted(worker.slots.running.keys() - {home}))
        ]
        return deepcopy(next((found for found in answers if _holds_something(found)), answers[0]))

    def _serdes(self, topic: Topic[K, V]) -> tuple[Serde[K], Serde[V]]:
        name, key, value, _ = spec_of(topic)
        keys = key.on_topic(SerdeContext(name, "key", self._registry))
        return keys, value.on_topic(SerdeContext(name, "value", self._registry))

    def _deadlines(self) -> Iterator[int]:
        started = self._clock.now() - elapsed_millis(self._clock)
        for slot in self._worker().slots.running.values():
            if (timer := slot.next_processing_time()) is not None:
                yield timer
            yield from (started + at for source in slot.sources if (at := source.idle_at()) is not None)
            yield from (started + runner.tracker.grace_ends for runner in slot.runners.values())

    def _worker(self) -> Worker:
        if self._running is None:
            names = dict.fromkeys([*input_topics(self._plan), *self._plan.outputs, *self._topic_config])
            configs = {name: {**_ANY_TIMESTAMP, **self._topic_config.get(name, {})} for name in names}
            self._broker.create_topics([NewTopic(name, self._partitions, config) for name, config in configs.items()])
            layout = prepare(self._broker, self._plan, self._settings, self._clock)
            connection = self._broker.connect("driver")
            tuning = replace(self._tuning(), destination=self._recording)
            worker = Worker(
                layout, self._settings, connection, self._disks, self._clock, "driver", self._registry, tuning
            )
            self._running = worker, connection.kill
        return self._running[0]

    def _tuning(self) -> Tuning:
        return Tuning(prompt=True, call_polls=int)

    def _recording(self, step: Step) -> Destination[Any, Any]:
        return self._recorders[step.name].before(
            self._plan.targets[step].destination if self._real_destinations else None
        )

    def _settle(self) -> None:
        worker = self._worker()
        with self._working():
            while (
                worker.poll(may_wait=False)
                or worker.poll(may_wait=False)
                or len(worker.slots.running) < worker.layout.slots
            ):
                pass

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            # As in production, the worker is gone. The next call starts another, from the last commit.
            self._crash()
            raise

    def _crash(self) -> None:
        if self._running is not None:
            (worker, kill), self._running = self._running, None
            kill()
            worker.close_local()


def _holds_something(found: object) -> bool:
    return found not in (None, [], {}) and getattr(found, "value", found) is not None
