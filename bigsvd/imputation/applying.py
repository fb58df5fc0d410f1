"""Applies a fitted imputer to a plain matrix of new rows, and scores it on their hidden cells."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import naming_cells
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.imputation.categories.category import groups_of
from bigsvd.imputation.diagnosing import Observed, Scored
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.model import Problem
from bigsvd.imputation.ordered.model import Task
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.profiling.measuring import with_wild_cells
from bigsvd.imputation.profiling.profile import find_profile, profile_bytes
from bigsvd.imputation.profiling.sampling import take_sample
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.training.loop import Fit
from bigsvd.imputation.training.train import Outcome, score_on_new_rows
from bigsvd.imputation.training.validation import Score
from bigsvd.imputation.views import Views
from bigsvd.matrix import Matrix
from bigsvd.options.imputing import ImputeOptions

NO_SCORE = Score(*np.empty((4, 0)))


def apply_imputer(
    matrix: Matrix, imputer: Imputer, seed: int, reserved: int, order: Order | None = None
) -> Imputation:
    """Fill with no refit and score on hidden cells, leaving ``reserved`` bytes for a writer."""
    order = imputer.filler.usable_order(order)
    units = (filler := imputer.filler.on(order)).units
    with imputer.reading(matrix) as (data, budget), naming_cells(data):
        if not data.source.shape[0]:
            raise InputError(f"{data.name} has no rows")
        data = replace(data, source=by_rows(data.source, budget))
        spare = budget.less(reserved + profile_bytes(data.source))
        profile = find_profile(data.source, spare).of_columns(data.source, units.kept, spare)
        profile = with_wild_cells(profile, data.source, units, spare)
        scored = _score(Observed(data, profile, order), imputer, seed, spare)
        views = Views(data, filler, data.quantity or imputer.quantity, budget.options, None, order)
        return Imputation(views, Matrix(data), imputer, scored.diagnostics(), scored.hidden_cells())


def _score(observed: Observed, imputer: Imputer, seed: int, budget: Budget) -> Scored:
    """Score the ordered model if it will fill these rows, and otherwise the row model."""
    data, profile, order = observed
    units = (filler := imputer.filler.on(order)).units
    view = filler.standardized(data.source, profile.row_counts >= filler.min_observed)
    groups, ordered = groups_of(data.columns, units.kept), None
    if filler.ordered and order:
        options = ImputeOptions(seed=seed)
        problem = Problem(view, False, units, profile.counts, options, budget, groups=groups)
        task = Task(problem, order, data.columns, profile.row_counts, filler.model, NO_SCORE)
        ordered = filler.ordered.scored(task)
    if ordered:
        score, method = ordered.score, imputer.diagnostics.row_method
    else:
        sample = take_sample(view, seed, budget)[0]
        score = score_on_new_rows(filler.model, sample, units, seed, groups)
        method = imputer.diagnostics.method
    outcome = Outcome(Fit(filler.model, 0, True), score, method, "")
    return Scored(observed, filler, imputer.mean, imputer.deviation, outcome, ordered)
