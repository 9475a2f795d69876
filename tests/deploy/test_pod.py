"""The chart's own Pods, run as real containers against Kafka."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.deploy.kubelet import Kubelet
from tests.deploy.shop import get, served_totals
from tests.deploy.tools import eventually

pytestmark = pytest.mark.containers

TOKEN = "open-sesame"


@pytest.fixture
def kubelet(release, network, tmp_path):
    with closing(Kubelet(release, network.name, tmp_path)) as kubelet:
        yield kubelet


@pytest.fixture
def values(shop, shop_image, kafka_container):
    repository, tag = shop_image.split(":")
    return {
        "brokers": kafka_container.network_address,
        "image": {"repository": repository, "tag": tag},
        "extraEnv": [{"name": "SHOP", "value": shop.name}],
    }


def wait_for_probes(pod):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        request = pod.container[probe]["httpGet"]
        port, path = pod.port(request["port"]), request["path"]
        eventually(lambda port=port, path=path: get(port, path)[0] == 200, probe)


def test_pods_pass_their_probes_answer_for_each_other_and_stop_cleanly(release, kubelet, values, shop):
    release.kubectl("create", "secret", "generic", "shop", f"--from-literal=token={TOKEN}", "--from-literal=wait=7")
    values |= {
        "workers": 2,
        "replicationFactor": 1,
        "queries": {"token": {"secret": "shop", "key": "token"}},
        "kafka": {
            "settings": {"socket.keepalive.enable": True},
            "secrets": {"linger.ms": {"secret": "shop", "key": "wait"}},
        },
    }
    release.deploy(values)
    zones = ["east", "west"]
    pods = [kubelet.start(release.schedule(*each)) for each in zip(release.wait_for_pods(2), zones, strict=True)]
    shop.click(3000)
    shop.close_windows()
    totals, answer = shop.totals(), shop.batch_answer()
    for pod in pods:
        wait_for_probes(pod)
    for port in [pod.port() for pod in pods]:
        eventually(lambda port=port: served_totals(port, totals, TOKEN) == totals, "every total from each Pod")
        assert get(port, "/stores/totals/p0")[0] == 401
    eventually(lambda: len(shop.results()) >= len(answer), "the last windows")

    def zones_of_each_slot():
        status = json.loads(get(pods[0].port(), "/status", TOKEN)[1])
        zone = {worker["name"]: worker["zone"] for worker in status["workers"]}
        for slot in status["slots"]:
            yield {zone.get(slot["owner"]), *(zone[each["worker"]] for each in slot["standbys"] if each["warm"])}

    eventually(lambda: set(map(frozenset, zones_of_each_slot())) == {frozenset(zones)}, "a copy in each zone")
    assert [pod.stop() for pod in pods] == [0, 0]
    assert "handed slot" in pods[0].log()
    assert shop.results() == answer


def test_the_check_stops_an_upgrade_that_does_not_fit_and_a_reset_lets_it_through(release, kubelet, values, shop):
    def upgrade(new_values):
        """Helm waits for the check's Job, whose Pod is run meanwhile."""
        with ThreadPoolExecutor() as background:
            helm = background.submit(release.deploy, new_values, "--timeout=120s", check=False)
            (pod,) = eventually(lambda: pending("check"), "the check's Pod")
            return kubelet.finish(pod).log(), helm.result().returncode

    def pending(component):
        return [pod for pod in release.pods(component) if pod["status"]["phase"] == "Pending"]

    values |= {"replicas": 1, "staticMembership": False, "check": {"enabled": True}}
    release.deploy(values)
    app = kubelet.start(*release.wait_for_pods(1))
    wait_for_probes(app)
    assert upgrade(values | {"commitInterval": "200ms"})[1] == 0

    changed = values | {"extraEnv": [*values["extraEnv"], {"name": "SHOP_MINUTES", "value": "5"}]}
    log, status = upgrade(changed)
    assert status != 0
    assert "per-minute" in log
    assert "SHOP_MINUTES" not in str(release.get("statefulsets")[0]["spec"])

    def reset(pod):
        release.wait_for_pods(0)
        assert app.stop() == 0
        assert kubelet.finish(pod).wait() == 0

    confirmed = changed | {"reset": {"enabled": True, "confirm": True}}
    assert release.serving_jobs(lambda: release.deploy(confirmed), reset) == [["reset", "--yes"]]
    assert upgrade(changed)[1] == 0
    wait_for_probes(kubelet.start(*release.wait_for_pods(1)))
