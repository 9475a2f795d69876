"""What an operator does to an app, rightly or wrongly: upgrades, resets, and changes to its topics and offsets."""

import time
from contextlib import closing

from confluent_kafka import Consumer, TopicPartition


def says(process, *words):
    text = process.output + process.log
    assert "Traceback" not in text, process
    assert [word for word in words if word not in text] == [], process


def test_a_rolling_upgrade_keeps_state_and_one_that_would_lose_it_is_refused(tally):
    tally.create(["in", "out"], 2)
    keys = "abcdefgh"
    old = tally.run("tally", "a")
    tally.send(keys)
    tally.results(8)
    says(tally("check", tally.app("upgraded")), "tally keeps its state", "added is new")
    says(tally("check", tally.app("renamed"), expect=2), "cannot take over", "'tally'")
    says(tally("run", tally.app("renamed"), expect=2), "cannot take over", "'tally'")

    tally.run("upgraded", "b")
    tally.wait_until("old and new code to share the slots", lambda: tally.shares(tally.name) == [1, 1])
    tally.send(keys)
    tally.results(16)
    old.stop()
    tally.send(keys)
    tally.run("upgraded", "a")
    assert tally.results(24) == {key: [1, 2, 3] for key in keys}


def test_a_reset_needs_yes_and_a_stopped_app_and_no_old_disk_survives_it(tally):
    tally.create(["in", "out"], 1)
    app, now = tally.app("tally"), int(time.time() * 1000)
    live = tally.run("tally", "a")
    tally.send("kkk", at=now - 2000)
    tally.send("kk", at=now - 1000)
    tally.results(5)
    topics = tally.broker.topics([name for name in tally.broker.topic_names() if name.startswith(tally.name)])
    says(
        tally("reset", app, "--to", now - 1500),
        "Stop them before the reset",
        "would resume at offset 3",
        "Nothing was changed",
    )
    says(tally("reset", app, "--yes", expect=2), "still running")
    assert tally.broker.topics(topics) == topics
    live.stop()

    says(tally("reset", app, "--yes", "--to", now - 1500), "resumes at offset 3")
    says(tally.drain(app, "a"), "rebuilding its disk")
    assert tally.results(7) == {"k": [1, 2, 3, 4, 5, 1, 2]}
    says(tally("run", app, expect=2), "sealed", "thalweg reset")

    tally("reset", app, "--yes")
    assert tally.broker.topics(topics).keys() == {tally.topic("in"), tally.topic("out")}
    tally.drain(app, "a")
    assert tally.results(12) == {"k": [1, 2, 3, 4, 5, 1, 2, 1, 2, 3, 4, 5]}


def move_offset(tally, offset):
    with closing(Consumer({"bootstrap.servers": tally.address, "group.id": tally.name})) as tool:
        tool.commit(offsets=[TopicPartition(tally.topic("in"), 0, offset)], asynchronous=False)


def test_a_moved_offset_stops_the_app_with_the_remedy(tally):
    tally.create(["in", "out"], 1)
    first = tally.run("tally", "a")
    tally.send("kkk")
    tally.results(3)
    first.stop()
    move_offset(tally, 1)
    says(tally("run", tally.app("tally"), "--state-dir", "a", expect=1), "set to 1 from outside", "Move it back to 3")
    move_offset(tally, 3)
    tally.run("tally", "a")
    tally.send("k")
    assert tally.results(4) == {"k": [1, 2, 3, 4]}


def test_an_input_that_is_created_again_stops_the_app(tally):
    tally.create(["in", "out"], 1)
    running = tally.run("tally", "a")
    tally.send("kk")
    tally.results(2)
    tally.broker.delete_topics([tally.topic("in")])
    tally.create(["in"], 1)
    says(running.wait(1), tally.topic("in"), "was deleted", "thalweg reset")
    says(tally("run", tally.app("tally"), expect=2), "deleted and created again", "thalweg reset")
