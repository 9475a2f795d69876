"""Our own decoders, given damaged records: they decode, or raise the one clear error."""

import random
from contextlib import suppress

import pytest

from tests.stored import snapshots
from thalweg.broker.interface import Records
from thalweg.core.errors import FormatError, ThalwegError
from thalweg.runtime.deployment.manifest import MANIFEST
from thalweg.runtime.formats.frames import unpack
from thalweg.runtime.formats.progress import PROGRESS
from thalweg.state.disk import DiskDamagedError
from thalweg.state.memory import MemoryDisk, MemoryDisks
from thalweg.state.stores import ChangelogPosition, Stores

TOPICS = snapshots.HERE / "version-1" / "topics.jsonl"


def damaged(rng, data):
    at = rng.randrange(len(data) + 1)
    noise = rng.randbytes(rng.randint(1, 4))
    nested = data[:1] + b"\x81\xa1x" + b"\x91" * 5000
    return rng.choice(
        [data[:at], data[:at] + noise + data[at:], data[:at] + noise + data[at + len(noise) :], nested, noise]
    )


def frame_rows(data, where):
    rows = unpack(data, where).rows()
    assert (
        len({len(column) for column in (rows.keys, rows.values, rows.times, rows.source_watermarks, rows.sources)}) == 1
    )


@pytest.fixture(scope="module")
def stored():
    return snapshots.load(TOPICS).broker


@pytest.mark.parametrize(
    ("topic", "decode"),
    [("by-shop.repartition", frame_rows), ("progress", PROGRESS.decode), ("manifest", MANIFEST.decode)],
)
def test_a_damaged_record_is_named_with_its_place_and_a_remedy(stored, topic, decode):
    rng, refused = random.Random(1), 0
    samples = [record.value for record in stored.written(f"everything.{topic}")]
    for _ in range(2000):
        try:
            decode(damaged(rng, rng.choice(samples)), "that place")
        except FormatError as error:
            assert "that place" in str(error) and "thalweg reset" in str(error)
            refused += 1
    assert refused > 1000


def test_a_later_version_is_told_from_damage():
    with pytest.raises(FormatError, match=r"format version 3.*Upgrade thalweg"):
        PROGRESS.decode(b"\x03\x80", "that place")


def test_a_damaged_note_on_disk_means_a_rebuild():
    rng, refused = random.Random(1), 0
    Stores(disk := MemoryDisk()).write({}, {"store": ChangelogPosition("id", 5, 7)})
    note = disk.get(b"\0")
    for _ in range(1000):
        disk.write([(b"\0", damaged(rng, note))])
        try:
            Stores(disk)
        except DiskDamagedError:
            refused += 1
    assert refused > 500


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_a_damaged_changelog_record_gives_no_error_but_a_clear_one(seed):
    """Kafka checksums what it holds, so this is another program's doing. It may pass as an entry, but not crash."""
    rng, rig = random.Random(seed), snapshots.load(TOPICS)
    topic = rng.choice(sorted(name for name in rig.broker.topic_names() if name.endswith(".changelog")))
    record = rng.choice([record for record in rig.broker.written(topic) if record.value is not None])
    key, value = record.key, record.value
    key, value = (key[:2] + damaged(rng, key[2:]), value) if seed % 2 else (key, damaged(rng, value))
    rig.broker.writer(2**20).send(topic, Records([key], [value], [rig.clock.now()]), record.partition)
    with suppress(ThalwegError):
        results, _ = snapshots.second_part(rig, MemoryDisks())
        assert results
