"""An instance under a steady load, and measurements of it that do not rest on its own word."""

import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from tests.faults.proxy import Proxy
from tests.server.rig import records

PRODUCE = 0


class Link(Proxy):
    """A way to the tests' broker that can be frozen or slowed for one app alone."""

    def __init__(self, address):
        super().__init__()
        host, _, port = address.rpartition(":")
        self.upstream, self.slow_topic, self.delay = int(port), None, 0.0
        self.is_open = threading.Event()
        self.is_open.set()
        # Wherever the broker names itself, its clients are to find this proxy.
        self._real, self._ours = (host.encode() + int(each).to_bytes(4) for each in (port, self.address.split(":")[1]))
        self.edit_request, self.edit_reply = self._request, self._reply

    def close(self):
        self.is_open.set()
        super().close()

    def _request(self, request):
        self.is_open.wait()
        if self.slow_topic and int.from_bytes(request[4:6]) == PRODUCE and self.slow_topic.encode() in request:
            time.sleep(self.delay)
        return request

    def _reply(self, reply):
        self.is_open.wait()
        return reply.replace(self._real, self._ours)


@contextmanager
def load(rig, rate):
    """Sends records to the input, at the `rate` a second of what it gives, and counts them in its `sent`."""
    state, ended = SimpleNamespace(rate=rate, sent=0), threading.Event()

    def send():
        with closing(rig.thalweg.broker.writer(2**22, timeout=60.0)) as writer:
            due, last = 0.0, time.monotonic()
            while not ended.wait(0.05):
                due, last = due + state.rate * ((now := time.monotonic()) - last), now
                writer.send(rig.input, records([(f"k{number % 50}", 1) for number in range(state.sent, int(due))]))
                writer.flush()
                state.sent = int(due)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield state
    finally:
        ended.set()
        sender.join()


class Look:
    """One status and one scrape, with what the broker and the kernel said just before."""

    def __init__(self, rig, instance, sender, *, with_offsets=True):
        thalweg, pid = rig.thalweg, instance.process.popen.pid
        self.began, self.sent = time.monotonic(), sender.sent
        if with_offsets:
            self.committed = thalweg.committed(rig.name, rig.input)
            self.end = sum(thalweg.broker.end_offsets(thalweg.partitions(rig.input)).values())
        # The worker is the main thread.
        on_cpu, in_queue, _ = Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()
        self.cpu, self.cpu_wanted = int(on_cpu) / 1e9, (int(on_cpu) + int(in_queue)) / 1e9
        self.status = instance.get("/status").json
        families = text_string_to_metric_families(instance.get("/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        self.metrics = {(each.name, tuple(sorted(each.labels.items()))): each.value for each in samples}
        [self.worker] = self.status["workers"]

    def metric(self, name):
        """The sum of a metric's series, or `None` if it has none."""
        values = [value for (each, _), value in self.metrics.items() if each == f"thalweg_{name}"]
        return sum(values) if values else None


class Looks(list):
    """Looks at an instance, about one a second."""

    def __init__(self, rig, instance, sender, **options):
        self._look = lambda: Look(rig, instance, sender, **options)
        self._wait_until = rig.wait_until

    def until(self, what, condition):
        def reached():
            time.sleep(max(0.0, self[-1].began + 0.9 - time.monotonic()) if self else 0.0)
            self.append(self._look())
            return condition(self[-1])

        self._wait_until(what, reached, timeout=90)
        return self

    def lasting(self, seconds):
        end = time.monotonic() + seconds
        return self.until(f"{seconds} s to pass", lambda look: look.began >= end)

    def before(self, look, seconds):
        """The look that is nearest to so many seconds before another."""
        return min(self, key=lambda each: abs(look.began - seconds - each.began))

    def rate(self, what):
        """How fast an outside measurement rose in the last 10 s."""
        first, last = self.before(self[-1], 10), self[-1]
        return (getattr(last, what) - getattr(first, what)) / (last.began - first.began)
