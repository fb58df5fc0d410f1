"""A stationary covariance in time and space, and its fit to a field with gaps.

It is a sum of products, each of one shape in time and one Gaussian in space, with weights that are
not negative. Such sums come close to the exponential, Matérn and Gaussian covariances, with or
without noise, and let large features last longer or shorter than small ones. The weights are
fitted to the mean squares of first and second differences, which generalise the variogram.

A *field* has shape (steps, *space), with NaN at the gaps. Space may have any number of axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from bigsvd.blocks.source import Array

CORRELATIONS = np.array([0, *np.exp(-1 / np.array([1, 2, 4, 8, 16, 64, 1024]))])
"""The shapes in time: autoregressions with these correlations, then Gaussians of ``DURATIONS``."""
DURATIONS = np.array([1.0, 2, 4, 8])
WIDTHS = np.array([0, *(2 ** np.arange(-1, 7.5, 0.5))])
"""The deviations of the Gaussians in space, in cells of the axis that is smoothest."""
SPACE_LAGS, TIME_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64), (1, 2, 4, 8)
FEWEST_PAIRS = 30
LINE_CELLS, LONGEST_STRIDE = 125_000, 8
"""Neighbouring lines of a map tell much the same, so lines are skipped down to this many values."""
RIDGE = 0.2
"""The penalty on the weights, which spreads them over shapes that fit about equally well."""
LEAST_NOISE = 1e-5
"""White noise of this share of the variance keeps the systems solvable in float32."""

Difference = tuple[int, int]
"""The order of a difference, from 0 to 2, and its lag."""


@dataclass(frozen=True, eq=False)
class Covariance:
    weights: Array
    """The variance of each product, shape (shapes in time, widths)."""
    stretch: Array
    """The widths' factor along each axis of space, from 1 down to 0 if its cells are unrelated."""

    def spectrum(self, shape: Sequence[int]) -> Array:
        """Return the variance of each coefficient of a field's orthonormal cosine transform."""
        used = self.weights.any(axis=0)
        space = np.ones((used.sum(), 1), np.float32)
        for stretch, size in zip(self.stretch, shape[1:], strict=True):
            along = _gaussian_spectra(WIDTHS[used] * stretch, size).astype(np.float32)
            space = (space[:, :, None] * along[:, None]).reshape(len(space), -1)
        rough = autoregression_spectra(CORRELATIONS, shape[0])
        in_time = np.vstack([rough, _gaussian_spectra(DURATIONS, shape[0])])
        in_time = (in_time.T @ self.weights[:, used]).astype(np.float32)
        return np.asarray((in_time @ space).reshape(shape))

    def without_time(self) -> "Covariance":
        """Return the same covariance within a step, and none between steps."""
        weights = np.zeros_like(self.weights)
        weights[0] = self.weights.sum(axis=0)
        return Covariance(weights, self.stretch)


def autoregression_spectra(correlations: Array, steps: int) -> Array:
    """Return the spectra of first-order autoregressions of unit variance, shape (any, steps)."""
    rho = correlations[:, None]
    return np.asarray((1 - rho**2) / (1 - 2 * rho * _cosines(steps) + rho**2))


def mean_square_change(fields: Sequence[Array], axis: int, lag: int = 1) -> float:
    """Return the mean square difference of cells ``lag`` apart, or NaN if too few are observed."""
    square, count = _mean_square([_difference(x, axis, (1, lag)) for x in fields])
    return float(square) if count >= FEWEST_PAIRS else np.nan


def neighbour_correlation(fields: Sequence[Array], axis: int, lag: int = 1) -> float:
    """Return the correlation of such cells in fields of mean zero, or else 0."""
    change = mean_square_change(fields, axis, lag)
    return float(np.nan_to_num(1 - change / (2 * _mean_square(fields)[0] + 1e-30)))


def fit_covariance(fields: Sequence[Array]) -> Covariance:
    """Fit the covariance to fields of mean zero, by least squares of the relative misfits."""
    lines = [_lines(fields, axis) for axis in range(1, fields[0].ndim)]
    stretch = _find_stretch(lines)
    in_space = [(0, (0, 0))] + [
        (int(axis), (order, lag))
        for axis in np.flatnonzero(stretch)
        for order, lags in ((1, SPACE_LAGS), (2, (1, 2, 4, 8)))
        for lag in lags
    ]
    designs, squares, counts = [], list[float](), []
    for in_time in [(0, 0), *((1, lag) for lag in TIME_LAGS), (2, 1)]:
        changes = [[_difference(x, 0, in_time) for x in along] for along in lines]
        for axis, across in in_space:
            square, count = _mean_square([_difference(x, axis + 1, across) for x in changes[axis]])
            if count >= FEWEST_PAIRS or not squares:
                widths = WIDTHS * (stretch[axis] if across[0] else 0)
                space = _expected_square(across, _gaussian_correlations(widths, across[1]))
                time = _expected_square(in_time, _time_correlations(in_time[1]))
                designs.append(np.outer(time, space).ravel())
                squares.append(square)
                # Near pairs overlap, so that differences over long lags are the fewest in effect.
                counts.append(min(count, 1e4) / max(across[1], 1) / max(in_time[1], 1))
    target = np.array(squares).clip(max(squares) * LEAST_NOISE + 1e-12)
    trust = np.sqrt(counts)
    design = np.array(designs) * (trust / target)[:, None]
    norms = np.linalg.norm(design, axis=0).clip(1e-30)
    system = np.vstack([design / norms, RIDGE * np.eye(len(norms))])
    weights = (
        scipy.optimize.nnls(system, np.pad(trust, (0, len(norms))), maxiter=100_000)[0] / norms
    )
    weights = weights.reshape(-1, len(WIDTHS))
    weights[0, 0] += LEAST_NOISE * target[0]
    return Covariance(weights, stretch)


def _lines(fields: Sequence[Array], axis: int) -> Sequence[Array]:
    """Return enough of the fields' lines along one axis of space, at every step."""
    others = [i for i in range(1, fields[0].ndim) if i != axis]
    if not others:
        return fields
    across = max(others, key=lambda i: fields[0].shape[i])
    seen = sum(np.count_nonzero(~np.isnan(x)) for x in fields)
    stride = min(round(seen / LINE_CELLS), LONGEST_STRIDE, fields[0].shape[across] // 16)
    return [x.take(range(0, x.shape[across], max(stride, 1)), across) for x in fields]


def _find_stretch(lines: list[Sequence[Array]]) -> Array:
    """Compare the axes: along the smoothest, how many cells differ as two neighbours of each do?"""
    stretch, curves = np.zeros(len(lines)), dict[int, Array]()
    for axis, fields in enumerate(lines):
        variance = _mean_square(fields)[0]
        lagged = ([_difference(x, axis + 1, (1, lag)) for x in fields] for lag in SPACE_LAGS)
        curve = [square for square, count in map(_mean_square, lagged) if count >= FEWEST_PAIRS]
        if curve and curve[0] < 1.9 * variance:  # Unrelated cells would give twice the variance.
            curves[axis] = np.maximum.accumulate(curve)
    best = min(curves.values(), key=lambda curve: curve[:2].mean(), default=np.zeros(1))
    for axis, own in curves.items():
        lag = min(len(own), 2)  # At the second lag, noise counts for less.
        stretch[axis] = min(lag / np.interp(own[lag - 1], best, SPACE_LAGS[: len(best)]), 1)
    return stretch


def _difference(field: Array, axis: int, difference: Difference) -> Array:
    order, lag = difference
    before = (slice(None),) * axis
    for _ in range(order):
        field = field[*before, lag:] - field[*before, :-lag]
    return field


def _mean_square(fields: Sequence[Array]) -> tuple[float, int]:
    """Return the mean square of the observed cells, and their number."""
    squares = [float(np.fmax(np.square(field), 0).sum()) for field in fields]
    count = sum(field.size - np.count_nonzero(np.isnan(field)) for field in fields)
    return sum(squares) / max(count, 1), int(count)


def _expected_square(difference: Difference, correlations: Array) -> Array:
    """Return the variance of a difference, from the correlations at 0, 1 and 2 times its lag."""
    return np.asarray(correlations @ [(1, 0, 0), (2, -2, 0), (6, -8, 2)][difference[0]])


def _time_correlations(lag: int) -> Array:
    rough = CORRELATIONS[:, None] ** (lag * np.arange(3))
    return np.vstack([rough, _gaussian_correlations(DURATIONS, lag)])


def _gaussian_correlations(widths: Array, lag: int) -> Array:
    """Return the correlations of the Gaussian's discrete form (Lindeberg, 1990), shape (any, 3)."""
    return np.asarray(
        scipy.special.ive(lag * np.arange(3), widths[:, None] ** 2)
        / scipy.special.ive(0, widths[:, None] ** 2)
    )


def _gaussian_spectra(widths: Array, size: int) -> Array:
    squares = widths[:, None] ** 2
    # The floor keeps products of these from being subnormal numbers, which are slow.
    return np.asarray(
        (np.exp(squares * (_cosines(size) - 1)) / scipy.special.ive(0, squares)).clip(1e-11)
    )


def _cosines(size: int) -> Array:
    """Return the cosine of each frequency of a cosine transform of this size."""
    return np.cos(np.pi * np.arange(size) / size)
