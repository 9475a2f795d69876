"""The shop example as a file of the user's own."""

from importlib.resources import files
from typing import NamedTuple


class Names(NamedTuple):
    app: str
    clicks: str
    counts: str


def write_shop(folder, app):
    names = Names(app, f"{app}-clicks", f"{app}-counts")
    source = (files("thalweg.examples") / "shop.py").read_text()
    for old, new in zip(("shop", "clicks", "click-counts"), names, strict=True):
        source = source.replace(f'("{old}"', f'("{new}"')
    (folder / "shop.py").write_text(source)
    return names


def counts_of(records):
    """(product, start, count) for each line of `thalweg tail`, repeats included."""
    return sorted((record["key"], record["value"]["start"], record["value"]["value"]) for record in records)
