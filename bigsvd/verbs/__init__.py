"""The verbs, shared by Python, the command line and pipelines."""

from importlib import import_module
from typing import Any

from bigsvd.verbs.verb import Verb

_MODULES = {
    "read": "data",
    "info": "data",
    "convert": "data",
    "generate": "generate",
    "svd": "decompose",
    "pca": "decompose",
    "compress": "decompose",
    "update": "decompose",
    "transform": "decompose",
    "inverse_transform": "decompose",
    "reconstruct": "decompose",
    "left_vectors": "decompose",
    "impute": "gaps",
    "predict": "gaps",
    "recommend": "gaps",
    "report": "report",
}
VERBS = tuple(_MODULES)


def find_verb(name: str) -> Verb[Any]:
    found: Verb[Any] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return found
