"""The first contact with a cluster, and one clear error when it fails."""

from confluent_kafka import KafkaError

from thalweg.broker.errors import BrokerError, RejectedError, UnavailableError
from thalweg.broker.kafka.link import Link


def check_connection(link: Link, timeout: float) -> None:
    admin = link.admin
    answer = admin.describe_cluster(request_timeout=timeout)
    while not answer.done():
        admin.poll(0.01)
        # A broker that is down may yet come up, but these will not change by waiting.
        if (refusal := link.bad_credentials() or _bad_certificate(link)) is not None:
            raise refusal
    if answer.exception() is not None:
        raise _no_answer(link, timeout)


def _bad_certificate(link: Link) -> RejectedError | None:
    failure = link.health.last_failure
    # By its text: under TLS 1.3 a client's certificate is turned down after the handshake, as a transport error.
    if failure is None or "certificate" not in failure.str().partition("SSL")[2]:
        return None
    return RejectedError(
        f"TLS with Kafka at {link.address} failed: check ssl.ca.location, that the broker's certificate names its "
        f"host, and for mutual TLS ssl.certificate.location and ssl.key.location ({link.health.describe(failure)})"
    )


def _no_answer(link: Link, timeout: float) -> BrokerError:
    failure = link.health.last_failure
    cause = "" if failure is None else f" ({link.health.describe(failure)})"
    protocol = link.overrides.get("security.protocol", "PLAINTEXT").upper()
    if failure is not None and failure.code() == KafkaError._SSL:
        return RejectedError(f"TLS with Kafka at {link.address} failed: check that it expects {protocol}{cause}")
    return UnavailableError(
        f"no Kafka broker answered at {link.address} within {timeout:g} s: check --brokers, that the broker is "
        f"running, and that its listener's security.protocol is {protocol}{cause}"
    )
