"""Which inputs must have each key in one particular slot, and whether the state that is stored agrees."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from thalweg.broker.interface import Broker, Partition
from thalweg.core.codec import Registry
from thalweg.core.errors import RefusedError
from thalweg.operators.operator import Section
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.growth import REGROUP
from thalweg.runtime.deployment.key_spelling import KeySpelling
from thalweg.runtime.deployment.sizing import keyed_steps
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.topic_io import read_range
from thalweg.state.stores import changelog_key

_QUICK_TO_READ: Final = 100_000


@dataclass(frozen=True)
class PlacementRule:
    """Says in which slot each key of one input must lie."""

    spelling: KeySpelling
    start: Step
    place: Callable[[bytes], int]
    stores: dict[str, list[Section[Any]]]
    """The sections that hold entries by these keys, by the name of their store."""

    @property
    def name(self) -> str:
        """What a slot's progress records, once its stores are known to keep the rule."""
        return f"murmur2{self.spelling.name}"

    def stray_in(self, section: Section[Any], slot: int, entry: bytes, value: bytes) -> bytes | None:
        """Returns a user's key in a store's entry that does not belong in this slot."""
        assert section.user_keys
        try:
            keys = list(section.user_keys(entry, section.codec.decode(value)))
        except Exception:
            return None  # The step that reads the entry knows better what to say.
        return next((key for key in keys if key is not None and self.place(key) != slot), None)

    def complaint(self, store: str, slot: int, key: bytes) -> str:
        found = (
            f"the store {store!r} holds the key {key!r:.80} in partition {slot}, and this code looks for it in "
            f"partition {self.place(key)}, so a join or a query would miss it. "
        )
        if self.start.name:
            return found + "Undo the change to the joins, or run `thalweg reset`"
        return found + (
            f"The producer of {self.start.label} uses another partitioner or spells keys differently, or the topic has "
            "gained partitions. Undo the change; or move the rows to where their keys belong, with "
            f"{REGROUP} on the topic's stream or on the table's to_stream(), and run `thalweg reset`"
        )


def placement_rule(layout: Layout, start: Step, registry: Registry | None) -> PlacementRule | None:
    """Returns the rule for a source or a shuffle. A source has none unless rows must be found by their key alone."""
    plan = layout.plan
    if layout.widths[start] == 1:
        return None
    spelling = layout.key_spelling(start, registry)
    keyed = keyed_steps(plan, start)
    queried = any(store.name in plan.exposed for step in keyed for store in step.stores)
    hashed = keyed and (not spelling.is_as_stored or layout.names.read_by(start) in layout.split)
    if start in plan.sources and not (len(layout.alike[start]) > 1 or queried or hashed):
        return None
    stores = {
        store: [section for section in sections if section.user_keys]
        for step in keyed
        if step.spec
        for store, sections in step.spec.sections().items()
    }
    return PlacementRule(spelling, start, layout.placement(start, registry), stores)


def review_stored_keys(broker: Broker, layout: Layout, known: Collection[str], *, thorough: bool) -> list[str]:
    """Refuses code that needs stored keys elsewhere than they are. Returns the sources whose keys it needs placed.

    It skips those in `known`, and unless it is `thorough`, changelogs that would hold up a start. Each slot still
    checks its own disk, so this only brings the refusal forward, to before anything is written.
    """
    placed = []
    for step, source in layout.plan.sources.items():
        rule = None
        with suppress(RefusedError):  # Keys that need a registry are checked from their first record on.
            rule = placement_rule(layout, step, None)
        if rule is None:
            continue
        placed.append(source.topic)
        if source.topic not in known:
            for store in rule.stores:
                for slot, key in _strays(broker, layout, rule, store, thorough=thorough):
                    raise RefusedError(
                        f"this code cannot take over the state of {layout.plan.app!r}: "
                        + rule.complaint(store, slot, key)
                    )
    return placed


def _strays(
    broker: Broker, layout: Layout, rule: PlacementRule, store: str, *, thorough: bool
) -> Iterator[tuple[int, bytes]]:
    if not broker.topics([topic := layout.names.changelog(store)]):
        return
    partitions = [Partition(topic, slot) for slot in range(layout.widths[rule.start])]
    starts, ends = broker.start_offsets(partitions), broker.end_offsets(partitions, stable=True)
    size = sum(ends.values()) - sum(starts.values())
    if not size or (size > _QUICK_TO_READ and not thorough):
        return
    sections = {changelog_key(section.number, b""): section for section in rule.stores[store]}
    strays: dict[tuple[int, bytes], bytes] = {}
    for fetched in read_range(broker, starts, ends):
        slot = fetched.partition.number
        for entry, value in zip(fetched.records.keys, fetched.records.values, strict=True):
            if entry and (section := sections.get(entry[:2])):
                if value is None or (key := rule.stray_in(section, slot, entry[2:], value)) is None:
                    strays.pop((slot, entry), None)
                elif len(strays) < _QUICK_TO_READ:
                    strays[slot, entry] = key
    yield from ((slot, key) for (slot, _), key in strays.items())
