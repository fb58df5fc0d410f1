"""Takes one row's outer product out of AᵀA, as an update of a detrended model may need to."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose.dropped import worst_case
from bigsvd.statistics.moments import EPS, Moments
from bigsvd.statistics.standardize import unscaled


def without_scatter_of(moments: Moments, row: Array, factors: Array, eps: float) -> Moments:
    """Undo ``with_scatter_of`` for a ``row``, shape (n,), whose square is known to be within AᵀA.

    ``factors`` scale the columns, and ``eps`` is the data's precision. A root R becomes
    (I - a ppᵀ) R, where Rᵀp is the row (Saunders, 1972). What a truncated one cannot give is lost.
    """
    less = replace(moments, squares=(moments.squares - row**2).clip(0))
    if (root := moments.root) is None:
        scatter = moments.as_scatter() - np.outer(row, row)
        return replace(less, scatter=scatter, rounding=moments.rounding + EPS * row**2)
    # A whole root must give the row in every column, however small, and whatever its weight.
    units = np.nan_to_num(factors) if moments.lost else np.where(x := moments.squares, x, 1) ** -0.5
    p = np.linalg.lstsq((root * units).T, row * units, rcond=100 * eps)[0]
    p /= max(float(np.linalg.norm(p)), 1)
    taken = p @ root
    root = root - np.outer(p / (1 + np.sqrt(max(1 - p @ p, 0))), taken).astype(root.dtype)
    missed = np.linalg.norm((row - taken) * units) * np.linalg.norm((row + taken) * units)
    if moments.dropped is None:
        return replace(less, root=root)
    sketch = worst_case(float(missed), root[:0], np.random.default_rng(moments.rows + 1))
    return replace(less, root=root, dropped=moments.dropped + unscaled(sketch, units, float))
