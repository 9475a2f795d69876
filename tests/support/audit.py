"""Checks that each entry which a cache counts as clean is what the disk holds.

One that is not was changed in place without a `put`. An eviction or a crash would lose that change, and an abort that
kept the entry would repeat it.
"""

import msgspec

from thalweg.operators.aggregators.guarded import _Box
from thalweg.operators.processor.state import Head


def audit_caches(worker):
    """Audits the running slots of a worker that is between two polls. Returns whether none is left to restore."""
    for slot in worker.slots.running.values():
        if not any(task.is_mid_batch for task in slot.tasks):
            for store in slot.stores:
                audit_store(store)
    return len(worker.slots.running) == len(worker.slots.states)


def audit_store(store):
    for key, value in (store._old | store._young).items():
        if key not in store._dirty:
            data = store._disk.get(store._prefix + key)
            assert data is not None, f"store {store._name!r} caches {key!r}, which the disk lacks"
            cached, stored = _live(value), _live(store._decode(data))
            assert cached == stored or store._encode(cached) in (data, store._encode(stored)), (
                f"{cached!r} in store {store._name!r} differs from the disk's {stored!r}"
            )


def _live(value):
    """The part of an entry that a change in place would show in."""
    if type(value) is _Box:
        return _Box(value.value)  # Without its bytes, it is encoded afresh.
    if type(value) is Head:
        return msgspec.structs.replace(value, floor=b"")  # That is a hint, which reads move on purpose.
    return tuple(map(_live, value)) if type(value) is tuple else value
