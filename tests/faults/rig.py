"""The tests' apps on a real broker: their instances, their input, and what they wrote."""

import os
import random
import signal
import threading
import time
import uuid
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

from tests.simulation import ledger
from tests.support.commands import PATIENCE, Commands
from thalweg.broker.interface import NewTopic, Records
from thalweg.dsl.topic import spec_of

ROOT = Path(__file__).parents[2]
APP, WIRED_APP = "tests.faults.ledger_app:app", "tests.faults.wired_ledger_app:app"
FLAWLESS = ledger.Verdict(lost=0, repeated=0, wrong=[])
GRACE = 30
"""Seconds from SIGTERM to the exit: what Kubernetes allows by default."""
_FIRST_TIME = 1_700_000_000_000


def transactions(seconds):
    """Flags for a time-out other than the usual short one."""
    return "--kafka", f"transaction.timeout.ms={1000 * seconds}"


class Rig(Commands):
    """Commands that can import the tests' own apps, under a name that no other run has."""

    def __init__(self, folder, address):
        super().__init__(folder, address)
        self.name = f"faults-{uuid.uuid4().hex[:8]}"
        self.env["APP_NAME"] = self.name
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

    def topic(self, name):
        return f"{self.name}-{name}"

    def create(self, names, partitions):
        self.broker.create_topics([NewTopic(self.topic(name), partitions, {"retention.ms": "-1"}) for name in names])

    def read(self, topic):
        """Every committed (key, value) as bytes, once no transaction is open below the present end."""
        partitions = self.wait_until("the topic", lambda: self.partitions(topic))
        starts = self.wait_until("its starts", lambda: self.broker.start_offsets(partitions))
        ends = self.wait_until("its ends", lambda: self.broker.end_offsets(partitions))
        rows, deadline = [], time.monotonic() + PATIENCE
        with closing(self.broker.reader(2**25)) as reader:
            reader.assign(starts)
            while any(position < ends[each] for each, position in reader.positions(partitions).items()):
                assert time.monotonic() < deadline, f"a transaction in {topic} stays open"
                for fetched in reader.read(50_000, 0.05):
                    rows += zip(fetched.records.keys, fetched.records.values, strict=True)
        return rows

    def wait_for_log(self, process, words, times=1):
        self.wait_until(f"{words!r} in the log", lambda: process.log.count(words) >= times)

    def instance(self, app, state_dir, *flags, env=None):
        return super().instance(app, state_dir, *flags, env={"TRIPWIRE": f"{state_dir}.wire", **(env or {})})

    def trip(self, instance, host, step, name="SIGKILL", cause=bool):
        """Has an instance signal itself at a step of its next commit, which `cause` may bring about."""
        wire, draft = self.folder / f"{host}.wire", self.folder / "draft"
        instance.killed = name == "SIGKILL"
        draft.write_text(f"{step} {name}")
        draft.rename(wire)
        cause()
        self.wait_until(f"{name} at the step {step!r}", lambda: not wire.exists())
        if instance.killed:
            instance.wait(-signal.SIGKILL)

    def settled(self, topic):
        """Whether no transaction is open in a topic."""
        partitions = self.partitions(topic)
        return self.broker.end_offsets(partitions) == self.broker.end_offsets(partitions, stable=True)


class TallyRig(Rig):
    """For the apps in `tally_apps`."""

    def run(self, app, host, *flags, **options):
        return self.instance(self.app(app), host, *flags, **options)

    def app(self, name):
        return f"tests.faults.tally_apps:{name}"

    def send(self, keys, text="", at=None):
        """One record for each key. `text` may be a list."""
        texts = [text] * len(keys) if isinstance(text, str) else text
        values, times = [each.encode() for each in texts], [at or int(time.time() * 1000)] * len(keys)
        self.produce(self.topic("in"), Records([key.encode() for key in keys], values, times))

    def results(self, count):
        """Waits for at least so many, and gives each key's numbers in order."""

        def enough():
            rows = self.read(self.topic("out"))
            return len(rows) >= count and rows

        numbers = {}
        for key, value in self.wait_until(f"{count} results", enough):
            numbers.setdefault(key.decode(), []).append(int(value))
        return numbers


class LedgerRig(Rig):
    def __init__(self, folder, address, *, partitions=3, keys=24, guarantee="exactly-once", seed=0, app=APP):
        super().__init__(folder, address)
        self.width, self.guarantee, self.app = partitions, guarantee, app
        self.sent = []
        self.delays = [0, 0, 20, 150]
        """How far behind its place an event's time may be. The last makes some late."""
        self._keys, self._numbers, self._rng = keys, Counter(), random.Random(seed)
        self.create(["events"], partitions)
        self.create(ledger.OUTPUTS, 1)

    def run(self, host, *flags, **options):
        """Starts an instance, whose disk is the folder `host`."""
        return self.instance(self.app, host, "--guarantee", self.guarantee, *flags, **options)

    @contextmanager
    def load(self, per_second=40):
        """Sends events steadily from a thread. Those that fall due in an outage follow after it."""
        done, failures = threading.Event(), []

        def send_until_done():
            began, before = time.monotonic(), len(self.sent)
            try:
                with closing(self.broker.writer(2**24, timeout=float(PATIENCE))) as writer:
                    while not done.wait(0.05):
                        due = before + int((time.monotonic() - began) * per_second)
                        writer.send(self.topic("events"), self._next_events(due - len(self.sent)))
                        writer.flush()
            except Exception as error:
                failures.append(error)

        thread = threading.Thread(target=send_until_done, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(PATIENCE)
        assert not failures and not thread.is_alive(), f"the load could not be sent: {failures}"

    def send(self, count):
        self.produce(self.topic("events"), self._next_events(count))

    def offsets(self):
        found = self.broker.committed(self.name, self.partitions(self.topic("events")), 2.0)
        return {partition: each.offset for partition, each in found.items()}

    def wait_for_progress(self):
        """Returns once every partition has committed more input."""
        (before,) = self.wait_until("the offsets", lambda: [self.offsets()])
        self._wait_to_pass(before, PATIENCE)

    def wait_to_catch_up(self):
        """Returns once every partition has committed input that is not yet sent."""
        ends = self.wait_until("the ends", lambda: self.broker.end_offsets(self.partitions(self.topic("events"))))
        self._wait_to_pass(ends, 600)

    def _wait_to_pass(self, marks, timeout):
        def passed():
            offsets = self.offsets()
            return sum(offset > marks.get(partition, 0) for partition, offset in offsets.items()) == self.width

        self.wait_until("every partition to get further", passed, timeout)

    def wait_for_members(self, count, standbys=0):
        def balanced():
            shares = self.shares(self.name)
            return len(shares) == count and sum(shares) == self.width and shares[-1] - shares[0] <= 1

        self.wait_until(f"{count} members to share the slots", balanced)
        if standbys:
            self.wait_until("warm standbys", lambda: min(self._warm_standbys(), default=0) >= standbys)

    def _warm_standbys(self):
        return [sum(each.warm for each in slot.standbys) for slot in self.roster(self.name).slots.values()]

    def finish(self, *instances):
        """Lets them catch up, stops them, drains, and gives the oracle's verdict."""
        self.wait_until("the input to be read", lambda: sum(self.offsets().values()) == len(self.sent), 600)
        if self.guarantee != "at-most-once":
            # A drain does not wait for wall-clock timers. If any is lost, the verdict will say so.
            deadline = time.monotonic() + PATIENCE / 3
            while len(set(self.read(self.topic("reminders")))) < len(self.sent) and time.monotonic() < deadline:
                time.sleep(0.3)
        for instance in instances:
            instance.popen.send_signal(signal.SIGTERM)
        for instance in instances:
            instance.wait()
        self.drain(self.app, "drain", "--guarantee", self.guarantee)
        return ledger.judge(self.guarantee, ledger.expected(self.sent, self.width), self.outputs())

    def outputs(self):
        decoders = {name: spec_of(topic).value.decode for name, topic in ledger.OUTPUTS.items()}
        return {
            name: [(key.decode(), decode(value)) for key, value in self.read(self.topic(name))]
            for name, decode in decoders.items()
        }

    def _next_events(self, count):
        first = len(self.sent)
        for place in range(first, first + count):
            key = f"k{self._rng.randrange(self._keys)}"
            at = _FIRST_TIME + 12 * place - self._rng.choice(self.delays)
            self.sent.append(ledger.Event(key, self._numbers[key], at))
            self._numbers[key] += 1
        events, encode = self.sent[first:], spec_of(ledger.EVENTS).value.encode
        now = int(time.time() * 1000)
        return Records([event.key.encode() for event in events], list(map(encode, events)), [now] * count)
