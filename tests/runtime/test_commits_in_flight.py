"""What a worker does, shows and keeps while a commit is in flight. The simulation has the crashes."""

import pytest

from tests.runtime.rig import IN, OUT, Rig, summing
from thalweg.broker.errors import AbortError, UnavailableError
from thalweg.broker.interface import Partition
from thalweg.core.errors import RecordError
from thalweg.dsl import Skip, Topology
from thalweg.runtime.formats.progress import LaneProgress
from thalweg.runtime.formats.publications import PUBLICATION
from thalweg.runtime.slot.lane import Lane
from thalweg.state.memory import MemoryDisks


class Flying(Rig):
    """One worker, whose commits end only when it has to wait for them."""

    def __init__(self, app, **options):
        super().__init__(app, **options)
        self.disks = MemoryDisks()
        self.worker = self.start(self.disks)
        self.run()
        self.worker.broker.delay_background(lambda: 10**6)

    def handle(self, key, *numbers, **options):
        self.send(key, *numbers, **options)
        self.run(0.2)

    def land(self):
        assert self.worker._settle(wait=True)

    def on_disk(self):
        return self.disks.open("slot-0").scan(b"total", b"\xff", 10)

    def rows_read(self):
        counts = self.worker.metrics.counts.items()
        return sum(
            rows for (step, outcome, _), rows in counts if outcome == "in" and step in self.worker.layout.plan.sources
        )

    def fail(self, call, moment, error):
        def hook(*event):
            if event == (call, moment):
                raise error

        self.worker.broker.set_hook(hook)


def copying(change=lambda stream: stream, **options):
    app = Topology("app")
    change(app.stream(IN, **options)).to(OUT)
    return app


def test_work_goes_on_but_only_what_was_cut_is_committed_written_and_counted():
    rig = Flying(summing())
    rig.handle("k", 1)
    rig.handle("k", 2, 4)
    assert rig.worker.slots.running[0].sources[0].offset == 3
    assert (rig.written(), rig.on_disk(), rig.rows_read()) == ([], [], 0)
    rig.land()
    assert (rig.written(), len(rig.on_disk()), rig.rows_read()) == ([("k", 1)], 1, 1)
    rig.stop(rig.worker)
    assert (rig.written(), rig.rows_read()) == ([("k", 1), ("k", 7)], 3)


@pytest.mark.parametrize(
    ("call", "moment", "error"),
    [
        ("writer.send_offsets", "before", AbortError("refused")),
        ("writer.commit", "before", UnavailableError("no reply")),
        ("writer.commit", "after", UnavailableError("no reply")),
    ],
)
def test_a_commit_that_fails_or_is_in_doubt_takes_the_work_after_it_along(call, moment, error):
    rig = Flying(copying())
    rig.handle("k", 1)
    rig.handle("k", *range(2, 1000))  # So many are sent without waiting for their commit.
    assert rig.worker._committer._held
    rig.fail(call, moment, error)
    assert not rig.worker.commit()
    assert rig.written() == ([("k", 1)] if moment == "after" else [])
    rig.worker.broker.set_hook(None)
    rig.worker.broker.delay_background(int)
    rig.run()
    assert rig.written() == [("k", number) for number in range(1, 1000)]


def test_a_commit_that_lands_during_an_abort_is_counted_once():
    rig = Flying(summing())
    rig.handle("k", 1)
    rig.handle("k", 2)
    rig.worker._abort()
    assert (rig.totals(), rig.rows_read()) == ({"k": 1}, 1)
    rig.worker.broker.delay_background(int)
    rig.run()
    assert (rig.totals(), rig.rows_read()) == ({"k": 3}, 2)


def test_a_query_sees_only_what_kafka_has():
    rig = Flying(summing())
    rig.handle("k", 1)
    answer = rig.worker.queries.ask("total", b"k", 0, lambda total: (total, rig.totals()))
    rig.handle("k", 2)
    assert not answer.done()
    rig.land()
    rig.run(0.2)
    assert answer.result(0) == (3, {"k": 3})


def test_a_query_during_a_long_batch_does_not_put_the_groups_offsets_back():
    rig = Flying(summing())
    rig.handle("k", 1)
    rig.worker._checkpointer._committer._flight.wait()  # Kafka has it, and the worker does not know.
    answer = rig.worker.queries.ask("total", b"k", 0, lambda total: total)
    rig.worker._between_slices()
    source = Partition("in", 0)
    assert (answer.result(0), rig.broker.committed("app", [source])[source].offset) == (1, 1)


def test_a_revocation_lets_the_commit_end_before_the_next_generation():
    rig = Flying(summing())
    rig.handle("k", 1)
    rig.worker.on_revoked({0})
    assert (rig.totals(), rig.worker.metrics.aborts, list(rig.worker.slots.running)) == ({"k": 1}, 0, [0])


def test_one_batch_that_writes_more_than_may_be_held_waits_for_the_commit():
    visible = []

    def fan_out(count):
        yield from range(count)
        visible.append(len(rig.written()))

    rig = Flying(copying(lambda stream: stream.flat_map(fan_out)), memory=64 * 2**20)
    rig.handle("k", 1)
    rig.handle("k", 30_000)
    assert visible == [0, 1]
    rig.stop(rig.worker)
    assert rig.written() == [("k", 0), *(("k", number) for number in range(30_000))]


def test_the_changes_in_flight_count_against_the_cache():
    rig = Flying(summing())
    rig.handle("k" * 8000, 1)
    cache = rig.worker.cache
    object.__setattr__(cache, "limit", cache._sizes().cached + 5000)
    assert rig.written() == []
    rig.handle("k", 1)
    assert len(rig.written()) == 1


def test_a_commit_that_tries_the_limit_on_size_is_waited_for():
    rig = Flying(copying())
    rig.handle("k" * 100_000, 1)
    assert len(rig.written()) == 1
    rig.handle("k" * 100_000, 2)  # The limit has doubled.
    assert len(rig.written()) == 1


def test_errors_in_flight_count_against_a_limit():
    rig = Flying(copying(lambda stream: stream.map(lambda number: 1 // number), on_error=Skip(per_minute=1)))
    rig.handle("k", 0)
    with pytest.raises(RecordError, match="more than the 1 error a minute"):
        rig.handle("k", 0)


def test_a_watermark_is_published_only_after_the_commit_that_holds_the_rows_behind_it():
    app = copying(idle_after=None)
    app.publish_watermarks(OUT)
    rig = Flying(app)
    rig.worker._services.outbox._send_at = 1
    now, publisher = rig.clock.now(), rig.worker._services.outbox.publisher
    rig.handle("k", 1, time=now - 60_000)
    rig.handle("k", 2, time=now - 30_000)
    rig.handle("k", 3, time=now)
    rig.land()
    [record] = publisher.take(now).values
    [[watermark]] = PUBLICATION.decode(record, "the test").watermarks.values()
    assert now - 90_000 < watermark.time <= now - 60_000


def test_rows_in_flight_to_a_delivery_topic_stay_counted_although_it_looks_empty():
    lane = Lane(LaneProgress())
    lane.note_queued(3)
    lane.note_empty()
    assert lane.waiting == 3
    lane.note_commit()
    lane.note_empty()
    assert lane.waiting == 0
