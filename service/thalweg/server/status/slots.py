"""Who runs and who follows each slot, as `/status` gives it."""

from collections.abc import Iterator, Sequence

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
    lag_known: bool = True
    """If not, `lag` is only what the standby last saw."""


class SlotStatus(Struct):
    slot: int
    owner: str | None
    standbys: list[StandbyStatus]
    moving_to: str | None
    standbys_missing: int | None
    """How many more warm standbys it should have."""


def standbys_wanted(reports: Sequence[Report]) -> int | None:
    return max((report.standbys_wanted for report in reports if report.standbys_wanted is not None), default=None)


def slot_statuses(roster: Roster, roster_age: float, reports: Sequence[Report]) -> list[SlotStatus]:
    """A worker's own report of its standbys is newer than what it last told the group."""
    wanted = standbys_wanted(reports)
    names = {id_: worker.name for id_, worker in roster.workers.items()}
    reporting = {report.name: report for report in reports}

    def status(number: int, slot: SlotInfo) -> SlotStatus:
        copies = {
            names[each.worker]: StandbyReport.of(each.lag, each.staleness, each.warm, each.told_ago)
            for each in (told.aged(roster_age) for told in slot.standbys)
            if names[each.worker] not in reporting
        }
        copies |= {name: report.standbys[number] for name, report in reporting.items() if number in report.standbys}
        owner = names.get(slot.owner or "")
        standbys = [
            StandbyStatus(name, copy.lag, copy.staleness, copy.warm, copy.is_lag_known)
            for name, copy in sorted(copies.items())
            if name != owner
        ]
        missing = None if wanted is None else max(0, wanted - sum(each.warm for each in standbys))
        return SlotStatus(number, owner, standbys, names.get(slot.moving_to or ""), missing)

    return [status(number, slot) for number, slot in sorted(roster.slots.items())]


def standby_problems(slots: Sequence[SlotStatus], wanted: int) -> Iterator[str]:
    """A standby that is still catching up is no problem, but one that nobody keeps is."""
    if lacking := [str(each.slot) for each in slots if each.owner and len(each.standbys) < wanted]:
        yield (
            f"Slots with fewer standbys than the {wanted} that --standbys asks for: {', '.join(lacking)}. "
            f"Each standby needs an instance of its own, so run at least {wanted + 1} instances."
        )
