"""Where no container can run, the jars are used without a word."""

import socket
from contextlib import nullcontext

import pytest

from thalweg.testing import container, kafka


@pytest.fixture
def engine_socket(monkeypatch, tmp_path):
    """The place of an engine that is not there, and a stand-in for the jars."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("testcontainers.core.docker_client.get_docker_host", lambda: f"unix://{tmp_path}/engine")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/engine")
    monkeypatch.delenv("THALWEG_KAFKA_IMAGE", raising=False)
    monkeypatch.setattr(kafka, "LocalKafka", lambda: nullcontext("jars"))
    return "engine"


def chosen():
    with kafka.real_broker() as broker:
        return broker


def test_with_no_engine(engine_socket, capfd):
    assert chosen() == "jars"
    assert capfd.readouterr() == ("", "")


def test_with_an_engine_that_never_answers(engine_socket, monkeypatch):
    monkeypatch.setattr(container, "_ENGINE_SECONDS", 0.1)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(engine_socket)
        silent.listen()
        assert chosen() == "jars"


def test_without_testcontainers(engine_socket, monkeypatch):
    monkeypatch.setattr(kafka, "find_spec", lambda name: None)
    assert chosen() == "jars"
    monkeypatch.setenv("THALWEG_KAFKA_IMAGE", "localhost/kafka:1")
    with pytest.raises(kafka.NoBrokerError, match=r"thalweg\[containers\]"):
        chosen()


def test_a_named_image_is_never_replaced_by_the_jars(engine_socket, monkeypatch):
    monkeypatch.setenv("THALWEG_KAFKA_IMAGE", "localhost/kafka:1")
    with pytest.raises(kafka.NoBrokerError, match="no container engine answers"):
        chosen()


def test_none_does_not_look_for_an_engine(engine_socket, monkeypatch):
    monkeypatch.setenv("THALWEG_KAFKA_IMAGE", "none")
    monkeypatch.setattr(container, "container_broker", lambda: nullcontext("container"))
    assert chosen() == "jars"
