"""The live page: one document that holds no data and asks only the instance that served it."""

import base64
import hashlib
from importlib.resources import files
from typing import Final, NamedTuple

# They share one scope, and each may use those before it.
_SCRIPTS: Final = (
    *("format", "elements", "patch", "ages", "table", "requests", "contact"),
    *("plots", "layout", "zoom", "graph"),
    *("figures", "summary", "steps", "cluster", "stores", "feeds", "page"),
)


class Page(NamedTuple):
    html: str
    policy: str
    """A content security policy under which only the page's own script and style run."""


def live_page() -> Page:
    script = "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)])
    style = _read("page.css") + _read("graph.css")
    html = _read("page.html").replace("<style></style>", f"<style>{style}</style>")
    html = html.replace("<script></script>", f"<script>{script}</script>")
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return Page(html, policy)


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
