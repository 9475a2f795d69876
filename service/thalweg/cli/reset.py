"""`thalweg reset`."""

import logging
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Literal, TypeAlias, cast

import click

from thalweg.broker.interface import Broker, Partition
from thalweg.cli.connection import Connection
from thalweg.cli.options import app_argument, connection_options, topic_config_option
from thalweg.cli.requests import carrying_out, request_for, request_options
from thalweg.cli.scratch import scratch_disks
from thalweg.core.clock import Clock, SystemClock
from thalweg.core.errors import RefusedError
from thalweg.core.time import CLEARLY_MILLIS, epoch_millis, format_time
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.growth import remedy_for_growth
from thalweg.runtime.deployment.partial_reset import PartialReset, kept_steps
from thalweg.runtime.deployment.reset import begin_seeding, forget, growth_of, seed, stored_topics, undelivered_rows
from thalweg.runtime.deployment.sizing import keyed_steps, size_plan
from thalweg.runtime.deployment.startup import users_topics
from thalweg.runtime.deployment.topics import manifest_topic
from thalweg.runtime.formats.topic_io import Offsets
from thalweg.runtime.settings import Settings
from thalweg.runtime.worker.clean_stop import stop_cleanly

Start: TypeAlias = int | Literal["earliest", "latest"]


def parse_start(ctx: click.Context, param: click.Parameter, text: str | None) -> Start | None:
    if text is None or text in ("earliest", "latest"):
        return cast("Start | None", text)
    try:
        time = int(text) if text.isdecimal() else epoch_millis(datetime.fromisoformat(text))
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a time; give one with its zone, such as 2026-03-01T09:00:00Z, epoch milliseconds, "
            "earliest or latest"
        ) from None
    if text.isdecimal() and time and time not in CLEARLY_MILLIS:
        raise click.BadParameter(
            f"as epoch milliseconds, {text} is {format_time(time)}; if you mean that time, write it in ISO 8601"
        )
    return time


@click.command("reset")
@app_argument
@connection_options
@click.option(
    "--to",
    metavar="TIME",
    callback=parse_start,
    help="Where streams resume: a Kafka timestamp, `earliest` or `latest`.",
)
@click.option("--keep", metavar="STORE", multiple=True, help="With --to: keep what this store holds. Repeatable.")
@click.option("--yes", is_flag=True, help="Carry out the reset. Without this flag, it is only described.")
@click.option("--replication-factor", type=click.IntRange(1), help="Copies of each topic that --to creates.")
@topic_config_option
@request_options
def command(
    app: Topology,
    connection: Connection,
    to: Start | None,
    keep: tuple[str, ...],
    yes: bool,
    replication_factor: int | None,
    topic_config: dict[str, str],
    request: str | None,
    again: str | None,
) -> None:
    """Forgets a stopped app's state and offsets.

    Its inputs and outputs are left alone, so results that it has written will be written again.
    """
    plan, clock = plan_of(app), SystemClock()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    settings = Settings(replication=replication_factor, topic_config=topic_config)
    if keep and to is None:
        raise click.UsageError("--keep needs --to, to say where the streams resume")
    kept = kept_steps(plan, keep)
    action = ["reset", *([] if to is None else [f"--to {to}"]), *(f"--keep {store}" for store in sorted(set(keep)))]
    with connection.broker(plan.app) as broker:
        if to is not None:
            size_plan(plan, users_topics(broker, plan))  # If the new start would be refused, say so before all else.
        with carrying_out(broker, plan, request_for(" ".join(action), request, again), settings, clock, yes=yes):
            offsets = {} if to is None else resume_offsets(broker, plan, to)
            if not yes and (members := broker.members(plan.app)):
                click.echo(f"{len(members)} instance(s) of the app are still running. Stop them before the reset.")
            grown = growth_of(broker, plan.app)
            counts = {name: topic.partitions for name, topic in broker.topics(grown).items()}
            uneven = [name for name, count in counts.items() if count % grown[name].topic.partitions]
            waiting = {} if kept else undelivered_rows(broker, plan)
            if kept:
                topics, offsets = _keeping(connection, broker, plan, kept, offsets, settings, clock, yes=yes)
            else:
                topics = [name for name in stored_topics(broker, plan) if not grown or name != manifest_topic(plan.app)]
                if yes and to is None:
                    forget(broker, plan, clock)
                elif yes:
                    seed(broker, begin_seeding(broker, plan, settings, clock, offsets), clock, offsets)
    click.echo(f"{'Deleted' if yes else 'Would delete'} the offsets of group {plan.app!r} and {len(topics)} topics:")
    for topic in topics:
        click.echo(f"  {topic}")
    if kept:
        stores = sorted(store.name for step in kept for store in step.stores)
        click.echo(f"{'Kept' if yes else 'Would keep'} the stores {', '.join(stores)}.")
    for (topic, number), offset in sorted(offsets.items()):
        click.echo(f"{topic} partition {number} {'resumes' if yes else 'would resume'} at offset {offset}.")
    for step, rows in waiting.items():
        fate = "were deleted" if yes else "would be deleted. To deliver them, run the app first"
        click.echo(f"Warning: {rows:,} rows that {step} had yet to deliver {fate}.")
    for warning in warnings_for(plan, to, uneven, kept):
        click.echo(f"Warning: {warning}.")
    click.echo(
        "State directories are rebuilt at the next start." if yes else "Nothing was changed. Add --yes to do it."
    )


def _keeping(
    connection: Connection,
    broker: Broker,
    plan: Plan,
    kept: Collection[Step],
    offsets: Offsets,
    settings: Settings,
    clock: Clock,
    *,
    yes: bool,
) -> tuple[list[str], dict[Partition, int]]:
    """Plans or makes a reset that keeps these steps. Returns the topics to delete, and where the inputs resume."""
    reset = PartialReset(broker, plan, kept, offsets)
    if yes and reset.has_rows_on_the_way():
        click.echo("Records are on their way to kept stores or destinations, so the app first runs until they arrive.")
        with scratch_disks() as disks:
            try:
                stop_cleanly(broker, plan, settings, disks, clock, connection.registry())
            except RefusedError as error:
                raise RefusedError(
                    f"to deliver those records, run this command first with the deployed code. As it is, {error}"
                ) from None
        reset = PartialReset(broker, plan, kept, offsets)
    if yes:
        reset.carry_out(settings, clock)
    return reset.doomed, reset.offsets


def warnings_for(plan: Plan, to: Start | None, uneven: Collection[str], kept: Collection[Step] = ()) -> Iterator[str]:
    """Yields the reasons why the next run will not compute everything again, other than `to` itself."""
    for step, source in plan.sources.items():
        rereads = to == "earliest" or (source.start == "earliest" if to is None else plan.is_table_topic(step))
        if rereads and source.topic in uneven and keyed_steps(plan, step):
            yield (
                f"{source.topic!r} did not grow by a multiple, so this code will refuse to read its older records. "
                + remedy_for_growth(plan, step)
            )
        elif not rereads and to is None:
            yield f'{source.topic!r} has start="latest", so it is not read again. To read it, give --to earliest'
        elif not rereads:
            for table in (table for table in plan.tables_of(step) if table not in kept):
                yield f"{source.topic!r} is read as a stream, so {table.label} will lack its older rows"


def resume_offsets(broker: Broker, plan: Plan, to: Start) -> dict[Partition, int]:
    topics = users_topics(broker, plan)
    offsets: dict[Partition, int] = {}
    for step, source in plan.sources.items():
        partitions = [Partition(source.topic, number) for number in range(topics[source.topic].partitions)]
        if to == "earliest" or plan.is_table_topic(step):
            offsets |= broker.start_offsets(partitions)
        elif to == "latest":
            offsets |= broker.end_offsets(partitions, stable=True)
        else:
            offsets |= broker.offsets_at(partitions, to)
    return offsets
