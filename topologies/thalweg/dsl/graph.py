"""What a topology holds so far, and how any class of the DSL adds a step to it. Internal."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import PurePath
from typing import Any, Final

from thalweg.core.codec import Codec
from thalweg.core.errors import TopologyError
from thalweg.core.serdes import MaybeCodec, NoCodec
from thalweg.core.time import LATEST_TIME, millis
from thalweg.operators.operator import MAIN, OperatorSpec
from thalweg.operators.plan import Edge, GlobalSource, RowFormat, Shuffle, Source, Step, StoreSpec

LONGEST_TOPIC_NAME: Final = 249
_OUR_MODULES: Final = ("thalweg.dsl.", "thalweg.core.", "thalweg.operators.", "thalweg.sql.", "typing.", "contextlib.")
_NAME: Final = re.compile(r"[A-Za-z0-9_-]+")
APP_NAME: Final = re.compile(r"(?=.{1,200}$)[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")


def user_site() -> str:
    """Returns the file and line of the user's code that is calling the DSL, as "shop.py:12"."""
    frame = inspect.currentframe()
    while frame is not None and f"{frame.f_globals.get('__name__')}.".startswith(_OUR_MODULES):
        frame = frame.f_back
    return f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "unknown"


def mistake(what: str, problem: str) -> TopologyError:
    """Returns the error for a mistake at the user's present line. `what` names the step, as `label` does."""
    return TopologyError(f"{what} ({user_site()}): {problem}")


def label(kind: str, name: object = None) -> str:
    return kind if name is None else f"{kind} {name!r}"


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Adds the step and the user's line to an error from a layer that knows neither, such as `codec_of`."""
    try:
        yield
    except TopologyError as error:
        raise mistake(what, str(error)) from None


def duration(what: str, option: str, value: object, *, least: int = 1) -> int:
    """Checks a `timedelta` argument, and returns it in milliseconds, which must be `least` or more."""
    if not isinstance(value, timedelta):
        raise mistake(what, f"{option} is {value!r:.80}; give a timedelta, such as seconds(10)")
    if value % timedelta(milliseconds=1):
        raise mistake(what, f"{option} is {value}; give a whole number of milliseconds")
    if not least <= millis(value) <= LATEST_TIME:
        raise mistake(what, f"{option} is {millis(value)} ms; give at least {least} ms and at most 8,000 years")
    return millis(value)


def whole_number(what: str, option: str, value: object, *, least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise mistake(what, f"{option} is {value!r:.80}; give a whole number, {least} or more")
    return value


def need_functions(what: str, **functions: object) -> None:
    """Checks that each argument is a plain function. Its keyword is what the error calls it."""
    for option, function in functions.items():
        if not callable(function):
            raise mistake(what, f"{option} is {function!r:.80}; give a function")
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise mistake(what, f"{option} is an async function; give a plain one, or call it with map_async first")


def check_name(what: str, name: object) -> None:
    """Checks that the name of a step, or of a processor's state, can be part of a topic's name."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise mistake(what, "a name becomes part of a topic's name; use only the letters A to Z, digits, '-' and '_'")


class Graph:
    """The steps that a `Topology` has so far, and the names that they have taken. `plan_of` freezes it as a plan."""

    def __init__(self, app: str) -> None:
        self.app = app
        self.steps: list[Step] = []
        self.global_sources: list[GlobalSource] = []
        self.resources: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        self.exposed: set[str] = set()
        self.exposes_dead_letters = self.exposes_hot_keys = False
        self.published: set[str] = set()
        self.forks: set[Edge] = set()
        """Edges whose rows meet again further on, where their order matters."""
        self._names: dict[str, tuple[str, str]] = {}

    def add(
        self,
        kind: str,
        role: Source | Shuffle | OperatorSpec,
        inputs: Sequence[Edge] = (),
        *,
        name: str | None = None,
        **fields: Any,
    ) -> Step:
        """Adds a step at the user's present line, and reserves its name and those of its stores.

        `fields` are the other fields of `Step`.
        """
        step = Step(kind, user_site(), role, tuple(inputs), name, **fields)
        what = label(kind, name)
        if name is not None or step.stores or isinstance(role, Shuffle):
            check_name(what, name)
            self._reserve(what, *dict.fromkeys([str(name), *(store.name for store in step.stores)]))
        self.steps.append(step)
        return step

    def add_global_source(self, what: str, table: GlobalSource) -> None:
        self._reserve(what, table.name)
        self.global_sources.append(table)

    def add_resource(self, open: Callable[[], AbstractAsyncContextManager[object]]) -> None:
        self.resources.append(open)

    def add_forks(self, edges: Iterable[Edge]) -> None:
        self.forks.update(edges)

    def expose(self, store: str) -> None:
        self.exposed.add(store)

    def publish(self, topic: str) -> None:
        self.published.add(topic)

    def _reserve(self, what: str, *names: str) -> None:
        # Kafka takes '.' and '_' for the same in a topic's name, and some disks ignore letter case.
        folded = {name.lower().replace(".", "_"): name for name in names}
        if len(folded) < len(names):
            raise mistake(
                what, f"the names {', '.join(names)} differ only in case, '.' or '_', so they clash; rename one"
            )
        for alike, name in folded.items():
            if len(f"{self.app}.{name}.repartition") > LONGEST_TOPIC_NAME:
                raise mistake(what, f"its topic's name would be over {LONGEST_TOPIC_NAME} characters; shorten the name")
            if alike in self._names:
                taken, site = self._names[alike]
                clash = "is already used" if taken == name else f"is too like {taken!r}, used"
                raise mistake(what, f"the name {name!r} {clash} at {site}; give each step a name of its own")
        self._names.update({alike: (name, user_site()) for alike, name in folded.items()})


@dataclass(frozen=True)
class Flow:
    """One output of a step, with what is known of its rows while the topology is built. Each `Stream` wraps one."""

    graph: Graph
    edge: Edge
    key: MaybeCodec
    """A `NoCodec` after `with_key`, when keys are objects and rows are not in their key's partition."""
    value: MaybeCodec
    updates: str | None = None
    """If the rows may hold a window's early or corrected results, that window's label."""
    ordered: bool = False
    """Whether the rows follow `in_order`, so that their order is the same in every run."""
    changes: bool = False
    """Whether the rows are a table's changes, of which only the last for each key is promised."""

    def add(self, kind: str, role: Shuffle | OperatorSpec, *, others: Sequence[Flow] = (), **fields: Any) -> Step:
        """Adds a step that reads this flow at port 0 and `others` at the next ports. See `Graph.add`."""
        self.need_same_topology(label(kind, fields.get("name")), *others)
        flows = self, *others
        takes = tuple(RowFormat(flow.key, flow.value, flow.changes or bool(flow.updates)) for flow in flows)
        return self.graph.add(kind, role, [flow.edge for flow in flows], takes=takes, **fields)

    def add_stateful(self, kind: str, spec: OperatorSpec, *stores: StoreSpec, **fields: Any) -> Step:
        """Adds a step that keeps state by key. It has the name of its first store. See `add`."""
        return self.add(kind, spec, name=stores[0].name, stores=stores, keyed=True, **fields)

    def after(self, step: Step, output: int = MAIN, **fields: Any) -> Flow:
        """Returns the flow from an output of `step`, which is like this one except for the given `fields`."""
        return replace(self, edge=Edge(step, output), **fields)

    def need_value(self, what: str) -> Codec[Any]:
        """Returns the value codec for a step that stores or moves values, or raises if there is none."""
        if isinstance(self.value, NoCodec):
            raise mistake(what, f"this step keeps values as bytes, but {self.value.reason}")
        return self.value

    def need_key(self, what: str, *others: Flow) -> Codec[Any]:
        """Returns the key codec, or raises unless each key's rows, here and in `others`, meet in one slot."""
        self.need_same_topology(what, *others)
        if isinstance(self.key, NoCodec):
            raise mistake(what, f"this step needs each key's records together, but {self.key.reason}")
        for other in others:
            if other.need_key(what) != self.key:
                raise mistake(
                    what,
                    f"one side has keys of {self.key!r} and the other of {other.key!r}, so they would never match; "
                    "give both the same key serde, with group_by if need be",
                )
        return self.key

    def need_final(self, what: str, *others: Flow) -> None:
        """Raises if a flow holds a window's early or corrected results, which the step would count twice."""
        for flow in (self, *others):
            if flow.updates:
                raise mistake(
                    what,
                    f"its input holds early or corrected results of {flow.updates}, which would be counted twice; "
                    'give that window emit="final" and no lateness',
                )

    def need_same_topology(self, what: str, *others: Flow) -> None:
        for other in others:
            if other.graph is not self.graph:
                raise mistake(what, "its inputs belong to different Topology objects; build them on the same one")
