"""`thalweg run`."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Final, get_args

import click

from thalweg.cli.check import accept_change_option
from thalweg.cli.connection import Connection
from thalweg.cli.options import DURATION, SIZE, app_argument, connection_options
from thalweg.cli.progress import progress_bar
from thalweg.core.errors import RefusedError
from thalweg.dsl.topology import plan_of
from thalweg.runtime.cgroup import memory_limit
from thalweg.runtime.drain import Drain
from thalweg.runtime.process import started_worker
from thalweg.runtime.settings import MIB, Guarantee, Settings
from thalweg.runtime.worker import Worker

if TYPE_CHECKING:
    from thalweg.dsl import Topology

_LEAST_MEMORY: Final = 96 * MIB
_STATIC_SESSION: Final = 45.0


@click.command("run")
@app_argument
@connection_options
@click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    default="thalweg-state",
    help="Where state is kept. It is a cache of Kafka, and each instance needs its own.",
)
@click.option("--drain", is_flag=True, help="Alone, read the inputs to their end, close every window, seal and exit.")
@click.option("--guarantee", type=click.Choice(get_args(Guarantee)), default="exactly-once", help="After a failure.")
@click.option(
    "--commit-interval", type=DURATION, default="100ms", help="Between commits. Under a backlog it stretches to 1s."
)
@click.option("--memory", type=SIZE, help="One budget for caches and buffers. [default: the cgroup's limit, or 512MiB]")
@click.option("--instance-id", help="A stable, unique name, so that a quick restart moves no state.")
@click.option("--replication-factor", type=click.IntRange(1), help="For internal topics. [default: the broker's]")
@accept_change_option
def command(
    app: Topology,
    connection: Connection,
    state_dir: Path,
    drain: bool,
    guarantee: Guarantee,
    commit_interval: float,
    memory: int | None,
    instance_id: str | None,
    replication_factor: int | None,
    accept_change: tuple[str, ...],
) -> None:
    """Run APP until it is stopped.

    Start it several times, each with its own --state-dir, and the instances share the work.
    """
    plan = plan_of(app)
    settings = Settings(
        guarantee=guarantee,
        commit_interval=commit_interval,
        memory=memory or memory_limit() or Settings.memory,
        instance_id=instance_id,
        session_timeout=_timeout(
            connection.overrides, "session.timeout.ms", _STATIC_SESSION if instance_id else Settings.session_timeout
        ),
        transaction_timeout=_timeout(
            connection.overrides, "transaction.timeout.ms", max(Settings.transaction_timeout, 3 * commit_interval)
        ),
        poll_timeout=_timeout(connection.overrides, "max.poll.interval.ms", Settings.poll_timeout),
        replication=replication_factor,
        drain=drain,
        accepted_changes=frozenset(accept_change),
    )
    _check(settings)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with (
        connection.broker(plan.app) as broker,
        started_worker(plan, settings, broker, connection.registry(), state_dir / plan.app) as worker,
    ):
        if drain:
            _drain(worker)
        else:
            _run(worker)


def _run(worker: Worker) -> None:
    while not worker.stopping:
        worker.turn()
        if worker.restorer.restores:
            _show_restores(worker)


def _show_restores(worker: Worker) -> None:
    with progress_bar("Restoring") as bar:
        while worker.restorer.restores and not worker.stopping:
            worker.turn()
            restores = worker.restorer.restores.values()
            bar.update(worker.stats.restored_records - bar.n)
            bar.total = bar.n + sum(restore.total - restore.done for restore in restores)


def _drain(worker: Worker) -> None:
    drain = Drain(worker)
    with progress_bar("Draining") as bar:
        while not (worker.stopping or drain.advance()):
            worker.turn()
            if not bar.disable:
                read, bar.total = drain.extent()
                bar.update(read - bar.n)


def _timeout(overrides: Mapping[str, str], key: str, default: float) -> float:
    if key not in overrides:
        return default
    if not overrides[key].isdecimal() or not int(overrides[key]):
        raise RefusedError(f"{key} must be a whole number of milliseconds above 0, not {overrides[key]!r}")
    return int(overrides[key]) / 1000


def _check(settings: Settings) -> None:
    if settings.memory < _LEAST_MEMORY:
        raise RefusedError(f"a worker needs {_LEAST_MEMORY // MIB}MiB of memory or more; raise --memory or the limit")
    if settings.transaction_timeout < 2 * max(settings.commit_interval, 1.0):
        raise RefusedError(
            "transactions would time out before they are committed; make transaction.timeout.ms at least 2000, and "
            "twice --commit-interval"
        )
    if settings.instance_id is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", settings.instance_id):
        raise RefusedError("--instance-id takes 1 to 200 of the letters A to Z, digits, '.', '-' and '_'")
