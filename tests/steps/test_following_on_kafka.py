"""Time from one app to the next on a real broker, with both apps killed on the way."""

import json
from collections import Counter

import pytest

from tests.faults.rig import Rig
from thalweg.broker.interface import Records

pytestmark = pytest.mark.broker

WRITER, READER = "tests.steps.chained_apps:writer", "tests.steps.chained_apps:reader"
HOUR = 3_600_000
START, EACH_HOUR, PAGES = 472_222 * HOUR, 900, 7


def send_hours(rig, first, last):
    """Clicks in time order. The writer's four slots write to three partitions, so the reader's are in no order."""
    numbers = range(first * EACH_HOUR, last * EACH_HOUR)
    users, pages = [b"u%d" % (n % 101) for n in numbers], [b"p%d" % (n % PAGES) for n in numbers]
    rig.produce(rig.topic("clicks"), Records(users, pages, [START + n * HOUR // EACH_HOUR for n in numbers]))


def expected(hours):
    return Counter((f"p{n % PAGES}", START + n // EACH_HOUR * HOUR) for n in range(hours * EACH_HOUR))


def results(rig, count):
    rows = rig.wait_until(f"{count} results", lambda: len(rows := rig.read(rig.topic("hours"))) >= count and rows)
    return sorted(((key.decode(), json.loads(value)["start"]), json.loads(value)["value"]) for key, value in rows)


def test_nothing_is_late_through_kills_and_a_replay_gives_the_same(kafka, tmp_path):
    with Rig(tmp_path, kafka.address) as rig:
        rig.create(["clicks"], 4)
        rig.create(["minutes", "hours", "late"], 3)
        send_hours(rig, 0, 6)
        reader, writer = rig.instance(READER, "reader"), rig.instance(WRITER, "writer")
        assert results(rig, 5 * PAGES) == sorted(expected(5).items())

        send_hours(rig, 6, 9)
        writer.kill()
        writer = rig.instance(WRITER, "another-disk")
        results(rig, 5 * PAGES + 1)
        reader.kill()
        send_hours(rig, 9, 12)
        reader = rig.instance(READER, "reader")
        assert results(rig, 11 * PAGES) == sorted(expected(11).items())

        writer.stop()
        rig.wait_until("the status", lambda: f"follows '{rig.name}-writer'" in rig("status", READER).output)
        rig.drain(WRITER, "another-disk")
        assert results(rig, 12 * PAGES) == sorted(expected(12).items())

        replay = rig.instance(READER, "replay", env={"READER_NAME": f"{rig.name}-replay"})
        assert results(rig, 24 * PAGES) == sorted([*expected(12).items()] * 2)
        assert rig.read(rig.topic("late")) == []
        replay.stop()

        rig("reset", WRITER, "--yes")
        rig.instance(WRITER, "writer")
        assert "Run `thalweg reset` on this app too" in reader.wait(None).log
        assert reader.popen.returncode != 0
        assert rig.read(rig.topic("late")) == []
