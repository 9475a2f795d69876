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
ALLOWED_GROWTH = {"memory, MiB": 0.1, "file handles": 0.15, "disk, MiB": 0.3, "repartition records": 0.3}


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


def unpurged(rig):
    topics = [name for name in rig.broker.topic_names(2.0) if name.endswith(".repartition")]
    partitions = [partition for topic in topics for partition in rig.partitions(topic)]
    starts, ends = rig.broker.start_offsets(partitions, 2.0), rig.broker.end_offsets(partitions, 2.0)
    assert partitions, "the ledger has repartition topics"
    return sum(ends.values()) - sum(starts.values())


@contextmanager
def sampling(rig, pid, folder):
    """Gives a list that fills with (seconds, *gauges), in the order of ALLOWED_GROWTH."""
    samples, done, began = [], threading.Event(), time.monotonic()

    def sample():
        while not done.wait(EVERY):
            with suppress(UnavailableError, FileNotFoundError, KeyError):
                local = resident_bytes(pid) / MIB, file_handles(pid), folder_bytes(folder) / MIB
                samples.append((time.monotonic() - began, *local, unpurged(rig)))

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
        for column, name in enumerate(ALLOWED_GROWTH, 1)
    }


def settling(samples, seconds):
    """The median memory in the last third, and the seconds after which it first came within 5% of that."""
    level = thirds(samples, seconds)["memory, MiB"][-1][0]
    return level, next(at for at, memory, *_ in samples if memory >= 0.95 * level)


def growing(figures):
    """The gauges that are not shown to be flat."""
    return [
        name
        for name, parts in figures.items()
        if len(parts) < 3 or parts[2][0] > parts[1][0] * (1 + ALLOWED_GROWTH[name])
    ]
