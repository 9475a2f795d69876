"""`/dead-letters` and `/hot-keys` on a real broker, from an app that hides them to two instances that show them."""

import re
import signal

from tests.server.rig import LONG_SESSION, now

BODY = """
from dataclasses import dataclass

@dataclass(frozen=True)
class Size:
    large: bool
    unit: str

def checked(number: int) -> int:
    if number < 0:
        raise ValueError("<b>private</b>\\n" + "é" * -number)
    return number

numbers = app.stream(Topic(IN.name, key=bytes, value=int), on_error=DeadLetter(app.name + "-dead")).map(checked)
numbers.count(name="counts")
numbers.group_by(lambda number: Size(number > 1, "g"), key=Size, name="by-size").count(name="sizes")
"""
TOKEN = "open-sesame"
ROUTES = ("/dead-letters", "/hot-keys")
HUGE = "private" * 30_000
ROWS = [("<i>private</i>", 1)] * 50 + [(b"\xff\0", 2)] * 25 + [("private\n\x1b", 1)] * 15 + [(HUGE, 1)] * 10


def when(rig, instance, route, condition):
    return rig.wait_until(route, lambda: condition(answer := instance.answer(route).json) and answer)


def shares(answer):
    return {step["step"]: [(each["key"], each["share"]) for each in step["keys"]] for step in answer["steps"]}


def test_data_is_shown_once_the_remedy_is_followed(rig):
    rig.write_app(BODY, partitions=3)
    began, hiding = now(), rig.start("a", token=TOKEN)
    rig.send([("private", -1), ("private", 1)], partition=1)
    rig.wait_until("a dead letter", lambda: sum(hiding.metric("thalweg_records_dead_lettered_total")))
    hidden = [hiding.get(route) for route in ROUTES]
    assert [(each.json["exposed"], b"private" in each.body) for each in hidden] == [(False, False)] * 2
    assert hiding.get("/peer/keys").status == 404
    hiding.process.stop()

    remedies = [re.search(r"app\.\w+\(\)", each.json["remedy"])[0] for each in hidden]
    rig.write_app("\n".join([BODY, *remedies]), partitions=3)
    # A frozen instance is named only while it is in the group.
    a = rig.start("a", *LONG_SESSION, token=TOKEN)
    b = rig.start("b", "--workers", 2, "--memory", "600MiB", *LONG_SESSION, token=TOKEN)
    rig.shared_as(1, 1, 1)
    [letter] = b.answer("/dead-letters").json["letters"]
    assert began <= letter.pop("time") <= now()
    assert re.fullmatch(r"map \(served.py:\d+\)", letter.pop("step"))
    assert letter == {
        "error": "ValueError: <b>private</b>\né",
        "key": "private",
        "value": "-1",
        "cut": [],
        "source": {"topic": rig.input, "partition": 1, "offset": 0},
        "topic": f"{rig.name}-dead",
        "partition": 0,
        "offset": 0,
    }

    rig.send([(b"\xff", b"\x80" * 5000)], partition=0)
    rig.send([(HUGE, -5000)], partition=2)
    for instance in (a, b):
        letters = when(rig, instance, "/dead-letters", lambda answer: len(answer["letters"]) == 3)["letters"]
        binary, _, huge = sorted(letters, key=lambda each: each["source"]["partition"])
        assert (binary["key"], binary["cut"], len(binary["value"]["base64"])) == ({"base64": "/w=="}, ["value"], 1336)
        assert (huge["key"], huge["cut"], huge["error"][-2:]) == (HUGE[:1000], ["error", "key"], "éé")

    # Every worker gets some rows of every key.
    for partition in range(3):
        rig.send(ROWS, partition=partition)
    expected = {
        "counts": [("<i>private</i>", 0.5), ({"base64": "/wA="}, 0.25), ("private\n\x1b", 0.15), (HUGE[:1000], 0.1)],
        "sizes": [({"large": False, "unit": "g"}, 0.75), ({"large": True, "unit": "g"}, 0.25)],
    }

    def has_all(answer):
        return shares(answer) == expected and answer["steps"][0]["per_second"] * answer["seconds"] > 250

    for instance in (a, b):
        assert when(rig, instance, "/hot-keys", has_all)["problems"] == []
        assert b"private" not in instance.get("/metrics").body + instance.get("/status").body
        assert [instance.get(route, {}).status for route in (*ROUTES, "/peer/keys")] == [401] * 3

    a.process.popen.send_signal(signal.SIGSTOP)
    [problem] = when(rig, b, "/hot-keys", lambda answer: answer["problems"])["problems"]
    assert f"does not answer at 127.0.0.1:{a.port}" in problem
    a.process.kill()
    assert len(b.answer("/dead-letters").json["letters"]) == 3
