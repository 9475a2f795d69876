"""The keywords of `run` and `start`. The flags of `thalweg run` check them, so both accept the same values."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypedDict

import click

from thalweg.cli.options import DURATION
from thalweg.cli.run import command
from thalweg.core.errors import RefusedError


class Options(TypedDict, total=False):
    """Each flag of `thalweg run` as a keyword, with the same meaning and default. `None` also gives the default.

    A duration is a `timedelta` or text such as `"100ms"`, and `memory` is bytes or text such as `"1GiB"`. Without
    `log_format` and `log_level`, thalweg only writes to the logger `thalweg`, and sets nothing up.
    """

    kafka: Mapping[str, str | int | bool] | None
    kafka_file: str | Path | None
    schema_registry: str | None
    schema_registry_auth_file: str | Path | None
    schema_registry_ca_file: str | Path | None
    schema_registry_cert_file: str | Path | None
    schema_registry_key_file: str | Path | None
    schema_registry_timeout: timedelta | str | None
    register_schemas: bool | None
    unknown_schema_ids: Literal["stop", "bad-record"] | None
    workers: int | None
    guarantee: Literal["exactly-once", "at-least-once", "at-most-once"] | None
    commit_interval: timedelta | str | None
    memory: int | str | None
    instance_id: str | None
    standbys: int | None
    zone: str | None
    grace_period: timedelta | str | None
    http: str | None
    advertise: str | None
    token_file: str | Path | None
    debug: bool | None
    log_format: Literal["text", "json"] | None
    log_level: Literal["debug", "info", "warning", "error"] | None
    trace_ratio: float | None
    replication_factor: int | None
    topic_config: Mapping[str, str | int | bool] | None
    accept_change: Sequence[str] | None
    drop_unreadable: Sequence[str] | None


def as_flags(keywords: Mapping[str, object]) -> dict[str, Any]:
    """Returns the value of every flag, as the command would get it. It reads no environment variable."""
    flags = {str(flag.name): flag for flag in command.params if isinstance(flag, click.Option)}
    if unknown := sorted(keywords.keys() - flags.keys()):
        similar = "".join(f"; did you mean {name!r}?" for name in get_close_matches(unknown[0], flags, 1))
        raise RefusedError(f"there is no option {unknown[0]!r}{similar}")
    return {name: _converted(flag, keywords.get(name)) for name, flag in flags.items()}


def _converted(flag: click.Option, given: object) -> object:
    context = click.Context(command)
    try:
        value = flag.type_cast_value(context, flag.to_info_dict()["default"] if given is None else _spelt(flag, given))
        return flag.callback(context, flag, value) if flag.callback else value
    except click.UsageError as error:
        raise RefusedError(f"{flag.name}: {error.message}") from None


def _spelt(flag: click.Option, given: object) -> object:
    """Returns a keyword's value as it would stand on a command line."""
    if flag.metavar == "KEY=VALUE":
        if not isinstance(given, Mapping):
            raise click.UsageError(f"give a dict of settings, not a {type(given).__name__}")
        return [f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in given.items()]
    if flag.multiple:
        if isinstance(given, str):
            raise click.UsageError(f"give a list, such as [{given!r:.80}]")
        return given
    if flag.type is DURATION and isinstance(given, timedelta):
        return f"{given.total_seconds():f}s"
    if flag.name == "memory" and isinstance(given, int):
        return f"{given}B"
    if not isinstance(given, str | int | float | Path):
        raise click.UsageError(f"a {type(given).__name__} is not a value for it; see `thalweg.service.Options`")
    return str(given)
