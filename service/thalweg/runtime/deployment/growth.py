"""Finds out whether a source's unread records date from before its topic gained partitions.

A step that works by key straight from such a topic would meet a key in two slots, and keep a part of its state in each.
Kafka does not remember a topic's former sizes, so the evidence is where the first records lie.
"""

import logging
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Final, NamedTuple

from thalweg.broker.interface import Broker, Partition, TopicInfo, partitions_in
from thalweg.broker.partitioner import PARTITIONERS, Partitioner
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.manifest import Growth, Manifest, names_in
from thalweg.runtime.deployment.sizing import keyed_steps
from thalweg.runtime.formats.progress import last_progress
from thalweg.runtime.formats.topic_io import LogReader, Offsets

log = logging.getLogger("thalweg")

REGROUP: Final = "records().group_by(lambda r: r.key, ...).map(lambda r: r.value)"
"""The steps that move each record to its own key's partition, as messages advise them."""

GROWN_GLOBAL: Final = (
    "Of a key's rows in two partitions, a global table keeps whichever it reads last, and a reset does not change "
    "that. If rows are ever changed or deleted, write the current ones to a new topic and read that"
)

_SAMPLED_OFFSETS: Final = 1000
_SAMPLED_BYTES: Final = 64 * 2**20
_WATCHED_BYTES: Final = 32 * 1024
_BEYOND_CHANCE: Final = 32
"""So many keys do not all agree with a partitioner by chance, even between two partitions."""


class _Span(NamedTuple):
    """The Kafka timestamps of a key's first and last sampled records in one partition."""

    first: int
    last: int


@dataclass(frozen=True)
class _Sample:
    """The keys of the first unread records of a topic."""

    partitions: list[dict[bytes, _Span]]
    """For each partition, its keys in the order in which they first came."""

    def fits(self, place: Partitioner, count: int, numbers: Collection[int]) -> bool:
        return all(place(key, count) == number for number in numbers for key in self.partitions[number])

    def fits_today(self) -> bool:
        count = len(self.partitions)
        return any(self.fits(place, count, range(count)) for place in PARTITIONERS)

    def former_count(self) -> int | None:
        """Returns the smaller partition count under which the first keys were placed, if that is beyond chance."""
        if self.fits_today():
            return None
        count = len(self.partitions)
        for number, spans in enumerate(self.partitions):
            keys = list(spans)[:_BEYOND_CHANCE]
            if len(keys) < _BEYOND_CHANCE:
                continue
            for place in PARTITIONERS:
                counts = (n for n in range(count, 1, -1) if all(place(key, n) == number for key in keys))
                if (found := next(counts, None)) not in (None, count):
                    return found
                # Any keys agree with one partition, so there the evidence is that only the others agree with today's.
                others = sum(map(len, self.partitions[1:])) >= _BEYOND_CHANCE
                if number == 0 and found is None and others and self.fits(place, count, range(1, count)):
                    strays = sum(place(key, count) != 0 for key in keys)
                    if strays >= _BEYOND_CHANCE // 4:
                        return 1
        return None

    def strays(self) -> list[tuple[bytes, int, int]]:
        """Returns the keys that growth may have moved, each with where it lies and where it would arrive today."""
        return [stray for place in PARTITIONERS for stray in self._strays_under(place)]

    def _strays_under(self, place: Partitioner) -> list[tuple[bytes, int, int]]:
        count, strays = len(self.partitions), []
        for number, spans in enumerate(self.partitions):
            for key, span in spans.items():
                if (today := place(key, count)) == number:
                    continue
                if all(place(key, former) != number for former in range(number + 1, count)):
                    return []  # The topic's producers do not use this partitioner.
                # A key that goes to both at once, such as a heartbeat, was not moved.
                there = self.partitions[today].get(key)
                if there is None or span.last <= there.first or there.last < span.first:
                    strays.append((key, number, today))
        return strays


def remedy_for_growth(plan: Plan, source: Step) -> str:
    if plan.is_table_topic(source):
        return (
            f"Read it with app.stream(topic.with_tombstones()), bring each key's records together with {REGROUP}, make "
            "the table with to_table(history=...) so that the newest row wins, and run `thalweg reset`"
        )
    return (
        f"To count every record, put {REGROUP} before {keyed_steps(plan, source)[0].label} and run `thalweg reset`. To "
        "leave the older records out, run `thalweg reset --to TIME` with a time after the partitions were added"
    )


def grown_inputs(broker: Broker, manifest: Manifest) -> dict[str, Growth]:
    """Returns what the manifest knows of inputs that have gained partitions, for a reset to pass on."""
    found = broker.topics({*manifest.inputs, *manifest.grown})
    grown = {name: was for name, was in manifest.grown.items() if name in found and found[name].may_be(was.topic)}
    for name, was in manifest.inputs.items():
        if name in found and found[name].may_be(was) and found[name].partitions > was.partitions:
            old = partitions_in({name: was})
            starts, ends = broker.start_offsets(old), broker.end_offsets(old)
            if starts != ends:
                grown[name] = Growth(was, [ends[partition] for partition in old])
    return grown


def survey(
    broker: Broker, plan: Plan, topics: Mapping[str, TopicInfo], manifest: Manifest, accepted: Collection[str]
) -> dict[str, list[tuple[bytes, int]]]:
    """Looks once at each source that steps read by key, and refuses one that has grown. Returns `Manifest.watched`."""
    watched = dict(manifest.watched)
    for step, source in plan.sources.items():
        name, topic = source.topic, topics[source.topic]
        if name in accepted:
            watched[name] = []
        if name in watched or topic.partitions == 1 or not keyed_steps(plan, step):
            continue
        starts = broker.start_offsets(partitions_in({name: topic}))
        firsts = ({} if source.start == "latest" else starts) | _saved_offsets(
            broker, names_in(manifest, plan.app).progress, starts
        )
        sample = _sample(broker, firsts, topic.partitions, nulls=source.tombstones)
        strays = sample.strays()
        moved = [(key, was, today) for key, was, today in strays if key in sample.partitions[today]]
        if former := _recorded_count(manifest.grown.get(name), topic, sample, firsts, starts) or sample.former_count():
            evidence = f"it had {former} and now has {topic.partitions}"
        elif moved:
            evidence = "the key {!r:.80} lies in partition {} and in partition {}".format(*moved[0])
        else:
            watched[name] = _within_budget(strays)
            _warn_of_spread_keys(step, sample)
            continue
        raise RefusedError(
            f"{step.label}: the topic holds records from before it gained partitions ({evidence}), so a key's records "
            f"would not all meet. {remedy_for_growth(plan, step)}. If no key's old and new records need to meet, give "
            f"--accept-change {name}"
        )
    for name in (table.source.topic for table in plan.global_sources):
        if name not in watched and topics[name].partitions > 1:
            watched[name] = []
            starts = broker.start_offsets(partitions_in({name: topics[name]}))
            sample = _sample(broker, starts, len(starts), nulls=True)
            if sample.former_count() or any(key in sample.partitions[today] for key, _, today in sample.strays()):
                log.warning("the topic %r holds rows from before it gained partitions. %s", name, GROWN_GLOBAL)
    return watched


def _recorded_count(
    growth: Growth | None, topic: TopicInfo, sample: _Sample, firsts: Offsets, starts: Offsets
) -> int | None:
    """Returns the count from before a reset, unless the records that were placed under it will not be read."""
    if growth is None or not growth.topic.may_be(topic) or sample.fits_today():
        return None
    # A later start was the user's choice. The record cannot judge it, as the growth may have been noticed late.
    whole = [partition for partition, first in firsts.items() if first == starts[partition]]
    ends = dict(enumerate(growth.ends))
    return growth.topic.partitions if any(starts[each] < ends.get(each.number, 0) for each in whole) else None


def _saved_offsets(broker: Broker, progress_topic: str, starts: Offsets) -> dict[Partition, int]:
    if not (slots := partitions_in(broker.topics([progress_topic]))):
        return {}
    if not any((ends := broker.end_offsets(slots, stable=True)).values()):
        return {}
    with closing(LogReader(broker)) as logs:
        progress = dict(logs.blocking(last_progress(logs, broker.start_offsets(slots), ends)))
    saved = {each: progress[each.number].inputs.get(each.topic) for each in starts if each.number in progress}
    return {each: max(at.offset, starts[each]) for each, at in saved.items() if at}


def _sample(broker: Broker, firsts: Offsets, count: int, *, nulls: bool) -> _Sample:
    partitions: list[dict[bytes, _Span]] = [{} for _ in range(count)]
    stable = broker.end_offsets(firsts, stable=True) if firsts else {}
    ends = {each: end for each, end in stable.items() if end > firsts[each]}
    if not ends:
        return _Sample(partitions)
    room, left = _SAMPLED_BYTES, dict.fromkeys(ends, _SAMPLED_OFFSETS)
    with closing(LogReader(broker)) as logs:
        near = {each: min(end, firsts[each] + _SAMPLED_OFFSETS) for each, end in ends.items()}
        for fetched in logs.blocking(logs.read({each: firsts[each] for each in ends}, near)):
            records, spans, wanted = fetched.records, partitions[fetched.partition.number], left[fetched.partition]
            for key, value, time in zip(records.keys[:wanted], records.values, records.timestamps, strict=False):
                room -= len(key or b"") + len(value or b"")
                if key and (nulls or value is not None):
                    spans[key] = _Span(spans[key].first if key in spans else time, time)
            left[fetched.partition] = max(0, wanted - len(records.keys))
            if room < 0:
                break
    return _Sample(partitions)


def _within_budget(strays: list[tuple[bytes, int, int]]) -> list[tuple[bytes, int]]:
    kept, room = [], _WATCHED_BYTES
    for key, _, today in strays:
        if (room := room - len(key) - 8) < 0:
            break
        kept.append((key, today))
    return kept


def _warn_of_spread_keys(source: Step, sample: _Sample) -> None:
    seen: dict[bytes, int] = {}
    for number, spans in enumerate(sample.partitions):
        for key in spans:
            if seen.setdefault(key, number) != number:
                log.warning(
                    "%s: the key %.80r lies in partitions %d and %d, and a step that works by key keeps the two apart. "
                    "If they should meet, put group_by(...) before it",
                    *(source.label, key, seen[key], number),
                )
                return
