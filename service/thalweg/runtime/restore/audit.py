"""Checks a restored slot's stores against what the slot is about to assume of them."""

import logging
from collections.abc import Generator
from typing import Final, NamedTuple

from thalweg.broker.interface import Fetched, Partition
from thalweg.core.codec import SerdeContext
from thalweg.core.errors import OutageError, ThalwegError
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.placement import PlacementRule, placement_rule
from thalweg.runtime.deployment.sizing import counts_between
from thalweg.runtime.deployment.stale_rows import has_old_gap
from thalweg.runtime.formats.progress import InputProgress, Progress, input_key
from thalweg.runtime.formats.topic_io import LogReader
from thalweg.runtime.restore.bounds import LogBounds
from thalweg.runtime.slot.services import Services
from thalweg.state.stores import Stores

log = logging.getLogger("thalweg")

_ROWS_AT_ONCE: Final = 500
_PAUSE_EVERY: Final = 2000
_KEYS_IN_MEMORY: Final = 8 * 2**20
_BYTES_A_KEY: Final = 100
_SHOWN: Final = 10


class _Doubt(NamedTuple):
    """A table's source that may have lost tombstones before the slot had read them."""

    source: Step
    partition: Partition
    added: list[int]
    """The partitions among those that the topic has gained. Their keys' records in older ones prove nothing."""


class StoreAudit:
    """The checks of one slot. Each is a generator that pauses often, as the rest of a restore does."""

    def __init__(self, slot: int, services: Services, logs: LogReader) -> None:
        self.checked = 0
        """How many entries and records it has looked at."""
        self._slot = slot
        self._services = services
        self._layout = services.layout
        self._logs = logs

    def placement(self, stores: Stores, progress: Progress) -> Generator[None, None, dict[str, str]]:
        """Raises if a stored key breaks a rule that the slot was not known to keep. Returns `Progress.placed`."""
        placed = {}
        for partition, step in self._layout.inputs(self._slot).items():
            if partition.number == self._slot and (rule := placement_rule(self._layout, step, self._services.registry)):
                # A shuffle of which nothing is recorded has placed its own keys, unless a join decided for it.
                assumed = "murmur2" if step in self._layout.plan.shuffles else None
                if progress.placed.get(partition.topic, assumed) != rule.name:
                    yield from self._check_keys(stores, rule)
                if rule.name != assumed:
                    placed[partition.topic] = rule.name
        return placed

    def deletions(self, stores: Stores, progress: Progress, bounds: LogBounds) -> Generator[None, None, None]:
        """Raises if a table holds a row whose tombstone Kafka removed before the slot had read it."""
        layout = self._layout
        doubts: dict[Step, _Doubt] = {}
        for partition, step in layout.inputs(self._slot).items():
            saved, life = progress.inputs[input_key(partition, self._slot)], layout.tombstone_lives.get(partition.topic)
            if life is None or step not in layout.plan.sources or saved.offset >= bounds.ends[partition]:
                continue
            # Half the tombstones' life, so that they also outlast the catching up.
            before, is_added = self._services.clock.now() - life // 2, partition.number != self._slot
            # Even at its start, an added partition may have deleted rows that came from an older one.
            overdue = saved.written_at <= before and (saved.offset or is_added)
            if overdue and (yield from self._has_gap(partition, saved, bounds)):
                doubt = doubts.setdefault(step, _Doubt(step, partition, []))
                if is_added and (yield from has_old_gap(self._logs, partition, saved.offset, bounds.ends, before)):
                    doubt.added.append(partition.number)
        for step, doubt in doubts.items():
            for table in layout.plan.tables_of(step):
                yield from self._check_rows(stores, table, doubt, bounds)

    def _check_keys(self, stores: Stores, rule: PlacementRule) -> Generator[None, None, None]:
        for store, sections in rule.stores.items():
            for section in sections:
                for page in stores.pages(store, section.number, _ROWS_AT_ONCE):
                    for entry, value in page:
                        if (key := rule.stray_in(section, self._slot, entry, value)) is not None:
                            raise ThalwegError(rule.complaint(store, self._slot, key))
                    yield from self._count(len(page))

    def _count(self, rows: int) -> Generator[None, None, None]:
        before, self.checked = self.checked, self.checked + rows
        if before // _PAUSE_EVERY < self.checked // _PAUSE_EVERY:
            yield

    def _has_gap(self, partition: Partition, saved: InputProgress, bounds: LogBounds) -> Generator[None, None, bool]:
        """Returns whether an unread offset holds no record. If none is empty, nothing was compacted."""
        expected = saved.offset
        for fetched in self._logs.read({partition: expected}, bounds.ends):
            if fetched is None:
                yield
                continue
            self.checked += len(fetched.offsets)
            if (expected := expected + len(fetched.offsets)) != fetched.offsets[-1] + 1:
                self._logs.cancel([partition])
                return True
        return expected < bounds.ends[partition]

    def _check_rows(self, stores: Stores, table: Step, doubt: _Doubt, bounds: LogBounds) -> Generator[None, None, None]:
        """Compaction keeps a record of every key that is not deleted, so each row's key must still be in the topic."""
        assert table.spec
        keys: set[bytes] = set()
        size, store = 0, str(table.name)
        for page in stores.pages(store, 0, _ROWS_AT_ONCE):
            keys.update(table.spec.live_keys(page))
            size += sum(len(key) + _BYTES_A_KEY for key, _ in page)
            if size > _KEYS_IN_MEMORY:
                yield from self._look_for(keys, store, doubt, bounds)
                keys, size = set(), 0
            yield from self._count(len(page))
        if keys:
            yield from self._look_for(keys, store, doubt, bounds)

    def _look_for(self, keys: set[bytes], store: str, doubt: _Doubt, bounds: LogBounds) -> Generator[None, None, None]:
        source, partition, added = doubt
        codec = self._layout.plan.sources[source].key
        on_topic = codec.on_topic(SerdeContext(partition.topic, "key", self._services.registry))
        starts = {each: bounds.starts[each] for each, step in self._layout.inputs(self._slot).items() if step is source}
        for fetched in self._logs.read(starts, bounds.ends):
            if fetched is None:
                yield
                continue
            self.checked += len(fetched.offsets)
            if codec.verbatim:
                keys.difference_update(self._current_keys(fetched, doubt))
            else:
                for key in self._current_keys(fetched, doubt):
                    try:
                        keys.discard(codec.encode(on_topic.decode(key)))
                    except OutageError:
                        raise
                    except Exception:
                        continue  # A key that does not decode is in no table.
        if not keys:
            return
        shown = ", ".join(f"{codec.decode(key)!r:.80}" for key in sorted(keys)[:_SHOWN])
        where = f"that are gone from {partition.topic!r} partition {partition.number}"
        otherwise = "run `thalweg reset` to load the table again"
        if added and partition.topic in self._layout.partitioners:
            where = f"that have no record in {partition.topic!r} from after it gained partitions"
            otherwise = f"give --accept-change {partition.topic} if none was deleted"
        found = (
            f"the table {store!r} holds keys {where}: {shown}{', ...' if len(keys) > _SHOWN else ''}. The app fell "
            "further behind than the topic's delete.retention.ms, so Kafka may have removed their tombstones unread. "
            f"Raise that setting. Then send a tombstone or a new row for each key, or {otherwise}"
        )
        if bounds.starts[partition] and not self._layout.tombstone_lives[partition.topic]:
            # The topic's settings are unknown, and it may only have deleted the rows for their age.
            log.warning("%s. If the topic is not compacted, no row was deleted", found)
        elif self._layout.first_counts.get(partition.topic, self._slot + 1) <= self._slot:
            # A rescale has brought it rows that were last written to another slot's partition.
            log.warning("%s. If they were last written before the topic grew, they were not deleted", found)
        else:
            raise ThalwegError(found)

    def _current_keys(self, fetched: Fetched, doubt: _Doubt) -> set[bytes]:
        """Leaves out the keys that may have moved on from here to a partition that has lost their tombstones."""
        keys, layout = {key for key in fetched.records.keys if key is not None}, self._layout
        if later := {number for number in doubt.added if number > fetched.partition.number}:
            counts = counts_between(layout.widths[doubt.source], count := len(layout.partitions(doubt.source)))
            for place in layout.partitioners.get(fetched.partition.topic, ()):
                keys = {key for key in keys if later.isdisjoint(place(key, count) % each for each in counts)}
        return keys
