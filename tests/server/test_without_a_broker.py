import asyncio
import logging
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request
from click.testing import CliRunner

from thalweg.cli.main import thalweg
from thalweg.cli.run import logs
from thalweg.core.time import END_OF_TIME, LATEST_TIME, NO_TIME, format_time
from thalweg.dsl import Topic, Topology
from thalweg.dsl.topology import plan_of
from thalweg.runtime.metrics import Histogram
from thalweg.runtime.settings import Settings
from thalweg.server.addresses import Address, listen, seen_by_peers
from thalweg.server.http import serving
from thalweg.server.http.routes import Routes
from thalweg.server.lookups import parse_time
from thalweg.server.telemetry.histograms import copied, merged, since, summary
from thalweg.server.telemetry.report import Report, step_ids


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--http", "8080"], "is not HOST:PORT"),
        (["--http", "127.0.0.1:65536"], "is not HOST:PORT"),
        (["--http", "127.0.0.1:TAKEN"], "cannot listen on 127.0.0.1:"),
        (["--advertise", "127.0.0.1:1"], "give --http too"),
        (["--http", "127.0.0.1:0", "--advertise", "0.0.0.0:1"], "no peer could reach"),
        (["--http", "127.0.0.1:0", "--token-file", "empty"], "must hold one word"),
        (["--workers", "2", "--drain"], "a drain runs alone"),
        (["--workers", "4", "--memory", "256MiB"], "need 448MiB"),
        (["--workers", "0"], "--workers"),
    ],
)
def test_flags_are_refused_before_anything_is_created(flags, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(logs.Logs, "start", lambda self: None)
    (tmp_path / "empty").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        flags = [flag.replace("TAKEN", port) for flag in flags]
        result = CliRunner().invoke(
            thalweg, ["run", "thalweg.examples.shop:app", "--brokers", f"127.0.0.1:{port}", *flags]
        )
    assert (result.exit_code, words in result.output) == (2, True), result.output
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


def test_run_imports_no_server_library_until_it_serves():
    check = "import sys, thalweg.cli.run.child; assert not {'aiohttp', 'prometheus_client'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(("resolved", "advertised"), [("192.0.2.7", "192.0.2.7:80"), ("127.0.1.1", "box:80")])
def test_a_wildcard_is_advertised_as_this_host(resolved, advertised, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "box")
    monkeypatch.setattr(socket, "gethostbyname", lambda name: resolved)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [])
    assert {str(seen_by_peers(Address.parse(text))) for text in ("0.0.0.0:80", ":80", "[::]:80")} == {advertised}
    assert str(seen_by_peers(Address.parse("[::1]:80"))) == "[::1]:80"


def test_a_host_with_only_ipv6_advertises_that_address(monkeypatch):
    found = [(socket.AF_INET6, 0, 0, "", (ip, 0, 0, 0)) for ip in ("::1", "fe80::1", "2001:db8::7")]
    monkeypatch.setattr(socket, "gethostname", lambda: "box")
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.1.1")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
    assert str(seen_by_peers(Address.parse("[::]:80"))) == "[2001:db8::7]:80"
    assert str(seen_by_peers(Address.parse("0.0.0.0:80"))) == "box:80"


@pytest.mark.parametrize("text", [":0", "[::]:0"])
def test_every_interface_means_every_kind_of_address_that_the_host_has(text):
    both = socket.has_dualstack_ipv6()
    with listen(Address.parse(text if both else ":0")) as listener:
        for host in ("127.0.0.1", "::1") if both else ("127.0.0.1",):
            with socket.create_connection((host, listener.getsockname()[1])), listener.accept()[0] as accepted:
                assert accepted.getpeername()[0].endswith(host)


def test_a_text_log_line_is_one_line():
    record = logging.makeLogRecord({"msg": "key %s", "args": ("é\nERROR\r\x1b\u2028\x85",), "levelname": "INFO"})
    assert logs._Text(1).format(record).endswith(r" INFO [worker 1] key é\nERROR\r\x1b\u2028\x85")


def test_percentiles_of_merged_and_recent_histograms():
    first, second = Histogram(), Histogram()
    first.observe(60.0, 5000)
    earlier = copied(first)
    for milliseconds in range(1, 1001):
        (first if milliseconds % 2 else second).observe(milliseconds / 1000, 1)
    found = summary(merged([since(first, earlier), second]))
    assert (found.count, found.mean) == (1000, 500.5)
    assert (found.p50, found.p95, found.p99) == pytest.approx((500, 950, 990), rel=0.03)
    assert summary(since(first, first)) is None


def test_a_flooded_server_leaves_the_worker_most_of_the_time(monkeypatch):
    clock = SimpleNamespace(working=0.0, resting=0.0)
    clock.thread_time = lambda: clock.working
    clock.monotonic = lambda: clock.working + clock.resting
    clock.sleep = lambda seconds: setattr(clock, "resting", clock.resting + seconds)
    monkeypatch.setattr(serving, "time", clock)
    throttle = serving._CpuThrottle()
    for _ in range(1000):
        throttle.apply()
        clock.working += 0.001
    assert clock.working / clock.monotonic() == pytest.approx(0.2, abs=0.01)


def users_plan():
    app = Topology("ids")
    app.table(Topic("users", key=str, value=int), name="users")
    return plan_of(app)


def test_a_table_may_be_named_as_its_topic():
    assert list(step_ids(users_plan()).values()) == ["users#1", "users"]


@pytest.mark.parametrize(
    ("report", "live", "ready"),
    [
        (Report(), 200, 503),
        (Report(name="restoring", owned=[0], has_settled=True), 200, 503),
        (Report(name="warming its share", restored=True), 200, 503),
        (Report(name="in a slow commit", owned=[0], restored=True, has_settled=True, silent_for=25), 200, 200),
        (Report(name="hung", owned=[0], restored=True, has_settled=True, silent_for=61), 503, 200),
    ],
)
def test_probes_go_by_the_worst_worker(report, live, ready):
    well = Report(owned=[1], restored=True, has_settled=True)
    workers = [SimpleNamespace(report=lambda each=each: each) for each in (well, report)]
    routes = Routes(SimpleNamespace(cluster=SimpleNamespace(plan=users_plan())), None, workers, Settings(), None, None)

    async def statuses():
        return [(await routes.handle(make_mocked_request("GET", path))).status for path in ("/healthz", "/readyz")]

    assert asyncio.run(statuses()) == [live, ready]


def test_the_liveness_probe_says_where_a_worker_is_stuck():
    worker = SimpleNamespace(report=lambda: Report(name="hung", silent_for=61, stuck_in="map (shop.py:3)"))
    routes = Routes(SimpleNamespace(cluster=SimpleNamespace(plan=users_plan())), None, [worker], Settings(), None, None)
    response = asyncio.run(routes.handle(make_mocked_request("GET", "/healthz")))
    assert response.text == "worker 0 has been stuck for 61 s in map (shop.py:3)\n"


@pytest.mark.parametrize("time", [NO_TIME, -5, 0, 1_893_499_200_123, LATEST_TIME + 1, END_OF_TIME])
def test_a_time_that_was_printed_can_be_given_back(time):
    for printed in (str(time), format_time(time)):
        assert parse_time(printed) == parse_time(printed.replace(" ", "+")) == time


@pytest.mark.parametrize(
    "spelt",
    ["2030-01-01 12:00:00 UTC", "2030-01-01+12:00:00.000+UTC", " 2030-01-01 12:00 UTC ", "2030-01-01T13:00+01:00"],
)
def test_a_time_may_be_spelt_as_on_the_page(spelt):
    assert parse_time(spelt) == 1_893_499_200_000
