"""Turns the keywords of `start` into an instance."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from thalweg.cli.connection import Connection
from thalweg.cli.registry_flags import take_registry_settings
from thalweg.cli.run.instance import InstanceSetup, set_up
from thalweg.cli.run.logs import Logs
from thalweg.cli.run.supervisor import CHILD
from thalweg.core.errors import RefusedError
from thalweg.dsl import Topology
from thalweg.dsl.topology import plan_of
from thalweg.service.logs import own_logger_set_up
from thalweg.service.options import as_flags


def instance_of(app: Topology, keywords: Mapping[str, object], stack: ExitStack) -> InstanceSetup:
    """Checks all that can be checked without Kafka. What it opens stays open until `stack` is closed."""
    if not isinstance(app, Topology):
        raise RefusedError(f"the app must be a Topology, not {app!r:.80}")
    if getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == CHILD:
        raise RefusedError(
            "the app's module starts the app as it is imported, and each worker process imports it. Move that call "
            "into a function, or into another module"
        )
    flags = as_flags(keywords)
    registry = take_registry_settings(flags)
    connection = Connection.from_flags(flags.pop("brokers"), flags.pop("kafka"), flags.pop("kafka_file"), registry)
    log_format, log_level = flags.pop("log_format"), flags.pop("log_level")
    logs = Logs(log_format if keywords.get("log_format") else None, log_level if keywords.get("log_level") else None)
    stack.enter_context(own_logger_set_up(logs))
    flags["state_dir"] = flags["state_dir"].absolute()  # The host may change its directory.
    reference = _reference_to(app) if flags["workers"] > 1 else ""
    instance = set_up(plan_of(app), reference, connection, logs, stack, **flags)
    return replace(instance, job=replace(instance.job, is_embedded=True))


def _reference_to(app: Topology) -> str:
    """Returns `module:attribute`, by which a worker process can import the app."""
    # A module takes its place here when its import ends, so the one that made the app comes before those that use it.
    for name, module in list(sys.modules.items()):
        if module is not sys.modules["__main__"] and getattr(module, "__spec__", None):
            for attribute, value in list(vars(module).items()):
                if value is app:
                    return f"{name}:{attribute}"
    raise RefusedError(
        "with several workers, each is a process that imports the app. Make the Topology a variable of a module other "
        "than the main script, or give workers=1"
    )
