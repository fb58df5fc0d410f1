"""Adds new rows to a decomposition, without reading the old ones."""

from __future__ import annotations

import warnings
from dataclasses import replace
from numbers import Real

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array
from bigsvd.blocks.stack import Stacked
from bigsvd.blocks.views import Shifted
from bigsvd.decompose.fitting import assemble
from bigsvd.decompose.model import Decomposition
from bigsvd.decompose.problem import Problem
from bigsvd.decompose.routes import EXACT_STATE, small_state
from bigsvd.decompose.solving import Solution, decompose
from bigsvd.decompose.target import Target
from bigsvd.errors import AccuracyWarning, ParameterError
from bigsvd.execution.budget import Budget, metered
from bigsvd.prepare.preparation import held_bytes
from bigsvd.statistics.columns import scan_columns
from bigsvd.statistics.gaps import refuse_new_columns
from bigsvd.statistics.moments import Moments

LARGEST_SCATTER = 8192
"""With more columns, solving an n x n state at each update would take minutes."""
SPARE_COMPONENTS = 16
"""A truncated state holds at least this many more than the model shows, to lose less each time."""


def updated(model: Decomposition, data: Labelled, forget: float, budget: Budget) -> Decomposition:
    if not (isinstance(forget, Real) and 0 < float(forget) <= 1):
        raise ParameterError(f"forget={forget} should be above 0 and at most 1", "forget")
    prior, options = _state(model).faded(forget), model.options
    if not data.source.shape[0]:
        return model
    data = replace(data, quantity=model.quantity or data.quantity)
    keeps_all = (options.rank, options.variance, options.error) == (None, None, None)
    job, held = f"updating the model with {data.name}", held_bytes(data.source.shape, options)
    with metered(budget) as meter, naming_cells(data):
        # The old and merged normals, their links and a copy of those.
        preparation, source, links = model.preparation.extended(
            data, prior.weight, budget.less(4 * held)
        )
        problem = Problem(
            source,
            Target(None if keeps_all else model.rank),
            model.centered,
            options.scale,
            model.weights,
            options.tol,
            seed=options.seed,
            prior=prior.with_scatter_of(links),
            eps=float(np.finfo(np.result_type(model.components)).eps),
        )
        if preparation is not model.preparation:
            # These are the normals of the new rows and of all rows, and a copy of the state.
            state = prior.as_scatter() if prior.root is None else prior.root
            held = 2 * held + 2 * links.nbytes + state.nbytes
        del links
        solution = _solved(problem, prior, model, budget.less(held), job)
        options = replace(options, max_passes=None)
        result = assemble(problem, solution, data, options, preparation, meter)
    shared = min(model.rank, result.rank)
    overlap = np.nansum(model.components[:shared] * result.components[:shared], axis=1)
    result.components[:shared][overlap < 0] *= -1
    if not solution.converged:
        warnings.warn(
            f"the updated singular values may be off by {result.diagnostics.error:.1e}, more than "
            f"tol={options.tol:g}, because the model's state is not whole. A model that is first "
            "fitted with method='tsqr' or 'gram', on more rows than columns, updates exactly",
            AccuracyWarning,
            stacklevel=3,
        )
    components = result.components.astype(model.components.dtype, copy=False)
    return replace(result, components=components, columns=model.columns)


def _solved(
    problem: Problem, prior: Moments, model: Decomposition, budget: Budget, job: str
) -> Solution:
    m, n = problem.source.shape
    if prior.root is not None and n > max(EXACT_STATE, len(prior.root)):
        if not prior.lost and small_state(len(prior.root) + m, n):
            return _stacked(problem, prior, model.rank, n, budget, job)
        if prior.lost or n > LARGEST_SCATTER or 100 * n * n > budget.memory:
            return _stacked(
                problem, prior, model.rank, max(model.rank, SPARE_COMPONENTS), budget, job
            )
    elif prior.lost:
        return _stacked(problem, prior, model.rank, n, budget, job)
    return decompose(problem, "tsqr" if model.options.method == "tsqr" else "gram", budget, job)


def _state(model: Decomposition) -> Moments:
    """The model's moments; where they hold no matrix, its components stand in for one."""
    moments, values = model.moments, model.singular_values
    if moments.scatter is not None or moments.root is not None:
        return moments
    root = np.nan_to_num(model.components) * values.astype(model.components.dtype)[:, None]
    inexact = 2 * model.diagnostics.error * values[-1] ** 2
    lost = min(values[-1] ** 2, model.remainder) + inexact + np.finfo(float).tiny
    return replace(moments, root=_unscaled(root, model.factors), lost=float(lost))


def _stacked(
    problem: Problem, prior: Moments, rank: int, spare: int, budget: Budget, job: str
) -> Solution:
    """Decompose the old state on top of the new rows (Ross et al., 2008), keeping spares.

    ``problem.prior`` is ``prior`` with the rows that make up for the move of any normals.
    """
    linked = problem.prior
    assert prior.root is not None
    assert linked is not None
    new = scan_columns(problem.source, budget, "means")
    refuse_new_columns(prior, new)
    moments, link = replace(linked, rounding=0.0).merge_columns(new)
    # About this point, the new rows' squares also make up for the move of the mean.
    shift = (new.mean - link / np.sqrt(max(new.rows, 1))) * problem.center
    old = linked.as_root().astype(problem.source.layout.dtype)
    old[:, moments.empty] = np.nan
    stack = Stacked([Shifted(problem.source, shift), DenseSource(old)])
    # New anomalies lose a dimension for each row that links their normals to the old ones.
    whole_rank = min(len(prior.root) + new.rows, problem.shape(moments)[1])
    kept = min(rank + spare, whole_rank)
    factors = problem.factors(moments)
    inner = Problem(
        stack, Target(kept), weights=factors, tol=problem.tol, eps=problem.eps, updatable=False
    )
    solution = decompose(inner, "auto", budget.less(3 * old.nbytes), job)
    whole = solution.spectrum
    values, vectors = whole.values, whole.vectors[:kept]
    rank = problem.target.rank or kept
    total = float(moments.sums_of_squares @ factors**2)
    rescaled = float(np.max((factors / problem.factors(prior).clip(1e-300)) ** 2))
    lost = prior.lost * rescaled
    remainder = max(total - float(values[:rank] @ values[:rank]), 0)
    errors = whole.errors[:rank] + np.sqrt(values[:rank] ** 2 + lost) - values[:rank]
    root = _unscaled(vectors * values.astype(vectors.dtype)[:, None], factors)
    cut = min(values[-1] ** 2, whole.remainder) if kept < whole_rank else 0
    moments = replace(moments, root=root, lost=lost + cut)
    spectrum = replace(
        whole, values=values[:rank], errors=errors, remainder=remainder, moments=moments
    )
    converged = bool((errors <= problem.allowed(values[:rank])).all())
    plan = replace(solution.plan, route=replace(solution.plan.route, wide=False))
    return Solution(spectrum, plan, solution.passes + 1, converged)


def _unscaled(root: Array, factors: Array) -> Array:
    return np.asarray(root / np.where(factors > 0, factors, 1).astype(root.dtype))
