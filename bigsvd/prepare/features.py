"""The step ``features``, which keeps the columns that vary most, or those that the user names."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import first_cell, mapped, stored_values
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.select import Selected, selected_axis
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import Transformed
from bigsvd.errors import InputError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.io.choosing import chosen
from bigsvd.io.sparse import sparse_copy
from bigsvd.prepare.log1p import Logarithms
from bigsvd.prepare.step import Step
from bigsvd.statistics.columns import scan_columns
from bigsvd.statistics.moments import Moments

BINS = 20
"""A column's dispersion is compared with those of like mean, in this many bins of equal width."""
FEW = 0.25
"""Up to this share of the columns, a copy of them is worth its room."""
LARGEST_LOG = 20
"""No logarithm of a count is larger."""
TIE = 1e-9
"""Scores that are this close, relatively, differ only by the order in which they were summed."""


class Features(Step):
    """Keeps the columns at the positions ``state["kept"]``. New rows never change those."""

    order = 40

    @property
    def kept(self) -> Array | None:
        return self.state.get("kept")

    def learn(self, data: Labelled, budget: Budget) -> dict[str, Any]:
        if not isinstance(self.setting, int):
            return {"kept": self._named(data)}
        if counts := _counts(data.source, budget):
            scores = dispersions(scan_columns(counts, budget, "dispersions"))
        else:
            log.info("%s does not hold log counts, so features goes by variance", data.name)
            scores = scan_columns(data.source, budget, "variances").squares
            scores = np.where(scores > 0, scores, np.nan)
        if not len(ranked := np.sort(scores[~np.isnan(scores)])):
            raise InputError(f"no column of {data.name} varies, so features has none to keep")
        least = ranked[-self.setting :][0]
        return {"kept": np.flatnonzero(scores >= least - TIE * abs(least))}

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        """Set a few sparse columns aside, so that later passes need not read all the others."""
        fitted, kept = super().fit(data, budget)
        few = kept.columns.size <= FEW * data.columns.size
        if few and kept.source.layout.sparse and not budget.processes:
            kept = replace(kept, source=sparse_copy(kept.source, data.name, budget))
        return fitted, kept

    def planned(self, data: Labelled) -> Labelled:
        source, kept, n = data.source, self.kept, data.columns.size
        if kept is None and isinstance(self.setting, int):  # Any columns will do for a plan.
            kept = np.linspace(0, n - 1, min(self.setting, n)).round().astype(int)
        elif kept is None:
            kept = self._named(data)
        if isinstance(source, Logarithms):
            source = Logarithms(source.base, kept)
        else:
            source = Selected(source, None, kept)
        return replace(data, source=source, columns=selected_axis(data.columns, kept))

    def invert(self, data: Labelled, budget: Budget) -> Labelled | None:
        """Let the earlier steps be undone, on the kept columns."""
        return data

    def identity(self) -> tuple[object, ...]:
        return self.name, self.kept

    def _named(self, data: Labelled) -> Array:
        kept = chosen(data.columns, self.setting, "features", data.name)
        return np.arange(data.columns.size) if kept is None else np.asarray(kept)


@np.errstate(divide="ignore", invalid="ignore")
def dispersions(counts: Moments) -> Array:
    """Return each column's normalised dispersion, shape (n,), or NaN if it does not vary.

    It is the log of its variance over its mean, as a z-score among columns of like mean (Satija
    et al., 2015). This is scanpy's default rule, by which a column alone in its bin scores 1.
    """
    logs = np.log(counts.deviations**2 / counts.mean)
    levels, scored = np.log1p(counts.mean), np.isfinite(logs)
    bins = np.linspace(levels.min(), levels.max(), BINS + 1)[1:-1].searchsorted(levels)
    scores = np.full(len(logs), np.nan)
    for members in (scored & (bins == i) for i in range(BINS)):
        if len(own := logs[members]):
            scores[members] = (own - own.mean()) / own.std(ddof=1) if len(own) > 1 else 1
    return scores


def _counts(source: Source, budget: Budget) -> Source | None:
    """Return the counts that ``source`` is the logarithm of, or None if it does not look like one.

    Log counts start at exactly 0, are small, and are not all whole numbers.
    """
    if isinstance(source, Logarithms):
        return Transformed(source.base, _refuse_negatives, keeps_sparse=True)
    found: list[tuple[float, float, bool]] = []

    def extent(block: Block, rows: slice, columns: slice) -> tuple[float, float, bool]:
        values = stored_values(block)
        absent = values.size < block.shape[0] * block.shape[1]
        low = np.fmin.reduce(values, None, initial=0 if absent else np.inf)
        return low, np.fmax.reduce(values, None, initial=0), bool((np.floor(values) < values).any())

    def keep(rows: slice, columns: slice, part: tuple[float, float, bool]) -> None:
        found.append(part)

    stream_tiles(source, Cost(copies=2), budget, extent, keep, title="range")
    lows, highs, fractions = zip(*found, strict=True)
    if min(lows) != 0 or max(highs) > LARGEST_LOG or not any(fractions):
        return None
    return Transformed(source, lambda block, *_: mapped(block, np.expm1), keeps_sparse=True)


def _refuse_negatives(block: Block, rows: slice, columns: slice) -> Block:
    if cell := first_cell(block, lambda values: values < 0):
        raise InputError(
            f"with log1p, features ranks counts, but column {columns.start + cell[1]} holds "
            f"{block[cell]:g}; name the columns in features=, or take the logarithms beforehand"
        )
    return block
