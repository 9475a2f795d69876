"""Nexmark's queries on thalweg, written as a user would write them."""

from collections.abc import Callable
from pathlib import Path
from typing import Final

from benchmarks.nexmark.queries import joins, rankings, reports, selections, windows
from benchmarks.nexmark.queries.site import Site
from thalweg.dsl import Topology

_QUERIES: Final[dict[str, Callable[[Site], None]]] = {
    query.__name__: query for module in (selections, windows, joins, reports, rankings) for query in module.QUERIES
}


def build(job: str, name: str, source: str, second_source: str, output: str, files: str = "") -> Topology:
    """`second_source` is q13's side input, and `files` is q10's folder."""
    if job not in _QUERIES:
        raise ValueError(f"No such query: {job}")
    app = Topology(name)
    _QUERIES[job](Site(app, source, second_source, output, Path(files)))
    return app
