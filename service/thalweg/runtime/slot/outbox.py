"""What the steps of a worker have written, on its way to the broker."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import compress
from operator import ne
from typing import Final, NamedTuple

from thalweg.broker.interface import Records
from thalweg.broker.limits import rows_over
from thalweg.core.batch import Batch
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.core.time import HOUR, format_time
from thalweg.core.watermarks import Watermark
from thalweg.operators.combining.combiner import Split, combiner_for
from thalweg.operators.plan import Step
from thalweg.operators.storage.rows import rows_behind
from thalweg.runtime.deployment.topics import LARGEST_ROW, Layout
from thalweg.runtime.formats import frames
from thalweg.runtime.formats.publications import with_time_headers
from thalweg.runtime.slot.dead_letters import fitted
from thalweg.runtime.slot.output_limits import OutputLimits
from thalweg.runtime.slot.publisher import WatermarkPublisher
from thalweg.runtime.slot.shuffle_buffer import ShuffleBuffer
from thalweg.runtime.staging import stageable

log = logging.getLogger("thalweg")

_ROW_OVERHEAD: Final = 100
_SAFELY_AHEAD: Final = HOUR - 60_000
_SEND_AT_BYTES: Final = 2**20
_RESULTS_WORTH_SENDING: Final = 500
_BYTES_A_PARTITION: Final = 128 * 1024
_MOST_HELD: Final = 4 * 2**20


class Outgoing(NamedTuple):
    """Records for one topic. With no partition, each goes to its key's."""

    topic: str
    records: Records
    partition: int | None = None


class Outbox:
    """Gathers the results and repartitioned rows of all the worker's slots, for the next checkpoint.

    Unless it `holds` them, it sends them early whenever enough have gathered, inside the same transaction.
    """

    def __init__(
        self,
        layout: Layout,
        registry: Registry | None,
        clock: Clock,
        limits: OutputLimits,
        publisher: WatermarkPublisher,
        send: Callable[[list[Outgoing]], None],
        *,
        holds: bool,
        combines_eagerly: bool,
    ) -> None:
        self.holds = holds
        self.publisher = publisher
        self._clock = clock
        self._limits = limits
        self._send = send
        # Frames for many partitions take longer to fill, and their rows span more time, so fewer of them combine.
        wanted = layout.slots * _BYTES_A_PARTITION if layout.plan.shuffles else 0
        self._send_at = max(_SEND_AT_BYTES, min(wanted, _MOST_HELD), wanted // 8)
        self._shuffles = {
            step: ShuffleBuffer(step, layout, registry, clock, combiner_for(layout.plan, step, eager=combines_eagerly))
            for step in layout.plan.shuffles
        }
        self.combinable = [step for step, buffer in self._shuffles.items() if buffer.combiner]
        self._may_combine = False
        self._names = layout.names
        self._framed_topics = {
            *map(self._names.read_by, self._shuffles),
            *map(self._names.delivery, layout.plan.targets),
        }
        self._deliveries: defaultdict[tuple[Step, int], list[Batch]] = defaultdict(list)
        self._queued_rows: Counter[tuple[Step, int]] = Counter()
        self._retention = dict(layout.retention)
        self._ready: list[Outgoing] = []
        self._held_bytes = 0
        self.written_bytes = 0
        """How much has been written since the last checkpoint was cut."""

    def refusals(self, topic: str, batch: Batch) -> dict[int, str]:
        """Returns the reason for each row that an output or an internal topic would refuse."""
        if topic not in self._framed_topics:
            return self._limits.refusals(topic, batch, _stamps)
        reason = f"its result is over the {LARGEST_ROW:,} bytes that {topic!r} takes; shrink it"
        return dict.fromkeys(rows_over(LARGEST_ROW, batch), reason)

    def for_followers(self, topic: str, batch: Batch, watermark: int) -> Batch:
        """Notes in a header whatever a row's Kafka timestamp will not say: that it is late, or its true time."""
        rows: Iterable[int] = range(len(batch))
        if self._limits.keeps_timestamps(topic):
            restamped = compress(rows, map(ne, batch.times, _stamps(batch, self._clock.now())))
            rows = {*rows_behind(batch, watermark), *restamped}
        return with_time_headers(batch, list(rows), watermark)

    def write_letter(self, topic: str, letter: Batch) -> None:
        """Writes a dead letter, changed as far as its topic demands."""
        if self.refusals(topic, letter):
            limits = self._limits.of(topic)
            # Under a limit that only a refusal has shown, halving finds a size that passes in a few tries.
            letter = fitted(letter, limits, limits.largest // (1 if self._limits.is_size_certain(topic) else 2))
            self.refusals(topic, letter)  # It notes the size of what is sent.
        self.write(topic, letter)

    @stageable
    def write(self, topic: str, batch: Batch) -> None:
        times = _stamps(batch, now := self._clock.now())
        if topic in self._retention and (oldest := max(batch.time_span()[0], 0)) < now - self._retention[topic]:
            del self._retention[topic]
            log.warning(
                "a result for %r is stamped %s, which is older than that topic's retention, so Kafka will delete it at "
                "once. To keep such results, set retention.ms=-1 on the topic",
                topic,
                format_time(oldest),
            )
        self._ready.append(Outgoing(topic, Records(batch.keys, batch.values, times, batch.headers)))
        self._grew(batch)

    def allow_combining(self, allowed: bool) -> None:
        self._may_combine = allowed

    def shuffle(self, step: Step, batch: Batch, ingest_times: list[int], spans: Sequence[frames.SpanLink] = ()) -> None:
        """It may run the user's code, to combine rows. Those of a traced record go whole."""
        combiner = self._shuffles[step].combiner if self._may_combine and not spans else None
        self._add_to_shuffle(step, combiner.split(batch) if combiner else Split(batch), ingest_times, spans)

    @stageable
    def _add_to_shuffle(
        self, step: Step, rows: Split, ingest_times: list[int], spans: Sequence[frames.SpanLink]
    ) -> None:
        self._grew(rows.whole, self._shuffles[step].add(rows, ingest_times, spans))

    @stageable
    def deliver(self, step: Step, slot: int, batch: Batch) -> None:
        self._deliveries[step, slot].append(batch)
        self._queued_rows[step, slot] += len(batch)
        self._grew(batch)

    def take_queued_rows(self, step: Step, slot: int) -> int:
        """Returns how many rows a slot has given to `deliver` since the last call."""
        return self._queued_rows.pop((step, slot), 0)

    @stageable
    def set_watermark(self, shuffle: Step, slot: int, watermark: Watermark) -> None:
        self._shuffles[shuffle].watermarks.set(slot, watermark)

    @stageable
    def publish_watermark(self, sink: Step, slot: int, watermark: Watermark) -> None:
        self.publisher.set_watermark(sink, slot, watermark)

    def forget_slot(self, slot: int) -> None:
        self.publisher.forget(slot)
        for buffer in self._shuffles.values():
            buffer.watermarks.forget(slot)

    def due_broadcasts(self, *, at_once: bool = False) -> list[Step]:
        """Returns the shuffles whose watermarks should go even where no rows do. `at_once` lets none wait."""
        senders = ((step, buffer.watermarks) for step, buffer in self._shuffles.items())
        return [step for step, sender in senders if (sender.is_behind if at_once else sender.is_due)]

    def take(self, broadcasts: Container[Step] = (), *, publishing: bool = False) -> list[Outgoing]:
        """Returns all the rows, with the watermarks that go along, and any for other apps if it is `publishing`."""
        now = self._clock.now()
        for step, buffer in self._shuffles.items():
            for partition, packed in buffer.take_frames(broadcast=step in broadcasts).items():
                self._ready.append(_framed(buffer.topic, partition, packed, now))
        for (step, slot), batches in self._deliveries.items():
            packed = list(frames.pack(Batch.joined(batches), {}, [], []))
            self._ready.append(_framed(self._names.delivery(step), slot, packed, now))
        self._deliveries.clear()
        if publishing and (published := self.publisher.take(now)):
            self._ready.append(Outgoing(self.publisher.topic, published, 0))
        ready, self._ready, self._held_bytes = self._ready, [], 0
        return ready

    def send_results(self) -> None:
        """Sends the results early if they are many, so that the commit has fewer to wait for."""
        if not self.holds and sum(len(each.records.keys) for each in self._ready) >= _RESULTS_WORTH_SENDING:
            ready, self._ready = self._ready, []
            self._send(ready)

    def note_cut(self) -> None:
        self.publisher.note_cut()
        self.written_bytes = 0

    def note_commit(self) -> None:
        self.publisher.note_commit()

    def clear(self) -> None:
        self.publisher.clear()
        self._ready.clear()
        self._deliveries.clear()
        self._queued_rows.clear()
        self._held_bytes = self.written_bytes = 0
        for buffer in self._shuffles.values():
            buffer.clear()

    def _grew(self, batch: Batch, more: int = 0) -> None:
        size = batch.encoded_size() + _ROW_OVERHEAD * len(batch) + more
        self._held_bytes += size
        self.written_bytes += size
        if not self.holds and self._held_bytes >= self._send_at:
            self._send(self.take())


def _framed(topic: str, partition: int, packed: list[bytes], now: int) -> Outgoing:
    return Outgoing(topic, Records([None] * len(packed), list(packed), [now] * len(packed)), partition)


def _stamps(batch: Batch, now: int) -> list[int]:
    """Returns the Kafka timestamps for these rows."""
    times, (oldest, newest) = batch.times, batch.time_span()
    if newest > now:
        # Brokers refuse a timestamp far ahead, where a window may end and where `max_future` may let a record be.
        rows = zip(times, batch.sources, strict=True)
        times = [time if source and time < now + _SAFELY_AHEAD else min(time, now) for time, source in rows]
    return [max(time, 0) for time in times] if oldest < 0 else times
