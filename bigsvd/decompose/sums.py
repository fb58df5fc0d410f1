"""Sums up batches of rows, so that a model can later let go of one without reading any rows.

A batch's sums take about the room of its rows, or of n x n numbers if that is less.
"""

import io
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bigsvd.blocks.labels import Labelled, naming_cells
from bigsvd.decompose import gram, tsqr
from bigsvd.decompose.downdate import without_scatter_of
from bigsvd.decompose.planning import EXACT_STATE
from bigsvd.decompose.problem import FLOAT64, Problem
from bigsvd.decompose.state import FitState
from bigsvd.decompose.target import Target
from bigsvd.decompose.update import emptied
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.models.stored import content_id
from bigsvd.prepare.anomaly import Anomaly
from bigsvd.prepare.climatology import Climatology
from bigsvd.prepare.dates import POSITIONS
from bigsvd.prepare.detrend import Detrend
from bigsvd.prepare.preparation import Preparation
from bigsvd.prepare.step import Step
from bigsvd.statistics.moments import EPS, TINY, Moments, triangle

ROUNDING = 128 * EPS
"""The most rounding that subtraction may leave, as a share of a column's sum of squares."""
_STORED = ("rows", "empty_rows", "shift", "rest", "squares", "empty", "rounding", "scatter", "root")
"""The fields of ``Moments`` that a batch needs. These are stored names, and must never change."""
_SEASONAL = ("counts", "means", "times", "cross", "within")
"""The same for ``Climatology``."""
Model = TypeVar("Model", bound=FitState)


class Sums(NamedTuple):
    """The moments of a batch's prepared rows.

    With a ``seasonal_step``, those are its departures from its own ``climatology``.
    """

    moments: Moments
    climatology: Climatology | None = None

    def faded(self, weight: float) -> "Sums":
        if own := self.climatology:
            sums = {name: getattr(own, name) * weight for name in ("counts", "cross", "within")}
            own = replace(own, **sums)
        return Sums(self.moments.faded(weight), own)


def seasonal_step(model: FitState) -> Anomaly | None:
    """Return the model's last step, if that learns normals or a trend from sums that add up."""
    step = model.preparation.steps[-1] if model.preparation.steps else None
    if not isinstance(step, Anomaly) or step.state["shares"] is None:
        return None
    return None if step.state.get("clock") == POSITIONS else step


def adds_up(model: FitState) -> bool:
    """Say whether the model is the sum of its batches.

    Its state must be whole, and no step but a seasonal one may depend on which rows count.
    """
    moments, kinds = model.moments, [type(x) for x in _fixed_steps(model).steps]
    whole = moments.scatter is not None or (moments.whole and model.columns.size <= EXACT_STATE)
    fixed = all(x.update is Step.update and x.staleness is Step.staleness for x in kinds)
    return whole and fixed and not isinstance(model.options.features, int)


def sums_of(model: FitState, data: Labelled, budget: Budget) -> Sums:
    """Return the sums of some unprepared rows, as exactly as the model holds its own."""
    prepared, own = _fixed_steps(model).apply(data, budget), None
    if step := seasonal_step(model):
        own, prepared = step.own(prepared, budget)
    problem = Problem(by_rows(prepared.source, budget), Target(1), model.centered)
    m, n = prepared.source.shape
    if not m:  # none has passed a filter
        return Sums(emptied(model).moments, own)
    method = tsqr if m < n or model.moments.root is not None else gram
    title = f"summing up {prepared.name}"
    schedule = plan_sweep(problem.source, method.estimate(problem, 0).cost, budget, title)
    kernel = tsqr.root_of if method is tsqr else partial(gram.scatter_of, dtype=FLOAT64)
    with naming_cells(prepared):
        swept = sweep(problem.source, schedule, partial(kernel, height=schedule.strip), title=title)
    return Sums(problem.all_moments(swept), own)


def total_of(model: Model, batches: Iterable[Sums]) -> Model:
    """Return ``model`` with the state of ``batches``. An update then finds its components."""
    if (step := seasonal_step(model)) is None:
        return replace(model, moments=_added(model, (x.moments for x in batches)))
    merged = Climatology.zeros(step.period_count, model.columns.size)

    def linked(batch: Sums) -> Moments:
        assert batch.climatology is not None
        links = merged.links(batch.climatology)[0]
        merged.add(batch.climatology)
        return batch.moments.with_scatter_of(links)

    moments = _added(model, map(linked, batches))
    if isinstance(step, Detrend):
        trend = np.sqrt(merged.within + merged.between) * merged.slope
        moments = without_scatter_of(moments, trend, model.factors, EPS)
    merged.means[merged.counts == 0] = np.nan
    steps = (*model.preparation.steps[:-1], replace(step, state=step.state_for(merged)))
    return replace(model, moments=moments, preparation=replace(model.preparation, steps=steps))


def _added(model: FitState, batches: Iterable[Moments]) -> Moments:
    """Add up ``batches``, in the form in which the model holds its own moments."""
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


def encoded(sums: Sums, model: FitState, input_rows: int) -> bytes:
    """Return the sums as an ``.npz`` file, with the count of the input rows that they came from."""
    moments, own = sums
    arrays: dict[str, Any] = {k: x for k in _STORED if (x := getattr(moments, k)) is not None}
    if own:
        own = replace(own, means=own.means[own.counts > 0])
        arrays |= {f"seasonal_{name}": getattr(own, name) for name in _SEASONAL}
    np.savez(file := io.BytesIO(), space=_space(model), input_rows=input_rows, **arrays)
    return file.getvalue()


def decoded(content: bytes, model: FitState) -> tuple[Sums, int] | None:
    """Return what ``encoded`` stored, or None if that was for other columns than the model's."""
    with np.load(io.BytesIO(content)) as file:
        arrays = {name: x if x.ndim else x.item() for name, x in file.items()}
    if arrays.pop("space") != _space(model):
        return None
    input_rows, own = arrays.pop("input_rows"), None
    if seasonal_step(model):
        own = Climatology(**{name: arrays.pop(f"seasonal_{name}") for name in _SEASONAL})
        present, own.means = own.means, np.zeros((len(own.counts), model.columns.size))
        own.means[own.counts > 0] = present
    return Sums(Moments(centered=model.centered, **arrays), own), input_rows


def _fixed_steps(model: FitState) -> Preparation:
    """Return the model's preparation without its ``seasonal_step``."""
    steps = model.preparation.steps
    return replace(model.preparation, steps=steps[:-1] if seasonal_step(model) else steps)


def _space(model: FitState) -> str:
    """Hash what the sums of a batch depend on, other than its rows."""
    steps, step = _fixed_steps(model).identity(), seasonal_step(model)
    steps += [step.name, step.period] if step else []
    return content_id(model.columns, model.centered, model.moments.empty, *steps)
