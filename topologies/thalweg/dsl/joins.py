"""Joins that go by time: a stream with a stream, and a stream with a table as it was."""

from collections.abc import Callable
from datetime import timedelta
from itertools import compress
from typing import Any, Generic

from thalweg.core.composites import union_of
from thalweg.core.serdes import not_null
from thalweg.dsl.graph import Flow, duration, label, mistake, need_functions
from thalweg.dsl.inference import result_codec
from thalweg.dsl.ordering import caveat_of, may_overtake
from thalweg.dsl.stream import Stream, WithLate, flow_of
from thalweg.dsl.table import Table
from thalweg.dsl.typevars import K, R, U, V
from thalweg.operators.joins.as_of import AsOfSpec
from thalweg.operators.joins.near import NearSpec
from thalweg.operators.joins.pairs import PairsSpec
from thalweg.operators.operator import LATE
from thalweg.operators.plan import StoreSpec


def join_streams(left: Flow, right: Flow, fn: Callable[[Any, Any], Any], name: str, ttl: timedelta | None) -> Flow:
    """Adds the step of `Stream.join_stream`. Internal."""
    what = label("stream-join", name)
    need_functions(what, fn=fn)
    key = left.need_key(what, right)
    left.need_final(what, right)
    values = not_null(left.need_value(what)), not_null(right.need_value(what))
    spec = PairsSpec(name, values, fn, None if ttl is None else duration(what, "ttl", ttl))
    step = left.add_stateful(
        "stream-join",
        spec,
        StoreSpec(name, key, {"left": values[0], "right": values[1]}),
        others=[right],
        settings={"ttl": spec.ttl},
        caveat=caveat_of(left, right),
    )
    return left.after(step, value=result_codec(fn), ordered=False, changes=False)


class Near(Generic[K, V, U]):
    """Two streams whose records pair up if they have the same key and are close in time. `Stream.near` makes one.

    A pair comes out as soon as both records have arrived, with the later one's timestamp. Where the join keeps records
    that have no partner, each comes out once, with its own timestamp, when the watermark shows that no partner can
    still come.
    """

    def __init__(self, stream: Stream[K, V], other: Stream[K, U], *, before: timedelta, after: timedelta) -> None:
        self._left, self._right = flow_of(stream), flow_of(other, "near")
        self._before = duration("near", "before", before, least=0)
        self._after = duration("near", "after", after, least=0)

    def join(self, fn: Callable[[V, U], R], *, name: str) -> WithLate[K, R, V | U]:
        """Returns a stream of `fn(left, right)` for each pair.

        `name` names the step and its store, and must be unique in the app.
        """
        return self._add(fn, name, "inner")

    def left_join(self, fn: Callable[[V, U | None], R], *, name: str) -> WithLate[K, R, V | U]:
        """Returns what `join` does, and also `fn(left, None)` for each left record that has no partner."""
        return self._add(fn, name, "left")

    def outer_join(self, fn: Callable[[V | None, U | None], R], *, name: str) -> WithLate[K, R, V | U]:
        """Returns what `left_join` does, and also `fn(None, right)` for each right record that has no partner."""
        return self._add(fn, name, "outer")

    def _add(self, fn: Callable[[Any, Any], R], name: str, how: str) -> WithLate[K, R, V | U]:
        left, right, what = self._left, self._right, label("near-join", name)
        need_functions(what, fn=fn)
        key = left.need_key(what, right)
        left.need_final(what, right)
        values = not_null(left.need_value(what)), not_null(right.need_value(what))
        spec = NearSpec(name, values, fn, self._before, self._after, (how != "inner", how == "outer"))
        step = left.add_stateful(
            "near-join",
            spec,
            StoreSpec(name, key, {"left": values[0], "right": values[1]}),
            others=[right],
            settings={"before": spec.before, "after": spec.after, "how": how},
            hold_back=max(compress(spec.waits, spec.keeps_unmatched), default=0),
            caveat=caveat_of(left, right),
        )
        results = left.after(step, value=result_codec(fn), ordered=False, changes=False)
        return WithLate(results, results.after(step, LATE, value=union_of(*values)))


class AsOf(Generic[K, V, U]):
    """A stream whose records each meet their key's row as it was at the record's time. `Stream.as_of` makes one.

    Results come out in time order, as the watermark of both inputs passes them.
    """

    def __init__(self, stream: Stream[K, V], table: Table[K, U]) -> None:
        if not isinstance(table, Table):
            raise mistake("as-of", f"it was given a {type(table).__name__}; give a Table that has history=")
        self._records = flow_of(stream)
        self._versions, self._history, self._ttl = table._versions("as-of")

    def join(self, fn: Callable[[V, U], R], *, name: str) -> WithLate[K, R, V]:
        """Returns a stream of `fn(value, row)` for each record whose key had a row at the record's time.

        `name` names the step and its store, and must be unique in the app.
        """
        return self._add(fn, name, "inner")

    def left_join(self, fn: Callable[[V, U | None], R], *, name: str) -> WithLate[K, R, V]:
        """Returns what `join` does, and also `fn(value, None)` for each record whose key had no row."""
        return self._add(fn, name, "left")

    def _add(self, fn: Callable[[Any, Any], R], name: str, how: str) -> WithLate[K, R, V]:
        records, versions, what = self._records, self._versions, label("as-of-join", name)
        need_functions(what, fn=fn)
        key = records.need_key(what, versions)
        records.need_final(what)
        record, version = not_null(records.need_value(what)), not_null(versions.need_value(what))
        overtaking = may_overtake(records, versions)
        spec = AsOfSpec(name, record, version, fn, how == "left", self._history, self._ttl, overtaking)
        step = records.add_stateful(
            "as-of-join",
            spec,
            StoreSpec(name, key, {"record": record, "version": version}),
            others=[versions],
            added_settings={"history": self._history, "ttl": self._ttl},
            caveat=caveat_of(records) or "a table row that comes late is seen only by the records that still wait",
        )
        results = records.after(step, value=result_codec(fn), ordered=False, changes=False)
        return WithLate(results, results.after(step, LATE, value=record))
