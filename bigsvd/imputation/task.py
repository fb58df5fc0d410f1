"""An imputation as it is asked for, and the methods that could do it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from bigsvd.blocks.source import Array, Block, Source
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.imputation.factor import Factor
from bigsvd.imputation.gaussian import Gaussian
from bigsvd.imputation.iterative_svd import IterativeSVD
from bigsvd.imputation.loop import by_columns, held, plan
from bigsvd.imputation.method import Method
from bigsvd.imputation.profile import Units
from bigsvd.options.imputing import ImputeOptions


@dataclass(frozen=True, eq=False)
class Task:
    source: Source
    """Standardised, with only the live columns."""
    wide: bool
    units: Units
    limits: tuple[Array, Array]
    counts: Array
    """The observed cells in each column."""
    options: ImputeOptions

    @property
    def thinnest(self) -> float:
        """The observed cells of the emptiest column, as a share of the fullest one's."""
        return float(self.counts.min() / self.counts.max())

    def method(self, name: str, rank: int) -> Method:
        if name == "svd":
            flags = (self.options.center, self.options.scale, self.options.shrink)
            return IterativeSVD(rank, self.units, self.limits, *flags)
        if name == "gaussian":
            return Gaussian(self.source.shape[1])
        return Factor(rank)

    def of_columns(self, columns: Array) -> Task:
        units = Units(self.units.live[columns], self.units.mean[columns], self.units.unit[columns])
        limits = (self.limits[0][columns], self.limits[1][columns])
        return replace(self, units=units, limits=limits, counts=self.counts[columns])

    def fits(self, method: Method, sample: Block, budget: Budget) -> bool:
        """Both in a trial and on the whole."""
        with suppress(BudgetError):
            plan(method, self.source, self.wide, budget, "")
            plan(method, held(sample), by_columns(method, sample), budget.local(), "")
            return True
        return False
