"""Wraps the aggregator of a window, whose accumulators stay in the cache as objects until a commit encodes them.

That is too late to learn that one cannot be stored, and an accumulator that is changed in place is spoilt by a failure.
"""

import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Final, TypeAlias, TypeVar

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError
from thalweg.operators.aggregators.aggregator import NO_SPAN, BatchAggregator, Span
from thalweg.operators.isolation import STOPS_THE_APP, RowsFailedError, isolate_failures
from thalweg.operators.operator import Rejecting
from thalweg.operators.originals import Originals
from thalweg.operators.storage.codecs import InternalCodec
from thalweg.state.store import PAGE_BYTES

T = TypeVar("T")

_SMALL: Final = 1024
"""An accumulator of up to this many bytes is checked after every batch that changes it."""
_BYTES_PER_ITEM: Final = 256
"""Checking this much of an accumulator costs about as much as adding a few items to it."""
_FAILED: Final = b"\xc1\xffthalweg.failed\0"


@dataclass(frozen=True)
class Failed:
    """Takes the place of a merge that failed, of every merge that includes it, and of their results."""

    error: Exception


def or_failed(codec: Codec[Any]) -> Codec[Any]:
    """Returns a codec that also stores a `Failed`, as a marker and then the error's text."""
    encode, decode = codec.encode, codec.decode

    def encode_either(value: Any) -> bytes:
        return _FAILED + _text_of(value.error) if type(value) is Failed else encode(value)

    def decode_either(data: bytes) -> Any:
        return Failed(BadRecordError(data[len(_FAILED) :].decode())) if data.startswith(_FAILED) else decode(data)

    return InternalCodec("or-failed", encode_either, decode_either)


def guard(ctx: Rejecting, aggregator: BatchAggregator[Any]) -> "GuardedAggregator":
    return UndoableAggregator(ctx, aggregator) if aggregator.changes_in_place else GuardedAggregator(aggregator)


class GuardedAggregator(BatchAggregator[Any]):
    """Wraps an aggregator that can fail. Rows are added inside `attempt`. Outside it, a failure is a `Failed`."""

    def __init__(self, inner: BatchAggregator[Any]) -> None:
        self._inner, self.codec, self.can_merge = inner, inner.codec, inner.can_merge
        self.can_regroup, self.sections, self.elements = inner.can_regroup, inner.sections, inner.elements
        self._attempting = False
        self.has_failed_results = False
        """Whether `result` has ever given a `Failed`."""

    def attempt(self, add: Callable[[Batch, Sequence[Any]], T], batch: Batch) -> T:
        """Calls `add` with a batch and its items. If that raises, every accumulator is as it was before."""
        self._attempting = True
        try:
            with self.elements.attempt() if self.elements else nullcontext():
                return add(batch, self._inner.items(batch))
        finally:
            self._attempting = False

    def settle(self) -> None:
        """Makes the checks that were put off. It must be called before each commit."""

    def limit_kept_rows(self, batch: Batch) -> None:
        """Settles once the rows that are kept for it outweigh the accumulators. Call it after each batch."""

    def create(self, item: Any) -> Any:
        return self._inner.create(item)

    def add(self, accumulator: Any, item: Any) -> Any:
        return self._inner.add(accumulator, item)

    def adders(self) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]:
        return self._inner.adders()

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[Any]) -> None:
        self._inner.add_all(accumulators, keys, items)

    def check(self, accumulators: Iterable[Any]) -> None:
        self._inner.check(accumulators)

    def merge(self, accumulators: Sequence[Any]) -> Any:
        if Failed in map(type, accumulators):
            return next(part for part in accumulators if type(part) is Failed)
        return self._merge(accumulators)

    def merge_to_store(self, accumulators: Sequence[Any]) -> Any:
        merged = self.merge(accumulators)
        try:
            return merged if type(merged) is Failed else self._storable(merged)
        except Exception as error:
            return Failed(error)

    def result(self, accumulator: Any, span: Span = NO_SPAN) -> Any:
        if type(accumulator) is not Failed:
            try:
                return self._result(accumulator, span)
            except Exception as error:
                if self._attempting or isinstance(error, STOPS_THE_APP):
                    raise
                accumulator = Failed(error)
        self.has_failed_results = True
        return accumulator

    def discard(self, accumulators: Iterable[Any]) -> None:
        if self.elements:
            self._inner.discard(accumulators)

    def slide(self, key: bytes, entering: Sequence[int], leaving: Sequence[int]) -> None:
        self._inner.slide(key, entering, leaving)

    def _merge(self, accumulators: Sequence[Any]) -> Any:
        try:
            return self._inner.merge(accumulators)
        except Exception as error:
            if self._attempting or isinstance(error, STOPS_THE_APP):
                raise
            return Failed(error)

    def _storable(self, merged: Any) -> Any:
        self._inner.check([merged])
        return merged

    def _result(self, accumulator: Any, span: Span) -> Any:
        return self._inner.result(accumulator, span)


@dataclass(eq=False)
class _Added:
    """The rows of one attempt, kept for the accumulators that have taken them in and are not yet checked."""

    batch: Batch
    keep: Callable[[Sequence[Any]], Originals | None]
    rejected: set[int] = field(default_factory=set)
    """A row may be in several windows, and goes to its policy once."""

    @cached_property
    def originals(self) -> Originals | None:
        return self.keep(self.batch.values)

    def list_for(self, since: "_Since | None") -> "_Since":
        """Returns the list in which to note these rows. It must be called before the first of them is added."""
        _ = self.originals
        return since or []

    def value(self, row: int) -> Any:
        return self.originals.copies([row])[0] if self.originals else self.batch.values[row]


_Since: TypeAlias = list[tuple[_Added, int]]


@dataclass(slots=True, eq=False)
class _Box:
    """Holds an accumulator, so that it can be replaced without knowing which entry of which store has it."""

    value: Any
    data: bytes = b""
    """The accumulator as it was last checked. It is empty in a new one."""
    since: _Since | None = None
    """The rows that were added since, if it is large."""


class UndoableAggregator(GuardedAggregator):
    """Guards an aggregator that changes its accumulators in place. An item is the number of a row of the attempt.

    The bytes of an accumulator's last check serve as its backup, and as what the commit writes. To check a large
    accumulator for each small batch would be quadratic. So its check is put off, and the rows are kept, until they have
    paid for it, or until the accumulator is read or committed.
    """

    def __init__(self, ctx: Rejecting, inner: BatchAggregator[Any]) -> None:
        super().__init__(inner)
        self._ctx = ctx
        encode, self._decode = inner.codec.encode, inner.codec.decode
        self.codec = InternalCodec(
            "box",
            lambda box: encode(box.value) if box.since or not box.data else box.data,
            lambda data: _Box(self._decode(data), data),
        )
        self._added = self._no_rows = _Added(Batch.joined([]), inner.originals)
        self._touched: dict[_Box, tuple[bytes, _Since | None, int] | None] = {}
        """Each box of this attempt, with its `data`, its `since` and the length of that; `None` if it is new."""
        self._unchecked: dict[_Box, None] = {}
        self._kept_bytes = 0

    def attempt(self, add: Callable[[Batch, Sequence[Any]], T], batch: Batch) -> T:
        self._added, self._attempting = _Added(batch, self._inner.originals), True
        try:
            return add(batch, range(len(batch)))
        except Exception:
            if self._undo():
                raise RowsFailedError({}) from None  # An earlier row was at fault, so these get another try.
            raise
        finally:
            self._touched, self._attempting, self._added = {}, False, self._no_rows

    def settle(self) -> None:
        self._settle(list(self._unchecked))
        self._unchecked.clear()
        self._kept_bytes = 0

    def limit_kept_rows(self, batch: Batch) -> None:
        if self._unchecked and batch:
            # The whole batch is kept, and a very large row is its last.
            first, last = map(_size_of, (batch.values[0], batch.values[-1]))
            self._kept_bytes += first * (len(batch) - 1) + last
            if self._kept_bytes > PAGE_BYTES and self._kept_bytes > sum(len(box.data) for box in self._unchecked):
                self.settle()

    def create(self, item: int) -> _Box:
        box = _Box(self._inner.create(self._added.batch.values[item]))
        self._touched[box] = None
        return box

    def add(self, accumulator: _Box, item: int) -> _Box:
        if accumulator not in self._touched:
            self._touch(accumulator)
        if accumulator.since is not None:
            accumulator.since.append((self._added, item))
        accumulator.value = self._inner.add(accumulator.value, self._added.batch.values[item])
        return accumulator

    def adders(self) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]:
        return self.create, self.add

    def add_all(self, accumulators: dict[bytes, Any], keys: Sequence[bytes], items: Sequence[int]) -> None:
        added = self._added
        if large := {key: box.since for key, box in accumulators.items() if box and self._touch(box)}:
            for key, row in zip(keys, items, strict=True):
                if key in large:
                    large[key].append((added, row))
        values = {key: box and box.value for key, box in accumulators.items()}
        self._inner.add_all(values, keys, list(map(added.batch.values.__getitem__, items)))
        for key, value in values.items():
            if (box := accumulators[key]) is None:
                accumulators[key] = box = _Box(None)
                self._touched[box] = None
            box.value = value

    def check(self, accumulators: Iterable[Any]) -> None:
        """Checks the boxes of this attempt, which it knows without being told."""
        touched = self._touched
        self._save([box for box in touched if box.since is None or len(box.since) * _BYTES_PER_ITEM >= len(box.data)])
        self._unchecked.update({box: None for box in touched if box.since})

    def _merge(self, accumulators: Sequence[_Box]) -> Any:
        if self._unchecked or self._attempting:
            self._settle(accumulators)
        if type(merged := super()._merge([box.value for box in accumulators])) is Failed:
            return merged
        box = _Box(merged)
        if self._attempting:
            self._touched[box] = None
        return box

    def _storable(self, merged: _Box) -> _Box:
        self._save([merged])
        return merged

    def _result(self, accumulator: _Box, span: Span) -> Any:
        if accumulator.since:
            self._settle([accumulator])
        return self._inner.result(accumulator.value, span)

    def _touch(self, box: _Box) -> bool:
        """Notes what a box holds before the attempt first changes it, and returns whether it is large."""
        self._touched[box] = box.data, box.since, len(box.since or ())
        if len(box.data) > _SMALL:
            box.since = self._added.list_for(box.since)
        return box.since is not None

    def _save(self, boxes: list[_Box]) -> None:
        for box, data in zip(boxes, self._inner.encode_all([box.value for box in boxes]), strict=True):
            box.data, box.since = data, None

    def _settle(self, boxes: Iterable[_Box]) -> None:
        for box in boxes:
            if box.since:
                if self._attempting and box not in self._touched:
                    self._touch(box)
                try:
                    self._save([box])
                except Exception:
                    if self._attempting:
                        raise
                    self._rebuild(box, box.data, box.since)

    def _undo(self) -> bool:
        """Puts back every box of the attempt, and returns whether a row of an earlier one was at fault."""
        found = False
        for box, before in self._touched.items():
            if before is not None:
                data, since, count = before
                found |= self._rebuild(box, data, since[:count] if since else [])
        return found

    def _rebuild(self, box: _Box, data: bytes, since: _Since) -> bool:
        """Adds rows to a backup again. Rejects those after which it cannot be stored, and returns whether any was."""
        box.data, box.since = data, None
        replay = _Replay(self._ctx)

        def add(part: Batch) -> None:
            values = [added.value(row) for added, row in part.values]
            [box.data] = self._inner.encode_all([reduce(self._inner.add, values, self._decode(box.data))])

        if since:
            for _ in isolate_failures(replay, Batch.released([b""] * len(since), since, [0] * len(since)), add):
                pass
        box.value = self._decode(box.data)
        return replay.found


@dataclass
class _Replay:
    """Rejects a row that is being added again as the record that it was."""

    _ctx: Rejecting
    found: bool = False

    def reject(self, batch: Batch, row: int, error: Exception) -> None:
        added, at = batch.values[row]
        self.found = True
        if at not in added.rejected:
            added.rejected.add(at)
            self._ctx.reject(replace(added.batch.take([at]), values=[added.value(at)]), 0, error)


def _size_of(value: object) -> int:
    try:
        return len(pickle.dumps(value))
    except Exception:  # A value may be any object of the user's.
        return sys.getsizeof(value)


def _text_of(error: Exception) -> bytes:
    try:
        text = str(error) if isinstance(error, BadRecordError) else f"{type(error).__name__}: {error}"
    except Exception:
        text = type(error).__name__
    return text[:1000].encode(errors="replace")
