"""Weighs several fills of a gap against each other, by the kind of gap.

Neighbours in time know most about a lone gap, and other columns about the middle of a long run. So
gaps are put in *classes*, by their distance from observed cells and by whether their row is empty,
and each class has its own weights and its own factor for the standard errors.
"""

from itertools import combinations

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.losses import LARGEST_MISS, calibration, huber_losses
from bigsvd.imputation.ordered.interpolation import Gaps

DEPTHS = np.array([0.6, 1.3, 3, 8, 30])
"""The edges of the classes, in the variance that a random walk with unit steps has at a gap."""
CLASSES = 2 * (len(DEPTHS) + 1)
EMPTY_SHARE = 0.9
"""A row with a larger share of gaps counts as empty."""
PRIOR_CELLS = np.tile([100, 100, 200, 400, 800, 1600], 2)
"""A class leans toward the figures of all cells, as if it had this many of them. The cells of a
long run err together, so they count for less."""


def classes(gaps: Gaps) -> Array:
    """Return the class of each gap."""
    depth = 1 / (1 / gaps.behind + 1 / gaps.ahead + 1e-9)
    empty = np.bincount(gaps.rows) > EMPTY_SHARE * gaps.shape[1]
    return np.asarray(np.searchsorted(DEPTHS, depth) + empty[gaps.rows] * (CLASSES // 2))


def class_weights(misses: Array, kinds: Array) -> Array:
    """Return the best weights, shape (classes, parts), given each part's miss at each hidden cell.

    They are not negative, and add up to 1. A class with no cells takes after the nearest with any.
    """
    misses = misses / np.maximum(abs(misses).min(axis=1, keepdims=True) / LARGEST_MISS, 1)
    pooled = misses.T @ misses / max(len(misses), 1)
    weights = np.eye(misses.shape[1])[np.zeros(CLASSES, int)]
    for kind in np.unique(kinds):
        own = misses[kinds == kind]
        scale = min(np.mean(own[:, 0] ** 2) / max(pooled[0, 0], 1e-30), 1)
        weights[kind] = _on_simplex(own.T @ own + PRIOR_CELLS[kind] * scale * pooled)
    return weights[_nearest_seen(kinds)]


def _nearest_seen(kinds: Array) -> Array:
    """Return, for each class, the nearest one among ``kinds``: by its kind of row, then depth."""
    empty, depth = np.divmod(np.arange(CLASSES), CLASSES // 2)
    apart = CLASSES * abs(empty[:, None] - empty) + abs(depth[:, None] - depth)
    return np.asarray(np.where(np.isin(np.arange(CLASSES), kinds), apart, np.inf).argmin(axis=1))


def _on_simplex(gram: Array) -> Array:
    """Minimise wᵀ gram w over the simplex. The parts are so few that it tries every face."""
    parts, best = range(len(gram)), np.eye(len(gram))[0]
    gram = gram + np.diag(1e-9 * gram.diagonal() + 1e-30)
    for face in (list(x) for size in parts for x in combinations(parts, size + 1)):
        weights = np.zeros(len(gram))
        weights[face] = np.linalg.solve(gram[np.ix_(face, face)], np.ones(len(face)))
        weights /= weights.sum()
        if weights.min() >= 0 and weights @ gram @ weights < best @ gram @ best:
            best = weights
    return np.asarray(best)


def class_factors(misses: Array, std: Array, kinds: Array) -> Array:
    """Return, for each class, what ``std`` must be multiplied by for 90% intervals to hold."""
    ratios = abs(misses) / std.clip(1e-12)
    factors = np.full(CLASSES, calibration(ratios))
    for kind in np.unique(kinds):
        own = ratios[kinds == kind]
        trust = len(own) / (len(own) + PRIOR_CELLS[kind] / 2)
        factors[kind] += trust * (calibration(own, fewest=1) - factors[kind])
    return factors


def losses(misses: Array) -> Array:
    """Return the loss by which fills of a series are compared: Huber's, linear beyond 1."""
    return huber_losses(misses, 1)
