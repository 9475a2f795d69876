"""Clusters that have no topic ids, keep tombstones for ever, or are briefly wrong about a topic."""

import pytest

from tests.runtime.rig import IN, OUT, Rig, summing
from thalweg.broker.interface import NewTopic, TopicInfo
from thalweg.broker.memory.broker import _View
from thalweg.core.errors import RefusedError, ThalwegError
from thalweg.core.time import HOUR
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.deployment import manifest, startup
from thalweg.runtime.deployment.reset import forget
from thalweg.runtime.deployment.topic_settings import parse_topic_config
from thalweg.runtime.slot.output_limits import OutputLimits
from thalweg.state.memory import MemoryDisks

CHANGELOG = "app.total.changelog"


@pytest.fixture
def no_ids(monkeypatch):
    real = _View.topics

    def topics(self, *args):
        return {name: TopicInfo("A" * 22, topic.partitions) for name, topic in real(self, *args).items()}

    monkeypatch.setattr(_View, "topics", topics)


def add(rig, disks, *numbers):
    worker = rig.start(disks)
    for number in numbers:
        rig.send("a", number)
        rig.run()
    rig.stop(worker)
    return worker


def remake(rig, topic):
    rig.broker.delete_topics([topic])
    rig.broker.create_topics([NewTopic(topic, 1, {"cleanup.policy": "compact"} if topic == CHANGELOG else {})])


def test_without_ids_a_disk_is_kept_over_a_restart_but_not_over_a_reset(no_ids):
    rig, disks = Rig(summing()), MemoryDisks()
    add(rig, disks, 1000)
    forget(rig.broker, plan_of(rig.app), rig.clock)
    remake(rig, "in")
    add(rig, MemoryDisks(), 1)
    add(rig, disks, 1)
    assert rig.totals() == {"a": 2}
    assert (add(rig, disks, 1).metrics.restored_records, rig.totals()) == (0, {"a": 3})


def test_instances_that_start_together_agree_on_the_generation(no_ids, monkeypatch):
    rig, others = Rig(summing()), []

    def write_second(*args):
        monkeypatch.setattr(startup, "write_manifest", manifest.write_manifest)
        others.append(rig.start())
        manifest.write_manifest(*args)

    monkeypatch.setattr(startup, "write_manifest", write_second)
    generation = rig.start().layout.generation
    rig.broker.compact()
    assert others[0].layout.generation == generation == manifest.read_manifest(rig.broker, "app").generation != ""


def test_without_ids_a_worker_that_slept_through_a_reset_stops(no_ids):
    rig = Rig(summing())
    sleeper = rig.start()
    rig.run()
    rig.workers.clear()
    rig.run(70)
    forget(rig.broker, plan_of(rig.app), rig.clock)
    add(rig, MemoryDisks(), 1)
    rig.workers = [sleeper]
    with pytest.raises(ThalwegError, match="was reset while this worker was away"):
        rig.run(5)


def test_without_ids_a_disk_shows_that_its_changelog_was_made_again(no_ids):
    rig, disks = Rig(summing()), MemoryDisks()
    add(rig, disks, 1, 2)
    remake(rig, CHANGELOG)
    with pytest.raises(ThalwegError, match=r"changelog' ends earlier.*thalweg reset"):
        add(rig, disks, 4)
    rig.workers.pop().close(commit=False)
    forget(rig.broker, plan_of(rig.app), rig.clock)
    add(rig, disks, 8)
    assert rig.totals() == {"a": 15}


def test_without_ids_a_running_app_sees_that_its_changelog_was_made_again(no_ids):
    rig = Rig(summing())
    rig.start()
    rig.send("a", 1)
    rig.run(7)
    remake(rig, CHANGELOG)
    with pytest.raises(ThalwegError, match="changelog' ends earlier"):
        rig.run(7)


def test_an_app_outlives_an_upgrade_that_gives_its_topics_ids(no_ids, monkeypatch):
    rig, disks = Rig(summing()), MemoryDisks()
    add(rig, disks, 1)
    monkeypatch.undo()
    add(rig, disks, 2)
    assert rig.totals() == {"a": 3}


def test_a_manifest_without_a_generation_opens(no_ids):
    rig, disks = Rig(summing()), MemoryDisks()
    add(rig, disks, 1)
    released = manifest.read_manifest(rig.broker, "app")
    released.generation = ""
    manifest.write_manifest(rig.broker, "app", released, rig.clock.now())
    rig.broker.compact()
    add(rig, disks, 2)
    assert rig.totals() == {"a": 3}


@pytest.mark.parametrize("topic", ["in", "out", CHANGELOG, "app.progress"])
def test_a_topic_is_believed_to_be_missing_only_after_half_a_minute_in_a_row(topic):
    rig = Rig(summing())
    rig.start()
    topics = rig.broker._cluster.topics
    for total in (1, 2):
        rig.send("a", 1)
        hidden = topics.pop(topic)
        rig.run(25)
        topics[topic] = hidden
        rig.run(10)
        assert rig.totals() == {"a": total}
    del topics[topic]
    with pytest.raises(ThalwegError, match="was deleted"):
        rig.run(45)


@pytest.mark.parametrize("topic", ["in", CHANGELOG])
def test_a_restart_waits_for_a_known_topic(topic, monkeypatch):
    rig = Rig(summing())
    add(rig, MemoryDisks(), 1)
    topics, start = rig.broker._cluster.topics, (rig.broker, plan_of(rig.app), rig.settings, rig.clock)
    hidden = {topic: topics.pop(topic)}
    began = rig.clock.elapsed()
    with pytest.raises(RefusedError, match=topic):
        startup.prepare_patiently(*start)
    assert 30 <= rig.clock.elapsed() - began < 35
    monkeypatch.setattr(rig.clock, "sleep", lambda seconds: topics.update(hidden))
    assert topic in startup.prepare_patiently(*start).topics


def test_a_first_start_does_not_wait_for_a_misspelt_topic():
    rig = Rig(summing(), topics=("inn", "out"))
    began = rig.clock.elapsed()
    with pytest.raises(RefusedError, match="missing topics: 'in'"):
        startup.prepare_patiently(rig.broker, plan_of(rig.app), rig.settings, rig.clock)
    assert rig.clock.elapsed() == began


def test_a_manifest_that_was_wrongly_called_missing_is_not_overwritten(monkeypatch):
    rig, renamed = Rig(summing()), Topology("app")
    renamed.stream(IN).count(name="other").to(OUT)
    add(rig, MemoryDisks(), 1)
    topics, create = rig.broker._cluster.topics, rig.broker.create_topics
    hidden = {name: topics.pop(name) for name in list(topics) if name.startswith("app.")}
    monkeypatch.setattr(rig.broker, "create_topics", lambda wanted: (topics.update(hidden), create(wanted)))
    with pytest.raises(RefusedError, match="cannot take over"):
        rig.start(app=renamed)


def test_a_disk_never_grows_too_old_for_tombstones_that_are_kept_for_ever():
    rig, disks = Rig(summing(), topic_config={"delete.retention.ms": "-1"}), MemoryDisks()
    add(rig, disks, 1)
    rig.send("b", 1)
    add(rig, MemoryDisks(), 2)
    rig.clock.advance(100 * HOUR)
    changelog = len(rig.broker.written(CHANGELOG))
    assert add(rig, disks).layout.tombstone_retention > 10**6 * HOUR
    assert (add(rig, disks, 4).metrics.restored_records, rig.totals()["a"]) == (changelog - 1, 7)


@pytest.mark.parametrize(
    "pair",
    [
        "cleanup.policy=delete",
        "cleanup.policy=",
        " retention.ms =1000",
        "retention.bytes=1",
        "unclean.leader.election.enable=TRUE",
        "delete.retention.ms=0",
        "min.compaction.lag.ms=0",
        "max.message.bytes=1MB",
        "message.timestamp.before.max.ms=0",
        "segment.ms",
        "=1",
    ],
)
def test_a_setting_that_could_lose_state_or_is_malformed_is_refused(pair):
    with pytest.raises(RefusedError, match="--topic-config"):
        parse_topic_config([pair])


def test_an_output_that_is_briefly_missing_keeps_its_known_limits():
    rig = Rig(summing())
    rig.broker.configure("out", {"max.message.bytes": "2000"})
    limits = OutputLimits(rig.broker, rig.start().layout, rig.clock)
    rig.broker.delete_topics(["out"])
    assert limits._read_again("out") is None
    assert limits._outputs["out"].settings.largest == 2000
