"""Finds values that look like gap markers which nothing declares, such as -9999 or 1e20.

A marker lies at one end of the data and apart from it. So a sweep keeps the three lowest and the
three highest distinct values of each column, with their counts, and those are judged afterwards.
"""

from __future__ import annotations

import re
from collections import Counter
from itertools import product

import numpy as np

from bigsvd.blocks.source import Array

LEVELS = 3
MOST_COLUMNS = 2000
"""A wider matrix is judged as a whole, and not column by column."""
_STRIP_CELLS = 2**16
TASK_BYTES = 48 * _STRIP_CELLS
"""The memory that ``extremes`` works in."""
_MARKER_DIGITS = re.compile(r"9{2,}[0-8]?|(\d)\1{2,}|255|3276[678]|6553[45]|214748|429497")
"""Runs of one digit, and the limits of integer types, to six digits and with no point."""


def extremes(cells: Array, pooled: bool) -> Array:
    """Return the outermost finite values of each column of ``cells``, shape (2, 2, LEVELS, n).

    The first index is 0 for values and 1 for their counts; the second is 0 for the low end and 1
    for the high end, whose values are negated. Where a column has too few, the value is infinite.
    With ``pooled``, all the cells count as one column.
    """
    found = np.zeros((2, 2, LEVELS, 1 if pooled else cells.shape[1]))
    found[0], step = np.inf, max(_STRIP_CELLS // cells.shape[1], 1)
    for top, left in product(range(0, len(cells), step), range(0, cells.shape[1], _STRIP_CELLS)):
        strip = cells[top : top + step, left : left + _STRIP_CELLS]
        strip = strip.reshape(-1, found.shape[-1])
        finite = np.isfinite(strip)
        ends = [_lowest(np.where(finite, sign * strip, np.inf)) for sign in (1, -1)]
        found = merged(found, np.stack(ends, axis=1))
    return found


def merged(first: Array, second: Array) -> Array:
    """Return the ``extremes`` of two sets of rows together, given those of each."""
    values, counts = np.concatenate([first, second], axis=2)
    return np.stack([_lowest(values[end], counts[end]) for end in (0, 1)], axis=1)


def suspects(found: Array, dtype: np.dtype[np.generic]) -> dict[float, int]:
    """Return up to five likely markers among the ``extremes``, with counts, commonest first."""
    pooled = [_lowest(*found[:, end].reshape(2, -1, 1)) for end in (0, 1)]
    columns = [_counts(found[..., column]) for column in range(found.shape[-1])]
    whole = _counts(np.stack(pooled, axis=1)[..., 0])
    likely = {value for counts in (whole, *columns) for value in _markers_among(counts)}
    totals = Counter({x: sum(counts.get(x, 0) for counts in columns) for x in sorted(likely)})
    return {float(str(dtype.type(value))): count for value, count in totals.most_common(5)}


def _lowest(values: Array, counts: Array | None = None) -> Array:
    """Return the lowest distinct values of each column, and their counts, shape (2, LEVELS, n)."""
    found = np.empty((2, LEVELS, values.shape[1]))
    values = values.copy("F" if len(values) > values.shape[1] else "C")  # long runs reduce fastest
    for level in range(LEVELS):
        found[0, level] = least = values.min(axis=0)
        equal = values == least
        found[1, level] = (equal if counts is None else equal * counts).sum(axis=0)
        np.copyto(values, np.inf, where=equal)
    return found


def _counts(column: Array) -> dict[float, int]:
    """Return one column's ``extremes``, shape (2, 2, LEVELS), as the count of each value."""
    values, counts = (column[0] * [[1], [-1]]).ravel().tolist(), column[1].ravel().tolist()
    return {x + 0.0: int(n) for x, n in zip(values, counts, strict=True) if np.isfinite(x)}


def _markers_among(counts: dict[float, int]) -> list[float]:
    """Return the most values, from either end, that each look like a marker beside the rest."""
    values = sorted(counts)
    for low, high in sorted(product(range(LEVELS), repeat=2), key=sum, reverse=True):
        if low + high < len(values):
            rest = values[low : len(values) - high]
            outer = [x for x in values if x not in rest]
            if all(_looks_like_marker(x, counts[x], rest) for x in outer):
                return outer
    return []


def _looks_like_marker(value: float, count: int, rest: list[float]) -> bool:
    """Judge a value that occurs ``count`` times, beside the sorted extremes of the ``rest``.

    It must lie far from them, though less far if it has a marker's digits, such as 999.
    """
    nearest = rest[:2] if value < rest[0] else rest[::-1][:2]
    distance, spread = abs(value - nearest[0]), rest[-1] - rest[0]
    if len(rest) < 2:
        return False
    if abs(value) >= 1e15:
        return distance > 1000 * spread
    spellings = (f"{abs(value):.{decimals}e}".partition("e")[0] for decimals in (5, 9))
    digits = [x.replace(".", "").rstrip("0") for x in spellings]
    if abs(value) > 9 and any(map(_MARKER_DIGITS.fullmatch, digits)):
        spike = count > 2 and distance > max(20 * abs(nearest[0] - nearest[1]), spread / 20)
        return distance > spread or spike or value < 0 <= rest[0]
    return len(rest) > 2 and distance > (10 if count > 1 else 100) * spread
