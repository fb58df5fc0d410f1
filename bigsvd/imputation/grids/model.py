"""The ordered model for series of maps and other wide matrices: kriging in space and time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.execution.job import blas_threads
from bigsvd.execution.resources import release_memory
from bigsvd.imputation.grids.background import Background, in_sea
from bigsvd.imputation.grids.boxes import Box, Sea
from bigsvd.imputation.grids.bridging import Bridging
from bigsvd.imputation.grids.covariance import Covariance, mean_square_change
from bigsvd.imputation.grids.fitting import MUST_GAIN, Tiling, choose, score_anew
from bigsvd.imputation.grids.solver import FEWEST_STEPS, System
from bigsvd.imputation.losses import did_best
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.ordered.model import MANY_COLUMNS, OrderedFit, OrderedModel, Task
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.profiling.units import Units

SOLVER_BYTES, PATTERN_BYTES = 72, 28
"""The memory for each cell of a box over its steps, and for each cell of a pattern in it."""
Solve = Callable[[Box, System], Array]


@dataclass(frozen=True, eq=False)
class Kriging(OrderedModel):
    """Its fields are those of a ``Tiling``, of ``Units``, a ``Background`` and a ``Covariance``."""

    columns: Array
    shape: Array
    wraps: Array
    sides: Array
    steps: Array
    """The tile and the halo."""
    sea_units: Array
    """Each cell's mean, scale, lowest and highest fill, and deviation, shape (5, s)."""
    level: Array
    scale: Array
    maps: Array
    persistence: Array
    means: Array
    fitted_rows: int
    """A flat level leaves the rows to show each cell's mean. Fewer than these take ``means``."""
    weights: Array
    stretch: Array
    iterations: int
    error_law: Array
    """See ``Trials.uncertainty``."""
    level_variance: Array
    """The variance of the level of a cell that was never seen, and 0 for others, shape (s,)."""
    step: float
    """The mean square of a cell's change from one step to the next, or NaN."""
    name = "kriging"
    needs_order = False

    @classmethod
    def suits(cls, task: Task) -> bool:
        return task.has_maps or len(task.unseen) > 0 or len(task.problem.counts) > MANY_COLUMNS

    @classmethod
    def fit(cls, task: Task) -> OrderedFit | None:
        """Fit it, or if the row model does as well, a model that only fills the empty rows."""
        with blas_threads(1):
            found = cls._fit(task) or Bridging.fit(task)
        release_memory()
        return found

    @classmethod
    def _fit(cls, task: Task) -> OrderedFit | None:
        if task.earlier:  # The trials would end as before, unless a better row model can now win.
            before, fitted = task.earlier
            if not (fitted and isinstance(fitted.model, cls)):
                return None
            new, old = (x.error(x.guess, None) for x in (task.row_score, before))
            if new > old * (1 - MUST_GAIN):
                return fitted
        if (found := choose(task)) is None:
            return None
        tiling, units, trial = found.tiling, found.units, found.trial
        model = cls(
            columns=tiling.sea.columns,
            shape=tiling.sea.shape,
            wraps=tiling.sea.wraps,
            sides=tiling.sides,
            steps=np.array([tiling.tile, tiling.halo]),
            sea_units=np.array([units.mean, units.scale, units.low, units.high, units.deviation]),
            **vars(trial.background),
            **vars(trial.covariance),
            means=found.means,
            fitted_rows=len(task.row_counts),
            iterations=trial.iterations,
            error_law=found.error_law,
            level_variance=found.level_variance,
            step=found.step,
        )
        # Each cell's mean is 0 with the hidden value in it, and this without.
        kept = np.searchsorted(task.problem.units.kept, units.kept[found.score.columns])
        baseline = -found.score.truth / (task.problem.counts[kept] - 1).clip(1)
        reason = did_best(len(found.score.truth))
        return OrderedFit(
            model,
            found.score,
            found.interpolated,
            reason,
            trial.iterations,
            1,
            found.decisive,
            baseline,
        )

    @property
    def tile(self) -> int:
        return int(self.steps[0])

    @property
    def halo(self) -> int:
        return int(self.steps[1])

    def units(self, row_units: Units) -> Units:
        return in_sea(row_units, self.columns, *self.sea_units)

    def scored(self, task: Task) -> OrderedFit | None:
        def fill(box: Box, values: Array) -> Array:
            return self._solved(box, values, self._mean, self._are_in_order(values))

        tiling = Tiling(self._sea, self.sides, self.tile, self.halo)
        with blas_threads(1):
            found = score_anew(task, tiling, self.units(task.problem.units), fill)
        return OrderedFit(self, *found, "", 0, 0) if found else None

    def expected(self, window: Window, row_model: GapModel) -> Array:
        return self._by_boxes(window, self._mean)

    def variance(self, window: Window, row_model: GapModel) -> Array:
        def solve(box: Box, system: System) -> Array:
            factor, power, _ = self.error_law.tolist()
            variance = factor * system.difficulty() ** power + system.pattern_variance()
            return np.asarray(variance * box.take(self.scale) ** 2 + box.take(self.level_variance))

        return self._by_boxes(window, solve)

    def draw(self, window: Window, row_model: GapModel, random: np.random.Generator) -> Array:
        def solve(box: Box, system: System) -> Array:
            errors = system.simulated_errors(self.iterations, random) * float(self.error_law[2])
            drawn = self._mean(box, system) + errors * box.take(self.scale)
            levels = random.standard_normal(box.own.shape) * np.sqrt(box.take(self.level_variance))
            return np.asarray(drawn + levels)

        return self._by_boxes(window, solve)

    def filling_bytes(self, rows: int, columns: int) -> int:
        box = SOLVER_BYTES * max(rows, FEWEST_STEPS) + PATTERN_BYTES * len(self.maps)
        held = self.stored_bytes()
        return (
            4 * rows * len(self.columns) + 12 * columns + box * self._sea.cells(self.sides) + held
        )

    def _mean(self, box: Box, system: System) -> Array:
        return self._background(system.steps).values(box, system.mean(self.iterations))

    def _by_boxes(self, window: Window, solve: Solve) -> Array:
        """Solve each box that has gaps, for each series in the window."""
        result = np.zeros(window.values.shape, np.float32)
        for rows in window.series:
            in_order = self._are_in_order(window.values[rows])
            for box in self._sea.boxes(self.sides):
                values = box.take(window.values[rows])
                if (np.isnan(values) & box.own).any():
                    box.put(self._solved(box, values, solve, in_order), result[rows])
        return result

    def _solved(self, box: Box, values: Array, solve: Solve, in_order: bool) -> Array:
        """Return what ``solve`` makes of a box's values. Rows out of order use space alone."""
        covariance = Covariance(self.weights, self.stretch)
        background = self._background(len(values))
        if not in_order:
            covariance, background = covariance.without_time(), background.without_time()
        return solve(
            box, System(background.field(box, values), covariance, background.patterns(box))
        )

    def _are_in_order(self, values: Array) -> bool:
        """Say whether neighbouring rows are nearly as alike as the fitted ones, or else are more
        alike than other pairs of these rows."""
        some = values.reshape(len(values), -1)[:, :: max(values.size // 200_000, 1)]
        step = mean_square_change([some], 0)
        if not step > (3 if len(some) < 6 else 1.5) * self.step:
            return True
        lags = np.unique(np.linspace(1, len(some) - 1, 8).astype(int))
        return bool(step < 0.75 * np.nanmean([mean_square_change([some], 0, x) for x in lags]))

    @cached_property
    def _sea(self) -> Sea:
        return Sea(self.columns, self.shape, self.wraps)

    def _background(self, rows: int) -> Background:
        return Background(
            self.means if rows < self.fitted_rows else self.level,
            self.scale,
            self.maps,
            self.persistence,
        )
