"""Measures how new rows differ from those that a model was fitted on, and how models differ."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.products import Projected
from bigsvd.blocks.source import Array, Block
from bigsvd.blocks.views import View
from bigsvd.decompose.problem import FLOAT64
from bigsvd.decompose.state import FitState
from bigsvd.errors import InputError, NoRowsError
from bigsvd.execution.budget import Budget
from bigsvd.statistics.columns import scan_columns

NEGLIGIBLE = 1e-6
"""A residual under this share of the variance is rounding, and not worth a ratio."""
NEAR_EQUAL = 2.0
"""Components whose variances are within this factor of each other have no firm directions."""


@dataclass(frozen=True)
class Drift:
    """How a set of rows differs from the fitted ones. Each ratio is near 1 if they are alike."""

    rows: int
    mean_shift: float
    """The furthest that a column's mean has moved, in that column's deviations."""
    shifted_column: str
    variance_ratio: float
    """The rows' variance about their own mean, over the model's."""
    residual_ratio: float
    """Their mean squared distance from the components, over that of the fitted rows."""
    t2_ratio: float
    """Their mean Hotelling's T², over that of the fitted rows."""
    angle: float
    """Degrees between the rows and the components' span, by root mean square."""

    def summary(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Change:
    """How one component, counted from 1, differs from that of an earlier model."""

    component: int
    angle: float
    """Degrees from its predecessor."""
    nearest: int
    """The earlier component that it is closest to: another, if they have swapped."""


class _Distances(View):
    """The residual and Hotelling's T² of each of the prepared rows, shape (m, 2)."""

    def __init__(self, model: FitState, data: Labelled) -> None:
        self.variance = model.explained_variance
        projection = replace(model.scoring(np.sqrt(self.variance)), with_squares=True)
        scores = Projected(data.source, projection, FLOAT64, data.name)
        super().__init__(scores, shape=(data.rows.size, 2), column_edges=np.array([0, 2]))

    def read(self, rows: slice, columns: slice) -> Block:
        block = dense(self.base.read(rows, self.base.all_columns))
        return residuals_and_t2(block, self.variance)[:, columns]

    def footprint(self, rows: slice, columns: slice) -> int:
        everything = self.base.all_columns
        return self.base.footprint(rows, everything) + self.base.nbytes(rows, everything)


def residuals_and_t2(block: Array, variances: Array) -> Array:
    """Return both distances, shape (m, 2), from whitened scores projected ``with_squares``."""
    squares = block[:, :-1] ** 2
    residuals = np.sqrt((block[:, -1] - squares @ variances).clip(0))
    return np.column_stack([residuals, squares.sum(axis=1)])


def outliers(model: FitState, data: Labelled) -> Labelled:
    columns, name = Axis(2, np.array(["residual", "t2"])), f"outliers of {data.name}"
    return Labelled(_Distances(model, data), data.rows, columns, name, origin=data)


def measure(model: FitState, data: Labelled, budget: Budget) -> Drift:
    """Return the drift of the prepared rows ``data``, in two passes."""
    new = scan_columns(data.source, budget, "drift") if data.rows.size else None
    if new is None or not new.rows:
        raise NoRowsError(f"{data.name} has no observed cell")
    distances = scan_columns(_Distances(model, data), budget, "residuals")
    old, count = model.moments, new.rows
    weights = np.nan_to_num(model.factors) ** 2
    variance = float(old.deviations**2 @ weights) or 1.0
    # A column that never varied is measured against a typical one.
    units = old.deviations
    units = np.where(units > 0, units, np.median(units[units > 0]) if units.any() else 1)
    shifts = np.where(old.empty, 0, np.abs(new.mean - old.mean) / units)
    residual = float(distances.about_origin().sums_of_squares[0]) / count
    offsets = np.nan_to_num(new.mean - model.mean)
    total = float((new.squares / count + offsets**2) @ weights)
    floor, column = NEGLIGIBLE * variance, int(shifts.argmax())
    return Drift(
        rows=count,
        mean_shift=float(shifts[column]),
        shifted_column=model.columns.describe(column),
        variance_ratio=float(new.deviations**2 @ weights) / variance if count > 1 else 1.0,
        residual_ratio=(residual + floor) / (model.remainder / model.degrees_of_freedom + floor),
        t2_ratio=float(distances.mean[1]) / max(int(np.count_nonzero(model.singular_values)), 1),
        angle=float(np.degrees(np.arcsin(min(np.sqrt(residual / (total or 1)), 1)))),
    )


def changes(previous: FitState, model: FitState) -> list[Change]:
    """Compare each component with that of the same number in ``previous``, ignoring signs."""
    if previous.columns.size != model.columns.size:
        sizes = f"{previous.columns.size} and {model.columns.size}"
        raise InputError(f"the models have different numbers of columns: {sizes}")
    old, new = np.nan_to_num(previous.components), np.nan_to_num(model.components)
    nearest = np.abs(new @ old.T).argmax(axis=1)
    return [
        Change(i + 1, _degrees_between(a, b), int(nearest[i]) + 1)
        for i, (a, b) in enumerate(zip(old, new, strict=False))
    ]


def departures(previous: FitState, model: FitState) -> list[float]:
    """Return the degrees between each component and the earlier ones of about its variance.

    Near-equal components turn freely among themselves, so only leaving their span is a change.
    One that may be nearly equal to a component that was not kept has 0.
    """
    previous, model = previous.unrotated, model.unrotated
    old, new = np.nan_to_num(previous.components), np.nan_to_num(model.components)
    squares = previous.singular_values**2
    next_at_most, angles = min(squares[-1], previous.remainder), []
    for square, component in zip(squares, new, strict=False):
        alike = old[(squares <= NEAR_EQUAL * square) & (square <= NEAR_EQUAL * squares)]
        cosine = min(float(np.linalg.norm(alike @ component)), 1)
        is_apart = square > NEAR_EQUAL * next_at_most
        angles.append(float(np.degrees(np.arccos(cosine))) if is_apart else 0.0)
    return angles


def _degrees_between(a: Array, b: Array) -> float:
    # From the chord, since the cosine of a small angle rounds to 1.
    chord = min(np.linalg.norm(a - b), np.linalg.norm(a + b))
    return float(np.degrees(2 * np.arcsin(chord / 2)))
