"""The ``factor`` model: factor analysis by variational EM (Ilin and Raiko, 2010).

The loadings have a normal prior that is learned from the loadings themselves, so thin columns
lean on the others and needless factors fade. A round takes one sweep, or two when the matrix is
wide. At rank k, the sums take n·k²/2 numbers for a tall matrix, and m·k²/2 for a wide one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import (
    entries,
    from_entries,
    is_sparse,
    mapped,
    observed,
    observed_counts,
    strips,
    times,
    times_block,
)
from bigsvd.blocks.source import Array, Block, regular_edges, spans
from bigsvd.execution.planner import Cost
from bigsvd.execution.sweep import stream
from bigsvd.imputation.model import Problem, Stop, Sweeps, TrialPlan
from bigsvd.imputation.rows.lowrank import COSTLY_RANK, PAIR_CELLS, ROUGH_NOISE, LowRank, Posterior
from bigsvd.imputation.rows.systems import (
    inverses,
    margin,
    memory_order,
    packed,
    packed_size,
    pairs,
    unpacked,
)

NOISE_PRIOR, RATINGS_NOISE_PRIOR = 2.0, 10.0
"""A column's noise leans toward the typical noise, as if by this many more cells."""
LEAST_NOISE = 1e-9
STABLE_NOISE = 3e-3
"""Where every column has more noise than this, a fit also inverts the rows' systems in float32."""
WORK_PER_TOL, COSTLY_TOL = 1.5e11, 0.03
"""The last fit's tolerance rises with the observed cells times the squared rank, up to the second.
Further rounds of such large fits change the error by under 0.1%."""


class Factor(LowRank):
    """A low-rank model in which each column has its own noise, and its loadings an error."""

    ranks = (1, 2, 4, 8, 16, 32, 64, 128)  # Needless factors fade, so coarse steps will do.
    takes_sparse = True
    has_posterior = True
    transposes_samples = True

    @classmethod
    def cost(cls, problem: Problem) -> Cost:
        """Count the model, and the ``_column_sums`` of each column of the swept matrix."""
        k, (height, width) = problem.rank, problem.swept.shape
        sparse, per_column = problem.source.layout.sparse, packed_size(k + 1) + k + 2
        model = problem.source.shape[1] * (k + 2) * 8 * 2
        sums = width * per_column * (4 if sparse else 8)
        working = 4 * min(PAIR_CELLS, max(height, width) * per_column) * 8
        posterior = width * k * k * 8 if problem.wide else 0
        shared = 3 * model + sums + posterior if problem.wide else model + (sums if sparse else 0)
        return Cost(
            shared=shared,
            task=5 * sums + working,
            row=(0 if sparse else 26 * width) + 24 * (k + 1) ** 2 + 16 * per_column,
            strip=max(2_000_000 // (k + 1) ** 2 if sparse else 250_000 // max(width, k * k), 256),
            copies=3 if sparse else 0,
            driver=4 * model + 2 * sums + working + 3 * posterior,
            passes=5,
        )

    @classmethod
    def plan_trial(cls, problem: Problem, sample: Block) -> TrialPlan:
        return TrialPlan(auto=True)

    @classmethod
    def stop(cls, problem: Problem, whole: bool) -> Stop:
        """Stop sooner at a high rank, where each round is slow."""
        usual, work = super().stop(problem, whole), int(problem.counts.sum()) * problem.rank**2
        loose = min(work / WORK_PER_TOL, COSTLY_TOL)
        return replace(usual, relative_tol=max(usual.relative_tol, loose))

    @property
    def has_faded(self) -> bool:
        """Whether a quarter of the factors have loadings smaller than their own uncertainty."""
        weights = 1 / self.noise
        faded = weights @ self.loadings**2 < weights @ self.uncertainty[:, :-1]
        return bool(faded.mean() >= 0.25)

    @classmethod
    def start(cls, sample: Block, rank: int, simpler: Factor | None) -> Factor:
        """Extend ``simpler``, with the leading directions of its residuals as the new factors."""
        m, n = sample.shape
        rows, columns, misses = entries(sample)
        if simpler is None:
            simpler = cls.blank(n, 0)
        else:
            misses = misses - simpler.at(sample, rows, columns)
        std, counts = np.sqrt(simpler.noise), observed_counts(sample, axis=0)
        misses = misses / std[columns]
        _, residual = observed(from_entries(sample, rows, columns, misses))
        values, vectors = _rough_svd(residual, rank - simpler.rank)
        if COSTLY_RANK <= rank <= min(m, n) / 2:
            # Take off what noise alone adds to a squared singular value. EM would need many rounds
            # to unlearn it. Nearer to full rank, the residuals are no longer white.
            of_noise = np.square(misses).sum() * (1 / m + 1 / n)
            values = np.sqrt(np.maximum(values**2 - of_noise, values**2 / 10))
        # With a share p of the cells observed, singular values are p times what they would be.
        new = vectors.T * values / np.sqrt(m) / max(counts.mean() / m, 1e-12)
        new /= np.linalg.norm(new, axis=1, keepdims=True).clip(0.9) / 0.9
        noise = (simpler.noise * (1 - np.sum(new**2, axis=1))).clip(LEAST_NOISE)
        uncertainty = np.zeros((n, rank + 1))
        if not is_sparse(sample):
            uncertainty[:] = (noise / (counts + 1))[:, None]
        loadings = np.hstack([simpler.loadings, new * std[:, None]])
        return cls(loadings, simpler.offset, noise, uncertainty)

    def refit(self, data: Sweeps) -> Factor:
        strength = RATINGS_NOISE_PRIOR if data.source.layout.sparse else NOISE_PRIOR
        prior, (n, k), height = self._prior(), self.loadings.shape, data.schedule.strip
        if not data.problem.wide:
            sums = data.sum(self._sums)
            fitted = _fit_columns(sums[:-1], self.noise, prior)
            return _rotated(fitted, sums[-1, : packed_size(k + 1)], strength)
        posterior = self.posterior_by_columns(data, fitting=True)
        moments, fitted = _moments(posterior), np.empty((n, 2 * k + 4))

        def fit_block(block: Block, start: int) -> Array:
            parts = []
            for top, strip in strips(block, height):
                part = self.take(slice(start + top, start + top + strip.shape[0]))
                sums = _column_sums(*observed(strip.T, part.product_dtype(strip, True)), moments, k)
                parts.append(_fit_columns(np.hstack(sums), part.noise, prior))
            return np.concatenate(parts)

        title = f"{data.title} (columns)"
        stream(data.source, data.schedule, fit_block, fitted.__setitem__, title=title)
        return _rotated(fitted, moments[posterior.has_cells].sum(axis=0), strength)

    def _sums(self, strip: Block, start: int) -> Array:
        """Return ``_column_sums``, and in one more row the moments of the rows that have cells."""
        mask, values = observed(strip, self.product_dtype(strip, fitting=True))
        dtype = mask.dtype if self.noise.min() > STABLE_NOISE else np.float64
        moments = _moments(self.solve(*self.equations(mask, values), True, dtype))
        shape = strip.shape[1] + 1, moments.shape[1] + self.rank + 2
        # Dense products come in Fortran order, and would be slow to copy into the other.
        sums = np.zeros(shape, mask.dtype) if is_sparse(mask) else np.zeros(shape, order="F")
        np.concatenate(_column_sums(mask, values, moments, self.rank), axis=1, out=sums[:-1])
        sums[-1, : moments.shape[1]] = (observed_counts(strip, axis=1) > 0) @ moments
        return sums

    def _prior(self) -> tuple[Array, Array]:
        """Return the prior mean and variance of any column's loadings and offset, each (k + 1,)."""
        weights, uncertainty = np.column_stack([self.loadings, self.offset]), self.uncertainty
        if (fitted := weights.any(axis=1)).any():  # Columns that a sample lacked have no say.
            weights, uncertainty = weights[fitted], uncertainty[fitted]
        floor = np.mean(weights**2, axis=0) / len(weights)  # Lest a few columns pin the rest.
        variance = weights.var(axis=0) + uncertainty.mean(axis=0) + floor
        variance[-1] += 1e-2
        return weights.mean(axis=0), variance.clip(1e-14)


def _moments(posterior: Posterior) -> Array:
    """Return each row's expected zzᵀ, packed, where z is its scores and a 1. It ends with z."""
    assert posterior.covariance is not None
    rows, k = posterior.scores.shape
    extended = np.ones_like(posterior.scores, shape=(rows, k + 1))
    extended[:, :-1] = posterior.scores
    moments = pairs(extended)
    moments[:, : packed_size(k)] += packed(posterior.covariance)
    return moments


def _column_sums(mask: Block, values: Block, moments: Array, k: int) -> list[Array]:
    """Return, for each column, the sums of zzᵀ, of x·z and of x² over its observed cells x."""
    moments = moments.astype(mask.dtype, copy=False)
    scores = np.ascontiguousarray(moments[:, -k - 1 :])
    squares = times_block(scores[:, -1:], mapped(values, np.square))
    return [times_block(moments, mask).T, times_block(scores, values).T, squares.T]


def _fit_columns(sums: Array, noise: Array, prior: tuple[Array, Array]) -> Array:
    """Regress each column on the scores, from its ``_column_sums``, and return a row for each.

    A row holds k loadings and an offset, their k + 1 variances, the squared misses and the count.
    """
    mean, variance = prior
    size, fitted = len(mean), np.empty((len(noise), 2 * len(mean) + 2))
    for some in spans(regular_edges(len(noise), PAIR_CELLS // size**2)):
        own, right = noise[some, None], sums[some, packed_size(size) : -1]
        order = memory_order(len(own), size)
        triangles = np.asarray(sums[some, : packed_size(size)], order=order)
        systems = unpacked(triangles, size, sums.dtype if own.min() > ROUGH_NOISE else float)
        diagonal = np.einsum("bii->bi", systems)
        ridge = own / variance
        diagonal += ridge + margin(sums) * diagonal
        inverse, evidence = inverses(systems), right + ridge * mean
        weights = np.einsum("bij,bj->bi", inverse, np.asarray(evidence, inverse.dtype, order))
        uncertainty = own * np.einsum("bii->bi", inverse)
        cross = evidence - ridge * weights - 2 * right
        misses = (sums[some, -1] + np.einsum("bi,bi->b", weights, cross)).clip(0)
        misses += noise[some] * (size - uncertainty @ (1 / variance))
        fitted[some] = np.column_stack([weights, uncertainty, misses, triangles[:, -1]])
    return fitted


def _rotated(fitted: Array, moments: Array, strength: float) -> Factor:
    """Build the model from ``_fit_columns``, rotated to white scores and uncorrelated loadings.

    EM alone would take hundreds of rounds to get there (Luttinen and Ilin, 2010).
    """
    k = (fitted.shape[1] - 4) // 2
    loadings, offset, uncertainty = fitted[:, :k], fitted[:, k], fitted[:, k + 1 : -2].copy()
    second = unpacked(moments[None], k + 1)[0] / max(moments[-1], 1)
    mean = second[-1, :-1]
    values, vectors = np.linalg.eigh(second[:-1, :-1] - np.outer(mean, mean))
    rotation = vectors * np.sqrt(values.clip(1e-12))
    centre = loadings.mean(axis=0)
    scatter = loadings.T @ loadings / len(loadings) - np.outer(centre, centre)
    scatter += np.diag(uncertainty[:, :-1].mean(axis=0))
    rotation = rotation @ np.linalg.eigh(rotation.T @ scatter @ rotation)[1][:, ::-1]
    uncertainty[:, :-1] = uncertainty[:, :-1] @ rotation**2
    misses, counts = fitted[:, -2], fitted[:, -1]
    own = (misses / counts.clip(1)).clip(LEAST_NOISE)
    typical = np.exp(np.average(np.log(own.clip(np.median(own) / 100)), weights=counts + 1e-9))
    noise = ((misses + strength * typical) / (counts + strength)).clip(LEAST_NOISE)
    return Factor(loadings @ rotation, offset + loadings @ mean, noise, uncertainty)


def _rough_svd(block: Block, count: int) -> tuple[Array, Array]:
    """Return ``count`` rough singular values and right vectors, padded with zeros if need be."""
    right = np.random.default_rng(0).standard_normal((block.shape[1], count + 4))
    for _ in range(3):
        left = np.linalg.qr(times(block, right.astype(block.dtype)))[0]
        right = times_block(left, block).T
    _, values, vectors = np.linalg.svd(right.T, full_matrices=False)
    short = max(count - len(values), 0)
    return np.pad(values, (0, short))[:count], np.pad(vectors, ((0, short), (0, 0)))[:count]
