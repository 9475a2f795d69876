"""Finds out whether the request that ended a transaction may still be on its way a second time."""

import logging
import re
from typing import Final

from thalweg.broker.kafka.context import ClusterHealth

_OUTCOME: Final = re.compile(r"EndTxn returned (\w+) ")


class EndWatch:
    """Stands between a transactional producer and its log, and reads there what became of each EndTxn request.

    librdkafka's EndTxn does not say which transaction it ends, so a copy that the network delays ends whichever is
    open when it arrives (KAFKA-17754). librdkafka repeats a request that got no answer without telling its caller,
    and only its `eos` debug log shows that.
    """

    def __init__(self, health: ClusterHealth, debug: str) -> None:
        """`debug` is the user's setting of that name."""
        self._health = health
        self._debug = debug
        self._unanswered = self._succeeded = False
        self.saw_failure = False
        """Whether the log has said that the open transaction failed."""

    def settings(self) -> dict[str, object]:
        """Returns the producer's settings that make it report here."""
        return {"logger": self, "debug": f"{self._debug},eos".lstrip(","), "log_level": 7}

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        if facility == "ENDTXN" and (outcome := _OUTCOME.search(text)):
            # The names of the client's own errors begin with an underscore. Any other is the broker's answer.
            self._unanswered |= outcome[1].startswith("_")
            self._succeeded |= outcome[1] == "NO_ERROR"
        self.saw_failure |= facility == "TXNERR"
        if level > logging.DEBUG or self._debug:
            self._health.log(level, template, facility, client, text)

    def was_clean(self, *, sent: bool) -> bool:
        """Returns whether every request since the last call was answered, and then starts afresh.

        If one was surely `sent`, its success must have been seen: a release that logs otherwise then costs speed, and
        never the guarantee.
        """
        clean = not self._unanswered and (self._succeeded or not sent)
        self._unanswered = self._succeeded = self.saw_failure = False
        return clean
