"""What must stay flat in a soak, sampled from outside the app. It reads /proc, so it needs Linux."""

import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from thalweg.broker.errors import UnavailableError

MIB = 2**20
EVERY = 2.0
# By how much the last third's median may pass the middle one's. Steady growth from nothing would be 67%.
ALLOWED_GROWTH = {"memory, MiB": 0.1, "file handles": 0.15, "disk, MiB": 0.3}
# Their number follows the rate of commits, and so the machine's load. Their age shows whether purging keeps up.
UNPURGED, OLDEST = "repartition records", "oldest of those, s"
OLDEST_ALLOWED = 60
GAUGES = (*ALLOWED_GROWTH, UNPURGED, OLDEST)


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def file_handles(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def folder_bytes(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def repartition_bounds(rig):
    topics = [name for name in rig.broker.topic_names(2.0) if name.endswith(".repartition")]
    partitions = [partition for topic in topics for partition in rig.partitions(topic)]
    starts, ends = rig.broker.start_offsets(partitions, 2.0), rig.broker.end_offsets(partitions, 2.0)
    assert partitions, "the ledger has repartition topics"
    return starts, ends


def unpurged(starts, history):
    """How many records are left, and the age of the oldest, from the (seconds, end offsets) of each sample so far."""
    now, ends = history[-1]
    seen_at = (at for at, then in history if any(then[partition] > start for partition, start in starts.items()))
    return sum(ends.values()) - sum(starts.values()), now - next(seen_at, now)


@contextmanager
def sampling(rig, pid, folder):
    """Gives a list that fills with (seconds, *gauges), in the order of GAUGES."""
    samples, history, done, began = [], [], threading.Event(), time.monotonic()

    def sample():
        while not done.wait(EVERY):
            with suppress(UnavailableError, FileNotFoundError, KeyError):
                local = resident_bytes(pid) / MIB, file_handles(pid), folder_bytes(folder) / MIB
                starts, ends = repartition_bounds(rig)
                history.append((now := time.monotonic() - began, ends))
                samples.append((now, *local, *unpurged(starts, history)))

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def thirds(samples, seconds):
    """For each gauge, its (median, highest) in each third of the run that has samples."""
    parts = [[row for row in samples if min(int(3 * row[0] / seconds), 2) == third] for third in range(3)]
    return {
        name: [(median(values), max(values)) for part in parts if (values := [row[column] for row in part])]
        for column, name in enumerate(GAUGES, 1)
    }


def settling(samples, seconds):
    """The median memory in the last third, and the seconds after which it first came within 5% of that."""
    level = thirds(samples, seconds)["memory, MiB"][-1][0]
    return level, next(at for at, memory, *_ in samples if memory >= 0.95 * level)


def growing(figures):
    """The gauges that are not shown to be flat."""
    if len(figures[OLDEST]) < 3:
        return list(figures)
    limits = {name: figures[name][1][0] * (1 + growth) for name, growth in ALLOWED_GROWTH.items()}
    return [name for name, limit in (limits | {OLDEST: OLDEST_ALLOWED}).items() if figures[name][2][0] > limit]
