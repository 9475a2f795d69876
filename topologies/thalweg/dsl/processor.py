"""Your own code as a step, with state and timers for each key; and `in_order`, which makes its input repeatable."""

import inspect
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Generic, Protocol, TypeVar, get_args, get_origin

from thalweg.core.serdes import Format, MaybeCodec, NoCodec, not_null
from thalweg.core.time import Time
from thalweg.dsl.graph import Flow, check_name, label, mistake, need_functions, user_site
from thalweg.dsl.inference import declared_codec
from thalweg.dsl.ordering import caveat_of, may_overtake, sorted_by
from thalweg.dsl.state import State
from thalweg.dsl.store import Store, store_handle
from thalweg.dsl.stream import Stream, WithLate, flow_of
from thalweg.dsl.table import GlobalTable
from thalweg.dsl.typevars import J, K, K_co, T, U, U_contra, V, V_co, V_contra
from thalweg.operators.operator import LATE
from thalweg.operators.plan import StoreSpec
from thalweg.operators.processor.in_order import InOrderSpec
from thalweg.operators.processor.process import ProcessSpec
from thalweg.operators.processor.state import StateSpec


class SideOutput(Generic[T]):
    """A further output of a processor, with a type of its own. Declare it as an attribute of the processor's class.

    `Context.emit_to` writes to it, and `Processed.output` gives its stream.

    Args:
        name: Names the output within its processor. It must stay the same to keep the state of the steps that it feeds.
        value: The type or serde of its values.
    """

    def __init__(self, name: str, value: Format[T]) -> None:
        what = label("SideOutput", name)
        check_name(what, name)
        if name == "main":
            raise mistake(what, "that is the name of the output that ctx.emit writes to; choose another")
        self.name = name
        self._value = declared_codec(value)

    def __repr__(self) -> str:
        return f"SideOutput({self.name!r})"


class Context(Protocol[K_co, U_contra]):
    """What one call of a processor can reach: its record or timer, its key's state and timers, and the output.

    A context, and any state that it gives, may be used only during that call.
    """

    @property
    def key(self) -> K_co:
        """The key of the record or the timer."""

    @property
    def timestamp(self) -> int:
        """The record's time, or the time that the timer was set for, in milliseconds since the epoch."""

    @property
    def headers(self) -> Mapping[str, bytes]:
        """The record's headers. A timer has none."""

    @property
    def watermark(self) -> int | None:
        """The step's watermark in milliseconds since the epoch, or `None` until there is one.

        After `in_order`, it is the record's time, or one millisecond past the timer's.
        """

    @property
    def now(self) -> int:
        """The time on the worker's clock, in milliseconds since the epoch."""

    def emit(self, value: U_contra) -> None:
        """Emits `value` with this call's key, timestamp and headers.

        A value that can be changed is copied, so you may go on using it.
        """

    def emit_to(self, output: SideOutput[T], value: T) -> None:
        """Does what `emit` does, on `output`, which must be an attribute of the processor."""

    def table(self, table: GlobalTable[J, T]) -> Mapping[J, T]:
        """Returns the rows that a global table has now. The table must be an attribute of the processor.

        The rows are read as you iterate, in the order of their encoded keys, so they may be larger than memory.
        """

    def state(self, state: State[T]) -> T:
        """Returns this key's part of `state`, which must be an attribute of the processor."""

    def set_timer(
        self, name: str, *, at: Time | None = None, after: timedelta | None = None, wall_clock: bool = False
    ) -> None:
        """Arranges a call of `on_timer` for this key.

        Args:
            name: What `on_timer` is given. The timer replaces any of this key's that has the same name.
            at: The timer fires once the watermark is past this time.
            after: In place of `at`, how long after `timestamp` that time is; or with `wall_clock`, after `now`.
            wall_clock: If true, the timer fires when the worker's clock reaches its time instead.
        """

    def cancel_timer(self, name: str) -> None:
        """Removes this key's timer called `name`, if there is one."""


class Processor(Generic[K, V_contra, U]):
    """The base class for your own code as a step, with state and timers for each key.

    Subclass `Processor[key, input, output]`, and give an instance to `Stream.process`. That one instance serves all
    keys and is not saved, so keep whatever changes in `State` attributes of the class.
    """

    def on_record(self, value: V_contra, ctx: Context[K, U], /) -> None:
        """Handles the value of one record. Every processor must define this method.

        If it raises, all that the call wrote, set or emitted is undone, and the record goes to its source's error
        policy.
        """
        raise NotImplementedError

    def on_timer(self, name: str, ctx: Context[K, U], /) -> None:
        """Handles the timer called `name`. A processor that sets timers must define this method.

        If it raises, the app stops.
        """
        raise NotImplementedError


class Processed(Stream[K, V_co]):
    """The stream of what a processor emits. `output` gives its side outputs, and `store` its state."""

    def __init__(self, flow: Flow, stores: Mapping[object, str], outputs: Mapping[object, int] | None = None) -> None:
        super().__init__(flow)
        self._stores = stores
        self._outputs = outputs or {}

    def output(self, output: SideOutput[T]) -> Stream[K, T]:
        """Returns the stream of what the processor emits to `output`, one of its attributes."""
        if not isinstance(output, SideOutput) or output not in self._outputs:
            known = ", ".join(map(repr, self._outputs)) or "it has none"
            raise mistake(
                "output", f"{output!r:.80} is not a side output of this processor; give one of its attributes ({known})"
            )
        return Stream(self._flow.after(self._flow.edge.step, self._outputs[output], value=output._value))

    def store(self, state: State[T]) -> Store[K, T]:
        """Returns a handle on `state`, one of the processor's attributes, for `Driver.query` or `Topology.expose`.

        The store is named `<step>.<state>`.
        """
        if not isinstance(state, State) or state not in self._stores:
            known = ", ".join(map(repr, self._stores)) or "it has none"
            raise mistake(
                "store", f"{state!r:.80} is not a state of this processor; give one of its attributes ({known})"
            )
        return store_handle(self._flow.graph, self._stores[state])


def in_order(stream: Stream[K, V], *, name: str) -> WithLate[K, V, V]:
    flow, what = flow_of(stream), label("in-order", name)
    key, value = flow.need_key(what), not_null(flow.need_value(what))
    spec, store = InOrderSpec(name, value, may_overtake(flow)), StoreSpec(name, key, {"value": value})
    step = flow.add_stateful("in-order", spec, store, caveat=caveat_of(flow))
    return WithLate(flow.after(step, ordered=True), flow.after(step, LATE, ordered=False))


def process(stream: Stream[K, V], processor: Processor[K, V, U], *, name: str) -> Processed[K, U]:
    flow, what = flow_of(stream), label("process", name)
    _check(what, processor)
    key, sorter = flow.need_key(what), sorted_by(flow)
    declared, sides = _attributes(processor, State), _attributes(processor, SideOutput)
    _need_own_names(what, "states", [state.name for state in declared])
    _need_own_names(what, "side outputs", [side.name for side in sides])
    tables = {table: table._source for table in _attributes(processor, GlobalTable)}
    if any(table._graph is not flow.graph for table in tables):
        raise mistake(what, "its global table belongs to another Topology; build them on the same one")
    states: dict[object, StateSpec] = {state: state._spec(name) for state in declared}
    on_timer = processor.on_timer if _defines(processor, "on_timer") else None
    spec = ProcessSpec(
        name, key, processor.on_record, on_timer, states, sorter, {side: side.name for side in sides}, tables
    )
    step = flow.add_stateful(
        "process",
        spec,
        StoreSpec(name, key, {}),
        *(StoreSpec(state.store, key, state.holds()) for state in states.values()),
        added_settings={f"ttl of {state.name!r}": states[state].ttl for state in declared},
        caveat=_caveat(is_sorted=bool(sorter), has_timers=on_timer is not None, has_tables=bool(tables)),
    )
    results = flow.after(step, value=_output_codec(processor), ordered=bool(sorter))
    return Processed(results, {state: each.store for state, each in states.items()}, spec.output_numbers)


def _caveat(*, is_sorted: bool, has_timers: bool, has_tables: bool) -> str | None:
    reasons = ["it sees each global table as that stands at the moment"] if has_tables else []
    if not is_sorted:
        reasons.append("it sees records and timers as they happen to arrive; put in_order before it")
    elif has_timers:
        reasons.append("any timer that it sets with wall_clock=True follows the clock")
    return "; ".join(reasons) or None


def _check(what: str, processor: Any) -> None:
    if isinstance(processor, type) and issubclass(processor, Processor):
        raise mistake(what, f"it was given the class {processor.__name__}; give an instance, {processor.__name__}()")
    if not isinstance(processor, Processor):
        raise mistake(what, f"it was given {processor!r:.80}; give an instance of a subclass of Processor")
    if not _defines(processor, "on_record"):
        raise mistake(what, f"{type(processor).__name__} has no on_record(self, value, ctx); give it that method")
    need_functions(what, on_record=processor.on_record, on_timer=processor.on_timer)
    for method in (processor.on_record, processor.on_timer):
        if inspect.isgeneratorfunction(method):
            raise mistake(what, f"{method.__name__} yields, so it would never run; call ctx.emit(value) instead")


def _defines(processor: object, method: str) -> bool:
    return inspect.getattr_static(processor, method) is not vars(Processor)[method]


def _attributes(processor: object, cls: type) -> list[Any]:
    attributes = (
        getattr(processor, name) if inspect.ismemberdescriptor(found) and hasattr(processor, name) else found
        for name, found in inspect.getmembers_static(processor)
    )
    return list(dict.fromkeys(found for found in attributes if isinstance(found, cls)))


def _need_own_names(what: str, things: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise mistake(what, f"{count} of its {things} are named {name!r}; give each a name of its own")


def _output_codec(processor: object) -> MaybeCodec:
    # `Last[int]()` remembers its type arguments, which its class alone does not say.
    output = _output_type(getattr(processor, "__orig_class__", type(processor)))
    if output is None or isinstance(output, TypeVar):
        return NoCodec(
            f"the values come from {type(processor).__name__} at {user_site()}, which does not say their type; "
            "subclass Processor[key, input, output], or call .typed(T) after that step"
        )
    return declared_codec(output)


def _output_type(form: Any) -> Any:
    """Returns the third type argument that a subclass, which may have arguments of its own, gives `Processor`."""
    cls = get_origin(form) or form
    if cls is Processor:
        return get_args(form)[2] if get_args(form) else None
    bases = vars(cls).get("__orig_bases__", cls.__bases__)
    output = _output_type(next(base for base in bases if issubclass(get_origin(base) or base, Processor)))
    given = dict(zip(cls.__parameters__, get_args(form), strict=False))
    if isinstance(output, TypeVar):
        return given.get(output)
    if unknown := get_origin(output) and getattr(output, "__parameters__", ()):
        return output[tuple(map(given.get, unknown))] if given.keys() >= set(unknown) else None
    return output
