"""What every saved model has: a version, and an id that changes whenever its results would."""

import hashlib
from typing import TypeVar

import numpy as np

from bigsvd.blocks.labels import Axis
from bigsvd.blocks.source import Array

VERSIONS = {"decomposition": 2, "imputer": 2, "ranker": 1}
"""The newest version of each kind of stored model. A model of a later version is refused."""
COLUMN = ("column",)
"""The dimensions of an array with one value for each column of the input."""
Arrays = dict[str, tuple[tuple[str, ...], Array]]
"""Arrays by their stored names, each with the names of its dimensions."""
Model = TypeVar("Model")


def content_id(columns: Axis, *parts: object) -> str:
    """Hash the labels of a model's columns with ``parts``, which are arrays or plain values."""
    coords = columns.grid.coords if columns.grid else {}
    labels: list[object] = [columns.names, *(coords[name].values for name in sorted(coords))]
    labels += [content_id(x.columns, x.name) for x in columns.fields]
    digest = hashlib.sha256()
    for part in (*labels, *parts):
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr([str(x) for x in np.ravel(np.asarray(part, object))]).encode())
    return digest.hexdigest()[:12]


def with_id(model: Model, known: str) -> Model:
    """Give ``model`` the id that it is already known by, such as the one it was stored with.

    This fills the cache of the ``id`` property, which a changed copy of the model does not inherit.
    """
    vars(model)["id"] = known
    return model
