"""Hides observed cells of a sample, and scores a model on how well it recovers them.

Validation cells are scattered at random, and choose among models. Test cells have the shape of the
real gaps, and give the error that is reported.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bigsvd.blocks.arithmetic import entries, from_entries, is_sparse
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View
from bigsvd.imputation.losses import calibration
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.profiling.units import Units, without_stored_gaps

VALIDATION_SHARE = 0.1
TEST_ROW_SHARE = 0.3
"""The share of the rows that are given another row's gaps."""
FEWEST_HIDDEN, MOST_HIDDEN = 4000, 50_000
"""Fewer hidden cells call for another fold. More make no score surer, and only slow the fits."""
MOST_FOLDS = 4


@dataclass(frozen=True, eq=False)
class Cells:
    """Some observed cells, in row order. Each array has one entry for each cell."""

    rows: Array
    columns: Array
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: Array) -> Cells:
        return Cells(self.rows[chosen], self.columns[chosen], self.values[chosen])

    def as_block(self, like: Block) -> Block:
        return from_entries(like, self.rows, self.columns, self.values)


@dataclass(frozen=True, eq=False)
class Fold:
    """One random split of a sample's observed cells into training, validation and test cells."""

    training: Block
    validation: Cells
    without_test: Block
    """The training and the validation cells, from which the test cells are filled."""
    test: Cells


def make_folds(sample: Block, seed: int, choosing: bool, groups: Array | None = None) -> list[Fold]:
    """Split ``sample``, several times if it is small. Only ``choosing`` needs validation cells.

    A row's cells of one category (see ``Problem.groups``) are hidden together or not at all.
    """
    random, folds = np.random.default_rng(seed), list[Fold]()
    for _ in range(MOST_FOLDS):
        folds.append(_split(sample, random, choosing, groups))
        enough_to_test = 2 * sum(len(fold.test) for fold in folds) >= FEWEST_HIDDEN
        enough_to_choose = sum(len(fold.validation) for fold in folds) >= FEWEST_HIDDEN
        if enough_to_test and (enough_to_choose or not choosing):
            break
    return folds


def _split(
    sample: Block, random: np.random.Generator, choosing: bool, groups: Array | None
) -> Fold:
    cells = Cells(*entries(sample))
    firsts = slice(None) if groups is None else _first_of_category(cells, groups)
    share = min(VALIDATION_SHARE, MOST_HIDDEN / max(len(cells), 1))
    none = np.zeros(len(cells), bool)
    test = none if is_sparse(sample) else _borrowed_gaps(sample, random)[cells.rows, cells.columns]
    if not test.any():
        test = random.random(len(cells)) < share / 2
    test = _sparing_last(cells, test[firsts], none)
    without_test = cells[~test].as_block(sample)
    if not choosing:
        return Fold(without_test, cells[none], without_test, cells[test])
    validation = _sparing_last(cells, ~test & (random.random(len(cells)) < share)[firsts], test)
    training = cells[~test & ~validation].as_block(sample)
    return Fold(training, cells[validation], without_test, cells[test])


def _first_of_category(cells: Cells, groups: Array) -> Array:
    """Return, for each cell, the index of its row's first cell of the same category, or its own."""
    group = groups[cells.columns]
    first = (group < 0) | (np.diff(group, prepend=-1) != 0) | (np.diff(cells.rows, prepend=-1) > 0)
    return np.asarray(np.flatnonzero(first)[first.cumsum() - 1])


def _borrowed_gaps(sample: Array, random: np.random.Generator) -> Array:
    """Lay the gaps of some rows over other rows, and return a mask of the cells that they cover.

    Real gaps come in runs and blocks, which are harder to fill than scattered cells.
    """
    gaps, mask = np.isnan(sample), np.zeros(sample.shape, bool)
    seen = sample.shape[1] - gaps.sum(axis=1)
    usable, gappy = np.flatnonzero(seen > 1), np.flatnonzero(gaps.any(axis=1) & (seen > 0))
    if not (len(usable) and len(gappy)):
        return mask
    enough = max(MOST_HIDDEN / (sample.shape[1] - seen[gappy].mean()), 500)
    count = max(int(min(len(usable) * TEST_ROW_SHARE, enough)), 1)
    # The fullest of three rows is the target, so that two sets of gaps are little worse than one.
    triples = np.resize(random.permutation(usable), (3, count))
    targets = triples[seen[triples].argmax(axis=0), np.arange(count)]
    donors = np.resize(random.permutation(gappy), count)
    hidden, own, theirs = gaps[donors] & ~gaps[targets], seen[targets], seen[donors]
    # Where gaps are most of a row, it keeps as many cells as its donor has, or half its own.
    allowed = own - np.minimum(theirs, (own + 1) // 2)
    over = hidden.sum(axis=1) > np.where(own < 2 * theirs, allowed, own - 1)
    hidden[over] &= hidden[over].cumsum(axis=1) <= allowed[over, None]
    mask[targets] = hidden
    return mask


def _sparing_last(cells: Cells, hidden: Array, already_hidden: Array) -> Array:
    """Return the mask ``hidden``, less the cells of any row or column that it would empty."""
    for positions in (cells.rows, cells.columns):
        remaining = np.bincount(positions, ~(hidden | already_hidden))
        hidden = hidden & (remaining[positions] > 0)
    return hidden


class Withheld(View):
    """``base`` with gaps at ``cells``. It edits blocks in place, so ``base`` must make new ones."""

    copies = 0

    def __init__(self, base: Source, cells: Cells) -> None:
        super().__init__(base)
        self.rows, self.columns = cells.rows, cells.columns

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        some = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        down, across = self.rows[some] - rows.start, self.columns[some] - columns.start
        inside = (across >= 0) & (across < length(columns))
        if inside.any():
            block[down[inside], across[inside]] = np.nan
        return without_stored_gaps(block) if self.layout.sparse else block


class Score(NamedTuple):
    """The column, true value, fill and standard error of each test cell, all standardised."""

    columns: Array
    truth: Array
    guess: Array
    std: Array
    least_squares: Array | None = None
    """For each column, a mean square error that its real gaps have, whatever test cells show."""

    @classmethod
    def of(
        cls,
        cells: Cells,
        at: Callable[[Array, Array, bool], Array],
        units: Units,
        block: Block = None,
    ) -> Score:
        """Fill ``cells`` by ``at(rows, columns, variance)``, within ``block``'s bounds."""
        guess, variance = (at(cells.rows, cells.columns, flag) for flag in (False, True))
        values = units.to_values(
            guess, cells.columns, None if block is None else (block, cells.rows)
        )
        guess = units.standardizer.take(cells.columns).apply(values)
        return cls(cells.columns, cells.values, guess, np.sqrt(variance))

    @classmethod
    def of_folds(cls, models: Sequence[GapModel], folds: list[Fold], units: Units) -> Score:
        """Score each fold's model on that fold's test cells, and join the results."""
        parts = [
            cls.of(fold.test, partial(model.at, fold.without_test), units, fold.without_test)
            for model, fold in zip(models, folds, strict=True)
        ]
        return cls(*(np.concatenate([part[i] for part in parts]) for i in range(4)))

    def worse_by(self, factor: float) -> Score:
        """Return the score with every miss multiplied by ``factor``."""
        return self._replace(guess=self.guess + (factor - 1) * (self.guess - self.truth))

    def where(self, chosen: Array) -> Score:
        """Return the score of the test cells that ``chosen`` flags or indexes."""
        columns, truth, guess, std = (x[chosen] for x in self[:4])
        return Score(columns, truth, guess, std, self.least_squares)

    def of_numbers(self, groups: Array | None) -> Score:
        """Return the score without the indicators of categories, which are scored as levels."""
        return self if groups is None else self.where(groups[self.columns] < 0)

    def error(self, guess: Array, gaps: Array | None) -> float:
        """Return the RMSE of ``guess``, weighting each column by its number of real ``gaps``."""
        if not len(guess):
            return np.nan
        squares = (guess - self.truth) ** 2
        if gaps is None or not (gaps[self.columns].any() or self.least_squares is not None):
            return float(np.sqrt(squares.mean()))
        counts = np.bincount(self.columns, minlength=len(gaps))
        squares = np.bincount(self.columns, squares, len(gaps)) / counts.clip(1)
        squares = np.maximum(squares, 0 if self.least_squares is None else self.least_squares)
        weights = gaps * ((counts > 0) | (squares > 0)) + 1e-12
        return float(np.sqrt(np.average(squares, weights=weights)))

    @property
    def calibration(self) -> float:
        """What the standard errors must be multiplied by for 90% intervals to hold."""
        known = self.std > 0
        return calibration(np.abs(self.truth - self.guess)[known] / self.std[known])
