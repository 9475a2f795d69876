"""Each example on a real broker, by the commands that the manual gives."""

import re

import pytest

from tests.support.commands import Commands
from tests.support.examples import EXAMPLES, SAMPLES, settled

NO_CONTAINER = {"THALWEG_KAFKA_IMAGE": "none"}


def load(thalweg, name):
    app, example = f"thalweg.examples.{name}:app", EXAMPLES[name]
    thalweg.forget(name.replace("_", "-"), *(topic for topic, _, _ in example.inputs), *example.outputs)
    thalweg("topics", app, "--create", "--partitions", 2)
    for topic, file, key in example.inputs:
        thalweg("send", app, topic, SAMPLES / file, *(["--key", key] if key else []))
    return app


def printed(thalweg, app, topic):
    return settled((record["key"], record["value"]) for record in thalweg.tail(app, topic))


@pytest.mark.parametrize("name", EXAMPLES)
def test_sample_input_gives_the_expected_output(thalweg, name):
    app = load(thalweg, name)
    thalweg.drain(app)
    for topic, expected in EXAMPLES[name].outputs.items():
        assert printed(thalweg, app, topic) == settled(expected)


def test_the_alarm_fires_in_a_live_app_though_the_sensors_go_quiet(thalweg):
    app = load(thalweg, "fire_alarm")
    thalweg.instance(app, "state")
    alarms = thalweg.wait_until("the alarm", lambda: printed(thalweg, app, "alarms"))
    assert alarms == EXAMPLES["fire_alarm"].outputs["alarms"]


def test_orders_follow_a_customer_who_moves_while_the_app_runs(thalweg):
    app = load(thalweg, "enriched_orders")

    def countries():
        return {record["key"]: record["value"]["country"] for record in thalweg.tail(app, "order-details")}

    thalweg.instance(app, "state")
    thalweg.wait_until("the orders", lambda: countries() == {"B1": "at", "B2": "dk", "B4": "at"})
    thalweg("send", app, "customers", "--format", "csv", "--key", "customer", stdin="customer,country\nc1,se\nc9,no\n")
    thalweg.wait_until("the move", lambda: countries() == {"B1": "se", "B2": "dk", "B3": "no", "B4": "se"})


@pytest.mark.broker
def test_the_demo_names_its_broker_and_matches_the_batch_count(tmp_path):
    with Commands(tmp_path) as thalweg:
        output = thalweg("demo", env=NO_CONTAINER).output
    assert "Broker: Apache Kafka 4.4.0" in output
    assert "SIGKILL" in output
    assert re.search(r"All [1-9]\S* results equal a plain batch count", output)


@pytest.mark.slow
def test_the_demo_says_so_when_it_has_no_kafka(tmp_path):
    nothing_installed = {"PATH": str(tmp_path), "JAVA_HOME": "", "XDG_CACHE_HOME": str(tmp_path)}
    with Commands(tmp_path) as thalweg:
        output = thalweg("demo", env=nothing_installed | NO_CONTAINER).output
    assert "in memory, NOT Kafka" in output
    assert "equal a plain batch count of the 600 clicks" in output
