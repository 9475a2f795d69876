"""Who runs and who follows each slot, as `/status` gives it."""

from collections.abc import Sequence

from msgspec import Struct

from thalweg.runtime.ownership.roster import Roster, SlotInfo
from thalweg.server.telemetry.report import Report, StandbyReport


class StandbyStatus(Struct):
    worker: str
    lag: int
    """The changelog offsets that it has yet to apply."""
    staleness: int | None
    """The milliseconds since it held all that was committed, or `None` if it never has."""
    warm: bool


class SlotStatus(Struct):
    slot: int
    owner: str | None
    standbys: list[StandbyStatus]
    moving_to: str | None


def slot_statuses(roster: Roster, reports: Sequence[Report]) -> list[SlotStatus]:
    """A worker's own report of its standbys is newer than what it last told the group."""
    names = {id_: worker.name for id_, worker in roster.workers.items()}
    reporting = {report.name: report for report in reports}

    def status(number: int, slot: SlotInfo) -> SlotStatus:
        copies = {
            names[each.worker]: StandbyReport.of(each.lag, each.staleness, each.warm)
            for each in slot.standbys
            if names[each.worker] not in reporting
        }
        copies |= {name: report.standbys[number] for name, report in reporting.items() if number in report.standbys}
        owner = names.get(slot.owner or "")
        standbys = [
            StandbyStatus(name, copy.lag, copy.staleness, copy.warm)
            for name, copy in sorted(copies.items())
            if name != owner
        ]
        return SlotStatus(number, owner, standbys, names.get(slot.moving_to or ""))

    return [status(number, slot) for number, slot in sorted(roster.slots.items())]
