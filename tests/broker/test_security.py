"""TLS, SASL and ACLs on a real broker."""

import asyncio
import json
import logging
import time
from contextlib import closing, contextmanager, suppress

import pytest
import trustme

from tests.support import secure_kafka as logins
from tests.support.broker_world import World
from tests.support.commands import Commands
from tests.support.secure_kafka import PASSWORD, USER, secure_kafka
from tests.support.service_configs import SERVICES, service_files
from thalweg.broker.config import load_overrides
from thalweg.broker.errors import BrokerError, RejectedError, UnavailableError
from thalweg.broker.interface import GroupOffset, NewTopic, Partition
from thalweg.broker.kafka import KafkaBroker
from thalweg.core.clock import SystemClock

pytestmark = pytest.mark.broker


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with secure_kafka(tmp_path_factory.mktemp("secure")) as secure:
        yield secure


@contextmanager
def logged_in(secure, way, name):
    with closing(KafkaBroker(*secure.login(way), group=name)) as broker, World(broker, SystemClock(), name) as world:
        broker.check(60)
        yield world


def failure_of(address, settings, timeout=60):
    with pytest.raises(BrokerError) as caught, closing(KafkaBroker(address, settings)) as broker:
        broker.check(timeout)
    return caught.value


@pytest.mark.parametrize("way", ["TLS", "MTLS", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_every_client_logs_in_and_needs_only_the_prefix_acls(secure, unique, way):
    name = unique("app")
    secure.allow_app(name)
    with logged_in(secure, way, name) as world:
        partition, writer = world.partition(), world.writer("a")
        member, _ = world.joined(world.topic())
        writer.begin()
        world.send(writer, partition, b"a")
        writer.send_offsets({partition: GroupOffset(1)}, member)
        writer.commit()
        world.fill(partition, b"b")
        assert world.visible(partition) == [b"a", b"b"]
        assert world.broker.committed(name, [partition]) == {partition: GroupOffset(1)}
        assert len(world.broker.members(name)) == 1
        assert world.broker.topic_config(partition.topic)["cleanup.policy"] == "delete"
        world.broker.purge({partition: 1})
        member.close()
        world.until(lambda: world.broker.members(name) == [])
        world.broker.delete_group(name)
        world.broker.delete_topics([partition.topic])


@pytest.mark.parametrize("service", SERVICES)
def test_the_manuals_configuration_for_a_service_logs_in(secure, unique, tmp_path, service):
    name = unique("app")
    secure.allow_app(name)
    ours = [f"sasl.username={USER}", f"ssl.ca.location={secure.directory / 'ca.pem'}"]
    with service_files(tmp_path):
        settings = load_overrides(ours, tmp_path / f"{service}.properties")
        with closing(KafkaBroker(secure.kafka.address_of("SASL"), settings)) as broker:
            broker.check(60)
            broker.create_topics([NewTopic(name, 1)])
            assert name in broker.topic_names()


@pytest.mark.parametrize("way", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_named_but_not_shown(secure, way, caplog):
    caplog.set_level(logging.DEBUG)
    address, settings = secure.login(way)
    del settings["sasl.password.file"]
    error = failure_of(address, settings | {"sasl.password": "hunter2-wrong", "debug": "security,conf"})
    assert isinstance(error, RejectedError) and "sasl.password" in str(error)
    assert caplog.text and "hunter2" not in str(error) + caplog.text


def test_tokens_are_renewed_for_every_client_and_a_failure_to_get_one_passes(secure, unique, monkeypatch, caplog):
    name, (address, settings), expiries, token = unique("app"), secure.login("OAUTHBEARER"), [], logins.token

    def flaky(config):
        if len(expiries) == 2 and "token service is away" not in caplog.text:
            raise ConnectionError("the token service is away")
        value, expiry = token(config)
        expiries.append(expiry)
        return value, expiry

    monkeypatch.setattr(logins, "token", flaky)
    secure.allow_app(name)
    broker = KafkaBroker(address, settings | {"sasl.oauthbearer.config": "10"}, group=name)
    with closing(broker), World(broker, SystemClock(), name) as world:
        partition, writer, (member, _) = world.partition(), world.writer("a"), world.joined(world.topic())
        made_by, sent = time.time(), []
        while time.time() < made_by + 11 or len(expiries) < 3:
            writer.begin()
            world.send(writer, partition, value := str(len(sent)).encode())
            writer.send_offsets({partition: GroupOffset(len(sent))}, member)
            writer.commit()
            sent.append(value)
            time.sleep(0.2)

        def visible():
            with suppress(UnavailableError):  # A client may be logging in again just now.
                return world.visible(partition)

        assert world.until(visible, member) == sent
        assert len(broker.members(name)) == 1
    assert "token service is away" in caplog.text


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (lambda config: "hunter2", "must return a tuple"),
        (lambda config: ("hunter2", time.time() * 1000), "in epoch seconds"),
        (lambda config: ("hunter2", 3600), "a time to come"),
        (lambda config: 1 / 0, "raised ZeroDivisionError"),
        (lambda config: ("hunter2", time.time() + 60), "refused the login: check the token that"),
        (asyncio.sleep, "is async"),
        (None, "cannot be imported"),
    ],
)
def test_a_token_function_that_does_not_work_is_named_and_its_token_is_not_shown(
    secure, monkeypatch, caplog, function, told
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(logins, "token", function) if function else monkeypatch.delattr(logins, "token")
    error = failure_of(*secure.login("OAUTHBEARER"))
    assert isinstance(error, RejectedError) and told in str(error) and "secure_kafka:token" in str(error)
    assert "hunter2" not in str(error) + caplog.text


def test_a_token_function_without_its_mechanism_is_refused(secure):
    address, settings = secure.login("PLAIN")
    assert "needs sasl.mechanism=OAUTHBEARER" in str(failure_of(address, settings | {"oauth_cb": "shop:token"}))


def test_a_broker_that_is_not_trusted_is_refused(secure, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    address, settings = secure.login("TLS")
    error = failure_of(address, settings | {"ssl.ca.location": str(tmp_path / "other.pem")})
    assert isinstance(error, RejectedError) and "ssl.ca.location" in str(error)


def test_mutual_tls_without_a_certificate_is_refused(secure):
    error = failure_of(secure.login("MTLS")[0], secure.login("TLS")[1])
    assert isinstance(error, RejectedError) and "ssl.certificate.location" in str(error)


def test_the_wrong_protocol_is_suggested_as_the_cause(secure):
    address, settings = secure.login("TLS")
    assert "security.protocol" in str(failure_of(address, {}, timeout=1))
    assert "security.protocol" in str(failure_of(secure.kafka.address, settings, timeout=1))


@pytest.mark.parametrize("way", ["PLAIN", "OAUTHBEARER"])
def test_sasl_against_a_plain_listener_does_not_blame_the_credentials(secure, way):
    told = str(failure_of(secure.kafka.address, secure.login(way)[1] | {"security.protocol": "SASL_PLAINTEXT"}))
    assert "SASL listener's port" in told and "token" not in told and "password" not in told


def test_a_plain_function_can_wrap_an_async_one_for_tokens(secure, monkeypatch):
    real = logins.token
    monkeypatch.setattr(logins, "token", lambda config: asyncio.run(asyncio.to_thread(real, config)))
    with closing(KafkaBroker(*secure.login("OAUTHBEARER"))) as broker:
        assert broker.broker_count() == 1


def read(world, partition):
    reader = world.reader({partition: 0})
    world.until(lambda: reader.read(1, 0.01))


def write(world, partition):
    writer = world.writer("allowed")
    writer.begin()
    world.send(writer, partition, b"a")


FORBIDDEN = {
    "describe": ("topic", False, lambda world, partition: world.broker.topics([partition.topic])),
    "offsets": ("topic", False, lambda world, partition: world.broker.end_offsets([partition])),
    "create": ("topic", True, lambda world, partition: world.broker.create_topics([NewTopic(f"{partition[0]}2", 1)])),
    "read-hidden": ("topic", False, read),
    "read": ("topic", True, read),
    "write-hidden": ("topic", False, write),
    "write": ("topic", True, write),
    "transact": ("transactional id", True, lambda world, _: world.writer("other")),
    "join": ("group", True, lambda world, partition: world.joined(partition.topic)),
    "committed": ("group", True, lambda world, partition: world.broker.committed(world.name, [partition], 3)),
    "members": ("group", True, lambda world, _: world.broker.members(world.name)),
}


@pytest.mark.parametrize("case", FORBIDDEN)
def test_a_missing_acl_is_named(secure, unique, case):
    needed, may_describe, call = FORBIDDEN[case]
    name = unique("app")
    with closing(KafkaBroker(secure.kafka.address)) as administrator:
        administrator.create_topics([NewTopic(name, 1)])
    if may_describe:
        secure.allow("TOPIC", name, ["DESCRIBE"])
    secure.allow("TRANSACTIONAL_ID", f"{name}.allowed", ["WRITE"])
    with (
        logged_in(secure, "PLAIN", name) as world,
        pytest.raises(RejectedError, match=f"needs an ACL for the {needed}"),
    ):
        call(world, Partition(name, 0))


def test_the_app_runs_over_sasl_and_tls_with_only_the_documented_acls(secure, tmp_path):
    app = "thalweg.examples.shop:app"
    secure.allow_app("shop", inputs=["clicks"], outputs=["click-counts"])
    address, settings = secure.login("SCRAM-SHA-512")
    (tmp_path / "kafka.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    login = ("--brokers", address, "--kafka-file", "kafka.properties")
    clicks = "".join(json.dumps({"product": "tea", "at": 1_700_000_040_000 + n}) + "\n" for n in range(3))
    with Commands(tmp_path, secure.kafka.address) as thalweg:
        thalweg("topics", app, "--create", "--partitions", "2")
        thalweg("send", app, "clicks", "--key", "product", stdin=clicks)
        log = thalweg.drain(app, "state", *login).log
        assert [row["value"]["value"] for row in thalweg.tail(app, "click-counts")] == [3]
    assert "authoriz" not in log.lower() and PASSWORD not in log


def test_check_names_each_missing_acl_and_is_quiet_once_they_are_granted(secure, unique, tmp_path):
    name, source, sink = unique("app"), unique("in"), unique("out")
    (tmp_path / "copying.py").write_text(
        "from thalweg.dsl import Topic, Topology\n"
        f"app = Topology({name!r})\n"
        f"app.stream(Topic({source!r}, key=str, value=int)).to(Topic({sink!r}, key=str, value=int))\n"
    )
    address, settings = secure.login("PLAIN")
    login = ("copying:app", "--brokers", address, *(f"--kafka={key}={value}" for key, value in settings.items()))
    with Commands(tmp_path, secure.kafka.address) as thalweg:

        def problems(*flags, expect):
            log = thalweg("check", *login, *flags, expect=expect).log
            return "\n".join(line for line in log.splitlines() if line.startswith("Problem"))

        thalweg("topics", "copying:app", "--create", "--partitions", "1")
        found = problems("--strict", expect=2)
        assert all(words in found for words in ("start transactions", f"group {name!r}", source, f"{name}.progress"))
        secure.allow("TOPIC", name, ["DESCRIBE"])
        secure.allow("GROUP", name, ["DESCRIBE"])
        for topic in (source, sink):
            secure.allow("TOPIC", topic, ["DESCRIBE"], pattern="LITERAL")
        found = problems("--guarantee", "at-least-once", expect=0)
        assert "transactions" not in found and "not authorized to create topic" in found
        for lacking in (
            f"Read ACL for group {name!r}",
            f"Read ACL for topic {source!r}",
            f"Write ACL for topic {sink!r}",
        ):
            assert lacking in found
        secure.allow_app(name, [source], [sink])
        assert "--replication-factor" in problems("--strict", "--replication-factor", "3", expect=2)
        assert problems("--strict", expect=0) == ""
        thalweg.drain(*login[:1], "state", *login[1:])
        (warning,) = [
            line for line in thalweg("check", *login, expect=2).log.splitlines() if line.startswith(("W", "P"))
        ]
        assert "one copy" in warning


def test_a_follower_needs_one_more_acl_which_is_named(secure, unique, tmp_path):
    name, writer, source, sink = unique("app"), unique("writer"), unique("in"), unique("out")
    (tmp_path / "following.py").write_text(
        "from thalweg.dsl import Topic, Topology\n"
        f"app = Topology({name!r})\n"
        f"rows = app.stream(Topic({source!r}, key=str, value=int), follow={writer!r})\n"
        f"rows.to(Topic({sink!r}, key=str, value=int))\n"
    )
    address, settings = secure.login("PLAIN")
    app, login = "following:app", ("--brokers", address, *(f"--kafka={key}={value}" for key, value in settings.items()))
    secure.allow_app(name, [source], [sink])
    with Commands(tmp_path, secure.kafka.address) as thalweg:
        thalweg.broker.create_topics([NewTopic(topic, 1) for topic in (source, sink, f"{writer}.watermarks")])
        assert f"cannot follow the watermarks of {writer!r}" in thalweg("check", app, *login, "--strict", expect=2).log
        assert f"needs the ACL Read on '{writer}.watermarks'" in thalweg.drain(app, "state", *login, expect=None).log
        secure.allow("TOPIC", f"{writer}.watermarks", ["READ"], pattern="LITERAL")
        thalweg("check", app, *login, "--strict")
        thalweg.drain(app, "state", *login)
