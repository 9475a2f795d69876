"""An app of 27 steps and 24 partitions, with long names, one slow step and one silent partition."""

from contextlib import contextmanager

from tests.server.rig import now
from thalweg.broker.partitioner import partition_for

PARTITIONS = 24
SILENT = 17
SLOWEST = "orders-scored-by-the-fraud-model-of-the-risk-team"

_BODY = f"""
class Score(Processor[str, int, int]):
    def on_record(self, cents, ctx):
        time.sleep(0.01)
        ctx.emit(cents)

class Warehouse(Destination):
    def position(self, lane):
        return 0

    def write(self, delivery):
        raise OutageError("the warehouse is closed")

def priced(cents) -> int:
    if cents < 0:
        raise ValueError(f"a price of {{cents}} cents")
    return cents

def topic(name):
    return Topic(f"{{app.name}}-{{name}}", key=str, value=int)

orders = app.stream(IN, idle_after=None, on_error=DeadLetter(f"{{app.name}}-dead"))
customers = app.table(topic("customers"), name="customers-by-account-number")
valid = orders.filter(lambda cents: cents != 0).map(priced)
known = valid.left_join(customers, lambda cents, discount: cents - (discount or 0)).typed(int)
scored = known.process(Score(), name={SLOWEST!r}).typed(int)
scored.filter(lambda cents: cents > 90).map(lambda cents: -cents).to(topic("suspects"))
scored.deliver(Warehouse(), name="orders-to-the-warehouse")

by_product = scored.group_by(lambda cents: f"product-{{cents % 7}}", key=str, name="orders-by-product-category")
per_minute = by_product.window(Tumbling(minutes(1))).sum(lambda cents: cents, name="revenue-per-category-per-minute")
per_minute.map(lambda window: window.value).to(OUT)
by_product.count(name="orders-per-category-since-launch").to_stream().filter(bool).to(topic("counts"))

by_region = valid.group_by(lambda cents: f"region-{{cents % 3}}", key=str, name="orders-by-delivery-region")
hourly = by_region.window(Tumbling(hours(1))).count(name="orders-per-delivery-region-per-hour")
hourly.map(lambda window: window.value).to(topic("regions"))

spending = known.sum(lambda cents: cents, name="lifetime-spending-per-customer")
spending.to_stream().filter(lambda cents: (cents or 0) > 1000).to(topic("loyal"))
app.expose(spending)
app.expose(per_minute)
app.expose_dead_letters()
app.expose_hot_keys()
"""

_TOPICS = ("customers", "dead", "suspects", "counts", "regions", "loyal")
_KEYS = [key for key in (f"customer-{n}" for n in range(150)) if partition_for(key.encode(), PARTITIONS) != SILENT]


@contextmanager
def large_app(rig):
    rig.write_app(_BODY, PARTITIONS, _TOPICS)
    rig.send([(key, 1) for key in _KEYS[:20]], topic="customers")
    rig.send([(_KEYS[0], -5)])
    patience = ("--kafka", "transaction.timeout.ms=60000", "--kafka", "session.timeout.ms=30000")
    instance = rig.start("a", "--instance-id", "orders-7d9c5b6f4-x2x8q", "--zone", "europe-west1-b", *patience)
    try:
        yield instance.ready()
    finally:
        instance.process.kill()
        # Its hundreds of partitions would weigh on the broker for the rest of the tests.
        broker = rig.thalweg.broker
        broker.delete_topics([name for name in broker.topic_names() if name.startswith(rig.name)])


def send_orders(rig):
    """Every customer orders, and the first of them orders much more than the others."""
    rig.send([(key, 1 + n % 100) for n, key in enumerate(_KEYS + _KEYS[:1] * 50)], at=now())
