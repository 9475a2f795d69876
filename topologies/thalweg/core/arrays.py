"""Turns the arrays and scalars of NumPy, pandas, Polars and Arrow into Python's own, without importing any of them."""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Any, Final

from thalweg.core.errors import BadRecordError

_TO_LIST: Final = ("to_pylist", "to_list", "tolist")


def from_numpy(value: Any) -> Any:
    """Returns a NumPy scalar or array as plain data. It serves as msgspec's `enc_hook`, so it raises for all else."""
    if _is_numpy(type(value)):
        # At a finer unit than Python has, NumPy would give a time as a bare number.
        is_time = value.dtype.kind in "Mm" and value.dtype.name.endswith(("[ns]", "[ps]", "[fs]", "[as]"))
        plain = (value.astype(f"{value.dtype.kind}8[us]") if is_time else value).tolist()
        if not _is_numpy(type(plain)):
            return plain
    raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")


def plain_scalar(value: Any) -> Any:
    """Returns a NumPy scalar as the Python one that it equals, or `None` for any other value."""
    if _is_numpy(type(value)) and value.ndim == 0:
        with suppress(TypeError):
            return from_numpy(value)
    return None


def plain_items(column: Any) -> list[Any]:
    """Returns the items of a sequence, an array or a series, with Python's scalars in place of NumPy's."""
    kind = type(column).__name__
    if hasattr(column, "columns"):  # To iterate a data frame would give its columns.
        raise BadRecordError(f"the function gave a {kind}; give one of its columns, or a list of its rows")
    if isinstance(column, Iterable) and getattr(column, "ndim", None) == 0:
        raise BadRecordError(
            "the function gave a scalar; give one item for each value, even for a list of one: "
            "use reshape(-1) in place of squeeze()"
        )
    if _is_numpy(type(column)):
        column = from_numpy(column)
    elif method := next((name for name in _TO_LIST if hasattr(column, name)), None):
        column = getattr(column, method)()
    if not isinstance(column, Iterable) or isinstance(column, str | bytes | Mapping | Set):
        raise BadRecordError(f"the function gave a {kind}; give a list, an array or a series of results")
    items = list(column)
    if foreign := set(filter(_is_numpy, set(map(type, items)))):
        return [from_numpy(item) if type(item) in foreign else item for item in items]
    return items


def _is_numpy(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "numpy" and hasattr(cls, "dtype")
