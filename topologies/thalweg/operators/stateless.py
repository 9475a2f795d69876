"""Steps that keep nothing between rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, repeat
from operator import countOf, not_
from typing import Any, ClassVar, Final, cast

from thalweg.core.batch import Batch, Headers
from thalweg.core.codec import Codec, SerdeContext
from thalweg.core.errors import BadRecordError
from thalweg.core.headers import HeaderList, changed
from thalweg.core.pausing import with_pauses
from thalweg.core.serdes import MaybeCodec, NoCodec
from thalweg.core.values import Origin, Record
from thalweg.operators.isolation import apply
from thalweg.operators.nulls import apply_present, encode_keys, encode_present, has_null
from thalweg.operators.operator import BATCH_ROWS, Operator, OperatorSpec, StepContext
from thalweg.operators.plan import Output

OTHERS: Final = 2
"""The output of `branch` for rows that fail the test."""


class StatelessSpec(OperatorSpec):
    """A step that needs nothing of its own in a slot, so that one class is both its description and its behaviour."""

    takes_back = keeps_nothing = True

    @abstractmethod
    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        """Handles a batch, as `Operator.process` does."""

    def build(self, ctx: StepContext) -> Operator:
        return StatelessOperator(ctx, self)


class StatelessOperator(Operator):
    """Runs any `StatelessSpec` in one slot."""

    def __init__(self, ctx: StepContext, spec: StatelessSpec) -> None:
        super().__init__(ctx)
        self._spec = spec

    def process(self, batch: Batch, port: int) -> None:
        self._spec.process(self.ctx, batch, port)


@dataclass(frozen=True)
class FunctionSpec(StatelessSpec):
    """A stateless step that calls a function of the user's on each value."""

    fn: Callable[[Any], Any]


class Map(FunctionSpec):
    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        batch, values = apply(ctx, self.fn, batch, batch.values)
        ctx.emit(batch.with_values(values))


class WithKey(FunctionSpec):
    replaces_keys = True

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        batch, keys = apply(ctx, self.fn, batch, batch.values)
        ctx.emit(batch.with_keys(keys))


class Peek(FunctionSpec):
    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        ctx.emit(apply(ctx, self.fn, batch, batch.values)[0])


class Filter(FunctionSpec):
    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        batch, passed = _tested(ctx, self.fn, batch)
        ctx.emit(batch.where(passed))


class Branch(FunctionSpec):
    output_names: ClassVar = {OTHERS: "rest"}

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        batch, passed = _tested(ctx, self.fn, batch)
        ctx.emit(batch.where(passed))
        ctx.emit(batch.where(list(map(not_, passed))), OTHERS)


@dataclass(frozen=True)
class OfType(StatelessSpec):
    cls: type

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        ctx.emit(batch.where(list(map(isinstance, batch.values, repeat(self.cls)))))


class FlatMap(FunctionSpec):
    fans_out = True

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        for rows, values in self._expand(ctx, batch):
            ctx.emit(batch.take(rows).with_values(values))

    def _expand(self, ctx: StepContext, batch: Batch) -> Iterator[tuple[list[int], list[Any]]]:
        """Yields the items in batches, each with the row that it came from.

        A row's items are taken `BATCH_ROWS` at a time, and a failure loses only those being taken. So what a failing
        row leaves behind does not depend on the rows around it.
        """
        fn = self.fn
        rows: list[int] = []
        values: list[Any] = []
        for row, value in enumerate(with_pauses(batch.values)):
            items: Iterator[Any] | None = None
            count = 0
            while True:
                try:
                    if items is None:
                        items = iter(fn(value))
                    taken = list(islice(items, BATCH_ROWS))
                except Exception as error:
                    # With no lineage it cannot be replayed, which would repeat the items that have gone on.
                    ctx.reject(replace(batch, lineage=None) if count else batch, row, error)
                    break
                count = len(taken)
                if len(values) + count > BATCH_ROWS:
                    yield rows, values
                    rows, values = [], []
                values += taken
                rows += [row] * count
                if count < BATCH_ROWS:
                    break
        yield rows, values


class WithHeaders(FunctionSpec):
    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        pairs = zip(batch.values, batch.headers or [None] * len(batch), strict=True)
        kept, headers = apply(ctx, self._changed, batch, pairs)
        ctx.emit(replace(kept, headers=headers))

    def _changed(self, pair: tuple[Any, Headers | None]) -> Headers | None:
        changes = self.fn(pair[0])
        if not isinstance(changes, Mapping):
            raise BadRecordError(f"the function gave {changes!r:.80}; it must give a dict of headers")
        for name, value in changes.items():
            if not isinstance(name, str) or not isinstance(value, bytes | None):
                raise BadRecordError(f"the header {name!r:.80} needs a str as its name, and bytes or None as its value")
            if not name.isascii() and name.encode(errors="replace").decode() != name:
                # Kafka's client would crash the process on it.
                raise BadRecordError(f"the header name {name!a:.80} has a lone surrogate, so it cannot be UTF-8")
        if isinstance(pair[1], HeaderList) or None in changes.values():
            return changed(pair[1], changes)
        return {**(pair[1] or {}), **changes} or None


@dataclass(frozen=True)
class AsRecords(StatelessSpec):
    """Wraps each value in a `Record`, with its key, time, headers and origin."""

    key: MaybeCodec

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        batch, keys = _key_objects(ctx, self.key, batch)
        headers = [dict(row) if row else {} for row in batch.headers or repeat(None, len(batch))]
        origins = [
            source and Origin(*source, offset) for source, offset in zip(batch.sources, batch.offsets, strict=True)
        ]
        ctx.emit(batch.with_values(list(map(Record, keys, batch.values, batch.times, headers, origins))))


@dataclass(frozen=True)
class Merge(StatelessSpec):
    """Passes on the rows of all its inputs."""

    keys: tuple[MaybeCodec, ...] = ()
    """Each input's key codec, if they differ. The keys are then decoded, since their bytes cannot be compared."""

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        if self.keys:
            batch, keys = _key_objects(ctx, self.keys[port], batch)
            batch = batch.with_keys(keys)
        ctx.emit(batch)


@dataclass(frozen=True)
class DistinctKeys(StatelessSpec):
    """Cuts batches so that no key appears twice in any of them.

    Where a stream forks and meets again, each key's rows then arrive as they would one record at a time.
    """

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        start = 0
        seen: set[bytes] = set()
        for row, key in enumerate(batch.keys):
            if key in seen:
                ctx.emit(batch.slice(start, row))
                start = row
                seen.clear()
            if key is not None:
                seen.add(key)
        ctx.emit(batch.slice(start, len(batch)) if start else batch)


@dataclass(frozen=True)
class Rekey(FunctionSpec):
    """The first half of `group_by`: gives each row its new key, and encodes it for the repartition topic."""

    key: Codec[Any]
    value: Codec[Any]

    def process(self, ctx: StepContext, batch: Batch, port: int) -> None:
        batch, keys = apply(ctx, self.fn, batch, batch.values)
        batch, keys = encode_present(ctx, self.key, batch, keys)
        batch = batch.with_keys(keys)
        if ctx.values_are_read:
            batch, values = encode_present(ctx, self.value, batch, batch.values)
        elif has_null(batch.values):
            values = [None if value is None else b"" for value in batch.values]
        else:
            values = [b""] * len(batch)
        batch = batch.with_values(values)
        ctx.emit(batch)


@dataclass(frozen=True)
class SinkSpec(OperatorSpec):
    """A step that writes to a user's topic. `key` is the codec of the keys as they arrive."""

    takes_back = True

    key: MaybeCodec
    output: Output

    def build(self, ctx: StepContext) -> Operator:
        return SinkWriter(ctx, self.key, self.output)


class SinkWriter(Operator):
    """Encodes rows as their topic holds them, which may involve the schema registry, and writes them."""

    def __init__(self, ctx: StepContext, key: MaybeCodec, output: Output) -> None:
        super().__init__(ctx)
        self._key, self._topic = key, output.topic
        topic_key = output.key.on_topic(SerdeContext(output.topic, "key", ctx.registry))
        self._topic_key = None if key == output.key and topic_key is output.key else topic_key
        self._encode_value = output.value.on_topic(SerdeContext(output.topic, "value", ctx.registry)).encode

    def process(self, batch: Batch, port: int) -> None:
        if self._topic_key is not None:
            batch, keys = _key_objects(self.ctx, self._key, batch)
            batch, keys = encode_keys(self.ctx, self._topic_key, batch.with_keys(keys), keys)
            batch = batch.with_keys(keys)
        batch, values = apply_present(self.ctx, self._encode_value, batch, batch.values)
        if batch:
            self.ctx.write(self._topic, batch.with_values(values))


def _tested(ctx: StepContext, test: Callable[[Any], object], batch: Batch) -> tuple[Batch, list[bool]]:
    batch, answers = apply(ctx, test, batch, batch.values)
    if countOf(map(type, answers), bool) == len(answers):
        return batch, cast("list[bool]", answers)
    return apply(ctx, bool, batch, answers)


def _key_objects(ctx: StepContext, key: MaybeCodec, batch: Batch) -> tuple[Batch, list[Any]]:
    return (batch, batch.keys) if isinstance(key, NoCodec) else apply_present(ctx, key.decode, batch, batch.keys)
