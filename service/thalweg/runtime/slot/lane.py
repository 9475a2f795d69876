"""What a slot remembers of its deliveries."""

from collections.abc import Iterable

from thalweg.runtime.formats.progress import LaneProgress


class Lane:
    """One slot's partition of a delivery topic, as the slot's next commit will record it.

    Only the destination knows for certain what it has. This may be behind that, but never ahead.
    """

    def __init__(self, saved: LaneProgress) -> None:
        self.offset, self.waiting, self.refused = saved.offset, saved.waiting, set(saved.refused)
        self._has_rows_in_flight = False

    def note_queued(self, rows: int) -> None:
        """Notes the rows of a checkpoint that is being cut."""
        self.waiting += rows
        self._has_rows_in_flight = rows > 0

    def note_commit(self) -> None:
        self._has_rows_in_flight = False

    def note_refused(self, rows: Iterable[tuple[int, int]]) -> None:
        self.refused.update(rows)

    def note_passed(self, offset: int, rows: int) -> None:
        """Notes that the destination has the frame at `offset`."""
        if offset >= self.offset:
            self.offset, self.waiting = offset + 1, max(0, self.waiting - rows)
            self.refused = {row for row in self.refused if row[0] > offset}

    def note_empty(self) -> None:
        """Corrects the count, which a crash can leave too high under a guarantee without transactions."""
        if not self._has_rows_in_flight:
            self.waiting = 0

    def progress(self) -> LaneProgress:
        return LaneProgress(self.offset, self.waiting, sorted(self.refused))
