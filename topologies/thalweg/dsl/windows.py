"""What can be computed of a stream's windows."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from thalweg.core.codec import Codec, Serde
from thalweg.core.composites import list_of, stats_of, windowed_of
from thalweg.core.serdes import NUMBER, MaybeCodec, NoCodec, codec_of, not_null, type_of
from thalweg.core.time import millis
from thalweg.core.values import N, Stats, Windowed
from thalweg.dsl.graph import Flow, duration, label, mistake, need_functions, whole_number
from thalweg.dsl.inference import result_codec
from thalweg.dsl.store import Store
from thalweg.dsl.stream import Stream, WithLate, flow_of
from thalweg.dsl.tabulate import accumulator_codec
from thalweg.dsl.window_kinds import Count, Hopping, Session, Sliding, Tumbling, WindowKind
from thalweg.operators.operator import LATE, Operator, StepContext
from thalweg.operators.plan import StoreSpec
from thalweg.operators.windows.base import WindowSpec
from thalweg.operators.windows.collect import CollectByArrival, CollectByTime
from thalweg.operators.windows.count import CountWindows
from thalweg.operators.windows.fixed import FixedWindows
from thalweg.operators.windows.fold import Fold
from thalweg.operators.windows.folds import CountFold, StatsFold, SumFold, TopFold, UserFold
from thalweg.operators.windows.grid import Grid
from thalweg.operators.windows.session import SessionWindows
from thalweg.operators.windows.sliding import SlidingWindows

__all__ = ["Count", "Hopping", "Results", "Session", "Sliding", "Tumbling", "Windows"]

K = TypeVar("K")
V = TypeVar("V")
A = TypeVar("A")
L = TypeVar("L")

_Settings = dict[str, int | str | bool | None]


class Results(WithLate[K, Windowed[A], L], Store[K, list[Windowed[A]]], Generic[K, A, L]):
    """A stream of windows' results. As a store, it gives the windows of a key that are still kept, oldest first."""

    def __init__(self, flow: Flow, late: Flow, name: str) -> None:
        super().__init__(flow, late)
        self._graph, self._store_name = flow.graph, name


class Windows(Generic[K, V]):
    """A stream divided into windows. Each method adds a step with a store of its own, so several may be called."""

    def __init__(
        self,
        stream: Stream[K, V],
        kind: WindowKind,
        *,
        lateness: timedelta | None = None,
        emit: Literal["final", "updates"] = "final",
    ) -> None:
        what = "window"
        if not isinstance(kind, WindowKind):
            kinds = "Tumbling(size), Hopping(size, step), Sliding(size), Session(gap) or Count(n)"
            raise mistake(what, f"{kind!r:.80} is not a kind of window; give {kinds}")
        if emit not in ("final", "updates"):
            raise mistake(what, f'emit is {emit!r:.80}; give "final" or "updates"')
        self._lateness = 0 if lateness is None else duration(what, "lateness", lateness, least=0)
        if self._lateness and not isinstance(kind, Tumbling | Hopping):
            remedy = "no record is late for it" if isinstance(kind, Count) else "raise the source's out_of_order"
            raise mistake(
                what, f"a {type(kind).__name__} window cannot be corrected, so it takes no lateness; {remedy}"
            )
        self._flow = flow_of(stream, what)
        self._key = self._flow.need_key(what)
        self._flow.need_final(what)
        self._kind, self._early = kind, emit == "updates"

    def count(self, *, name: str) -> Results[K, int, V]:
        return self._add("count", name, CountFold, codec_of(int), reads_values=False)

    def sum(self, of: Callable[[V], N], *, name: str) -> Results[K, N, V]:
        """The exact sum, whatever the order of its terms."""
        need_functions(label("window-sum", name), of=of)
        return self._add("sum", name, partial(SumFold, of=of), _number_codec(of))

    def stats(self, of: Callable[[V], N], *, name: str) -> Results[K, Stats[N], V]:
        """Count, sum, mean, lowest, highest, first and last. Of rows with one timestamp, the lowest origin is first."""
        need_functions(label("window-stats", name), of=of)
        return self._add("stats", name, partial(StatsFold, of=of), stats_of(_number_codec(of)))

    def collect(self, *, name: str) -> Results[K, list[V], V]:
        """All the values, by timestamp and then by origin. Those of a `Count` window are as they arrived."""
        values = not_null(self._flow.need_value(label("window-collect", name)))
        fold = partial(CollectByArrival if isinstance(self._kind, Count) else CollectByTime, store=name, values=values)
        return self._add("collect", name, fold, list_of(values), holds={"value": values})

    def top(self, n: int, *, by: Callable[[V], N], name: str) -> Results[K, list[V], V]:
        """The `n` values for which `by` is highest, highest first. Ties go by encoded value."""
        what = label("window-top", name)
        whole_number(what, "n", n)
        need_functions(what, by=by)
        values = not_null(self._flow.need_value(what))
        fold = partial(TopFold, n=n, by=by, values=values)
        return self._add("top", name, fold, list_of(values), holds={"value": values}, settings={"top": n})

    def aggregate(
        self,
        initial: type[A],
        add: Callable[[A, V], A],
        *,
        name: str,
        serde: Serde[A] | None = None,
        merge: Callable[[A, A], A] | None = None,
    ) -> Results[K, A, V]:
        """Folds each window's values, from `initial()`. `add` and `merge` may change and return their first argument.

        `Session` and `Sliding` need `merge`, which gets the earlier part first. `Hopping` is much faster with it.
        """
        what, kind = label("window-aggregate", name), self._kind
        need_functions(what, add=add)
        if merge is not None:
            need_functions(what, merge=merge)
        elif isinstance(kind, Session | Sliding):
            raise mistake(
                what, f"a {type(kind).__name__} window is put together from parts; give merge=, which joins two of them"
            )
        codec = accumulator_codec(what, initial, serde)
        # Overlapping windows are stored as panes if they can be merged, and whole if not.
        overlap = isinstance(kind, Hopping) and kind.step < kind.size
        return self._add(
            "aggregate",
            name,
            partial(UserFold, initial=initial, add=add, merge=merge, codec=codec),
            codec,
            holds={"accumulator": codec},
            settings={"merge": merge is not None} if overlap else {},
            sees_order=True,
        )

    def _add(
        self,
        computes: str,
        name: str,
        fold: Callable[[StepContext], Fold[Any]],
        result: MaybeCodec,
        *,
        holds: dict[str, Codec[Any]] | None = None,
        settings: _Settings | None = None,
        reads_values: bool = True,
        sees_order: bool = False,
    ) -> Results[K, Any, V]:
        flow = self._flow
        operator, window = self._operator(WindowSpec(name, fold, self._early))
        step = flow.add(
            f"window-{computes}",
            operator,
            name=name,
            stores=(StoreSpec(name, self._key, holds or {}),),
            settings=window | (settings or {}),
            keyed=True,
            reads_values=reads_values,
            caveat=self._caveat(sees_order),
        )
        updates = step.label if self._early or self._lateness else None
        ordered = flow.ordered and not updates
        results = flow.after(step, value=windowed_of(result), updates=updates, ordered=ordered, changes=False)
        return Results(results, flow.after(step, LATE), name)

    def _operator(self, spec: WindowSpec) -> tuple[Callable[[StepContext], Operator], _Settings]:
        """How to make the operator, and what gives its state its meaning."""
        match self._kind:
            case Sliding(size):
                return partial(SlidingWindows, spec=spec, size=millis(size)), {
                    "window": "sliding",
                    "size": millis(size),
                }
            case Session(gap):
                return partial(SessionWindows, spec=spec, gap=millis(gap)), {"window": "session", "gap": millis(gap)}
            case Count(n):
                return partial(CountWindows, spec=spec, size=n), {"window": "count", "size": n}
            case fixed:
                step = millis(fixed.step if isinstance(fixed, Hopping) else fixed.size)
                grid = Grid(millis(fixed.size), step, millis(fixed.offset or timedelta()) % step)
                shape: _Settings = {"window": "tumbling", "size": grid.size}
                if step < grid.size:
                    shape |= {"window": "hopping", "step": step}
                # Longer lateness would let a straggler "correct" a window that is already deleted.
                shape |= {"offset": grid.offset, "lateness": self._lateness}
                return partial(FixedWindows, spec=spec, grid=grid, lateness=self._lateness), shape

    def _caveat(self, sees_order: bool) -> str | None:
        if self._flow.changes:
            return "it reads a table's changes, of which only the last for each key is promised"
        if self._flow.ordered:
            return None
        if isinstance(self._kind, Count):
            return "it takes records as they arrive; put in_order() before it"
        return (
            "it adds records as they arrive; if their order matters, put in_order() before it" if sees_order else None
        )


def _number_codec(of: Callable[[Any], object]) -> Codec[Any]:
    codec = result_codec(of)
    return codec if not isinstance(codec, NoCodec) and type_of(codec) in (int, float, Decimal) else NUMBER
