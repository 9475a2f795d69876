"""thalweg accepts the configurations that the manual gives for managed services."""

import shlex
import socket
from contextlib import closing

import pytest

from tests.support.flags import parse
from tests.support.service_configs import SERVICES, blocks, service_files
from thalweg.broker.config import load_overrides
from thalweg.broker.kafka import KafkaBroker


@pytest.fixture
def regions(tmp_path):
    with service_files(tmp_path) as asked:
        yield asked


def test_no_configuration_on_the_page_is_left_out(tmp_path):
    assert [block.split()[1] for block in blocks("properties", tmp_path)] == [f"{name}.properties" for name in SERVICES]


@pytest.mark.parametrize("service", SERVICES)
def test_the_command_and_its_clients_accept_the_configuration(service, regions, tmp_path):
    [command] = [block for block in blocks("text", tmp_path) if f" {service}.properties" in block]
    _, name, *arguments = shlex.split(command.replace("\\\n", ""))
    flags = parse(name, *arguments)

    settings = load_overrides(flags["kafka"], flags["kafka_file"])

    assert (settings["security.protocol"], settings["sasl.mechanism"]) == ("SASL_SSL", SERVICES[service])
    # librdkafka judges the settings as a whole only when it makes a client.
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        closing(KafkaBroker(f"127.0.0.1:{silent.getsockname()[1]}", settings)) as broker,
    ):
        broker.reader(2**20).close()
        broker.writer(2**20).close()
    assert set(regions) == ({"eu-west-1"} if service == "msk-iam" else set())
