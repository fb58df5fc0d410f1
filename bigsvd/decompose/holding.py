"""Budgets for the steps that work on dates, and reads their input only once where it fits."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.decompose.planning import Plan
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.io.output import gathered
from bigsvd.io.writing import PANDAS_BYTES
from bigsvd.options.fitting import FitOptions

ROOM = 300_000_000
"""Holding the input must leave this much of the budget, or else half of it."""


def plan_holding(
    data: Labelled, options: FitOptions, budget: Budget, plan: Callable[[Labelled, Budget], Plan]
) -> tuple[Plan, bool]:
    """Return the fit's plan, and whether it holds the input.

    The steps and the decomposition cut the matrix differently, so a block cache would not serve.
    """
    layout, size = data.source.layout, data.source.total_bytes
    rereads = (options.anomaly or options.detrend) and not (layout.resident or layout.sparse)
    if rereads and not budget.processes and budget.memory - size >= min(size, ROOM):
        blank, rest = np.broadcast_to(layout.dtype.type(0), layout.shape), budget.less(size)
        with suppress(BudgetError):
            plan_sweep(orient(data.source, rest, "prefer rows").direct, Cost(copies=2), rest)
            return plan(replace(data, source=DenseSource(blank)), rest), True
    return plan(data, budget), False


def less_dates(options: FitOptions, budget: Budget) -> Budget:
    """Return what is left of a whole process's budget once pandas has loaded, to read dates."""
    if not (options.anomaly or options.detrend) or budget.processes or "pandas" in sys.modules:
        return budget
    return budget.less(PANDAS_BYTES * (budget.whole_process and bool(budget.options.memory)))


def held(data: Labelled, budget: Budget) -> tuple[Labelled, Budget]:
    """Return ``data`` with its cells in memory, and what is left of ``budget``."""
    budget = budget.less(data.source.total_bytes)
    return replace(data, source=DenseSource(gathered(data.source, data.name, budget))), budget
