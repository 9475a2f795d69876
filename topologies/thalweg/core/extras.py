"""Optional dependencies."""

from importlib.util import find_spec

from thalweg.core.errors import RefusedError


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Says how to install `extra` if one of its top-level modules is missing. Imports none of them."""
    for module in modules:
        if find_spec(module) is None:
            raise RefusedError(
                f"{feature} needs the package {module!r}; install it with: pip install 'thalweg[{extra}]'"
            )
