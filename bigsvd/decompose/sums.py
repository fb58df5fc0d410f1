"""Sums up batches of rows, so that a model can later let go of one without reading any rows.

A batch's *sums* are its ``Moments``. They take no more room than its rows, or than n x n numbers.
"""

import io
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.decompose import gram, tsqr
from bigsvd.decompose.planning import EXACT_STATE
from bigsvd.decompose.problem import FLOAT64, Problem
from bigsvd.decompose.state import FitState
from bigsvd.decompose.target import Target
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.models.stored import content_id
from bigsvd.prepare.step import Step
from bigsvd.statistics.moments import EPS, TINY, Moments, triangle

ROUNDING = 128 * EPS
"""The most rounding that subtraction may leave, as a share of a column's sum of squares."""
_STORED = ("rows", "empty_rows", "shift", "rest", "squares", "empty", "rounding", "scatter", "root")
"""The fields of ``Moments`` that a batch needs. These are stored names, and must never change."""


def adds_up(model: FitState) -> bool:
    """Say whether the model is the sum of its batches: its state is whole, and no step learns."""
    moments, steps = model.moments, model.preparation.steps
    whole = moments.whole and model.columns.size <= EXACT_STATE
    learns = bool(steps) and type(steps[-1]).update is not Step.update
    return (whole or moments.scatter is not None) and not learns


def sums_of(model: FitState, prepared: Labelled, budget: Budget) -> Moments:
    """Return the sums of some rows, in one pass, as exactly as the model holds its own."""
    problem = Problem(by_rows(prepared.source, budget), Target(1), model.centered)
    m, n = prepared.source.shape
    method = tsqr if m < n or model.moments.root is not None else gram
    title = f"summing up {prepared.name}"
    schedule = plan_sweep(problem.source, method.estimate(problem, 0).cost, budget, title)
    kernel = tsqr.root_of if method is tsqr else partial(gram.scatter_of, dtype=FLOAT64)
    with naming_cells(prepared):
        swept = sweep(problem.source, schedule, partial(kernel, height=schedule.strip), title=title)
    return problem.all_moments(swept)


def total_of(model: FitState, batches: Iterable[Moments]) -> Moments:
    """Add up the sums of ``batches``, in the form in which the model holds its own."""
    n, as_root = model.columns.size, model.moments.root is not None
    total = Moments.of(0, np.zeros(n), np.zeros(n), centered=model.centered)
    rows, scatter = [np.empty((0, n))], np.zeros((0, 0) if as_root else (n, n))
    for batch in batches:
        total, link = total.merge_columns(batch)
        if batch.scatter is None or as_root:
            rows.append(batch.as_root())
        else:
            scatter += batch.scatter
        rows.append(link[None] * model.centered)
        if sum(map(len, rows)) > 2 * n:
            rows = [triangle(*rows)]
    root = triangle(*rows) if len(rows) > 1 else rows[0]
    if as_root:
        return replace(total, root=root)
    scatter += root.T @ root
    rounding = np.maximum(total.rounding, EPS * scatter.diagonal())
    return replace(total, scatter=scatter, rounding=rounding)


def without(whole: Moments, batch: Moments) -> Moments | None:
    """Subtract the sums of some of its rows from ``whole``, or return None if digits would go.

    Each subtraction adds to a bound on the rounding. The bound passes ``ROUNDING`` after many of
    them, or at once if the batch dwarfed the rest. The others must then be added up afresh.
    """
    if not batch.rows:
        return replace(whole, empty_rows=whole.empty_rows - batch.empty_rows)
    rows, weight = whole.rows - batch.rows, whole.weight - batch.weight
    if whole.scatter is None or rows < 1 or weight < whole.weight / 4:
        return None
    step = (batch.shift - whole.shift) + (batch.rest - whole.rest)
    link = step * np.sqrt(batch.weight * whole.weight / weight)
    squares = whole.squares - batch.squares - link**2
    rounding = whole.rounding + batch.rounding + EPS * whole.sums_of_squares
    scatter = whole.scatter - batch.as_scatter() - np.outer(link, link * whole.centered)
    allowed = ROUNDING * scatter.diagonal() + TINY / EPS**2  # a constant column has only underflow
    exact = (rounding <= allowed) & (whole.squares <= 16 * squares)
    if not exact.all():
        return None
    return replace(
        whole,
        rows=rows,
        rest=whole.rest - step * (batch.weight / weight),
        squares=squares,
        empty_rows=whole.empty_rows - batch.empty_rows,
        fade=weight / rows,
        scatter=scatter,
        rounding=rounding,
    )


def encoded(sums: Moments, model: FitState, input_rows: int) -> bytes:
    """Return the sums as an ``.npz`` file, with the count of the input rows that they came from."""
    arrays: dict[str, Any] = {name: x for name in _STORED if (x := getattr(sums, name)) is not None}
    np.savez(file := io.BytesIO(), space=_space(model), input_rows=input_rows, **arrays)
    return file.getvalue()


def decoded(content: bytes, model: FitState) -> tuple[Moments, int] | None:
    """Return what ``encoded`` stored, or None if that was for other columns than the model's."""
    with np.load(io.BytesIO(content)) as file:
        arrays = {name: x if x.ndim else x.item() for name, x in file.items()}
    space, input_rows = arrays.pop("space"), arrays.pop("input_rows")
    sums = Moments(centered=model.centered, **arrays)
    return (sums, input_rows) if space == _space(model) else None


def _space(model: FitState) -> str:
    """Hash what the sums of a batch depend on, other than its rows."""
    steps = model.preparation.identity()
    return content_id(model.columns, model.centered, model.moments.empty, *steps)
