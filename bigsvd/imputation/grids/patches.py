"""Samples boxes of a series of maps, and hides cells in them by laying real clouds on other days.

A *patch* is one box over some neighbouring steps. Small data is one patch, hidden in several ways.
"""

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, length
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream
from bigsvd.imputation.grids.boxes import Box
from bigsvd.imputation.model import Problem
from bigsvd.imputation.ordered.model import Task
from bigsvd.imputation.profiling.units import Units

GROUP = 4
"""One stretch of steps in this many is given more clouds."""
SCATTERED_SHARE = 0.05
FEWEST_HIDDEN, MOST_SCORED = 30, 20_000
BINS = 8


@dataclass(frozen=True, eq=False)
class Patch:
    """All of its arrays have shape (steps, *box)."""

    box: Box
    rows: slice
    values: Array
    """The cells in standard units, with NaN at the gaps and on land."""
    wanted: Array
    """Flags of the gaps that the user wants filled."""
    hidden: Array
    scored: Array
    """Flags of the hidden cells that the error is measured on."""

    @property
    def shown(self) -> Array:
        """The values without the hidden cells."""
        return np.where(self.hidden, np.nan, self.values)

    def at_scored(self, per_cell: Array) -> Array:
        """Return, for each scored cell, its entry in an array over the sea."""
        return np.asarray(
            per_cell[np.broadcast_to(self.box.positions, self.scored.shape)[self.scored]]
        )


def read_into(block: Array, problem: Problem, rows: slice, columns: Array) -> None:
    """Read these rows and columns of the standardised matrix."""
    source = Selected(problem.source, range(rows.start, rows.stop), columns)
    schedule = plan_sweep(source, Cost(shared=3 * block.nbytes), problem.budget, "sampling")
    stream(source, schedule, lambda x, _: x, block.__setitem__, title="sampling")


def read_box(task: Task, units: Units, box: Box, rows: slice) -> Array:
    """Return some rows of a box, in the sea's ``units``, shape (rows, *box)."""
    problem = task.problem
    columns = np.intersect1d(units.kept[box.positions[box.positions >= 0]], problem.units.kept)
    theirs, ours = (np.searchsorted(x.kept, columns) for x in (problem.units, units))
    block = np.full((length(rows), len(columns) + 1), np.nan, np.float32)
    if len(columns):
        read_into(block[:, :-1], problem, rows, theirs)
        # Both units have the same mean for a cell that was seen.
        block[:, :-1] *= problem.units.scale[theirs] / units.scale[ours]
    places = np.full(len(units.kept) + 1, -1, np.int32)
    places[ours] = np.arange(len(columns))
    return np.take(block, places[box.positions], axis=1)


def make_patch(
    task: Task, box: Box, rows: slice, values: Array, fold: int, random: np.random.Generator
) -> Patch:
    """Hide cells among ``values``. Each ``fold`` prefers other steps to hide them in."""
    order, gaps = task.order, np.isnan(values)
    filled = (order.may_fill(rows) | (task.row_counts[rows] > 0)) & order.is_present(rows)
    wanted = gaps & (box.positions >= 0)
    wanted[~filled] = False
    if task.land is not None and task.land.ndim == 2:
        wanted &= box.take(task.land[rows][:, task.problem.units.kept]) == 0
    hidden = _borrowed(wanted, ~gaps, fold, random) & ~gaps
    if hidden.sum() < FEWEST_HIDDEN:  # The gaps stay in place, so move them in space.
        shifts = [random.integers(size // 4, size - size // 4) for size in gaps.shape[1:]]
        hidden = np.roll(wanted, shifts, range(1, gaps.ndim)) & ~gaps
    if hidden.sum() < FEWEST_HIDDEN or hidden.sum() > 0.9 * np.count_nonzero(~gaps):
        hidden = (random.random(gaps.shape, np.float32) < SCATTERED_SHARE) & ~gaps
    return Patch(box, rows, values, wanted, hidden, hidden)


def _borrowed(gaps: Array, seen: Array, fold: int, random: np.random.Generator) -> Array:
    """Lay stretches of ``gaps`` over the clearest steps, where they join few other gaps."""
    steps, laid = len(gaps), np.zeros_like(gaps)
    clouds, clear = (np.count_nonzero(x.reshape(steps, -1), axis=1) for x in (gaps, seen))
    # By chance alone, a share p of gaps comes in runs of 1 / (1 - p). Longer runs need more steps.
    ends = np.count_nonzero(gaps[:-1] & seen[1:]) + np.count_nonzero(seen[:-1] & gaps[1:])
    run = 2 * clouds.sum() / max(ends, 1) * clear.sum() / max(clear.sum() + clouds.sum(), 1)
    size = int(np.clip(2 * run - 1.5, 1, max(steps // GROUP, 1)))
    clouds, clear = (np.convolve(x, np.ones(size), "valid") for x in (clouds, clear))
    starts = np.arange(0, len(clear), size)
    # A step between clear ones is the most like a real gap's, and chance settles ties.
    merit = np.convolve(clear[starts], [0.25, 1, 0.25])[1:-1] + random.random(len(starts))
    for group in np.array_split(starts, max(round(len(starts) / GROUP), 1)):
        target = group[np.argsort(-merit[group // size])[fold % len(group)]]
        odds = np.where(np.abs(np.arange(len(clouds)) - target) < size, 0, np.sqrt(clouds))
        if odds.any():
            donor = random.choice(len(odds), p=odds / odds.sum())
            laid[target : target + size] = gaps[donor : donor + size]
    return laid


def scored_like_gaps(
    patches: list[Patch], hidden: list[Array], real: list[Array], random: np.random.Generator
) -> list[Patch]:
    """Choose among the scored cells, so that they are as hard to fill as the real gaps.

    ``hidden`` has the difficulty of each patch's scored cells, and ``real`` that of its gaps.
    """
    ours, theirs = np.concatenate(hidden), np.concatenate(real)
    edges = np.unique(np.quantile(theirs if len(theirs) else ours, np.arange(1, BINS) / BINS))
    have, want = (np.bincount(np.searchsorted(edges, x), None, BINS) for x in (ours, theirs))
    # A bin with very few hidden cells may not stand for many gaps, or luck would set the error.
    odds = ((want + 1) / (want + 1).sum() * len(ours) / have.clip(1)).clip(max=5)
    odds /= odds[have > 0].max()
    odds *= min(MOST_SCORED / (odds @ have), 1) if odds @ have > FEWEST_HIDDEN else np.inf
    chosen = []
    for patch, difficulty in zip(patches, hidden, strict=True):
        scored = patch.scored.copy()
        scored[patch.scored] = random.random(len(difficulty)) < odds[edges.searchsorted(difficulty)]
        chosen.append(replace(patch, scored=scored))
    return chosen
