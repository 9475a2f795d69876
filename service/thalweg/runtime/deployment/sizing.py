"""How many slots an app has, and how many of them read each input. Once recorded, only a rescale changes either."""

from collections.abc import Mapping
from math import gcd

import msgspec

from thalweg.broker.interface import TopicInfo
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Source, Step


class Sizing(msgspec.Struct, frozen=True):
    """The size of a deployed app, and the internal topics that were made for that size."""

    slots: int
    widths: dict[str, int]
    """By `input_name`, how many slots read each source and shuffle. Partition `q` is read by slot `q % width`."""
    topic_set: int = 0
    """The number in the names of the internal topics. A rescale fills the next set, and then switches to it."""


def input_name(step: Step) -> str:
    """Returns the name by which the manifest knows a source or a named step."""
    return f"topic {step.role.topic}" if isinstance(step.role, Source) else f"step {step.name}"


def keyed_steps(plan: Plan, start: Step) -> list[Step]:
    """Returns the steps that need each key of a source or a shuffle to arrive in one slot."""
    return [step for step in plan.steps if step.keyed and start in plan.stage_inputs[step]]


def partitioned_alike(plan: Plan) -> dict[Step, list[Step]]:
    """Maps each source and shuffle to all those, itself included, whose keys must lie in the same slots."""
    groups = {step: [step] for step in (*plan.sources, *plan.shuffles)}
    for step in plan.steps:
        if step.keyed:
            joined = list(dict.fromkeys(member for start in plan.stage_inputs[step] for member in groups[start]))
            groups.update(dict.fromkeys(joined, joined))
    return groups


def counts_between(first: int, last: int) -> list[int]:
    """Returns the partition counts that a topic may have had, if it has grown from `first` to `last` by multiples."""
    return [count for count in range(first, last + 1, first) if last % count == 0]


def size_plan(
    plan: Plan,
    topics: Mapping[str, TopicInfo],
    recorded: Sizing | None = None,
    former_counts: Mapping[Step, int] | None = None,
) -> Sizing:
    """Gives a width to each input that has none in `recorded`. It refuses inputs that cannot be joined.

    A source in `former_counts` is to be read by no more slots than keep the keys of that many partitions together.
    """
    counts = {step: topics[source.topic].partitions for step, source in plan.sources.items()}
    slots, widths = (recorded.slots, dict(recorded.widths)) if recorded else (max(counts.values()), {})
    for group in partitioned_alike(plan).values():
        known = {step: widths[input_name(step)] for step in group if input_name(step) in widths}
        new = {step: counts[step] for step in group if step in counts and step not in known}
        formers = [former for step, former in (former_counts or {}).items() if step in new]
        if known:
            width = min(known.values())
        elif not new:
            width = slots
        elif formers or keyed_steps(plan, group[0]):
            # A shuffle takes the width of a topic that it is joined with, which makes group_by the remedy below.
            width = max(each for each in counts_between(1, gcd(min(new.values()), *formers)) if each <= slots)
        else:
            width = min(slots, *new.values())
        if len(set(known.values())) > 1 or (len(group) > 1 and any(count % width for count in new.values())):
            raise _cannot_meet(known, new)
        widths.update(dict.fromkeys(map(input_name, group), width))
    return msgspec.structs.replace(recorded, widths=widths) if recorded else Sizing(max(widths.values()), widths)


def _cannot_meet(widths: Mapping[Step, int], counts: Mapping[Step, int]) -> RefusedError:
    facts = [f"{step.label} is read by {width} slots" for step, width in widths.items()]
    facts += [f"{step.role.topic!r} has {count}" for step, count in counts.items() if isinstance(step.role, Source)]
    return RefusedError(
        "topics that are joined or merged by key need equal partition counts, or multiples of the smallest, but "
        f"{' and '.join(facts)}. Re-key one with group_by(...) before they meet, or create them alike"
        + (", and run `thalweg reset`" if widths else "")
    )
