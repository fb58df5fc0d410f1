"""SVD, streaming PCA and gap filling for matrices larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Every name is imported on first use, so that importing bigsvd costs nothing.
_MODULES = {
    "BigSVDError": "errors",
    "Matrix": "matrix",
    "load": "verbs.loading",
    "run": "workflow.runner",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"bigsvd.{_MODULES[name]}"), name)
    if name in ("errors", "plots", "sklearn"):
        return import_module(f"bigsvd.{name}")
    verbs = import_module("bigsvd.verbs").VERBS
    if name == "__all__":
        return [*verbs, *_MODULES]
    if name in verbs:
        return verbs[name]
    raise AttributeError(f"module 'bigsvd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
