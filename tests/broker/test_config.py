"""Client settings that users give."""

import pytest

from thalweg.broker.config import MASK, checked, for_role, load_overrides, scrub
from thalweg.broker.config_keys import ALIASES, REFUSED
from thalweg.broker.errors import RejectedError
from thalweg.broker.kafka import KafkaBroker
from thalweg.core.errors import RefusedError


@pytest.mark.parametrize(
    "key",
    [
        *("isolation.level", "enable.idempotence", "acks", "request.required.acks", "topic.request.required.acks"),
        *("transactional.id", "group.id", "partitioner", "topic.partitioner", "enable.auto.commit", "acks.file"),
        *("auto.commit.enable", "auto.offset.reset", "allow.auto.create.topics", "metadata.broker.list"),
    ],
)
def test_what_would_break_the_guarantee_is_refused_with_the_reason(key, tmp_path):
    (tmp_path / "value").write_text("1")
    with pytest.raises(RefusedError, match="cannot be changed: ") as caught:
        KafkaBroker("127.0.0.1:9092", {key: str(tmp_path / "value")})
    assert str(caught.value).endswith(tuple(REFUSED.values()))


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("linger.msec=5", "linger.msec is unknown"),
        ("logger=x", "logger cannot be changed"),
        ("error_cb=x", "error_cb is unknown"),
        ("linger.ms=-5", "linger.ms is not valid"),
        ("security.protocol=TLS", "security.protocol is not valid"),
        ('sasl.jaas.config=Module required password="hunter2";', "sasl.username and sasl.password.file"),
        ("ssl.truststore.location=trust.jks", "ssl.ca.location"),
        ("ssl.keystore.location=key.JKS", "ssl.key.location"),
        ("sasl.password.file=no-such-file", "cannot read no-such-file"),
        ("hunter2", "number 1 is not KEY=VALUE"),
        ("sasl.password hunter2==", "number 1 is not KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_explained_without_its_secret(pair, message):
    with pytest.raises(RefusedError, match=message) as caught:
        load_overrides([pair])
    assert "hunter2" not in str(caught.value)


def test_a_file_is_read_as_people_save_it_and_flags_win(tmp_path):
    secret, file = tmp_path / "password", tmp_path / "client.properties"
    secret.write_bytes(b" p#ss=w\\rd \r\n")
    lines = ["\ufeff# comment", "", " ! too", "sasl.mechanisms = PLAIN", "client.id=a\\", "   b", "linger.ms=1"]
    file.write_text("\r\n".join([*lines, f"sasl.password.file={secret}"]), encoding="utf-8")
    overrides = load_overrides(["queue.buffering.max.ms=2"], file)
    assert overrides == {
        "sasl.mechanism": "PLAIN",
        "client.id": "ab",
        "linger.ms": "2",
        "sasl.password": " p#ss=w\\rd ",
    }
    assert checked(overrides) == overrides
    assert scrub(f"it is {overrides['sasl.password']}.", overrides) == f"it is {MASK}."


def test_a_bad_line_is_named_by_its_number(tmp_path):
    (tmp_path / "file").write_text("linger.ms=1\n\nhunter2\n")
    with pytest.raises(RefusedError, match="line 3, is not KEY=VALUE"):
        load_overrides(file=tmp_path / "file")


def test_a_setting_under_two_names_is_refused():
    with pytest.raises(RefusedError, match="given twice"):
        checked({"sasl.mechanism": "PLAIN", "sasl.mechanisms": "PLAIN"})
    assert not set(ALIASES) & set(REFUSED)


def test_every_kind_of_secret_is_masked():
    keys = ["ssl.key.password", "ssl.key.pem", "ssl.keystore.password", "sasl.oauthbearer.client.secret"]
    assert {scrub("hunter2", {key: "hunter2"}) for key in keys} == {MASK}


def test_each_client_gets_only_what_applies_to_it():
    common, consumer, producer = (
        {"client.rack": "a"},
        {"session.timeout.ms": "6000"},
        {"transaction.timeout.ms": "9000"},
    )
    overrides = checked(common | consumer | producer)
    assert for_role(overrides, "admin") == common
    assert for_role(overrides, "consumer") == common | consumer
    assert for_role(overrides, "producer") == common | producer


@pytest.mark.parametrize("address", ["", "a b", "host:port", "host:0", "host:70000", "a:1,,b:2", "me:hunter2@host:1"])
def test_a_malformed_address_is_rejected_at_once(address):
    with pytest.raises(RejectedError, match="broker's address") as caught:
        KafkaBroker(address)
    assert "hunter2" not in str(caught.value)
