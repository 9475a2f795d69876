"""What a rescale and a snapshot pass around: all that an app has stored, as of one moment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from thalweg.broker.interface import Broker
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.manifest import Manifest
from thalweg.runtime.deployment.sizing import Sizing, input_name
from thalweg.runtime.formats.progress import Progress
from thalweg.runtime.settings import Settings
from thalweg.runtime.slot.services import Tuning

Meter: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[int], object]]]
"""Takes the name of a stage and the most records that it has. Gives a function that is told of those that are done."""


class SectionPage(NamedTuple):
    """Some entries of one section, still encoded, as columns."""

    store: str
    section: int
    keys: list[bytes]
    values: list[bytes]


@dataclass(frozen=True)
class Image:
    """An app's manifest, and each slot's progress and entries. Its repartition topics held no rows at that moment."""

    app: str
    manifest: Manifest
    sizing: Sizing
    progress: Sequence[Progress]
    pages: Callable[[int], Iterator[SectionPage]]
    """Reads a slot's entries, a page at a time."""
    most_entries: int

    def width(self, plan: Plan, step: Step) -> int:
        """Returns how many slots ran a step, or 0 if all its inputs are new."""
        return max(self.sizing.widths.get(input_name(start), 0) for start in plan.stage_inputs[step])


def _unseen(stage: str, total: int) -> AbstractContextManager[Callable[[int], object]]:
    return nullcontext(bool)


@dataclass(frozen=True)
class Mover:
    """What a command needs to move an app's state."""

    broker: Broker
    plan: Plan
    settings: Settings
    clock: Clock
    registry: Registry | None = None
    meter: Meter = _unseen
    tuning: Tuning = field(default_factory=Tuning)
