"""What a store holds, decoded and in the order of the user's keys, for any operator."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Final, NamedTuple

import msgspec

from thalweg.core.errors import ThalwegError
from thalweg.core.verify import shown_key
from thalweg.operators.operator import Operator, Section
from thalweg.operators.owners import ItemLists, KeyPart
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.stored_steps import step_of
from thalweg.runtime.inspection.copies import Scratch, StepCopy, copy_global_table, copy_step
from thalweg.runtime.slot.dead_letters import reason_for
from thalweg.runtime.slot.unreadable import explain_unreadable
from thalweg.state.disk import Change, Disk

_PAGE: Final = 1000
_EVICT_EVERY: Final = 16


class KeyRange(NamedTuple):
    """The encoded keys in `[start, end)`. A null key comes before all others."""

    start: bytes | None = None
    end: bytes | None = None

    def holds(self, key: bytes | None) -> bool:
        if key is None:
            return self.start is None
        return (self.start or b"") <= key and (self.end is None or key < self.end)


class Held(NamedTuple):
    """What a query gives for a key or, where the step answers none, a value in one of the key's entries."""

    key: bytes | None
    value: object
    section: int | None = None
    """The entry's section."""
    entry_key: bytes = b""


def contents(scratch: Scratch, plan: Plan, store: str, keys: KeyRange) -> Iterator[Held]:
    """Yields all that a store holds for these keys. The memory that it takes does not grow with the store."""
    tables = {table.name: table for table in plan.global_sources}
    if store in tables:
        rows = copy_global_table(scratch, plan, tables[store])
        yield from (Held(key, value) for key, value in rows.items(keys.start or b"", keys.end))
        return
    step = step_of(plan, store, tables)
    assert step.spec
    copies, sections = copy_step(scratch, plan, step), {each.number: each for each in step.spec.sections()[store]}
    key = None
    try:
        operators = [copy.build(step) for copy in copies]
        by_query = _answers_queries(operators[0], store)
        index = scratch.disks.open("index")
        entries = _index_entries(copies, store, list(sections.values()), keys, by_query=by_query)
        while page := list(islice(entries, _PAGE if by_query else _PAGE // 10)):
            index.write(page, bulk=True)
        asked = [0] * len(copies)
        for key, slot, number, entry_key, data in _scan(index):
            if not by_query:
                for value in _decoded(plan, store, sections[number], key, entry_key, data):
                    yield Held(key, value, number, entry_key)
            elif key is not None:
                yield Held(key, operators[slot].query(store, key))
                asked[slot] += 1
                if asked[slot] % _EVICT_EVERY == 0:
                    for cache in copies[slot].stores:
                        cache.evict()
    except ThalwegError:
        raise
    except Exception as error:  # The user's serdes and aggregates may raise anything.
        unreadable = (explain_unreadable(plan, copy.stores, [store]) for copy in copies)
        where = "" if key is None else f" for the key {shown_key(plan.stores[store][1].key, key)}"
        raise next(filter(None, unreadable), None) or ThalwegError(
            f"store {store!r} cannot be read{where}: {reason_for(error):.300}"
        ) from None


def _answers_queries(operator: Operator, store: str) -> bool:
    try:
        operator.query(store, b"")
    except NotImplementedError:
        return False
    return True


def _index_entries(
    copies: Sequence[StepCopy], store: str, sections: Sequence[Section[Any]], keys: KeyRange, *, by_query: bool
) -> Iterator[Change]:
    """Yields an entry for each key of each slot, or for each stored entry. Sorted, they are in the keys' order."""
    for slot, copy in enumerate(copies):
        for section in sections:
            if (user_keys := section.user_keys) is None:
                continue
            for entry_key, data in copy.stores.committed_entries(store, section.number):
                entry = None if isinstance(section.owner, KeyPart) else section.codec.decode(data)
                rest = (0, b"", b"") if by_query else (section.number, entry_key, data)
                for key in filter(keys.holds, user_keys(entry_key, entry)):
                    place = _sortable(key) + slot.to_bytes(4) + bytes([rest[0]]) + rest[1]
                    yield place, msgspec.msgpack.encode((key, slot, *rest))


def _sortable(key: bytes | None) -> bytes:
    """Returns a prefix that sorts as the key does, whatever follows it."""
    return b"\0" if key is None else b"\1" + key.replace(b"\0", b"\0\xff") + b"\0\0"


def _scan(index: Disk) -> Iterator[tuple[bytes | None, int, int, bytes, bytes]]:
    start = b""
    while page := index.scan(start, b"\2", _PAGE, room=2**20):
        yield from (msgspec.msgpack.decode(value) for _, value in page)
        start = page[-1][0] + b"\0"


def _decoded(
    plan: Plan, store: str, section: Section[Any], key: bytes | None, entry_key: bytes, data: bytes
) -> list[object]:
    """Returns the user's values that an entry keeps as bytes or, if it has none, the entry itself."""
    spec, entry = plan.stores[store][0].spec, section.codec.decode(data)
    assert spec
    if isinstance(owner := section.owner, ItemLists):
        entry = [item for item in entry if owner.find(item) == key]
    values: list[object] = []

    def reads(decode: Callable[[bytes], object], encoded: bytes | None) -> bool:
        values.append(None if encoded is None else decode(encoded))
        return True

    spec.readable_part(store, section, entry_key, entry, reads)
    return values or [entry]
