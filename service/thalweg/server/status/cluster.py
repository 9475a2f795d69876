"""What Kafka knows about an app: who owns its slots, how far each has come, and where its inputs end."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from thalweg.broker.interface import Broker, Partition, partitions_in
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.key_spelling import sample_keys
from thalweg.runtime.deployment.manifest import read_manifest, recorded_sizing
from thalweg.runtime.deployment.sizing import Sizing, size_plan
from thalweg.runtime.deployment.topics import Layout, TopicNames, manifest_topic
from thalweg.runtime.formats.progress import Progress, last_progress
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.ownership.roster import Roster, read_roster


class ClusterView:
    """Reads an app's owners and progress from Kafka. Each call blocks, for a few `timeout`s at most."""

    def __init__(self, broker: Broker, plan: Plan, timeout: float) -> None:
        self.plan = plan
        self.broker = broker
        self.timeout = timeout
        self.known_layout: Layout | None = None
        self._sampled_layout: Layout | None = None
        self._sizing: Sizing | None = None
        self._manifest_seen: object = None

    def layout(self) -> Layout:
        """Asks afresh, which also tells the client where the partitions' leaders now are."""
        plan, recorded = self.plan, self._recorded_sizing()
        ours = TopicNames(plan.app, recorded.topic_set if recorded else 0)
        names = [ours.slots, ours.progress, *map(ours.read_by, (*plan.sources, *plan.shuffles))]
        topics = self.broker.topics(names, self.timeout)
        if missing := [name for name in names if name not in topics]:
            raise RefusedError(
                f"the topic {missing[0]!r} does not exist, so this code has not yet run as {plan.app!r} on these "
                "brokers. Start it with `thalweg run`"
            )
        self.known_layout = Layout(plan, topics, size_plan(plan, topics, recorded))
        return self.known_layout

    def sampled_layout(self) -> Layout:
        """Returns a layout that can also place keys which hold a schema id."""
        if self._sampled_layout is None:
            layout = self.known_layout or self.layout()
            self._sampled_layout = replace(layout, key_samples=sample_keys(self.broker, self.plan, layout.topics))
        return self._sampled_layout

    def roster(self) -> Roster:
        return read_roster(self.broker, self.known_layout or self.layout(), self.timeout)

    def input_bounds(self) -> dict[Partition, range]:
        """The offsets that each partition of a source or a repartition topic now holds."""
        layout = self.known_layout or self.layout()
        inputs = [partition for slot in range(layout.slots) for partition in layout.inputs(slot)]
        starts, ends = self.broker.start_offsets(inputs, self.timeout), self.broker.end_offsets(inputs, self.timeout)
        return {partition: range(starts[partition], ends[partition]) for partition in inputs}

    def progress(self, slots: Collection[int]) -> dict[int, Progress]:
        """Returns each slot's last committed progress, and leaves out the slots that have never committed."""
        if not slots:
            return {}
        layout = self.known_layout or self.layout()
        logs = [Partition(layout.names.progress, slot) for slot in slots]
        starts = self.broker.start_offsets(logs, self.timeout)
        # The stable ends: a transaction that a dead worker left open must not hold this up.
        ends = self.broker.end_offsets(logs, self.timeout, stable=True)
        with closing(LogReader(self.broker)) as reader:
            return dict(reader.blocking(last_progress(reader, starts, ends), 2 * self.timeout))

    def _recorded_sizing(self) -> Sizing | None:
        """Reads the manifest only when it has changed, since that takes a consumer."""
        found = self.broker.topics([manifest_topic(self.plan.app)], self.timeout)
        seen = found, found and self.broker.end_offsets(partitions_in(found), self.timeout)
        if seen != self._manifest_seen:
            self._sizing = recorded_sizing(read_manifest(self.broker, self.plan.app), self.plan.app)
            self._manifest_seen, self._sampled_layout = seen, None
        return self._sizing
