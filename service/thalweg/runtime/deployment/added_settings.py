"""Checks the settings that release 0.1.0 did not record, such as the TTL of a processor's state.

They are kept beside the design and not in it, because that release refuses a design with a setting that it lacks.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Final

from thalweg.broker.interface import Broker, Partition
from thalweg.core.codec import SPELLING
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.manifest import Manifest, StepSettings, names_in
from thalweg.runtime.deployment.type_changes import Described, Difference, is_key_part
from thalweg.runtime.deployment.upgrade import Problem, described_types
from thalweg.runtime.formats.topic_io import read_range
from thalweg.state.stores import changelog_key

log = logging.getLogger("thalweg")

_TAIL: Final = 200
_SPELLING_OF: Final = "spelling of"
_RESPELT: Final = (
    ", so stored keys would not be found. A Faust model that has moved keeps its old name with "
    '`class Model(faust.Record, namespace="OLD.NAME")`'
)


def added_settings(plan: Plan) -> dict[str, StepSettings]:
    found = {step.name: {**step.added_settings, **_key_spellings(plan, step)} for step in plan.steps if step.name}
    return {name: settings for name, settings in found.items() if settings}


def setting_problems(broker: Broker, plan: Plan, deployed: Manifest, accepted: Collection[str]) -> Iterator[Problem]:
    settings = added_settings(plan)
    for step in plan.steps:
        name = step.name or ""
        if name not in settings or name not in deployed.design.steps:
            continue
        if (recorded := deployed.added_settings.get(name)) is None:
            if step.added_settings and name not in accepted:
                yield from _contradictions(broker, plan, step, deployed)
            continue
        # A setting that only one side has belongs to a state that came or went, which the design shows.
        for setting, after in settings[name].items():
            if (before := recorded.get(setting, after)) != after:
                hint = _RESPELT if setting.startswith(_SPELLING_OF) else ""
                yield Problem(name, Difference(f"its {setting} was {before} and is now {after}{hint}", True))


def _key_spellings(plan: Plan, step: Step) -> StepSettings:
    return {
        f"{_SPELLING_OF} the {part} in {store!r}": spelt
        for store, parts in described_types(plan, step).items()
        for part, described in parts.items()
        if is_key_part(part) and (spelt := ", ".join(_spellings(described)))
    }


def _spellings(described: Described) -> Iterator[str]:
    if SPELLING in described:
        yield described[SPELLING]
    for part in described.get("parts", ()):
        yield from _spellings(part)


def _contradictions(broker: Broker, plan: Plan, step: Step, deployed: Manifest) -> Iterator[Problem]:
    """With no record to go by, the newest stored entries show what they can of the deployed code's settings."""
    assert step.spec
    name, changelog = str(step.name), names_in(deployed, plan.app).changelog
    for store in step.stores:
        was, now = deployed.design.steps[name].types.get(store.name, {}), store.holds
        check = step.spec.entry_check(store.name)
        if check is not None and was.keys() - {"key"} == now.keys():
            found = filter(None, map(partial(_judged, check), _newest_entries(broker, changelog(store.name))))
            if words := next(found, None):
                yield Problem(name, Difference(words, False))
    settings = ", ".join(f"{setting} {value}" for setting, value in step.added_settings.items())
    log.info("%s: the manifest lacks its settings, so they are taken to have been as now: %s", step.label, settings)


def _judged(check: Callable[[bytes], str | None], entry: bytes) -> str | None:
    try:
        return check(entry)
    except Exception:  # It shows nothing of the settings. The step names it, with a remedy, when it reads it.
        return None


def _newest_entries(broker: Broker, changelog: str) -> list[bytes]:
    """Returns the value that was last written to section 0 in each partition, where that is near the end."""
    partitions = [
        Partition(changelog, n) for found in broker.topics([changelog]).values() for n in range(found.partitions)
    ]
    if not partitions:
        return []
    ends, starts = broker.end_offsets(partitions, stable=True), broker.start_offsets(partitions)
    prefix, newest = changelog_key(0, b""), {}
    for fetched in read_range(broker, {each: max(starts[each], ends[each] - _TAIL) for each in partitions}, ends):
        for key, value in zip(fetched.records.keys, fetched.records.values, strict=True):
            if key and value and key.startswith(prefix):
                newest[fetched.partition] = value
    return list(newest.values())
