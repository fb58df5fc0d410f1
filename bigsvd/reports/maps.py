"""The cards that show one of a series of maps before and after its gaps are filled."""

import numpy as np

from bigsvd.blocks.labels import Grid
from bigsvd.blocks.select import Selected
from bigsvd.execution.budget import Budget
from bigsvd.imputation.imputer import Imputer
from bigsvd.io.output import gathered
from bigsvd.matrix import Matrix
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.charts.loadings import value_map
from bigsvd.reports.gaps import GapMap
from bigsvd.reports.page import Card


def map_cards(imputer: Imputer, gaps: GapMap, budget: Budget) -> list[Card]:
    """Draw a row with a typical share of gaps. Of several layers, draw the first."""
    grid, shares = imputer.columns.grid, gaps.shares.mean(axis=1)
    if grid is None or np.count_nonzero(np.array(grid.shape) > 1) < 2:
        return []
    row = int(np.argsort(shares)[len(shares) * 2 // 3]) * gaps.data.rows.size // len(shares)
    plane = sorted(np.argsort(grid.shape, kind="stable")[-2:].tolist())
    layer = tuple(slice(None) if axis in plane else 0 for axis in range(len(grid.shape)))
    flat = Grid(
        tuple(grid.dims[i] for i in plane), tuple(grid.shape[i] for i in plane), grid.coords
    )
    with imputer.reading(Matrix(gaps.data)) as (data, _):
        before, after = (
            gathered(Selected(x.source, range(row, row + 1), None), data.name, budget)
            for x in (data, imputer.fill(Matrix(data)).data)
        )
    before, after = (x.reshape(grid.shape)[layer] for x in (before, after))
    if np.isnan(after).all():
        return []
    low, high = np.nanpercentile(after, [0.5, 99.5])
    which = f"Row {data.rows.describe(row)}"
    return [
        Card(title, note, embedded(value_map(values, flat, (low, high))))
        for title, note, values in (
            ("A map as observed", f"{which}. Gaps and land are grey.", before),
            ("The same map, filled", "Land stays empty.", after),
        )
    ]
