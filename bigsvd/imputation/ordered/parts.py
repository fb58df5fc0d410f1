"""The fills that the ``temporal`` model blends."""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.ordered.autoregression import Autoregression
from bigsvd.imputation.ordered.completion import Completion
from bigsvd.imputation.ordered.interpolation import interpolated, shown_around
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.ordered.smoother import Smoother
from bigsvd.imputation.profiling.units import Units


class Part(IntEnum):
    """The columns of the blend's weights."""

    AUTOREGRESSION = 0
    ROW_MODEL = 1
    INTERPOLATION = 2
    SIMILAR_CYCLES = 3
    """An autoregression whose innovations are correlated between similar cycles."""
    SAME_PHASE = 4
    """Only the same column, at the same step of similar cycles."""


def by_row_model(window: Window, row_model: GapModel, otherwise: Array) -> Array:
    """Return the window filled by the row model, and by ``otherwise`` in its empty rows."""
    gaps = np.isnan(window.values)
    fills = np.where(gaps.all(axis=1, keepdims=True), otherwise, row_model.expected(window.values))
    return np.where(gaps, fills, window.values).astype(np.float32)


def by_own_past(window: Window) -> Array:
    """Return the window filled column by column: along curves if any is smooth, else by lines."""
    line = interpolated(window)
    if (model := Autoregression.of_each_column(window.values)) is None:
        return line
    completion = Completion(window.values, line, window.starts)
    completion.solve(model)
    return completion.filled


def by_same_phase(window: Window, similar: Smoother, start: Array) -> Array:
    """Refine the fills in ``start`` as ``similar`` does, but with no autoregression."""
    white = Autoregression.white(len(similar.scale))
    return replace(similar, dynamics=white).expected(window, start)


def bounded(filled: Array, window: Window, hidden: Array, units: Units) -> Array:
    """Return ``filled`` at the ``hidden`` cells, kept within the bounds as the user's fills are."""
    rows, columns = np.nonzero(hidden)
    values = units.to_values(filled[rows, columns], columns, (shown_around(window, units), rows))
    return units.standardizer.take(columns).apply(values)
