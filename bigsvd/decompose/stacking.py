"""Updates a model whose state is a root of a few rows: its leading components, or all its rows.

The root is stacked on the new rows, and their leading components are kept (Ross et al., 2008).
Power steps find those, from the old components and a random sample of the new rows' span. Sparse
rows stay sparse. What is dropped goes into a sketch, from which the error is estimated.
"""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array, Source
from bigsvd.blocks.stack import Stacked
from bigsvd.blocks.views import Transformed
from bigsvd.decompose import dropped
from bigsvd.decompose.basis import orthonormal
from bigsvd.decompose.operator import Operator, merge_projections
from bigsvd.decompose.planning import Plan
from bigsvd.decompose.problem import FLOAT64, Estimate, Problem, Spectrum
from bigsvd.decompose.solving import decompose
from bigsvd.decompose.target import Target
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import caching
from bigsvd.execution.orientation import orient
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.statistics.columns import scan_columns
from bigsvd.statistics.gaps import refuse_new_columns
from bigsvd.statistics.moments import EPS, TINY, Moments
from bigsvd.statistics.standardize import Standardizer, unscaled

FRESH = 64
"""The most random directions that the new rows add to the old components."""
STEPS = 4


def has_room(old_rows: int, shape: tuple[int, int], most: int, memory: int) -> bool:
    """Say whether ``stacked`` can add rows of this ``shape``. If not, ``stacked_tightly`` may."""
    m, n = shape
    rows = _width(min(old_rows + m, n), old_rows + 1, most) + dropped.probe_count(n)
    return 120 * rows * n <= memory


def stacked(problem: Problem, most: int, budget: Budget, what: str) -> tuple[Spectrum, Plan]:
    """Return the spectrum of the prior's root and the source, with a root of ``most`` rows."""
    old, n = problem.prior, problem.source.shape[1]
    assert old is not None
    way = orient(problem.source, budget, "rows")
    source = way.open(budget)
    new, moments, link = _merged(old, source, budget)
    factors = np.where(moments.empty, 0, problem.factors(moments))
    top = np.vstack([old.as_root(), link * problem.center]) * factors
    full = min(len(top) - 1 + new.rows, moments.shape[1])
    width = _width(full, len(top), most)
    fixed = dropped.probes(n)
    rows = replace(problem, source=source, scale=False, weights=factors, prior=None)
    schedule = plan_sweep(source, cost := _cost(rows, width + len(fixed)), budget, what)
    random = np.random.default_rng([problem.seed, moments.rows])
    with caching(source, schedule) as cached:
        operator = Operator(replace(rows, source=cached), schedule, "update", new)
        mixed = operator.mixtures(len(fixed) + max(width - len(top), 0), random)
        start = np.vstack([top, mixed[len(fixed) :]])[:width]
        mixed = mixed[: len(fixed)] + random.standard_normal((len(fixed), len(top))) @ top
        rank, before = min(problem.target.rank or most, full), 0.0
        for _ in range(STEPS):
            basis = orthonormal(start, start[:0], random)
            triangle, image = _project(operator, top, np.vstack([basis, fixed]))
            start, vectors = _rotated(image[:width], rank)
            values = np.linalg.norm(start[:rank], axis=1)
            ritz = np.linalg.svd(triangle[:width, :width], compute_uv=False)[:rank]
            rise = values - np.maximum(ritz, before)
            if width == full or (rise <= problem.allowed(values)).all():
                break
            before = values
    root, errors = start[:most], np.full(rank, 10 * EPS * values[0])
    if old.lost or most < full:
        # The rows of the image after the basis's are those of what the basis leaves out.
        inside = np.linalg.lstsq(triangle[:width, :width].T, basis @ mixed.T, rcond=1e-14)[0].T
        cut = start[most:]
        mixed += random.standard_normal((len(fixed), len(cut))) @ cut - inside @ image[:width]
        sketch = np.stack([mixed, triangle[width:, width:].T @ image[width:] + fixed @ cut.T @ cut])
        sketch += 0 if old.dropped is None else old.dropped * factors
        errors += np.sqrt(values**2 + dropped.shortfalls(sketch, root, rank)) - values
        lost, stored = dropped.norm_of(sketch) + TINY, unscaled(sketch, factors, float)
        moments = replace(moments, lost=lost, dropped=stored)
    moments = replace(moments, root=unscaled(root, factors, float))
    remainder = _remainder(moments, factors, values)
    route, passes = ("compressed", FLOAT64, way, not moments.lost, False), operator.passes
    plan = Plan(*route, schedule, Estimate(cost, 0), rank, passes, schedule.memory, 0)
    return Spectrum(values, errors, vectors, remainder, moments, passes), plan


def stacked_tightly(
    problem: Problem, most: int, budget: Budget, what: str
) -> tuple[Spectrum, Plan]:
    """Do as ``stacked`` does in a sixth of its memory, by any method, with dense blocks.

    It keeps no sketch, so its error is the sum of each update's worst case.
    """
    old = problem.prior
    assert old is not None
    new, moments, link = _merged(old, problem.source, budget)
    # About this point, the new rows' squares also make up for the move of the mean.
    point = (new.mean - link / np.sqrt(max(new.rows, 1))) * problem.center
    shift = Standardizer(point, np.broadcast_to(1.0, len(point)))
    rows = Transformed(problem.source, lambda block, _, columns: shift.take(columns).apply(block))
    top = old.as_root().astype(problem.source.layout.dtype)
    top[:, moments.empty] = np.nan
    full, factors = min(len(top) + new.rows, moments.shape[1]), problem.factors(moments)
    stack, kept = Stacked([rows, DenseSource(top)]), min(most, full)
    inner = Problem(
        stack, Target(kept), weights=factors, tol=problem.tol, eps=problem.eps, updatable=False
    )
    found, plan = decompose(inner, "auto", budget.less(3 * top.nbytes), what)
    values = found.values[: problem.target.rank or kept]
    lost = old.lost * float(np.max((factors / problem.factors(old).clip(1e-300)) ** 2))
    errors = found.errors[: len(values)] + np.sqrt(values**2 + lost) - values
    root = found.vectors[:kept] * found.values.astype(found.vectors.dtype)[:, None]
    lost += min(found.values[-1] ** 2, found.remainder) if kept < full else 0
    moments = replace(moments, root=unscaled(root, factors, root.dtype), lost=lost)
    remainder = _remainder(moments, factors, values)
    return Spectrum(values, errors, found.vectors, remainder, moments, found.passes + 1), plan


def _merged(old: Moments, source: Source, budget: Budget) -> tuple[Moments, Moments, Array]:
    """Return the moments of the new rows, those of all the rows, and the link between the two."""
    new = scan_columns(source, budget, "means")
    refuse_new_columns(old, new)
    merged, link = replace(old, rounding=0.0).merge_columns(new)
    return new, merged, link


def _remainder(moments: Moments, factors: Array, values: Array) -> float:
    return max(float(moments.sums_of_squares @ factors**2) - float(values @ values), 0)


def _width(full_rank: int, old_rows: int, most: int) -> int:
    """Return how many vectors to iterate on."""
    return min(full_rank, max(most, old_rows) + min(FRESH, most))


def _project(operator: Operator, top: Array, vectors: Array) -> tuple[Array, Array]:
    """Do ``operator.project`` for its rows with those of ``top`` above them."""
    left, triangle = np.linalg.qr(top @ vectors.T)
    return merge_projections((triangle, left.T @ top), operator.project(vectors))


def _rotated(rows: Array, rank: int) -> tuple[Array, Array]:
    """Return orthogonal rows with the scatter of ``rows``, and the leading unit vectors."""
    unit = rows / (np.abs(rows).max() or 1)
    squares, turn = np.linalg.eigh(unit @ unit.T)
    if squares[-rank] > 1e-6 * squares[-1]:  # or else squaring has cost them too many digits
        rows = turn.T[::-1] @ rows
        return rows, rows[:rank] / np.linalg.norm(rows[:rank], axis=1, keepdims=True)
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    return vectors * values[:, None], vectors[:rank]


def _cost(problem: Problem, width: int) -> Cost:
    layout, size = problem.source.layout, 8 * width * problem.source.shape[1]
    return Cost(
        shared=7 * size,
        task=4 * size,
        row=width * 32 + (0 if layout.sparse else 18 * layout.shape[1]),
        strip=None if layout.sparse else 4 * width,
        copies=2.5 if layout.sparse else 0,
        driver=11 * size,
        passes=3,
        share=4 * width,
    )
