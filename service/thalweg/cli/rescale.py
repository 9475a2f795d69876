"""`thalweg rescale`."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Final

import click

from thalweg.cli.moving import MoveFlags, move_options
from thalweg.cli.options import app_argument
from thalweg.cli.requests import carrying_out, request_for, request_options
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.sizing import input_name, partitioned_alike
from thalweg.runtime.deployment.topics import TopicNames
from thalweg.runtime.scaling.rescale import Proposal, propose, rescale

SLOTS: Final = click.IntRange(1, 10_000)


@click.command("rescale")
@app_argument
@click.option("--slots", type=SLOTS, required=True, help="The new number of slots, and so the most workers.")
@click.option("--yes", is_flag=True, help="Carry out the rescale. Without this flag, it is only described.")
@move_options
@request_options
def command(app: Topology, flags: MoveFlags, slots: int, yes: bool, request: str | None, again: str | None) -> None:
    """Moves a stopped app's state to another number of slots.

    If it is cut short, run it again. No instance can start until it has finished.
    """
    plan, asked = plan_of(app), request_for(f"rescale --slots {slots}", request, again)
    with flags.mover(plan) as mover, ExitStack() as stack:
        if asked:
            stack.enter_context(carrying_out(mover.broker, plan, asked, mover.settings, mover.clock, yes=yes))
        proposal = propose(mover, slots)
        for line in described(plan, proposal):
            click.echo(line)
        if not yes:
            if proposal.old != proposal.new:
                if members := mover.broker.members(plan.app):
                    click.echo(f"{len(members)} instance(s) of the app are still running. Stop them first.")
                click.echo("Nothing was changed. Add --yes to do it.")
            return
        entries = rescale(mover, proposal, flags.disks(mover))
    if proposal.moves_state:
        click.echo(f"Moved and verified {entries:,} entries. {plan.app!r} now has {slots} slots, and can be started.")
    elif proposal.old is None:
        click.echo(f"{plan.app!r} will start with {slots} slots.")


def described(plan: Plan, proposal: Proposal) -> Iterator[str]:
    old, new = proposal.old, proposal.new
    if old == new:
        yield f"{plan.app!r} has {new.slots} slots already, so there is nothing to move."
        if proposal.manifest.moves.under_way:
            yield "With --yes, this gives up the rescale that was cut short, and the app can start as it was."
        return
    if old is None:
        yield f"{plan.app!r} has no state yet. It gets {new.slots} slots:"
    else:
        yield f"{plan.app!r} goes from {old.slots} to {new.slots} slots:"
    starts = partitioned_alike(plan)
    for start in starts:
        name = input_name(start)
        stores = [store for store, (step, _) in plan.stores.items() if plan.stage_inputs[step][0] is start]
        was = f"{old.widths[name]} -> " if old else ""
        yield f"  {name}: read by {was}{new.widths[name]} slots" + (f"; stores {', '.join(stores)}" if stores else "")
    if (busy := max(new.widths[input_name(start)] for start in starts)) < new.slots:
        yield (
            f"Warning: only {busy} slots will have work. Add partitions to the inputs first, so that their count is a "
            f"multiple of {new.slots}, or put the work behind a group_by."
        )
    if old is not None:
        names = TopicNames(plan.app, new.topic_set)
        yield f"At most {proposal.most_entries:,} entries go to new topics, and the old ones are then deleted:"
        yield from (f"  {topic}" for topic in names.of(plan))
