"""Decides how an imputation sweeps its matrix and how much memory it needs. It reads no data."""

from dataclasses import replace
from functools import reduce
from importlib import import_module

import numpy as np

from bigsvd.blocks.source import Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for
from bigsvd.execution.orientation import Orientation, orient
from bigsvd.imputation.grids.shapes import holds_maps
from bigsvd.imputation.model import Problem
from bigsvd.imputation.profiling.measuring import given_bounds
from bigsvd.imputation.profiling.profile import profile_bytes
from bigsvd.imputation.profiling.sampling import BYTES_PER_SAMPLE_CELL, FEWEST_ROWS
from bigsvd.imputation.profiling.units import Standardized, Units
from bigsvd.io.writing import less_writer
from bigsvd.matrix import Matrix
from bigsvd.options.imputing import ImputeOptions

WIDE = 2048
"""With more columns than this, and than rows, a dense matrix is swept by blocks of columns."""
TYPICAL_ROUNDS = 5


def plan_impute(matrix: Matrix, options: ImputeOptions, budget: Budget) -> tuple[int, int, int]:
    """Return the typical passes, the least memory and the scratch space, without reading data.

    It refuses a job whose smallest model cannot fit. The real model and rank depend on the data.
    """
    data, (m, n) = matrix.data, matrix.shape
    if not (m and n):
        raise InputError(f"{data.name} has no {'columns' if m else 'rows'}")
    if options.rank and options.rank > min(m, n) and options.kind.rank_is_factors:
        size, side = min((n, "columns"), (m, "rows"))
        message = f"rank={options.rank} is more than the {size} {side} of {data.name}"
        raise ParameterError(f"{message}; use rank<={size}, or none", "rank")
    orientation, ones = choose_orientation(data.source, options, budget), np.ones(n, matrix.dtype)
    wide = orientation.by_columns
    source = transposed(orientation.planned) if wide else orientation.planned
    low, high = given_bounds(options.bounds, data)
    units = Units(np.arange(n), ones, ones, low, high, ones)
    view = Standardized(source, units, options.kind.takes_sparse)
    problem = Problem(view, wide, units, ones, options, budget, options.rank or 1)
    spare = budget.less(profile_bytes(source) + _least_sample_bytes(problem))
    schedule = replace(problem, budget=spare).plan(f"imputing {data.name} ({m:,} x {n:,})")
    return 3 + TYPICAL_ROUNDS * (2 if wide else 1), schedule.memory, orientation.disk


def choose_orientation(source: Source, options: ImputeOptions, budget: Budget) -> Orientation:
    """Sweep by columns if the matrix is wide and the model can do that, and otherwise by rows."""
    m, n = source.shape
    wide = n > max(m, WIDE) and not source.layout.sparse and options.kind.takes_wide
    return orient(source, budget, "columns" if wide else "rows")


def shared_budgets(matrix: Matrix, endings: list[str]) -> tuple[Budget, Budget]:
    """Return the budget for imputing ``matrix``, and that for writing results in these formats.

    They are made together, so that a write cannot be refused after a long fit.
    """
    if matrix.data.rows.labelled:
        import pandas  # noqa: F401  # Both read the labels, so its memory counts for both.
    if holds_maps(matrix.data):  # So does that of the libraries for kriging.
        for name in ("fft", "ndimage", "optimize"):
            import_module(f"scipy.{name}")
    budget = budget_for()
    return reduce(less_writer, set(endings), budget), budget


def _least_sample_bytes(problem: Problem) -> int:
    """Return what the sample would take of the smallest budget in which the model can run."""
    swept, cost = problem.swept, problem.kind.cost(problem)
    one_row = swept.nbytes(slice(0, 1), swept.all_columns) // swept.layout.dtype.itemsize
    sweeping = cost.shared + cost.task + cost.row
    return max(sweeping, cost.driver) // 2 + FEWEST_ROWS * one_row * BYTES_PER_SAMPLE_CELL
