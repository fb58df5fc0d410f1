"""A name for a model that changes whenever its results would."""

from __future__ import annotations

import hashlib

import numpy as np

from bigsvd.blocks.source import Array


def content_id(*arrays: Array) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:12]
