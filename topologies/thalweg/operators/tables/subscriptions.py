"""The half of a foreign-key join that runs beside the table which is referred to, and the messages between the halves.

A left row *subscribes* to the key that it refers to. It is sent an *answer* at once, and another whenever that key's
row changes. `foreign_keys.py` has the other half.

- Section 0 maps a key to its encoded row.
- Section 1 has an entry for each subscriber: the length-led key, and then the subscriber's own key.
- Section 2 maps a key to a cursor while some of its subscribers have yet to hear of a change: `[the change, the lowest
  subscriber that may not have heard]`. The change is a keyless row with no value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final, TypeAlias

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError
from thalweg.core.sizes import size_of
from thalweg.core.verify import checked_encoder
from thalweg.operators.isolation import apply_or_null
from thalweg.operators.operator import BATCH_BYTES, Operator, OperatorSpec, Reads, Section, Sections, StepContext
from thalweg.operators.storage.codecs import PRESENT, RAW, InternalCodec, Packed
from thalweg.operators.storage.keys import length_led_key, pack_key, whole_key
from thalweg.operators.storage.portions import entries_that_fit, rows_that_fit
from thalweg.operators.storage.rows import HEADERS, Row, keyed_batch, keyless_rows, passing_null
from thalweg.state.disk import after_prefix

SUBSCRIPTIONS: Final = 0
RIGHT_ROWS: Final = 1

SUBSCRIBE: Final = b"+"
UNSUBSCRIBE: Final = b"-"
SUBSCRIPTION: Final = InternalCodec[bytes]("subscription/1", bytes, bytes)
"""Sent under the key that is referred to: `SUBSCRIBE` or `UNSUBSCRIBE`, and then the subscriber's key."""

Answer: TypeAlias = tuple[bytes, bytes | None]
_ANSWER: Final = Packed[Answer](Answer)
ANSWER: Final = InternalCodec("answer/1", _ANSWER.encode, _ANSWER.decode)
"""Sent under the subscriber's key: `[the key that is referred to, its encoded row or nil]`."""

LARGEST_SIDE: Final = 2 * 2**20 - 1024
"""The size limit of a row of either table. One entry of the join's store can hold three, and must fit a changelog."""

Cursor: TypeAlias = tuple[Row, bytes]

_ROWS: Final = Section(0, RAW, whole_key)
_SUBSCRIBERS: Final = Section(1, PRESENT, length_led_key)
_CURSORS: Final = Section(2, Packed[Cursor](Cursor), whole_key)
_CURSORS_AT_ONCE: Final = 256


@dataclass(frozen=True)
class SubscribersSpec(OperatorSpec):
    """A step that answers subscriptions to the rows of a table, whose values have the codec `value`."""

    needs_old_rows = True
    # Otherwise a new app would answer most rows twice, and a left join would publish each without its partner first.
    loads_first: ClassVar = frozenset([RIGHT_ROWS])

    store: str
    value: Codec[Any]

    def build(self, ctx: StepContext) -> Operator:
        return Subscribers(ctx, self)

    def sections(self) -> Sections:
        return {self.store: (_ROWS, _SUBSCRIBERS, _CURSORS)}

    def readable_part(self, store: str, section: Section[Any], key: bytes, entry: Any, reads: Reads) -> Any:
        return entry if section is not _ROWS or reads(self.value.decode, entry) else None


class Subscribers(Operator):
    """Keeps each row's subscribers, and tells them of a change a batch at a time, so that commits can come between.

    Every answer has the row as it stands when the answer is sent, so no subscriber hears of an older row after a newer.
    The step has its own copy of the rows, as the table may be a view, whose functions could fail at each answer.
    """

    def __init__(self, ctx: StepContext, spec: SubscribersSpec) -> None:
        super().__init__(ctx)
        self._rows = ctx.store(spec.store, _ROWS)
        self._subscribers = ctx.store(spec.store, _SUBSCRIBERS)
        self._cursors = ctx.store(spec.store, _CURSORS)
        self._encode: Callable[[Any], bytes | None] = passing_null(checked_encoder(spec.value))
        self._may_have_cursors = True

    def process(self, batch: Batch, port: int) -> None:
        if port == SUBSCRIPTIONS:
            self._subscribe(batch)
        else:
            self._change(batch)

    def on_watermark(self, limit: int) -> bool:
        if self._may_have_cursors:
            cursors, more = self._cursors.page(b"", None, min(limit, _CURSORS_AT_ONCE))
            unfinished = self._tell(cursors, limit)
            finished = len(cursors) - len(unfinished)
            self._cursors.delete_many([key for key, _ in cursors[:finished]])
            self._cursors.put_many(unfinished[:1])  # The others have not moved.
            self._may_have_cursors = more or bool(unfinished)
        return not self._may_have_cursors

    def _subscribe(self, batch: Batch) -> None:
        wanted: list[int] = []
        for row, (key, message) in enumerate(zip(batch.keys, batch.values, strict=True)):
            if message.startswith(SUBSCRIBE):
                self._subscribers.put(pack_key(key) + message[1:], True)
                wanted.append(row)
            else:
                self._subscribers.delete(pack_key(key) + message[1:])
        while wanted:
            asking = batch.take(wanted[: entries_that_fit(self._rows)])
            found = self._rows.get_many(asking.keys)
            count = rows_that_fit(asking.keys, found, None)
            answers = ANSWER.encode_all(list(zip(asking.keys[:count], found, strict=False)))
            subscribers = [message[1:] for message in asking.values[:count]]
            self.ctx.emit(asking.slice(0, count).with_keys(subscribers).with_values(answers))
            del wanted[:count]

    def _change(self, batch: Batch) -> None:
        batch = last_of_each_key(batch)
        encoded = within_limit(self.ctx, batch, apply_or_null(self.ctx, self._encode, batch, batch.values))
        changes = keyless_rows(batch, [None] * len(batch))
        cursors: list[tuple[bytes, Cursor]] = []
        for key, old, new, change in zip(batch.keys, self._rows.get_many(batch.keys), encoded, changes, strict=True):
            if new != old or not self.ctx.exactly_once:
                if new is None:
                    self._rows.delete(key)
                else:
                    self._rows.put(key, new)
                cursors.append((key, (change, b"")))
        # Most rows have few subscribers, and then need no stored cursor.
        if unfinished := self._tell(cursors, len(batch)):
            self._cursors.put_many(unfinished)
            self._may_have_cursors = True
            self.ctx.defer_work()

    def _tell(self, cursors: Sequence[tuple[bytes, Cursor]], limit: int) -> list[tuple[bytes, Cursor]]:
        """Sends one batch of at most `limit` answers, from each cursor in turn. Returns the cursors that are left."""
        subscribers: list[bytes] = []
        changes: list[Row] = []
        answers: list[bytes] = []
        unfinished: list[tuple[bytes, Cursor]] = []
        room = BATCH_BYTES
        for at, (key, (change, lowest)) in enumerate(cursors):
            if room <= 0 or len(subscribers) >= limit:
                unfinished += cursors[at:]
                break
            prefix, answer = pack_key(key), ANSWER.encode((key, self._rows.get(key)))
            size = len(answer) + size_of((), (), [change[HEADERS]])
            most = min(limit - len(subscribers), room // size + 1)
            # One more is read than is sent, which shows whether any are left, and where they begin.
            page, more = self._subscribers.page(prefix + lowest, after_prefix(prefix), most + 1)
            found = [entry[len(prefix) :] for entry, _ in page]
            subscribers += found[:most]
            changes += [change] * (count := min(most, len(found)))
            answers += [answer] * count
            room -= size * count
            if more or len(found) > most:
                unfinished += [(key, (change, found[count - 1] + b"\0")), *cursors[at + 1 :]]
                break
        if subscribers:
            self.ctx.emit(keyed_batch(subscribers, changes, answers))
        return unfinished


def last_of_each_key(batch: Batch) -> Batch:
    """Returns a table's changes without those that a later one in the batch replaces."""
    last = dict(zip(batch.keys, range(len(batch)), strict=True))
    return batch if len(last) == len(batch) else batch.take(sorted(last.values()))


def within_limit(ctx: StepContext, batch: Batch, encoded: list[bytes | None]) -> list[bytes | None]:
    """Rejects the rows that are over `LARGEST_SIDE`, and returns the encoded values with nulls in their places."""
    if size_of(batch.keys, encoded, batch.headers) <= LARGEST_SIDE:
        return encoded

    def checked(row: int) -> bytes | None:
        size = size_of([batch.keys[row]], [encoded[row]], batch.headers and [batch.headers[row]])
        if encoded[row] is not None and size > LARGEST_SIDE:
            raise BadRecordError(
                f"the row has {size:,} bytes, and a foreign-key join takes {LARGEST_SIDE:,} at most; "
                "map the table to the fields that the join needs"
            )
        return encoded[row]

    return apply_or_null(ctx, checked, batch, range(len(batch)))
