"""Turns the row model's factors into patterns for kriging, in a form that hidden cells can judge.

The row model was fitted to the hidden cells too. A short series is fitted again without them. In a
long one, each miss is enlarged by the cell's leverage, as in leave-one-out regression.
"""

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.imputation.grids.background import Background, smoothed, spread_out
from bigsvd.imputation.grids.boxes import Sea
from bigsvd.imputation.grids.patches import Patch
from bigsvd.imputation.ordered.model import Task
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.rows.lowrank import LowRank
from bigsvd.imputation.training.train import refitted


@dataclass(frozen=True, eq=False)
class Factors:
    background: Background
    honest: list[Background]
    """As found for each patch without its hidden cells, where that can be done."""
    leverages: Array
    """Each cell's leverage through its offset and each loading, shape (1 + k, s)."""

    @classmethod
    def of(
        cls, task: Task, model: LowRank, units: Units, sea: Sea, sides: Array, patches: list[Patch]
    ) -> "Factors":
        row_units = task.problem.units
        seen = np.isin(sea.columns, row_units.kept)
        # This turns the row model's units into the sea's. A constant cell has no part in it.
        ratio = np.where(row_units.deviation > 0, row_units.scale / units.scale[seen], 0)

        def as_background(model: LowRank) -> Background:
            noise = np.zeros(len(seen))
            noise[seen] = np.sqrt(model.noise) * ratio
            scale = np.where(noise > 0, noise, np.median(noise[noise > 0]))
            scale = smoothed(sea, scale * units.scale) / units.scale
            maps = np.vstack([model.offset, model.loadings.T]).astype(np.float32)
            maps *= ratio / scale[seen]
            maps = spread_out(sea, sides, maps, seen)[0]
            plain = Background.plain(maps[0] * scale, scale)
            return replace(plain, maps=maps[1:], persistence=np.zeros(model.rank))

        def without_hidden(patch: Patch) -> Background:
            cells = (
                patch.box.own & (patch.box.take(seen, 0) > 0) & ~np.isnan(patch.shown).all(axis=0)
            )
            ours = patch.box.positions[cells]
            theirs = np.searchsorted(row_units.kept, sea.columns[ours])
            sample = patch.shown[:, cells] * units.scale[ours] / row_units.scale[theirs]
            means = np.nanmean(sample, axis=0)
            problem = replace(task.problem, options=replace(task.problem.options, method="factor"))
            part = refitted(problem, model.take(theirs), sample - means)
            assert isinstance(part, LowRank)
            whole = part.widened(theirs, len(row_units.kept))
            whole.offset[theirs] += means
            return as_background(whole)

        background = as_background(model)
        leverages = np.zeros((model.rank + 1, len(seen)), np.float32)
        if all(len(patch.values) == len(task.row_counts) for patch in patches):
            # A hidden value still has its share in its cell's scale, and in the fit's start.
            leverages[0, seen] = 1 / (task.problem.counts + 1)
            return cls(background, [without_hidden(patch) for patch in patches], leverages)
        leverages[:, seen] = np.roll(model.uncertainty / model.noise[:, None], 1, axis=1).T
        return cls(background, [background] * len(patches), leverages)

    def leverage(self, rank: int) -> Array:
        """Return each cell's leverage with the first ``rank`` factors, shape (s,)."""
        return np.asarray(self.leverages[: rank + 1].sum(axis=0))
