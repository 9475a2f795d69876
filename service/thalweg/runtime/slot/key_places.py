"""Finds the partition of each row of a shuffle."""

from itertools import islice
from typing import Any, Final

from thalweg.broker.partitioner import partitions_for
from thalweg.core.codec import Registry
from thalweg.core.sizes import size_of
from thalweg.operators.nulls import has_null
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.topics import Layout

_PLACE_OVERHEAD: Final = 100
_PLACES_BYTES: Final = 6 * 2**20
"""For the remembered partitions of keys, in all of a worker's shuffles together."""


class KeyPlaces:
    """Remembers the keys' partitions. Once they have proved too many for that, it hashes every key instead."""

    def __init__(self, shuffle: Step, layout: Layout, registry: Registry | None) -> None:
        self._width = layout.widths[shuffle]
        self._place = layout.placement(shuffle, registry)
        self._is_as_stored = layout.key_spelling(shuffle, registry).is_as_stored
        self._hashes_all = False
        self._places: dict[bytes | None, int] = {None: 0}
        self._room = self._most = _PLACES_BYTES // len(layout.plan.shuffles)

    def rows_by_partition(self, keys: list[Any]) -> list[list[int]]:
        """Returns the numbers of the rows for each partition."""
        if self._room < 0:
            self._places, self._room, self._hashes_all = {None: 0}, self._most, self._is_as_stored
        numbers: list[list[int]] = [[] for _ in range(self._width)]
        if self._hashes_all and not has_null(keys):
            for number, hashed in enumerate(partitions_for(keys, self._width)):
                numbers[hashed].append(number)
            return numbers
        places, known = self._places, len(self._places)
        for number, key in enumerate(keys):
            if (partition := places.get(key)) is None:
                partition = places[key] = self._place(key)
            numbers[partition].append(number)
        new = list(islice(reversed(places), len(places) - known))
        self._room -= size_of(new, (), None) + _PLACE_OVERHEAD * len(new)
        return numbers
