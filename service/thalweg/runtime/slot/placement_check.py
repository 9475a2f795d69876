"""Stops a source at a record that has arrived in another slot than its key's other rows."""

from thalweg.broker.interface import Partition
from thalweg.broker.partitioner import partition_for
from thalweg.core.batch import Batch
from thalweg.core.errors import ThalwegError
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.growth import REGROUP, remedy_for_growth, unexplained_keys
from thalweg.runtime.deployment.key_sample import misplaced
from thalweg.runtime.deployment.placement import placement_rule
from thalweg.runtime.deployment.sizing import counts_between, keyed_steps
from thalweg.runtime.slot.services import Services


class PlacementCheck:
    """Checks the keys of one source partition. Most have no rule to keep and no key to watch for, and cost nothing."""

    def __init__(self, source: Step, partition: Partition, services: Services) -> None:
        layout = services.layout
        self._source, self._partition, self._plan = source, partition, layout.plan
        self._width, count = layout.widths[source], len(layout.partitions(source))
        self._slot, self._counts = partition.number % self._width, counts_between(self._width, count)
        self._partitioners = layout.partitioners.get(partition.topic, ())
        self._keeps_nulls = layout.plan.sources[source].tombstones
        self._rule = placement_rule(layout, source, services.registry)
        watched = layout.watched.get(partition.topic, ()) if keyed_steps(layout.plan, source) else ()
        self._moved_here = {key for key, number in watched if number == self._slot}

    def check(self, raw: Batch, rows: Batch) -> None:
        """`raw` has the keys as the topic spells them, and `rows` as they are stored."""
        if self._moved_here and not self._moved_here.isdisjoint(raw.keys):
            row = next(row for row, key in enumerate(raw.keys) if key in self._moved_here)
            raise ThalwegError(
                f"{self._record(raw, row)} has a key whose older records lie in another partition, as they do once a "
                "topic has gained partitions. If its count was multiplied, `thalweg reset` may be enough. "
                f"{remedy_for_growth(self._plan, self._source)}. If no key's old and new "
                f"records need to meet, give --accept-change {self._partition.topic}"
            )
        if self._partitioners:
            self._narrow_partitioners(raw)
        if self._rule is None:
            return
        place, number = self._rule.place, self._slot
        if strays := {key for key in set(rows.keys) if key is not None and place(key) != number}:
            row = next(row for row, key in enumerate(rows.keys) if key in strays)
            self._refuse_other_schema(raw.keys[raw.offsets.index(rows.offsets[row])], rows, row)
            raise ThalwegError(
                f"{self._record(rows, row)} has a key that belongs in partition {place(rows.keys[row])}, so it would "
                "miss its other rows. Either the topic has gained partitions since, or its producer does not use "
                "Java's partitioner (in librdkafka, partitioner=murmur2_random) or does not spell keys as thalweg "
                f"does. {remedy_for_growth(self._plan, self._source)}"
            )

    def _narrow_partitioners(self, raw: Batch) -> None:
        """Raises unless one partitioner, under the counts that the topic may have had, puts all the keys here."""
        # A tombstone that the source drops may have been sent to any partition.
        keys = {key for key, value in zip(raw.keys, raw.values, strict=True) if self._keeps_nulls or value is not None}
        strays = {place: misplaced(keys, self._partition.number, place, self._counts) for place in self._partitioners}
        if not (fitting := [place for place, stray in strays.items() if stray is None]):
            record = self._record(raw, max(map(raw.keys.index, strays.values())))
            raise ThalwegError(f"{record} is out of place: {unexplained_keys(self._plan, self._source, self._width)}")
        self._partitioners = fitting

    def _refuse_other_schema(self, written: bytes | None, rows: Batch, row: int) -> None:
        """Raises if the record lies where its own bytes belong, so that its partitioner is not to blame."""
        assert self._rule
        spelling = self._rule.spelling
        if written and not spelling.is_as_stored and partition_for(written, self._width) == self._slot:
            raise ThalwegError(
                f"{self._record(rows, row)} has the key {written!r:.80}, but keys are placed{spelling.name}, which "
                f"gives {spelling.spell(rows.keys[row] or b'')!r:.80}, so it would miss its other rows. If all these "
                "keys have one schema, start the app again, and it will take that from the newest. If not, put "
                f"{REGROUP} on each such topic's stream, and run `thalweg reset`"
            )

    def _record(self, batch: Batch, row: int) -> str:
        topic, number = self._partition
        return f"{self._source.label}: the record at topic {topic!r}, partition {number}, offset {batch.offsets[row]}"
