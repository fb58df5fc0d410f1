"""Lists the items that are most like each item, by the cosine between their components."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import times
from bigsvd.blocks.labels import Axis, Held, Labelled
from bigsvd.blocks.memory import SparseSource
from bigsvd.blocks.source import Array, Block
from bigsvd.errors import ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.recommendation.keys import as_ids, keys_of, positions_of, title_of
from bigsvd.recommendation.lists import Lister, best_unseen

SHRINKAGE = 5
"""The lines at which an item's vector has half its squared length. Rare items align by chance."""
NO_DIRECTION = 1e-5
"""A vector shorter than this share of the longest is rounding. Its item is like no other."""


def similar_items(
    factors: Array, lines: Array, columns: Axis, top: int, items: Any, budget: Budget
) -> Labelled:
    """Return the ``top`` neighbours of each of the n columns of ``factors``, or of ``items``.

    ``lines``, shape (n,), is about how many lines each item has.
    """
    import pandas as pd
    from scipy.sparse import identity

    ids = None if items is None else as_ids(items)
    if ids is not None and len(unknown := ids[positions_of(columns, ids) < 0]):
        raise ParameterError(f"items names {unknown.tolist()[0]!r}, which the model lacks", "items")
    vectors = np.nan_to_num(factors.T.astype(np.float32, order="C"), copy=False)
    lengths = np.linalg.norm(vectors, axis=1)
    undirected = lengths <= NO_DIRECTION * lengths.max()
    shrunk = lengths * np.sqrt(1 + SHRINKAGE / lines.clip(1e-6))
    vectors /= np.where(undirected, np.inf, shrunk)[:, None]

    def best(strip: Block, top: int) -> tuple[Array, Array]:
        own = times(strip, vectors)
        negated = -own @ vectors.T
        negated[~own.any(axis=1)] = negated[:, undirected] = np.inf
        neighbours, cosines = best_unseen(negated, strip, top)
        return neighbours, cosines.clip(-1, 1)

    def titled(title: str) -> Axis:
        return replace(columns, table=Held(pd.DataFrame({title: keys_of(columns)})))

    # Each item is a user who has chosen that item alone.
    source = SparseSource(identity(columns.size, np.float32, "csr"))
    data = Labelled(source, titled(title_of(columns, "column")), columns)
    lister = Lister(best, titled("similar"), "similarity", 2 * vectors.nbytes, 6 * columns.size)
    return replace(lister.lists(data, top, items, budget), name="the similar items")
