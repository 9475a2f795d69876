"""A stand-in for a schema registry's HTTP API, with faults that can be switched on. It is not the real server."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import avro.errors
import avro.name
import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType


class Refusal(Exception):
    """Its arguments are the API's error code and a message. The code's first three digits are the HTTP status."""


class RegistryServer:
    """`with RegistryServer() as server:` serves `server.url` on loopback. Subjects are BACKWARD compatible.

    Set `fault` to an HTTP status, to "hang", or back to None. `requests` lists the method and path of each request.
    """

    def __init__(self, *, credentials=None, tls=None):
        self.credentials = credentials
        self.fault = None
        self.faulty_methods = {"GET", "POST"}
        self.requests = []
        self.schemas = {}
        self.subjects = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.registry = self
        self._http.handle_error = lambda *_: None  # Clients that time out hang up, as tests mean them to.
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def register(self, subject, schema, references=(), schema_type="AVRO"):
        entry = _entry({"schema": schema, "references": list(references), "schemaType": schema_type})
        versions = self.subjects.get(subject, [])
        known = next((number for number, other in self.schemas.items() if other == entry), None)
        if known in versions:
            return known
        if schema_type == "AVRO":
            new = self._parse(entry, avro.name.Names())
            if versions and not _reads(new, self._parse(self.schemas[versions[-1]], avro.name.Names())):
                raise Refusal(409, "The schema is incompatible with an earlier one")
        schema_id = known or max(self.schemas, default=0) + 1
        self.schemas[schema_id] = entry
        self.subjects[subject] = [*versions, schema_id]
        return schema_id

    def answer(self, method, path, body, authorization):
        self.requests.append((method, path))
        if (fault := self.fault) and method in self.faulty_methods:
            if fault == "hang":
                self._closing.wait(120)
            raise Refusal(503 if fault == "hang" else fault, "Not now")
        if self.credentials and authorization != "Basic " + base64.b64encode(self.credentials.encode()).decode():
            raise Refusal(401, "Unauthorized")
        with self._lock:
            return self._route(method, [unquote(part) for part in path.strip("/").split("/")], body)

    def _route(self, method, parts, body):
        match method, parts:
            case "GET", ["schemas", "ids", number]:
                if int(number) not in self.schemas:
                    raise Refusal(40403, f"Schema {number} not found")
                return self.schemas[int(number)]
            case "POST", ["subjects", subject, "versions"]:
                kind = body.get("schemaType") or "AVRO"
                return {"id": self.register(subject, body["schema"], body.get("references") or (), kind)}
            case _, ["subjects", subject, *_] if subject not in self.subjects:
                raise Refusal(40401, f"Subject '{subject}' not found")
            case "POST", ["subjects", subject]:
                for version, schema_id in enumerate(self.subjects[subject], 1):
                    if self.schemas.get(schema_id) == _entry(body):
                        return self._version(subject, version)
                raise Refusal(40403, "Schema not found")
            case "GET", ["subjects", subject, "versions"]:
                return list(range(1, len(self.subjects[subject]) + 1))
            case "GET", ["subjects", subject, "versions", version]:
                return self._version(subject, len(self.subjects[subject]) if version == "latest" else int(version))
        raise Refusal(404, "HTTP 404 Not Found")

    def _version(self, subject, version):
        if not 1 <= version <= len(self.subjects[subject]):
            raise Refusal(40402, f"Version {version} not found")
        schema_id = self.subjects[subject][version - 1]
        return {"subject": subject, "version": version, "id": schema_id, **self.schemas[schema_id]}

    def _parse(self, entry, names):
        for reference in entry.get("references", ()):
            if not names.has_name(reference["name"]):
                self._parse(self._version(reference["subject"], reference["version"]), names)
        try:
            return avro.schema.make_avsc_object(json.loads(entry["schema"]), names)
        except avro.errors.AvroException as error:
            raise Refusal(42201, f"Invalid schema: {error}") from None


def _entry(body):
    """As the API gives a schema back: with no white space, and without the parts that have their default."""
    if (kind := body.get("schemaType") or "AVRO") != "AVRO":
        return {"schema": body["schema"], "schemaType": kind}
    entry = {"schema": json.dumps(json.loads(body["schema"]), separators=(",", ":"))}
    return entry | ({"references": body["references"]} if body.get("references") else {})


def _reads(reader, writer):
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
    return verdict.compatibility is SchemaCompatibilityType.compatible


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = urlsplit(self.path).path
        try:
            status, answer = 200, self.server.registry.answer(self.command, path, body, self.headers["Authorization"])
        except Refusal as refusal:
            code, message = refusal.args
            status, answer = int(str(code)[:3]), {"error_code": code, "message": message}
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass
