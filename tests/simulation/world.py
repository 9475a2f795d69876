"""Real workers on the in-memory broker, under faults that all follow from one seed."""

import random
from collections import Counter
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from itertools import pairwise

from greenlet import getcurrent

from tests.simulation.apps import SCENARIOS, Books, Ledgers
from tests.support.audit import audit_caches
from tests.support.sleep_audit import audit_sleepers
from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import NewTopic, Partition, Records
from thalweg.broker.memory import Killed, MemoryBroker
from thalweg.core.clock import ManualClock
from thalweg.dsl.topic import spec_of
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.startup import prepare
from thalweg.runtime.settings import Settings
from thalweg.runtime.slot.services import Tuning
from thalweg.runtime.worker.drain import Drain
from thalweg.runtime.worker.worker import Worker
from thalweg.state.memory import MemoryDisks

SESSION, TRANSACTION, GRACE = 3.0, 10.0, 6.0

COMMIT_STEPS = {"writer.begin", "writer.send", "writer.flush", "writer.send_offsets", "writer.commit", "member.commit"}
HAS_A_REPLY = {
    *("writer.send_offsets", "writer.commit", "writer.abort", "member.commit", "broker.writer"),
    *("broker.committed", "broker.end_offsets", "broker.start_offsets", "broker.topics", "broker.purge"),
    "broker.stable_members",
}
OWNERSHIP_STEPS = {"broker.stable_members", "broker.fence"}


class Host:
    """A machine: it keeps its disk and its identity while workers come and go."""

    def __init__(self, world, name, static):
        self.world, self.name, self.static = world, name, static
        self.disks, self.identity = MemoryDisks(), name
        self.worker = self.connection = None
        self.in_call = False
        self._audited = 0
        """How many slots had been thrown away when the caches that followed them were last audited."""
        self.zone, self.keeps_lists = None, True
        self._doing = None

    def start(self):
        world = self.world
        self.connection = world.broker.connect(self.name)
        self.connection.hold_sends(world.rng.random() < 0.3)
        settings = replace(world.settings, instance_id=self.name if self.static else None, zone=self.zone)
        cache_bytes = 600 if world.rng.random() < 0.3 else None
        tuning = Tuning(cache_bytes=cache_bytes, call_polls=lambda: world.call_polls(), combines=True)
        self.worker = Worker(
            world.layout, settings, self.connection, self.disks, world.clock, self.identity, None, tuning
        )
        self.worker.ownership.keeps_lists = self.keeps_lists
        world.metrics.append(self.worker.metrics)
        board = self.worker.ownership.peers._board
        post = self._as("notice", board.post)
        board.post = lambda notice: world.loses_notice() or post(notice)
        self.worker.standbys.advance = self._as("following", self.worker.standbys.advance)
        self._watch_commits(self.worker._committer)
        self.connection.delay_background(lambda: world.commit_polls())
        self.connection.set_hook(lambda call, moment: world.hook(self, call, moment))
        if world.sends_early():
            assert self.worker._services.outbox._send_at and self.worker._committer._most_held
            self.worker._services.outbox._send_at, self.worker._committer._most_held = 1, 2000

    @property
    def has_commit_in_flight(self):
        return bool(self.worker and self.worker._checkpointer._in_flight)

    @property
    def is_ahead_of_its_commit(self):
        return self.has_commit_in_flight and any(task.touched for task in self.worker.slots.tasks())

    def _watch_commits(self, committer):
        """Tells the world of each commit that lands, even if the worker never learns of it."""
        commit, note_landed = committer.commit, committer._note_landed

        def watched(checkpoint, member):
            committer._note_landed = lambda slots: (self.world.note_commit(checkpoint, slots), note_landed(slots))
            commit(checkpoint, member)

        committer.commit = watched

    def phase(self, call):
        """The part of the protocol of ownership that a call belongs to, if any."""
        if self._doing or call in OWNERSHIP_STEPS:
            return self._doing or "looking"
        if call in COMMIT_STEPS:
            for slot in self.worker.slots.running.values():
                if (before := slot.committed.progress.heirs[:1]) and before != slot.heirs[:1]:
                    return "hand-over" if before == [self.identity] else "claim"
        return None

    def _as(self, phase, method):
        def labelled(*args, **kwargs):
            self._doing = phase
            try:
                return method(*args, **kwargs)
            finally:
                self._doing = None

        return labelled

    def do(self, action):
        self.in_call = True
        # A host may get its turn inside another's fiber, so its own fibers must return to wherever it is called from.
        for task in self.worker.slots.tasks():
            if task.is_mid_batch:
                task._fiber._job.parent = getcurrent()
        try:
            return action()
        except Killed:
            self.worker.close_local()  # Only to end its threads. It writes nothing.
            self.worker = None
            return True
        finally:
            self.in_call = False

    def turn(self):
        worked = self.do(lambda: self.worker.poll(may_wait=False))
        if self.worker and (dropped := self.worker.slots.dropped) != self._audited:
            self._audited = dropped if audit_caches(self.worker) else None
        if self.worker:
            audit_sleepers(self.worker)
        if self.worker and self.worker.stopping:
            self.stop()
        return worked or self.has_commit_in_flight

    def stop(self):
        self.do(lambda: self.worker.close(commit=True))
        self.connection.kill()
        self.worker = None

    def lose_disk(self):
        # A worker's identity lives in its state directory, unless it is given one.
        self.disks, self.identity = MemoryDisks(), self.name if self.static else self.identity + "+"


class World:
    def __init__(self, seed, guarantee="exactly-once", partitions=None, static=None, scenario=Ledgers, standbys=None):
        self.rng = rng = random.Random(seed)
        self.clock = ManualClock(1_800_000_000_000)
        self.broker = MemoryBroker(self.clock)
        self.partitions = partitions or rng.randint(*(2, 4) if scenario.churns else (1, 3))
        self.scenario = scenario(rng, self.partitions)
        topics = (*scenario.inputs, *scenario.outputs)
        self.broker.create_topics([NewTopic(topic.name, self.partitions, {"retention.ms": "-1"}) for topic in topics])
        standbys = rng.choice([0, 1, 1, 2]) if standbys is None else standbys
        self.settings = Settings(
            guarantee, standbys=standbys, grace_period=GRACE, session_timeout=SESSION, transaction_timeout=TRANSACTION
        )
        self.layout = prepare(self.broker, plan_of(scenario.app), self.settings, self.clock)
        static = rng.random() < 0.25 if static is None else static
        self.hosts = [Host(self, f"host-{number}", static) for number in range(3)]
        self.producer = self.broker.writer(2**20)
        self.faults = Counter()
        self.struck = Counter()
        """The faults by the phase of ownership in which they came."""
        self.struck_in_flight = Counter()
        """The faults that came when a worker had done more work since it cut a commit that was still in flight."""
        self.commit_polls = int
        self.sends_early = bool
        self.metrics = []
        self._commits = []
        self.loses_notice = lambda: False
        self.hook = lambda host, call, moment: None
        self.call_polls = lambda: rng.choice([0, 0, 1, 1, 2, 5, 12])
        self._fault_rate = rng.choice([0.01, 0.02, 0.05])
        self._steps_left = 0
        for record in self.scenario.preloaded():
            self._write(*record)

    def send(self, count=1):
        for _ in range(count):
            self._write(*self.scenario.next_record())

    def at(self, host, call, moment, action):
        """Runs `action` once, inside the host's next such call."""

        def hook(*event):
            if event == (host, call, moment):
                self.hook = lambda *_: None
                action()

        self.hook = hook

    def note_commit(self, checkpoint, committed):
        """Notes from where to where a commit took each slot's progress partition."""
        for slot in checkpoint.slots:
            log = Partition(self.layout.names.progress, slot.number)
            self._commits.append((slot.number, committed[slot.number].log_ends[log], slot.last.log_ends[log]))

    def moves(self):
        return sum((Counter({"hand-overs": m.hand_overs, "takeovers": m.takeovers}) for m in self.metrics), Counter())

    def verdict(self):
        """The oracle's. Two owners of a slot are a fault too, even if no record happened to pass meanwhile."""
        verdict = self.scenario.judge(self.settings.guarantee, self.outputs())
        forks = [
            f"slot {slot} had two owners: a commit from offset {start} overlooked one that ended at {end}"
            for (slot, end, _), (same, _, start) in pairwise(sorted(self._commits))
            if slot == same and start < end
        ]
        return verdict._replace(wrong=verdict.wrong + forks)

    def run_with_faults(self, steps=120):
        self.hook, self._steps_left = self._maybe_fail, steps
        rng, churns = self.rng, self.scenario.churns
        lost_notices = rng.choice([0, 0, 0.2])
        self.loses_notice = lambda: rng.random() < lost_notices
        delays = rng.choice([[0], [0, 0, 1], [0, 1, 2], [0, 1, 5]])
        self.commit_polls, self.sends_early = lambda: rng.choice(delays), lambda: rng.random() < 0.3
        for host in self.hosts:
            host.zone = rng.choice([None, "east", "west"])
        # Until it restarts, such a worker leaves the slots to Kafka's assignment, as release 0.1.0 does.
        for host in self.hosts[: rng.randint(1 + churns, len(self.hosts))]:
            host.keeps_lists = rng.random() > 0.08
            host.start()
            host.keeps_lists = True
        while self._steps_left > 0:
            self._step()
        self.hook, self.loses_notice = lambda host, call, moment: None, lambda: False

    def run_calmly(self, seconds, hosts=None):
        for _ in range(int(seconds / 0.5)):
            self.clock.advance(500)
            for host in hosts or self.hosts:
                for _ in range(20):
                    if not host.worker or host.in_call or not host.turn():
                        break

    def finish(self):
        """Lets those that are left catch up, then drains with one of them. Gives the oracle's verdict."""
        last = self.rng.choice(self.hosts)
        for host in self.hosts:
            if host.worker:
                host.connection.reconnect()
        if self.scenario.churns:
            return self._settle()
        self.run_calmly(1)
        for host in self.hosts:
            if host.worker and host.worker.leaving:
                host.stop()
        for host in self.hosts:
            if host.worker and host is not last:
                host.stop()
        if not last.worker:
            last.start()
        self.clock.advance(int(1000 * TRANSACTION) + 1)
        drain, drained = Drain(last.worker), False
        for _ in range(400):
            if not last.turn():
                self.clock.advance(500)
            drained = drained or drain.advance()
            if drained and not any(slot.next_processing_time() for slot in last.worker.slots.running.values()):
                last.stop()
                return self.verdict()
        raise AssertionError(f"no end in sight: {last.worker.health.problems}")

    def _settle(self):
        """The workers that are left must read all input, share the slots evenly, and keep every standby warm."""
        for host in self.hosts:
            if host.worker and (host.worker.leaving or not host.worker.ownership.keeps_lists):
                host.stop()
        if not any(host.worker for host in self.hosts):
            self.rng.choice(self.hosts).start()
        self.send(3)
        for _ in range(100):
            self.run_calmly(0.5)
            if self._has_settled():
                return self.verdict()
        if (verdict := self.verdict()).wrong:
            return verdict
        rosters = [host.worker.ownership.roster() for host in self.hosts if host.worker]
        raise AssertionError(f"no end in sight: {rosters}")

    def _has_settled(self):
        workers = [host.worker for host in self.hosts if host.worker]
        if not all(worker.ownership.settled for worker in workers):
            return False
        slots = [slot for each in workers for slot in each.slots.running.values()]
        shares = [len(each.slots.running) for each in workers]
        read = sum(each.offset for slot in slots for each in slot.committed.progress.inputs.values())
        copies = self.partitions * min(self.settings.standbys, len(workers) - 1)
        return (
            sorted(slot.number for slot in slots) == list(range(self.partitions))
            and max(shares) - min(shares) <= 1
            and sum(len(worker.standbys.copies) for worker in workers) == copies
            and read == len(self.scenario.sent)
        )

    def outputs(self):
        return {
            topic.name: [
                (record.key.decode(), None if record.value is None else spec_of(topic).value.decode(record.value))
                for record in self.broker.written(topic.name)
            ]
            for topic in self.scenario.outputs
        }

    def _write(self, topic, key, value):
        self.scenario.sent.append((topic, key, value))
        data = None if value is None else spec_of(topic).value.encode(value)
        self.producer.send(topic.name, Records([key.encode()], [data], [self.clock.now()]))

    def _step(self):
        rng = self.rng
        self._steps_left -= 1
        self.clock.advance(rng.choice([1, 50, 150, 400]))
        churns = self.scenario.churns
        if rng.random() < 0.2:
            self.send(rng.randint(1, 3))
        host, chance = rng.choice(self.hosts), rng.random()
        if host.in_call:
            return
        if host.worker is None:
            if chance < (0.5 if churns else 0.3):
                if rng.random() < 0.4:
                    self._count("lost disk", host.lose_disk)
                host.start()
        elif host.connection.unreachable_for() and chance < 0.2:
            host.connection.reconnect()
        elif chance < 0.015:
            self._count("clean stop", host.stop)
        elif chance > (0.95 if churns else 0.98):
            self._count("leaving", host.worker.leave)
        elif chance < 0.025:
            self._count("cut off", host.connection.disconnect)
        elif chance < 0.04 and self.settings.guarantee == "exactly-once":
            # Without transactions, compaction must lag, and the broker in memory does not.
            self._count("compaction", self.broker.compact)
        elif churns and chance > 0.55:
            # A hand-over takes several turns of each side.
            for each in self.hosts:
                if each.worker and not each.in_call:
                    each.turn()
        else:
            for _ in range(rng.randint(1, 4)):
                if not host.worker or not host.turn():
                    break

    def _maybe_fail(self, host, call, moment):
        rng = self.rng
        # The steps of a commit are few among all calls, and matter most.
        weight = 0.1 if call == "writer.send" else 1 if call in COMMIT_STEPS else 0.1
        if phase := host.phase(call):
            weight = {"claim": 3, "hand-over": 3, "looking": 1}.get(phase, 0.15)
        if is_ahead := host.is_ahead_of_its_commit:
            weight *= 3
        if self._steps_left <= 0 or rng.random() >= self._fault_rate * weight:
            return
        kind = rng.choice(["crash", "zombie", "zombie", "no reply", "late reply"])
        if kind == "no reply" and call not in HAS_A_REPLY:
            return
        self.faults[kind, call, moment] += 1
        self.struck[kind, phase, call, moment] += 1
        self.struck_in_flight[kind, call, moment] += is_ahead
        if kind == "crash":
            host.connection.kill()
        elif kind == "no reply":
            raise UnavailableError("no reply")
        else:
            if kind == "zombie":
                host.connection.freeze()
            self.clock.advance(rng.choice([100, 3100, 3100, 3100, 10_100]))
            for _ in range(rng.randint(2, 16)):
                # This may be inside one of the host's fibers, which the other workers must not take for their own.
                Context().run(self._step)
            host.connection.thaw()

    def _count(self, kind, action):
        self.faults[kind, None, None] += 1
        with suppress(UnavailableError):
            action()


def simulate(seed, guarantee="exactly-once", *, churn=False):
    world = World(seed, guarantee, scenario=Books if churn else SCENARIOS[seed % len(SCENARIOS)])
    world.run_with_faults(50 if churn else 120)
    return world.finish(), world
