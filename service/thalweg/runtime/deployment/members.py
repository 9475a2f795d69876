"""What members of an app's group tell each other through their client ids."""

import logging
from collections.abc import Callable
from typing import Final, NamedTuple
from urllib.parse import parse_qsl, urlencode

from thalweg.broker.interface import Broker
from thalweg.core.clock import Clock
from thalweg.core.errors import RefusedError

log = logging.getLogger("thalweg")

_USUAL_SESSION: Final = 45.0
_SLACK: Final = 3.0


class MemberMetadata(NamedTuple):
    """What the other members and the commands can learn of a worker from the group alone."""

    name: str
    session_timeout: float = _USUAL_SESSION
    address: str | None = None
    """Where it serves HTTP."""
    id: str | None = None
    """What lists of heirs call it, unless that is its instance id. Release 0.1.0 gives none."""

    def client_id(self) -> str:
        fields = {"name": self.name, "session": f"{self.session_timeout:g}", "http": self.address or ""}
        return "thalweg?" + urlencode(fields | ({"id": self.id} if self.id else {}), safe=":")

    @classmethod
    def read(cls, client_id: str) -> "MemberMetadata":
        """Parses a client id. Any program can join a group, so an id that is not ours gives only a name."""
        fields = dict(parse_qsl(client_id.removeprefix("thalweg?")))
        try:
            return cls(fields["name"], float(fields["session"]), fields.get("http"), fields.get("id"))
        except (KeyError, ValueError):
            return cls(client_id)


def wait_until_stopped(broker: Broker, app: str, clock: Clock, give_up: Callable[[], bool] = bool) -> None:
    """Returns once the app's group is empty. A killed instance stays a member until its session times out."""
    if not (members := [MemberMetadata.read(member.client_id) for member in broker.members(app)]):
        return
    patience = max(member.session_timeout for member in members) + _SLACK
    log.info("%d instance(s) of %r are in its group; waiting up to %.0f s for them to go", len(members), app, patience)
    deadline = clock.elapsed() + patience
    while (left := broker.members(app)) and not give_up():
        if clock.elapsed() > deadline:
            names = ", ".join(sorted(repr(MemberMetadata.read(member.client_id).name) for member in left))
            raise RefusedError(f"the app {app!r} is still running ({names}). Stop every instance, and try again")
        clock.sleep(0.25)
