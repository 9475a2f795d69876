"""Decides from the plan alone whether a shuffle's rows may be combined."""

from typing import Any, NamedTuple

from thalweg.core.policies import DeadLetter, Fail
from thalweg.operators.aggregators.aggregator import BatchAggregator
from thalweg.operators.aggregators.partials import merger_of
from thalweg.operators.operator import LATE
from thalweg.operators.plan import Plan, Step
from thalweg.operators.tables.writer import TableSpec
from thalweg.operators.windows.fixed import FixedWindowSpec
from thalweg.operators.windows.grid import Grid


class MergingStep(NamedTuple):
    """A step that reads a shuffle, and can take partial results in place of rows."""

    name: str
    aggregator: BatchAggregator[Any]
    merger: BatchAggregator[Any]
    grid: Grid | None
    """Its windows. A table has none."""


def merging_steps(plan: Plan, shuffle: Step) -> list[MergingStep]:
    """Returns the steps that read a shuffle, in order of name, or none if any of them needs the rows whole."""
    found = [_as_merging(plan, step) for _, step in plan.downstream(shuffle)]
    return [] if None in found else sorted(filter(None, found), key=lambda step: step.name)


def _as_merging(plan: Plan, step: Step) -> MergingStep | None:
    policies = {type(source.on_error) for source in plan.sources.values()}
    # A row that is on time for its sender can be late for the window, as after its partition was idle.
    if isinstance(spec := step.spec, FixedWindowSpec) and all(output != LATE for output, _ in plan.downstream(step)):
        aggregator, grid = spec.aggregator, spec.grid
    # A ttl goes by each row's time. The dead letter of a table's change holds the record that caused it.
    elif isinstance(spec, TableSpec) and not spec.table.stamped and DeadLetter not in policies:
        aggregator, grid = spec.table.aggregator, None
    else:
        return None
    # A merge can fail, as when floats meet Decimals, and then no policy could leave out just the rows at fault.
    if aggregator.can_fail and policies != {Fail}:
        return None
    merger = merger_of(aggregator)
    return MergingStep(str(step.name), aggregator, merger, grid) if merger else None
