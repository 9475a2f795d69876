"""One contract for RocksDB and the disk in memory, and what only a real directory can do."""

import os
import random
import subprocess
import sys

import pytest

from thalweg.state.directory import claim
from thalweg.state.disk import DiskDamagedError, DiskUnusableError
from thalweg.state.memory import MemoryDisks
from thalweg.state.rocks import RocksDisks

KEYS = [b"", b"\0", b"key", b"key\0", b"key\0\0", b"key2", b"key\xff", b"kez", b"\xff", b"\xff\xff"]


@pytest.fixture(params=["memory", "rocksdb"])
def disks(request, tmp_path):
    return MemoryDisks() if request.param == "memory" else RocksDisks(tmp_path, 2**24)


def test_a_disk_is_an_ordered_dict_that_outlives_a_close(disks):
    rng, model, disk = random.Random(1), {}, disks.open("one")
    for step in range(400):
        changes = [(rng.choice(KEYS), rng.choice([None, b"", b"%d" % step])) for _ in range(3)]
        if step % 50 in (7, 30, 31):
            disk.load(sorted(dict(changes).items()))
        else:
            disk.write(changes, bulk=step % 50 < 20)
        model = {key: value for key, value in (model | dict(changes)).items() if value is not None}
        if step % 100 == 99:
            disk.close()
            disk = disks.open("one")
        start, end, limit, reverse = rng.choice(KEYS), rng.choice(KEYS), rng.randint(1, 5), rng.random() < 0.5
        inside = sorted((item for item in model.items() if start <= item[0] < end), reverse=reverse)
        assert disk.scan(start, end, limit, reverse) == inside[:limit]
        assert disk.get_many(KEYS) == [disk.get(key) for key in KEYS] == [model.get(key) for key in KEYS]
    disk.close()


def test_destroying_one_disk_leaves_the_others(disks):
    for name in ("one", "two"):
        disk = disks.open(name)
        disk.write([(b"key", name.encode())])
        disk.close()
    disks.destroy("one")
    disks.destroy("never-there")
    assert [disks.open(name).get(b"key") for name in ("one", "two")] == [None, b"two"]


@pytest.mark.parametrize("victim", ["*.sst", "MANIFEST-*", "CURRENT"])
def test_damage_is_reported_and_never_read_as_absence(tmp_path, victim):
    disks = RocksDisks(tmp_path, 2**24)
    disk = disks.open("slot-0")
    disk.write([(b"%05d" % number, os.urandom(50)) for number in range(2000)])
    disk.close()
    for file in (tmp_path / "slot-0").glob(victim):
        data = file.read_bytes()
        file.write_bytes(data[:5] + b"\xaa" * 40 + data[45:])
    with pytest.raises(DiskDamagedError) as caught:
        RocksDisks(tmp_path, 2**24).open("slot-0").scan(b"", b"\xff", 5000)
    assert caught.value.disk == "slot-0"


def test_a_load_that_is_cut_short_leaves_nothing(tmp_path):
    program = """
import os, pathlib, sys
from thalweg.state.rocks import RocksDisks
def changes():
    yield from ((b"%05d" % number, os.urandom(1000)) for number in range(3000))
    os._exit(3)
disk = RocksDisks(pathlib.Path(sys.argv[1]), 2**24).open("slot-0")
disk.write([(b"written", b"1")])
disk.load([(b"loaded", b"2")])
disk.load(changes())
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == 3
    disk = RocksDisks(tmp_path, 2**24).open("slot-0")
    assert disk.scan(b"", b"\xff", 10) == [(b"loaded", b"2"), (b"written", b"1")]
    assert sum(file.stat().st_size for file in (tmp_path / "slot-0").iterdir()) < 2**19
    disk.close()


@pytest.mark.parametrize(
    "writing",
    [
        'for number in range(100): disk.write([(b"%d" % number, os.urandom(2**16))])',
        'disk.load((b"%03d" % number, os.urandom(2**16)) for number in range(100))',
    ],
    ids=["write", "load"],
)
def test_a_disk_that_cannot_grow_is_a_clear_stop(tmp_path, writing):
    program = """
import os, pathlib, resource, signal, sys
from thalweg.state.rocks import RocksDisks
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
disk = RocksDisks(pathlib.Path(sys.argv[1]), 2**24).open("slot-0")
resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))
"""
    ended = subprocess.run([sys.executable, "-c", program + writing, tmp_path], capture_output=True, text=True)
    assert "DiskUnusableError" in ended.stderr
    assert "Nothing is lost" in ended.stderr


def test_only_disks_that_are_closed_and_old_count_as_unused(tmp_path):
    disks = RocksDisks(tmp_path, 2**24)
    opened = {name: disks.open(name) for name in ("open", "recent", "old")}
    opened["recent"].close()
    opened["old"].close()
    for name in ("open", "old"):
        os.utime(tmp_path / name / "thalweg-last-used", (0, 0))
    assert disks.unused_for(3600) == ["old"]


def test_a_directory_has_one_holder_and_keeps_its_identity(tmp_path):
    with (
        claim(tmp_path / "state") as first,
        pytest.raises(DiskUnusableError, match="in use"),
        claim(tmp_path / "state"),
    ):
        pass
    with claim(tmp_path / "state") as again, claim(tmp_path / "other") as other:
        assert first == again != other
