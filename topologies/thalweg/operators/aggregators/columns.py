"""Items that are tuples, kept as columns. A loop over one column costs a fraction of making each tuple."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any


class ItemColumns(Sequence[Any]):
    """Reads as a list of tuples, which it makes only if they are asked for."""

    def __init__(self, *columns: Sequence[Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[Any]:
        return zip(*self.columns, strict=True)

    def __getitem__(self, at: int | slice) -> Any:
        return self._tuples[at]

    @cached_property
    def _tuples(self) -> list[Any]:
        return list(self)


def columns_of(tuples: Sequence[Sequence[Any]], width: int) -> Sequence[Sequence[Any]]:
    """Returns the columns of some tuples, which each have `width` parts."""
    if isinstance(tuples, ItemColumns):
        return tuples.columns
    return list(zip(*tuples, strict=True)) if tuples else [()] * width
