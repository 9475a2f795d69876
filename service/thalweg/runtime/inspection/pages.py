"""Turns the excerpts of a scan into the user's keys and values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.core.time import NO_TIME
from thalweg.dsl.store import Store, answer, stores_behind
from thalweg.operators.plan import Plan
from thalweg.runtime.inspection.excerpts import (
    Excerpt,
    Queries,
    Scan,
    SlotExcerpt,
    holds_something,
    key_codec,
    merge_excerpts,
    shortest_between,
)
from thalweg.runtime.slot.dead_letters import reason_for


class ScanRow(NamedTuple):
    encoded_key: bytes
    key: Any
    value: Any


class ScanPage(NamedTuple):
    rows: list[ScanRow]
    resume: bytes | None
    """The encoded key at which the next page starts, or `None` if this is the last."""


@dataclass(frozen=True)
class Readable:
    """A store, or a view of tables, as one who reads it sees it."""

    plan: Plan
    stores: tuple[str, ...]
    compute: Callable[[Callable[[str], Any]], Any]
    """Gives the value for a key, from a function that asks a store of some name for that key."""

    @classmethod
    def of(cls, plan: Plan, store: Store[Any, Any]) -> "Readable":
        names = stores_behind(store)
        if unknown := set(names) - {*plan.stores, *(table.name for table in plan.global_sources)}:
            raise RefusedError(f"the app has no store {min(unknown)!r}; give a store of the topology that is running")
        return cls(plan, names, partial(answer, store))

    @classmethod
    def named(cls, plan: Plan, store: str) -> "Readable":
        return cls(plan, (store,), lambda ask: ask(store))

    def encode(self, key: object) -> bytes:
        codec = key_codec(self.plan, self.stores[0])
        try:
            encoded = codec.encode(key)
            codec.decode(encoded)  # JSON encodes a value of any type.
        except Exception as error:  # A user's serde may raise anything.
            raise RefusedError(
                f"{key!r:.80} is not a key of store {self.stores[0]!r}, which has {codec!r}: {reason_for(error):.200}"
            ) from None
        return encoded

    def scan(self, start: object, end: object, limit: int | None) -> Scan:
        """Checks the arguments of `items`, and returns its first request."""
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise RefusedError(f"limit must be a whole number from 0 up, or None for all, not {limit!r:.80}")
        first, stop = b"" if start is None else self.encode(start), None if end is None else self.encode(end)
        return Scan(self.stores, start=first, end=stop)

    def page(
        self,
        excerpts: Sequence[Excerpt],
        limit: int,
        home: Callable[[bytes], int],
        registry: Registry | None,
        clock: Clock,
    ) -> ScanPage:
        """Returns up to `limit` rows. Of several slots that hold a key, its `home` counts, as it does in a look-up."""
        keys, resume = merge_excerpts(excerpts)
        queries: dict[int, Queries] = {}
        rows: list[ScanRow] = []
        for key, holders in keys:
            if len(rows) == limit:
                return ScanPage(rows, shortest_between(rows[-1].encoded_key, key))
            part = holders[0] if len(holders) == 1 else min(holders, key=lambda part: part.number != home(key))
            if part.number not in queries:
                queries[part.number] = Queries.on(part, self.plan, registry, clock)
            value = self.compute(partial(queries[part.number].ask, key=key))
            if holds_something(self.plan, self.stores[0], value):
                rows.append(ScanRow(key, self._decode(key), value))
        return ScanPage(rows, resume)

    def absent(self, key: bytes, registry: Registry | None, clock: Clock) -> Any:
        """Returns what a query gives for a key that the store does not hold, such as `None` or an empty list."""
        nothing = SlotExcerpt(0, watermarks=dict.fromkeys(self.stores, NO_TIME))
        return self.compute(partial(Queries.on(nothing, self.plan, registry, clock).ask, key=key))

    def _decode(self, key: bytes) -> object:
        try:
            return key_codec(self.plan, self.stores[0]).decode(key)
        except Exception as error:  # A user's serde may raise anything.
            raise ThalwegError(
                f"the key {key!r:.200} in store {self.stores[0]!r} does not decode: {error!r:.300}"
            ) from None
