"""One instance of an app, set up from the flags of `thalweg run`. `thalweg.service` starts its instances here too."""

from __future__ import annotations

import logging
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from thalweg.cli.connection import Connection
from thalweg.cli.run.job import Job, checked_settings
from thalweg.cli.run.logs import Logs
from thalweg.core.errors import RefusedError
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.startup import review
from thalweg.runtime.deployment.topic_changes import TopicGoneError
from thalweg.runtime.settings import Settings
from thalweg.server.addresses import Address, listen, read_token, seen_by_peers

if TYPE_CHECKING:
    from thalweg.server.handles.local import WorkerHandle
    from thalweg.server.http.serving import Serving

log = logging.getLogger("thalweg")


@dataclass(frozen=True)
class InstanceSetup:
    """The checked flags, and the socket on which it is to serve HTTP."""

    plan: Plan
    job: Job
    workers: int
    listener: socket.socket | None
    token: str | None = field(repr=False)

    def worker_jobs(self) -> list[Job]:
        """Returns the job of each of several worker processes. It raises a refusal that each of them would meet."""
        job = self.job
        # Each worker waits for a topic that is gone, in case it comes back.
        with job.connection.broker(self.plan.app) as broker, suppress(TopicGoneError):
            review(broker, self.plan, job.settings)
        job = replace(job, settings=replace(job.settings, instance=job.settings.instance_id or uuid4().hex))
        return [job.for_worker(index) for index in range(self.workers)]

    def serve(self, workers: Sequence[WorkerHandle], stack: ExitStack) -> Serving:
        """Runs the server until `stack` is closed."""
        from thalweg.server.http.serving import Server

        plan, job, beside_worker = self.plan, self.job, len(workers) == 1
        broker, registry = stack.enter_context(job.connection.broker(plan.app)), job.connection.registry()
        server = Server(self.listener, plan, job.settings, broker, registry, workers, self.token, beside_worker)
        return stack.enter_context(server.running())


def set_up(
    plan: Plan,
    app_reference: str,
    connection: Connection,
    logs: Logs,
    stack: ExitStack,
    *,
    state_dir: Path,
    workers: int,
    memory: int | None,
    http: Address | None,
    advertise: Address | None,
    token_file: Path | None,
    replication_factor: int | None,
    accept_change: tuple[str, ...],
    drop_unreadable: tuple[str, ...],
    **named_as_settings: Any,
) -> InstanceSetup:
    """Checks the flags, and asks nothing of Kafka. The socket stays open until `stack` is closed."""
    if unknown := sorted(set(drop_unreadable) - plan.stores.keys()):
        stores = ", ".join(plan.stores) or "none"
        raise RefusedError(f"--drop-unreadable names {unknown[0]!r}, which is not a store of this app; it has {stores}")
    asked = Settings(
        replication=replication_factor,
        accepted_changes=frozenset(accept_change),
        drop_unreadable=frozenset(drop_unreadable),
        **named_as_settings,
    )
    settings = checked_settings(asked, connection.overrides, memory, workers)
    _check_advertise(http, advertise)
    token = read_token(token_file) if token_file else None
    listener = None
    if http:
        listener = stack.enter_context(listen(http))
        http = Address(http.host, listener.getsockname()[1])
        settings = replace(settings, advertise=str(advertise or seen_by_peers(http)))
        log.info("serving on http://%s, and to peers as %s", http, settings.advertise)
    return InstanceSetup(plan, Job(app_reference, connection, settings, state_dir, logs), workers, listener, token)


def _check_advertise(http: Address | None, advertise: Address | None) -> None:
    if advertise and not http:
        raise RefusedError("--advertise says where other instances reach this one's HTTP server; give --http too")
    if advertise and (advertise.is_wildcard or not advertise.port):
        raise RefusedError(f"no peer could reach {advertise}; give --advertise this host's name or address, and a port")
