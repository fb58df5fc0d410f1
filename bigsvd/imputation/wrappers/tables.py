"""Where ``impute`` begins. It adds a table's categories, and measures the time and the memory."""

from collections import Counter
from dataclasses import replace
from typing import Any

from bigsvd.execution.budget import Budget, Meter
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.wrappers.adjusted import apply_adjusted, fit_adjusted
from bigsvd.imputation.wrappers.kept_gaps import with_kept_gaps
from bigsvd.matrix import Matrix
from bigsvd.options.imputing import ImputeOptions


def fit_table(matrix: Matrix, options: ImputeOptions, budget: Budget, land_mask: Any) -> Imputation:
    """Fit an imputer to ``matrix``, and to the categories of any table that it was read from."""
    with Meter(budget) as meter:
        if matrix.data.originals or matrix.data.rows.table:
            from bigsvd.imputation.wrappers.categories import fit_with_categories

            result, in_labels = fit_with_categories(matrix, options, budget, land_mask)
        else:
            result, in_labels = fit_adjusted(matrix, options, budget, land_mask), Counter()
        result = with_kept_gaps(result, in_labels, budget, options.min_observed == 1)
        result = _measured(result, meter)
    return replace(result, model=replace(result.model, diagnostics=result.diagnostics))


def apply_to_table(
    matrix: Matrix, imputer: Imputer, options: ImputeOptions, reserved: int
) -> Imputation:
    """Fill ``matrix`` and its categories with no refit. A writer has ``reserved`` bytes."""
    with imputer.reading(matrix) as (data, budget), Meter(budget) as meter:
        budget = budget.less(reserved)
        if data.originals or data.rows.table or imputer.categories:
            from bigsvd.imputation.wrappers.categories import apply_with_categories

            result, in_labels = apply_with_categories(data, imputer, options, budget)
        else:
            result, in_labels = apply_adjusted(Matrix(data), imputer, options, reserved), Counter()
        return _measured(with_kept_gaps(result, in_labels, budget, False), meter)


def _measured(result: Imputation, meter: Meter) -> Imputation:
    found = replace(result.diagnostics, seconds=meter.seconds, peak_memory=meter.peak_memory)
    return replace(result, diagnostics=found)
