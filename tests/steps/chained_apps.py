"""Two apps for a real broker. One counts each page's clicks by the minute, and the other adds those up by the hour."""

import os

from thalweg.dsl import Topic, Topology, Tumbling, Windowed, hours, minutes

NAME = os.environ["APP_NAME"]
CLICKS = Topic(f"{NAME}-clicks", key=str, value=str)
MINUTES, HOURS, LATE = (Topic(f"{NAME}-{name}", key=str, value=Windowed[int]) for name in ("minutes", "hours", "late"))

writer = Topology(f"{NAME}-writer")
pages = writer.stream(CLICKS, idle_after=None).group_by(lambda page: page, key=str, name="by-page")
pages.window(Tumbling(minutes(1))).count(name="counts").to(MINUTES)
writer.publish_watermarks(MINUTES)

reader = Topology(os.environ.get("READER_NAME", f"{NAME}-reader"))
counts = reader.stream(MINUTES, follow=writer.name)
sums = counts.window(Tumbling(hours(1))).sum(lambda minute: minute.value, name="sums")
sums.to(HOURS)
sums.late.to(LATE)
