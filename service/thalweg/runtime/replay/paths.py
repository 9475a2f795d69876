"""The ways that a row takes through steps that keep nothing, in words that outlast a change to those steps.

A replayed row enters again at its *origin*, and is run through today's steps on just the paths that it missed. A path
ends at the first step that keeps or writes what it gets. So the fix may add, remove or move any step in between.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain
from typing import Any, Final, NamedTuple, TypeAlias

import msgspec

from thalweg.core.codec import Codec
from thalweg.core.serdes import NoCodec
from thalweg.operators.operator import LATE, MAIN
from thalweg.operators.plan import Edge, Plan, RowFormat, Shuffle, Step
from thalweg.runtime.deployment.sizing import input_name
from thalweg.runtime.formats.tickets import Share, Ticket, UnreplayableError

BY_HAND: Final = "Or repair the results by hand, or compute them again with `thalweg reset`"
_OLD_SHAPE: Final = f"Replay it with code that has the old shape, and change the shape afterwards. {BY_HAND}"


class Hop(NamedTuple):
    """A step, and the input by which a row enters it."""

    step: Step
    port: int


Path: TypeAlias = tuple[Hop, ...]


@dataclass(frozen=True)
class Way:
    """Where today's code takes a ticket's row."""

    stage_input: Step
    origin: Edge | None
    """`None` if the row goes straight to the one step of its one path."""
    paths: Sequence[Path] | None
    """`None` stands for all."""


class Paths:
    """Puts a plan's paths into a ticket's words, and finds them again."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._origins = {self.origin_name(edge): edge for edge in plan.readers if not is_rerun(edge.step)}
        self._origins |= {input_name(step): Edge(step) for step in (*plan.sources, *plan.shuffles)}
        self._by_end: dict[Edge, dict[str, list[Path]]] = {}

    def origin_name(self, edge: Edge) -> str:
        step, output = edge
        name = input_name(step) if step.name or not step.spec else f"{step.kind} {self._plan.identity(step)}"
        users = step.spec.users_outputs if step.spec else {}
        return name if output == MAIN else f"{name} output {'late' if output == LATE else users.get(output, output)}"

    def through(self, route: Path) -> list[Path]:
        """Returns the paths that a row has missed if it failed at the end of this route."""
        fan_outs = sum(is_fan_out(hop.step) for hop in route[:-1])
        paths = chain(*self._ends_from(route[0].step.inputs[route[0].port]).values())
        return [path for path in paths if path[: len(route)] == route or _is_alternative(path, route, fan_outs)]

    def addressed(self, ticket: Ticket, origin: Edge, chosen: Collection[Path]) -> Ticket:
        """Returns the ticket for a row that has missed these paths."""
        by_end = self._ends_from(origin)
        missed: dict[str, Share | None] = {}
        for end, paths in by_end.items():
            if numbers := [number for number, path in enumerate(paths) if path in chosen]:
                missed[end] = None if len(numbers) == len(paths) else Share(numbers, len(paths))
        others = [end for end in by_end if end not in missed]
        return msgspec.structs.replace(ticket, origin=self.origin_name(origin), missed=missed, others=others)

    def way(self, ticket: Ticket) -> Way:
        """Raises `UnreplayableError` unless this plan can take the row exactly where it did not get."""
        plan = self._plan
        if ticket.app != plan.app:
            raise UnreplayableError(f"it is a letter of the app {ticket.app!r}. Replay the topic with that app too")
        if ticket.refusal:
            raise UnreplayableError(ticket.refusal)
        if ticket.end:
            return self._straight_way(ticket)
        if (origin := self._origins.get(ticket.origin)) is None:
            raise UnreplayableError(f"its row came from {ticket.origin}, which the app no longer has. {_OLD_SHAPE}")
        self.refuse_stale(origin)
        stage_input = plan.stage_inputs[origin.step][0]
        if ticket.missed is None:
            return Way(stage_input, origin, None)
        paths = self._missed_paths(origin, ticket.missed)
        if any(sum(is_fan_out(hop.step) for hop in path) < len(ticket.items) for path in paths):
            raise UnreplayableError(f"its row was one item of a flat_map that the app no longer has. {_OLD_SHAPE}")
        # The fix may send the row to somewhere new, by another output of a `branch` or a `route`.
        new = (each for end, each in self._ends_from(origin).items() if end not in (*ticket.missed, *ticket.others))
        paths += [path for path in chain(*new) if any(_is_alternative(path, old, len(ticket.items)) for old in paths)]
        if ticket.serde:
            _refuse_other_serde(ticket, format_of(paths[0]).value)
        return Way(stage_input, origin, paths)

    def refuse_stale(self, origin: Edge) -> None:
        """Refuses rows of which only each key's last counts, since the replay would undo any that came after."""
        step = origin.step
        if self._plan.is_table_topic(step):
            raise UnreplayableError(
                "it is a row of a table, and would replace any newer one. Send the key's present row to the table's "
                "topic again"
            )
        formats = (reader.takes[port] for reader, port in self._plan.readers.get(origin, ()) if reader.takes)
        is_message = isinstance(step.role, Shuffle) and not step.role.carries_records
        if is_message or (any(each.are_updates for each in formats) and not gives_present_rows(origin)):
            raise UnreplayableError(
                "it is an update of a table or of a window, and would undo any later one. The key's next update takes "
                f"its place. {BY_HAND}"
            )

    def _missed_paths(self, origin: Edge, missed: dict[str, Share | None]) -> list[Path]:
        by_end, paths = self._ends_from(origin), []
        for end in filter(by_end.__contains__, missed):
            if (share := missed[end]) and (
                share.of != len(by_end[end]) or not set(share.numbers) <= set(range(share.of))
            ):
                raise UnreplayableError(
                    f"it failed on one of {share.of} branches to {end}, and there are now {len(by_end[end])}. "
                    f"{_OLD_SHAPE}"
                )
            paths += [by_end[end][number] for number in share.numbers] if share else by_end[end]
        if not paths:
            raise UnreplayableError(
                f"it was on its way from {self.origin_name(origin)} to {' and '.join(missed)}, and no step takes it "
                f"there any more. {_OLD_SHAPE}"
            )
        return paths

    def _straight_way(self, ticket: Ticket) -> Way:
        for step in self._plan.steps:
            if (codecs := output_codecs(step)) and end_name(Hop(step, 0)) == ticket.end:
                _refuse_other_serde(ticket, codecs[1])
                return Way(self._plan.stage_inputs[step][0], None, [(Hop(step, 0),)])
        raise UnreplayableError(f"it is a result for {ticket.end}, which the app no longer has. {_OLD_SHAPE}")

    def _ends_from(self, origin: Edge) -> dict[str, list[Path]]:
        if origin not in self._by_end:
            by_end = self._by_end[origin] = {}
            for path in self._from(origin):
                by_end.setdefault(end_name(path[-1]), []).append(path)
        return self._by_end[origin]

    def _from(self, edge: Edge) -> list[Path]:
        paths: list[Path] = []
        for step, port in self._plan.readers.get(edge, ()):
            if not is_rerun(step):
                paths.append((Hop(step, port),))
            elif port not in step.table_ports:
                outputs = sorted({output for output, _ in self._plan.downstream(step)})
                rests = [rest for output in outputs for rest in self._from(Edge(step, output))]
                paths += [(Hop(step, port), *rest) for rest in rests or [()]]
        return paths


def is_rerun(step: Step) -> bool:
    """Whether a replayed row may pass through the step a second time."""
    return step.spec is not None and step.spec.keeps_nothing and step.name is None


def is_fan_out(step: Step) -> bool:
    return step.spec is not None and step.spec.fans_out


def gives_present_rows(origin: Edge) -> bool:
    """Whether a replay passes on the key's present row, in place of the change that failed."""
    return origin.output == MAIN and origin.step.spec is not None and origin.step.spec.emits_changes


def end_name(hop: Hop) -> str:
    step, port = hop
    if step.writes:
        return f"topic {step.writes.topic}"
    return (f"step {step.name}" if step.name else f"a {step.kind}") + (f" input {port}" if port else "")


def output_codecs(step: Step) -> tuple[Codec[Any], Codec[Any]] | None:
    """Returns the codecs of the keys and the values that a step writes or delivers, if it does."""
    output = step.writes or step.delivers
    return (output.key, output.value) if output else None


def format_of(path: Path) -> RowFormat:
    """Returns the format of rows at a path's start. A step that the plan itself has put in does not know it."""
    return next(step.takes[port] for step, port in path if step.takes)


def serde_kind(codec: Codec[Any]) -> str:
    return str(codec.describe()["format"])


def digest(item: object) -> str:
    """Returns what tells an item from the others of its `flat_map`, and is the same in every process."""
    try:
        data = msgspec.json.encode([type(item).__name__, item], enc_hook=_fields_or_repr, order="deterministic")
    except Exception:
        data = ascii(item).encode()
    return blake2b(data, digest_size=12).hexdigest()


def _is_alternative(path: Path, other: Path, fan_outs: int) -> bool:
    """Whether the paths part at two outputs of a step, of which a row takes one, after at least so many fan-outs."""
    for at, (mine, theirs) in enumerate(zip(path, other, strict=False)):
        if mine != theirs:
            is_choice = mine.step.inputs[mine.port] != theirs.step.inputs[theirs.port]
            return is_choice and sum(is_fan_out(hop.step) for hop in path[:at]) >= fan_outs
    return False


def _fields_or_repr(value: object) -> object:
    return getattr(value, "__dict__", None) or repr(value)


def _refuse_other_serde(ticket: Ticket, codec: Codec[Any] | NoCodec) -> None:
    if isinstance(codec, NoCodec) or serde_kind(codec) != ticket.serde:
        raise UnreplayableError(
            f"its row is stored as {ticket.serde}, which is not the serde that it has now. Replay it with code that "
            f"has the old serde. {BY_HAND}"
        )
