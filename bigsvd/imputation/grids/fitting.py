"""Fits the kriging model: lay out its boxes, sample patches, and choose on their hidden cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.source import Array, length
from bigsvd.errors import log
from bigsvd.imputation.grids.background import Background, standard_units
from bigsvd.imputation.grids.boxes import Box, Sea
from bigsvd.imputation.grids.choosing import RANKS, WORTHWHILE, Trial, Trials, robust_error
from bigsvd.imputation.grids.covariance import fit_covariance, mean_square_change
from bigsvd.imputation.grids.factors import Factors
from bigsvd.imputation.grids.patches import Patch, make_patch, read_box
from bigsvd.imputation.grids.screening import leaves_only_noise
from bigsvd.imputation.grids.solver import System
from bigsvd.imputation.ordered.interpolation import interpolated
from bigsvd.imputation.ordered.model import Task
from bigsvd.imputation.ordered.order import Window
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.rows.factor import Factor
from bigsvd.imputation.training.choosing import BRIEF_RANK
from bigsvd.imputation.training.validation import Score

BOX_CELLS = 2**20
"""The most cells, over all its steps, of a box that is solved at once."""
TRIAL_BYTES = 200
"""The memory for each cell of a box while models are tried."""
WINDOW_COPIES = 7
"""The copies of a window of whole rows that reading, filling and writing it take."""
LIBRARY_BYTES = 40_000_000
"""The parts of SciPy that kriging loads after the budget has been made."""
SHORT_SERIES = 64
"""Up to this many steps are solved together, even if the maps must be cut up for that."""
USUAL_TILE, LONGEST_TILE, SHORTEST_TILE = 24, 256, 4
PATCH_CELLS, PATCH_STEPS = 2**18, 32
"""Trials on a longer series take patches of about this many cells, but of no fewer steps."""
FEW_VALUES, TINY_DATA = 16, 8000
LARGE_DATA = 10_000_000
"""From this many cells on, trials cost little beside the filling, and take more patches."""
LARGE_DATA_GAIN = 0.1
"""There, twice the iterations take nearly twice the time, and must lower the error by this."""
MUST_GAIN = 0.03
"""The share by which kriging must lower the row model's error."""
HOPELESS = 1.5
"""At this multiple of the row model's error, more iterations will not catch up."""
CLEAR_GAIN, CLOSE_FIT = 0.2, 0.1
"""With less gain than this, or a smaller error of its own, a better row model might yet win."""


@dataclass(frozen=True, eq=False)
class Tiling:
    """How the sea is cut: into ``tile`` steps with a ``halo``, and boxes with these ``sides``."""

    sea: Sea
    sides: Array
    tile: int
    halo: int
    is_large: bool = False
    fits: bool = True
    """Whether the budget holds a window of whole rows."""

    @classmethod
    def of(cls, task: Task) -> "Tiling":
        """Fit the budget. Sizes shrink by halves, so similar budgets give the same answer."""
        problem, m = task.problem, len(task.row_counts)
        kept, memory = np.union1d(problem.units.kept, task.unseen), problem.budget.memory
        held = LIBRARY_BYTES + task.row_model.stored_bytes()
        memory = max(memory - held, memory // 2)
        sea, cells = Sea.of(task.columns, kept), BOX_CELLS
        while cells * (TRIAL_BYTES + task.row_model.rank) > 0.6 * memory and cells > 2**14:
            cells //= 2
        room = cells // sea.cells(sea.sides(cells * m))
        tile = int(np.clip(room * 3 // 4, USUAL_TILE, LONGEST_TILE))
        tile = max(m, USUAL_TILE) if m <= max(room, SHORT_SERIES) else tile
        window = task.columns.size * problem.source.layout.dtype.itemsize * WINDOW_COPIES
        while min(tile + 2 * _halo(tile), m) * window > memory / 2 and tile > SHORTEST_TILE:
            tile = max(min(tile, m) // 2, SHORTEST_TILE)
        fits = min(tile + 2 * _halo(tile), m) * window < 0.8 * memory
        sides = sea.sides(cells // min(tile + 2 * _halo(tile), m))
        return cls(sea, sides, tile, _halo(tile), m * len(kept) > LARGE_DATA, fits)


def _halo(tile: int) -> int:
    return int(np.clip(tile // 6, 2, 42))


@dataclass(frozen=True, eq=False)
class Choice:
    """The winning trial, with all else that the model needs."""

    tiling: Tiling
    units: Units
    trial: Trial
    means: Array
    error_law: Array
    level_variance: Array
    step: float
    score: Score
    interpolated: Array
    decisive: bool


def choose(task: Task) -> Choice | None:
    """Return the best way to krige, or None if the row model does as well."""
    tiling, problem = Tiling.of(task), task.problem
    if not (tiling.fits or task.forced or len(task.unseen)):
        log.warning("each row is filled alone, since more memory is needed to use its neighbours")
        return None
    sea, random = tiling.sea, np.random.default_rng(problem.options.seed)
    units, level_variance = standard_units(problem.units, problem.counts, sea, tiling.sides)
    counts = np.zeros(len(sea.columns))
    counts[np.searchsorted(sea.columns, problem.units.kept)] = problem.counts
    timeless, m = problem.options.ordered is False, len(task.row_counts)
    trials = Trials(_sample(task, tiling, units, random), sea, units, counts, timeless or m == 1)
    needed = task.forced or not counts.all()
    if not any(x.hidden.any() for x in trials.patches) or not (needed or trials.have_neighbours()):
        return None
    if not needed and all(leaves_only_noise(task, units, x) for x in trials.patches):
        return None
    trials = trials.like_gaps(random)
    best, is_flat = _best_plain(task, tiling, trials)
    best, row_error = _with_patterns(task, tiling, trials, best)
    if needed or trials.error_in_rows(best.misses) < row_error * HOPELESS:
        best = trials.with_best_iterations(best, LARGE_DATA_GAIN if tiling.is_large else WORTHWHILE)
    error = trials.error_in_rows(best.misses)
    if not (needed or error < row_error * (1 - MUST_GAIN)):
        return None
    step = mean_square_change([patch.values for patch in trials.patches], 0)
    # A wide matrix has no better row model in store, unless it wants more factors.
    settled = m < len(counts) and task.row_model.rank < BRIEF_RANK
    gain = MUST_GAIN if settled else CLEAR_GAIN
    decisive = error < row_error * (1 - gain) and row_error > CLOSE_FIT
    std, error_law = trials.uncertainty(best, random)
    score, lines = _score(trials.patches, best.misses, std)
    best = replace(best, honest=[], filled=[])
    if is_flat := is_flat and not len(best.background.maps):
        # Such a series is short, and cannot spare the hidden cells.
        whole = {id(x.values): best.background.field(x.box, x.values) for x in trials.patches}
        covariance = fit_covariance(list(whole.values()))
        best = replace(
            best, covariance=covariance.without_time() if trials.timeless else covariance
        )
    del trials
    means = best.background.level
    if not best.keeps_background and _is_one_window(task, tiling):
        completed = _from_completed(task, tiling, units, best)
        means, best = completed.level, best if is_flat else replace(best, background=completed)
    level_variance *= not is_flat  # A flat level leaves the cells' means to the covariance.
    return Choice(
        tiling, units, best, means, error_law, level_variance, step, score, lines, decisive
    )


def score_anew(
    task: Task, tiling: Tiling, units: Units, fill: Callable[[Box, Array], Array]
) -> tuple[Score, Array] | None:
    """Score a fitted model's ``fill`` of a box's values on hidden cells of the task's rows."""
    random, counts = np.random.default_rng(task.problem.options.seed), np.full(len(units.kept), 1e9)
    trials = Trials(_sample(task, tiling, units, random), tiling.sea, units, counts, False)
    if not any(x.hidden.any() for x in trials.patches):
        return None
    trials = trials.like_gaps(random)
    misses = trials.misses([fill(x.box, x.shown) for x in trials.patches])
    return _score(trials.patches, misses, np.zeros(len(misses)))


def _is_one_window(task: Task, tiling: Tiling) -> bool:
    return len(task.row_counts) <= tiling.tile and len(task.order.starts) == 1


def _sample(task: Task, tiling: Tiling, units: Units, random: np.random.Generator) -> list[Patch]:
    """Read a few patches, spread evenly over the observed cells in time, and over the sea."""
    m, boxes = len(task.row_counts), list(tiling.sea.boxes(tiling.sides))
    steps = min(tiling.tile + 2 * tiling.halo, m)
    if m > tiling.tile:
        steps = min(steps, max(PATCH_CELLS // boxes[0].own.size, PATCH_STEPS))
    # Clouds on different days are what make a sample, more than the cells under them.
    count = 1 if steps == m >= 48 and len(boxes) == 1 else 2
    count = 4 if tiling.is_large or m * len(units.kept) < TINY_DATA else count
    shares = (np.arange(count) + 0.5) / count
    in_time = task.row_counts.cumsum(dtype=float)
    seen = np.append(np.isin(units.kept, task.problem.units.kept), False)
    in_space = np.cumsum([seen[box.positions[box.own]].sum() for box in boxes])
    edges, patches, read = np.append(task.order.starts, m), [], dict[tuple[int, int], Array]()
    for fold, (when, where) in enumerate(zip(shares, random.permutation(shares), strict=True)):
        middle = in_time.searchsorted(when * in_time[-1])
        series = edges.searchsorted(middle, "right")
        number = in_space.searchsorted(where * in_space[-1])
        start = int(max(min(middle - steps // 2, edges[series] - steps), edges[series - 1]))
        rows, key = slice(start, int(min(start + steps, edges[series]))), (start, int(number))
        if key not in read:
            read[key] = read_box(task, units, boxes[number], rows)
        repeats = fold + 1 - len(read)
        patches.append(make_patch(task, boxes[number], rows, read[key], repeats, random))
    return patches


def _best_plain(task: Task, tiling: Tiling, trials: Trials) -> tuple[Trial, bool]:
    """Return the best trial with no patterns, and whether its level is flat."""
    flat = trials.flat()
    best = trials.with_own_means(flat.scale)
    few = trials.counts.mean() < FEW_VALUES
    # A scale from few values owes much to the hidden ones, which flatters it.
    if np.log(flat.scale).std() > (0.5 if few else 0.1):
        other = trials.with_own_scales()
        best = min(best, other, key=lambda trial: trial.error)
    # Few steps give noisy means. And if the rows are the lines of one map, columns have none.
    if _is_one_window(task, tiling) or len(trials.sea.shape) == 1:
        other = trials.run(flat)
        # Few steps also make the trials noisy, so the simpler level gets the benefit of the doubt.
        if other.error < best.error * (1.05 if few else 1):
            return other, True
    return best, False


def _with_patterns(task: Task, tiling: Tiling, trials: Trials, plain: Trial) -> tuple[Trial, float]:
    """Return the best trial once patterns have been tried, and the error of the row model."""
    best, model, row_units = plain, task.row_model, task.problem.units
    whole = _is_one_window(task, tiling) and trials.is_one_box
    for rank in RANKS if whole else ():
        if 4 * rank > np.count_nonzero(task.row_counts):
            break
        if not (trial := trials.with_components(plain, rank)).beats(best):
            break
        best = trial
    score, places = task.row_score, np.searchsorted(trials.sea.columns, row_units.kept)
    ratio = row_units.scale / trials.units.scale[places]
    own_error = robust_error((score.guess - score.truth) * ratio[score.columns])
    if not isinstance(model, Factor) or not row_units.deviation.any():
        return best, own_error
    factors = Factors.of(task, model, trials.units, tiling.sea, tiling.sides, trials.patches)
    row_error = trials.error_of_rows(factors)
    if not (trials.is_one_box or _is_one_window(task, tiling)):  # A box sees only part of a row.
        row_error = min(row_error, own_error)
    if row_error < 1.1 * trials.error_in_rows(best.misses):
        ranks = [model.rank]  # The factors are good, so try them all.
    else:
        ranks = [] if whole else sorted({min(rank, model.rank) for rank in RANKS})
    for rank in ranks:
        if not (trial := trials.with_factors(factors, rank)).beats(best):
            break
        best = replace(trial, keeps_background=True)
    return best, row_error


def _score(patches: list[Patch], misses: Array, std: Array) -> tuple[Score, Array]:
    """Return the score of the scored cells, and what interpolation in time gives at them."""
    parts = []
    for patch in patches:
        used = patch.scored.any(axis=0)
        values, scored = patch.shown[:, used], patch.scored[:, used]
        lines = interpolated(Window(values, np.zeros(1, int), np.arange(len(values)), False))
        columns = np.broadcast_to(patch.box.positions, patch.scored.shape)[patch.scored]
        parts.append((columns, patch.values[patch.scored], lines[scored]))
    columns, truth, lines = map(np.concatenate, zip(*parts, strict=True))
    return Score(columns, truth, truth + misses, std), lines


def _from_completed(task: Task, tiling: Tiling, units: Units, trial: Trial) -> Background:
    """Fill a short series, and take the background from the result, which no gaps can bias."""
    rows, own = slice(0, len(task.row_counts)), trial.background
    completed = np.empty((length(rows), len(units.kept)), np.float32)
    for box in tiling.sea.boxes(tiling.sides):
        field = own.field(box, read_box(task, units, box, rows))
        filled = System(field, trial.covariance, own.patterns(box)).mean(trial.iterations)
        box.put(own.values(box, filled), completed)
    found = Background.of_complete(completed, own.scale, len(own.maps))
    return found if own.persistence.any() else found.without_time()
