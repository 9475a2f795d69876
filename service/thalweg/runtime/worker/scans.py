"""A worker's part in a scan."""

from thalweg.core.time import NO_TIME
from thalweg.runtime.inspection.excerpts import CommittedSlot, Excerpt, Scan, take_excerpt
from thalweg.runtime.worker.query_queue import NotHereError
from thalweg.runtime.worker.worker import Worker


def answer_scan(worker: Worker, scan: Scan) -> Excerpt:
    """Call it on the worker's thread. It reads only the disks, which hold nothing that is not committed."""
    plan = worker.layout.plan
    if scan.stores[0] in plan.stores:
        slots = {number: _committed(worker, number, scan.stores) for number in scan.slots}
    elif worker.global_tables.loaded:
        slots = {0: CommittedSlot(worker.global_tables.disk(scan.stores[0]), {scan.stores[0]: NO_TIME})}
    else:
        raise NotHereError("the global tables are being loaded")
    return take_excerpt(plan, scan, slots, worker.registry, worker.clock)


def _committed(worker: Worker, number: int, stores: tuple[str, ...]) -> CommittedSlot:
    if (slot := worker.slots.running.get(number)) is None:
        raise NotHereError(f"slot {number} is {'being restored' if number in worker.slots.states else 'not here'}")
    steps, plan = slot.committed.progress.steps, worker.layout.plan
    saved = {store: steps.get(str(plan.stores[store][0].name)) for store in stores}
    return CommittedSlot(
        slot.stores.disk, {store: step.watermark if step else NO_TIME for store, step in saved.items()}
    )
