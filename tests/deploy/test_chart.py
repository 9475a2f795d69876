"""What Helm alone can tell about the chart."""

import json
import re

import pytest
import yaml

from tests.deploy.cluster import FOUR_VALUES
from tests.deploy.tools import CHART, HERE, kubernetes_tool, python_tool, run

pytestmark = pytest.mark.containers

EVERY_OPTION = yaml.safe_load((HERE / "every-option.yaml").read_text())
SCALING = {"enabled": True, "group": "shop", "topics": ["clicks"]}


def helm(*words, values):
    return run(kubernetes_tool("helm"), *words, CHART, "--values=-", stdin=json.dumps(values), check=False)


@pytest.mark.parametrize("values", [FOUR_VALUES, EVERY_OPTION], ids=["four values", "every option"])
def test_strict_lint_passes(values):
    done = helm("lint", "--strict", values=values)
    assert done.returncode == 0, done.stdout


def test_every_option_is_tried():
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    assert [name for name in defaults if EVERY_OPTION.get(name, defaults[name]) == defaults[name]] == [
        "reset",
        "rescale",
    ]


def test_every_variable_that_it_sets_is_a_flag():
    """The app would ignore a misspelt one."""
    rendered = helm("template", values=EVERY_OPTION).stdout + helm("template", values=FOUR_VALUES).stdout
    known = re.findall(r"THALWEG_\w+", run(python_tool("thalweg"), "run", "--help").stdout)
    assert set(re.findall(r"THALWEG_\w+", rendered)) - set(known) <= {"THALWEG_APP"}
    assert "THALWEG_SCHEMA_REGISTRY_CERT_FILE" in rendered


@pytest.mark.parametrize(
    ("version", "values", "hook"),
    [
        ("1.29.0", {}, {"exec": {"command": ["sleep", "5"]}}),
        ("1.30.0", {"preStopSeconds": None}, {"sleep": {"seconds": 5}}),
        ("1.30.0", {"terminationGracePeriodSeconds": 4}, {"sleep": {"seconds": 2}}),
        ("1.30.0", {"preStopSeconds": 0}, None),
    ],
)
def test_a_pod_pauses_before_it_stops(version, values, hook):
    only = "--show-only=templates/statefulset.yaml"
    rendered = helm("template", f"--kube-version={version}", only, values=FOUR_VALUES | values).stdout
    (container,) = yaml.safe_load(rendered)["spec"]["template"]["spec"]["containers"]
    assert container.get("lifecycle", {}).get("preStop") == hook
    assert {"name": "THALWEG_HTTP", "value": ":8080"} in container["env"]


@pytest.mark.parametrize(
    ("values", "standbys", "grace"),
    [
        ({}, "1", "95s"),
        ({"standbys": 0, "terminationGracePeriodSeconds": 30}, None, "12s"),
        ({"standbys": None, "zoneLabel": None, "terminationGracePeriodSeconds": 1}, None, "1s"),
    ],
)
def test_standbys_and_a_hand_over_that_ends_before_the_pod_is_killed(values, standbys, grace):
    rendered = helm("template", "--show-only=templates/statefulset.yaml", values=FOUR_VALUES | values).stdout
    (container,) = yaml.safe_load(rendered)["spec"]["template"]["spec"]["containers"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert (env.get("THALWEG_STANDBYS"), env["THALWEG_GRACE_PERIOD"]) == (standbys, grace)
    assert ("THALWEG_ZONE" in env) == ("zoneLabel" not in values)


@pytest.mark.parametrize(
    ("values", "alerts"), [({}, True), ({"replicas": 1}, False), ({"autoscaling": SCALING}, False)]
)
def test_no_alert_misses_standbys_for_which_there_may_be_no_pod(values, alerts):
    monitored = FOUR_VALUES | {"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True}}
    rendered = helm("template", values=monitored | values).stdout
    assert ("ThalwegDown" in rendered, "ThalwegStandbysMissing" in rendered) == (True, alerts)


@pytest.mark.parametrize(("brokers", "dialled"), [("", "kafka:9092"), ("kafka.a.svc:9092", "kafka.a.svc:9092")])
def test_keda_is_given_its_own_brokers_and_a_short_name_is_mentioned(brokers, dialled):
    values = FOUR_VALUES | {"autoscaling": SCALING | {"brokers": brokers}}
    printed = helm("install", "shop", "--dry-run=client", values=values).stdout
    assert f'bootstrapServers: "{dialled}"' in printed
    assert ("autoscaling.brokers" in printed) == (not brokers)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"app": "shop"}, "/app"),
        ({"brokers": ""}, "/brokers"),
        ({"image": {"repository": "shop"}}, "/image/tag"),
        ({"replica": 3}, "replica"),
        ({"standbys": -1}, "/standbys"),
        ({"zoneLabel": "a']"}, "/zoneLabel"),
        ({"persistence": {"sise": "1Gi"}}, "sise"),
        ({"resources": {"limits": {"memory": None}}}, "memory"),
        ({"guarantee": "exactly_once"}, "/guarantee"),
        ({"kafka": {"settings": {"sasl.password": "in the open"}}}, "sasl.password"),
        ({"kafka": {"secrets": {"sasl.password": {"secret": "user"}}}}, "key"),
        ({"autoscaling": {"enabled": True}}, "/autoscaling/topics"),
        ({"autoscaling": SCALING | {"minReplicas": 0}}, "/autoscaling/minReplicas"),
        ({"autoscaling": SCALING | {"minReplicas": 9}}, "above autoscaling.maxReplicas"),
        ({"autoscaling": SCALING, "kafka": {"settings": {"security.protocol": "SASL_SSL"}}}, "sasl.mechanism"),
        ({"networkPolicy": {"enabled": True}}, "/networkPolicy/egress"),
        ({"alerts": {"enabled": True}}, "serviceMonitor.enabled"),
        ({"reset": {"confirm": True}}, "/reset/enabled"),
        ({"rescale": {"confirm": True, "slots": 8}}, "/rescale/enabled"),
        ({"reset": {"enabled": True, "keep": ["totals"]}}, "needs reset.to"),
        ({"rescale": {"enabled": True}}, "slots"),
        ({"rescale": {"enabled": True, "slots": 8}, "reset": {"enabled": True}}, "only one of"),
    ],
)
def test_a_mistake_is_refused_by_name(values, named):
    done = helm("template", values=FOUR_VALUES | values)
    assert done.returncode != 0
    assert named in done.stderr
