"""Chooses the label by which a sample of rows is coloured."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigsvd.errors import ParameterError, nearest
from bigsvd.io.faults import reading
from bigsvd.reports.charts.canvas import PALETTE
from bigsvd.reports.rows import Rows


def coloring(rows: Rows, color: Any, file: Path | None = None) -> pd.Series[Any] | None:
    """``color`` names a label, of the rows or in ``file``, or gives a value for each row.

    Without it, the first label that makes a few groups is taken, or else the first date.
    """
    labels = rows.labels
    if file is not None:
        with reading(str(file)):
            labels = _sampled(pd.read_csv(file), rows, str(file))
    if color is None:
        found = [x for _, x in labels.items() if _makes_groups(x) or x.dtype.kind == "M"]
        if file is not None and not found:
            raise ParameterError(f"name the column of {file} to colour by, with color=", "color")
        return min(found, key=lambda x: x.dtype.kind == "M", default=None)
    if not isinstance(color, str):
        values = pd.Series(np.asarray(color), name=getattr(color, "name", None))
        return _sampled(values.to_frame(values.name or ""), rows, "color").iloc[:, 0]
    named = {str(name): values for name, values in labels.items()}
    if color not in named:
        hint = nearest(color, named) if named else "the rows have none, so use color_file="
        raise ParameterError(f"color={color!r} is not a label; {hint}", "color")
    return named[color]


def _sampled(table: pd.DataFrame, rows: Rows, name: str) -> pd.DataFrame:
    if len(table) != rows.axis.size:
        raise ParameterError(
            f"{name} has {len(table):,} labels for {rows.axis.size:,} rows", "color"
        )
    return table.iloc[rows.positions].reset_index(drop=True)


def _makes_groups(labels: pd.Series[Any]) -> bool:
    return 2 <= labels.nunique() <= min(3 * len(PALETTE), len(labels) / 3)
