"""A reset that keeps some stores, where they would then still be right.

Stores that feed each other are kept together or not at all, as one that starts empty would overwrite or miss the
other's rows. A table that is only looked up stands alone. The progress topic is written on, never deleted, so that
a reset that is cut short loses nothing of what it keeps.
"""

from collections.abc import Collection, Iterable
from uuid import uuid4

from msgspec.structs import replace

from thalweg.broker.interface import Broker, Partition
from thalweg.core.clock import Clock
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.added_settings import added_settings
from thalweg.runtime.deployment.growth import review_growth
from thalweg.runtime.deployment.key_sample import KeySample
from thalweg.runtime.deployment.manifest import Design, Manifest, read_manifest, recorded_sizing, write_manifest
from thalweg.runtime.deployment.replay_log import note_reset
from thalweg.runtime.deployment.reset import resuming_at, stored_topics
from thalweg.runtime.deployment.sizing import size_plan
from thalweg.runtime.deployment.startup import users_topics
from thalweg.runtime.deployment.stored_steps import read_progress, refuse_misfits, step_of
from thalweg.runtime.deployment.topic_settings import configured, create_as_allowed
from thalweg.runtime.deployment.topics import Layout, internal_topics, manifest_topic
from thalweg.runtime.deployment.upgrade import design_of
from thalweg.runtime.formats.frames import unpack
from thalweg.runtime.formats.progress import InputProgress, Progress, input_key, undelivered
from thalweg.runtime.formats.topic_io import Offsets, append, read_range
from thalweg.runtime.settings import Settings


def kept_steps(plan: Plan, stores: Collection[str]) -> list[Step]:
    """Returns the steps of these stores. Raises `RefusedError` if others would have to be kept with them."""
    named = {step_of(plan, store) for store in stores}
    kept, feeding = [step for step in plan.steps if step in named], _feeding(plan)
    for step in kept:
        # A table's topic is not read again if it feeds a kept store, so all its stores are concerned.
        above = {step, *filter(plan.is_table_topic, feeding[step])}
        related = (each for each in plan.steps if each in feeding[step] or not above.isdisjoint(feeding[each]))
        if other := next((each for each in related if each.stores and each not in named), None):
            raise RefusedError(
                f"{other.label} builds on the same rows as {step.label}, so the two would disagree if only one were "
                f"kept. Add --keep {other.stores[0].name}, or keep neither"
            )
    return kept


def _feeding(plan: Plan) -> dict[Step, set[Step]]:
    """Maps each step to all those above it, other than through a table that is only looked up."""
    found: dict[Step, set[Step]] = {}
    for step in plan.steps:
        edges = step.inputs if step.spec and step.spec.needs_old_rows else step.timed_inputs
        found[step] = {above for edge in edges for above in (edge.step, *found[edge.step])}
    return found


class PartialReset:
    """Works out a reset to `offsets` that keeps these steps, or raises `RefusedError`. Only `carry_out` writes."""

    def __init__(self, broker: Broker, plan: Plan, kept: Collection[Step], offsets: Offsets) -> None:
        self._broker, self._plan, self._kept = broker, plan, kept
        self._deployed = deployed = read_manifest(broker, plan.app) or Manifest()
        refuse_misfits(broker, plan, deployed, kept)
        topics = users_topics(broker, plan)
        self._layout = layout = Layout(plan, topics, size_plan(plan, topics, recorded_sizing(deployed, plan.app)))
        review_growth(broker, layout, trusted=topics)  # The slots stay as they are, so only a multiple will do.
        self._saved = read_progress(broker, layout.names, layout.slots)
        feeding = _feeding(plan)
        self._above = {above for step in kept for above in feeding[step]}
        self._stores = [store.name for step in kept for store in step.stores]
        self._staying = self._positions(filter(plan.is_table_topic, self._above))
        self.offsets = {**offsets, **{partition: at.offset for partition, at in self._staying.items()}}
        """Where each source partition resumes."""
        for step in kept:
            self._refuse_if_spoilt(step, feeding[step])
        self._refuse_records_from_before_a_split()
        spared = {manifest_topic(plan.app), layout.names.progress, *map(layout.names.changelog, self._stores)}
        if lost := sorted(spared - broker.topics(spared).keys()):
            raise RefusedError(f"the topic {lost[0]!r} is gone, so its store cannot be kept. Leave out --keep")
        self.doomed = [topic for topic in stored_topics(broker, plan) if topic not in spared]
        """The topics to delete."""

    def has_rows_on_the_way(self) -> bool:
        """Whether rows have yet to reach a kept store, or a destination. A kept store would not send those again."""
        if self._deployed.phase == "rewriting":
            return False
        if any(undelivered(self._layout.names.delivery(step), self._saved.values()) for step in self._plan.targets):
            return True
        shuffles = [step for step in self._plan.shuffles if step in self._above]
        existing = self._broker.topics([self._layout.names.read_by(step) for step in shuffles])
        logs = [log for step in shuffles for log in self._layout.partitions(step) if log.topic in existing]
        starts = self._broker.start_offsets(logs) | {log: at.offset for log, at in self._positions(shuffles).items()}
        return any(
            unpack(value, repr(fetched.partition.topic)).keys
            for fetched in read_range(self._broker, starts, self._broker.end_offsets(logs))
            for value in fetched.records.values
        )

    def carry_out(self, settings: Settings, clock: Clock) -> None:
        broker, plan, layout, deployed = self._broker, self._plan, self._layout, self._deployed
        broker.delete_group(plan.app)  # First, as Kafka refuses it while any instance is live.
        note_reset(broker, plan, clock)
        # From here on no instance can start, and only the kept steps count as deployed.
        steps = {str(step.name): deployed.design.steps[str(step.name)] for step in self._kept}
        manifest = replace(deployed, design=Design(steps), previous=None, phase="rewriting", sizing=layout.sizing)
        write_manifest(broker, plan.app, manifest, clock.now())
        broker.delete_topics(self.doomed)
        internal, given = internal_topics(plan, layout.sizing, settings.replication), settings.topic_config
        create_as_allowed(broker, [configured(topic, given) for topic in internal], given)
        now = clock.now()
        progress = {Partition(layout.names.progress, slot): self._progress(slot, now) for slot in range(layout.slots)}
        append(broker, {log: each.record(now) for log, each in progress.items()})
        topics = broker.topics([topic.name for topic in internal])
        inputs = {source.topic: layout.topics[source.topic] for source in plan.sources.values()}
        # As first seen, which is how growth is known, unless the topic has been made anew.
        inputs |= {name: was for name, was in deployed.inputs.items() if name in inputs and was.may_be(inputs[name])}
        if manifest.generation or not all(topic.has_id for topic in topics.values()):
            # Only a new generation tells old disks from new, and it counts only after a manifest with no inputs.
            write_manifest(broker, plan.app, replace(manifest, inputs={}), clock.now())
            manifest = replace(manifest, generation=uuid4().hex)
        manifest = replace(manifest, design=design_of(plan), added_settings=added_settings(plan), retired=[])
        write_manifest(broker, plan.app, replace(manifest, inputs=inputs, internal=topics, phase="open"), clock.now())

    def _refuse_if_spoilt(self, step: Step, above: Collection[Step]) -> None:
        assert step.spec
        if step.spec.goes_by_watermark and self._deployed.phase in ("closing", "sealed"):
            raise RefusedError(f"a drain has ended time for {step.label}, so its store cannot be kept")
        # Read again, a table of each key's latest row ends as it was.
        bears_replay = step.spec.keeps_latest_rows and not step.spec.goes_by_watermark
        for partition, at in self._positions(each for each in above if each in self._plan.sources).items():
            topic = self._layout.topics[partition.topic]
            if not topic.may_be(self._deployed.inputs.get(partition.topic, topic)):
                raise RefusedError(f"{partition.topic!r} has been made anew, so {step.label} cannot be kept")
            if self.offsets[partition] < at.offset and not bears_replay:
                raise RefusedError(
                    f"{step.label} has taken in {partition.topic!r} partition {partition.number} up to offset "
                    f"{at.offset}, so from offset {self.offsets[partition]} it would take records in twice. Give a "
                    "later --to, or do not keep it"
                )

    def _refuse_records_from_before_a_split(self) -> None:
        """A rescale may have given a key's older and newer partitions to different slots."""
        for step, source in self._plan.sources.items():
            first, width = self._deployed.inputs.get(source.topic), self._layout.widths[step]
            if first and first.partitions < width:
                firsts = {partition: self.offsets[partition] for partition in self._layout.partitions(step)}
                sample = KeySample.take(self._broker, firsts, len(firsts), nulls=source.tombstones)
                if sample.partitioners(first.partitions) and not sample.partitioners(width):
                    merge = f", or first run `thalweg rescale APP --slots {first.partitions} --yes`"
                    raise RefusedError(
                        f"{step.label} would be read again from before it gained partitions, and since a rescale its "
                        "keys' older and newer records go to different slots. Give a later --to, or leave out --keep"
                        + ("" if self._goes_by_time(step) else merge)
                    )

    def _goes_by_time(self, source: Step) -> bool:
        """Whether the slots that read a source have watermarks of their own, which a rescale would not merge."""
        timed = (step for step in self._plan.steps if step.spec and step.spec.goes_by_watermark)
        return any(start in self._layout.alike[source] for step in timed for start in self._plan.stage_inputs[step])

    def _positions(self, inputs: Iterable[Step]) -> dict[Partition, InputProgress]:
        """Returns how far the app has read the partitions of these sources and shuffles."""
        slots = {
            log: log.number % self._layout.widths[step] for step in inputs for log in self._layout.partitions(step)
        }
        found = {log: self._saved[slot].inputs.get(input_key(log, slot)) for log, slot in slots.items()}
        return {log: at for log, at in found.items() if at is not None}

    def _progress(self, slot: int, now: int) -> Progress:
        saved = self._saved[slot]
        inputs = {
            input_key(log, slot): self._staying.get(log) or resuming_at(self._layout, log, self.offsets[log], now)
            for log, step in self._layout.inputs(slot).items()
            if step in self._plan.sources
        }
        # Any other step's watermark would only make the records that are read again late.
        timed = {step.name for step in self._kept if step.spec and step.spec.goes_by_watermark}
        ends = {store: end for store, end in (saved.changelog_ends or {}).items() if store in self._stores}
        steps = {name: at for name, at in saved.steps.items() if name in timed}
        return Progress(inputs, steps, changelog_ends=ends or None)
