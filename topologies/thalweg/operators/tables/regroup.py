"""Regrouping a table: each change becomes a row that leaves its old group, and one that joins its new one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.serdes import BYTES
from thalweg.core.verify import check_size, checked_encoder
from thalweg.operators.isolation import apply
from thalweg.operators.operator import Operator, OperatorSpec, Section, Sections, StepContext
from thalweg.operators.storage.keys import pack_key, unpack_key, whole_key

_MEMBERS: Final = Section(0, BYTES, whole_key)
_JOINS: Final = b"+"
_LEAVES: Final = b"-"


class MoveCodec(Codec[tuple[Any, ...]]):
    """Encodes a row that joins (True) or leaves a group, as "+" or "-" and then its value.

    With `has_keys`, a move has the row's encoded key as a third part. It is stored length-led, before the value.
    """

    def __init__(self, value: Codec[Any]) -> None:
        self.value, self.has_keys = value, False
        self.encode = lambda move: (_JOINS if move[0] else _LEAVES) + value.encode(move[1])
        self.decode = lambda data: (data[:1] == _JOINS, value.decode(data[1:]))

    def add_keys(self) -> None:
        """Sets `has_keys`. A step that tells a group's members apart calls it while the topology is being built."""
        value, self.has_keys = self.value, True

        def decode(data: bytes) -> tuple[bool, Any, bytes]:
            key, value_start = unpack_key(data, 1)
            return data[:1] == _JOINS, value.decode(data[value_start:]), key

        self.encode = lambda move: (_JOINS if move[0] else _LEAVES) + pack_key(move[2]) + value.encode(move[1])
        self.decode = decode

    def describe(self) -> dict[str, Any]:
        return {"format": "keyed move" if self.has_keys else "move", "parts": [self.value.describe()]}


@dataclass(frozen=True)
class RegroupSpec(OperatorSpec):
    """A step that sends each row of a table to the group `fn(value)`. `key` is the codec of the groups' keys."""

    takes_back = True
    needs_old_rows = True

    store: str
    fn: Callable[[Any], Any]
    key: Codec[Any]
    moves: MoveCodec

    def build(self, ctx: StepContext) -> Operator:
        return Regroup(ctx, self)

    def sections(self) -> Sections:
        return {self.store: (_MEMBERS,)}


class Regroup(Operator):
    """Remembers what it last sent for each row's key: the group's key, led by its length, and then the value.

    So what is subtracted is exactly what was added, even after the functions above this step have been changed.
    """

    def __init__(self, ctx: StepContext, spec: RegroupSpec) -> None:
        super().__init__(ctx)
        self._sent = ctx.store(spec.store, _MEMBERS)
        self._encode_key, self._encode_value = checked_encoder(spec.key), checked_encoder(spec.moves.value)
        self._sends_keys = spec.moves.has_keys
        self._spec, self._fn = spec, spec.fn

    def query(self, store: str, key: bytes) -> object:
        if (sent := self._sent.get(key)) is None:
            return None
        group, value_start = unpack_key(sent)
        return {"group": self._spec.key.decode(group), "value": self._spec.moves.value.decode(sent[value_start:])}

    def process(self, batch: Batch, port: int) -> None:
        batch, placed = apply(self.ctx, self._place, batch, batch.values)
        sent = dict(zip(batch.keys, self._sent.get_many(batch.keys), strict=True))
        rows: list[int] = []
        groups: list[bytes] = []
        moves: list[bytes] = []
        for row, (key, place) in enumerate(zip(batch.keys, placed, strict=True)):
            member = pack_key(key) if self._sends_keys else b""
            if (old := sent[key]) is not None:
                group, value_start = unpack_key(old)
                rows.append(row)
                groups.append(group)
                moves.append(_LEAVES + member + old[value_start:])
            if place is not None:
                rows.append(row)
                groups.append(place[0])
                moves.append(_JOINS + member + place[1])
                sent[key] = entry = pack_key(place[0]) + place[1]
                self._sent.put(key, entry)
            elif old is not None:
                sent[key] = None
                self._sent.delete(key)
        # A deletion has no place either, but it is not a dropped row.
        if groupless := placed.count(None) - sum(value is None for value in batch.values):
            self.ctx.drop("null-key", groupless)
        self.ctx.emit(batch.take(rows).with_keys(groups).with_values(moves))

    def _place(self, value: Any) -> tuple[bytes, bytes] | None:
        if value is None or (group := self._fn(value)) is None:
            return None
        key, data = self._encode_key(group), self._encode_value(value)
        check_size(len(key) + len(data))
        return key, data
