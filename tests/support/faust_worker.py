"""Runs a real Faust worker on the test broker, with its web server off."""

import sys
from pathlib import Path

from tests.support.commands import Commands

FAUST_PROGRAM = (sys.executable, "-m", "faust")
QUICK_SETTINGS = "web_enabled=False, broker_commit_interval=0.3, stream_recovery_delay=0.2"


def faust_header(app_id, address, partitions):
    """The start of a module that defines a Faust `app`."""
    return f"""
import faust

app = faust.App({app_id!r}, broker="kafka://{address}", topic_partitions={partitions}, {QUICK_SETTINGS})
"""


def run_faust_until(folder, module, what, condition):
    """Starts `faust worker`, waits for the condition, and stops it as an operator would."""
    with Commands(Path(folder), program=(*FAUST_PROGRAM, "-A", module)) as faust:
        worker = faust.start("worker", "--without-web", "--loglevel", "info")
        try:
            faust.wait_until(what, lambda: worker.popen.poll() is not None or condition(), timeout=120)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{worker}") from None
        assert worker.popen.poll() is None, worker
        worker.stop()
