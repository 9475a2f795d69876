"""Departures from New York per destination and scheduled hour. A long delay makes a flight a late record."""

from dataclasses import dataclass

from thalweg.dsl import Topic, Topology, Tumbling, Windowed, hours, minutes


@dataclass(frozen=True)
class Flight:
    aircraft: str
    number: str
    origin: str
    destination: str
    scheduled: int
    departed: int


FLIGHTS = Topic("flights", key=str, value=Flight)  # keyed by aircraft
DEPARTURES = Topic("departures-per-hour", key=str, value=Windowed[int])
LATE = Topic("late-flights", key=str, value=Flight)

app = Topology("flights")
flights = app.stream(FLIGHTS, event_time=lambda f: f.scheduled, out_of_order=minutes(30), idle_after=None)
by_destination = flights.group_by(lambda f: f.destination, key=str, name="by-destination")
departures = by_destination.window(Tumbling(hours(1))).count(name="departures")
departures.to(DEPARTURES)
departures.late.to(LATE)
