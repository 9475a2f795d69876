"""Works out a whole import, before any of it is written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from thalweg.broker.interface import Broker, Partition, TopicInfo, partitions_in
from thalweg.cli.faust_import.faust_app import FaustApp
from thalweg.cli.faust_import.findings import CannotImportError, Findings, counted
from thalweg.cli.faust_import.offsets import FaustOffsets, refuse_if_running
from thalweg.cli.faust_import.tables import Conversion, Converted, read_changelog
from thalweg.cli.faust_import.targets import SectionEntry, Target
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.key_spelling import sample_keys
from thalweg.runtime.deployment.manifest import deployed_names
from thalweg.runtime.deployment.sizing import size_plan
from thalweg.runtime.deployment.topics import Layout, input_topics, internal_topics

_EXAMPLES: Final = 10


@dataclass(frozen=True)
class Choices:
    """What the user chose with the command's flags."""

    stores: Mapping[str, str]
    """For Faust tables that go into a store of another name, that name."""
    skip: frozenset[str] = frozenset()
    """The tables, and the topics with unread records, to leave behind."""
    skip_bad_keys: bool = False
    allow_pickle: bool = False
    allow_trimmed: bool = False
    last_read_offsets: bool = False
    """Whether Faust committed the offset of the last record that it read, and not that of the next."""


class ImportPlan:
    """All that an import would write: the stores' entries and the sources' offsets. Making one writes nothing.

    It raises `RefusedError` if there is no point in looking further, and lists other obstacles in `findings`.
    """

    def __init__(
        self, broker: Broker, plan: Plan, faust: FaustApp, choices: Choices, registry: Registry | None, clock: Clock
    ) -> None:
        self._broker, self._plan, self._faust, self._choices, self._registry = broker, plan, faust, choices, registry
        self._clock = clock
        self.findings = Findings()
        self.entries: dict[str, dict[int, list[SectionEntry]]] = {}
        """By store and slot."""
        self.closed: dict[str, int] = {}
        """By window step, the end of the last window that has expired. A record for one is late."""
        self._changelog_ends: dict[Partition, int] = {}
        stores = _stores_by_table(plan, faust, choices)
        refuse_if_running(broker, faust)
        self._layout = _layout(broker, plan)
        _refuse_if_has_run(broker, self._layout)
        self._offsets = FaustOffsets(broker, faust, last_read=choices.last_read_offsets)
        for table, store in stores.items():
            try:
                self._convert(table, store)
            except CannotImportError as error:
                self.findings.problems.append(f"table {table!r}: {error}. To go on without it, give --skip {table}")
        self.findings.notes += [f"table {name!r} is left behind" for name in faust.changelogs if name not in stores]
        if empty := [name for name in plan.stores if name not in stores.values()]:
            self.findings.notes.append(f"nothing is imported into {', '.join(map(repr, empty))}")
        self.offsets = self._offsets.take_over(plan, set(stores.values()), self.findings)
        self._offsets.check_convention(self.findings)
        self._offsets.check_drained(plan, choices.skip, self.findings)

    def refuse_if_stale(self) -> None:
        refuse_if_running(self._broker, self._faust)
        _refuse_if_has_run(self._broker, self._layout)
        ends = self._changelog_ends
        if self._offsets.moved() or (ends and self._broker.end_offsets(ends) != ends):
            raise RefusedError("Faust's tables or offsets changed while they were read. Keep it stopped, and try again")

    def _convert(self, name: str, store: str) -> None:
        if store not in self._plan.stores:
            raise CannotImportError(f"the app has no store of that name; say where it goes with --table {name}=STORE")
        table = self._faust.table(name, allow_pickle=self._choices.allow_pickle)
        target = Target(self._plan, store, table)
        changelog = read_changelog(self._broker, table)
        self._changelog_ends |= changelog.ends
        converted = Conversion(table, changelog, target, self._clock.now()).run(self._layout, self._registry)
        self.entries[store] = converted.entries
        if table.window and converted.first_start is not None:
            self.closed[store] = converted.first_start - table.window.step + table.window.size
        self._report(name, store, converted)
        if changelog.trimmed and not table.window:
            fact = (
                f"table {name!r}: Kafka has deleted the start of its changelog, so keys not written since are missing"
            )
            if self._choices.allow_trimmed:
                self.findings.notes.append(fact)
            else:
                self.findings.problems.append(
                    f"{fact}. Have Faust write every key again if it still holds them, and give --allow-trimmed"
                )
        sources = [self._plan.sources[step] for step in self._plan.time_sources[target.step]]
        if table.window and any(source.event_time or source.processing_time for source in sources):
            self.findings.notes.append(
                f"the windows of {store!r} do not go by the Kafka timestamp. Those of Faust do, unless the table is "
                "relative_to_field or relative_to_now: check that the two agree"
            )

    def _report(self, name: str, store: str, converted: Converted) -> None:
        findings, refused = self.findings, converted.refused
        windows = f", {counted(converted.windows, 'window')}" if converted.windows else ""
        findings.actions.append(f"table {name!r} into store {store!r}: {counted(converted.keys, 'key')}{windows}")
        if converted.expired:
            findings.notes.append(f"table {name!r}: {counted(converted.expired, 'expired window')} left behind")
        if refused:
            fact = f"table {name!r}: {counted(len(refused), 'entry', 'entries')} cannot be carried over"
            shown = refused if len(refused) <= _EXAMPLES else [*refused[:_EXAMPLES], "..."]
            examples = "".join(f"\n    {line}" for line in shown)
            if self._choices.skip_bad_keys:
                findings.notes.append(fact + examples)
            else:
                findings.problems.append(f"{fact}. To go on without, give --skip-bad-keys{examples}")


def _stores_by_table(plan: Plan, faust: FaustApp, choices: Choices) -> dict[str, str]:
    if faust.group == plan.app:
        raise RefusedError(
            f"both apps are named {plan.app!r}, so they would share a consumer group and Faust's offsets would be "
            "overwritten. Give the Topology another name"
        )
    for table, store in choices.stores.items():
        for name, known, what in ((table, faust.changelogs, "Faust table"), (store, plan.stores, "store")):
            if name not in known:
                raise RefusedError(f"--table: there is no {what} {name!r}; there are {sorted(known)}")
    stores = {table: choices.stores.get(table, table) for table in faust.changelogs if table not in choices.skip}
    if len(set(stores.values())) < len(stores):
        raise RefusedError("--table sends two Faust tables into one store; give each its own")
    return stores


def _layout(broker: Broker, plan: Plan) -> Layout:
    """Returns the app's topics as they will be once its internal topics have been made afresh."""
    if not plan.sources:
        raise RefusedError(f"the app {plan.app!r} reads nothing. Give it an input with app.stream(...)")
    needed = {*input_topics(plan), *plan.outputs}
    topics = broker.topics(needed)
    if missing := sorted(needed - topics.keys()):
        raise RefusedError(
            f"missing topics: {', '.join(map(repr, missing))}. Create the app's outputs first, for example with "
            "`thalweg topics APP --create --partitions N`"
        )
    sizing = size_plan(plan, topics)
    planned = {topic.name: TopicInfo("", topic.partitions) for topic in internal_topics(plan, sizing, None)}
    return Layout(plan, planned | topics, sizing, key_samples=sample_keys(broker, plan, topics))


def _refuse_if_has_run(broker: Broker, layout: Layout) -> None:
    """An import replaces all that the app has stored, which is safe only if that is an earlier import."""
    app = layout.plan.app
    inputs = [partition for slot in range(layout.slots) for partition in layout.inputs(slot)]
    sources = [partition for partition in inputs if partition.topic in input_topics(layout.plan)]
    progress = partitions_in(broker.topics([deployed_names(broker, app).progress]))
    # Kafka forgets a group's offsets after a week. An import writes one progress record a slot, and a worker many.
    progressed = bool(progress) and max(broker.end_offsets(progress).values()) > 1
    if progressed or broker.members(app) or broker.committed(app, sources):
        raise RefusedError(
            f"the app {app!r} has already run, and an import would replace its state. Stop it, and run "
            "`thalweg reset` first if that is what you want"
        )
