"""Answers that say why a request was not served."""

from thalweg.server.display import as_json
from thalweg.server.peers import Reply


class RefusalError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.reply = refusal(status, reason)


def refusal(status: int, reason: str) -> Reply:
    return Reply(status, as_json({"error": reason}))
