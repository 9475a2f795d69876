"""Runs a topology through `Driver` while all that must not matter is varied at random.

That is: how partitions interleave, where batches are cut, how much a watermark emits at once, how large the
cache is, whether rows are combined, when commits happen, aborts, and crashes with and without the disk.
The same `random.Random` state gives the same run.
"""

import random
from collections import defaultdict, deque
from dataclasses import dataclass, replace

import pytest

from tests.support.audit import audit_caches
from thalweg.broker.errors import AbortError, WriterLostError
from thalweg.broker.partitioner import partition_for
from thalweg.dsl import Topic
from thalweg.runtime.worker.health import Health
from thalweg.state.memory import MemoryDisks
from thalweg.testing import Driver

KEYS = ["", "a", "a\0", "ab", "é"]
"""Some are prefixes of others, as store keys must not confuse them."""


@dataclass(frozen=True)
class Sent:
    topic: Topic
    key: object
    value: object
    time: int
    partition: int
    headers: dict | None = None


def seeds(*, quick, slow):
    """Parameters for a test: a few seeds for every run, and more that are marked slow."""
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, quick + slow))]


def random_input(rng, topic, partitions, *, count=60, by_key=True, nulls=True):
    """Small integers under `KEYS`, with ties, gaps and stragglers. Each partition's time has a pace of its own."""
    keys = rng.sample(KEYS, rng.randint(1, len(KEYS)))
    clocks = [rng.choice([60, 60, 100]) for _ in range(partitions)]
    sent = []
    for _ in range(count):
        key = None if nulls and rng.random() < 0.04 else rng.choice(keys)
        value = None if nulls and rng.random() < 0.04 else rng.randrange(50)
        placed = by_key and key is not None
        partition = partition_for(key.encode(), partitions) if placed else rng.randrange(partitions)
        clocks[partition] += rng.choice([0, 0, 1, 1, 2, 3, rng.randrange(40)])
        delay = rng.choice([0, 0, 0, rng.randrange(8), rng.randrange(50)])
        sent.append(Sent(topic, key, value, clocks[partition] - delay, partition))
    return sent


def interleaved(rng, sent):
    """The same records in each partition, but some partitions run far ahead of others."""
    queues = defaultdict(deque)
    for record in sent:
        queues[record.topic.name, record.partition].append(record)
    paces = {name: rng.choice([1, 1, 10]) for name in queues}
    mixed = []
    while waiting := [name for name in queues if queues[name]]:
        [name] = rng.choices(waiting, [paces[name] for name in waiting])
        mixed.append(queues[name].popleft())
    return mixed


class _RandomSizer:
    def __init__(self, rng):
        self._rng, self._most = rng, rng.choice([2, 5, 50, 2000])

    @property
    def rows(self):
        return self._rng.randint(1, self._most)

    def took(self, *measured):
        pass


class TroubledDriver(Driver):
    def __init__(self, app, rng, **options):
        super().__init__(app, **options)
        self._rng = rng
        self._aborts = random.Random(str(rng.getstate()))
        self._combining = random.Random(f"combining {rng.getstate()}")

    def feed(self, sent):
        """Sends the records in this order, a burst at a time. Yields how many are committed after each burst."""
        assert self._worker().tuning.batch_sizer is self._tuned.batch_sizer, "the worker would run with less variety"
        count = 0
        while count < len(sent):
            burst = sent[count : count + self._rng.choice([1, 3, 8, 25])]
            with self.batch():
                for record in burst:
                    options = {"timestamp": record.time, "partition": record.partition, "headers": record.headers}
                    self.send(record.topic, record.key, record.value, **options)
                if self._rng.random() < 0.4:
                    self._crash_part_way()
                elif self._aborts.random() < 0.4:
                    self._abort_part_way()
            audit_caches(self._worker())
            count += len(burst)
            yield count

    def entries_left(self, store):
        """How many entries a store has. The disks and the compacted changelog must agree."""
        latest = {(each.partition, each.key): each.value for each in self._broker.written(self._plan.changelog(store))}
        in_changelog = sum(value is not None for value in latest.values())
        prefix = store.encode()
        on_disk = sum(len(disk.scan(prefix + b"\0", prefix + b"\1", 10**9)) for disk in self._disks.disks.values())
        assert on_disk == in_changelog
        return on_disk

    def _crash_part_way(self):
        worker = self._worker()
        with self._working():
            for _ in range(self._rng.randrange(8)):
                worker.poll(may_wait=False)
                if self._rng.random() < 0.5:
                    worker.commit()
        self._crash()
        if self._rng.random() < 0.5:
            self._disks = MemoryDisks()

    def _abort_part_way(self):
        """Fails one call of the producer. A commit whose reply is lost has landed all the same."""
        worker, rng = self._worker(), self._aborts
        at = rng.choice([("writer.send", "before"), ("writer.send_offsets", "before"), ("writer.commit", "after")])
        passes = iter(range(rng.randrange(3)))

        def fail(*call):
            if call == at and next(passes, None) is None:
                worker.broker.set_hook(None)
                raise (WriterLostError if call[1] == "after" else AbortError)("the harness says so")

        worker.broker.set_hook(fail)
        with self._working():
            for _ in range(rng.randrange(1, 8)):
                worker.poll(may_wait=False)
                audit_caches(worker)
            if rng.random() < 0.3:
                worker._abort()  # Between two commits, where operators still owe their `before_commit`.
        worker.broker.set_hook(None)
        worker.health = Health(self._clock, self._settings)  # It would back off, on a clock that stands still.

    def _tuning(self):
        cache_bytes = self._rng.choice([1, 4000, 10**8, 10**8])
        self._tuned = replace(
            super()._tuning(),
            cache_bytes=cache_bytes,
            combines=self._combining.random() < 0.7,
            batch_sizer=lambda *_: _RandomSizer(self._rng),
            call_polls=lambda: self._rng.choice([0, 1, 5]),
        )
        return self._tuned


class Run:
    """What a finished run wrote: `run[topic]` is a list of records."""

    def __init__(self, driver, outputs):
        self._records = {topic.name: driver.read_records(topic) for topic in outputs}
        self.entries_left = driver.entries_left

    def __getitem__(self, topic):
        return self._records[topic.name]


def run(app, sent, outputs, rng, *, partitions):
    """Sends everything, closes every window and reads `outputs`."""
    with TroubledDriver(app, rng, partitions=partitions) as driver:
        for _ in driver.feed(interleaved(rng, sent)):
            pass
        driver.finish()
        return Run(driver, outputs)
