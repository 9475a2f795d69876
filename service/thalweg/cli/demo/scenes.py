"""What the demo does, on Kafka and without it."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Final, TypeAlias

import click

from thalweg.broker.errors import UnavailableError
from thalweg.broker.interface import Broker, Records
from thalweg.cli.connection import Connection
from thalweg.cli.demo.instances import APP, Instance
from thalweg.cli.demo.shoppers import Shoppers
from thalweg.cli.tail import committed_records
from thalweg.cli.topics import create_missing
from thalweg.cli.user_topics import find_topic, partitions_of
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Windowed
from thalweg.dsl.topology import plan_of
from thalweg.examples.shop import CLICKS, COUNTS, app
from thalweg.server.addresses import Address
from thalweg.server.status.cluster import ClusterView

Result: TypeAlias = tuple[str, Windowed[int]]

_PARTITIONS: Final = 4
_TIMEOUT: Final = 120.0
_WATCHED: Final = "thalweg.cli.demo.watched:app"


def on_kafka(address: str, folder: Path, shoppers: Shoppers) -> list[Result]:
    with Connection(address).broker(plan_of(app).app) as broker, ExitStack() as stack:
        shop = Shop(broker, address, folder, shoppers, stack)
        first, second = shop.start("a"), shop.start("b")
        click.echo(f"1. Started two instances of `thalweg run`, as processes {first.pid} and {second.pid}.")
        shop.click_until("the instances to share the work", lambda: shop.partition_counts() == [_PARTITIONS // 2] * 2)
        shop.click_until_processed(10_000)
        click.echo(
            f"2. Each has half of the {_PARTITIONS} partitions, and they have counted {shop.processed():,} clicks."
        )

        shop.destroy(second)
        click.echo(f"3. Killed process {second.pid} with SIGKILL, and deleted its disk. The clicks keep coming.")
        shop.click_until("the survivor to take over", lambda: shop.partition_counts() == [_PARTITIONS])
        shop.click_until_processed(5_000)
        click.echo(f"4. Process {first.pid} took over, restored the lost state from Kafka, and caught up.")

        first.stop()
        shop.start("a", "--drain").wait()
        click.echo("5. Stopped it, and closed the last windows with `thalweg run --drain`.")
        return shop.results()


def run_until_interrupted(address: str, folder: Path, page: Address) -> None:
    """Keeps two instances running under a stream of clicks, with their live page at `page`."""
    with Connection(address).broker(plan_of(app).app) as broker, ExitStack() as stack:
        shop = Shop(broker, address, folder, Shoppers(), stack)
        shop.start("a", "--http", str(page), "--instance-id", "shop-a", app=_WATCHED)
        shop.start("b", "--http", "127.0.0.1:0", "--instance-id", "shop-b", app=_WATCHED)
        shop.click_until(
            "the instances to share the work", lambda: shop.partition_counts() == [_PARTITIONS // 2] * 2, clicks=50
        )
        click.secho(f"Two instances are running. The live page is at http://{page}/", bold=True)
        click.echo("Look up `tea` in clicks-per-minute, or `user-7` in clicks-per-user. Ctrl-C stops everything.")
        while True:
            # Clicks come in waves, so that the plots have something to show.
            shop.send_clicks(round(60 + 40 * math.sin(time.monotonic() / 8)))


def in_memory(shoppers: Shoppers) -> list[Result]:
    from thalweg.testing import Driver

    with Driver(app, partitions=_PARTITIONS) as driver:
        for user, each in shoppers.click(300, over=150_000):
            driver.send(CLICKS, user, each)
        click.echo("1. Counted 300 clicks.")
        driver.restart(lose_disk=True)
        click.echo("2. Crashed the worker and dropped its disk. It restored its state from the changelog.")
        for user, each in shoppers.click(300, over=150_000):
            driver.send(CLICKS, user, each)
        driver.advance_watermark(shoppers.time + 60_000)
        click.echo("3. Counted 300 more, and closed the last windows.")
        return driver.read(COUNTS)


class Shop:
    """The example on a real broker, with its instances and a steady stream of clicks. `stack` cleans up."""

    def __init__(self, broker: Broker, address: str, folder: Path, shoppers: Shoppers, stack: ExitStack) -> None:
        self._plan = plan_of(app)
        create_missing(broker, self._plan, _PARTITIONS)
        self._broker, self._address, self._folder = broker, address, folder
        self._shoppers = shoppers
        self._stack = stack
        self._writer = stack.enter_context(closing(broker.writer(2**22, timeout=60.0)))
        self._inputs = partitions_of(broker, CLICKS.name)
        self._running: list[Instance] = []

    def start(self, name: str, *flags: str, app: str = APP) -> Instance:
        instance = Instance(name, self._address, self._folder, *flags, app=app)
        self._stack.callback(instance.destroy)
        self._running.append(instance)
        return instance

    def destroy(self, instance: Instance) -> None:
        self._running.remove(instance)
        instance.destroy()

    def send_clicks(self, count: int) -> None:
        """Sends clicks that are 10 ms apart in event time, and then sleeps for a tenth of a second."""
        for instance in self._running:
            instance.check_alive()
        key, value = find_topic(self._plan, CLICKS.name).serdes(None)
        clicks = self._shoppers.click(count, over=10 * count)
        keys: list[bytes | None] = [key.encode(user) for user, _ in clicks]
        values: list[bytes | None] = [value.encode(each) for _, each in clicks]
        self._writer.send(CLICKS.name, Records(keys, values, [time.time_ns() // 1_000_000] * len(clicks)))
        self._writer.flush()
        time.sleep(0.1)

    def click_until(self, what: str, reached: Callable[[], bool], clicks: int = 500) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:
            self.send_clicks(clicks)
            with suppress(UnavailableError):
                if reached():
                    return
        raise ThalwegError(f"waited {_TIMEOUT:.0f} s for {what}; is this machine very busy?")

    def click_until_processed(self, more: int) -> None:
        goal = self._shoppers.batch_count.total() + more
        self.click_until("the clicks to be counted", lambda: self.processed() >= goal)

    def partition_counts(self) -> list[int]:
        if not self._broker.members(self._plan.app, timeout=1.0):
            return []  # The app may have no topics yet.
        roster = ClusterView(self._broker, self._plan, 1.0).roster()
        return [len(roster.owned_by(worker)) for worker in roster.workers]

    def processed(self) -> int:
        return sum(each.offset for each in self._broker.committed(self._plan.app, self._inputs).values())

    def results(self) -> list[Result]:
        key, value = find_topic(self._plan, COUNTS.name).serdes(None)
        return [
            (key.decode(product or b""), value.decode(counted or b""))
            for fetched in committed_records(self._broker, COUNTS.name)
            for product, counted in zip(fetched.records.keys, fetched.records.values, strict=True)
        ]
