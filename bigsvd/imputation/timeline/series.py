"""Finds the labels that tell the series of a table apart, and numbers each row's series."""

import re

import numpy as np
import pandas as pd

from bigsvd.blocks.source import Array
from bigsvd.imputation.timeline.past import Key

_SERIES_NAME = re.compile(
    r"(?i)(.*[_ .])?(series|station|site|sensor|device|machine|meter|unit|subject|patient|store"
    r"|ticker|symbol|country|city|location|buoy|vehicle|run|trial|session)([_ .]?(id|name|code))?"
)
SHORTEST = 8
"""Unless rows share their times, a label marks series only if these average this many rows."""


def find_series(labels: pd.DataFrame, times: Array | None, rows: int, strict: bool) -> list[str]:
    """Return the titles of the labels that plainly tell series apart, or none.

    ``labels`` is a sample of the table's ``rows``, in order, and ``times`` holds theirs, if any.
    If ``strict``, runs of rows count for nothing, since in one night any label may have them.
    """
    codes = {str(x): pd.factorize(labels[x], use_na_sentinel=False)[0] for x in labels}
    most = len(labels) * (1 - len(labels) / rows / 2)  # as many as if each had two rows
    codes = {title: x for title, x in codes.items() if 1 < x.max() + 1 <= most}
    if times is not None and (titles := _explaining_repeats(codes, times, most)):
        return titles
    codes = {title: x for title, x in codes.items() if x.max() + 1 <= len(x) / SHORTEST}
    codes = {title: x for title, x in codes.items() if not strict or _SERIES_NAME.fullmatch(title)}
    if times is None:  # A survey may have a country too, but its rows do not take turns.
        in_turns = (t for t, x in codes.items() if (x == np.arange(len(x)) % (x.max() + 1)).all())
        stacked = (title for title, x in codes.items() if _is_stacked(x))
        return [*filter(_SERIES_NAME.fullmatch, in_turns), *stacked][:1]
    by_time = np.argsort(times, kind="stable")
    plain = [
        title
        for title, x in codes.items()
        if _SERIES_NAME.fullmatch(title)
        or _is_stacked(x)
        or _is_stacked(x[by_time])
        or _evenness(times, x) > max(0.7, _evenness(times, 0 * x) + 0.2)
    ]
    return [title for title in plain if _SERIES_NAME.fullmatch(title)] or plain[:1]


def numbered(labels: pd.DataFrame, numbers: dict[Key, int]) -> Array:
    """Return the number of each row's series, and add the series that are new to ``numbers``."""
    if labels.columns.empty:
        return np.full(len(labels), numbers.setdefault((), 0), np.int32)
    codes = np.zeros(len(labels), np.int64)
    for _, column in labels.items():
        codes = _paired(codes, pd.factorize(column, use_na_sentinel=False)[0])
    firsts = labels.iloc[np.unique(codes, return_index=True)[1]].astype(object).to_numpy()
    keys = (tuple(map(_as_text, row)) for row in firsts.tolist())
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)[codes]


def is_clock(times: Array, series: Array) -> bool:
    """Say whether nearly every row has a time of its own in its series, rising or evenly spaced."""
    known = ~np.isnan(times)
    distinct = _paired(pd.factorize(times[known])[0], series[known]).max(initial=-1) + 1
    if distinct < max(0.98 * len(times), SHORTEST * (series.max() + 1)):
        return False
    order = np.argsort(series, kind="stable")
    is_rising = not (np.diff(times[order])[np.diff(series[order]) == 0] < 0).any()
    return is_rising or _evenness(times, series) > 0.7


def _as_text(label: object) -> str:
    """Spell a label so that the numbers 7 and 7.0 are the same."""
    return label if isinstance(label, str) else str(label).removesuffix(".0")


def _explaining_repeats(codes: dict[str, Array], times: Array, most: float) -> list[str]:
    """Return labels that make at ``most`` so many series, in which few rows share a time."""
    keys, groups, titles = pd.factorize(times)[0], np.zeros(len(times), np.int64), list[str]()
    repeats = at_first = len(keys) - keys.max() - 1
    while repeats > 0.02 * len(keys):
        left = {x: len(keys) - _paired(keys, codes[x]).max() - 1 for x in codes if x not in titles}
        left = {x: n for x, n in left.items() if _paired(groups, codes[x]).max() < most}
        best = min(left, key=lambda x: (left[x], codes[x].max()), default=None)
        if best is None or left[best] > 0.99 * repeats:
            break
        keys, groups = _paired(keys, codes[best]), _paired(groups, codes[best])
        repeats, titles = left[best], [*titles, best]
    return titles if repeats <= 0.1 * at_first else []


def _is_stacked(codes: Array) -> bool:
    """Say whether each code has one unbroken run of rows."""
    return bool(np.count_nonzero(np.diff(codes)) == codes.max())


def _paired(first: Array, second: Array) -> Array:
    """Number the distinct pairs of two arrays of codes, in the order in which they appear."""
    return np.asarray(pd.factorize(first * (second.max(initial=0) + 1) + second)[0])


def _evenness(times: Array, codes: Array) -> float:
    """Return the share of the intervals within each series that are near the usual one."""
    order = np.lexsort((times, codes))
    intervals = np.diff(times[order])[np.diff(codes[order]) == 0]
    usual = np.nanmedian(intervals)
    return float(np.mean(abs(intervals - usual) < 0.2 * usual))
