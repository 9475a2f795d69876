"""Logs in with OAUTHBEARER tokens from a function of the user's."""

import inspect
import logging
import pkgutil
import threading
import time
from collections.abc import Mapping
from typing import Final, NamedTuple, Self

import msgspec

from thalweg.broker.config import TOKEN_FUNCTION, scrub
from thalweg.broker.errors import RejectedError

log = logging.getLogger("thalweg.kafka")

_LONGEST_LIFE: Final = 10 * 365 * 86_400


class Token(NamedTuple):
    """What the function returns, which is what confluent-kafka's own `oauth_cb` does."""

    value: str
    expires_at: float
    """In epoch seconds."""
    principal: str = ""
    extensions: dict[str, str] = {}  # noqa: RUF012


class TokenHook:
    """Gives all the clients of a process one token, and asks the user's function for the next before that expires.

    librdkafka calls it on a thread of each client's own, when four fifths of a token's life have passed. If it
    raises, librdkafka calls again after ten seconds.
    """

    def __init__(self, settings: Mapping[str, str]) -> None:
        """Gets the first token, so that a function that does not work is found at once. Raises `RejectedError`."""
        self.failure: str | None = None
        """Why the latest call of the function gave no token."""
        self._settings, reference = settings, settings[TOKEN_FUNCTION]
        self._name = f"the token function {reference}"
        self._lock = threading.Lock()
        self._token: Token | None = None
        self._renew_at = 0.0
        try:
            self._function = pkgutil.resolve_name(reference)
        except Exception as error:
            raise RejectedError(f"{self._name} cannot be imported ({error!r:.300}). Correct oauth_cb") from None
        self._current(settings.get("sasl.oauthbearer.config", ""))

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> Self | None:
        """Returns the hook that the checked settings name, if they name one."""
        if TOKEN_FUNCTION not in settings:
            return None
        protocol = settings.get("security.protocol", "").upper()
        if settings.get("sasl.mechanism") != "OAUTHBEARER" or not protocol.startswith("SASL"):
            raise RejectedError(f"{TOKEN_FUNCTION} needs sasl.mechanism=OAUTHBEARER and security.protocol=SASL_SSL")
        return cls(settings)

    def __call__(self, config: str | None) -> tuple[object, ...]:
        try:
            return tuple(self._current(config or ""))
        except RejectedError as error:
            log.warning("%s; trying again", error)
            # librdkafka then asks again before this token expires, which its ten seconds might not allow.
            if self._token is not None and time.time() < self._token.expires_at - 0.5:
                return tuple(self._token)
            raise

    def _current(self, config: str) -> Token:
        with self._lock:
            if self._token is None or time.time() >= self._renew_at:
                self._token, self.failure = self._ask(config), None
                self._renew_at = (time.time() + self._token.expires_at) / 2
            return self._token

    def _ask(self, config: str) -> Token:
        try:
            given = self._function(config)
        except Exception as error:
            raise self._failed(f"raised {error!r:.300}") from None
        if inspect.iscoroutine(given):
            given.close()
            raise self._failed("is async, but no event loop runs it. Wrap it in a plain function with asyncio.run")
        try:
            token = msgspec.convert(given, Token)
        except msgspec.ValidationError:  # Neither the value nor the error is shown, as either may hold the token.
            raise self._failed("must return a tuple of the token and its expiry in epoch seconds") from None
        if not time.time() < token.expires_at < time.time() + _LONGEST_LIFE:
            raise self._failed(f"gave the expiry {token.expires_at:.0f}; give a time to come, in epoch seconds")
        return token

    def _failed(self, problem: str) -> RejectedError:
        self.failure = f"{self._name} {scrub(problem, self._settings)}"
        return RejectedError(self.failure)
