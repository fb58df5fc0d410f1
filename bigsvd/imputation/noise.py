"""Random numbers for single cells, which do not depend on the blocks that the cells are read in."""

import numpy as np

from bigsvd.blocks.source import Array


def uniform_at(seed: int | list[int], cells: Array) -> Array:
    """Return a number between 0 and 1 for each cell's flat position, by SplitMix64."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    bits = key + cells.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(((bits >> np.uint64(12)) + 0.5) / 2.0**52)
