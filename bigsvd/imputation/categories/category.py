"""A column of few levels, and how a model's expected indicators become its probabilities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis
from bigsvd.blocks.source import Array

LEAST_PROBABILITY = 1e-3
FEWEST_TO_CORRECT, MOST_TO_CORRECT = 60, 5000
"""The numbers of hidden cells that a correction is learnt from."""
PENALTIES = (1.0, 0.02)
STEPS = 60


@dataclass(frozen=True)
class Category:
    """A column of k levels. It has an indicator for each level but the first, the commonest."""

    name: str
    levels: list[str]
    """Each as text, so that they match whatever type a later table stores them in."""
    counts: list[int]
    column: int | None = None
    """For booleans, which are data: their column of the matrix, which is its own indicator."""
    correction: list[list[float]] = field(default_factory=list)
    """Shape (k, k), or empty: what a constant and each indicator add to the log probabilities."""

    def probabilities(self, expected: Array) -> Array:
        """Return each level's probability, shape (m, k), from expected indicators, (m, k - 1)."""
        logits = _logits(expected)
        return _softmax(
            logits + _features(expected) @ self.correction if self.correction else logits
        )

    def corrected(self, expected: Array, codes: Array) -> tuple[Category, Array]:
        """Learn a correction from hidden cells, whose true levels are at ``codes``, shape (m,).

        A linear model blurs a sharp rule, and seldom picks a level that lies between two others.
        A multinomial regression on its expected indicators mends both. It is kept only if it does
        better on one half of the cells when it is learnt from the other. The second result has
        the likeliest level of each cell, by a correction that has not seen it.
        """
        logits, features, m = _logits(expected), _features(expected), len(codes)
        truth, best, chosen = np.eye(len(self.levels))[codes], _softmax(logits), None
        halves = slice(0, m // 2), slice(m // 2, m)

        def learnt(rows: slice, penalty: float) -> Array:
            some = np.arange(m)[rows][:: m // MOST_TO_CORRECT + 1]
            return _regression(features[some], logits[some], truth[some], penalty)

        for penalty in PENALTIES if m >= FEWEST_TO_CORRECT else ():
            parts = zip(halves, halves[::-1], strict=True)
            trial = np.vstack(
                [_softmax(logits[a] + features[a] @ learnt(b, penalty)) for a, b in parts]
            )
            gains = np.log(trial[np.arange(m), codes] / best[np.arange(m), codes])
            if gains.mean() > gains.std() / np.sqrt(m):
                best, chosen = trial, penalty
        correction = learnt(slice(0, m), chosen).tolist() if chosen else []
        return replace(self, correction=correction), best.argmax(axis=1)


def indicator_columns(categories: Sequence[Category], n: int) -> list[Array]:
    """Return the columns of each category's indicators, once they follow n columns of numbers."""
    found = []
    for category in categories:
        width = len(category.levels) - 1
        is_label = category.column is None
        found.append(np.arange(n, n + width) if is_label else np.array([category.column]))
        n += width if is_label else 0
    return found


@dataclass(frozen=True, eq=False)
class WidenedAxis(Axis):
    """The columns that a model of a table sees: the numbers, and then the indicators."""

    groups: Array | None = None
    """The number of each column's category, and -1 for a column of numbers."""

    @classmethod
    def of(cls, columns: Axis, categories: Sequence[Category]) -> WidenedAxis:
        labels = [x for x in categories if x.column is None]
        # The tab keeps these apart from the names of the user's own columns.
        added = [f"{x.name}={level}\t" for x in labels for level in x.levels[1:]]
        names = np.array([*columns.headings(), *added], object)
        groups = np.full(len(names), -1)
        for number, indicators in enumerate(indicator_columns(categories, columns.size)):
            groups[indicators] = number
        return cls(len(names), names, groups=groups)


def groups_of(columns: Axis, kept: Array) -> Array | None:
    """Return the ``groups`` of the ``kept`` columns, or None if no column is of a category."""
    groups = columns.groups if isinstance(columns, WidenedAxis) else None
    return None if groups is None else groups[kept]


def count_variables(columns: Axis, kept: Array) -> int:
    """Count the ``kept`` columns, taking all the indicators of a category for one."""
    if (groups := groups_of(columns, kept)) is None:
        return len(kept)
    return int((groups < 0).sum()) + len(np.unique(groups[groups >= 0]))


def to_json(categories: Sequence[Category]) -> list[dict[str, Any]]:
    return [asdict(category) for category in categories]


def from_json(stored: Sequence[Mapping[str, Any]]) -> tuple[Category, ...]:
    return tuple(Category(**fields) for fields in stored)


def _logits(expected: Array) -> Array:
    every = np.column_stack([1 - expected.sum(axis=1), expected])
    return np.asarray(np.log(every.clip(LEAST_PROBABILITY, 1)))


def _features(expected: Array) -> Array:
    return np.column_stack([np.ones(len(expected)), expected])


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True)) + 1e-12
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _regression(features: Array, offsets: Array, truth: Array, penalty: float) -> Array:
    """Fit a ridge multinomial regression, by Böhning's (1992) fixed Hessian with momentum."""
    inverse = np.linalg.inv(features.T @ features / 2 + penalty * np.eye(features.shape[1]))
    weights = ahead = np.zeros((features.shape[1], truth.shape[1]))
    for step in range(STEPS):
        gradient = features.T @ (truth - _softmax(offsets + features @ ahead)) - penalty * ahead
        before, weights = weights, ahead + inverse @ gradient
        ahead = weights + step / (step + 3) * (weights - before)
    return weights
