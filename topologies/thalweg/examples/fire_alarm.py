"""An alarm for heat followed by smoke within ten minutes. It fires even if the sensors then go quiet."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from thalweg.dsl import Topic, Topology, minutes, seconds


@dataclass(frozen=True)
class Reading:
    kind: Literal["temperature", "smoke"]
    level: float
    at: datetime


@dataclass(frozen=True)
class Alarm:
    celsius: float
    smoke_at: datetime


READINGS = Topic("readings", key=str, value=Reading)  # keyed by room
ALARMS = Topic("alarms", key=str, value=Alarm)

app = Topology("fire-alarm")
# A match waits for time to pass its last reading. A burnt sensor sends no more, so let the clock move time on.
readings = app.stream(
    READINGS, event_time=lambda r: r.at, out_of_order=seconds(1), idle_after=seconds(2), advance_when_idle=True
)
heat = readings.filter(lambda r: r.kind == "temperature" and r.level >= 60)
smoke = readings.filter(lambda r: r.kind == "smoke" and r.level >= 0.1)
fires = heat.followed_by(smoke).within(minutes(10), name="fire")
fires.map(lambda fire: Alarm(celsius=fire[0].level, smoke_at=fire[1].at)).to(ALARMS)
