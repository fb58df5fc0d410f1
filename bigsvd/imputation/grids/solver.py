"""Kriging: the mean of a Gaussian field's gaps, given its observed cells.

The field is a stationary part plus a few *patterns*, such as empirical orthogonal functions, whose
scores follow autoregressions in time. The cosine transform makes the stationary part's precision
diagonal, and the patterns change it by a small system at each frequency (Woodbury's identity).
Conjugate gradients then minimise the field's energy over its gaps. Their preconditioner adds
corrections on ever coarser grids (Bramble, Pasciak and Xu, 1990), so that large gaps take few more
iterations than small ones.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import Any

import numpy as np
import scipy

from bigsvd.blocks.source import Array
from bigsvd.imputation.conjugate_gradients import conjugate_gradients
from bigsvd.imputation.grids.covariance import Covariance, autoregression_spectra

STIFFNESS = 0.1
"""How strongly observed cells hold back a coarse correction. It only sets the iterations needed."""
MOST_LEVELS = 9
FEWEST_STEPS = 4
"""A shorter field is padded with gaps, since the transform mirrors it at its ends."""
DENSE_AXIS, DENSE_STEPS = 256, 100
"""Up to these lengths in space and time, dense products are faster than sparse ones."""


@dataclass(frozen=True, eq=False)
class Patterns:
    """The k patterns of a field. Each has a score of unit variance at each step."""

    maps: Array
    """Shape (k, *space), float32."""
    persistence: Array
    """The correlation of each score with its value one step before, shape (k,)."""

    def scores(self, field: Array, noise: float) -> tuple[Array, Array]:
        """Return the scores' means and variances, each (steps, k), if the rest is white ``noise``.

        It joins a Kalman filter that runs forward to one that runs backward.
        """
        values, rho = field.reshape(len(field), -1), self.persistence
        if not len(rho):
            return np.empty((len(field), 0)), np.empty((len(field), 0))
        maps, identity = self.maps.reshape(len(rho), values.shape[1]), np.eye(len(rho))
        seen = (maps[:, ~np.isnan(row)] for row in values)
        grams = np.array([x @ x.T for x in seen], float) / noise
        rights = (np.nan_to_num(values) @ maps.T).astype(float) / noise
        precisions, evidence = grams - identity, rights.copy()  # Both filters count the prior.
        for steps in (range(len(values)), reversed(range(len(values)))):
            precision, right = identity, np.zeros(len(rho))
            for step in steps:
                precisions[step] += precision
                evidence[step] += right
                covariance = np.linalg.inv(precision + grams[step])
                mean = rho * (covariance @ (right + rights[step]))
                precision = np.linalg.inv(rho[:, None] * covariance * rho + np.diag(1 - rho**2))
                right = precision @ mean
        covariances = np.linalg.inv(precisions)
        return np.einsum("tij,tj->ti", covariances, evidence), np.einsum("tii->ti", covariances)

    def field(self, scores: Array) -> Array:
        """Return the field that these scores make, shape (steps, *space)."""
        return np.tensordot(scores.astype(np.float32), self.maps, 1)


class System:
    """The equations for the gaps of ``field``, which is float32 and of shape (steps, *space)."""

    def __init__(self, field: Array, covariance: Covariance, patterns: Patterns) -> None:
        self.steps, padding = len(field), max(FEWEST_STEPS - len(field), 0)
        field = np.concatenate([field, np.full((padding, *field.shape[1:]), np.nan, np.float32)])
        self.field, self.patterns = field, patterns
        self.gaps, self.precision = np.isnan(field), 1 / covariance.spectrum(field.shape)
        self.levels = _Levels(self.gaps, self.precision, covariance.stretch)
        # An error that neighbours share tells no more of the scores than one cell would.
        variance = covariance.weights.sum()
        shared = np.mean(1 / self.precision.reshape(len(field), -1)[:, 0]) / variance
        self.noise = float(variance * np.clip(shared, 1, max(field[0].size / 100, 1)))

    def mean(self, iterations: int) -> Array:
        """Return the field with its gaps filled."""
        return self._filled(self.field, iterations)[: self.steps]

    def _filled(self, field: Array, iterations: int) -> Array:
        result = self.patterns.field(self.patterns.scores(field, self.noise)[0])
        np.copyto(result, field, where=~self.gaps)
        right, rough_inverse = -self._gradient(result), self.levels.correction
        return result + conjugate_gradients(self._gradient, right, rough_inverse, iterations)

    def difficulty(self) -> Array:
        """Return a number for each cell that rises with the variance of its fill.

        It is the diagonal of the preconditioner, which stands in for the inverse of the system.
        """
        return self.levels.diagonal()[: self.steps]

    def pattern_variance(self) -> Array:
        """Return the variance that each cell owes to the uncertain scores."""
        variances = self.patterns.scores(self.field, self.noise)[1].astype(np.float32)
        return np.tensordot(variances[: self.steps], self.patterns.maps**2, 1)

    def simulated_errors(self, iterations: int, random: np.random.Generator) -> Array:
        """Draw a field, give it the same gaps, and return the errors of filling those."""
        noise = random.standard_normal(self.field.shape, np.float32)
        spectra = autoregression_spectra(self.patterns.persistence, len(noise)).T
        scores = np.sqrt(spectra) * random.standard_normal(spectra.shape)
        drawn = scipy.fft.idctn(noise / np.sqrt(self.precision), norm="ortho")
        drawn += self.patterns.field(scipy.fft.idct(scores, axis=0, norm="ortho"))
        drawn -= self._filled(np.where(self.gaps, np.nan, drawn), iterations)
        return np.asarray(drawn[: self.steps])

    def _gradient(self, field: Array) -> Array:
        """Return the precision matrix times ``field``, at the gaps."""
        spectrum = _cosine_transform(field, inverse=False)
        spectrum *= self.precision
        if len(self.patterns.maps):
            maps, inverses = self._woodbury
            scores = np.einsum("tij,tj->ti", inverses, spectrum.reshape(len(field), -1) @ maps.T)
            spectrum -= self.precision * (scores.astype(np.float32) @ maps).reshape(field.shape)
        gradient = _cosine_transform(spectrum, inverse=True)
        gradient *= self.gaps
        return gradient

    @cached_property
    def _woodbury(self) -> tuple[Array, Array]:
        """The transformed patterns, (k, cells), and the inverse of each frequency's system."""
        maps, steps = self.patterns.maps, len(self.field)
        maps = scipy.fft.dctn(maps, axes=range(1, maps.ndim), norm="ortho").reshape(len(maps), -1)
        weighted = (maps * np.sqrt(x, dtype=float) for x in self.precision.reshape(steps, -1))
        systems = np.array([x @ x.T for x in weighted])
        priors = autoregression_spectra(self.patterns.persistence, steps).T
        return maps, np.linalg.inv(systems + np.eye(len(maps)) / priors[:, None])


class _Levels:
    """The preconditioner: a weight for each cell of each pair of a level in space and one in time.

    A weight is one over the energy of that cell's bump, once the observed cells have cut it.
    """

    def __init__(self, gaps: Array, precision: Array, stretch: Array) -> None:
        self.gaps, in_time = gaps, [np.eye(len(gaps), dtype=np.float32)]
        while len(in_time[-1]) > 1:
            in_time.append(_interpolation(len(in_time[-1])).T @ in_time[-1])
        self.in_time = _quickest(np.vstack(in_time[1:]), DENSE_STEPS)
        """It sums steps into the coarser levels in time, whose weights follow the steps' own."""
        energy = _along(scipy.fft.dct(np.vstack(in_time), norm="ortho") ** 2, precision, 0)
        observed = ~gaps * np.float32(STIFFNESS * precision.mean())
        self.halvings: list[list[tuple[int, Array]]] = [[]]
        """For each level in space, the axes that are halved on the way to it, with the matrices."""
        self.weights = []
        for level in range(MOST_LEVELS + 1):
            # An axis along which the field changes quickly is halved later than the others.
            axes = [i + 1 for i, x in enumerate(stretch) if x * 2**level > 1.4]
            if level:
                halving = [
                    (i, _interpolation(observed.shape[i])) for i in axes if observed.shape[i] > 2
                ]
                if not halving:
                    continue
                self.halvings.append(halving)
            for axis, matrix in self.halvings[-1]:
                observed = _along(matrix.T, observed, axis)
            own = self._energy(energy, observed.shape)
            self.weights.append(
                1 / (own + np.vstack([observed, _along(self.in_time, observed, 0)]))
            )

    def _energy(self, energy: Array, shape: tuple[int, ...]) -> Array:
        """Return the energy of the middle bump of the newest level, which has this ``shape``."""
        for axis in reversed(range(1, len(shape))):
            bump = np.eye(1, shape[axis], shape[axis] // 2, np.float32)[0]
            for halving in reversed(self.halvings):
                bump = dict(halving)[axis] @ bump if axis in dict(halving) else bump
            energy = _along(scipy.fft.dct(bump, norm="ortho")[None] ** 2, energy, axis)
        return energy

    def correction(self, residual: Array) -> Array:
        """Return a rough solution of the system for this right side, which is 0 off the gaps."""
        parts, steps = [], len(residual)
        for halving, weights in zip(self.halvings, self.weights, strict=True):
            for axis, matrix in halving:
                residual = _along(matrix.T, residual, axis)
            part = _along(self.in_time, residual, 0)
            part *= weights[steps:]
            part = _along(self.in_time.T, part, 0)
            part += weights[:steps] * residual
            parts.append(part)
        total = self._on_finest(parts)
        total *= self.gaps
        return total

    def diagonal(self) -> Array:
        squares, steps = self.in_time.T**2, self.in_time.shape[1]
        return self._on_finest([x[:steps] + _along(squares, x[steps:], 0) for x in self.weights])

    def _on_finest(self, parts: list[Array]) -> Array:
        """Add up one field for each level in space, interpolating from the coarsest."""
        total = parts.pop()
        for halving in reversed(self.halvings[1:]):
            for axis, matrix in reversed(halving):
                total = _along(matrix, total, axis)
            total += parts.pop()
        return total


def _cosine_transform(field: Array, inverse: bool) -> Array:
    """Return the orthonormal transform. Over few steps, a dense product is the faster way."""
    transform = scipy.fft.idctn if inverse else scipy.fft.dctn
    if len(field) > DENSE_STEPS:
        return np.asarray(transform(field, norm="ortho"))
    in_time = transform(np.eye(len(field), dtype=np.float32), axes=0, norm="ortho")
    field = _along(in_time, field, 0)
    return np.asarray(transform(field, axes=range(1, field.ndim), norm="ortho", overwrite_x=True))


@cache
def _interpolation(size: int) -> Any:
    """Return the matrix that interpolates linearly from half as many cells, shape (size, half)."""
    half, cells = (size + 1) // 2, np.arange(size)
    others = (cells // 2 + 2 * (cells % 2) - 1).clip(0, half - 1)
    entries = np.tile(cells, 2), np.concatenate([cells // 2, others])
    matrix = scipy.sparse.csr_array(
        (np.repeat(np.array([0.75, 0.25], np.float32), size), entries), (size, half)
    )
    return _quickest(matrix, DENSE_AXIS)


def _quickest(matrix: Any, longest_dense: int) -> Any:
    sparse = scipy.sparse.csr_array(matrix)
    return sparse if min(matrix.shape) > longest_dense else sparse.toarray()


def _along(matrix: Array, field: Array, axis: int) -> Array:
    """Multiply ``field`` by ``matrix`` along one axis."""
    before, size, after = field.shape[:axis], field.shape[axis], field.shape[axis + 1 :]
    if not isinstance(matrix, np.ndarray):
        lines = matrix @ np.moveaxis(field, axis, 0).reshape(size, -1)
        return np.ascontiguousarray(np.moveaxis(lines.reshape(-1, *before, *after), 0, axis))
    if prod(after) == 1:
        return np.reshape(field.reshape(-1, size) @ matrix.T, (*before, -1, *after))
    return np.reshape(matrix @ field.reshape(prod(before), size, -1), (*before, -1, *after))
