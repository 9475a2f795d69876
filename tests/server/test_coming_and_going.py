"""Instances that stop, or that start with another's identity, on a real broker."""

import shutil
import signal

from tests.server.rig import APP

BODY = """
app.expose(app.stream(IN, idle_after=None).count(name="counts"))
"""
KEYS = [f"key-{number}" for number in range(12)]


def count_once_more(rig, instance):
    rig.send([(key, 1) for key in KEYS])
    rig.wait_until("the counts", lambda: rig.thalweg.caught_up(rig.name, rig.input))
    return {instance.answer(f"/stores/counts/{key}").json["value"] for key in KEYS}


def pair(rig, *flags):
    rig.write_app(BODY)
    instances = [rig.start(name, "--instance-id", name, *flags) for name in "ab"]
    rig.shared_as(1, 1)
    assert count_once_more(rig, instances[0]) == {1}
    return [instance.ready() for instance in instances]


def test_static_instances_that_are_stopped_together_leave_the_group(rig):
    instances = pair(rig, "--kafka", "session.timeout.ms=290000")
    for instance in instances:
        instance.process.popen.send_signal(signal.SIGTERM)
    for instance in instances:
        instance.process.wait()
    assert rig.thalweg.broker.members(rig.name) == []
    assert count_once_more(rig, rig.start("a", "--instance-id", "a")) == {2}


def test_a_second_ctrl_c_ends_the_wait_for_a_successor(rig):
    leaving, frozen = pair(rig, "--grace-period", "1h", "--kafka", "session.timeout.ms=290000")
    frozen.process.popen.send_signal(signal.SIGSTOP)
    leaving.process.popen.send_signal(signal.SIGINT)
    rig.wait_until("the wait to begin", lambda: "or in 3600 s" in leaving.process.log)
    assert "wait 290 s for this one to return" in leaving.process.stop(signal.SIGINT).log
    frozen.process.popen.send_signal(signal.SIGCONT)
    assert count_once_more(rig, rig.start("a", "--instance-id", "a")) == {2}


def test_a_copied_state_directory_is_refused_until_its_identity_is_deleted(rig):
    rig.write_app(BODY)
    flags, copy = ("--kafka", "session.timeout.ms=3000"), rig.thalweg.folder / "copy"
    rig.start("first", *flags).ready().process.stop()
    shutil.copytree(rig.thalweg.folder / "first", copy)
    first = rig.start("first", *flags).ready()
    assert count_once_more(rig, first) == {1}

    refused = rig.thalweg.instance(APP, "copy", *flags).wait(1)
    refused.kill()  # So that the rig does not take its exit for a failure.
    assert "delete each file named `identity`" in refused.log
    assert count_once_more(rig, first) == {2}

    for identity in copy.rglob("identity"):
        identity.unlink()
    second = rig.start("copy", *flags)
    rig.shared_as(1, 1)
    assert count_once_more(rig, second) == {3}
