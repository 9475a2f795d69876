"""Takes a task's replayed dead letters from the worker's feed, and gives them to its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from thalweg.core.batch import Batch
from thalweg.core.codec import Codec
from thalweg.core.errors import BadRecordError
from thalweg.core.headers import changed
from thalweg.core.serdes import NoCodec
from thalweg.operators.plan import Step
from thalweg.runtime.deployment.sizing import input_name
from thalweg.runtime.formats.progress import InputProgress
from thalweg.runtime.formats.publications import TIME_HEADER, read_time_header
from thalweg.runtime.formats.tickets import Ticket, UnreplayableError
from thalweg.runtime.replay.paths import Way, format_of, gives_present_rows, output_codecs
from thalweg.runtime.slot.dataflow import Dataflow, Replay
from thalweg.runtime.slot.decoding import Decoder
from thalweg.runtime.slot.replay_feed import DealtEntry


class Replayer:
    """Keeps a cursor in the replay log for each of the task's sources and shuffles.

    The cursors are committed with the task's other progress, which is why a letter is taken once. They are not the
    task's own, because an upgrade may join or divide tasks.
    """

    def __init__(
        self, slot: int, inputs: Sequence[Step], saved: Mapping[str, InputProgress], dataflow: Dataflow
    ) -> None:
        self._slot, self._inputs, self._saved, self._dataflow = slot, inputs, saved, dataflow
        self._services = dataflow.services
        self._feed = dataflow.services.replays
        self._moved: dict[str, InputProgress] = {}

    @property
    def is_ready(self) -> bool:
        """Whether `take` has anything to do."""
        if self._feed.prefix is None:
            return False
        cursors = (self._cursor(step).offset for step in self._inputs)
        return any(self._feed.next_entry(cursor) != cursor for cursor in cursors)

    @property
    def has_backlog(self) -> bool:
        """Whether letters are left that were given before the worker started."""
        feed = self._feed
        return bool(feed.backlog_end) and feed.is_readable and self.lowest < (feed.backlog_end or 0)

    @property
    def is_done(self) -> bool:
        """Whether it has taken every letter that the worker knows of."""
        feed = self._feed
        return feed.backlog_end is not None and self.lowest >= max(feed.backlog_end, feed.position)

    @property
    def lowest(self) -> int:
        return min(self._cursor(step).offset for step in self._inputs)

    def progress(self) -> dict[str, InputProgress]:
        return self._moved

    def take(self, limit: int) -> int:
        """Gives up to `limit` letters to their steps, and returns how many."""
        taken = 0
        for step in self._inputs:
            cursor, key = self._cursor(step), self._key(step)
            if not isinstance(entry := self._feed.next_entry(cursor.offset), DealtEntry):
                self._moved[key] = cursor if entry == cursor.offset else InputProgress(entry)
                continue
            tickets = entry.tickets.get((self._slot, step), [])
            done = cursor.rows_done if entry.offset == cursor.offset else 0
            while done < len(tickets) and taken < limit and not self._dataflow.propagating:
                self._give(step, Replay(tickets[done], entry.topic))
                done, taken = done + 1, taken + 1
            self._moved[key] = (
                InputProgress(entry.offset, done) if done < len(tickets) else InputProgress(entry.offset + 1)
            )
        return taken

    def _key(self, step: Step) -> str:
        return f"{self._feed.prefix}{input_name(step)}"

    def _cursor(self, step: Step) -> InputProgress:
        # What lies below the log's start has been taken, perhaps by the slots from before a rescale.
        cursor = self._moved.get(key := self._key(step)) or self._saved.get(key)
        return cursor if cursor and cursor.offset >= self._feed.start else InputProgress(self._feed.start)

    def _give(self, stage_input: Step, replay: Replay) -> None:
        ticket = replay.ticket
        raw = ticket.as_batch(ticket.timestamp if ticket.time is None else ticket.time)
        try:
            way = self._feed.paths.way(ticket)
            if stage_input not in self._services.layout.plan.stage_inputs[_first_step(way)]:
                raise UnreplayableError("the app's steps have changed since it was given. Replay the new letter")
            if way.origin and way.origin.step in self._services.layout.plan.sources:
                raw = ticket.as_batch(ticket.timestamp)
                rows = self._from_source(way.origin.step, ticket, raw)
            else:
                rows = self._from_step(way, raw)
        except Exception as error:
            failure = BadRecordError(str(error)) if isinstance(error, UnreplayableError) else error
            self._services.errors.reject(stage_input, raw, 0, failure, raw, lambda: (ticket, raw), replay.topic)
            return
        if rows:
            self._dataflow.replay(replay, way, rows, raw)

    def _from_source(self, step: Step, ticket: Ticket, raw: Batch) -> Batch:
        """Decodes a record as its source does, except that it moves no watermark."""

        def reject(row: int, error: Exception) -> bool:
            raise error

        source = self._services.layout.plan.sources[step]
        decoder = Decoder(source, self._services.registry)
        rows = decoder.with_usable_timestamps(decoder.decode(raw, self._services.clock.now(), reject))
        if source.follow and rows.headers and (own := rows.headers[0]) and TIME_HEADER in own:
            time, watermark = read_time_header(own[TIME_HEADER])
            rows = replace(
                rows, times=[time], source_watermarks=[watermark], headers=[changed(own, {TIME_HEADER: None})]
            )
        if rows.values[0] is None and not source.tombstones:
            self._services.metrics.count(step, "dropped", 1, "null-value")
            return rows.slice(0, 0)
        return rows if ticket.time is None else replace(rows, times=[ticket.time])

    def _from_step(self, way: Way, raw: Batch) -> Batch:
        plan, first = self._services.layout.plan, _first_step(way)
        if first in plan.shuffles:
            return _decoded(replace(raw, lineage=[0]), plan.shuffles[first].value)
        if way.origin is None:
            codecs, keys = output_codecs(first), first.takes[0].key
            assert codecs
            if (key := raw.keys[0]) is not None:
                key = codecs[0].decode(key) if isinstance(keys, NoCodec) else keys.encode(codecs[0].decode(key))
            return _decoded(raw.with_keys([key]), codecs[1])
        if gives_present_rows(way.origin):
            operator = self._dataflow.runners[first].operator
            assert operator
            return raw.with_values(operator.present_rows(raw))
        codec = format_of(way.paths[0]).value if way.paths else None
        assert isinstance(codec, Codec)
        return _decoded(raw, codec)


def _first_step(way: Way) -> Step:
    if way.origin:
        return way.origin.step
    assert way.paths
    return way.paths[0][0].step


def _decoded(raw: Batch, codec: Codec[Any]) -> Batch:
    return raw.with_values([None if data is None else codec.decode(data) for data in raw.values])
