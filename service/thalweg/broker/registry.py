"""A Confluent-style schema registry, through confluent-kafka's client."""

import logging
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from thalweg.broker.schema_rules import check_write_rules, read_transforms
from thalweg.core.codec import SchemaKind, SchemaPart, WriterSchema
from thalweg.core.errors import BadRecordError, OutageError, RefusedError, ThalwegError
from thalweg.core.extras import require_extra

_NOT_NOW: Final = frozenset({408, 429})
_NO_SUCH_SCHEMA: Final = 40403
_STRICT_CHECKS: Final = range(80, 94)
"""OpenSSL's codes for what only its strict mode refuses, such as a CA without key usage."""
_KINDS: Final = {"AVRO": "Avro", "PROTOBUF": "Protobuf", "JSON": "JSON Schema"}
_REMEDIES: Final = {
    401: "check the user and password in --schema-registry-auth-file",
    403: "grant this user access to it",
    404: "check that --schema-registry is the registry that the topic was written with, or restore the schema",
    409: "make the schema compatible with the subject's earlier versions, or write to another topic",
}


@dataclass(frozen=True)
class RegistrySettings:
    """How to reach a schema registry. It holds no secret, only the names of the files that do."""

    url: str = field(repr=False)
    """One URL, or several with commas between them, which are tried in turn."""
    auth_file: Path | None = None
    """A file that holds `user:password`."""
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    timeout: float = 3.0
    register: bool = True
    stop_at_unknown_ids: bool = True
    """Whether an id that the registry lacks is taken for a fault of the set-up, and not of the record."""


class _NotFoundError(ThalwegError):
    """The registry answered HTTP 404."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class _ForbiddenError(ThalwegError):
    """The registry answered HTTP 403."""


class _InvalidSchemaError(ThalwegError):
    """The registry holds a schema that cannot be parsed."""


class SchemaRegistry:
    """A `Registry` that asks a server over HTTP, and caches every answer for good.

    Each call tries once, and raises `OutageError` if it may be worth trying again.
    """

    is_shared = True

    def __init__(self, settings: RegistrySettings) -> None:
        require_extra("registry", "--schema-registry", "attrs", "httpx2", "authlib", "cachetools")
        from confluent_kafka.schema_registry import SchemaRegistryClient

        logging.getLogger("httpx2").setLevel(logging.WARNING)  # Or an outage fills the log with a line for each try.
        config = _client_config(settings)
        try:
            self._client = SchemaRegistryClient(config)
        except OSError as error:
            raise RefusedError(f"the schema registry's TLS files cannot be loaded ({error}); give PEM files") from None
        self._name = f"the schema registry at {settings.url}"
        self._register = settings.register
        self._stop_at_unknown_ids = settings.stop_at_unknown_ids
        self._schemas: dict[tuple[str, int, SchemaKind], WriterSchema] = {}
        self._unusable: dict[tuple[str, int, SchemaKind], str] = {}
        """Why each of these ids makes a record a bad one."""
        self._ids: dict[tuple[str, str], int] = {}
        self._producer_ids: dict[tuple[str, str], Sequence[int]] = {}

    def schema(self, subject: str, schema_id: int, kind: SchemaKind = "AVRO") -> WriterSchema:
        key = subject, schema_id, kind
        if key not in self._schemas and key not in self._unusable:
            try:
                found = self._by_id(subject, schema_id)
            except _NotFoundError as error:
                self._unusable[key] = self._judge_unknown(schema_id, error)
            else:
                if found.schema_type != kind:
                    self._unusable[key] = (
                        f"the data names schema {schema_id}, which is {found.schema_type}, not {_KINDS[kind]}"
                    )
                elif kind == "AVRO":
                    text = self._standalone(found, schema_id, self._home(subject, schema_id, found))
                    self._schemas[key] = WriterSchema(text, read_transforms(found, text))
                else:
                    self._schemas[key] = WriterSchema(found.schema_str, read_transforms(found, None))
        if key in self._unusable:
            raise BadRecordError(self._unusable[key])
        return self._schemas[key]

    def schema_id(
        self, subject: str, schema: str, kind: SchemaKind = "AVRO", imports: Sequence[SchemaPart] = ()
    ) -> int:
        if (subject, schema) not in self._ids:
            whole = self._with_references(schema, kind, imports)
            schema_id = self._look_up(subject, whole)
            if schema_id is None:
                schema_id = self._add(subject, whole)
            check_write_rules(self._by_id(subject, schema_id), subject)
            self._ids[subject, schema] = schema_id
        return self._ids[subject, schema]

    def producer_ids(self, subject: str, schema: str) -> Sequence[int]:
        if not self._producer_ids.get((subject, schema)):
            ids = [version.schema_id for version in self._versions(subject)][::-1]
            own = self._look_up(subject, self._with_references(schema, "AVRO", ())) if len(ids) > 1 else None
            self._producer_ids[subject, schema] = sorted(ids, key=lambda schema_id: schema_id != own)
        return self._producer_ids[subject, schema]

    def close(self) -> None:
        self._client.close()

    def _by_id(self, subject: str, schema_id: int) -> Any:
        with suppress(_NotFoundError), self._asking(f"give schema {schema_id}"):
            return self._client.get_schema(schema_id, subject)
        # The producer may name its subjects in another way, as by the record's type.
        with self._asking(f"give schema {schema_id}"):
            return self._client.get_schema(schema_id, _context(subject) or None)

    def _judge_unknown(self, schema_id: int, error: _NotFoundError) -> str:
        """Raises, unless the id is one that the registry will never have. Then it returns why a record is bad."""
        reason = f"the data starts with a zero byte, but {schema_id} is the id of no schema in the registry"
        if schema_id == 0:  # A small Java Long starts so, and so does an id of eight bytes.
            return reason
        if error.code != _NO_SUCH_SCHEMA:
            raise ThalwegError(str(error)) from None
        if self._stop_at_unknown_ids:
            raise ThalwegError(
                f"{error}. If the record is in another format and only happens to start with a zero byte, give "
                "--unknown-schema-ids bad-record to hand such records to the error policy"
            ) from None
        raise BadRecordError(reason) from None

    def _home(self, subject: str, schema_id: int, schema: Any) -> str:
        """Returns a subject of the context in which the registry found a schema, if its references need one."""
        if schema.references and not _context(subject):
            with suppress(_NotFoundError, _ForbiddenError), self._asking(f"give the subjects of schema {schema_id}"):
                return next((str(use.subject) for use in self._client.get_schema_versions(schema_id, subject)), subject)
        return subject

    def _with_references(self, text: str, kind: SchemaKind, imports: Sequence[SchemaPart]) -> Any:
        """Returns a schema as the client takes it. What it imports is registered first, if need be."""
        from confluent_kafka.schema_registry import Schema, SchemaReference

        references = []
        for part in imports:
            self.schema_id(part.name, part.text, kind, part.imports)
            imported = self._with_references(part.text, kind, part.imports)
            with self._asking(f"look a schema up in subject {part.name!r}"):
                version = self._client.lookup_schema(part.name, imported).version
            references.append(SchemaReference(part.name, part.name, version))
        return Schema(text, kind, references)

    def _versions(self, subject: str, kind: str = "AVRO") -> Iterator[Any]:
        """Yields the subject's versions of one kind, newest first."""
        action, numbers = f"list the schemas in subject {subject!r}", []
        with suppress(_NotFoundError), self._asking(action):
            numbers = self._client.get_versions(subject)
        for number in sorted(numbers, reverse=True):
            with self._asking(action):
                version = self._client.get_version(subject, number)
            if version.schema.schema_type == kind:
                yield version

    def _look_up(self, subject: str, schema: Any) -> int | None:
        """Finds a schema's id without registering it, so that an app with known schemas needs only read access."""
        with suppress(_NotFoundError), self._asking(f"look a schema up in subject {subject!r}"):
            return self._client.lookup_schema(subject, schema).schema_id
        if schema.schema_type != "AVRO":
            return None
        from thalweg.core.avro.schemas import standalone

        # The registry does not see that a schema of ours is one that it holds in parts, with references.
        for version in self._versions(subject):
            with suppress(_NotFoundError, _InvalidSchemaError):
                if self._standalone(version.schema, version.schema_id, subject) == standalone(schema.schema_str):
                    return int(version.schema_id)
        return None

    def _add(self, subject: str, schema: Any) -> int:
        if not self._register:
            raise ThalwegError(
                f"{self._name} does not have this app's schema in subject {subject!r}, "
                "and --no-register-schemas forbids adding it; register it first"
            )
        if latest := next(self._versions(subject, schema.schema_type), None):
            check_write_rules(latest.schema, subject)  # A new version inherits them.
        with self._asking(f"register a schema in subject {subject!r}"):
            return self._client.register_schema(subject, schema)

    def _standalone(self, schema: Any, schema_id: int, subject: str) -> str:
        from thalweg.core.avro.schemas import standalone

        references = list(self._referenced(schema, subject, set()))
        try:
            return standalone(schema.schema_str, references)
        except ValueError as error:
            raise _InvalidSchemaError(f"schema {schema_id} in {self._name} is not valid Avro: {error}") from None

    def _referenced(self, schema: Any, parent: str, seen: set[str]) -> Iterator[str]:
        """Yields the schemas that `schema` refers to, each after those that it refers to itself."""
        for reference in schema.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                subject = reference.subject if _context(reference.subject) else _context(parent) + reference.subject
                with self._asking(f"give version {reference.version} of subject {subject!r}"):
                    part: Any = self._client.get_version(subject, reference.version, deleted=True).schema
                yield from self._referenced(part, subject, seen)
                yield part.schema_str

    @contextmanager
    def _asking(self, action: str) -> Iterator[None]:
        """Sorts failures into those that waiting can cure and those that it cannot. Neither is a bad record."""
        import httpx2
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        # The client would answer with the schema that we sent it, without its rules, or with that of another context.
        self._client.clear_caches()  # type: ignore[no-untyped-call]
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status >= 500 or status in _NOT_NOW:
                raise OutageError(f"{self._name} answers HTTP {status} when asked to {action}") from None
            remedy = _REMEDIES.get(status, "check --schema-registry and the schema")
            # A refusal of credentials may quote them.
            reason = "" if status == 401 else f": {error.error_message!r:.300}"
            message = f"{self._name} would not {action} (HTTP {status}{reason}); {remedy}"
            if status == 404:
                raise _NotFoundError(message, error.error_code) from None
            raise (_ForbiddenError if status == 403 else ThalwegError)(message) from None
        except httpx2.TransportError as error:
            if refusal := _tls_refusal(error):
                raise ThalwegError(f"TLS with {self._name} failed {_explained(refusal)}") from None
            raise OutageError(f"{self._name} does not answer ({type(error).__name__}: {error})") from None
        except Exception as error:
            raise ThalwegError(
                f"{self._name} gave an answer that cannot be used when asked to {action} ({error!s:.300}); "
                "check that --schema-registry is a schema registry's URL"
            ) from None


def _context(subject: str) -> str:
    """Returns the ":.context:" that a subject starts with, if any."""
    return found[0] if (found := re.match(r":\.[^:]*:", subject)) else ""


def _explained(refusal: ssl.SSLError) -> str:
    remedy = "check the URL, --schema-registry-ca-file and --schema-registry-cert-file"
    if not isinstance(refusal, ssl.SSLCertVerificationError):
        return f"({refusal.reason or refusal}); {remedy}"
    if refusal.verify_code in _STRICT_CHECKS:
        remedy = "since 3.13, Python requires certificates to follow RFC 5280, so issue this one again with that mended"
    return f"({refusal.reason}: {refusal.verify_message}); {remedy}"


def _tls_refusal(error: BaseException | None) -> ssl.SSLError | None:
    """The TLS error behind a failure, unless it says only that the connection broke."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error if type(error) in (ssl.SSLError, ssl.SSLCertVerificationError) else None


def _client_config(settings: RegistrySettings) -> dict[str, Any]:
    if "@" in settings.url:
        raise RefusedError(
            "--schema-registry may not hold a password; put user:password in --schema-registry-auth-file"
        )
    if not all(map(_is_http_url, settings.url.split(","))):
        raise RefusedError(f"--schema-registry must be a URL such as https://registry:8081, not {settings.url!r}")
    if settings.key_file and not settings.cert_file:
        raise RefusedError("--schema-registry-key-file needs --schema-registry-cert-file")
    files = {"ca": settings.ca_file, "certificate": settings.cert_file, "key": settings.key_file}
    config: dict[str, Any] = {f"ssl.{name}.location": str(path) for name, path in files.items() if path}
    if settings.cert_file:
        config["ssl.key.password"] = ""  # Or OpenSSL would ask for one at the terminal.
    if settings.auth_file:
        config["basic.auth.user.info"] = _credentials(settings.auth_file)
    return config | {"url": settings.url, "timeout": settings.timeout, "max.retries": 0}


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url.strip())
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _credentials(file: Path) -> str:
    try:
        credentials = file.read_text(encoding="utf-8").rstrip("\r\n")
    except OSError as error:
        raise RefusedError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        credentials = ""
    if ":" not in credentials or "\n" in credentials:
        raise RefusedError(f"{file} must hold one line of UTF-8 text, user:password")
    return credentials
