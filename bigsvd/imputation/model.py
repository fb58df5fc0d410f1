"""Defines ``GapModel``, the base class of every model that fills gaps, and what a model is given.

To add a model, subclass it and register the class in ``bigsvd.options.imputing.IMPUTERS``, or from
another package in the entry-point group ``bigsvd.imputers``.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import reduce
from operator import iadd
from typing import Any, ClassVar, Self, cast

import numpy as np

from bigsvd.blocks.arithmetic import dense, strips
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import transposed
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.imputation.profiling.units import Units
from bigsvd.options.imputing import ImputeOptions

LOOSEST_TOL, CELLS_PER_TOL = 0.07, 6e6
"""A step of this share of the fills' standard error changes their error by about 0.25%."""
BACKING_TOL = 0.03


@dataclass(frozen=True, eq=False)
class Parameters(ABC):
    """A frozen dataclass of fitted arrays, which can be saved and sent to a cluster's workers."""

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """Return the arrays by the names that they are saved under."""

    def stored_bytes(self) -> int:
        return sum(values.nbytes for values in self.arrays().values())

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields alone, without cached properties."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class GapModel(Parameters):
    """A fitted model of n standardised columns: a frozen dataclass of arrays, none of them by row.

    A subclass states ``stored`` and the four abstract methods. The rest have defaults.
    """

    stored: ClassVar[tuple[str, ...]]
    """The names under which the fields are saved, in the order of the fields."""
    ranks: ClassVar[tuple[int, ...]] = ()
    """The ranks to try, rising. A model with none refuses ``rank=``."""
    flags: ClassVar[tuple[str, ...]] = ()
    """The options, such as ``shrink``, that it lets the user turn off."""
    takes_sparse: ClassVar[bool] = False
    """Whether it takes ratings as sparse blocks. Otherwise every block is dense."""
    takes_wide: ClassVar[bool] = False
    """Whether a wide matrix is swept by blocks of columns, which only a ``LowRank`` can do."""
    transposes_samples: ClassVar[bool] = False
    """Whether that is also the faster way for a wide sample in memory."""
    rank_is_factors: ClassVar[bool] = True
    """Whether a rank counts factors, of which there are fewer than columns, and not clusters."""
    is_linear: ClassVar[bool] = True
    """Whether fills are linear in the row, so that a well-estimated ``gaussian`` is as good."""
    has_posterior: ClassVar[bool] = False
    """Whether its draws vary as much as they should. Otherwise they are rescaled, as ``std`` is."""
    is_reference: ClassVar[bool] = False
    """Whether it must match a published algorithm, so that its last fit sees every cell."""

    @classmethod
    @abstractmethod
    def cost(cls, problem: Problem) -> Cost:
        """Return the memory that ``refit`` needs to sweep ``problem.swept``."""

    @classmethod
    @abstractmethod
    def start(cls, sample: Block, rank: int, simpler: Self | None) -> Self:
        """Return a first guess from some rows, perhaps grown from a model of lower rank."""

    @abstractmethod
    def refit(self, data: Sweeps) -> Self:
        """Run one iteration over the data, and return the improved model."""

    @abstractmethod
    def expected(self, block: Block) -> Array:
        """Return each gap's fill, in a new array of the block's shape. Other cells are ignored."""

    def variance(self, block: Block) -> Array:
        """Return each fill's variance in the block's shape. Hidden cells calibrate it later."""
        return np.ones(block.shape)

    def draw(self, block: Block, random: np.random.Generator) -> Array:
        """Return a draw of each gap in the block's shape. By default, gaps are independent."""
        noise = random.standard_normal(block.shape)
        return np.asarray(self.expected(block) + np.sqrt(self.variance(block)) * noise)

    def perturbed(self, random: np.random.Generator, counts: Array) -> Self:
        """Return a model whose parameters are a random draw from their posterior.

        ``counts``, shape (n,), holds the number of rows that inform each column's parameters.
        """
        return self

    def at(self, block: Block, rows: Array, columns: Array, variance: bool = False) -> Array:
        """Return the fills, or their variances, at the gaps ``(rows[i], columns[i])``."""
        wanted, rows = np.unique(rows, return_inverse=True)
        estimate = self.variance if variance else self.expected
        return np.asarray(estimate(dense(block[wanted], True))[rows, columns])

    def predict(self, block: Block, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Return both results of ``at``, where column n stands for one that was never seen."""
        mean, variance, known = np.zeros(len(rows)), np.ones(len(rows)), columns < block.shape[1]
        if known.any():
            mean[known] = self.at(block, rows[known], columns[known])
            variance[known] = self.at(block, rows[known], columns[known], variance=True)
        return mean, variance

    def filling_bytes(self, rows: int, columns: int, sparse: bool = False) -> int:
        """Return the memory that filling such a block takes, beyond a few copies of the block."""
        return self.stored_bytes()

    @classmethod
    def plan_trial(cls, problem: Problem, sample: Block) -> TrialPlan:
        """Say whether ``auto`` should try this model on ``sample``, and how."""
        return TrialPlan()

    @classmethod
    def stop(cls, problem: Problem, whole: bool) -> Stop:
        """Say when the last fit stops. If the sample is the ``whole`` matrix, rounds are cheap."""
        close = BACKING_TOL if problem.backs_series else 0.004
        return Stop(1e-5, relative_tol=close if whole else LOOSEST_TOL)

    @property
    def rank(self) -> int:
        return 0

    @property
    def has_faded(self) -> bool:
        """Whether so many of its factors are useless that a higher rank is not worth a trial."""
        return False

    @property
    def blind_columns(self) -> Array | None:
        """Flags of the columns whose gaps no hidden cell could stand for, if it knows of any."""
        return None

    def resumed(self, sample: Block) -> Self:
        """Return the model that the last fit starts from, given the sample with no cell hidden."""
        return self

    def for_new_rows(self) -> Self:
        """Return the model to save, if it is not the one that fills the fitted rows."""
        return self

    def arrays(self) -> dict[str, Array]:
        values = (np.asarray(getattr(self, field.name)) for field in fields(self))
        return dict(zip(self.stored, values, strict=True))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(*(x if x.ndim else x.item() for x in map(arrays.__getitem__, cls.stored)))


@dataclass(frozen=True)
class TrialPlan:
    """How a model takes part in the comparison on a sample."""

    auto: bool = False
    """Whether ``method="auto"`` tries it. Only built-in models are asked."""
    certain: str = ""
    """The reason, if there is one, to choose it without trying any other linear model."""
    rounds: int = 40
    error_ratio: float = 1.0
    """Its error when fitted to all the rows, as a multiple of its error on the sample."""
    rival_rank: float = np.inf
    """The highest rank at which other models are still worth trying against it."""
    top_rank: float = np.inf
    """The highest rank of its own that is worth the time."""
    rows: float = np.inf
    """The most rows of the sample to fit it to."""
    worthwhile: float = 0.002
    """A higher rank must lower the error by this share."""
    patience: int = 2
    """How many higher ranks in a row may fail to help before the search ends."""
    repeats_to: float = 0
    """Up to this rank, a winner is fitted once more, from a ``start`` at that same rank."""


@dataclass(frozen=True)
class Stop:
    """When to stop iterating. Tolerances apply to the RMS change of the fills in one round."""

    tol: float
    """In column deviations."""
    rounds: int = 1000
    relative_tol: float = 0.0
    """As a share of the fills' standard error. Meeting either tolerance is enough."""
    polish_tol: float | None = None
    """A smaller change to carry on toward, for up to twice the rounds that ``tol`` took."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A standardised m x n matrix to impute within a budget, and the model to fit to it."""

    source: Source
    wide: bool
    """Whether it is swept by blocks of columns."""
    units: Units
    counts: Array
    """The number of observed cells in each column, shape (n,)."""
    options: ImputeOptions
    budget: Budget
    rank: int = 0
    groups: Array | None = None
    """The category that each column is a 0/1 indicator of, or -1 for a number, shape (n,)."""
    backs_series: bool = False
    """Whether the model only backs a temporal one. Then ``auto`` tries only the linear models,
    which are the quick ones, and fits stop at ``BACKING_TOL``."""

    @property
    def thinnest(self) -> float:
        """The observed cells of the emptiest column, as a share of the fullest one's."""
        return float(self.counts.min() / self.counts.max())

    def loosened(self, relative_tol: float) -> float:
        """Raise a tolerance with the size of the matrix, since each round then costs more.

        EM creeps where a column is thin, so there a small step is not the end.
        """
        cells = int(self.counts.sum()) * self.thinnest * (not self.source.layout.sparse)
        least = max(relative_tol, BACKING_TOL * self.backs_series)
        return float(np.clip(cells / CELLS_PER_TOL, least, LOOSEST_TOL))

    @property
    def kind(self) -> type[GapModel]:
        return cast(type[GapModel], self.options.kind)

    @property
    def swept(self) -> Source:
        return transposed(self.source) if self.wide else self.source

    def plan(self, what: str = "imputing") -> Schedule:
        """Return the schedule of the model's sweeps, or raise ``BudgetError``."""
        return plan_sweep(self.swept, self.kind.cost(self), self.budget, what)


@dataclass(frozen=True, eq=False)
class Sweeps:
    """The data that ``refit`` is given: a problem's matrix, with a schedule for sweeping it."""

    problem: Problem
    source: Source
    """It reads as ``problem.swept`` does, but may keep blocks from one round to the next."""
    schedule: Schedule
    title: str

    def sum(self, kernel: Callable[[Block, int], Array]) -> Array:
        """Sweep once, and add up ``kernel(strip, first_row)``, a new array, over strips of rows."""
        height = self.schedule.strip

        def of_block(block: Block, start: int) -> Array:
            return reduce(iadd, (kernel(x, start + top) for top, x in strips(block, height)))

        return sweep(self.source, self.schedule, of_block, title=self.title)
