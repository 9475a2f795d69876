"""An app: its sources, and all that is built on them."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, Final, Generic, Unpack

from thalweg.core.codec import past_source
from thalweg.core.composites import optional_of
from thalweg.core.errors import ThalwegError
from thalweg.core.policies import DeadLetter, Fail, Skip
from thalweg.core.verify import as_decoded
from thalweg.dsl import tabulate
from thalweg.dsl.forks import with_cuts
from thalweg.dsl.graph import APP_NAME, Flow, Graph, check_name, label, mistake, user_site
from thalweg.dsl.sinks import publish_watermarks, refuse_internal
from thalweg.dsl.sources import SourceOptions, caveat_of, settings_of, source_of
from thalweg.dsl.store import Store
from thalweg.dsl.stream import Stream
from thalweg.dsl.table import GlobalTable, Table
from thalweg.dsl.topic import Sink, Topic, TopicSpec, spec_of
from thalweg.dsl.typevars import K, R, T, T_co, V
from thalweg.operators.plan import Edge, GlobalSource, Plan, Source

_FAIL: Final = Fail()


class Resource(Generic[T_co]):
    """Something that each worker holds open, such as an HTTP session. `Topology.resource` makes one."""

    def __init__(self, open: Callable[[], AbstractAsyncContextManager[T_co]]) -> None:
        self._open = open
        self._site = user_site()
        self._values: list[T_co] = []

    @property
    def value(self) -> T_co:
        """What the context manager gave when this worker entered it. Read it only inside a step's function."""
        if not self._values:
            raise ThalwegError(
                f"the resource ({self._site}) is open only while the app runs; read .value inside a step's function"
            )
        return self._values[-1]

    @asynccontextmanager
    async def _held(self) -> AsyncIterator[None]:
        async with self._open() as value:
            self._values.append(value)
            try:
                yield
            finally:
                del self._values[[held is value for held in self._values].index(True)]


class Topology:
    """An app: the topics that it reads, and all the steps that are built on them.

    Args:
        name: The app's consumer group, and the beginning of the name of each of its internal topics.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not APP_NAME.fullmatch(name):
            raise mistake(
                label("topology", name),
                "its name begins the names of topics; use 1 to 200 of the letters A to Z, digits, '-' and '_', "
                "with single dots between them if you like",
            )
        self._graph = Graph(name)
        self._read_at: dict[str, str] = {}

    @property
    def name(self) -> str:
        """The name that the app was given."""
        return self._graph.app

    def stream(self, topic: Topic[K, V], **options: Unpack[SourceOptions[V]]) -> Stream[K, V]:
        """Returns the records of `topic` as a stream. An app may read each topic only once.

        `SourceOptions` lists the options, which say how records are timed and what happens to a bad one.
        """
        spec = spec_of(topic, "stream")
        return Stream(self._read(label("source", spec.name), spec, options))

    def table(
        self,
        topic: Topic[K, V],
        *,
        name: str,
        ttl: timedelta | None = None,
        history: timedelta | None = None,
        **options: Unpack[SourceOptions[V]],
    ) -> Table[K, V]:
        """Returns a table of the latest value of each key in a topic. A null value deletes its key.

        It also takes the options that `SourceOptions` lists.

        Args:
            topic: The topic to read.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
            ttl: How long a row lasts after the latest timestamp that wrote it. Without it, rows never expire.
            history: Makes the table versioned, for `as_of`, and says how long a deletion is remembered.
        """
        what = label("table", name)
        rows = self._read(what, spec_of(topic, what)._replace(tombstones=True), options, is_table=True)
        return tabulate.latest(rows, name, ttl, history)

    def global_table(self, topic: Topic[K, V], *, name: str, on_error: Fail | Skip = _FAIL) -> GlobalTable[K, V]:
        """Returns a table of which every worker holds all rows, for `Stream.lookup`.

        Args:
            topic: The topic to read. A null value deletes its key.
            name: Names the table's store. It must be unique in the app.
            on_error: What to do with a record that does not decode.
        """
        what = label("global table", name)
        check_name(what, name)
        if isinstance(on_error, DeadLetter):
            raise mistake(what, "every worker would write the same dead letter; give Fail() or Skip()")
        source = self._claim(what, spec_of(topic, what)._replace(tombstones=True), {"on_error": on_error})
        table = GlobalSource(name, source)
        self._graph.add_global_source(what, table)
        return GlobalTable(self._graph, table)

    def resource(self, open: Callable[[], AbstractAsyncContextManager[T]]) -> Resource[T]:
        """Returns a handle on something that each worker holds open, such as an HTTP session.

        Args:
            open: Makes an async context manager. Each worker enters one on its event loop before its first record, and
                leaves it when it stops.
        """
        if not callable(open) or (isinstance(open, AbstractAsyncContextManager) and not isinstance(open, type)):
            raise mistake("resource", f"open is {open!r:.80}; give a function that makes an async context manager")
        resource = Resource(open)
        self._graph.add_resource(resource._held)
        return resource

    def expose(self, store: Store[K, R]) -> None:
        """Serves a store's committed state as JSON, at `GET /stores/<name>/<key>`.

        Args:
            store: A table, a window's results, or what `Processed.store` returns.
        """
        if not isinstance(store, Store):
            raise mistake(
                "expose", f"{store!r:.80} has no store; give a table, a window's results or a processor's store"
            )
        if store._graph is not self._graph:
            raise mistake("expose", "the store belongs to another Topology; expose it there")
        if store._store_name is None:
            raise mistake("expose", "a view stores nothing; expose view.to_stream().to_table(name=...) instead")
        self._graph.expose(store._store_name)

    def expose_dead_letters(self) -> None:
        """Serves the latest dead letters, with their keys, values and errors, at `GET /dead-letters`."""
        self._graph.exposes_dead_letters = True

    def expose_hot_keys(self) -> None:
        """Serves the keys that have lately had the most rows, for each step that works by key, at `GET /hot-keys`."""
        self._graph.exposes_hot_keys = True

    def publish_watermarks(self, topic: Sink[Any, Any]) -> None:
        """Tells other apps how far time has come in a topic that this app writes. They read it with `follow=`.

        The watermarks go to the topic `<app>.watermarks`, about once a second.
        """
        publish_watermarks(self._graph, topic)

    def __repr__(self) -> str:
        return f"Topology({self.name!r})"

    def _read(self, what: str, topic: TopicSpec, options: SourceOptions[Any], *, is_table: bool = False) -> Flow:
        source = replace(self._claim(what, topic, options), is_table=is_table)
        step = self._graph.add("source", source, settings=settings_of(source), caveat=caveat_of(source))
        value = as_decoded(past_source(topic.value))
        return Flow(self._graph, Edge(step), past_source(topic.key), optional_of(value) if topic.tombstones else value)

    def _claim(self, what: str, topic: TopicSpec, options: SourceOptions[Any]) -> Source:
        source = source_of(what, topic, options)
        if self.name in source.follow:
            raise mistake(what, "an app that followed itself would wait for itself for ever; use group_by, or two apps")
        refuse_internal(what, self._graph, topic.name)
        if isinstance(source.on_error, DeadLetter):
            refuse_internal(what, self._graph, source.on_error.topic)
        if topic.name in self._read_at:
            raise mistake(
                what,
                f"the topic {topic.name!r} is already read at {self._read_at[topic.name]}; read it once, and use "
                "that stream twice (to_table makes a table of it)",
            )
        self._read_at[topic.name] = user_site()
        return source


def plan_of(app: Topology) -> Plan:
    """Returns the steps that `app` has so far, as the runtime takes them. Internal."""
    graph = app._graph
    return Plan(
        graph.app,
        with_cuts(graph.steps, graph.forks),
        tuple(graph.global_sources),
        tuple(graph.resources),
        frozenset(graph.exposed),
        frozenset(graph.published),
        exposes_dead_letters=graph.exposes_dead_letters,
        exposes_hot_keys=graph.exposes_hot_keys,
    )
