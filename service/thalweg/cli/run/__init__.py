"""`thalweg run`."""

import logging
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args
from uuid import uuid4

import click
from click.core import ParameterSource

from thalweg.cli.check import accept_change_option
from thalweg.cli.connection import Connection
from thalweg.cli.http_flags import ADDRESS, token_option
from thalweg.cli.options import DURATION, SIZE, app_argument, connection_options, topic_config_option
from thalweg.cli.run.job import Job, checked_settings
from thalweg.cli.run.logs import LEVELS, LogFormat, Logs
from thalweg.cli.run.working import work
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.startup import review
from thalweg.runtime.deployment.topic_changes import TopicGoneError
from thalweg.runtime.settings import Guarantee, Settings
from thalweg.server.addresses import Address, listen, read_token, seen_by_peers

if TYPE_CHECKING:
    from thalweg.server.handles.local import WorkerHandle

log = logging.getLogger("thalweg")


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
def command(
    app: Topology,
    connection: Connection,
    state_dir: Path,
    workers: int,
    memory: int | None,
    http: Address | None,
    advertise: Address | None,
    token_file: Path | None,
    log_format: LogFormat,
    log_level: str,
    replication_factor: int | None,
    accept_change: tuple[str, ...],
    drop_unreadable: tuple[str, ...],
    **named_as_settings: Any,
) -> None:
    """Runs an app until it is stopped.

    Start it several times, each with its own --state-dir, and the instances share the work.
    """
    context = click.get_current_context()
    given = {name for name in context.params if context.get_parameter_source(name) is not ParameterSource.DEFAULT}
    logs = Logs(log_format if "log_format" in given else None, log_level if "log_level" in given else None)
    logs.start()
    try:
        plan = plan_of(app)
        if unknown := sorted(set(drop_unreadable) - plan.stores.keys()):
            stores = ", ".join(plan.stores) or "none"
            raise RefusedError(
                f"--drop-unreadable names {unknown[0]!r}, which is not a store of this app; it has {stores}"
            )
        asked = Settings(
            replication=replication_factor,
            accepted_changes=frozenset(accept_change),
            drop_unreadable=frozenset(drop_unreadable),
            **named_as_settings,
        )
        settings = checked_settings(asked, connection.overrides, memory, workers)
        _check_advertise(http, advertise)
        token = read_token(token_file) if token_file else None
        with ExitStack() as stack:
            listener = None
            if http:
                listener = stack.enter_context(listen(http))
                http = Address(http.host, listener.getsockname()[1])
                settings = replace(settings, advertise=str(advertise or seen_by_peers(http)))
                log.info("serving on http://%s, and to peers as %s", http, settings.advertise)
            job = Job(context.params["app_reference"], connection, settings, state_dir, logs)
            if workers == 1:
                code = _run_alone(plan, job, listener, token, stack)
            else:
                code = _run_several(plan, job, workers, listener, token, stack)
    except ThalwegError as error:
        code = logs.report(error)
    context.exit(code)


def _check_advertise(http: Address | None, advertise: Address | None) -> None:
    if advertise and not http:
        raise RefusedError("--advertise says where other instances reach this one's HTTP server; give --http too")
    if advertise and (advertise.is_wildcard or not advertise.port):
        raise RefusedError(f"no peer could reach {advertise}; give --advertise this host's name or address, and a port")


def _run_alone(plan: Plan, job: Job, listener: socket.socket | None, token: str | None, stack: ExitStack) -> int:
    handle = None
    broker = stack.enter_context(job.connection.broker(plan.app))
    if listener:
        from thalweg.server.handles.local import LocalHandle

        handle = LocalHandle()
        _serve(plan, job, listener, token, [handle], stack)
    work(plan, job, broker, handle, show_progress=True)
    return 0


def _run_several(
    plan: Plan, job: Job, count: int, listener: socket.socket | None, token: str | None, stack: ExitStack
) -> int:
    from thalweg.cli.run.supervisor import Supervisor

    # Each worker waits for a topic that is gone, in case it comes back.
    with job.connection.broker(plan.app) as broker, suppress(TopicGoneError):
        review(broker, plan, job.settings)  # So that a refusal is told once, not by each worker.
    job = replace(job, settings=replace(job.settings, instance=job.settings.instance_id or uuid4().hex))
    supervisor = Supervisor([job.for_worker(index) for index in range(count)])
    if listener:
        _serve(plan, job, listener, token, supervisor.handles, stack)
    return supervisor.run()


def _serve(
    plan: Plan,
    job: Job,
    listener: socket.socket,
    token: str | None,
    workers: Sequence["WorkerHandle"],
    stack: ExitStack,
) -> None:
    from thalweg.server.http.serving import Server

    broker, registry = stack.enter_context(job.connection.broker(plan.app)), job.connection.registry()
    server = Server(listener, plan, job.settings, broker, registry, workers, token, beside_worker=len(workers) == 1)
    stack.enter_context(server.running())
