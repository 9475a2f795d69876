"""Hand-overs, takeovers and the upgrade to lists of heirs, under load, on a real broker."""

import os
import re
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

from tests.faults.rig import FLAWLESS, ROOT, WIRED_APP, LedgerRig, transactions
from thalweg.broker.errors import OutOfRangeError
from thalweg.runtime.formats.frames import COMBINED_VERSION
from thalweg.runtime.formats.progress import PROGRESS

FIRST_RELEASE = "7edf483"
COMBINING_APP = "tests.faults.combining_ledger_app:app"
SOURCE_ROOTS = ("service", "state_stores", "topologies")
NEVER_TIMES_OUT = transactions(900)


def wait_for_standbys(ledger):
    def all_warm():
        return all(any(copy.warm for copy in slot.standbys) for slot in ledger.roster(ledger.name).slots.values())

    ledger.wait_for_members(2)
    ledger.wait_until("a warm standby of every slot", all_warm)


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once", "at-most-once"])
def test_slots_are_handed_over_and_taken_over(tmp_path, kafka, guarantee):
    """Under exactly-once, the takeover can come only if the heir ends the dead worker's transaction."""
    flags = "--standbys", "1", "--grace-period", "3m", *NEVER_TIMES_OUT
    with LedgerRig(tmp_path, kafka.address, guarantee=guarantee, app=WIRED_APP) as ledger:
        with ledger.load():
            a = ledger.run("a", *flags)
            ledger.wait_for_progress()
            b = ledger.run("b", *flags)
            wait_for_standbys(ledger)
            assert "handed slot" in a.log

            ledger.trip(a, "a", "offsets" if guarantee == "exactly-once" else "changelogs")
            c = ledger.run("c", *flags)
            ledger.wait_for_log(b, "over from")
            wait_for_standbys(ledger)

            b.stop()
            ledger.wait_for_progress()
        verdict = ledger.finish(c)
    assert set(re.findall(r"handed slot (\d)", b.log)) == {"0", "1", "2"}
    assert verdict == FLAWLESS if guarantee == "exactly-once" else verdict.wrong == []


@pytest.fixture
def first_release(tmp_path):
    """The environment in which a command runs that release's code, from the repository's history."""
    folder = tmp_path / "first-release"
    folder.mkdir()
    if (ROOT / ".git" / "shallow").exists():
        subprocess.run(["git", "fetch", "--quiet", "--unshallow"], cwd=ROOT, check=True)
    sources = subprocess.run(
        ["git", "archive", FIRST_RELEASE, *SOURCE_ROOTS], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    subprocess.run(["tar", "-x"], cwd=folder, input=sources.stdout, check=True)
    return {"PYTHONPATH": os.pathsep.join([*(str(folder / root) for root in SOURCE_ROOTS), str(ROOT)])}


def has_lists(ledger):
    return any(PROGRESS.decode(value, "progress").heirs for _, value in ledger.read(f"{ledger.name}.progress"))


def has_combined_rows(ledger):
    while True:
        with suppress(OutOfRangeError):  # A worker has just purged the topic.
            return any(frame[0] == COMBINED_VERSION for _, frame in ledger.read(f"{ledger.name}.copy.repartition"))


def test_the_first_release_rolls_to_this_one_with_no_stop_and_can_come_back(tmp_path, kafka, first_release):
    flags = {"a": ("--instance-id", "a"), "b": ()}
    with LedgerRig(tmp_path, kafka.address, partitions=4, app=COMBINING_APP) as ledger:
        ledger.create(["copies"], 1)
        with ledger.load():
            a, b = (ledger.run(host, *flags[host], env=first_release) for host in "ab")
            ledger.wait_for_members(2)
            ledger.wait_for_progress()

            b.stop()
            b = ledger.run("b", "--standbys", "1")
            ledger.wait_for_log(b, "restored slot", 2)
            ledger.wait_for_progress()
            assert not has_lists(ledger) and not has_combined_rows(ledger)

            # Kafka goes on showing a static member's first client id, which is the old release's.
            a.stop()
            a = ledger.run("a", *flags["a"], "--standbys", "1")
            wait_for_standbys(ledger)
            ledger.wait_for_progress()
            assert has_lists(ledger)
            ledger.wait_until("combined rows", lambda: has_combined_rows(ledger))

            straggler = ledger.start("run", ledger.app, "--state-dir", "c", env=first_release).wait(1)
            assert "version 2" in straggler.log and "restored slot" not in straggler.log

            b.stop()
            ledger.wait_for_members(1)
            ledger.wait_for_progress()
            a.stop()
            a = ledger.run("a", *flags["a"], env=first_release)
            ledger.wait_for_progress()
        assert ledger.finish(a) == FLAWLESS
        copies = {key.decode(): int(count) for key, count in ledger.read(ledger.topic("copies"))}
        assert copies == Counter([event.key for event in ledger.sent] * 50)
