"""Where some of a topic's keys lie. Kafka does not remember a topic's former sizes, so that is the only evidence."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from typing import Final, NamedTuple

from thalweg.broker.interface import Broker
from thalweg.broker.partitioner import PARTITIONERS, Partitioner
from thalweg.runtime.deployment.sizing import counts_between
from thalweg.runtime.formats.topic_io import LogReader, Offsets

SAMPLED_OFFSETS: Final = 1000
_SAMPLED_BYTES: Final = 64 * 2**20
_BEYOND_CHANCE: Final = 32
"""So many keys do not all agree with a partitioner by chance, even between two partitions."""


class _Span(NamedTuple):
    """The Kafka timestamps of a key's first and last sampled records in one partition."""

    first: int
    last: int


def misplaced(keys: Collection[bytes | None], number: int, place: Partitioner, counts: list[int]) -> bytes | None:
    """Returns a key that none of these partition counts, which all divide the last, puts in partition `number`."""
    for key in keys:
        # librdkafka spreads empty keys at random.
        if key and (today := place(key, counts[-1])) != number and all(today % count != number for count in counts):
            return key
    return None


@dataclass(frozen=True)
class KeySample:
    """The keys of some consecutive records of each partition of a topic."""

    partitions: list[dict[bytes, _Span]]
    """For each partition, its keys in the order in which they first came."""
    with_empty_key: tuple[int, ...] = ()
    """The partitions that hold the empty key. It says nothing of growth, as librdkafka spreads it at random."""

    @classmethod
    def take(cls, broker: Broker, firsts: Offsets, count: int, *, nulls: bool) -> "KeySample":
        """Reads on from `firsts`. Tombstones count only with `nulls`."""
        partitions: list[dict[bytes, _Span]] = [{} for _ in range(count)]
        stable = broker.end_offsets(firsts, stable=True) if firsts else {}
        ends = {each: end for each, end in stable.items() if end > firsts[each]}
        if not ends:
            return cls(partitions)
        room, left = _SAMPLED_BYTES, dict.fromkeys(ends, SAMPLED_OFFSETS)
        with_empty_key = set()
        with closing(LogReader(broker)) as logs:
            near = {each: min(end, firsts[each] + SAMPLED_OFFSETS) for each, end in ends.items()}
            for fetched in logs.blocking(logs.read({each: firsts[each] for each in ends}, near)):
                records, spans, wanted = fetched.records, partitions[fetched.partition.number], left[fetched.partition]
                for key, value, time in zip(records.keys[:wanted], records.values, records.timestamps, strict=False):
                    room -= len(key or b"") + len(value or b"")
                    if key and (nulls or value is not None):
                        spans[key] = _Span(spans[key].first if key in spans else time, time)
                    elif key == b"" and (nulls or value is not None):
                        with_empty_key.add(fetched.partition.number)
                left[fetched.partition] = max(0, wanted - len(records.keys))
                if room < 0:
                    break
        return cls(partitions, tuple(sorted(with_empty_key)))

    @property
    def is_beyond_chance(self) -> bool:
        return sum(map(len, self.partitions)) >= _BEYOND_CHANCE

    def partitioners(self, since: int) -> list[Partitioner]:
        """Returns those that explain every key, if the topic has grown by multiples since it had `since` partitions."""
        counts = counts_between(since, len(self.partitions))
        return [
            place
            for place in PARTITIONERS
            if not any(misplaced(keys, number, place, counts) for number, keys in enumerate(self.partitions))
        ]

    def fits_today(self) -> bool:
        return bool(self.partitioners(len(self.partitions)))

    def first_count(self) -> int | None:
        """Returns the largest count from which the topic can have grown by multiples, as far as these keys show."""
        return next(filter(self.partitioners, reversed(counts_between(1, len(self.partitions)))), None)

    def sign_of_growth(self) -> str | None:
        """Returns the words for what shows that the topic has gained partitions, if anything does."""
        if former := self._former_count():
            return f"it had {former} and now has {len(self.partitions)}"
        moved = (stray for stray in self.strays() if stray[0] in self.partitions[stray[2]])
        return next(("the key {!r:.80} lies in partition {} and in partition {}".format(*each) for each in moved), None)

    def strays(self) -> list[tuple[bytes, int, int]]:
        """Returns the keys that growth may have moved, each with where it lies and where it would arrive today."""
        return [stray for place in PARTITIONERS for stray in self._strays_under(place)]

    def spread_key(self) -> tuple[bytes, int, int] | None:
        """Returns a key that lies in two partitions, with their numbers."""
        seen: dict[bytes, int] = {}
        for number, spans in enumerate(self.partitions):
            for key in spans:
                if seen.setdefault(key, number) != number:
                    return key, seen[key], number
        empty = self.with_empty_key
        return (b"", empty[0], empty[1]) if len(empty) > 1 else None

    def _former_count(self) -> int | None:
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
                if number == 0 and found is None and others and self._fits_beyond_the_first(place):
                    strays = sum(place(key, count) != 0 for key in keys)
                    if strays >= _BEYOND_CHANCE // 4:
                        return 1
        return None

    def _fits_beyond_the_first(self, place: Partitioner) -> bool:
        count = len(self.partitions)
        return all(place(key, count) == number for number in range(1, count) for key in self.partitions[number])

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
