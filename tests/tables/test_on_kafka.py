"""Tables, lookups and async calls on a real broker."""

import json
import random
from collections import Counter

from tests.support.commands import Commands

APP = """
import asyncio
from contextlib import nullcontext

from thalweg.dsl import Topic, Topology

HOMES = Topic("{name}-homes", key=str, value=dict)
RATES = Topic("{name}-rates", key=str, value=dict)
ORDERS = Topic("{name}-orders", key=str, value=dict)
DUE = Topic("{name}-due", key=str, value=int)
PEOPLE = Topic("{name}-people", key=str, value=int)

app = Topology("{name}")
fee = app.resource(lambda: nullcontext(5))


async def with_fee(sale: tuple[str, int]) -> tuple[str, int]:
    await asyncio.sleep(0.001)
    return sale[0], sale[1] + fee.value


homes = app.table(HOMES, name="homes").map(lambda home: home["country"]).typed(str)
rates = app.global_table(RATES, name="rates")
homes.group_by(lambda country: country, key=str, name="residents").count(name="people").to(PEOPLE)
sales = app.stream(ORDERS).join(homes, lambda order, country: (country, order["cents"]))
taxed = sales.lookup(rates, lambda sale: sale[0], lambda sale, rate: (sale[0], sale[1] * rate["times"]))
by_country = taxed.map_async(with_fee).group_by(lambda sale: sale[0], key=str, name="by-country")
by_country.sum(lambda sale: sale[1], name="due").to(DUE)
"""


def test_a_backlog_meets_whole_tables_and_state_outlives_its_disk(tmp_path, kafka, unique):
    rng, name, rates = random.Random(1), unique("tables"), {"dk": 2, "se": 3, "no": 7}
    (tmp_path / "tables.py").write_text(APP.format(name=name))
    homes, due = {}, Counter()
    with Commands(tmp_path, kafka.address) as thalweg:

        def send(topic, rows):
            thalweg("send", "tables:app", f"{name}-{topic}", "--key", "id", stdin="\n".join(map(json.dumps, rows)))

        def send_homes():
            moves = [{"id": f"u{rng.randrange(300)}", "country": rng.choice(list(rates))} for _ in range(600)]
            homes.update((move["id"], move["country"]) for move in moves)
            send("homes", moves)

        def send_orders():
            orders = [{"id": f"u{rng.randrange(320)}", "cents": rng.randrange(100)} for _ in range(1000)]
            for order in orders:
                if country := homes.get(order["id"]):
                    due[country] += order["cents"] * rates[country] + 5
            send("orders", orders)

        def table(topic):
            return {row["key"]: row["value"] for row in thalweg.tail("tables:app", f"{name}-{topic}")}

        thalweg("topics", "tables:app", "--create", "--partitions", 3)
        send("rates", [{"id": country, "times": times} for country, times in rates.items()])
        send_homes()
        send_orders()
        first = thalweg.instance("tables:app", "first")
        thalweg.wait_until("the first orders", lambda: table("due") == due)
        first.stop()
        send_homes()
        send_orders()
        thalweg.drain("tables:app", "second")
        assert table("due") == due
        assert table("people") == Counter(homes.values())
