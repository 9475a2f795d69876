"""Decides whether new code may take over the state that a manifest describes."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from thalweg.core.codec import SPELLING
from thalweg.operators.operator import MAIN
from thalweg.operators.plan import Edge, Output, Plan, Source, Step
from thalweg.runtime.deployment.manifest import Design, Manifest, NamedStep
from thalweg.runtime.deployment.sizing import input_name
from thalweg.runtime.deployment.type_changes import MOVES, Difference, differences, is_key_part, without


class Problem(NamedTuple):
    """A difference that stops an upgrade, with the name of the step or topic in which it lies."""

    name: str
    difference: Difference

    def __str__(self) -> str:
        name, (words, misreads) = self
        return f"{name!r}: {words}" + ("" if misreads else f" (to go ahead all the same: --accept-change {name})")


def design_of(plan: Plan) -> Design:
    topics: list[Source | Output] = [*plan.sources.values(), *plan.outputs.values()]
    types = {topic.topic: topic.value.describe() for topic in topics}
    design = Design(
        {step.name: _named_step(plan, step) for step in plan.steps if step.name},
        {topic: described for topic, described in types.items() if described["format"] == "avro"},
    )
    # As it will be read back, so that a tuple does not differ from the list that it becomes.
    return msgspec.msgpack.decode(msgspec.msgpack.encode(design), type=Design)


def problems(deployed: Manifest, new: Design, accepted: Collection[str]) -> list[Problem]:
    found = [Problem(name, difference) for name, difference in _differences(deployed, new)]
    return [problem for problem in found if problem.difference.misreads or problem.name not in accepted]


def upgraded(deployed: Manifest, new: Design) -> Manifest:
    if deployed.design == new:
        return deployed
    retired = sorted({*deployed.retired, *(_names(deployed.design) - _names(new))})
    return msgspec.structs.replace(deployed, design=new, previous=deployed.design, retired=retired)


def _differences(deployed: Manifest, new: Design) -> Iterator[tuple[str, Difference]]:
    for name in sorted(_names(new).intersection(deployed.retired)):
        yield name, Difference("that name was dropped earlier, and what it stored is stale; choose another", True)
    for name, before in deployed.design.steps.items():
        if name in new.steps:
            yield from ((name, difference) for difference in _step_differences(before, new.steps[name]))
        else:
            yield name, Difference(f"this {before.kind} is gone or renamed, so what it holds would be lost", False)
    known = {f"topic {topic}" for topic in deployed.inputs} | {f"step {name}" for name in deployed.design.steps}
    regroups = {f"step {name}" for name, step in deployed.design.steps.items() if _sends_moves(step)}
    for name, step in new.steps.items():
        already_read = known if step.needs_old_rows else regroups
        if name not in deployed.design.steps and step.upstreams and already_read.intersection(step.upstreams[-1]):
            yield name, Difference(f"this new {step.kind} would know only the table's rows from now on", False)
    for topic, schema in deployed.design.schemas.items():
        if new.schemas.get(topic, schema) != schema:
            from thalweg.core.avro import upgrade_problems

            for why in upgrade_problems(schema, new.schemas[topic], stored=False):
                yield topic, Difference(f"its schema: {why}", False)


def _sends_moves(step: NamedStep) -> bool:
    """Whether the step takes a table's rows to their groups. It never sends again a row that has not changed."""
    return any(part.get("format") in MOVES for parts in step.types.values() for part in parts.values())


def _step_differences(old: NamedStep, new: NamedStep) -> Iterator[Difference]:
    if old.kind != new.kind:
        yield Difference(f"it was a {old.kind} and is now a {new.kind}", True)
        return
    for setting in sorted(old.settings.keys() | new.settings.keys()):
        if (before := old.settings.get(setting)) != (after := new.settings.get(setting)):
            yield Difference(f"its {setting} was {before} and is now {after}", True)
    if old.keyed_by != new.keyed_by:
        # With more inputs beside the old ones, stored keys still mean what they did.
        misreads = not set(old.keyed_by) & set(new.keyed_by)
        yield Difference(f"its keys came from {old.keyed_by} and now come from {new.keyed_by}", misreads)
    elif old.upstreams != new.upstreams:
        yield Difference(f"it was fed by {old.upstreams} and is now fed by {new.upstreams}", False)
    for store, types in old.types.items():
        if store not in new.types:
            yield Difference(f"its state {store!r} is gone or renamed, so it would be lost", False)
        elif types.keys() != new.types[store].keys():
            yield Difference(f"{store!r} held {sorted(types)} and now holds {sorted(new.types[store])}", True)
        else:
            for part, described in types.items():
                yield from differences(described, new.types[store][part], part, is_key=is_key_part(part))


def _names(design: Design) -> set[str]:
    return {*design.steps, *(store for step in design.steps.values() for store in step.types)}


def described_types(plan: Plan, step: Step) -> dict[str, dict[str, dict[str, Any]]]:
    """Describes each codec of a step, by store or repartition topic and then by part."""
    codecs = {store.name: {"key": store.key, **store.holds} for store in step.stores}
    if queue := plan.shuffles.get(step) or step.delivers:
        codecs[str(step.name)] = {"key": queue.key, "value": queue.value}
    return {store: {part: codec.describe() for part, codec in parts.items()} for store, parts in codecs.items()}


def _named_step(plan: Plan, step: Step) -> NamedStep:
    clocked = any(plan.sources[source].processing_time for source in plan.time_sources[step])
    # Rows that wait for delivery mean the same wherever they came from.
    return NamedStep(
        step.kind,
        {**step.settings} | ({} if step.delivers else {"kind of time": "processing" if clocked else "event"}),
        [] if step.delivers else sorted(map(input_name, plan.stage_inputs[step])),
        [sorted(_upstreams(edge)) for edge in step.inputs],
        without(described_types(plan, step), SPELLING),
        bool(step.spec and step.spec.needs_old_rows) or _alone_reads_a_table(plan, step),
    )


def _alone_reads_a_table(plan: Plan, step: Step) -> bool:
    """A table's topic has another reader only in an `as_of` join, which needs the old rows itself."""
    return plan.is_table_topic(step.inputs[0].step) and len(plan.readers[step.inputs[0]]) == 1


def _upstreams(edge: Edge) -> set[str]:
    """Returns the nearest topics and named steps above an edge. Stateless steps between them may come and go."""
    step = edge.step
    if step.name or isinstance(step.role, Source):
        output = step.spec.users_outputs.get(edge.output, edge.output) if step.spec else edge.output
        return {input_name(step) + ("" if edge.output == MAIN else f", output {output}")}
    return {name for above in step.inputs for name in _upstreams(above)}
