"""Finds out, before an app first reads a topic, whether the records ahead date from before it grew."""

import logging
from collections.abc import Collection, Mapping
from functools import cached_property
from math import gcd
from typing import Final, NamedTuple

from thalweg.broker.interface import Broker, TopicInfo, partitions_in
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.growth import remedy_for_growth, saved_offsets
from thalweg.runtime.deployment.key_sample import KeySample
from thalweg.runtime.deployment.manifest import Growth, Manifest, names_in
from thalweg.runtime.deployment.sizing import Sizing, input_name, keyed_steps
from thalweg.runtime.formats.topic_io import Offsets

log = logging.getLogger("thalweg")

_WATCHED_BYTES: Final = 32 * 1024


class _Unread(NamedTuple):
    """The beginning of what an app has yet to read of a source."""

    starts: Offsets
    firsts: Offsets
    sample: KeySample


class Survey:
    """Looks at the first unread records of the sources that are new to an app. It writes nothing."""

    def __init__(
        self, broker: Broker, plan: Plan, topics: Mapping[str, TopicInfo], manifest: Manifest, firsts: Offsets | None
    ) -> None:
        """`firsts` are the offsets from which the app is going to read, if they are not in its progress yet."""
        self._broker = broker
        self._plan = plan
        self._topics = topics
        self._manifest = manifest
        self._firsts = firsts
        self._unread: dict[Step, _Unread] = {}

    def former_counts(self, recorded: Sizing | None) -> dict[Step, int]:
        """Returns the count from which each source that has no width yet has grown by multiples, if it has."""
        found = {}
        for step, source in self._plan.sources.items():
            count, growth = self._topics[source.topic].partitions, self._growth(source.topic)
            if count > 1 and not (recorded and input_name(step) in recorded.widths):
                _, firsts, sample = self._look_at(step)
                former = (sample.first_count() or count) if sample.sign_of_growth() else count
                outdated = sample.is_beyond_chance and sample.fits_today()
                if growth and count % growth.topic.partitions == 0 and growth.is_read_from(firsts) and not outdated:
                    former = gcd(former, growth.topic.partitions)
                if former < count:
                    found[step] = former
                    log.info("%s: it holds records from when it had %d partitions", step.label, former)
        return found

    def watched(self, sizing: Sizing, accepted: Collection[str]) -> dict[str, list[tuple[bytes, int]]]:
        """Refuses a source whose keys would meet in two slots, but looks only once. Returns `Manifest.watched`."""
        watched = dict(self._manifest.watched)
        for step, source in self._plan.sources.items():
            name, count = source.topic, self._topics[source.topic].partitions
            if name in accepted:
                watched[name] = []
            if name not in watched and count > 1 and keyed_steps(self._plan, step):
                # Where partitions outnumber slots, every record is checked as it comes.
                watched[name] = self._keys_to_watch(step) if count == sizing.widths[input_name(step)] else []
        for name in (table.source.topic for table in self._plan.global_sources):
            if name not in watched and self._topics[name].partitions > 1:
                watched[name] = []
                self._warn_of_grown_global_table(name)
        return watched

    def _keys_to_watch(self, step: Step) -> list[tuple[bytes, int]]:
        name, sample = self._plan.sources[step].topic, self._look_at(step).sample
        if evidence := self._recorded_evidence(step) or sample.sign_of_growth():
            remedy = remedy_for_growth(self._plan, step)
            if sample.sign_of_growth() and sample.first_count():
                remedy = "Run `thalweg reset`, and each slot will then read all the partitions that share its keys"
            raise RefusedError(
                f"{step.label}: the topic holds records from before it gained partitions ({evidence}), so a key's "
                f"records would not all meet. {remedy}. If no key's old and new records need to meet, give "
                f"--accept-change {name}"
            )
        if spread := sample.spread_key():
            log.warning(
                "%s: the key %.80r lies in partitions %d and %d, and a step that works by key keeps the two apart. "
                "If they should meet, put group_by(...) before it",
                *(step.label, *spread),
            )
        kept, room = [], _WATCHED_BYTES
        for key, _, today in sample.strays():
            if (room := room - len(key) - 8) < 0:
                break
            kept.append((key, today))
        return kept

    def _recorded_evidence(self, step: Step) -> str | None:
        """Tells of the count from before a reset, unless the records that were placed under it will not be read."""
        name, (starts, firsts, sample) = self._plan.sources[step].topic, self._look_at(step)
        # A later start was the user's choice. The record cannot judge it, as the growth may have been noticed late.
        if (growth := self._growth(name)) and firsts == starts and not sample.fits_today():
            old = {each: first for each, first in firsts.items() if each.number < growth.topic.partitions}
            return f"it had {growth.topic.partitions} and now has {len(starts)}" if growth.is_read_from(old) else None
        return None

    def _warn_of_grown_global_table(self, name: str) -> None:
        starts = self._broker.start_offsets(partitions_in({name: self._topics[name]}))
        if (sample := KeySample.take(self._broker, starts, len(starts), nulls=True)).sign_of_growth():
            risk = "a deleted row comes back once Kafka has removed its tombstone"
            log.warning(
                "the topic %r holds rows from before it gained partitions, so in a global table %s. To be safe, write "
                "the current rows to a new topic and read that",
                *(name, risk if sample.first_count() else "a key's older row may take the place of its newer one"),
            )

    def _growth(self, name: str) -> Growth | None:
        growth = self._manifest.grown.get(name)
        return growth if growth and growth.topic.may_be(self._topics[name]) else None

    @cached_property
    def _saved(self) -> Offsets:
        if self._firsts is not None:
            return self._firsts
        return saved_offsets(self._broker, names_in(self._manifest, self._plan.app))

    def _look_at(self, step: Step) -> _Unread:
        if step not in self._unread:
            source = self._plan.sources[step]
            starts = self._broker.start_offsets(partitions_in({source.topic: self._topics[source.topic]}))
            firsts = {} if source.start == "latest" else dict(starts)
            firsts |= {each: max(self._saved[each], starts[each]) for each in starts if each in self._saved}
            sample = KeySample.take(self._broker, firsts, len(starts), nulls=source.tombstones)
            self._unread[step] = _Unread(starts, firsts, sample)
        return self._unread[step]
