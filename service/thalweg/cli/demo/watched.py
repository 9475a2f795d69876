"""The app of `thalweg demo --watch`: the shop example, with a total for each user, and stores to look into."""

from thalweg.dsl import Topology, Tumbling, minutes, seconds
from thalweg.examples.shop import CLICKS, COUNTS

app = Topology("shop")
clicks = app.stream(CLICKS, event_time=lambda c: c.at, out_of_order=seconds(10))
by_product = clicks.group_by(lambda c: c.product, key=str, name="by-product")
per_minute = by_product.window(Tumbling(minutes(1))).count(name="clicks-per-minute")
per_minute.to(COUNTS)
app.expose(per_minute)
app.expose(clicks.count(name="clicks-per-user"))
app.expose_hot_keys()
