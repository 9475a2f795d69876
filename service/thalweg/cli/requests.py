"""The flags with which a deployment tool has a command that rewrites an app's state carried out only once."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

import click

from thalweg.broker.interface import Broker
from thalweg.core.clock import Clock
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.requests import AlreadyServedError, Request, open_request, serving
from thalweg.runtime.settings import Settings

CHART_REQUEST: Final = "helm"
"""The id that the chart gives a request if its values have none."""
_FIRST_CHARTS_POD: Final = re.compile(r"(.+-reset-\d+)-[a-z0-9]{5}")


def request_options(command: Callable[..., None]) -> Callable[..., None]:
    request = click.option(
        "--request", metavar="ID", help="Carry this out only once under this id, and not after the app has run since."
    )
    again = click.option("--again", metavar="TEXT", help="With --request: carry it out once more for each new TEXT.")
    return request(again(command))


def request_for(action: str, id_: str | None, again: str | None) -> Request | None:
    """Returns the request that the flags make, if they make one."""
    if id_ == "" or (again and not id_):
        raise click.UsageError("--request needs an id, such as today's date, and --again needs --request")
    if id_:
        return Request(action, id_, again or "")
    # Chart 0.1.0 passes no id, and a rollback makes its Job again. Only the name of that Job's Pod tells.
    pod = _FIRST_CHARTS_POD.fullmatch(os.environ.get("HOSTNAME", ""))
    return Request(action, CHART_REQUEST, pod[1]) if pod and "KUBERNETES_SERVICE_HOST" in os.environ else None


@contextmanager
def carrying_out(
    broker: Broker, plan: Plan, request: Request | None, settings: Settings, clock: Clock, *, yes: bool
) -> Iterator[None]:
    """With `yes`, runs the block once the app has stopped, or ends the command if the request is not open."""
    if not yes:
        try:
            if request:
                open_request(broker, plan, request, clock.now())
        except RefusedError as error:
            click.echo(f"Warning: {error}.")
        yield
        return
    try:
        with serving(broker, plan, request, settings, clock):
            yield
    except AlreadyServedError as error:
        click.echo(f"Nothing was changed: {error}.")
        click.get_current_context().exit()
