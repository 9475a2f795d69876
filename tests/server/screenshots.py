"""Takes pictures of the live page of running apps.

python -m tests.server.screenshots manual          docs/images/live-page.png, of the app of `thalweg demo --watch`
python -m tests.server.screenshots large FOLDER    the large app, at each width

It starts a broker, unless THALWEG_TEST_BROKERS names one.
"""

import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from tests.server.browser import SCREENS, Tab, chromium
from tests.server.large_app import large_app, send_orders
from tests.server.rig import Rig
from tests.support.commands import Commands
from thalweg.examples.shop import CLICKS, COUNTS
from thalweg.testing.kafka import real_broker

MANUAL = Path(__file__).parents[2] / "docs" / "images" / "live-page.png"
DEMO = """
import sys
from pathlib import Path
from thalweg.cli.demo.scenes import run_until_interrupted
from thalweg.server.addresses import Address

run_until_interrupted(sys.argv[1], Path.cwd(), Address("127.0.0.1", int(sys.argv[2])))
"""


def manual(address, scratch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with Commands(scratch, address, program=(sys.executable, "-c", DEMO)) as thalweg, ExitStack() as stack:
        assert not thalweg.broker.topics([CLICKS.name, COUNTS.name]), "the broker already has the demo's topics"
        stack.callback(thalweg.forget, "shop", CLICKS.name, COUNTS.name)
        demo = thalweg.start(address, port)
        stack.callback(demo.wait, expect=None)
        stack.callback(demo.popen.send_signal, signal.SIGINT)
        thalweg.wait_until("the page", lambda: "live page" in demo.output)
        time.sleep(75)  # Until the latencies no longer include the start.
        with chromium(scratch / "profile") as browser:
            tab = Tab(browser, thalweg.wait_until)
            tab.set_scheme("dark")
            tab.open(port)
            tab.shown("#hot-keys td")
            tab.run("document.getElementById('key').value = 'user-7'")
            tab.choose("clicks-per-user")
            tab.click("#lookup button")
            tab.shown("#answer pre")
            tab.save(MANUAL)


@contextmanager
def steady_orders(rig):
    done = threading.Event()

    def send():
        while not done.wait(5):
            send_orders(rig)

    with ThreadPoolExecutor() as pool:
        pool.submit(send)
        try:
            yield
        finally:
            done.set()


def large(address, scratch, folder):
    with (
        Commands(scratch, address) as thalweg,
        large_app(rig := Rig(thalweg, f"orders-{uuid4().hex[:4]}")) as instance,
        steady_orders(rig),
        chromium(scratch / "profile") as browser,
    ):
        time.sleep(30)
        tab = Tab(browser, rig.wait_until)
        for name, screen in SCREENS.items():
            tab.open(instance.port, screen)
            tab.shown("#hot-keys td")
            tab.choose("lifetime-spending-per-customer")
            tab.click("#browse")
            tab.shown("#answer[aria-busy=false]")
            if not tab.texts("#answer td"):
                print("Browsing failed:", *tab.texts("#answer"))
            tab.save(Path(folder) / f"large-{name}.png")


if __name__ == "__main__":
    with ExitStack() as stack:
        address = os.environ.get("THALWEG_TEST_BROKERS") or stack.enter_context(real_broker()).address
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        {"manual": manual, "large": large}[sys.argv[1]](address, scratch, *sys.argv[2:])
