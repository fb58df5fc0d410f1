"""The ``mixture`` model: mixtures of normals on each column's normal scores, fitted by EM.

It follows skewed columns, clusters and curved relations. One component is a Gaussian copula. A
small table gets several mixtures from different starts, whose fills are averaged. A round takes
one sweep, and a few n x n matrices of memory for each component. See Ghahramani and Jordan (1994).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from bigsvd.blocks.arithmetic import observed_counts
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.planner import Cost
from bigsvd.imputation.model import GapModel, Problem, Stop, Sweeps, TrialPlan
from bigsvd.imputation.rows.components import BATCH_CELLS, Components
from bigsvd.imputation.rows.gaussian import Gaussian, perturbed_normals
from bigsvd.imputation.rows.marginals import Marginals, shapes

MOST_WORK, FULL_EFFORT_CELLS, FULL_EFFORT_ROWS = 2.2e8, 45_000, 4_500
"""The most operations in a round of a trial, and the size of a table that gets as many."""
TRIAL_ROWS, TRIAL_ROUNDS, MOST_MEMBERS = 25_000, 8, 6
FEWEST_ROWS, ROWS_PER_COMPONENT = 60, 40
LONG_TAILED = 12
"""About the excess kurtosis of a log-normal whose logarithm has a deviation of 0.65."""
NEARLY_NORMAL = 0.005
"""A skewness of 0.17 gives this much to the test's statistic for each cell, and is let pass."""
NEGLIGIBLE = 1e-3
"""A component of a lower probability than this is left out of a fill."""
LEAST_VARIANCE, TIED_VARIANCE = 5e-4, 0.5
"""What keeps a component from collapsing onto a plane, and onto one level of a discrete column."""
BROAD_WEIGHT = 0.01
FILLED_CELLS = 20_000
"""This many pairs of a gap and a component are mapped back to values at once."""


@dataclass(frozen=True, eq=False)
class Mixture(GapModel):
    """An ensemble of e mixtures, each of k normals, for the normal scores of n columns."""

    knot_values: Array
    knot_scores: Array
    """These two are the ``Marginals``."""
    floor: Array
    """The least variance of each column within a component, shape (n,)."""
    weights: Array
    """Shape (e, k)."""
    means: Array
    """Shape (e, k, n)."""
    covariances: Array
    """Shape (e, k, n, n)."""
    stored = ("knot_values", "knot_scores", "floor", "weights", "means", "covariances")
    ranks = (1, 4, 16, 48)
    rank_is_factors = is_linear = False
    has_posterior = True

    @property
    def rank(self) -> int:
        return int(self.weights.shape[1])

    @classmethod
    def cost(cls, problem: Problem) -> Cost:
        (m, n), single = problem.source.shape, Gaussian.cost(problem)
        if problem.rank <= 1:
            return replace(single, row=single.row + 16 * n)
        squares = max(2 * problem.rank, _most_components(n)) * (n + 1) ** 2 * 8
        squares = min(squares, MOST_MEMBERS * problem.rank * (n + 1) ** 2 * 8)
        batches = 48 * min(BATCH_CELLS, m * squares // 8)
        return Cost(
            shared=3 * squares,
            task=10 * squares + batches,
            row=48 * n,
            strip=max(200_000 // n, 1024),
            driver=10 * squares,
            passes=5,
        )

    def filling_bytes(self, rows: int, columns: int, sparse: bool = False) -> int:
        cells = rows * columns * self.weights.size
        batch = min(BATCH_CELLS, cells * columns) if self.rank > 1 else 0
        working = 300 * min(FILLED_CELLS, cells) + 64 * batch + 64 * rows * columns
        return self._overall.filling_bytes(rows, columns) + 10 * self.covariances.nbytes + working

    @classmethod
    def plan_trial(cls, problem: Problem, sample: Block) -> TrialPlan:
        single, sample = Gaussian.plan_trial(problem, sample), _thinned(sample, TRIAL_ROWS)
        # More components are worth more than more rows, if the last fit then stays short.
        while _affordable(sample) < 8 and len(sample) > max(problem.counts.max() / 10, 8000):
            sample = sample[::2]
        top = min(_affordable(sample), len(sample) / max(ROWS_PER_COMPONENT, 3 * sample.shape[1]))
        top = max(x for x in (1, 4, 8, 16, 32, 48) if x <= max(top, 1))  # Steps at least double.
        # A copula alone gains only on long tails. Below that, it spoils linear relations as often.
        suits = top > 1 or (single.auto and _has_long_tails(_thinned(sample, 2000)))
        return TrialPlan(
            auto=suits and len(sample) >= FEWEST_ROWS and not _looks_normal(sample),
            rounds=TRIAL_ROUNDS,
            error_ratio=single.error_ratio * 1.005,  # A tie goes to the simpler model.
            top_rank=top,
            rows=len(sample),
            patience=1,
            worthwhile=0.01,  # For less, the time is better spent on more mixtures.
            repeats_to=_affordable(sample) / 2,
        )

    @classmethod
    def stop(cls, problem: Problem, whole: bool) -> Stop:
        """Stop early: components go on trading rows long after the fills have stopped improving."""
        return Stop(1e-5, relative_tol=(0.04 if problem.rank > 1 else 0.01) if whole else 0.1)

    @classmethod
    def start(cls, sample: Block, rank: int, simpler: Mixture | None) -> Mixture:
        """Cluster the rows, once ``simpler`` has filled their normal scores.

        At the same rank as ``simpler``, it starts an ensemble, as large as time allows.
        """
        if simpler is None:
            marginals = Marginals.of(sample)
            scores = marginals.to_scores(sample)
            simpler = cls._of_one(marginals, _floors(scores), Gaussian.start(scores, 1, None))
        if rank == 1:
            return simpler
        room = min(2 * _affordable(sample), _most_components(sample.shape[1]))
        members = int(np.clip(room / rank, 2, MOST_MEMBERS)) if rank == simpler.rank else 1
        normal, scores = simpler._overall, simpler._marginals.to_scores(sample)
        scores = scores[~np.isnan(scores).all(axis=1)]
        scores = np.where(np.isnan(scores), normal.expected(scores), scores)
        random = np.random.default_rng(0)
        weights, means = zip(
            *(_clusters(scores, rank, random) for _ in range(members)), strict=True
        )
        covariances = np.tile(np.linalg.inv(normal.precision) / 2, (members, rank, 1, 1))
        return replace(
            simpler, weights=np.array(weights), means=np.array(means), covariances=covariances
        )

    @classmethod
    def _of_one(cls, marginals: Marginals, floor: Array, normal: Gaussian) -> Mixture:
        parameters = np.array(1.0), normal.offset, np.linalg.inv(normal.precision)
        return cls(marginals.values, marginals.scores, floor, *(x[None, None] for x in parameters))

    def resumed(self, sample: Block) -> Mixture:
        """Tabulate the quantiles again, since the hidden cells may include the largest."""
        marginals = Marginals.of(sample)
        return replace(self, knot_values=marginals.values, knot_scores=marginals.scores)

    def refit(self, data: Sweeps) -> Mixture:
        if self.rank == 1:
            scatter = data.sum(lambda x, _: self._overall.expected_scatter(self._fitted_scores(x)))
            return self._of_one(self._marginals, self.floor, self._overall.updated(scatter))
        # No variance is small enough for the rounding of float32 to matter to a fit.
        components = Components(self.weights, self.means, self.covariances, np.float32)
        scatter = data.sum(lambda x, _: components.expected_scatter(self._fitted_scores(x)))
        n, scatter = len(self.floor), scatter.reshape(*self.weights.shape, *scatter.shape[1:])
        counts = scatter[..., -1:, -1] + 1e-9
        means = scatter[..., -1, :-1] / counts
        within = scatter[..., :-1, :-1] - (counts * means)[..., None] * means[..., None, :]
        rows = counts.sum(axis=1, keepdims=True)
        # Each covariance leans toward their pool, as if by a few more rows than columns.
        pool = within.sum(axis=1, keepdims=True) / rows[..., None]
        prior = 1.5 * n
        covariances = (within + prior * pool) / (counts[..., None] + prior)
        diagonal = np.einsum("ekii->eki", covariances)
        diagonal[:] = np.maximum(diagonal, self.floor) + LEAST_VARIANCE
        # In the memory order of a loaded model, which then gives the same fills to the last bit.
        found = map(np.ascontiguousarray, ((counts / rows)[..., 0], means, covariances))
        return Mixture(self.knot_values, self.knot_scores, self.floor, *found)

    def _fitted_scores(self, block: Array) -> Array:
        """Return the scores of the rows that have any cell, held within the table."""
        scores = self._marginals.to_scores(block[observed_counts(block, axis=1) > 0])
        return scores.clip(self.knot_scores[:, 1] - 1, self.knot_scores[:, -2] + 1, out=scores)

    def expected(self, block: Array) -> Array:
        return self._moments(block)[0]

    def variance(self, block: Array) -> Array:
        return self._moments(block)[1]

    def _moments(self, block: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of each gap, in the columns' own values."""
        (scores, shift), n = self._split(block), block.shape[1]
        first, second = np.zeros((2, block.size))
        for cells, shares, means, variances in _in_pieces(self._posteriors(scores)):
            mean, variance = self._marginals.moments(
                means + shift.take(cells), variances, cells % n
            )
            np.add.at(first, cells, shares * mean)
            np.add.at(second, cells, shares * (variance + mean**2))
        mean, variance = first.reshape(-1, n), (second - first**2).clip(0).reshape(-1, n)
        inside = mean.clip(self.knot_values[:, 1], self.knot_values[:, -2])
        return np.where(shift == 0, inside, mean), variance

    def _split(self, block: Array) -> tuple[Array, Array]:
        """Return the scores held within the table, and how far their excess moves each gap's.

        Components know only their own neighbourhoods, so one regression extrapolates for them all.
        """
        scores, shift = self._marginals.to_scores(block), np.zeros(block.shape)
        inside = scores.clip(self.knot_scores[:, 1], self.knot_scores[:, -2])
        if len(beyond := np.flatnonzero((np.abs(scores - inside) > 0).any(axis=1))):
            slopes = replace(self._overall, offset=np.zeros(block.shape[1]))
            shift[beyond] = slopes.expected(scores[beyond] - inside[beyond])
        return inside, shift

    def _posteriors(self, scores: Array) -> Iterator[tuple[Array, ...]]:
        """Yield flat positions of gaps, each with one component's share, mean and variance."""
        if self.rank == 1:
            cells, normal = np.flatnonzero(np.isnan(scores)), self._overall
            found = normal.expected(scores).take(cells), normal.variance(scores).take(cells)
            yield cells, np.ones(len(cells)), *found
            return
        for rows, columns, _, shares, means, covariances in self._with_overall.conditioned(scores):
            shares = np.where(shares > NEGLIGIBLE, shares, 0)
            shares /= shares.sum(axis=1, keepdims=True)
            row, component = np.nonzero(shares)
            cells = rows[row] * scores.shape[1] + columns[:, row]
            variances = np.einsum("iibc->ibc", covariances)
            part = np.broadcast_arrays(
                cells, *(x[..., row, component] for x in (shares, means, variances))
            )
            yield tuple(x.ravel() for x in part)

    def draw(self, block: Array, random: np.random.Generator) -> Array:
        """Draw a component for each row, and then the row's gaps together from that component."""
        scores, shift = self._split(block)
        if self.rank == 1:
            drawn = self._overall.draw(scores, random)
        else:
            drawn = np.zeros(block.shape)
            batches = Components(self.weights, self.means, self.covariances).conditioned(scores)
            for rows, columns, _, shares, means, covariances in batches:
                each = np.arange(len(rows))
                chosen = (shares.cumsum(axis=1)[:, :-1] < random.random((len(rows), 1))).sum(axis=1)
                roots = np.linalg.cholesky(covariances[:, :, each, chosen].T)
                noise = np.einsum("bij,jb->ib", roots, random.standard_normal(columns.shape))
                drawn[rows, columns] = means[:, each, chosen] + noise
        return self._marginals.to_values((drawn + shift).T, np.arange(block.shape[1])).T

    def perturbed(self, random: np.random.Generator, counts: Array) -> Mixture:
        """Draw the parameters of one of the mixtures."""
        one = [random.integers(len(self.weights))]
        rows = self.weights[one] * counts.min()
        weights = random.gamma(rows + 1e-3) + 1e-12
        own = self.weights[one][..., None] * counts + (self.rank > 1) * len(counts)
        means, covariances = perturbed_normals(self.means[one], self.covariances[one], own, random)
        return replace(self, weights=weights / weights.sum(), means=means, covariances=covariances)

    @cached_property
    def _marginals(self) -> Marginals:
        return Marginals(self.knot_values, self.knot_scores)

    @cached_property
    def _with_overall(self) -> Components:
        """The components, and in each mixture a broad one, which takes rows that fit no other."""
        broad = np.array(BROAD_WEIGHT), self._overall.offset, np.linalg.inv(self._overall.precision)
        joined = (
            np.concatenate([own, np.broadcast_to(extra, own[:, :1].shape)], axis=1)
            for own, extra in zip((self.weights, self.means, self.covariances), broad, strict=True)
        )
        return Components(*joined)

    @cached_property
    def _overall(self) -> Gaussian:
        """The one normal that has the mean and the covariance of all the components together."""
        weights, n = self.weights.ravel() / len(self.weights), len(self.floor)
        means = self.means.reshape(-1, n)
        mean = weights @ means
        covariance = np.tensordot(weights, self.covariances.reshape(-1, n, n), 1)
        covariance += (means - mean).T * weights @ (means - mean)
        precision = np.linalg.inv(covariance)
        return Gaussian(mean, (precision + precision.T) / 2)


def _in_pieces(parts: Iterator[tuple[Array, ...]]) -> Iterator[tuple[Array, ...]]:
    """Join and cut tuples of flat arrays, so that each is about ``FILLED_CELLS`` long."""
    held: list[tuple[Array, ...]] = []
    for part in chain(parts, [None]):
        held += [part] if part else []
        if held and (part is None or sum(len(x[0]) for x in held) >= FILLED_CELLS):
            joined, held = [np.concatenate(x) for x in zip(*held, strict=True)], []
            count = max(round(len(joined[0]) / FILLED_CELLS), 1)
            yield from zip(*(np.array_split(x, count) for x in joined), strict=True)


def _most_components(n: int) -> int:
    """Return how many components an ensemble may have in all, so that it stays near 1 MB."""
    return 100_000 // (n + 1) ** 2


def _affordable(sample: Array) -> float:
    """Return how many components a trial has time for, from an estimate of their operations."""
    n, seen = sample.shape[1], observed_counts(sample, axis=1)
    gaps = n - 0.85 * seen  # A trial hides more cells.
    work = np.sum(30 + 3 * n + n**2 / 8 + 6 * gaps**2 + gaps**3 / 2)
    # A small table must stay quick, although it is fitted once for each of several folds.
    allowed = (
        MOST_WORK
        * min(seen.sum() / FULL_EFFORT_CELLS, np.sqrt(len(sample) / FULL_EFFORT_ROWS), 1) ** 2
    )
    return float(min(allowed / work, _most_components(n)))


def _thinned(sample: Array, rows: int) -> Array:
    return sample[:: -(-len(sample) // rows)]


def _has_long_tails(sample: Array) -> bool:
    return bool(np.count_nonzero(shapes(sample)[2] > LONG_TAILED) > sample.shape[1] / 3)


def _looks_normal(sample: Array) -> bool:
    """Say whether the columns, and their errors on the others, pass a test of Jarque and Bera's.

    If they do, a mixture has nothing to add to one normal, and its trial is spared.
    """
    sample = _thinned(sample, 3000)

    def passes(block: Array) -> bool:
        counts, skewness, kurtosis = shapes(block)
        excess = (skewness**2 / 6 + kurtosis**2 / 24 - NEARLY_NORMAL) * counts
        return bool(excess.sum() < 2 * len(counts) + 10 * np.sqrt(len(counts)) + 10)

    if not passes(sample):
        return False
    normal, gaps = Gaussian.start(sample, 0, None), np.isnan(sample)
    for _ in range(4):
        normal = normal.updated(normal.expected_scatter(sample))
    drawn = np.where(gaps, normal.draw(sample, np.random.default_rng(0)), sample)
    return passes(np.where(gaps, np.nan, (drawn - normal.offset) @ normal.precision))


def _floors(scores: Array) -> Array:
    """Return a share of each column's variance that grows with the chance that two cells tie."""
    floors = np.zeros(scores.shape[1])
    for j, column in enumerate(scores.T):
        if len(seen := column[column == column]):
            ties = np.sum((np.unique(seen, return_counts=True)[1] / len(seen)) ** 2)
            floors[j] = TIED_VARIANCE * ties * seen.var()
    return floors


def _clusters(rows: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Return the shares and the centres of rough k-means clusters of some of ``rows``."""
    rows = rows[random.permutation(len(rows))[: 100 * count]]
    centres = np.resize(rows, (count, rows.shape[1]))
    for _ in range(3):
        nearest = np.argmax(rows @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
        members = nearest == np.arange(count)[:, None]
        sizes = members.sum(axis=1) + 1.0
        centres = (members @ rows + centres) / sizes[:, None]
    return sizes / sizes.sum(), centres
