"""Each worker, as `/status` gives it. Ages and durations are in milliseconds."""

import math
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from thalweg.runtime.ownership.notices import REPEAT_EVERY
from thalweg.runtime.ownership.roster import Roster, WorkerInfo
from thalweg.server.telemetry.report import Report, RestoreReport

NOTABLE_SILENCE: Final = 10.0


class StuckStatus(Struct):
    duration: int
    where: str
    """Empty if it cannot say, as when its whole process is frozen."""
    step: str | None = None
    """The id of the step that it is in, if any."""


class AbortStatus(Struct):
    total: int
    recent: int
    """In the last three minutes."""
    last_age: int | None
    last_cause: str | None


class WorkerStatus(Struct):
    name: str
    address: str | None
    slots: list[int]
    reporting: bool
    """Whether the figures include it."""
    busy: float | None = None
    backpressure: float | None = None
    state_bytes: int | None = None
    restores: list[RestoreReport] = []
    zone: str | None = None
    leaving: bool = False
    """Whether it has been told to stop, and is handing its slots over."""
    age: int | None = None
    """Of `state_bytes` and `restores`, which only its loop can report."""
    stuck: StuckStatus | None = None
    last_commit_age: int | None = None
    aborts: AbortStatus | None = None


def worker_statuses(roster: Roster, reports: Sequence[Report], now: int) -> list[WorkerStatus]:
    members = sorted(roster.workers.values(), key=lambda worker: worker.name)
    reporting, names = {report.name: report for report in reports}, {member.name for member in members}
    joining = [WorkerInfo("", name, None, None, False) for name in reporting if name not in names]
    workers = []
    for each in (*members, *joining):
        slots, report = sorted(roster.owned_by(each.id)), reporting.get(each.name)
        worker = WorkerStatus(each.name, each.address, slots, report is not None, zone=each.zone, leaving=each.leaving)
        if report:
            _add_figures(worker, report, now)
        workers.append(worker)
    return workers


def halted_workers(roster: Roster, reports: Sequence[Report]) -> dict[str, str]:
    """Says what is known of each worker that has stopped working, by its name.

    Of one that does not report, the only sign is that it no longer tells the others of its standbys.
    """
    reporting = {report.name for report in reports}
    silences = {roster.workers[each.worker].name: each.told_ago for s in roster.slots.values() for each in s.standbys}
    halted = {
        name: f"has not been heard from for {seconds:.0f} s, so it may be stuck, frozen or gone"
        for name, seconds in sorted(silences.items())
        if name not in reporting and seconds > REPEAT_EVERY + NOTABLE_SILENCE
    }
    return halted | {report.name: report.stuck_words() for report in reports if report.silent_for > NOTABLE_SILENCE}


def milliseconds(seconds: float) -> int:
    return math.ceil(1000 * seconds)


def age_of(time: int, now: int) -> int | None:
    """Returns how long ago a report's time was, where 0 stands for never."""
    return max(0, now - time) if time else None


def _add_figures(worker: WorkerStatus, report: Report, now: int) -> None:
    # A lone worker posts no notice, so the roster lacks these two.
    worker.zone, worker.leaving = worker.zone or report.zone, worker.leaving or report.leaving
    if report.is_timed:
        worker.busy, worker.backpressure = round(report.busy, 3), round(report.backpressure, 3)
    if report.silent_for > NOTABLE_SILENCE:
        worker.stuck = StuckStatus(milliseconds(report.silent_for), report.stuck_in, report.stuck_step or None)
    worker.state_bytes, worker.restores = report.state_bytes, report.restores
    worker.age, worker.last_commit_age = milliseconds(report.age), age_of(report.last_commit, now)
    last_age, cause = age_of(report.last_abort, now), report.abort_cause or None
    worker.aborts = AbortStatus(report.aborts, report.recent_aborts, last_age, cause)
