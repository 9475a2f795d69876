"""Status names the source partition that holds a window back, through a repartition topic."""

from tests.server.rig import APP, now
from thalweg.core.time import format_time

WINDOW_APP = """
numbers = app.stream(IN, idle_after=None, out_of_order=seconds(2))
counts = numbers.group_by(str, key=str, name="by-value").window(Tumbling(minutes(1))).count(name="per-minute")
counts.map(lambda counted: counted.value).to(OUT)
"""


def held_by(status):
    return [(place["topic"], place["partition"]) for waiting in status["waiting"] for place in waiting["held_by"]]


def test_every_instance_names_the_silent_partition_and_its_remedy_works(rig):
    rig.write_app(WINDOW_APP, partitions=3)
    instances = [rig.start(name) for name in "ab"]
    rig.shared_as(1, 2)
    minute = now() // 60_000 * 60_000 - 600_000
    for partition in (0, 2):
        rig.send([("k", 7)], partition, at=minute + 1000)
        rig.send([("k", 7)], partition, at=minute + 300_000)

    for instance in instances:
        status = instance.status_when("a stuck window", lambda status: held_by(status) == [(rig.input, 1)])
        [waiting] = status["waiting"]
        assert (waiting["step"], waiting["watermark"], waiting["stuck"]) == ("per-minute", None, True)
        assert "has had no record" in waiting["why"]
        assert any(f"Partition 1 of {rig.input!r}" in problem for problem in status["problems"])
    assert f"Partition 1 of {rig.input!r} has had no record" in rig.thalweg("status", APP).output

    rig.send([("k", 7)], 1, at=minute + 5000)
    status = instances[0].status_when(
        "time to start", lambda status: status["waiting"][0]["watermark"] == minute + 3000
    )
    assert held_by(status) == [(rig.input, 1)]
    assert f"timed {format_time(minute + 62_000)} or later" in status["waiting"][0]["release"]
    rig.send([("k", 7)], 1, at=minute + 62_000)
    results = rig.wait_until("the window", lambda: rig.thalweg.tail(APP, rig.output))
    assert [(result["key"], result["value"]) for result in results] == [("7", 3)]


def test_status_needs_no_http(rig):
    rig.write_app(WINDOW_APP, partitions=3)
    assert "has not yet run" in rig.thalweg("status", APP, expect=2).log
    at = now() - 600_000
    for partition in (0, 1):
        rig.send([("k", 7)] * 5, partition, at=at)
    instance = rig.thalweg.instance(APP, "a", "--instance-id", "alone")
    rig.wait_until("the records to be read", lambda: rig.thalweg.committed(rig.name, rig.input) == 10)

    status = rig.status()
    assert held_by(status) == [(rig.input, 2)]
    assert [(each["name"], each["slots"]) for each in status["workers"]] == [("alone", [0, 1, 2])]
    assert (status["lag"], status["throughput"], status["latency"]) == (0, None, None)
    sources = [each for each in status["partitions"] if each["role"] == "source"]
    assert [(each["offset"], each["watermark"]) for each in sources] == [(5, at - 2000), (5, at - 2000), (0, None)]

    instance.kill()
    rig.send([("k", 7)] * 4, 0)
    rig.shared_as()
    text = rig.thalweg("status", APP).output
    assert text.startswith(f"App {rig.name}: stopped, 4 records behind")
    assert "Start an instance" in text
