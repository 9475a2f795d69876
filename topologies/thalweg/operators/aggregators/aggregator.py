"""The contract between an aggregator and the windows, tables and groups that run it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Final, Generic, Self, TypeAlias, TypeVar

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.verify import check_size, encode_all_checked
from thalweg.operators.aggregators.elements import ELEMENT_SECTIONS, ElementStore
from thalweg.operators.isolation import STOPS_THE_APP, RowsFailedError
from thalweg.operators.operator import Reads, Section
from thalweg.operators.originals import Originals
from thalweg.state.store import KeyValueStore

A = TypeVar("A")

Span: TypeAlias = tuple[bytes, int, int]
"""A window's key, and its first and last millisecond. Only an aggregator that has `sections` looks at it."""
NO_SPAN: Final[Span] = (b"", 0, 0)
NO_SOURCE: Final = ("", -1)
"""Stands for the topic and partition of a row that a window or a timer made, so that rows can be ordered by origin."""


class BatchAggregator(ABC, Generic[A]):
    """What is computed from some rows, whichever window, table or group holds them.

    It turns rows into items, items into an accumulator of type `A`, and an accumulator into a result. It is plain data
    that serves every slot, and the operator that runs it keeps the accumulators.
    """

    codec: Codec[A]
    item_codec: Codec[Any]
    """Only one that `can_subtract` needs this, for a group to remember what it has added."""
    can_merge = True
    can_regroup = True
    """Whether merges give exactly the same however they are bracketed. A sum that rounds at each step does not."""
    can_subtract = False
    can_fail = True
    """Whether `create`, `add`, `merge` or `check` may raise for a bad row. `items` always may."""
    changes_in_place = False
    """Whether `add` may change the accumulator that it is given."""
    is_small = False
    """Whether no accumulator comes anywhere near the size of the largest entry."""
    elements: ElementStore | None = None
    """Once it is opened, where it keeps large sets, if it has any. Its operator undoes and sweeps that store."""
    sections: Sequence[Section[Any]] = ()
    """The sections of the step's store in which it keeps entries of its own. Most aggregators need none."""

    @property
    def merges_freely(self) -> bool:
        """Whether an accumulator is a plain value, which any number of merges can take in, in any slot."""
        return self.can_merge and self.sections is not ELEMENT_SECTIONS

    def open(self, stores: Sequence[KeyValueStore[Any]]) -> BatchAggregator[A]:
        """Returns the aggregator that one slot uses, given a store for each of `sections`."""
        return self.keeping_in(ElementStore(stores)) if self.sections is ELEMENT_SECTIONS else self

    def keeping_in(self, elements: ElementStore) -> Self:
        """Returns the aggregator that keeps its sets in `elements`, which all the fields of a step share."""
        if self.sections is not ELEMENT_SECTIONS:
            return self
        kept = copy(self)
        kept.elements = elements
        return kept

    def items(self, batch: Batch) -> Sequence[Any]:
        """Returns what `create`, `add` and `subtract` take for each row, and changes nothing."""
        return batch.values

    def originals(self, values: Sequence[Any]) -> Originals | None:
        """Keeps the rows' values as they are now, if adding rows may change them."""
        return None

    @abstractmethod
    def create(self, item: Any) -> A:
        """Returns a new accumulator that holds one item."""

    @abstractmethod
    def add(self, accumulator: A, item: Any) -> A:
        """Returns the accumulator with one more item."""

    def adders(self) -> tuple[Callable[[Any], A], Callable[[A, Any], A]]:
        """Returns `create` and `add`, for a loop over rows. A wrapper that adds nothing to them leaves itself out."""
        return self.create, self.add

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        """Adds each item to its key's entry in `accumulators`, where `None` stands for a key that has none yet.

        If it raises `RowsFailedError`, the rows in that are positions in `items`.
        """
        create, add = self.create, self.add
        errors: dict[int, Exception] = {}
        for row, key, item in zip(range(len(keys)), keys, items, strict=True):
            accumulator = accumulators[key]
            try:
                accumulators[key] = create(item) if accumulator is None else add(accumulator, item)
            except STOPS_THE_APP:
                raise
            except Exception as error:
                errors[row] = error
        if errors:
            raise RowsFailedError(errors)

    def add_to_store(self, store: KeyValueStore[A], prefix: bytes, keys: Sequence[bytes], items: Sequence[Any]) -> None:
        """Adds each item to the accumulator stored under `prefix` and its key. It writes nothing if an item fails."""
        distinct = list(dict.fromkeys(keys))
        store_keys = [prefix + key for key in distinct]
        accumulators: dict[bytes, Any] = dict(zip(distinct, store.get_many(store_keys), strict=True))
        self.add_all(accumulators, keys, items)
        self.check(accumulators.values())
        store.put_many(zip(store_keys, accumulators.values(), strict=True))

    def merge(self, accumulators: Sequence[A]) -> A:
        """Joins accumulators, given oldest first, into one. They are left unchanged and share nothing mutable with it.

        So `merge([a])` is a copy. A window needs that even of an aggregator that cannot merge.
        """
        raise NotImplementedError

    def merge_to_store(self, accumulators: Sequence[A]) -> A:
        """Does what `merge` does, for an accumulator that is going to be stored."""
        return self.merge(accumulators)

    def check(self, accumulators: Iterable[A]) -> None:
        """Raises if one of these cannot be stored. A window calls it before it writes what rows have changed."""

    def encode_all(self, accumulators: Sequence[A]) -> list[bytes]:
        """Encodes accumulators, and raises if one would not come back or is too large for a store."""
        encoded = encode_all_checked(self.codec, accumulators)
        check_size(max(map(len, encoded), default=0))
        return encoded

    def subtract(self, accumulator: A, item: Any) -> A:
        """Returns the accumulator without an item that was added before. It needs `can_subtract`."""
        raise NotImplementedError

    def result(self, accumulator: A, span: Span = NO_SPAN) -> Any:
        """Returns what the user sees. That may be the accumulator itself, so pass a copy of one that stays stored."""
        return accumulator

    def results(self, accumulators: Sequence[A]) -> list[Any]:
        """Returns the `result` of each of a table's accumulators."""
        if type(self).result is BatchAggregator.result:
            return list(accumulators)
        return [self.result(accumulator) for accumulator in accumulators]

    def read(self, data: bytes) -> Any:
        """Returns the result of an encoded accumulator."""
        return self.result(self.codec.decode(data))

    def size(self, accumulator: A) -> int:
        """Returns about how many bytes the result takes when it is encoded. It is too slow to ask of every result."""
        try:
            return len(self.codec.encode(accumulator))
        except Exception:  # Only a result that is stored or written has to be encodable, and that is checked there.
            return 0

    def readable_part(self, accumulator: A, reads: Reads) -> A | None:
        """Returns the accumulator without any values that it holds as bytes and that do not decode, or `None`."""
        return accumulator

    def is_readable(self, section: Section[Any], entry: Any, reads: Reads) -> bool:
        """Says whether the value in an entry of one of `sections` decodes."""
        return True

    def cost(self, accumulator: A) -> int:
        """Returns how many store entries `result` reads for this accumulator."""
        return 1

    def running_costs(self, accumulators: Sequence[A]) -> Sequence[int]:
        """Returns the `cost` of the first accumulator, of the first two, and so on."""
        return range(1, len(accumulators) + 1)

    def forget(self, spans: Iterable[Span]) -> None:
        """Deletes what the aggregator keeps in its own sections for these windows."""

    def discard(self, accumulators: Iterable[A]) -> None:
        """Drops the sets that accumulators have in `elements`. Call it for each accumulator that is deleted."""

    def slide(self, key: bytes, entering: Sequence[int], leaving: Sequence[int]) -> None:
        """Tells one that has `elements` which milliseconds enter and leave a key's sliding window, as that moves."""

    @property
    def _element_store(self) -> ElementStore:
        assert self.elements, "only the copy that `open` returns has a store"
        return self.elements
