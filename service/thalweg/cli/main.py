"""The `thalweg` command: finds a sub-command, runs it, and turns what it raises into an exit code."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
from typing import Any, Final

import click

from thalweg.cli.failures import report
from thalweg.core.errors import ThalwegError

COMMANDS: Final[dict[str, str]] = {
    # A command's name, and the module whose `command` it is. `--help` lists them in this order.
    "demo": "thalweg.cli.demo",
    "run": "thalweg.cli.run",
    "topics": "thalweg.cli.topics",
    "send": "thalweg.cli.send",
    "tail": "thalweg.cli.tail",
    "store": "thalweg.cli.store",
    "replay": "thalweg.cli.replay",
    "describe": "thalweg.cli.describe",
    "status": "thalweg.cli.status",
    "check": "thalweg.cli.check",
    "reset": "thalweg.cli.reset",
    "rescale": "thalweg.cli.rescale",
    "snapshot": "thalweg.cli.snapshot",
    "import-faust": "thalweg.cli.import_faust",
}


class _Commands(click.Group):
    """Imports only the command that is asked for, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(COMMANDS[cmd_name]).command
        for option in command.params:
            if isinstance(option, click.Option):
                flag = max(option.opts, key=len)
                option.envvar = "THALWEG_" + flag.removeprefix("--").replace("-", "_").upper()
                option.show_envvar = True
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except ThalwegError as error:
            ctx.exit(report(error))
        except KeyboardInterrupt:
            ctx.exit(0)
        except BrokenPipeError:
            # Python flushes standard output once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="thalweg", message="thalweg %(version)s")
def thalweg() -> None:
    """Runs and inspects stream-processing apps on Apache Kafka. New here? Try `thalweg demo`.

    APP is `module:attribute`, importable from the current directory, such as `shop:app`. It may come from
    THALWEG_APP, and every flag from a variable too: --state-dir from THALWEG_STATE_DIR, and so on.

    Exit codes: 0 done or stopped by a signal, 1 failed, 2 wrong usage or a refused start.
    """


def main() -> None:
    # SIGTERM unwinds as Ctrl-C does, so that a command cleans up after either.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The Kafka client's running commentary is for commands that keep a log. Its failures are raised anyway.
    logging.getLogger("thalweg.kafka").addHandler(logging.NullHandler())
    thalweg(prog_name="thalweg")
