"""Copies one step's stores, or one global table, onto scratch disks. The app may be running meanwhile."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final, NoReturn, TypeVar, cast

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker
from thalweg.core.batch import Batch
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.core.policies import Fail
from thalweg.core.time import NO_TIME
from thalweg.operators.operator import Operator, Section, StepContext
from thalweg.operators.plan import GlobalSource, Plan, Step
from thalweg.runtime.deployment.manifest import read_manifest, recorded_sizing
from thalweg.runtime.deployment.sizing import Sizing
from thalweg.runtime.deployment.startup import users_topics
from thalweg.runtime.deployment.stored_steps import refuse_misfits
from thalweg.runtime.deployment.topics import Layout, TopicNames
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.restore.local_copy import Copier
from thalweg.runtime.settings import MIB
from thalweg.runtime.slot.error_handler import ErrorHandler
from thalweg.runtime.slot.global_tables import GlobalTables
from thalweg.state.open_disks import OpenDisks
from thalweg.state.store import KeyValueStore
from thalweg.state.stores import Stores

T = TypeVar("T")

_BUFFER: Final = 8 * MIB
_PATIENCE: Final = 30.0


@dataclass(frozen=True)
class Scratch:
    """What a copy is made with."""

    broker: Broker
    registry: Registry | None
    disks: OpenDisks
    clock: Clock


@dataclass(frozen=True)
class StepCopy:
    """One slot's copy of a step's stores, and the `StepContext` of an operator that is only queried."""

    stores: Stores
    watermark: int
    registry: Registry | None
    now: Callable[[], int]
    values_are_read: bool = True

    def build(self, step: Step) -> Operator:
        assert step.spec
        return step.spec.build(cast(StepContext, self))

    def store(self, name: str, section: Section[T]) -> KeyValueStore[T]:
        return self.stores.open(name, section.number, section.codec.encode, section.codec.decode)

    def upstream(self, name: str) -> None:
        return None

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        return method(*arguments)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        # An operator may take hold of the other methods as it is built, but a query calls none of them.
        return partial(_not_in_a_query, name)


def _not_in_a_query(name: str, *_: object) -> NoReturn:
    raise ThalwegError(f"a step cannot `{name}` while its store is only being read")


def copy_step(scratch: Scratch, plan: Plan, step: Step) -> list[StepCopy]:
    """Returns each slot's copy, as of a recent commit of that slot. It writes nothing to Kafka."""
    broker, manifest = scratch.broker, read_manifest(scratch.broker, plan.app)
    if manifest and manifest.phase == "rewriting":
        raise RefusedError(f"a reset or an import of {plan.app!r} is under way, or was cut short. Finish that first")
    if manifest is None or (sizing := recorded_sizing(manifest, plan.app)) is None:
        raise RefusedError(f"nothing is deployed as {plan.app!r}, so it has no state. Check APP and --brokers")
    refuse_misfits(broker, plan, manifest, [step])
    names = TopicNames(plan.app, sizing.topic_set)
    stores = [store.name for store in step.stores]
    layout = Layout(plan, broker.topics(list(map(names.changelog, stores))), sizing)
    copies = []
    for held, progress in Copier(broker, layout, scratch.disks, scratch.clock, _BUFFER).copy_recent(stores):
        watermark = found.watermark if (found := progress.steps.get(str(step.name))) else NO_TIME
        copies.append(StepCopy(held, watermark, scratch.registry, scratch.clock.now))
    return copies


class _BadRows:
    """Leaves out the rows of a global table that the app leaves out, but writes no dead letter."""

    def __init__(self, table: GlobalSource) -> None:
        self._source = table.source

    def reject(self, step: Step, batch: Batch, row: int, error: Exception, as_read: Batch | None) -> None:
        if isinstance(self._source.on_error, Fail):
            raise ThalwegError(f"{self._source.topic!r} has a bad record at offset {batch.offsets[row]}: {error}")


def copy_global_table(scratch: Scratch, plan: Plan, table: GlobalSource) -> KeyValueStore[Any]:
    """Returns the table's rows, which are read from its topic."""
    broker, errors = scratch.broker, cast(ErrorHandler, _BadRows(table))
    layout = Layout(replace(plan, global_sources=(table,)), users_topics(broker, plan), Sizing(1, {}))
    tables = GlobalTables(
        broker, scratch.disks, layout, scratch.registry, scratch.clock, errors, WorkerMetrics(), _BUFFER
    )
    with closing(tables):
        while not tables.loaded:
            tables.follow(0.1)
            for rows in tables.stores():
                rows.evict()
            if broker.unreachable_for() > _PATIENCE:
                raise UnavailableError(f"could not read {table.source.topic!r} to its end. Check the brokers")
    codec = table.source.value
    return Stores(scratch.disks.open(f"global-{table.name}")).open(table.name, 0, codec.encode, codec.decode)
