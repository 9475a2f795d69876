"""Makes the entries of one of our stores from the values that a Faust table holds."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from decimal import Decimal
from typing import Any, Final, NamedTuple

import msgspec

from thalweg.cli.faust_import.faust_app import FaustTable, Part, Window
from thalweg.cli.faust_import.findings import CannotImportError
from thalweg.core.codec import Codec
from thalweg.core.serdes import not_null
from thalweg.faust.serde import from_payload
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.changes import LatestAggregator
from thalweg.operators.aggregators.numbers import CountAggregator, SumAggregator
from thalweg.operators.aggregators.sums import TOTAL, term
from thalweg.operators.aggregators.user import UserAggregator
from thalweg.operators.plan import Plan
from thalweg.operators.processor.process import ProcessSpec
from thalweg.operators.storage.keys import pack_time
from thalweg.operators.tables.writer import TableSpec
from thalweg.operators.windows.fixed import ACCUMULATORS, CURSOR, FixedWindowSpec

_IMPORTABLE: Final = (CountAggregator, SumAggregator, UserAggregator, LatestAggregator)
"""The aggregators whose accumulator can be made from the one value that Faust keeps."""


class SectionEntry(NamedTuple):
    """An entry of a store, without the store's name or the slot."""

    section: int
    key: bytes
    value: bytes


class Target:
    """The store that a Faust table goes into. Raises `CannotImportError` if it cannot go on from the table's values."""

    def __init__(self, plan: Plan, store: str, table: FaustTable) -> None:
        self.step, self.spec = plan.stores[store]
        self._table = table
        self._held: Codec[Any] | None = self.spec.holds.get("accumulator") or self.spec.holds.get("value")
        self._aggregator = self._window_aggregator(table.window) if table.window else self._table_aggregator()

    def _table_aggregator(self) -> BatchAggregator[Any] | None:
        """Returns `None` for a processor's `ValueState`."""
        name = self.spec.name
        match self.step.spec:
            case ProcessSpec() if self._held is not None:
                return None
            case TableSpec(table) if isinstance(table.aggregator, _IMPORTABLE):
                if table.stamped:
                    raise CannotImportError(f"the store {name!r} has a ttl or a history, but Faust kept no write times")
                return table.aggregator
        raise CannotImportError(
            f"it is a plain table, and the store {name!r} is not a count, sum, aggregate, table or ValueState"
        )

    def _window_aggregator(self, window: Window) -> BatchAggregator[Any]:
        windows, name = self.step.spec, self.spec.name
        if not isinstance(windows, FixedWindowSpec) or not isinstance(windows.aggregator, _IMPORTABLE):
            raise CannotImportError(
                f"it is windowed, and the store {name!r} is not a Tumbling or Hopping count, sum or aggregate"
            )
        size, step, offset = astuple(windows.grid)
        if (size, step, offset) != (window.size, window.step, 0):
            raise CannotImportError(
                f"its windows last {window.size} ms and start every {window.step} ms, and those of the store {name!r} "
                f"last {size} ms and start every {step} ms" + (f", offset by {offset} ms" if offset else "")
            )
        if step < size and isinstance(windows.aggregator, UserAggregator) and windows.aggregator.can_merge:
            raise CannotImportError(
                f"with merge=, the store {name!r} keeps slices of windows, which cannot be worked out from Faust's "
                "whole windows; leave merge= out"
            )
        return windows.aggregator

    def key(self, payload: Any) -> bytes:
        if payload is None:
            raise CannotImportError("its key is null")
        return _encoded(self.spec.key, payload, self._table.key)

    def value(self, payload: Any) -> Any:
        """Returns a number for a count or a sum, and the encoded value for any other store."""
        if isinstance(self._aggregator, CountAggregator):
            if type(payload) is not int or payload < 0:
                raise CannotImportError(f"{payload!r:.60} is not a count")
            return payload
        if isinstance(self._aggregator, SumAggregator):
            # Faust writes a Decimal as text.
            number = Decimal(payload) if isinstance(payload, str) and _is_decimal(payload) else payload
            if type(number) not in (int, float, Decimal) or not math.isfinite(number):
                raise CannotImportError(f"{payload!r:.60} is not a sum")
            return number
        assert self._held is not None
        return _encoded(self._held, payload, self._table.value)

    def plain_entry(self, key: bytes, value: Any) -> SectionEntry:
        data = self._stored(value)
        return SectionEntry(0, key, data if self._aggregator else msgspec.msgpack.encode((data, None, None)))

    def window_entries(self, key: bytes, windows: Mapping[int, Any], first_start: int | None) -> list[SectionEntry]:
        """Returns a key's entries, given its values by window start. Windows before `first_start` are unknown."""
        window = self._table.window
        assert window is not None
        if window.step < window.size and self._aggregator and self._aggregator.can_merge:
            windows = dict(_panes(windows, window, first_start))
        return [
            SectionEntry(ACCUMULATORS, pack_time(time) + key, self._stored(value)) for time, value in windows.items()
        ]

    def cursor_entry(self, first_start: int) -> SectionEntry:
        """Returns the entry that closes earlier windows, which would otherwise be emitted with some rows missing."""
        assert self._table.window is not None
        return SectionEntry(CURSOR, b"", pack_time(first_start + self._table.window.size))

    def _stored(self, value: Any) -> bytes:
        if isinstance(self._aggregator, CountAggregator | SumAggregator):
            return TOTAL.encode(term(value))  # A count is stored just as a sum of ints is.
        return bytes(value)


def _panes(windows: Mapping[int, Any], window: Window, first_start: int | None) -> Iterator[tuple[int, Any]]:
    """Undoes the overlap: a window's first step holds whatever its later steps do not."""
    size, step, _ = window
    panes: dict[int, Any] = {}
    for start in sorted(windows, reverse=True):
        later = [panes[time] for time in range(start + step, start + size, step) if time in panes]
        total = windows[start]
        rest = total - sum(later)
        if isinstance(rest, float) and abs(rest) <= 1e-9 * max(map(abs, (total, *later))):
            rest = 0.0  # Faust rounded each window on its own.
        if later and not rest:
            continue
        holders = range(start - size + step, start, step)
        if rest and any(time not in windows and (first_start is None or time >= first_start) for time in holders):
            raise CannotImportError("its overlapping windows disagree, as they do after `table[key] = ...` or a crash")
        panes[start] = rest
        yield start, rest


def _encoded(codec: Codec[Any], payload: Any, part: Part) -> bytes:
    codec = not_null(codec)
    of = getattr(codec, "of", None) or part.model
    try:
        data = codec.encode(payload if of is None else from_payload(payload, of))
        codec.decode(data)
    except Exception as error:
        raise CannotImportError(f"{payload!r:.60} is not {codec!r} ({error!s:.120})") from None
    return data


def _is_decimal(text: str) -> bool:
    try:
        return Decimal(text).is_finite()
    except ArithmeticError:
        return False
