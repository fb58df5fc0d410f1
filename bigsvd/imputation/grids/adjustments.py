"""What ``impute`` takes out before a model sees the data, and puts back: land, and the seasons."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import Transformed, View
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import inherited_options, using
from bigsvd.imputation.categories.category import groups_of
from bigsvd.imputation.filling import Kind
from bigsvd.imputation.views import Viewer
from bigsvd.matrix import Matrix
from bigsvd.models.stored import Arrays
from bigsvd.options.fitting import FitOptions
from bigsvd.prepare.anomaly import Anomaly
from bigsvd.statistics.gaps import refuse_infinities

HALF_WEIGHT = 0.35
"""A fill with this error, in column deviations, counts as half a cell in the normals."""


@dataclass(frozen=True, eq=False)
class Adjustments:
    """The land mask and the seasonal normals of an imputer. It may have neither."""

    land: Array | None = None
    """Flags of the columns that are never filled, (n,), or of the cells of a lone map, (m, n)."""
    anomaly: Anomaly | None = None
    limits: Array | None = None
    """With normals, the lowest and the highest fill of each column, shape (2, n)."""

    def __bool__(self) -> bool:
        return self.land is not None or self.anomaly is not None

    def for_new_rows(self) -> Adjustments:
        """Return it without the mask of a lone map, which says nothing of other rows."""
        return replace(self, land=None) if self.land is not None and self.land.ndim == 2 else self

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        """Return the data as the model sees it: anomalies, with gaps on all the land."""
        if self.land is not None:
            data = replace(data, source=Transformed(data.source, partial(_off_land, self.land)))
        return self.anomaly.apply(data, budget) if self.anomaly else data

    def undone(self, view: Viewer, data: Labelled, budget: Budget) -> Viewer:
        """Turn the views of the adjusted data into views of ``data`` itself."""
        return partial(self._undone, view, data, budget.local()) if self else view

    def _undone(
        self, view: Viewer, data: Labelled, budget: Budget, kind: Kind, seed: int
    ) -> Matrix:
        result = view(kind, seed).data
        if self.anomaly and kind in ("filled", "draw"):
            result = self.anomaly.invert(result, budget) or result
        source = _WithObserved(result.source, data, kind, self.land, self.limits)
        with using(inherited_options(budget.options)):
            return Matrix(replace(result, source=source))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Return the attributes and the arrays that ``restored`` takes."""
        arrays: Arrays = {} if self.land is None else {"land": (("adjusted_column",), self.land)}
        if self.anomaly is None or self.limits is None:
            return {}, arrays
        arrays["normals"] = ("period", "adjusted_column"), self.anomaly.state["normals"]
        arrays["limits"] = ("end", "adjusted_column"), self.limits
        return {"anomaly": self.anomaly.setting}, arrays

    @classmethod
    def restored(cls, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> Adjustments:
        anomaly = None
        if period := attrs.get("anomaly"):
            anomaly = Anomaly("anomaly", period, FitOptions(), {"normals": arrays["normals"]})
        return cls(arrays.get("land"), anomaly, arrays.get("limits"))


def normals_from_fills(
    step: Anomaly, view: Viewer, data: Labelled, error: float, budget: Budget
) -> Anomaly:
    """Fit the normals to the observed cells and to first fills, which have this ``error``.

    Means of the observed cells alone would print the pattern of the gaps on every year. But poor
    fills would bias the normals, so a fill counts for less as its error grows.
    """
    weight = float(1 / (1 + (np.nan_to_num(error) / HALF_WEIGHT) ** 4))
    ones = replace(data, source=Transformed(data.source, lambda block, *_: dense(block) * 0 + 1))
    fills = Transformed(view("filled", 0).data.source, lambda block, *_: weight * block)
    # The step skips rows with no value at all, so both means must leave the same cells empty.
    weights = Transformed(view("mask", 0).data.source, lambda x, *_: np.where(x, weight, np.nan))

    def means(source: Source, own: Labelled) -> Array:
        fitted, _ = step.fit(replace(data, source=_WithObserved(source, own, "filled")), budget)
        return np.asarray(fitted.state["normals"])

    normals, total = means(fills, data), means(weights, ones)
    np.divide(normals, total, out=normals, where=total > 0)
    if (groups := groups_of(data.columns, np.arange(data.columns.size))) is not None:
        normals[:, groups >= 0] *= 0  # The indicators of a table's categories stay as they are.
    return replace(step, state={"normals": normals})


def _cut(land: Array, rows: slice, columns: slice) -> Array:
    return land[rows, columns] if land.ndim == 2 else land[columns]


def _off_land(land: Array, block: Block, rows: slice, columns: slice) -> Array:
    return np.where(_cut(land, rows, columns), np.nan, block)


class _WithObserved(View):
    """A ``result`` with no fill on land or beyond the limits, and with the data's own cells."""

    def __init__(
        self,
        result: Source,
        data: Labelled,
        kind: Kind,
        land: Array | None = None,
        limits: Array | None = None,
    ) -> None:
        super().__init__(result)
        self.data, self.name, self.kind = data.source, data.name, kind
        self.land, self.limits = land, limits

    def read(self, rows: slice, columns: slice) -> Block:
        block = np.array(self.base.read(rows, columns))
        holds_values = self.kind in ("filled", "draw")
        own = dense(self.data.read(rows, columns), self.data.layout.absent_missing)
        refuse_infinities(own, rows.start, columns.start, self.name)
        if self.limits is not None and holds_values:
            np.clip(block, *self.limits[:, columns], out=block)
        if self.land is not None:
            on_land = 0 if self.kind == "mask" else np.nan
            np.copyto(block, on_land, where=_cut(self.land, rows, columns))
        np.copyto(block, own if holds_values else 0, where=~np.isnan(own))
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        return super().footprint(rows, columns) + self.data.footprint(rows, columns)
