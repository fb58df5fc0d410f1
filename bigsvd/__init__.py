"""SVD, streaming PCA and gap filling for matrices larger than memory."""

from importlib import import_module
from typing import Any

from bigsvd.errors import BigSVDError
from bigsvd.verbs import VERBS, find_verb

__version__ = "0.3.0"

# Names load on first use, so that importing bigsvd costs nothing.
_HOMES = {
    "Matrix": "matrix",
    "load": "verbs.loading",
    "run": "workflow.runner",
}

__all__ = ["BigSVDError", *VERBS, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in VERBS:
        return find_verb(name)
    if name in _HOMES:
        return getattr(import_module(f"bigsvd.{_HOMES[name]}"), name)
    if name in ("plots", "sklearn"):
        return import_module(f"bigsvd.{name}")
    raise AttributeError(f"module 'bigsvd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
