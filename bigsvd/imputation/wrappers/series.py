"""Fits or applies an imputer on the timeline of a matrix, and gives the result in its own rows."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from bigsvd.blocks.labels import naming_cells
from bigsvd.blocks.source import Block
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.imputation.applying import apply_imputer
from bigsvd.imputation.fitting import fit_imputer
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.planning import plan_impute
from bigsvd.imputation.result import Imputation
from bigsvd.imputation.timeline.arranging import arrange, if_room
from bigsvd.imputation.timeline.timeline import Timeline
from bigsvd.imputation.views import Views
from bigsvd.matrix import Matrix
from bigsvd.models.stored import with_id
from bigsvd.options.imputing import ImputeOptions


def fit_in_time(matrix: Matrix, options: ImputeOptions, budget: Budget, **more: Any) -> Imputation:
    """Fit an imputer to the rows as steps of time. ``more`` is passed to ``fit_imputer``."""
    with naming_cells(matrix.data):
        if (arranged := _arranged(matrix, options, budget)) is None:
            return fit_imputer(matrix, options, budget, **more)
        timeline, budget = arranged
        result = fit_imputer(Matrix(timeline.on_steps), options, budget, timeline.order, **more)
        result = _in_given_rows(replace(result, input=matrix), timeline, budget)
        model = replace(result.model, diagnostics=result.diagnostics)
        if ordered := model.filler.ordered:
            model = replace(model, past=timeline.past(ordered.halo, None, budget))
        return replace(result, model=model)


def apply_in_time(
    matrix: Matrix, imputer: Imputer, options: ImputeOptions, reserved: int
) -> Imputation:
    """Fill new rows as steps that follow the imputer's own. The result's model keeps the last."""
    with imputer.reading(matrix) as (data, budget), naming_cells(data):
        timeline = imputer.arranged(data, options, budget.less(reserved))
        if timeline is None or imputer.filler.ordered is None:
            return apply_imputer(Matrix(data), imputer, options.seed, reserved)
        steps, reserved = Matrix(timeline.on_steps), reserved + timeline.held_bytes
        result = apply_imputer(steps, imputer, options.seed, reserved, timeline.order)
        budget = budget.less(reserved)
        result = _in_given_rows(replace(result, input=Matrix(data)), timeline, budget)
        past = timeline.past(imputer.filler.ordered.halo, imputer.past, budget)
        return replace(result, model=with_id(replace(imputer, past=past), imputer.id))


def _arranged(
    matrix: Matrix, options: ImputeOptions, budget: Budget
) -> tuple[Timeline, Budget] | None:
    """Return the timeline of ``matrix`` and the budget that it leaves, if a fit has room there."""
    if (timeline := arrange(matrix.data, options, budget)) is None:
        return None
    if timeline.is_as_given:
        return timeline, budget
    budget = budget.less(timeline.held_bytes)
    with if_room(options):
        plan_impute(Matrix(timeline.on_steps), options, budget)
        return timeline, budget
    return None


def _in_given_rows(result: Imputation, timeline: Timeline, budget: Budget) -> Imputation:
    """Turn a result on the steps of ``timeline`` into one on the user's rows."""
    data, views, found = timeline.data, cast(Views, result.view), result.diagnostics
    if views.filler.ordered or views.posterior:
        result = replace(result, view=result.model.in_given_rows(views, timeline, budget))
    elif not timeline.is_as_given:  # Each row is filled alone, so it can stay where it is.
        data = replace(data, source=by_rows(data.source, budget))
        result = replace(result, view=replace(views, data=data, order=None))
    if timeline.has_repeats:  # The fit counted the gaps of the merged rows.
        mask = result.mask.data.source
        schedule = plan_sweep(mask, Cost(), budget, "counting the gaps")
        gaps = sweep(mask, schedule, _count, title="counting the gaps")
        cells = (data.rows.size - found.empty_rows) * (data.columns.size - found.empty_columns)
        found = replace(found, gaps=gaps, gap_share=gaps / max(cells, 1))
    labels, used = timeline.labels, views.filler.ordered is not None
    found = replace(
        found,
        labels=data.rows.titles if data.rows.table else [],
        time_labels=list(labels.time.readers) if used and labels and labels.time else [],
        series_labels=labels.series if used and labels else [],
        series=len(timeline.firsts) if used else 0,
    )
    return replace(result, diagnostics=found)


def _count(block: Block, start: int) -> int:
    return int(np.count_nonzero(block))
