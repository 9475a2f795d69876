"""Isolates the rows on which the user's code fails, so that they leave no trace and the other rows go on.

`apply` serves a function that is called once for each row. `isolate_failures` serves work on a whole batch.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any, Final, TypeVar

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError, OutageError, RecordError
from thalweg.core.pausing import with_pauses
from thalweg.operators.operator import Rejecting
from thalweg.operators.originals import Originals
from thalweg.state.disk import StateError

T = TypeVar("T")

STOPS_THE_APP: Final = (OutageError, RecordError, StateError)
"""The errors that are no one row's fault, or with which a policy has already refused a row."""


@dataclass
class RowsFailedError(Exception):
    """Raised by an attempt that went on past its failures, so that they need not be searched for one at a time."""

    errors: dict[int, Exception]
    """By row, in order. Only a key's first is sure, since that row may have spoilt what the later ones met."""


def apply(
    ctx: Rejecting, fn: Callable[..., T], batch: Batch, column: Iterable[Any], *, spread: bool = False
) -> tuple[Batch, list[T]]:
    """Calls `fn` once on each item of a column of `batch`, and rejects the rows on which it raises.

    Returns the rows that are left, and their results. With `spread`, each item is a tuple of arguments.
    """
    results: list[T] = []
    failed: list[int] = []
    for row, error in _failures(fn, column, len(batch), results, spread):
        ctx.reject(batch, row, error)
        failed.append(row)
    return (batch.without(failed) if failed else batch), results


def apply_or_null(ctx: Rejecting, fn: Callable[[Any], T], batch: Batch, column: Iterable[Any]) -> list[T | None]:
    """Does what `apply` does, except that a rejected row keeps its place, with a null result."""
    results: list[T | None] = []
    failed: list[int] = []
    for row, error in _failures(fn, column, len(batch), results):
        ctx.reject(batch, row, error)
        failed.append(row)
    for row in failed:
        results.insert(row, None)
    return results


def for_each_row(fn: Callable[[Any], T], column: Sequence[Any]) -> list[T]:
    """Returns `fn` of each item of a column, inside an attempt. Raises `RowsFailedError` if any call fails."""
    results: list[T] = []
    if errors := dict(_failures(fn, column, len(column), results)):
        raise RowsFailedError(errors)
    return results


def isolate_failures(
    ctx: Rejecting, batch: Batch, attempt: Callable[[Batch], T], originals: Originals | None = None
) -> Iterator[tuple[Batch, T]]:
    """Runs `attempt` on a batch, and yields each part of it that succeeded, in order, with its result.

    An attempt that raises must leave all state as it was, and rows of different keys must not affect each other. If it
    names the rows that failed, it is repeated without them. Otherwise each half of its rows is tried in turn, until the
    row at fault stands alone. So the usual case pays nothing for each row. The next part is not tried until the caller
    asks for it, so the caller can write each result first.

    Give `originals` if an attempt may change the values. Each later attempt then gets fresh copies.
    """

    def take(rows: Sequence[int]) -> Batch:
        part = batch.take(rows)
        return part.with_values(originals.copies(rows)) if originals else part

    def run(part: Batch) -> list[tuple[Batch, T]] | Exception:
        try:
            return [(part, attempt(part))] if part else []
        except STOPS_THE_APP:
            raise
        except Exception as error:
            return error

    parts: list[Sequence[int]] = [whole := range(len(batch))]
    while parts:
        rows = parts.pop()
        outcome = run(batch if rows is whole else take(rows))
        if isinstance(outcome, list):
            yield from outcome
            continue
        errors = {0: outcome} if len(rows) == 1 else {}
        if isinstance(outcome, RowsFailedError):
            errors = outcome.errors
        if cuts := _repeats({at: batch.keys[rows[at]] for at in errors}):
            parts += reversed([rows[start:stop] for start, stop in pairwise([0, *cuts, len(rows)])])
        # The rest must succeed first: a row may have failed only on what an earlier one left, which cannot be stored.
        elif errors and isinstance(rest := run(take([row for at, row in enumerate(rows) if at not in errors])), list):
            failed = take([rows[at] for at in errors])
            for at, error in enumerate(errors.values()):
                ctx.reject(failed, at, error)
            yield from rest
        else:
            parts += list(rows[len(rows) // 2 :]), list(rows[: len(rows) // 2])


def _failures(
    fn: Callable[..., T], column: Iterable[Any], count: int, results: list[T], spread: bool = False
) -> Iterator[tuple[int, Exception]]:
    """Appends `fn` of each item to `results`, and yields the row and the error of each call that fails."""
    failed, items = 0, iter(with_pauses(column if isinstance(column, list) else list(column)))
    while len(results) + failed < count:
        try:
            # `extend` keeps what it got before an exception, so no call is repeated to find the row at fault.
            results.extend(starmap(fn, items) if spread else map(fn, items))
            if len(results) + failed < count:
                raise BadRecordError("the function raised StopIteration; give `next` a default")
        except Exception as error:
            yield len(results) + failed, error
            failed += 1


def _repeats(keys: dict[int, object]) -> list[int]:
    """Given the key of each failed row, returns where to cut the rows so that no key fails twice in one part."""
    cuts: list[int] = []
    seen: set[object] = set()
    for row, key in keys.items():
        if key in seen:
            cuts.append(row)
            seen.clear()
        seen.add(key)
    return cuts
