"""What an earlier release stored opens, whole. A fixture is never changed: a new format version gets a new one.

Release 0.1.0 wrote the fixtures of version 1, and also the results and the designs in `expected/`.
"""

import functools
import hashlib
import json
import shutil
from dataclasses import replace

import msgspec
import pytest

from tests.runtime.rig import Rig
from tests.stored import combinations, combined, everything, snapshots, unfed
from tests.stored.snapshots import CHECKSUMS, HERE
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment.upgrade import design_of
from thalweg.runtime.formats.frames import unpack
from thalweg.runtime.formats.progress import PROGRESS
from thalweg.state.memory import MemoryDisks
from thalweg.state.rocks import RocksDisks

FIXTURES = {
    "version-1": everything,
    "version-1-combinations": combinations,
    "version-2-heirs": everything,
    "version-2-combined": combined,
}
every_fixture = pytest.mark.parametrize(("fixture", "sample"), FIXTURES.items(), ids=FIXTURES)


@functools.cache
def uninterrupted(sample):
    """The same input on today's code alone, with no stop in between."""
    rig = snapshots.new_rig(sample=sample)
    snapshots.send(rig, sample.records()[: sample.FIRST_PART])
    return snapshots.second_part(rig, MemoryDisks(), sample)[0]


def entries(rig, plan, store):
    latest = {(record.partition, record.key): record.value for record in rig.broker.written(plan.changelog(store))}
    return {place: value for place, value in latest.items() if value is not None}


@every_fixture
@pytest.mark.parametrize("with_disk", [True, False], ids=["from the disk", "from the changelogs"])
def test_an_app_resumes_from_what_was_stored(fixture, sample, with_disk, tmp_path):
    if with_disk:
        shutil.copytree(HERE / fixture / "disk", tmp_path, dirs_exist_ok=True)
    rig = snapshots.load(HERE / fixture / "topics.jsonl", sample)
    results, worker = snapshots.second_part(rig, RocksDisks(tmp_path, 2**24), sample)
    assert results == uninterrupted(sample)
    assert (worker.metrics.restored_records == 0) == with_disk


@pytest.mark.parametrize("sample", [everything, combinations], ids=lambda sample: sample.app.name)
def test_an_app_gives_the_results_that_the_release_gave(sample):
    assert uninterrupted(sample) == (HERE / "expected" / f"{sample.app.name}.results.txt").read_text().splitlines()


def test_aggregates_are_stored_in_the_bytes_that_the_release_wrote(monkeypatch):
    """An instance of the release has to read them when it takes a slot back during a rolling upgrade."""
    # Where batches are cut decides when an expiry is indexed and a sorted row is released, so cut as the release did.
    monkeypatch.setattr(Rig, "tuning", replace(Rig.tuning, starts_small=False))
    plan = plan_of(combinations.app)
    theirs = snapshots.load(HERE / "version-1-combinations" / "topics.jsonl", combinations)
    snapshots.first_part(ours := snapshots.new_rig(sample=combinations), MemoryDisks(), combinations)
    for rig in (theirs, ours):
        worker = rig.start()
        rig.run(4)
        rig.stop(worker)
    assert [store for store in plan.stores if entries(ours, plan, store) != entries(theirs, plan, store)] == []


@pytest.mark.parametrize("sample", [everything, combinations, unfed], ids=lambda sample: sample.app.name)
def test_an_app_has_the_design_that_the_release_put_in_its_manifest(sample):
    expected = json.loads((HERE / "expected" / f"{sample.app.name}.design.json").read_text())
    assert msgspec.to_builtins(design_of(plan_of(sample.app))) == expected


@every_fixture
def test_a_fixture_has_entries_in_every_store_and_unread_rows_in_every_shuffle(fixture, sample):
    rig, plan = snapshots.load(HERE / fixture / "topics.jsonl", sample), plan_of(sample.app)
    timers_that_are_never_set = {"lasting-state", "expiring-state"}
    for store in plan.stores.keys() - timers_that_are_never_set:
        assert any(entries(rig, plan, store).values()), store
    for topic in map(plan.topic_read_by, plan.shuffles):
        read = rig.broker.committed(plan.app, [(topic, 0), (topic, 1)])
        unread = [each for each in rig.broker.written(topic) if each.offset >= read[topic, each.partition].offset]
        assert any(unpack(record.value, topic).keys for record in unread), topic
    assert {line.split()[1] for line in uninterrupted(sample)} >= sample.streams.keys()


def test_the_fixture_of_version_2_has_lists_of_heirs():
    rig = snapshots.load(HERE / "version-2-heirs" / "topics.jsonl")
    last = {record.partition: record.value for record in rig.broker.written(f"{rig.app.name}.progress")}
    assert [(value[0], PROGRESS.decode(value, "progress").heirs) for value in last.values()] == [(2, ["first"])] * 2


def test_the_combined_fixture_has_unread_combined_rows_and_gives_the_results_of_whole_ones(monkeypatch):
    rig = snapshots.load(HERE / "version-2-combined" / "topics.jsonl", combined)
    for topic in map(plan_of(combined.app).topic_read_by, plan_of(combined.app).shuffles):
        read = rig.broker.committed(combined.app.name, [(topic, 0), (topic, 1)])
        unread = [each for each in rig.broker.written(topic) if each.offset >= read[topic, each.partition].offset]
        assert any(record.value[0] == 2 and unpack(record.value, topic).combined for record in unread), topic
    results, _ = snapshots.second_part(rig, MemoryDisks(), combined)
    monkeypatch.setattr(Rig, "tuning", replace(Rig.tuning, combines=False))
    assert results == uninterrupted.__wrapped__(combined)


def test_no_fixture_has_been_changed_removed_or_left_untested():
    folders = [file.parent for file in HERE.glob("*/topics.jsonl")]
    assert {folder.name for folder in folders} == FIXTURES.keys()
    assert set(snapshots.checksums(*folders, HERE / "expected")) == set(CHECKSUMS.read_text().splitlines()), (
        "A fixture differs from what its release wrote. Restore it from git, and make the code read it."
    )


def test_the_checksums_of_version_1_have_not_been_rewritten():
    lines = CHECKSUMS.read_text().splitlines(keepends=True)[:32]
    digest = hashlib.sha256("".join(lines).encode()).hexdigest()
    assert digest == "958ca24b25f261bd0094d5ce21a386a3dac16f7bd5888b48b023ed6f613b07f9"


@pytest.mark.parametrize("exists", [True, False], ids=["that exists", "that was deleted"])
def test_a_fixture_is_never_made_again(exists, tmp_path):
    folder = tmp_path if exists else tmp_path / "version-1"
    with pytest.raises(SystemExit, match="never made again"):
        snapshots.make(folder, everything)
    assert list(tmp_path.iterdir()) == []
