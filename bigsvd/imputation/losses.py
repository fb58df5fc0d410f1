"""Measures of how far fills miss, which every kind of model is judged by."""

import numpy as np

from bigsvd.blocks.source import Array

LARGEST_MISS = 3
"""A miss of more column deviations than this counts for less, so that one cell cannot decide."""
NORMAL_90 = 1.6449
"""Nine in ten normal values lie within this many deviations."""
FEWEST_TO_CALIBRATE = 10


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float)))) if len(values) else 0.0


def huber_losses(misses: Array, limit: float = LARGEST_MISS) -> Array:
    """Return the square of each miss, but rising only linearly beyond ``limit``."""
    capped = np.minimum(abs(misses), limit)
    return np.asarray(capped * (2 * abs(misses) - capped))


def calibration(ratios: Array, fewest: int = FEWEST_TO_CALIBRATE) -> float:
    """Return what standard errors must be multiplied by for 90% intervals to hold.

    ``ratios`` holds the size of each miss over its standard error. With too few, the factor is 1.
    """
    return float(np.quantile(ratios, 0.9)) / NORMAL_90 if len(ratios) >= fewest else 1.0


def did_best(hidden_cells: int) -> str:
    """Return the reason that is reported for a model which won a comparison."""
    return f"it did best on {hidden_cells:,} hidden cells"
