"""Tells, with no trial of kriging, whether the row model leaves anything for neighbours to add."""

from dataclasses import replace

import numpy as np

from bigsvd.imputation.grids.covariance import mean_square_change
from bigsvd.imputation.grids.patches import Patch
from bigsvd.imputation.ordered.model import Task
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.rows.lowrank import LowRank

FAINT_CORRELATION = 0.05
"""Neighbours whose residuals correlate by less cannot lower the error by the 3% that is asked."""
SCORE_SHARE, LOADING_SHARE = 0.1, 0.5
"""The shares of the noise that uncertain scores and loadings may add to a fill's variance. Beyond
them, neighbouring days may settle the scores, or a smooth field do better than the loadings."""
MOST_CELLS = 2000
"""The cells of each map at which those shares are measured."""


def leaves_only_noise(task: Task, units: Units, patch: Patch) -> bool:
    """Say whether the row model's errors in a patch, which is in the sea's ``units``, are white."""
    model, own, positions = task.row_model, task.problem.units, patch.box.positions
    if not isinstance(model, LowRank):
        return False
    cells = (positions >= 0) & (patch.box.take(own.deviation, 0) > 0)
    if not cells.any():
        return True
    columns = positions[cells]  # With no cells unseen, the sea's columns are the row model's.
    model, values = model.take(columns), patch.values[:, cells]
    values *= units.scale[columns] / own.scale[columns]
    posterior = task.posterior[patch.rows] if task.posterior else model.posterior(values, True)
    gaps = np.isnan(values)
    values -= model.from_scores(posterior, False)
    field = np.full(patch.values.shape, np.nan, np.float32)
    field[:, cells] = (values / np.sqrt(model.noise)).clip(-4, 4)
    if gaps.all():
        return True
    changes = [mean_square_change([field], axis) for axis in range(field.ndim)]
    correlations = 1 - np.array(changes) / (2 * np.nanmean(field**2) + 1e-30)
    if (abs(correlations) > FAINT_CORRELATION).any():
        return False
    some = slice(None, None, len(columns) // MOST_CELLS + 1)
    model, gaps = model.take(some), gaps[:, some] & (task.row_counts[patch.rows, None] > 0)
    of_scores, of_both = (
        np.sum(x.from_scores(posterior, True) / x.noise - 1, where=gaps) / max(gaps.sum(), 1)
        for x in (replace(model, uncertainty=0 * model.uncertainty), model)
    )
    return bool(of_scores < SCORE_SHARE and of_both - of_scores < LOADING_SHARE)
