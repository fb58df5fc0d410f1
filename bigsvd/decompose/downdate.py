"""Takes one row's outer product out of AᵀA, as an update of a detrended model may need to."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose.dropped import probes
from bigsvd.statistics.moments import EPS, TINY, Moments


def without_scatter_of(moments: Moments, row: Array, factors: Array, eps: float) -> Moments:
    """Undo ``with_scatter_of`` for a ``row``, shape (n,), whose square is known to be within AᵀA.

    ``factors`` scale the columns, and ``eps`` is the data's precision. A root R becomes
    (I - a ppᵀ) R, where Rᵀp is the row (Saunders, 1972). If R was truncated, Rᵀp misses a little
    of the row, and that is added to the sketch of what was dropped.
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
    # The squares of these two rows bound the error, which is the product of their directions.
    missed = np.stack([row - taken, row + taken])
    lengths = np.linalg.norm(missed * units, axis=1).clip(TINY**0.5)
    if moments.dropped is None:
        return replace(less, root=root, lost=moments.lost and moments.lost + float(lengths.prod()))
    missed *= np.sqrt(lengths[::-1] / lengths / 2)[:, None]
    fixed = probes(len(row))
    mixed = np.random.default_rng(moments.rows).standard_normal((len(fixed), 2))
    sketch = np.stack([mixed, fixed @ (missed * units).T]) @ missed
    return replace(less, root=root, dropped=moments.dropped + sketch)
