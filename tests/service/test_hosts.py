"""An app inside a script, a thread, a running event loop and FastAPI, on a real broker."""

import asyncio
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.service.rig import PATIENCE
from tests.support.commands import Commands
from thalweg import service
from thalweg.broker.errors import UnavailableError
from thalweg.runtime.settings import Settings
from thalweg.runtime.worker import host

SCRIPT = """
import gc, logging, resource, signal, sys, threading, time, warnings
from thalweg.dsl import Topic, Topology

def host():
    loggers = [logging.getLogger(name) for name in ("", "thalweg")]
    return (
        [signal.getsignal(number) for number in signal.valid_signals()],
        [(each.level, list(each.handlers), each.propagate) for each in loggers],
        gc.get_threshold(), gc.get_freeze_count(), gc.isenabled(), warnings.showwarning,
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )

resource.setrlimit(resource.RLIMIT_NOFILE, (900, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before = host()
from thalweg import service

def look(value):
    print("untouched:", host() == before, flush=True)
    return value

name, brokers = sys.argv[1:]
app = Topology(name)
totals = app.stream(Topic(name + "-in", key=str, value=int)).map(look).sum(int, name="totals")
app.expose(totals)
try:
    service.run(app, brokers=brokers, state_dir="script")
except KeyboardInterrupt:
    print("interrupted", flush=True)
running = service.start(app, brokers=brokers, state_dir="script")
running.wait_until_ready()

def outlive_the_main_thread():
    threading.main_thread().join()  # Python shuts its thread pools here.
    time.sleep(2.5)  # For the monitor to sample.
    print(running.status().app == name, running.store(totals, timeout=120).get("a"))

threading.Thread(target=outlive_the_main_thread).start()
"""


def test_a_script_keeps_its_process_as_it_was_and_stops_cleanly_however_it_ends(rig):
    rig.totals()
    rig.send([("a", 1)])
    (rig.thalweg.folder / "script.py").write_text(SCRIPT)
    with Commands(rig.thalweg.folder, program=[sys.executable]) as python:
        script = python.start("script.py", rig.name, rig.thalweg.address)
        rig.wait_until("the record", lambda: script.output or script.popen.poll() is not None)
        script.stop(signal.SIGINT)
    # The record was committed at the stop, and the instance that the script forgot has left the group.
    assert (script.output, script.log) == ("untouched: True\ninterrupted\nTrue 1\n", "")
    assert rig.thalweg.broker.members(rig.name) == []


def test_a_thread_drains_an_app(rig):
    seen = []
    app, _ = rig.totals(lambda value: seen.append(value) or value)
    rig.send([("a", 1), ("b", 2)])
    with ThreadPoolExecutor(1) as thread:
        thread.submit(service.run, app, drain=True, **rig.options()).result(PATIENCE)
    assert seen == [1, 2]
    with pytest.raises(service.RefusedError, match="thalweg reset"), rig.embed(app):
        pytest.fail("a sealed app has started")


def test_a_notebook_may_block_or_await_and_a_failure_reaches_it(rig, caplog):
    def checked(value):
        if value == 7:
            with pytest.raises(service.RefusedError, match="cannot wait for the app"):
                views[0].get("a")
        return 1 // value + value

    app, totals = rig.totals(checked)
    rig.send([("other", 1)])
    views, threads = [], set(threading.enumerate())

    async def cells():
        running = rig.embed(app)
        views.append(view := running.store(totals))
        with pytest.raises(service.NotReadyError, match="is not ready after 0 s"):
            running.wait_until_ready(0)
        running.wait_until_ready(PATIENCE)
        rig.send([("a", 7)])
        rig.wait_until("the total", lambda: view.get("a") == 7)
        assert (await view.aget("a"), await view.aget("b")) == (7, None)
        assert [worker.slots for worker in (await running.astatus()).workers] == [[0]]
        with pytest.raises(service.RefusedError, match="in use"):
            async with rig.embed(app):
                pytest.fail("two instances share a directory")

        rig.send([("a", 0)])
        with pytest.raises(service.RecordError) as raised:
            await running.await_until_stopped()
        assert isinstance(raised.value.__cause__, ZeroDivisionError)
        for read in (lambda: view.get("a"), lambda: list(view.items()), running.wait_until_ready):
            with pytest.raises(service.RecordError):
                read()
        assert (running.status().state, running.status().problems) == ("stopped", [str(raised.value)])
        running.stop()

    asyncio.run(cells())
    assert "has failed" in caplog.text and "ZeroDivisionError" in caplog.text
    # One that nobody has heard of is raised on the way out.
    with pytest.raises(service.RecordError), rig.embed(app) as running:
        rig.wait_until("the failure", lambda: "ZeroDivisionError" in "".join(running.status().problems))
    rig.wait_until("its threads to end", lambda: set(threading.enumerate()) <= threads)


def test_a_start_that_waits_for_kafka_can_be_stopped(rig, monkeypatch):
    waiting = threading.Event()

    def prepare(*_):
        waiting.set()
        raise UnavailableError("no leader yet")

    monkeypatch.setattr(sys.modules[host.prepare_patiently.__module__], "prepare", prepare)
    app, totals = rig.totals()
    running = rig.embed(app)
    assert waiting.wait(PATIENCE)
    with pytest.raises(service.NotReadyError, match=r"store 'totals' could not be read in 0\.3 s"):
        running.store(totals, timeout=0.3).get("a")
    for wait in (running.wait_until_ready, lambda timeout: running.store(totals, timeout=timeout)):
        with pytest.raises(service.RefusedError, match="timeout must be a number of seconds"):
            wait("5s")
    with pytest.raises(service.RefusedError, match="declared as str is of type int"):
        running.store(totals).get(1)
    running.stop()
    with pytest.raises(service.ThalwegError, match="has stopped"):
        running.wait_until_ready()


def test_fastapi_runs_the_app_in_its_lifespan_and_serves_our_routes(rig):
    (app, totals), routes = rig.totals(), service.AsgiRoutes()
    (token := rig.thalweg.folder / "token").write_text("secret")

    @asynccontextmanager
    async def lifespan(api):
        async with rig.embed(app, routes=routes, token_file=token) as running:
            await running.await_until_ready(PATIENCE)
            api.state.totals = running.store(totals)
            yield

    api = FastAPI(lifespan=lifespan)
    api.mount("/our stores/x", routes)

    @api.get("/totals")
    async def page(limit: int):
        return {key: total async for key, total in api.state.totals.aitems(limit=limit)}

    rig.send([("a", 1), ("b/%2F ü", 2), ("c", 3)])
    client, base = TestClient(api, root_path="/proxy", headers={"Authorization": "Bearer secret"}), "/our%20stores/x"
    assert client.get(f"{base}/healthz").status_code == 503
    with client:
        rig.wait_until("the totals", lambda: len(client.get("/totals?limit=9").json()) == 3)
        assert client.get("/totals?limit=2").json() == {"a": 1, "b/%2F ü": 2}
        assert client.get(f"{base}/stores/totals/b/%252F%20%C3%BC").json() == {"key": "b/%2F ü", "value": 2}
        page = client.get(f"{base}/stores/totals?start=c").json()
        assert page["items"] == [{"key": "c", "value": 3, "encoded_key": "Yw=="}]
        assert client.get(f"{base}/status").json()["app"] == rig.name
        assert client.get(base).headers["content-type"].startswith("text/html")
        assert "thalweg_records_in_total" in client.get(f"{base}/metrics").text
        assert (client.head(f"{base}/readyz").status_code, client.post(f"{base}/status").status_code) == (200, 405)
        assert client.get(f"{base}/status", headers={"Authorization": ""}).status_code == 401
        with pytest.raises(service.RefusedError, match="already serve"):
            rig.embed(app, routes=routes)
    assert client.get(f"{base}/healthz").status_code == 503
    assert rig.thalweg.broker.members(rig.name) == []


def test_with_debug_a_worker_outlasts_a_pause_for_which_another_is_evicted(rig, unique, monkeypatch):
    # The usual time-outs, scaled down so that the pause can be short.
    monkeypatch.setattr(Settings, "session_timeout", 6.0)
    monkeypatch.setattr(Settings, "transaction_timeout", 2.0)
    monkeypatch.setattr(Settings, "poll_timeout", 6.0)
    go_on, rigs = threading.Event(), {debug: type(rig)(rig.thalweg, unique("debug")) for debug in (True, False)}
    calls = {True: [], False: []}

    def embedded(debug):
        def at_breakpoint(value):
            calls[debug].append(value)
            assert go_on.wait(PATIENCE)
            return value

        app, totals = rigs[debug].totals(at_breakpoint)
        return rigs[debug].embed(app, folder=str(debug), debug=debug), totals

    def members(debug):
        return rig.thalweg.broker.members(rigs[debug].name)

    (debugged, totals), (plain, plain_totals) = embedded(True), embedded(False)
    with debugged, plain:
        try:
            for debug in (True, False):
                rigs[debug].send([("a", 1)])
                rig.wait_until("the breakpoint", lambda debug=debug: calls[debug])
            before = members(True)
            rig.wait_until("the eviction", lambda: not members(False))
            time.sleep(1)
            assert members(True) == before != []
        finally:
            go_on.set()
        rig.wait_until("the totals", lambda: debugged.store(totals).get("a") == plain.store(plain_totals).get("a") == 1)
    assert (calls[True], calls[False][:2]) == ([1], [1, 1])
