"""For commands that work on some of an app's stores, and need this code to fit only those."""

from collections.abc import Collection
from contextlib import closing
from typing import Final

from thalweg.broker.interface import Broker, Partition
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.added_settings import setting_problems
from thalweg.runtime.deployment.manifest import Manifest
from thalweg.runtime.deployment.topics import TopicNames
from thalweg.runtime.deployment.upgrade import design_of, problems
from thalweg.runtime.formats.progress import Progress, last_progress
from thalweg.runtime.formats.topic_io import LogReader

PATIENCE: Final = 70.0
"""Long enough for the open transaction of an instance that was killed to time out."""


def step_of(plan: Plan, store: str, others: Collection[str] = ()) -> Step:
    """Returns the step that has this store. `others` are further names to offer if none has."""
    if store not in plan.stores:
        known = ", ".join(sorted([*plan.stores, *others])) or "none"
        raise RefusedError(f"the app {plan.app!r} has no store {store!r}. Its stores are: {known}")
    return plan.stores[store][0]


def refuse_misfits(broker: Broker, plan: Plan, deployed: Manifest, steps: Collection[Step]) -> None:
    """Refuses unless these steps are deployed, and this code would read their stores rightly."""
    for step in steps:
        stored = deployed.design.steps.get(str(step.name))
        if absent := [store.name for store in step.stores if not stored or store.name not in stored.types]:
            raise RefusedError(f"the deployed app {plan.app!r} has no store {absent[0]!r}, so it holds nothing yet")
    names = {step.name for step in steps}
    found = [*problems(deployed, design_of(plan), ()), *setting_problems(broker, plan, deployed, ())]
    if misfits := [f"{name!r}: {words}" for name, (words, misreads) in found if misreads and name in names]:
        raise RefusedError(f"this code would misread what is stored ({'; '.join(misfits)}). Use the deployed code")


def read_progress(broker: Broker, names: TopicNames, slots: int, *, stable: bool = False) -> dict[int, Progress]:
    """Returns each slot's last progress. With `stable`, it does not wait for a commit that is under way."""
    logs = [Partition(names.progress, slot) for slot in range(slots)]
    starts, ends = broker.start_offsets(logs), broker.end_offsets(logs, stable=stable)
    with closing(LogReader(broker)) as reader:
        found = dict(reader.blocking(last_progress(reader, starts, ends), PATIENCE))
    return dict.fromkeys(range(slots), Progress()) | found
