"""The immutable graph that the DSL builds and the runtime runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from thalweg.core.codec import Codec
from thalweg.core.destination import Destination, RowType
from thalweg.core.policies import DeadLetter, ErrorPolicy, Fail
from thalweg.core.serdes import MaybeCodec
from thalweg.core.time import HOUR
from thalweg.operators.operator import LATE, MAIN, OperatorSpec


class Edge(NamedTuple):
    """One output of a step, as a later step's input."""

    step: Step
    output: int = MAIN


class RowFormat(NamedTuple):
    """What is known of the rows at one input of a step."""

    key: MaybeCodec
    value: MaybeCodec
    are_updates: bool
    """Whether they are a table's changes or a window's updates, so that a later row replaces an earlier."""


@dataclass(frozen=True)
class Source:
    """The role of a step that reads a user's topic. The runtime decodes records and gives them times and watermarks."""

    topic: str
    key: Codec[Any]
    value: Codec[Any]
    tombstones: bool = False
    """Whether null values are passed on. If not, they are dropped and counted."""
    event_time: Callable[[Any], object] | None = None
    processing_time: bool = False
    out_of_order: int = 0
    max_future: int = HOUR
    trust_event_time: bool = False
    idle_after: int | None = 10_000
    advance_when_idle: bool = False
    on_error: ErrorPolicy = field(default_factory=Fail)
    start: Literal["earliest", "latest"] = "earliest"
    is_table: bool = False
    """Whether the app declared the topic a table."""
    follow: tuple[str, ...] = ()
    """The apps that write the topic, if its watermarks are theirs and not made from its records."""


@dataclass(frozen=True)
class Shuffle:
    """The role of a named step that moves rows to their key's partition, through a repartition topic.

    Its one input brings keys and values already encoded, in stored form. Its output has the values decoded.
    """

    key: Codec[Any]
    value: Codec[Any]
    carries_records: bool = True
    """False if its rows are messages between thalweg's own steps, whose bytes are of no use in a dead letter."""


@dataclass(frozen=True)
class Output:
    """A user's topic that a step writes."""

    topic: str
    key: Codec[Any]
    value: Codec[Any]


@dataclass(frozen=True)
class DeliveryTarget:
    """The destination of a step's output, which comes encoded and gets there through the step's delivery topic."""

    destination: Destination[Any, Any]
    key: Codec[Any]
    value: Codec[Any]
    row_type: RowType


@dataclass(frozen=True)
class StoreSpec:
    """A store, and so a changelog topic. The manifest refuses an upgrade that would misread it."""

    name: str
    key: Codec[Any]
    holds: Mapping[str, Codec[Any]]
    """The user's types inside it, by what they are for, such as "accumulator" or "left"."""


@dataclass(frozen=True)
class GlobalSource:
    """A topic of which every worker keeps all rows: stored key to stored value, in section 0 of store `name`."""

    name: str
    source: Source

    @cached_property
    def step(self) -> Step:
        """Stands for the table in messages and counts. It is not among the plan's steps, as no slot runs it."""
        return Step("global-table", f"global table {self.name!r}", self.source)


@dataclass(frozen=True, eq=False)
class Step:
    """One node of a plan: its role, where its rows come from, and what the runtime must provide for it."""

    kind: str
    """The word that people and the manifest see, such as "filter" or "window-count". No code branches on it."""
    site: str
    """The user's file and line, as "shop.py:12"."""
    role: Source | Shuffle | OperatorSpec
    """What the step does. The runtime runs sources and shuffles itself, and builds an operator for any other."""
    inputs: tuple[Edge, ...] = ()
    name: str | None = None
    stores: tuple[StoreSpec, ...] = ()
    settings: Mapping[str, int | str | bool | None] = field(default_factory=dict)
    """What gives stored state its meaning, such as a window's size. An upgrade may not change it."""
    added_settings: Mapping[str, int | str | bool | None] = field(default_factory=dict)
    """More of the same, which release 0.1.0 did not record. A new setting of an existing kind of step belongs here."""
    writes: Output | None = None
    delivers: DeliveryTarget | None = None
    keyed: bool = False
    """Whether all rows of a key, from every input, must meet in one slot."""
    table_ports: frozenset[int] = frozenset()
    """Inputs that are plain tables: they have no say in the watermark, and their topics are first read to the end."""
    hold_back: int = 0
    """How far the watermark that later steps see stays behind this step's own."""
    reads_values: bool = True
    """False for a named step that only asks whether a value is null, and passes values on to `LATE` alone."""
    longest_wait: int | None = None
    """For a step that uses `wait_for`: the milliseconds that one row can take, retries included."""
    concurrency: int = 1
    """For such a step: how many rows it waits for at once. It gets at least that many, when there are."""
    caveat: str | None = None
    """Why this step falls outside "same input, same answer", if it does."""
    takes: tuple[RowFormat, ...] = ()
    """For each input. It is empty for a step that the plan itself has put in."""

    @property
    def label(self) -> str:
        """The words with which messages name this step."""
        if isinstance(self.role, Source):
            return f"source {self.role.topic!r} ({self.site})"
        return f"{self.kind} {self.name!r} ({self.site})" if self.name else f"{self.kind} ({self.site})"

    @property
    def spec(self) -> OperatorSpec | None:
        """The description of the step's operator. A source or a shuffle has none."""
        return self.role if isinstance(self.role, OperatorSpec) else None

    @property
    def timed_inputs(self) -> list[Edge]:
        return [edge for port, edge in enumerate(self.inputs) if port not in self.table_ports]


R = TypeVar("R", Source, Shuffle)


@dataclass(frozen=True)
class Plan:
    """An app as data. Everything that is derived here depends on the code alone, and not on any cluster."""

    app: str
    steps: tuple[Step, ...]
    """Each after its inputs. No topic is read twice, and no name is used twice."""
    global_sources: tuple[GlobalSource, ...] = ()
    resources: tuple[Callable[[], AbstractAsyncContextManager[object]], ...] = ()
    """Each worker enters these on its event loop before its first record, and leaves them when it stops."""
    exposed: frozenset[str] = frozenset()
    """Names of the stores that may be queried over HTTP."""
    published: frozenset[str] = frozenset()
    """The output topics whose watermarks other apps can follow."""
    exposes_dead_letters: bool = False
    exposes_hot_keys: bool = False

    @cached_property
    def sources(self) -> dict[Step, Source]:
        return self._with_role(Source)

    @cached_property
    def shuffles(self) -> dict[Step, Shuffle]:
        return self._with_role(Shuffle)

    @cached_property
    def outputs(self) -> dict[str, Output]:
        return {step.writes.topic: step.writes for step in self.steps if step.writes}

    @cached_property
    def targets(self) -> dict[Step, DeliveryTarget]:
        return {step: step.delivers for step in self.steps if step.delivers}

    @cached_property
    def publishing_sinks(self) -> dict[Step, str]:
        """The steps that write a `published` topic, each with that topic."""
        return {step: step.writes.topic for step in self.steps if step.writes and step.writes.topic in self.published}

    @cached_property
    def followed(self) -> dict[str, set[str]]:
        """The apps whose watermarks the sources follow, each with the topics that it writes for them."""
        found: dict[str, set[str]] = {}
        for source in self.sources.values():
            for app in source.follow:
                found.setdefault(app, set()).add(source.topic)
        return found

    @cached_property
    def stores(self) -> dict[str, tuple[Step, StoreSpec]]:
        return {store.name: (step, store) for step in self.steps for store in step.stores}

    @cached_property
    def readers(self) -> dict[Edge, list[tuple[Step, int]]]:
        """For each output that is used, the steps that it feeds and the port of each."""
        readers: dict[Edge, list[tuple[Step, int]]] = {}
        for step in self.steps:
            for port, edge in enumerate(step.inputs):
                readers.setdefault(edge, []).append((step, port))
        return readers

    @cached_property
    def stage_inputs(self) -> dict[Step, tuple[Step, ...]]:
        """For each step, the sources and shuffles whose rows reach it without leaving the slot."""
        found: dict[Step, tuple[Step, ...]] = {}
        for step in self.steps:
            feeding = dict.fromkeys(stage_input for edge in step.inputs for stage_input in found[edge.step])
            found[step] = (step,) if isinstance(step.role, Source | Shuffle) else tuple(feeding)
        return found

    @cached_property
    def time_sources(self) -> dict[Step, tuple[Step, ...]]:
        """For each step, the sources that its watermark follows, through any shuffle."""
        found: dict[Step, tuple[Step, ...]] = {}
        for step in self.steps:
            feeding = dict.fromkeys(source for edge in step.timed_inputs for source in found[edge.step])
            found[step] = (step,) if step in self.sources else tuple(feeding)
        return found

    @cached_property
    def watermark_delays(self) -> dict[Step, int]:
        """For each step, how far the watermark that it passes on stays behind the newest records of its sources."""
        found: dict[Step, int] = {}
        for step in self.steps:
            own = self.sources[step].out_of_order if step in self.sources else step.hold_back
            found[step] = own + max((found[edge.step] for edge in step.timed_inputs), default=0)
        return found

    @cached_property
    def only_counted(self) -> dict[Step, list[str]]:
        """The shuffles whose values nothing reads, not even a dead letter, each with the steps that count its rows."""
        if any(isinstance(source.on_error, DeadLetter) for source in self.sources.values()):
            return {}

        def only_counts(step: Step) -> bool:
            return not step.reads_values and all(output != LATE for output, _ in self.downstream(step))

        readers = {shuffle: [reader for _, reader in self.downstream(shuffle)] for shuffle in self.shuffles}
        return {
            shuffle: sorted(str(step.name) for step in steps)
            for shuffle, steps in readers.items()
            if steps and all(map(only_counts, steps))
        }

    @cached_property
    def stages(self) -> list[tuple[Step, ...]]:
        """The groups of steps that pass rows to each other without a shuffle between, each in the plan's order."""
        groups = {step: {step} for step in self.steps}
        for step in self.steps:
            if step not in self.shuffles:
                joined = groups[step].union(*(groups[edge.step] for edge in step.inputs))
                groups.update(dict.fromkeys(joined, joined))
        return list(dict.fromkeys(tuple(each for each in self.steps if each in groups[step]) for step in self.steps))

    def is_table_topic(self, step: Step) -> bool:
        """Whether `step` reads a table's topic, of which all rows are needed, however old, whatever else reads it.

        A stream with tombstones counts too, if it only fills a table.
        """
        if not isinstance(step.role, Source):
            return False
        readers = self.readers.get(Edge(step), [])
        # A step that builds on the whole of a table takes that table at its last port.
        whole = [r for r, port in readers if r.spec and r.spec.needs_old_rows and port == len(r.inputs) - 1]
        tables = self.tables_of(step)
        return step.role.is_table or (step.role.tombstones and bool(tables) and len(tables + whole) == len(readers))

    def tables_of(self, source: Step) -> list[Step]:
        """The tables that keep the latest rows of `source`, with no step in between."""
        return [reader for _, reader in self.downstream(source) if reader.spec and reader.spec.keeps_latest_rows]

    def identity(self, step: Step) -> str:
        """Tells a step with no name from all others, by where its rows go and by its place among any that are alike."""
        ends = self._destinations
        alike = [other for other in self.steps if type(other.role) is type(step.role) and ends[other] == ends[step]]
        return f"{alike.index(step)} to {', '.join(sorted(ends[step]))}"

    def topic_read_by(self, stage_input: Step) -> str:
        """The topic of a source, or the repartition topic of a shuffle."""
        role = stage_input.role
        return role.topic if isinstance(role, Source) else f"{self.app}.{stage_input.name}.repartition"

    def changelog(self, store: str) -> str:
        return f"{self.app}.{store}.changelog"

    def downstream(self, step: Step) -> Iterator[tuple[int, Step]]:
        """The steps that `step` feeds, each with the output that it takes."""
        for edge, readers in self.readers.items():
            if edge.step is step:
                yield from ((edge.output, reader) for reader, _ in readers)

    @cached_property
    def _destinations(self) -> dict[Step, set[str]]:
        """For each step, the nearest output topics and named steps below it."""
        found: dict[Step, set[str]] = {step: set() for step in self.steps}
        for step in reversed(self.steps):
            ends = {f"topic {step.writes.topic}"} if step.writes else found[step]
            for edge in step.inputs:
                found[edge.step] |= {f"step {step.name}"} if step.name else ends
        return found

    def _with_role(self, role: type[R]) -> dict[Step, R]:
        return {step: step.role for step in self.steps if isinstance(step.role, role)}
