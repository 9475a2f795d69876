"""Streams of records, and every step that starts from one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Final, Generic, Literal

from thalweg.core.codec import Serde
from thalweg.core.composites import record_of, union_of
from thalweg.core.destination import Destination
from thalweg.core.serdes import Format, NoCodec, key_codec_of, stored_codec_of
from thalweg.core.values import N, Record, Windowed
from thalweg.core.verify import as_decoded
from thalweg.dsl import sinks, steps, tabulate
from thalweg.dsl.aggregator import Aggregator
from thalweg.dsl.forks import keep_key_order
from thalweg.dsl.graph import Flow, blaming, duration, label, mistake, need_functions, user_site, whole_number
from thalweg.dsl.inference import declared_codec, result_codec
from thalweg.dsl.table import GlobalTable, Table, join_table, look_up
from thalweg.dsl.topic import Sink
from thalweg.dsl.typevars import A, J, K, L_co, R, U, V_co
from thalweg.dsl.window_kinds import Calendar, Count, Hopping, Session, Sliding, Tumbling
from thalweg.operators import stateless
from thalweg.operators.map_async import MapAsyncSpec
from thalweg.operators.plan import Shuffle

if TYPE_CHECKING:
    # These build on Stream, so the methods that need them import them when they are called.
    from thalweg.dsl.joins import AsOf, Near
    from thalweg.dsl.look_back import LookedBack
    from thalweg.dsl.patterns import Pattern
    from thalweg.dsl.processor import Processed, Processor
    from thalweg.dsl.window_joins import SameWindow
    from thalweg.dsl.windows import Windows


_FIVE_SECONDS: Final = timedelta(seconds=5)


class Stream(Generic[K, V_co]):
    """An unbounded sequence of records, with keys of type `K` and values of type `V`.

    A stream comes from `Topology.stream`. Its methods add steps to the topology and leave the stream as it was, so one
    stream can feed several steps. A function given to a step must not change its arguments, and may be called again for
    the same record after a failure.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def map(self, fn: Callable[[V_co], U]) -> Stream[K, U]:
        """Returns a stream in which each value is replaced by `fn(value)`.

        The new values take their serde from the return annotation of `fn`. After a lambda, use `typed` if a later step
        needs a serde.
        """
        return Stream(self._calling("map", stateless.Map(fn), value=result_codec(fn)))

    def flat_map(self, fn: Callable[[V_co], Iterable[U]]) -> Stream[K, U]:
        """Returns a stream with a record for each item of `fn(value)`, under the same key and timestamp."""
        return Stream(self._calling("flat-map", stateless.FlatMap(fn), value=result_codec(fn, "items")))

    def map_batch(self, fn: Callable[[list[V_co]], steps.Column[U]], *, max_size: int = 1000) -> Stream[K, U]:
        """Returns a stream in which each value is replaced by its item of `fn(values)`, for NumPy, Polars or a model.

        Where the lists are cut varies, so a value's result must not depend on the others. If a call raises, its halves
        are tried in turn, and only the records at fault go to the error policy.

        Args:
            fn: Takes a list of values, and returns a sequence, an array or a series with an item for each, in order.
            max_size: The most values in one call. The step never waits for more to arrive.
        """
        return Stream(steps.map_batch(self._flow, fn, max_size))

    def distinct(self, by: Callable[[V_co], J], *, within: timedelta, name: str) -> Stream[K, V_co]:
        """Returns a stream without repeats. For each key, the first record of each identity is passed on at once.

        Args:
            by: Gives a value's identity, such as an id or a tuple of fields. A record that has `None` always passes.
            within: A record is a repeat if it is less than this far in time from one that was passed on.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
        """
        return Stream(steps.distinct(self._flow, by, within, name))

    def filter(self, test: Callable[[V_co], bool]) -> Stream[K, V_co]:
        """Returns a stream of the records for which `test(value)` is true."""
        return Stream(self._calling("filter", stateless.Filter(test)))

    def of_type(self, cls: type[U]) -> Stream[K, U]:
        """Returns a stream of the records whose value is an instance of `cls`."""
        try:
            isinstance(None, cls)
        except TypeError:
            raise mistake("of-type", f"isinstance cannot test for {cls!r:.80}; give a class") from None
        flow = self._flow
        value = declared_codec(cls) if isinstance(flow.value, NoCodec) else flow.value
        return Stream(flow.after(flow.add("of-type", stateless.OfType(cls)), value=value))

    def branch(self, test: Callable[[V_co], bool]) -> tuple[Stream[K, V_co], Stream[K, V_co]]:
        """Returns two streams: the records for which `test(value)` is true, and the rest."""
        passed = self._calling("branch", stateless.Branch(test))
        return Stream(passed), Stream(passed.after(passed.edge.step, stateless.OTHERS))

    def merge(self, other: Stream[K, U]) -> Stream[K, V_co | U]:
        """Returns a stream of the records of this stream and of `other`, in the order in which they arrive."""
        this, that = self._flow, flow_of(other, "merge")
        key = this.key
        if this.key != that.key:
            key = NoCodec(f"the merge at {user_site()} mixes keys of different serdes; use group_by after it")
            key = next((side.key for side in (this, that) if isinstance(side.key, NoCodec)), key)
        keys = () if this.key == that.key else (this.key, that.key)
        step = this.add("merge", stateless.Merge(keys), others=[that])
        keep_key_order(this, [that.edge])
        value = union_of(this.value, that.value)
        if isinstance(value, NoCodec):
            value = NoCodec(f"the merge at {user_site()} leaves them with no serde: {value.reason}")
        updates, changes = this.updates or that.updates, this.changes or that.changes
        return Stream(this.after(step, key=key, value=value, updates=updates, ordered=False, changes=changes))

    def peek(self, fn: Callable[[V_co], object]) -> Stream[K, V_co]:
        """Calls `fn(value)` for its effect, and returns a stream of the same records.

        After a failure, `fn` may be called again for the same record.
        """
        return Stream(self._calling("peek", stateless.Peek(fn)))

    def typed(self, value: Format[V_co]) -> Stream[K, V_co]:
        """Returns the same stream, with `value` as the type or serde of its values.

        A step that stores or re-keys values needs their serde, which cannot be inferred from a lambda.
        """
        with blaming("typed"):
            return Stream(replace(self._flow, value=stored_codec_of(value)))

    def to(self, topic: Sink[K, V_co]) -> None:
        """Writes each record to `topic`, with its timestamp and headers. A null value is written as a tombstone."""
        sinks.write(self._flow, topic)

    def deliver(self, destination: Destination[K, V_co], *, name: str) -> None:
        """Hands each record to a system outside Kafka, exactly once and after it has been committed.

        Args:
            destination: A `thalweg.sql.SqlTable`, which appends a row for each record, or a `Destination` of your own.
            name: Names the step and its topic, `<app>.<name>.delivery`. It must be unique in the app.
        """
        sinks.deliver(self._flow, destination, name, is_table=False)

    def route(self, choose: Callable[[V_co], Sink[K, V_co] | str], *, to: Iterable[Sink[K, V_co]]) -> None:
        """Writes each record to the topic that `choose(value)` gives, as `to` would.

        Args:
            choose: Returns one of the topics, or its name. For any other, the record goes to the error policy.
            to: Every topic that a record may go to. They are checked when the app starts, as other outputs are.
        """
        sinks.route(self._flow, choose, to)

    def records(self) -> Stream[K, Record[K, V_co]]:
        """Returns a stream in which each value is a `Record`, with its key, timestamp, headers and origin."""
        flow = self._flow
        step = flow.add("records", stateless.AsRecords(flow.key))
        return Stream(flow.after(step, value=record_of(flow.key, flow.value)))

    def with_headers(self, fn: Callable[[V_co], Mapping[str, bytes | None]]) -> Stream[K, V_co]:
        """Returns a stream whose records have the headers that `fn(value)` gives, as well as their others.

        A header that `fn` maps to `None` is removed.
        """
        return Stream(self._calling("with-headers", stateless.WithHeaders(fn)))

    def with_key(self, fn: Callable[[V_co], J]) -> Stream[J, V_co]:
        """Returns a stream in which each key is replaced by `fn(value)`, for writing to a topic.

        The records stay in their partitions, so no step that works by key may follow. Use `group_by` for that.
        """
        key = NoCodec(f"with_key at {user_site()} changed the keys and moved nothing; use group_by there")
        return Stream(self._calling("with-key", stateless.WithKey(fn), key=key))

    def group_by(self, fn: Callable[[V_co], J], *, key: Format[J], name: str) -> Stream[J, V_co]:
        """Returns a stream with new keys, in which each record has been moved to its key's partition.

        Args:
            fn: Gives a value's new key.
            key: The type or serde of the new keys.
            name: Names the step and its topic, `<app>.<name>.repartition`. It must be unique in the app.
        """
        what = label("group-by", name)
        need_functions(what, fn=fn)
        value = self._flow.need_value(what)
        with blaming(what):
            new_key = key_codec_of(key)
        encoded = self._flow.after(self._flow.add("rekey", stateless.Rekey(fn, new_key, value)))
        step = encoded.add("group-by", Shuffle(new_key, value), name=name)
        return Stream(encoded.after(step, key=new_key, value=as_decoded(value), ordered=False))

    def map_async(
        self,
        fn: Callable[[V_co], Awaitable[U]],
        *,
        concurrency: int = 100,
        timeout: timedelta = _FIVE_SECONDS,
        retries: int = 0,
        fallback: Callable[[V_co, Exception], U] | None = None,
    ) -> Stream[K, U]:
        """Returns a stream in which each value is replaced by `await fn(value)`.

        Many calls run at once, and the results keep the order of the records. After a failure a call may be repeated.

        Args:
            fn: An async function of the value.
            concurrency: The most calls that one worker has in flight.
            timeout: How long each try may take.
            retries: How many more tries follow a failed one. The pause between them doubles from 20 ms up to 1 s.
            fallback: Gives the result from the value and the last error, once every try has failed. Without it, the
                record goes to its source's error policy.
        """
        what = "map-async"
        if not callable(fn):
            raise mistake(what, f"fn is {fn!r:.80}; give an async function")
        if fallback is not None:
            need_functions(what, fallback=fallback)
        spec = MapAsyncSpec(
            fn,
            whole_number(what, "concurrency", concurrency),
            duration(what, "timeout", timeout),
            whole_number(what, "retries", retries, least=0),
            fallback,
        )
        caveat = "it depends on what its calls answer, and a call may be repeated"
        step = self._flow.add(what, spec, longest_wait=spec.longest_wait, concurrency=concurrency, caveat=caveat)
        return Stream(self._flow.after(step, value=result_codec(fn, "awaited")))

    def in_order(self, *, name: str) -> WithLate[K, V_co, V_co]:
        """Returns the same records sorted by timestamp, each emitted once the watermark has passed it.

        Records that are already late when they arrive come out on the result's `late` stream.

        Args:
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
        """
        from thalweg.dsl.processor import in_order

        return in_order(self, name=name)

    def process(self, processor: Processor[K, V_co, U], *, name: str) -> Processed[K, U]:
        """Runs your own code on each record, with state and timers for its key, and returns what that code emits.

        Args:
            processor: An instance of your subclass of `Processor`.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
        """
        from thalweg.dsl.processor import process

        return process(self, processor, name=name)

    def to_table(
        self: Stream[K, U | None], *, name: str, ttl: timedelta | None = None, history: timedelta | None = None
    ) -> Table[K, U]:
        """Returns a table of the latest value of each key. A null value deletes its key.

        Args:
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
            ttl: How long a row lasts after the latest timestamp that wrote it. Without it, rows never expire.
            history: Makes the table versioned, for `as_of`, and says how long a deletion is remembered.
        """
        return tabulate.latest(self._flow, name, ttl, history)

    def count(self, *, name: str, ttl: timedelta | None = None) -> Table[K, int]:
        """Returns a table of the number of records of each key.

        Args:
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
            ttl: How long a row lasts after the latest timestamp that wrote it. Without it, rows never expire.
        """
        return tabulate.count(self._flow, name, ttl)

    def sum(self, of: Callable[[V_co], N], *, name: str, ttl: timedelta | None = None) -> Table[K, N]:
        """Returns a table of each key's sum, which is exact whatever the order of its terms.

        Args:
            of: Gives the int, float or Decimal to add for a value.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
            ttl: How long a row lasts after the latest timestamp that wrote it. Without it, rows never expire.
        """
        return tabulate.total(self._flow, of, name, ttl)

    def aggregate(
        self,
        initial: type[A],
        add: Callable[[A, V_co], A],
        *,
        name: str,
        serde: Serde[A] | None = None,
        ttl: timedelta | None = None,
    ) -> Table[K, A]:
        """Returns a table in which each key's values are folded into an accumulator.

        Args:
            initial: The accumulator's type. Each key starts from `initial()`.
            add: Returns the accumulator with one more value added. It may change and return its first argument.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
            serde: How to store the accumulator, in place of MessagePack.
            ttl: How long a row lasts after the latest timestamp that wrote it. Without it, rows never expire.
        """
        return tabulate.aggregate(self._flow, initial, add, name, serde, ttl)

    def compute(self, aggregator: Aggregator[V_co, R], *, name: str, ttl: timedelta | None = None) -> Table[K, R]:
        """Returns a table of what `aggregator` makes of each key's values so far.

        Args:
            aggregator: One from `agg`, such as `agg.max(...)`, or your own `Aggregator`.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
            ttl: How long a row lasts after the latest timestamp that wrote it. Without it, rows never expire.
        """
        return tabulate.compute(self._flow, aggregator, name, ttl)

    def look_back(
        self, over: timedelta, aggregator: Aggregator[V_co, A], fn: Callable[[V_co, A], R], *, name: str
    ) -> LookedBack[K, R, A, V_co]:
        """Returns a stream of `fn(value, aggregate)`, where the aggregate is of the key's recent records.

        For a record at time `t` those are all from `t - over` to `t`, itself included. It is emitted once the watermark
        has passed `t`, so the order of arrival plays no part.

        Args:
            over: How far to look back.
            aggregator: One from `agg`, or your own `Aggregator` with a `merge`.
            fn: Gives the result from a value and its aggregate.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
        """
        from thalweg.dsl.look_back import look_back

        return look_back(self._flow, over, aggregator, fn, name)

    def window(
        self,
        kind: Tumbling | Hopping | Calendar | Sliding | Session | Count,
        *,
        lateness: timedelta | None = None,
        emit: Literal["final", "updates"] = "final",
    ) -> Windows[K, V_co]:
        """Divides each key's records into windows, and returns an object on which to choose what to compute.

        Args:
            kind: The kind and size of the windows.
            lateness: How long after it closes a tumbling, hopping or calendar window still takes records.
            emit: `"final"` gives a window's result when it closes. `"updates"` also gives early results while it is
                open.
        """
        from thalweg.dsl.windows import Windows

        return Windows(self, kind, lateness=lateness, emit=emit)

    def join(self, table: Table[K, U], fn: Callable[[V_co, U], R]) -> Stream[K, R]:
        """Returns a stream of `fn(value, row)`, where `row` is what `table` holds for the record's key at that moment.

        A record whose key has no row is left out.
        """
        return Stream(join_table(self._flow, table, fn, keep_unmatched=False))

    def left_join(self, table: Table[K, U], fn: Callable[[V_co, U | None], R]) -> Stream[K, R]:
        """Does what `join` does, except that a record whose key has no row gives `fn(value, None)`."""
        return Stream(join_table(self._flow, table, fn, keep_unmatched=True))

    def lookup(
        self, table: GlobalTable[J, U], key: Callable[[V_co], J], fn: Callable[[V_co, U | None], R]
    ) -> Stream[K, R]:
        """Returns a stream in which each record is joined to a row of a global table. No record is moved.

        Args:
            table: The table to read.
            key: Gives the key of the row that a value needs.
            fn: Gives the result from the value and the row, which is `None` if the table has none.
        """
        return Stream(look_up(self._flow, table, key, fn))

    def as_of(self, table: Table[K, U]) -> AsOf[K, V_co, U]:
        """Pairs each record with the row that `table` had for its key at the record's time.

        The table must have been made with `history`. Call `join` or `left_join` on the result to get a stream.
        """
        from thalweg.dsl.joins import AsOf

        return AsOf(self, table)

    def near(self, other: Stream[K, U], *, before: timedelta, after: timedelta) -> Near[K, V_co, U]:
        """Pairs each record with the records of the same key in `other` that are close to it in time.

        Call `join`, `left_join` or `outer_join` on the result to get a stream.

        Args:
            other: The right side of the join.
            before: How much earlier than a record of this stream its partner may be.
            after: How much later its partner may be.
        """
        from thalweg.dsl.joins import Near

        return Near(self, other, before=before, after=after)

    def join_stream(
        self, other: Stream[K, U], fn: Callable[[V_co, U], R], *, name: str, ttl: timedelta | None = None
    ) -> Stream[K, R]:
        """Returns a stream of `fn(left, right)` for every pair of a record of this stream and one of `other`.

        Records pair up if they have the same key. Each pair comes out once, as soon as both have arrived, with the
        later one's timestamp.

        Args:
            other: The right side of the join.
            fn: Gives the result for a pair.
            name: Names the step and its store. It must be unique in the app, and must stay the same to keep the state.
            ttl: How long after its timestamp a record can find partners. Without it, every record is kept for ever.
        """
        from thalweg.dsl.joins import join_streams

        return Stream(join_streams(self._flow, flow_of(other, label("stream-join", name)), fn, name, ttl))

    def same_window(self: Stream[K, Windowed[A]], other: Stream[K, Windowed[U]]) -> SameWindow[K, A, U]:
        """Pairs each result of a window with the results in `other` that have the same key and the same window.

        Call `join`, `left_join` or `outer_join` on the result to get a stream.
        """
        from thalweg.dsl.window_joins import SameWindow

        return SameWindow(self, other)

    def pattern(self) -> Pattern[K, V_co, V_co]:
        """Returns a pattern whose first step is any record of this stream."""
        from thalweg.dsl.patterns import start_pattern

        return start_pattern(self)

    def followed_by(
        self, step: Stream[K, U], *, where: Callable[[V_co, U], bool] | None = None, strict: bool = False
    ) -> Pattern[K, V_co | U, V_co, U]:
        """Returns a pattern of a record of this stream and then one of `step`.

        It is short for `pattern().followed_by(...)`. See `Pattern.followed_by` for the arguments.
        """
        return self.pattern().followed_by(step, where=where, strict=strict)

    def _calling(self, kind: str, spec: stateless.FunctionSpec, **fields: Any) -> Flow:
        need_functions(kind, **{"its argument": spec.fn})
        return self._flow.after(self._flow.add(kind, spec), **fields)


class WithLate(Stream[K, V_co], Generic[K, V_co, L_co]):
    """The results of a step that works by event time. `late` has the records that came too late for that step."""

    def __init__(self, flow: Flow, late: Flow) -> None:
        super().__init__(flow)
        self._late: Stream[K, L_co] = Stream(late)

    @property
    def late(self) -> Stream[K, L_co]:
        """The records that were behind the watermark when they arrived, and so took no part in the results."""
        return self._late


def flow_of(stream: Stream[Any, Any], what: str = "step") -> Flow:
    """Returns what is known of a stream, for a step that reads it. Internal."""
    if not isinstance(stream, Stream):
        remedy = "call .to_stream() on it" if isinstance(stream, Table) else "give a Stream"
        raise mistake(what, f"it was given a {type(stream).__name__}; {remedy}")
    return stream._flow
