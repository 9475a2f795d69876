import pytest

from tests.runtime.rig import IN, OUT, Rig
from thalweg.broker.errors import RejectedError, missing_topic
from thalweg.broker.interface import Partition
from thalweg.dsl import Topology


@pytest.mark.parametrize(("error", "warnings"), [(RejectedError("no ACL"), 1), (missing_topic("for now"), 0)])
def test_a_purge_that_fails_is_tried_again_and_a_refusal_is_told_once(caplog, error, warnings):
    app = Topology("app")
    app.stream(IN).group_by(lambda number: "all", key=str, name="one").count(name="count").to(OUT)
    rig, frames = Rig(app), Partition("app.one.repartition", 0)
    worker = rig.start()

    def refuse(*_):
        raise error

    worker.broker.purge = refuse
    rig.send("a", 1, 2)
    rig.run(50)
    assert rig.broker.start_offsets([frames]) == {frames: 0}
    assert sum("until they can be purged" in message for message in caplog.messages) == warnings

    del worker.broker.purge
    rig.run(20)
    assert rig.broker.start_offsets([frames])[frames] > 0
