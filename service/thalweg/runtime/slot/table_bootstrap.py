"""A stream waits until the plain tables that it joins have been read as far as they reached at the slot's start.

A table behind a shuffle has been read once every sender has reported a watermark, since a sender keeps its first
back until its own inputs have been read.
"""

from collections.abc import Collection, Mapping, Sequence

from thalweg.broker.interface import Partition
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.slot.inputs import Input


class TableBootstrap:
    """Holds back one task's streams, and its first watermark to some shuffles, until the tables have been read."""

    def __init__(
        self,
        plan: Plan,
        steps: Collection[Step],
        inputs: Mapping[Step, Sequence[Input]],
        ends: Mapping[Partition, int],
        reported: Collection[str],
    ) -> None:
        """`reported` names the shuffles to which this slot has sent its first watermark."""

        def here(wanted: Collection[Step]) -> list[Input]:
            return [input_ for step in wanted for input_ in inputs.get(step, ())]

        waits = _waits(plan)
        self.tables = awaited_inputs(plan)
        self._ends = ends
        self._waiting = {stream: here(tables) for step, tables in waits.items() for stream in here([step])}
        fed = (shuffle for shuffle in self.tables & plan.shuffles.keys() if shuffle.inputs[0].step in steps)
        self._shuffles = {shuffle: here(_senders(plan, shuffle)) for shuffle in fed}
        self._unreported = {shuffle for shuffle in self._shuffles if shuffle.name not in reported}
        self.update()

    @property
    def is_done(self) -> bool:
        return not (self._waiting or self._unreported)

    def withholds(self, shuffle: Step) -> bool:
        return shuffle in self._unreported

    def reported(self) -> set[str]:
        return {str(shuffle.name) for shuffle in self._shuffles.keys() - self._unreported}

    def update(self) -> bool:
        """Ends the waits that can end, and returns whether there were any."""
        if self.is_done:
            return False
        before = len(self._waiting) + len(self._unreported)
        for stream, tables in list(self._waiting.items()):
            stream.wait_for_tables(not self._all_read(tables))
            if self._all_read(tables):
                del self._waiting[stream]
        self._unreported -= {shuffle for shuffle in self._unreported if self._all_read(self._shuffles[shuffle])}
        return len(self._waiting) + len(self._unreported) < before

    def _all_read(self, inputs: list[Input]) -> bool:
        return all(input_.has_reached(self._ends[input_.partition]) for input_ in inputs)


def awaited_inputs(plan: Plan) -> set[Step]:
    """Returns the sources and shuffles that must be read before some stream is."""
    return {needed for tables in _waits(plan).values() for table in tables for needed in _needs(plan, {}, table)}


def _waits(plan: Plan) -> dict[Step, set[Step]]:
    """Maps each source or shuffle to those that it waits for. None waits for what needs it in turn."""
    waits: dict[Step, set[Step]] = {}
    for step in plan.steps:
        first = step.table_ports.union(step.spec.loads_first if step.spec else ())
        starts = [(port, start) for port, edge in enumerate(step.inputs) for start in plan.stage_inputs[edge.step]]
        tables = [start for port, start in starts if port in first]
        for stream in (start for port, start in starts if port not in first):
            for table in tables:
                if stream not in _needs(plan, waits, table):
                    waits.setdefault(stream, set()).add(table)
    return waits


def _needs(plan: Plan, waits: Mapping[Step, set[Step]], start: Step) -> list[Step]:
    """Returns the input, and all that must be read before it can be."""
    found = [start]
    for step in found:
        found += [other for other in (*waits.get(step, ()), *_senders(plan, step)) if other not in found]
    return found


def _senders(plan: Plan, step: Step) -> tuple[Step, ...]:
    return plan.stage_inputs[step.inputs[0].step] if step in plan.shuffles else ()
