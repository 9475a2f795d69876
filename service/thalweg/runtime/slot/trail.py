"""Follows rows through the steps of a task, so that a dead letter can say which way its row did not go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import msgspec

from thalweg.core.batch import Batch
from thalweg.core.errors import BadRecordError
from thalweg.core.serdes import NoCodec
from thalweg.core.verify import checked_encoder
from thalweg.operators.plan import Edge, Step
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.formats.tickets import EncodedRow, Ticket, UnreplayableError
from thalweg.runtime.replay.paths import (
    BY_HAND,
    Hop,
    Path,
    Paths,
    digest,
    end_name,
    format_of,
    gives_present_rows,
    is_fan_out,
    is_rerun,
    output_codecs,
    serde_kind,
)

NOT_A_RECORD: Final = (
    "what failed is not a record that the step could take again, but a timer, a window's merge, a table's view, a "
    f"join's pair, or a record that had partly gone on. Send what is missing as a new record. {BY_HAND}"
)
_NO_ITEM: Final = (
    "its replay was for one item of this step's, which the function no longer gives. Replay the new letter with the "
    "function as it was, or send what is missing as a new record"
)


class Receiver(NamedTuple):
    """A step that takes one of another's outputs."""

    hop: Hop
    receive: Callable[[Batch, int], None]


@dataclass(slots=True)
class Guide:
    """Keeps a replayed row to some paths, and to one item of each `flat_map`. It has what is left of both."""

    paths: Sequence[Path]
    items: Sequence[str]
    has_found_item: bool = False

    def pick(self, batch: Batch) -> Batch:
        """Returns the first row that is the next item, unless that has come before. Equal items are all alike."""
        rows = (row for row, item in enumerate(batch.values) if digest(item) == self.items[0])
        if self.has_found_item or (row := next(rows, None)) is None:
            return batch.slice(0, 0)
        self.has_found_item = True
        return batch.take([row])

    def give_up_item(self) -> None:
        """For a `flat_map` that has failed, and so has made a letter already."""
        self.has_found_item = True


@dataclass(slots=True)
class _Emission:
    """A call of `emit` that is under way."""

    edge: Edge
    batch: Batch
    parents: Sequence[int] | None
    """If the rows were numbered anew here, the numbers that they had."""
    hop: Hop | None = None
    guide: Guide | None = None
    """These two are for the reader that has the batch now."""

    def turn_to(self, hop: Hop, guide: Guide | None) -> None:
        self.hop, self.guide = hop, guide


class Trail:
    """Passes a task's batches from step to step, as `StepRunner.emit` does alone in an app with no dead letters.

    Rows are numbered wherever new ones appear, and keep their numbers in `Batch.lineage`. Since steps call each other
    directly, a failed row's whole history is in the calls that are under way.
    """

    def __init__(
        self, layout: Layout, paths: Paths, slot: int, reject: Callable[[Step, Batch, int, Exception], None]
    ) -> None:
        self._whole_guide: Guide | None = None
        self._guide: Guide | None = None
        """What is left of that, for the step that has the row now."""
        self._layout, self._paths, self._slot, self._reject = layout, paths, slot, reject
        self._numbering = {step for step in layout.plan.steps if not is_rerun(step) or is_fan_out(step)}
        self._emissions: list[_Emission] = []
        self._numbered = 0

    def keep_to(self, guide: Guide | None) -> None:
        """Restricts what is emitted from now on, or with `None` ends that."""
        self._whole_guide = self._guide = guide

    def emit(self, edge: Edge, batch: Batch, readers: Sequence[Receiver]) -> None:
        guide, parents = self._guide, None
        items = guide.items if guide else ()
        if guide and items and is_fan_out(edge.step):
            if not (batch := guide.pick(batch)):
                return
            items = items[1:]
        if edge.step in self._numbering:
            # No number is used twice, so that a row from an earlier batch is not taken for one of these.
            first, self._numbered = self._numbered, self._numbered + len(batch)
            parents, batch = batch.lineage, replace(batch, lineage=range(first, self._numbered))
        self._emissions.append(emission := _Emission(edge, batch, parents))
        try:
            for hop, receive in readers:
                rests = [path[1:] for path in guide.paths if path[0] == hop] if guide else [()]
                if rests:
                    self._guide = next_guide = Guide(rests, items) if rests[0] else None
                    emission.turn_to(hop, next_guide)
                    receive(batch, hop.port)
                    if next_guide and items and is_fan_out(hop.step) and not next_guide.has_found_item:
                        self._reject(hop.step, batch, 0, BadRecordError(_NO_ITEM))
        finally:
            self._emissions.pop()
            self._guide = guide

    def ticket(self, step: Step, batch: Batch, row: int, as_read: Batch | None) -> tuple[Ticket, Batch | None]:
        """Returns the ticket for a row that a step rejects, and the input that its letter is to be made from."""
        try:
            return self._ticket(step, batch, row, as_read)
        except UnreplayableError as error:
            return Ticket(self._layout.plan.app, refusal=str(error)), as_read

    def undelivered(self, step: Step, row: Batch) -> tuple[Ticket, Batch]:
        """Does what `ticket` does, for an encoded row that a destination has refused, long after it left the task."""
        assert step.delivers
        ticket, hop = self._about(step, row, 0), Hop(step, 0)
        if not step.delivers.row_type.is_table:
            serde = serde_kind(step.delivers.value)
            return msgspec.structs.replace(ticket, end=end_name(hop), serde=serde, row=EncodedRow.of(row, 0)), row
        path: Path = (hop,)
        while is_rerun((origin := path[0].step.inputs[0]).step):
            path = (Hop(origin.step, 0), *path)
        return self._paths.addressed(ticket, origin, [path]), row

    def _ticket(self, step: Step, batch: Batch, row: int, as_read: Batch | None) -> tuple[Ticket, Batch | None]:
        history = self._history(step, batch.lineage[row] if batch.lineage else None)
        (first, at), (last, _) = history[0], history[-1]
        origin, route = first.edge, tuple(emission.hop for emission, _ in history if emission.hop)
        self._paths.refuse_stale(origin)
        items = [digest(each.batch.values[there]) for each, there in history if is_fan_out(each.edge.step)]
        paths = self._paths.through(route)
        if (whole := self._whole_guide) and first is self._emissions[0]:
            paths = [path for path in paths if path in whole.paths]
        if guide := last.guide:
            guide.give_up_item()
            items += guide.items
        ticket = msgspec.structs.replace(self._about(origin.step, first.batch, at), items=items)
        ticket = self._paths.addressed(ticket, origin, paths)
        if origin.step.spec:
            return self._with_row(ticket, history, route), as_read
        assert as_read
        read_at = first.parents[at] if first.parents else as_read.offsets.index(ticket.offset)
        return msgspec.structs.replace(ticket, timestamp=as_read.times[read_at]), as_read.take([read_at])

    def _history(self, step: Step, number: int | None) -> list[tuple[_Emission, int]]:
        """Returns each emission from the row's origin to the step, with the row's place in its batch."""
        emissions = list(self._emissions)
        if emissions and emissions[-1].edge.step is step:
            # An internal topic refuses a row while the step before it is emitting, and that step is blamed.
            own = emissions.pop()
            if own.parents and number is not None and step.spec and step.spec.keeps_nothing and own.batch.lineage:
                number = own.parents[own.batch.lineage.index(number)]
        history: list[tuple[_Emission, int]] = []
        reader = step
        for emission in reversed(emissions if step.spec and step.spec.takes_back else ()):
            numbers = emission.batch.lineage or ()
            if number is None or number not in numbers or not emission.hop or emission.hop.step is not reader:
                break
            history.insert(0, (emission, at := numbers.index(number)))
            if not is_rerun(reader := emission.edge.step):
                return history
            number = emission.parents[at] if emission.parents else number
        raise UnreplayableError(NOT_A_RECORD)

    def _about(self, step: Step, batch: Batch, row: int) -> Ticket:
        return Ticket(
            self._layout.plan.app,
            slot=self._slot,
            width=self._layout.widths[step],
            time=batch.times[row],
            source_watermark=batch.source_watermarks[row],
            source=batch.sources[row],
            offset=batch.offsets[row],
        )

    def _with_row(self, ticket: Ticket, history: list[tuple[_Emission, int]], route: Path) -> Ticket:
        """Encodes a row that a step with state has made, which cannot be made a second time."""
        (first, at), (last, last_at) = history[0], history[-1]
        row, codec = EncodedRow.of(first.batch, at), format_of(route).value
        if gives_present_rows(first.edge):
            return msgspec.structs.replace(ticket, row=msgspec.structs.replace(row, value=None))
        try:
            if isinstance(codec, NoCodec):
                if not (codecs := output_codecs(step := route[-1].step)):
                    raise UnreplayableError(
                        f"it is a result of {first.edge.step.label}, which has no serde. Give it one with .typed(...) "
                        f"for later letters, and send what is missing as a new record. {BY_HAND}"
                    )
                ticket = msgspec.structs.replace(self._about(step, last.batch, last_at), end=end_name(route[-1]))
                row, codec, keys = EncodedRow.of(last.batch, last_at), codecs[1], step.takes[0].key
                if row.key is not None:
                    key = row.key if isinstance(keys, NoCodec) else keys.decode(row.key)
                    row = msgspec.structs.replace(row, key=checked_encoder(codecs[0])(key))
            value = None if row.value is None else checked_encoder(codec)(row.value)
        except UnreplayableError:
            raise
        except Exception:  # A user's serde may raise anything.
            raise UnreplayableError(
                f"it is a result of {first.edge.step.label} that its serde cannot store. Correct its type, and send "
                f"what is missing as a new record. {BY_HAND}"
            ) from None
        return msgspec.structs.replace(ticket, serde=serde_kind(codec), row=msgspec.structs.replace(row, value=value))
