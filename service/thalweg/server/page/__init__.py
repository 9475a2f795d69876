"""The live page: one document that holds no data and loads nothing but `status` and `stores/`."""

import base64
import hashlib
from importlib.resources import files
from typing import Final, NamedTuple

_SCRIPTS: Final = ("show.js", "graph.js", "plots.js", "page.js")


class Page(NamedTuple):
    html: str
    policy: str
    """A content security policy under which only the page's own script and style run."""


def live_page() -> Page:
    script, style = "\n".join(map(_read, _SCRIPTS)), _read("page.css")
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
