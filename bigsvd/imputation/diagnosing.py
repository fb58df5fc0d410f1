"""Works out the figures that an imputation reports: its gaps, and its error on hidden cells."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.imputation.categories.category import groups_of
from bigsvd.imputation.filling import Filler
from bigsvd.imputation.imputer import HiddenCells
from bigsvd.imputation.ordered.model import OrderedFit
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.profiling.profile import Profile
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.training.train import Outcome
from bigsvd.imputation.training.validation import Score
from bigsvd.models.diagnostics import SHOWN, GapDiagnostics
from bigsvd.options.imputing import ORDERED_METHOD

SAVED_HIDDEN_CELLS = 5000


class Observed(NamedTuple):
    """A matrix, the profile of the columns that a model keeps, and any order of its rows."""

    data: Labelled
    profile: Profile
    order: Order | None


@dataclass(frozen=True, eq=False)
class Scored:
    """A filler, and how it did on hidden cells of an ``observed`` matrix."""

    observed: Observed
    filler: Filler
    mean: Array
    deviation: Array
    """Those of the fitted columns, shape (n,), with NaN for a column that was left out."""
    outcome: Outcome
    """The row model's fit, but with the score of ``ordered`` if there is one."""
    ordered: OrderedFit | None

    def diagnostics(self, land: Array | None = None) -> GapDiagnostics:
        """Gather the figures. The ``land`` of a lone map, shape (m, n), is not among its gaps."""
        (data, profile, _), outcome, ordered = self.observed, self.outcome, self.ordered
        rows, empty_rows = self._filled_rows()
        gaps, cells = self._count_gaps(rows, land)
        error, baseline_error, interpolation_error, hidden_cells = self._errors(rows)
        wild = self.filler.units.kept[profile.wild_counts > 0]
        return GapDiagnostics(
            method=ORDERED_METHOD if ordered else outcome.method,
            row_method=outcome.method if ordered else "",
            rank=self.filler.model.rank,
            rank_reason=outcome.reason,
            period=ordered.model.period if ordered else 0,
            iterations=ordered.rounds if ordered else outcome.fit.rounds,
            converged=outcome.fit.converged,
            error=error,
            baseline_error=baseline_error,
            interpolation_error=interpolation_error,
            hidden_cells=hidden_cells,
            gaps=gaps,
            gap_share=gaps / max(cells, 1),
            empty_rows=empty_rows,
            empty_columns=len(self.mean) - len(self._units.kept),
            wild_cells=int(profile.wild_counts.sum()),
            wild_columns=[data.columns.describe(int(j)) for j in wild[:SHOWN]],
            labels=data.rows.titles if data.rows.table else [],
            passes=outcome.passes,
            seconds=0,  # These two are measured around the whole of ``impute``.
            peak_memory=0,
        )

    def hidden_cells(self) -> HiddenCells:
        """Return some of the hidden numbers, and all the hidden indicators, in the data's units."""
        score, groups = self.outcome.score, self._groups
        numbers = score.of_numbers(groups)
        some = np.arange(0, len(numbers.truth), ceil(len(numbers.truth) / SAVED_HIDDEN_CELLS) or 1)
        cells = self._in_data_units(numbers.where(some))
        if groups is None:
            return cells
        indicators = score.where(groups[score.columns] >= 0)
        return replace(cells, of_categories=self._in_data_units(indicators))

    @property
    def _units(self) -> Units:
        """The units that the score is in."""
        return self.filler.filled_units if self.ordered else self.filler.units

    @property
    def _groups(self) -> Array | None:
        return groups_of(self.observed.data.columns, self.filler.units.kept)

    def _filled_rows(self) -> tuple[Array, int]:
        """Flag the user's rows whose gaps are filled, and count those that keep their gaps."""
        _, profile, order = self.observed
        rows = profile.row_counts >= self.filler.min_observed
        if order and self.ordered and self.filler.min_observed == 1:
            lengths = np.diff(order.starts, append=len(rows))
            rows |= np.repeat(np.broadcast_to(order.fills_empty, lengths.shape), lengths)
        present = order.is_present(slice(None)) if order else True
        return rows & present, int((~rows & present).sum())

    def _count_gaps(self, rows: Array, land: Array | None) -> tuple[int, int]:
        """Count the gaps that are filled in the flagged ``rows``, and all the cells there."""
        kept = self._units.kept
        cells = int(rows.sum()) * len(kept)
        if land is not None and land.ndim == 2:
            rows_with_cells = self.observed.profile.row_counts >= self.filler.min_observed
            cells -= int(land[rows_with_cells][:, kept].sum())
        return cells - int(self.observed.profile.row_counts[rows].sum(dtype=np.int64)), cells

    def _errors(self, rows: Array) -> tuple[float, float, float, int]:
        """Return the errors of the model, of column means and of interpolation, and their cells."""
        profile, ordered = self.observed.profile, self.ordered
        units, groups = self._units, self._groups
        score, weights = self.outcome.score.of_numbers(groups), None
        # Each column counts by its gaps. But tomorrow's ratings are like today's, and not like the
        # unrated cells, and a model with units of its own has already weighed its cells.
        if profile.extremes is None and units is self.filler.units:
            weights = (rows.sum() - profile.counts).clip(0)
        means = units.standardizer.apply(self.mean[units.kept])[score.columns]
        if ordered and ordered.baseline is not None and groups is None:
            means = ordered.baseline
        error, interpolation_error = score.error(score.guess, weights), np.nan
        if ordered:
            numbers = slice(None) if groups is None else groups[ordered.score.columns] < 0
            interpolation_error = score.error(ordered.interpolated[numbers], weights)
        if profile.extremes is not None and profile.extremes[0] == profile.extremes[1]:
            return np.nan, np.nan, interpolation_error, 0  # Clicks are all equal, so have no error.
        return error, score.error(means, weights), interpolation_error, len(score.truth)

    def _in_data_units(self, score: Score) -> HiddenCells:
        units = self._units.take(score.columns)
        truth, guess = (units.standardizer.invert(x) for x in (score.truth, score.guess))
        return HiddenCells(units.kept, truth, guess)
