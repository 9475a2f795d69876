"""`thalweg status`"""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

import click
import msgspec

from thalweg.cli.connection import Connection
from thalweg.cli.failures import printable
from thalweg.cli.http_flags import token_option
from thalweg.cli.options import app_argument, connection_options
from thalweg.core.time import NO_TIME, format_time
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.server.addresses import read_token
from thalweg.server.status.cluster import ClusterView
from thalweg.server.status.slots import SlotStatus, StandbyStatus
from thalweg.server.status.status import Latency, Status, Throughput
from thalweg.server.status.workers import WorkerStatus
from thalweg.server.telemetry.histograms import Summary
from thalweg.server.telemetry.report import CURRENT_FOR

_TIMEOUT: Final = 10.0


@click.command("status")
@app_argument
@connection_options
@token_option
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="The form of the output.")
def command(app: Topology, connection: Connection, token_file: Path | None, form: str) -> None:
    """Prints each partition's owner, lag and watermark, and each slot's standbys.

    It also says which partition holds back each waiting window. All of that comes from Kafka. Instances that were
    started with --http add rates, latencies and the records that were left out.
    """
    plan, token = plan_of(app), read_token(token_file) if token_file else None
    with connection.broker(plan.app) as broker:
        cluster = ClusterView(broker, plan, _TIMEOUT)
        cluster.layout()
        status = asyncio.run(_collector(cluster, token))
    if form == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(status)))
    else:
        click.echo("\n".join(map(printable, _text(status))))
    if not status.brokers_reachable:
        click.get_current_context().exit(1)


async def _collector(cluster: ClusterView, token: str | None) -> Status:
    from thalweg.server.peers import Peers
    from thalweg.server.status.collector import StatusCollector

    peers = Peers(cluster.plan.app, token)
    try:
        return await StatusCollector(cluster, peers).status()
    finally:
        await peers.close()


def _text(status: Status) -> Iterator[str]:
    yield f"App {status.app}: {status.state}" + ("" if status.lag is None else f", {status.lag:,} records behind")
    yield from (f"  ! {problem}" for problem in status.problems)
    yield from (f"  {each.step} has {each.lag:,} rows to deliver" for each in status.deliveries)
    if status.losses:
        yield from ("", "Left out of the results, since each worker started:")
        yield from (f"  {loss.what} {loss.remedy}" for loss in status.losses)
    yield from _workers(status)
    if len(status.workers) > 1 or status.standbys_wanted:
        yield from _slots(status)
    if status.workers and status.standbys_wanted is None:
        some = (
            "Whether any standby is missing"
            if any(each.standbys for each in status.slots)
            else "No slot has a standby. Whether it should"
        )
        yield f"  {some} is unknown, as no worker reports its --standbys."
    if silent := ", ".join(each.name for each in status.workers if not each.reporting):
        yield from ("", f"Not reporting: {silent}. A worker reports if its instance serves --http and answers.")
        if status.throughput:
            yield "  Rates, counts, latencies and losses cover only the other workers."
        else:
            yield "  Rates, counts, latencies and losses are unknown."
        yield "  A worker that does not report may be stuck or aborting with no sign of it here. Its log would say."
    if status.throughput and status.latency:
        yield from _figures(status, status.throughput, status.latency)
    yield from _table(
        ["Topic", "partition", "owner", "offset", "lag", "watermark"],
        [
            [
                each.topic,
                str(each.partition),
                each.owner or "-",
                f"{each.offset:,}",
                "-" if each.lag is None else f"{each.lag:,}",
                _time(each.watermark) + (" (idle)" if each.idle else ""),
            ]
            for each in status.partitions
        ],
    )
    for waiting in status.waiting:
        yield from ("", f"{waiting.step} waits, with watermark {_time(waiting.watermark)}")
        yield from (f"  {waiting.why}", f"  {waiting.release}")


def _workers(status: Status) -> Iterator[str]:
    rows = [
        [
            worker.name + (" (leaving)" if worker.leaving else ""),
            (worker.address or "-") + (f" in {worker.zone}" if worker.zone else ""),
            ",".join(map(str, worker.slots)) or "-",
            *("-" if share is None else f"{share:.0%}" for share in (worker.busy, worker.backpressure)),
            _aborts(worker),
        ]
        for worker in status.workers
    ]
    yield from _table(["Worker", "address", "slots", "busy", "backpressure", "aborts"], rows)
    for restore in (restore for worker in status.workers for restore in worker.restores):
        yield f"  slot {restore.slot} is {restore.doing} ({restore.done:,} of {restore.total:,})"


def _aborts(worker: WorkerStatus) -> str:
    if (aborts := worker.aborts) is None:
        return "-"
    return f"{aborts.total:,}" + ("" if aborts.last_age is None else f", the last {_duration(aborts.last_age)} ago")


def _slots(status: Status) -> Iterator[str]:
    rows = [
        [
            str(each.slot),
            (each.owner or "-") + (f" -> {each.moving_to}" if each.moving_to else ""),
            _standbys(each),
        ]
        for each in status.slots
    ]
    yield from _table(["Slot", "owner", "standbys"], rows)


def _standbys(slot: SlotStatus) -> str:
    missing = [f"{slot.standbys_missing} missing"] if slot.standbys_missing else []
    return ", ".join([*map(_standby, slot.standbys), *missing]) or "none"


def _standby(standby: StandbyStatus) -> str:
    age = "" if standby.staleness is None else f", {_duration(standby.staleness)} stale"
    # A lag does not show that it is catching up: a worker that hangs has one too.
    state = "warm" if standby.warm else "behind"
    lag = f"{standby.lag:,}" if standby.lag_known else "unknown"
    return f"{standby.worker} ({state}, lag {lag}{age})"


def _figures(status: Status, rates: Throughput, latency: Latency) -> Iterator[str]:
    yield ""
    yield (
        f"Records a second: {rates.in_per_second:,.0f} in, {rates.out_per_second:,.0f} out "
        f"(input averages {rates.average_per_second:,.0f} and peaked at {rates.peak_per_second:,.0f})"
    )
    yield (
        f"Records so far: {rates.records_in:,} in, {rates.records_out:,} out, {rates.late:,} late, "
        f"{rates.dropped:,} dropped, {rates.dead_lettered:,} dead-lettered"
    )
    parts = {
        "end to end": latency.end_to_end,
        "wait in the topic": latency.topic_wait,
        "wait for the commit": latency.commit_wait,
    }
    yield from _table(["Latency", *_SUMMARY], [[name, *_summary(part)] for name, part in parts.items()])
    if latency.age is not None and latency.age > 1000 * CURRENT_FOR:
        yield f"  These and the steps' times are old: the last record was committed {_duration(latency.age)} ago."
    yield from _table(
        ["Step", "in/s", "out/s", *_SUMMARY, "time", ""],
        [
            [
                step.id,
                f"{step.in_per_second:,.0f}",
                f"{step.out_per_second:,.0f}",
                *_summary(step.latency),
                f"{step.share:.0%}",
                f"<- slowest ({step.site})" if step.id == status.slowest_step else "",
            ]
            for step in status.steps
        ],
    )


_SUMMARY: Final = ("mean", "p50", "p95", "p99")


def _summary(summary: Summary | None) -> list[str]:
    return [_duration(getattr(summary, part)) if summary else "-" for part in _SUMMARY]


def _duration(milliseconds: float) -> str:
    if milliseconds >= 999.5:
        return f"{milliseconds / 1000:,.1f} s"
    return f"{milliseconds:.3g} ms" if milliseconds >= 0.9995 else f"{milliseconds * 1000:.3g} us"


def _time(watermark: int | None) -> str:
    return format_time(NO_TIME if watermark is None else watermark)


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        lines = [heads, *([f"  {row[0]}", *row[1:]] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        yield ""
        yield from ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
