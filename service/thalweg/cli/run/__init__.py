"""`thalweg run`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from thalweg.cli.check import accept_change_option
from thalweg.cli.connection import Connection
from thalweg.cli.http_flags import ADDRESS, token_option
from thalweg.cli.options import DURATION, SIZE, app_argument, connection_options, topic_config_option
from thalweg.cli.run.instance import InstanceSetup, set_up
from thalweg.cli.run.logs import LEVELS, LogFormat, Logs
from thalweg.cli.run.working import work
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.settings import Guarantee


@click.command("run")
@app_argument
@connection_options
@click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    default="thalweg-state",
    help="Where state is kept. It is a cache of Kafka, and each instance needs its own.",
)
@click.option("--workers", type=click.IntRange(1, 256), default=1, help="Worker processes. Each uses one core.")
@click.option(
    "--drain",
    is_flag=True,
    help="Read the inputs to their end, close every window, and exit. No other instance may be running, and the app "
    "cannot run again until `thalweg reset`.",
)
@click.option("--guarantee", type=click.Choice(get_args(Guarantee)), default="exactly-once", help="Delivery guarantee.")
@click.option(
    "--commit-interval", type=DURATION, default="100ms", help="Time between commits. It grows to 1s in a backlog."
)
@click.option(
    "--memory",
    type=SIZE,
    help="One budget for all caches and buffers. [default: the cgroup's limit, or 512MiB a worker]",
)
@click.option("--instance-id", help="A stable, unique name, so that a quick restart moves no state.")
@click.option(
    "--standbys", type=click.IntRange(0, 16), default=0, help="Other instances that keep a current copy of each slot."
)
@click.option("--zone", help="Where this instance runs. Standbys go to other zones than their slot's owner.")
@click.option(
    "--grace-period",
    type=DURATION,
    default="20s",
    help="The longest that a stop waits for other instances to take its slots warm.",
)
@click.option("--http", type=ADDRESS, help="Serve probes, metrics, status, queries and the live page here.")
@click.option("--advertise", type=ADDRESS, help="Where other instances reach this one. [default: --http, or this host]")
@token_option
@click.option(
    "--debug", is_flag=True, help="Let the app wait at a breakpoint without losing its slots or its transaction."
)
@click.option("--log-format", type=click.Choice(get_args(LogFormat)), default="text", help="The form of log lines.")
@click.option(
    "--log-level", type=click.Choice(LEVELS, case_sensitive=False), default="info", help="Lowest level logged."
)
@click.option(
    "--trace-ratio",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="The share of records that get OpenTelemetry spans.",
)
@click.option("--replication-factor", type=click.IntRange(1), help="Copies of internal topics. [default: the broker's]")
@topic_config_option
@accept_change_option
@click.option(
    "--drop-unreadable",
    metavar="STORE",
    multiple=True,
    help="Drop the values in STORE that do not decode, and keep all others. Repeatable.",
)
def command(app: Topology, connection: Connection, log_format: LogFormat, log_level: str, **flags: Any) -> None:
    """Runs an app until it is stopped.

    Start it several times, each with its own --state-dir, and the instances share the work.
    """
    context = click.get_current_context()
    given = {name for name in context.params if context.get_parameter_source(name) is not ParameterSource.DEFAULT}
    logs = Logs(log_format if "log_format" in given else None, log_level if "log_level" in given else None)
    logs.start()
    try:
        with ExitStack() as stack:
            instance = set_up(plan_of(app), context.params["app_reference"], connection, logs, stack, **flags)
            code = (_run_alone if instance.workers == 1 else _run_several)(instance, stack)
    except ThalwegError as error:
        code = logs.report(error)
    context.exit(code)


def _run_alone(instance: InstanceSetup, stack: ExitStack) -> int:
    plan, job, handle = instance.plan, instance.job, None
    broker = stack.enter_context(job.connection.broker(plan.app))
    if instance.listener:
        from thalweg.server.handles.local import LocalHandle

        handle = LocalHandle()
        instance.serve([handle], stack)
    work(plan, job, broker, handle, show_progress=True)
    return 0


def _run_several(instance: InstanceSetup, stack: ExitStack) -> int:
    from thalweg.cli.run.supervisor import Supervisor

    supervisor = Supervisor(instance.worker_jobs())
    if instance.listener:
        instance.serve(supervisor.handles, stack)
    return supervisor.run()
