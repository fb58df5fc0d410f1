"""The ``temporal`` model: a vector autoregression, blended with other fills where they add to it.

Its recipe and blend are chosen on hidden cells of a sample. Then it is fitted again with none
hidden: in memory if the sample was the whole matrix, and otherwise in two sweeps.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import refusal
from bigsvd.imputation.losses import did_best
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.ordered import finishing, screening
from bigsvd.imputation.ordered.autoregression import NEAR, Autoregression
from bigsvd.imputation.ordered.blending import class_factors, classes
from bigsvd.imputation.ordered.checking import rows_in_order
from bigsvd.imputation.ordered.interpolation import Gaps, interpolated
from bigsvd.imputation.ordered.model import MANY_COLUMNS, OrderedFit, OrderedModel, Task
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.ordered.parts import Part, bounded, by_row_model, by_same_phase
from bigsvd.imputation.ordered.sampling import Series
from bigsvd.imputation.ordered.smoother import Smoother
from bigsvd.imputation.ordered.trials import Trials, least_memory
from bigsvd.imputation.training.validation import Score

ROUNDS = 2
"""The rounds of the last fit."""
STRETCH_ROWS, STRETCH_CYCLES = 256, 16
"""The least that each stretch of the sample holds."""
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Temporal(OrderedModel):
    """A smoother, and how its fills are blended with the other parts."""

    smoother: Smoother
    similar: Smoother
    """The smoother of the two parts that compare cycles. Without those, it is not used."""
    weights: Array
    """Shape (classes, parts). See ``blending`` and ``Part``."""
    factors: Array
    """Shape (classes,). They turn the smoother's standard errors into the blend's."""
    reach: int
    """The halo."""
    height: int
    """The tile."""
    dated: bool
    """Whether the mean cycle's phase counts from a fixed date."""
    name = "temporal"
    shares_blind_spots = True

    @classmethod
    def suits(cls, task: Task) -> bool:
        return task.problem.source.shape[1] <= MANY_COLUMNS and not task.problem.wide

    @classmethod
    def fit(cls, task: Task) -> OrderedFit | None:
        problem, (m, n) = task.problem, task.problem.source.shape
        series = task.series
        if not task.forced and screening.is_exact_without_order(task):
            return None
        if (needed := least_memory(m, n)) > problem.budget.memory:
            error = refusal("the temporal model", needed, problem.budget)
            if task.forced:
                raise error
            if screening.is_plainly_series(series, problem):
                log.warning("each row is filled alone, since %s", error)
            return None
        with blas_threads(1):  # Two trials run at once instead.
            signs = screening.find_signs(series, problem)
            # Only order can fill an empty row, so a sure order stays even if it gains nothing else.
            is_sure = task.order.known or signs.is_strong
            kept = task.forced or (is_sure and series.has_rows_to_fill)
            if not kept and signs.is_faint:
                return None
            return cls._chosen(task, series, signs, kept)

    @classmethod
    def _chosen(
        cls, task: Task, series: Series, signs: screening.Signs, kept: bool
    ) -> OrderedFit | None:
        """Run the trials, and finish the winner if it helps or must be ``kept``."""
        problem, options, budget = task.problem, task.problem.options, task.problem.budget
        period, in_doubt = signs.period, not (task.order.known or signs.is_strong)
        shortest = max(STRETCH_CYCLES * period, STRETCH_ROWS)
        sample = series.sample_of_every_column(series.sample_rows(budget), shortest, budget)
        trials, window = Trials.of(task, sample, period), sample.window
        best = trials.best_smoother(period)
        similar = trials.similar_cycles(best, period)
        parts = trials.parts(best, similar)
        weights = trials.blend(parts)
        guess = (parts * weights[trials.kinds, : parts.shape[1]]).sum(axis=1)
        if not (kept or trials.beats_row_model(guess, in_doubt)):
            return None
        std = trials.std(best)
        factors = class_factors(guess - trials.truth, std, trials.kinds)
        score = Score(trials.columns, trials.truth, guess, std * factors[trials.kinds])

        similar = similar if weights[:, Part.SIMILAR_CYCLES :].any() else None
        form, compared = best.recipe.form, period if similar else 0
        halo, tile = finishing.halo_and_tile(window, form.lags[-1], compared, budget.memory)
        rounds = min(ROUNDS, options.max_iter or ROUNDS)
        if whole := len(window.values) == problem.source.shape[0]:
            smoother, _ = Smoother.fitted(
                window, trials.starts[0], best.recipe, rounds, options.seed
            )
        else:
            smoother = finishing.swept(series, problem, best.smoothers[0], form, tile, rounds)
        cycles = similar.smoothers[0] if similar else smoother
        model = cls(smoother, cycles, weights, factors, halo, tile, window.dated)
        reason = "" if kept else did_best(len(guess))
        line, passes = parts[:, Part.INTERPOLATION], 1 if whole else 1 + rounds
        return OrderedFit(model, score, line, reason, rounds, passes)

    def scored(self, task: Task) -> OrderedFit | None:
        """Score it as it fills: by the row model wherever the rows do not confirm their order."""
        problem, row_model, found = task.problem, task.row_model, []
        series = task.series
        sample = series.sample(series.sample_rows(problem.budget), self.tile, problem.budget)
        with blas_threads(1):
            in_order = self.confirms_order(sample.window, row_model, task.order.known)[:, None]
            if not in_order.any():
                return None
            for hidden in sample.hidden_masks(self.period, problem.options.seed, problem.groups):
                window = sample.window.without(hidden)
                fills = np.where(
                    in_order, self.expected(window, row_model), row_model.expected(window.values)
                )
                at_hidden = sample.window.values[hidden], interpolated(window)[hidden]
                guess = bounded(fills, window, hidden, problem.units)
                found.append((np.nonzero(hidden)[1], guess, *at_hidden))
        columns, guess, truth, line = map(np.concatenate, zip(*found, strict=True))
        # Standard errors keep their calibration, so the score has no need of them.
        return OrderedFit(self, Score(columns, truth, guess, np.zeros(len(truth))), line, "", 0, 1)

    @property
    def tile(self) -> int:
        return self.height

    @property
    def halo(self) -> int:
        return self.reach

    @property
    def period(self) -> int:
        lags, cycle = self.smoother.dynamics.lags, len(self.smoother.cycle)
        by_lags = int(lags[-2]) if len(lags) > NEAR else 0  # They end at the period plus 1.
        return self.similar.similar or by_lags or (cycle if cycle > 1 else 0)

    def expected(self, window: Window, row_model: GapModel) -> Array:
        if window.new and not (window.dated and self.dated):
            window = self.smoother.in_phase(window)
        filled, used = self.smoother.expected(window), self.weights.sum(axis=0) > 0
        if not used[1:].any():
            return filled
        gaps = Gaps.of(window)
        parts: dict[Part, Callable[[], Array]] = {
            Part.ROW_MODEL: lambda: by_row_model(window, row_model, filled)[gaps.cells],
            Part.INTERPOLATION: lambda: gaps.interpolated(window.values),
            Part.SIMILAR_CYCLES: lambda: self.similar.expected(window, filled)[gaps.cells],
            Part.SAME_PHASE: lambda: by_same_phase(window, self.similar, filled)[gaps.cells],
        }
        kinds, own = classes(gaps), filled[gaps.cells]
        steps = (self.weights[kinds, x] * (fill() - own) for x, fill in parts.items() if used[x])
        filled[gaps.cells] = own + sum(steps)
        return filled

    def variance(self, window: Window, row_model: GapModel) -> Array:
        variance = self.smoother.variance(window, self.expected(window, row_model))
        return np.asarray(variance * self._factors(window) ** 2)

    def draw(self, window: Window, row_model: GapModel, random: np.random.Generator) -> Array:
        fills = self.expected(window, row_model)
        return self.smoother.draw(window, fills, self._factors(window), random)

    def confirms_order(self, window: Window, row_model: GapModel, known: bool) -> Array:
        return rows_in_order(self, window, row_model, known)

    def filling_bytes(self, rows: int, columns: int) -> int:
        weights = self.stored_bytes()
        return finishing.BYTES_PER_CELL * rows * columns + 3 * weights

    def arrays(self) -> dict[str, Array]:
        return _flattened(self, "")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Temporal:
        model: Temporal = _rebuilt(cls, arrays, "")
        return model

    def _factors(self, window: Window) -> Array:
        gaps, factors = Gaps.of(window), np.zeros(window.values.shape, np.float32)
        factors[gaps.cells] = self.factors[classes(gaps)]
        return factors


_NESTED = {kind.__name__: kind for kind in (Smoother, Autoregression)}


def _flattened(value: Any, prefix: str) -> dict[str, Array]:
    """Return a dataclass's arrays. Those of a field that is one too are named after both."""
    arrays: dict[str, Array] = {}
    for field in fields(value):
        x, name = getattr(value, field.name), prefix + field.name
        arrays |= _flattened(x, f"{name}_") if field.type in _NESTED else {name: np.asarray(x)}
    return arrays


def _rebuilt(kind: Any, arrays: Mapping[str, Array], prefix: str) -> Any:
    """Undo ``_flattened``."""
    values = []
    for field in fields(kind):
        name = prefix + field.name
        if field.type in _NESTED:
            values.append(_rebuilt(_NESTED[str(field.type)], arrays, f"{name}_"))
        else:
            values.append(arrays[name] if arrays[name].ndim else arrays[name].item())
    return kind(*values)
