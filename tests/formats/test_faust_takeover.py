"""A real Faust worker counts the first half of a topic, and thalweg the rest."""

import json
import random
import time
from collections import Counter

from tests.support.commands import Commands
from tests.support.faust_worker import faust_header, run_faust_until
from thalweg.broker.interface import NewTopic, Records

OLD = """
class Click(faust.Record, serializer="json"):
    user: str
    product: str
    cents: int

clicks = app.topic({topic!r}, key_type=str, value_type=Click)
per_user = app.Table("per-user", default=int, partitions=3)
spend = app.Table("product_spend", default=int)
tumbling = app.Table("tumbling", default=int, partitions=3).tumbling(10, expires=3600)
hopping = app.Table("hopping", default=int, partitions=3).hopping(30, 10, expires=3600)

@app.agent(clicks)
async def by_user(stream):
    async for user, click in stream.items():
        per_user[user] += 1
        tumbling[user] += 1
        hopping[user] += 1

@app.agent(clicks)
async def by_product(stream):
    async for click in stream.group_by(Click.product):
        spend[click.product] += click.cents
"""

NEW = """
from {module} import Click
from thalweg.dsl import Hopping, Topic, Topology, Tumbling, Windowed, seconds
from thalweg.faust import FaustSerde

app = Topology({name!r})
clicks = app.stream(Topic({topic!r}, key=str, value=FaustSerde(Click)), out_of_order=seconds(5))
clicks.count(name="per-user").to(Topic("{name}-per-user", key=str, value=int))
by_product = clicks.group_by(lambda click: click.product, key=str, name="by-product")
by_product.sum(lambda click: click.cents, name="spend").to(Topic("{name}-spend", key=str, value=int))
for name, kind in [("tumbling", Tumbling(seconds(10))), ("hopping", Hopping(seconds(30), seconds(10)))]:
    clicks.window(kind).count(name=name).to(Topic(f"{name}-{{name}}", key=str, value=Windowed[int]))
"""


def test_the_totals_equal_a_batch_count(kafka, unique, tmp_path):
    topic, old_id, name, module = unique("clicks"), unique("old"), unique("new"), unique("old").replace("-", "_")
    # Faust's repartition topic and its table have 5 partitions, where ours have 3.
    (tmp_path / f"{module}.py").write_text(faust_header(old_id, kafka.address, 5) + OLD.format(topic=topic))
    (tmp_path / "new.py").write_text(NEW.format(module=module, name=name, topic=topic))
    rng, start = random.Random(8), (int(time.time()) // 10 - 60) * 10_000
    clicks = [
        (start + 5_000 + 150 * n - rng.randrange(3000), f"user-{rng.randrange(12)}", f"é{rng.randrange(7)}", n)
        for n in range(600)
    ]

    def produce(part):
        values = [json.dumps({"user": u, "product": p, "cents": cents}).encode() for _, u, p, cents in part]
        thalweg.produce(topic, Records([click[1].encode() for click in part], values, [click[0] for click in part]))

    def fausts_own():
        topics = [each for each in thalweg.broker.topic_names() if each.startswith((old_id, module))]
        partitions = [partition for each in (topic, *topics) for partition in thalweg.partitions(each)]
        return thalweg.broker.end_offsets(partitions), thalweg.broker.committed(old_id, partitions)

    def faust_has_counted():
        return sum(each.offset for where, each in fausts_own()[1].items() if "changelog" not in where.topic) == 600

    with Commands(tmp_path, kafka.address) as thalweg:
        thalweg.broker.create_topics([NewTopic(topic, 3)])
        produce(clicks[:300])
        run_faust_until(tmp_path, module, "Faust to count the first half", faust_has_counted)
        produce(clicks[300:])
        before = fausts_own()

        thalweg("topics", "new:app", "--create", "--partitions", 3)
        take_over = ("import-faust", "new:app", "--from", f"{module}:app", "--table", "product_spend=spend")
        thalweg.wait_until("Faust to leave its group", lambda: not thalweg.broker.members(old_id))
        report = thalweg(*take_over, "--dry-run").output
        assert "table 'product_spend' into store 'spend': 7 keys" in report
        assert "300 before the end" in report
        assert not [each for each in thalweg.broker.topic_names() if each.startswith(f"{name}.")]
        thalweg(*take_over)
        thalweg.drain("new:app")

        def latest(store):
            return {row["key"]: row["value"] for row in thalweg.tail("new:app", f"{name}-{store}")}

        def windows(store):
            rows = thalweg.tail("new:app", f"{name}-{store}")
            return sorted(((row["key"], row["value"]["start"]), row["value"]["value"]) for row in rows)

        spend = Counter()
        for _, _, product, cents in clicks:
            spend[product] += cents
        assert latest("per-user") == Counter(user for _, user, _, _ in clicks)
        assert latest("spend") == spend
        for store, earlier in (("tumbling", [0]), ("hopping", [0, 10_000, 20_000])):
            expected = Counter((user, at - at % 10_000 - back) for at, user, _, _ in clicks for back in earlier)
            assert windows(store) == sorted(expected.items())
        assert fausts_own() == before
        assert "has already run" in thalweg(*take_over, expect=2).log
