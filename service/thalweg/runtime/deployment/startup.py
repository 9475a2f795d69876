"""Checks the cluster and creates the app's topics, once, before a worker joins its group."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Final, NamedTuple
from uuid import uuid4

import msgspec

from thalweg.broker.errors import MissingTopicError, RejectedError, UnavailableError
from thalweg.broker.interface import Broker, NewTopic, Partition, TopicInfo
from thalweg.broker.limits import TopicLimits
from thalweg.broker.partitioner import Partitioner
from thalweg.core.clock import Clock
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.added_settings import added_settings, setting_problems
from thalweg.runtime.deployment.growth import first_counts, grown_inputs, refuse_uneven_global_tables, review_growth
from thalweg.runtime.deployment.key_spelling import sample_keys
from thalweg.runtime.deployment.manifest import Manifest, Phase, read_manifest, recorded_sizing, write_manifest
from thalweg.runtime.deployment.placement import review_stored_keys
from thalweg.runtime.deployment.requests import note_start
from thalweg.runtime.deployment.sizing import Sizing, size_plan
from thalweg.runtime.deployment.stale_rows import refuse_lost_deletions
from thalweg.runtime.deployment.survey import Survey
from thalweg.runtime.deployment.topic_changes import DOUBT, MISSING_PATIENCE, TopicGoneError, first_change
from thalweg.runtime.deployment.topic_settings import configured, create_as_allowed, unsafe_setting
from thalweg.runtime.deployment.topics import (
    FOR_EVER,
    TOMBSTONE_RETENTION,
    Layout,
    TopicNames,
    dead_letter_topics,
    input_topics,
    internal_topics,
    new_dead_letter_topics,
    retention_of,
    tombstone_life,
)
from thalweg.runtime.deployment.upgrade import design_of, problems, upgraded
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.settings import Settings

log = logging.getLogger("thalweg")

_RETRY_AFTER: Final = 2.0


class Review(NamedTuple):
    """What a start would find and create."""

    stored: Manifest | None
    manifest: Manifest
    """The manifest as it will be under this code, except that its topics are not yet brought up to date."""
    sizing: Sizing
    internal: list[NewTopic]
    existing: Collection[str]
    theirs: dict[str, TopicInfo]
    """The user's topics, with the partitions that were reviewed. Any that they gain later are a worker's to notice."""
    partitioners: dict[str, Sequence[Partitioner]]


def users_topics(broker: Broker, plan: Plan) -> dict[str, TopicInfo]:
    """Returns the app's inputs and outputs as they are. It refuses if one is missing."""
    if not plan.sources:
        raise RefusedError(f"the app {plan.app!r} reads nothing. Give it an input with app.stream(...)")
    theirs = [*input_topics(plan), *plan.outputs]
    topics = broker.topics(theirs)
    if missing := sorted(set(theirs) - topics.keys()):
        advice = (
            f"missing topics: {', '.join(map(repr, missing))}. Create them, for example with "
            "`thalweg topics APP --create --partitions N`"
        )
        deployed = read_manifest(broker, plan.app)
        if deployed and deployed.inputs.keys() >= set(missing):
            raise TopicGoneError(missing[0], advice)
        raise RefusedError(advice)
    return topics


def review(
    broker: Broker,
    plan: Plan,
    settings: Settings,
    *,
    thorough: bool = False,
    seeding: bool = False,
    firsts: Offsets | None = None,
) -> Review:
    """Refuses a start that would go wrong. It writes nothing.

    A `thorough` review reads changelogs of any size. One for `seeding` comes before the app's offsets are stored,
    and allows for sources that have grown only if it is given those offsets as `firsts`.
    """
    theirs = users_topics(broker, plan)
    stored = read_manifest(broker, plan.app)
    deployed = stored or Manifest()
    if not settings.moving:
        refuse_move(plan.app, deployed)
    _refuse_phase(plan.app, deployed.phase, settings.drain)
    manifest = _taken_over(broker, plan, deployed, settings.accepted_changes)
    recorded, survey = recorded_sizing(stored, plan.app), Survey(broker, plan, theirs, deployed, firsts)
    sizing = size_plan(plan, theirs, recorded, {} if seeding and firsts is None else survey.former_counts(recorded))
    internal, names = internal_topics(plan, sizing, settings.replication), TopicNames(plan.app, sizing.topic_set)
    durable = [*(source.topic for source in plan.sources.values()), *(topic.name for topic in internal)]
    found, known = broker.topics(durable), deployed.inputs | deployed.internal
    before = {name: known[name] for name in durable if name in known}
    if change := first_change(plan, before, found):
        gone = before.keys() - found.keys()
        raise TopicGoneError(min(gone), change) if gone else RefusedError(change)
    if stored is None and names.progress in found:
        _refuse_state_without_manifest(broker, names, found[names.progress].partitions)
    _refuse_other_counts(internal, found)
    if seeding:
        return Review(stored, manifest, sizing, internal, found.keys(), theirs, {})
    layout, accepted = Layout(plan, theirs, sizing, split=deployed.split), settings.accepted_changes
    refuse_uneven_global_tables(plan, deployed.global_inputs, theirs, accepted)
    counts = {name: theirs[name].partitions for name in input_topics(plan)}
    trusted = {name: count for name, count in counts.items() if name in accepted or deployed.trusted.get(name) == count}
    partitioners = review_growth(broker, layout, trusted)
    placed = review_stored_keys(broker, layout, deployed.placed, thorough=thorough)
    manifest = msgspec.structs.replace(
        manifest, placed=placed, watched=survey.watched(sizing, accepted), trusted=trusted
    )
    return Review(stored, manifest, sizing, internal, found.keys(), theirs, partitioners)


def prepare(
    broker: Broker,
    plan: Plan,
    settings: Settings,
    clock: Clock,
    first_phase: Phase = "open",
    firsts: Offsets | None = None,
) -> Layout:
    """Reviews the start, then creates the internal topics and brings the manifest up to date."""
    seeding = first_phase == "rewriting"
    stored, manifest, sizing, internal, existing, theirs, partitioners = review(
        broker, plan, settings, seeding=seeding, firsts=firsts
    )
    dead_letters, given = new_dead_letter_topics(plan, settings.replication), settings.topic_config
    wanted = [topic for topic in (*internal, *dead_letters) if not stored or topic.name not in existing]
    create_as_allowed(broker, [configured(topic, given) for topic in wanted], given)
    if not (stored and stored.inputs) and read_manifest(broker, plan.app) != stored:
        # A broker was wrong to say that there is none, or another instance was first.
        return prepare(broker, plan, settings, clock, first_phase, firsts)
    topics = theirs | broker.topics([topic.name for topic in (*internal, *dead_letters)])
    if lost := sorted({topic.name for topic in internal} - topics.keys()):
        raise UnavailableError(f"a broker no longer lists the topic {lost[0]!r}")
    tombstone_retention = _check_configs(broker, internal, given)
    tombstone_lives = _tombstone_lives(broker, plan)
    if not seeding:
        # A table that was loaded before its topic grew is not loaded again.
        loaded = (name for name, was in manifest.inputs.items() if name in theirs and was != theirs[name])
        surveyed = {*(stored.watched if stored else ()), *loaded, *settings.accepted_changes}
        refuse_lost_deletions(
            broker, Layout(plan, topics, sizing, tombstone_lives=tombstone_lives), surveyed, clock.now()
        )
    manifest = msgspec.structs.replace(
        manifest,
        inputs=_with_inputs(manifest.inputs, plan, topics),
        sizing=sizing,
        grown=manifest.grown | grown_inputs(broker, msgspec.structs.replace(manifest, inputs={})),
        global_inputs={table.source.topic: topics[table.source.topic] for table in plan.global_sources},
        internal=manifest.internal | {topic.name: topics[topic.name] for topic in internal},
        phase=manifest.phase if manifest.inputs else first_phase,
    )
    if not manifest.generation and not all(topic.has_id for topic in topics.values()):
        write_manifest(broker, plan.app, msgspec.structs.replace(manifest, generation=uuid4().hex), clock.now())
        # Of several that were drawn at once, the one that counts is written again below, for compaction to keep.
        manifest = msgspec.structs.replace(
            manifest, generation=(read_manifest(broker, plan.app) or manifest).generation
        )
    if manifest != stored:
        write_manifest(broker, plan.app, manifest, clock.now())
    configs = _output_configs(broker, plan)
    retention = {topic: age for topic, config in configs.items() if (age := retention_of(config)) is not None}
    limits = {topic: TopicLimits.of(configs[topic]) if topic in configs else None for topic in _written_topics(plan)}
    return Layout(
        plan,
        topics,
        sizing,
        retention,
        tombstone_retention,
        manifest.phase == "closing",
        limits,
        tombstone_lives=tombstone_lives,
        watched=manifest.watched,
        generation=manifest.generation,
        partitioners=partitioners,
        first_counts=first_counts(manifest),
        split=manifest.split,
        key_samples=sample_keys(broker, plan, topics),
    )


def prepare_patiently(
    broker: Broker, plan: Plan, settings: Settings, clock: Clock, missing_patience: float = MISSING_PATIENCE
) -> Layout:
    """Prepares a worker's start, however long Kafka takes. Each part of that may be done twice."""
    believe_at = None
    while True:
        try:
            layout = prepare(broker, plan, settings, clock)
            note_start(broker, plan.app, clock.now())
            return layout
        except TopicGoneError as error:
            if believe_at is None:
                believe_at = clock.elapsed() + missing_patience
                log.warning(DOUBT, error.topic, missing_patience)
            if clock.elapsed() >= believe_at:
                raise
            clock.sleep(_RETRY_AFTER)
        except (UnavailableError, MissingTopicError) as error:
            log.warning("waiting for Kafka before the app can start: %s", error)
            clock.sleep(_RETRY_AFTER)


def _with_inputs(known: Mapping[str, TopicInfo], plan: Plan, topics: Mapping[str, TopicInfo]) -> dict[str, TopicInfo]:
    """Adds the plan's sources. A known one keeps its first partition count, but may have gained an id."""
    now = {source.topic: topics[source.topic] for source in plan.sources.values()}
    return {**known, **{name: TopicInfo(topic.id, known.get(name, topic).partitions) for name, topic in now.items()}}


def refuse_move(app: str, manifest: Manifest) -> None:
    if manifest.moves.under_way == "load":
        raise RefusedError(f"a snapshot is being loaded into {app!r}, or that was cut short. Wait, or load it again")
    if manifest.moves.under_way and (sizing := recorded_sizing(manifest, app)):
        raise RefusedError(
            f"a rescale of {app!r} is under way, or was cut short. Wait for it, or run it again. To give it up, run "
            f"`thalweg rescale APP --slots {sizing.slots} --yes`"
        )


def _refuse_phase(app: str, phase: Phase, drain: bool) -> None:
    if phase == "rewriting":
        raise RefusedError(f"a reset or an import of {app!r} is under way, or was cut short. Run it again")
    if phase == "sealed" or (phase == "closing" and not drain):
        finish = "Finish that with --drain, or run" if phase == "closing" else "Run"
        raise RefusedError(
            f"the app {app!r} is sealed: a drain closed its windows, so every new record would be late. "
            f"{finish} `thalweg reset` to start again"
        )


def _taken_over(broker: Broker, plan: Plan, deployed: Manifest, accepted: Collection[str]) -> Manifest:
    design = design_of(plan)
    changed = list(setting_problems(broker, plan, deployed, accepted))
    if not (found := problems(deployed, design, accepted) + changed):
        return msgspec.structs.replace(upgraded(deployed, design), added_settings=added_settings(plan))
    if design == deployed.previous and not changed and broker.members(plan.app):
        log.warning("newer code has been deployed as %r; running beside it, as in a rolling upgrade", plan.app)
        return deployed
    remedy = "Undo the change, or run `thalweg reset` to compute everything again from the inputs"
    if any(problem.difference.misreads for problem in found):
        remedy += ". To start just one step empty, give it a new name and pass --accept-change with its old one"
    raise RefusedError(
        "\n".join(
            [
                f"this code cannot take over the state of {plan.app!r}:",
                *(f"  - {problem}" for problem in found),
                remedy,
            ]
        )
    )


def _refuse_state_without_manifest(broker: Broker, names: TopicNames, slots: int) -> None:
    app, ends = names.app, broker.end_offsets([Partition(names.progress, slot) for slot in range(slots)])
    # Another instance may have been first by a moment, but it writes the manifest before any progress.
    if any(ends.values()) and read_manifest(broker, app) is None:
        raise RefusedError(
            f"the app {app!r} has state, but its manifest is gone, so nothing says what that state means. "
            "Run `thalweg reset`"
        )


def _refuse_other_counts(wanted: list[NewTopic], found: Mapping[str, TopicInfo]) -> None:
    for topic in wanted:
        if topic.name in found and found[topic.name].partitions != topic.partitions:
            raise RefusedError(
                f"this code needs {topic.partitions} partitions in {topic.name!r}, which has "
                f"{found[topic.name].partitions}. Give the inputs the partition counts that they had, or run "
                "`thalweg reset`"
            )


def _check_configs(broker: Broker, internal: list[NewTopic], given: Mapping[str, str]) -> int:
    """Refuses settings under which Kafka would delete state, and returns the shortest life of a tombstone."""
    lives = []
    for topic in filter(lambda topic: topic.config, internal):
        actual = broker.topic_config(topic.name)
        if unsafe := unsafe_setting(topic, actual):
            raise RefusedError(unsafe)
        if other := [key for key, value in given.items() if value and actual.get(key, value) != value]:
            log.warning("%r keeps its own %s, as --topic-config applies only to new topics", topic.name, other[0])
        if topic.config["cleanup.policy"] == "compact":
            lives.append(tombstone_life(actual, TOMBSTONE_RETENTION))
    return min(lives)


def _tombstone_lives(broker: Broker, plan: Plan) -> dict[str, int]:
    tables = [source for step, source in plan.sources.items() if source.tombstones and plan.tables_of(step)]
    lives = {}
    for source in (*tables, *(table.source for table in plan.global_sources)):
        try:
            config = broker.topic_config(source.topic)
        except MissingTopicError:
            raise
        except RejectedError:
            log.info("without DescribeConfigs on %r, its tombstones are taken to be short-lived", source.topic)
            config = {"cleanup.policy": "compact"}
        if "compact" in config.get("cleanup.policy", "") and (life := tombstone_life(config, 0)) < FOR_EVER:
            lives[source.topic] = life
    return lives


def _written_topics(plan: Plan) -> list[str]:
    return sorted({*plan.outputs, *dead_letter_topics(plan)})


def _output_configs(broker: Broker, plan: Plan) -> dict[str, dict[str, str]]:
    configs = {}
    for topic in _written_topics(plan):
        # The right to read a topic's settings is not demanded. A worker without it learns from what is refused.
        with suppress(RejectedError):
            configs[topic] = broker.topic_config(topic)
    return configs
