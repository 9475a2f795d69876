"""Checks that no task sleeps through work, or through a change of its watermarks or of its caches' sizes."""

from copy import copy

from thalweg.core.watermarks import NO_WATERMARK
from thalweg.state.stores import CacheSizes


def audit_sleepers(worker):
    """Audits a worker that is between two polls."""
    awake, ready = worker.agenda.awake(), worker.agenda.ready()
    for slot in worker.slots.running.values():
        assert slot.stores.cache_sizes() == CacheSizes.of(slot.stores), "its stores were used unnoticed"
        for task in (task for task in slot.tasks if task not in ready):
            assert not (task.busy or task.is_mid_batch or any(each.pending or each.halt for each in task.inputs))
        for task in (task for task in slot.tasks if task not in awake):
            assert not task.touched
            for step, runner in task.dataflow.runners.items():
                tracker = copy(runner.tracker)
                if tracker.moves_at is None:
                    tracker.follow(runner._inputs() or [NO_WATERMARK], worker.clock.now())
                    assert tracker.output(step.hold_back) == runner.output_watermark, f"{step.label} is stuck"
