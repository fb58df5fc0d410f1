"""Adds new rows to a decomposition, without reading the old ones.

A model that holds all of AᵀA adds the new rows' moments to it, and is then as exact as a new fit.
One that holds only leading components is stacked on the new rows, and decomposed again.
"""

import warnings
from dataclasses import replace
from numbers import Real
from typing import TypeVar

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array
from bigsvd.blocks.stack import Stacked
from bigsvd.blocks.views import Transformed
from bigsvd.decompose.downdate import without_scatter_of
from bigsvd.decompose.planning import EXACT_STATE, Plan, small_state
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.decompose.solving import decompose
from bigsvd.decompose.state import FitState
from bigsvd.decompose.target import Target
from bigsvd.errors import AccuracyWarning, ParameterError
from bigsvd.execution.budget import Budget, Meter
from bigsvd.statistics.columns import scan_columns
from bigsvd.statistics.gaps import refuse_new_columns
from bigsvd.statistics.moments import TINY, Moments
from bigsvd.statistics.standardize import Standardizer, unscaled

Model = TypeVar("Model", bound=FitState)
LARGEST_SCATTER = 8192
"""With more columns, solving an n x n state at each update would take minutes."""
SPARE_COMPONENTS = 16
"""A truncated state holds at least this many more than the model shows, to lose less each time."""


def updated(model: Model, data: Labelled, forget: float, budget: Budget) -> Model:
    """Return the model of the old rows, weighted by ``forget``, and the unprepared ``data``."""
    if not (isinstance(forget, Real) and 0 < float(forget) <= 1):
        raise ParameterError(f"forget={forget} should be above 0 and at most 1", "forget")
    if not data.source.shape[0]:
        return model
    old, options = _old_moments(model).faded(forget), replace(model.options, max_passes=None)
    data = replace(data, quantity=model.quantity or data.quantity)
    what = f"updating the model with {data.name}"
    held = model.preparation.held_bytes(data.source.shape)
    with Meter(budget) as meter, naming_cells(data):
        # A step that learns holds its old and its merged state, the links, and a copy of those.
        preparation, data, links = model.preparation.update(data, old.weight, budget.less(4 * held))
        if not data.rows.size:  # None has passed the row filter.
            return model
        eps, prior = float(np.finfo(model.components.dtype).eps), old.with_scatter_of(links)
        if preparation.steps and (surplus := preparation.steps[-1].surplus) is not None:
            prior = without_scatter_of(prior, surplus, model.factors, eps)
        problem = Problem(
            data.source,
            Target(None if options.keeps_all else model.rank),
            model.centered,
            preparation.scale,
            preparation.factors(model.weights),
            options.tol,
            seed=options.seed,
            prior=prior,
            eps=eps,
        )
        if preparation is not model.preparation:
            # These are its state for the new rows and for all rows, and a copy of AᵀA with links.
            matrix = old.as_scatter() if old.root is None else old.root
            held = 2 * held + 2 * links.nbytes + matrix.nbytes
        del links
        budget = budget.less(held)
        if spare := _spare_components(old, model.rank, data.source.shape, budget):
            spectrum, plan = _stacked(problem, old, model.rank + spare, budget, what)
        else:
            spectrum, plan = decompose(problem, options.method, budget, what)
        result = model.from_spectrum(
            spectrum, problem, plan, data, preparation, model.weights, options, meter
        )
    keep_signs(result, model.components)
    if not result.diagnostics.converged:
        axes = np.nan_to_num(result.components * result.factors)
        cause = (
            "the model's state is not whole. A model that is first fitted with method='tsqr' or "
            "'gram', on more rows than columns, updates exactly"
        )
        if stale := " and ".join(preparation.staleness(axes, result.singular_values)):
            cause = f"what {stale} learnt from the first rows was kept. Fit all rows to renew it"
        warnings.warn(
            f"the updated singular values may be off by {result.diagnostics.error:.1e}, more than "
            f"tol={options.tol:g}, because {cause}",
            AccuracyWarning,
            stacklevel=3,
        )
    components = result.components.astype(model.components.dtype, copy=False)
    return replace(result, components=components, columns=model.columns)


def keep_signs(model: FitState, earlier: Array) -> None:
    """Flip components in place to agree with the ``earlier`` ones, so that scores do not flip."""
    shared = min(model.rank, len(earlier))
    overlap = np.nansum(earlier[:shared] * model.components[:shared], axis=1)
    model.components[:shared][overlap < 0] *= -1
    if model.rotation:
        model.rotation.mixing[:shared][overlap < 0] *= -1


def _old_moments(model: FitState) -> Moments:
    """Return the model's moments. Where they hold no AᵀA, its components stand in for a root."""
    moments, values = model.moments, model.singular_values
    if moments.scatter is not None or moments.root is not None:
        return moments
    root = np.nan_to_num(model.components) * values.astype(model.components.dtype)[:, None]
    inexact = 2 * model.diagnostics.error * values[-1] ** 2
    lost = min(values[-1] ** 2, model.remainder) + inexact + TINY
    return replace(moments, root=unscaled(root, model.factors, root.dtype), lost=float(lost))


def _spare_components(old: Moments, rank: int, shape: tuple[int, int], budget: Budget) -> int:
    """Return how many components past ``rank`` to keep by stacking: n for all, 0 to add to AᵀA."""
    m, n = shape
    if old.root is None or n <= max(EXACT_STATE, len(old.root)):
        return n if old.lost else 0
    if not old.lost and small_state(len(old.root) + m, n):
        return n
    if old.lost or n > LARGEST_SCATTER or 100 * n * n > budget.memory:
        return max(rank, SPARE_COMPONENTS)
    return 0


def _stacked(
    problem: Problem, old: Moments, most: int, budget: Budget, what: str
) -> tuple[Spectrum, Plan]:
    """Decompose the old root stacked with the new rows (Ross et al., 2008), keeping ``most``.

    ``problem.prior`` is ``old`` with the preparation's links. The new means take one more pass.
    """
    assert old.root is not None
    assert problem.prior is not None
    new = scan_columns(problem.source, budget, "means")
    refuse_new_columns(old, new)
    moments, link = replace(problem.prior, rounding=0.0).merge_columns(new)
    # About this point, the new rows' squares also make up for the move of the mean.
    point = (new.mean - link / np.sqrt(max(new.rows, 1))) * problem.center
    shift = Standardizer(point, np.broadcast_to(1.0, len(point)))
    rows = Transformed(problem.source, lambda block, _, columns: shift.take(columns).apply(block))
    old_rows = problem.prior.as_root().astype(problem.source.layout.dtype)
    old_rows[:, moments.empty] = np.nan
    # New anomalies lose a dimension for each row that links their normals to the old ones.
    full_rank = min(len(old.root) + new.rows, moments.shape[1])
    kept, factors = min(most, full_rank), problem.factors(moments)
    stack = Stacked([rows, DenseSource(old_rows)])
    inner = Problem(
        stack, Target(kept), weights=factors, tol=problem.tol, eps=problem.eps, updatable=False
    )
    found, plan = decompose(inner, "auto", budget.less(3 * old_rows.nbytes), what)
    values = found.values[: problem.target.rank or kept]
    lost = problem.prior.lost * float(np.max((factors / problem.factors(old).clip(1e-300)) ** 2))
    errors = found.errors[: len(values)] + np.sqrt(values**2 + lost) - values
    remainder = max(float(moments.sums_of_squares @ factors**2) - float(values @ values), 0)
    root = found.vectors[:kept] * found.values.astype(found.vectors.dtype)[:, None]
    lost += min(found.values[-1] ** 2, found.remainder) if kept < full_rank else 0
    moments = replace(moments, root=unscaled(root, factors, root.dtype), lost=lost)
    return Spectrum(values, errors, found.vectors, remainder, moments, found.passes + 1), plan
