"""Finds the dated rows that repeat others, so that each counts once."""

from collections.abc import Iterable

import numpy as np

from bigsvd.blocks.source import Array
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
