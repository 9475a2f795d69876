"""A real schema registry on loopback: Apicurio's, through its Confluent-compatible API."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

from thalweg.testing.kafka import free_ports
from thalweg.testing.kafka_node import GUARD, find_java
from thalweg.testing.maven import fetch_jars

ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
START_SECONDS = 180


@contextmanager
def real_registry(directory):
    """Gives the URL of an empty registry whose subjects are BACKWARD compatible. It raises if none can be run."""
    [archive], [port] = fetch_jars([ARTIFACT]).glob("*.tar.gz"), free_ports(1)
    subprocess.run(["tar", "-xzf", archive], cwd=directory, check=True)  # Debian 12's tarfile has no safe filter.
    [runner], log = directory.glob("*-runner.jar"), directory / "server.log"
    settings = {"http.host": "127.0.0.1", "http.port": port, "oidc.tenant-enabled": "false"}
    java = [find_java(), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
    java += [*(f"-Dquarkus.{name}={value}" for name, value in settings.items()), "-jar", str(runner)]
    with log.open("wb") as output:
        guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", GUARD, *java],
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=output,
        )
    try:
        url, deadline = f"http://127.0.0.1:{port}/apis/ccompat/v6", time.monotonic() + START_SECONDS
        while not _is_configured(url):
            if guard.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the schema registry did not start. Its log ends:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)
        yield url
    finally:
        guard.communicate(b"\n")


def _is_configured(url):
    body = json.dumps({"compatibility": "BACKWARD"}).encode()
    request = Request(f"{url}/config", body, {"Content-Type": "application/json"}, method="PUT")
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=30):
            return True
    except OSError:
        return False
