"""What a command makes of its arguments."""

import click

from thalweg.cli.main import thalweg


def parse(name, *words):
    """Goes through the main command's context, since click keeps the help flags of a command's first context."""
    parent = click.Context(thalweg, **thalweg.context_settings)
    return thalweg.get_command(parent, name).make_context(name, list(map(str, words)), parent).params
