"""An engine's processes: started on one core, measured through /proc, and ended."""

import os
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from benchmarks.errors import BenchmarkError

_OWN: Final = slice(11, 13)
"""Where `stat` has the user and system ticks, among the fields after the name in brackets."""
_CHILDREN: Final = slice(13, 15)


class Running:
    """A command and everything that it starts, as one process group."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process = process
        self._log = log
        self._is_killed = False

    def check(self) -> None:
        if (code := self._process.poll()) is not None:
            raise BenchmarkError(f"exited with {code}; see {self._log}")

    def has_finished(self) -> bool:
        """For a command that should end by itself. Raises if it has failed."""
        if self._process.poll():
            self.check()
        return self._process.returncode == 0

    def cpu_seconds(self) -> float:
        """That of the living processes to the nanosecond, and that of their ended children to the tick."""
        seconds = sum(_seconds(stat, _CHILDREN) for stat in self._read("stat"))
        for pid in self._pids():
            with suppress(OSError):
                seconds += time.clock_gettime(~pid << 3 | 2)  # clock_getcpuclockid(3), which Python lacks
        return seconds

    def cores_during(self, action: Callable[[], object]) -> float:
        """The share of a core that it uses while the action runs."""
        began, before = time.monotonic(), self.cpu_seconds()
        action()
        return (self.cpu_seconds() - before) / (time.monotonic() - began)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def thread_seconds(self) -> dict[str, float]:
        """The CPU time of the living threads, by name. Linux keeps the first 15 characters of a name."""
        seconds: defaultdict[str, float] = defaultdict(float)
        for stat in self._read("task/*/stat"):
            seconds[stat.partition("(")[2].rpartition(")")[0]] += _seconds(stat, _OWN)
        return dict(seconds)

    def peak_mib(self) -> float:
        """The sum of each process's highest resident size."""
        lines = (line for status in self._read("status") for line in status.splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024

    def interrupt(self) -> None:
        """Stops it as Ctrl-C would, so that a profiler can write its file."""
        self.signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)

    def terminate(self, patience: float) -> None:
        """Stops it as Kubernetes would, and waits for it."""
        self.signal(signal.SIGTERM)
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
            raise BenchmarkError(f"did not stop in {patience:g} s; see {self._log}") from None
        self.kill()

    def kill(self) -> None:
        if not self._is_killed:  # Its id may since have gone to another process.
            self.signal(signal.SIGKILL)
            self._process.wait()
            self._is_killed = True

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _pids(self) -> Iterator[int]:
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self._process.pid:
                    yield pid

    def _read(self, pattern: str) -> Iterator[str]:
        for pid in self._pids():
            with suppress(ProcessLookupError, FileNotFoundError):
                yield from _texts(Path("/proc", str(pid)).glob(pattern))


def _texts(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        with suppress(ProcessLookupError, FileNotFoundError):  # A thread that has just ended must not hide the rest.
            yield path.read_text(errors="replace")


def _seconds(stat: str, ticks: slice) -> float:
    return sum(map(int, stat.rpartition(")")[2].split()[ticks])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def pinned(
    command: Sequence[str], environment: Mapping[str, str], *, core: int, cwd: Path, log: Path
) -> Iterator[Running]:
    """Runs the command, and ends it with SIGKILL, also if this process dies."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list", str(core), *command],
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    running = Running(process, log)
    try:
        yield running
    finally:
        running.kill()
