"""All the deliveries of a worker."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Final

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker
from thalweg.core.errors import OutageError
from thalweg.runtime.delivery.deliverer import Deliverer
from thalweg.runtime.slot.services import Services
from thalweg.runtime.slot.slot import Slot

WAIT_FOR_DELIVERIES: Final = 0.005
"""Neither the destination's thread nor its topic can wake the worker, so it waits for them in such steps."""
_WAIT_IN_OUTAGE: Final = 0.1


class Deliveries:
    """A `Deliverer` for each `deliver` step. They follow `slots`, the worker's running slots, as that changes."""

    def __init__(
        self, broker: Broker, services: Services, slots: Mapping[int, Slot], request_commit: Callable[[], None]
    ) -> None:
        self._slots, self._clock = slots, services.clock
        targets, stand_in = services.layout.plan.targets, services.tuning.destination
        if stand_in:
            targets = {step: replace(target, destination=stand_in(step)) for step, target in targets.items()}
        self._deliverers = [Deliverer(step, each, broker, services, request_commit) for step, each in targets.items()]

    def __iter__(self) -> Iterator[Deliverer]:
        return iter(self._deliverers)

    @property
    def problems(self) -> list[str]:
        """The outages that hold up a running slot's rows."""
        return [each.outage.problem for each in self if each.outage.problem and each.outage.is_confirmed]

    @property
    def are_under_way(self) -> bool:
        """Whether rows wait for a destination that is up."""
        return any(each.waiting and not each.outage.problem for each in self)

    def poll(self) -> bool:
        """Returns whether any work was done."""
        return sum(each.poll(self._slots) for each in self) > 0

    def are_done(self, patience: float | None = None) -> bool:
        """Whether all that is committed has been delivered. In an outage it waits a moment, so it suits a loop.

        It raises once an outage has lasted for `patience` seconds.
        """
        for each in self:
            outage = each.outage
            if outage.problem and outage.is_confirmed and patience is not None and outage.seconds >= patience:
                raise OutageError(f"{outage.problem}. Nothing is lost; try again when it is back")
        if self.problems:
            self._clock.sleep(_WAIT_IN_OUTAGE)
            return False
        try:
            return all(each.is_done(self._slots) for each in self)
        except UnavailableError:
            return False

    def close(self) -> None:
        while self._deliverers:
            self._deliverers.pop().close()
