"""Headless Chromium, which reaches for nothing but the page that it is given."""

import os
from contextlib import contextmanager

from selenium import webdriver

from tests.server.rig import program

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1000",
)


@contextmanager
def chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*_FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if as_root else [])):
        options.add_argument(flag)
    # Given the driver's path, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


def set_scheme(browser, scheme):
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )


def texts(browser, selector):
    """Read in one step, since the page replaces its elements every second."""
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )
