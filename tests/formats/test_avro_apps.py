"""Avro inside topologies, with no registry server."""

import json
from dataclasses import dataclass

import pytest

from tests.support.avro_data import ORDER_V1, ORDER_V2, OrderV1, OrderV2, record
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Avro, Topic, Topology
from thalweg.testing import Driver

V1, V2 = Avro(OrderV1, json.dumps(ORDER_V1)), Avro(OrderV2, json.dumps(ORDER_V2))


@dataclass(frozen=True)
class User:
    name: str


USER = record("User", name="string")
OLD_KEY, NEW_KEY = Avro(User, json.dumps(USER)), Avro(User, json.dumps({**USER, "doc": "Who ordered."}))
USERS = [User(f"user-{number}") for number in range(12)]


def send_under_both_ids(driver):
    for key in (OLD_KEY, NEW_KEY):
        for user in USERS:
            driver.send(Topic("orders", key=key, value=V1), user, OrderV1(user.name, 1))


def test_state_opens_under_a_later_schema():
    def version(serde):
        app = Topology("shop")
        return app, app.stream(Topic("orders", key=str, value=serde)).to_table(name="latest")

    (old, _), (new, latest) = version(V1), version(V2)
    with Driver(old) as driver:
        driver.send(Topic("orders", key=str, value=V1), "ann", OrderV1("ann", 5))
        driver.restart(app=new, lose_disk=True)
        assert driver.query(latest, "ann") == OrderV2("ann", 5, "EUR")


def test_one_key_under_two_schema_ids_is_one_entry_after_group_by():
    app = Topology("shop")
    orders = app.stream(Topic("orders", key=NEW_KEY, value=V1)).records()
    counts = orders.group_by(lambda order: order.key, key=NEW_KEY, name="by-user").count(name="counts")
    with Driver(app, partitions=4) as driver:
        send_under_both_ids(driver)
        assert [driver.query(counts, user) for user in USERS] == [2] * len(USERS)


@pytest.mark.parametrize("partitions", [1, 4])
def test_without_group_by_it_is_one_entry_or_a_refusal(partitions):
    app = Topology("shop")
    counts = app.stream(Topic("orders", key=NEW_KEY, value=V1)).count(name="counts")
    with Driver(app, partitions=partitions) as driver:
        if partitions == 1:
            send_under_both_ids(driver)
            assert [driver.query(counts, user) for user in USERS] == [2] * len(USERS)
        else:
            with pytest.raises(ThalwegError, match="group_by"):
                send_under_both_ids(driver)


def test_an_upgrade_whose_schema_cannot_read_the_state_is_refused():
    def version(serde):
        app = Topology("shop")
        app.stream(Topic("orders", key=str, value=serde)).to_table(name="latest")
        return app

    no_default = Avro(OrderV2, json.dumps(record("Order", user="string", cents="long", currency="string")))
    with Driver(version(V1)) as driver, pytest.raises(ThalwegError, match=r"missing default value.*currency"):
        driver.restart(app=version(no_default))
