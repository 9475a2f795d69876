"""Pages viewed in each visit. A visit ends after half an hour of silence."""

from dataclasses import dataclass
from datetime import datetime

from thalweg.dsl import Session, Topic, Topology, Windowed, minutes


@dataclass(frozen=True)
class PageView:
    page: str
    at: datetime


VIEWS = Topic("page-views", key=str, value=PageView)  # keyed by user
VISITS = Topic("visits", key=str, value=Windowed[int])

app = Topology("sessions")
views = app.stream(VIEWS, event_time=lambda v: v.at, out_of_order=minutes(1))
views.window(Session(gap=minutes(30))).count(name="visits").to(VISITS)
