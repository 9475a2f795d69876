"""Samples the keys of the rows that each keyed step gets, so that the hottest can be shown."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from math import log, log1p
from random import Random
from typing import Final, TypeAlias
from zlib import crc32

from msgspec import Struct

from thalweg.core.batch import Batch
from thalweg.core.clock import Clock
from thalweg.operators.plan import Plan, Step

Receive: TypeAlias = Callable[[Batch, int], None]

LONGEST_KEY: Final = 1000
"""A longer key is kept as so many bytes and a checksum of the whole."""
_SAMPLE_SIZE: Final = 512
_PERIOD: Final = 10.0
_PERIODS: Final = 3
_MOST_REPORTED: Final = 100


class KeyCounts(Struct, frozen=True):
    """One worker's estimate of a step's recent rows. It goes between instances."""

    rows: float = 0.0
    weight: float = 1.0
    """The most rows that one sampled row stands for."""
    keys: list[tuple[bytes | None, float]] = []
    """The commonest keys, encoded, each with its rows."""


class KeySampler:
    """A worker's samples. Rows count whether or not they are committed, since the work is done either way.

    Any thread may call `seconds` and `counts`, so a worker that a hot key has swamped can still name it.
    """

    def __init__(self, plan: Plan, clock: Clock, random: Random | None = None) -> None:
        self._clock, self._began = clock, clock.elapsed()
        self._random = random or Random()
        self._shuffles = plan.shuffles
        # Rows that come straight from a shuffle are counted by their sender, which may combine those of one key.
        self._counted_at = {
            step: [*(edge.step for edge in step.inputs if edge.step in plan.shuffles), step]
            for step in plan.steps
            if step.keyed and plan.exposes_hot_keys
        }
        self._samples = {
            place: deque[_Reservoir](maxlen=_PERIODS + 1) for places in self._counted_at.values() for place in places
        }

    def watching(self, step: Step, port: int, receive: Receive) -> Receive:
        """Returns what to call in place of `receive`, which takes the rows for one input of a step or a shuffle."""
        if step not in self._samples or (step.keyed and step.inputs[port].step in self._shuffles):
            return receive
        samples = self._samples[step]

        def sample_and_receive(batch: Batch, port: int) -> None:
            period = self._age() // _PERIOD
            if not samples or samples[-1].period != period:
                samples.append(_Reservoir(period, self._random))
            samples[-1].add(batch.keys)
            receive(batch, port)

        return sample_and_receive

    def seconds(self) -> float:
        """Returns how far back `counts` reaches."""
        return min(self._age(), _PERIODS * _PERIOD)

    def counts(self) -> dict[Step, KeyCounts]:
        return {step: self._count(places) for step, places in self._counted_at.items()}

    def _count(self, places: Sequence[Step]) -> KeyCounts:
        total, heaviest, counts = 0.0, 1.0, defaultdict[bytes | None, float](float)
        for rows, keys, part in self._recent(places):
            total += rows * part
            heaviest = max(heaviest, weight := rows / len(keys))
            for key in keys:
                counts[key] += weight * part
        return KeyCounts(total, heaviest, sorted(counts.items(), key=lambda item: -item[1])[:_MOST_REPORTED])

    def _recent(self, places: Sequence[Step]) -> Iterator[tuple[int, list[bytes | None], float]]:
        """Yields each period's rows and sample, and what part of the period is recent, which is all but for one."""
        since = self._age() / _PERIOD - _PERIODS
        for place in places:
            for sample in self._samples[place].copy():
                if (part := min(1.0, sample.period + 1 - since)) > 0 and (rows := sample.rows):
                    yield rows, sample.keys[:rows], part

    def _age(self) -> float:
        return self._clock.elapsed() - self._began


class _Reservoir:
    """A uniform sample of one period's keys, by Li's Algorithm L, which skips to the next row that it takes.

    Of a million rows it looks at about 4,400.
    """

    def __init__(self, period: float, random: Random) -> None:
        self.period = period
        self.rows = 0
        self.keys: list[bytes | None] = []
        self._random = random
        self._chance = 1.0
        self._next = _SAMPLE_SIZE - 1
        self._skip()

    def add(self, keys: Sequence[bytes | None]) -> None:
        if self.rows < _SAMPLE_SIZE:
            self.keys += [_shortened(key) for key in keys[: _SAMPLE_SIZE - self.rows]]
        end = self.rows + len(keys)
        while self._next < end:
            self.keys[int(self._random.random() * _SAMPLE_SIZE)] = _shortened(keys[self._next - self.rows])
            self._skip()
        self.rows = end  # Last, so that another thread never finds rows without a sample.

    def _skip(self) -> None:
        self._chance *= self._fraction() ** (1 / _SAMPLE_SIZE)
        self._next += 1 + int(log(self._fraction()) / log1p(-self._chance))

    def _fraction(self) -> float:
        """Never 0 or 1, for the logarithms' sake."""
        return (self._random.getrandbits(32) + 0.5) / 2**32


def _shortened(key: bytes | None) -> bytes | None:
    return key if key is None or len(key) <= LONGEST_KEY else key[:LONGEST_KEY] + crc32(key).to_bytes(4)
