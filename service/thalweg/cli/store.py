"""`thalweg store`."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import click
import msgspec

from thalweg.cli.connection import Connection
from thalweg.cli.options import AppFirstCommand, app_argument, connection_options
from thalweg.cli.scratch import scratch_disks
from thalweg.cli.user_topics import json_line
from thalweg.core.clock import SystemClock
from thalweg.core.codec import Codec
from thalweg.core.errors import ThalwegError
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.operators.plan import Plan
from thalweg.runtime.deployment.stored_steps import step_of
from thalweg.runtime.inspection.contents import Held, KeyRange, contents
from thalweg.runtime.inspection.copies import Scratch
from thalweg.runtime.inspection.excerpts import key_codec
from thalweg.server.lookups import KeyLookup, parse_key, render
from thalweg.state.open_disks import OpenDisks


@click.command("store", cls=AppFirstCommand)
@app_argument
@click.argument("store")
@click.option("--start", metavar="KEY", help="The first key to print.")
@click.option("--end", metavar="KEY", help="The key before which to stop.")
@click.option("--only", metavar="KEY", help="Print this one key.")
@click.option("--limit", type=click.IntRange(0), help="The most lines to print.")
@connection_options
def command(
    app: Topology,
    store: str,
    start: str | None,
    end: str | None,
    only: str | None,
    limit: int | None,
    connection: Connection,
) -> None:
    """Prints what a store holds as JSON Lines, in the order of its encoded keys.

    Each line has `key` and `value`. The app may be running, and need not expose the store.

    \b
    Example:
      thalweg store shop:app totals --start a --end c --limit 10
    """
    plan = plan_of(app)
    if store not in (tables := [table.name for table in plan.global_sources]):
        step_of(plan, store, tables)
    codec = key_codec(plan, store)
    keys = KeyRange(_encoded(codec, "--start", start), _encoded(codec, "--end", end))
    if (one := _encoded(codec, "--only", only)) is not None:
        if keys != KeyRange():
            raise click.UsageError("give either --only, or --start and --end")
        keys = KeyRange(one, one + b"\0")
    with connection.broker(plan.app) as broker, scratch_disks() as disks:
        scratch = Scratch(broker, connection.registry(), OpenDisks(disks), SystemClock())
        try:
            for line in islice(_lines(plan, store, contents(scratch, plan, store, keys)), limit):
                sys.stdout.buffer.write(line)
        finally:
            scratch.disks.close_all()


def _encoded(codec: Codec[Any], flag: str, spelt: str | None) -> bytes | None:
    try:
        return None if spelt is None else parse_key(codec, os.fsencode(spelt))[1]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=flag) from None


def _lines(plan: Plan, store: str, held: Iterable[Held]) -> Iterator[bytes]:
    decode = key_codec(plan, store).decode
    for encoded, value, section, entry_key in held:
        try:
            key = None if encoded is None else decode(encoded)
        except Exception as error:  # A user's serde may raise anything.
            raise ThalwegError(f"the key {encoded!r:.200} in store {store!r} does not decode: {error!r:.300}") from None
        if section is not None:
            yield json_line(key=key, value=value, section=section, entry=entry_key.hex())
        elif (rendered := render(plan, KeyLookup(store, encoded or b"", 0), value)) is not None:
            yield json_line(key=key, value=msgspec.Raw(rendered))
