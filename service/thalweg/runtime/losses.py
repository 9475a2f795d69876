"""Tells of the rows that an app's results leave out. The log, the status and a drain all take their words from here."""

import logging
from collections.abc import Iterable
from typing import Final, NamedTuple

from thalweg.operators.operator import LATE
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.metrics import WorkerMetrics

log = logging.getLogger("thalweg")

_QUIET_FOR: Final = 60.0


class Cause(NamedTuple):
    """Why rows are left out, in words."""

    what: str
    """Follows the name of a step. It has a place for a number of `unit`."""
    remedy: str
    unit: tuple[str, str] = ("record", "records")
    level: int = logging.WARNING
    """`INFO` where a sound app meets it all the time."""


_TIMERS: Final = ("timer", "timers")
CAUSES: Final = {
    "late": Cause(
        "left out {} that came late", "Raise the source's out_of_order, or take late records from the step's .late"
    ),
    "late-without-value": Cause(
        "could not pass {} to its .late stream, as the code that regrouped them sent no values",
        "This ends once every instance runs the code that reads .late",
    ),
    "late-version": Cause(
        "got {} late, so records that it had already joined may have met an older row",
        "Raise out_of_order or idle_after on the table's source",
        ("table version", "table versions"),
    ),
    "expired": Cause(
        "left out {} whose ttl had already run out on arrival", "Raise the join's ttl, or the source's out_of_order"
    ),
    "skipped": Cause("skipped {} on which it failed", "Fix the cause of the error"),
    "dead-lettered": Cause(
        "dead-lettered {} on which it failed", "Read the dead-letter topic with `thalweg tail APP TOPIC --details`"
    ),
    "max-partial": Cause(
        "gave up {} early, as a key had more than max_partial",
        "Raise max_partial in within(...), or group by a key that has fewer records",
        ("partial match", "partial matches"),
    ),
    "null-key": Cause("dropped {} with no key", "Give each a key, in its producer or with group_by, or filter it out"),
    "null-value": Cause(
        "dropped {} with a null value", "If a null means a deletion, read the topic as a table", level=logging.INFO
    ),
    "old-version": Cause(
        "ignored {} older than the row that it had for the key",
        "If the last to arrive should win, use a table that is not versioned",
        ("version", "versions"),
        logging.INFO,
    ),
    "unreadable": Cause(
        "dropped what did not decode from {}",
        "Run without --drop-unreadable once every instance has started with it",
        ("stored entry", "stored entries"),
    ),
    "timer-without-handler": Cause("dropped {} that had nothing to call", "Give the processor on_timer again", _TIMERS),
    "timer-after-drain": Cause(
        "dropped {} that would have kept the drain from ending",
        "That is usual for a timer that sets itself again",
        _TIMERS,
        logging.INFO,
    ),
}
"""By the reason that a step gives to `StepContext.drop`, or by what became of the rows."""

# An instance that runs a later release may report a reason that this one does not know.
_UNKNOWN: Final = Cause("dropped {}", "Look up the reason in the manual's page on metrics")


class Loss(NamedTuple):
    """Rows that one step left out for one reason."""

    step: Step
    reason: str
    rows: int

    @property
    def cause(self) -> Cause:
        return CAUSES.get(self.reason, _UNKNOWN)

    @property
    def what(self) -> str:
        amount = f"{self.rows:,} {self.cause.unit[self.rows != 1]}"
        return f"{self.step.label} {self.cause.what.format(amount)}"


def losses_among(plan: Plan, counts: Iterable[tuple[Step, str, int]]) -> list[Loss]:
    """Takes counts by step and reason. Late rows that a `.late` stream takes are not lost, and are not returned."""
    return [
        Loss(step, reason, rows)
        for step, reason, rows in counts
        if rows and not (reason == "late" and any(output == LATE for output, _ in plan.downstream(step)))
    ]


class LossLog:
    """Logs a worker's committed losses: the first of each step and reason at once, and then a sum each minute."""

    def __init__(self, plan: Plan, metrics: WorkerMetrics) -> None:
        self._plan = plan
        self._metrics = metrics
        self._told: dict[tuple[Step, str], tuple[int, float]] = {}
        """How many rows have been logged, and when the last were."""

    def totals(self) -> list[Loss]:
        """Returns the losses since the worker started."""
        counts = self._metrics.counts.items()
        left_out = ((step, why or what, rows) for (step, what, why), rows in counts if what not in ("in", "out"))
        return losses_among(self._plan, left_out)

    def tell(self, now: float, *, at_once: bool = False) -> None:
        """Logs what is new. With `at_once`, as at the worker's end, it does not wait for the minute to pass."""
        for step, reason, rows in self.totals():
            told, told_at = self._told.get((step, reason), (0, now - _QUIET_FOR))
            if rows > told and (at_once or now >= told_at + _QUIET_FOR):
                self._told[step, reason] = rows, now
                loss, example = Loss(step, reason, rows - told), self._metrics.take_example(step, reason)
                in_all = f" ({rows:,} since the start)" if told else ""
                such_as = f". One was {example}" if example else ""
                log.log(loss.cause.level, "%s%s. %s%s", loss.what, in_all, loss.cause.remedy, such_as)
