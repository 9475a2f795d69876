"""Headless Chromium, which reaches for nothing but the page that it is given."""

import os
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.server.rig import program

SCREENS = {"1280": (1280, 800), "1920": (1920, 1080), "phone": (390, 844)}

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
    "--hide-scrollbars",
)
_CLICK = """
const element = document.querySelector(arguments[0]);
element.scrollIntoView({ block: "center" });
const { x, y, width, height } = element.getBoundingClientRect();
const hit = document.elementFromPoint(x + width / 2, y + height / 2);
hit.focus();
hit.click();
return element.contains(hit);
"""
_CHOOSE = """
const list = document.getElementById("store");
list.value = arguments[0];
list.dispatchEvent(new Event("change"));
return list.value;
"""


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


class Tab:
    """The live page in a browser, as its user sees and handles it."""

    def __init__(self, browser, wait_until):
        self.browser, self.wait_until = browser, wait_until
        self.run = browser.execute_script

    def open(self, port, screen=SCREENS["1280"]):
        self.resize(*screen)
        self.browser.get(f"http://127.0.0.1:{port}/")

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def set_scheme(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def each(self, selector, expression):
        """A JavaScript expression of `e`, for each element that is displayed. No refresh can come between them."""
        found = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.run(f"return {found}.map(e => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, r"e.textContent.replaceAll('\u00a0', ' ')")

    def rows(self, table):
        """Each row's cells, by their headings."""
        cells = r"[...e.cells].map(cell => [cell.dataset.head, cell.textContent.replaceAll('\u00a0', ' ')])"
        return [dict(row) for row in self.each(f"{table} tbody tr", cells)]

    def shown(self, selector, words=""):
        """Waits for elements that have these words, and returns their texts."""
        try:
            return self.wait_until(f"{words!r} in {selector}", lambda: [t for t in self.texts(selector) if words in t])
        except AssertionError as error:
            error.add_note(f"The page has {self.texts(selector.split()[0])!s:.2000} and {self.errors()}")
            raise

    def click(self, selector):
        """Aims and clicks in one step, since a refresh may move the element. Nothing may cover it."""
        assert self.run(_CLICK, selector), f"{selector} is covered"

    def type(self, field, text):
        element = self.browser.find_element(By.ID, field)
        element.clear()
        element.send_keys(text)

    def choose(self, store):
        self.wait_until(f"the store {store}", lambda: self.run(_CHOOSE, store))

    def errors(self):
        """Scripts' errors, and anything that the content security policy stopped, since the last call."""
        return [entry for entry in self.browser.get_log("browser") if entry["source"] != "network"]

    def save(self, path):
        """Saves a picture of the whole page, and leaves the window as tall as that."""
        # Chromium can leave a scaled drawing half painted beyond the window. Some heights follow the window's.
        for _ in range(2):
            self.resize(*self.run("return [innerWidth, document.documentElement.scrollHeight]"))
        self.browser.save_screenshot(path)
