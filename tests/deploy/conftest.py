from contextlib import ExitStack

import pytest
from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network

from tests.deploy import cluster, engine
from tests.deploy.shop import Shop
from thalweg.testing.container import KafkaContainer


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    with cluster.control_plane(tmp_path_factory.mktemp("cluster")) as path:
        yield path


@pytest.fixture
def release(kubeconfig, unique):
    return cluster.Release(kubeconfig, unique("test"))


@pytest.fixture(scope="session")
def podman_engine():
    with engine.podman_service():
        engine.import_base()
        yield


@pytest.fixture(scope="session")
def kafka_image(podman_engine):
    engine.build_kafka()
    return engine.KAFKA_IMAGE


@pytest.fixture(scope="session")
def thalweg_image(podman_engine):
    engine.build_thalweg()
    return engine.THALWEG_IMAGE


@pytest.fixture(scope="session")
def shop_image(thalweg_image):
    engine.build_shop()
    return engine.SHOP_IMAGE


@pytest.fixture(scope="session")
def network(podman_engine):
    with Network() as network:
        yield network


@pytest.fixture(scope="session")
def kafka_container(kafka_image, network):
    with KafkaContainer(kafka_image).with_network(network).with_network_aliases("kafka") as container:
        yield container


@pytest.fixture
def shop(kafka_container, unique):
    return Shop(kafka_container.address, unique("shop"))


@pytest.fixture
def start_instance(shop, shop_image, kafka_container, network):
    with ExitStack() as running:

        def start():
            instance = DockerContainer(shop_image, network=network, ports=[8080])
            instance.with_envs(SHOP=shop.name, THALWEG_BROKERS=kafka_container.network_address, THALWEG_STANDBYS="1")
            instance.with_kwargs(read_only=True, cap_drop=["ALL"], mem_limit="512m")
            running.enter_context(instance)
            running.callback(lambda: print(b"".join(instance.get_logs()).decode()))
            return instance

        yield start
