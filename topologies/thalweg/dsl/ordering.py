"""What the graph says about the order in which rows reach a step. Internal."""

from thalweg.dsl.graph import Flow
from thalweg.operators.operator import MAIN
from thalweg.operators.plan import Edge, Shuffle, Step


def sorted_by(flow: Flow) -> str | None:
    """Returns the name of the `in_order` step above `flow`, if no step in between keeps state or mixes rows in."""
    edge = flow.edge
    while not edge.step.stores and len(edge.step.timed_inputs) == 1 and not isinstance(edge.step.role, Shuffle):
        edge = edge.step.timed_inputs[0]
    return edge.step.name if edge.step.spec and edge.step.spec.sorts_by_time and edge.output == MAIN else None


def arrives_alike(flow: Flow) -> bool:
    """Returns whether each key's rows come in the same order in every run, having been sorted or never mixed."""
    edge = flow.edge
    while (spec := edge.step.spec) and not (spec.sorts_by_time and edge.output == MAIN):
        if len(edge.step.timed_inputs) != 1 or spec.reorders_ties:
            return False
        edge = edge.step.timed_inputs[0]
    return not isinstance(edge.step.role, Shuffle)


def may_overtake(*flows: Flow) -> bool:
    """Returns whether a flow's rows of the same time and origin can come in a different order in another run."""
    return any(_mixes(step) for flow in flows for step in _steps_above(flow.edge))


def caveat_of(*flows: Flow) -> str | None:
    """Returns why a step that reads `flows` falls outside "same input, same answer", if it does."""
    if any(flow.changes or flow.updates for flow in flows):
        return "it reads updates, of which only the last for each key is promised"
    return None


def _mixes(step: Step) -> bool:
    if step.spec and step.spec.reorders_ties:
        return True
    if len(step.timed_inputs) < 2 and not isinstance(step.role, Shuffle):
        return False
    # Rows meet here. That is harmless only if each came straight from its source, by the one way that there is.
    above = [earlier for edge in step.timed_inputs for earlier in _steps_above(edge)]
    return len(set(above)) < len(above) or any(earlier.stores or isinstance(earlier.role, Shuffle) for earlier in above)


def _steps_above(edge: Edge) -> list[Step]:
    found = [edge.step]
    for step in found:
        found += [above for above in dict.fromkeys(each.step for each in step.timed_inputs) if above not in found]
    return found
