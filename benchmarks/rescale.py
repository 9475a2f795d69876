"""Rescaling: how long `thalweg rescale` takes to double the slots, beside a restore of the same state.

The job is that of `restore.py`, behind a `group_by`. Both times run from the start of the process, with an empty disk.
Afterwards a probe shows that the new slots have the state.
"""

import time
from contextlib import closing
from dataclasses import replace
from typing import Final

from benchmarks import restore
from benchmarks.errors import BenchmarkError
from benchmarks.results import Outcome
from benchmarks.rig import LIVE_COMMIT_MS, Case, Rig
from thalweg.broker.kafka import KafkaBroker
from thalweg.core.clock import SystemClock
from thalweg.runtime.deployment.members import wait_until_stopped

BUDGET_MIB: Final = 256


def prepare(rig: Rig, case: Case) -> None:
    restore.build(rig, case)
    restore.probe(rig, case, gently=True)  # It is answered only once the repartition topic has been read.


def measure(rig: Rig, case: Case) -> Outcome:
    prepare(rig, case)
    app, slots = restore.app_of(case), case.input.partitions
    _rescale(rig, case, slots)  # Back, after an earlier round.
    rig.wipe_disk(app)
    restored, verdict = restore.probe(rig, case, gently=True)
    if verdict.kind != "exact":
        return Outcome(verdict)
    rig.wipe_disk(app)
    rescaled, peak = _rescale(rig, case, 2 * slots)
    figures = {"rescale_s": rescaled, "restore_s": restored, "peak_mib": peak, "budget_mib": BUDGET_MIB}
    return Outcome(restore.probe(rig, case, gently=True)[1], figures | {"records": case.input.records})


def _rescale(rig: Rig, case: Case, slots: int) -> tuple[float, float]:
    """Returns the seconds that the command took, and its peak memory."""
    app, peak = restore.app_of(case), 0.0
    with closing(KafkaBroker(rig.cluster.address, {})) as broker:
        wait_until_stopped(broker, app, SystemClock())
    flagged = replace(case, flags=("--slots", str(slots), "--yes", "--memory", f"{BUDGET_MIB}MiB"))
    with rig.start(flagged, app, restore.inputs_of(rig, case), LIVE_COMMIT_MS, action="rescale") as running:
        start = time.monotonic()
        while not running.has_finished():
            if time.monotonic() - start > rig.time_limit:
                raise BenchmarkError(f"the rescale had not ended in {rig.time_limit:g} s")
            peak = max(peak, running.peak_mib())
            time.sleep(0.1)
        return time.monotonic() - start, peak
