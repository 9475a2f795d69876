"""The manifest, which records in `<app>.manifest` what is deployed under an app's name."""

from contextlib import suppress
from typing import Any, Final, Literal, TypeAlias

import msgspec

from thalweg.broker.interface import Broker, Partition, Records, TopicInfo
from thalweg.core.errors import FormatError
from thalweg.runtime.deployment.sizing import Sizing
from thalweg.runtime.deployment.topics import TopicNames, manifest_topic
from thalweg.runtime.formats.envelope import Envelope
from thalweg.runtime.formats.topic_io import Offsets, append, read_range

StepSettings: TypeAlias = dict[str, int | str | bool | None]
Phase: TypeAlias = Literal["open", "closing", "sealed", "rewriting"]
"""An app is `closing` during a drain's last part, `sealed` after it, and `rewriting` during a reset or an import."""

MoveKind: TypeAlias = Literal["rescale", "load"]


class NamedStep(msgspec.Struct):
    """What the manifest records of a step that stores or repartitions rows."""

    kind: str
    settings: StepSettings
    keyed_by: list[str]
    """The topics and shuffles that its keys come from."""
    upstreams: list[list[str]]
    """The nearest topics and named steps above each of its inputs."""
    types: dict[str, dict[str, dict[str, Any]]]
    """The description of each codec, by store or repartition topic and then by part."""
    needs_old_rows: bool = False
    """Whether it builds on the whole of a table, and so cannot be added once that has been read."""


class Design(msgspec.Struct):
    """The facts about one version of an app's code that give its stored data their meaning."""

    steps: dict[str, NamedStep] = {}
    schemas: dict[str, dict[str, Any]] = {}
    """The schema of each Avro topic."""


class Growth(msgspec.Struct):
    """An input that has gained partitions. A source is noted at a reset, and a global table at the next start."""

    topic: TopicInfo
    """The topic as it was before."""
    ends: list[int]
    """Where its partitions ended when this was noted. No later record was placed by the old count."""

    def is_read_from(self, firsts: Offsets) -> bool:
        """Whether reading from these offsets may meet a record that the old count placed."""
        ends = dict(enumerate(self.ends))
        return any(first < ends.get(partition.number, 0) for partition, first in firsts.items())


class Moves(msgspec.Struct):
    """How far a rescale, or the load of a snapshot, has come."""

    under_way: MoveKind | None = None
    """While it is set, no instance may start."""
    token: str = ""
    """Tells the command that began the latest move from all others."""
    next_set: int = 0
    """No set of topics is used twice, even if it was never finished."""
    leftovers: list[str] = []
    """The topics to delete once no move is under way. They are in `Manifest.internal` too."""


class Manifest(msgspec.Struct):
    """The design that is deployed, the topics that its state depends on, and the app's phase."""

    design: Design = msgspec.field(default_factory=Design)
    previous: Design | None = None
    """The design before this one. Its code may still start while other instances run, as in a rolling upgrade."""
    retired: list[str] = []
    """The names of the steps and stores that upgrades have dropped."""
    inputs: dict[str, TopicInfo] = {}
    internal: dict[str, TopicInfo] = {}
    """This and `inputs` hold every topic that progress and state have referred to since the last reset.

    Each is as it was first seen, so an input may have gained partitions since.
    """
    phase: Phase = "open"
    added_settings: dict[str, StepSettings] = {}
    """Each step's `Step.added_settings`. Release 0.1.0 drops this field when it writes the manifest."""
    grown: dict[str, Growth] = {}
    """By topic. This alone outlives a reset."""
    watched: dict[str, list[tuple[bytes, int]]] = {}
    """For each topic that has been surveyed for growth, keys with a partition in which they would prove it."""
    placed: list[str] = []
    """The sources whose keys the deployed code needs in Java's partitions."""
    generation: str = ""
    """Stands in for topic ids on a cluster that has none. It is drawn at the first start after each reset."""
    trusted: dict[str, int] = {}
    """For each input whose keys the user has vouched for with --accept-change, the partitions that it then had."""
    global_inputs: dict[str, TopicInfo] = {}
    """The topics of the global tables, as they were at the last start."""
    sizing: Sizing | None = None
    """Read it with `recorded_sizing`, since release 0.1.0 drops this field."""
    moves: Moves = msgspec.field(default_factory=Moves)
    split: list[str] = []
    """The sources whose state a rescale has dealt out by Java's partitioner, which their records must now follow."""

    def record(self, now: int) -> Records:
        return Records([b"manifest"], [MANIFEST.encode(self, version=self.version)], [now])

    @property
    def version(self) -> int:
        """The oldest format that says all this. Release 0.1.0 knows only 1, and gives each partition a slot."""
        if self.moves.under_way or self.split:
            return 2
        if self.sizing is None:
            return 1
        widths = self.sizing.widths
        as_wide = (widths.get(f"topic {name}") in (None, topic.partitions) for name, topic in self.inputs.items())
        return 1 if all(as_wide) and not self.sizing.topic_set else 2


MANIFEST: Final = Envelope("manifest", 1, Manifest, newest=2)


def recorded_sizing(manifest: Manifest | None, app: str) -> Sizing | None:
    """Returns the size of a deployed app. In a manifest of release 0.1.0, that follows from its topics."""
    if manifest is None or manifest.sizing is not None:
        return manifest.sizing if manifest else None
    if not manifest.inputs or (slots := manifest.internal.get((names := TopicNames(app)).slots)) is None:
        return None
    widths = {f"topic {name}": topic.partitions for name, topic in manifest.inputs.items()}
    for name in (*manifest.design.steps, *manifest.retired):
        if repartition := manifest.internal.get(names.repartition(name)):
            widths[f"step {name}"] = repartition.partitions
    return Sizing(slots.partitions, widths)


def names_in(manifest: Manifest | None, app: str) -> TopicNames:
    return TopicNames(app, manifest.sizing.topic_set if manifest and manifest.sizing else 0)


def deployed_names(broker: Broker, app: str) -> TopicNames:
    """Returns the names of the internal topics that the app now uses, or that its first start would create."""
    return names_in(read_manifest(broker, app), app)


def read_manifest(broker: Broker, app: str) -> Manifest | None:
    partition = Partition(manifest_topic(app), 0)
    if not broker.topics([partition.topic]):
        return None
    fetched = list(read_range(broker, broker.start_offsets([partition]), broker.end_offsets([partition])))
    values = [value for each in fetched for value in each.records.values]
    if not values:
        return None
    manifest = MANIFEST.decode(values[-1], repr(partition.topic))
    if all(topic.has_id for topic in manifest.internal.values()) or not manifest.inputs:
        return manifest
    # Instances that start together each draw a generation, and release 0.1.0 drops it. The first since a reset counts.
    generation = manifest.generation
    with suppress(FormatError):
        for value in reversed(values[:-1]):
            if not (earlier := MANIFEST.decode(value, repr(partition.topic))).inputs:
                break
            generation = earlier.generation or generation
    return msgspec.structs.replace(manifest, generation=generation)


def write_manifest(broker: Broker, app: str, manifest: Manifest, now: int) -> None:
    append(broker, {Partition(manifest_topic(app), 0): manifest.record(now)})


def set_phase(broker: Broker, app: str, phase: Phase, now: int) -> None:
    manifest = read_manifest(broker, app) or Manifest()
    write_manifest(broker, app, msgspec.structs.replace(manifest, phase=phase), now)
