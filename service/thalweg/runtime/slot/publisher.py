"""Publishes the watermarks of an app's output topics, for other apps to follow."""

from contextlib import suppress
from typing import Final, TypeAlias

from thalweg.broker.errors import MissingTopicError, UnavailableError
from thalweg.broker.interface import Broker, Records, partitions_in
from thalweg.core.watermarks import NO_WATERMARK, Watermark
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.topics import Layout, watermarks_topic
from thalweg.runtime.formats.publications import PUBLICATION, Publication

_TIMEOUT: Final = 2.0

_Watermarks: TypeAlias = dict[tuple[Step, int], Watermark]
"""By sink and slot."""


class WatermarkPublisher:
    """Takes each sink's watermark through two commits: one that makes it true, and a later one that publishes it.

    Under every guarantee, all that a committed watermark has passed is in the topic and will not be written again. So
    the topic's end offsets, asked for at any time afterwards, cover it. Nothing need be known of each record's offset.
    """

    def __init__(self, broker: Broker, layout: Layout) -> None:
        self.topic = watermarks_topic(layout.plan.app)
        self._broker = broker
        self._layout = layout
        self._sinks = layout.plan.publishing_sinks
        self.clear()

    def clear(self) -> None:
        self._latest: _Watermarks = {}
        self._cut: _Watermarks = {}
        self._committed: _Watermarks = {}
        self._published: _Watermarks = {}

    def set_watermark(self, sink: Step, slot: int, watermark: Watermark) -> None:
        self._latest[sink, slot] = watermark

    def forget(self, slot: int) -> None:
        for watermarks in (self._latest, self._cut, self._committed, self._published):
            for sink in self._sinks:
                watermarks.pop((sink, slot), None)

    @property
    def is_behind(self) -> bool:
        return self._published != self._latest

    def note_cut(self) -> None:
        self._cut = dict(self._latest)

    def note_commit(self) -> None:
        self._committed = self._cut

    def take(self, now: int) -> Records | None:
        """Returns the records for what is committed and not yet published. If Kafka does not answer, they can wait."""
        committed = self._committed
        topics = {self._sinks[at[0]] for at, watermark in committed.items() if self._published.get(at) != watermark}
        if not topics:
            return None
        with suppress(UnavailableError, MissingTopicError):
            # Asked for afresh, since the producer writes to new partitions as soon as it learns of them.
            found = self._broker.topics(topics, _TIMEOUT)
            if found.keys() == topics:
                partitions = partitions_in(found)
                ends = self._broker.end_offsets(partitions, _TIMEOUT)
                publications = [
                    self._publication(topic, [ends[each] for each in partitions if each.topic == topic])
                    for topic in sorted(topics)
                ]
                self._published = dict(committed)
                keys = [publication.key(now) for publication in publications]
                return Records(list(keys), list(map(PUBLICATION.encode, publications)), [now] * len(keys))
        return None

    def _publication(self, topic: str, ends: list[int]) -> Publication:
        layout = self._layout
        widths = {sink: layout.widths[sink] for sink, written in self._sinks.items() if written == topic}
        watermarks = {
            slot: [self._committed.get((sink, slot), NO_WATERMARK) for sink, width in widths.items() if slot < width]
            for slot in {slot for sink, slot in self._committed if sink in widths}
        }
        origin = layout.generation or layout.topics[self.topic].id  # There is a generation where topics have no id.
        return Publication(origin, topic, layout.sizing.topic_set, max(widths.values()), watermarks, ends)
