"""A stand-in for a schema registry's HTTP API, with faults that can be switched on.

tests/formats/test_registry_contract.py holds it to a real server. References, contexts and rules, which that server
lacks, follow the source of Confluent's.
"""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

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
        """By context and id."""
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

    def register(self, subject, schema, references=(), schema_type="AVRO", **more):
        """`more` may be a `ruleSet` and `metadata`. A new version inherits them from the one before."""
        entry = _entry({"schema": schema, "references": list(references), "schemaType": schema_type})
        context, versions = _context(subject), self.subjects.get(subject, [])
        latest = self.schemas[context, versions[-1]] if versions else {}
        entry |= {part: latest[part] for part in ("ruleSet", "metadata") if part in latest} | more
        held = {number: other for (where, number), other in self.schemas.items() if where == context}
        known = next((number for number, other in held.items() if other == entry), None)
        if known in versions:
            return known
        if schema_type == "AVRO":
            new = self._parse(entry, context)
            if versions and not _reads(new, self._parse(latest, context)):
                raise Refusal(409, "The schema is incompatible with an earlier one")
        schema_id = known or max(held, default=0) + 1
        self.schemas[context, schema_id] = entry
        self.subjects[subject] = [*versions, schema_id]
        return schema_id

    def plant(self, subject, text):
        """Stores a schema's text unchecked, as a registry with another parser would have."""
        schema_id = len(self.schemas) + 1
        self.schemas["", schema_id] = {"schema": text}
        self.subjects.setdefault(subject, []).append(schema_id)
        return schema_id

    def answer(self, method, target, body, authorization):
        path, query = urlsplit(target)[2:4]
        self.requests.append((method, path))
        if (fault := self.fault) and method in self.faulty_methods:
            if fault == "hang":
                self._closing.wait(120)
            raise Refusal(503 if fault == "hang" else fault, "Not now")
        if self.credentials and authorization != "Basic " + base64.b64encode(self.credentials.encode()).decode():
            raise Refusal(401, "Unauthorized")
        with self._lock:
            return self._route(method, [unquote(part) for part in path.strip("/").split("/")], body, parse_qs(query))

    def _route(self, method, parts, body, query):
        match method, parts:
            case "GET", ["schemas", "ids", number]:
                return self.schemas[self._find(int(number), *query.get("subject", [""]))]
            case "GET", ["schemas", "ids", number, "versions"]:
                context, schema_id = self._find(int(number), *query.get("subject", [""]))
                return [
                    {"subject": subject, "version": ids.index(schema_id) + 1}
                    for subject, ids in self.subjects.items()
                    if _context(subject) == context and schema_id in ids
                ]
            case "POST", ["subjects", subject, "versions"]:
                kind = body.get("schemaType") or "AVRO"
                return {"id": self.register(subject, body["schema"], body.get("references") or (), kind)}
            case _, ["subjects", subject, *_] if subject not in self.subjects:
                raise Refusal(40401, f"Subject '{subject}' not found")
            case "POST", ["subjects", subject]:
                for version, schema_id in enumerate(self.subjects[subject], 1):
                    if _entry(self.schemas[_context(subject), schema_id]) == _entry(body):
                        return self._version(subject, version)
                raise Refusal(40403, "Schema not found")
            case "GET", ["subjects", subject, "versions"]:
                return list(range(1, len(self.subjects[subject]) + 1))
            case "GET", ["subjects", subject, "versions", version]:
                return self._version(subject, len(self.subjects[subject]) if version == "latest" else int(version))
        raise Refusal(404, "HTTP 404 Not Found")

    def _find(self, schema_id, subject):
        """A subject without a context is sought in each, and failing that, the id is taken for the default one's."""
        context = _context(subject)
        names = [subject] if context else [subject, *(where + subject for where, _ in self.schemas)]
        for name in names:
            if schema_id in self.subjects.get(name, ()):
                return _context(name), schema_id
        if context in ("", subject) and (context, schema_id) in self.schemas:
            return context, schema_id
        raise Refusal(40403, f"Schema {schema_id} not found")

    def _version(self, subject, version):
        if not 1 <= version <= len(self.subjects[subject]):
            raise Refusal(40402, f"Version {version} not found")
        schema_id = self.subjects[subject][version - 1]
        return {"subject": subject, "version": version, "id": schema_id, **self.schemas[_context(subject), schema_id]}

    def _parse(self, entry, context, names=None):
        names = names or avro.name.Names(validate_names=False)
        for reference in entry.get("references", ()):
            if not names.has_name(reference["name"]):
                self._parse(self._version(context + reference["subject"], reference["version"]), context, names)
        try:
            return avro.schema.make_avsc_object(json.loads(entry["schema"]), names, validate_names=False)
        except avro.errors.AvroException as error:
            raise Refusal(42201, f"Invalid schema: {error}") from None


def _context(subject):
    return re.match(r"(:\.[^:]*:)?", subject)[0]


def _entry(body):
    """As the API gives a schema back: with no white space, and without the parts that have their default."""
    if (kind := body.get("schemaType") or "AVRO") != "AVRO":
        entry = {"schema": body["schema"], "schemaType": kind}
    else:
        entry = {"schema": json.dumps(json.loads(body["schema"]), separators=(",", ":"))}
    return entry | ({"references": body["references"]} if body.get("references") else {})


def _reads(reader, writer):
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
    return verdict.compatibility is SchemaCompatibilityType.compatible


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        try:
            status, answer = (
                200,
                self.server.registry.answer(self.command, self.path, body, self.headers["Authorization"]),
            )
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
