"""`thalweg snapshot`."""

from pathlib import Path

import click

from thalweg.cli.check import accept_change_option
from thalweg.cli.moving import MoveFlags, move_options
from thalweg.cli.options import AppFirstCommand, app_argument
from thalweg.cli.rescale import SLOTS
from thalweg.cli.reset import Start, parse_start, resume_offsets
from thalweg.core.time import format_time
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.scaling.snapshot import load, save


@click.command("snapshot", cls=AppFirstCommand)
@app_argument
@click.argument("action", type=click.Choice(["save", "load"]))
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--slots", type=SLOTS, help="For load: the number of slots. [default: the snapshot's]")
@click.option(
    "--to",
    metavar="TIME",
    callback=parse_start,
    help="For load: where streams resume, as for `thalweg reset`. [default: the snapshot's offsets]",
)
@accept_change_option
@move_options
def command(
    app: Topology,
    flags: MoveFlags,
    action: str,
    directory: Path,
    slots: int | None,
    to: Start | None,
    accept_change: tuple[str, ...],
) -> None:
    """Saves a stopped app's state and offsets to files, or loads them.

    A snapshot loads into an app that has no state, under any name and with any compatible code.
    """
    plan = plan_of(app)
    if action == "save":
        source = click.get_current_context().get_parameter_source
        for name in ("slots", "to", "accept_change"):
            if source(name) is click.core.ParameterSource.COMMANDLINE:
                raise click.UsageError(f"--{name.replace('_', '-')} is for load. A save takes the app as it is")
        with flags.mover(plan) as mover:
            copied = save(mover, directory, flags.disks(mover))
        click.echo(f"Saved {copied.entries:,} entries of {plan.app!r}, from {copied.slots} slots, to {directory}.")
    else:
        with flags.mover(plan, accepted_changes=frozenset(accept_change)) as mover:
            copied = load(mover, directory, slots, None if to is None else resume_offsets(mover.broker, plan, to))
        click.echo(
            f"Loaded and verified {copied.entries:,} entries, which {copied.app!r} had at "
            f"{format_time(copied.saved_at)}. {plan.app!r} now has them in {copied.slots} slots."
        )
    for warning in copied.warnings:
        click.echo(f"Warning: {warning}.")
    if copied.sealed:
        click.echo("Warning: a drain has sealed this state. `thalweg store` can print it, but it cannot run again.")
