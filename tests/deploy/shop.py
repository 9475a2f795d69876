"""Feeds the app in shop_image/, and works out without it what it should answer."""

import json
import random
import time
import urllib.error
import urllib.request
from collections import Counter

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

PARTITIONS = 4
MINUTE = 60_000


class Shop:
    def __init__(self, address, name):
        self.name = name
        self.clicks = []
        self._address = address
        self._random = random.Random(7)
        self._time = int(time.time() * 1000) - 600 * MINUTE
        admin = AdminClient({"bootstrap.servers": address})
        topics = [NewTopic(f"{name}-{topic}", PARTITIONS) for topic in ("clicks", "counts")]
        for created in admin.create_topics(topics).values():
            created.result()
        self._producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, "log_level": 0})

    def click(self, count):
        for _ in range(count):
            self._time += 100
            click = {"product": f"p{self._random.randrange(20)}", "at": self._time - self._random.randrange(5000)}
            self.clicks.append(click)
            self._send(click, self._random.randrange(PARTITIONS))
        assert self._producer.flush(60) == 0

    def close_windows(self):
        """Moves every partition's time past the clicks so far, with clicks whose own window stays open."""
        for partition in range(PARTITIONS):
            self._send({"product": "closing", "at": self._time + 5 * MINUTE}, partition)
        assert self._producer.flush(60) == 0

    def _send(self, click, partition):
        self._producer.produce(f"{self.name}-clicks", json.dumps(click), "someone", partition)

    def totals(self):
        return Counter(click["product"] for click in self.clicks)

    def batch_answer(self):
        counts = Counter((click["product"], click["at"] // MINUTE * MINUTE) for click in self.clicks)
        return sorted((product, start, count) for (product, start), count in counts.items())

    def results(self):
        """Every committed result, so a duplicate shows."""
        settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        reader = Consumer({"bootstrap.servers": self._address, "fetch.wait.max.ms": 20, **settings})
        reader.assign([TopicPartition(f"{self.name}-counts", partition, 0) for partition in range(PARTITIONS)])
        results, ended = [], set()
        while len(ended) < PARTITIONS:
            message = reader.poll(60)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                ended.add(message.partition())
            else:
                window = json.loads(message.value())
                results.append((message.key().decode(), window["start"], window["value"]))
        reader.close()
        return sorted(results)


def get(port, path, token=None):
    """The status and body of a request to a port on this machine, or status 0 if nothing answers yet."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers)
    try:
        with urllib.request.urlopen(request, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def served_totals(port, products, token=None):
    answers = {product: get(port, f"/stores/totals/{product}", token) for product in products}
    return {product: json.loads(body)["value"] for product, (status, body) in answers.items() if status == 200}
