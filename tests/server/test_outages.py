"""What an instance says while Kafka or the schema registry is away."""

import os

import pytest

from tests.server.rig import Rig
from tests.support.commands import Commands
from tests.support.mortal_kafka import MortalKafka
from tests.support.registry import RegistryServer

# Longer than the 30 s after which a silent worker would count as hung.
OUTAGE_SECONDS = int(os.environ.get("THALWEG_TEST_OUTAGE_SECONDS", "33"))


@pytest.mark.broker
def test_status_tells_of_a_broker_outage_and_liveness_stays_up(tmp_path):
    with MortalKafka() as kafka, Commands(tmp_path, kafka.address) as thalweg:
        rig = Rig(thalweg, "outage")
        rig.write_app('app.expose(app.stream(IN).count(name="counts"))', partitions=1)
        instance = rig.start("a").ready()
        rig.send([("k", 1)])
        rig.wait_until("the first count", lambda: instance.answer("/stores/counts/k").status == 200)

        kafka.kill()
        # It needs a commit, which the outage blocks.
        assert instance.get("/stores/counts/k").status == 503
        status = instance.status_when("the outage", lambda status: not status["brokers_reachable"])
        assert status["state"] == "troubled"
        assert "Kafka cannot be reached" in status["problems"][0]

        def has_lasted():
            assert instance.get("/healthz").status == 200
            return instance.metric("thalweg_brokers_unreachable_seconds")[0] > OUTAGE_SECONDS

        rig.wait_until("the outage to go on", has_lasted, timeout=OUTAGE_SECONDS + 120)
        assert "No Kafka broker can be reached" in instance.process.log
        assert instance.get("/readyz").status == 503

        kafka.restart()
        instance.status_when("the outage to end", lambda status: status["state"] == "running")
        rig.send([("k", 1)])
        rig.wait_until("the second count", lambda: instance.answer("/stores/counts/k").json["value"] == 2)


def test_status_tells_of_a_registry_outage(rig):
    rig.write_app(
        """
        app.stream(Topic(IN.name, key=str, value=Avro(int, '"long"'))).to(OUT)
        """,
        partitions=1,
    )
    with RegistryServer() as registry:
        schema_id = registry.register(f"{rig.input}-value", '"long"')
        instance = rig.start("a", "--schema-registry", registry.url).ready()
        registry.fault = 503
        rig.send([("k", b"\0" + schema_id.to_bytes(4) + b"\x0e")])
        status = instance.status_when("the outage", lambda status: "registry" in "".join(status["problems"]))
        assert (status["state"], "registry" in status["problems"][0]) == ("troubled", True), status["problems"]
        assert instance.metric("thalweg_troubles") == [1]
        assert instance.get("/healthz").status == 200

        registry.fault = None
        instance.status_when(
            "the record", lambda status: status["throughput"]["records_out"] and not status["problems"]
        )
