"""Decides a matrix's ``Units``: which cells are wild, how to standardise, what bounds a fill."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import View, transposed
from bigsvd.errors import ParameterError, nearest
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream
from bigsvd.imputation.profiling.profile import Profile, find_profile
from bigsvd.imputation.profiling.sampling import SAMPLE_CELLS, take_sample
from bigsvd.imputation.profiling.screen import Screen, no_limits
from bigsvd.imputation.profiling.units import Standardized, Units, with_columns
from bigsvd.imputation.profiling.wild import find_fences
from bigsvd.options.imputing import ImputeOptions
from bigsvd.statistics.standardize import divisors

CLEAN_FENCE, FEWEST_FOR_FENCE = 20, 10
"""In a column with no wild cell, a new one is wild beyond this many deviations past the range."""
MOST_WILD = 0.35
"""Fences that leave out more of a column than this came from a sample that was not typical."""
ODD_RANGE = 5
"""A wide matrix is searched for wild cells if a column has this many times the usual range."""


def measure(
    data: Labelled,
    options: ImputeOptions,
    profile: Profile,
    kept: Array,
    wide: bool,
    budget: Budget,
) -> tuple[Units, Profile]:
    """Return the units of the ``kept`` columns, and their profile with ``screened`` set.

    It reads a sample, and takes a pass only if that or the columns' ranges show wild cells.
    """
    limits = given_bounds(options.bounds, data)[:, kept]
    fences = no_limits(len(kept))
    is_screened = not (options.kind.is_reference or data.source.layout.sparse)
    if is_screened:
        source = with_columns(data.source, kept)
        fences = (_fences_of_wide if wide else _fences)(source, profile, options.seed, budget)
    while np.isfinite(fences).any():
        screened = find_profile(_Fenced(source, fences), budget)
        if not (too_many := screened.counts < (1 - MOST_WILD) * profile.counts).any():
            profile = replace(profile, screened=screened)
            break
        fences[:, too_many] = no_limits(1)
    floored = np.isnan(limits[0]) & (profile.without_wild.ranges[0] >= 0) & ~(limits[1] < 0)
    floored &= not options.kind.is_reference
    limits[0, floored] = 0
    units = _standard_units(data, options, profile, kept, limits)
    # A regression on other columns learns only from the rows where those are observed too.
    rows = np.count_nonzero(profile.row_counts)
    units = units._replace(counts=profile.counts * profile.counts.mean() / rows)
    if not is_screened:
        return units, profile
    seen, margin = profile.without_wild.ranges, CLEAN_FENCE * units.deviation
    margin[(margin == 0) | (profile.counts < FEWEST_FOR_FENCE)] = np.inf
    fences = np.where(np.isfinite(fences), fences, seen + np.array([-margin, margin]))
    dtype = data.source.layout.dtype  # Comparing in the data's own type is the quickest.
    fences = fences.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    screen = Screen(fences[0], fences[1], seen[0], seen[1], profile.wild_counts == 0, floored)
    return units._replace(screen=screen), profile


def with_wild_cells(profile: Profile, source: Source, units: Units, budget: Budget) -> Profile:
    """Return the ``profile`` of new rows, with the cells counted that a model's screen hides."""
    screen, (least, most) = units.screen, profile.ranges
    if screen is None or not ((least < screen.fence_low) | (most > screen.fence_high)).any():
        return profile
    return replace(profile, screened=find_profile(Standardized(source, units, False), budget))


def _fences(source: Source, profile: Profile, seed: int, budget: Budget) -> Array:
    sample = take_sample(source, seed, budget, max(SAMPLE_CELLS[0], 1000 * source.shape[1]))[0]
    if len(sample) < source.shape[0]:  # A single wild cell is seldom in the sample.
        sample = np.vstack([sample, profile.ranges])
    return find_fences(sample, use_other_columns=True)


def _fences_of_wide(source: Source, profile: Profile, seed: int, budget: Budget) -> Array:
    """Judge each column alone and whole, in one more pass if any looks wild."""
    swept, widths = transposed(source), profile.ranges[1] - profile.ranges[0]
    fences = no_limits(len(widths))

    def kernel(block: Block, start: int) -> Array:
        return find_fences(block.T, use_other_columns=False).T

    some = kernel(take_sample(swept, seed, budget, SAMPLE_CELLS[0])[0], 0)
    if widths.max() > ODD_RANGE * np.median(widths) or np.isfinite(some).any():
        schedule = plan_sweep(swept, Cost(copies=5), budget, "finding wild cells")
        stream(swept, schedule, kernel, fences.T.__setitem__, title="finding wild cells")
    return fences


class _Fenced(View):
    """``base`` with gaps in place of the cells beyond ``fences``, shape (2, n)."""

    def __init__(self, base: Source, fences: Array) -> None:
        super().__init__(base, resident=False)
        self.fences, self.copies = fences, 2

    def read(self, rows: slice, columns: slice) -> Block:
        block, (low, high) = self.base.read(rows, columns), self.fences[:, columns]
        return np.where((block < low) | (block > high), np.nan, block)


def _standard_units(
    data: Labelled, options: ImputeOptions, profile: Profile, kept: Array, limits: Array
) -> Units:
    """Decide how each of the ``kept`` columns is standardised, and what bounds its fills."""
    moments, counts = profile.without_wild.columns, profile.counts
    mean, deviation, dtype = moments.mean, moments.deviations, data.source.layout.dtype
    low, high = np.fmax(limits[0], -np.inf), np.fmin(limits[1], np.inf)
    if profile.extremes is not None and options.kind.takes_sparse:
        # Ratings share one scale, and a column may have too few of them to find its own.
        overall = counts @ mean / counts.sum()
        variance = (moments.squares.sum() + counts @ (mean - overall) ** 2) / counts.sum()
        mean, deviation = np.full(len(kept), overall), np.full(len(kept), np.sqrt(variance))
        if options.bounds is None:
            low[:], high[:] = profile.extremes
    constant = deviation == 0
    low[constant] = high[constant] = mean.clip(low, high)[constant]
    # Rounding a fill to the data's type must not carry it past a bound.
    rough_low, rough_high = low.astype(dtype), high.astype(dtype)
    low = np.where(rough_low < low, np.nextafter(rough_low, np.inf), rough_low).astype(float)
    high = np.where(rough_high > high, np.nextafter(rough_high, -np.inf), rough_high).astype(float)
    scale = divisors(mean, deviation).astype(dtype)
    return Units(kept, mean.astype(dtype), scale, low, high, deviation)


def given_bounds(bounds: Any, data: Labelled) -> Array:
    """Turn the ``bounds`` option into lows and highs, shape (2, n), with NaN where not given."""
    n, name, names = data.columns.size, data.name, data.columns.names
    limits = np.full((n, 2), np.nan)
    if isinstance(bounds, dict):
        positions = {str(key): i for i, key in enumerate(range(n) if names is None else names)}
        for key, pair in bounds.items():
            if str(key) not in positions:
                hint = nearest(str(key), positions)
                raise ParameterError(f"bounds names {key!r}, no column of {name}; {hint}", "bounds")
            limits[positions[str(key)]] = np.array(pair, float)
    elif isinstance(bounds, list) and len(bounds) != n:
        message = f"bounds has {len(bounds)} pairs, but {name} has {n} columns"
        raise ParameterError(message, "bounds")
    elif bounds is not None:
        limits[:] = np.array(bounds, float)
    return limits.T
