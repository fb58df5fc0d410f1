"""The iteration that all models share: refit, and stop once the fills no longer move."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import entries, is_sparse
from bigsvd.blocks.memory import DenseSource, SparseSource
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.cache import caching
from bigsvd.execution.checkpoint import Checkpoint, checkpointing
from bigsvd.execution.job import blas_threads
from bigsvd.imputation.losses import rms
from bigsvd.imputation.model import GapModel, Problem, Stop, Sweeps

PROBE_CELLS, PROBE_ROWS = 20_000, 256
FEW_ROWS = 1000
"""A wide sample of no more rows than this may be swept by blocks of columns."""


class Probe:
    """The gaps of a few rows. Their fills show convergence, so that no other fill is stored.

    ``subset`` gives the columns of a wide matrix that ``sample`` holds, if it does not hold all.
    """

    def __init__(self, sample: Block, subset: Array | None = None) -> None:
        self.subset, most = subset, min(max(sample.shape[0] // 32, 64), PROBE_ROWS)
        if is_sparse(sample):  # Nearly every cell is a gap, so pair busy rows with busy columns.
            self.block = sample[:: max(sample.shape[0] // most, 1)].astype(np.float32)
            rows, columns, _ = entries(self.block)
            self.rows, self.columns = rows[:PROBE_CELLS], columns[::-1][:PROBE_CELLS]
            return
        count, gaps = int(np.clip(PROBE_CELLS // sample.shape[1], 16, most)), np.isnan(sample)
        if len(gappy := np.flatnonzero(gaps.any(axis=1) & ~gaps.all(axis=1))):
            self.block = sample[gappy[:: -(-len(gappy) // count)]]
            self.rows, self.columns = np.nonzero(np.isnan(self.block))
        else:  # With no gaps, watch observed cells.
            self.block = sample[:count]
            self.rows, self.columns, _ = entries(self.block)

    def fills(self, model: Any, variance: bool = False) -> Array:
        model = model if self.subset is None else model.take(self.subset)
        return np.asarray(model.at(self.block, self.rows, self.columns, variance))


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, the rounds that it took, and whether its fills had settled."""

    model: GapModel
    rounds: int
    converged: bool


def iterate(problem: Problem, model: GapModel, probe: Probe, stop: Stop) -> Fit:
    """Refit ``model`` until the probe's fills settle. In a pipeline, resume from a checkpoint."""
    schedule = problem.plan(f"imputing by {problem.options.method}")
    checkpoint = Checkpoint(f"impute-{problem.options.method}-{problem.rank}")
    done, change = 0, np.inf
    if saved := checkpoint.load():
        model, done, change = model.from_arrays(saved), int(saved["done"]), float(saved["change"])
    fills, tol, last_round = probe.fills(model), stop.tol, stop.rounds
    with caching(problem.swept, schedule) as swept, checkpointing(None):
        while done < last_round and change >= (stop.polish_tol or tol):
            done += 1
            title = f"{problem.options.method} iteration {done}"
            title += f", last change {change:.1e}" if np.isfinite(change) else ""
            model = model.refit(Sweeps(problem, swept, schedule, title))
            before, fills = fills, probe.fills(model)
            change = rms(fills - before)
            # Standard errors are slow to find, so do it only when they may end the loop.
            if change < stop.relative_tol and (tol == stop.tol or change < tol):
                std = rms(np.sqrt(probe.fills(model, variance=True)))
                tol = max(stop.tol, stop.relative_tol * std)
            if change < tol:  # Any further rounds only polish.
                last_round = min(last_round, 3 * done)
            checkpoint.save({**model.arrays(), "done": done, "change": change})
    return Fit(model, done, change < tol)


def on_sample(problem: Problem, sample: Block) -> Problem:
    """Return the problem of fitting the same model to ``sample``, in this process."""
    source = SparseSource(sample, True) if is_sparse(sample) else DenseSource(sample)
    m, n = sample.shape
    wide = problem.kind.transposes_samples and m <= FEW_ROWS and n > max(4 * m, FEW_ROWS)
    return replace(problem, source=source, wide=wide, budget=problem.budget.local())


def fit_in_memory(problem: Problem, model: GapModel, sample: Block, stop: Stop) -> Fit:
    problem, probe = on_sample(problem, sample), Probe(sample)
    # A row is solved for its scores, or else for its gaps. That takes far longer than reading
    # it, and so the planner is told that even a small sample is worth several threads.
    unknowns = problem.rank or len(probe.rows) // probe.block.shape[0]
    effort = 2 * sample.size + sample.shape[0] * unknowns**2
    problem.source.layout = replace(problem.source.layout, effort=effort)
    with blas_threads(1):
        return iterate(problem, model, probe, stop)
