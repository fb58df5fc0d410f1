"""The plots of a report, one at a time. Each gives a matplotlib figure; components count from 1."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bigsvd.decompose.model import Decomposition
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.context import budget_for
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.result import Imputation
from bigsvd.matrix import as_matrix
from bigsvd.options.reading import ReadOptions
from bigsvd.reports.charts import filling, pictures
from bigsvd.reports.charts import loadings as loading_charts
from bigsvd.reports.charts.drift import drift
from bigsvd.reports.charts.ranks import error, spectrum, variance
from bigsvd.reports.charts.scores import scatter
from bigsvd.reports.excerpt import find_excerpt
from bigsvd.reports.gaps import survey_gaps
from bigsvd.reports.rows import coloring, survey_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "drift",
    "error",
    "filled",
    "gaps",
    "loadings",
    "pattern",
    "picture",
    "scores",
    "series",
    "spectrum",
    "variance",
]


def scores(
    model: Decomposition, x: Any, color: Any = None, components: tuple[int, int] = (1, 2)
) -> Figure:
    """Draw the rows of ``x`` along two components: as points, or as a density if they are many.

    ``color`` is the name of a label, or a value for each row.
    """
    across, up = (_index(model, component) for component in components)
    rows = survey_rows(model, x, [across, up], budget_for(model.run_options))
    return scatter(model, rows, (across, up), coloring(rows, color))


def loadings(model: Decomposition, component: int = 1) -> Figure:
    """Draw a component as named bars, along a genome or other ordered columns, or as a map."""
    return loading_charts.loadings(model, _index(model, component))


def pattern(model: Decomposition, component: int = 1, variable: str | None = None) -> Figure:
    """Draw a component in the data's units. Of several variables, draw that one or the first."""
    names = [x.name for x in model.columns.fields]
    chosen = variable or next(iter(names), None)
    row = as_matrix(model.patterns, ReadOptions(chosen, where=[_index(model, component)]))
    units = row.data.quantity.units if row.data.quantity else None
    return loading_charts.chart(row.to_numpy()[0], row.data.columns, units=units)


def picture(model: Decomposition, x: Any) -> Figure:
    """Draw the picture ``x`` beside the version that the model rebuilds."""
    return pictures.picture(model, as_matrix(x), budget_for())


def gaps(x: Any) -> Figure:
    """Draw where the gaps in ``x`` are."""
    return filling.gaps(survey_gaps(as_matrix(x).data, budget_for()))


def filled(result: Imputation | Imputer) -> Figure:
    """Draw true against filled values, on cells that were hidden from the fit."""
    return filling.true_against_filled(result.scored if isinstance(result, Imputation) else result)


def series(result: Imputation) -> Figure:
    """Draw a stretch of a few columns in time, with their fills and 90% intervals."""
    budget = budget_for(result.model.run_options)
    if excerpt := find_excerpt(result.model, survey_gaps(result.input.data, budget), budget):
        return filling.series(excerpt)
    raise InputError(f"no gap of {result.input.data.name} was filled from its neighbours in time")


def _index(model: Decomposition, component: int) -> int:
    if component not in range(1, model.rank + 1):
        message = f"the model has components 1 to {model.rank}, and no component {component!r}"
        raise ParameterError(message, "component")
    return component - 1
