"""Finds the varimax rotation (Kaiser, 1958), after which each column loads on few components."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.source import Array, regular_edges, spans

MOST_STEPS, SMALLEST_STEP = 5000, 1e-13
FEW_COMPONENTS = 32
"""Up to this many, the loadings' k⁴ fourth moments are found once, and no step reads them."""
STRIP_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Rotation:
    """How a model's components were rotated: they are ``mixing @ axes``."""

    mixing: Array
    """Shape (k, k). Its rows have length 1."""
    axes: Array
    """The right singular vectors, shape (k, n)."""

    def orthogonal(self, values: Array) -> tuple[Array, Array]:
        """Given the rotated singular values, return the true ones, and the rotation R itself.

        The rotated left vectors are U @ R.
        """
        loadings = self.mixing * values[:, None]
        true = np.linalg.norm(loadings, axis=0)
        return true, (loadings / np.where(true, true, 1)).T

    def duals(self) -> Array:
        """Return the vectors that give the scores, since rotated components are not orthogonal."""
        return np.asarray(np.linalg.inv(self.mixing).T.astype(self.axes.dtype) @ self.axes)


def varimax(axes: Array, values: Array, active: Array) -> tuple[Array, float]:
    """Return the orthogonal R, shape (k, k), and an estimate of how far it is from converged.

    The loadings ``axes.T * values``, shape (n, k), are first scaled to rows of length 1. R
    maximises the variance of the squares of those times R. Only the ``active`` columns count.
    Each step is the polar factor of the gradient, from a start at the identity.
    """
    axes = axes if active.all() or not active.any() else axes[:, active]
    k, n = axes.shape
    second = sum(x @ x.T for x in _unit_loadings(axes, values)) / n
    cubes, rotation = _cubes(axes, values), np.eye(k)
    last, damping, steps = np.zeros((k, k)), 0.0, [1.0]
    while len(steps) < MOST_STEPS and steps[-1] > SMALLEST_STEP:
        spread = second @ rotation
        gradient = cubes(rotation) / n - spread * np.sum(rotation * spread, axis=0)
        left, _, right = np.linalg.svd(gradient + (damping + 1e-12) * rotation)
        step = left @ right - rotation
        if np.vdot(step, last) < -0.8 * steps[-1] ** 2:  # It swings to and fro about the optimum.
            damping += float(np.linalg.norm(gradient, 2))
        rotation, last = rotation + step, step
        steps.append(float(np.linalg.norm(step)))
    rate = min(steps[-1] / steps[-2], 1 - 1 / MOST_STEPS)
    return rotation, steps[-1] / (1 - rate)


def _unit_loadings(axes: Array, values: Array) -> Iterator[Array]:
    """Yield strips of the loadings' transpose, with columns of length 1, or of 0 for rounding."""
    k, n = axes.shape
    floor = np.finfo(axes.dtype).eps * values[0] / np.sqrt(n)
    for columns in spans(regular_edges(n, max(STRIP_CELLS // k**2, 512))):
        strip = axes[:, columns] * values[:, None]
        lengths = np.linalg.norm(strip, axis=0)
        yield strip[:, lengths > floor] / lengths[lengths > floor]


def _cubes(axes: Array, values: Array) -> Callable[[Array], Array]:
    """Return the function from R to Lᵀ(LR)³, where L is the unit loadings."""
    k = len(values)
    if k > FEW_COMPONENTS:
        strips = list(_unit_loadings(axes, values))
        return lambda rotation: np.sum([x @ ((y := x.T @ rotation) * y * y) for x in strips], 0)
    first, second = np.triu_indices(k)
    moments = np.zeros((len(first), len(first)))
    for strip in _unit_loadings(axes, values):
        pairs = strip[first] * strip[second]
        moments += pairs @ pairs.T
    pair_of, twice = np.empty((k, k), int), np.where(first == second, 1, 2)[:, None]
    pair_of[first, second] = pair_of[second, first] = range(len(first))

    def cubes(rotation: Array) -> Array:
        squares = moments @ (rotation[first] * rotation[second] * twice)
        return np.asarray(np.einsum("abj,bj->aj", squares[pair_of], rotation))

    return cubes
