"""The status of a whole app, as `/status` gives it. Times are epoch milliseconds. Nothing here does I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Partition
from thalweg.core.errors import ThalwegError
from thalweg.core.policies import DeadLetter
from thalweg.operators.operator import MAIN
from thalweg.operators.plan import Plan, Step
from thalweg.runtime.deployment.sizing import keyed_steps
from thalweg.runtime.deployment.topics import Layout, TopicNames, dead_letter_topics
from thalweg.runtime.formats.progress import Progress, undelivered
from thalweg.runtime.losses import Loss, losses_among
from thalweg.runtime.metrics import Histogram
from thalweg.runtime.ownership.roster import Roster, WorkerInfo
from thalweg.server.lookups import holds_windows
from thalweg.server.status.history import HistoryPoint, Plots
from thalweg.server.status.slots import SlotStatus, slot_statuses, standby_problems, standbys_wanted
from thalweg.server.status.waiting import (
    Owners,
    PartitionStatus,
    Waiting,
    partition_statuses,
    step_watermark,
    waiting_steps,
)
from thalweg.server.status.workers import (
    NOTABLE_SILENCE,
    WorkerStatus,
    age_of,
    halted_workers,
    milliseconds,
    worker_statuses,
)
from thalweg.server.telemetry.histograms import Summary, merged, summary
from thalweg.server.telemetry.report import Report, counted_ids, step_ids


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
    age: int | None
    """Since the last record that they cover. The steps' latencies and shares are as old."""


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
    figures_known: bool = True
    """If not, no worker reports, and the zeros in its rates, counts and share mean nothing."""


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
    delivered: int | None
    """Since each worker started."""
    outage: int | None
    """For how long the destination has been down."""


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
    history: list[HistoryPoint]
    deliveries: list[DeliveryStatus] = []
    age: int | None = None
    """Of the oldest figure here."""
    kafka_age: int | None = None
    """Of what Kafka says: the owners, and the offsets of slots that no worker reports."""
    partial: bool = False
    """Whether the rates, counts and latencies leave out a worker."""
    standbys_wanted: int | None = None
    losses_known: bool = True
    """If not, no worker reports, and `losses` is empty whatever was left out."""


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
    kafka_age: float | None = None
    history: Plots = field(default_factory=Plots)

    @property
    def members(self) -> list[WorkerInfo]:
        return sorted(self.roster.workers.values(), key=lambda worker: worker.name)

    def add_reports(self, reports: Iterable[Report]) -> None:
        for report in reports:
            if report.name and all(report.name != known.name for known in self.reports):
                self.reports.append(report)
        # A worker that is blocked may still hold a slot that has since gone to another, so the newest comes last.
        for report in sorted(self.reports, key=lambda report: -report.age):
            self.progress |= {number: slot.progress for number, slot in report.slots.items()}

    def note_error(self, error: ThalwegError) -> None:
        if isinstance(error, UnavailableError):
            self.brokers_reachable = False
            self.problems.append(f"Kafka cannot be reached: {error}. Work resumes by itself when the brokers are back.")
        else:
            self.problems.append(str(error))


def status_of(plan: Plan, facts: Facts, now: int) -> Status:
    reports, layout = facts.reports, facts.layout
    slots = slot_statuses(facts.roster, facts.kafka_age or 0.0, reports)
    owner_of = {each.slot: each.owner for each in slots if each.owner}
    partitions = partition_statuses(layout, facts.progress, facts.bounds, owner_of) if layout else []
    workers = worker_statuses(facts.roster, reports, now)
    owners = Owners(workers, halted_workers(facts.roster, reports))
    waiting = waiting_steps(layout, facts.progress, partitions, owners, now) if layout and facts.bounds else []
    steps = _steps(plan, facts)
    problems = list(dict.fromkeys([*facts.problems, *_problems(facts, slots, owners.halted, waiting)]))
    lags = [each.lag for each in partitions if each.role == "source" and each.lag is not None]
    lag = sum(lags) if lags else None
    kafka_age = None if facts.kafka_age is None else milliseconds(facts.kafka_age)
    return Status(
        app=plan.app,
        time=now,
        state=_state(facts, problems),
        problems=problems,
        losses=_losses(plan, reports),
        brokers_reachable=facts.brokers_reachable,
        workers=workers,
        slots=slots,
        lag=lag,
        throughput=_throughput(plan, steps, reports) if reports else None,
        latency=_latency(reports, now) if reports else None,
        slowest_step=_slowest(steps, workers),
        steps=steps,
        waiting=waiting,
        partitions=partitions,
        stores=[StoreStatus(name, holds_windows(plan, name)) for name in sorted(plan.exposed)],
        history=facts.history.plotted(reports, lag, now),
        deliveries=[_delivery(step, layout, facts) for step in plan.targets if layout],
        age=max((age for age in (kafka_age, *(each.age for each in workers)) if age is not None), default=None),
        kafka_age=kafka_age,
        partial=not all(each.reporting for each in workers),
        standbys_wanted=standbys_wanted(reports),
        losses_known=bool(reports),
    )


def _slowest(steps: Sequence[StepStatus], workers: Sequence[WorkerStatus]) -> str | None:
    if stuck := [(each.stuck.duration, each.stuck.step) for each in workers if each.stuck and each.stuck.step]:
        return max(stuck)[1]
    slowest = max(steps, key=lambda step: step.share)
    return slowest.id if slowest.share else None


def _state(facts: Facts, problems: Sequence[str]) -> Literal["running", "restoring", "troubled", "stopped"]:
    if facts.layout and facts.brokers_reachable and not (facts.members or facts.reports):
        return "stopped"
    if problems:
        return "troubled"
    return "running" if all(report.restored for report in facts.reports) else "restoring"


def _problems(
    facts: Facts, slots: Sequence[SlotStatus], halted: Mapping[str, str], waiting: Sequence[Waiting]
) -> Iterator[str]:
    owned = {each.slot for each in slots if each.owner}
    if facts.layout and facts.brokers_reachable:
        if not (facts.members or facts.reports):
            yield "No instance is running."
        elif orphans := [str(slot) for slot in range(facts.layout.slots) if slot not in owned]:
            yield f"Slots with no owner: {', '.join(orphans)}. That is usual for the few seconds of a rebalance."
        elif all(report.restored for report in facts.reports):
            yield from standby_problems(slots, standbys_wanted(facts.reports) or 0)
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
    yield from (f"Worker {name} {words}." for name, words in halted.items())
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
        LossStatus(ids[loss.step], loss.reason, loss.rows, f"{loss.what}.", f"{_remedy(plan, loss)}.")
        for loss in losses
    ]


def _remedy(plan: Plan, loss: Loss) -> str:
    if loss.reason != "dead-lettered":
        return loss.cause.remedy
    upstream = {loss.step}
    for step in reversed(plan.steps):
        if step in upstream:
            upstream.update(edge.step for edge in step.inputs)
    policies = (source.on_error for step, source in plan.sources.items() if step in upstream)
    topics = {each.topic for each in policies if isinstance(each, DeadLetter)} or dead_letter_topics(plan)
    commands = " and ".join(f"`thalweg tail APP {topic} --details`" for topic in sorted(topics))
    return f"Read the dead letters with {commands}" if topics else loss.cause.remedy


def _delivery(step: Step, layout: Layout, facts: Facts) -> DeliveryStatus:
    name = str(step.name)
    parts = [report.deliveries[name] for report in facts.reports if name in report.deliveries]
    return DeliveryStatus(
        name,
        undelivered(layout.names.delivery(step), facts.progress.values()),
        sum(part.delivered for part in parts) if parts else None,
        max((milliseconds(part.outage_seconds) for part in parts), default=None),
    )


def _steps(plan: Plan, facts: Facts) -> list[StepStatus]:
    ids, reports = step_ids(plan), facts.reports
    names = facts.layout.names if facts.layout else TopicNames(plan.app)
    spent = defaultdict[str, float](float)
    for report in reports:
        for word, seconds in report.recent.step_seconds.items():
            spent[word] += seconds
        # A step's time is measured only once it returns.
        if report.stuck_step and report.silent_for > NOTABLE_SILENCE:
            spent[report.stuck_step] += report.silent_for
    all_seconds = sum(spent.values())

    def status(step: Step, word: str) -> StepStatus:
        counts = [report.counts[word] for report in reports if word in report.counts]
        rates = [report.rates[word] for report in reports if word in report.rates]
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
            share=round(spent[word] / all_seconds, 4) if all_seconds else 0.0,
            latency=summary(merged(report.recent.steps.get(word, Histogram()) for report in reports)),
            figures_known=bool(reports),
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


def _latency(reports: Sequence[Report], now: int) -> Latency:
    def of(part: str) -> Summary | None:
        return summary(merged(getattr(report.recent, part) for report in reports))

    age = age_of(max(report.last_record for report in reports), now)
    return Latency(of("end_to_end"), of("topic_wait"), of("commit_wait"), of("commit"), age)
