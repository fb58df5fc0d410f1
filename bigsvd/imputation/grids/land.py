"""Reads a land mask, lays it on the cells of a matrix, and finds which of its values mean land."""

from typing import Any

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.errors import ParameterError
from bigsvd.imputation.grids.shapes import is_one_map
from bigsvd.matrix import Matrix
from bigsvd.matrix.overlay import overlay

MOST_CLASSES = 16
"""A mask with more values than this is a share of land or of sea, and is split in the middle."""


def mask_values(given: Any, matrix: Matrix) -> Array:
    """Return the mask's value at each column, shape (n,), or at each cell of a lone map, (m, n)."""
    data = matrix.data
    axes = [data.rows, data.columns] if is_one_map(data) else [data.columns]
    return overlay("land_mask", given, data, matrix.opened_from).on(axes, data.name)


def find_land(values: Array, counts: Array) -> Array:
    """Flag the land, given ``mask_values`` and the number of observed cells at each of them.

    Masks differ in whether 1 means land or sea, so land is any value that has far fewer
    observations than another. Failing that, it is True in an array of booleans.
    """
    classes = values
    if len(np.unique(values)) > MOST_CLASSES:
        middle = (np.nanmin(values) + np.nanmax(values)) / 2
        classes = np.where(np.isnan(values), np.nan, values > middle)
    kinds, numbers = np.unique(classes.ravel(), return_inverse=True)
    density = np.bincount(numbers, counts.ravel()) / np.bincount(numbers)
    land = density < density.max() / 4
    if len(kinds) > 1 and not land.any():
        if values.dtype != bool:
            raise ParameterError(
                "land_mask does not show which of its values is land, since the data has "
                "observations on all of them; give an array of booleans that is True on land",
                "land_mask",
            )
        return np.array(values)
    return np.asarray(land[numbers].reshape(values.shape))
