"""The aggregator that needs all of its elements: distinct counts, quantiles, and whatever picks from a group.

A small set is held in its accumulator. One that outgrows that is spilled to the `ElementStore`, and its result is then
kept up to date from the changes alone: a cursor rests on the element that is wanted, and k changes move it k steps.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, repeat, starmap
from typing import Any, Final, TypeAlias

from thalweg.core.batch import Batch
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.aggregators.columns import ItemColumns, columns_of
from thalweg.operators.aggregators.elements import BAG, ELEMENT_SECTIONS, Bag, Spilled
from thalweg.operators.storage.codecs import Packed

MOST_HELD: Final = 32
MOST_BYTES_HELD: Final = 2048
_POURED_AT_ONCE: Final = 1024

Item: TypeAlias = tuple[bytes, bytes | None]
"""The user's key, and the element if the row has one."""


@dataclass(frozen=True)
class Choice:
    """Makes a result of `width` elements, which start at the place that `rank` gives for the size of the set."""

    rank: Callable[[int], int]
    read: Callable[[list[bytes]], Any]
    width: int = 1


class SetAggregator(BatchAggregator[Bag]):
    """Keeps each row's element. Its result is the `choice`, or without one the number of distinct elements.

    `counts_repeats` may be false if nothing is ever subtracted, and there is no choice. A repeat then writes nothing.
    """

    codec, item_codec = BAG, Packed[Item](Item)
    sections = ELEMENT_SECTIONS
    can_subtract = True

    def __init__(
        self, of: Callable[[Batch], Sequence[bytes | None]], choice: Choice | None, *, counts_repeats: bool = True
    ) -> None:
        self._of, self._choice, self.counts_repeats = of, choice, counts_repeats
        self.is_small = choice is None

    def items(self, batch: Batch) -> Sequence[Item]:
        return ItemColumns(batch.keys, self._of(batch))

    def create(self, item: Item) -> Bag:
        key, element = item
        return Bag({} if element is None else {element: 1}, None, key)

    def add(self, accumulator: Bag, item: Item, change: int = 1) -> Bag:
        key, element = item
        bag = accumulator if accumulator.owner is not None else opened(accumulator, key)
        if element is not None:
            bag.counts[element] = bag.counts.get(element, 0) + change if self.counts_repeats else 1
        return bag

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Item]) -> None:
        if self.counts_repeats:
            super().add_all(accumulators, keys, items)
            return
        owners, elements = columns_of(items, 2)
        if keys and len(accumulators) == 1 and accumulators[keys[0]] is None:  # As when a sender folds one key's rows.
            accumulators[keys[0]] = Bag(dict.fromkeys(filter(None, elements), 1), None, owners[-1])
            return
        # In a table, an accumulator's key is the user's.
        owned = zip(accumulators, accumulators, strict=True) if owners is keys else zip(keys, owners, strict=True)
        owner_of = dict(owned)
        accumulators.update({key: Bag({}, None, owner) for key, owner in owner_of.items() if not accumulators[key]})
        counts: dict[bytes, dict[bytes, int]] = {}
        for key, element in compress(zip(keys, elements, strict=True), elements):
            if key not in counts:
                if (bag := accumulators[key]).owner is None:
                    bag = accumulators[key] = opened(bag, owner_of[key])
                counts[key] = bag.counts
            counts[key][element] = 1

    def subtract(self, accumulator: Bag, item: Item) -> Bag:
        return self.add(accumulator, item, -1)

    def merge(self, accumulators: Sequence[Bag]) -> Bag:
        """Pours the smaller bags into the largest. That uses them up, so only sessions merge more than one."""
        if len(accumulators) == 1:
            return accumulators[0]
        *others, largest = sorted(accumulators, key=lambda bag: bag.spilled.distinct if bag.spilled else 0)
        owners = (bag.owner for bag in accumulators if bag.owner is not None)
        whole = largest if largest.owner is not None else opened(largest, next(owners))
        for bag in others:
            self.pour(bag, whole)
            self.discard([bag])
        return whole

    def pour(self, source: Bag, into: Bag, change: int = 1) -> None:
        """Adds the elements of `source` to an open bag or, if `change` is -1, subtracts them."""
        spilled = source.spilled and self._element_store.walk(source.spilled.name, b"", expect=source.spilled.distinct)
        for element, count in chain(spilled or (), source.counts.items()):
            into.counts[element] = into.counts.get(element, 0) + change * count if self.counts_repeats else 1
            if len(into.counts) >= _POURED_AT_ONCE:
                self._write(into)

    def check(self, accumulators: Iterable[Bag]) -> None:
        for bag in accumulators:
            if bag.owner is not None:
                self._write(bag)
                bag.owner = None

    def encode_all(self, accumulators: Sequence[Bag]) -> list[bytes]:
        self.check(accumulators)
        return super().encode_all(accumulators)

    def discard(self, accumulators: Iterable[Bag]) -> None:
        for bag in accumulators:
            if bag.spilled:
                self._element_store.drop(bag.spilled.name)
            bag.owner = None  # Whatever it has not written, it never will.

    def result(self, accumulator: Bag, span: Span = NO_SPAN) -> Any:
        self.check([accumulator])
        counts, spilled, choice = accumulator.counts, accumulator.spilled, self._choice
        if choice is None:
            return spilled.distinct if spilled else len(counts)
        if spilled:
            return choice.read(spilled.chosen)
        _, chosen = _choose(iter(sorted(counts.items())), 0, choice.rank(sum(counts.values())), choice.width)
        return choice.read(chosen)

    def results(self, accumulators: Sequence[Bag]) -> list[Any]:
        if self._choice:
            return super().results(accumulators)
        self.check(accumulators)
        return [bag.spilled.distinct if bag.spilled else len(bag.counts) for bag in accumulators]

    def _write(self, bag: Bag) -> None:
        """Moves the changes of an open bag to the store, unless the set is small."""
        assert bag.owner is not None
        changes = {each: count for each, count in bag.counts.items() if count} if self.counts_repeats else bag.counts
        if not bag.spilled and len(changes) <= MOST_HELD and len(b"".join(changes)) <= MOST_BYTES_HELD:
            bag.counts = changes
        else:
            spilled = bag.spilled or Spilled(self._element_store.new_name(bag.owner), 0, 0, [], 0)
            bag.counts, bag.spilled = {}, self._changed(spilled, changes) if changes else spilled

    def _changed(self, spilled: Spilled, changes: dict[bytes, int]) -> Spilled | None:
        name, total, distinct, chosen, below = spilled
        entries, cursor = self._element_store.entries, chosen[0] if chosen else b""
        store_keys = [name + element for element in changes]
        for store_key, (element, change), old in zip(
            store_keys, changes.items(), entries.get_many(store_keys), strict=True
        ):
            if not self.counts_repeats:
                if old:
                    continue
                change = 1
            if new := (old or 0) + change:
                entries.put(store_key, new)
            else:
                entries.delete(store_key)
            total, distinct = total + change, distinct + bool(new) - bool(old)
            if element < cursor:
                below += change
        if not distinct:
            return None
        if self._choice:
            below, chosen = self._seek(name, cursor, below, self._choice.rank(total), self._choice.width)
        return Spilled(name, total, distinct, chosen, below)

    def _seek(self, name: bytes, cursor: bytes, below: int, rank: int, width: int) -> tuple[int, list[bytes]]:
        """Moves from `cursor`, which has `below` elements before it and may be gone, to the element of this rank."""
        if rank < below:
            for element, count in self._element_store.walk(name, cursor, expect=below - rank, reverse=True):
                cursor, below = element, below - count
                if below <= rank:
                    break
        if width == 1 and rank < below + (self._element_store.entries.get(name + cursor) or 0):
            return below, [cursor]
        return _choose(self._element_store.walk(name, cursor, expect=rank - below + width), below, rank, width)


def opened(bag: Bag, key: bytes) -> Bag:
    """Returns an open copy of a closed bag."""
    return Bag(bag.counts.copy(), bag.spilled, key)


def _choose(counts: Iterator[tuple[bytes, int]], below: int, rank: int, width: int) -> tuple[int, list[bytes]]:
    """Returns how many elements come before the one of this rank, and `width` elements from that rank on."""
    for element, count in counts:
        if rank < below + count:
            rest = chain(repeat(element, below + count - rank), chain.from_iterable(starmap(repeat, counts)))
            return below, list(islice(rest, width))
        below += count
    raise AssertionError("a set has fewer elements than its total")
