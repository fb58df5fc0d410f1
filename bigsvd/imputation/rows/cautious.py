"""Wraps a model so that it claims no more than the fitted rows could show. See ``blind_spots``."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bigsvd.blocks.source import Array, Block
from bigsvd.execution.planner import Cost
from bigsvd.imputation.model import GapModel, Problem, Sweeps

FULLY_OUTSIDE = 0.3
"""A row this far along the way from a column's seen rows to its gaps is no longer among them."""
REACH = 64
"""Beyond this many rows from its column's cells, order adds nothing to a gap in a blind spot."""


def out_of_reach(block: Array, reach: int = REACH) -> Array:
    """Flag the gaps that have no observed cell of their column within ``reach`` rows."""
    before = np.zeros((len(block) + 1, block.shape[1]), np.int32)
    np.cumsum(block == block, axis=0, out=before[1:])
    rows = np.arange(len(block))
    return np.asarray(
        before[(rows - reach).clip(0)] == before[(rows + reach + 1).clip(max=len(block))]
    )


_STORED_UNPAIRED = ("stranger_targets", "strangers")
"""The names under which the fields of ``Unpaired`` are saved."""


class Unpaired(NamedTuple):
    """Columns that were never observed together, as two masks of shape (p, n)."""

    targets: Array
    """Each row flags one of p sets of columns."""
    never_with: Array
    """Each row flags the columns that were never observed with that set."""


class Shifts(NamedTuple):
    """The t columns whose gaps lie in rows unlike those where they were seen."""

    shifted: Array
    """Their positions, shape (t,)."""
    shift_origin: Array
    shift_step: Array
    shift_weight: Array
    """The other columns' means in the seen rows, the way from there to their means in the rows
    with gaps, and one over their variances in the seen rows. Shapes (t, n)."""
    shift_trust: Array
    """The share of its distance from the column's mean that such a fill keeps, shape (t,)."""
    shift_variance: Array
    """What is added to its variance, shape (t,)."""
    trend_variance: Array
    """What is added in any row, for a drift in time that no other column explains, shape (t,)."""

    def outside(self, block: Array) -> Array:
        """Place each row between the seen rows, at 0, and those with gaps, at 1. Shape (b, t)."""
        seen, pull = block == block, self.shift_step * self.shift_weight
        along = np.where(seen, block, 0) @ pull.T - seen @ (pull * self.shift_origin).T
        whole = seen @ (pull * self.shift_step).T
        # A row that lacks the telling columns is taken for one like the gaps'.
        prior = 0.01 * (pull * self.shift_step).sum(axis=1) + 1e-12
        return np.asarray(((along + prior) / (whole + prior)).clip(0))


def blind_columns(unpaired: Unpaired, shifts: Shifts) -> Array:
    """Flag the columns that have a blind spot of either kind, shape (n,)."""
    blind: Array = unpaired.targets.sum(axis=0) > 0
    blind[shifts.shifted] = True
    return blind


@dataclass(frozen=True, eq=False)
class Cautious(GapModel):
    """Wraps ``model``: unpaired columns do not fill each other, and extrapolations are shrunk."""

    model: GapModel
    unpaired: Unpaired
    shifts: Shifts
    drift: Array | None = None
    """In a perturbed model, the draw of each shifted column's two errors, shape (2, t)."""

    def __post_init__(self) -> None:
        for name in ("ranks", "has_posterior"):
            object.__setattr__(self, name, getattr(self.model, name))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def around(cls, model: GapModel, arrays: Mapping[str, Array]) -> GapModel:
        """Wrap a saved ``model`` again, if its saved ``arrays`` show that it was wrapped."""
        if _STORED_UNPAIRED[0] not in arrays:
            return model
        unpaired = Unpaired(*(arrays[name] for name in _STORED_UNPAIRED))
        return cls(model, unpaired, Shifts(*(arrays[name] for name in Shifts._fields)))

    def arrays(self) -> dict[str, Array]:
        unpaired = dict(zip(_STORED_UNPAIRED, self.unpaired, strict=True))
        return self.model.arrays() | unpaired | self.shifts._asdict()

    @property
    def rank(self) -> int:
        return self.model.rank

    @property
    def blind_columns(self) -> Array:
        return blind_columns(self.unpaired, self.shifts)

    @classmethod
    def cost(cls, problem: Problem) -> Cost:
        return problem.kind.cost(problem)

    @classmethod
    def start(cls, sample: Block, rank: int, simpler: Cautious | None) -> Cautious:
        assert simpler is not None, "only a fitted model is wrapped"
        return replace(simpler, model=simpler.model.start(sample, rank, simpler.model))

    def refit(self, data: Sweeps) -> Cautious:
        return replace(self, model=self.model.refit(data))

    def filling_bytes(self, rows: int, columns: int, sparse: bool = False) -> int:
        return self.model.filling_bytes(rows, columns, sparse) + 32 * rows * columns

    def expected(self, block: Array) -> Array:
        fills, shifts = self._without_unpaired(self.model.expected, block), self.shifts
        share = (shifts.outside(block) / FULLY_OUTSIDE).clip(max=1)
        fills[:, shifts.shifted] *= 1 - share * (1 - shifts.shift_trust)
        return fills

    def variance(self, block: Array) -> Array:
        variances, shifts = self._without_unpaired(self.model.variance, block), self.shifts
        added = shifts.shift_variance * shifts.outside(block) ** 2 + shifts.trend_variance
        variances[:, shifts.shifted] += added
        return variances

    def draw(self, block: Array, random: np.random.Generator) -> Array:
        drawn = self._without_unpaired(lambda x: self.model.draw(x, random), block)
        if len((shifts := self.shifts).shifted):
            drawn += self.expected(block) - self._without_unpaired(self.model.expected, block)
        if self.drift is not None:
            drawn[:, shifts.shifted] += self.drift[0] * shifts.outside(block) + self.drift[1]
        return drawn

    def perturbed(self, random: np.random.Generator, counts: Array) -> Cautious:
        """The added variance is of an error that a column's fills share, so it is drawn once."""
        deviations = np.sqrt([self.shifts.shift_variance, self.shifts.trend_variance])
        drift = deviations * random.standard_normal(deviations.shape)
        return replace(self, model=self.model.perturbed(random, counts), drift=drift)

    def _without_unpaired(self, estimate: Callable[[Array], Array], block: Array) -> Array:
        """Return ``estimate(block)``, with the columns that are unpaired with each one hidden."""
        found, gaps = estimate(block), np.isnan(block)
        for targets, others in zip(*self.unpaired, strict=True):
            rows = np.flatnonzero(gaps[:, targets].any(axis=1) & ~gaps[:, others].all(axis=1))
            if len(rows):
                alone = estimate(np.where(others, np.nan, block[rows]))
                found[np.ix_(rows, targets)] = alone[:, targets]
        return found
