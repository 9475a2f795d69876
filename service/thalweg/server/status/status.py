"""The status of a whole app, as `/status` gives it. Times are epoch milliseconds. Nothing here does I/O."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

from msgspec import Struct

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Partition
from thalweg.core.errors import ThalwegError
from thalweg.operators.operator import MAIN
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.sizing import keyed_steps
from thalweg.runtime.deployment.topics import Layout, TopicNames
from thalweg.runtime.formats.progress import Progress, undelivered
from thalweg.runtime.losses import losses_among
from thalweg.runtime.metrics import Histogram
from thalweg.runtime.ownership.roster import Roster, WorkerInfo
from thalweg.server.lookups import holds_windows
from thalweg.server.status.slots import SlotStatus, slot_statuses
from thalweg.server.status.waiting import PartitionStatus, Waiting, partition_statuses, step_watermark, waiting_steps
from thalweg.server.telemetry.histograms import Summary, merged, summary
from thalweg.server.telemetry.report import Point, Report, RestoreReport, counted_ids, step_ids

_NOTABLE_SILENCE: Final = 10.0
_POINT_LASTS: Final = 3000
_PLOTTED: Final = 180_000


class WorkerStatus(Struct):
    name: str
    address: str | None
    slots: list[int]
    reporting: bool
    """Whether the figures include it."""
    busy: float | None = None
    backpressure: float | None = None
    state_bytes: int | None = None
    restores: list[RestoreReport] = []
    zone: str | None = None
    leaving: bool = False
    """Whether it has been told to stop, and is handing its slots over."""


class Throughput(Struct):
    """Totals are since each worker started. The peak is the sum of the workers' own."""

    in_per_second: float
    out_per_second: float
    average_per_second: float
    peak_per_second: float
    records_in: int
    records_out: int
    late: int
    dropped: int
    dead_lettered: int


class Latency(Struct):
    end_to_end: Summary | None
    topic_wait: Summary | None
    commit_wait: Summary | None
    commit: Summary | None


class StepInput(Struct):
    step: str
    side: bool
    """It is a side output, such as late records."""


class StepStatus(Struct):
    id: str
    kind: str
    site: str
    inputs: list[StepInput]
    topic: str | None
    stateful: bool
    watermark: int | None
    in_per_second: float
    out_per_second: float
    records_in: int
    records_out: int
    late: int
    dropped: int
    dead_lettered: int
    share: float
    """Of the time that all steps took."""
    latency: Summary | None
    """For one row, in this step alone."""


class LossStatus(Struct):
    """Rows that one step has left out of the results for one reason, since each worker started."""

    step: str
    reason: str
    count: int
    what: str
    remedy: str


class DeliveryStatus(Struct):
    step: str
    lag: int
    """The rows that its destination had yet to get, at each slot's last commit."""


class StoreStatus(Struct):
    name: str
    windowed: bool


class Status(Struct):
    """The answer to `/status`, and what `thalweg status` prints."""

    app: str
    time: int
    state: Literal["running", "restoring", "troubled", "stopped"]
    problems: list[str]
    losses: list[LossStatus]
    brokers_reachable: bool
    workers: list[WorkerStatus]
    slots: list[SlotStatus]
    lag: int | None
    throughput: Throughput | None
    latency: Latency | None
    slowest_step: str | None
    steps: list[StepStatus]
    waiting: list[Waiting]
    partitions: list[PartitionStatus]
    stores: list[StoreStatus]
    history: list[Point]
    deliveries: list[DeliveryStatus] = []


@dataclass
class Facts:
    """What Kafka and the instances have said, from which a `Status` is computed."""

    layout: Layout | None = None
    roster: Roster = field(default_factory=lambda: Roster({}, {}))
    progress: dict[int, Progress] = field(default_factory=dict)
    bounds: dict[Partition, range] = field(default_factory=dict)
    reports: list[Report] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    brokers_reachable: bool = True

    @property
    def members(self) -> list[WorkerInfo]:
        return sorted(self.roster.workers.values(), key=lambda worker: worker.name)

    def note_error(self, error: ThalwegError) -> None:
        if isinstance(error, UnavailableError):
            self.brokers_reachable = False
            self.problems.append(f"Kafka cannot be reached: {error}. Work resumes by itself when the brokers are back.")
        else:
            self.problems.append(str(error))


def status_of(plan: Plan, facts: Facts, now: int) -> Status:
    reports, layout = facts.reports, facts.layout
    slots = slot_statuses(facts.roster, reports)
    owner_of = {each.slot: each.owner for each in slots if each.owner}
    partitions = partition_statuses(layout, facts.progress, facts.bounds, owner_of) if layout else []
    waiting = waiting_steps(layout, facts.progress, partitions, now) if layout and facts.bounds else []
    steps = _steps(plan, facts)
    problems = list(dict.fromkeys([*facts.problems, *_problems(facts, owner_of, waiting)]))
    lags = [each.lag for each in partitions if each.role == "source" and each.lag is not None]
    slowest = max(steps, key=lambda step: step.share)
    return Status(
        app=plan.app,
        time=now,
        state=_state(facts, problems),
        problems=problems,
        losses=_losses(plan, reports),
        brokers_reachable=facts.brokers_reachable,
        workers=_workers(facts),
        slots=slots,
        lag=sum(lags) if lags else None,
        throughput=_throughput(plan, steps, reports) if reports else None,
        latency=_latency(reports) if reports else None,
        slowest_step=slowest.id if slowest.share else None,
        steps=steps,
        waiting=waiting,
        partitions=partitions,
        stores=[StoreStatus(name, holds_windows(plan, name)) for name in sorted(plan.exposed)],
        history=_history([report.history for report in reports if report.history], now),
        deliveries=[
            DeliveryStatus(str(step.name), undelivered(layout.names.delivery(step), facts.progress.values()))
            for step in plan.targets
            if layout
        ],
    )


def _state(facts: Facts, problems: Sequence[str]) -> Literal["running", "restoring", "troubled", "stopped"]:
    if facts.layout and facts.brokers_reachable and not (facts.members or facts.reports):
        return "stopped"
    if problems:
        return "troubled"
    return "running" if all(report.restored for report in facts.reports) else "restoring"


def _problems(facts: Facts, owner_of: Mapping[int, str], waiting: Sequence[Waiting]) -> Iterator[str]:
    if facts.layout and facts.brokers_reachable:
        if not (facts.members or facts.reports):
            yield "No instance is running."
        elif orphans := [str(slot) for slot in range(facts.layout.slots) if slot not in owner_of]:
            yield f"Slots with no owner: {', '.join(orphans)}. That is usual for the few seconds of a rebalance."
        for step, source in facts.layout.plan.sources.items():
            count, width = facts.layout.topics[source.topic].partitions, facts.layout.widths[step]
            if count % width and keyed_steps(facts.layout.plan, step) and not (facts.members or facts.reports):
                yield (
                    f"The topic {source.topic!r} has grown to {count} partitions, which is not a multiple of {width}. "
                    "`thalweg check` says what the app needs before it can start again."
                )
    for report in facts.reports:
        yield from (f"Worker {report.name}: {trouble}" for trouble in report.troubles)
        if report.throttled:
            yield f"Worker {report.name} is throttled by a Kafka quota. To go faster, raise the quota."
        if report.silent_for > _NOTABLE_SILENCE:
            yield f"Worker {report.name} {report.stuck_words()}."
    yield from (f"{each.step!r} cannot move on. {each.why} {each.release}" for each in waiting if each.stuck)


def _losses(plan: Plan, reports: Sequence[Report]) -> list[LossStatus]:
    ids = counted_ids(plan)
    counts: dict[Step, Counter[str]] = {step: Counter() for step in ids}
    for step, word in ids.items():
        for report in reports:
            if word in report.counts:
                counts[step].update(report.counts[word].left_out())
    losses = losses_among(plan, ((step, *each) for step in ids for each in counts[step].items()))
    return [
        LossStatus(ids[loss.step], loss.reason, loss.rows, f"{loss.what}.", f"{loss.cause.remedy}.") for loss in losses
    ]


def _workers(facts: Facts) -> list[WorkerStatus]:
    reports = {report.name: report for report in facts.reports}
    members = {member.name for member in facts.members}
    joining = [WorkerInfo("", name, None, None, False) for name in reports if name not in members]
    workers = []
    for each in (*facts.members, *joining):
        slots, report = sorted(facts.roster.owned_by(each.id)), reports.get(each.name)
        worker = WorkerStatus(each.name, each.address, slots, report is not None, zone=each.zone, leaving=each.leaving)
        if report:
            worker.busy, worker.backpressure = round(report.busy, 3), round(report.backpressure, 3)
            worker.state_bytes, worker.restores = report.state_bytes, report.restores
        workers.append(worker)
    return workers


def _steps(plan: Plan, facts: Facts) -> list[StepStatus]:
    ids, reports = step_ids(plan), facts.reports
    names = facts.layout.names if facts.layout else TopicNames(plan.app)
    all_seconds = sum(sum(report.recent.step_seconds.values()) for report in reports)

    def status(step: Step, word: str) -> StepStatus:
        counts = [report.counts[word] for report in reports if word in report.counts]
        rates = [report.rates[word] for report in reports if word in report.rates]
        seconds = sum(report.recent.step_seconds.get(word, 0.0) for report in reports)
        reads = names.read_by(step) if step in plan.sources or step in plan.shuffles else None
        return StepStatus(
            id=word,
            kind=step.kind,
            site=step.site,
            inputs=[StepInput(ids[edge.step], edge.output != MAIN) for edge in step.inputs],
            topic=step.writes.topic if step.writes else names.delivery(step) if step.delivers else reads,
            stateful=bool(step.stores),
            watermark=step_watermark(facts.layout, step, facts.progress) if facts.layout else None,
            in_per_second=round(sum(entered for entered, _ in rates), 2),
            out_per_second=round(sum(left for _, left in rates), 2),
            records_in=sum(each.entered for each in counts),
            records_out=sum(each.left for each in counts),
            late=sum(each.late for each in counts),
            dropped=sum(sum(each.dropped.values()) for each in counts),
            dead_lettered=sum(each.dead_lettered for each in counts),
            share=round(seconds / all_seconds, 4) if all_seconds else 0.0,
            latency=summary(merged(report.recent.steps.get(word, Histogram()) for report in reports)),
        )

    return [status(step, word) for step, word in ids.items()]


def _throughput(plan: Plan, steps: Sequence[StepStatus], reports: Sequence[Report]) -> Throughput:
    pairs = list(zip(plan.steps, steps, strict=True))
    sources = [status for step, status in pairs if step in plan.sources]
    sinks = [status for step, status in pairs if step.writes or step.delivers]
    return Throughput(
        in_per_second=round(sum(step.in_per_second for step in sources), 2),
        out_per_second=round(sum(step.out_per_second for step in sinks), 2),
        average_per_second=round(sum(report.average_rate for report in reports), 2),
        peak_per_second=round(sum(report.peak_rate for report in reports), 2),
        records_in=sum(step.records_in for step in sources),
        records_out=sum(step.records_out for step in sinks),
        late=sum(step.late for step in steps),
        dropped=sum(sum(counts.dropped.values()) for report in reports for counts in report.counts.values()),
        dead_lettered=sum(step.dead_lettered for step in steps),
    )


def _latency(reports: Sequence[Report]) -> Latency:
    return Latency(
        *(summary(merged(getattr(report.recent, part) for report in reports)) for part in Latency.__struct_fields__)
    )


def _history(histories: Sequence[Sequence[Point]], now: int) -> list[Point]:
    """The workers' points, added up second by second. A latency is the slowest worker's."""
    clocks = [[point.time for point in history] for history in histories]
    points, last = [], now - now % 1000
    for time in range(last - _PLOTTED, last + 1, 1000):
        latest = (
            history[at - 1]
            for history, times in zip(histories, clocks, strict=True)
            if (at := bisect_right(times, time))
        )
        if parts := [point for point in latest if time - point.time < _POINT_LASTS]:
            points.append(
                Point(
                    time,
                    round(sum(part.in_per_second for part in parts), 1),
                    round(sum(part.out_per_second for part in parts), 1),
                    sum(part.lag for part in parts),
                    max((part.p50 for part in parts if part.p50 is not None), default=None),
                    max((part.p99 for part in parts if part.p99 is not None), default=None),
                )
            )
    return points
