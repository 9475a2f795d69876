"""What can be computed of a stream's windows."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Generic, Literal

from thalweg.core.codec import Codec, Serde
from thalweg.core.composites import list_of, stats_of, windowed_of
from thalweg.core.periods import Periods, load_zone
from thalweg.core.serdes import MaybeCodec, codec_of, not_null
from thalweg.core.time import millis
from thalweg.core.values import N, Stats, Windowed
from thalweg.dsl.aggregator import Aggregator
from thalweg.dsl.computing import Needs, Place, computation
from thalweg.dsl.graph import Flow, duration, label, mistake, need_functions, whole_number
from thalweg.dsl.inference import number_codec
from thalweg.dsl.store import Store
from thalweg.dsl.stream import Stream, WithLate, flow_of
from thalweg.dsl.tabulate import accumulator_codec
from thalweg.dsl.typevars import A, K, L, R, Score, V
from thalweg.dsl.window_kinds import Calendar, Count, Hopping, Session, Sliding, Tumbling, WindowKind
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.collect import CollectByArrival, CollectByPeriod, CollectByTime
from thalweg.operators.aggregators.numbers import CountAggregator, StatsAggregator, SumAggregator
from thalweg.operators.aggregators.top import TopAggregator
from thalweg.operators.aggregators.user import UserAggregator
from thalweg.operators.operator import LATE
from thalweg.operators.plan import StoreSpec
from thalweg.operators.windows.base import WindowSpec
from thalweg.operators.windows.calendar import CalendarWindowSpec
from thalweg.operators.windows.count import CountWindowSpec
from thalweg.operators.windows.fixed import FixedWindowSpec
from thalweg.operators.windows.grid import Grid
from thalweg.operators.windows.session import SessionWindowSpec
from thalweg.operators.windows.sliding import SlidingWindowSpec

_Settings = dict[str, int | str | bool | None]


class Results(WithLate[K, Windowed[A], L], Store[K, list[Windowed[A]]], Generic[K, A, L]):
    """A stream with one `Windowed` result for each key and window. `late` has the records that came too late to count.

    It is also a store: a query for a key returns that key's windows that are still kept, oldest first.
    """

    def __init__(self, flow: Flow, late: Flow, name: str) -> None:
        super().__init__(flow, late)
        self._graph, self._store_name = flow.graph, name


class Windows(Generic[K, V]):
    """A stream divided into windows, as `Stream.window` returns it.

    Each method computes something for each key and window, and returns the stream of results. It adds a step with a
    store of its own, which `name` names, so several methods may be called on the same windows.
    """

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
            kinds = (
                "Tumbling(size), Hopping(size, step), Calendar(unit, zone=), Sliding(size), Session(gap) or Count(n)"
            )
            raise mistake(what, f"{kind!r:.80} is not a kind of window; give {kinds}")
        if emit not in ("final", "updates"):
            raise mistake(what, f'emit is {emit!r:.80}; give "final" or "updates"')
        self._lateness = 0 if lateness is None else duration(what, "lateness", lateness, least=0)
        if self._lateness and not isinstance(kind, Tumbling | Hopping | Calendar):
            remedy = "no record is late for it" if isinstance(kind, Count) else "raise the source's out_of_order"
            raise mistake(
                what, f"a {type(kind).__name__} window cannot be corrected, so it takes no lateness; {remedy}"
            )
        self._flow = flow_of(stream, what)
        self._key = self._flow.need_key(what)
        self._flow.need_final(what)
        self._kind, self._early = kind, emit == "updates"
        # Overlapping windows are stored as panes if they can be merged, and whole if not.
        self._overlap = isinstance(kind, Hopping) and kind.step < kind.size

    def compute(self, aggregator: Aggregator[V, R], *, name: str) -> Results[K, R, V]:
        """Returns what `aggregator` makes of each window's values. It comes from `agg`, or is your own `Aggregator`."""
        needs: dict[type, Needs] = {Session: "merge", Sliding: "slide"}
        place = Place(label("window-compute", name), self._flow, needs.get(type(self._kind), "add"))
        computed = computation(aggregator, place)
        merges = {"merge": computed.aggregator.merges_freely} if self._overlap else {}
        return self._add(
            "compute",
            name,
            computed.aggregator,
            computed.result,
            holds=dict(computed.holds),
            settings={"aggregate": computed.identity, **merges},
            reads_values=computed.reads_values,
            sees_order=computed.sees_order,
            caveat=computed.caveat,
        )

    def count(self, *, name: str) -> Results[K, int, V]:
        """Returns the number of records in each window."""
        return self._add("count", name, CountAggregator(), codec_of(int), reads_values=False)

    def sum(self, of: Callable[[V], N], *, name: str) -> Results[K, N, V]:
        """Returns the sum of `of(value)` over each window.

        `of` must return a finite int, float or Decimal. The sum is exact, so the order of the records cannot change it.
        """
        need_functions(label("window-sum", name), of=of)
        return self._add("sum", name, SumAggregator(of), number_codec(of))

    def stats(self, of: Callable[[V], N], *, name: str) -> Results[K, Stats[N], V]:
        """Returns the count, sum, mean, lowest, highest, first and last of `of(value)` over each window, as `Stats`.

        `of` must return a finite int, float or Decimal. First and last go by timestamp, and then by topic, partition
        and offset.
        """
        need_functions(label("window-stats", name), of=of)
        return self._add("stats", name, StatsAggregator(of), stats_of(number_codec(of)))

    def collect(self, *, name: str) -> Results[K, list[V], V]:
        """Returns a list of each window's values, ordered by timestamp and then by topic, partition and offset.

        The values of a `Count` window are in the order in which they arrived.
        """
        values = not_null(self._flow.need_value(label("window-collect", name)))
        aggregator = CollectByArrival(values) if isinstance(self._kind, Count) else CollectByTime(values)
        if isinstance(self._kind, Calendar):
            aggregator = CollectByPeriod(values, _periods_of(self._kind))
        return self._add("collect", name, aggregator, list_of(values), holds={"value": values})

    def top(self, n: int, *, by: Callable[[V], Score], name: str) -> Results[K, list[V], V]:
        """Returns a list of each window's `n` values for which `by(value)` is highest, highest first.

        `by` and ties are as in `agg.top`.
        """
        what = label("window-top", name)
        whole_number(what, "n", n)
        need_functions(what, by=by)
        values = not_null(self._flow.need_value(what))
        aggregator = TopAggregator(n, by, values)
        return self._add("top", name, aggregator, list_of(values), holds={"value": values}, settings={"top": n})

    def aggregate(
        self,
        initial: type[A],
        add: Callable[[A, V], A],
        *,
        name: str,
        serde: Serde[A] | None = None,
        merge: Callable[[A, A], A] | None = None,
    ) -> Results[K, A, V]:
        """Returns each window's accumulator, which starts as `initial()` and takes in each value through `add`.

        `initial` is the accumulator's type, and decides how it is stored unless `serde` is given. `add` takes the
        accumulator and a value, and returns the new accumulator. `merge` joins two accumulators, the earlier first.
        Both may change and return their first argument.

        `Session` and `Sliding` windows need `merge`. `Hopping` windows do not, but are much faster with it.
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
        return self._add(
            "aggregate",
            name,
            UserAggregator(codec, self._flow.value, initial, add, merge),
            codec,
            holds={"accumulator": codec},
            settings={"merge": merge is not None} if self._overlap else {},
            sees_order=True,
        )

    def _add(
        self,
        computes: str,
        name: str,
        aggregator: BatchAggregator[Any],
        result: MaybeCodec,
        *,
        holds: dict[str, Codec[Any]] | None = None,
        settings: _Settings | None = None,
        reads_values: bool = True,
        sees_order: bool = False,
        caveat: str | None = None,
    ) -> Results[K, Any, V]:
        flow = self._flow
        spec, window = self._spec(name, aggregator)
        store, settings = StoreSpec(name, self._key, holds or {}), window | (settings or {})
        step = flow.add_stateful(
            f"window-{computes}",
            spec,
            store,
            settings=settings,
            reads_values=reads_values,
            caveat=caveat or self._caveat(sees_order),
        )
        updates = step.label if self._early or self._lateness else None
        ordered = flow.ordered and not updates
        results = flow.after(step, value=windowed_of(result), updates=updates, ordered=ordered, changes=False)
        return Results(results, flow.after(step, LATE), name)

    def _spec(self, name: str, aggregator: BatchAggregator[Any]) -> tuple[WindowSpec, _Settings]:
        """Returns the step's description, and the settings that give its stored state its meaning."""
        common = name, aggregator, self._early
        match self._kind:
            case Sliding(size):
                return SlidingWindowSpec(*common, millis(size)), {"window": "sliding", "size": millis(size)}
            case Session(gap):
                return SessionWindowSpec(*common, millis(gap)), {"window": "session", "gap": millis(gap)}
            case Count(n):
                return CountWindowSpec(*common, n), {"window": "count", "size": n}
            case Calendar(unit, zone=zone) as calendar:
                spec = CalendarWindowSpec(*common, _periods_of(calendar), self._lateness)
                return spec, {"window": "calendar", "unit": unit, "zone": zone, "lateness": self._lateness}
            case fixed:
                step = millis(fixed.step if isinstance(fixed, Hopping) else fixed.size)
                grid = Grid(millis(fixed.size), step, millis(fixed.offset or timedelta()) % step)
                shape: _Settings = {"window": "tumbling", "size": grid.size}
                if step < grid.size:
                    shape |= {"window": "hopping", "step": step}
                # Longer lateness would let a delayed record "correct" a window that is already deleted.
                shape |= {"offset": grid.offset, "lateness": self._lateness}
                return FixedWindowSpec(*common, grid, self._lateness), shape

    def _caveat(self, sees_order: bool) -> str | None:
        if self._flow.changes:
            return "it reads a table's changes, of which only the last for each key is promised"
        if isinstance(self._kind, Count) and not self._flow.ordered:
            return "it takes records as they arrive; put in_order() before it"
        if sees_order and not self._flow.ordered:
            return "it adds records as they arrive; if their order matters, put in_order() before it"
        return None


def _periods_of(calendar: Calendar) -> Periods:
    return Periods(calendar.unit, load_zone(calendar.zone))
