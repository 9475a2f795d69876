"""Runs several workers as child processes, and keeps them running."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import Final

from thalweg.cli.run.job import Job
from thalweg.server.handles.remote import RemoteHandle

log = logging.getLogger("thalweg")

CHILD: Final = "thalweg.cli.run.child"
_POLL_INTERVAL: Final = 0.1
_FIRST_PAUSE: Final = 0.5
_LONGEST_PAUSE: Final = 30.0
_SETTLED_AFTER: Final = 60.0
_STOP_WITHIN: Final = 60.0
_STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)


class _Child:
    """One worker process, which is started again with a growing pause each time that it dies."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.handle = RemoteHandle()
        self.process: subprocess.Popen[bytes] | None = None
        self.start_at = 0.0
        self._pause = 0.0

    def start(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            # With -P, a file in the user's directory cannot stand in for a module that thalweg imports.
            command = [sys.executable, "-P", "-m", CHILD, str(theirs.fileno())]
            # A host may have found the app's module in a place that it has added itself.
            env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)} if self.job.is_embedded else None
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=env)
        log.info("started worker %d as process %d", self.job.index, self.process.pid)
        with suppress(OSError):  # It has died already, which the next poll will find.
            ours.send_bytes(self.job.encode())  # Not as arguments, which anyone can list: it may hold passwords.
        self.handle.connect(ours)

    def start_again_later(self, code: int) -> None:
        now = time.monotonic()
        settled = now - self.start_at > _SETTLED_AFTER
        self._pause = _FIRST_PAUSE if settled else min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self.process, self.start_at = None, now + self._pause
        how = f"died by signal {-code} ({signal.strsignal(-code)})" if code else "was stopped"
        log.warning("worker %d %s; starting it again in %g s", self.job.index, how, self._pause)


class Supervisor:
    """Runs a process for each job. It restarts one that is killed, and stops them all when one reports a failure."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._children = [_Child(job) for job in jobs]
        self.handles = [child.handle for child in self._children]
        self._stopping = False

    def run(self) -> int:
        """Blocks until the workers have stopped, and gives the exit code. Call it on the main thread."""
        before = {number: signal.signal(number, self._on_signal) for number in _STOP_SIGNALS}
        try:
            return self.run_until(lambda: self._stopping)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def run_until(self, stopping: Callable[[], bool]) -> int:
        """Does as `run` does, but on any thread, since it takes no signals."""
        try:
            failure = self._watch(stopping)
        finally:
            failure_at_stop = self._stop_all()
        return failure or failure_at_stop

    @property
    def failure(self) -> str | None:
        """Why a worker has failed, if one has said so."""
        return next(filter(None, (handle.failure for handle in self.handles)), None)

    def _on_signal(self, *_: object) -> None:
        self._stopping = True

    def _watch(self, stopping: Callable[[], bool]) -> int:
        while not stopping():
            for child in self._children:
                if child.process is None:
                    if time.monotonic() >= child.start_at:
                        child.start()
                elif (code := child.process.poll()) is not None and not stopping():
                    if code > 0:
                        # It gave its own reason, such as a bad record, and would only meet it again.
                        log.error("worker %d ended with code %d; stopping the others", child.job.index, code)
                        return code
                    child.start_again_later(code)
            self._reap_orphans()
            time.sleep(_POLL_INTERVAL)
        return 0

    def _stop_all(self) -> int:
        running = [(child.job.index, child.process) for child in self._children if child.process]
        for _, process in running:
            process.terminate()
        patience = self._children[0].job.settings.grace_period + _STOP_WITHIN
        deadline, failure = time.monotonic() + patience, 0
        for index, process in running:
            try:
                code = process.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                log.error("worker %d did not stop within %g s; killing it", index, patience)
                process.kill()
                process.wait()
                code = 1
            failure = failure or max(code, 0)
        return failure

    def _reap_orphans(self) -> None:
        """Reaps the processes that a dead worker had started, which the supervisor inherits when it is process 1."""
        if sys.platform == "linux" and os.getpid() == 1 and not self._children[0].job.is_embedded:
            ours = {child.process.pid for child in self._children if child.process}
            with suppress(ChildProcessError):
                while (
                    ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                ) and ended.si_pid not in ours:
                    os.waitpid(ended.si_pid, 0)
