"""The step behind ``min_total``, ``max_total``, ``min_entries`` and ``max_entries``."""

import numpy as np

from bigsvd.blocks.arithmetic import mapped, row_sums
from bigsvd.blocks.filtered import filtered
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block
from bigsvd.errors import InputError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.prepare.step import Step
from bigsvd.statistics.gaps import refuse_infinities


class RowFilter(Step):
    """Leaves out each row whose total, or count of entries, is beyond the limits in ``setting``.

    An entry is a cell that is neither zero nor a gap. Finding the rows takes one pass.
    """

    order = 5

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return 8 * shape[0]

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        kept, m = self.apply(data, budget), data.rows.size
        limits = ", ".join(f"{name}={limit:g}" for name, limit in self.setting.items())
        if kept.rows.size < min(m, 2):
            raise InputError(f"{kept.rows.size} of the {m:,} rows of {data.name} meet {limits}")
        log.info("%s of %s rows meet %s", f"{kept.rows.size:,}", f"{m:,}", limits)
        return self, kept

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        sums = np.zeros((2, data.rows.size))

        def add(rows: slice, columns: slice, part: Array) -> None:
            sums[:, rows] += part

        if sums.size:
            cost = Cost(shared=2 * sums.nbytes, copies=3)
            stream_tiles(data.source, cost, budget, _totals_and_entries, add, title="row filter")
        passes = np.ones(data.rows.size, bool)
        for name, own in zip(("total", "entries"), sums, strict=True):
            passes &= own >= self.setting.get(f"min_{name}", -np.inf)
            passes &= own <= self.setting.get(f"max_{name}", np.inf)
        return data if passes.all() else filtered(data, np.flatnonzero(passes))

    def planned(self, data: Labelled) -> Labelled:
        return filtered(data, np.arange(data.rows.size))

    def invert(self, data: Labelled, budget: Budget) -> Labelled | None:
        return data


def _totals_and_entries(block: Block, rows: slice, columns: slice) -> Array:
    totals = row_sums(block)
    if not np.isfinite(totals).all():
        refuse_infinities(block, rows.start, columns.start)
    return np.array([totals, row_sums(mapped(block, lambda x: np.abs(x) > 0))])
