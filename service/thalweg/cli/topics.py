"""`thalweg topics`"""

from collections.abc import Sequence
from typing import Final

import click

from thalweg.broker.interface import Broker, NewTopic
from thalweg.cli.connection import Connection
from thalweg.cli.options import app_argument, connection_options
from thalweg.cli.user_topics import internal_topics, user_topics
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.manifest import deployed_names
from thalweg.runtime.deployment.topic_settings import create_as_allowed

# Kafka judges a record's age by its timestamp, so by default it would delete the results of a replay at once.
_KEEP_OLD_RECORDS: Final = {"retention.ms": "-1"}
_USUAL_PARTITIONS: Final = 4


@click.command("topics")
@app_argument
@click.option("--create", is_flag=True, help="Create the missing input and output topics.")
@click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    metavar="N",
    show_default=f"that of an existing input, or {_USUAL_PARTITIONS}",
    help="Partitions of each new topic. No more workers than this can share the app.",
)
@click.option(
    "--replication-factor",
    "replication",
    type=click.IntRange(1),
    metavar="N",
    show_default="the broker's",
    help="Copies of each new topic.",
)
@connection_options
def command(
    app: Topology, create: bool, partitions: int | None, replication: int | None, connection: Connection
) -> None:
    """Lists an app's topics, and creates the missing ones.

    Topics made here keep their records however old they are. Existing topics are never changed. Internal and
    dead-letter topics are created by `thalweg run`.

    \b
    Example:
      thalweg topics shop:app --create --partitions 4
    """
    plan = plan_of(app)
    own = user_topics(plan)
    with connection.broker(plan.app) as broker:
        roles = {name: topic.role for name, topic in own.items()}
        roles |= internal_topics(plan, deployed_names(broker, plan.app))
        created = create_missing(broker, plan, partitions, replication) if create else []
        found = broker.topics(roles)

    def state(name: str) -> str:
        if name in found:
            return "created" if name in created else "exists"
        return "missing: add --create" if name in own else "made by `thalweg run`"

    rows = [
        (name, role, str(found[name].partitions) if name in found else "-", state(name)) for name, role in roles.items()
    ]
    _print_table([("TOPIC", "ROLE", "PARTITIONS", "STATE"), *rows])
    for name in own:
        if create and partitions and name in found and found[name].partitions != partitions:
            click.echo(
                f"Note: {name!r} was there already, and keeps its {found[name].partitions} partitions.", err=True
            )


def create_missing(broker: Broker, plan: Plan, partitions: int | None, replication: int | None = None) -> list[str]:
    """Creates the app's missing inputs and outputs, and gives their names."""
    names = user_topics(plan)
    found = broker.topics(names)
    inputs = (found[source.topic].partitions for source in plan.sources.values() if source.topic in found)
    count = partitions or max(inputs, default=_USUAL_PARTITIONS)
    missing = [name for name in names if name not in found]
    create_as_allowed(broker, [NewTopic(name, count, _KEEP_OLD_RECORDS, replication) for name in missing])
    return missing


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
