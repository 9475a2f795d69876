"""Real processes, on real Kafka, deliver to real databases through the worst that happens to them."""

import json
import os
import shutil
import signal
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import Commands
from tests.support.postgres import PASSWORD
from thalweg.broker.interface import NewTopic, Records
from thalweg.core.clock import SystemClock
from thalweg.testing.kafka import free_ports

APP = "sales_app:app"
ACCOUNTS, REFUSED_EVERY = 20, 100


class Sales:
    """The app of `sales_app.py`, with its database and its input."""

    def __init__(self, commands, db, name):
        self.commands, self.db, self.name, self.topic, self.sent = commands, db, name, f"{name}-payments", 0
        shutil.copy(Path(__file__).with_name("sales_app.py"), commands.folder)
        commands.env |= {"SALES_APP": name, "SALES_URL": db.url}
        commands.broker.create_topics([NewTopic(self.topic, 4)])

    def create_tables(self):
        self.db("CREATE TABLE payments (id INTEGER, account TEXT, cents INTEGER CHECK (cents > 0))")
        self.db("CREATE TABLE totals (account TEXT PRIMARY KEY, cents BIGINT)")

    @staticmethod
    def payment(number):
        return {"id": number, "account": f"account-{number % ACCOUNTS}", "cents": number % REFUSED_EVERY}

    def send(self, count):
        numbers = range(self.sent, self.sent + count)
        values = [json.dumps(self.payment(number)).encode() for number in numbers]
        self.commands.produce(self.topic, Records([b"%d" % n for n in numbers], values, [SystemClock().now()] * count))
        self.sent += count

    @contextmanager
    def under_load(self):
        stop = threading.Event()

        def keep_sending():
            while not stop.wait(0.2):
                self.send(40)

        (thread := threading.Thread(target=keep_sending)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def wait_for_more(self):
        """Waits for all that has been sent so far, which takes every slot."""
        sound = [number for number in range(self.sent) if number % REFUSED_EVERY]
        query = f"SELECT count(DISTINCT id) FROM payments WHERE id < {sound[-1] + 1 if sound else 0}"
        self.commands.wait_until("the rows to arrive", lambda: self.db(query)[0][0] == len(sound))

    def hit_before_a_commit(self, process, number):
        """Returns once the signal has stopped or ended it, in the middle of a transaction of the database's."""
        process.killed = number == signal.SIGKILL
        (draft := self.commands.folder / "draft").write_text(number.name)
        draft.rename(self.commands.folder / f"signal-{process.popen.pid}")
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        self.commands.wait_until(
            number.name,
            lambda: os.waitid(os.P_PID, process.popen.pid, flags) if process.popen.returncode is None else True,
        )

    def assert_exact(self):
        payments = [self.payment(number) for number in range(self.sent)]
        assert self.db("SELECT * FROM payments ORDER BY id") == [tuple(p.values()) for p in payments if p["cents"]]
        totals = {f"account-{n}": sum(payment["cents"] for payment in payments[n::ACCOUNTS]) for n in range(ACCOUNTS)}
        assert dict(self.db("SELECT * FROM totals")) == totals
        letters = self.commands.tail(APP, f"{self.name}-letters")
        assert len(letters) == len({json.dumps(each) for each in letters}) == len(range(0, self.sent, REFUSED_EVERY))


@pytest.fixture
def commands(kafka, tmp_path):
    with Commands(tmp_path, kafka.address) as commands:
        yield commands


def test_postgres_gets_every_result_once_through_kills_a_zombie_and_a_restart(
    commands, postgres, postgres_server, unique
):
    sales, address = Sales(commands, postgres, unique("sales")), f"127.0.0.1:{free_ports(1)[0]}"
    for refused in (commands.start("check", APP), commands.start("run", APP, "--state-dir", "a")):
        assert "deliver 'payments' (sales_app.py:" in refused.wait(2).log
        assert "it does not exist" in refused.log
    assert not commands.broker.topics([f"{sales.name}.manifest"])
    sales.create_tables()

    def page(path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address}{path}", timeout=60) as answer:
            return answer.read().decode()

    def metrics(*names):
        """Their values at one moment."""
        lines = [line for line in page("/metrics").splitlines() if '"payments"' in line]
        return [sum(float(line.split()[-1]) for line in lines if line.startswith(name)) for name in names]

    def shows_the_outage():
        # A lag alone is no sign of it: the hand-over has just left one too.
        lag, seconds = metrics("thalweg_delivery_lag_records", "thalweg_delivery_outage_seconds")
        return lag > 100 and seconds > 0

    def status_with_the_outage():
        # The command leaves out an instance that takes 3 s to answer it.
        status = commands("status", APP).output
        assert PASSWORD not in status
        return "for its destination, with" in status and status

    with sales.under_load():
        sales.hit_before_a_commit(commands.instance(APP, "a"), signal.SIGKILL)
        zombie = commands.instance(APP, "a")
        sales.wait_for_more()
        owner = commands.instance(APP, "b", "--http", address)
        commands.wait_until("a hand-over", lambda: commands.shares(sales.name) == [2, 2])

        sales.hit_before_a_commit(zombie, signal.SIGSTOP)
        assert postgres("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'")
        sales.wait_for_more()
        commands.wait_until(
            "the zombie's end", lambda: not postgres("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'")
        )
        zombie.popen.send_signal(signal.SIGCONT)
        commands.wait_until("the zombie's return", lambda: commands.shares(sales.name) == [2, 2])

        postgres_server.stop(crash=True)
        try:
            commands.wait_until("the outage, with its lag", shows_the_outage)
            status = commands.wait_until("the outage in the status", status_with_the_outage)
            zombie.kill()
        finally:
            postgres_server.start()
        sales.wait_for_more()
        assert metrics("thalweg_records_delivered_total")[0] > 0
    owner.kill()
    sales.send(500)
    commands.drain(APP)

    sales.assert_exact()
    assert "troubled" in status
    assert "for its destination, with" in owner.log
    assert "payments has 0 rows" not in status and " rows to deliver" in status
    assert PASSWORD not in "".join(log.read_text() for log in commands.folder.glob("*.log"))


def test_sqlite_gets_every_result_once_through_kills_a_zombie_and_a_rescale(commands, sqlite, unique):
    sales = Sales(commands, sqlite, unique("sales"))
    sales.create_tables()
    with sales.under_load():
        sales.hit_before_a_commit(commands.instance(APP, "a"), signal.SIGKILL)
        zombie = commands.instance(APP, "a")
        sales.wait_for_more()

        # It keeps the file's lock, so the other can only wait.
        sales.hit_before_a_commit(zombie, signal.SIGSTOP)
        owner = commands.instance(APP, "b")
        commands.wait_until("the other to wait", lambda: "database is locked" in owner.log)
        zombie.popen.send_signal(signal.SIGCONT)
        sales.wait_for_more()
        zombie.kill()
        sales.hit_before_a_commit(owner, signal.SIGKILL)

    assert "had yet to deliver would be deleted" in commands("reset", APP).output
    commands("rescale", APP, "--slots", "8", "--yes")
    sales.send(500)
    commands.drain(APP)
    sales.assert_exact()
