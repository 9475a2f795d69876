"""An engine on a live input: records are sent at a steady rate, and the arrival of each result is timed."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from confluent_kafka import Producer

from benchmarks.cluster import Reader, flush
from benchmarks.errors import BenchmarkError
from benchmarks.process import Running
from benchmarks.rig import Case, Rig, output_of


class Sent(NamedTuple):
    value: bytes
    key: str
    partition: int = -1
    """By default the key decides."""


class Live:
    def __init__(self, source: str, producer: Producer, reader: Reader, running: Running, deadline: float) -> None:
        self._source, self._producer, self._deadline = source, producer, deadline
        self.reader, self.running = reader, running
        self.arrivals: list[float] = []
        """When each of the reader's records came."""

    def send(self, records: Sequence[Sent], rate: float) -> float:
        """Returns the start of the schedule. Record number n is due n / rate seconds after it."""
        start, sent = time.monotonic(), 0
        while sent < len(records):
            due = min(1 + int((time.monotonic() - start) * rate), len(records))
            for record in records[sent:due]:
                self._producer.produce(self._source, *record)
            sent = due
            self._producer.poll(0)
            self._poll()
        return start

    def wait_for(self, results: int) -> None:
        while len(self.arrivals) < results:
            self._poll()

    def _poll(self) -> None:
        self.running.check()
        if time.monotonic() > self._deadline:
            raise BenchmarkError(f"out of time, with {len(self.arrivals):,} results")
        count = self.reader.poll(0.001)
        self.arrivals += [time.monotonic()] * count


@contextmanager
def live(
    rig: Rig, case: Case, backlog: Sequence[Sent], commit_ms: int | None, more: Mapping[str, object] | None = None
) -> Iterator[Live]:
    """Starts the engine on a new topic that holds that backlog. Afterwards the reader has all that was written."""
    with rig.fresh_app(case) as app:
        rig.cluster.create(source := f"{app}-clicks", case.input.partitions)
        producer = rig.cluster.producer()
        for record in backlog:
            producer.produce(source, *record)
        flush(producer)
        with (
            closing(rig.cluster.reader(output_of(app), [0] * case.input.partitions)) as reader,
            rig.start(case, app, [source], commit_ms, more=more) as running,
        ):
            yield Live(source, producer, reader, running, time.monotonic() + rig.time_limit)
            reader.catch_up()
