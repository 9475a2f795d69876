"""The steps that make a table with a store of its own. Internal."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Final, get_origin

from thalweg.core.codec import Codec
from thalweg.core.serdes import NUMBER, MaybeCodec, not_null, stored_codec_of
from thalweg.core.typed import PackCodec, type_name
from thalweg.dsl.computing import Place, computation
from thalweg.dsl.forks import stage_inputs
from thalweg.dsl.graph import Flow, blaming, duration, label, mistake, need_functions
from thalweg.dsl.table import StoredTable, Table
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.changes import GroupAggregator, LatestAggregator
from thalweg.operators.aggregators.compact import TermsAggregator
from thalweg.operators.aggregators.members import MembersAggregator
from thalweg.operators.aggregators.numbers import CountAggregator, SumAggregator
from thalweg.operators.aggregators.user import UserAggregator
from thalweg.operators.plan import Source, StoreSpec
from thalweg.operators.tables.regroup import MoveCodec
from thalweg.operators.tables.rows import TableFormat
from thalweg.operators.tables.writer import LatestTableSpec, TableSpec

_COUNT: Final[Codec[int]] = PackCodec(int)
_SEES_UPDATES: Final = "it takes in a table's changes, of which only the last for each key is promised"
_SEES_ORDER: Final = "if add depends on the order of its values, so does the result"


def latest(rows: Flow, name: str, ttl: timedelta | None, history: timedelta | None) -> Table[Any, Any]:
    what = label("table", name)
    value = not_null(rows.need_value(what))
    caveat = None
    if not rows.changes and _order_may_vary(rows):
        which = "a key's latest row" if history is None else "of a key's rows with the same time, the one that stands"
        caveat = f"{which} is the last to arrive; put in_order() before it if that matters"
    elif history is not None:
        caveat = "a row that comes more than history late may or may not find its key's deletion forgotten"
    return _add(rows, "table", name, LatestAggregator(value), {"value": value}, value, ttl, history, caveat=caveat)


def count(rows: Flow, name: str, ttl: timedelta | None) -> Table[Any, Any]:
    return _add_aggregate(rows, "count", name, CountAggregator(), _COUNT, ttl)


def total(rows: Flow, of: Callable[[Any], Any], name: str, ttl: timedelta | None) -> Table[Any, Any]:
    need_functions(label("sum", name), of=of)
    remembers = isinstance(rows.value, MoveCodec) and ttl is not None
    return _add_aggregate(rows, "sum", name, TermsAggregator(of) if remembers else SumAggregator(of, True), NUMBER, ttl)


def compute(
    rows: Flow, aggregator: object, name: str, ttl: timedelta | None, tables: Sequence[Flow] = ()
) -> Table[Any, Any]:
    """`tables` are the rows that go into the tables behind some groups."""
    what, of_groups = label("compute", name), isinstance(rows.value, MoveCodec)
    rows.need_final(what)
    computed = computation(aggregator, Place(what, rows, "subtract" if of_groups else "add"))
    caveat = computed.caveat
    if computed.sees_order and not rows.ordered:
        caveat = _SEES_ORDER
    elif computed.sees_times and of_groups and (len(tables) > 1 or tables[0].changes or _order_may_vary(tables[0])):
        caveat = "a row's time is that of the last record to change it, which depends on the order of arrival"
    fields: dict[str, Any] = {"settings": {"aggregate": computed.identity}, "caveat": _caveat(rows, ttl, caveat)}
    if of_groups:
        return _add_members(rows, "compute", name, computed.aggregator, computed.holds, computed.result, ttl, **fields)
    fields["reads_values"] = computed.reads_values
    return _add(rows, "compute", name, computed.aggregator, computed.holds, computed.result, ttl, **fields)


def aggregate(
    rows: Flow,
    initial: Any,
    add: Callable[[Any, Any], Any],
    name: str,
    serde: object,
    ttl: timedelta | None,
    subtract: Callable[[Any, Any], Any] | None = None,
) -> Table[Any, Any]:
    what = label("aggregate", name)
    need_functions(what, add=add)
    codec = accumulator_codec(what, initial, serde)
    caveat = None if rows.ordered else _SEES_ORDER
    aggregator = UserAggregator(codec, rows.value, initial, add, subtract=subtract)
    return _add_aggregate(rows, "aggregate", name, aggregator, codec, ttl, caveat)


def accumulator_codec(what: str, initial: Any, serde: object) -> Codec[Any]:
    cls = get_origin(initial) or initial
    if not isinstance(cls, type) and (serde is None or not callable(initial)):
        raise mistake(what, f"initial is {initial!r:.80}; give the accumulator's type, such as int or list[str]")
    try:
        inspect.signature(cls).bind()
    except ValueError:  # Most built-in types have no signature, and need no arguments.
        pass
    except TypeError:
        raise mistake(what, f"each key starts from {type_name(initial)}(); give all its fields defaults") from None
    with blaming(what):
        return stored_codec_of(initial, packed=True) if serde is None else stored_codec_of(serde)


def _add_aggregate(
    rows: Flow,
    kind: str,
    name: str,
    aggregator: BatchAggregator[Any],
    shown: Codec[Any],
    ttl: timedelta | None,
    caveat: str | None = None,
) -> Table[Any, Any]:
    rows.need_final(label(kind, name))
    counts = isinstance(aggregator, CountAggregator)
    holds = {"accumulator": _COUNT if counts else aggregator.codec}  # The manifest describes a count as an int.
    caveat = _caveat(rows, ttl, caveat)
    if not isinstance(rows.value, MoveCodec):
        return _add(rows, kind, name, aggregator, holds, shown, ttl, caveat=caveat, reads_values=not counts)
    if ttl is None:
        return _add(rows, f"regroup-{kind}", name, GroupAggregator(aggregator), holds, shown, caveat=caveat)
    if isinstance(aggregator, UserAggregator):
        aggregator.item_codec = holds["value"] = rows.value.value
    return _add_members(rows, kind, name, aggregator, holds, shown, ttl, caveat=caveat)


def _add_members(
    moves: Flow, kind: str, name: str, aggregator: BatchAggregator[Any], *arguments: Any, **fields: Any
) -> Table[Any, Any]:
    """Adds a table of groups that know their members. One that has expired could not otherwise tell who may leave."""
    assert isinstance(moves.value, MoveCodec)
    table = _add(moves, f"regroup-{kind}", name, MembersAggregator(aggregator), *arguments, **fields)
    moves.value.add_keys()
    return table


def _caveat(rows: Flow, ttl: timedelta | None, own: str | None) -> str | None:
    if rows.changes:
        return _SEES_UPDATES
    if own is None and ttl is not None and _order_may_vary(rows):
        return "whether a key has expired depends on the order in which its records arrive"
    return own


def _add(
    rows: Flow,
    kind: str,
    name: str,
    aggregator: BatchAggregator[Any],
    holds: Mapping[str, Codec[Any]],
    shown: MaybeCodec,
    ttl: timedelta | None = None,
    history: timedelta | None = None,
    settings: Mapping[str, str] | None = None,
    **fields: Any,
) -> Table[Any, Any]:
    what = label(kind, name)
    table = TableFormat(
        name,
        aggregator,
        None if ttl is None else duration(what, "ttl", ttl),
        None if history is None else duration(what, "history", history),
    )
    spec = LatestTableSpec(table) if isinstance(aggregator, LatestAggregator) else TableSpec(table)
    lifetimes = {"ttl": table.ttl, "history": table.history} if table.stamped else {}
    store = StoreSpec(name, rows.need_key(what), holds)
    step = rows.add_stateful(kind, spec, store, settings={**lifetimes, **(settings or {})}, **fields)
    return Table((StoredTable(table, rows, rows.after(step, value=shown, ordered=False, changes=True)),), shown)


def _order_may_vary(rows: Flow) -> bool:
    """Returns whether a key's rows can come from more than one partition."""
    inputs = stage_inputs(rows.edge)
    return not rows.ordered and not (len(inputs) == 1 and isinstance(inputs[0].step.role, Source))
