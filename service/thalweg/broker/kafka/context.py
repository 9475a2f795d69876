"""What all clients of one cluster share: their settings, their logs, and what is known of the cluster's health."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Final, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from thalweg.broker import config
from thalweg.broker.errors import BrokerError, RejectedError, UnavailableError
from thalweg.broker.kafka.codes import ACL_NEEDED, TRANSIENT
from thalweg.broker.kafka.deadline import CLOSE_SECONDS, returns_within
from thalweg.broker.kafka.reconcile import reconciled
from thalweg.broker.kafka.throttling import ThrottleLog
from thalweg.broker.kafka.tokens import TokenHook
from thalweg.broker.kafka.topic_ids import share_topic_ids

log = logging.getLogger("thalweg.kafka")

Client = TypeVar("Client")

_ADDRESS: Final = re.compile(r"\s*(?:[A-Za-z_]+://)?(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?\s*", re.ASCII)
_TIMING: Final = re.compile(r" \(after \d+ms in state .*")
_QUIET_SECONDS: Final = 60.0
_PROBE_SECONDS: Final = 2.0
_COMMON: Final = {
    "client.id": "thalweg",
    "allow.auto.create.topics": False,
    "enable.metrics.push": False,
    "log.connection.close": False,
    "reconnect.backoff.max.ms": 1000,
    # A transaction that follows close on another is told to retry, which at the default costs 100 ms.
    "retry.backoff.ms": 10,
    "retry.backoff.max.ms": 250,
    "socket.keepalive.enable": True,
    "socket.nagle.disable": True,
}


class ClusterHealth:
    """Collects the errors and logs of every client. It holds no client, so a client that is dropped ends at once."""

    def __init__(self, overrides: Mapping[str, str]) -> None:
        self.suspect = threading.Event()
        """Set when a client has reason to think that the cluster is away."""
        self.down_since: float | None = None
        self.last_failure: KafkaError | None = None
        self._overrides = overrides
        self._logged_at: dict[str, float] = {}

    def describe(self, error: KafkaError) -> str:
        text = _TIMING.sub("", error.str()).strip()
        return config.scrub(f"{text} {error.name()}" if text.endswith(":") else text, self._overrides)

    def on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.suspect.set()
        elif error.code() in (KafkaError._TRANSPORT, KafkaError._RESOLVE, KafkaError._SSL, KafkaError._AUTHENTICATION):
            self.last_failure = error

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        """Stands in for a `Logger`. Failed connections are told once, as an outage, and the rest once a minute."""
        now = time.monotonic()
        # It takes every lost transaction for the work of a newer instance. The worker tells the true cause.
        told_elsewhere = facility == "FAIL" or (facility in ("TXNERR", "FATAL") and "fenced" in text)
        if level < logging.WARNING or told_elsewhere or now < self._logged_at.get(facility, now):
            level = logging.DEBUG
        else:
            level, self._logged_at[facility] = logging.WARNING, now + _QUIET_SECONDS
        if log.isEnabledFor(level):
            log.log(level, "%s [%s] %r", facility, client, config.scrub(text, self._overrides))


class ClientContext:
    """Opens the librdkafka clients of one cluster with common settings, and translates their errors.

    It also owns the shared admin client, and the thread that finds out when an outage begins and ends.
    """

    def __init__(self, address: str, overrides: Mapping[str, str]) -> None:
        _check_address(address)
        share_topic_ids()
        self.address = address
        self.overrides = config.checked(overrides)
        self.health = ClusterHealth(self.overrides)
        self._tokens = TokenHook.of(self.overrides)
        self.throttling = ThrottleLog()
        self._admin: AdminClient | None = None
        self._lock = threading.Lock()
        self._watcher: threading.Thread | None = None

    def open(
        self,
        kind: Callable[[dict[str, Any]], Client],
        role: config.Role,
        defaults: Mapping[str, object],
        fixed: Mapping[str, object],
    ) -> Client:
        """Makes a client. The user's settings override `defaults`, but not `fixed`."""
        ours = {"bootstrap.servers": self.address, "error_cb": self.health.on_error, "logger": self.health}
        if self._tokens is not None:
            ours[config.TOKEN_FUNCTION] = self._tokens
        ours["throttle_cb"] = partial(self.throttling.note, role)
        given = config.for_role(self.overrides, role)
        try:
            return kind(reconciled({**_COMMON, **defaults, **given, **ours, **fixed}, given, role))
        except KafkaException as error:
            raise RejectedError(f"the Kafka settings cannot be used: {self.health.describe(error.args[0])}") from None

    @property
    def admin(self) -> AdminClient:
        with self._lock:
            if self._admin is None:
                self._admin = self.open(AdminClient, "admin", {}, {})
            return self._admin

    def translate(self, error: KafkaError, doing: str) -> BrokerError:
        """Returns the `BrokerError` for a call that failed outside any transaction."""
        code = error.code()
        if code in ACL_NEEDED:
            return RejectedError(
                f"not authorized to {doing}: this principal needs an ACL for {ACL_NEEDED[code]} "
                f"({self.health.describe(error)})"
            )
        if code in TRANSIENT or error.retriable():
            self.health.suspect.set()
            return self.refusal() or UnavailableError(f"could not {doing}: {self.health.describe(error)}")
        return RejectedError(f"could not {doing}: {self.health.describe(error)}")

    @contextmanager
    def translating(self, doing: str) -> Iterator[None]:
        """Raises the translation of any `KafkaException` from a `with` block."""
        try:
            yield
        except KafkaException as error:
            raise self.translate(error.args[0], doing) from None

    def refusal(self) -> RejectedError | None:
        """Returns an error if no broker can be used because they all refuse the credentials."""
        return None if self.health.down_since is None else self.bad_credentials()

    def bad_credentials(self) -> RejectedError | None:
        failure = self.health.last_failure
        if failure is None or failure.code() != KafkaError._AUTHENTICATION or "Disconnected" in failure.str():
            return None
        if "mechanism handshake failed" in failure.str():  # No password or token has been sent yet.
            suspect = "it offers your sasl.mechanism"
            if "not valid in current SASL state" in failure.str():
                suspect = "this is its SASL listener's port, or else set security.protocol to PLAINTEXT or SSL"
            return RejectedError(
                f"Kafka at {self.address} does not take this kind of login: check that {suspect} "
                f"({self.health.describe(failure)})"
            )
        if self._tokens is not None and self._tokens.failure is not None:
            return None  # The service that gives tokens is away, which is an outage like any other.
        suspects = "sasl.mechanism, sasl.username and sasl.password"
        if self._tokens is not None:
            suspects = f"the token that {self.overrides[config.TOKEN_FUNCTION]} returns, and whom it is for"
        return RejectedError(
            f"Kafka at {self.address} refused the login: check {suspects} ({self.health.describe(failure)})"
        )

    def watch(self) -> None:
        """Starts to keep `health.down_since`. librdkafka tells when all brokers are down, but not when one is back."""
        with self._lock:
            if self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="thalweg-kafka-health", daemon=True)
                self._watcher.start()

    def close(self) -> None:
        with self._lock:
            watcher, self._watcher = self._watcher, None
        if watcher is not None:
            self.health.suspect.set()
            watcher.join()
        # It ends with its last reference.
        last, self._admin = [self._admin], None
        returns_within(CLOSE_SECONDS, last.clear)

    def _watch(self) -> None:
        health = self.health
        while health.suspect.wait() and self._watcher is not None:
            asked_at = time.monotonic()
            if self._answers():
                if health.down_since is not None:
                    log.info("Kafka at %s is back after %.0f s", self.address, time.monotonic() - health.down_since)
                health.down_since = health.last_failure = None
                with self._lock:
                    if self._watcher is not None:
                        health.suspect.clear()
            elif health.down_since is None and self._watcher is not None:
                health.down_since = asked_at
                cause = "no answer" if health.last_failure is None else health.describe(health.last_failure)
                log.warning("No Kafka broker can be reached at %s (%s); still trying", self.address, cause)

    def _answers(self) -> bool:
        admin = self.admin
        answer = admin.describe_cluster(request_timeout=_PROBE_SECONDS)
        while not answer.done() and self._watcher is not None:
            admin.poll(0.05)
        if answer.done() and answer.exception() is None:
            return True
        # The admin client asks one broker that it has picked. If that dies, only fresh metadata makes it pick again.
        with suppress(KafkaException):
            if self._watcher is not None:
                admin.list_topics(timeout=_PROBE_SECONDS)
                return True
        admin.poll(0.05)
        return False


def _check_address(address: str) -> None:
    if "@" in address:
        raise RejectedError("a broker's address takes no user or password: set sasl.username and sasl.password.file")
    for part in address.split(","):
        match = _ADDRESS.fullmatch(part)
        if match is None or not 0 < int(match[1] or 9092) < 2**16:
            raise RejectedError(f"{address!r} is not a broker's address: write HOST:PORT, or several with commas")
