"""Runs `thalweg` as a user does, in child processes that never outlive their test."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

from thalweg.broker.errors import RejectedError, UnavailableError
from thalweg.broker.interface import Partition
from thalweg.broker.kafka import KafkaBroker
from thalweg.runtime.deployment.manifest import deployed_names
from thalweg.runtime.ownership.roster import Roster, read_roster

SHORT_TIME_OUTS = ("--kafka", "session.timeout.ms=3000", "--kafka", "transaction.timeout.ms=5000")
PATIENCE = 180


class Process:
    """One command. Its output goes to files, so it never blocks on a full pipe."""

    def __init__(self, argv, folder, name, env, stdin):
        self._out, self._err, given = (folder / f"{name}.{stream}" for stream in ("out", "log", "in"))
        given.write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        with given.open("rb") as source, self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                argv, cwd=folder, env=env, stdin=source, stdout=out, stderr=err, start_new_session=True
            )
        self.killed = False

    @property
    def output(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text(errors="replace")

    def __repr__(self):
        return f"{' '.join(self.popen.args)} (exit code {self.popen.poll()})\n{self.log[-3000:]}"

    def wait(self, expect=0, timeout=PATIENCE):
        """Waits for its end, and checks the exit code unless `expect` is None."""
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(timeout)
        assert self.popen.returncode is not None, f"still running: {self}"
        assert expect in (None, self.popen.returncode), f"expected exit code {expect}: {self}"
        return self

    def stop(self, number=signal.SIGTERM):
        """Signals it, and checks that it exits with 0."""
        self.popen.send_signal(number)
        return self.wait()

    def kill(self):
        """SIGKILL, for it and any children."""
        if not self.killed:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
        self.killed = True
        self.popen.wait()


class Commands:
    """A context manager. Commands run in `folder`, so an app written there can be imported."""

    def __init__(self, folder, address=None, program=(sys.executable, "-m", "thalweg.cli")):
        self.folder = Path(folder)
        self.program = [str(part) for part in program]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("THALWEG_")}
        self.env.pop("PYTHONPATH", None)
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Compiling at every start would double a short command.
        self.address = address
        self.broker = None
        if address:
            self.env["THALWEG_BROKERS"] = address
            self.broker = KafkaBroker(address, {})
        self._processes = []
        self._instances = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill()
        if self.broker:
            self.broker.close()

    def start(self, *args, stdin=b"", env=None):
        name = f"{len(self._processes)}-{args[0]}"
        argv = [*self.program, *map(str, args)]
        self._processes.append(Process(argv, self.folder, name, self.env | (env or {}), stdin))
        return self._processes[-1]

    def __call__(self, *args, expect=0, **options):
        """Runs a command to its end."""
        return self.start(*args, **options).wait(expect)

    def instance(self, app, state_dir, *flags, **options):
        """Starts `thalweg run`. While it is meant to be running, `wait_until` fails at once if it fails."""
        process = self.start("run", app, "--state-dir", state_dir, *SHORT_TIME_OUTS, *flags, **options)
        self._instances.append(process)
        return process

    def drain(self, app, state_dir="drain", *flags, expect=0):
        return self("run", app, "--drain", "--state-dir", state_dir, *SHORT_TIME_OUTS, *flags, expect=expect)

    def tail(self, app, topic, *flags):
        return [json.loads(line) for line in self("tail", app, topic, *flags).output.splitlines()]

    def wait_until(self, what, condition, timeout=PATIENCE):
        """Gives the condition's first true result."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(UnavailableError):
                if result := condition():
                    return result
            for process in self._instances:
                assert process.killed or not process.popen.poll(), f"failed while waiting for {what}: {process}"
            time.sleep(0.1)
        raise AssertionError(f"waited {timeout} s for {what}\n" + "\n".join(map(repr, self._instances)))

    def partitions(self, topic):
        return [Partition(topic, number) for number in range(self.broker.topics([topic])[topic].partitions)]

    def committed(self, group, topic):
        """The sum of the group's offsets in a topic."""
        return sum(each.offset for each in self.broker.committed(group, self.partitions(topic)).values())

    def caught_up(self, group, topic, *, markers=0):
        """Whether the group has committed all of a topic. `thalweg send` ends each partition with one marker."""
        partitions = self.partitions(topic)
        committed, ends = self.broker.committed(group, partitions), self.broker.end_offsets(partitions)
        return all(each in committed and committed[each].offset >= end - markers for each, end in ends.items() if end)

    def roster(self, group):
        names = deployed_names(self.broker, group)
        if not (found := self.broker.topics([names.slots])):
            return Roster({}, {})
        return read_roster(self.broker, SimpleNamespace(names=names, slots=found[names.slots].partitions), 10.0)

    def shares(self, group):
        """How many slots each member has, fewest first."""
        roster = self.roster(group)
        return sorted(len(roster.owned_by(worker)) for worker in roster.workers)

    def forget(self, app_name, *topics):
        """Deletes an app's group, its internal topics and these others, so that a fixed name can be used again."""

        def group_is_gone():
            with suppress(RejectedError):
                self.broker.delete_group(app_name)
                return True

        self.wait_until("the group to empty", group_is_gone)
        internal = [name for name in self.broker.topic_names() if name.startswith(f"{app_name}.")]
        self.broker.delete_topics([*internal, *topics])

    def produce(self, topic, records, partition=None):
        """Writes `Records` as they are, which `thalweg send` may refuse to."""
        with closing(self.broker.writer(2**24, timeout=60.0)) as writer:
            writer.send(topic, records, partition)
            writer.flush()
