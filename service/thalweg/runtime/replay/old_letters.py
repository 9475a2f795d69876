"""Makes a ticket for a dead letter of release 0.1.0, which names its step only by file and line, and not its app."""

import re
from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from thalweg.core.headers import Headers
from thalweg.operators.plan import Edge, Plan, Step
from thalweg.runtime.formats.tickets import Ticket, UnreplayableError
from thalweg.runtime.replay.paths import BY_HAND, Hop, Path, Paths, is_fan_out, is_rerun

_LABEL: Final = re.compile(r"(?P<what>.+?) \((?P<site>.+:\d+)\)", re.DOTALL)
_OLD: Final = "release 0.1.0 wrote it"


class OldLetters:
    """Accepts a letter only if its bytes are the record's own, and just one row in one step can be meant."""

    def __init__(self, plan: Plan, paths: Paths, first_counts: Mapping[str, int], sites: Mapping[str, str]) -> None:
        """`sites` has the user's word for the file and line at which a letter's step is now."""
        self._plan, self._paths, self._first_counts, self._sites = plan, paths, first_counts, sites
        self._tickets: dict[tuple[str, str], Ticket] = {}

    def ticket(self, notes: Headers) -> Ticket:
        """Returns a ticket without its row, or raises `UnreplayableError`."""
        try:
            label, time = notes["thalweg.step"].decode(), int(notes["thalweg.time"])
            if "thalweg.rewritten" in notes or "thalweg.topic" not in notes:
                raise UnreplayableError(
                    f"{_OLD} as JSON, without the record's own bytes. Send the record again. {BY_HAND}"
                )
            topic, partition = notes["thalweg.topic"].decode(), int(notes["thalweg.partition"])
            offset = int(notes["thalweg.offset"])
        except (KeyError, ValueError):
            raise UnreplayableError("it is not a dead letter. Give the topic that DeadLetter(...) names") from None
        if (label, topic) not in self._tickets:
            self._tickets[label, topic] = self._for_label(label, topic)
        ticket = self._tickets[label, topic]
        at_source = ticket.origin == f"topic {topic}"
        return replace(
            ticket,
            slot=partition,
            width=self._first_counts.get(topic, 0) if at_source else 0,
            time=None if at_source and ticket.missed is None else time,
            timestamp=time,
            source=(topic, partition),
            offset=offset,
        )

    def _for_label(self, label: str, topic: str) -> Ticket:
        what, site = found.groups() if (found := _LABEL.fullmatch(label)) else (label, "")
        alike = [step for step in self._plan.steps if step.label == f"{what} ({step.site})"]
        if not alike:
            raise UnreplayableError(
                f"{_OLD} for a step that this app does not have. If it is another app's, replay the topic with that "
                f"app. {BY_HAND}"
            )
        is_sure, now = site in self._sites, self._sites.get(site, site)
        in_file = [step for step in alike if step.site.rpartition(":")[0] == now.rpartition(":")[0]]
        has_name = bool(alike[0].name or not alike[0].spec)
        meant = in_file if has_name else [step for step in in_file if step.site == now]
        tickets = [self._for_step(step, topic) for step in meant]
        if any(ticket != tickets[0] for ticket in tickets):
            raise UnreplayableError(
                f"{_OLD}, and several steps at {now} could be meant. Put each on a line of its own, and give "
                f"--step {site}=FILE:LINE"
            )
        # A change to the code may have moved another step to that line, which matters unless they lead the same way.
        if not tickets or not (is_sure or all(self._leads_as(step, topic, tickets[0]) for step in in_file)):
            raise UnreplayableError(
                f"{_OLD}, so only a line names its step, and that may have changed. If it is this app's, say where the "
                f"step is now with --step {site}=FILE:LINE; there is one at {', '.join(step.site for step in alike)}"
            )
        return tickets[0]

    def _leads_as(self, step: Step, topic: str, ticket: Ticket) -> bool:
        try:
            return self._for_step(step, topic) == ticket
        except UnreplayableError:
            return False

    def _for_step(self, step: Step, topic: str) -> Ticket:
        routes = self._routes(step, topic)
        if not routes:
            raise UnreplayableError(
                f"{_OLD}, and this app's step gets no records of {topic!r}. If it is another app's, replay the topic "
                f"with that app. {BY_HAND}"
            )
        route = routes[0]
        is_one_row = all(
            each in self._plan.shuffles or (is_rerun(each) and not is_fan_out(each)) for each, _ in route[:-1]
        )
        if len(routes) > 1 or not is_one_row or (step.spec and not step.spec.takes_back):
            raise UnreplayableError(
                f"{_OLD}, without saying which of the rows that the record led to has failed. Send what is missing "
                f"as a new record. {BY_HAND}"
            )
        if not step.spec:
            return Ticket(self._plan.app, origin=self._paths.origin_name(Edge(step)))
        shuffles = [at for at, hop in enumerate(route) if hop.step in self._plan.shuffles]
        route = route[max(shuffles, default=-1) + 1 :]
        origin = route[0].step.inputs[route[0].port]
        return self._paths.addressed(Ticket(self._plan.app), origin, self._paths.through(route))

    def _routes(self, step: Step, topic: str) -> list[Path]:
        """Returns each way from the topic's source to the step, through any shuffles."""
        if step in self._plan.sources:
            return [()] if self._plan.sources[step].topic == topic else []
        edges = ((port, edge) for port, edge in enumerate(step.inputs) if port not in step.table_ports)
        return [(*route, Hop(step, port)) for port, edge in edges for route in self._routes(edge.step, topic)]
