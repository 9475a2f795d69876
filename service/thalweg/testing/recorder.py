"""The destination that `Driver` puts in the place of an app's own."""

from typing import Any, Self

from thalweg.core.destination import Delivery, Destination, RowType


class Recorder(Destination[Any, Any]):
    """Keeps the rows that one step has delivered. It outlives the driver's workers, as a database would."""

    def __init__(self) -> None:
        self._real: Destination[Any, Any] | None = None
        self._positions: dict[str, int] = {}
        self._rows: list[tuple[Any, Any]] = []

    def before(self, real: Destination[Any, Any] | None) -> Self:
        """Passes the calls on to `real` from now on, and keeps only what that takes."""
        self._real = real
        return self

    def take(self) -> list[tuple[Any, Any]]:
        rows, self._rows = self._rows, []
        return rows

    def position(self, lane: str, /) -> int:
        return self._positions.get(lane, 0) if self._real is None else self._real.position(lane)

    def write(self, delivery: Delivery[Any, Any], /) -> None:
        is_next = self.position(delivery.lane) == delivery.start
        if self._real is not None:
            self._real.write(delivery)
        if is_next:
            self._positions[delivery.lane] = delivery.end
            self._rows += delivery.rows

    def check(self, row_type: RowType, /) -> None:
        if check := getattr(self._real, "check", None):
            check(row_type)

    def close(self) -> None:
        if close := getattr(self._real, "close", None):
            close()
