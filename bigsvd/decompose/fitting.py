"""Fits a decomposition to a matrix, or plans that: the work of ``svd`` and ``pca``."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.source import Array
from bigsvd.decompose.holding import held, less_dates, plan_holding
from bigsvd.decompose.model import Decomposition
from bigsvd.decompose.planning import Plan, choose
from bigsvd.decompose.problem import Problem
from bigsvd.decompose.rotating import for_rotation, rotated, with_rotated_errors
from bigsvd.decompose.solving import decompose
from bigsvd.decompose.target import Target
from bigsvd.errors import AccuracyWarning, BudgetError, InputError, ParameterError
from bigsvd.execution.budget import Budget, Meter
from bigsvd.matrix import Matrix
from bigsvd.options.fitting import FitOptions
from bigsvd.prepare.preparation import Preparation
from bigsvd.prepare.weights import column_weights
from bigsvd.statistics.gaps import refuse_ratings

VARIABLE_FLAG = re.compile(r"variable|deviant|hv[gf]|^hv$", re.IGNORECASE)
"""Matches what scanpy, Seurat and their like call the flag of the most variable genes."""


def fit(matrix: Matrix, options: FitOptions, center: bool, budget: Budget) -> Decomposition:
    """Prepare and decompose ``matrix``: its PCA if ``center``, and otherwise its SVD."""
    preparation, budget = Preparation.of(options, center), less_dates(options, budget)
    with Meter(budget) as meter, naming_cells(matrix.data):
        data = matrix.data if options.gaps else _without_markers(matrix.data)
        # Planning first also refuses a job before a step reads anything.
        if preparation.steps and _planned(matrix, options, center, budget)[1]:
            data, budget = held(data, budget)
        preparation, data = preparation.fit(data, budget)
        budget = budget.less(preparation.held_bytes(matrix.shape))
        weights = _weights(matrix, data, preparation, options)
        with _job(data, options, center, preparation, weights) as (problem, what):
            found, plan = decompose(*for_rotation(problem, options, budget, what), budget, what)
        found = with_rotated_errors(found, plan, options)
        _check_shape(found.moments.shape, data.name, options, center)  # without its empty rows
        model = Decomposition.from_spectrum(
            found, problem, plan, data, preparation, weights, options, meter
        )
    if options.max_passes and not model.diagnostics.converged:
        warnings.warn(
            f"max_passes={options.max_passes} stopped the fit at an error of "
            f"{model.diagnostics.error:.1e}, short of tol={options.tol:g}",
            AccuracyWarning,
            stacklevel=5,
        )
    return rotated(model)


def plan_fit(matrix: Matrix, options: FitOptions, center: bool, budget: Budget) -> Plan:
    """Return the plan that ``fit`` would begin with, or raise as it would. It reads no data."""
    return _planned(matrix, options, center, less_dates(options, budget))[0]


def _planned(
    matrix: Matrix, options: FitOptions, center: bool, budget: Budget
) -> tuple[Plan, bool]:
    _refuse_early_features(matrix.data, options)
    preparation = Preparation.of(options, center)

    def plan(data: Labelled, budget: Budget) -> Plan:
        data, budget = preparation.planned(data), budget.less(preparation.held_bytes(matrix.shape))
        weights = _weights(matrix, data, preparation, options)
        with _job(data, options, center, preparation, weights) as (problem, what):
            return choose(*for_rotation(problem, options, budget, what), budget, what)

    return plan_holding(matrix.data, options, budget, plan)


def _without_markers(data: Labelled) -> Labelled:
    """Forget ``missing=``. These rows have no gaps, so they may be filled ones that equal it."""
    settings = {**data.columns.read_with}
    if settings.pop("missing", None) is None:
        return data
    return replace(data, columns=replace(data.columns, read_with=settings))


def _refuse_early_features(data: Labelled, options: FitOptions) -> None:
    """Refuse to normalise rows over only the columns that a flag marks as variable."""
    labels = data.columns.chosen.labels if data.columns.chosen and options.normalize else ()
    if flag := next(filter(VARIABLE_FLAG.search, labels), None):
        raise ParameterError(
            f"columns={flag!r} drops the other columns of {data.name} before normalize, whose "
            f"totals would then differ from scanpy's; use features={flag!r} in its place",
            "columns",
        )


def _weights(
    given: Matrix, prepared: Labelled, preparation: Preparation, options: FitOptions
) -> Array | None:
    """Return the prepared columns' weights. With ``features``, the user states the input's."""
    weights = column_weights(
        given.data if options.features else prepared, options, given.opened_from
    )
    if weights is None or not options.features:
        return weights
    return (
        weights[: prepared.columns.size] if preparation.kept is None else weights[preparation.kept]
    )


@contextmanager
def _job(
    data: Labelled,
    options: FitOptions,
    center: bool,
    preparation: Preparation,
    weights: Array | None,
) -> Iterator[tuple[Problem, str]]:
    """Give the problem and its name for messages. If all components do not fit, suggest a rank."""
    refuse_ratings(data)
    source, (m, n) = data.source, data.source.shape
    _check_shape(source.shape, data.name, options, center)
    residual = None if options.error is None else options.error**2
    if options.variance is not None:
        residual = 1 - options.variance
    rank = options.rank if isinstance(options.rank, int) else None
    problem = Problem(
        source,
        Target(rank, residual, above_noise=options.rank == "auto"),
        center,
        preparation.scale,
        preparation.factors(weights),
        options.tol,
        options.max_passes,
        options.seed,
        eps=float(np.finfo(source.layout.dtype).eps),
    )
    try:
        with naming_cells(data):  # Steps may have left out rows or columns.
            yield problem, f"the {'PCA' if center else 'SVD'} of {data.name} ({m:,} x {n:,})"
    except BudgetError as error:
        if not options.keeps_all:
            raise
        message = f"with all its components, {error}. Or give one of rank, variance and error"
        raise BudgetError(message, error.needed) from None


def _check_shape(shape: tuple[int, int], name: str, options: FitOptions, center: bool) -> None:
    m, n = shape
    if not (m and n):
        raise InputError(f"{name} has no {'columns' if m else 'rows'}")
    if m == 1 and (center or options.scale):
        raise InputError(f"{name} has one row, and a variance needs two; update takes single rows")
    if isinstance(options.rank, int) and options.rank > min(m, n):
        size, side = min((n, "columns"), (m, "rows"))
        raise ParameterError(
            f"rank={options.rank} is more than the {size} {side} with values in {name}; "
            f"use rank<={size} or variance=0.95",
            "rank",
        )
