"""Fits or applies an imputer with a table's categories as further columns, and scores those."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.imputation.categories.category import Category, groups_of
from bigsvd.imputation.categories.relabel import as_labels
from bigsvd.imputation.categories.survey import Labels, find_categories
from bigsvd.imputation.categories.views import Coded, Levels, TableViews
from bigsvd.imputation.imputer import HiddenCells, Imputer
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.timeline.arranging import series_keys
from bigsvd.imputation.wrappers.adjusted import apply_adjusted, fit_adjusted
from bigsvd.matrix import Matrix
from bigsvd.models.stored import with_id
from bigsvd.options.imputing import ImputeOptions
from bigsvd.options.reading import listed


def fit_with_categories(
    matrix: Matrix, options: ImputeOptions, budget: Budget, land_mask: Any
) -> tuple[Imputation, Counter[str]]:
    """Fit a model to a table's numbers and categories. Also return the gaps that labels keep."""
    labels = Labels(data := as_labels(matrix.data, listed(options.series)))
    matrix = matrix if data is matrix.data else Matrix(data)
    # The published SVD is of the numbers alone, and so are anomalies.
    of_numbers = options.kind.is_reference or options.anomaly
    keys = cache(partial(series_keys, data, options))
    categories, gaps = find_categories(
        labels, None if of_numbers else lambda: [*keys()[0], *keys()[1]]
    )
    variables = data.columns.size + sum(x.column is None for x in categories)
    if not data.columns.size and all(len(x.levels) < 2 for x in categories):
        raise InputError(f"{data.name} has no numeric data, and no column of few levels to fill")
    has_labels = any(x.column is None for x in categories)
    series = keys()[1] if has_labels and not options.ordered else None
    coded = Coded.of(labels, categories, options.fewest_observed(variables), budget, series)
    budget = coded.leaves(budget)
    widened = Matrix(coded.widened) if categories else matrix
    result = fit_adjusted(widened, _widened_options(options, coded), budget, land_mask)
    categories, scores = _scored(coded, result.trial.of_categories, learning=True)
    result = _as_table(result, coded.with_categories(categories), scores, budget)
    model, n = result.model, data.columns.size
    model = replace(model, columns=data.columns, mean=model.mean[:n], deviation=model.deviation[:n])
    model = replace(model, trial=result.trial, categories=tuple(categories))
    return replace(result, input=matrix, model=model), gaps - Counter(result.diagnostics.categories)


def apply_with_categories(
    data: Labelled, imputer: Imputer, options: ImputeOptions, budget: Budget
) -> tuple[Imputation, Counter[str]]:
    """Fill a table that has the imputer's columns. Also return the gaps that labels keep."""
    labels = Labels(data, listed(options.series))
    series = imputer.series_labels(options)
    coded = Coded.of(labels, imputer.categories, imputer.filler.min_observed, budget, series)
    budget, gaps = coded.leaves(budget), labels.tally((), imputer.categories)[0]
    result = apply_adjusted(Matrix(coded.widened), imputer.widened, options, budget.reserved)
    scores = _scored(coded, result.trial.of_categories, learning=False)[1]
    result = _as_table(result, coded, scores, budget)
    model = with_id(replace(imputer, past=result.model.past), imputer.id)
    result = replace(result, input=Matrix(data), model=model)
    return result, gaps - Counter(result.diagnostics.categories)


def _widened_options(options: ImputeOptions, coded: Coded) -> ImputeOptions:
    """Keep ``bounds`` that are given for all the columns off the indicators."""
    n, bounds = coded.data.columns.size, options.bounds
    groups = groups_of(coded.widened.columns, np.arange(coded.indicators.shape[1]))
    pairs = [bounds] * n if isinstance(bounds, tuple) else bounds
    if not isinstance(pairs, list) or len(pairs) != n or groups is None:
        return options
    return replace(
        options, bounds=[pairs[j] if x < 0 else (None, None) for j, x in enumerate(groups)]
    )


def _scored(
    coded: Coded, hidden: HiddenCells | None, learning: bool
) -> tuple[list[Category], Array]:
    """Score each category on its hidden cells, and if ``learning``, correct it by them first.

    The scores, shape (categories, 3), count those cells, the ones that it gets right, and the ones
    that the commonest level does.
    """
    categories = list(coded.indicators.categories)
    scores = np.zeros((len(categories), 3), int)
    for j, columns in enumerate(coded.indicators.columns):
        if hidden is None or not (own := np.isin(hidden.columns, columns)).any():
            continue
        truth, expected = (x[own].reshape(-1, len(columns)) for x in (hidden.truth, hidden.guess))
        codes = np.column_stack([np.full(len(truth), 0.5), truth]).argmax(axis=1)
        if learning:
            categories[j], guess = categories[j].corrected(expected, codes)
        else:
            guess = categories[j].probabilities(expected).argmax(axis=1)
        commonest = np.argmax(categories[j].counts or np.bincount(codes))
        scores[j] = len(codes), (guess == codes).sum(), (codes == commonest).sum()
    return categories, scores


def _as_table(result: Imputation, coded: Coded, scores: Array, budget: Budget) -> Imputation:
    """Turn the result for the indicators into that for the table, but for its model."""
    data, categories, inner = coded.data, coded.indicators.categories, result.model
    found, n = result.diagnostics, data.columns.size
    levels = Levels.chosen(coded.indicators, result.view, budget)
    views = TableViews(coded, result.view, levels.fills, inner.plain_views, budget.options)
    if categories:
        used = np.isfinite(inner.mean)
        # The model counted a gap for each indicator. A table has one for the whole category.
        widths = np.array([used[columns].sum() for columns in coded.indicators.columns])
        filled = found.gaps - int(levels.estimated @ widths) + int(levels.filled.sum())
        variables = used[:n].sum() + sum(x.column is None for x in categories)
        right, baseline = _accuracies(scores, levels.filled)
        found = replace(
            found,
            gaps=filled,
            gap_share=filled / max(int((data.rows.size - found.empty_rows) * variables), 1),
            empty_columns=int((~used[:n]).sum()),
            categories={x.name: int(k) for x, k in zip(categories, levels.filled, strict=True)},
            hidden_categories=int(scores[:, 0].sum()),
            category_accuracy=right,
            baseline_accuracy=baseline,
        )
        found = replace(found, passes=found.passes + 2 + (levels.fills is not None))
    trial = replace(result.trial, of_categories=None)
    return replace(result, view=views, diagnostics=found, trial=trial)


def _accuracies(scores: Array, filled: Array) -> Sequence[float]:
    """Return the shares that the model and the commonest level get right, weighted by gaps."""
    tested = scores[:, 0] > 0
    if not tested.any():
        return np.nan, np.nan
    weights = filled[tested] if filled[tested].any() else scores[tested, 0]
    shares = np.average(scores[tested, 1:] / scores[tested, :1], axis=0, weights=weights)
    return [float(x) for x in shares]
