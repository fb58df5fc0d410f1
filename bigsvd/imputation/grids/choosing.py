"""Tries backgrounds for kriging on hidden cells, and measures the errors of the best."""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from bigsvd.blocks.source import Array
from bigsvd.imputation.grids.background import Background, persistence, smoothed
from bigsvd.imputation.grids.boxes import Sea
from bigsvd.imputation.grids.covariance import Covariance, fit_covariance, neighbour_correlation
from bigsvd.imputation.grids.factors import Factors
from bigsvd.imputation.grids.patches import Patch, scored_like_gaps
from bigsvd.imputation.grids.solver import System
from bigsvd.imputation.losses import LARGEST_MISS, rms
from bigsvd.imputation.profiling.screen import ROUNDING
from bigsvd.imputation.profiling.units import Units

ITERATIONS = (10, 20, 40, 80)
"""Trials take the second number. Stopping early saves time, and can even fill better."""
WORTHWHILE = 0.02
"""A costlier choice must lower the error by this share."""
RANKS = (4, 16)
LEAST_CORRELATION = 0.1
SIMULATED_CELLS = 2**18
"""Errors are simulated on further patches only until they have this many cells."""


def robust_error(misses: Array) -> float:
    return rms(misses.clip(-LARGEST_MISS, LARGEST_MISS))


@dataclass(frozen=True, eq=False)
class Trial:
    """One way to fill the patches, and how it did."""

    background: Background
    """As found from all the cells."""
    honest: list[Background]
    """As found for each patch without its hidden cells."""
    covariance: Covariance
    iterations: int
    leverage: Array | None
    """Where the background was not found anew: how far each cell's value pulls its own fill."""
    filled: list[Array]
    misses: Array
    """The fill minus the truth, at each scored cell."""
    keeps_background: bool = False
    """Whether the background is final. Otherwise a short series takes it from its own fills."""

    @property
    def error(self) -> float:
        return robust_error(self.misses)

    def beats(self, other: "Trial", gain: float = WORTHWHILE) -> bool:
        return self.error < other.error * (1 - gain)


@dataclass(frozen=True, eq=False)
class Trials:
    """The patches, with what is known of the sea that they come from."""

    patches: list[Patch]
    sea: Sea
    units: Units
    counts: Array
    """How often each cell of the sea was observed, shape (s,)."""
    timeless: bool
    """Whether the user said that the rows have no order."""

    @property
    def is_one_box(self) -> bool:
        return bool(self.patches[0].box.own.sum() == len(self.counts))

    def have_neighbours(self) -> bool:
        """Say whether cells are more like the next step, or the next cell, than like far ones."""
        fields = [patch.values for patch in self.patches]
        return len(fields[0]) < 3 or any(
            neighbour_correlation(fields, axis)
            > LEAST_CORRELATION + (neighbour_correlation(fields, axis, size // 2) if axis else 0)
            for axis, size in enumerate(fields[0].shape)
            if size > 1
        )

    def like_gaps(self, random: np.random.Generator) -> "Trials":
        """Return the trials with scored cells that are as hard to fill as the real gaps."""
        flat = self.flat()
        covariance = fit_covariance([flat.field(x.box, x.values) for x in self.patches])
        patches, hidden, real = [], list[Array](), list[Array]()
        for patch in self.patches:
            # A real gap's cell has been seen at some step, unless a land mask says that it is sea.
            emptied = patch.hidden.sum(axis=0) >= patch.box.take(self.counts)
            if self.counts.all() and (patch.hidden & ~emptied).any():
                patch = replace(patch, scored=patch.hidden & ~emptied)
            for found, values, cells in (
                (hidden, patch.shown, patch.scored),
                (real, patch.values, patch.wanted),
            ):
                found.append(
                    System(values, covariance, flat.patterns(patch.box)).difficulty()[cells]
                )
            patches.append(patch)
        return replace(self, patches=scored_like_gaps(patches, hidden, real, random))

    def flat(self) -> Background:
        """Return the background with one level and one scale, in the data's units, throughout."""
        mean, scale = self.units.mean.astype(float), self.units.scale.astype(float)
        level = np.average(mean, weights=self.counts)
        return Background.plain((level - mean) / scale, np.exp(np.log(scale).mean()) / scale)

    def with_own_means(self, scale: Array) -> Trial:
        """Try each cell's own mean as its level."""
        background, honest = Background.plain(np.zeros(len(scale)), scale), []
        for patch in self.patches:
            left = patch.box.take(self.counts) - patch.hidden.sum(axis=0)
            means = -np.sum(patch.values, axis=0, where=patch.hidden) / left.clip(1)
            # A cell whose every value is hidden takes the level of a neighbour.
            means = self._from_neighbours(patch, means, (left == 0) & patch.hidden.any(axis=0))
            level, cells = background.level.copy(), patch.box.positions >= 0
            level[patch.box.positions[cells]] = means[cells]
            honest.append(replace(background, level=level))
        return self.run(background, honest)

    def _from_neighbours(self, patch: Patch, means: Array, emptied: Array) -> Array:
        if not emptied.any():
            return means
        flat, unknown = self.flat(), emptied | ~(patch.box.take(self.counts) > 0)
        nearest = tuple(scipy.ndimage.distance_transform_edt(unknown, False, False, True))
        return np.where(
            emptied, flat.values(patch.box, flat.field(patch.box, means)[nearest]), means
        )

    def with_own_scales(self) -> Trial:
        scale = smoothed(self.sea, self.units.scale) / self.units.scale
        return self.with_own_means(scale)

    def with_components(self, plain: Trial, rank: int) -> Trial:
        """Try the principal components of an earlier trial's fills, if a patch is all the data."""
        honest = []
        for patch, filled in zip(self.patches, plain.filled, strict=True):
            rows = np.empty((len(filled), len(self.counts)), np.float32)
            patch.box.put(filled, rows)
            honest.append(Background.of_complete(rows, plain.background.scale, rank))
        return self.run(honest[0], honest)

    def with_factors(self, factors: Factors, rank: int) -> Trial:
        """Try the row model's leading factors, with scores that persist in time."""
        scores = []
        for patch, own in zip(self.patches, factors.honest, strict=True):
            field = own.field(patch.box, patch.shown)
            found = own.patterns(patch.box).scores(field, 1)[0][:, :rank]
            found[np.isnan(field).reshape(len(field), -1).all(axis=1)] = np.nan
            scores.append(found)
        background, *honest = (
            replace(x, maps=x.maps[:rank], persistence=persistence(scores))
            for x in (factors.background, *factors.honest)
        )
        return self.run(background, honest, factors.leverage(rank))

    def error_of_rows(self, factors: Factors) -> float:
        """Return the error of the row model alone, as ``error_in_rows`` measures it."""
        filled = []
        for patch, own in zip(self.patches, factors.honest, strict=True):
            patterns = own.patterns(patch.box)
            scores = patterns.scores(own.field(patch.box, patch.shown), 1)[0]
            filled.append(own.values(patch.box, patterns.field(scores)))
        return self.error_in_rows(
            self.misses(filled, factors.leverage(len(factors.background.maps)))
        )

    def error_in_rows(self, misses: Array) -> float:
        """Return the error in rows that still show a cell, the only ones that a row model fills."""
        shows = [
            np.array([np.isfinite(row).any() for row in x.shown])[np.nonzero(x.scored)[0]]
            for x in self.patches
        ]
        return robust_error(misses[flags] if (flags := np.concatenate(shows)).any() else misses)

    def run(
        self,
        background: Background,
        honest: list[Background] | None = None,
        leverage: Array | None = None,
    ) -> Trial:
        """Fit a covariance to what the background leaves, and fill the patches."""
        honest, residuals = honest or [background] * len(self.patches), []
        if self.timeless:
            background, *honest = (x.without_time() for x in (background, *honest))
        for patch, own in zip(self.patches, honest, strict=True):
            field, patterns = own.field(patch.box, patch.shown), own.patterns(patch.box)
            residuals.append(field - patterns.field(patterns.scores(field, 1)[0]))
        covariance = fit_covariance(residuals)
        covariance = covariance.without_time() if self.timeless else covariance
        del residuals
        unfilled = Trial(background, honest, covariance, 0, leverage, [], np.empty(0))
        return self.rerun(unfilled, ITERATIONS[1])

    def rerun(self, trial: Trial, iterations: int) -> Trial:
        """Fill the patches as ``trial`` does, but with this many iterations."""
        filled = [
            own.values(patch.box, self._system(trial, patch, own).mean(iterations))
            for patch, own in zip(self.patches, trial.honest, strict=True)
        ]
        misses = self.misses(filled, trial.leverage)
        return replace(trial, iterations=iterations, filled=filled, misses=misses)

    def with_best_iterations(self, trial: Trial, gain: float) -> Trial:
        """Halve or double the iterations, so that each doubling lowers the error by ``gain``."""
        fewer = self.rerun(trial, ITERATIONS[0])
        if not trial.beats(fewer, gain):
            return fewer
        more = self.rerun(trial, ITERATIONS[2])
        if more.beats(trial, max(3 * gain, 0.2)):  # A very smooth field is still far from settled.
            trial, more = more, self.rerun(more, ITERATIONS[3])
        return more if more.beats(trial, gain) else trial

    def uncertainty(self, trial: Trial, random: np.random.Generator) -> tuple[Array, Array]:
        """Return the standard error of each scored cell, and the three numbers of the *error law*.

        A fill's variance is ``factor * difficulty ** power`` and what it owes to the scores. The
        third number scales simulated errors to that variance.
        """
        parts, simulated = [], list[Array]()
        for patch, own in zip(self.patches, trial.honest, strict=True):
            system = self._system(trial, patch, own)
            if len(simulated) * patch.values.size < SIMULATED_CELLS:
                simulated.append(system.simulated_errors(trial.iterations, random)[patch.scored])
            found = system.difficulty(), system.pattern_variance()
            parts.append([*(x[patch.scored] for x in found), patch.at_scored(own.scale)])
        difficulty, owed, scale = np.concatenate(parts, axis=1, dtype=float)
        squares = (trial.misses / scale) ** 2 + 1e-20
        squares = squares.clip(max=np.quantile(squares, 0.995))
        laws = [
            (share * np.mean(squares / difficulty**power), power)
            for power in np.arange(0, 1.55, 0.1)
            for share in (1, 0.7, 0.4, 0.1)
        ]
        variances = (factor * difficulty**power + owed for factor, power in laws)
        factor, power = laws[np.argmin([np.mean(np.log(x) + squares / x) for x in variances])]
        std = np.sqrt(factor * difficulty**power + owed)
        errors = np.concatenate(simulated)
        return std * scale, np.array([factor, power, 1 / (rms(errors / std[: len(errors)]) or 1)])

    def _system(self, trial: Trial, patch: Patch, own: Background) -> System:
        return System(own.field(patch.box, patch.shown), trial.covariance, own.patterns(patch.box))

    def misses(self, filled: list[Array], leverage: Array | None = None) -> Array:
        """Return the fill minus the truth at each scored cell, given each patch filled."""
        low, high = self.units.limits
        parts = []
        for patch, values in zip(self.patches, filled, strict=True):
            least = patch.at_scored(low)
            if screen := self.units.screen:  # An inferred floor gives way to new cells below it.
                below = patch.values[patch.scored] < least - ROUNDING
                least = np.where(below & (patch.at_scored(screen.floored) > 0), -np.inf, least)
            guess = values[patch.scored].clip(least, patch.at_scored(high))
            # This is the miss of a regression that leaves the cell out.
            kept = 1 if leverage is None else 1 - patch.at_scored(leverage).clip(max=0.7)
            parts.append((guess - patch.values[patch.scored]) / kept)
        return np.concatenate(parts)
