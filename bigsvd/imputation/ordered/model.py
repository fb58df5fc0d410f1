"""Defines ``OrderedModel``, the base class of the models that use neighbouring rows.

Such a model sits on top of a ``GapModel``, which fills each row alone and is called the *row
model* here. The matrix is cut into *tiles* of a fixed height, and each is filled from a window that
adds a *halo* of rows on both sides. So the fills do not depend on the blocks that are read.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar, Self

import numpy as np

from bigsvd.blocks.labels import Axis
from bigsvd.blocks.source import Array
from bigsvd.imputation.model import GapModel, Parameters, Problem
from bigsvd.imputation.ordered.order import Order, Window
from bigsvd.imputation.ordered.sampling import Series
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.rows.lowrank import Posterior
from bigsvd.imputation.training.validation import Score
from bigsvd.registry import Registry

ORDERED_MODELS: Registry[OrderedModel] = Registry(
    "bigsvd.ordered_imputers",
    "method",
    {
        "kriging": "bigsvd.imputation.grids.model:Kriging",
        "temporal": "bigsvd.imputation.ordered.temporal:Temporal",
        "bridging": "bigsvd.imputation.grids.bridging:Bridging",
    },
)
"""The classes by their ``name``. The first that ``suits`` a task is fitted to it."""
MANY_COLUMNS = 600
"""With more columns than this, an autoregression of all of them on each other is too slow."""


@dataclass(frozen=True, eq=False)
class Task:
    """What an ordered model is fitted to."""

    problem: Problem
    """Its ``source`` is the standardised matrix, with a row for each step of time."""
    order: Order
    columns: Axis
    """The input's columns, of which the source has ``problem.units.kept``."""
    row_counts: Array
    """The number of observed cells in each row, shape (m,)."""
    row_model: GapModel
    """It was fitted to all the observed cells, so it flatters itself on any that are hidden."""
    row_score: Score
    """How the row model did on cells that were hidden from it."""
    has_maps: bool = False
    land: Array | None = None
    """A land mask: flags of the columns, or of all the cells, that are not to be filled."""
    row_method: str = "factor"
    """The name of the row model's kind."""
    posterior: Posterior | None = None
    """For a wide matrix, the row model's scores of every row."""
    earlier: tuple[Score, OrderedFit | None] | None = None
    """The score of a row model that was fitted cheaply, and what was found on top of it."""

    @property
    def series(self) -> Series:
        return Series(self.problem.source, self.order, self.row_counts)

    @property
    def unseen(self) -> Array:
        """The columns that the row model lacks, but that the land mask says are to be filled."""
        if self.land is None or self.land.ndim > 1:
            return np.empty(0, int)
        return np.setdiff1d(np.flatnonzero(~self.land), self.problem.units.kept)

    @property
    def forced(self) -> bool:
        """Whether the user asked for an ordered model, which is then kept even if it loses."""
        return self.problem.options.forces_order


@dataclass(frozen=True, eq=False)
class OrderedFit:
    """A fitted ordered model, and how it did on hidden cells of the real gaps' shape."""

    model: OrderedModel
    score: Score
    interpolated: Array
    """What linear interpolation in time gives at the score's cells."""
    reason: str
    rounds: int
    passes: int
    decisive: bool = True
    """Whether it would also beat a row model that was fitted with more care."""
    baseline: Array | None = None
    """The column means at the score's cells, where those cells would flatter the usual means."""


@dataclass(frozen=True, eq=False)
class OrderedModel(Parameters):
    """A fitted model of neighbouring rows. Its arrays are saved under the names of its fields."""

    name: ClassVar[str]
    needs_order: ClassVar[bool] = True
    """Whether it is of no use for rows that are not in order of time."""
    needs_tiles: ClassVar[bool] = True
    """Whether it needs whole rows of a wide matrix. Otherwise it has ``completed``."""
    shares_blind_spots: ClassVar[bool] = False
    """Whether, far from a column's observed cells, it knows no more than the row model does."""

    @classmethod
    @abstractmethod
    def suits(cls, task: Task) -> bool:
        """Say, without reading data, whether this is the model for a matrix of this shape."""

    @classmethod
    @abstractmethod
    def fit(cls, task: Task) -> OrderedFit | None:
        """Fit and score a model, or return None if the row model alone does as well."""

    @property
    @abstractmethod
    def tile(self) -> int:
        """The rows that are filled at once."""

    @property
    @abstractmethod
    def halo(self) -> int:
        """The further rows that it needs on each side of a tile."""

    @property
    def period(self) -> int:
        """The rows in the cycle that it uses, or 0."""
        return 0

    def units(self, row_units: Units) -> Units:
        """Return the columns and the units of its windows and its score, given the row model's."""
        return row_units

    def scored(self, task: Task) -> OrderedFit | None:
        """Score it on hidden cells of the task's rows, which are new, or return None."""
        return None

    def completed(self, posterior: Posterior, starts: Array, may_fill: Array) -> Posterior:
        """Return a wide fit's ``posterior`` with scores for the empty rows that it may fill."""
        raise NotImplementedError

    @abstractmethod
    def expected(self, window: Window, row_model: GapModel) -> Array:
        """Return each gap's fill in a new array of the window's shape. Other cells are ignored."""

    @abstractmethod
    def variance(self, window: Window, row_model: GapModel) -> Array:
        """Return each fill's variance in the window's shape. Hidden cells calibrate it later."""

    @abstractmethod
    def draw(self, window: Window, row_model: GapModel, random: np.random.Generator) -> Array:
        """Return a joint draw of the gaps in the window's shape, with that mean and variance."""

    def confirms_order(self, window: Window, row_model: GapModel, known: bool) -> Array:
        """Flag the rows of a new window that it may fill. The row model takes the others.

        ``known`` says whether dates or the user vouch for their order.
        """
        return np.ones(len(window.values), bool)

    def filling_bytes(self, rows: int, columns: int) -> int:
        """Return the memory that filling a window of this shape takes."""
        return 100 * rows * columns + self.stored_bytes()

    def arrays(self) -> dict[str, Array]:
        return {name: np.asarray(value) for name, value in self.__getstate__().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        values = (arrays[field.name] for field in fields(cls))
        return cls(*(x if x.ndim else x.item() for x in values))


def fit_ordered(task: Task) -> OrderedFit | None:
    """Fit the first ordered model that suits the task. Return None if order does not help."""
    kinds = (ORDERED_MODELS[name] for name in ORDERED_MODELS.built_in)
    return next((kind.fit(task) for kind in kinds if kind.suits(task)), None)
