"""Refuses to move state with code, or onto inputs, that it does not belong to."""

from collections.abc import Mapping

from thalweg.broker.interface import Partition, TopicInfo
from thalweg.core.errors import RefusedError
from thalweg.runtime.deployment.added_settings import setting_problems
from thalweg.runtime.deployment.manifest import Manifest
from thalweg.runtime.deployment.upgrade import Problem, design_of, problems
from thalweg.runtime.formats.progress import InputProgress
from thalweg.runtime.scaling.image import Image, Mover

_ELSEWHERE = "To load the state all the same, say where the inputs resume, with --to"


def refuse_other_code(mover: Mover, manifest: Manifest) -> None:
    """A rescale or a save is not an upgrade: the code must have the steps and the inputs that are deployed."""
    plan, deployed = mover.plan, manifest.design.steps
    found = list(map(str, _problems(mover, manifest)))
    for name, step in design_of(plan).steps.items():
        if name not in deployed or step.types.keys() - deployed[name].types.keys():
            found.append(f"{name!r}: this {step.kind} is new, or has new state")
    new_inputs = {source.topic for source in plan.sources.values()} - manifest.inputs.keys()
    found += [f"{topic!r}: this input is new" for topic in sorted(new_inputs)]
    if found:
        remedy = "Give the code that last ran, or first run this code once"
        raise RefusedError(_listed(f"this is not the code that is deployed as {plan.app!r}:", found, remedy))


def refuse_foreign(mover: Mover, image: Image) -> None:
    """Refuses a snapshot that this code could not take over as an upgrade."""
    plan, manifest = mover.plan, image.manifest
    found = list(map(str, _problems(mover, manifest)))
    if manifest.inputs.keys().isdisjoint(source.topic for source in plan.sources.values()):
        found.append(f"it read {', '.join(map(repr, manifest.inputs))}, and this code reads none of those")
    if found:
        remedy = "Load it with the code that saved it, or with a compatible upgrade of that"
        raise RefusedError(_listed(f"the snapshot of {image.app!r} does not fit this code:", found, remedy))


def refuse_other_inputs(
    mover: Mover, image: Image, topics: Mapping[str, TopicInfo], positions: Mapping[Partition, InputProgress]
) -> None:
    """Refuses a snapshot whose offsets mean nothing in the inputs as they are now."""
    for source in mover.plan.sources.values():
        was, now = image.manifest.inputs.get(source.topic), topics[source.topic]
        if was and not is_same_topic(now, was):
            raise RefusedError(
                f"the topic {source.topic!r} is not the one that the snapshot was taken on: this is another cluster, "
                f"or the topic was deleted and created again. {_ELSEWHERE}"
            )
    if not positions:
        return
    starts, ends = mover.broker.start_offsets(positions), mover.broker.end_offsets(positions)
    for partition, saved in positions.items():
        if not starts[partition] <= saved.offset <= ends[partition]:
            raise RefusedError(
                f"the snapshot stands at offset {saved.offset} of {partition.topic!r} partition {partition.number}, "
                f"which now holds offsets {starts[partition]} to {ends[partition]}, so records would be missed. "
                + _ELSEWHERE
            )


def is_same_topic(now: TopicInfo, was: TopicInfo) -> bool:
    return now.may_be(was) and now.partitions >= was.partitions


def _problems(mover: Mover, manifest: Manifest) -> list[Problem]:
    plan, accepted = mover.plan, mover.settings.accepted_changes
    return [*problems(manifest, design_of(plan), accepted), *setting_problems(mover.broker, plan, manifest, accepted)]


def _listed(heading: str, found: list[str], remedy: str) -> str:
    return "\n".join([heading, *(f"  - {each}" for each in found), remedy])
