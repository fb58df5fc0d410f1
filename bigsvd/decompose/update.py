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
from bigsvd.blocks.source import Array
from bigsvd.decompose import dropped
from bigsvd.decompose.downdate import without_scatter_of
from bigsvd.decompose.planning import EXACT_STATE, small_state
from bigsvd.decompose.problem import Problem
from bigsvd.decompose.solving import decompose
from bigsvd.decompose.stacking import has_room, stacked, stacked_tightly
from bigsvd.decompose.state import FitState
from bigsvd.decompose.target import Target
from bigsvd.errors import AccuracyWarning, ParameterError
from bigsvd.execution.budget import Budget, Meter
from bigsvd.statistics.moments import Moments
from bigsvd.statistics.standardize import unscaled

Model = TypeVar("Model", bound=FitState)
LARGEST_SCATTER = 8192
"""With more columns, solving an n x n state at each update would take minutes."""
SPARE_COMPONENTS = 192
"""An update keeps this many more than the model shows, if they fit, to lose less each time."""


def updated(model: Model, data: Labelled, forget: float, budget: Budget) -> Model:
    """Return the model of the old rows, weighted by ``forget``, and the unprepared ``data``."""
    if not (isinstance(forget, Real) and 0 < float(forget) <= 1):
        raise ParameterError(f"forget={forget} should be above 0 and at most 1", "forget")
    if not data.source.shape[0]:
        return model
    old, options = _old_moments(model), replace(model.options, max_passes=None)
    most = _rows_to_keep(old, model.rank, data.source.shape[0], budget)
    shape = data.source.shape[0], model.columns.size
    roomy = not most or has_room(len(old.as_root()), shape, most, budget.memory)
    old = _with_first_loss(old, model, roomy).faded(forget)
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
        if most:
            spectrum, plan = (stacked if roomy else stacked_tightly)(problem, most, budget, what)
        else:
            spectrum, plan = decompose(problem, options.method, budget, what)
        result = model.from_spectrum(
            spectrum, problem, plan, data, preparation, model.weights, options, meter
        )
    keep_signs(result, model.components)
    # A model that has warned does so again only when its error reaches another power of ten.
    was, error = model.diagnostics, result.diagnostics.error
    if not result.diagnostics.converged and (
        was.converged or np.floor(np.log10(error)) > np.log10(was.error)
    ):
        cause = (
            "the model's state is not whole. It keeps more if the first fit has at most 256 rows, "
            "and all if that uses method='gram' on more rows than columns"
        )
        if stale := " and ".join(result.stale_steps):
            cause = f"what {stale} learnt from the first rows was kept. Fit all rows to renew it"
        warnings.warn(
            f"the updated singular values may be off by {error:.1e}, more than "
            f"tol={options.tol:g}, because {cause}",
            AccuracyWarning,
            stacklevel=3,
        )
    components = result.components.astype(model.components.dtype, copy=False)
    return replace(result, components=components, columns=model.columns)


def emptied(model: Model) -> Model:
    """Return a model of no rows, whose update has the rank, the steps and the signs of this one."""
    moments, n = model.moments, model.columns.size
    nothing = Moments.of(0, moments.mean, np.zeros(n), centered=model.centered)
    return replace(model, moments=replace(nothing, empty=moments.empty, root=np.empty((0, n))))


def scatter_fits(n: int, budget: Budget) -> bool:
    """Say whether updates can keep all of AᵀA for n columns."""
    return n <= EXACT_STATE or (n <= LARGEST_SCATTER and 100 * n * n <= budget.memory)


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
    lost = dropped.at_most(values[-1], values, model.remainder, float(np.finfo(root.dtype).eps))
    return replace(moments, root=unscaled(root, model.factors, root.dtype), lost=lost)


def _with_first_loss(moments: Moments, model: FitState, sketched: bool) -> Moments:
    """Allow for the worst that a state with no sketch may have dropped, or have got wrong."""
    error = model.diagnostics.error + float(np.finfo(model.components.dtype).eps)
    if moments.whole or (sketched and moments.dropped is not None):
        return moments
    if not sketched:
        inexact = 2 * min(error, model.options.tol) * float(model.singular_values[-1]) ** 2
        return replace(moments, lost=moments.lost + inexact, dropped=None)
    factors = np.nan_to_num(model.factors)
    root, random = moments.as_root() * factors, np.random.default_rng(moments.rows)
    sketch = dropped.worst_case(moments.lost, root, random)
    inexact = np.sqrt(2 * error) * root[: model.rank]
    sketch[0] += random.standard_normal((len(sketch[0]), len(inexact))) @ inexact
    return replace(moments, dropped=unscaled(sketch, factors, float))


def _rows_to_keep(old: Moments, rank: int, m: int, budget: Budget) -> int:
    """Return how many rows of a root to keep with m new rows: n for all, and 0 to add to AᵀA."""
    n = len(old.shift)
    if old.root is None or (n <= max(EXACT_STATE, len(old.root)) and old.whole):
        return 0
    if old.whole and small_state(len(old.root) + m, n):
        return n
    if old.whole and scatter_fits(n, budget):
        return 0
    room = min(EXACT_STATE**2, budget.memory // 400) // n
    return rank + max(min(SPARE_COMPONENTS, room), rank, dropped.SPARE)
