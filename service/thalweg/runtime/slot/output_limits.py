"""Finds the rows that an output topic would refuse. Kafka would fail the whole commit, and not say for which."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from thalweg.broker.errors import (
    OLDER_TIME_LIMIT,
    MissingTopicError,
    RecordRefusedError,
    RejectedError,
    UnavailableError,
)
from thalweg.broker.interface import Broker
from thalweg.broker.limits import USUAL_BATCH, TopicLimits, rows_over
from thalweg.core.batch import Batch
from thalweg.core.clock import Clock
from thalweg.core.time import format_time
from thalweg.operators.nulls import has_null
from thalweg.runtime.deployment.topics import LARGEST_ROW, Layout

_TRUSTED_FOR: Final = 10.0
"""Seconds after which a topic's settings are read again before they cost a row its place."""
_READ_TIMEOUT: Final = 2.0
_SMALLEST_BATCH: Final = 64
_FIRST_MARGIN: Final = 1000
_WIDEST_MARGIN: Final = 300_000


@dataclass(frozen=True)
class _Output:
    """What is known of one topic."""

    settings: TopicLimits | None
    """What its settings say, if they may be read."""
    read_at: float
    limits: TopicLimits
    """The same, narrowed by what it has refused."""
    margin: int = 0
    """The milliseconds by which `limits` has been narrowed at both ends of time."""
    largest_sent: int = 0
    """The size of the largest record that was too large to share a batch."""


class OutputLimits:
    """What each output and dead-letter topic takes, as far as its settings and its refusals have shown.

    Settings are not polled. They are read again when Kafka refuses a record, which shows that they have tightened, and
    before a row is turned away, since they may have loosened. A worker has one of these, which outlives aborts.
    """

    def __init__(self, broker: Broker, layout: Layout, clock: Clock) -> None:
        self._broker = broker
        self._clock = clock
        self._outputs = {topic: self._fresh(settings) for topic, settings in layout.output_limits.items()}
        self._changed: set[str] = set()
        """The topics whose settings have changed since their last refusal, and so may explain the next."""
        self.batch_bytes = min((output.limits.largest for output in self._outputs.values()), default=LARGEST_ROW)
        """The most that the producer may put in one batch. Kafka's limit on size is for a batch, not for a record."""

    def of(self, topic: str) -> TopicLimits:
        return self._outputs[topic].limits

    def keeps_timestamps(self, topic: str) -> bool:
        """Whether the topic is known to keep the timestamps that it is sent."""
        settings = self._outputs[topic].settings
        return settings is not None and settings.keeps_timestamps

    def is_size_certain(self, topic: str) -> bool:
        """If not, a record is known to be too large above `largest`, but may be so below it as well."""
        output = self._outputs[topic]
        return output.settings is not None and output.settings.largest == output.limits.largest

    def refusals(self, topic: str, batch: Batch, stamps: Callable[[Batch, int], list[int]]) -> dict[int, str]:
        """Returns the reason for each row that the topic would refuse. `stamps` gives the timestamps to be sent."""
        found = self._refusals(topic, batch, stamps)
        if found and self._clock.elapsed() - self._outputs[topic].read_at >= _TRUSTED_FOR and self._read_again(topic):
            return self._refusals(topic, batch, stamps)
        return found

    def learn(self, refusal: RecordRefusedError) -> bool:
        """Narrows the limits after Kafka has refused a record all the same. Returns whether a replay may now pass."""
        if refusal.topic not in self._outputs:
            return False
        if self._read_again(refusal.topic) is None or refusal.topic in self._changed:
            self._changed.discard(refusal.topic)
            return True
        output = self._outputs[refusal.topic]
        if refusal.fault == "size":
            return self._narrow_size(refusal.topic)
        if refusal.fault == "timestamp":
            return self._narrow_time(refusal.topic)
        if output.settings is not None or output.limits.needs_key:
            return False
        self._outputs[refusal.topic] = replace(output, limits=replace(output.limits, needs_key=True))
        return True

    def advice(self, topic: str) -> str:
        """Returns a sentence to add to a refusal, if it could have been foreseen."""
        if topic not in self._outputs or self._outputs[topic].settings is not None:
            return ""
        return ". With the ACL DescribeConfigs on that topic, the app would find such a record before sending it"

    def _refusals(self, topic: str, batch: Batch, stamps: Callable[[Batch, int], list[int]]) -> dict[int, str]:
        output, now = self._outputs[topic], self._clock.now()
        limits, found = output.limits, {}
        for row, size in rows_over(self.batch_bytes, batch).items():
            if size > limits.largest:
                found[row] = self._too_large(topic, size)
            elif size > output.largest_sent:
                self._outputs[topic] = output = replace(output, largest_sent=size)
        if limits.needs_key and has_null(batch.keys):
            reason = f"its result has no key, which the compacted topic {topic!r} needs; give it one with with_key"
            found |= {row: reason for row, key in enumerate(batch.keys) if key is None}
        oldest, newest = batch.time_span()
        if oldest < now - limits.before or newest > now + limits.after:
            for row, stamp in enumerate(stamps(batch, now)):
                if side := limits.time_fault(stamp, now):
                    found[row] = (
                        f"its result is stamped {format_time(stamp)}, too long {side} the present for {topic!r}; "
                        f"raise that topic's message.timestamp.{side}.max.ms {OLDER_TIME_LIMIT}"
                    )
        return dict(sorted(found.items()))

    def _too_large(self, topic: str, size: int) -> str:
        if self.is_size_certain(topic):
            largest = f"the {self.of(topic).largest:,} bytes that {topic!r} takes"
            return f"its result is over {largest}, at {size:,}; shrink it, or raise max.message.bytes"
        return (
            f"its result takes {size:,} bytes, too many to write to {topic!r}; shrink it, or raise max.message.bytes "
            "and --memory, and start the app again"
        )

    def _narrow_size(self, topic: str) -> bool:
        """What was refused was either a batch of at most `batch_bytes`, or one larger record alone."""
        output = self._outputs[topic]
        if output.largest_sent > self.batch_bytes:
            limits = replace(output.limits, largest=output.largest_sent - 1)
            self._outputs[topic] = replace(output, limits=limits, largest_sent=0)
            return True
        self.batch_bytes = min(self.batch_bytes // 2, USUAL_BATCH)
        return self.batch_bytes >= _SMALLEST_BATCH

    def _narrow_time(self, topic: str) -> bool:
        """A record near a limit can pass it on the way, and the broker's clock is not ours."""
        output = self._outputs[topic]
        if (settings := output.settings) is None:
            return False  # A refusal tells too little of where the limits lie, and a guess would cost good records.
        widest = min(settings.before // 2, settings.after // 2, _WIDEST_MARGIN)
        margin = min(2 * output.margin or _FIRST_MARGIN, widest)
        limits = replace(output.limits, before=settings.before - margin, after=settings.after - margin)
        self._outputs[topic] = replace(output, limits=limits, margin=margin)
        return margin > output.margin

    def _read_again(self, topic: str) -> bool | None:
        """Returns whether the topic's settings have changed, or `None` if Kafka did not answer."""
        output = self._outputs[topic] = replace(self._outputs[topic], read_at=self._clock.elapsed())
        try:
            settings = TopicLimits.of(self._broker.topic_config(topic, _READ_TIMEOUT))
        except (UnavailableError, MissingTopicError):
            return None
        except RejectedError:
            self._outputs[topic] = replace(output, settings=None)
            return False
        if settings == output.settings:
            return False
        self._outputs[topic] = self._fresh(settings)
        self._changed.add(topic)
        self.batch_bytes = min(self.batch_bytes, settings.largest)
        return True

    def _fresh(self, settings: TopicLimits | None) -> _Output:
        return _Output(settings, self._clock.elapsed(), settings or TopicLimits(LARGEST_ROW))
