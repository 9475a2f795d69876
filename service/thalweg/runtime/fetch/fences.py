"""Keeps each key's records in order while the key moves to a partition that its topic has gained.

Producers switch to the new count at different moments, so there is no one offset at which a key moves. But whatever
they wrote to its older partitions, they wrote before what is in the new one by now. So the new partition is read in
stretches: its end is noted, then the ends of the older ones, and it is read that far once they have been.
"""

from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker, Partition
from thalweg.core.clock import Clock
from thalweg.runtime.slot.inputs import Input, SourceInput

_TIMEOUT: Final = 2.0
_REST: Final = 4
"""It asks again only after this many times as long as the last answer took."""


class _Fence(NamedTuple):
    older_ends: Mapping[Partition, int]
    then_to: int | None
    """How far the new partition may then be read. It is `None` if every producer had switched by the time of asking."""


class Fences:
    """Raises the `limit` of each new partition that has records waiting, as the older partitions are read."""

    def __init__(self, broker: Broker, clock: Clock, inputs: Mapping[Partition, Input]) -> None:
        self._broker = broker
        self._clock = clock
        self._inputs = inputs
        self._new: dict[SourceInput, _Fence | None] = {}
        self._ask_at = 0.0

    def add(self, inputs: Iterable[Input]) -> None:
        self._new |= {each: None for each in inputs if isinstance(each, SourceInput) and each.limit is not None}

    def forget(self, partitions: set[Partition]) -> None:
        self._new = {source: fence for source, fence in self._new.items() if source.partition not in partitions}

    def advance(self) -> bool:
        """Returns whether any partition may now be read further."""
        if not self._new:
            return False
        if asking := [source for source, fence in self._new.items() if fence is None and source.is_fenced]:
            self._ask(asking)
        opened = False
        for source, fence in list(self._new.items()):
            if fence and all(self._inputs[older].has_reached(end) for older, end in fence.older_ends.items()):
                source.allow_up_to(fence.then_to)
                self._new[source], opened = None, True
                if fence.then_to is None:
                    del self._new[source]
        return opened

    def _ask(self, sources: list[SourceInput]) -> None:
        if (began := self._clock.elapsed()) < self._ask_at:
            return
        now = self._clock.now()
        try:
            # In this order. And the true ends, because a transaction that is still open may hold older records.
            ends = self._broker.end_offsets([source.partition for source in sources], _TIMEOUT)
            older_ends = self._broker.end_offsets({older for source in sources for older in source.older}, _TIMEOUT)
        except UnavailableError:
            return
        finally:
            self._ask_at = (ended := self._clock.elapsed()) + _REST * (ended - began)
        for source in sources:
            then_to = ends[source.partition] if now < source.new_until else None
            self._new[source] = _Fence({older: older_ends[older] for older in source.older}, then_to)
