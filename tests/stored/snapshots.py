"""Saves and loads all that an app has stored.

`python -m tests.stored.snapshots NAME APP` makes a new fixture from the app in `tests/stored/APP.py`. It refuses to
replace a fixture that exists.
"""

import hashlib
import importlib
import json
import shutil
import sys
import tempfile
from base64 import b64decode, b64encode
from pathlib import Path

from tests.runtime.rig import Rig
from tests.stored import everything
from thalweg.broker.interface import GroupOffset, NewTopic, Partition, Records
from thalweg.core.time import HOUR
from thalweg.dsl.topic import spec_of
from thalweg.runtime.worker.drain import Drain
from thalweg.state.rocks import RocksDisks

HERE = Path(__file__).parent
CHECKSUMS = HERE / "SHA256SUMS"
THEIRS = ("sales", "rates", "names", "results", "updates")


def new_rig(topics=THEIRS, sample=everything):
    """`sample` is the module that holds the app and its input, here and below."""
    return Rig(sample.app, partitions=2, topics=topics, poll_timeout=1e9)


def send(rig, records):
    for topic, key, value, time in records:
        rig.broker.writer(2**20).send(topic.name, Records([key.encode()], [spec_of(topic).value.encode(value)], [time]))


def first_part(rig, disks, sample=everything):
    """Stops with windows open, timers set, rows buffered, frames that have not been read, and lists of heirs."""
    records = sample.records()[: sample.FIRST_PART]
    send(rig, records[:-4])
    worker = rig.start(disks, name="first")
    rig.run(4)
    send(rig, records[-4:])
    global_rows = sum(topic.name == "names" for topic, *_ in records)
    while (
        sum(source.offset for slot in worker.slots.running.values() for source in slot.sources)
        < len(records) - global_rows
    ):
        worker.poll(may_wait=False)
    worker.stop()
    worker.commit()
    worker.close(commit=False)


def second_part(rig, disks, sample=everything):
    """Gives every result, and the last rows of the tables."""
    send(rig, sample.records()[sample.FIRST_PART :])
    worker = rig.start(disks)
    rig.run(4)
    rig.clock.advance(2 * HOUR)
    rig.run(1)
    rows = [
        f"{name} {key} {worker.look_up(name, key.encode(), worker.layout.slot_of(name, key.encode(), None))!r}"
        for name in sample.tables
        for key in "abcdxyz"
    ]
    drain = Drain(worker)
    while not drain.advance():
        rig.run(0.1)
    rig.stop(worker)
    results = [
        f"{record.key.decode(errors='replace')} {record.value.decode()}" for record in rig.broker.written("results")
    ]
    return sorted(results) + last_updates(rig) + rows, worker


def last_updates(rig):
    """How many updates a window sends depends on the commits, so only the last one for each window is compared."""
    written = rig.broker.written("updates") if rig.broker.topics(["updates"]) else []
    lines = (f"{record.key.decode()} {record.value.decode()}" for record in written)
    return sorted({line.partition(" = ")[0]: line for line in lines}.values())


def save(rig, file):
    def text(data):
        return None if data is None else b64encode(data).decode()

    lines = []
    for name, topic in rig.broker._cluster.topics.items():
        partitions = [Partition(name, number) for number in range(len(topic.logs))]
        offsets = {
            partition.number: found for partition, found in rig.broker.committed(rig.app.name, partitions).items()
        }
        ends = [log.end for log in topic.logs]
        lines.append(
            {"topic": name, "id": topic.id, "config": topic.config, "ends": ends, "group": list(offsets.items())}
        )
        lines += [
            [*record[:2], text(record.key), text(record.value), record.timestamp] for record in rig.broker.written(name)
        ]
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))


def load(file, sample=everything):
    """A cluster with the same topic ids and offsets, which the saved disks refer to."""
    rig, ends = new_rig((), sample), []
    rig.clock.advance(60_000)
    for line in map(json.loads, file.read_text().splitlines()):
        if isinstance(line, dict):
            name = line["topic"]
            rig.broker.create_topics([NewTopic(name, len(line["ends"]), line["config"])])
            topic = rig.broker._cluster.topics[name]
            topic.id = line["id"]
            ends += zip(topic.logs, line["ends"], strict=True)
            rig.broker.set_offsets(
                rig.app.name, {Partition(name, at): GroupOffset(*found) for at, found in line["group"]}
            )
        else:
            partition, offset, *data, timestamp = line
            key, value = (None if part is None else b64decode(part) for part in data)
            topic.logs[partition].end = offset
            rig.broker.writer(2**20).send(name, Records([key], [value], [timestamp]), partition)
    for log, end in ends:
        log.end = end
    return rig


def checksums(*paths):
    """The lines that `sha256sum` prints for these files and folders."""
    files = sorted(file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.relative_to(HERE).as_posix()}" for file in files]


def make(folder, sample):
    if folder.exists() or f"  {folder.name}/" in CHECKSUMS.read_text():
        sys.exit(f"The fixture {folder.name!r} has been made before, and is never made again. Choose a new name.")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        first_part(rig := new_rig(sample=sample), RocksDisks(Path(scratch), 2**24), sample)
        save(rig, folder / "topics.jsonl")
        # RocksDB needs none of these to open a database.
        spare = shutil.ignore_patterns("LOG*", "LOCK", "OPTIONS-*", "*.json", "thalweg-last-used")
        shutil.copytree(scratch, folder / "disk", ignore=spare)
    with CHECKSUMS.open("a") as file:
        file.writelines(f"{line}\n" for line in checksums(folder))


if __name__ == "__main__":
    make(HERE / sys.argv[1], importlib.import_module(f"tests.stored.{sys.argv[2]}"))
