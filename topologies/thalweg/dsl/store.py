"""Handles on state that can be queried by key."""

from collections.abc import Callable
from typing import Any, Generic

from thalweg.core.errors import TopologyError
from thalweg.dsl.graph import Graph
from thalweg.dsl.typevars import K, R, R_co


class Store(Generic[K, R_co]):
    """State that can be queried by key, and scanned: over HTTP, in a `Driver`, or through `Running.store`.

    A query for a key of type `K` returns an `R_co`. Tables, a window's results and a processor's states are stores.
    """

    # Every subclass sets both. A view has no name.
    _graph: Graph
    _store_name: str | None

    def _stores_behind(self) -> tuple[str, ...]:
        return (str(self._store_name),)

    def _answer(self, ask: Callable[[str], Any]) -> Any:
        return ask(str(self._store_name))


def store_handle(graph: Graph, name: str) -> Store[Any, Any]:
    """Returns a plain handle on a store that a step of `graph` declares. Internal."""
    store: Store[Any, Any] = Store()
    store._graph, store._store_name = graph, name
    return store


def answer(store: Store[Any, R], ask: Callable[[str], Any]) -> R:
    """Returns what `store` holds for one key. `ask` reads that key from the store of a given name. Internal.

    A view asks each table that it is made from.
    """
    _need_store(store)
    result: R = store._answer(ask)
    return result


def stores_behind(store: Store[Any, Any]) -> tuple[str, ...]:
    """Returns the names of the stores that `answer` asks. Internal."""
    _need_store(store)
    return store._stores_behind()


def _need_store(store: object) -> None:
    if not isinstance(store, Store):
        raise TopologyError(f"{store!r:.80} cannot be queried; give a table, a window's results or a processor's store")
