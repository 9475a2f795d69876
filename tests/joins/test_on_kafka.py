"""One row with very many subscribers changes on a real broker, in little memory and with no aborted transaction.

THALWEG_TEST_SUBSCRIBERS says how many there are. With `-s`, the test prints what it measured.
"""

import os
import re
import time
from collections import Counter
from pathlib import Path

from tests.server.rig import Instance
from tests.support.commands import PATIENCE, Commands
from thalweg.broker.interface import Records
from thalweg.runtime.formats.topic_io import read_range

SUBSCRIBERS = int(os.environ.get("THALWEG_TEST_SUBSCRIBERS", "30000"))
MEMORY_MIB = 256

APP = """
from dataclasses import dataclass

from thalweg.dsl import Topic, Topology


@dataclass(frozen=True)
class Order:
    shop: str
    cents: int


app = Topology("{name}")
orders = app.table(Topic("{name}-orders", key=str, value=Order), name="orders")
shops = app.table(Topic("{name}-shops", key=str, value=str), name="shops")
named = orders.left_join_on(shops, lambda o: o.shop, lambda o, shop: f"{{shop}} {{o.cents}}", name="named")
named.to(Topic("{name}-named", key=str, value=str))
"""


def test_one_row_with_many_subscribers_changes(tmp_path, kafka, unique):
    name = unique("subscribers")
    (tmp_path / "named.py").write_text(APP.format(name=name))
    with Commands(tmp_path, kafka.address) as thalweg:

        def send(topic, keys, values):
            thalweg.produce(f"{name}-{topic}", Records(keys, values, [time.time_ns() // 10**6] * len(keys)))

        def wait_for(shop):
            """Returns the seconds until every order has come out with this shop's name, once, and nothing else has."""
            began, seen = time.monotonic(), Counter()

            def all_seen():
                for fetched in read_range(thalweg.broker, dict(read), thalweg.broker.end_offsets(read, stable=True)):
                    read[fetched.partition] = fetched.offsets[-1] + 1
                    records = list(zip(fetched.records.keys, fetched.records.values, strict=True))
                    assert all(value == b"%b %b" % (shop, key) for key, value in records)
                    seen.update(key for key, _ in records)
                return seen.total() >= SUBSCRIBERS

            thalweg.wait_until("every order", all_seen, timeout=PATIENCE + SUBSCRIBERS / 2000)
            assert len(seen) == seen.total() == SUBSCRIBERS
            return time.monotonic() - began

        thalweg("topics", "named:app", "--create", "--partitions", 2)
        read = dict.fromkeys(thalweg.partitions(f"{name}-named"), 0)
        send("shops", [b"hot"], [b"before"])
        for start in range(0, SUBSCRIBERS, 50_000):
            keys = [b"%d" % number for number in range(start, min(start + 50_000, SUBSCRIBERS))]
            send("orders", keys, [b'{"shop":"hot","cents":%b}' % key for key in keys])
        # An eviction counts as an abort, so the session outlasts a starved machine. Transactions keep their 5 s.
        flags = "--memory", f"{MEMORY_MIB}MiB", "--http", "127.0.0.1:0", "--kafka", "session.timeout.ms=30000"
        instance = Instance(process := thalweg.instance("named:app", "state", *flags), thalweg)
        loading = wait_for(b"before")
        send("shops", [b"hot"], [b"after"])
        changing = wait_for(b"after")

        metrics = instance.answer("/metrics").body.decode()
        aborts, commits = (
            float(re.search(rf"^thalweg_{of}_total\S* (.+)", metrics, re.M)[1]) for of in ("aborts", "commits")
        )
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text())[1]) / 1024
        process.stop()
        thalweg.forget(name, *(f"{name}-{topic}" for topic in ("orders", "shops", "named")))
    print(
        f"\n{SUBSCRIBERS:,} subscribers: loaded in {loading:.1f} s, changed in {changing:.1f} s; "
        f"peak memory {peak:.0f} MiB of {MEMORY_MIB}; {commits:.0f} commits, {aborts:.0f} aborts"
    )
    assert aborts == 0
    assert peak <= MEMORY_MIB
