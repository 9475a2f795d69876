"""Reads one Faust table from its changelog, and lays it out as one of our stores."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from thalweg.broker.interface import Broker, Partition, partitions_in
from thalweg.cli.faust_import.faust_app import FaustTable
from thalweg.cli.faust_import.findings import CannotImportError
from thalweg.cli.faust_import.targets import SectionEntry, Target
from thalweg.cli.progress import progress_bar
from thalweg.core.codec import Registry
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.topic_io import read_range

_NO_WINDOW: Final = 0


@dataclass
class FaustChangelog:
    """The latest value of each key in a Faust table's changelog, still encoded."""

    ends: dict[Partition, int]
    latest: dict[tuple[int, bytes], bytes]
    """By partition and key."""
    last_write: int
    trimmed: bool
    """Whether Kafka has deleted some of it for its age."""


@dataclass
class Converted:
    """The store entries that a Faust table became, and what to report about them."""

    entries: dict[int, list[SectionEntry]] = field(default_factory=lambda: defaultdict(list))
    """By slot."""
    keys: int = 0
    windows: int = 0
    expired: int = 0
    first_start: int | None = None
    """Windows that start before this are closed with no result, since a part of their rows is lost."""
    refused: list[str] = field(default_factory=list)
    """A sentence for each entry or key that is left out."""


def read_changelog(broker: Broker, table: FaustTable) -> FaustChangelog:
    partitions = partitions_in(broker.topics([table.changelog]))
    if not partitions:
        raise CannotImportError(f"its changelog {table.changelog!r} does not exist; check --brokers and the app's id")
    starts, ends = broker.start_offsets(partitions), broker.end_offsets(partitions)
    if broker.end_offsets(partitions, stable=True) != ends:
        raise CannotImportError("its changelog has an open transaction; wait until that has timed out")
    changelog = FaustChangelog(ends, {}, 0, any(starts.values()))
    with progress_bar(f"Reading {table.name}", sum(ends.values()) - sum(starts.values())) as bar:
        for fetched in read_range(broker, starts, ends):
            for key, value in zip(fetched.records.keys, fetched.records.values, strict=True):
                place = fetched.partition.number, key or b""
                if value is None:
                    changelog.latest.pop(place, None)
                else:
                    changelog.latest[place] = value
            changelog.last_write = max(changelog.last_write, *fetched.records.timestamps)
            bar.update(len(fetched.offsets))
    return changelog


class Conversion:
    """Turns one Faust table's changelog into the entries of its target store, each in its key's slot."""

    def __init__(self, table: FaustTable, changelog: FaustChangelog, target: Target, now: int) -> None:
        self._table, self._changelog, self._target = table, changelog, target
        self._result = Converted()
        self._expired_starts: set[int] = set()
        self._oldest_start: int | None = None
        if (window := table.window) and window.expires:
            # Faust expires windows by the clock, but only while it runs. Kafka goes on after that.
            cutoff = (now if changelog.trimmed else changelog.last_write) - window.expires
            self._oldest_start = cutoff - cutoff % window.step - window.size + window.step

    def run(self, layout: Layout, registry: Registry | None) -> Converted:
        result, target, plan = self._result, self._target, layout.plan
        entry_step = plan.stage_inputs[target.step][0]
        slot_of = layout.placement(entry_step, registry)
        # Behind a group_by, records follow their key. Straight from a topic, they stay where Faust saw them.
        stays = (
            self._table.follows_input
            and all(step in plan.sources for step in plan.stage_inputs[target.step])
            and len(self._changelog.ends) == layout.widths[entry_step]
        )
        found = self._by_key()
        first_start = result.first_start = self._first_start({start for each in found.values() for start in each})
        for key, windows in found.items():
            slot = slot_of(key)
            try:
                result.entries[slot] += self._entries(key, windows, slot if stays else None, first_start)
            except CannotImportError as error:
                result.refused.append(f"key {target.spec.key.decode(key)!r:.80}: {error}")
            else:
                result.keys += 1
                result.windows += len(windows) if self._table.window else 0
        if first_start is not None:
            for entries in filter(None, result.entries.values()):
                entries.append(target.cursor_entry(first_start))
        return result

    def _first_start(self, kept: set[int]) -> int | None:
        """Returns the start of the first window after those that Faust counted and that are no longer known."""
        window = self._table.window
        if window and self._changelog.trimmed and kept:
            return min(kept) if self._oldest_start is None else self._oldest_start
        return max(self._expired_starts) + window.step if window and self._expired_starts else None

    def _entries(
        self, key: bytes, windows: dict[int, list[tuple[int, Any]]], slot: int | None, first_start: int | None
    ) -> list[SectionEntry]:
        partitions = sorted({partition for values in windows.values() for partition, _ in values})
        if any(len(values) > 1 for values in windows.values()):
            raise CannotImportError(f"Faust holds several values for it, in partitions {partitions}, and none is whole")
        if slot is not None and partitions != [slot]:
            raise CannotImportError(
                f"Faust met it in partition {partitions}, but a record with this key belongs in {slot}; "
                "put group_by(...) before the step"
            )
        values = {start: value for start, [(_, value)] in windows.items()}
        if self._table.window:
            return self._target.window_entries(key, values, first_start)
        return [self._target.plain_entry(key, values[_NO_WINDOW])]

    def _by_key(self) -> dict[bytes, dict[int, list[tuple[int, Any]]]]:
        """Returns, by stored key and window start, each partition that has a value, with that value."""
        found: dict[bytes, dict[int, list[tuple[int, Any]]]] = {}
        for (partition, raw_key), raw_value in self._changelog.latest.items():
            try:
                for key, start, value in self._decoded(raw_key, raw_value):
                    found.setdefault(key, {}).setdefault(start, []).append((partition, value))
            except CannotImportError as error:
                self._result.refused.append(f"key {raw_key!r:.80} in partition {partition}: {error}")
        return found

    def _decoded(self, raw_key: bytes, raw_value: bytes) -> Iterator[tuple[bytes, int, Any]]:
        """Yields an entry's key, window start and value, unless the value is `None` or the window has expired."""
        table = self._table
        key, start = _loaded(table.key.codec.loads, raw_key), _NO_WINDOW
        if table.window:
            match key:
                case [key, [int() | float() as seconds, _]] if round(seconds * 1000) % table.window.step == 0:
                    start = round(seconds * 1000)
                case _:
                    raise CannotImportError("it is not a key and one of the table's windows")
            if self._oldest_start is not None and start < self._oldest_start:
                self._result.expired += 1
                self._expired_starts.add(start)
                return
        if (value := _loaded(table.value.codec.loads, raw_value)) is not None:
            yield self._target.key(key), start, self._target.value(value)


def _loaded(loads: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        return loads(data)
    except Exception:
        raise CannotImportError(
            f"{data!r:.60} is not in the table's codec; if the table holds bytes, say so in its key_type or value_type"
        ) from None
