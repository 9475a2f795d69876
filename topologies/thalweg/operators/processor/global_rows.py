"""What `ctx.table` returns: a processor's view of the worker's copy of a global table."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any

from thalweg.core.serdes import copier
from thalweg.operators.operator import Section, StepContext
from thalweg.operators.plan import GlobalSource
from thalweg.operators.storage.keys import whole_key


class GlobalRows(Mapping[Any, Any]):
    """A global table, in the order of its encoded keys. It is read a page at a time, and gives copies of its values."""

    def __init__(self, ctx: StepContext, table: GlobalSource) -> None:
        self._rows = ctx.store(table.name, Section(0, table.source.value, whole_key))
        self._key = table.source.key
        self._copy = copier(table.source.value) or (lambda value: value)

    def __getitem__(self, key: object) -> Any:
        if key is None or (value := self._rows.get(self._key.encode(key))) is None:
            raise KeyError(key)
        return self._copy(value)

    def __iter__(self) -> Iterator[Any]:
        return (self._key.decode(key) for key, _ in self._rows.items(b"", None))

    def __len__(self) -> int:
        return sum(1 for _ in self._rows.items(b"", None))

    def __bool__(self) -> bool:
        return bool(self._rows.scan(b"", None, 1))

    def items(self) -> ItemsView[Any, Any]:
        return _ScannedItems(self)

    def values(self) -> ValuesView[Any]:
        return _ScannedValues(self)

    def scan(self) -> Iterator[tuple[Any, Any]]:
        """Yields every row. To look each up instead would keep the whole table in the cache until the next commit."""
        return ((self._key.decode(key), self._copy(value)) for key, value in self._rows.items(b"", None))


class _ScannedItems(ItemsView[Any, Any]):
    _mapping: GlobalRows

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._mapping.scan()


class _ScannedValues(ValuesView[Any]):
    _mapping: GlobalRows

    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in self._mapping.scan())
