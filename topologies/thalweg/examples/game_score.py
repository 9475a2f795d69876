"""A team's score per minute: out promptly, and corrected when a phone comes back from a minute without signal."""

from dataclasses import dataclass
from datetime import datetime

from thalweg.dsl import Topic, Topology, Tumbling, Windowed, minutes, seconds


@dataclass(frozen=True)
class Play:
    player: str
    points: int
    at: datetime


PLAYS = Topic("plays", key=str, value=Play)  # keyed by team
SCORES = Topic("team-scores", key=str, value=Windowed[int])
TOO_LATE = Topic("late-plays", key=str, value=Play)

app = Topology("game-score")
plays = app.stream(PLAYS, event_time=lambda p: p.at, out_of_order=seconds(5))
scores = plays.window(Tumbling(minutes(1)), lateness=minutes(5)).sum(lambda p: p.points, name="scores")
scores.to(SCORES)
scores.late.to(TOO_LATE)
