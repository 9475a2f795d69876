"""Combined rows are kept from the workers of earlier releases."""

from dataclasses import replace

import pytest
from msgspec import structs

from tests.combining.rig import rows_sent
from tests.runtime.rig import IN, OUT, Rig
from thalweg.dsl import Topology
from thalweg.runtime.formats.frames import unpack
from thalweg.runtime.slot.shuffle_input import ShuffleInput
from thalweg.runtime.worker.clean_stop import merge_the_rest

TOPIC = "app.shuffle.repartition"


class Group(Rig):
    def __init__(self):
        app = Topology("app")
        app.stream(IN).group_by(lambda n: str(n % 10), key=str, name="shuffle").count(name="counts").to(OUT)
        super().__init__(app, partitions=2)
        self.sent = 0

    def start_earlier(self, *, posts_notices):
        """Release 0.1.0 posts none. Later ones before combining do, but say nothing of frames."""
        self.tuning = replace(Rig.tuning, combines=False)
        worker, self.tuning = self.start(), Rig.tuning
        notice = worker.ownership._notice
        worker.ownership._notice = lambda: structs.replace(notice(), reads_frames=1)
        worker.ownership.keeps_lists = posts_notices
        return worker

    def burst(self):
        """Returns how many combined rows it caused."""
        before = rows_sent(self.broker)[1]
        self.send_burst()
        self.run(0.5)
        return rows_sent(self.broker)[1] - before

    def send_burst(self):
        for partition in range(2):
            self.send("k", *range(200), partition=partition)
        self.sent += 400

    def unread_combined(self, slots=(0, 1)):
        read = self.broker.committed("app", [(TOPIC, slot) for slot in slots])
        records = (each for each in self.broker.written(TOPIC) if each.partition in slots)
        return sum(
            unpack(each.value, "").combined for each in records if each.offset >= read[TOPIC, each.partition].offset
        )


@pytest.mark.parametrize("posts_notices", [False, True])
def test_nothing_is_combined_until_the_last_earlier_worker_has_gone(posts_notices):
    group = Group()
    earlier = group.start_earlier(posts_notices=posts_notices)
    group.run(1)
    new = group.start()
    group.run(8)
    assert len(earlier.slots.running) == len(new.slots.running) == 1
    assert group.burst() == 0
    group.stop(earlier)
    group.start()
    group.run(4)
    assert len(new.slots.running) == 1 and group.burst() > 0
    group.run(1)
    assert sum(group.totals().values()) == group.sent


def test_an_earlier_worker_that_joins_gets_no_slot_until_its_combined_rows_are_read(monkeypatch):
    group = Group()
    group.start()
    group.run(1)
    with monkeypatch.context() as slow:
        slow.setattr(ShuffleInput, "is_ready", False)
        assert group.burst() > 0
        earlier = group.start_earlier(posts_notices=True)
        group.run(10)
        assert group.unread_combined() and not earlier.slots.states
    group.run(4)
    assert len(earlier.slots.running) == 1 and not group.unread_combined()
    assert group.burst() == 0
    group.run(1)
    assert sum(group.totals().values()) == group.sent


def test_the_last_worker_leaves_no_combined_rows():
    group = Group()
    worker = group.start()
    group.run(1)
    group.send_burst()
    while not group.unread_combined():
        worker.poll(may_wait=False)
        worker.commit()
    group.send_burst()
    worker.poll(may_wait=False)
    worker.stop()
    merge_the_rest(worker)
    group.stop(worker)
    assert not group.unread_combined()
    group.start()
    group.run(2)
    assert sum(group.totals().values()) == group.sent
