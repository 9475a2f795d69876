"""One client process as the cluster sees it, and the place where faults enter."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, Literal, ParamSpec, Protocol, TypeAlias, TypeVar

from thalweg.broker.errors import UnavailableError

Hook: TypeAlias = Callable[[str, Literal["before", "after"]], None]
"""Gets a call's name, such as "writer.commit". What it raises before is a lost request, and after, a lost reply."""


class Killed(BaseException):
    """Raised by any call of a process that was killed, so that no handler of errors lets it carry on."""


class ClientProcess:
    """The state that the clients of one simulated process share: its hook, and whether it is alive and connected."""

    def __init__(self, name: str, catch_up: Callable[[], None]) -> None:
        self.name = name
        self.catch_up = catch_up
        self.hook: Hook | None = None
        self.killed = False
        self.frozen = False
        self.cut_off_at: float | None = None
        self.silent_since: float | None = None
        """When its heartbeats stopped."""
        self.holds_sends = False
        self.background_delay: Callable[[], int] = int

    def require_network(self) -> None:
        if self.cut_off_at is not None:
            raise UnavailableError("no broker can be reached")


class Client(Protocol):
    """Any object whose methods `call` can wrap."""

    _process: ClientProcess


C = TypeVar("C", bound=Client)
P = ParamSpec("P")
R = TypeVar("R")


def call(
    name: str, *, remote: bool = False
) -> Callable[[Callable[Concatenate[C, P], R]], Callable[Concatenate[C, P], R]]:
    """Runs a method between the process's hooks, in a cluster that has caught up with the clock."""

    def decorate(method: Callable[Concatenate[C, P], R]) -> Callable[Concatenate[C, P], R]:
        @wraps(method)
        def run(client: C, /, *args: P.args, **kwargs: P.kwargs) -> R:
            process = client._process
            if process.hook is not None and not process.killed:
                process.hook(name, "before")
            if process.killed:
                raise Killed(process.name)
            process.catch_up()
            if remote:
                process.require_network()
            result = method(client, *args, **kwargs)
            if process.hook is not None:
                process.hook(name, "after")
            if process.killed:
                raise Killed(process.name)
            return result

        return run

    return decorate
