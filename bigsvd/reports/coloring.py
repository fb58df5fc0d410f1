"""Chooses the label by which a sample of rows is coloured."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigsvd.blocks.labels import Axis, Held
from bigsvd.errors import ParameterError, nearest
from bigsvd.io.tables.whole import read_labels
from bigsvd.matrix import Matrix
from bigsvd.reports.charts.canvas import PALETTE
from bigsvd.reports.rows import Rows


def with_labels(x: Matrix, file: Path) -> tuple[Matrix, str]:
    """``x`` with the columns of a table as more labels of its rows; and the last one's name."""
    more = read_labels(file)
    _require_one_each(len(more), x.data.rows, str(file))

    def table(span: slice) -> pd.DataFrame:
        own = x.data.rows.frame(span).drop(columns=list(more), errors="ignore")
        return Held(more)(span).join(own)

    return Matrix(replace(x.data, rows=replace(x.data.rows, table=table))), more.columns[-1]


def coloring(rows: Rows, color: Any) -> pd.Series[Any] | None:
    """``color`` names a label, or gives a value for each row.

    Without it, the first label that makes a few groups is taken, or else the first date.
    """
    labels = rows.labels
    if color is None:
        found = [x for _, x in labels.items() if _makes_groups(x) or x.dtype.kind == "M"]
        return min(found, key=lambda x: x.dtype.kind == "M", default=None)
    if not isinstance(color, str):
        _require_one_each(len(color) if np.ndim(color) == 1 else 0, rows.axis, "color")
        return pd.Series(np.asarray(color)[rows.positions], name=getattr(color, "name", None))
    named = {str(name): values for name, values in labels.items()}
    if color not in named:
        hint = nearest(color, named) if named else "the rows have none, so use color_file="
        raise ParameterError(f"color={color!r} is not a label; {hint}", "color")
    return named[color]


def _require_one_each(count: int, rows: Axis, name: str) -> None:
    if count != rows.size:
        raise ParameterError(f"{name} has {count:,} labels for {rows.size:,} rows", "color")


def _makes_groups(labels: pd.Series[Any]) -> bool:
    return 2 <= labels.nunique() <= min(3 * len(PALETTE), len(labels) / 3)
