"""`thalweg replay`."""

import re

import click

from thalweg.cli.connection import Connection
from thalweg.cli.failures import printable
from thalweg.cli.options import AppFirstCommand, app_argument, connection_options, topic_config_option
from thalweg.core.clock import SystemClock
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.replay.giving import Giver, ReplayOptions, letters
from thalweg.runtime.settings import Settings


def _sites(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    found = [re.fullmatch(r"(.+:\d+)=(.+:\d+)", pair) for pair in pairs]
    if not all(found):
        raise click.BadParameter("give the old place and the new, such as shop.py:12=shop.py:14")
    return {each[1]: each[2] for each in found if each}


@click.command("replay", cls=AppFirstCommand)
@app_argument
@click.argument("topic")
@click.option("--dry-run", is_flag=True, help="Print what would be given and refused, and write nothing.")
@click.option("--before-reset", is_flag=True, help="Also give the letters from before the app's last reset.")
@click.option(
    "--step",
    "sites",
    metavar="OLD=NEW",
    multiple=True,
    callback=_sites,
    help="For letters of release 0.1.0, where a step is now, such as shop.py:12=shop.py:14. Repeatable.",
)
@click.option("--replication-factor", type=click.IntRange(1), help="Copies of internal topics. [default: the broker's]")
@topic_config_option
@connection_options
def command(
    app: Topology,
    topic: str,
    dry_run: bool,
    before_reset: bool,
    sites: dict[str, str],
    replication_factor: int | None,
    topic_config: dict[str, str],
    connection: Connection,
) -> None:
    """Gives the dead letters in TOPIC back to the steps that failed on them.

    Each is given once, however often this is run or killed. The app may be running or stopped. Deploy the fix first,
    since a letter that fails again becomes a new one. It exits with 1 if it refused any letter.
    """
    plan, settings = plan_of(app), Settings(replication=replication_factor, topic_config=topic_config)
    with connection.broker(plan.app) as broker:
        giver = Giver(broker, plan, topic, settings, SystemClock(), ReplayOptions(dry_run, before_reset, sites))
        try:
            outcome = giver.run()
        except KeyboardInterrupt:
            raise ThalwegError("the replay was interrupted. Run it again, to give the remaining letters") from None
        is_running = bool(broker.members(plan.app))
    for step, count in outcome.given.items():
        click.echo(printable(f"{'would give' if dry_run else 'gave'} {letters(count)} back to {step}"))
    if outcome.given_before:
        click.echo(f"skipped {letters(outcome.given_before)} that had been given before")
    if outcome.given and not dry_run:
        when = "within seconds" if is_running else "when it next starts"
        click.echo(f"{plan.app} takes them {when}. Its log tells of any that are late, or that fail again")
    if not (outcome.given or outcome.given_before or outcome.refused):
        click.echo(printable(f"{topic} holds no letters"))
    for line in outcome.refusals():
        click.echo(printable(line), err=True)
    click.get_current_context().exit(1 if outcome.refused else 0)
