"""How often each word is said in a chat, minute by minute."""

import re
from dataclasses import dataclass
from datetime import datetime

from thalweg.dsl import Topic, Topology, Tumbling, Windowed, minutes, seconds


@dataclass(frozen=True)
class Message:
    text: str
    at: datetime


def words_of(message: Message) -> list[str]:
    return re.findall(r"\w+", message.text.lower())


MESSAGES = Topic("messages", key=str, value=Message)
WORD_COUNTS = Topic("word-counts", key=str, value=Windowed[int])

app = Topology("words")
words = app.stream(MESSAGES, event_time=lambda m: m.at, out_of_order=seconds(5)).flat_map(words_of)
by_word = words.group_by(lambda word: word, key=str, name="by-word")
by_word.window(Tumbling(minutes(1))).count(name="words-per-minute").to(WORD_COUNTS)
