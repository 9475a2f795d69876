"""The join of two windows' results."""

from collections.abc import Callable
from typing import Any, Final, Generic, get_origin

from thalweg.core.composites import union_of, windowed_of
from thalweg.core.serdes import not_null, type_of
from thalweg.core.values import Windowed
from thalweg.dsl.graph import Flow, label, mistake, need_functions
from thalweg.dsl.inference import result_codec
from thalweg.dsl.ordering import caveat_of
from thalweg.dsl.stream import Stream, WithLate, flow_of
from thalweg.dsl.typevars import A, K, R, U
from thalweg.operators.joins.same_window import SameWindowSpec, on_values
from thalweg.operators.operator import LATE, MAIN
from thalweg.operators.plan import Shuffle, Step, StoreSpec
from thalweg.operators.stateless import Filter, Rekey

_SHAPE: Final = ("window", "size", "step", "offset", "gap", "unit", "zone")
"""The settings that decide the bounds and the timestamps of a window's results."""


class SameWindow(Generic[K, A, U]):
    """Two streams of windows' results, which pair up by key and window. `Stream.same_window` makes one.

    The functions get the values of the results, and what they return becomes the value of a result for that window.
    """

    def __init__(self, stream: Stream[K, Windowed[A]], other: Stream[K, Windowed[U]]) -> None:
        self._left, self._right = flow_of(stream), flow_of(other, "same-window")

    def join(self, fn: Callable[[A, U], R], *, name: str) -> WithLate[K, Windowed[R], Windowed[A] | Windowed[U]]:
        """Returns a result with the value `fn(left, right)` for each pair.

        `name` names the step and its store, and must be unique in the app.
        """
        return self._add(fn, name, "inner")

    def left_join(
        self, fn: Callable[[A, U | None], R], *, name: str
    ) -> WithLate[K, Windowed[R], Windowed[A] | Windowed[U]]:
        """Returns what `join` does, and also `fn(left, None)` for each left result that has no partner."""
        return self._add(fn, name, "left")

    def outer_join(
        self, fn: Callable[[A | None, U | None], R], *, name: str
    ) -> WithLate[K, Windowed[R], Windowed[A] | Windowed[U]]:
        """Returns what `left_join` does, and also `fn(None, right)` for each right result that has no partner."""
        return self._add(fn, name, "outer")

    def _add(self, fn: Callable[[Any, Any], R], name: str, how: str) -> WithLate[K, Any, Any]:
        left, right, what = self._left, self._right, label("window-join", name)
        need_functions(what, fn=fn)
        key = left.need_key(what, right)
        left.need_final(what, right)
        values = not_null(left.need_value(what)), not_null(right.need_value(what))
        for codec in values:
            if (cls := type_of(codec)) not in (None, Any) and (get_origin(cls) or cls) is not Windowed:
                raise mistake(what, f"one side has values of {codec!r}; give it two streams of windows' results")
        _need_same_windows(what, left, right)
        step = left.add_stateful(
            "window-join",
            SameWindowSpec(name, values, on_values(fn), 0, 0, (how != "inner", how == "outer")),
            StoreSpec(name, key, {"left": values[0], "right": values[1]}),
            others=[right],
            settings={"how": how},
            caveat=caveat_of(left, right),
        )
        results = left.after(step, value=windowed_of(result_codec(fn)), ordered=False, changes=False)
        return WithLate(results, results.after(step, LATE, value=union_of(*values)))


def _need_same_windows(what: str, *sides: Flow) -> None:
    shapes = {step: _shape(step) for step in map(_window_above, sides) if step}
    for step in shapes:
        if step.settings["window"] == "count":
            raise mistake(
                what, f"{step.label} has Count windows, which no other step shares; join windows that go by time"
            )
    if len(set(shapes.values())) > 1:
        found = " and ".join(f"{step.label} has {shape}" for step, shape in shapes.items())
        raise mistake(what, f"{found}, so their results would not pair up; give both the same windows, or use near")


def _shape(step: Step) -> str:
    return " ".join(f"{name}={step.settings[name]}" for name in _SHAPE if name in step.settings)


def _window_above(flow: Flow) -> Step | None:
    """Returns the window whose results these are, unless a step in between may have changed them."""
    step, output = flow.edge
    while isinstance(step.role, Filter | Rekey | Shuffle):
        step, output = step.inputs[0]
    return step if output == MAIN and step.spec and step.spec.holds_windows else None
