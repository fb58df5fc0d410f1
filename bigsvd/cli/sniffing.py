"""Looks at a matrix's first rows, for what a starter pipeline should do with it."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from bigsvd.matrix import Matrix, as_matrix
from bigsvd.options.reading import ReadOptions

INSPECTED_CELLS = 5_000_000
"""Only the first rows are looked at, so that a starter for a terabyte is as quick as any."""
_WHO = re.compile("user|customer|member|person|doc", re.IGNORECASE)
_WHEN = re.compile("time|date", re.IGNORECASE)
_COUNT = re.compile("^n$|count$|counts|freq|qty|quantity|plays|clicks", re.IGNORECASE)


def gaps_and_units(x: Matrix) -> tuple[bool, bool]:
    """Whether there are gaps but for empty rows and columns, and whether spreads differ widely."""
    cells = _head(x).to_numpy()
    seen = np.isfinite(cells)
    cells = cells[np.ix_(seen.any(axis=1), seen.any(axis=0))]
    spreads = np.nanstd(cells, axis=0)
    spreads = spreads[spreads > 0]
    return bool(np.isnan(cells).any()), bool(len(spreads) and spreads.max() > 10 * spreads.min())


def as_long(x: Matrix) -> dict[str, Any]:
    """The options to read ``x`` with, if it is a table of one cell a line; otherwise none."""
    labels, data = x.data.rows.titles, [str(name) for name in x.columns or ()]
    names = [*labels, *data]
    if len(names) == 4:
        names = [name for name in names if not _WHEN.search(name)]
    if len(names) != 3 or names[-1] not in data or x.data.rows.grid:
        return {}
    head = _head(x)
    table = pd.DataFrame(head.to_numpy(), columns=data).join(head.data.rows.frame())
    keys = table[sorted(names[:2], key=lambda name: not _WHO.search(name))]
    if any((keys[name] % 1 != 0).any() for name in keys if name in data):
        return {}
    # Keys repeat, but their pairs do not, or far less than two measurements' would by chance.
    alike = [np.sum(keys[name].value_counts(normalize=True) ** 2) for name in keys]
    chance, repeats = len(keys) ** 2 / 2 * np.prod(alike), keys.duplicated().sum()
    named = {*keys} <= {*labels} or _WHO.search(keys.columns[0])
    if not keys.nunique().between(2, 0.8 * len(keys)).all() or repeats > 0.1 * len(keys):
        return {}
    if not (named or chance > 10 * (repeats + 1)):
        return {}
    return {"long": [*keys, names[-1]], "absent": "zero" if _COUNT.search(names[-1]) else "missing"}


def _head(x: Matrix) -> Matrix:
    return as_matrix(x, ReadOptions(where=f"0:{max(INSPECTED_CELLS // x.shape[1], 2)}"))
