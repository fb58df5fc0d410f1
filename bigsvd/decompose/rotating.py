"""Carries out ``rotate`` on a fitted model."""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose.planning import DIRECT, Plan, choose
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.decompose.state import FitState, oriented
from bigsvd.decompose.update import keep_signs
from bigsvd.decompose.varimax import Rotation, varimax
from bigsvd.errors import AccuracyWarning, BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.options.fitting import FitOptions
from bigsvd.statistics.moments import EPS

Model = TypeVar("Model", bound=FitState)


def for_rotation(
    problem: Problem, options: FitOptions, budget: Budget, what: str
) -> tuple[Problem, str]:
    """Return the problem and the method that will give the rotated values to within ``tol``.

    They depend on the vectors, and an iteration finds those to only half as many digits as the
    singular values. So it must aim for the square of ``tol``, unless ``gram`` is about as quick.
    """
    method = options.method
    if not options.rotate or method in DIRECT:
        return problem, method
    strict = replace(problem, tol=max(problem.tol**2, 1e-12), eps=max(problem.eps / 1e4, EPS))
    if method == "auto":
        with suppress(BudgetError):
            seconds = choose(problem, "gram", budget, what).seconds
            if problem.tol < 1e-6 or seconds < 3 * choose(strict, method, budget, what).seconds:
                return problem, "gram"
    return strict, method


def with_rotated_errors(found: Spectrum, plan: Plan, options: FitOptions) -> Spectrum:
    """Return the spectrum with errors that will also hold of the rotated values."""
    if not options.rotate or plan.method in DIRECT:
        return found
    return replace(found, errors=np.sqrt(found.errors * np.maximum(found.values, found.errors)))


def rotated_again(model: Model, before: Model) -> Model:
    """Rotate the update of ``before``, with the same signs, and with the error that is left."""
    if not model.options.rotate:
        return model
    found, tol = model.diagnostics, model.options.tol
    if not model.moments.whole or model.stale_steps:
        # As after an iteration, the vectors have half as many digits.
        error = max(found.error, found.error**0.5)
        model = replace(model, diagnostics=replace(found, error=error, converged=error <= tol))
        if before.diagnostics.converged and found.converged and error > tol:
            message = f"the updated and rotated singular values may be off by {error:.1e}"
            warnings.warn(f"{message}, more than tol={tol:g}", AccuracyWarning, stacklevel=3)
    keep_signs(model := rotated(model), before.components)
    return model


def rotated(model: Model) -> Model:
    """Return the model with its components rotated, if its options ask for that.

    U S Vᵀ becomes (U R) (Rᵀ S Vᵀ). The lengths of the second factor's rows take the place of the
    singular values, largest first. So scores stay uncorrelated, and their variances add up as
    before, but the components are no longer orthogonal. Any of no variance stay as they are.
    """
    k = int(np.count_nonzero(model.singular_values))
    if not model.options.rotate or k < 2:
        return model
    axes, values, mixing = model.components, model.singular_values.copy(), np.eye(model.rank)
    rotation, unsettled = varimax(axes[:k], values[:k], _active_columns(model))
    loadings = rotation.T * values[:k]
    lengths = np.linalg.norm(loadings, axis=1)
    order = np.argsort(-lengths, kind="stable")
    values[:k], mixing[:k, :k] = lengths[order], (loadings / lengths[:, None])[order]
    components = mixing.astype(axes.dtype) @ axes
    mixing *= oriented(components)[:, None]
    error = model.diagnostics.error + unsettled + 10 * float(np.finfo(axes.dtype).eps)
    diagnostics = replace(model.diagnostics, error=error)
    if unsettled > model.options.tol:
        diagnostics = replace(diagnostics, converged=False)
        message = f"varimax has not settled, and may be off by {unsettled:.1e}; use a lower rank"
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return replace(
        model,
        singular_values=values,
        components=components,
        rotation=Rotation(mixing, axes),
        diagnostics=diagnostics,
    )


def _active_columns(model: FitState) -> Array:
    """Flag the columns that add to the decomposed matrix, shape (n,).

    One that is constant, or has no weight, has loadings of pure rounding. Kaiser's normalisation
    would give those as much say as any others.
    """
    moments, eps = model.moments, float(np.finfo(model.components.dtype).eps)
    varies = moments.deviations > 4 * eps * np.abs(moments.mean)
    return np.asarray((varies | (moments.mean != model.mean)) & (model.factors > 0))
