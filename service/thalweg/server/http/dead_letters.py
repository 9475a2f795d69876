"""`GET /dead-letters`: the app's latest dead letters, with their errors."""

import asyncio
from contextlib import suppress
from functools import cached_property
from typing import Final

from msgspec import Struct

from thalweg.broker.errors import MissingTopicError, RejectedError
from thalweg.core.errors import ThalwegError
from thalweg.runtime.deployment.topics import dead_letter_topics
from thalweg.runtime.inspection.latest_letters import LONGEST_PART, FoundLetter, LatestLetters
from thalweg.server.display import as_json, beginning
from thalweg.server.http.refusals import refusal
from thalweg.server.peers import Reply
from thalweg.server.status.cluster import ClusterView

_HOW_TO_EXPOSE: Final = (
    "Dead letters hold your records, so they are shown only if the code calls app.expose_dead_letters()."
)


class LetterSource(Struct):
    topic: str
    partition: int
    offset: int


class ShownLetter(Struct):
    time: int
    step: str
    error: str
    key: object
    value: object
    cut: list[str]
    """Which of the error, the key and the value are only a beginning."""
    source: LetterSource | None
    topic: str
    partition: int
    offset: int


class DeadLetters(Struct, kw_only=True):
    """The answer to `/dead-letters`."""

    exposed: bool = True
    remedy: str | None = None
    topics: list[str] = []
    letters: list[ShownLetter] = []
    problems: list[str] = []


class DeadLetterRoute:
    """Answers from Kafka, so every instance gives the letters of all, and of those that have gone."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._plan = cluster.plan

    @cached_property
    def _latest(self) -> LatestLetters:
        return LatestLetters(self._cluster.broker, self._plan, self._cluster.timeout)

    async def answer(self) -> Reply:
        topics = sorted(dead_letter_topics(self._plan))
        if not self._plan.exposes_dead_letters:
            return Reply(200, as_json(DeadLetters(exposed=False, remedy=_HOW_TO_EXPOSE, topics=topics)))
        if not topics:
            return Reply(200, as_json(DeadLetters()))
        try:
            letters, unfinished = await asyncio.to_thread(self._latest.read)
        except ThalwegError as error:
            is_denied = isinstance(error, RejectedError) and not isinstance(error, MissingTopicError)
            remedy = f". The app needs the ACL Read on {', '.join(topics)}" if is_denied else ""
            return refusal(503, f"the dead letters cannot be read: {error}{remedy}")
        problems = [f"Only the end of {topic!r} was searched. `thalweg tail` reads all of it." for topic in unfinished]
        return Reply(200, as_json(DeadLetters(topics=topics, letters=list(map(_shown, letters)), problems=problems)))


def _shown(letter: FoundLetter) -> ShownLetter:
    notes, source = letter.notes, None
    parts = {"error": notes.get("thalweg.error"), "key": letter.key, "value": letter.value}
    with suppress(KeyError, ValueError):
        topic = notes["thalweg.topic"].decode()
        source = LetterSource(topic, int(notes["thalweg.partition"]), int(notes["thalweg.offset"]))
    cut = [name for name, part in parts.items() if len(part or b"") > LONGEST_PART]
    if "thalweg.cut" in notes and "value" not in cut:  # It was too large for its topic.
        cut.append("value")
    return ShownLetter(
        time=letter.time,
        step=notes.get("thalweg.step", b"").decode(errors="ignore"),
        error=(parts["error"] or b"")[:LONGEST_PART].decode(errors="ignore"),
        key=beginning(letter.key, LONGEST_PART),
        value=beginning(letter.value, LONGEST_PART),
        cut=cut,
        source=source,
        topic=letter.partition.topic,
        partition=letter.partition.number,
        offset=letter.offset,
    )
