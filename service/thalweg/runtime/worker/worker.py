"""The worker and its poll loop."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Final

from thalweg.broker.errors import (
    AbortError,
    BrokerError,
    MissingTopicError,
    OutOfRangeError,
    RejectedError,
    UnavailableError,
    WriterLostError,
)
from thalweg.broker.interface import Broker, GroupConfig
from thalweg.core.clock import Clock
from thalweg.core.codec import Registry
from thalweg.core.errors import OutageError, ThalwegError
from thalweg.runtime.commit.checkpointer import Checkpointer
from thalweg.runtime.commit.committers import COMMITTERS
from thalweg.runtime.commit.schedule import CommitSchedule
from thalweg.runtime.commit_size import CommitSize
from thalweg.runtime.delivery.deliveries import WAIT_FOR_DELIVERIES, Deliveries
from thalweg.runtime.deployment.members import MemberMetadata
from thalweg.runtime.deployment.topic_changes import TopicGuard
from thalweg.runtime.deployment.topics import Layout
from thalweg.runtime.fetch.fetcher import Fetcher
from thalweg.runtime.fetch.idleness import IdlenessDetector
from thalweg.runtime.losses import LossLog
from thalweg.runtime.memory import Cache, MemoryBudget
from thalweg.runtime.metrics import WorkerMetrics
from thalweg.runtime.restore.follower import disk_name
from thalweg.runtime.restore.standbys import Standbys
from thalweg.runtime.settings import Settings
from thalweg.runtime.slot.error_handler import ErrorHandler
from thalweg.runtime.slot.event_loop import EventLoop
from thalweg.runtime.slot.followed import FollowedApps
from thalweg.runtime.slot.global_tables import GlobalTables
from thalweg.runtime.slot.outbox import Outbox
from thalweg.runtime.slot.output_limits import OutputLimits
from thalweg.runtime.slot.publisher import WatermarkPublisher
from thalweg.runtime.slot.replay_feed import ReplayFeed
from thalweg.runtime.slot.services import Services, Tuning
from thalweg.runtime.worker.growth_watch import GrowthWatch, TopicGrewError
from thalweg.runtime.worker.health import BatchAbandonedError, Health
from thalweg.runtime.worker.housekeeping import Housekeeping
from thalweg.runtime.worker.ownership import Ownership
from thalweg.runtime.worker.query_queue import NotHereError, QueryQueue
from thalweg.runtime.worker.slots import SlotManager
from thalweg.runtime.worker.task_runner import WAIT_FOR_CALLS, TaskRunner
from thalweg.state.disk import DiskDamagedError, Disks, StateError
from thalweg.state.open_disks import OpenDisks
from thalweg.state.stores import Stores

log = logging.getLogger("thalweg")

_RECOVERABLE: Final = (
    MissingTopicError,
    AbortError,
    WriterLostError,
    UnavailableError,
    BatchAbandonedError,
    OutageError,
    DiskDamagedError,
    # A zombie meets this when the new owner purges. Whether input was really lost is for the restore to judge.
    OutOfRangeError,
    TopicGrewError,
)
_LONGEST_WAIT: Final = 0.05
_WAIT_WHILE_FOLLOWING: Final = 0.01
_TICK_EVERY: Final = 0.1
_STALL: Final = 2.0
_PATIENCE_AT_STOP: Final = 5.0
_PATIENCE_AT_HAND_OVER: Final = 2.0


class Worker:
    """One member of the app's group: one thread that runs many slots, with one transaction at a time.

    Its host calls `poll` over and over, and `close` at the end. Other threads may only call `stop`, `leave`
    and `queries.ask`, and look where it is stuck.
    """

    def __init__(
        self,
        layout: Layout,
        settings: Settings,
        broker: Broker,
        disks: Disks,
        clock: Clock,
        identity: str,
        registry: Registry | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        """Joins the group. `identity` is unique among live workers, and outlives a restart."""
        plan, budget, tuning = layout.plan, MemoryBudget.of(settings.memory), tuning or Tuning()
        self.layout, self.settings, self.tuning, self.broker, self.clock = layout, settings, tuning, broker, clock
        self.registry = registry
        self.metrics = metrics = WorkerMetrics()
        self.losses = LossLog(plan, metrics)
        self.queries = QueryQueue(clock)
        self.standby_queries = QueryQueue(clock)
        """These wait for no commit. Each is given what a standby holds, and how many seconds stale that is."""
        self.health = Health(clock, settings)
        self.alive_at = self._ticked_at = clock.elapsed()
        """When the loop last showed that it is running."""
        self.thread = threading.current_thread()
        self._stop_by: float | None = None
        self._leave_by: float | None = None
        self._worked = True
        self._draining = self._inputs_ended = False

        limits = OutputLimits(broker, layout, clock)
        self._committer = COMMITTERS[settings.guarantee](
            broker, layout.names, identity, settings, clock, metrics, limits, self._keep_trying
        )
        publisher, followed = WatermarkPublisher(broker, layout), FollowedApps(broker, plan, clock)
        outbox = Outbox(
            layout,
            registry,
            clock,
            limits,
            publisher,
            self._committer.send,
            holds=self._committer.holds_output,
            combines_eagerly=bool(tuning.combines),
        )
        errors, opened = ErrorHandler(layout, outbox, metrics, clock), OpenDisks(disks)
        self.global_tables = tables = GlobalTables(
            broker, opened, layout, registry, clock, errors, metrics, budget.reader // 4
        )
        self.event_loop = loop = EventLoop(plan.resources)
        self._is_async = bool(plan.resources) or any(step.longest_wait is not None for step in plan.steps)
        guard = TopicGuard(broker, layout, clock, tuning.missing_patience)
        cautious = tuning.starts_small and not tuning.prompt
        size = CommitSize(settings.memory, settings.transaction_timeout, broker.throttled, cautious=cautious)
        self._services = services = Services(
            layout,
            settings,
            tuning,
            budget,
            clock,
            registry,
            metrics,
            opened,
            outbox,
            errors,
            tables,
            followed,
            loop,
            guard,
            size,
            ReplayFeed(broker, layout, registry, clock, prompt=tuning.prompt),
        )
        self.agenda = services.agenda
        self.fetcher = Fetcher(broker, plan, clock, budget.reader, services.agenda)
        self.slots = SlotManager(broker, services, self.fetcher, lambda *read: self.ownership.admit(*read))
        self.standbys = Standbys(broker, services)
        self.key_sampler = services.key_sampler
        me = settings.instance_id or identity
        self.ownership: Ownership = Ownership(broker, services, self.slots, self.standbys, me, self._on_evicted)
        self.tasks = TaskRunner(services.agenda, clock, self._between_slices)
        self.cache = Cache(self._stores, tuning.cache_bytes or budget.cache, opened.kept.values(), tables.stores)
        self._schedule = CommitSchedule(services, self.slots.running, self.fetcher, self.cache, self.queries)
        self._checkpointer = Checkpointer(
            services,
            self.slots.running,
            self.fetcher,
            self._committer,
            self._schedule,
            lambda: self.ownership.generation_for_commit(self._member),
        )
        self._growth = GrowthWatch(broker, services)
        self.deliveries = Deliveries(broker, services, self.slots.running, self._schedule.request_refresh)
        self._idleness = IdlenessDetector(broker, clock, services.agenda)
        self._housekeeping = Housekeeping(broker, disks, guard, clock.elapsed())

        self.name = settings.instance_id or identity[:8]
        group = GroupConfig(
            plan.app,
            layout.names.slots,
            MemberMetadata(self.name, settings.session_timeout, settings.advertise, identity).client_id(),
            settings.session_timeout,
            settings.poll_timeout,
            settings.instance_id,
        )
        self._member = broker.join(group, self)

    # The loop

    def poll(self, *, may_wait: bool = True) -> bool:
        """Runs one iteration of the loop: hears the group, restores, fetches, processes, and commits if that is due.

        Returns whether any work was done. It recovers from whatever it can, so what it raises must stop the app.
        """
        began = self.alive_at = self.clock.elapsed()
        wait = (self._schedule.allowed_wait(_LONGEST_WAIT) or 0.001) if may_wait and not self._worked else 0.0
        try:
            self._worked = self._poll(wait)
        except _RECOVERABLE as error:
            if isinstance(error, MissingTopicError):
                self._housekeeping.verify()  # It raises once the topic has been missing for long enough.
            self._recover(error)
            self._worked = True
        except RejectedError:
            self._housekeeping.verify()  # A topic that was deleted explains it better.
            raise
        except StateError as error:
            raise ThalwegError(str(error)) from None
        if self.clock.elapsed() - began > _STALL:
            for slot in self.slots.running.values():
                slot.skip_stall()
        return self._worked

    def _poll(self, wait: float) -> bool:
        self.standby_queries.answer(len(self.standby_queries), self._look_up_standby)
        self._settle(wait=False)
        self._member.poll()
        self.health.watch_brokers(self.broker.unreachable_for())
        if self.leaving:
            self.ownership.leave()
        self.ownership.step(self._member)
        if self.leaving and (self.ownership.may_leave or self._is_out_of_grace()):
            self.stop()
        if self.health.is_backing_off():
            self.clock.sleep(wait)
            return False
        self._growth.check()
        self._committer.connect()
        if self._is_async and not self._open_event_loop(wait):
            return False
        worked = self.global_tables.follow(wait)
        if worked:
            self.cache.trim()
        if not self.global_tables.loaded:
            return worked
        started = False
        if (restorer := self.slots.restorer).restores:
            moved, started = self.slots.restore(wait := wait / 10)
            worked |= moved
        if self.ownership.revise_lists(any_started=started):
            self.tasks.finish_batches(_PATIENCE_AT_HAND_OVER if self.ownership.is_handing_over else 0.0)
            worked |= self._commit()
        self.health.watch_restores(restorer.restores, restorer.moved_at)
        worked |= self.standbys.advance(busy=bool(restorer.restores) or not self.fetcher.caught_up)
        if self.standbys.are_reading:
            wait = min(wait, _WAIT_WHILE_FOLLOWING)
        worked |= self.deliveries.poll()
        if self.deliveries.are_under_way:
            wait = min(wait, WAIT_FOR_DELIVERIES)
        if self._services.replays.poll(
            task.replayer.lowest for slot in self.slots.running.values() for task in slot.tasks
        ):
            self.agenda.wake_all()
            worked = True
        worked |= self._fetch(0.0 if worked else wait)
        self.agenda.wake_due()
        self._tick()
        with self.metrics.activity.working():
            for task in self.agenda.ready():
                if self.tasks.run(task, task.process):
                    worked = True
                    if task.touched and self._schedule.is_overdue():
                        with self.metrics.activity.on_kafka():
                            self._make_room()
        self._check_halted_inputs()
        if self._schedule.is_due():
            worked |= self._commit(may_overlap=True)
        elif self.fetcher.caught_up:
            self._services.outbox.send_results()
        return worked

    def _open_event_loop(self, wait: float) -> bool:
        if self.tuning.call_polls:
            self.event_loop.wait_until(lambda: True)
        elif not self.event_loop.is_open():
            self.event_loop.wait(wait)
        return self.event_loop.is_open()

    def _fetch(self, wait: float) -> bool:
        activity, calling = self.metrics.activity, self.event_loop.has_calls
        is_saturated = self.event_loop.is_saturated
        with activity.waiting() if wait and not is_saturated else activity.working():
            # The consumer cannot be woken, so while calls are under way the worker waits for those, in short steps.
            if not (fetched := self.fetcher.fetch(0.0 if calling else wait)) and calling:
                self.event_loop.wait(min(wait, WAIT_FOR_CALLS))
        # At any load, some records wait behind a batch whose calls are under way.
        activity.note_backlog(not self.fetcher.caught_up and (is_saturated or not self._is_async))
        return fetched

    def _between_slices(self) -> None:
        """Does what cannot wait for the end of a long batch: hears the group, and answers queries."""
        if self._is_out_of_grace():
            self.stop()
        if self._stop_by is not None and self.clock.elapsed() > self._stop_by:
            raise BatchAbandonedError("the worker is stopping, and cannot wait for a long batch")
        self.standby_queries.answer(len(self.standby_queries), self._look_up_standby)
        self._member.poll()
        if self.slots.running and (queries := len(self.queries)):
            with self.metrics.activity.on_kafka():
                self._settle(wait=True)
                self._checkpointer.confirm_ownership(self._member)
            self.queries.answer(queries, partial(self.look_up, from_disk=True))

    def _tick(self) -> None:
        now = self.clock.elapsed()
        if now - self._ticked_at < min(_TICK_EVERY, self.settings.commit_interval) and not self.tuning.prompt:
            return
        self._ticked_at = now
        self.losses.tell(now)
        self._services.followed.poll(draining=self._draining)
        sources = (source for slot in self.slots.running.values() for source in slot.sources)
        if self._inputs_ended:
            for source in sources:
                source.end()
                self.agenda.wake_reader(source)
        elif not self._draining:
            self._idleness.check(sources, at_once=self.tuning.prompt)
        with self.metrics.activity.working():
            for task in self.agenda.awake():
                self.tasks.run(task, task.tick)

    def _check_halted_inputs(self) -> None:
        """A record that cannot be read stops its partition exactly there, so all before it is committed first."""
        for input_ in (input_ for task in self.agenda.ready() if not task.is_mid_batch for input_ in task.inputs):
            if isinstance(input_.halt, OutageError):
                if self.health.wait_out(input_.halt):
                    input_.retry()
            elif input_.halt is not None:
                with suppress(*_RECOVERABLE):
                    self._commit()
                raise input_.halt

    def drain(self, *, inputs_ended: bool) -> None:
        """Stops sources from going idle, which would make the answer depend on how fast each partition is read.

        With `inputs_ended`, nothing more is read from them, and their watermarks go to the end of time.
        """
        self._draining, self._inputs_ended = True, inputs_ended
        if inputs_ended:
            self.fetcher.stop_only(self.layout.plan.sources)
        self.ownership.stop_keeping_lists()

    def _stores(self) -> list[Stores]:
        return [slot.stores for slot in self.slots.running.values()]

    # Commits

    def commit(self, patience: float = 0.0, *, finishing: bool = False) -> bool:
        """Commits now, and returns whether nothing is left uncommitted. Batches get `patience` seconds to end first.

        With `finishing`, no watermark waits for rows to travel with.
        """
        finishing, publisher = finishing or self._inputs_ended or self.stopping, self._services.outbox.publisher
        with self._recovering():
            self.tasks.finish_batches(patience)
            self._schedule.request_thorough()
            self._commit(finishing=finishing)
            if finishing and publisher.is_behind:
                self._commit(finishing=True)  # Other apps are told only of what an earlier commit has made true.
            return not (self.tasks.mid_batch() or (finishing and publisher.is_behind))
        return False

    def _commit(self, *, finishing: bool = False, may_overlap: bool = False) -> bool:
        """Returns whether there was anything to commit. Unless it `may_overlap` work, it blocks until the end.

        A commit that changes a slot's heirs may not, and one that queries wait for never does.
        """
        self._settle(wait=True)
        self._growth.check_before_commit()
        queries, finishing = len(self.queries), finishing or self._inputs_ended or self.stopping
        committed = self._checkpointer.start(self._member, finishing=finishing, even_if_empty=queries > 0)
        self.cache.trim()
        self._settle(wait=queries > 0 or not (may_overlap and self._schedule.allows_overlap()))
        self.queries.answer(queries, self.look_up)
        if committed:
            self.ownership.note_commit()
        if not self.stopping:
            self._housekeeping.do_what_is_due(self.slots.running.values(), self.clock.elapsed())
        return committed

    def _make_room(self) -> None:
        if not self._settle(wait=True) or self._schedule.is_overdue():
            self._commit(may_overlap=True)

    def _settle(self, *, wait: bool) -> bool:
        """Returns whether there was a commit in flight that has now been applied."""
        if settled := self._checkpointer.settle(wait=wait):
            self.health.note_commit()
        return settled

    def look_up(self, store: str, key: bytes, slot: int, *, from_disk: bool = False) -> object:
        """Returns what a store holds for a key. That is committed state only between a commit and the next poll."""
        if self.global_tables.loaded and (table := self.global_tables.store(store)) is not None:
            return table.get(key)
        if slot not in self.slots.running or store not in self.layout.plan.stores:
            raise NotHereError(f"slot {slot} is {'being restored' if slot in self.slots.states else 'not here'}")
        return self.slots.running[slot].look_up(self.layout.plan.stores[store][0], store, key, from_disk=from_disk)

    def _look_up_standby(self, store: str, key: bytes, slot: int) -> tuple[object, float]:
        copy = self.standbys.copies.get(slot)
        if copy is None or (staleness := copy.staleness()) is None or not self.global_tables.loaded:
            raise NotHereError(f"slot {slot} has no standby here that has caught up")
        return copy.look_up(self.layout.plan.stores[store][0], store, key), staleness

    # Failures

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        try:
            yield
        except _RECOVERABLE as error:
            self._recover(error)
        except StateError as error:
            raise ThalwegError(str(error)) from None

    def _recover(self, error: Exception) -> None:
        self.health.note_abort(error)
        if isinstance(error, TopicGrewError):
            self._abort()
            self._committer.close()  # The next producer knows of the new partitions.
            try:
                self._growth.take_up()
                return
            except _RECOVERABLE as failure:
                error = failure
        self._schedule.note_failure()
        self._abort()
        if isinstance(error, DiskDamagedError):
            self.global_tables.close()
            for name in [error.disk] if error.disk else map(disk_name, self.slots.states):
                self._services.disks.destroy(name)
        self.health.note_failure(error)

    def _abort(self) -> None:
        self.queries.refuse("the worker is replaying from its last commit")
        self.slots.recover()
        self._checkpointer.abort()

    def _keep_trying(self) -> bool:
        self.alive_at = self.clock.elapsed()
        return not (self.stopping or self._is_out_of_grace())

    # The group

    def on_assigned(self, partitions: set[int]) -> None:
        self.metrics.note_rebalance()
        self.ownership.on_assigned(partitions)

    def on_revoked(self, partitions: set[int]) -> None:
        # A transaction cannot be committed for some slots only, so it ends here for all.
        if self.ownership.unlisted(partitions) & self.slots.running.keys():
            self.commit(_PATIENCE_AT_HAND_OVER)
        elif self.slots.running:
            # The next generation, which follows this call, would refuse the offsets of a commit in flight.
            with self._recovering():
                self._settle(wait=True)
        self.ownership.on_revoked(partitions)

    def on_lost(self, partitions: set[int]) -> None:
        self.ownership.on_lost(partitions)

    def _on_evicted(self) -> None:
        self.health.note_abort("the worker lost its place in the consumer group")
        self._abort()
        self._committer.close()  # Another worker may have fenced it, which it would learn only in its next commit.

    # The end

    @property
    def stopping(self) -> bool:
        return self._stop_by is not None

    @property
    def leaving(self) -> bool:
        return self._leave_by is not None

    def leave(self) -> None:
        """Asks for a stop once others have taken its slots warm. It only sets flags, as `stop` does."""
        if self._leave_by is None:
            self._leave_by = self.clock.elapsed() + self.settings.grace_period
        if not self.ownership.has_successors:
            self.stop()

    def _is_out_of_grace(self) -> bool:
        if self._leave_by is None:
            return False
        return self.clock.elapsed() > self._leave_by or self.broker.unreachable_for() > 0

    def stop(self) -> None:
        """Asks the host to stop polling. It only sets a flag, so a signal handler may call it."""
        if self._stop_by is None:
            self._stop_by = self.clock.elapsed() + _PATIENCE_AT_STOP

    def close(self, *, commit: bool) -> None:
        """Leaves no transaction open and leaves the group, as far as the brokers can be reached."""
        self.stop()
        for_good = self.leaving and self.ownership.give_up_place()
        with ExitStack() as cleanup:
            for part in (self.fetcher, self.slots.restorer, self._committer, self.ownership):
                cleanup.callback(_quietly, part.close)
            cleanup.callback(_quietly, partial(self._member.close, for_good=for_good))
            cleanup.callback(self.close_local)
            cleanup.callback(self._end_transaction)
            if commit and self.slots.running and not self.broker.unreachable_for():
                self.ownership.unlist_if_last()
                if self.commit(_PATIENCE_AT_STOP):
                    self._deliver_the_rest()
                    self._housekeeping.purge(self.slots.running.values())

    def _deliver_the_rest(self) -> None:
        """Gives the last commit's rows a moment to reach their destinations, as the next start may be far off."""
        if self.deliveries.are_under_way:
            give_up_at = self.clock.elapsed() + _PATIENCE_AT_HAND_OVER
            with suppress(BrokerError):
                while self.deliveries.are_under_way and self.clock.elapsed() < give_up_at:
                    if not self.deliveries.poll():
                        self.clock.sleep(WAIT_FOR_DELIVERIES)
            self.commit()

    def close_local(self) -> None:
        """Does the part of `close` that needs no broker."""
        self.losses.tell(self.clock.elapsed(), at_once=True)
        self.queries.refuse("the worker has stopped")
        self.standby_queries.refuse("the worker has stopped")
        self.slots.close()
        self.standbys.copies.clear()
        self.deliveries.close()
        self.event_loop.close()
        self.global_tables.close()
        self._services.followed.close()
        self._services.replays.close()
        self._services.disks.close_all()

    def _end_transaction(self) -> None:
        if not self.broker.unreachable_for():
            self._committer.abort()


def _quietly(close: Callable[[], None]) -> None:
    with suppress(BrokerError):
        close()
