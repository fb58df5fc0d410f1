"""Fits or applies an imputer with its ``Adjustments``: a land mask, and seasonal normals."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.source import Array
from bigsvd.errors import ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.imputation.grids.adjustments import Adjustments, normals_from_fills
from bigsvd.imputation.grids.land import find_land, mask_values
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.profiling.profile import find_profile
from bigsvd.imputation.profiling.screen import no_limits
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.wrappers.series import apply_in_time, fit_in_time
from bigsvd.io.output import gathered
from bigsvd.matrix import Matrix
from bigsvd.options.fitting import FitOptions
from bigsvd.options.imputing import ImputeOptions
from bigsvd.prepare.anomaly import Anomaly


def fit_adjusted(
    matrix: Matrix, options: ImputeOptions, budget: Budget, land_mask: Any
) -> Imputation:
    """Fit an imputer to the cells off the land, and with ``anomaly`` to departures from normals.

    Anomalies take two fits, since the normals are found with the help of the first one's fills.
    """
    if land_mask is None and not options.anomaly:
        return fit_in_time(matrix, options, budget)
    data, name = matrix.data, "anomaly" if options.anomaly else "land_mask"
    if data.source.layout.absent_missing:
        raise ParameterError(f"{name} is for dense data, and {data.name} is sparse", name)
    with naming_cells(data):
        step = Anomaly("anomaly", options.anomaly, FitOptions())
        # Both checks come before any long work.
        years = _rows_per_period(step, data) if options.anomaly else np.inf
        land = None if land_mask is None else _land(land_mask, matrix, budget)
        adjustments, passes = Adjustments(land), int(land is not None)
        if options.anomaly:
            budget = budget.less(2 * step.held_bytes(matrix.shape))
        result = fit_in_time(Matrix(adjustments.apply(data, budget)), options, budget, land=land)
        if options.anomaly:
            normals = normals_from_fills(step, result.view, data, result.diagnostics.error, budget)
            limits = _limits(result.model, matrix)
            adjustments = Adjustments(land, normals, limits)
            passes += result.diagnostics.passes + 2
            del result
            anomalies, unbounded = adjustments.apply(data, budget), replace(options, bounds=None)
            # A hidden cell has a share in its own normal, which a real gap does not have.
            optimism = years / (years - 1)
            result = fit_in_time(Matrix(anomalies), unbounded, budget, land=land, optimism=optimism)
    found = replace(result.diagnostics, passes=result.diagnostics.passes + passes)
    model = replace(result.model, adjustments=adjustments.for_new_rows(), diagnostics=found)
    view = adjustments.undone(result.view, data, budget)
    return replace(result, view=view, input=matrix, model=model, diagnostics=found)


def apply_adjusted(
    matrix: Matrix, imputer: Imputer, options: ImputeOptions, reserved: int
) -> Imputation:
    """Fill new rows, with the imputer's land and normals taken out first and put back after."""
    if not (adjustments := imputer.adjustments):
        return apply_in_time(matrix, imputer, options, reserved)
    with imputer.reading(matrix) as (data, budget), naming_cells(data):
        result = apply_in_time(Matrix(adjustments.apply(data, budget)), imputer, options, reserved)
        return replace(
            result, view=adjustments.undone(result.view, data, budget), input=Matrix(data)
        )


def _land(land_mask: Any, matrix: Matrix, budget: Budget) -> Array:
    values, data = mask_values(land_mask, matrix), matrix.data
    if values.ndim == 2:
        return find_land(values, ~np.isnan(gathered(data.source, data.name, budget)))
    return find_land(values, find_profile(data.source, budget).counts)


def _rows_per_period(step: Anomaly, data: Labelled) -> float:
    """Return the usual number of rows in a normal, and refuse too few to tell a row from it."""
    periods = step.required_periods(data)
    if (rows := len(periods) / len(np.unique(periods))) < 2:
        raise ParameterError(
            f"anomaly={step.setting!r} needs at least 2 rows for each normal, and {data.name} has "
            f"{rows:.1f}; leave it out, or give more years",
            "anomaly",
        )
    return rows


def _limits(imputer: Imputer, matrix: Matrix) -> Array:
    """Return the bounds that a model of the values themselves has for its fills, shape (2, n)."""
    units = imputer.filler.filled_units
    limits = no_limits(matrix.shape[1])
    limits[:, units.kept] = units.low, units.high
    return limits.astype(matrix.dtype)
