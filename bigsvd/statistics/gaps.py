"""The rules for cells that are not finite.

An infinity is always an error. A decomposition leaves out whole rows and whole columns of gaps,
and refuses any other gap. ``Moments.merge_columns`` holds that rule between blocks.
"""

import numpy as np

from bigsvd.blocks.arithmetic import first_cell
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block
from bigsvd.errors import CellError, InputError
from bigsvd.statistics.moments import Moments


def refuse_infinities(block: Block, row: int, column: int = 0, name: str = "the input") -> None:
    """Raise for the first infinity in a block whose top left cell is at ``row`` and ``column``."""
    if cell := first_cell(block, np.isinf):
        raise CellError(row + cell[0], column + cell[1], True, name)


def empty_rows_and_columns(strip: Array, start: int) -> tuple[Array, Array]:
    """Return masks of the rows and the columns with no observed cell. Refuse any other gap."""
    refuse_infinities(strip, start)
    gaps = np.isnan(strip)
    rows, columns = gaps.all(axis=1), gaps.all(axis=0)
    gaps[rows] = False
    gaps &= ~columns
    if cell := first_cell(gaps, np.asarray):
        raise CellError(start + cell[0], cell[1], False)
    return np.asarray(rows), np.asarray(columns)


def refuse_new_columns(old: Moments, new: Moments) -> None:
    if new.weight and (arrived := old.empty & ~new.empty).any():
        raise InputError(
            f"column {arrived.argmax()} has values, but had none when the model was fitted; "
            "fit a new model on rows that have it"
        )


def refuse_ratings(data: Labelled) -> None:
    if data.source.layout.absent_missing:
        raise InputError(
            f"{data.name} was read with absent='missing', so most of its cells are gaps; "
            "use impute, fit with gaps='mean' or gaps='impute', or read it with absent='zero'"
        )
