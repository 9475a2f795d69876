"""Several instances of one app, and whether they have shared the work out."""

import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Final, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.errors import BenchmarkError
from benchmarks.process import Running
from benchmarks.rig import Case, Rig
from thalweg.testing.kafka import free_ports

SESSION_MS: Final = 6000
"""The shortest session that a broker allows by default."""
ASK_EVERY: Final = 0.5

_DIRECT: Final = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Share(NamedTuple):
    """What one instance says that it does. For Kafka Streams, a slot is a task."""

    running: int = 0
    warm: int = 0
    """Its standbys that have caught up."""
    lag: int = 0
    """The changelog offsets that its standbys have yet to apply."""


class Group(ExitStack):
    """Starts and ends instances by name. An instance that is started again finds its disk. Use it in a `with` block."""

    def __init__(
        self, rig: Rig, case: Case, app: str, inputs: Sequence[str], commit_ms: int, standbys: int = 1
    ) -> None:
        super().__init__()
        self.members: dict[str, Running] = {}
        self._rig, self._case, self._app, self._inputs, self._commit_ms = rig, case, app, inputs, commit_ms
        self._standbys = standbys
        self._ports: dict[str, int] = {}

    def start(self, name: str) -> None:
        port = self._ports[name] = free_ports(1)[0]
        flags = f"--standbys={self._standbys}", f"--kafka=session.timeout.ms={SESSION_MS}", f"--http=127.0.0.1:{port}"
        case, settings = replace(self._case, flags=flags), {"SESSION_MS": SESSION_MS, "PORT": port}
        starting = self._rig.start(case, self._app, self._inputs, self._commit_ms, instance=name, more=settings)
        self.members[name] = self.enter_context(starting)

    def stop(self, name: str) -> None:
        self.members.pop(name).terminate(self._rig.time_limit)

    def share(self, name: str) -> Share:
        with suppress(OSError), _DIRECT.open(f"http://127.0.0.1:{self._ports[name]}/metrics", timeout=5) as page:
            families = text_string_to_metric_families(page.read().decode())
            sums = {family.name: round(sum(sample.value for sample in family.samples)) for family in families}
            if self._case.engine != "thalweg":
                return Share(**sums)
            running = sums["thalweg_slots"] - sums["thalweg_slots_restoring"]
            return Share(running, sums["thalweg_standbys_warm"], sums["thalweg_standby_lag_records"])
        return Share()  # It is refused until the instance is up.

    def is_settled(self) -> bool:
        """Whether the slots run, evenly spread, and each has the warm standbys that there are instances for."""
        shares, slots = [self.share(name) for name in self.members], self._case.input.partitions
        running, warm = [share.running for share in shares], sum(share.warm for share in shares)
        wanted = slots * min(self._standbys, len(shares) - 1)
        return sum(running) == slots and max(running) - min(running) <= 1 and warm == wanted

    def wait_until(self, what: str, condition: Callable[[], bool], *, patience: float = 1.0) -> None:
        """`patience` multiplies the time limit."""
        try:
            self._rig.wait_until(what, condition, self.members.values(), every=ASK_EVERY, patience=patience)
        except BenchmarkError as error:
            shares = ", ".join(f"{name}: {self.share(name)}" for name in self.members)
            raise BenchmarkError(f"{error} ({shares})") from None

    def settle(self) -> None:
        """Waits until the group is settled twice running, since its instances are not asked at the same moment."""

        def twice() -> bool:
            if not self.is_settled():
                return False
            time.sleep(ASK_EVERY)
            return self.is_settled()

        self.wait_until("the slots to be shared out", twice)
