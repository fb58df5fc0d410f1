"""Finds the gaps that hidden cells cannot stand for, since no observed cell is like them.

A column may be *unpaired* with some others: it was never observed together with them.
Or it may have been seen only in rows unlike those of its gaps, such as at the end of a trend.
Or its tail may be so long that the few cells which decide its error are seldom among the hidden.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigsvd.blocks.arithmetic import observed
from bigsvd.blocks.source import Array
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.imputation.losses import rms
from bigsvd.imputation.model import GapModel, Problem, Sweeps
from bigsvd.imputation.rows.cautious import (
    REACH,
    Cautious,
    Shifts,
    Unpaired,
    blind_columns,
    out_of_reach,
)
from bigsvd.imputation.rows.marginals import shapes
from bigsvd.imputation.training.validation import Score

MOST_PRODUCTS, BYTES_PER_PAIR = 1e9, 96
"""The rows are thinned until comparing all pairs of columns takes about this many products."""
FEWEST_ROWS = 20
UNPAIRED_ROWS, UNPAIRED_SHARE = 10, 0.05
"""Unpaired columns share fewer rows than this, and than this share of what chance would give."""
MOST_SETS = 16
"""Columns that are unpaired with the same others share a fill. More such sets are merged."""
SHIFTED, FAR = 2, 3
"""Distances in deviations of the seen rows. Beyond the first, a column's regression is tested.
Beyond the second, a relation that held in the seen rows may still have bent."""
LONG_TAILED = 30
"""An excess kurtosis."""
SCORED_ROWS, LINKED_ROWS = 2000, 300


@dataclass(frozen=True, eq=False)
class BlindSpots:
    """What a sample showed of each kind."""

    unpaired: Unpaired
    shifts: Shifts
    levels: Array
    """The mean that a regression gives the gaps of each shifted column, or NaN, shape (t,)."""
    columns: Array
    """A mask of the columns that have any kind, shape (n,)."""
    rows: Array
    """Some of the rows with gaps in those columns."""
    unreached: Array
    """The share of each column's gaps that order does not help either, shape (n,)."""

    def wrapped(self, model: GapModel) -> GapModel:
        """Return ``model`` with the caution that it needs.

        A shift's variance is that of a regression. A model that was shrunk, or chosen on the seen
        rows, may not follow it so far, and then the difference is a further error.
        """
        shifts = self.shifts
        if len(shifts.shifted):
            gaps = np.isnan(self.rows[:, shifts.shifted])
            fills = np.where(gaps, model.expected(self.rows)[:, shifts.shifted], 0)
            lag = np.nan_to_num(self.levels - fills.sum(axis=0) / gaps.sum(axis=0).clip(1))
            variance = shifts.shift_variance + (shifts.shift_trust * lag) ** 2
            shifts = shifts._replace(shift_variance=variance)
            in_doubt = _is_in_doubt(shifts.shift_trust, variance + shifts.trend_variance)
            shifts = Shifts(*(x[in_doubt] for x in shifts))
        is_needed = len(self.unpaired.targets) or len(shifts.shifted)
        return Cautious(model, self.unpaired, shifts) if is_needed else model


class Unlinked(NamedTuple):
    """The gaps of a wide matrix whose column was never seen with any cell of their row."""

    share: float
    """Their share of all the gaps."""
    square: float
    """Their mean square error, given that their fills know nothing."""
    variance: float
    """The harmonic mean of the model's own variance, over all the gaps."""

    @classmethod
    def find(cls, sample: Array, model: GapModel) -> "Unlinked | None":
        """Look in a sample of columns. Pairs of rows are compared, as they are the fewer."""
        sample = sample[:: len(sample) // LINKED_ROWS + 1]
        sample = sample[~np.isnan(sample).all(axis=1)]
        seen = (sample == sample).astype(np.float32)
        counts, gaps = seen.sum(axis=1), (seen == 0) & (seen.sum(axis=0) >= 3)
        by_chance = np.outer(counts, counts) / seen.shape[1]
        linked = (seen @ seen.T > UNPAIRED_SHARE * by_chance) | (by_chance < UNPAIRED_ROWS)
        unlinked = gaps & (linked.astype(np.float32) @ seen == 0)
        if unlinked.sum() <= UNPAIRED_SHARE * gaps.sum():
            return None
        # A column's mean is uncertain too.
        square = 1 + rms(model.expected(sample)[unlinked]) ** 2 + 2 / seen.sum(axis=0).mean()
        variance = 1 / np.mean(1 / model.variance(sample)[gaps].clip(1e-12))
        return cls(float(unlinked.sum() / gaps.sum()), float(square), float(variance))

    def overall(self, score: Score) -> float:
        """Return the mean square error of all the gaps, given the ``score`` of the others."""
        usual = float(np.nan_to_num(score.error(score.guess, None), nan=1)) ** 2
        return max(usual, usual + self.share * (self.square - usual))

    def widened(self, score: Score, n: int) -> Score:
        """Return ``score`` with the error and the calibration that all the gaps call for."""
        square = self.overall(score)
        factor = np.sqrt(square / max(self.variance * score.calibration**2, 1e-12))
        return score._replace(std=score.std / max(factor, 1), least_squares=np.full(n, square))


def squared_errors(model: GapModel, rows: Array, columns: Array) -> Array:
    """Return the mean variance of the fills of ``rows`` in the flagged ``columns``, and else 0."""
    rows = _with_gaps(rows, columns)
    gaps = np.isnan(rows) & columns
    squares = np.where(gaps, model.variance(rows), 0) if len(rows) else gaps
    return np.asarray(squares.sum(axis=0) / gaps.sum(axis=0).clip(1))


def _with_gaps(sample: Array, columns: Array) -> Array:
    """Return some of the rows that have a gap in the flagged ``columns``, and any cell at all."""
    gaps = np.isnan(sample)
    rows = np.flatnonzero(gaps[:, columns].any(axis=1) & ~gaps.all(axis=1))
    return sample[rows[:: len(rows) // SCORED_ROWS + 1]]


def find_blind_spots(problem: Problem, sample: Array) -> BlindSpots | None:
    """Look for each kind in a sample. If it shows unpaired columns, one pass confirms them."""
    n, has_gaps = sample.shape[1], np.isnan(sample).any()
    if not has_gaps or BYTES_PER_PAIR * n * n > problem.budget.memory:
        return None
    sample = sample[:: int(np.ceil(len(sample) / max(MOST_PRODUCTS / n**2, 1000)))]
    sample = sample[~np.isnan(sample).all(axis=1)]
    if len(sample) < FEWEST_ROWS:
        return None
    unpaired = _find_unpaired(problem, sample)
    shifts, levels = _find_shifts(sample, problem.groups)
    columns = blind_columns(unpaired, shifts)
    # The sample's rows may be far apart, so a gap must also be well inside a run of them.
    reach = max(REACH * len(sample) // problem.source.shape[0], FEWEST_ROWS)
    unreached = (
        columns * out_of_reach(sample, reach).sum(axis=0) / np.isnan(sample).sum(axis=0).clip(1)
    )
    columns |= (shapes(sample)[2] > LONG_TAILED) & (problem.groups is None or problem.groups < 0)
    rows = _with_gaps(sample, columns)
    return BlindSpots(unpaired, shifts, levels, columns, rows, unreached) if len(rows) else None


def _find_unpaired(problem: Problem, sample: Array) -> Unpaired:
    def together(block: Array, start: int = 0) -> Array:
        seen = (block == block).astype(np.float32)
        return np.asarray(seen.T @ seen, float)

    counts = together(sample)
    by_chance = np.outer(counts.diagonal(), counts.diagonal()) / len(sample)
    few = np.minimum(UNPAIRED_ROWS, UNPAIRED_SHARE * by_chance)
    apart = (counts < few) & (by_chance > 3 + 2 * np.log(len(counts)))  # Not by chance.
    if apart.any() and len(sample) < problem.source.shape[0]:
        cost = Cost(task=3 * counts.nbytes, row=8 * len(counts), strip=4096)
        schedule = plan_sweep(problem.source, cost, problem.budget, "pairing columns")
        sweeps = Sweeps(problem, problem.source, schedule, "pairing columns")
        apart &= sweeps.sum(together) < UNPAIRED_ROWS
    columns = np.flatnonzero(apart.any(axis=1))
    patterns, sets = np.unique(apart[columns], axis=0, return_inverse=True)
    # The patterns are sorted, so neighbours, which are merged, are alike.
    sets = sets.ravel() * min(len(patterns), MOST_SETS) // max(len(patterns), 1)
    targets = np.zeros((min(len(patterns), MOST_SETS), len(counts)), bool)
    targets[sets, columns] = True
    return Unpaired(targets, targets @ apart)


def _find_shifts(sample: Array, groups: Array | None) -> tuple[Shifts, Array]:
    """Compare each column's rows with gaps to its other rows. Row j of each matrix is about j.

    The second result is ``BlindSpots.levels``.
    """
    (mask, values), n = observed(sample), sample.shape[1]
    seen = mask.T @ mask
    unseen, sums = mask.sum(axis=0) - seen, mask.T @ values
    origin = sums / seen.clip(1)
    squares = mask.T @ values**2
    variance = squares / seen.clip(1) - origin**2
    step = (values.sum(axis=0) - sums) / unseen.clip(1) - origin
    gaps = len(sample) - seen.diagonal()
    usable = (np.minimum(seen, unseen) >= FEWEST_ROWS) & (variance > 1e-6)
    usable &= (seen > seen.diagonal()[:, None] / 2) & (unseen > gaps[:, None] / 2)
    numeric = np.ones(n, bool) if groups is None else groups < 0
    weight = usable * numeric / variance.clip(1e-6)
    step = np.where(weight > 0, step, 0)

    def judged(j: int) -> tuple[float, float, float, float]:
        has, others = mask[:, j] > 0, weight[j] > 0
        unit = np.sqrt(weight[j, others])
        x, direction = (sample[:, others] - origin[j, others]) * unit, step[j, others] * unit
        x = np.where(np.isnan(x), np.where(has[:, None], 0, direction), x)
        return _extrapolation(x, values[:, j], has, direction, is_shifted[j])

    # One extreme cell among the rows with gaps is no shift.
    among_gaps = ((values**2).sum(axis=0) - squares) / unseen.clip(1) - (origin + step) ** 2
    is_shifted = ((step**2 * weight > SHIFTED**2) & (step**2 > among_gaps / 2)).sum(axis=1) > 0
    place = np.arange(len(sample)) / len(sample) - 0.5
    middle = place @ mask / seen.diagonal().clip(1)
    span = place**2 @ mask / seen.diagonal().clip(1) - middle**2
    is_brief = (span < 1 / 48) & (np.minimum(seen.diagonal(), gaps) >= FEWEST_ROWS)
    found = {j: judged(j) for j in np.flatnonzero((is_shifted | is_brief) & numeric).tolist()}
    trust, variance, drift, levels = np.reshape(list(found.values()), (-1, 4)).T
    kept = _is_in_doubt(trust, variance + drift) | (abs(levels) > 1)
    shifted, figures = np.array(list(found), int)[kept], (x[kept] for x in (trust, variance, drift))
    return Shifts(shifted, origin[shifted], step[shifted], weight[shifted], *figures), levels[kept]


def _is_in_doubt(trust: Array, variance: Array) -> Array:
    return np.asarray((trust < 0.9) | (variance > 0.25))


def _extrapolation(
    x: Array, y: Array, seen: Array, direction: Array, is_shifted: bool
) -> tuple[float, float, float, float]:
    """Judge how well a regression of y on x, in the ``seen`` rows, carries over to the others.

    Return the trust in it, the two variances of ``Shifts``, and its mean in those rows, to which
    ``direction`` leads.
    """
    inside, y, outside = x[seen], y[seen], x[~seen][:: (~seen).sum() // SCORED_ROWS + 1]
    guess, leverage, misses = _ridge(inside, y, outside)
    noise, size = float(np.mean(misses**2)), float(np.mean(guess**2))
    moved = rms(outside.ravel()) ** 2  # The column may have moved as far as the others did.
    if not is_shifted or max(size, moved / SHIFTED**2) < 1:  # Its fills stay among its cells.
        return 1.0, 0.0, _drift_variance(seen, misses), np.nan
    # A back-test: fit the seen rows that are furthest from the gaps, and predict the nearest.
    far, near = np.split(np.argsort(inside @ direction), [len(y) * 3 // 5])
    tested, near_leverage, own = _ridge(inside[far], y[far], inside[near])
    usual = np.mean(own**2) + 1e-12
    excess = np.mean((tested - y[near]) ** 2) / usual - 1 - 3 * np.sqrt(8 / len(y))
    # Rows that wander together are worth fewer than their number, which the back-test shows.
    uncertainty = noise * leverage * max(excess / near_leverage, 1)
    # A bend too slight to see among the seen rows grows with the square of the distance.
    bend = noise * (max(size - FAR**2, 0) / 10) ** 2
    trust = float(np.clip(1 - 2 * (uncertainty + bend) / max(size, 1e-12), 0, 1))
    variance = trust**2 * uncertainty + (1 - trust) ** 2 * max(size, moved)
    variance += max(size - FAR**2, moved - FAR**2, 0) / 10
    drift = _drift_variance(seen, trust * misses + (1 - trust) * (y - y.mean()))
    return trust, variance, drift, float(guess.mean())


def _ridge(x: Array, y: Array, new: Array) -> tuple[Array, float, Array]:
    """Return the predictions for ``new``, their mean leverage, and each row's miss if left out."""
    centre, mean = x.mean(axis=0), y.mean()
    x, new, penalty = x - centre, new - centre, max(x.shape[1] / 10, 1)
    if x.shape[1] > len(x) + len(new):  # A rotation changes nothing, and empties most columns.
        x, new = np.split(np.transpose(np.linalg.qr(np.vstack([x, new]).T, mode="r")), [len(x)])
    inverse = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
    slopes = inverse @ (x.T @ (y - mean))
    own, leverage = (((z @ inverse) * z).sum(axis=1) + 1 / len(x) for z in (x, new))
    misses = (y - mean - x @ slopes) / (1 - own).clip(0.05)
    return new @ slopes + mean, float(leverage.mean()), misses


def _drift_variance(seen: Array, misses: Array) -> float:
    """Return how far ``misses``, in the ``seen`` rows, may drift by the time of the other rows.

    That is nothing unless those rows are a brief stretch, over which the misses clearly move. Then
    it is the mean square of their line in time, or of a random walk that moves as they do.
    """
    rows = np.flatnonzero(seen)
    time, distances = rows - rows.mean(), np.flatnonzero(~seen) - rows.mean()
    if np.mean(distances**2) < SHIFTED**2 * np.mean(time**2):
        return 0.0
    slope = time @ misses / (time @ time)
    is_clear = slope**2 * (time @ time) > 16 * np.mean((misses - slope * time) ** 2)
    slow = np.var([part.mean() for part in np.array_split(misses, 4)])
    # Over a span, a random walk varies by a sixth of the square of the distance that it goes.
    walk = 6 * slow * np.mean(np.abs(distances)) / np.ptp(rows) * (slow > 0.4 * misses.var())
    return float(walk or is_clear * slope**2 * np.mean(distances**2))
