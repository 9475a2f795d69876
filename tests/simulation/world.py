"""Real workers on the in-memory broker, under faults that all follow from one seed."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from tests.simulation.apps import SCENARIOS, Ledgers
from tests.support.audit import audit_caches
from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import NewTopic, Records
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

SESSION, TRANSACTION = 3.0, 10.0

COMMIT_STEPS = {"writer.begin", "writer.send", "writer.flush", "writer.send_offsets", "writer.commit", "member.commit"}
HAS_A_REPLY = {
    *("writer.send_offsets", "writer.commit", "writer.abort", "member.commit", "broker.writer"),
    *("broker.committed", "broker.end_offsets", "broker.start_offsets", "broker.topics", "broker.purge"),
}


class Host:
    """A machine: it keeps its disk and its identity while workers come and go."""

    def __init__(self, world, name, static):
        self.world, self.name, self.static = world, name, static
        self.disks, self.identity = MemoryDisks(), name
        self.worker = self.connection = None
        self.in_call = False
        self._audited = 0
        """How many slots had been thrown away when the caches that followed them were last audited."""

    def start(self):
        world = self.world
        self.connection = world.broker.connect(self.name)
        self.connection.hold_sends(world.rng.random() < 0.3)
        settings = replace(world.settings, instance_id=self.name if self.static else None)
        tuning = Tuning(cache_bytes=600 if world.rng.random() < 0.3 else None, call_polls=lambda: world.call_polls())
        self.worker = Worker(
            world.layout, settings, self.connection, self.disks, world.clock, self.identity, None, tuning
        )
        self.connection.set_hook(lambda call, moment: world.hook(self, call, moment))

    def do(self, action):
        self.in_call = True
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
        return worked

    def stop(self):
        self.do(lambda: self.worker.close(commit=True))
        self.connection.kill()
        self.worker = None

    def lose_disk(self):
        # A worker's identity lives in its state directory, unless it is given one.
        self.disks, self.identity = MemoryDisks(), self.name if self.static else self.identity + "+"


class World:
    def __init__(self, seed, guarantee="exactly-once", partitions=None, static=None, scenario=Ledgers):
        self.rng = rng = random.Random(seed)
        self.clock = ManualClock(1_800_000_000_000)
        self.broker = MemoryBroker(self.clock)
        self.partitions = partitions or rng.randint(1, 3)
        self.scenario = scenario(rng, self.partitions)
        topics = (*scenario.inputs, *scenario.outputs)
        self.broker.create_topics([NewTopic(topic.name, self.partitions, {"retention.ms": "-1"}) for topic in topics])
        self.settings = Settings(guarantee, session_timeout=SESSION, transaction_timeout=TRANSACTION)
        self.layout = prepare(self.broker, plan_of(scenario.app), self.settings, self.clock)
        static = rng.random() < 0.25 if static is None else static
        self.hosts = [Host(self, f"host-{number}", static) for number in range(3)]
        self.producer = self.broker.writer(2**20)
        self.faults = Counter()
        self.hook = lambda host, call, moment: None
        self.call_polls = lambda: rng.choice([0, 0, 1, 1, 2, 5, 12])
        self._fault_rate = rng.choice([0.01, 0.02, 0.05])
        self._steps_left = 0
        for record in self.scenario.preloaded():
            self._write(*record)

    def send(self, count=1):
        for _ in range(count):
            self._write(*self.scenario.next_record())

    def run_with_faults(self, steps=120):
        self.hook, self._steps_left = self._maybe_fail, steps
        for host in self.hosts[: self.rng.randint(1, len(self.hosts))]:
            host.start()
        while self._steps_left > 0:
            self._step()
        self.hook = lambda host, call, moment: None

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
        self.run_calmly(1)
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
                return self.scenario.judge(self.settings.guarantee, self.outputs())
        raise AssertionError(f"no end in sight: {last.worker.health.problems}")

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
        if rng.random() < 0.2:
            self.send(rng.randint(1, 3))
        host, chance = rng.choice(self.hosts), rng.random()
        if host.in_call:
            return
        if host.worker is None:
            if chance < 0.3:
                if rng.random() < 0.4:
                    self._count("lost disk", host.lose_disk)
                host.start()
        elif host.connection.unreachable_for() and chance < 0.2:
            host.connection.reconnect()
        elif chance < 0.015:
            self._count("clean stop", host.stop)
        elif chance < 0.025:
            self._count("cut off", host.connection.disconnect)
        elif chance < 0.04 and self.settings.guarantee == "exactly-once":
            # Without transactions, compaction must lag, and the broker in memory does not.
            self._count("compaction", self.broker.compact)
        else:
            for _ in range(rng.randint(1, 4)):
                if not host.worker or not host.turn():
                    break

    def _maybe_fail(self, host, call, moment):
        rng = self.rng
        # The steps of a commit are few among all calls, and matter most.
        weight = 0.1 if call == "writer.send" else 1 if call in COMMIT_STEPS else 0.1
        if self._steps_left <= 0 or rng.random() >= self._fault_rate * weight:
            return
        kind = rng.choice(["crash", "zombie", "zombie", "no reply", "late reply"])
        if kind == "no reply" and call not in HAS_A_REPLY:
            return
        self.faults[kind, call, moment] += 1
        if kind == "crash":
            host.connection.kill()
        elif kind == "no reply":
            raise UnavailableError("no reply")
        else:
            if kind == "zombie":
                host.connection.freeze()
            self.clock.advance(rng.choice([100, 3100, 3100, 3100, 10_100]))
            for _ in range(rng.randint(2, 16)):
                self._step()
            host.connection.thaw()

    def _count(self, kind, action):
        self.faults[kind, None, None] += 1
        with suppress(UnavailableError):
            action()


def simulate(seed, guarantee="exactly-once"):
    world = World(seed, guarantee, scenario=SCENARIOS[seed % len(SCENARIOS)])
    world.run_with_faults()
    return world.finish(), world
