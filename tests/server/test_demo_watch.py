import json
import re
import signal
import socket
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.commands import Commands


@pytest.mark.broker
def test_the_watched_demo_serves_until_it_is_interrupted(tmp_path):
    with Commands(tmp_path) as thalweg:
        demo = thalweg.start("demo", "--watch", env={"THALWEG_KAFKA_IMAGE": "none"})

        def announced():
            assert demo.popen.poll() is None, demo
            return re.search(r"http://127.0.0.1:(\d+)/", demo.output)

        page = thalweg.wait_until("the page's address", announced)

        def windows_close_on_both_instances():
            with build_opener(ProxyHandler({})).open(page[0] + "status", timeout=60) as response:
                status = json.load(response)
            reporting = [worker["reporting"] for worker in status["workers"]]
            return reporting == [True, True] and status["throughput"]["records_out"]

        thalweg.wait_until("results", windows_close_on_both_instances)
        demo.stop(signal.SIGINT)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(page[1])))
