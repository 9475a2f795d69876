"""A reverse proxy on loopback between the browser and an instance, which can hold a reply or give its own."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Front(ThreadingHTTPServer):
    """Set `instance`. A reply is held until `release` is set if its URL has `slow` in it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.instance = None
        self.release = threading.Event()
        self.is_broken = False
        self.edit_status = bytes
        self.access_log = []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        front = self.server
        status, headers, body = front.instance.get(self.path, dict(self.headers))
        if self.path == "/status" and status == 200:
            body = front.edit_status(body)
            headers["Content-Length"] = len(body)
        if "slow" in self.path:
            front.release.wait(60)
        if front.is_broken or not status:
            status, headers, body = 502, {"Content-Type": "text/html"}, b"<h1>Bad gateway</h1>"
        with suppress(OSError):
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        front.access_log.append(self.path)


@contextmanager
def in_front_of(instance):
    with Front() as front:
        front.instance = instance
        threading.Thread(target=front.serve_forever, daemon=True).start()
        try:
            yield front
        finally:
            front.release.set()
            front.shutdown()
