"""The steps before a decomposition: fitted once, saved with the model, replayed and undone."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.options.fitting import FitOptions
from bigsvd.prepare.normals import PERIODS, Normals, fit_normals, required_groups, row_groups
from bigsvd.prepare.views import (
    Anomalies,
    Exponentiated,
    Logged,
    Normalized,
    RescaledRows,
    row_powers,
)

log = logging.getLogger("bigsvd")
POWERS = {"total": 1, "l2": 2}


@dataclass(frozen=True, eq=False)
class Preparation:
    """Rows are normalised, then logged, then turned into anomalies."""

    normalize: str | None = None
    norm: float = 1.0
    log1p: bool = False
    normals: Normals | None = None

    def powers(self, source: Source, budget: Budget) -> Array | None:
        """Read each row's total or squared length, shape (m,), if the rows are normalised."""
        return _row_powers(source, POWERS[self.normalize], budget) if self.normalize else None

    def apply(self, data: Labelled, budget: Budget, powers: Array | None = None) -> Source:
        source, layout = data.source, data.source.layout
        if self.normalize:
            if powers is None and layout.row_edges is not None and layout.cut_by_columns:
                powers = self.powers(source, budget)
            source = Normalized(source, POWERS[self.normalize], self.norm, powers)
        if self.log1p:
            source = Logged(source)
        if self.normals:
            source = Anomalies(source, self.normals.means, self.normals.groups_of(data, budget))
        return source

    def undo(
        self, source: Source, scores: Labelled, powers: Array | None, budget: Budget
    ) -> tuple[Source, bool]:
        """Undo the steps on ``source``, the rows rebuilt from ``scores``, from the last step back.

        It stops at anomalies if the scores have no dates, and at normalised rows if the original
        rows' ``powers`` are unknown. The second result says whether every step was undone.
        """
        if self.normals:
            if row_groups(scores.rows, self.normals.period) is None:
                log.warning("%s has no dates, so the rebuilt rows stay anomalies", scores.name)
                return source, False
            source = Anomalies(
                source, self.normals.means, self.normals.groups_of(scores, budget), np.add
            )
        if self.log1p:
            source = Exponentiated(source)
        if self.normalize:
            if powers is None:
                return source, False
            source = RescaledRows(source, powers ** (1 / POWERS[self.normalize]) / self.norm)
        return source, True

    def extended(
        self, data: Labelled, weight: float, budget: Budget
    ) -> tuple[Preparation, Source, Array]:
        """Learn the normals again, from old rows of total ``weight`` and the new ``data``.

        The other results are the prepared rows, and the rows of ``Normals.merge`` that make up
        for the move of the normals.
        """
        if self.normals is None or self.normals.shares is None:
            return self, self.apply(data, budget), np.empty((0, data.source.shape[1]))
        own, count, source = _anomalies(
            replace(self, normals=None), data, self.normals.period, budget
        )
        normals, links = self.normals.merge(weight, own, count)
        return replace(self, normals=normals), source, links


def prepare(data: Labelled, options: FitOptions, budget: Budget) -> tuple[Preparation, Source]:
    """Fit the steps that ``options`` ask for. Gives the prepared source too."""
    preparation = Preparation(options.normalize, options.normalize_to or 1.0, options.log1p)
    powers = None
    if options.normalize == "total" and options.normalize_to is None:
        powers = _row_powers(data.source, 1, budget)
        median = np.median(powers[powers != 0]) if powers.any() else 1
        preparation = replace(preparation, norm=float(median))
    if not options.anomaly:
        return preparation, preparation.apply(data, budget, powers)
    normals, _, source = _anomalies(preparation, data, options.anomaly, budget, powers)
    return replace(preparation, normals=normals), source


def held_bytes(shape: tuple[int, int], options: FitOptions) -> int:
    """Return the bytes that a preparation keeps: its normals, and a number or two for each row."""
    m, n = shape
    normals = PERIODS.get(options.anomaly or "", 0) * n * 8
    return normals + 2 * m * bool(options.anomaly) + 8 * m * bool(options.normalize)


def _anomalies(
    earlier: Preparation, data: Labelled, period: str, budget: Budget, powers: Array | None = None
) -> tuple[Normals, int, Source]:
    """Return the normals of ``data`` after the ``earlier`` steps, its row count and anomalies."""
    groups = required_groups(data, period)
    source = earlier.apply(data, budget, powers)
    normals, count = fit_normals(source, groups, period, budget)
    return normals, count, Anomalies(source, normals.means, groups)


def _row_powers(source: Source, power: int, budget: Budget) -> Array:
    powers = np.zeros(source.shape[0])

    def add(rows: slice, columns: slice, sums: Array) -> None:
        powers[rows] += sums

    stream_tiles(
        source,
        Cost(shared=2 * powers.nbytes, copies=1 + 2 * power),
        budget,
        lambda block, rows, columns: row_powers(block, power, rows, columns),
        add,
        title="row totals",
    )
    return powers
