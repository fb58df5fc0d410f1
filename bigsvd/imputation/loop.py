"""The one loop: sweep, refit, and check how far the fills have moved."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import entries
from bigsvd.blocks.memory import DenseSource, SparseSource
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import transposed
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import caching
from bigsvd.execution.checkpoint import Checkpoint, checkpointing
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import Schedule, plan_sweep
from bigsvd.imputation.method import Method, Model, Sweeps, arrays_of

PROBE_CELLS = 20_000
PROBE_ROWS = 256
FEW_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Probe:
    """A few rows, whose fills stand for all: no fill is stored from one round to the next."""

    block: Block
    rows: Array
    columns: Array
    of_columns: Array | None = None
    """The matrix's columns that the block has, if not all."""

    @classmethod
    def of(cls, sample: Block, of_columns: Array | None = None) -> Probe:
        count = int(np.clip(PROBE_CELLS // sample.shape[1], 16, PROBE_ROWS))
        if not isinstance(sample, np.ndarray):  # nearly every cell is a gap: watch likely ones
            block = sample[:: max(sample.shape[0] // PROBE_ROWS, 1)]
            rows, columns, _ = entries(block)
            return cls(block, rows[:PROBE_CELLS], columns[::-1][:PROBE_CELLS])
        gaps = np.isnan(sample)
        some = np.flatnonzero(gaps.any(axis=1) & ~gaps.all(axis=1))
        block = sample[some[:: -(-len(some) // count)]] if len(some) else sample[:count]
        rows, columns = np.nonzero(np.isnan(block) == bool(len(some)))  # with no gaps, any cells
        return cls(block, rows, columns, of_columns)

    def fills(self, model: Model, spread: bool = False) -> Array:
        model = model if self.of_columns is None else model.take(self.of_columns)
        return model.at(self.block, self.rows, self.columns, spread)


@dataclass(frozen=True)
class Stop:
    tol: float
    """On the RMS change of the fills in one round, in column deviations."""
    rounds: int
    share: float = 0.0
    """Or on that change as a share of the fills' own standard error."""
    aim: float | None = None
    """A smaller change to carry on toward, for up to twice the rounds that ``tol`` took."""


@dataclass(frozen=True, eq=False)
class Fit:
    model: Any
    rounds: int
    converged: bool


def plan(method: Method, source: Source, wide: bool, budget: Budget, what: str) -> Schedule:
    swept = transposed(source) if wide else source
    return plan_sweep(swept, method.cost(swept, wide), budget, what)


def iterate(
    method: Method, model: Any, source: Source, wide: bool, probe: Probe, stop: Stop, budget: Budget
) -> Fit:
    schedule = plan(method, source, wide, budget, f"imputing by {method.name}")
    checkpoint, done, change = Checkpoint(f"impute-{method.name}-{method.rank}"), 0, np.inf
    if saved := checkpoint.load():
        done, change = int(saved.pop("done")), float(saved.pop("change"))
        model = method.restore(saved)
    before = None if model is None else probe.fills(model)
    tol, last = stop.tol, stop.rounds
    with caching(transposed(source) if wide else source, schedule) as swept, checkpointing(None):
        while done < last and change >= (stop.aim or tol):
            done += 1
            title = f"{method.name} iteration {done}"
            title += f", last change {change:.1e}" if np.isfinite(change) else ""
            model = method.refit(model, Sweeps(swept, schedule, wide, title))
            after = probe.fills(model)
            change, before = rms(after if before is None else after - before), after
            if change < stop.share and (tol == stop.tol or change < tol):
                tol = max(stop.tol, stop.share * rms(np.sqrt(probe.fills(model, spread=True))))
            if change < tol:
                last = min(last, 3 * done)
            checkpoint.save({**arrays_of(model), "done": done, "change": change})
    return Fit(model, done, change < tol)


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float)))) if len(values) else 0.0


def held(sample: Block) -> Source:
    return DenseSource(sample) if isinstance(sample, np.ndarray) else SparseSource(sample, True)


def by_columns(method: Method, sample: Block) -> bool:
    """Whether sums for the rows are far smaller than sums for the columns, and worth a sweep."""
    m, n = sample.shape
    return method.name == "factor" and m <= FEW_ROWS and n > max(4 * m, FEW_ROWS)


def fit_in_memory(method: Method, model: Any, sample: Block, stop: Stop, budget: Budget) -> Fit:
    """The same loop, in this process."""
    source, probe = held(sample), Probe.of(sample)
    # Solving a row takes far longer than reading it, so a large rank makes it worth sharing out.
    unknowns = len(probe.rows) // probe.block.shape[0] if method.name == "gaussian" else method.rank
    effort = 2 * sample.size + sample.shape[0] * unknowns**2
    source.layout = replace(source.layout, effort=effort)
    with blas_threads(1):
        return iterate(
            method, model, source, by_columns(method, sample), probe, stop, budget.local()
        )
