"""Finds values that look like gap markers which nothing declares, such as -9999 or 1e20.

A marker lies at one end of the data and apart from it. So a sweep keeps the three lowest and the
three highest distinct values of each column, with their counts, and those are judged afterwards.
"""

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
    """Return the outermost finite values of each column, and their counts: shape (2, LEVELS, n, 2).

    The last index is 0 for the low end and 1 for the high end, whose values are negated. Where a
    column has too few, the value is infinite. With ``pooled``, all the cells count as one column.
    """
    n, step = 1 if pooled else cells.shape[1], max(_STRIP_CELLS // cells.shape[1], 1)
    found = _lowest(np.full((1, n, 2), np.inf))
    for top, left in product(range(0, len(cells), step), range(0, cells.shape[1], _STRIP_CELLS)):
        strip = cells[top : top + step, left : left + _STRIP_CELLS].reshape(-1, n)
        low, high = (found[0, -1] * [1, -1]).T.astype(strip.dtype)
        strip = strip[((strip <= low) | (strip >= high)).any(axis=1)]  # Few rows reach that far.
        if not len(strip):
            continue
        finite = np.isfinite(strip)
        ends = [_lowest(np.where(finite, sign * strip, np.inf)) for sign in (1, -1)]
        found = merged(found, np.stack(ends, axis=-1))
    return found


def merged(first: Array, second: Array) -> Array:
    """Return the ``extremes`` of two sets of rows together, given those of each."""
    return _lowest(*np.concatenate([first, second], axis=1))


def suspects(found: Array, dtype: np.dtype[np.generic]) -> dict[float, int]:
    """Return up to five likely markers among the ``extremes``, with counts, commonest first."""
    columns = [_counts(*column) for column in np.moveaxis(found, 2, 0)]
    whole = _counts(*_lowest(*found.reshape(2, -1, 2)))
    likely = {value for counts in (whole, *columns) for value in _markers_among(counts)}
    totals = Counter({x: sum(counts.get(x, 0) for counts in columns) for x in sorted(likely)})
    return {float(str(dtype.type(value))): count for value, count in totals.most_common(5)}


def _lowest(values: Array, counts: Array | None = None) -> Array:
    """Return the lowest distinct values along axis 0, and their counts: shape (2, LEVELS, ...)."""
    found = np.empty((2, LEVELS, *values.shape[1:]))
    values = values.copy("F" if len(values) > values[0].size else "C")  # long runs reduce fastest
    for level in range(LEVELS):
        found[0, level] = least = values.min(axis=0)
        equal = values == least
        found[1, level] = (equal if counts is None else equal * counts).sum(axis=0)
        np.copyto(values, np.inf, where=equal)
    return found


def _counts(values: Array, counts: Array) -> dict[float, int]:
    """Return one column's ``extremes``, two arrays of shape (LEVELS, 2), as each value's count."""
    pairs = zip((values * [1, -1]).ravel().tolist(), counts.flat, strict=True)
    return {x + 0.0: int(n) for x, n in pairs if np.isfinite(x)}  # adding 0 turns -0 into 0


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
