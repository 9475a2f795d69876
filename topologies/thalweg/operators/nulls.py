"""The rules for null keys and values that many steps share. Only `None` is null."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from operator import countOf
from types import NoneType
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec, Serde
from thalweg.core.serdes import TEXT, not_null
from thalweg.core.typed import TypedCodec
from thalweg.core.verify import checked_encoder, encode_all_checked
from thalweg.operators.isolation import apply, for_each_row
from thalweg.operators.operator import Rejecting, StepContext


def has_null(column: Collection[object]) -> bool:
    # Truth is several times quicker to ask for than a type, but some values, such as arrays, refuse to say.
    with suppress(Exception):
        if all(column):
            return False
    # `None in column` would call each value's `__eq__`, which for a dataclass is a Python function.
    return NoneType in map(type, column)


def with_nulls(present: Iterable[Any], column: Iterable[object]) -> list[Any]:
    """Puts what was made of the items of `column` that are not null back in their places, with nulls between."""
    found = iter(present)
    return [None if item is None else next(found) for item in column]


def drop_nulls(ctx: StepContext, batch: Batch, *, keys: bool = True, values: bool = True) -> Batch:
    """Leaves out, and counts, the rows with a null key and then those with a null value."""
    if keys and has_null(batch.keys):
        batch = _keep_present(ctx, batch, batch.keys, "null-key")
    if values and has_null(batch.values):
        batch = _keep_present(ctx, batch, batch.values, "null-value")
    return batch


def apply_present(ctx: Rejecting, fn: Callable[[Any], Any], batch: Batch, column: list[Any]) -> tuple[Batch, list[Any]]:
    """Does what `apply` does, except that a null stays null and never reaches `fn`."""
    if not has_null(column):
        return apply(ctx, fn, batch, column)
    if column[0] is None and countOf(map(type, column), NoneType) == len(column):  # As the keys of many topics are.
        return batch, column.copy()
    return apply(ctx, lambda item: None if item is None else fn(item), batch, column)


def encode_present(ctx: Rejecting, codec: Codec[Any], batch: Batch, column: list[Any]) -> tuple[Batch, list[Any]]:
    """Encodes a column for a store or a repartition topic, and rejects the rows whose item would not come back."""
    if isinstance(not_null(codec), TypedCodec) and not has_null(column):
        with suppress(Exception):
            return batch, encode_all_checked(codec, column)
    elif codec is TEXT:
        with suppress(TypeError, UnicodeError):  # For a null, or whatever else has to be looked at alone.
            return batch, list(map(str.encode, column))
    return apply_present(ctx, checked_encoder(codec), batch, column)


def encode_each(codec: Codec[Any], column: Sequence[Any]) -> list[bytes]:
    """Does what `encode_present` does to a column with no nulls, inside an attempt. It raises `RowsFailedError`."""
    if isinstance(not_null(codec), TypedCodec):
        with suppress(Exception):
            return encode_all_checked(codec, column)
    return for_each_row(checked_encoder(codec), column)


def encode_keys(ctx: Rejecting, serde: Serde[Any], batch: Batch, keys: list[Any]) -> tuple[Batch, list[Any]]:
    """Does what `apply_present` does with the serde's `encode`, but natively for keys such as ints and tuples."""
    if isinstance(serde, TypedCodec) and not has_null(keys):
        with suppress(Exception):
            if encoded := serde.encode_exact(keys):
                return batch, encoded
    return apply_present(ctx, serde.encode, batch, keys)


def _keep_present(ctx: StepContext, batch: Batch, column: list[Any], reason: str) -> Batch:
    kept = batch.take([row for row, item in enumerate(column) if item is not None])
    ctx.drop(reason, len(batch) - len(kept))
    return kept
