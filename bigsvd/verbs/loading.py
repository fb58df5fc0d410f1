"""Opens a saved model of any kind."""

from collections.abc import Mapping
from os import PathLike
from pkgutil import resolve_name
from typing import Any

from bigsvd.errors import InputError
from bigsvd.io.zarrs import bundle
from bigsvd.models.stored import VERSIONS, with_id

_LOADERS = {
    "decomposition": "bigsvd.decompose.model:Decomposition.restore",
    "imputer": "bigsvd.imputation.imputer:restore",
    "ranker": "bigsvd.recommendation.ranker:Ranker.restore",
}


def load(path: str | PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Any:
    """Open a saved decomposition, imputer or ranker."""
    stored = bundle.load(path, storage_options)
    if stored.kind not in _LOADERS:
        raise InputError(f"{path} holds a {stored.kind} matrix, not a model; open it with read")
    if (version := stored.attrs["model_version"]) > VERSIONS[stored.kind]:
        raise InputError(f"{path} is a model of version {version}; upgrade bigsvd to open it")
    return with_id(resolve_name(_LOADERS[stored.kind])(stored), stored.attrs["id"])
