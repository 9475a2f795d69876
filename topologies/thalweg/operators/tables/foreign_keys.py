"""The half of a foreign-key join that runs beside the left table, and owns the joined table.

`Subscribe` sends each left row's key to the partition of the key that it refers to, where `subscriptions.py` answers.
`ForeignKeyJoin` joins the answers to the left rows. The join's store is a table's, with a `Reference` as each row.

An answer names the key that it speaks of, and is dropped unless the row still refers to that key. Nothing more is
needed to tell a stale one: the answers about one key come in order, and every subscription gets one. A row that goes
from A to B and back may take an answer to its first subscription, but that has a row which A really had, no older than
any that it has seen, and the answer to its last subscription follows.

Without transactions, the stores cannot show what was sent before a crash. So then no message or result is left out for
being needless, and a key's next change repairs whatever a crash has lost or left behind.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final

from msgspec import Struct, msgpack

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.verify import checked_encoder
from thalweg.operators.isolation import apply_or_null
from thalweg.operators.nulls import apply_present, has_null
from thalweg.operators.operator import Operator, OperatorSpec, Reads, Section, StepContext
from thalweg.operators.storage.portions import entries_that_fit
from thalweg.operators.storage.rows import VALUE, Row, keyed_batch, keyless_rows
from thalweg.operators.tables.rows import ROWS, TableFormat
from thalweg.operators.tables.subscriptions import SUBSCRIBE, UNSUBSCRIBE, last_of_each_key, within_limit
from thalweg.operators.tables.writer import REPLACED, TableSpec
from thalweg.state.store import UnreadableError

PLACED: Final = 2
"""The output of `Subscribe` that stays in the slot. Each value is the row's foreign key and its value, both encoded."""
ANSWERS: Final = 0
LEFT_ROWS: Final = 1


class Reference(Struct, array_like=True, gc=False):
    """What the join knows of one left row. It is stored as a MessagePack array, with keys and values encoded."""

    foreign_key: bytes | None
    """The key to which the row is subscribed. It is never worked out again, as an upgrade may change the function."""
    left: bytes | None = None
    right: bytes | None = None
    published: bool = False
    """Whether `left` and `right` gave a result, so that readers hold the key and must be told if it goes."""
    waiting: Row | None = None
    """The newest left row, keyless, until `foreign_key` has answered. The result of the row before stands meanwhile."""


_encode: Final = msgpack.Encoder(enc_hook=dict).encode
_decode: Final = msgpack.Decoder(Reference).decode
_ABSENT: Final = Reference(None)


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedFormat(TableFormat):
    """A table that stores both sides of each result, and computes it as it is read. So a result needs no serde."""

    left: Codec[Any]
    right: Codec[Any]
    fn: Callable[[Any, Any], Any] = field(repr=False)

    def encoded_values(self, rows: list[bytes | None], times: Sequence[int] | None = None) -> list[bytes | None]:
        return [_encode((each.left, each.right)) if each.published else None for each in _references(rows)]

    def values(self, rows: list[bytes | None], times: Sequence[int] | None = None) -> list[Any]:
        try:
            shown = [each if each.published else _ABSENT for each in _references(rows)]
            lefts = _decoded(self.left, [each.left for each in shown])
            rights = _decoded(self.right, [each.right for each in shown])
        except Exception as error:
            raise UnreadableError(self.name, error) from error
        return [None if left is None else self.fn(left, right) for left, right in zip(lefts, rights, strict=True)]


@dataclass(frozen=True)
class SubscribeSpec(OperatorSpec):
    """A step that turns the left table's changes into subscriptions. `key` is the codec of the right table's keys."""

    output_names: ClassVar = {PLACED: "rows"}

    table: JoinedFormat
    fn: Callable[[Any], Any]
    key: Codec[Any]

    def build(self, ctx: StepContext) -> Operator:
        return Subscribe(ctx, self)


class Subscribe(Operator):
    """Moves a row's subscription when its foreign key changes. It only reads the store, which the join then writes.

    They are two steps because the join's watermark follows the answers, and the subscriptions' must not.
    """

    def __init__(self, ctx: StepContext, spec: SubscribeSpec) -> None:
        super().__init__(ctx)
        self._rows, self._fn = ctx.store(spec.table.name, ROWS), spec.fn
        self._encode_key, self._encode_value = checked_encoder(spec.key), checked_encoder(spec.table.left)

    def process(self, batch: Batch, port: int) -> None:
        batch = last_of_each_key(batch)
        placed = [each or (None, None) for each in apply_or_null(self.ctx, self._place, batch, batch.values)]
        values = within_limit(self.ctx, batch, [value for _, value in placed])
        placed = [place if value is not None else (None, None) for place, value in zip(placed, values, strict=True)]
        targets: list[bytes] = []
        messages: list[bytes] = []
        rows: list[int] = []
        before = _references(self._rows.get_many(batch.keys))
        for row, (key, old, (foreign_key, _)) in enumerate(zip(batch.keys, before, placed, strict=True)):
            if (moves := foreign_key != old.foreign_key) or not self.ctx.exactly_once:
                for target, verb in (old.foreign_key if moves else None, UNSUBSCRIBE), (foreign_key, SUBSCRIBE):
                    if target is not None:
                        targets.append(target)
                        messages.append(verb + key)
                        rows.append(row)
        self.ctx.emit(batch.with_values(placed), PLACED)
        if rows:
            causes = batch.take(rows)
            causes.headers = None  # They wait with the row.
            self.ctx.emit(causes.with_keys(targets).with_values(messages))

    def _place(self, value: Any) -> tuple[bytes | None, bytes] | None:
        if value is None:
            return None
        foreign_key = self._fn(value)
        return None if foreign_key is None else self._encode_key(foreign_key), self._encode_value(value)


@dataclass(frozen=True)
class ForeignKeyJoinSpec(TableSpec):
    """The step that owns the joined table."""

    needs_old_rows = True

    table: JoinedFormat
    keeps_unmatched: bool

    def build(self, ctx: StepContext) -> Operator:
        return ForeignKeyJoin(ctx, self)

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        if section is not ROWS:
            return entry
        if not reads(_decode, entry):
            return None
        found, left, right = _decode(entry), self.table.left.decode, self.table.right.decode
        if (
            reads(left, found.left)
            and reads(right, found.right)
            and reads(left, found.waiting and found.waiting[VALUE])
        ):
            return entry
        return None


class ForeignKeyJoin(Operator):
    """Joins each left row to the last answer about its foreign key, and emits a deletion only where a result stood.

    A row on which the user's code fails has no result. Were the old one to stand, the table would depend on which of
    the row's changes had been merged on their way here.
    """

    def __init__(self, ctx: StepContext, spec: ForeignKeyJoinSpec) -> None:
        super().__init__(ctx)
        self._table, self._keeps_unmatched = spec.table, spec.keeps_unmatched
        self._rows = ctx.store(spec.table.name, ROWS)

    def process(self, batch: Batch, port: int) -> None:
        handle, start = self._answered if port == ANSWERS else self._changed, 0
        while start < len(batch):
            # Small messages may each call up a large row.
            part = batch.slice(start, start := start + entries_that_fit(self._rows))
            handle(part, _references(self._rows.get_many(part.keys)))

    def query(self, store: str, key: bytes) -> object:
        return self._table.values([self._rows.get(key)])[0]

    def _changed(self, batch: Batch, before: list[Reference]) -> None:
        rows: list[int] = []
        settled: list[Reference] = []
        changes = keyless_rows(batch, [value for _, value in batch.values])
        for row, (key, old, (foreign_key, value)) in enumerate(zip(batch.keys, before, batch.values, strict=True)):
            if foreign_key is None:
                rows.append(row)
                settled.append(Reference(None, value))
            elif foreign_key == old.foreign_key and old.waiting is None and self.ctx.exactly_once:
                rows.append(row)
                settled.append(Reference(foreign_key, value, old.right))
            else:
                stands = old if old.published else _ABSENT
                self._rows.put(
                    key, _encode(Reference(foreign_key, stands.left, stands.right, stands.published, changes[row]))
                )
        if rows:
            rights = _decoded(self._table.right, [each.right for each in settled])
            self._publish(batch.take(rows).with_values(rights), [before[row] for row in rows], settled)

    def _answered(self, batch: Batch, before: list[Reference]) -> None:
        answers = enumerate(zip(batch.keys, before, batch.values, strict=True))
        last = {key: row for row, (key, old, (foreign_key, _)) in answers if foreign_key == old.foreign_key}
        firsts = [row for row in last.values() if before[row].waiting]
        news = [row for row in last.values() if not before[row].waiting]
        if self.ctx.exactly_once:
            news = [row for row in news if before[row].right != batch.values[row][1]]
        for rows in filter(None, (firsts, news)):
            part = batch.take(rows)
            part, rights = apply_present(self.ctx, self._table.right.decode, part, [right for _, right in part.values])
            olds = [before[last[key]] for key in part.keys]
            settled = [
                Reference(old.foreign_key, old.waiting[VALUE] if old.waiting else old.left, right)
                for old, (_, right) in zip(olds, part.values, strict=True)
            ]
            # A first answer completes a change of the left row, so that change is the result's cause.
            waiting = [old.waiting for old in olds if old.waiting]
            causes = keyed_batch(part.keys, waiting, rights) if waiting else part.with_values(rights)
            self._publish(causes, olds, settled)

    def _publish(self, causes: Batch, before: list[Reference], settled: list[Reference]) -> None:
        """Stores the settled rows and emits their results. The values of `causes` are the rows' partners."""
        fn, keeps_unmatched = self._table.fn, self._keeps_unmatched

        def result(pair: tuple[Any, Any]) -> Any:
            left, right = pair
            return None if left is None or (right is None and not keeps_unmatched) else fn(left, right)

        pairs = list(zip(_decoded(self._table.left, [each.left for each in settled]), causes.values, strict=True))
        results = apply_or_null(self.ctx, result, causes.with_values(pairs), pairs)
        changed: list[int] = []
        for row, (key, old, new, value) in enumerate(zip(causes.keys, before, settled, results, strict=True)):
            new.published = value is not None
            if new.published or new.foreign_key is not None:
                self._rows.put(key, _encode(new))
            elif old is not _ABSENT:
                self._rows.delete(key)
            if new.published or old.published or not self.ctx.exactly_once:
                changed.append(row)
        changes = causes.with_values(results)
        if len(changed) < len(changes):
            changes = changes.take(changed)
        self.ctx.emit(changes)
        replaced = [_encode(before[row]) if before[row].published else None for row in changed]
        self.ctx.emit(changes.with_values(replaced), REPLACED)


def _references(rows: list[bytes | None]) -> list[Reference]:
    return [_ABSENT if row is None else _decode(row) for row in rows]


def _decoded(codec: Codec[Any], column: list[Any]) -> list[Any]:
    if has_null(column):
        return [None if data is None else codec.decode(data) for data in column]
    return codec.decode_all(column)
