"""Decomposes a wide matrix A, shape (m, n), by sweeping blocks of its columns.

Each block has whole columns, so it can be standardised alone. A method is given Aᵀ, and so finds
the left vectors U. One more pass computes UᵀA, whose rows lie along the components.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, scaled_rows, sparse_moments, strips, times
from bigsvd.blocks.narrow import InStrips, in_strips
from bigsvd.blocks.packed import Packed
from bigsvd.blocks.source import Array, Block, regular_edges, spans
from bigsvd.blocks.views import View
from bigsvd.decompose.dropped import with_spare
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.errors import AccuracyError, BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.resources import format_bytes
from bigsvd.execution.sweep import stream
from bigsvd.statistics.columns import subtract_means
from bigsvd.statistics.moments import Moments, column_squares
from bigsvd.statistics.standardize import Standardizer, unscaled


class StandardizedRows(View):
    """Aᵀ, shape (n, m): the problem's transposed source, with each row standardised.

    Rows that stay sparse are not centred. Gaps and infinities stay where they are.
    """

    keeps_packed = True

    def __init__(self, problem: Problem, stay_sparse: bool) -> None:
        nnz = problem.source.layout.nnz if stay_sparse else None
        super().__init__(problem.source, dtype=problem.dtype, nnz=nnz)
        self.center, self.scale, self.weights = problem.center, problem.scale, problem.weights
        self.rescaled = bool(self.scale) or self.weights is not None
        self.copies = 1.25 + int(self.rescaled) + int(self.base.layout.sparse)

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, self.all_columns)
        if self.layout.sparse and not self.rescaled:
            return block
        return self.standardize(block, rows.start)[0]

    def standardize(self, block: Block, start: int) -> tuple[Block, Moments]:
        """Return a block of ``base`` standardised, and the moments of its rows."""
        dtype, m = self.layout.dtype, block.shape[1]
        if isinstance(block, Packed) and not block.by_columns:
            counts, mean, squares = block.line_moments()
            moments = Moments.of(m, np.where(counts, mean, np.nan), squares, counts=counts)
            table = self._standardizer(moments, start).apply(block.table.T.astype(float)).T
            table[np.isnan(table) & (counts == m)[:, None]] = 0  # No cell has that code.
            return replace(block, table=table.astype(dtype)), moments
        if self.layout.sparse:
            moments = Moments.of(m, *sparse_moments(block.T))
        else:
            block = dense(block)
            centred, moments = _centred_rows(block, dtype)
            block = centred if self.center else block.astype(dtype, copy=False)
        if not self.rescaled:
            return block, moments
        factors = self._standardizer(moments, start).factors
        if self.layout.sparse:
            return scaled_rows(block, factors), moments
        return np.multiply(block, factors.astype(dtype)[:, None], out=centred), moments

    def _standardizer(self, moments: Moments, start: int) -> Standardizer:
        weights = None if self.weights is None else self.weights[start:][: len(moments.shift)]
        return Standardizer.fit(moments, self.center, self.scale, weights)


def left_problem(problem: Problem, stay_sparse: bool, by_strips: bool, packed: bool) -> Problem:
    """Return the problem for the left vectors. The source of ``problem`` is already transposed.

    The flags say which blocks the method can take.
    """
    view = StandardizedRows(problem, stay_sparse)
    source = in_strips(view.base, packed, view) if by_strips else view
    plain = replace(problem, source=source, center=False, scale=False, weights=None)
    return replace(plain, center_rows=problem.center and view.layout.sparse)


def with_components(cost: Cost, left: Problem, count: int) -> Cost:
    """Return ``cost`` with one more pass, and with room for the ``count`` components it finds."""
    (n, m), size = left.source.shape, left.dtype.itemsize
    result = n * (count * size + 48)
    shared, driver = cost.shared + result + m * count * 16, result + n * count * size
    return replace(cost, shared=shared, driver=max(cost.driver, driver), passes=cost.passes + 1)


def plan_components(spectrum: Spectrum, left: Problem, budget: Budget) -> Schedule:
    """Plan the last pass anew for all of ``spectrum``, or raise with how much of it would fit."""
    squares = spectrum.values**2
    try:
        return plan_sweep(left.source, with_components(Cost(), left, len(squares)), budget)
    except BudgetError as refusal:
        needed = refusal.needed
    for count in range(len(squares), 0, -max(len(squares) // 50, 1)):
        with suppress(BudgetError):
            plan_sweep(left.source, with_components(Cost(), left, count), budget)
            break
    raise AccuracyError(
        f"the {count} components that fit in memory explain "
        f"{squares[:count].sum() / (squares.sum() + spectrum.remainder):.2%} of the variance; "
        f"the {len(squares)} that are needed take memory={format_bytes(needed)}"
    )


def components(spectrum: Spectrum, left: Problem, schedule: Schedule, count: int) -> Spectrum:
    """Return the spectrum of A, from that of Aᵀ, in one pass. Its root is UᵀA, shape (count, n)."""
    view, observed, height = left.source, ~spectrum.moments.empty, schedule.strip
    source, view = view.beneath() if isinstance(view, InStrips) else (cast(View, view).base, view)
    assert isinstance(view, StandardizedRows)
    n, vectors = view.shape[0], spectrum.vectors[:count]
    if left.center_rows:
        vectors = vectors - vectors.mean(axis=1, keepdims=True)
    u = np.ascontiguousarray(vectors[:, observed].T, view.layout.dtype)
    root, mean, squares = np.empty((u.shape[1], n), u.dtype), np.empty(n), np.empty(n)

    def times_u(block: Block, start: int) -> list[tuple[int, Array, Array, Array]]:
        """Return each strip's start, its columns of UᵀA as rows, and their means and squares."""
        parts = []
        for offset, strip in strips(block, height, packed=bool(observed.all())):
            if not observed.all():
                strip = strip[:, observed]
            rows, moments = view.standardize(strip, start + offset)
            product = np.concatenate([times(x, u) for _, x in strips(rows, height, left.compiled)])
            parts.append((start + offset, product, moments.mean, moments.squares))
        return parts

    def store(_: slice, parts: list[tuple[int, Array, Array, Array]]) -> None:
        for start, *part in parts:
            columns = slice(start, start + len(part[0]))
            root.T[columns], mean[columns], squares[columns] = part

    stream(source, schedule, times_u, store, title="components")
    empty, empty_rows = np.isnan(mean), len(observed) - len(u)
    root[:, empty] = mean[empty] = squares[empty] = 0
    moments = Moments.of(len(u), mean, squares, empty_rows=empty_rows, centered=view.center)
    moments = replace(moments, empty=empty, root=root)
    vectors = _unit_rows(root[: spectrum.rank], empty)
    return replace(spectrum, vectors=vectors, moments=moments, passes=spectrum.passes + 1)


def with_state(spectrum: Spectrum, problem: Problem, whole: bool) -> Spectrum:
    """Make the result of ``components`` like any other, with a root only if that is ``whole``."""
    moments, root = spectrum.moments, spectrum.moments.root
    assert root is not None
    rounding = np.finfo(root.dtype).eps ** 2 * moments.sums_of_squares
    moments = replace(moments, root=None, rounding=rounding)
    if not whole:
        return with_spare(replace(spectrum, moments=moments), root, problem)
    root = unscaled(root, problem.factors(moments), np.float64)
    return replace(spectrum, moments=replace(moments, root=root))


def _unit_rows(root: Array, empty: Array) -> Array:
    """Return orthonormal rows along those of ``root``, which are orthogonal but for rounding."""
    largest = np.maximum(root.max(axis=1), -root.min(axis=1))
    rows: Array = root / np.where(largest, largest, 1)[:, None]
    overlap = (rows @ rows.T).astype(np.float64)
    norms = np.sqrt(overlap.diagonal())
    if norms.all() and (np.abs(overlap / np.outer(norms, norms)).sum(axis=1) < 1.5).all():
        mixing = np.linalg.inv(np.linalg.cholesky(overlap)).astype(rows.dtype)
        for columns in spans(regular_edges(rows.shape[1], 16384)):
            rows[:, columns] = mixing @ rows[:, columns]
        return rows
    # Some rows belong to singular values of zero, and are only noise.
    from scipy.linalg import qr

    kept = ~empty if empty.any() else slice(None)
    rows[:, kept] = qr(rows[:, kept].T, mode="economic", overwrite_a=True)[0].T
    return rows


@np.errstate(invalid="ignore", over="ignore")
def _centred_rows(block: Array, dtype: np.dtype[Any]) -> tuple[Array, Moments]:
    """Return the rows less their means, and their moments. A row of gaps has a mean of NaN."""
    centred = buffers.empty_like(block, dtype)
    shift, rest = subtract_means(block.T, centred.T)
    if not (odd := ~np.isfinite(rest)).any() or np.isnan(block[odd]).all():
        squares = column_squares(centred.T).astype(np.float64)
        return centred, Moments.of(block.shape[1], shift + rest, squares)
    # Go by the columns that have values. The method's own sweep refuses any other gap.
    finite = np.isfinite(block)
    if finite.all():
        raise OverflowError
    centred, observed = block.astype(dtype), finite.any(axis=0)
    if not observed.any():
        return centred, Moments.of(0, np.zeros(len(block)), np.zeros(len(block)))
    inner, moments = _centred_rows(np.where(finite, block, 0)[:, observed], dtype)
    centred[:, observed] = np.where(finite[:, observed], inner, centred[:, observed])
    return centred, moments
