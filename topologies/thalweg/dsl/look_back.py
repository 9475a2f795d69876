"""Each record, with an aggregate of what its key did before."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Generic

from thalweg.core.serdes import not_null
from thalweg.dsl.computing import Place, computation
from thalweg.dsl.graph import Flow, duration, label, need_functions
from thalweg.dsl.inference import result_codec
from thalweg.dsl.ordering import caveat_of, may_overtake
from thalweg.dsl.store import Store
from thalweg.dsl.stream import WithLate
from thalweg.dsl.typevars import A, K, L, R
from thalweg.operators.operator import LATE
from thalweg.operators.plan import StoreSpec
from thalweg.operators.windows.look_back import LookBackSpec


class LookedBack(WithLate[K, R, L], Store[K, A | None], Generic[K, R, A, L]):
    """The results of `Stream.look_back`. `late` has the records that came too late to count.

    It is also a store. A query for a key returns its aggregate as of the watermark, or as of its newest record if that
    is later, and `None` if no record is recent enough.
    """

    def __init__(self, flow: Flow, late: Flow, name: str) -> None:
        super().__init__(flow, late)
        self._graph, self._store_name = flow.graph, name


def look_back(
    flow: Flow, over: timedelta, aggregator: object, fn: Callable[[Any, Any], Any], name: str
) -> LookedBack[Any, Any, Any, Any]:
    what = label("look-back", name)
    size = duration(what, "over", over)
    need_functions(what, fn=fn)
    key, value = flow.need_key(what), not_null(flow.need_value(what))
    flow.need_final(what)
    computed = computation(aggregator, Place(what, flow, "slide"))
    caveat = caveat_of(flow) or computed.caveat
    if not caveat and computed.sees_order and not flow.ordered:
        caveat = "it adds records of the same time as they arrive; if their order matters, put in_order() before it"
    step = flow.add_stateful(
        "look-back",
        LookBackSpec(name, computed.aggregator, False, size, value, fn, may_overtake(flow)),
        StoreSpec(name, key, {"value": value, **computed.holds}),
        settings={"over": size, "aggregate": computed.identity},
        caveat=caveat,
    )
    results = flow.after(step, value=result_codec(fn), ordered=True, changes=False)
    return LookedBack(results, flow.after(step, LATE), name)
