"""Makes lists with a user's own SVD or PCA: an item's score is its cell in the rebuilt row."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import entries, times
from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.fitting import fit
from bigsvd.decompose.model import Decomposition
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.matrix import Matrix
from bigsvd.options.fitting import FitOptions
from bigsvd.recommendation import hidden
from bigsvd.recommendation.feedback import Without
from bigsvd.recommendation.hidden import Quality
from bigsvd.recommendation.lists import Lister, Lists, Scorer, best_unseen
from bigsvd.recommendation.ranker import in_columns, lines_of
from bigsvd.recommendation.similar import similar_items
from bigsvd.statistics.moments import TINY

TRIAL_TOL = 0.01
"""The accuracy of the decomposition that is fitted only to measure NDCG."""


def recommend_by_svd(model: Decomposition, rated: Matrix, top: int, users: Any) -> Lists:
    """Return each row's ``top`` unseen columns. A zero or a gap is unseen."""
    with using(inherited_options(model.run_options)):
        budget = budget_for()
        data = in_columns(rated.data, model.preparation.columns or model.columns)
        lines = lines_of(data, False, budget)
        if model.preparation.steps:
            zeros = replace(data, source=Without(lines, np.empty(0), np.empty(0)))
            data = model.preparation.apply(zeros, budget)
            lines = lines_of(data, False, budget)
        data, n = replace(data, source=lines), model.columns.size
        quality, scorer = _quality(model, data, budget), _scorer(model)

        def best(strip: Block, top: int) -> tuple[Array, Array]:
            return best_unseen(scorer(strip), strip, top)

        lister = Lister(best, model.columns, "score", 4 * model.components.nbytes, 12 * n)
        note = str(quality) if data.rows.size >= model.n_rows else ""
        return Lists(lister.lists(data, top, users, budget), model, asdict(quality), note)


def similar_by_svd(model: Decomposition, top: int, items: Any) -> Lists:
    """Return the ``top`` columns whose rebuilt cells are most like each column's."""
    with using(inherited_options(model.run_options)):
        factors = model.components * (model.singular_values / model.singular_values[0])[:, None]
        moments, lines = model.moments, np.full(model.columns.size, np.inf)
        if (moments.mean >= 0).all():  # (Σx)² / Σx² counts the cells of a column that are not zero.
            sums = moments.mean * moments.weight
            lines = sums**2 / (moments.squares + sums * moments.mean).clip(TINY)
        found = similar_items(factors, lines, model.columns, top, items, budget_for())
        return Lists(found, model, {}, "")


def _scorer(model: Decomposition) -> Scorer:
    """Return minus the rows that ``model`` rebuilds. A row of zeros gets the columns' means."""
    model = model.unrotated
    dtype, unused = model.components.dtype, np.isnan(model.components[0])
    components, mean, factors = map(np.nan_to_num, (model.components, model.mean, model.factors))
    encoder = np.ascontiguousarray((components * factors).T, dtype)
    decoder = (-components / np.where(factors, factors, np.inf)).astype(dtype)
    offset = np.where(unused, np.inf, -mean - mean @ encoder @ decoder).astype(dtype)
    popular = np.where(unused, np.inf, -model.moments.mean)

    def negated(strip: Block) -> Array:
        scores: Array = times(strip, encoder) @ decoder
        scores += offset
        scores[np.bincount(entries(strip)[0], minlength=len(scores)) == 0] = popular
        return scores

    return negated


def _quality(model: Decomposition, data: Labelled, budget: Budget) -> Quality:
    """Score the same decomposition, fitted again without some lines, since ``model`` saw them all.

    Fewer rows than the model was fitted on cannot stand for it, and get no figure.
    """
    if data.rows.size < model.n_rows:
        return Quality()
    with naming_cells(data):
        zeros_are_lines = data.source.layout.absent_missing
        held = hidden.hide_lines(data.source, zeros_are_lines, budget, model.options.seed)
    if not len(held.liked):
        return Quality()
    rest = Without(data.source, held.rows, held.columns)
    budget = budget.less(sum(hidden.working_bytes(rest)))
    options = FitOptions(rank=model.rank, scale=model.options.scale, tol=TRIAL_TOL)
    trial = fit(Matrix(replace(data, source=rest)), options, model.centered, budget)
    schedule = plan_sweep(rest, Cost(copies=2), budget, "counting the lines")
    return held.quality(
        _scorer(trial), sweep(rest, schedule, hidden.column_sums, title="popularity")
    )
