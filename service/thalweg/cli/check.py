"""`thalweg check`."""

from typing import Final, get_args

import click

from thalweg.cli.connection import Connection
from thalweg.cli.failures import printable
from thalweg.cli.options import app_argument, connection_options, topic_config_option
from thalweg.core.errors import RefusedError
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.delivery.calls import check_destinations
from thalweg.runtime.deployment.cluster_check import ClusterCheck
from thalweg.runtime.deployment.startup import review
from thalweg.runtime.settings import Guarantee, Settings

accept_change_option: Final = click.option(
    "--accept-change",
    metavar="NAME",
    multiple=True,
    help="Accept that this code drops the step NAME or some of its fields, or changes its input; or that the topic "
    "NAME has gained partitions. Repeatable.",
)


@click.command("check")
@app_argument
@connection_options
@accept_change_option
@click.option("--guarantee", type=click.Choice(get_args(Guarantee)), default="exactly-once", help="As in `run`.")
@click.option("--replication-factor", type=click.IntRange(1), help="As in `run`.")
@topic_config_option
@click.option("--strict", is_flag=True, help="Also exit with 2 if the cluster has a problem that would stop the app.")
def command(
    app: Topology,
    connection: Connection,
    accept_change: tuple[str, ...],
    guarantee: Guarantee,
    replication_factor: int | None,
    topic_config: dict[str, str],
    strict: bool,
) -> None:
    """Says what the cluster lacks, and whether this code can take over the app's state.

    It changes nothing of the app's, and may run beside it. It exits with 2 if the state cannot be taken over.
    """
    plan = plan_of(app)
    settings = Settings(
        guarantee, replication=replication_factor, topic_config=topic_config, accepted_changes=frozenset(accept_change)
    )
    with connection.broker(plan.app) as broker:
        shortfalls = ClusterCheck(broker, plan, settings).shortfalls()
        for text, stops_app in shortfalls:
            click.echo(f"{'Problem' if stops_app else 'Warning'}: {text}.", err=True)
        if strict and any(each.stops_app for each in shortfalls):
            raise RefusedError(f"{plan.app!r} could not run on this cluster; see the problems above")
        stored, manifest, *_ = review(broker, plan, settings, thorough=True)
    for outage in (outages := check_destinations(plan)):
        click.echo(printable(f"Warning: {outage}."), err=True)
    if strict and outages:
        raise RefusedError(f"{plan.app!r} could not deliver its results now; see the warnings above")
    if stored is None or not stored.inputs:
        click.echo(f"Nothing is deployed as {plan.app!r}, so this code would start with no state.")
        return
    before, after = stored.design.steps, manifest.design.steps
    click.echo(f"This code can take over {plan.app!r}.")
    for name in {**before, **after}:
        fate = "keeps its state" if name in before and name in after else "is new" if name in after else "is dropped"
        click.echo(f"  {name} {fate}")
