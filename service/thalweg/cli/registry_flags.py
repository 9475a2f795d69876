"""The flags that say where the schema registry is."""

from pathlib import Path
from typing import Any, Final

import click

from thalweg.broker.registry import RegistrySettings

_FILE: Final = click.Path(exists=True, dir_okay=False, path_type=Path)


def registry_flags(duration: click.ParamType) -> tuple[Any, ...]:
    return (
        click.option("--schema-registry", metavar="URL", help="The schema registry, for topics that use one."),
        click.option("--schema-registry-auth-file", type=_FILE, help="A file with the registry's user:password."),
        click.option("--schema-registry-ca-file", type=_FILE, help="The registry's CA certificates (PEM)."),
        click.option("--schema-registry-cert-file", type=_FILE, help="A client certificate (PEM) for the registry."),
        click.option("--schema-registry-key-file", type=_FILE, help="The client certificate's key, if separate."),
        click.option("--schema-registry-timeout", type=duration, default="3s", help="The registry's time to answer."),
        click.option(
            "--register-schemas/--no-register-schemas",
            default=True,
            help="Whether a schema that the registry lacks may be added to it.",
        ),
        click.option(
            "--unknown-schema-ids",
            type=click.Choice(["stop", "bad-record"]),
            default="stop",
            help="Whether a schema id that the registry lacks stops the app, or makes its record a bad one.",
        ),
    )


def take_registry_settings(flags: dict[str, Any]) -> RegistrySettings | None:
    """Removes the values of `registry_flags` from a command's arguments."""
    url, register = flags.pop("schema_registry"), flags.pop("register_schemas")
    parts = ("auth_file", "ca_file", "cert_file", "key_file", "timeout")
    rest = {part: flags.pop(f"schema_registry_{part}") for part in parts}
    stop = flags.pop("unknown_schema_ids") == "stop"
    return RegistrySettings(url, register=register, stop_at_unknown_ids=stop, **rest) if url else None
