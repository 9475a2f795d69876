"""Adds the steps `distinct` and `map_batch`. Internal."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Protocol

from thalweg.dsl.graph import Flow, duration, label, need_functions, whole_number
from thalweg.dsl.inference import result_codec
from thalweg.dsl.ordering import arrives_alike, caveat_of
from thalweg.dsl.typevars import T_co
from thalweg.operators.distinct import DeduplicateSpec
from thalweg.operators.map_batch import MapBatch
from thalweg.operators.plan import StoreSpec


class Column(Protocol[T_co]):
    """A sequence, an array or a series. To a type checker, the last two are not a `Sequence`."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[T_co]: ...


def distinct(flow: Flow, by: Callable[[Any], object], within: timedelta, name: str) -> Flow:
    what = label("distinct", name)
    need_functions(what, by=by)
    spec, store = DeduplicateSpec(name, by, duration(what, "within", within)), StoreSpec(name, flow.need_key(what), {})
    caveat = caveat_of(flow)
    if caveat is None and not arrives_alike(flow):
        caveat = "the first of its repeats to arrive is the one that passes; put in_order before it if they differ"
    return flow.after(flow.add_stateful("distinct", spec, store, settings={"within": spec.within}, caveat=caveat))


def map_batch(flow: Flow, fn: Callable[[list[Any]], object], max_size: int) -> Flow:
    what = "map-batch"
    need_functions(what, fn=fn)
    step = flow.add(what, MapBatch(fn, whole_number(what, "max_size", max_size)))
    return flow.after(step, value=result_codec(fn, "items"))
