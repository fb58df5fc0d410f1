"""Factor analysis of the observed cells, by variational EM (Ilin and Raiko, 2010).

The loadings have a normal prior that is learned from the loadings themselves, so thin columns
lean on the others and needless factors fade. One sweep a round, or two when wide. The sums for a
tall matrix take n·k²/2 numbers, and for a wide one m·k²/2.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from bigsvd.blocks.arithmetic import (
    entries,
    from_entries,
    mapped,
    observed,
    observed_counts,
    strips,
    times,
    times_block,
)
from bigsvd.blocks.source import Array, Block, Source, regular_edges, spans
from bigsvd.execution.planner import Cost
from bigsvd.execution.sweep import stream, sweep
from bigsvd.imputation.lowrank import PAIR_CELLS, LowRank, Posterior, posterior_by_columns
from bigsvd.imputation.method import Sweeps
from bigsvd.imputation.systems import inverses, packed, packed_size, pairs, unpacked

NOISE_PRIOR = 2.0
RATINGS_NOISE_PRIOR = 10.0
"""How many cells' worth a column's noise leans toward the typical noise."""
LEAST_NOISE = 1e-9


@dataclass(frozen=True)
class Factor:
    rank: int
    name: str = "factor"
    restore = staticmethod(LowRank.restore)

    def cost(self, source: Source, wide: bool) -> Cost:
        k, (height, width), sparse = self.rank, source.shape, source.layout.sparse
        figures = packed_size(k + 1) + k + 2
        model = (height if wide else width) * (k + 2) * 8 * 2
        sums = width * figures * (4 if sparse else 8)
        working = 4 * min(PAIR_CELLS, max(height, width) * figures) * 8
        return Cost(
            shared=(3 if wide else 1) * model
            + (sums + width * k * k * 8 if wide else sums * sparse),
            task=5 * sums + working,
            row=(0 if sparse else 26 * width) + 24 * (k + 1) ** 2 + 16 * figures,
            strip=max(2_000_000 // (k + 1) ** 2 if sparse else 250_000 // max(width, k * k), 256),
            copies=3 * sparse,
            driver=4 * model + 2 * sums + working + wide * width * k * k * 24,
            passes=5,
        )

    def start(self, sample: Block, simpler: LowRank | None) -> LowRank:
        """``simpler``, with the leading directions of what it leaves as new factors."""
        m, n = sample.shape
        rows, columns, left = entries(sample)
        if simpler is None:
            simpler = LowRank(np.zeros((n, 0)), np.zeros(n), np.ones(n), np.zeros((n, 1)))
        else:
            left = left - simpler.at(sample, rows, columns, spread=False)
        spread, counts = np.sqrt(simpler.noise), observed_counts(sample, axis=0)
        _, residual = observed(from_entries(sample, rows, columns, left / spread[columns]))
        extra = self.rank - simpler.rank
        values, vectors = _leading(residual, extra)
        # With a share p of the cells observed, singular values are p times what they would be.
        new = vectors.T * values / np.sqrt(m) / max(counts.mean() / m, 1e-12)
        new /= np.linalg.norm(new, axis=1, keepdims=True).clip(0.9) / 0.9
        noise = (simpler.noise * (1 - np.sum(new**2, axis=1))).clip(LEAST_NOISE)
        doubt = np.repeat((noise / (counts + 1))[:, None], self.rank + 1, axis=1)
        loadings = np.hstack([simpler.loadings, new * spread[:, None]])
        return LowRank(loadings, simpler.offset, noise, doubt * isinstance(sample, np.ndarray))

    def refit(self, model: LowRank, data: Sweeps) -> LowRank:
        strength = RATINGS_NOISE_PRIOR if data.source.layout.sparse else NOISE_PRIOR
        prior, (n, k) = _Prior.of(model), model.loadings.shape
        fitted = np.empty((n, 2 * k + 4))
        if data.wide:
            posterior, live = posterior_by_columns(model, data)
            moments = _moments(posterior)
            kernel = partial(
                _fit_block, moments=moments, model=model, prior=prior, height=data.schedule.strip
            )
            stream(
                data.source,
                data.schedule,
                kernel,
                fitted.__setitem__,
                title=f"{data.title} (columns)",
            )
            return _normalized(fitted, moments[live].sum(axis=0), strength)
        kernel = partial(_sums_of_block, model=model, height=data.schedule.strip)
        sums = sweep(data.source, data.schedule, kernel, title=data.title)
        for columns in spans(regular_edges(n, PAIR_CELLS // (k + 1) ** 2)):
            fitted[columns] = _fit_columns(sums[columns], model.noise[columns], prior)
        return _normalized(fitted, sums[-1, : packed_size(k + 1)], strength)


@dataclass(frozen=True, eq=False)
class _Prior:
    """Of a column's loadings and offset."""

    mean: Array
    variance: Array

    @classmethod
    def of(cls, model: LowRank) -> _Prior:
        known, doubt = np.column_stack([model.loadings, model.offset]), model.doubt
        if (fitted := known.any(axis=1)).any():  # columns that a sample lacked have no say yet
            known, doubt = known[fitted], doubt[fitted]
        # The last term keeps a few like columns from pinning the others.
        variance = known.var(axis=0) + doubt.mean(axis=0) + np.mean(known**2, axis=0) / len(known)
        variance[-1] += 1e-2
        return cls(known.mean(axis=0), variance.clip(1e-14))


def _moments(posterior: Posterior) -> Array:
    """Each row's expected outer product of its scores and a 1, packed. It ends with those."""
    assert posterior.covariance is not None
    rows, k = posterior.scores.shape
    extended = np.ones_like(posterior.scores, shape=(rows, k + 1))
    extended[:, :-1] = posterior.scores
    moments = pairs(extended)
    moments[:, : packed_size(k)] += packed(posterior.covariance)
    return moments


def _column_sums(mask: Block, values: Block, moments: Array, k: int) -> Array:
    """For each column, over its observed cells: moments, value times scores, and value squared."""
    moments = moments.astype(mask.dtype, copy=False)
    scores = np.ascontiguousarray(moments[:, -k - 1 :])
    squares = times_block(scores[:, -1:], mapped(values, np.square))
    return np.hstack([times_block(moments, mask).T, times_block(scores, values).T, squares.T])


def _sums_of_block(block: Block, start: int, *, model: LowRank, height: int) -> Array:
    """The columns' sums, and in a last row the moments of all the rows that have any cell."""
    k, total = model.rank, None
    for _, strip in strips(block, height):
        mask, values = observed(strip)
        moments = _moments(model.solve(*model.equations(mask, values), spread=True))
        sums = _column_sums(mask, values, moments, k)
        if total is None:
            total = np.zeros((len(sums) + 1, sums.shape[1]), sums.dtype)
        total[:-1] += sums
        total[-1, : moments.shape[1]] += (observed_counts(strip, axis=1) > 0) @ moments
    assert total is not None
    return total


def _fit_block(
    block: Block, start: int, *, moments: Array, model: LowRank, prior: _Prior, height: int
) -> Array:
    parts = []
    for offset, strip in strips(block, height):
        sums = _column_sums(*observed(strip.T), moments, model.rank)
        parts.append(_fit_columns(sums, model.noise[start + offset :][: len(sums)], prior))
    return np.concatenate(parts)


def _fit_columns(sums: Array, noise: Array, prior: _Prior) -> Array:
    """Each column's loadings and offset, their variances, its squared misses and its count."""
    size = len(prior.mean)
    gram, right = unpacked(sums, size), sums[:, packed_size(size) : -1]
    covariance = inverses(gram / noise[:, None, None] + np.diag(1 / prior.variance))
    known = np.einsum(
        "bij,bj->bi", covariance, right / noise[:, None] + prior.mean / prior.variance
    )
    doubt = np.einsum("bii->bi", covariance)
    left = sums[:, -1] + np.einsum(
        "bi,bi->b", known, np.einsum("bij,bj->bi", gram, known) - 2 * right
    )
    left = left.clip(0) + noise * (size - doubt @ (1 / prior.variance))
    return np.column_stack([known, doubt, left, gram[:, -1, -1]])


def _noise(misses: Array, counts: Array, strength: float) -> Array:
    """Each column's mean squared miss, drawn toward that of a typical column."""
    own = (misses / counts.clip(1)).clip(LEAST_NOISE)
    typical = np.exp(np.average(np.log(own.clip(np.median(own) / 100)), weights=counts + 1e-9))
    return np.asarray((misses + strength * typical) / (counts + strength)).clip(LEAST_NOISE)


def _normalized(fitted: Array, moments: Array, strength: float) -> LowRank:
    """The same model, turned so that the scores are white and the loadings uncorrelated.

    EM alone would take hundreds of rounds to get there (Luttinen and Ilin, 2010).
    """
    k = (fitted.shape[1] - 4) // 2
    loadings, offset, doubt = fitted[:, :k], fitted[:, k], fitted[:, k + 1 : -2].copy()
    second = unpacked(moments[None], k + 1)[0] / max(moments[-1], 1)
    mean = second[-1, :-1]
    values, vectors = np.linalg.eigh(second[:-1, :-1] - np.outer(mean, mean))
    turn = vectors * np.sqrt(values.clip(1e-12))
    centre = loadings.mean(axis=0)
    spread = loadings.T @ loadings / len(loadings) - np.outer(centre, centre)
    spread += np.diag(doubt[:, :-1].mean(axis=0))
    turn = turn @ np.linalg.eigh(turn.T @ spread @ turn)[1][:, ::-1]
    doubt[:, :-1] = doubt[:, :-1] @ turn**2
    noise = _noise(fitted[:, -2], fitted[:, -1], strength)
    return LowRank(loadings @ turn, offset + loadings @ mean, noise, doubt)


def _leading(block: Block, count: int) -> tuple[Array, Array]:
    """Rough leading singular values and right vectors, with zeros where the block has too few."""
    right = np.random.default_rng(0).standard_normal((block.shape[1], count + 4))
    for _ in range(3):
        left = np.linalg.qr(times(block, right.astype(block.dtype)))[0]
        right = times_block(left, block).T
    _, values, vectors = np.linalg.svd(right.T, full_matrices=False)
    short = max(count - len(values), 0)
    return np.pad(values, (0, short))[:count], np.pad(vectors, ((0, short), (0, 0)))[:count]
