"""Finds the rows that repeat others, so that each counts once."""

from collections.abc import Iterable

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.blocks.widen import in_columns
from bigsvd.matrix import Matrix
from bigsvd.workflow.inputs.files import rows_at
from bigsvd.workflow.inputs.hashing import DatedRows
from bigsvd.workflow.records import Part

ROWS_AT_A_TIME = 3
"""If this many different rows tend to share their labels, equal rows in one file may be distinct.

Sales that are labelled only by their day are like that, and readings with a timestamp are not.
"""


def repeated(rows: DatedRows, earlier: Iterable[Array]) -> Array:
    """Return whether each row has one of the ``earlier`` keys, or repeats a row above it."""
    distinct, firsts = np.unique(rows.keys, return_index=True)
    found = np.zeros(len(rows.keys), bool)
    if len(distinct) < ROWS_AT_A_TIME * len(np.unique(rows.labels)):
        found[:] = True
        found[firsts] = False
    for keys in earlier:
        found |= np.isin(rows.keys, keys)
    return found


def is_version_of(new: Matrix, old: Matrix) -> bool:
    """Say whether undated rows seem to be ``old`` again, from the first and last rows of each.

    They do if many of the distinct rows are shared, or most cells are equal in the same places.
    """
    ours, theirs = _ends(Matrix(in_columns(new.data, old.data.columns))), _ends(old)
    if ours.shape[1] != theirs.shape[1]:
        return False
    a, b = ({row.tobytes() for row in x} for x in (ours, theirs))
    m = min(len(ours), len(theirs))
    # Cells that stay at one value, as most zeros do, would be equal by chance.
    varies = np.abs(np.diff(theirs[:m], axis=0)) > 0
    equal = (ours[1:m] == theirs[1:m])[varies]
    return bool(4 * len(a & b) > min(len(a), len(b)) or 3 * equal.sum() > 2 * len(equal))


def _ends(rows: Matrix) -> Array:
    m, n = rows.shape
    count = max(min(1000, 500_000 // n), 2)
    positions = np.r_[: min(count, m), max(m - count, count) : m]
    return rows_at(rows, positions).to_numpy().astype(float)


def overlapping(parts: Iterable[Part], other: Part) -> list[Part]:
    """Return those of ``parts`` whose times overlap the ``other``'s, and so may share rows."""
    first, last = other.times or (np.inf, -np.inf)
    return [x for x in parts if x.times and x.times[0] <= last and first <= x.times[1]]


def as_runs(mask: Array) -> tuple[tuple[int, int], ...]:
    """Return the start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return tuple(zip(edges[::2], edges[1::2], strict=True))


def counted(part: Part) -> Array:
    """Return the positions, in its file, of the rows of ``part`` that count."""
    counts = np.ones(part.stop - part.start, bool)
    for start, stop in part.repeats:
        counts[start:stop] = False
    return part.start + np.flatnonzero(counts)
